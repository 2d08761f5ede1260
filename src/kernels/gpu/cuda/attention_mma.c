/* Fused attention on mma.sync. */
#include "kernels/gpu/cuda/tensor_cores.h"
#include "kernels/gpu/portable/attention.h"

/* The warps of a group, each with 16 queries, and the keys that they take at a time. */
enum { WARPS, KEYS };
static const kiln_gpu_variant tiles[] = {{4, 64}, {8, 64}, {4, 32}, {2, 32}};

enum { WARP_ROWS = 16, OPERANDS = 3, MOST_COLUMNS = 128 /* that registers hold */ };

/* Each of the softmax's weights goes into the second product as `parts` halves. */
static void write_attention(kiln_gpu_writer *w, int parts) {
    if (!kiln_cuda_require_mma(w)) return;
    for (int v = 0; v < OPERANDS; v++) kiln_gpu_require(w, kiln_cuda_has_pieces(&w->views[v]));
    if (!kiln_gpu_require(w, kiln_gpu_has_vectors(&w->step->output, 3))) return;
    const kiln_gpu_attention_sizes size = kiln_gpu_write_matrices(w, 4);
    const int64_t depth = kiln_round_up(size.depth, 16), columns = kiln_round_up(size.columns, 16);
    const int64_t keys = w->variant[KEYS], tile_rows = w->variant[WARPS] * WARP_ROWS;
    const int64_t depth_pitch = depth / KILN_CUDA_PIECE + 1, value_pitch = columns / KILN_CUDA_PIECE + 1;
    const int64_t stage_pieces = keys * (depth_pitch + value_pitch), strips = kiln_ceil_div(size.rows, tile_rows);
    kiln_gpu_require(w, size.keys > 0 && depth > 0 && kiln_max(depth, columns) <= MOST_COLUMNS &&
                            tile_rows * depth_pitch <= stage_pieces && tile_rows <= 2 * kiln_max(size.rows, WARP_ROWS));
    kiln_cuda_begin_kernel(w, 2 * stage_pieces);
    kiln_gpu_define(w, "SHARED_BYTES", 2 * stage_pieces * KILN_CUDA_PIECE_BYTES);
    kiln_gpu_define(w, "PARTS", parts);
    kiln_gpu_define(w, "KEYS", keys);
    kiln_gpu_define(w, "DEPTH", depth);
    kiln_gpu_define(w, "COLUMNS", columns);
    kiln_gpu_int(w, strips, "strips");

    const int group_size = w->variant[WARPS] * KILN_CUDA_WARP;
    const double steps = (double)kiln_ceil_div(size.keys, keys), scores = steps * (double)keys / 2;
    const double products = scores * (double)(depth + parts * columns), pieces = steps * (double)stage_pieces;
    const kiln_gpu_work work = {.arithmetic = products / kiln_cuda_mma_gain(w->device) + (8 + 3 * parts) * scores,
                                .accesses = pieces / group_size,
                                .shared_accesses = pieces / KILN_CUDA_WARP,
                                .barriers = steps,
                                .trips = steps + 2};
    kiln_gpu_launch_groups(w, kiln_source_attention_mma, size.batches * strips, group_size, work);
}

static void write_exact(kiln_gpu_writer *w) { write_attention(w, 2); }
static void write_rounded(kiln_gpu_writer *w) { write_attention(w, 1); }

KILN_GPU_CHECKED(attention_mma, KILN_ATTENTION, write_exact, tiles);
KILN_GPU_HALF(attention_mma_half, KILN_ATTENTION, write_rounded, tiles);
