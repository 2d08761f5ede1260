/* Matmuls by the back end's library, cuBLASLt, where all batches share their weights. It adds a bias itself;
 * any other epilogue is a second launch. */
#include "kernels/gpu/cuda/tensor_cores.h"
#include "kernels/gpu/portable/gemm.h"
#include "kernels/gpu/portable/sources.h"

#include <kiln/backend_cuda.h>

enum { BIAS = 2, ROW_AXES = 3, WORKSPACE_FLOATS = 1 << 20 };

static const int32_t only_variant[] = {0};

typedef struct matrix {
    kiln_gpu_array array;
    int64_t row_stride;
} matrix;

/* The view as one matrix that the library takes; else with a row_stride of 0. */
static matrix as_matrix(const kiln_gpu_writer *w, int index) {
    const kiln_view *view = &w->views[index];
    const kiln_gpu_indexer rows = kiln_gpu_plan_indexer(w, 1U << index, kiln_gpu_bits(0, ROW_AXES), KILN_GPU_ROW_MAJOR);
    const int64_t width = view->shape[ROW_AXES], unit = KILN_CUDA_CHUNK_BYTES / (int64_t)kiln_type_size(view->type);
    const int64_t stride = rows.count > 1 ? rows.stride[index][0] : kiln_round_up(width, unit);
    const bool suits = view->rank == ROW_AXES + 1 && view->stride[ROW_AXES] == 1 && rows.rank == 1 && stride >= width &&
                       (view->offset | stride) % unit == 0 && view->type == w->views[0].type;
    return (matrix){{{KILN_BIND_VIEW, index}, view->type, view->offset, rows.count * width}, suits ? stride : 0};
}

static bool only_adds_bias(const kiln_step *step) {
    const kiln_instruction *code = step->instructions;
    if (step->instruction_count != 3 || step->input_count != BIAS + 1 || !(step->constant_inputs >> BIAS & 1))
        return false;
    for (int i = 0; i < ROW_AXES; i++)
        if (step->inputs[BIAS].shape[i] > 1 && step->inputs[BIAS].stride[i]) return false;
    return code[2].op == KILN_OP_ADD && code[2].arguments[0] != code[2].arguments[1] &&
           ((code[0].op == KILN_OP_RESULT && code[1].op == KILN_OP_LOAD) ||
            (code[0].op == KILN_OP_LOAD && code[1].op == KILN_OP_RESULT));
}

static void fill_bias(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                      void *packed) {
    const kiln_view *bias = &step->inputs[BIAS];
    (void)part;
    for (int64_t i = 0; i < bias->shape[ROW_AXES]; i++)
        kiln_store_double(packed, layout[0], i, kiln_load_double(blocks[BIAS], bias->type, kiln_view_locate(bias, i)));
}

/* Binds it under `name`, and adds its kiln_library_matrix to `words`. */
static void bind_matrix(kiln_gpu_writer *w, const char *name, matrix m, int64_t **words) {
    const int64_t fields[] = {w->builder.binding_count, m.array.offset, m.array.type, m.row_stride};
    if (m.array.type) kiln_gpu_bind_array(w, name, m.array, 1, false);
    for (size_t i = 0; i < KILN_COUNT(fields); i++) *(*words)++ = fields[i];
}

static void launch_epilogue(kiln_gpu_writer *w, const matrix *partials, int64_t rows, int64_t columns) {
    static const char *const names[] = {"rows", "columns", "row_step", "column_step", "parts"};
    const int64_t values[] = {rows, columns, 0, 0, 1};
    kiln_gpu_bind_array(w, "partials", partials->array, 4, false);
    kiln_gpu_add_epilogue(w, ROW_AXES, 4);
    for (size_t i = 0; i < KILN_COUNT(names); i++) kiln_gpu_int(w, values[i], "%s", names[i]);
    kiln_gpu_launch(w, kiln_source_split_k, partials->array.count / 4,
                    (kiln_gpu_work){.arithmetic = 60, .accesses = 3});
}

static void write_library(kiln_gpu_writer *w) {
    const kiln_step *step = w->step;
    const kiln_type type = w->views[0].type;
    const int64_t k_size = w->views[0].shape[ROW_AXES], columns = w->views[1].shape[ROW_AXES];
    if (!kiln_gpu_require(w, w->device->features & KILN_FEATURE_LIBRARY_PRODUCT && kiln_gpu_is_single(type) && k_size))
        return;
    const kiln_gpu_panels panels =
        kiln_gpu_make_panels(w, (kiln_gpu_packing){.width = kiln_round_up(columns, KILN_CUDA_CHUNK)});
    const matrix x = as_matrix(w, 0);
    const int64_t rows = x.array.count / k_size, pitch = kiln_round_up(columns, 4);
    if (!kiln_gpu_require(w, x.row_stride && panels.batches == 1 && panels.array.type == type)) return;

    matrix y = as_matrix(w, w->output), bias = {0};
    const bool direct = y.row_stride && (!step->instruction_count || only_adds_bias(step));
    if (!direct) y = (matrix){kiln_gpu_scratch(w, KILN_F32, rows * pitch), pitch};
    if (direct && step->instruction_count)
        bias.array = kiln_gpu_pack(w, type, columns, (kiln_pack){1U << BIAS, .parts = 1, fill_bias, {(int32_t)type}});

    int64_t words[sizeof(kiln_library_product) / sizeof(int32_t)] = {rows, columns, k_size}, *next = words + 3;
    bind_matrix(w, "x", x, &next);
    bind_matrix(w, "weights", (matrix){panels.array, panels.width}, &next);
    bind_matrix(w, "bias", bias, &next);
    bind_matrix(w, "y", y, &next);
    const double bytes = w->builder.bytes; /* of which the workspace is no part */
    bind_matrix(w, "workspace", (matrix){kiln_gpu_scratch(w, KILN_F32, WORKSPACE_FLOATS), WORKSPACE_FLOATS}, &next);
    w->builder.bytes = bytes;
    KILN_GPU_EMIT(w, macros, KILN_LIBRARY_PRODUCT_PRAGMA " %d\n", w->builder.word_count);
    for (size_t i = 0; i < KILN_COUNT(words); i++) kiln_cuda_add_word(w, words[i]);

    /* Priced as tiles of 64 x 64, which run near the device's peak. */
    const double gain = type == KILN_F16 ? 1.5 * w->hardware.matrix_gain : 1, accumulators = 64 * 64 / 128.0;
    kiln_gpu_launch_groups(w, "", kiln_ceil_div(rows, 64) * kiln_ceil_div(columns, 64), 128,
                           (kiln_gpu_work){.arithmetic = accumulators * (double)k_size / gain,
                                           .accesses = (double)k_size / 16,
                                           .iterations = 4});
    if (!direct) launch_epilogue(w, &y, rows, columns);
}

KILN_GPU_FAST(matmul_cublas, KILN_MATMUL, write_library, only_variant);
