/* A GEMM's B, packed as kiln_isa.multiply() reads it: one panel of columns after another. */
#pragma once

#include "kernels/cpu/axes.h"
#include "kernels/cpu/half_isa.h"
#include "kernels/cpu/paired_isa.h"
#include "kernels/kernel.h"

#include <string.h>

typedef struct kiln_panel {
    int64_t column, width, padded_width;
    int64_t offset; /* in the packed matrix */
} kiln_panel;

static inline int64_t kiln_packed_count(const kiln_isa *isa, int64_t depth, int64_t columns) {
    return depth * kiln_round_up(columns, isa->lanes);
}

/* The panel that begins at `column`. */
static inline kiln_panel kiln_panel_at(const kiln_isa *isa, int64_t depth, int64_t columns, int64_t column) {
    const int64_t width = kiln_min(columns - column, isa->panel_width);
    return (kiln_panel){column, width, (width + isa->lanes - 1) & -isa->lanes, column * depth};
}

/* Fills `rows` rows of a panel, `stride` apart, from the whole matrix's columns. */
static inline void kiln_panel_fill(const kiln_isa *isa, kiln_panel panel, float *to, int64_t stride, kiln_grid matrix,
                                   int64_t rows) {
    for (int64_t r = 0; r < rows && panel.width < panel.padded_width; r++)
        memset(to + r * stride + panel.width, 0, (size_t)(panel.padded_width - panel.width) * sizeof *to);
    matrix.data = (float *)matrix.data + panel.column * matrix.column_stride;
    const kiln_grid packed = kiln_grid_rows(to, stride);
    isa->move(&packed, &matrix, rows, panel.width, sizeof *to);
}

/* A step's second operand as `count` matrices: a convolution's groups, or the distinct ones in a matmul's batch. A
 * convolution's K runs over the taps, and within each over the channels. */
typedef struct kiln_weights {
    const kiln_isa *isa;
    int64_t count, depth, columns;
    bool narrow;          /* a matrix is not panels, but one column after another */
    int64_t packed_depth; /* a panel's rows */
    /* If they are rounded to 16 bits, each slice of K is its head rows and then rows of words. */
    const kiln_half_isa *half;
    int64_t slice_depth;
    kiln_type stored; /* the step's `exact_weights`, if they are stored so, two rows in the room of one; else 0 */
    bool paired;      /* each slice is scaled, as in paired_isa.h */
} kiln_weights;

kiln_weights kiln_weights_of(const kiln_step *step, const kiln_isa *isa, bool narrow);
kiln_weights kiln_half_weights_of(const kiln_step *step, uint32_t architecture);
/* The same weights in 16 bits, if the step says that this loses nothing. */
kiln_weights kiln_shorten_weights(const kiln_step *step, kiln_weights weights);
kiln_weights kiln_paired_weights_of(const kiln_step *step, const kiln_isa *isa);
kiln_pack kiln_weights_pack(kiln_weights weights);
kiln_pack kiln_half_weights_pack(const kiln_step *step, uint32_t architecture);

/* Writes some rows of a panel of the `index`-th matrix in f32, from the step's own weights in `block`. */
void kiln_weights_fill(const kiln_step *step, const kiln_weights *w, const float *block, int64_t index,
                       kiln_panel panel, kiln_span rows, float *to);

/* Where the `index`-th matrix begins. */
static inline int64_t kiln_weights_offset(const kiln_weights *w, int64_t index) {
    return index * (w->narrow ? w->depth * w->columns : kiln_packed_count(w->isa, w->packed_depth, w->columns));
}

/* Where the slice of K that begins at `k` lies in a matrix, for the panel that begins at `column`. */
static inline int64_t kiln_slice_offset(const kiln_weights *w, int64_t column, int64_t k) {
    const kiln_panel panel = kiln_panel_at(w->isa, w->packed_depth, w->columns, column);
    if (w->stored) return panel.offset + k * panel.padded_width / 2;
    if (w->half && k) k = k / w->slice_depth * kiln_half_head_rows(w->half) + k / 2;
    if (w->paired && k) k += k / w->slice_depth * KILN_PAIRED_HEAD_ROWS;
    return panel.offset + k * (w->narrow ? 1 : panel.padded_width);
}

/* How many different matrices a matmul's B has along a batch axis. */
static inline int64_t kiln_distinct(const kiln_view *b, int axis) { return b->stride[axis] ? b->shape[axis] : 1; }
