/* Matmuls with block-quantised weights, which stay packed in device memory. */
#include "kernels/gpu/portable/sources.h"
#include "kernels/gpu/portable/writer.h"

enum { INPUT, WEIGHTS, SCALES, ZEROS };
enum { WORD_BYTES = 4 };

typedef struct blocks_variant {
    int32_t rows, columns; /* of a tile */
    int32_t lanes;         /* threads that share it along K */
} blocks_variant;

static const blocks_variant variants[] = {
    {.rows = 1, .columns = 1, .lanes = 32}, {.rows = 1, .columns = 4, .lanes = 32},
    {.rows = 1, .columns = 4, .lanes = 8},  {.rows = 1, .columns = 4, .lanes = 1},
    {.rows = 4, .columns = 4, .lanes = 16}, {.rows = 8, .columns = 4, .lanes = 4},
    {.rows = 8, .columns = 4, .lanes = 1},
};

static void bind_operands(kiln_gpu_writer *w, int64_t words, int64_t blocks) {
    static const char *const names[] = {"x", "weights", "scales", "zeros"};
    for (int i = 0; i < w->output; i++) w->names[i] = names[i];
    const int x_width = kiln_gpu_has_vectors(&w->views[INPUT], 1) ? 4 : 1;
    kiln_gpu_define(w, "X_WIDTH", x_width);
    kiln_gpu_bind(w, INPUT, x_width);
    kiln_gpu_stride(w, INPUT, 0, "row");

    kiln_gpu_array weights = kiln_gpu_view_array(w, WEIGHTS);
    kiln_gpu_require(w, weights.offset % WORD_BYTES == 0);
    weights.type = KILN_U32;
    weights.offset /= WORD_BYTES;
    weights.count /= WORD_BYTES;
    kiln_gpu_bind_array(w, "weights", weights, 1, false);
    kiln_gpu_int(w, w->views[WEIGHTS].stride[0] / WORD_BYTES, "weights_column");
    kiln_gpu_int(w, words, "words");
    kiln_gpu_int(w, __builtin_ctzll((uint64_t)(words / blocks)), "block_shift");

    kiln_gpu_define(w, "HAS_ZEROS", w->output > ZEROS);
    for (int i = SCALES; i <= w->output; i++) {
        kiln_gpu_bind(w, i, 1);
        kiln_gpu_stride(w, i, i == w->output, "column");
    }
    kiln_gpu_stride(w, w->output, 0, "row");
}

static void write_blocks(kiln_gpu_writer *w) {
    if (!kiln_gpu_require(w, w->step->call.builtin == KILN_BUILTIN_MATMUL_PACKED)) return;
    const blocks_variant *given = w->variant;
    const blocks_variant v = given->rows ? *given : (blocks_variant){.rows = 1, .columns = 1, .lanes = 1};
    const int64_t rows = w->step->output.shape[0], columns = w->step->output.shape[1];
    const int64_t words = w->views[WEIGHTS].shape[1] / WORD_BYTES, word_weights = w->views[INPUT].shape[1] / words;
    const int group_size = kiln_gpu_group_size(w, 128), tile = v.rows * v.columns;
    if (!kiln_gpu_require(w, v.lanes <= group_size && (v.rows == 1 || rows > 1))) return;

    bind_operands(w, words, w->views[SCALES].shape[1]);
    kiln_gpu_define(w, "BITS", 8 * WORD_BYTES / word_weights);
    kiln_gpu_define(w, "ROWS", v.rows);
    kiln_gpu_define(w, "COLUMNS", v.columns);
    kiln_gpu_define(w, "LANES", v.lanes);
    const int64_t column_tiles = kiln_ceil_div(columns, v.columns);
    kiln_gpu_int(w, rows, "rows");
    kiln_gpu_int(w, columns, "columns");
    kiln_gpu_int(w, column_tiles, "column_tiles");
    const bool shares = v.lanes > 1;
    if (shares) kiln_gpu_require_shared(w, (int64_t)sizeof(float) * group_size * tile);

    /* A load that adjacent threads do not share is priced as the sectors that it wastes. */
    const double iterations = (double)kiln_ceil_div(words, v.lanes), scattering = v.lanes < 8 ? 8.0 / v.lanes : 1;
    const kiln_gpu_work work = {.arithmetic = 40 + iterations * (double)(word_weights * (tile + 4 * v.columns) + 10),
                                .accesses =
                                    iterations * (v.columns * (scattering + 1) + (double)(v.rows * word_weights) / 4) +
                                    (double)tile / v.lanes,
                                .shared_accesses = shares ? tile + (double)kiln_max(tile, v.lanes) : 0,
                                .barriers = 2 * shares,
                                .iterations = iterations,
                                .registers = tile + (int)word_weights * v.columns + 24};
    const int64_t threads = kiln_ceil_div(rows, v.rows) * column_tiles * v.lanes;
    kiln_gpu_launch_groups(w, kiln_source_blocks, kiln_ceil_div(threads, group_size), group_size, work);
}

KILN_GPU_PLAIN(matmul_packed, KILN_CALL, write_blocks);
KILN_GPU_FAST(matmul_packed_tiled, KILN_CALL, write_blocks, variants);
