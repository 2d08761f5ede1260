/* Failures, blocks, constants and reads. */
#include "ir/builder_state.h"

#include <inttypes.h>
#include <string.h>

static _Noreturn void leave(kiln_builder *b, kiln_status status) {
    kiln_error_at_node(b->err, b->node);
    b->status = status;
    longjmp(b->escape, 1);
}

void kiln_builder_check(kiln_builder *b, kiln_status status) {
    if (status) leave(b, status);
}

void kiln_reject(kiln_builder *b, kiln_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_error_set_v(b->err, status, format, arguments);
    va_end(arguments);
    leave(b, status);
}

static _Noreturn void out_of_memory(kiln_builder *b) { leave(b, kiln_out_of_memory(b->err)); }

void *kiln_scratch(kiln_builder *b, int64_t count, size_t size) {
    if (count < 0) out_of_memory(b);
    kiln_builder_check(b, kiln_program_spend(b->program, (double)count * (double)size, 0, b->err));
    void *memory = kiln_arena_allocate(&b->program->arena, (size_t)count, size);
    if (!memory) out_of_memory(b);
    return memory;
}

static void *scratch_copy(kiln_builder *b, const void *source, int64_t count, size_t size) {
    void *copy = kiln_scratch(b, count, size);
    if (count) memcpy(copy, source, (size_t)count * size);
    return copy;
}

int kiln_axis(kiln_builder *b, int64_t axis, int rank) {
    kiln_require(b, axis >= -rank && axis < rank, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int64_t kiln_size_add(kiln_builder *b, int64_t x, int64_t y) {
    int64_t sum;
    kiln_require(b, kiln_checked_add(x, y, &sum), "the size %" PRId64 " + %" PRId64 " overflows", x, y);
    return sum;
}

int64_t kiln_size_mul(kiln_builder *b, int64_t x, int64_t y) {
    int64_t product;
    kiln_require(b, kiln_checked_mul(x, y, &product), "the size %" PRId64 " * %" PRId64 " overflows", x, y);
    return product;
}

int64_t kiln_extent(kiln_view x, int first, int end) {
    int64_t product = 1;
    for (int i = first; i < end; i++) product *= x.shape[i];
    return product;
}

void kiln_require_shape_limits(kiln_builder *b, kiln_ints shape) {
    int64_t count;
    kiln_builder_check(b, kiln_shape_check(shape.count, shape.at, &count, b->err));
}

void kiln_require_one_type(kiln_builder *b, kiln_view x, kiln_view y) {
    kiln_require(b, x.type == y.type, "the types %s and %s differ", kiln_type_name(x.type), kiln_type_name(y.type));
}

/* A block is constant until a step writes something variable into it. */
kiln_view kiln_new(kiln_builder *b, kiln_type type, kiln_ints shape) {
    kiln_require_shape_limits(b, shape);
    if (!kiln_type_storage(type)) kiln_unsupported(b, "no model can hold the element type %s", kiln_type_name(type));
    kiln_program *program = b->program;
    if (!program->blocks.count && !KILN_APPEND(program->blocks, (kiln_block){0})) out_of_memory(b);
    const kiln_view view = kiln_view_dense((int)program->blocks.count, type, shape.count, shape.at);
    const uint64_t bytes = (uint64_t)kiln_view_count(&view) * kiln_type_size(type);
    if (bytes > PTRDIFF_MAX) out_of_memory(b);
    kiln_builder_check(b, kiln_program_spend(program, sizeof(kiln_block), 0, b->err));
    if (!KILN_APPEND(program->blocks, (kiln_block){.role = KILN_BLOCK_CONSTANT, .bytes = (size_t)bytes}))
        out_of_memory(b);
    return view;
}

kiln_view kiln_new_ordered(kiln_builder *b, kiln_type type, kiln_ints shape, const int *order) {
    kiln_view view = kiln_new(b, type, shape);
    int64_t stride = 1;
    for (int i = view.rank - 1; i >= 0; i--) {
        view.stride[order[i]] = stride;
        stride *= kiln_max(view.shape[order[i]], 1);
    }
    return view;
}

kiln_view kiln_new_like(kiln_builder *b, kiln_type type, kiln_ints shape, kiln_view pattern) {
    /* An axis whose stride says nothing stays just outside the one that follows it. */
    for (int i = pattern.rank - 1; i >= 0; i--)
        if (pattern.shape[i] == 1 || !pattern.stride[i])
            pattern.stride[i] = i == 0 ? INT64_MAX : i + 1 < pattern.rank ? pattern.stride[i + 1] : 1;
    int order[KILN_MAX_RANK];
    kiln_view_memory_order(&pattern, order);
    return kiln_new_ordered(b, type, shape, order);
}

/* An empty input's other axes may have any length, and a kernel would walk along them to find nothing. */
static void shorten_empty_input(kiln_step *step) {
    kiln_view *in = step->inputs;
    if (step->primitive == KILN_REDUCE && !kiln_view_count(in))
        for (int i = step->output.rank; i < in->rank; i++) in->shape[i] = kiln_min(in->shape[i], 1);
    if (step->primitive == KILN_CONV && !kiln_view_count(&in[1]))
        for (size_t i = 0; i < KILN_COUNT(step->conv.taps.size); i++) in[1].shape[1 + i] = step->conv.taps.size[i] = 1;
}

void kiln_emit(kiln_builder *b, kiln_step step) {
    kiln_program *program = b->program;
    if (!kiln_view_count(&step.output)) return;
    if (program->steps.count >= KILN_MAX_STEPS) kiln_unsupported(b, "the plan has over %d steps", KILN_MAX_STEPS);
    step.node = b->node;
    step.input_count = (int)kiln_max(step.input_count, step.operand_count);
    step.inputs = scratch_copy(b, step.inputs, step.input_count, sizeof *step.inputs);
    step.instructions = scratch_copy(b, step.instructions, step.instruction_count, sizeof *step.instructions);
    step.output.type = kiln_type_storage(step.output.type);
    shorten_empty_input(&step);

    kiln_block *block = kiln_block_of(b, step.output);
    for (int i = 0; i < step.input_count; i++) {
        step.inputs[i].type = kiln_type_storage(step.inputs[i].type);
        block->varies |= kiln_block_of(b, step.inputs[i])->varies;
        if (block->role != KILN_BLOCK_CONSTANT) continue;
        if (!kiln_is_constant(b, step.inputs[i])) block->role = KILN_BLOCK_TEMPORARY;
        kiln_hash_add(&block->identity, &kiln_block_of(b, step.inputs[i])->identity, sizeof(kiln_hash));
    }
    if (block->role == KILN_BLOCK_CONSTANT) kiln_step_hash(&block->identity, &step);
    block->writers = scratch_copy(b, &(kiln_writer){program->steps.count, block->writers}, 1, sizeof(kiln_writer));
    if (!KILN_APPEND(program->steps, step)) out_of_memory(b);
}

/* `data` lasts as long as the program. */
static kiln_view adopt_constant(kiln_builder *b, kiln_type type, kiln_ints shape, const void *data) {
    const kiln_view view = kiln_new(b, type, shape);
    kiln_block *block = kiln_block_of(b, view);
    block->data = data;
    block->element_type = type;
    /* Equal pointers may stand for other strings in a later plan. */
    block->identity = type == KILN_STRING ? kiln_hash_unique() : kiln_hash_bytes(data, block->bytes);
    return view;
}

kiln_view kiln_constant(kiln_builder *b, kiln_type type, kiln_ints shape, const void *data) {
    int64_t count = 0;
    kiln_builder_check(b, kiln_shape_check(shape.count, shape.at, &count, b->err));
    return adopt_constant(b, type, shape, scratch_copy(b, data, count, kiln_type_size(type)));
}

kiln_view kiln_constant_tensor(kiln_builder *b, kiln_tensor *tensor) {
    const kiln_view view = kiln_new(b, tensor->type, KILN_SHAPE_OF(*tensor));
    kiln_block *block = kiln_block_of(b, view);
    block->holder = kiln_tensor_retain(tensor);
    block->data = tensor->data;
    block->identity = tensor->identity;
    return view;
}

static void require_number(kiln_builder *b, kiln_type type) {
    kiln_require(b, kiln_type_is_plain(type), "expected numbers, not %s", kiln_type_name(type));
}

kiln_view kiln_scalar(kiln_builder *b, kiln_type type, double value) {
    require_number(b, type);
    void *data = kiln_scratch(b, 1, sizeof value);
    kiln_store_double(data, type, 0, value);
    return adopt_constant(b, type, KILN_NO_INTS, data);
}

kiln_view kiln_scalar_int(kiln_builder *b, kiln_type type, int64_t value) {
    require_number(b, type);
    void *data = kiln_scratch(b, 1, sizeof value);
    kiln_store_int(data, type, 0, value);
    return adopt_constant(b, type, KILN_NO_INTS, data);
}

kiln_view kiln_iota(kiln_builder *b, kiln_type type, int64_t count) {
    require_number(b, type);
    kiln_require_shape_limits(b, KILN_INTS(count));
    void *data = kiln_scratch(b, count, kiln_type_size(type));
    for (int64_t i = 0; i < count; i++) kiln_store_int(data, type, i, i);
    const kiln_view view = adopt_constant(b, type, KILN_INTS(count), data);
    kiln_block_of(b, view)->counts = true;
    return view;
}

bool kiln_is_constant(const kiln_builder *b, kiln_view x) { return kiln_block_of(b, x)->role == KILN_BLOCK_CONSTANT; }

bool kiln_is_settled(const kiln_builder *b, kiln_view x) {
    return kiln_is_constant(b, x) && !kiln_block_of(b, x)->varies;
}

bool kiln_is_overwritten(const kiln_builder *b, kiln_view x) { return x.block && kiln_block_of(b, x)->overwritten; }

/* Any number of elements may be one long string, which its reader will go through, or copy, for each. */
static void spend_on_strings(kiln_builder *b, const char *const *strings, int64_t count) {
    enum { BATCH_BYTES = 1 << 16 };
    for (int64_t i = 0; i < count;) {
        size_t bytes = 0;
        while (i < count && bytes < BATCH_BYTES) bytes += strlen(strings[i++]);
        kiln_builder_check(b, kiln_program_spend(b->program, (double)bytes, 0, b->err));
    }
}

const void *kiln_read(kiln_builder *b, kiln_view x) {
    kiln_require(b, x.block, "an input is missing");
    b->varying_reads += kiln_block_of(b, x)->varies;
    if (!kiln_view_count(&x)) return kiln_scratch(b, 1, sizeof(double));
    kiln_builder_check(b, kiln_program_spend(b->program, 0, (double)kiln_view_count(&x), b->err));
    x = kiln_dense(b, x);
    if (!kiln_block_of(b, x)->data) b->evaluate(b, x.block);
    const char *data = (const char *)kiln_block_of(b, x)->data + x.offset * (int64_t)kiln_type_size(x.type);
    if (x.type == KILN_STRING) spend_on_strings(b, (const char *const *)data, kiln_view_count(&x));
    return kiln_is_aligned(data, x.type) ? data : scratch_copy(b, data, kiln_view_count(&x), kiln_type_size(x.type));
}

static const void *read_as(kiln_builder *b, kiln_view x, kiln_type type) {
    const void *data = kiln_read(b, x);
    require_number(b, x.type);
    if (x.type == type) return data;
    void *converted = kiln_scratch(b, kiln_view_count(&x), kiln_type_size(type));
    kiln_convert(data, x.type, converted, type, (size_t)kiln_view_count(&x));
    return converted;
}

kiln_ints kiln_read_ints(kiln_builder *b, kiln_view x) {
    if (kiln_view_count(&x) > INT32_MAX) kiln_unsupported(b, "a list has over 2^31 numbers");
    return (kiln_ints){(int)kiln_view_count(&x), read_as(b, x, KILN_I64)};
}

const double *kiln_read_doubles(kiln_builder *b, kiln_view x) { return read_as(b, x, KILN_F64); }

static kiln_view single(kiln_builder *b, kiln_view x) {
    kiln_require(b, kiln_view_count(&x) == 1, "expected one value, not shape %s",
                 kiln_shape_text(x.rank, x.shape).text);
    return x;
}

int64_t kiln_read_int(kiln_builder *b, kiln_view x) { return kiln_read_ints(b, single(b, x)).at[0]; }

double kiln_read_double(kiln_builder *b, kiln_view x) { return kiln_read_doubles(b, single(b, x))[0]; }
