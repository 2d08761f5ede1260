#include "tensor/tensor.h"

#include "base/limits.h"
#include "base/math.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

kiln_shape_string kiln_shape_text(int rank, const int64_t *shape) {
    kiln_shape_string result = {"scalar"};
    int length = 0;
    for (int i = 0; i < rank && i < KILN_MAX_RANK; i++)
        length +=
            snprintf(result.text + length, sizeof result.text - (size_t)length, "%s%" PRId64, i ? "x" : "", shape[i]);
    return result;
}

bool kiln_shape_equal(int rank, const int64_t *shape, int other_rank, const int64_t *other_shape) {
    if (rank != other_rank) return false;
    for (int i = 0; i < rank; i++)
        if (shape[i] != other_shape[i]) return false;
    return true;
}

kiln_status kiln_shape_check(int rank, const int64_t *shape, int64_t *count, kiln_error *err) {
    if (rank < 0 || (rank && !shape)) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the shape is missing");
    if (rank > KILN_MAX_RANK)
        return kiln_fail(err, KILN_UNSUPPORTED, "rank %d is over the limit of %d", rank, KILN_MAX_RANK);
    int64_t product = 1; /* of all but zeros, so that an empty tensor's strides are bounded too */
    bool empty = false;
    for (int i = 0; i < rank; i++) {
        if (shape[i] < 0)
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "shape %s has a negative size",
                             kiln_shape_text(rank, shape).text);
        empty |= !shape[i];
        if (shape[i] && (!kiln_checked_mul(product, shape[i], &product) || product > KILN_MAX_ELEMENTS))
            return kiln_fail(err, KILN_UNSUPPORTED, "shape %s is over the limit of 2^40 elements",
                             kiln_shape_text(rank, shape).text);
    }
    *count = empty ? 0 : product;
    return KILN_OK;
}

static kiln_status create(kiln_kind kind, kiln_type type, kiln_tensor **out, kiln_error *err) {
    kiln_tensor *tensor = *out = calloc(1, sizeof *tensor);
    if (!tensor) return kiln_out_of_memory(err);
    atomic_init(&tensor->references, 1);
    tensor->kind = kind;
    tensor->type = type;
    tensor->identity = kiln_hash_unique();
    return KILN_OK;
}

kiln_status kiln_tensor_abandon(kiln_tensor **tensor, kiln_status status) {
    kiln_tensor_release(*tensor);
    *tensor = NULL;
    return status;
}

void kiln_tensor_set_shape(kiln_tensor *array, const int64_t *shape) {
    array->count = 1;
    for (int64_t axis = array->rank - 1, stride = 1; axis >= 0; axis--) {
        array->shape[axis] = shape[axis];
        array->strides[axis] = stride;
        array->count *= (size_t)shape[axis];
        stride *= kiln_max(shape[axis], 1);
    }
}

kiln_status kiln_tensor_describe(kiln_type type, int rank, const int64_t *shape, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    int64_t count = 0;
    if (!kiln_type_size(type)) return kiln_fail(err, KILN_UNSUPPORTED, "element type %d is not supported", (int)type);
    KILN_TRY(kiln_shape_check(rank, shape, &count, err));
    if ((uint64_t)count > PTRDIFF_MAX / kiln_type_size(type)) return kiln_out_of_memory(err);
    KILN_TRY(create(KILN_ARRAY, type, out, err));
    (*out)->rank = rank;
    kiln_tensor_set_shape(*out, shape);
    return KILN_OK;
}

void kiln_tensor_clear(kiln_tensor *host_array) {
    memset(host_array->data, 0, kiln_tensor_bytes(host_array));
    for (size_t i = 0; host_array->type == KILN_STRING && i < host_array->count; i++)
        ((const char **)host_array->data)[i] = "";
}

static void free_elements(void *owner) {
    const kiln_tensor *tensor = owner;
    kiln_free_aligned(tensor->data);
    kiln_memory_unclaim(kiln_tensor_bytes(tensor));
}

static kiln_status allocate_elements(kiln_tensor *tensor, kiln_error *err) {
    KILN_TRY(kiln_memory_claim(kiln_tensor_bytes(tensor), err));
    tensor->owner = tensor;
    tensor->release_owner = free_elements;
    tensor->data = kiln_allocate_aligned(kiln_tensor_bytes(tensor));
    return tensor->data ? KILN_OK : kiln_out_of_memory(err);
}

kiln_status kiln_tensor_allocate(kiln_type type, int rank, const int64_t *shape, kiln_tensor **out, kiln_error *err) {
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    if (allocate_elements(*out, err))
        return kiln_tensor_abandon(out, kiln_error_wrap(err, KILN_OUT_OF_MEMORY, "a %s tensor of shape %s",
                                                        kiln_type_name(type), kiln_shape_text(rank, shape).text));
    if (!kiln_type_is_plain(type)) kiln_tensor_clear(*out);
    return KILN_OK;
}

kiln_status kiln_tensor_wrap(void *data, kiln_type type, int rank, const int64_t *shape, kiln_tensor **out,
                             kiln_error *err) {
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    if (!data && (*out)->count)
        return kiln_tensor_abandon(out, kiln_fail(err, KILN_INVALID_ARGUMENT, "the memory is NULL"));
    if (!kiln_is_aligned(data, type))
        return kiln_tensor_abandon(
            out, kiln_fail(err, KILN_INVALID_ARGUMENT, "the memory is not aligned for %s", kiln_type_name(type)));
    (*out)->data = data ? data : *out; /* only device tensors have no pointer */
    return KILN_OK;
}

static bool own_element(kiln_tensor *tensor, size_t index) {
    kiln_arena *arena = &tensor->strings;
    if (tensor->type == KILN_STRING) {
        const char **string = (const char **)tensor->data + index;
        return (*string = kiln_arena_string(arena, *string ? *string : "")) != NULL;
    }
    if (tensor->type == KILN_BLOB) {
        kiln_blob *blob = (kiln_blob *)tensor->data + index;
        return (blob->bytes = kiln_arena_copy(arena, blob->bytes, blob->size, 1)) != NULL;
    }
    kiln_dimension *dimension = (kiln_dimension *)tensor->data + index;
    return !dimension->name || (dimension->name = kiln_arena_string(arena, dimension->name)) != NULL;
}

kiln_status kiln_tensor_own_strings(kiln_tensor *tensor, kiln_error *err) {
    kiln_arena old = tensor->strings; /* the elements may point into it */
    tensor->strings = (kiln_arena){0};
    bool owned = true;
    for (size_t i = 0; owned && !kiln_type_is_plain(tensor->type) && i < tensor->count; i++)
        owned = own_element(tensor, i);
    if (!owned) kiln_tensor_clear(tensor);
    kiln_arena_free(&old);
    return owned ? KILN_OK : kiln_out_of_memory(err);
}

kiln_status kiln_tensor_create_from(const void *elements, kiln_type type, int rank, const int64_t *shape,
                                    kiln_tensor **out, kiln_error *err) {
    KILN_TRY(kiln_tensor_allocate(type, rank, shape, out, err));
    if (!elements && (*out)->count)
        return kiln_tensor_abandon(out, kiln_fail(err, KILN_INVALID_ARGUMENT, "the elements are NULL"));
    kiln_convert(elements, type, (*out)->data, type, (*out)->count);
    const kiln_status status = kiln_tensor_own_strings(*out, err);
    return status ? kiln_tensor_abandon(out, status) : KILN_OK;
}

kiln_status kiln_tensor_create_container(kiln_kind kind, kiln_type type, size_t count, kiln_tensor **out,
                                         kiln_error *err) {
    KILN_TRY(create(kind, type, out, err));
    if (count && !((*out)->items = calloc(count, sizeof(kiln_tensor *))))
        return kiln_tensor_abandon(out, kiln_out_of_memory(err));
    (*out)->count = count;
    return KILN_OK;
}

kiln_status kiln_tensor_create_sequence(kiln_type type, kiln_tensor *const *items, size_t count, kiln_tensor **out,
                                        kiln_error *err) {
    *out = NULL;
    for (size_t i = 0; i < count; i++)
        if (!items[i] || items[i]->kind != KILN_ARRAY || items[i]->type != type)
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "item %zu of the sequence is not an array of %s", i,
                             kiln_type_name(type));
    KILN_TRY(kiln_tensor_create_container(KILN_SEQUENCE, type, count, out, err));
    for (size_t i = 0; i < count; i++) (*out)->items[i] = kiln_tensor_retain(items[i]);
    return KILN_OK;
}

kiln_status kiln_tensor_create_absent(kiln_tensor **out, kiln_error *err) {
    return kiln_tensor_create_container(KILN_ABSENT, KILN_NO_TYPE, 0, out, err);
}

kiln_tensor *kiln_tensor_retain(kiln_tensor *tensor) {
    if (tensor) atomic_fetch_add(&tensor->references, 1);
    return tensor;
}

void kiln_tensor_release(kiln_tensor *tensor) {
    if (!tensor || atomic_fetch_sub(&tensor->references, 1) > 1) return;
    for (size_t i = 0; tensor->items && i < tensor->count; i++) kiln_tensor_release(tensor->items[i]);
    if (tensor->release_owner) tensor->release_owner(tensor->owner);
    kiln_tensor_release(tensor->base);
    kiln_arena_free(&tensor->strings);
    kiln_free_aligned(tensor->rearrangement);
    free(tensor->items);
    free(tensor);
}

kiln_kind kiln_tensor_kind(const kiln_tensor *tensor) { return tensor->kind; }
kiln_type kiln_tensor_type(const kiln_tensor *tensor) { return tensor->type; }
int kiln_tensor_rank(const kiln_tensor *tensor) { return tensor->rank; }
const int64_t *kiln_tensor_shape(const kiln_tensor *tensor) { return tensor->shape; }
const int64_t *kiln_tensor_strides(const kiln_tensor *tensor) { return tensor->strides; }
size_t kiln_tensor_count(const kiln_tensor *tensor) { return tensor->count; }

kiln_tensor *kiln_tensor_item(const kiln_tensor *sequence, size_t index) {
    return sequence->items && index < sequence->count ? sequence->items[index] : NULL;
}
