#include "kernels/cpu/quantized/common.h"

#include "kernels/cpu/gemm/patches.h"

#include <string.h>

enum { ARCHITECTURE, DEPTHWISE, COUNT, HAS_ZEROS, RUNS }; /* a pack's layout */
enum { MAX_PADDED_INPUT_DEPTH = 1 << 16 };
enum { CHANNELS_AT_ONCE = 64 };                  /* so that weights which share a cache line find it there */
enum { MAX_WINDOW_WIDTH = 256, MAX_STRIDE = 8 }; /* which bound a depthwise workspace */

bool kiln_quantized_is_depthwise(const kiln_step *step) {
    const kiln_taps *taps = &step->conv.taps;
    return step->primitive == KILN_CONV && step->conv.groups > 1 && step->inputs[1].shape[4] == 1 &&
           step->inputs[1].shape[0] == step->conv.groups && taps->size[2] * taps->dilation[2] <= MAX_WINDOW_WIDTH &&
           taps->size[0] * taps->size[1] <= KILN_MAX_WINDOW_LINES && taps->stride[2] <= MAX_STRIDE;
}

bool kiln_quantized_is_padded(const kiln_step *step) {
    return step->primitive == KILN_CONV && kiln_axes_count(&step->inputs[1], 1, 4) > 1 &&
           kiln_padded_input_suits(step) && kiln_axes_count(&step->inputs[1], 1, 5) <= MAX_PADDED_INPUT_DEPTH;
}

static kiln_quantized_weights weights_of(const kiln_step *step, const kiln_dot_isa *isa) {
    const kiln_weights matrices = kiln_weights_of(step, NULL, false);
    kiln_quantized_weights w = {matrices.count, matrices.columns, isa->panel_width,
                                kiln_quantized_is_padded(step) ? step->conv.taps.size[1] : 1,
                                .has_zeros = step->operand_count > KILN_WEIGHTS_ZERO};
    w.steps = kiln_ceil_div(matrices.depth / w.runs, isa->group);
    if (kiln_quantized_is_depthwise(step)) {
        const int64_t *size = step->conv.taps.size;
        w.count = 1;
        w.columns = step->conv.groups;
        w.runs = kiln_ceil_div(size[0] * size[1], isa->group);
        w.steps = size[2];
        w.panel_width = isa->lanes;
    }
    w.column_bytes = (int64_t)sizeof(int32_t) + w.runs * w.steps * isa->group;
    w.matrix_bytes = w.column_bytes * kiln_round_up(w.columns, isa->lanes);
    return w;
}

/* ---- Packing ---- */

typedef struct packing {
    const kiln_dot_isa *isa;
    const uint8_t *from;                   /* the panel's first column */
    int64_t column_stride, channel_stride; /* in bytes */
    uint8_t flip;
    int64_t width, padded_width;
    int8_t *weights;
} packing;

/* Reads `count` weights, `stride` apart, converted for packing. */
static void read_weights(const packing *p, const uint8_t *from, int64_t count, uint8_t *to) {
    const int64_t stride = p->channel_stride;
    if (stride == 1 && !p->flip) {
        memcpy(to, from, (size_t)count);
    } else {
        const uint8_t flip = p->flip;
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) to[i] = from[i * stride] ^ flip;
    }
}

/* `count` channels from `offset` on, to the panel's rows from `row` on. */
static void pack_channels(const packing *p, int64_t offset, int64_t row, int64_t count) {
    const int64_t group = p->isa->group, step = p->padded_width * group;
    const int64_t whole = group == sizeof(uint32_t) && row % group == 0 ? count & -group : 0;
    for (int64_t c = 0; c < p->width; c++) {
        uint8_t weights[CHANNELS_AT_ONCE];
        read_weights(p, p->from + offset + c * p->column_stride, count, weights);
        int8_t *column = p->weights + c * group, *to = column + row * p->padded_width;
        for (int64_t i = 0; i < whole; i += (int64_t)sizeof(uint32_t), to += step)
            memcpy(to, weights + i, sizeof(uint32_t));
        for (int64_t k = row + whole; k < row + count; k++)
            column[(k & -group) * p->padded_width + (k & (group - 1))] = (int8_t)weights[k - row];
    }
}

/* A row of ones times the panel gives its columns' sums. */
static void sum_columns(const kiln_dot_isa *isa, int8_t *panel, int64_t steps, int64_t padded_width) {
    const uint32_t ones = isa->group == KILN_MAX_GROUP ? 0x01010101 : 0x00010001;
    isa->multiply(&(kiln_int8_gemm){(const char *)&ones, panel, panel, .rows = 1, .runs = steps, .steps = 1,
                                    .padded_width = padded_width, .sums = (int32_t *)panel});
}

/* A part is one panel of one matrix. */
static void fill_panel(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                       void *packed) {
    static const uint8_t one = 1;
    const kiln_dot_isa *isa = kiln_dot_isa_at((uint32_t)layout[ARCHITECTURE]);
    const kiln_quantized_weights w = weights_of(step, isa);
    const kiln_view *b = &step->inputs[1];
    const int64_t panels = kiln_ceil_div(w.columns, w.panel_width), index = (int64_t)part / panels;
    const int64_t column = (int64_t)part % panels * w.panel_width;
    const bool conv = step->primitive == KILN_CONV, ones = index == w.count;
    const int64_t taps = conv ? kiln_axes_count(b, 1, 4) : 1, channels = b->shape[conv ? 4 : 2];
    const int64_t size = ones ? 0 : 1;
    packing p = {isa, &one, size * b->stride[conv ? 0 : 3], size * b->stride[conv ? 4 : 2], .width = isa->lanes};
    if (!ones) {
        const int64_t matrix =
            conv ? index * w.columns * b->stride[0]
                 : index / kiln_distinct(b, 1) * b->stride[0] + index % kiln_distinct(b, 1) * b->stride[1];
        p.from = (const uint8_t *)blocks[1] + (b->offset + matrix) * size + column * p.column_stride;
        p.flip = b->type == KILN_U8 ? 0x80 : 0;
        p.width = kiln_min(w.columns - column, w.panel_width);
    }
    p.padded_width = kiln_round_up(p.width, isa->lanes);
    int8_t *panel = memset((char *)packed + index * w.matrix_bytes + column * w.column_bytes, 0,
                           (size_t)(p.padded_width * w.column_bytes));
    p.weights = panel + p.padded_width * (int64_t)sizeof(int32_t);
    for (int64_t channel = 0; channel < channels; channel += CHANNELS_AT_ONCE) {
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t row = tap / (taps / w.runs) * w.steps * isa->group + tap % (taps / w.runs) * channels + channel;
            if (layout[DEPTHWISE]) { /* a group is a tap of neighbouring lines */
                const int64_t line = tap / b->shape[3];
                row = (line / isa->group * b->shape[3] + tap % b->shape[3]) * isa->group + line % isa->group;
            }
            pack_channels(&p, channel * p.channel_stride + (conv ? kiln_axes_offset(b, 1, 4, tap) * size : 0), row,
                          kiln_min(CHANNELS_AT_ONCE, channels - channel));
        }
    }
    sum_columns(isa, panel, w.runs * w.steps, p.padded_width);
    if (isa->pair_steps && !layout[DEPTHWISE]) isa->pair_steps(p.weights, w.runs, w.steps, p.padded_width);
}

/* ---- Planning and running ---- */

kiln_status kiln_quantized_plan_prepare(const kiln_step *step, const kiln_capabilities *device, kiln_arena *arena,
                                        kiln_quantized_plan *out, kiln_error *err) {
    const kiln_dot_isa *isa = kiln_dot_isa_at(device->architecture);
    *out = (kiln_quantized_plan){step, isa, weights_of(step, isa),
                                 (step->inputs[0].type == KILN_I8) == isa->is_signed ? 0 : 0x80};
    const int64_t columns = step->inputs[1].shape[step->primitive == KILN_CONV ? 0 : 3];
    KILN_TRY(kiln_requantizer_prepare(step, columns, device, arena, &out->requantizer, err));
    out->evaluator_bytes = out->requantizer.rest.workspace_bytes;
    return KILN_OK;
}

kiln_status kiln_quantized_plan_launch(const kiln_quantized_plan *plan, size_t parameter_bytes,
                                       kiln_cpu_function *function, int64_t tasks, int64_t spare_bytes,
                                       const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                       kiln_error *err) {
    const kiln_quantized_weights *w = &plan->weights;
    const kiln_pack pack = {
        .bytes = (size_t)(w->count * w->matrix_bytes + w->has_zeros * plan->isa->lanes * w->column_bytes),
        .parts = (size_t)(w->count * kiln_ceil_div(w->columns, w->panel_width) + w->has_zeros),
        .fill = fill_panel,
        .layout = {(int32_t)device->architecture, kiln_quantized_is_depthwise(plan->step), (int32_t)w->count,
                   w->has_zeros, (int32_t)w->runs},
    };
    KILN_TRY(kiln_add_launch(plan->step, function, tasks, plan, parameter_bytes,
                             plan->evaluator_bytes + (size_t)spare_bytes, arena, recipe, err));
    return kiln_bind_packed(plan->step, pack, device, arena, recipe, err);
}

int32_t kiln_quantized_zero(const kiln_quantized_plan *plan, const kiln_cpu_arguments *call) {
    const uint8_t zero = *(const uint8_t *)kiln_view_data(call, plan->step, KILN_INPUT_ZERO) ^ plan->flip;
    return plan->isa->is_signed ? (int8_t)zero : zero;
}

void kiln_quantized_store(const kiln_quantized_plan *plan, const kiln_cpu_arguments *call, kiln_rectangle r,
                          int32_t *sums, const int32_t *totals, int64_t totals_width) {
    const int64_t padded_width = (r.width + plan->isa->lanes - 1) & -plan->isa->lanes;
    if (plan->weights.has_zeros) {
        const kiln_view *view = &plan->step->inputs[KILN_WEIGHTS_ZERO];
        const uint8_t *from = kiln_view_data(call, plan->step, KILN_WEIGHTS_ZERO),
                      flip = view->type == KILN_I8 ? 0x80 : 0;
        int32_t zeros[KILN_MAX_PANEL_WIDTH] = {0};
        for (int64_t c = 0; c < r.width; c++) zeros[c] = (from[(r.column + c) * view->stride[0]] ^ flip) - 0x80;
        plan->isa->subtract_zeros(sums, r.rows, padded_width, zeros, totals, totals_width);
    }
    kiln_requantizer_run(&plan->requantizer, call, r, sums, padded_width);
}
