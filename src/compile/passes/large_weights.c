/* A language model's embedding table may be larger than a kernel can reach: Vulkan promises only 128 MiB. Matmuls with
 * such weights, and lookups in them, are done a part at a time. Parts share the memory of the whole. */
#include "compile/passes/passes.h"
#include "ir/builder_state.h"

#include <stdlib.h>

/* An axis of a constant, to be cut into parts of `each` positions. */
typedef struct cut {
    kiln_view rest; /* the elements at position 0 */
    int64_t size, stride, each;
} cut;

/* False if the constant is small enough, or cannot be made so along this axis. */
static bool plan_cut(const kiln_builder *b, uint64_t limit, cut *c) {
    if (!kiln_is_constant(b, c->rest) || c->stride <= 0) return false;
    /* Packed weights are padded, so some room is left. */
    const int64_t room = (int64_t)(limit / 8 * 7 / kiln_type_size(c->rest.type));
    const int64_t end = kiln_view_end(&c->rest), span = end - kiln_view_begin(&c->rest);
    if (end + (c->size - 1) * c->stride <= room || span > room) return false;
    c->each = kiln_ceil_div(c->size, kiln_ceil_div(c->size, (room - span) / c->stride + 1));
    return true;
}

/* `rest` at position `first`, in a block of its own that reaches over `count` positions. */
static kiln_view part_of(kiln_builder *b, const cut *c, int64_t first, int64_t count) {
    const int64_t begin = kiln_view_begin(&c->rest), start = begin + first * c->stride;
    const int64_t length = kiln_view_end(&c->rest) - begin + (count - 1) * c->stride;
    const size_t size = kiln_type_size(c->rest.type);
    kiln_view part = c->rest;
    part.block = kiln_program_add_window(b->program, part.block, (size_t)start * size, (size_t)length * size);
    kiln_builder_check(b, part.block ? KILN_OK : kiln_out_of_memory(b->err));
    part.offset -= begin;
    return part;
}

/* Cuts the weights along the axis that is outermost in memory: parts of the columns are joined, of the rows summed. */
static bool divide_matmul(kiln_builder *b, const kiln_step *step, uint64_t limit) {
    enum { ROWS = 2, COLUMNS = 3 };
    const kiln_view x = step->inputs[0], weights = step->inputs[1];
    const int axis = weights.stride[COLUMNS] > weights.stride[ROWS] ? COLUMNS : ROWS;
    if (!weights.shape[ROWS]) return false;
    cut c = {kiln_slice(b, weights, axis, 0, 1), weights.shape[axis], weights.stride[axis]};
    if (!plan_cut(b, limit, &c)) return false;
    kiln_view sum = {0};
    for (int64_t first = 0; first < c.size; first += c.each) {
        const int64_t count = kiln_min(c.each, c.size - first);
        kiln_view part = part_of(b, &c, first, count);
        part.shape[axis] = count;
        const kiln_view y = kiln_matmul(b, axis == ROWS ? kiln_slice(b, x, COLUMNS, first, count) : x, part);
        if (axis == COLUMNS)
            kiln_assign(b, kiln_slice(b, step->output, COLUMNS, first, count), y);
        else
            sum = first ? kiln_add(b, sum, y) : y;
    }
    if (axis == ROWS) kiln_assign(b, step->output, sum);
    return true;
}

static bool divide_lookup(kiln_builder *b, const kiln_step *step, uint64_t limit) {
    cut c = {step->inputs[0], step->indexing.limit, step->indexing.stride};
    kiln_view indices = step->inputs[1], result = {0};
    if (kiln_is_constant(b, indices) || c.size > INT32_MAX || !plan_cut(b, limit, &c)) return false;
    for (int i = 0; i < indices.rank; i++)
        if (!indices.stride[i]) indices.shape[i] = 1;
    /* An index that is out of range stays so, for the first part or the last to report. */
    const kiln_view wrapped = kiln_binary_scalar(b, KILN_OP_ADD, indices, (double)c.size);
    const kiln_view counts_back =
        kiln_binary(b, KILN_OP_AND, kiln_binary_scalar(b, KILN_OP_LESS, indices, 0),
                    kiln_binary(b, KILN_OP_LESS_EQUAL, kiln_scalar(b, indices.type, 0), wrapped));
    indices = kiln_select(b, counts_back, wrapped, indices);
    for (int64_t first = 0; first < c.size; first += c.each) {
        const int64_t count = kiln_min(c.each, c.size - first);
        kiln_view within = kiln_binary_scalar(b, KILN_OP_SUB, indices, (double)first);
        if (first) within = kiln_binary_scalar(b, KILN_OP_MAX, within, 0);
        if (first + count < c.size) within = kiln_binary_scalar(b, KILN_OP_MIN, within, (double)count - 1);
        kiln_view inputs[] = {part_of(b, &c, first, count), kiln_broadcast(b, within, KILN_SHAPE_OF(c.rest))};
        const kiln_view found = kiln_new_like(b, c.rest.type, KILN_SHAPE_OF(c.rest), step->output);
        kiln_emit(b, (kiln_step){KILN_GATHER, 2, .inputs = inputs, .output = found, .indexing = {c.stride, count}});
        result =
            first ? kiln_select(b, kiln_binary_scalar(b, KILN_OP_LESS, indices, (double)first), result, found) : found;
    }
    kiln_assign(b, step->output, result);
    return true;
}

static kiln_status rebuild(kiln_builder *b, const kiln_step *steps, size_t count, uint64_t limit) {
    if (setjmp(b->escape)) return b->status;
    for (size_t i = 0; i < count; i++) {
        const kiln_step *step = &steps[i];
        b->node = step->node;
        const bool divided = (step->primitive == KILN_MATMUL && divide_matmul(b, step, limit)) ||
                             (step->primitive == KILN_GATHER && divide_lookup(b, step, limit));
        if (!divided && !KILN_APPEND(b->program->steps, *step)) return kiln_out_of_memory(b->err);
    }
    return KILN_OK;
}

kiln_status kiln_divide_large_weights(kiln_program *program, const kiln_target *target, kiln_error *err) {
    if (target->device->language == KILN_LANGUAGE_HOST) return KILN_OK;
    size_t count;
    kiln_step *steps = kiln_program_take_steps(program, &count);
    const kiln_status status =
        rebuild(&(kiln_builder){program, .err = err}, steps, count, target->device->info.max_tensor_bytes);
    free(steps);
    return status;
}
