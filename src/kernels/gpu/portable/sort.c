/* Sorts, as passes of a many-way merge. The plain one is a single pass, which compares every pair. */
#include "kernels/gpu/portable/sources.h"
#include "kernels/gpu/portable/writer.h"

#include <math.h>

/* A variant is the number of passes. */
static const int32_t pass_counts[] = {2, 4};

/* A row as sorted runs, each the first `kept` positions of `span` elements. */
typedef struct runs {
    int64_t count, span, kept;
    kiln_gpu_array positions;
} runs;

static runs write_pass(kiln_gpu_writer *w, runs from, int64_t fan_in) {
    const int last = w->views[0].rank - 1;
    const int64_t length = w->views[0].shape[last];
    runs to = {.count = kiln_ceil_div(from.count, fan_in), .span = kiln_min(from.span * fan_in, length)};
    to.kept = kiln_min(to.span, w->step->output.shape[last]);

    kiln_gpu_indexer rows = kiln_gpu_plan_indexer(w, 1U | 1U << w->output, kiln_gpu_bits(0, last), KILN_GPU_ROW_MAJOR);
    kiln_gpu_bind(w, 0, 1);
    kiln_gpu_stride(w, 0, last, "step");
    if (from.span > 1) kiln_gpu_bind_array(w, "runs", from.positions, 1, false);
    if (to.count == 1) {
        kiln_gpu_bind(w, w->output, 1);
        kiln_gpu_stride(w, w->output, last, "step");
    } else {
        to.positions = kiln_gpu_scratch(w, KILN_I32, rows.count * to.count * to.kept);
        kiln_gpu_bind_array(w, "y", to.positions, 1, true);
        kiln_gpu_int(w, 1, "y_step");
        kiln_gpu_make_regular(&rows, w->output, to.count * to.kept);
    }
    kiln_gpu_write_indexer(w, "row", &rows);
    kiln_gpu_add_order(w, w->step->sort.descending, w->step->sort.descending);
    kiln_gpu_define(w, "FIRST_PASS", from.span == 1);
    kiln_gpu_int(w, length, "row_length");
    kiln_gpu_int(w, fan_in, "fan_in");
    kiln_gpu_int(w, from.count, "run_count");
    kiln_gpu_int(w, from.span, "span");
    kiln_gpu_int(w, from.kept, "kept");
    kiln_gpu_int(w, to.kept, "merged_kept");

    const double iterations = (double)fan_in * (2 + ceil(log2((double)from.kept)));
    kiln_gpu_launch(
        w, kiln_source_sort, rows.count * from.count * from.kept,
        (kiln_gpu_work){.arithmetic = 10 * iterations, .accesses = 2 * iterations, .iterations = iterations});
    return to;
}

static void write_sort(kiln_gpu_writer *w) {
    const int64_t length = w->views[0].shape[w->views[0].rank - 1];
    const int passes = kiln_gpu_variant_or(w, 1);
    const int64_t fan_in = passes == 1 ? length : (int64_t)pow((double)length, 1.0 / passes) + 1;
    if (!kiln_gpu_require(w, length <= INT32_MAX && (passes == 1 || fan_in >= 4))) return;
    runs sorted = {.count = length, .span = 1, .kept = 1};
    do sorted = write_pass(w, sorted, fan_in);
    while (sorted.count > 1);
}

KILN_GPU_PLAIN(sort, KILN_SORT, write_sort);
KILN_GPU_FAST(sort_merge, KILN_SORT, write_sort, pass_counts);
