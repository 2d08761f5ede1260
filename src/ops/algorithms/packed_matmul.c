#include "ops/algorithms/packed_matmul.h"

enum { INPUT, WEIGHTS, SCALES, ZEROS };

static double element(const kiln_step *step, void *const *data, int input, int64_t row, int64_t column) {
    const kiln_view *view = &step->inputs[input];
    return kiln_load_double(data[input], view->type, row * view->stride[0] + column);
}

void kiln_multiply_packed(const kiln_step *step, void *const *data, int64_t first, int64_t end, void *workspace) {
    (void)workspace;
    const kiln_view *y = &step->output;
    const int64_t k = step->inputs[INPUT].shape[1], block_size = k / step->inputs[SCALES].shape[1];
    const int bits = (int)(8 * step->inputs[WEIGHTS].shape[1] / k);
    for (int64_t i = first * y->shape[1]; i < end * y->shape[1]; i++) {
        const int64_t row = i / y->shape[1], column = i % y->shape[1];
        const uint8_t *bytes = (const uint8_t *)data[WEIGHTS] + column * step->inputs[WEIGHTS].stride[0];
        double total = 0;
        for (int64_t block = 0, at = 0; at < k; block++) {
            const double zero = step->input_count > ZEROS ? element(step, data, ZEROS, column, block) : 1 << (bits - 1);
            double sum = 0;
            for (; at < (block + 1) * block_size; at++)
                sum += element(step, data, INPUT, row, at) *
                       ((bytes[at * bits / 8] >> at * bits % 8 & ((1 << bits) - 1)) - zero);
            total += sum * element(step, data, SCALES, column, block);
        }
        kiln_store_double(data[step->input_count], y->type, row * y->stride[0] + column * y->stride[1], total);
    }
}
