/* GEMM, for matmuls and for convolutions by im2col. A block of the result is computed a slice of K (`depth`) at a time,
 * so that its part of A stays in L2 while the packed panels of B stream past.
 *
 * In 16 bits, that part of A is rounded first. Rows whose results are then in doubt are computed again in f32. For
 * Winograd's inner product (paired_isa.h), it is scaled first; that variant's parameter is 1 for a wide tile. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm/direct.h"

#include <math.h>

enum {
    MAX_BLOCK_ROWS = 216,
    MAX_LIGHT_ROWS = 4 * MAX_BLOCK_ROWS,
    MAX_BLOCK_WIDTH = 512,
    MAX_SLICE_DEPTH = 384,
    SHORT_WEIGHT_ROWS = 3, /* that each widen 16-bit weights for themselves */
    EPILOGUE_DEPTH = 4,    /* the epilogue costs about as much as this much more K */
    FEW_WEIGHTS = 32 * 1024,
    SMALL_BLOCK_FLOATS = 16 * 1024,
    CACHED_BYTES = 384 * 1024, /* of weights that stay in L2 from one block to the next */
    GATHERED_ROWS = 48,        /* of im2col, which wait in the cache to be rounded */
    CHECKED_PANELS = 2,        /* of a block, whose results show which rows are in doubt */
    LEAST_CHECKED_WIDTH = 8,   /* fewer results may all be small by chance */
    LEAST_PAIRED_DEPTH = 48,
    LARGE_WEIGHTS = 64 * 1024,
};

typedef struct blocking {
    kiln_partition rows, panels; /* in tiles and in panels */
    int64_t max_rows, max_width;
    double seconds;
} blocking;

typedef struct gemm_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    kiln_gemm_shape shape;
    blocking blocks;
    int64_t max_rows, slice_depth, copy_stride, copy_floats, widened_floats; /* the last are among the copy's */
    kiln_padded_input padded_input;
    kiln_direct_gemm fallback; /* for rows in doubt; its epilogue serves the others too */
    kiln_partition split;
} gemm_plan;

/* ---- Shapes ---- */

static kiln_gemm_shape shape_of(const kiln_step *step, const kiln_capabilities *device,
                                const kiln_candidate *candidate) {
    const kiln_family *family = candidate->family;
    kiln_gemm_shape s = kiln_gemm_shape_of(step);
    s.wide = candidate->parameters[0];
    const kiln_isa *isa = kiln_isa_of(device);
    if (family->half_arithmetic || family->unpaired) {
        s.weights = family->half_arithmetic ? kiln_half_weights_of(step, device->architecture)
                                            : kiln_paired_weights_of(step, isa);
        s.half_paired = family->half_arithmetic && family->unpaired;
        return s;
    }
    /* Narrow outputs use dot products, which fill their vectors but each end with a horizontal sum. */
    const bool narrow = s.columns <= KILN_MAX_NARROW && 2 * s.columns * (s.depth / isa->lanes + 8) < s.depth;
    if (!narrow) isa = kiln_isa_for(device, s.columns);
    s.weights = kiln_shorten_weights(step, kiln_weights_of(step, isa, narrow));
    s.padded_input = step->primitive == KILN_CONV && !s.in_place && !narrow && kiln_padded_input_suits(step) &&
                     (s.depth <= MAX_SLICE_DEPTH || s.depth * s.columns <= FEW_WEIGHTS);
    return s;
}

static int64_t tile_rows(const kiln_gemm_shape *s) {
    return s->wide ? KILN_PAIRED_WIDE_ROWS : kiln_tile_rows(s->half_paired);
}

static bool pairs_pay(const kiln_gemm_shape *s) {
    return kiln_idle_adders() == (s->wide ? KILN_ADDERS_SOME : KILN_ADDERS_ALL);
}

/* How often each element of A is moved for a block: im2col writes and reads it, and a padded copy is smaller than A. */
static double reads_of_a(const kiln_gemm_shape *s) {
    if (s->padded_input) return 0.25;
    return s->in_place ? 1 : 2;
}

/* Beside the multiplications, for one row and a block's columns. */
static double rounding_seconds(const kiln_gemm_shape *s) {
    if (s->weights.paired) return (double)s->depth * KILN_COST_SCALE_PAIRED + KILN_COST_ROUND_ROW;
    return s->weights.half ? kiln_half_rounding_seconds(s->depth, s->half_paired) : 0;
}

/* For one row and one packed weight, which in 16 bits stands for two. */
static double multiply_seconds(const kiln_gemm_shape *s) {
    const kiln_weights *w = &s->weights;
    if (w->paired) return (s->wide ? KILN_COST_FMA_PAIRED_WIDE : KILN_COST_FMA_PAIRED) * (pairs_pay(s) ? 1 : 2);
    return w->half ? 2 * kiln_half_multiply_seconds(w->half, s->half_paired)
                   : (w->stored ? 2 : 1) * w->isa->seconds_per_multiply;
}

static blocking try_blocking(const kiln_gemm_shape *s, int64_t down, int64_t across, const kiln_capabilities *device) {
    const kiln_isa *isa = s->weights.isa;
    blocking b = {{kiln_ceil_div(s->rows, tile_rows(s)), down}, {kiln_ceil_div(s->columns, isa->panel_width), across}};
    b.max_rows = kiln_min(kiln_ceil_div(b.rows.items, down) * tile_rows(s), s->rows);
    b.max_width = kiln_min(kiln_ceil_div(b.panels.items, across) * isa->panel_width, s->columns);
    const double a = (double)s->rows * (double)s->depth, weights = (double)kiln_weights_offset(&s->weights, 1);
    const double threads = device->compute_units, blocks = (double)down * (double)across;
    const double passes = weights * sizeof(float) > CACHED_BYTES ? (double)down : fmin((double)down, threads);
    const double work =
        (double)s->rows * (weights * multiply_seconds(s) + (double)across * rounding_seconds(s)) +
        passes * weights * KILN_COST_GEMM_WEIGHT +
        (a * (double)across * reads_of_a(s) + (double)s->rows * (double)s->columns) * KILN_COST_COPY_FLOAT;
    const double average = work / blocks + KILN_COST_GEMM_BLOCK;
    const double largest =
        average * blocks * (double)b.max_rows / (double)s->rows * (double)b.max_width / (double)s->columns;
    /* Threads end at different times, by a part of the largest block. */
    b.seconds = fmax(ceil(blocks * (double)s->count / threads) * average, largest) + (threads > 1 ? largest / 8 : 0);
    return b;
}

/* With few weights, a taller block would only push its rows out of L1. */
static int64_t tallest_block(const kiln_gemm_shape *s) {
    if (s->weights.narrow && s->in_place) return MAX_LIGHT_ROWS; /* each row is read only once */
    if (s->depth * s->columns > FEW_WEIGHTS) return MAX_BLOCK_ROWS;
    const int64_t rows = SMALL_BLOCK_FLOATS / ((s->padded_input ? s->depth / 4 : s->depth) + s->columns);
    return kiln_clamp(rows - rows % tile_rows(s), 4 * KILN_TILE_ROWS, MAX_LIGHT_ROWS);
}

static blocking choose_blocking(const kiln_gemm_shape *s, const kiln_capabilities *device) {
    const int64_t tiles = kiln_ceil_div(s->rows, tile_rows(s));
    const int64_t panels = kiln_ceil_div(s->columns, s->weights.isa->panel_width);
    const int64_t max_rows = tallest_block(s);
    blocking best = {.seconds = HUGE_VAL};
    for (int64_t down = kiln_ceil_div(s->rows, max_rows), i = 0; down <= tiles && i < 16; down += 1 + down / 8, i++) {
        for (int64_t across = kiln_ceil_div(s->columns, MAX_BLOCK_WIDTH), j = 0; across <= panels && j < 12;
             across += 1 + across / 8, j++) {
            const blocking next = try_blocking(s, down, across, device);
            if (next.seconds < best.seconds) best = next;
        }
    }
    return best;
}

/* ---- Running ---- */

/* Points the GEMM at a rectangle of the `index`-th A, copying it to `copy` if it must. */
static void find_a(const gemm_plan *p, const kiln_cpu_arguments *call, int64_t index, kiln_rectangle r, float *copy,
                   kiln_gemm *gemm) {
    const kiln_gemm_a left = kiln_gemm_a_of(p->isa, p->step, call, index, 0);
    if (p->shape.padded_input) {
        gemm->starts = kiln_gather_lines(&left, &p->padded_input, (kiln_span){r.row, r.row + r.rows}, copy);
        gemm->a = copy;
        gemm->a_stride = p->padded_input.pitch;
        gemm->runs = p->step->conv.taps.size[1];
        gemm->depth = p->shape.depth / gemm->runs;
        return;
    }
    const kiln_grid rows = kiln_find_rows(&left, &p->shape, r, kiln_grid_rows(copy, p->copy_stride));
    gemm->a = rows.data;
    gemm->a_stride = rows.row_stride;
}

static const float *find_b(const gemm_plan *p, const kiln_cpu_arguments *call, int64_t index) {
    return (const float *)call->buffers[1] + kiln_weights_offset(&p->shape.weights, kiln_matrix_index(p->step, index));
}

static const float *panel_slice(const gemm_plan *p, const float *b, int64_t column, int64_t k) {
    return b + kiln_slice_offset(&p->shape.weights, column, k);
}

/* The range of K that matters for some rows: a line of the window is skipped if it is padding for them all. */
static kiln_span depth_for(const gemm_plan *p, kiln_rectangle r) {
    const kiln_step *step = p->step;
    const kiln_span all = {0, p->shape.depth};
    if (step->primitive != KILN_CONV || p->shape.in_place || p->shape.padded_input || p->shape.weights.slice_depth ||
        !kiln_is_flat(step, &step->conv.taps))
        return all;
    const int64_t width = step->output.shape[3], height = step->output.shape[2];
    const int64_t top = r.row / width, bottom = (r.row + r.rows - 1) / width, lines = step->inputs[0].shape[2];
    const int64_t line_depth = p->shape.depth / step->conv.taps.size[1];
    const kiln_span some = {kiln_taps_within(&step->conv.taps, 1, bottom % height, 0, lines).first * line_depth,
                            kiln_taps_within(&step->conv.taps, 1, top % height, 0, lines).end * line_depth};
    return top / height == bottom / height && some.first < some.end ? some : all;
}

/* The epilogue for the slice of K that begins at `k`. Partial sums are kept where the result will go. */
static void slice_epilogue(const gemm_plan *p, const kiln_tile_epilogue *final, kiln_span depth, int64_t k,
                           kiln_tile_epilogue *post) {
    post->out = final->out;
    post->row_stride = final->row_stride;
    post->op_count = 0;
    if (k > depth.first)
        post->ops[post->op_count++] = (kiln_epilogue_op){KILN_EPILOGUE_ADD_MATRIX, final->out, final->row_stride, 1};
    for (int i = 0; i < final->op_count && k + p->slice_depth >= depth.end; i++)
        post->ops[post->op_count++] = final->ops[i];
}

/* Rounds a rectangle of the `index`-th A into `room`, and points the GEMM at it. */
static void round_a(const gemm_plan *p, const kiln_cpu_arguments *call, int64_t index, kiln_rectangle r, float *room,
                    kiln_half_gemm *gemm) {
    const kiln_gemm_a left = kiln_gemm_a_of(p->isa, p->step, call, index, 0);
    const int64_t stride = kiln_half_row_stride(r.width), at_once = p->shape.in_place ? r.rows : GATHERED_ROWS;
    const kiln_half_isa *half = p->shape.weights.half;
    const int64_t padded_rows = kiln_round_up(r.rows, KILN_MAX_LANES);
    float *scales = room + GATHERED_ROWS * p->copy_stride, *rounded = scales + 2 * padded_rows;
    uint32_t *corrections = p->shape.half_paired ? (uint32_t *)(scales + padded_rows) : NULL;
    for (int64_t done = 0; done < r.rows; done += at_once) {
        const kiln_rectangle some = {r.row + done, kiln_min(at_once, r.rows - done), r.column, r.width};
        const kiln_grid rows = kiln_find_rows(&left, &p->shape, some, kiln_grid_rows(room, p->copy_stride));
        float *to = rounded + done * stride;
        half->round_rows(rows.data, rows.row_stride, some.rows, r.width, to, stride, scales + done,
                         corrections ? corrections + done : NULL);
    }
    *gemm = (kiln_half_gemm){rounded,
                             .row_scales = scales,
                             .a_stride = stride,
                             .scale_stride = 1,
                             .rows = r.rows,
                             .words = kiln_half_words(half, r.width),
                             .row_corrections = corrections};
}

static void multiply_rounded(const kiln_weights *w, kiln_half_gemm *gemm, const kiln_gemm *panel, uint8_t *doubts,
                             const kiln_tile_epilogue *post) {
    const bool checked =
        !panel->column || (panel->column < CHECKED_PANELS * w->isa->panel_width && panel->width >= LEAST_CHECKED_WIDTH);
    gemm->column_scales = panel->b;
    gemm->b = panel->b + kiln_half_head_rows(w->half) * ((panel->width + w->isa->lanes - 1) & -w->isa->lanes);
    gemm->width = panel->width;
    gemm->column = panel->column;
    gemm->next = panel->next;
    gemm->doubts = checked ? doubts : NULL;
    w->half->multiply(gemm, post);
}

/* Many rows pay for widening a slice of a panel once. */
static void multiply_stored(const gemm_plan *p, kiln_gemm gemm, float *widened, const kiln_tile_epilogue *post) {
    const kiln_type type = p->shape.weights.stored;
    if (!p->widened_floats) {
        p->isa->multiply_short(&gemm, type, post);
        return;
    }
    p->isa->widen((const uint16_t *)gemm.b, gemm.depth * kiln_round_up(gemm.width, p->isa->lanes), type, widened);
    gemm.b = widened;
    p->isa->multiply(&gemm, post);
}

static void redo_doubtful_rows(const gemm_plan *p, const kiln_cpu_arguments *call, int64_t index, kiln_rectangle r,
                               const uint8_t *doubts) {
    kiln_span runs[MAX_LIGHT_ROWS / 2];
    int64_t count = 0;
    for (int64_t row = 0; row < r.rows; row++) {
        if (!doubts[row]) continue;
        if (!row || !doubts[row - 1]) runs[count++].first = r.row + row;
        runs[count - 1].end = r.row + row + 1;
    }
    kiln_direct_gemm_run(&p->fallback, call, index, runs, count, (kiln_span){r.column, r.column + r.width});
}

/* `r` lies in the `index`-th GEMM. `then` is the next block's first panel, to prefetch. */
static void run_block(const gemm_plan *p, const kiln_cpu_arguments *call, int64_t index, kiln_rectangle r,
                      const float *then) {
    const kiln_gemm_shape *s = &p->shape;
    float *copy = kiln_epilogue_spare(&p->fallback.epilogue, call), *tile = copy + p->copy_floats;
    const kiln_rectangle result = kiln_gemm_result(p->step, s, index, r);
    kiln_tile_epilogue final, post;
    kiln_epilogue_begin(&p->fallback.epilogue, call, result, tile, &final);
    const float *b = find_b(p, call, index);
    const kiln_span depth = depth_for(p, r);
    uint8_t doubts[MAX_LIGHT_ROWS];
    if (s->weights.half) memset(doubts, 0, (size_t)r.rows);
    for (int64_t k = depth.first; k < depth.end; k += p->slice_depth) {
        kiln_gemm gemm = {.rows = r.rows, .depth = kiln_min(p->slice_depth, depth.end - k)};
        const kiln_rectangle slice = {r.row, r.rows, k, gemm.depth};
        kiln_half_gemm rounded;
        if (s->weights.half)
            round_a(p, call, index, slice, copy, &rounded);
        else
            find_a(p, call, index, slice, copy, &gemm);
        float *scaled = copy + p->max_rows * p->copy_stride;
        if (s->weights.paired && r.rows >= KILN_PAIRED_LEAST_ROWS)
            p->isa->paired->scale_rows(gemm.a, gemm.a_stride, r.rows, gemm.depth, scaled);
        slice_epilogue(p, &final, depth, k, &post);
        for (; gemm.column < r.width; gemm.column += gemm.width) {
            const int64_t column = r.column + gemm.column;
            gemm.width = kiln_min(p->isa->panel_width, r.width - gemm.column);
            gemm.b = panel_slice(p, b, column, k);
            if (gemm.column + gemm.width < r.width)
                gemm.next = panel_slice(p, b, column + gemm.width, k);
            else
                gemm.next = k + p->slice_depth < depth.end ? panel_slice(p, b, r.column, k + p->slice_depth) : then;
            if (s->weights.half)
                multiply_rounded(&s->weights, &rounded, &gemm, doubts, &post);
            else if (s->weights.stored)
                multiply_stored(p, gemm, tile - p->widened_floats, &post);
            else if (s->weights.paired)
                (s->wide ? p->isa->paired->multiply_wide : p->isa->paired->multiply)(&gemm, scaled, &post);
            else if (s->weights.narrow)
                p->isa->multiply_narrow(&gemm, s->depth, &post);
            else
                p->isa->multiply(&gemm, &post);
        }
    }
    kiln_epilogue_end(&p->fallback.epilogue, call, result, tile);
    if (s->weights.half && memchr(doubts, 1, (size_t)r.rows)) redo_doubtful_rows(p, call, index, r, doubts);
}

/* As run_block(), for any number of rows. */
static void run_rows(const gemm_plan *p, const kiln_cpu_arguments *call, int64_t index, kiln_rectangle r,
                     const float *then) {
    const float *again = panel_slice(p, find_b(p, call, index), r.column, 0);
    for (const int64_t end = r.row + r.rows; r.row < end; r.row += r.rows) {
        r.rows = end - r.row;
        if (r.rows > p->max_rows)
            r.rows = kiln_round_up(kiln_ceil_div(r.rows, kiln_ceil_div(r.rows, p->max_rows)), tile_rows(&p->shape));
        if (p->shape.padded_input)
            r.rows = kiln_min(r.rows, kiln_padded_input_pixels(&p->padded_input, p->step, r.row));
        run_block(p, call, index, r, r.row + r.rows < end ? again : then);
    }
}

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const gemm_plan *p = call->parameters;
    const int64_t pixels = p->step->output.shape[3], columns = p->shape.columns;
    for (int64_t index = 0; index < p->shape.count; index++) {
        for (int64_t column = 0; column < columns; column += MAX_BLOCK_WIDTH) {
            const kiln_rectangle r = {first * pixels, (end - first) * pixels, column,
                                      kiln_min(columns - column, MAX_BLOCK_WIDTH)};
            run_rows(p, call, index, r, panel_slice(p, find_b(p, call, index), (column + r.width) % columns, 0));
        }
    }
}

static kiln_rectangle locate_block(const gemm_plan *p, int64_t block, int64_t *index) {
    const int64_t across = p->blocks.panels.tasks, down = p->blocks.rows.tasks, width = p->isa->panel_width;
    const kiln_span tiles = kiln_partition_span(p->blocks.rows, (size_t)(block / across % down));
    const kiln_span panels = kiln_partition_span(p->blocks.panels, (size_t)(block % across));
    kiln_rectangle r = {.row = tiles.first * tile_rows(&p->shape), .column = panels.first * width};
    r.rows = kiln_min(tiles.end * tile_rows(&p->shape), p->shape.rows) - r.row;
    r.width = kiln_min(panels.end * width, p->shape.columns) - r.column;
    *index = block / across / down;
    return r;
}

static void run_gemm(const kiln_cpu_arguments *call, size_t task) {
    const gemm_plan *p = call->parameters;
    const kiln_span blocks = kiln_partition_span(p->split, task);
    int64_t index, next_index;
    kiln_rectangle r = locate_block(p, blocks.first, &index);
    for (int64_t block = blocks.first; block < blocks.end; block++, index = next_index) {
        const kiln_rectangle next = locate_block(p, kiln_min(block + 1, p->split.items - 1), &next_index);
        run_rows(p, call, index, r, panel_slice(p, find_b(p, call, next_index), next.column, 0));
        r = next;
    }
}

static double lines_seconds(const kiln_gemm_shape *s) {
    const double vectors = (double)kiln_round_up(s->columns, s->weights.narrow ? 1 : s->weights.isa->lanes);
    const double depth = (double)(s->weights.packed_depth + EPILOGUE_DEPTH);
    return (double)(s->count * s->rows) * (vectors * depth * multiply_seconds(s) + rounding_seconds(s));
}

/* Weights that change would have to be rounded on each run. */
static bool suits_half(const kiln_step *step, const kiln_capabilities *device) {
    return kiln_half_isa_for(step->multiplication, device->architecture, true) && kiln_has_constant_weights(step) &&
           kiln_gemm_shape_of(step).columns >= LEAST_CHECKED_WIDTH;
}

/* Such a matrix may meet any number of rows, and is too large to be packed in two ways. */
static bool keeps_one_packing(const kiln_step *step, const kiln_gemm_shape *s) {
    return step->primitive == KILN_MATMUL && s->depth * s->columns >= LARGE_WEIGHTS;
}

static bool suits_pairs(const kiln_step *step, const kiln_capabilities *device) {
    if (!kiln_isa_of(device)->paired || step->exact || !kiln_has_constant_weights(step)) return false;
    const kiln_gemm_shape s = kiln_gemm_shape_of(step);
    return (keeps_one_packing(step, &s) ? !step->exact_weights : s.rows >= KILN_PAIRED_LEAST_ROWS) &&
           s.depth >= LEAST_PAIRED_DEPTH && s.columns >= KILN_PAIRED_TILE_WIDTH;
}

static bool suits_half_pairs(const kiln_step *step, const kiln_capabilities *device) {
    const kiln_weights w = kiln_half_weights_of(step, device->architecture);
    return kiln_half_can_pair(w.half, w.columns) && kiln_gemm_shape_of(step).rows >= KILN_TILE_ROWS;
}

static void offer(kiln_candidate candidate, const kiln_step *step, const kiln_capabilities *device,
                  kiln_candidates *out) {
    const kiln_gemm_shape shape = shape_of(step, device, &candidate);
    double seconds = choose_blocking(&shape, device).seconds;
    if (shape.weights.paired && keeps_one_packing(step, &shape) && pairs_pay(&shape)) {
        const kiln_gemm_shape usual = shape_of(step, device, &(kiln_candidate){&kiln_cpu_matmul_packed});
        seconds = fmin(seconds, 0.99 * choose_blocking(&usual, device).seconds);
    }
    candidate.seconds = (float)seconds;
    kiln_candidates_offer(out, candidate);
}

static void propose_gemm(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                         kiln_candidates *out) {
    if (!kiln_has_f32_operands(step) || (self->half_arithmetic && !suits_half(step, device))) return;
    if (self->unpaired && !(self->half_arithmetic ? suits_half_pairs : suits_pairs)(step, device)) return;
    offer((kiln_candidate){self}, step, device, out);
    if (self->unpaired && !self->half_arithmetic && kiln_gemm_shape_of(step).columns >= KILN_MAX_PANEL_WIDTH)
        offer((kiln_candidate){self, {true}}, step, device, out);
}

static kiln_status prepare_gemm(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                                kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    const kiln_gemm_shape s = shape_of(step, device, candidate);
    gemm_plan p = {step, s.weights.isa, s, choose_blocking(&s, device)};
    KILN_TRY(kiln_direct_gemm_prepare(step, p.isa, arena, &p.fallback, err));
    p.slice_depth = kiln_round_up(kiln_ceil_div(s.depth, kiln_ceil_div(s.depth, MAX_SLICE_DEPTH)), KILN_MAX_LANES);
    /* Slicing K pays only where large weights are used more than once. */
    const bool widens = s.weights.stored && s.rows > SHORT_WEIGHT_ROWS;
    if (s.in_place && !widens && (s.rows <= KILN_TILE_ROWS || s.weights.narrow)) p.slice_depth = s.depth;
    if (s.weights.slice_depth) p.slice_depth = s.weights.slice_depth;
    if (!s.in_place) p.copy_stride = p.slice_depth | KILN_MAX_LANES; /* an odd number of cache lines */
    p.max_rows = kiln_round_up(kiln_min(tallest_block(&s), s.rows), tile_rows(&s));
    p.widened_floats = widens ? p.slice_depth * p.isa->panel_width : 0;
    p.copy_floats = p.max_rows * (p.copy_stride + (s.weights.paired ? KILN_PAIRED_ROW_FLOATS : 0)) + p.widened_floats;
    if (s.weights.half)
        p.copy_floats = GATHERED_ROWS * p.copy_stride + 2 * kiln_round_up(p.max_rows, KILN_MAX_LANES) +
                        p.max_rows * kiln_half_row_stride(p.slice_depth);
    if (s.padded_input) {
        KILN_TRY(kiln_padded_input_prepare(step, p.max_rows, arena, &p.padded_input, err));
        p.slice_depth = s.depth;
        p.copy_floats = p.padded_input.floats;
    }
    if (step->primitive == KILN_CONV)
        recipe->lines = (kiln_lines){run_lines, 1, lines_seconds(&s),
                                     (double)kiln_weights_offset(&s.weights, s.count) * sizeof(float)};
    p.split = kiln_partition_items(s.count * p.blocks.rows.tasks * p.blocks.panels.tasks,
                                   p.blocks.seconds * device->compute_units, device);
    const int64_t spare =
        p.copy_floats + (p.fallback.epilogue.direct ? 0 : p.max_rows * kiln_min(s.columns, MAX_BLOCK_WIDTH));
    KILN_TRY(kiln_add_launch(step, run_gemm, p.split.tasks, &p, sizeof p,
                             kiln_epilogue_workspace(&p.fallback.epilogue, spare), arena, recipe, err));
    if (s.weights.half) kiln_direct_gemm_bind(&p.fallback, recipe);
    const kiln_pack pack =
        s.weights.half ? kiln_half_weights_pack(step, device->architecture) : kiln_weights_pack(s.weights);
    return kiln_bind_packed(step, pack, device, arena, recipe, err);
}

const kiln_family kiln_cpu_conv_gemm = {"conv_product", KILN_CONV, .propose = propose_gemm, .prepare = prepare_gemm};
const kiln_family kiln_cpu_matmul_packed = {"matmul_packed", KILN_MATMUL, .propose = propose_gemm,
                                            .prepare = prepare_gemm};
const kiln_family kiln_cpu_conv_paired = {"conv_paired", KILN_CONV, .propose = propose_gemm, .prepare = prepare_gemm,
                                          .unpaired = &kiln_cpu_conv_gemm};
const kiln_family kiln_cpu_matmul_paired = {"matmul_paired", KILN_MATMUL, .propose = propose_gemm,
                                            .prepare = prepare_gemm, .unpaired = &kiln_cpu_matmul_packed};
const kiln_family kiln_cpu_conv_half = {"conv_half", KILN_CONV, .half_arithmetic = true, .propose = propose_gemm,
                                        .prepare = prepare_gemm};
const kiln_family kiln_cpu_matmul_half = {"matmul_half", KILN_MATMUL, .half_arithmetic = true, .propose = propose_gemm,
                                          .prepare = prepare_gemm};
const kiln_family kiln_cpu_conv_half_paired = {"conv_half_paired",      KILN_CONV,
                                               .half_arithmetic = true, .propose = propose_gemm,
                                               .prepare = prepare_gemm, .unpaired = &kiln_cpu_conv_half};
const kiln_family kiln_cpu_matmul_half_paired = {"matmul_half_paired",    KILN_MATMUL,
                                                 .half_arithmetic = true, .propose = propose_gemm,
                                                 .prepare = prepare_gemm, .unpaired = &kiln_cpu_matmul_half};
