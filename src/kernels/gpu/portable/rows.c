/* Reductions, norms, scans, short sorts and narrow matmuls: one thread or several for each row. See row_threads.kernel.
 */
#include "kernels/gpu/portable/gemm.h"
#include "kernels/gpu/portable/sources.h"

#include <math.h>
#include <stdlib.h>

enum { X = 1 << 0, ROW_GROUP = 256, MAX_PARTS = 512, MAX_PICKS = 64, NARROW = 4 /* rows or columns */ };
enum { SHORTEST_SHARE = 8, LONGEST_SHARE = 4096 }; /* of a part, for one lane */
enum { COMBINING_ITERATIONS = 12 };                /* at most, in COMBINE_LANES and the loops around it */

typedef struct row_variant {
    int32_t lanes; /* threads for a row; 0 in the plain kernels, which have one */
    int32_t split; /* a row is cut into parts, whose results a second launch combines */
} row_variant;

static const row_variant variants[] = {
    {.lanes = 8}, {.lanes = 32}, {.lanes = 256}, {.lanes = 8, .split = true}, {.lanes = 256, .split = true},
};

static const row_variant *variant_of(const kiln_gpu_writer *w) { return w->variant; }

static int lane_count(const kiln_gpu_writer *w) {
    return kiln_gpu_group_size(w, (int)kiln_max(variant_of(w)->lanes, 1));
}

static int64_t innermost_stride(const kiln_gpu_indexer *indexer) {
    return llabs(indexer->stride[0][indexer->rank - 1]);
}

/* Gives a slot to each of the `parts` of each row. It goes `passes` times over its part, `width` elements of view 0
 * at a time, and combines its lanes after all passes but the last, or after the only one. */
typedef struct row_job {
    const char *source;
    const kiln_gpu_indexer *rows, *columns;
    int64_t parts;
    int passes, width;
} row_job;

static void launch_rows(kiln_gpu_writer *w, row_job job) {
    const int lanes = lane_count(w), group_size = kiln_gpu_group_size(w, lanes > 1 ? ROW_GROUP : 128);
    const int slots = group_size / lanes;
    const int64_t length = kiln_ceil_div(job.columns->count, job.parts * job.width);
    kiln_gpu_require(w, variant_of(w)->lanes <= 1 || lanes <= length);

    /* Neighbouring threads go along whichever of the two is closer in memory. */
    const bool along_row = job.rows->count == 1 || innermost_stride(job.columns) <= innermost_stride(job.rows);
    kiln_gpu_define(w, "SHARES_ROWS", lanes > 1);
    kiln_gpu_int(w, lanes, "lanes");
    kiln_gpu_int(w, slots, "slots");
    kiln_gpu_int(w, along_row ? 1 : slots, "lane_step");
    kiln_gpu_int(w, along_row ? lanes : 1, "slot_step");
    kiln_gpu_include(w, kiln_source_row_threads);

    const double iterations = (double)(job.passes * kiln_ceil_div(length, lanes));
    const double barriers = lanes > 1 ? fmax(job.passes - 1, 1) * (log2(lanes) + 2) : 0;
    const bool scattered = !w->hardware.software && (along_row ? lanes : slots) < 8;
    const kiln_gpu_work work = {.arithmetic = iterations * (4 * job.width + 20 * (job.columns->rank - 1)),
                                .accesses = iterations * (scattered ? 8 : 1),
                                .shared_accesses = 2 * barriers,
                                .barriers = barriers,
                                .iterations = iterations};
    kiln_gpu_launch_groups(w, job.source, kiln_ceil_div(job.rows->count * job.parts, slots), group_size, work);
}

/* How many parts a row is cut into, where there are too few rows to fill the device or they are too long for one. */
static int64_t count_parts(kiln_gpu_writer *w, const kiln_gpu_indexer *rows, const kiln_gpu_indexer *columns) {
    const int64_t per_lane = columns->count / lane_count(w);
    const int64_t to_fill = kiln_gpu_busy_threads(&w->hardware) / rows->count / lane_count(w);
    const int64_t parts = kiln_min(kiln_max(to_fill, per_lane / LONGEST_SHARE), per_lane / SHORTEST_SHARE);
    kiln_gpu_require(w, parts > 1);
    return kiln_clamp(parts, 1, MAX_PARTS);
}

/* The same where a second launch's slots combine the parts' results, and need one for each lane. */
static int64_t count_parts_for_lanes(kiln_gpu_writer *w, const kiln_gpu_indexer *rows,
                                     const kiln_gpu_indexer *columns) {
    return kiln_round_up(count_parts(w, rows, columns), lane_count(w));
}

static kiln_gpu_indexer line_of(int64_t count, int64_t stride) {
    return (kiln_gpu_indexer){.views = X, .rank = 1, .count = count, .shape = {count}, .stride = {{stride}}};
}

/* With parts of equal size. */
static void launch_parts(kiln_gpu_writer *w, row_job job) {
    kiln_gpu_int(w, job.parts, "parts");
    kiln_gpu_int(w, kiln_ceil_div(job.columns->count, job.parts), "part_size");
    launch_rows(w, job);
}

static void bind_ends(kiln_gpu_writer *w, const kiln_gpu_indexer *rows, const kiln_gpu_indexer *columns) {
    kiln_gpu_bind(w, 0, 1);
    kiln_gpu_bind(w, w->output, 1);
    kiln_gpu_write_indexer(w, "row", rows);
    kiln_gpu_write_indexer(w, "column", columns);
}

/* The same, with scratch memory of [rows][parts] in the output's place. */
static kiln_gpu_array bind_parts(kiln_gpu_writer *w, kiln_gpu_indexer rows, const kiln_gpu_indexer *columns,
                                 int64_t parts, kiln_type type) {
    const kiln_gpu_array results = kiln_gpu_scratch(w, kiln_type_compute(type), rows.count * parts);
    kiln_gpu_make_regular(&rows, w->output, parts);
    kiln_gpu_bind(w, 0, 1);
    kiln_gpu_bind_array(w, "y", results, 1, true);
    kiln_gpu_write_indexer(w, "row", &rows);
    kiln_gpu_write_indexer(w, "column", columns);
    return results;
}

/* With x and y bound. A `divisor` below 0 leaves the totals as they are. */
static void launch_reduction(kiln_gpu_writer *w, const kiln_gpu_indexer *rows, const kiln_gpu_indexer *columns,
                             int64_t parts, int64_t divisor) {
    const kiln_type type = w->views[0].type;
    kiln_gpu_define_type(w, "VALUE", type);
    kiln_gpu_define(w, "MEAN", divisor >= 0);
    kiln_gpu_reduction(w, w->step->reduction, type);
    kiln_gpu_int(w, divisor, "divisor");
    launch_parts(
        w,
        (row_job){
            .source = kiln_source_reduce, .rows = rows, .columns = columns, .parts = parts, .passes = 1, .width = 1});
}

/* The first launch leaves the totals of the rows' parts in scratch memory. */
static void write_split_reduction(kiln_gpu_writer *w, kiln_gpu_indexer rows, const kiln_gpu_indexer *columns,
                                  int64_t divisor) {
    const int64_t parts = count_parts_for_lanes(w, &rows, columns);
    const kiln_gpu_array totals = bind_parts(w, rows, columns, parts, w->views[0].type);
    launch_reduction(w, &rows, columns, parts, -1);

    const kiln_gpu_indexer slices = line_of(parts, 1);
    kiln_gpu_make_regular(&rows, 0, parts);
    kiln_gpu_bind_array(w, "x", totals, 1, false);
    kiln_gpu_bind(w, w->output, 1);
    kiln_gpu_write_indexer(w, "row", &rows);
    kiln_gpu_write_indexer(w, "column", &slices);
    launch_reduction(w, &rows, &slices, 1, divisor);
}

/* With x and y bound. The candidates are a row's elements, or the positions in `found`. Each pass picks one. */
static void launch_search(kiln_gpu_writer *w, row_job job, const kiln_gpu_array *found, int64_t y_step) {
    const kiln_step *step = w->step;
    if (step->primitive == KILN_SORT)
        kiln_gpu_add_order(w, step->sort.descending, step->sort.descending);
    else
        kiln_gpu_add_order(w, step->reduction == KILN_ARG_MAXIMUM, true);
    if (found) kiln_gpu_bind_array(w, "found", *found, 1, false);
    kiln_gpu_define(w, "FOUND", found != NULL);
    kiln_gpu_int(w, job.columns->count, "candidates");
    kiln_gpu_int(w, job.passes, "picks");
    kiln_gpu_int(w, y_step, "y_step");
    const int64_t share = kiln_ceil_div(job.columns->count, job.parts * lane_count(w));
    kiln_gpu_require_iterations(w, (double)(job.passes * (share + COMBINING_ITERATIONS)));
    launch_parts(w, job);
}

/* Finds the positions of each row's first `picks` elements, which lie `y_step` apart in the output. */
static void write_search(kiln_gpu_writer *w, const kiln_gpu_indexer *rows, const kiln_gpu_indexer *columns, int picks,
                         int64_t y_step) {
    row_job job = {
        .source = kiln_source_best, .rows = rows, .columns = columns, .parts = 1, .passes = picks, .width = 1};
    kiln_gpu_require(w, columns->count > 0);
    if (!variant_of(w)->split) {
        bind_ends(w, rows, columns);
        launch_search(w, job, NULL, y_step);
        return;
    }
    job.parts = kiln_round_up(count_parts(w, rows, columns), kiln_ceil_div(lane_count(w), picks));
    const kiln_gpu_indexer slices = line_of(job.parts * picks, 1);
    const kiln_gpu_array found = bind_parts(w, *rows, columns, slices.count, KILN_I32);
    launch_search(w, job, NULL, 1);
    bind_ends(w, rows, columns);
    launch_search(
        w,
        (row_job){
            .source = kiln_source_best, .rows = rows, .columns = &slices, .parts = 1, .passes = picks, .width = 1},
        &found, y_step);
}

static void write_selection(kiln_gpu_writer *w) {
    const kiln_view *y = &w->views[w->output];
    const int last = y->rank - 1;
    const kiln_gpu_indexer rows = kiln_gpu_plan_indexer(w, X | 1U << w->output, kiln_gpu_bits(0, last), 0);
    const kiln_gpu_indexer columns = kiln_gpu_plan_indexer(w, X, 1U << last, 0);
    if (kiln_gpu_require(w, y->shape[last] <= MAX_PICKS))
        write_search(w, &rows, &columns, (int)y->shape[last], y->shape[last] > 1 ? y->stride[last] : 0);
}

static void write_reduce(kiln_gpu_writer *w) {
    const kiln_reduction reduction = w->step->reduction;
    const uint32_t kept = kiln_gpu_bits(0, w->step->output.rank);
    const kiln_gpu_indexer rows = kiln_gpu_plan_indexer(w, X | 1U << w->output, kept, 0);
    const kiln_gpu_indexer columns = kiln_gpu_plan_indexer(w, X, ~kept, 0);
    const int64_t divisor = reduction == KILN_MEAN ? columns.count : -1;

    if (reduction == KILN_ARG_MAXIMUM || reduction == KILN_ARG_MINIMUM) {
        write_search(w, &rows, &columns, 1, 0);
    } else if (variant_of(w)->split) {
        write_split_reduction(w, rows, &columns, divisor);
    } else {
        bind_ends(w, &rows, &columns);
        launch_reduction(w, &rows, &columns, 1, divisor);
    }
}

static void write_scan(kiln_gpu_writer *w) {
    const uint32_t views = X | 1U << w->output, last = 1U << (w->views[0].rank - 1);
    const kiln_gpu_indexer rows = kiln_gpu_plan_indexer(w, views, ~last, 0),
                           columns = kiln_gpu_plan_indexer(w, views, last, 0);
    const int64_t lanes = lane_count(w), parts = variant_of(w)->split ? count_parts(w, &rows, &columns) : 1;
    if (variant_of(w)->split) {
        const kiln_gpu_array totals = bind_parts(w, rows, &columns, parts, w->views[0].type);
        launch_reduction(w, &rows, &columns, parts, -1);
        kiln_gpu_bind_array(w, "parts", totals, 1, false);
    }
    bind_ends(w, &rows, &columns);
    kiln_gpu_define(w, "SPLIT", variant_of(w)->split);
    kiln_gpu_define_type(w, "VALUE", w->views[0].type);
    kiln_gpu_reduction(w, w->step->reduction, w->views[0].type);
    kiln_gpu_int(w, kiln_ceil_div(columns.count, parts * lanes), "share");
    launch_parts(w, (row_job){.source = kiln_source_scan,
                              .rows = &rows,
                              .columns = &columns,
                              .parts = parts,
                              .passes = lanes > 1 ? 2 : 1,
                              .width = 1});
}

/* `partials`, unless NULL, holds each part's sum: the launch that `runs_epilogue` reads what the other wrote. */
static void launch_dots(kiln_gpu_writer *w, row_job job, const kiln_gpu_array *partials, bool runs_epilogue) {
    const kiln_type type = w->views[0].type;
    const bool multiplies = !partials || !runs_epilogue;
    if (multiplies) {
        kiln_gpu_bind(w, 0, 1);
        kiln_gpu_bind(w, 1, 1);
        kiln_gpu_add_matrices(w);
        kiln_gpu_function(w, "multiply", KILN_OP_MUL, type);
    }
    if (partials) kiln_gpu_bind_array(w, "partials", *partials, 1, !runs_epilogue);
    if (runs_epilogue) kiln_gpu_add_epilogue(w, 3, 1);
    kiln_gpu_define(w, "MULTIPLIES", multiplies);
    kiln_gpu_define(w, "RUNS_EPILOGUE", runs_epilogue);
    kiln_gpu_define_type(w, "VALUE", type);
    kiln_gpu_reduction(w, KILN_SUM, type);
    kiln_gpu_int(w, job.rows->count, "elements");
    kiln_gpu_int(w, job.columns->count, "k_size");
    kiln_gpu_int(w, w->views[1].shape[3], "columns");
    job.passes = 1 + multiplies;
    launch_parts(w, job);
}

/* A matmul that is too narrow for tiles: a reduction for each element. */
static void write_dots(kiln_gpu_writer *w) {
    const kiln_view *x = &w->views[0], *weights = &w->views[1];
    const bool tall = x->shape[2] >= weights->shape[3];
    if (!kiln_gpu_require(w, kiln_min(x->shape[2], weights->shape[3]) <= NARROW)) return;
    /* Threads are laid out to suit the larger operand. */
    const kiln_gpu_indexer rows = line_of(kiln_view_count(&w->step->output), !tall             ? weights->stride[3]
                                                                             : x->shape[2] > 1 ? x->stride[2]
                                                                                               : INT64_MAX);
    const kiln_gpu_indexer k = line_of(x->shape[3], tall ? x->stride[3] : weights->stride[2]);
    if (!variant_of(w)->split) {
        launch_dots(w, (row_job){.source = kiln_source_dot, .rows = &rows, .columns = &k, .parts = 1, .width = 1}, NULL,
                    true);
        return;
    }
    const kiln_gpu_indexer slices = line_of(count_parts_for_lanes(w, &rows, &k), 1);
    const kiln_gpu_array partials = kiln_gpu_scratch(w, kiln_type_compute(x->type), rows.count * slices.count);
    launch_dots(w, (row_job){kiln_source_dot, &rows, &k, slices.count, .width = 1}, &partials, false);
    launch_dots(w, (row_job){.source = kiln_source_dot, .rows = &rows, .columns = &slices, .parts = 1, .width = 1},
                &partials, true);
}

static void define_normalization(kiln_gpu_writer *w) {
    const kiln_type type = w->views[0].type;
    const kiln_normalization kind = w->step->normalize.kind;
    const bool softmax = kind == KILN_SOFTMAX || kind == KILN_LOG_SOFTMAX;
    kiln_gpu_define_type(w, "VALUE", type);
    kiln_gpu_define(w, "SOFTMAX", softmax);
    kiln_gpu_define(w, "LOGARITHM", kind == KILN_LOG_SOFTMAX);
    kiln_gpu_define(w, "CENTRED", kind == KILN_STANDARDIZE);
    if (softmax) {
        kiln_gpu_function(w, "maximum", KILN_OP_MAX, type);
        kiln_gpu_function(w, "exponential", KILN_OP_EXP, type);
    } else {
        kiln_gpu_number(w, "epsilon", type, w->step->normalize.epsilon, 0);
    }
    if (kind == KILN_LOG_SOFTMAX) kiln_gpu_function(w, "logarithm", KILN_OP_LOG, type);
}

/* `statistics`, unless NULL, holds each part's centre and spread: the launch that `stores` reads what the other wrote.
 */
static void launch_normalization(kiln_gpu_writer *w, row_job job, int64_t part_size, const kiln_gpu_array *statistics,
                                 bool stores) {
    const int last = w->views[0].rank - 1;
    kiln_gpu_bind(w, 0, job.width);
    if (statistics) kiln_gpu_bind_array(w, "statistics", *statistics, 1, !stores);
    kiln_gpu_write_indexer(w, "origin", job.rows);
    kiln_gpu_stride(w, 0, last, "step");
    kiln_gpu_define(w, "WIDTH", job.width);
    kiln_gpu_define(w, "MEASURES", !statistics || !stores);
    kiln_gpu_define(w, "STORES", stores);
    kiln_gpu_int(w, job.parts, "parts");
    kiln_gpu_int(w, part_size, "part_size");
    define_normalization(w);
    if (stores) {
        kiln_gpu_add_epilogue(w, last, job.width);
    } else {
        kiln_gpu_int(w, job.rows->count, "row_count");
        kiln_gpu_int(w, job.columns->count, "column_count");
    }
    job.passes = statistics ? 2 : 3;
    launch_rows(w, job);
}

static void write_normalize(kiln_gpu_writer *w) {
    const kiln_view *x = &w->views[0];
    const int last = x->rank - 1, width = variant_of(w)->lanes && kiln_gpu_has_vectors(x, last) ? 4 : 1;
    const kiln_gpu_indexer rows = kiln_gpu_plan_indexer(w, X, kiln_gpu_bits(0, last), KILN_GPU_ROW_MAJOR);
    const kiln_gpu_indexer columns = kiln_gpu_plan_indexer(w, X, 1U << last, KILN_GPU_ROW_MAJOR);
    row_job job = {.source = kiln_source_normalize, .rows = &rows, .columns = &columns, .parts = 1, .width = width};
    if (!variant_of(w)->split) {
        launch_normalization(w, job, columns.count, NULL, true);
        return;
    }
    const int64_t part_size = kiln_round_up(kiln_ceil_div(columns.count, count_parts(w, &rows, &columns)), width);
    job.parts = kiln_ceil_div(columns.count, part_size);
    const kiln_gpu_array statistics = kiln_gpu_scratch(w, kiln_type_compute(x->type), rows.count * job.parts * 2);
    launch_normalization(w, job, part_size, &statistics, false);
    launch_normalization(w, job, part_size, &statistics, true);
}

KILN_GPU_PLAIN(reduce, KILN_REDUCE, write_reduce);
KILN_GPU_FAST(reduce_team, KILN_REDUCE, write_reduce, variants);
KILN_GPU_PLAIN(scan, KILN_SCAN, write_scan);
KILN_GPU_FAST(scan_team, KILN_SCAN, write_scan, variants);
KILN_GPU_PLAIN(normalize, KILN_NORMALIZE, write_normalize);
KILN_GPU_FAST(normalize_team, KILN_NORMALIZE, write_normalize, variants);
KILN_GPU_FAST(sort_team, KILN_SORT, write_selection, variants);
KILN_GPU_FAST(matmul_team, KILN_MATMUL, write_dots, variants);
