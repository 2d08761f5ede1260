/* Maps. Each is an epilogue with little or no kernel before it. */
#include "kernels/gpu/portable/sources.h"
#include "kernels/gpu/portable/writer.h"

#include <stdlib.h>

enum { TILE = 32, TILE_GROUP = 128 };

static kiln_gpu_work work_for(const kiln_gpu_writer *w, const kiln_gpu_indexer *indexer, int elements, int accesses) {
    return (kiln_gpu_work){.arithmetic = 2.0 * elements * w->step->instruction_count + 20.0 * indexer->rank,
                           .accesses = accesses};
}

static void write_map(kiln_gpu_writer *w) {
    const int width = kiln_gpu_width(w);
    const uint32_t views = kiln_gpu_bits(0, w->output + 1);
    const kiln_gpu_epilogue epilogue = {.rows = kiln_gpu_plan_indexer(w, views, 0, w->output),
                                        .columns = kiln_gpu_plan_indexer(w, views, UINT32_MAX, w->output),
                                        .result = KILN_F32,
                                        .staged = -1,
                                        .width = width,
                                        .regular = width == 4};
    const kiln_gpu_indexer *indexer = &epilogue.columns;
    if (!kiln_gpu_require(w, indexer->shape[indexer->rank - 1] % width == 0)) return;
    int accesses = 0;
    for (int v = 0; v <= w->output; v++)
        accesses += kiln_gpu_indexes_vectors(w, indexer, v) || !indexer->stride[v][indexer->rank - 1] ? 1 : width;

    kiln_gpu_define(w, "WIDTH", width);
    kiln_gpu_write_epilogue(w, &epilogue);
    kiln_gpu_launch(w, kiln_source_map, indexer->count / width, work_for(w, indexer, width, accesses));
}

/* An input whose elements are far apart along the output's innermost axis, and close along another; else -1. */
static int find_transposed(const kiln_gpu_writer *w) {
    const int column_axis = kiln_view_innermost_axis(&w->views[w->output]);
    for (int v = 0; v < w->output && column_axis >= 0; v++) {
        const kiln_view *view = &w->views[v];
        if (llabs(view->stride[column_axis]) >= 8 && kiln_view_innermost_axis(view) != column_axis) return v;
    }
    return -1;
}

/* Neighbouring threads that load from lines of their own cost a GPU about this many accesses each. */
static double scattered_seconds(const kiln_gpu_writer *w) {
    const int64_t count = kiln_view_count(&w->step->output);
    if (find_transposed(w) < 0 || w->hardware.software) return 0;
    return kiln_gpu_estimate(&w->hardware, count / 128, 128, 0, (kiln_gpu_work){.accesses = 8}) -
           kiln_gpu_estimate(&w->hardware, 0, 128, 0, (kiln_gpu_work){0});
}

static void write_transpose(kiln_gpu_writer *w) {
    const int staged = find_transposed(w), group_size = kiln_gpu_group_size(w, TILE_GROUP);
    if (!kiln_gpu_require(w, staged >= 0 && group_size >= TILE)) return;
    const uint32_t views = kiln_gpu_bits(0, w->output + 1);

    /* The columns are the output's axes inside the input's innermost one. */
    const kiln_view *y = &w->views[w->output];
    const int64_t row_stride = llabs(y->stride[kiln_view_innermost_axis(&w->views[staged])]);
    uint32_t column_axes = 0;
    for (int i = 0; i < y->rank; i++) column_axes |= (uint32_t)(llabs(y->stride[i]) < row_stride) << i;
    const kiln_gpu_epilogue epilogue = {.rows = kiln_gpu_plan_indexer(w, views, ~column_axes, staged),
                                        .columns = kiln_gpu_plan_indexer(w, views, column_axes, w->output),
                                        .result = w->views[staged].type,
                                        .staged = staged,
                                        .width = 1};
    if (!kiln_gpu_require(w, epilogue.rows.count >= TILE / 4 && epilogue.columns.count >= TILE / 4)) return;

    const int64_t column_tiles = kiln_ceil_div(epilogue.columns.count, TILE);
    const int elements = TILE * TILE / group_size;
    w->names[staged] = "x";
    kiln_gpu_bind(w, staged, 1);
    kiln_gpu_define(w, "TILE", TILE);
    kiln_gpu_int(w, column_tiles, "column_tiles");
    kiln_gpu_write_epilogue(w, &epilogue);
    kiln_gpu_work work = work_for(w, &epilogue.rows, elements, elements * (w->output + 1));
    work.shared_accesses = 2 * elements;
    work.barriers = 1;
    kiln_gpu_launch_groups(w, kiln_source_transpose, kiln_ceil_div(epilogue.rows.count, TILE) * column_tiles,
                           group_size, work);
}

/* A plain copy goes by bits: every type of one size then shares a kernel, and f64 needs no support. */
static void write_by_bits_if_copy(kiln_gpu_writer *w, void (*write)(kiln_gpu_writer *)) {
    const kiln_step *step = w->step;
    kiln_step copy = *step;
    kiln_instruction load = {.op = KILN_OP_LOAD};
    if (step->input_count == 1 && step->instruction_count == 1 && step->instructions[0].op == KILN_OP_LOAD) {
        kiln_gpu_move_bits(w);
        load.type = (uint8_t)w->views[0].type;
        copy.instructions = &load;
    }
    w->step = &copy;
    write(w);
    w->step = step;
}

static void write_plain(kiln_gpu_writer *w) {
    write_by_bits_if_copy(w, write_map);
    w->seconds += scattered_seconds(w);
}

static void write_vector(kiln_gpu_writer *w) {
    write_map(w);
    w->seconds += scattered_seconds(w);
}

static void write_tiled(kiln_gpu_writer *w) { write_by_bits_if_copy(w, write_transpose); }

static const int32_t tiles[] = {TILE};

KILN_GPU_PLAIN(map, KILN_MAP, write_plain);
KILN_GPU_VECTOR(map_vector, KILN_MAP, write_vector);
KILN_GPU_FAST(map_transpose, KILN_MAP, write_tiled, tiles);
