#include "kernels/gpu/cuda/tensor_cores.h"

bool kiln_cuda_require_mma(kiln_gpu_writer *w) {
    return kiln_gpu_require(w, w->device->language == KILN_LANGUAGE_CUDA && w->device->architecture >= 75 &&
                                   w->views[0].type == KILN_F16);
}

bool kiln_cuda_has_pieces(const kiln_view *view) {
    return view->type == KILN_F16 && kiln_gpu_has_packets(view, view->rank - 1, KILN_CUDA_PIECE);
}

/* An input of the epilogue that is the same for every row, such as a bias, is then loaded once by each lane. */
static void fix_repeated_rows(kiln_gpu_writer *w) {
    for (int v = w->step->operand_count; v < w->output; v++) {
        const kiln_view *view = &w->views[v];
        bool repeats = true;
        for (int i = 0; i + 1 < w->step->inputs[0].rank; i++) repeats &= view->shape[i] == 1 || !view->stride[i];
        if (repeats) KILN_GPU_EMIT(w, macros, "#undef %s_row\n#define %s_row(i) 0\n", w->names[v], w->names[v]);
    }
}

void kiln_cuda_begin_kernel(kiln_gpu_writer *w, int64_t shared_pieces) {
    w->draft.workspace_bytes = (size_t)shared_pieces * KILN_CUDA_PIECE_BYTES;
    kiln_gpu_require(w, w->draft.workspace_bytes <= w->device->max_workspace_bytes);
    kiln_gpu_define(w, "ARCHITECTURE", w->device->architecture);
    fix_repeated_rows(w);
    kiln_gpu_include(w, kiln_source_ptx);
}

double kiln_cuda_mma_gain(const kiln_capabilities *device) {
    const uint32_t sm = device->architecture;
    return sm == 80 || sm == 90 || sm == 100 ? 8 : 3; /* cards for data centres, and for desktops */
}

void kiln_cuda_add_word(kiln_gpu_writer *w, int64_t value) { kiln_gpu_int(w, value, "word%d", w->draft.word_count); }

int kiln_cuda_slot(const kiln_gpu_writer *w, kiln_binding binding) {
    const kiln_binding *bound = w->draft.bindings;
    int slot = 0;
    while (slot < w->draft.binding_count && (bound[slot].kind != binding.kind || bound[slot].index != binding.index))
        slot++;
    return slot;
}
