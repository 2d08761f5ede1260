#include "kernels/cpu/gemm/panels.h"

enum { ARCHITECTURE, NARROW, COUNT, MULTIPLICATION, STORED }; /* a pack's layout */
enum { LEAST_COARSE_DEPTH = 128 };                            /* over which bf16's errors average out */
enum { ROWS_AT_ONCE = 256 }; /* of a panel, so that the taps which share a cache line find it there */

kiln_weights kiln_weights_of(const kiln_step *step, const kiln_isa *isa, bool narrow) {
    const kiln_view *b = &step->inputs[1];
    if (step->primitive == KILN_MATMUL)
        return (kiln_weights){isa,        kiln_distinct(b, 0) * kiln_distinct(b, 1), b->shape[2], b->shape[3], narrow,
                              b->shape[2]};
    const int64_t depth = kiln_axes_count(b, 1, 5);
    return (kiln_weights){isa, step->conv.groups, depth, b->shape[0] / step->conv.groups, narrow, depth};
}

kiln_weights kiln_half_weights_of(const kiln_step *step, uint32_t architecture) {
    kiln_weights w = kiln_weights_of(step, kiln_isa_at(architecture), false);
    w.half = kiln_half_isa_for(step->multiplication, architecture, w.depth >= LEAST_COARSE_DEPTH);
    w.slice_depth =
        kiln_round_up(kiln_ceil_div(w.depth, kiln_ceil_div(w.depth, KILN_HALF_MAX_DEPTH)), 2 * KILN_MAX_LANES);
    w.packed_depth =
        kiln_ceil_div(w.depth, w.slice_depth) * kiln_half_head_rows(w.half) + kiln_half_words(w.half, w.depth);
    return w;
}

kiln_weights kiln_shorten_weights(const kiln_step *step, kiln_weights w) {
    enum { SPARE_ROWS = 2 }; /* for reading a whole panel's width from a narrower one */
    w.stored = w.narrow ? KILN_NO_TYPE : step->exact_weights;
    if (w.stored) w.packed_depth = kiln_ceil_div(w.depth, 2) + SPARE_ROWS;
    return w;
}

kiln_weights kiln_paired_weights_of(const kiln_step *step, const kiln_isa *isa) {
    kiln_weights w = kiln_weights_of(step, isa, false);
    w.paired = true;
    w.slice_depth =
        kiln_round_up(kiln_ceil_div(w.depth, kiln_ceil_div(w.depth, KILN_PAIRED_MAX_DEPTH)), 3 * KILN_MAX_LANES);
    w.packed_depth = kiln_ceil_div(w.depth, w.slice_depth) * KILN_PAIRED_HEAD_ROWS + w.depth;
    return w;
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

void kiln_weights_fill(const kiln_step *step, const kiln_weights *w, const float *block, int64_t index,
                       kiln_panel panel, kiln_span rows, float *to) {
    const int64_t taps = step->primitive == KILN_CONV ? kiln_axes_count(&step->inputs[1], 1, 4) : 1;
    const int64_t channels = w->depth / taps, at_once = kiln_max(ROWS_AT_ONCE / taps, 4);
    for (int64_t channel = 0; channel < channels; channel += at_once) {
        for (int64_t tap = rows.first / channels; tap * channels < rows.end; tap++) {
            const int64_t row = kiln_max(tap * channels + channel, rows.first);
            const int64_t count = kiln_min(tap * channels + kiln_min(channel + at_once, channels), rows.end) - row;
            if (count <= 0) continue;
            kiln_grid from = source_of(step, w, block, index, tap);
            from.data = (float *)from.data + (row - tap * channels) * from.row_stride;
            if (w->narrow)
                w->isa->move(&(kiln_grid){to + row - rows.first, 1, w->depth}, &from, count, w->columns, sizeof *to);
            else
                kiln_panel_fill(w->isa, panel, to + (row - rows.first) * panel.padded_width, panel.padded_width, from,
                                count);
        }
    }
}

/* A part is one panel of one matrix. */
static kiln_panel panel_of(const kiln_weights *w, size_t part, int64_t *index) {
    const int64_t panels = kiln_ceil_div(w->columns, w->isa->panel_width);
    *index = (int64_t)part / panels;
    return kiln_panel_at(w->isa, w->packed_depth, w->columns, (int64_t)part % panels * w->isa->panel_width);
}

static void fill_panel(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                       void *packed) {
    const kiln_weights w = kiln_weights_of(step, kiln_isa_at((uint32_t)layout[ARCHITECTURE]), layout[NARROW]);
    int64_t index;
    const kiln_panel panel = panel_of(&w, part, &index);
    kiln_weights_fill(step, &w, blocks[1], index, panel, (kiln_span){0, w.depth},
                      (float *)packed + kiln_weights_offset(&w, index) + panel.offset);
}

static void fill_short_panel(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                             void *packed) {
    enum { ROWS = 64 };
    const kiln_weights w =
        kiln_shorten_weights(step, kiln_weights_of(step, kiln_isa_at((uint32_t)layout[ARCHITECTURE]), false));
    int64_t index;
    const kiln_panel panel = panel_of(&w, part, &index);
    uint16_t *to = (uint16_t *)((float *)packed + kiln_weights_offset(&w, index) + panel.offset);
    for (int64_t k = 0; k < w.depth; k += ROWS) {
        _Alignas(KILN_ALIGNMENT) float copy[ROWS * KILN_MAX_PANEL_WIDTH];
        const int64_t rows = kiln_min(ROWS, w.depth - k);
        kiln_weights_fill(step, &w, blocks[1], index, panel, (kiln_span){k, k + rows}, copy);
        w.isa->shorten(copy, rows * panel.padded_width, w.stored, to + k * panel.padded_width);
    }
    memset(to + w.depth * panel.padded_width, 0,
           (size_t)((2 * w.packed_depth - w.depth) * panel.padded_width) * sizeof *to);
}

static void fill_half_panel(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                            void *packed) {
    const kiln_weights w = kiln_half_weights_of(step, (uint32_t)layout[ARCHITECTURE]);
    int64_t index;
    const kiln_panel panel = panel_of(&w, part, &index);
    for (int64_t k = 0; k < w.depth; k += w.slice_depth) {
        const int64_t depth = kiln_min(w.slice_depth, w.depth - k);
        float *slice = (float *)packed + kiln_weights_offset(&w, index) + kiln_slice_offset(&w, panel.column, k);
        for (int64_t c = 0; c < panel.width; c += KILN_MAX_LANES) {
            const int64_t width = kiln_min(panel.padded_width - c, KILN_MAX_LANES);
            const kiln_panel columns = {panel.column + c, kiln_min(panel.width - c, width), width};
            _Alignas(KILN_ALIGNMENT) float copy[KILN_HALF_MAX_DEPTH * KILN_MAX_LANES];
            float energies[KILN_MAX_LANES] = {0};
            kiln_weights_fill(step, &w, blocks[1], index, columns, (kiln_span){k, k + depth}, copy);
            if (w.half->round_paired_columns) {
                w.half->round_paired_columns(copy, depth, slice + c, panel.padded_width);
                continue;
            }
            w.half->add_energies(copy, width, depth, width, energies);
            w.half->round_columns(copy, width, depth, width, energies, slice + panel.padded_width + c,
                                  panel.padded_width, slice + c);
        }
    }
}

static void fill_paired_panel(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                              void *packed) {
    const kiln_weights w = kiln_paired_weights_of(step, kiln_isa_at((uint32_t)layout[ARCHITECTURE]));
    int64_t index;
    const kiln_panel panel = panel_of(&w, part, &index);
    for (int64_t k = 0; k < w.depth; k += w.slice_depth) {
        const int64_t depth = kiln_min(w.slice_depth, w.depth - k);
        float *slice = (float *)packed + kiln_weights_offset(&w, index) + kiln_slice_offset(&w, panel.column, k);
        kiln_weights_fill(step, &w, blocks[1], index, panel, (kiln_span){k, k + depth},
                          slice + KILN_PAIRED_HEAD_ROWS * panel.padded_width);
        w.isa->paired->scale_slice(slice, depth, panel.padded_width);
    }
}

kiln_pack kiln_weights_pack(kiln_weights w) {
    return (kiln_pack){
        .bytes = (size_t)kiln_weights_offset(&w, w.count) * sizeof(float),
        .parts = (size_t)(w.count * kiln_ceil_div(w.columns, w.isa->panel_width)),
        .fill = w.stored   ? fill_short_panel
                : w.paired ? fill_paired_panel
                           : fill_panel,
        .any_alignment = true,
        .layout = {[ARCHITECTURE] = w.isa->architecture,
                   [NARROW] = w.narrow,
                   [COUNT] = (int32_t)w.count,
                   [STORED] = (int32_t)w.stored},
    };
}

kiln_pack kiln_half_weights_pack(const kiln_step *step, uint32_t architecture) {
    kiln_pack pack = kiln_weights_pack(kiln_half_weights_of(step, architecture));
    pack.fill = fill_half_panel;
    pack.layout[ARCHITECTURE] = (int32_t)architecture;
    pack.layout[MULTIPLICATION] = step->multiplication;
    return pack;
}
