/* Users' views of arrays. */
#include "base/math.h"
#include "tensor/growing.h"

bool kiln_tensor_find_reach(const kiln_tensor *array, int64_t *low, int64_t *high) {
    *low = 0;
    *high = array->count != 0;
    for (int i = 0; array->count && i < array->rank; i++) {
        int64_t reach, *end = array->strides[i] < 0 ? low : high;
        if (!kiln_checked_mul(array->shape[i] - 1, array->strides[i], &reach) || !kiln_checked_add(*end, reach, end))
            return false;
    }
    return *low > -KILN_MAX_ELEMENTS && *high < KILN_MAX_ELEMENTS;
}

bool kiln_tensor_set_strides(kiln_tensor *array, const int64_t *strides) {
    bool dense = true;
    for (int i = 0; strides && array->count && i < array->rank; i++) {
        if (array->shape[i] == 1) continue;
        dense &= strides[i] == array->strides[i];
        array->strides[i] = strides[i];
    }
    return dense;
}

kiln_status kiln_tensor_view(kiln_tensor *array, kiln_type type, int64_t offset, int rank, const int64_t *shape,
                             const int64_t *strides, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    if (!array || array->kind != KILN_ARRAY || !kiln_type_is_plain(array->type) || !kiln_type_is_plain(type))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "only an array of numbers can be viewed, and only as numbers");
    KILN_TRY(kiln_tensor_settle(array, err));
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    kiln_tensor *view = *out, *base = view->base = kiln_tensor_retain(array->base ? array->base : array);
    const bool dense = kiln_tensor_set_strides(view, strides);
    const int64_t size = (int64_t)kiln_type_size(type);
    int64_t low, high;
    bool inside =
        offset > -KILN_MAX_ELEMENTS && offset < KILN_MAX_ELEMENTS && kiln_tensor_find_reach(view, &low, &high);
    if (inside) view->base_offset = array->base_offset + offset * size;
    if (!inside || view->base_offset + low * size < 0 ||
        view->base_offset + high * size > (int64_t)kiln_tensor_bytes(base))
        return kiln_tensor_abandon(out, kiln_fail(err, KILN_INVALID_ARGUMENT,
                                                  "the view reaches outside the array's %zu bytes",
                                                  kiln_tensor_bytes(base)));
    if (((uintptr_t)base->data + (uintptr_t)view->base_offset) % (size_t)size)
        return kiln_tensor_abandon(
            out, kiln_fail(err, KILN_INVALID_ARGUMENT, "the view is not aligned for %s", kiln_type_name(type)));
    if (dense && base->data) view->data = (char *)base->data + view->base_offset;
    return KILN_OK;
}
