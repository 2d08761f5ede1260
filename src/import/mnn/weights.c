/* Arrays in the model or its .weight file, and the forms that a convolution's weights take. */
#include "import/mnn/mnn.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WEIGHTS = 1, BIAS, PACKING, EXTERNAL = 6 }; /* of a convolution */
enum {
    BUFFER,
    ALPHA,
    FORM,
    FACTOR = 4,
    LOWEST = 8,
    IS_ASYMMETRIC,
    HAS_INTEGER_SCALE,
    HAS_WIDE_SHAPE,
    COUNT,
    INDICES,
    HALF_ALPHA,
    ALPHA_IS_HALF
};
enum { DENSE = 1, SPARSE, HALF, BYTES };
enum { MOST_WEIGHTS = 1 << 30 };

static void open_weights(mnn_importer *m) {
    if (m->weights.data || m->e.status) return;
    if (!m->weights_path)
        kiln_edit_fail(&m->e, KILN_INVALID_ARGUMENT, "the model needs its .weight file, as the one external file");
    else if ((m->e.status = kiln_mapping_open(m->weights_path, &m->weights_mapping, m->e.err)))
        kiln_error_prefix(m->e.err, "the weights \"%s\"", m->weights_path);
    else
        m->weights = m->weights_mapping->file;
    m->e.network->file_bytes += m->weights.size;
}

/* The field lists an offset, and then the sizes of the parts that follow each other from there. */
static mnn_vector or_external(mnn_importer *m, mnn_vector inside, int external, size_t part) {
    const mnn_vector places = mnn_vector_of(m, m->op.parameters, external, KILN_I64);
    if (inside.count || part >= places.count) return inside;
    open_weights(m);
    double end = 0, size = 0;
    for (size_t i = 0; i <= part; i++) {
        end += size = mnn_number_at(m, places, i);
        if (size < 0 || end > (double)m->weights.size)
            mnn_damaged(m, "the .weight file is truncated, or another model's");
    }
    if (m->e.status || !size) return inside;
    return (mnn_vector){m->weights.data + (size_t)(end - size), (size_t)size / kiln_type_size(inside.type),
                        inside.type};
}

mnn_vector mnn_stored(mnn_importer *m, int field, kiln_type type, int external, size_t part) {
    return or_external(m, mnn_vector_of(m, m->op.parameters, field, type), external, part);
}

/* Copies the shape, with its -1 worked out, and checks that it holds `count` elements. */
static bool fit_shape(mnn_importer *m, size_t count, size_t rank, const int64_t *shape, int64_t fitted[KILN_MAX_RANK]) {
    if (rank > KILN_MAX_RANK) mnn_refuse(m, "with too many axes");
    if (m->e.status) return false;
    int64_t product = 0, *unknown = NULL;
    for (size_t i = 0; i < rank; i++)
        if ((fitted[i] = shape[i]) == -1 && !unknown) *(unknown = &fitted[i]) = 1;
    const bool is_valid = !kiln_shape_check((int)rank, fitted, &product, NULL);
    if (is_valid && unknown && product) product *= *unknown = (int64_t)count / product;
    if (!is_valid || product != (int64_t)count || (unknown && !count))
        mnn_damaged(m, "its %zu stored values do not fit the shape %s", count, kiln_shape_text((int)rank, shape).text);
    return !m->e.status;
}

/* Zeros, which the network owns. NULL after a failure. */
static kiln_tensor *new_array(mnn_importer *m, kiln_type type, size_t count, size_t rank, const int64_t *shape,
                              int *value) {
    int64_t fitted[KILN_MAX_RANK];
    kiln_tensor *tensor = NULL;
    if (count > MOST_WEIGHTS) mnn_refuse(m, "with over 2^30 packed weights");
    if (fit_shape(m, count, rank, shape, fitted))
        m->e.status = kiln_tensor_allocate(type, (int)rank, fitted, &tensor, m->e.err);
    *value = kiln_edit_constant(&m->e, NULL, tensor); /* which may refuse its size, before any of it is touched */
    if (m->e.status) return NULL;
    kiln_tensor_clear(tensor);
    return tensor;
}

static int as_floats(mnn_importer *m, mnn_vector vector, size_t rank, const int64_t *shape, kiln_tensor **tensor) {
    int value;
    *tensor = new_array(m, KILN_F32, vector.count, rank, shape, &value);
    for (size_t i = 0; *tensor && i < vector.count; i++)
        ((float *)(*tensor)->data)[i] = (float)mnn_number_at(m, vector, i);
    return value;
}

int mnn_constant(mnn_importer *m, mnn_vector vector, size_t rank, const int64_t *shape) {
    int64_t fitted[KILN_MAX_RANK];
    kiln_tensor *tensor = NULL;
    if (vector.type == KILN_F16 || vector.type == KILN_BF16) return as_floats(m, vector, rank, shape, &tensor);
    if (!fit_shape(m, vector.count, rank, shape, fitted)) return KILN_NO_VALUE;
    if (!vector.count) return kiln_edit_array(&m->e, NULL, vector.type, (int)rank, fitted, NULL);
    const bool is_inside = (uintptr_t)vector.data - (uintptr_t)m->file.data < m->file.size;
    m->e.status = kiln_mapping_tensor(is_inside ? m->mapping : m->weights_mapping, vector.data, vector.type, (int)rank,
                                      fitted, &tensor, m->e.err);
    return kiln_edit_constant(&m->e, NULL, tensor);
}

/* ---- Packed weights: a shape, a palette of int8 levels, and for each weight its place in the palette ---- */

typedef struct packed {
    mnn_importer *m;
    mnn_vector rest, alpha;
    size_t rows;
    int8_t palette[256];
    int palette_size, bits;
} packed;

static const uint8_t *take(packed *p, uint64_t size) {
    if (size > p->rest.count) mnn_damaged(p->m, "its packed weights end too soon");
    if (p->m->e.status) return NULL;
    p->rest.data += size;
    p->rest.count -= size;
    return p->rest.data - size;
}

static uint32_t take_number(packed *p, size_t size) {
    uint32_t number = 0;
    const uint8_t *bytes = take(p, size);
    if (bytes) memcpy(&number, bytes, size);
    return number;
}

static size_t take_count(packed *p, bool is_wide) {
    uint64_t count = 1;
    for (uint32_t rank = take_number(p, 1), i = 0; i < rank; i++) {
        const uint32_t size = take_number(p, is_wide ? 4 : 2);
        if (!i) p->rows = size;
        count = (uint64_t)kiln_min((int64_t)(count * size), MOST_WEIGHTS + 1);
    }
    return count;
}

static int compare_levels(const void *a, const void *b) { return *(const int8_t *)a - *(const int8_t *)b; }

static void take_palette(packed *p) {
    p->palette_size = (int)(take_number(p, 1) + 255) % 256 + 1; /* 0 stands for 256 */
    const uint8_t *levels = take(p, (uint64_t)p->palette_size);
    if (levels) memcpy(p->palette, levels, (size_t)p->palette_size);
    qsort(p->palette, (size_t)p->palette_size, 1, compare_levels);
    for (p->bits = 1; 1 << p->bits < p->palette_size;) p->bits++;
}

static const uint8_t *take_fields(packed *p, size_t count, int bits) {
    if (bits < 1 || bits > 8) mnn_damaged(p->m, "its packed weights have fields of %d bits", bits);
    return take(p, ((uint64_t)count * (uint64_t)bits + 7) / 8);
}

/* The most significant bit comes first. */
static int field_at(const uint8_t *fields, size_t index, int bits) {
    const uint64_t first = (uint64_t)index * (uint64_t)bits;
    const int end = (int)(first % 8) + bits, pair = fields[first / 8] << 8 | (end > 8 ? fields[first / 8 + 1] : 0);
    return pair >> (16 - end) & ((1 << bits) - 1);
}

static int8_t level_at(packed *p, const uint8_t *fields, size_t index) {
    const int place = field_at(fields, index, p->bits);
    if (place >= p->palette_size) mnn_damaged(p->m, "a packed weight is not in its palette");
    return p->palette[place];
}

static void unpack_dense(packed *p, kiln_tensor *levels) {
    take_palette(p);
    const uint8_t *fields = take_fields(p, levels->count, p->bits);
    for (size_t i = 0; fields && i < levels->count; i++) {
        if (levels->type == KILN_I8)
            ((int8_t *)levels->data)[i] = level_at(p, fields, i);
        else
            ((float *)levels->data)[i] = level_at(p, fields, i);
    }
}

/* Only some weights are listed, each with its distance from the last. The others have the level nearest to zero. */
static void unpack_sparse(packed *p, float *levels, size_t count) {
    const size_t listed = take_number(p, 4);
    const int step_bits = (int)take_number(p, 1);
    const uint8_t *steps = take_fields(p, listed, step_bits);
    take_palette(p);
    const uint8_t *fields = take_fields(p, listed, p->bits);
    for (size_t row = 0; fields && p->alpha.count == 2 * p->rows && row < p->rows; row++) {
        const float low = (float)mnn_number_at(p->m, p->alpha, 2 * row);
        const float scale = (float)mnn_number_at(p->m, p->alpha, 2 * row + 1);
        const float zero = (scale > 1e-6F ? roundf(-low / scale) : 0) - (float)(1 << (p->bits - 1));
        for (size_t i = 0, length = count / p->rows; i < length; i++) levels[row * length + i] = zero;
    }
    for (size_t i = 0, at = 0; fields && i < listed; i++) {
        if ((at += (size_t)field_at(steps, i, step_bits)) >= count) {
            mnn_damaged(p->m, "a sparse weight lies past the end");
            return;
        }
        levels[at] = level_at(p, fields, i);
    }
}

/* `alpha` has a scale, or an offset and a scale, for each block of weights: an output channel or a part of one. */
typedef struct scaling {
    float factor, offset_level;
    bool is_asymmetric;
} scaling;

static scaling scaling_of(mnn_importer *m, mnn_table packing) {
    const int32_t lowest = mnn_int(m, packing, LOWEST, 0);
    float factor = mnn_float(m, packing, FACTOR, 0);
    const bool is_old = mnn_int(m, packing, FORM, 0) == BYTES && !lowest && fabsf(factor) < 1e-6F;
    const bool is_asymmetric = is_old || mnn_int(m, packing, IS_ASYMMETRIC, 0);
    if (is_old || mnn_byte(m, packing, HAS_INTEGER_SCALE, 0)) factor = 1;
    return (scaling){factor, lowest ? (float)kiln_min(lowest, 0) : INT8_MIN, is_asymmetric};
}

static void scale_levels(mnn_importer *m, scaling how, mnn_vector alpha, float *weights, size_t count) {
    const bool is_asymmetric = how.is_asymmetric;
    const size_t blocks = is_asymmetric ? alpha.count / 2 : alpha.count;
    if (!blocks || count % blocks) mnn_damaged(m, "its %zu weights do not fit their %zu scales", count, blocks);
    for (size_t block = 0; block < blocks && !m->e.status; block++) {
        const float scale = (float)mnn_number_at(m, alpha, is_asymmetric ? 2 * block + 1 : block);
        const float offset = is_asymmetric ? (float)mnn_number_at(m, alpha, 2 * block) - how.offset_level * scale : 0;
        for (float *end = weights + count / blocks; weights < end; weights++)
            *weights = (*weights * scale + offset) * how.factor;
    }
}

/* Levels with a scale for each output channel stay int8, so that the convolution can be one of integers. */
static int dequantise_levels(packed *p, mnn_table packing, float factor, const int64_t shape[4]) {
    mnn_importer *m = p->m;
    int levels = KILN_NO_VALUE;
    if (mnn_int(m, packing, FORM, 0) == BYTES) {
        levels = mnn_constant(m, p->rest, 4, shape);
    } else {
        kiln_tensor *tensor =
            new_array(m, KILN_I8, take_count(p, mnn_byte(m, packing, HAS_WIDE_SHAPE, 0)), 4, shape, &levels);
        if (tensor) unpack_dense(p, tensor);
    }
    const int scales = MNN_OP(m, "Mul", mnn_constant(m, p->alpha, KILN_LIST(-1)), kiln_edit_scalar(&m->e, factor));
    const int weights = MNN_OP(m, "DequantizeLinear", levels, scales);
    kiln_edit_int(&m->e, "axis", 0);
    return weights;
}

/* Pruned float weights: `alpha` has those that are not zero. */
static int scatter_floats(mnn_importer *m, mnn_table packing, mnn_vector indices, mnn_vector alpha,
                          const int64_t *shape) {
    int value;
    const kiln_tensor *tensor = new_array(m, KILN_F32, (uint32_t)mnn_int(m, packing, COUNT, 0), 4, shape, &value);
    for (size_t i = 0; tensor && i < indices.count && !m->e.status; i++) {
        const size_t at = (size_t)mnn_number_at(m, indices, i);
        if (at < tensor->count)
            ((float *)tensor->data)[at] = (float)mnn_number_at(m, alpha, i);
        else
            mnn_damaged(m, "a sparse weight lies past the end");
    }
    return value;
}

int mnn_convolution_weights(mnn_importer *m, const int64_t shape[4]) {
    const mnn_table packing = mnn_child(m, m->op.parameters, PACKING);
    const int32_t form = mnn_int(m, packing, FORM, 0);
    if (!packing || mnn_vector_of(m, m->op.parameters, WEIGHTS, KILN_F32).count)
        return mnn_constant(m, mnn_stored(m, WEIGHTS, KILN_F32, EXTERNAL, 1), 4, shape);
    packed p = {m, or_external(m, mnn_vector_of(m, packing, BUFFER, KILN_I8), EXTERNAL, 1)};
    if (form == HALF) return mnn_constant(m, (mnn_vector){p.rest.data, p.rest.count / 2, KILN_F16}, 4, shape);
    const bool is_half = mnn_byte(m, packing, ALPHA_IS_HALF, 0);
    p.alpha = or_external(m, mnn_vector_of(m, packing, is_half ? HALF_ALPHA : ALPHA, is_half ? KILN_F16 : KILN_F32),
                          EXTERNAL, 2);
    const mnn_vector indices = or_external(m, mnn_vector_of(m, packing, INDICES, KILN_U32), EXTERNAL, 4);
    if (indices.count) return scatter_floats(m, packing, indices, p.alpha, shape);
    if (form != DENSE && form != SPARSE && form != BYTES) mnn_refuse(m, "with weights packed in this way");
    const scaling how = scaling_of(m, packing);
    if ((m->op.inputs[0].is_rounded || m->op.inputs[0].type == KILN_I8) && form != SPARSE && !how.is_asymmetric &&
        shape[0] > 0 && (int64_t)p.alpha.count == shape[0])
        return dequantise_levels(&p, packing, how.factor, shape);

    int value;
    kiln_tensor *tensor;
    if (form == BYTES)
        value = as_floats(m, p.rest, 4, shape, &tensor);
    else
        tensor = new_array(m, KILN_F32, take_count(&p, mnn_byte(m, packing, HAS_WIDE_SHAPE, 0)), 4, shape, &value);
    if (!tensor) return KILN_NO_VALUE;
    if (form == DENSE) unpack_dense(&p, tensor);
    if (form == SPARSE) unpack_sparse(&p, tensor->data, tensor->count);
    scale_levels(m, how, p.alpha, tensor->data, tensor->count);
    return value;
}

int mnn_convolution_bias(mnn_importer *m) {
    const mnn_vector bias = mnn_stored(m, BIAS, KILN_F32, EXTERNAL, mnn_child(m, m->op.parameters, PACKING) ? 3 : 2);
    return bias.count ? mnn_constant(m, bias, KILN_LIST(-1)) : KILN_NO_VALUE;
}

bool mnn_has_integer_weights(mnn_importer *m) {
    const int32_t form = mnn_int(m, mnn_child(m, m->op.parameters, PACKING), FORM, 0);
    return form == DENSE || form == SPARSE || form == BYTES;
}
