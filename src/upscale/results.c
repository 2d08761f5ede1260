/* A GPU's results are lent to the tiler where the driver maps them: in the pinned memory that the copy engine wrote, or
 * on unified memory in the tensor itself. So no host thread copies them. Tensors and pinned memory are slow to make,
 * and a worker keeps them for its next tiles. */
#include "upscale/upscaler.h"

#include <math.h>

/* Past these, for one worker, results are copied to the tiler's own memory. */
static const double MEMORY_SHARE = 1.0 / 16, MOST_BYTES = 1e9;

static bool have_one_form(const kiln_pixels *a, const kiln_pixels *b) {
    return a->width == b->width && a->height == b->height && a->type == b->type;
}

static double bytes_of(const kiln_pixels *p) { return (double)p->row_bytes * (double)p->height; }

static void drop(up_result *result) {
    kiln_tensor_release(result->tensor);
    result->tensor = NULL;
    result->pixels = (kiln_pixels){0};
}

void up_drop_results(up_worker *worker) {
    for (up_result *result = worker->results; result < worker->results + UP_MOST_RESULTS; result++)
        if (!result->lent) drop(result);
}

/* Results take turns. A session records its launches again to write straight into a tensor that it is given twice in a
 * row, and once more when that is still lent at the next run. */
static up_result *find_free(up_worker *worker, const kiln_pixels *form) {
    up_result *found = NULL;
    double bytes = bytes_of(form);
    for (up_result *result = worker->results; result < worker->results + UP_MOST_RESULTS; result++) {
        const bool lent = result->lent;
        if (!lent && !have_one_form(&result->pixels, form)) drop(result);
        bytes += bytes_of(&result->pixels);
        if (!lent && result != worker->latest_result && (!found || (result->tensor && !found->tensor))) found = result;
    }
    const double memory = (double)kiln_device_describe(worker->device)->memory_bytes;
    return found && (found->tensor || bytes <= fmin(MEMORY_SHARE * memory, MOST_BYTES)) ? found : NULL;
}

kiln_status up_borrow_result(up_worker *worker, const kiln_pixels *form, up_result **out, kiln_error *err) {
    up_result *result = *out = find_free(worker, form);
    if (!result) return KILN_OK;
    worker->latest_result = result;
    const bool mapped = result->pixels.data != NULL;
    result->pixels = *form;
    result->pixels.data = NULL;
    result->lent = true;
    if (result->tensor) return mapped ? kiln_tensor_unmap(result->tensor, err) : KILN_OK;
    return kiln_tensor_create(worker->device, form->type, 3, (int64_t[]){form->height, form->width, form->channels},
                              &result->tensor, err);
}

void up_return_result(up_result **result) {
    if (*result) (*result)->lent = false;
    *result = NULL;
}
