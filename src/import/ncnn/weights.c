/* The .bin file: each layer's arrays in turn, padded to four bytes. */
#include "import/ncnn/ncnn.h"

#include <string.h>

enum { TAG_F16 = 0x01306B47, TAG_BF16 = 0x01348B83, TAG_I8 = 0x000D4B38, TAG_F32 = 0x0002C056, TABLE_SIZE = 256 };

static const uint8_t *take(ncnn_importer *n, size_t size) {
    if (n->e.status) return NULL;
    const bool is_first = !n->weights;
    if (is_first && (n->e.status = kiln_mapping_open(n->weights_path, &n->weights, n->e.err))) {
        kiln_error_prefix(n->e.err, "the weights \"%s\"", n->weights_path);
        return NULL;
    }
    const kiln_mapped_file *file = &n->weights->file;
    if (is_first) n->e.network->file_bytes += file->size;
    if (size > file->size - n->weights_read) {
        ncnn_fail(n, KILN_INVALID_FILE,
                  "the weights \"%s\" end after %zu bytes: they are truncated, or another model's", n->weights_path,
                  file->size);
        return NULL;
    }
    const uint8_t *bytes = file->data + n->weights_read;
    n->weights_read = (size_t)kiln_min(kiln_round_up((int64_t)(n->weights_read + size), 4), (int64_t)file->size);
    return bytes;
}

/* Any other tag stands for a table of floats, and then a byte for each element. */
static kiln_type type_of_tag(uint32_t tag) {
    switch (tag) {
    case 0:
    case TAG_F32: return KILN_F32;
    case TAG_F16: return KILN_F16;
    case TAG_BF16: return KILN_BF16;
    case TAG_I8: return KILN_I8;
    default: return KILN_U8;
    }
}

static int read_array(ncnn_importer *n, uint32_t tag, int rank, const int64_t *shape) {
    int64_t count = 0;
    if (!n->e.status && kiln_shape_check(rank, shape, &count, n->e.err)) n->e.status = KILN_INVALID_FILE;
    const kiln_type type = type_of_tag(tag);
    const uint8_t *table = type == KILN_U8 ? take(n, TABLE_SIZE * sizeof(float)) : NULL;
    const uint8_t *bytes = take(n, (size_t)count * kiln_type_size(type));
    if (!bytes) return KILN_NO_VALUE;

    /* A layer may be imported once for each rank. */
    kiln_hash key = kiln_hash_bytes(shape, (size_t)rank * sizeof *shape);
    kiln_hash_add_int(&key, (int64_t)n->weights_read);
    int *value = kiln_table_find(&n->arrays, key);
    if (value && *value != KILN_NO_VALUE) return *value;
    if (!(value = ncnn_allocate(n, 1, sizeof *value)) || !kiln_table_put(&n->arrays, key, value)) {
        ncnn_fail(n, KILN_OUT_OF_MEMORY, "out of memory");
        return KILN_NO_VALUE;
    }

    const bool as_stored = type == KILN_F32 || type == KILN_I8;
    kiln_tensor *tensor = NULL;
    n->e.status = as_stored ? kiln_mapping_tensor(n->weights, bytes, type, rank, shape, &tensor, n->e.err)
                            : kiln_tensor_allocate(KILN_F32, rank, shape, &tensor, n->e.err);
    if (n->e.status) return *value = KILN_NO_VALUE;
    for (int64_t i = 0; table && i < count; i++)
        memcpy((float *)tensor->data + i, table + bytes[i] * sizeof(float), sizeof(float));
    if (!table && !as_stored) kiln_convert(bytes, type, tensor->data, KILN_F32, (size_t)count);
    if (!as_stored) kiln_file_evict(&n->weights->file, bytes, (size_t)count * kiln_type_size(type));
    return *value = kiln_edit_constant(&n->e, NULL, tensor);
}

int ncnn_weights(ncnn_importer *n, bool tagged, int rank, const int64_t *shape) {
    uint32_t tag = TAG_F32;
    const uint8_t *word = tagged ? take(n, sizeof tag) : NULL;
    if (word) memcpy(&tag, word, sizeof tag);
    return read_array(n, tag, rank, shape);
}

int ncnn_byte_weights(ncnn_importer *n, int64_t rows, int64_t columns) {
    return read_array(n, TAG_I8, 2, (int64_t[]){rows, columns});
}

int ncnn_channel_weights(ncnn_importer *n, int64_t count, int rank) {
    return ncnn_weights(n, false, rank, (int64_t[NCNN_MAX_RANK]){count, 1, 1, 1});
}
