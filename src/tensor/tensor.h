/* The tensors that users hold, and that hold a model's weights. */
#pragma once

#include "base/file.h"
#include "base/hash.h"
#include "base/memory.h"
#include "tensor/type.h"

#include <stdatomic.h>

/* The most elements in one tensor. Products of a size with a stride or an element's size then cannot overflow. */
#define KILN_MAX_ELEMENTS ((int64_t)1 << 40)

struct kiln_tensor {
    atomic_int references;
    kiln_kind kind;
    kiln_type type;
    int rank;
    int64_t shape[KILN_MAX_RANK];
    int64_t strides[KILN_MAX_RANK];
    size_t count; /* elements, or a sequence's items */
    void *data;   /* of a dense array in the host's memory; else NULL */
    /* Set if `data` lies in a mapped file. Floats of two or more axes may be misaligned there: see kiln_is_aligned().
     */
    const kiln_mapped_file *file;
    kiln_tensor **items; /* of a sequence */
    kiln_hash identity;  /* stands for the contents of a tensor that is used as a constant */
    bool is_constant;    /* a plan's result that is the same on every run */
    kiln_arena strings;  /* and whatever else its elements point to */
    /* Frees what `data` points into, or the device's memory. */
    void (*release_owner)(void *owner);
    void *owner;
    struct kiln_device_memory *device_memory;
    /* A view holds a reference to the whole array, and begins `base_offset` bytes into it. */
    kiln_tensor *base;
    int64_t base_offset;
    struct kiln_rearrangement *rearrangement; /* while it is mapped through a copy */
};

/* Checks the rank, that no size is negative, and that the product is at most KILN_MAX_ELEMENTS. */
kiln_status kiln_shape_check(int rank, const int64_t *shape, int64_t *count, kiln_error *err);
bool kiln_shape_equal(int rank, const int64_t *shape, int other_rank, const int64_t *other_shape);

/* "1x3x224x224", or "scalar": `kiln_shape_text(rank, shape).text`. */
typedef struct kiln_shape_string {
    char text[KILN_MAX_RANK * 21 + 1];
} kiln_shape_string;
kiln_shape_string kiln_shape_text(int rank, const int64_t *shape);

/* Sets the sizes, which have passed kiln_shape_check(), and the count and row-major strides that follow from them. */
void kiln_tensor_set_shape(kiln_tensor *array, const int64_t *shape);
/* The lowest element that the array's strides reach from its first, and one more than the highest. False if those are
 * too far. */
bool kiln_tensor_find_reach(const kiln_tensor *array, int64_t *low, int64_t *high);
/* Sets the strides of an array that has its row-major ones, and says whether they make no difference. NULL makes none.
 */
bool kiln_tensor_set_strides(kiln_tensor *array, const int64_t *strides);

/* An array with no storage yet. */
kiln_status kiln_tensor_describe(kiln_type type, int rank, const int64_t *shape, kiln_tensor **out, kiln_error *err);
/* A host array. Its numbers are uninitialised; other elements are empty. */
kiln_status kiln_tensor_allocate(kiln_type type, int rank, const int64_t *shape, kiln_tensor **out, kiln_error *err);
/* Releases a tensor that could not be completed, and yields `status`. */
kiln_status kiln_tensor_abandon(kiln_tensor **tensor, kiln_status status);
/* Makes each element zero or empty. */
void kiln_tensor_clear(kiln_tensor *host_array);
/* An absent value, or a sequence of `count` NULL items for the caller to fill in. */
kiln_status kiln_tensor_create_container(kiln_kind kind, kiln_type type, size_t count, kiln_tensor **out,
                                         kiln_error *err);
/* Makes the array's strings, blobs or dimensions' names point to copies that the tensor owns. */
kiln_status kiln_tensor_own_strings(kiln_tensor *tensor, kiln_error *err);

static inline bool kiln_is_aligned(const void *data, kiln_type type) {
    return (uintptr_t)data % kiln_type_alignment(type) == 0;
}

static inline size_t kiln_tensor_bytes(const kiln_tensor *tensor) {
    return tensor->count * kiln_type_size(tensor->type);
}
