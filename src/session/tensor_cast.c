#include "tensor/tensor.h"

kiln_status kiln_tensor_cast(kiln_tensor *tensor, kiln_type type, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    if (!tensor || tensor->kind != KILN_ARRAY || tensor->type == KILN_STRING || type == KILN_STRING)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "only an array of numbers can be cast, and only to numbers");
    kiln_tensor *result = NULL;
    void *data = NULL;
    kiln_status status;
    if ((status = kiln_tensor_allocate(type, tensor->rank, tensor->shape, &result, err))) goto done;
    if ((status = kiln_tensor_map(tensor, KILN_READ, &data, err))) goto done;
    kiln_convert(data, tensor->type, result->data, type, tensor->count);
    if ((status = kiln_tensor_unmap(tensor, err))) goto done;
    *out = kiln_tensor_retain(result);
done:
    kiln_tensor_release(result);
    return status;
}
