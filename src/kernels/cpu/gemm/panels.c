#include "kernels/cpu/gemm/panels.h"

#include "kernels/cpu/axes.h"

enum { ARCHITECTURE, NARROW, COUNT }; /* a pack's layout */
enum { ROWS_AT_ONCE = 256 };          /* of a panel, so that the taps which share a cache line find it there */

kiln_weights kiln_weights_of(const kiln_step *step, const kiln_isa *isa, bool narrow) {
    const kiln_view *b = &step->inputs[1];
    if (step->primitive == KILN_MATMUL)
        return (kiln_weights){isa, kiln_distinct(b, 0) * kiln_distinct(b, 1), b->shape[2], b->shape[3], narrow};
    return (kiln_weights){isa, step->conv.groups, kiln_axes_count(b, 1, 5), b->shape[0] / step->conv.groups, narrow};
}

/* The part of the `index`-th matrix that belongs to one tap. */
static kiln_grid source_of(const kiln_step *step, const kiln_weights *w, const float *block, int64_t index,
                           int64_t tap) {
    const kiln_view *b = &step->inputs[1];
    float *first = (float *)block + b->offset;
    if (step->primitive == KILN_CONV)
        return (kiln_grid){first + index * w->columns * b->stride[0] + kiln_axes_offset(b, 1, 4, tap), b->stride[4],
                           b->stride[0]};
    const int64_t inner = kiln_distinct(b, 1);
    return (kiln_grid){first + index / inner * b->stride[0] + index % inner * b->stride[1], b->stride[2], b->stride[3]};
}

/* A part is one panel of one matrix. */
static void fill_panel(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                       void *packed) {
    const kiln_weights w = kiln_weights_of(step, kiln_isa_at((uint32_t)layout[ARCHITECTURE]), layout[NARROW]);
    const int64_t panels = kiln_ceil_div(w.columns, w.isa->panel_width), index = (int64_t)part / panels;
    const int64_t taps = step->primitive == KILN_CONV ? kiln_axes_count(&step->inputs[1], 1, 4) : 1;
    const int64_t channels = w.depth / taps, at_once = kiln_max(ROWS_AT_ONCE / taps, 4);
    const kiln_panel panel = kiln_panel_at(w.isa, w.depth, w.columns, (int64_t)part % panels * w.isa->panel_width);
    float *to = (float *)packed + kiln_weights_offset(&w, index) + panel.offset;
    for (int64_t channel = 0; channel < channels; channel += at_once) {
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t row = tap * channels + channel, rows = kiln_min(at_once, channels - channel);
            kiln_grid from = source_of(step, &w, blocks[1], index, tap);
            from.data = (float *)from.data + channel * from.row_stride;
            if (w.narrow)
                w.isa->move(&(kiln_grid){to + row, 1, w.depth}, &from, rows, w.columns, sizeof *to);
            else
                kiln_panel_fill(w.isa, panel, to + row * panel.padded_width, panel.padded_width, from, rows);
        }
    }
}

kiln_pack kiln_weights_pack(kiln_weights w) {
    return (kiln_pack){
        .bytes = (size_t)kiln_weights_offset(&w, w.count) * sizeof(float),
        .parts = (size_t)(w.count * kiln_ceil_div(w.columns, w.isa->panel_width)),
        .fill = fill_panel,
        .any_alignment = true,
        .layout = {[ARCHITECTURE] = w.isa->architecture, [NARROW] = w.narrow, [COUNT] = (int32_t)w.count},
    };
}
