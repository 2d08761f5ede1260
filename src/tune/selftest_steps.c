#include "tune/selftest_steps.h"

#include "base/math.h"

/* The dense view of a new block. */
static kiln_view *add_input(kiln_step *step, kiln_type type, int rank, const int64_t *shape, bool constant) {
    const int index = step->input_count++;
    step->constant_inputs |= (uint32_t)constant << index;
    step->inputs[index] = kiln_view_dense(index + 2, type, rank, shape);
    return &step->inputs[index];
}

static void set_output(kiln_step *step, kiln_type type, int rank, const int64_t *shape) {
    step->operand_count = step->primitive == KILN_MAP ? 0 : step->input_count;
    step->output = kiln_view_dense(1, type, rank, shape);
}

static uint8_t emit(kiln_step *step, kiln_instruction instruction) {
    instruction.type = KILN_F32;
    step->instructions[step->instruction_count] = instruction;
    return (uint8_t)step->instruction_count++;
}

/* Loads a constant with a value for each position of the output's last axis. */
static uint8_t load_per_channel(kiln_step *step) {
    const kiln_view *output = &step->output;
    kiln_view *view = add_input(step, KILN_F32, output->rank, output->shape, true);
    for (int axis = 0; axis + 1 < view->rank; axis++) view->stride[axis] = 0;
    return emit(step, (kiln_instruction){KILN_OP_LOAD, .arguments = {(uint8_t)(step->input_count - 1)}});
}

/* A bias, and with `activated` a PReLU. */
static void add_epilogue(kiln_step *step, bool activated) {
    const uint8_t result = emit(step, (kiln_instruction){KILN_OP_RESULT}), bias = load_per_channel(step);
    const uint8_t sum = emit(step, (kiln_instruction){KILN_OP_ADD, .arguments = {result, bias}});
    if (activated) emit(step, (kiln_instruction){KILN_OP_PRELU, .arguments = {sum, load_per_channel(step)}});
}

static kiln_taps square_taps(int64_t size, int64_t stride) {
    return (kiln_taps){{1, size, size}, {1, stride, stride}, {1, 1, 1}, {0, size / 2, size / 2}};
}

static bool build_conv(kiln_step *step, int index, kiln_type type, bool large) {
    static const struct {
        int64_t inputs, outputs, size, stride, groups;
    } layers[] = {
        {.inputs = 64, .outputs = 64, .size = 3, .stride = 1, .groups = 1},
        {.inputs = 96, .outputs = 32, .size = 3, .stride = 1, .groups = 1},
        {.inputs = 3, .outputs = 64, .size = 3, .stride = 1, .groups = 1},
        {.inputs = 64, .outputs = 136, .size = 1, .stride = 1, .groups = 1},
        {.inputs = 32, .outputs = 48, .size = 3, .stride = 2, .groups = 1},
        {.inputs = 64, .outputs = 64, .size = 3, .stride = 1, .groups = 64},
    };
    if (index >= (int)KILN_COUNT(layers)) return false;
    const int64_t inputs = layers[index].inputs, outputs = layers[index].outputs, size = layers[index].size;
    const int64_t stride = layers[index].stride, height = large ? 720 : 35, width = large ? 1280 : 19;
    step->conv.taps = square_taps(size, stride);
    step->conv.groups = layers[index].groups;
    add_input(step, type, 5, (int64_t[]){1, 1, height, width, inputs}, false);
    add_input(step, KILN_F32, 5, (int64_t[]){outputs, 1, size, size, inputs / step->conv.groups}, true);
    set_output(step, type, 5, (int64_t[]){1, 1, kiln_ceil_div(height, stride), kiln_ceil_div(width, stride), outputs});
    add_epilogue(step, true);
    return true;
}

static bool build_matmul(kiln_step *step, int index, kiln_type type, bool large) {
    static const struct {
        int64_t m, k, n;
    } small[] = {{.m = 197, .k = 136, .n = 264}, {.m = 1, .k = 1032, .n = 136}, {.m = 37, .k = 1032, .n = 72}},
      real[] = {{.m = 6304, .k = 768, .n = 3072}, {.m = 1, .k = 2048, .n = 2048}, {.m = 37, .k = 3072, .n = 768}};
    if (index >= (int)KILN_COUNT(small)) return false;
    const int64_t m = (large ? real : small)[index].m, k = (large ? real : small)[index].k;
    const int64_t n = (large ? real : small)[index].n;
    add_input(step, type, 4, (int64_t[]){1, 1, m, k}, false);
    add_input(step, KILN_F32, 4, (int64_t[]){1, 1, k, n}, true);
    set_output(step, type, 4, (int64_t[]){1, 1, m, n});
    add_epilogue(step, false);
    return true;
}

/* A whole sequence, and then one new token. */
static bool build_attention(kiln_step *step, int index, kiln_type type, bool large) {
    const int64_t batch = large ? 4 : 1, heads = large ? 12 : 2, keys = large ? 1024 : 77, queries = index ? 1 : keys;
    step->attention.scale = 1; /* sharp enough that the weights matter */
    for (int i = 0; i < 3; i++) add_input(step, type, 4, (int64_t[]){batch, heads, i ? keys : queries, 64}, false);
    set_output(step, type, 4, (int64_t[]){batch, heads, queries, 64});
    return index < 2;
}

/* A sum of two tensors, of which the first is then transposed. */
static bool build_map(kiln_step *step, int index, kiln_type type) {
    const int64_t shape[] = {136, 264};
    kiln_view *first = add_input(step, type, 2, shape, false);
    add_input(step, type, 2, shape, false);
    if (index == 1) *first = (kiln_view){first->block, type, 2, .shape = {shape[0], shape[1]}, .stride = {1, shape[0]}};
    set_output(step, type, 2, shape);
    const uint8_t a = emit(step, (kiln_instruction){KILN_OP_LOAD, .arguments = {0}});
    const uint8_t b = emit(step, (kiln_instruction){KILN_OP_LOAD, .arguments = {1}});
    emit(step, (kiln_instruction){KILN_OP_ADD, .arguments = {a, b}});
    return index < 2;
}

/* The primitives that work along a row: on many short rows, and on a few long ones. */
static bool build_rows(kiln_step *step, int index, kiln_type type) {
    const int64_t shape[] = {index ? 3 : 131, index ? 5003 : 200};
    const bool sorts = step->primitive == KILN_SORT;
    add_input(step, type, 2, shape, false);
    set_output(step, sorts ? KILN_I32 : type, step->primitive == KILN_REDUCE ? 1 : 2, shape);
    if (sorts && index == 2) step->output = kiln_view_dense(1, KILN_I32, 2, (int64_t[]){shape[0], 5}); /* top-k */
    if (step->primitive != KILN_NORMALIZE) return index < 2 + sorts;
    step->normalize.kind = index ? KILN_SOFTMAX : KILN_STANDARDIZE;
    step->normalize.epsilon = 1e-5;
    return index < 2;
}

/* Whole rows of a table, or single elements. */
static bool build_indexing(kiln_step *step, int index, kiln_type type) {
    const int64_t shape[] = {index ? 3 : 301, index ? 2003 : 48};
    add_input(step, type, 2, shape, false);
    kiln_view *indices = add_input(step, KILN_I32, 2, shape, false);
    set_output(step, type, 2, shape);
    kiln_view *table = step->primitive == KILN_GATHER ? &step->inputs[0] : &step->output;
    table->stride[index] = 0;
    if (!index) *indices = (kiln_view){indices->block, KILN_I32, 2, .shape = {shape[0], shape[1]}, .stride = {1, 0}};
    step->indexing.stride = index ? 1 : shape[1];
    step->indexing.limit = index ? shape[1] : 100;
    step->indexing.reduction = KILN_REPLACE;
    return index < 2;
}

static bool build_window(kiln_step *step, int index, kiln_type type) {
    step->window.taps = square_taps(3, 2);
    step->window.reduction = KILN_MAXIMUM;
    add_input(step, type, 5, (int64_t[]){1, 1, 35, 19, 24}, false);
    set_output(step, type, 5, (int64_t[]){1, 1, 18, 10, 24});
    return index < 1;
}

static bool build_resample(kiln_step *step, int index, kiln_type type) {
    step->resample.axis = 1;
    add_input(step, type, 3, (int64_t[]){7, 19, 24}, false);
    add_input(step, KILN_I32, 2, (int64_t[]){37, 2}, false);
    add_input(step, KILN_F32, 2, (int64_t[]){37, 2}, false);
    set_output(step, type, 3, (int64_t[]){7, 37, 24});
    return index < 1;
}

bool kiln_selftest_step(kiln_primitive primitive, int index, kiln_type type, bool large, kiln_step_part *out) {
    kiln_step_part_whole(out, &(kiln_step){.primitive = primitive});
    kiln_step *step = &out->step;
    switch (primitive) {
    case KILN_CONV: return build_conv(step, index, type, large);
    case KILN_MATMUL: return build_matmul(step, index, type, large);
    case KILN_ATTENTION: return build_attention(step, index, type, large);
    case KILN_MAP: return build_map(step, index, type);
    case KILN_REDUCE:
    case KILN_NORMALIZE:
    case KILN_SCAN:
    case KILN_SORT: return build_rows(step, index, type);
    case KILN_GATHER:
    case KILN_SCATTER: return build_indexing(step, index, type);
    case KILN_WINDOW: return build_window(step, index, type);
    case KILN_RESAMPLE: return build_resample(step, index, type);
    default: return false;
    }
}
