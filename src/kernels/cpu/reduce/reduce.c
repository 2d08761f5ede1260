/* Reductions, built on the elementwise loops of any type. The terms of a result are a column, and rows are combined
 * pairwise, which also keeps rounding errors small. Long contiguous lines are taken one at a time, and others side by
 * side. */
#include "kernels/cpu/families.h"
#include "kernels/cpu/reduce/rows.h"

#include <math.h>
#include <string.h>

enum {
    WIDEST = 1024, /* results at a time */
    TILE = 4096,   /* elements that are combined at a time */
    MIN_ALONG = 16,
    SUM_ROWS = 64,
    JOINED_WIDTH = 128,
    LONGEST_SEARCH = 2048,
};

/* In elements of up to 8 bytes. */
typedef struct workspace {
    int64_t tile[TILE], halves[TILE / 2 + WIDEST], part[WIDEST], totals[WIDEST];
} workspace;

typedef struct reduce_plan {
    const kiln_isa *isa;
    kiln_line_set lines;
    kiln_view reduced; /* of rank 1 or more */
    kiln_type type;
    kiln_reduction reduction; /* the one that combines terms: SUM for a mean, and MAXIMUM for its position */
    bool mean, positions, along;
    bool at_once;         /* a minimum or maximum of a few rows goes straight to the output */
    bool has_vector_form; /* of its own: a sum, minimum or maximum of f32 */
    kiln_loop *combine, *equal;
    int64_t count, size;
    int32_t steps[SUM_ROWS]; /* with these, kiln_isa.blend sums rows of f32 */
    float ones[SUM_ROWS];
} reduce_plan;

static void combine(const reduce_plan *p, void *out, const void *a, const void *b, int64_t count) {
    p->combine(out, a, b, b, count);
}

static float sign_of(const reduce_plan *p) { return p->reduction == KILN_MAXIMUM ? 1 : -1; }

/* Combines dense rows, of TILE elements at most, into one. */
static const void *fold(const reduce_plan *p, const char *x, int64_t rows, int64_t width, workspace *w) {
    const int64_t bytes = width * p->size;
    char *halves = (char *)w->halves;
    for (; rows > 1; rows -= rows / 2, x = halves) {
        const int64_t half = rows / 2;
        combine(p, halves, x, x + (rows - half) * bytes, half * width);
        if (rows % 2 && x != halves) memcpy(halves + half * bytes, x + half * bytes, (size_t)bytes);
    }
    return x;
}

/* Combines up to `*rows` rows of the grid, and says how many it took. */
static const void *combine_rows(const reduce_plan *p, kiln_grid x, int64_t *rows, int64_t width, workspace *w) {
    const bool unit = width == 1 || x.column_stride == 1, dense = unit && x.row_stride == width;
    if (dense && width == 1 && p->has_vector_form) {
        const float total = (float)p->isa->reduce(p->reduction, x.data, *rows);
        return memcpy(w->halves, &total, sizeof total);
    }
    if (dense && width == 1 && p->type == KILN_F64 && p->reduction == KILN_SUM) {
        *rows = kiln_min(*rows, TILE);
        const double total = p->isa->sum_f64(x.data, *rows);
        return memcpy(w->halves, &total, sizeof total);
    }
    if (unit && width >= MIN_ALONG && p->type == KILN_F32 && p->reduction == KILN_SUM) {
        /* Narrow rows that follow each other are taken as fewer wide ones. */
        const int64_t joined = dense && *rows >= SUM_ROWS ? kiln_max(JOINED_WIDTH / width, 1) : 1;
        const int64_t taps = kiln_min(*rows / joined, SUM_ROWS);
        *rows = taps * joined;
        p->isa->blend(x.data, x.row_stride * joined, p->steps, p->ones, taps, (float *)w->halves, width * joined);
        return fold(p, (const char *)w->halves, joined, width, w);
    }
    if (unit && width >= WIDEST / 8 && *rows > 1) {
        *rows = kiln_min(*rows, SUM_ROWS);
        for (int64_t r = 1; r < *rows; r++)
            combine(p, w->halves, r > 1 ? w->halves : x.data, (char *)x.data + r * x.row_stride * p->size, width);
        return w->halves;
    }
    if (unit && width >= MIN_ALONG && p->has_vector_form) {
        *rows = kiln_min(*rows, SUM_ROWS);
        p->isa->peak_rows(x.data, x.row_stride, *rows, width, sign_of(p), (float *)w->halves);
        return w->halves;
    }
    *rows = kiln_min(*rows, (int64_t)1 << (63 - __builtin_clzll((uint64_t)(TILE / width)))); /* halves evenly */
    if (dense) return fold(p, x.data, *rows, width, w);
    const kiln_grid tile = kiln_grid_rows(w->tile, width);
    p->isa->move(&tile, &x, *rows, width, p->size);
    return fold(p, tile.data, *rows, width, w);
}

/* Summing in two levels loses less to rounding, so SUM_ROWS chunks are gathered in `part` before they join the
 * totals. */
static void reduce_columns(const reduce_plan *p, kiln_grid x, int64_t width, void *totals, workspace *w) {
    const int last = p->reduced.rank - 1;
    const int64_t length = p->reduced.shape[last], bytes = width * p->size;
    char *const start = x.data;
    for (int64_t done = 0, chunks = 0, rows; done < p->count; done += rows, chunks++) {
        x.data = start + (done ? kiln_axes_offset(&p->reduced, 0, last + 1, done) * p->size : 0);
        rows = length - (done < length ? done : done % length);
        const void *next = combine_rows(p, x, &rows, width, w);
        void *sums = chunks < SUM_ROWS ? totals : w->part;
        if (chunks % SUM_ROWS)
            combine(p, sums, sums, next, width);
        else
            memcpy(sums, next, (size_t)bytes);
        if (sums != totals && (chunks % SUM_ROWS == SUM_ROWS - 1 || done + rows == p->count))
            combine(p, totals, totals, sums, width);
    }
}

static float reduce_floats(const reduce_plan *p, const float *x) {
    const int last = p->reduced.rank - 1;
    const int64_t length = p->reduced.shape[last];
    const double sign = sign_of(p);
    double total = p->isa->reduce(p->reduction, x, length);
    for (int64_t line = 1; line * length < p->count; line++) {
        const double part = p->isa->reduce(p->reduction, x + kiln_axes_offset(&p->reduced, 0, last, line), length);
        total = p->reduction == KILN_SUM ? total + part : sign * part > sign * total || isnan(part) ? part : total;
    }
    return (float)total;
}

/* The first position of `peak` among `count` elements, which has it. */
static int64_t search(const reduce_plan *p, kiln_grid x, int64_t count, int64_t peak, workspace *w) {
    const kiln_grid peaks = kiln_grid_rows(w->halves, count), line = kiln_grid_rows(w->tile, 1);
    if (x.row_stride != 1) p->isa->move(&line, &x, count, 1, p->size);
    const void *in = x.row_stride == 1 ? x.data : line.data;
    int32_t *truths = (int32_t *)(w->tile + LONGEST_SEARCH);
    p->isa->move(&peaks, &(kiln_grid){.data = &peak}, 1, count, p->size);
    p->equal(truths, in, peaks.data, in, count);
    const char *found = memchr(truths, 1, (size_t)count * sizeof *truths);
    if (found) return (found - (char *)truths) / (int64_t)sizeof *truths;
    int64_t at = 0;
    while (at < count - 1 && !isnan(kiln_load_double(in, p->type, at))) at++;
    return at;
}

/* Finds the first block that has the best value, and then searches that. */
static int32_t best_position(const reduce_plan *p, kiln_grid x, workspace *w) {
    const int64_t step = x.row_stride * p->size;
    int64_t peak = 0, best = 0, best_rows = 0;
    for (int64_t first = 0, rows; first < p->count; first += rows) {
        int64_t next = 0, both = 0;
        rows = kiln_min(p->count - first, LONGEST_SEARCH);
        const kiln_grid block = {(char *)x.data + first * step, x.row_stride};
        memcpy(&next, combine_rows(p, block, &rows, 1, w), (size_t)p->size);
        if (first) {
            int32_t same;
            combine(p, &both, &peak, &next, 1);
            p->equal(&same, &both, &peak, &peak, 1);
            if (same || isnan(kiln_load_double(&peak, p->type, 0))) continue;
        }
        peak = next;
        best = first;
        best_rows = rows;
    }
    x.data = (char *)x.data + best * step;
    return (int32_t)(best + search(p, x, best_rows, peak, w));
}

static void best_positions(const reduce_plan *p, kiln_grid x, int64_t width, workspace *w) {
    const kiln_grid tile = kiln_grid_rows(w->tile, width);
    if (x.column_stride != 1) {
        p->isa->move(&tile, &x, p->count, width, p->size);
        x = tile;
    }
    p->isa->best_rows(x.data, x.row_stride, p->count, width, sign_of(p), (int32_t *)w->totals);
}

static void reduce_chunk(const reduce_plan *p, kiln_grid x, int64_t width, workspace *w) {
    if (!p->along) {
        if (p->positions)
            best_positions(p, x, width, w);
        else
            reduce_columns(p, x, width, w->totals, w);
        return;
    }
    for (int64_t i = 0; i < width; i++) {
        const kiln_grid line = {(char *)x.data + i * x.column_stride * p->size, x.row_stride};
        if (p->positions)
            ((int32_t *)w->totals)[i] = best_position(p, line, w);
        else if (p->has_vector_form)
            ((float *)w->totals)[i] = reduce_floats(p, line.data);
        else
            reduce_columns(p, line, 1, (char *)w->totals + i * p->size, w);
    }
}

static void run_pieces(const kiln_cpu_arguments *call, kiln_span chunks) {
    const reduce_plan *p = call->parameters;
    workspace *w = call->workspace;
    for (int64_t index = chunks.first; index < chunks.end; index++) {
        kiln_line_chunk chunk = kiln_line_set_chunk(&p->lines, index, call->buffers[0], call->buffers[1]);
        chunk.from.row_stride = p->reduced.stride[p->reduced.rank - 1];
        if (p->at_once && chunk.width >= MIN_ALONG) {
            p->isa->peak_rows(chunk.from.data, chunk.from.row_stride, p->count, chunk.width, sign_of(p), chunk.to.data);
            continue;
        }
        reduce_chunk(p, chunk.from, chunk.width, w);
        for (int64_t i = 0; p->mean && i < chunk.width; i++) {
            if (p->type == KILN_F32)
                ((float *)w->totals)[i] /= (float)p->count;
            else
                ((double *)w->totals)[i] /= (double)p->count;
        }
        const kiln_grid totals = kiln_grid_rows(w->totals, 0);
        p->isa->move(&chunk.to, &totals, 1, chunk.width, p->lines.to_size);
    }
}

static void run_reduce(const kiln_cpu_arguments *call, size_t task) {
    run_pieces(call, kiln_partition_span(((const reduce_plan *)call->parameters)->lines.split, task));
}

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const int64_t chunks = ((const reduce_plan *)call->parameters)->lines.chunks;
    run_pieces(call, (kiln_span){first * chunks, end * chunks});
}

static kiln_view reduced_axes(const kiln_step *step) {
    kiln_view x = step->inputs[0];
    for (int i = 0; i < step->output.rank; i++) x.shape[i] = 1;
    kiln_simplify_views((kiln_view *[]){&x}, 1);
    return x;
}

/* Sets `along`, and gives the most lines to take side by side. */
static int64_t choose_direction(reduce_plan *p) {
    const int last = p->reduced.rank - 1, across = p->lines.from.rank - 1;
    const bool adjacent = p->lines.from.stride[across] == 1 && p->lines.from.shape[across] > 1;
    const int64_t length = p->reduced.shape[last];
    const int64_t shortest = p->has_vector_form && !p->positions ? MIN_ALONG : 64;
    p->along = p->positions
                   ? p->type != KILN_F32 || (!adjacent && length >= shortest)
                   : p->reduced.stride[last] == 1 && (length >= shortest || p->lines.from.shape[across] < MIN_ALONG);
    return p->along || adjacent ? WIDEST : kiln_clamp(TILE / length & -KILN_MAX_LANES, KILN_MAX_LANES, WIDEST);
}

static kiln_status prepare_reduce(const kiln_candidate *candidate, const kiln_step *step,
                                  const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                  kiln_error *err) {
    (void)candidate;
    const kiln_reduction asked = step->reduction;
    reduce_plan p = {kiln_isa_of(device), kiln_line_set_of(&step->inputs[0], &step->output, step->output.rank),
                     reduced_axes(step), step->inputs[0].type, .mean = asked == KILN_MEAN};
    p.positions = asked == KILN_ARG_MAXIMUM || asked == KILN_ARG_MINIMUM;
    p.reduction = p.mean ? KILN_SUM : !p.positions ? asked : asked == KILN_ARG_MAXIMUM ? KILN_MAXIMUM : KILN_MINIMUM;
    p.has_vector_form = p.type == KILN_F32 && p.reduction != KILN_PRODUCT;
    p.combine = p.isa->find_loop(kiln_reduction_op(p.reduction), p.type);
    p.equal = p.isa->find_loop(KILN_OP_EQUAL, p.type);
    p.count = kiln_view_count(&p.reduced);
    p.size = p.lines.from_size;
    for (int i = 0; i < SUM_ROWS; i++) {
        p.steps[i] = i;
        p.ones[i] = 1;
    }
    kiln_line_set_divide(&p.lines, choose_direction(&p), kiln_vector_seconds(step), device);
    const int across = p.lines.from.rank - 1;
    p.at_once = p.has_vector_form && p.reduction != KILN_SUM && !p.positions && p.reduced.rank == 1 &&
                p.count <= SUM_ROWS && p.lines.from.stride[across] == 1 && p.lines.to.stride[across] == 1;
    if (p.lines.to.rank == 2 && step->output.rank == 2 && p.lines.to.stride[0] == step->output.stride[0])
        recipe->lines = (kiln_lines){run_lines, 1, kiln_vector_seconds(step)};
    return kiln_add_launch(step, run_reduce, p.lines.split.tasks, &p, sizeof p, sizeof(workspace), arena, recipe, err);
}

static void propose_reduce(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                           kiln_candidates *out) {
    const double seconds = kiln_vector_seconds(step) / device->compute_units;
    if (kiln_view_count(&step->inputs[0]))
        kiln_candidates_offer(out, (kiln_candidate){self, .seconds = (float)seconds});
}

const kiln_family kiln_cpu_reduce_vector = {"reduce_vector", KILN_REDUCE, .propose = propose_reduce,
                                            .prepare = prepare_reduce};
