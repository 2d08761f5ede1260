#include "device/copy.h"

#include "device/device.h"
#include "tensor/text.h"

static kiln_status convert_element(const void *from, kiln_type type, kiln_tensor *to, int64_t i, kiln_error *err) {
    if (type == KILN_STRING) {
        const char *text = ((const char *const *)from)[i];
        if (!text || !kiln_parse_number(text, to->data, to->type, i))
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "\"%.100s\" is not a number", text ? text : "");
    } else if (type == KILN_DIMENSION) {
        const kiln_dimension *dimension = (const kiln_dimension *)from + i;
        if (dimension->size < 0)
            return kiln_fail(err, KILN_NOT_READY, "the dimension \"%s\" is not resolved",
                             dimension->name ? dimension->name : "?");
        kiln_store_int(to->data, to->type, i, dimension->size);
    } else if (to->type == KILN_DIMENSION) {
        const int64_t size = kiln_load_int(from, type, i);
        ((kiln_dimension *)to->data)[i] = (kiln_dimension){size < 0 ? -1 : size};
    } else {
        char text[KILN_NUMBER_TEXT_SIZE];
        kiln_print_number(text, from, type, i);
        if (!(((const char **)to->data)[i] = kiln_arena_string(&to->strings, text))) return kiln_out_of_memory(err);
    }
    return KILN_OK;
}

/* `target` is where `to` is mapped. */
static kiln_status convert(const void *source, kiln_type type, kiln_tensor *to, void *target, kiln_error *err) {
    if (type == to->type || (kiln_type_is_plain(type) && kiln_type_is_plain(to->type))) {
        if (source != target) kiln_convert(source, type, target, to->type, to->count);
        return kiln_type_is_plain(type) ? KILN_OK : kiln_tensor_own_strings(to, err);
    }
    for (size_t i = 0; i < to->count; i++) {
        const kiln_status status = convert_element(source, type, to, (int64_t)i, err);
        if (status) return kiln_error_wrap(err, status, "element %zu", i);
    }
    return KILN_OK;
}

/* Unmaps after work that ended with `status`, and yields the first failure. */
static kiln_status unmap_after(kiln_tensor *tensor, kiln_status status, kiln_error *err) {
    const kiln_status unmapped = kiln_tensor_unmap(tensor, status ? NULL : err);
    return status ? status : unmapped;
}

kiln_status kiln_tensor_copy(kiln_tensor *from, kiln_tensor *to, kiln_error *err) {
    const kiln_device_memory *source = from->device_memory, *target = to->device_memory;
    if (from == to || !from->count) return KILN_OK;
    if (source && target && source->device == target->device && from->type == to->type) {
        if (source->mapped || target->mapped) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a tensor is still mapped");
        if (source->address && source->address == target->address) return KILN_OK;
        return kiln_device_copy(source->device, source->range, target->range, err);
    }
    void *read = NULL, *written = NULL;
    KILN_TRY(kiln_tensor_map(from, KILN_READ, &read, err));
    kiln_status status = kiln_tensor_map(to, KILN_WRITE, &written, err);
    if (!status) status = unmap_after(to, convert(read, from->type, to, written, err), err);
    return unmap_after(from, status, err);
}

static kiln_status copy_to_host(kiln_tensor *array, kiln_type type, kiln_tensor **out, kiln_error *err) {
    KILN_TRY(kiln_tensor_allocate(type, array->rank, array->shape, out, err));
    const kiln_status status = kiln_tensor_copy(array, *out, err);
    return status ? kiln_tensor_abandon(out, status) : KILN_OK;
}

static bool converts_with_numbers(kiln_type special, kiln_type other) {
    return kiln_type_is_plain(other) && (kiln_type_is_plain(special) || special == KILN_STRING ||
                                         (special == KILN_DIMENSION && kiln_type_is_integer(other)));
}

kiln_status kiln_tensor_cast(kiln_tensor *tensor, kiln_type type, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    if (!tensor || tensor->kind != KILN_ARRAY)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "only an array can be cast");
    if (tensor->type != type && !converts_with_numbers(tensor->type, type) &&
        !converts_with_numbers(type, tensor->type))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s cannot be cast to %s", kiln_type_name(tensor->type),
                         kiln_type_name(type));
    return copy_to_host(tensor, type, out, err);
}

kiln_status kiln_tensor_duplicate(kiln_tensor *tensor, kiln_tensor **out, kiln_error *err) {
    if (tensor->kind == KILN_ARRAY) return copy_to_host(tensor, tensor->type, out, err);
    KILN_TRY(kiln_tensor_create_container(tensor->kind, tensor->type, tensor->count, out, err));
    for (size_t i = 0; i < tensor->count; i++) {
        const kiln_status status = copy_to_host(tensor->items[i], tensor->items[i]->type, &(*out)->items[i], err);
        if (status) return kiln_tensor_abandon(out, status);
    }
    return KILN_OK;
}
