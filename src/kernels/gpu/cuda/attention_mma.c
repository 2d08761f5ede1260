/* Fused attention on mma.sync. */
#include "kernels/gpu/cuda/tensor_cores.h"
#include "kernels/gpu/portable/attention.h"

typedef struct attention_variant {
    int32_t warps; /* in a group, each with 16 queries */
    int32_t keys;  /* that they take at a time */
} attention_variant;

static const attention_variant tiles[] = {
    {.warps = 4, .keys = 64},
    {.warps = 8, .keys = 64},
    {.warps = 4, .keys = 32},
    {.warps = 2, .keys = 32},
};

static const attention_variant *variant_of(const kiln_gpu_writer *w) { return w->variant; }

enum { WARP_ROWS = 16, OPERANDS = 3, MOST_COLUMNS = 128 /* that registers hold */ };

/* Each of the softmax's weights goes into the second matmul as `parts` halves. */
static void write_attention(kiln_gpu_writer *w, int parts) {
    if (!kiln_cuda_require_mma(w)) return;
    const int width = kiln_gpu_attends_vectors(w) ? 4 : 1;
    bool whole_chunks = width == 4;
    for (int v = 0; v < OPERANDS; v++) {
        kiln_gpu_require(w, w->views[v].type == KILN_F16);
        whole_chunks &= kiln_cuda_has_chunks(&w->views[v]);
    }
    const kiln_gpu_attention_sizes size = kiln_gpu_write_matrices(w, width);
    kiln_gpu_define(w, "WHOLE_CHUNKS", whole_chunks);
    const int64_t head_size = kiln_round_up(size.head_size, 16), columns = kiln_round_up(size.columns, 16);
    const int64_t keys = variant_of(w)->keys, tile_rows = variant_of(w)->warps * WARP_ROWS;
    const int64_t head_pitch = head_size / KILN_CUDA_CHUNK + 1, value_pitch = columns / KILN_CUDA_CHUNK + 1;
    const int64_t stage_chunks = keys * (head_pitch + value_pitch), siterations = kiln_ceil_div(size.rows, tile_rows);
    kiln_gpu_require(w, size.keys > 0 && head_size > 0 && kiln_max(head_size, columns) <= MOST_COLUMNS &&
                            tile_rows * head_pitch <= stage_chunks && tile_rows <= 2 * kiln_max(size.rows, WARP_ROWS));
    kiln_cuda_begin_kernel(w, 2 * stage_chunks);
    kiln_gpu_define(w, "SHARED_BYTES", 2 * stage_chunks * KILN_CUDA_CHUNK_BYTES);
    kiln_gpu_define(w, "PARTS", parts);
    kiln_gpu_define(w, "KEYS", keys);
    kiln_gpu_define(w, "HEAD_SIZE", head_size);
    kiln_gpu_define(w, "COLUMNS", columns);
    kiln_gpu_int(w, siterations, "siterations");

    const int group_size = variant_of(w)->warps * KILN_CUDA_WARP;
    const double steps = (double)kiln_ceil_div(size.keys, keys), scores = steps * (double)keys / 2;
    const double products = scores * (double)(head_size + parts * columns), chunks = steps * (double)stage_chunks;
    const kiln_gpu_work work = {.arithmetic = products / w->hardware.matrix_gain + (8 + 3 * parts) * scores,
                                .accesses = chunks * (whole_chunks ? 1 : KILN_CUDA_CHUNK / width) / group_size,
                                .shared_accesses = chunks / KILN_CUDA_WARP,
                                .barriers = steps,
                                .iterations = steps + 2,
                                .registers = (int)(head_size / 4 + (columns + keys) / 2) + 48,
                                .uses_matrices = true};
    kiln_gpu_launch_groups(w, kiln_source_attention_mma, size.batches * siterations, group_size, work);
}

static void write_exact(kiln_gpu_writer *w) { write_attention(w, 2); }
static void write_rounded(kiln_gpu_writer *w) { write_attention(w, 1); }

KILN_GPU_FAST(attention_mma, KILN_ATTENTION, write_exact, tiles);
KILN_GPU_HALF(attention_mma_half, KILN_ATTENTION, write_rounded, tiles);
