/* Steps that pick elements by position: gather, scatter, resample and pooling. */
#include "kernels/gpu/portable/sources.h"
#include "kernels/gpu/portable/writer.h"

#include <math.h>

enum { FEWEST_LISTED = 16 }; /* updates of a row */

static void define_vectors(kiln_gpu_writer *w, int width) {
    kiln_gpu_define(w, "WIDTH", width);
    kiln_gpu_define_type(w, "VALUE", w->views[0].type);
    kiln_gpu_bind(w, 0, width);
    kiln_gpu_bind(w, w->output, width);
}

/* Indexes view 0, view 1 and the output. A vector shares one element of view 1, which moves view 0 by `step`s. */
static int64_t index_vectors(kiln_gpu_writer *w, int64_t step) {
    const int width = kiln_gpu_width(w);
    const kiln_gpu_indexer indexer = kiln_gpu_plan_indexer(w, 3U | 1U << w->output, UINT32_MAX, w->output);
    kiln_gpu_require(w, width == 1 ||
                            (kiln_gpu_indexes_vectors(w, &indexer, 0) && step % 4 == 0 &&
                             kiln_gpu_indexes_vectors(w, &indexer, w->output) && !indexer.stride[1][indexer.rank - 1]));
    define_vectors(w, width);
    kiln_gpu_write_indexer(w, "element", &indexer);
    return indexer.count / width;
}

/* Indices of 64 bits are read as two words on every device. */
static void add_indices(kiln_gpu_writer *w) {
    w->features &= ~(uint32_t)KILN_FEATURE_I64;
    kiln_gpu_bind(w, 1, 1);
    kiln_gpu_bind_array(w, "fault", (kiln_gpu_array){{KILN_BIND_FAULT, 0}, KILN_U32, 0, 1}, 1, true);
    kiln_gpu_define(w, "WIDE_INDEX", w->views[1].type == KILN_I64);
    kiln_gpu_int(w, w->step->indexing.limit, "limit");
    kiln_gpu_int(w, w->step->indexing.limit > 1 ? w->step->indexing.stride : 0, "index_step");
    kiln_gpu_include(w, kiln_source_index);
}

static void write_gather(kiln_gpu_writer *w) {
    if (kiln_gpu_width(w) == 1) kiln_gpu_move_bits(w);
    add_indices(w);
    const int64_t vectors = index_vectors(w, w->step->indexing.stride);
    kiln_gpu_launch(w, kiln_source_gather, vectors, (kiln_gpu_work){.arithmetic = 50, .accesses = 3});
}

/* A scatter's updates can meet only within a row. */
typedef struct update_indexers {
    kiln_gpu_indexer rows, columns;
} update_indexers;

static update_indexers index_updates(kiln_gpu_writer *w) {
    const kiln_view *y = &w->views[w->output];
    const uint32_t views = kiln_gpu_bits(0, w->output + 1);
    uint32_t repeated = 0;
    for (int i = 0; i < y->rank; i++) repeated |= (uint32_t)(y->stride[i] == 0) << i;
    const update_indexers indexers = {kiln_gpu_plan_indexer(w, views, ~repeated, 0),
                                      kiln_gpu_plan_indexer(w, views, repeated, KILN_GPU_ROW_MAJOR)};
    kiln_gpu_write_indexer(w, "row", &indexers.rows);
    kiln_gpu_write_indexer(w, "column", &indexers.columns);
    return indexers;
}

static void bind_updates(kiln_gpu_writer *w) {
    const kiln_reduction reduction = w->step->indexing.reduction;
    if (reduction == KILN_REPLACE)
        kiln_gpu_move_bits(w);
    else
        kiln_gpu_reduction(w, reduction, w->views[w->output].type);
    define_vectors(w, 1);
}

static kiln_gpu_work work_of_updates(double count) {
    return (kiln_gpu_work){.arithmetic = 20 * count, .accesses = 4 * count, .iterations = count};
}

static void write_scatter(kiln_gpu_writer *w) {
    add_indices(w);
    bind_updates(w);
    const update_indexers indexers = index_updates(w);
    kiln_gpu_launch(w, kiln_source_scatter, indexers.rows.count, work_of_updates((double)indexers.columns.count));
}

/* With as many chunks as buckets, the lists' heads are no more than the updates, and so is the work of visiting them.
 */
static void write_scatter_lists(kiln_gpu_writer *w) {
    const update_indexers indexers = index_updates(w);
    const int64_t count = indexers.columns.count, limit = w->step->indexing.limit;
    if (!kiln_gpu_require(w, count >= FEWEST_LISTED && limit > 1)) return;
    const int64_t side = (int64_t)sqrt((double)count) | 1; /* odd, since indices often come in even steps */
    const int64_t buckets = kiln_min(side, limit), chunks = kiln_ceil_div(count, side);
    const int64_t list_words = 2 * count + buckets * chunks;
    bool shared = true; /* all rows have the same indices */
    for (int i = 0; i < indexers.rows.rank; i++) shared &= !indexers.rows.stride[1][i];
    const int64_t linked_rows = shared ? 1 : indexers.rows.count;
    const kiln_gpu_array lists = kiln_gpu_scratch(w, KILN_I32, linked_rows * list_words);

    add_indices(w);
    kiln_gpu_bind_array(w, "lists", lists, 1, true);
    kiln_gpu_int(w, list_words, "lists_row");
    kiln_gpu_int(w, chunks, "chunks");
    kiln_gpu_int(w, side, "chunk_size");
    kiln_gpu_int(w, buckets, "buckets");
    kiln_gpu_launch(w, kiln_source_scatter_link, linked_rows * chunks, work_of_updates(1.5 * (double)side));

    index_updates(w);
    bind_updates(w);
    kiln_gpu_bind_array(w, "lists", lists, 1, false);
    kiln_gpu_int(w, shared ? 0 : list_words, "lists_row");
    kiln_gpu_int(w, chunks, "chunks");
    kiln_gpu_int(w, w->step->indexing.stride, "index_step");
    kiln_gpu_require_iterations(w, (double)(count + 2 * chunks)); /* all may fall in one bucket */
    kiln_gpu_launch(w, kiln_source_scatter_follow, indexers.rows.count * buckets,
                    work_of_updates((double)count / (double)buckets + (double)chunks / 2));
}

static void write_resample(kiln_gpu_writer *w) {
    const int axis = w->step->resample.axis;
    kiln_view *x = &w->views[0], *positions = &w->views[1];
    const kiln_view *y = &w->views[w->output];
    const int64_t taps = kiln_view_count(positions) / y->shape[axis], step = x->shape[axis] > 1 ? x->stride[axis] : 0;

    /* In the output's shape, x gives each line's start, and the positions each element's first tap. */
    x->shape[axis] = y->shape[axis];
    x->stride[axis] = 0;
    positions->rank = y->rank;
    for (int i = 0; i < y->rank; i++) {
        positions->shape[i] = y->shape[i];
        positions->stride[i] = i == axis ? taps : 0;
    }
    const int64_t vectors = index_vectors(w, step);
    kiln_gpu_bind(w, 1, 1);
    kiln_gpu_bind(w, 2, 1);
    kiln_gpu_int(w, step, "x_step");
    kiln_gpu_int(w, taps, "tap_count");
    const double iterations = (double)taps;
    kiln_gpu_launch(
        w, kiln_source_resample, vectors,
        (kiln_gpu_work){.arithmetic = 50 + 8 * iterations, .accesses = 3 * iterations + 1, .iterations = iterations});
}

static void write_window(kiln_gpu_writer *w) {
    const kiln_step *step = w->step;
    const int width = kiln_gpu_width(w);
    const bool mean = step->window.reduction == KILN_MEAN;
    kiln_gpu_require(w,
                     width == 1 || (kiln_gpu_has_vectors(&w->views[0], 4) && kiln_gpu_has_vectors(&step->output, 4)));
    define_vectors(w, width);
    kiln_gpu_define(w, "MEAN", mean);
    kiln_gpu_reduction(w, step->window.reduction, w->views[0].type);
    for (int i = 0; i < 3 && mean; i++) {
        kiln_gpu_int(w, step->window.count_begin[i], "begin_%c", "dhw"[i]);
        kiln_gpu_int(w, step->window.count_end[i], "end_%c", "dhw"[i]);
    }
    const int64_t vectors = step->output.shape[4] / width;
    const int64_t pixels = kiln_gpu_add_indexer(w, "pixel", 1U << w->output, kiln_gpu_bits(0, 4), KILN_GPU_ROW_MAJOR);
    const double taps = (double)kiln_gpu_add_taps(w, &step->window.taps);
    kiln_gpu_stride(w, w->output, 4, "channel");
    kiln_gpu_int(w, vectors, "vectors");
    kiln_gpu_launch(w, kiln_source_window, pixels * vectors,
                    (kiln_gpu_work){.arithmetic = 60 + 30 * taps, .accesses = taps + 1, .iterations = taps});
}

static const int32_t only_variant[] = {0};

KILN_GPU_PLAIN(gather, KILN_GATHER, write_gather);
KILN_GPU_VECTOR(gather_vector, KILN_GATHER, write_gather);
KILN_GPU_PLAIN(scatter, KILN_SCATTER, write_scatter);
KILN_GPU_FAST(scatter_lists, KILN_SCATTER, write_scatter_lists, only_variant);
KILN_GPU_PLAIN(resample, KILN_RESAMPLE, write_resample);
KILN_GPU_VECTOR(resample_vector, KILN_RESAMPLE, write_resample);
KILN_GPU_PLAIN(window, KILN_WINDOW, write_window);
KILN_GPU_VECTOR(window_vector, KILN_WINDOW, write_window);
