/* The .bin file: each layer's arrays in turn, padded to four bytes. */
#include "import/ncnn/ncnn.h"

#include <string.h>

enum { TAG_F16 = 0x01306B47, TAG_BF16 = 0x01348B83, TAG_I8 = 0x000D4B38, TAG_F32 = 0x0002C056, TABLE_SIZE = 256 };

static const uint8_t *take(ncnn_importer *n, size_t size) {
    if (n->e.status) return NULL;
    if (!n->weights && (n->e.status = kiln_mapping_open(n->weights_path, &n->weights, n->e.err))) {
        kiln_error_prefix(n->e.err, "the weights \"%s\"", n->weights_path);
        return NULL;
    }
    const kiln_mapped_file *file = &n->weights->file;
    if (size > file->size - n->weights_read) {
        ncnn_fail(n, KILN_INVALID_FILE,
                  "the weights \"%s\" end after %zu bytes: they are truncated, or another model's", n->weights_path,
                  file->size);
        return NULL;
    }
    const uint8_t *bytes = file->data + n->weights_read;
    n->e.network->file_bytes += size;
    n->weights_read = (size_t)kiln_min(kiln_round_up((int64_t)(n->weights_read + size), 4), (int64_t)file->size);
    return bytes;
}

/* Any other tag stands for a table of floats, and then a byte for each element. */
static kiln_type type_of_tag(uint32_t tag) {
    return !tag || tag == TAG_F32 ? KILN_F32 : tag == TAG_F16 ? KILN_F16 : tag == TAG_BF16 ? KILN_BF16 : KILN_U8;
}

int ncnn_weights(ncnn_importer *n, bool tagged, int rank, const int64_t *shape) {
    int64_t count = 0;
    if (!n->e.status && kiln_shape_check(rank, shape, &count, n->e.err)) n->e.status = KILN_INVALID_FILE;
    uint32_t tag = 0;
    const uint8_t *word = tagged ? take(n, sizeof tag) : NULL;
    if (word) memcpy(&tag, word, sizeof tag);
    if (tag == TAG_I8) ncnn_fail(n, KILN_UNSUPPORTED, "its weights are int8; use the model from before ncnn2int8");
    const kiln_type type = type_of_tag(tag);
    const uint8_t *table = type == KILN_U8 ? take(n, TABLE_SIZE * sizeof(float)) : NULL;
    const uint8_t *bytes = take(n, (size_t)count * kiln_type_size(type));
    if (!bytes) return KILN_NO_VALUE;

    kiln_tensor *tensor = NULL;
    n->e.status = type == KILN_F32 ? kiln_mapping_tensor(n->weights, bytes, type, rank, shape, &tensor, n->e.err)
                                   : kiln_tensor_allocate(KILN_F32, rank, shape, &tensor, n->e.err);
    if (n->e.status) return KILN_NO_VALUE;
    for (int64_t i = 0; table && i < count; i++)
        memcpy((float *)tensor->data + i, table + bytes[i] * sizeof(float), sizeof(float));
    if (!table && type != KILN_F32) kiln_convert(bytes, type, tensor->data, KILN_F32, (size_t)count);
    if (type != KILN_F32) kiln_file_evict(&n->weights->file, bytes, (size_t)count * kiln_type_size(type));
    return kiln_edit_constant(&n->e, NULL, tensor);
}

int ncnn_channel_weights(ncnn_importer *n, int64_t count, int rank) {
    return ncnn_weights(n, false, rank, (int64_t[NCNN_MAX_RANK]){count, 1, 1, 1});
}
