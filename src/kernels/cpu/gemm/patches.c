#include "kernels/cpu/gemm/patches.h"

/* ---- Shapes ---- */

/* Whether axes [0, end) of the view are walked as one, and with what stride. */
static bool joins_as_rows(kiln_view view, int end, int64_t *stride) {
    const int axes = kiln_views_join_axes((kiln_view *[]){&view}, 1, 0, end);
    *stride = axes ? view.stride[0] : 0;
    return axes <= 1;
}

static kiln_gemm_shape conv_shape(const kiln_step *step) {
    const kiln_view *w = &step->inputs[1];
    const kiln_taps *taps = &step->conv.taps;
    kiln_gemm_shape s = {.count = step->conv.groups,
                         .rows = kiln_axes_count(&step->output, 0, 4),
                         .depth = kiln_axes_count(w, 1, 5),
                         .columns = w->shape[0] / step->conv.groups,
                         .in_place = true};
    kiln_view pixels = step->inputs[0];
    for (int axis = 0; axis < 3; axis++) {
        const int64_t outputs = step->output.shape[axis + 1];
        s.in_place &=
            taps->size[axis] == 1 && !taps->pad[axis] && (outputs - 1) * taps->stride[axis] < pixels.shape[axis + 1];
        pixels.shape[axis + 1] = outputs;
        pixels.stride[axis + 1] *= outputs > 1 ? taps->stride[axis] : 1;
    }
    s.in_place &= joins_as_rows(pixels, 4, &s.a_stride);
    return s;
}

static kiln_gemm_shape matmul_shape(const kiln_step *step) {
    const kiln_view *a = &step->inputs[0], *b = &step->inputs[1];
    kiln_gemm_shape s = {.count = a->shape[0] * a->shape[1],
                         .rows = a->shape[2],
                         .depth = a->shape[3],
                         .columns = b->shape[3],
                         .in_place = kiln_view_is_unit(a, 3)};
    if (kiln_distinct(b, 0) * kiln_distinct(b, 1) == 1 && joins_as_rows(*a, 3, &s.a_stride)) {
        s.rows *= s.count;
        s.count = 1;
    } else {
        s.a_stride = a->stride[2];
    }
    return s;
}

kiln_gemm_shape kiln_gemm_shape_of(const kiln_step *step) {
    return step->primitive == KILN_CONV ? conv_shape(step) : matmul_shape(step);
}

kiln_gemm_a kiln_gemm_a_of(const kiln_isa *isa, const kiln_step *step, const kiln_cpu_arguments *call, int64_t index,
                           uint8_t padding) {
    const kiln_view *x = &step->inputs[0];
    const int64_t size = (int64_t)kiln_type_size(x->type);
    const int64_t offset =
        step->primitive == KILN_CONV ? index * step->inputs[1].shape[4] : kiln_axes_offset(x, 0, 2, index);
    return (kiln_gemm_a){isa, step, (const char *)call->buffers[0] + (x->offset + offset) * size, size, padding};
}

/* ---- Patches ---- */

#include <string.h>

/* Output pixels of one line, and one line of their windows. */
typedef struct patch_run {
    kiln_gemm_a left;
    kiln_span columns; /* that are wanted */
    int64_t to_stride;
    char *to;            /* the row of output pixel `first_pixel` */
    int64_t first_pixel; /* along the line */
    const char *line;    /* of the input; NULL in the padding */
    int64_t column;      /* of the window line's first tap */
} patch_run;

/* Copies `width` columns from that of `tap` on, for `pixels`; or clears them. */
static void copy_taps(const patch_run *run, kiln_span pixels, int64_t tap, int64_t width, bool clear) {
    const kiln_taps *taps = &run->left.step->conv.taps;
    const int64_t column = run->column + tap * run->left.step->inputs[1].shape[4],
                  stride = run->left.step->inputs[0].stride[3];
    const int64_t first = kiln_max(column, run->columns.first), end = kiln_min(column + width, run->columns.end);
    if (pixels.first >= pixels.end || first >= end) return;
    const int64_t start = (pixels.first - run->first_pixel) * run->to_stride + first - run->columns.first;
    const kiln_grid to = kiln_grid_rows(run->to + start * run->left.size, run->to_stride);
    const int64_t rows = pixels.end - pixels.first, size = run->left.size;
    if (clear) {
        for (int64_t row = 0; row < rows; row++)
            memset((char *)to.data + row * to.row_stride * size, run->left.padding, (size_t)((end - first) * size));
        return;
    }
    const int64_t at = kiln_tap_position(taps, 2, pixels.first, tap) * stride + first - column;
    const kiln_grid from = kiln_grid_rows(run->line + at * size, taps->stride[2] * stride);
    run->left.isa->move(&to, &from, rows, end - first, size);
}

static void copy_window_line(const patch_run *run, kiln_span pixels, kiln_span inner) {
    const kiln_view *x = &run->left.step->inputs[0];
    const kiln_taps *taps = &run->left.step->conv.taps;
    const int64_t channels = run->left.step->inputs[1].shape[4], size = taps->size[2];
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

static void gather_patches(const kiln_gemm_a *left, kiln_rectangle r, char *to, int64_t to_stride) {
    const kiln_step *step = left->step;
    const kiln_view *x = &step->inputs[0];
    const kiln_taps *taps = &step->conv.taps;
    const int64_t *shape = step->output.shape, line_columns = taps->size[2] * step->inputs[1].shape[4];
    const kiln_span interior = kiln_interior(taps, 2, x->shape[3]);
    const kiln_span window_lines = {r.column / line_columns, kiln_ceil_div(r.column + r.width, line_columns)};
    patch_run run = {*left, {r.column, r.column + r.width}, to_stride};
    for (int64_t done = 0; done < r.rows;) {
        const int64_t line = (r.row + done) / shape[3], plane = line / shape[2];
        run.to = to + done * to_stride * left->size;
        run.first_pixel = r.row + done - line * shape[3];
        const kiln_span pixels = {run.first_pixel, kiln_min(shape[3], run.first_pixel + r.rows - done)};
        kiln_span inner = {kiln_clamp(interior.first, pixels.first, pixels.end)};
        inner.end = kiln_clamp(interior.end, inner.first, pixels.end);
        for (int64_t i = window_lines.first; i < window_lines.end; i++) {
            const int64_t d = kiln_tap_position(taps, 0, plane % shape[1], i / taps->size[1]);
            const int64_t h = kiln_tap_position(taps, 1, line % shape[2], i % taps->size[1]);
            const bool inside = d >= 0 && d < x->shape[1] && h >= 0 && h < x->shape[2];
            run.line = inside ? left->data +
                                    (plane / shape[1] * x->stride[0] + d * x->stride[1] + h * x->stride[2]) * left->size
                              : NULL;
            run.column = i * line_columns;
            copy_window_line(&run, pixels, inner);
        }
        done += pixels.end - pixels.first;
    }
}

kiln_grid kiln_find_rows(const kiln_gemm_a *left, const kiln_gemm_shape *shape, kiln_rectangle r, kiln_grid spare) {
    if (left->step->primitive == KILN_CONV && !shape->in_place) {
        gather_patches(left, r, spare.data, spare.row_stride);
        return spare;
    }
    const int64_t across = shape->in_place ? 1 : left->step->inputs[0].stride[3];
    const kiln_grid from = {(void *)(left->data + (r.row * shape->a_stride + r.column * across) * left->size),
                            shape->a_stride, across};
    if (shape->in_place) return from;
    left->isa->move(&spare, &from, r.rows, r.width, left->size);
    return spare;
}

/* ---- Padded copies of the input ---- */

bool kiln_padded_input_suits(const kiln_step *step) {
    const kiln_taps *taps = &step->conv.taps;
    for (int axis = 1; axis < 3; axis++)
        if (taps->stride[axis] > taps->size[axis] || (taps->dilation[axis] != 1 && taps->size[axis] > 1)) return false;
    return kiln_is_flat(step, taps);
}

/* The positions along `axis` under `outputs` neighbouring windows. */
static int64_t positions_under(const kiln_taps *taps, int axis, int64_t outputs) {
    return (outputs - 1) * taps->stride[axis] + taps->size[axis];
}

kiln_status kiln_padded_input_prepare(const kiln_step *step, int64_t max_pixels, kiln_arena *arena,
                                      kiln_padded_input *out, kiln_error *err) {
    const kiln_taps *taps = &step->conv.taps;
    const int64_t channels = step->inputs[1].shape[4], width = step->output.shape[3];
    const int64_t across = kiln_min(width, max_pixels), pitch = positions_under(taps, 2, across) * channels;
    const int64_t lines = width > across ? 1 : kiln_min(kiln_ceil_div(max_pixels, width) + 1, step->output.shape[2]);
    int32_t *starts = kiln_arena_allocate(arena, (size_t)(lines * across), sizeof *starts);
    if (!starts) return kiln_out_of_memory(err);
    for (int64_t y = 0; y < lines; y++)
        for (int64_t x = 0; x < across; x++)
            starts[y * across + x] = (int32_t)(y * taps->stride[1] * pitch + x * taps->stride[2] * channels);
    const int64_t floats = kiln_round_up(positions_under(taps, 1, lines) * pitch, KILN_MAX_LANES);
    *out = (kiln_padded_input){max_pixels, across, pitch, floats, starts};
    return KILN_OK;
}

int64_t kiln_padded_input_pixels(const kiln_padded_input *padded_input, const kiln_step *step, int64_t first) {
    const int64_t width = step->output.shape[3],
                  group = width > padded_input->across ? width : width * step->output.shape[2];
    return kiln_min(group - first % group, padded_input->max_pixels);
}

const int32_t *kiln_gather_lines(const kiln_gemm_a *operand, const kiln_padded_input *padded_input, kiln_span outputs,
                                 void *to) {
    const kiln_step *step = operand->step;
    const int64_t first = outputs.first, rows = outputs.end - first, size = operand->size;
    const kiln_view *x = &step->inputs[0];
    const kiln_taps *taps = &step->conv.taps;
    const int64_t *shape = step->output.shape, channels = step->inputs[1].shape[4], pitch = padded_input->pitch;
    const int64_t line = first / shape[3], column = first - line * shape[3];
    const int64_t begin =
        shape[3] > padded_input->across ? column : 0; /* the output column that the copy begins with */
    const int64_t top = kiln_tap_position(taps, 1, line % shape[2], 0), left = kiln_tap_position(taps, 2, begin, 0);
    const int64_t height = positions_under(taps, 1, kiln_ceil_div(column + rows, shape[3]));
    const int64_t width = positions_under(taps, 2, kiln_min(column - begin + rows, padded_input->across));
    const int64_t before = kiln_clamp(-left, 0, width), inside = kiln_clamp(x->shape[3] - left, before, width) - before;
    const int64_t pixels = x->stride[3] == channels ? 1 : inside; /* to copy one by one */
    const char *input = operand->data + line / shape[2] * x->stride[0] * size;
    for (int64_t y = 0; y < height; y++) {
        char *out = (char *)to + y * pitch * size;
        const int64_t copied = top + y >= 0 && top + y < x->shape[2] ? inside : 0, after = width - before - copied;
        if (before) memset(out, operand->padding, (size_t)(before * channels * size));
        if (after)
            memset(out + (before + copied) * channels * size, operand->padding, (size_t)(after * channels * size));
        if (!copied) continue;
        const kiln_grid copy = kiln_grid_rows(out + before * channels * size, channels);
        const kiln_grid from =
            kiln_grid_rows(input + ((top + y) * x->stride[2] + (left + before) * x->stride[3]) * size, x->stride[3]);
        operand->isa->move(&copy, &from, pixels, pixels == 1 ? inside * channels : channels, size);
    }
    return padded_input->starts + column - begin;
}
