/* Quantised max pooling. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"

#include <string.h>

typedef struct pool_plan {
    const kiln_step *step;
    kiln_partition split;
} pool_plan;

/* `first` is the first tap that exists, and `counts` say how many do along each axis. */
static void pool_pixel(const kiln_step *step, const uint8_t *first, const int64_t *counts, uint8_t *out) {
    const kiln_view *x = &step->inputs[0];
    const int64_t *dilation = step->window.taps.dilation, channels = x->shape[4];
    const int64_t steps[] = {dilation[0] * x->stride[1], dilation[1] * x->stride[2], dilation[2] * x->stride[3]};
    const uint8_t flip = x->type == KILN_I8 ? 0x80 : 0;
    for (int64_t next = 0; next < channels; next += KILN_MIN_QUANTIZED_POOL_CHANNELS) {
        const int64_t channel =
            kiln_min(next, channels - KILN_MIN_QUANTIZED_POOL_CHANNELS); /* the last overlap those before */
        uint8_t best[KILN_MIN_QUANTIZED_POOL_CHANNELS] = {0};
        for (int64_t d = 0; d < counts[0]; d++) {
            for (int64_t h = 0; h < counts[1]; h++) {
                for (int64_t w = 0; w < counts[2]; w++) {
                    const uint8_t *tap = first + d * steps[0] + h * steps[1] + w * steps[2] + channel;
                    for (int i = 0; i < KILN_MIN_QUANTIZED_POOL_CHANNELS; i++) {
                        const uint8_t q8 = tap[i] ^ flip;
                        best[i] = q8 > best[i] ? q8 : best[i];
                    }
                }
            }
        }
        for (int i = 0; i < KILN_MIN_QUANTIZED_POOL_CHANNELS; i++) best[i] ^= flip;
        memcpy(out + channel, best, sizeof best);
    }
}

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const kiln_step *step = ((const pool_plan *)call->parameters)->step;
    const kiln_view *x = &step->inputs[0], *y = &step->output;
    const kiln_taps *taps = &step->window.taps;
    const uint8_t *input = kiln_view_data(call, step, 0);
    for (int64_t line = first; line < end; line++) {
        const int64_t plane = line / y->shape[2], picture = plane / y->shape[1];
        uint8_t *out = (uint8_t *)kiln_view_data(call, step, 1) + kiln_axes_offset(y, 0, 3, line);
        for (int64_t at[] = {plane % y->shape[1], line % y->shape[2], 0}; at[2] < y->shape[3]; at[2]++) {
            int64_t counts[3], offset = picture * x->stride[0];
            for (int axis = 0; axis < 3; axis++) {
                const kiln_span inside = kiln_taps_within(taps, axis, at[axis], 0, x->shape[axis + 1]);
                counts[axis] = inside.end - inside.first;
                if (counts[axis]) offset += kiln_tap_position(taps, axis, at[axis], inside.first) * x->stride[axis + 1];
            }
            pool_pixel(step, input + offset, counts, out + at[2] * y->stride[3]);
        }
    }
}

static void run_pool(const kiln_cpu_arguments *call, size_t task) {
    const kiln_span lines = kiln_partition_span(((const pool_plan *)call->parameters)->split, task);
    run_lines(call, lines.first, lines.end);
}

static double pool_seconds(const kiln_step *step) { return (double)kiln_step_flops(step) * KILN_COST_INT8_POOL; }

static void propose_pool(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                         kiln_candidates *out) {
    if (kiln_step_is_quantized(step))
        kiln_candidates_offer(out,
                              (kiln_candidate){self, .seconds = (float)(pool_seconds(step) / device->compute_units)});
}

static kiln_status prepare_pool(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                                kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    (void)candidate;
    const pool_plan p = {step, kiln_partition_items(kiln_axes_count(&step->output, 0, 3), pool_seconds(step), device)};
    recipe->lines = (kiln_lines){run_lines, 1, pool_seconds(step)};
    return kiln_add_launch(step, run_pool, p.split.tasks, &p, sizeof p, 0, arena, recipe, err);
}

const kiln_family kiln_cpu_window_int8 = {"window_codes", KILN_WINDOW, .plain = true, .propose = propose_pool,
                                          .prepare = prepare_pool};
