#include "kernels/cpu/patches.h"

#include "kernels/cpu/launch.h"

/* Output pixels of one line, and one line of their windows. */
typedef struct patch_run {
    const kiln_isa *isa;
    const kiln_step *step;
    kiln_span columns; /* that are wanted */
    int64_t to_stride;
    float *to;           /* the row of output pixel `first_pixel` */
    int64_t first_pixel; /* along the line */
    const float *line;   /* of the input; NULL in the padding */
    int64_t column;      /* of the window line's first tap */
} patch_run;

/* Copies `width` columns from that of `tap` on, for `pixels`; or clears them. */
static void copy_taps(const patch_run *run, kiln_span pixels, int64_t tap, int64_t width, bool clear) {
    static const float zero = 0;
    const kiln_taps *taps = &run->step->conv.taps;
    const int64_t column = run->column + tap * run->step->inputs[1].shape[4], stride = run->step->inputs[0].stride[3];
    const int64_t first = kiln_max(column, run->columns.first), end = kiln_min(column + width, run->columns.end);
    if (pixels.first >= pixels.end || first >= end) return;
    const int64_t start = (pixels.first - run->first_pixel) * run->to_stride + first - run->columns.first;
    const kiln_grid to = kiln_grid_rows(run->to + start, run->to_stride);
    kiln_grid from = {.data = (void *)&zero};
    if (!clear)
        from = kiln_grid_rows(run->line + kiln_tap_position(taps, 2, pixels.first, tap) * stride + first - column,
                              taps->stride[2] * stride);
    run->isa->move(&to, &from, pixels.end - pixels.first, end - first, sizeof zero);
}

static void copy_window_line(const patch_run *run, kiln_span pixels, kiln_span inner) {
    const kiln_view *x = &run->step->inputs[0];
    const kiln_taps *taps = &run->step->conv.taps;
    const int64_t channels = run->step->inputs[1].shape[4], size = taps->size[2];
    if (!run->line) {
        copy_taps(run, pixels, 0, size * channels, true);
        return;
    }
    const int64_t together = taps->dilation[2] * x->stride[3] == channels ? size : 1; /* taps that adjoin in memory */
    for (int64_t tap = 0; tap < size; tap += together) copy_taps(run, inner, tap, together * channels, false);
    for (int64_t at = pixels.first; at < pixels.end; at++) {
        if (at == inner.first && (at = inner.end) == pixels.end) break;
        const kiln_span pixel = {at, at + 1}, inside = kiln_taps_within(taps, 2, at, 0, x->shape[3]);
        copy_taps(run, pixel, 0, inside.first * channels, true);
        for (int64_t tap = inside.first; tap < inside.end; tap += together)
            copy_taps(run, pixel, tap, kiln_min(together, inside.end - tap) * channels, false);
        copy_taps(run, pixel, inside.end, (size - inside.end) * channels, true);
    }
}

void kiln_gather_patches(const kiln_isa *isa, const kiln_step *step, const float *input, kiln_rectangle r, float *to,
                         int64_t to_stride) {
    const kiln_view *x = &step->inputs[0];
    const kiln_taps *taps = &step->conv.taps;
    const int64_t *shape = step->output.shape, line_columns = taps->size[2] * step->inputs[1].shape[4];
    const kiln_span interior = kiln_interior(taps, 2, x->shape[3]);
    const kiln_span window_lines = {r.column / line_columns, kiln_ceil_div(r.column + r.width, line_columns)};
    patch_run run = {isa, step, {r.column, r.column + r.width}, to_stride};
    for (int64_t done = 0; done < r.rows;) {
        const int64_t line = (r.row + done) / shape[3], plane = line / shape[2];
        run.to = to + done * to_stride;
        run.first_pixel = r.row + done - line * shape[3];
        const kiln_span pixels = {run.first_pixel, kiln_min(shape[3], run.first_pixel + r.rows - done)};
        kiln_span inner = {kiln_clamp(interior.first, pixels.first, pixels.end)};
        inner.end = kiln_clamp(interior.end, inner.first, pixels.end);
        for (int64_t i = window_lines.first; i < window_lines.end; i++) {
            const int64_t d = kiln_tap_position(taps, 0, plane % shape[1], i / taps->size[1]);
            const int64_t h = kiln_tap_position(taps, 1, line % shape[2], i % taps->size[1]);
            const bool inside = d >= 0 && d < x->shape[1] && h >= 0 && h < x->shape[2];
            run.line = inside ? input + plane / shape[1] * x->stride[0] + d * x->stride[1] + h * x->stride[2] : NULL;
            run.column = i * line_columns;
            copy_window_line(&run, pixels, inner);
        }
        done += pixels.end - pixels.first;
    }
}
