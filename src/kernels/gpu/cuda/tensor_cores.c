#include "kernels/gpu/cuda/tensor_cores.h"

bool kiln_cuda_require_mma(kiln_gpu_writer *w) {
    return kiln_gpu_require(w, w->device->language == KILN_LANGUAGE_CUDA && w->device->architecture >= 75 &&
                                   w->views[0].type == KILN_F16);
}

bool kiln_cuda_has_chunks(const kiln_view *view) {
    return view->type == KILN_F16 && kiln_gpu_has_vectors_of(view, view->rank - 1, KILN_CUDA_CHUNK);
}

static bool is_same_for_all_rows(const kiln_gpu_writer *w, int view) {
    for (int i = 0; i + 1 < w->step->inputs[0].rank; i++)
        if (w->views[view].shape[i] > 1 && w->views[view].stride[i]) return false;
    return true;
}

/* An input of the epilogue that is the same for every row, such as a bias, is then loaded once by each lane. */
static void fix_repeated_rows(kiln_gpu_writer *w) {
    for (int v = w->step->operand_count; v < w->output; v++)
        if (is_same_for_all_rows(w, v))
            KILN_GPU_EMIT(w, macros, "#undef %s_row\n#define %s_row(i) 0\n", w->names[v], w->names[v]);
}

bool kiln_cuda_has_light_epilogue(const kiln_gpu_writer *w) {
    for (int v = w->step->operand_count; v < w->output; v++)
        if (!is_same_for_all_rows(w, v)) return false;
    return kiln_gpu_has_vectors(&w->step->output, w->step->output.rank - 1);
}

int64_t kiln_cuda_shared_chunks(const kiln_gpu_writer *w, int groups) {
    const int reserved = w->device->architecture >= 80 ? 1024 : 0; /* by the driver, for each group */
    return kiln_min(w->hardware.unit_shared_bytes / groups - reserved, w->device->max_workspace_bytes) /
           KILN_CUDA_CHUNK_BYTES;
}

void kiln_cuda_begin_kernel(kiln_gpu_writer *w, int64_t shared_chunks) {
    w->builder.workspace_bytes = (size_t)shared_chunks * KILN_CUDA_CHUNK_BYTES;
    kiln_gpu_require(w, w->builder.workspace_bytes <= w->device->max_workspace_bytes);
    kiln_gpu_define(w, "ARCHITECTURE", w->device->architecture);
    fix_repeated_rows(w);
    kiln_gpu_include(w, kiln_source_ptx);
}

void kiln_cuda_add_word(kiln_gpu_writer *w, int64_t value) { kiln_gpu_int(w, value, "word%d", w->builder.word_count); }

int kiln_cuda_slot(const kiln_gpu_writer *w, kiln_binding binding) {
    const kiln_binding *bound = w->builder.bindings;
    int slot = 0;
    while (slot < w->builder.binding_count && (bound[slot].kind != binding.kind || bound[slot].index != binding.index))
        slot++;
    return slot;
}
