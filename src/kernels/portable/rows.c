/* Reductions, norms and scans: a thread or a team of threads for each row. */
#include "kernels/portable/sources.h"
#include "kernels/portable/writer.h"

#include <math.h>
#include <stdlib.h>

enum { X = 1 << 0, TEAM_GROUP = 256, MAX_PARTS = 256 };

/* Variants are the threads in a team (0 for none) and, for a reduction, whether a row is split between teams. */
enum { LANES, SPLIT };
static const kiln_gpu_variant teams[] = {{8}, {32}, {256}};
static const kiln_gpu_variant split_teams[] = {{8}, {32}, {256}, {8, 1}, {256, 1}};

static int lane_count(const kiln_gpu_writer *w) { return kiln_gpu_group_size(w, (int)kiln_max(w->variant[LANES], 1)); }

static int64_t innermost_stride(const kiln_gpu_walk *walk) { return llabs(walk->stride[0][walk->rank - 1]); }

/* Gives a team to each of `parts` pieces of each row. It goes `passes` times over its piece, `width` elements of view 0
 * at a time, and combines its lanes after all passes but the last, or after the only one. */
typedef struct team_job {
    const char *source;
    const kiln_gpu_walk *rows, *columns;
    int64_t parts;
    int passes, width;
} team_job;

static void launch_teams(kiln_gpu_writer *w, team_job job) {
    const int lanes = lane_count(w), group_size = kiln_gpu_group_size(w, lanes > 1 ? TEAM_GROUP : 128);
    const int team_count = group_size / lanes;
    const int64_t length = kiln_ceil_div(job.columns->count, job.parts * job.width);
    kiln_gpu_require(w, w->variant[LANES] <= 1 || lanes <= length);

    /* Neighbouring threads go along whichever of the two is closer in memory. */
    const bool along_row = job.rows->count == 1 || innermost_stride(job.columns) <= innermost_stride(job.rows);
    kiln_gpu_define(w, "TEAMS", lanes > 1);
    kiln_gpu_int(w, lanes, "lanes");
    kiln_gpu_int(w, team_count, "teams");
    kiln_gpu_int(w, along_row ? 1 : team_count, "lane_step");
    kiln_gpu_int(w, along_row ? lanes : 1, "team_step");
    kiln_gpu_include(w, kiln_source_team);

    const double trips = (double)(job.passes * kiln_ceil_div(length, lanes));
    const double barriers = lanes > 1 ? fmax(job.passes - 1, 1) * (log2(lanes) + 2) : 0;
    const bool scattered = !w->device->info.software && (along_row ? lanes : team_count) < 8;
    const kiln_gpu_work work = {.arithmetic = trips * (4 * job.width + 20 * (job.columns->rank - 1)),
                                .accesses = trips * (scattered ? 8 : 1),
                                .shared_accesses = 2 * barriers,
                                .barriers = barriers,
                                .trips = trips};
    kiln_gpu_launch_groups(w, job.source, kiln_ceil_div(job.rows->count * job.parts, team_count), group_size, work);
}

static void bind_ends(kiln_gpu_writer *w, const kiln_gpu_walk *rows, const kiln_gpu_walk *columns) {
    kiln_gpu_bind(w, 0, 1);
    kiln_gpu_bind(w, w->output, 1);
    kiln_gpu_write_walk(w, "row", rows);
    kiln_gpu_write_walk(w, "column", columns);
}

/* With x and y bound. A `divisor` below 0 leaves the totals as they are. */
static void launch_reduction(kiln_gpu_writer *w, const kiln_gpu_walk *rows, const kiln_gpu_walk *columns, int64_t parts,
                             int64_t divisor) {
    const kiln_type type = w->views[0].type;
    kiln_gpu_define_type(w, "VALUE", type);
    kiln_gpu_define(w, "MEAN", divisor >= 0);
    kiln_gpu_reduction(w, w->step->reduction, type);
    kiln_gpu_int(w, divisor, "divisor");
    kiln_gpu_int(w, parts, "parts");
    kiln_gpu_int(w, kiln_ceil_div(columns->count, parts), "part_size");
    launch_teams(w, (team_job){kiln_source_reduce, rows, columns, parts, 1, 1});
}

/* Too few rows to fill the device: the first launch leaves the totals of their parts in scratch memory. */
static void write_split_reduction(kiln_gpu_writer *w, kiln_gpu_walk rows, const kiln_gpu_walk *columns,
                                  int64_t divisor) {
    const int lanes = lane_count(w);
    const int64_t wanted = kiln_max(kiln_gpu_busy_threads(w->device) / rows.count / lanes, columns->count >> 20);
    const int64_t parts = kiln_clamp(kiln_round_up(wanted, lanes), lanes, MAX_PARTS);
    if (!kiln_gpu_require(w, wanted > 1 && columns->count >= parts * lanes)) return;
    const kiln_gpu_array totals = kiln_gpu_scratch(w, kiln_type_compute(w->views[0].type), rows.count * parts);

    kiln_gpu_walk first_rows = rows;
    kiln_gpu_make_regular(&first_rows, w->output, parts);
    kiln_gpu_bind(w, 0, 1);
    kiln_gpu_bind_array(w, "y", totals, 1, true);
    kiln_gpu_write_walk(w, "row", &first_rows);
    kiln_gpu_write_walk(w, "column", columns);
    launch_reduction(w, &first_rows, columns, parts, -1);

    const kiln_gpu_walk pieces = {.views = X, .rank = 1, .count = parts, .shape = {parts}, .stride = {{1}}};
    kiln_gpu_make_regular(&rows, 0, parts);
    kiln_gpu_bind_array(w, "x", totals, 1, false);
    kiln_gpu_bind(w, w->output, 1);
    kiln_gpu_write_walk(w, "row", &rows);
    kiln_gpu_write_walk(w, "column", &pieces);
    launch_reduction(w, &rows, &pieces, 1, divisor);
}

static void write_reduce(kiln_gpu_writer *w) {
    const kiln_reduction reduction = w->step->reduction;
    const uint32_t kept = kiln_gpu_bits(0, w->step->output.rank);
    const kiln_gpu_walk rows = kiln_gpu_plan_walk(w, X | 1U << w->output, kept, 0);
    const kiln_gpu_walk columns = kiln_gpu_plan_walk(w, X, ~kept, 0);
    const int64_t divisor = reduction == KILN_MEAN ? columns.count : -1;

    if (reduction == KILN_ARG_MAXIMUM || reduction == KILN_ARG_MINIMUM) {
        kiln_gpu_require(w, !w->variant[SPLIT] && columns.count > 0);
        bind_ends(w, &rows, &columns);
        kiln_gpu_add_order(w, reduction == KILN_ARG_MAXIMUM, true);
        launch_teams(w, (team_job){kiln_source_best, &rows, &columns, 1, 1, 1});
    } else if (w->variant[SPLIT]) {
        write_split_reduction(w, rows, &columns, divisor);
    } else {
        bind_ends(w, &rows, &columns);
        launch_reduction(w, &rows, &columns, 1, divisor);
    }
}

static void write_scan(kiln_gpu_writer *w) {
    const uint32_t views = X | 1U << w->output, last = 1U << (w->views[0].rank - 1);
    const kiln_gpu_walk rows = kiln_gpu_plan_walk(w, views, ~last, 0), columns = kiln_gpu_plan_walk(w, views, last, 0);
    const int lanes = lane_count(w);
    bind_ends(w, &rows, &columns);
    kiln_gpu_define_type(w, "VALUE", w->views[0].type);
    kiln_gpu_reduction(w, w->step->reduction, w->views[0].type);
    kiln_gpu_int(w, kiln_ceil_div(columns.count, lanes), "part_size");
    launch_teams(w, (team_job){kiln_source_scan, &rows, &columns, 1, lanes > 1 ? 2 : 1, 1});
}

static void write_normalize(kiln_gpu_writer *w) {
    const kiln_view *x = &w->views[0];
    const int last = x->rank - 1;
    const kiln_normalization kind = w->step->normalize.kind;
    const bool softmax = kind == KILN_SOFTMAX || kind == KILN_LOG_SOFTMAX;
    const int width = w->variant[LANES] && kiln_gpu_has_vectors(x, last) ? 4 : 1;
    const kiln_gpu_walk rows = kiln_gpu_plan_walk(w, X, kiln_gpu_bits(0, last), KILN_GPU_ROW_MAJOR);
    const kiln_gpu_walk columns = kiln_gpu_plan_walk(w, X, 1U << last, KILN_GPU_ROW_MAJOR);

    kiln_gpu_bind(w, 0, width);
    kiln_gpu_write_walk(w, "origin", &rows);
    kiln_gpu_stride(w, 0, last, "step");
    kiln_gpu_define(w, "WIDTH", width);
    kiln_gpu_define_type(w, "VALUE", x->type);
    kiln_gpu_define(w, "SOFTMAX", softmax);
    kiln_gpu_define(w, "LOGARITHM", kind == KILN_LOG_SOFTMAX);
    kiln_gpu_define(w, "CENTRED", kind == KILN_STANDARDIZE);
    if (softmax) {
        kiln_gpu_function(w, "maximum", KILN_OP_MAX, x->type);
        kiln_gpu_function(w, "exponential", KILN_OP_EXP, x->type);
    } else {
        kiln_gpu_number(w, "epsilon", x->type, w->step->normalize.epsilon, 0);
    }
    if (kind == KILN_LOG_SOFTMAX) kiln_gpu_function(w, "logarithm", KILN_OP_LOG, x->type);
    kiln_gpu_add_epilogue(w, last, width);
    launch_teams(w, (team_job){kiln_source_normalize, &rows, &columns, 1, kind == KILN_RMS ? 2 : 3, width});
}

KILN_GPU_PLAIN(reduce, KILN_REDUCE, write_reduce);
KILN_GPU_FAST(reduce_team, KILN_REDUCE, write_reduce, split_teams);
KILN_GPU_PLAIN(scan, KILN_SCAN, write_scan);
KILN_GPU_FAST(scan_team, KILN_SCAN, write_scan, teams);
KILN_GPU_PLAIN(normalize, KILN_NORMALIZE, write_normalize);
KILN_GPU_FAST(normalize_team, KILN_NORMALIZE, write_normalize, teams);
