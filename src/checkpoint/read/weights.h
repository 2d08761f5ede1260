/* A checkpoint's state dict: named arrays, all converted to dense float32. */
#pragma once

#include "base/hash.h"
#include "base/memory.h"

#define CK_MAX_RANK 6

typedef struct ck_bytes {
    const uint8_t *data;
    size_t size;
} ck_bytes;

typedef struct ck_weight {
    const char *name;
    int rank;
    int64_t shape[CK_MAX_RANK], count; /* sizes past the rank are 1 */
    const float *data;
    kiln_tensor *owner; /* of `data` */
    bool used;          /* by the architecture */
} ck_weight;

/* A zeroed one is empty. */
typedef struct ck_weights {
    kiln_arena arena;
    KILN_ARRAY_OF(ck_weight *) list;
    kiln_table by_name;
    uint64_t file_bytes, decoded_bytes;
} ck_weights;

/* Where a tensor lies in its storage, in elements. */
typedef struct ck_layout {
    int rank;
    int64_t offset, shape[CK_MAX_RANK];
    const int64_t *strides; /* NULL: row-major */
} ck_layout;

/* Fills zeroed weights, which the caller frees even on failure. They do not refer to the file. */
kiln_status ck_read_safetensors(ck_bytes file, ck_weights *weights, kiln_error *err);
kiln_status ck_read_torch(ck_bytes file, ck_weights *weights, kiln_error *err);
bool ck_is_safetensors(ck_bytes file);
bool ck_is_torch(ck_bytes file);

/* False for buffers that inference does not need, such as attention masks for the training size. */
bool ck_is_needed(const char *name);
/* Counts bytes that are about to be allocated, and fails if they are far more than the file has. */
kiln_status ck_weights_charge(ck_weights *weights, double bytes, kiln_error *err);
/* A vector of `bytes` for the caller to fill through `data`. The caller releases `*out`. */
kiln_status ck_storage_create(ck_weights *weights, kiln_type type, uint64_t bytes, kiln_tensor **out, void **data,
                              kiln_error *err);
kiln_status ck_weights_add(ck_weights *weights, const char *name, kiln_tensor *storage, const ck_layout *layout,
                           kiln_error *err);
/* Removes the prefixes that wrappers such as DataParallel put on every name, and makes the names searchable. */
kiln_status ck_weights_finish(ck_weights *weights, kiln_error *err);
/* NULL if there is none. */
ck_weight *ck_weights_find(const ck_weights *weights, const char *name);
void ck_weights_free(ck_weights *weights);

static inline uint64_t ck_little_endian(const uint8_t *bytes, size_t count) {
    uint64_t value = 0;
    while (count--) value = value << 8 | bytes[count];
    return value;
}

static inline bool ck_starts_with(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}
