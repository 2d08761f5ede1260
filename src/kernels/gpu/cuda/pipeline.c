#include "kernels/gpu/cuda/pipeline.h"

enum { MOST_STAGES = 8, BARRIER_CHUNKS = MOST_STAGES + 2, LARGEST_BOX = 256 };

/* The least that the stride after `axis` may be. */
static int64_t span(const kiln_cuda_array *array, int axis) {
    while (axis && array->size[axis] == 1) axis--;
    return array->size[axis] * (axis ? array->stride[axis - 1] : 1);
}

static int64_t stride_after(const kiln_cuda_array *array, int axis) {
    return array->size[axis + 1] == 1 ? span(array, axis) : array->stride[axis];
}

bool kiln_cuda_can_map(const kiln_cuda_array *array) {
    for (int i = 0; i < 3; i++)
        if (stride_after(array, i) < span(array, i) || array->box[i + 1] > LARGEST_BOX) return false;
    return true;
}

static void add_map(kiln_gpu_writer *w, const kiln_cuda_array *array) {
    kiln_cuda_add_word(w, kiln_cuda_slot(w, array->binding));
    kiln_cuda_add_word(w, array->offset);
    for (int i = 0; i < 4; i++) kiln_cuda_add_word(w, array->size[i]);
    for (int i = 0; i < 3; i++) kiln_cuda_add_word(w, stride_after(array, i));
    for (int i = 0; i < 4; i++) kiln_cuda_add_word(w, array->box[i]);
    kiln_gpu_require(w, kiln_cuda_can_map(array));
}

void kiln_cuda_begin_pipeline(kiln_gpu_writer *w, const kiln_cuda_array *arrays, int count, int64_t stage_chunks,
                              int64_t other_chunks) {
    const int64_t room = w->device->max_workspace_bytes / KILN_CUDA_CHUNK_BYTES - other_chunks - BARRIER_CHUNKS;
    const int64_t stages = kiln_min(room / stage_chunks, MOST_STAGES), used = stages * stage_chunks + other_chunks;
    if (!kiln_gpu_require(w, stages >= 2 && w->device->features & KILN_FEATURE_TENSOR_MAPS)) return;
    kiln_cuda_begin_kernel(w, used + BARRIER_CHUNKS);
    KILN_GPU_EMIT(w, macros, KILN_TENSOR_MAPS_PRAGMA " %d %d\n", count, w->builder.word_count);
    for (int i = 0; i < count; i++) add_map(w, &arrays[i]);
    kiln_gpu_define(w, "TENSOR_MAPS", count);
    kiln_gpu_define(w, "STAGES", stages);
    kiln_gpu_define(w, "STAGE_CHUNKS", stage_chunks);
    kiln_gpu_define(w, "BARRIERS_AT", used * KILN_CUDA_CHUNK_BYTES);
    kiln_gpu_include(w, kiln_source_hopper);
    kiln_gpu_include(w, kiln_source_pipeline);
}
