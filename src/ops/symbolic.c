#include "ops/symbolic.h"

#include "ops/expression.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LIST = 64 };

typedef const kiln_symint *symint;

void kiln_symbolic_set(kiln_symbolic *symbolic, int value, kiln_symbolic_shape shape) {
    kiln_builder *b = symbolic->env.builder;
    kiln_symbolic_shape *kept = kiln_scratch(b, 1, sizeof *kept);
    *kept = shape;
    if (!kiln_table_put(&symbolic->shapes, kiln_hash_number((uint64_t)value), kept))
        kiln_builder_check(b, kiln_out_of_memory(b->err));
}

const kiln_symbolic_shape *kiln_symbolic_find(const kiln_symbolic *symbolic, int value) {
    return value == KILN_NO_VALUE ? NULL : kiln_table_find(&symbolic->shapes, kiln_hash_number((uint64_t)value));
}

/* ---- Shape arithmetic: the elements of small tensors that are computed from sizes ---- */

static bool holds_sizes(kiln_type type) {
    return type == KILN_I64 || type == KILN_I32 || type == KILN_BOOL || type == KILN_F32;
}

static int64_t block_length(const kiln_builder *b, kiln_view x) {
    return (int64_t)(kiln_block_of(b, x)->bytes / kiln_type_size(x.type));
}

static bool is_short_constant(const kiln_builder *b, kiln_view x) {
    return holds_sizes(x.type) && kiln_is_constant(b, x) && block_length(b, x) <= LONGEST_LIST;
}

/* The element at `position` of x's block. Floats count only where they are whole numbers. */
static symint element_at(kiln_shape_env *env, kiln_view x, int64_t position) {
    kiln_builder *b = env->builder;
    if (!is_short_constant(b, x) || position < 0 || position >= block_length(b, x)) return NULL;
    const kiln_block *block = kiln_block_of(b, x);
    if (block->varies) return block->elements && block->element_type == x.type ? block->elements[position] : NULL;
    const kiln_view one = {.block = x.block, .type = x.type, .offset = position};
    if (x.type != KILN_F32) return kiln_symint_constant(env, kiln_read_int(b, one));
    const double real = kiln_read_double(b, one);
    return real == floor(real) && fabs(real) < 0x1p24 ? kiln_symint_constant(env, (int64_t)real) : NULL;
}

static symint from_truth(kiln_shape_env *env, kiln_truth truth, bool negated) {
    return truth == KILN_UNDECIDED ? NULL : kiln_symint_constant(env, (truth == KILN_TRUE) != negated);
}

/* Integers are divided toward 0, and a float's quotient is followed only if it is whole. */
static symint divide(kiln_shape_env *env, kiln_type type, symint x, symint y) {
    const symint quotient = kiln_symint_divide(env, x, y);
    if (kiln_symint_equal(env, kiln_symint_multiply(env, quotient, y), x) == KILN_TRUE) return quotient;
    return type != KILN_F32 && kiln_symint_at_most(env, kiln_symint_constant(env, 0), x) == KILN_TRUE ? quotient : NULL;
}

static symint apply(kiln_shape_env *env, const kiln_instruction *instruction, symint x, symint y, symint z) {
    const kiln_type type = instruction->type;
    const bool constants = kiln_symint_is_constant(x) && kiln_symint_is_constant(y);
    switch (holds_sizes(type) || type == KILN_U32 ? instruction->op : KILN_OP_COUNT) {
    case KILN_OP_CAST:
        if (type == KILN_BOOL) return from_truth(env, kiln_symint_equal(env, x, kiln_symint_constant(env, 0)), true);
        return type == KILN_I64 || (type != KILN_U32 && x && llabs(kiln_symint_hint(x)) < 1 << 24) ? x : NULL;
    case KILN_OP_FLOOR:
    case KILN_OP_CEIL: return x;
    case KILN_OP_NEG: return kiln_symint_affine(env, x, -1, 0);
    case KILN_OP_ADD: return kiln_symint_add(env, x, y);
    case KILN_OP_SUB: return kiln_symint_subtract(env, x, y);
    case KILN_OP_MUL: return kiln_symint_multiply(env, x, y);
    case KILN_OP_DIV: return divide(env, type, x, y);
    case KILN_OP_REM: return kiln_symint_subtract(env, x, kiln_symint_multiply(env, divide(env, type, x, y), y));
    case KILN_OP_MIN: return kiln_symint_min(env, x, y);
    case KILN_OP_MAX: return kiln_symint_max(env, x, y);
    case KILN_OP_LESS: return from_truth(env, kiln_symint_at_most(env, y, x), true);
    case KILN_OP_LESS_EQUAL: return from_truth(env, kiln_symint_at_most(env, x, y), false);
    case KILN_OP_EQUAL: return from_truth(env, kiln_symint_equal(env, x, y), false);
    case KILN_OP_AND: return constants ? kiln_symint_constant(env, kiln_symint_hint(x) & kiln_symint_hint(y)) : NULL;
    case KILN_OP_OR: return constants ? kiln_symint_constant(env, kiln_symint_hint(x) | kiln_symint_hint(y)) : NULL;
    case KILN_OP_XOR: return constants ? kiln_symint_constant(env, kiln_symint_hint(x) ^ kiln_symint_hint(y)) : NULL;
    case KILN_OP_SELECT:
        if (!kiln_symint_is_constant(x)) return NULL;
        return kiln_symint_hint(x) ? y : z;
    default: return NULL;
    }
}

static symint map_element(kiln_shape_env *env, const kiln_step *step, int64_t index) {
    symint values[KILN_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < step->instruction_count; i++) {
        const kiln_instruction *instruction = &step->instructions[i];
        const uint8_t *at = instruction->arguments;
        if (instruction->op == KILN_OP_LOAD)
            values[i] = element_at(env, step->inputs[at[0]], kiln_view_locate(&step->inputs[at[0]], index));
        else
            values[i] = apply(env, instruction, values[at[0]], values[at[1]], values[at[2]]);
    }
    return values[step->instruction_count - 1];
}

static symint gathered_element(kiln_shape_env *env, const kiln_step *step, int64_t index) {
    const symint chosen = element_at(env, step->inputs[1], kiln_view_locate(&step->inputs[1], index));
    if (!kiln_symint_is_constant(chosen)) return NULL;
    const int64_t given = kiln_symint_hint(chosen), position = given < 0 ? given + step->indexing.limit : given;
    if (position < 0 || position >= step->indexing.limit) return NULL;
    return element_at(env, step->inputs[0], kiln_view_locate(step->inputs, index) + position * step->indexing.stride);
}

static symint reduced_element(kiln_shape_env *env, const kiln_step *step, int64_t index) {
    const int64_t count = kiln_extent(step->inputs[0], step->output.rank, step->inputs[0].rank);
    if ((step->reduction != KILN_PRODUCT && step->reduction != KILN_SUM) || count > LONGEST_LIST) return NULL;
    symint total = kiln_symint_constant(env, step->reduction == KILN_PRODUCT);
    for (int64_t i = index * count; i < (index + 1) * count; i++) {
        const symint next = element_at(env, step->inputs[0], kiln_view_locate(step->inputs, i));
        total = (step->reduction == KILN_SUM ? kiln_symint_add : kiln_symint_multiply)(env, total, next);
    }
    return total;
}

static symint *new_elements(kiln_builder *b, kiln_view x) {
    symint *elements = kiln_scratch(b, block_length(b, x), sizeof(symint));
    kiln_block *block = kiln_block_of(b, x);
    block->varies = true;
    block->element_type = x.type;
    return block->elements = elements;
}

/* Computes the steps from `first` on symbolically, where they are shape arithmetic. */
static void follow_steps(kiln_shape_env *env, size_t first) {
    kiln_builder *b = env->builder;
    for (size_t i = first, end = b->program->steps.count; i < end; i++) {
        const kiln_step step = b->program->steps.items[i];
        if (!kiln_block_of(b, step.output)->varies || !is_short_constant(b, step.output)) continue;
        symint *elements = kiln_block_of(b, step.output)->elements;
        if (!elements) elements = new_elements(b, step.output);
        if (step.primitive != KILN_MAP && step.primitive != KILN_GATHER && step.primitive != KILN_REDUCE) {
            memset(elements, 0, (size_t)block_length(b, step.output) * sizeof(symint));
            continue;
        }
        for (int64_t index = 0; index < kiln_elements(step.output); index++) {
            symint *element = &elements[kiln_view_locate(&step.output, index)];
            if (step.primitive == KILN_MAP) *element = map_element(env, &step, index);
            if (step.primitive == KILN_GATHER) *element = gathered_element(env, &step, index);
            if (step.primitive == KILN_REDUCE) *element = reduced_element(env, &step, index);
        }
    }
}

static const symint *elements_of(kiln_shape_env *env, kiln_view x) {
    if (!is_short_constant(env->builder, x) || kiln_elements(x) > LONGEST_LIST) return NULL;
    symint *elements = kiln_scratch(env->builder, kiln_elements(x), sizeof(symint));
    for (int64_t i = 0; i < kiln_elements(x); i++) elements[i] = element_at(env, x, kiln_view_locate(&x, i));
    return elements;
}

/* If all of x's elements are known, a constant of its own: one that is the same at all sizes then no longer seems to
 * depend on them, and can be folded. Else x. */
static kiln_view detach(kiln_shape_env *env, kiln_view x) {
    kiln_builder *b = env->builder;
    const symint *elements = kiln_block_of(b, x)->varies ? elements_of(env, x) : NULL;
    int64_t values[LONGEST_LIST];
    bool varies = false;
    for (int64_t i = 0; elements && i < kiln_elements(x); i++) {
        if (!elements[i] || (x.type != KILN_I64 && llabs(kiln_symint_hint(elements[i])) >= 1 << 24)) return x;
        kiln_store_int(values, x.type, i, kiln_symint_hint(elements[i]));
        varies |= !kiln_symint_is_constant(elements[i]);
    }
    if (!elements) return x;
    const kiln_view own = kiln_constant(b, x.type, KILN_SHAPE_OF(x), values);
    if (varies) memcpy(new_elements(b, own), elements, (size_t)kiln_elements(x) * sizeof(symint));
    return own;
}

/* ---- A node's inputs ---- */

static const kiln_symbolic_shape *input_shape(const kiln_inference *n, int input) {
    return kiln_has_input(n->b, input) ? kiln_symbolic_find(n->symbolic, n->b->node->inputs[input]) : NULL;
}

symint kiln_input_size(kiln_inference *n, int input, int axis) {
    const kiln_view x = kiln_input(n->b, input);
    const kiln_symbolic_shape *shape = input_shape(n, input);
    if (axis < 0) axis += x.rank;
    if (axis < 0) return kiln_symint_constant(n->env, 1);
    if (axis >= x.rank) return NULL;
    return shape ? shape->sizes[axis] : kiln_symint_constant(n->env, x.shape[axis]);
}

const symint *kiln_input_elements(kiln_inference *n, int input) {
    return input_shape(n, input) ? NULL : elements_of(n->env, kiln_input(n->b, input));
}

bool kiln_input_is_fixed(kiln_inference *n, int input) {
    return !kiln_has_input(n->b, input) ||
           (!input_shape(n, input) && !kiln_block_of(n->b, kiln_input(n->b, input))->varies);
}

/* What the node's inputs, and the outer values that its subgraphs read, have in common. */
typedef struct survey {
    uint32_t open_inputs; /* as in a rule */
    bool ranks_known, all_arrays;
} survey;

static survey survey_inputs(const kiln_inference *n) {
    const kiln_node *node = n->b->node;
    survey found = {.ranks_known = true, .all_arrays = true};
    for (int i = 0; i < node->input_count + node->capture_count; i++) {
        const bool captured = i >= node->input_count;
        const kiln_symbolic_shape *shape =
            kiln_symbolic_find(n->symbolic, captured ? node->captures[i - node->input_count] : node->inputs[i]);
        if (shape) found.open_inputs |= 1U << kiln_min(i, 31);
        if (shape) found.ranks_known &= shape->has_rank;
        if (kiln_has_input(n->b, i)) found.all_arrays &= kiln_input_item(n->b, i).kind == KILN_ARRAY;
    }
    return found;
}

/* ---- Its outputs ---- */

static bool is_op(const kiln_node *node, const char *name) { return !*node->domain && !strcmp(node->op, name); }

/* Shape and Size, where shape arithmetic begins. */
static void give_sizes(kiln_inference *n, kiln_view output) {
    const int rank = kiln_input(n->b, 0).rank;
    symint *elements = new_elements(n->b, output);
    if (is_op(n->b->node, "Size")) {
        *elements = kiln_symint_constant(n->env, 1);
        for (int i = 0; i < rank; i++) *elements = kiln_symint_multiply(n->env, *elements, kiln_input_size(n, 0, i));
        return;
    }
    const int64_t given = kiln_attr_int(n->b, "start", 0),
                  start = kiln_clamp(given < 0 ? given + rank : given, 0, rank);
    for (int i = 0; i < kiln_elements(output); i++) elements[i] = kiln_input_size(n, 0, (int)start + i);
}

/* Without a rule, the rank is the lowering's, unless sizes can decide it. */
static bool keeps_rank(const kiln_node *node, survey inputs) {
    if (is_op(node, "Reshape") || is_op(node, "Expand") || is_op(node, "Unsqueeze")) return !(inputs.open_inputs & 2);
    if (is_op(node, "ConstantOfShape")) return !inputs.open_inputs;
    return !is_op(node, "Squeeze") && !is_op(node, "If") && !is_op(node, "Loop") && strncmp(node->op, "Reduce", 6) != 0;
}

/* The shape of an output, from a rule that may be NULL. False if it is fixed. */
static bool infer_output(kiln_inference *n, const kiln_shape_rule *rule, kiln_view output, kiln_symbolic_shape *shape) {
    n->rank = output.rank;
    for (int i = 0; i < n->rank; i++) n->sizes[i] = kiln_symint_constant(n->env, output.shape[i]);
    if (!rule || !rule->infer(n)) {
        n->symbolic->incomplete = true;
        return output.rank || !shape->has_rank;
    }
    bool varies = false;
    shape->has_rank = true;
    for (int i = 0; i < n->rank; i++) {
        if (n->sizes[i] && kiln_symint_hint(n->sizes[i]) == output.shape[i])
            shape->sizes[i] = kiln_symint_as_size(n->env, n->sizes[i]);
        n->symbolic->incomplete |= !shape->sizes[i];
        varies |= !kiln_symint_is_constant(shape->sizes[i]);
    }
    return varies;
}

/* Marks a constant that depends on sizes. A view of a block that does not, such as a row of a table, is copied. */
static kiln_view mark_varying(kiln_builder *b, kiln_view x, size_t first_block, bool shape_varies) {
    if (!kiln_is_constant(b, x)) return x;
    if ((size_t)x.block < first_block) {
        if (shape_varies) return x;
        const kiln_view source = x;
        x = kiln_new(b, x.type, KILN_SHAPE_OF(x));
        kiln_assign(b, x, source);
    }
    kiln_block_of(b, x)->varies = true;
    return x;
}

static void forget_shape(kiln_symbolic *symbolic, int value) {
    kiln_table_remove(&symbolic->shapes, kiln_hash_number((uint64_t)value)); /* from a loop's earlier iteration */
}

/* Gives an If's outputs the shapes of its branch's, and an Identity's that of its input. */
static void pass_on(kiln_symbolic *symbolic, const kiln_node *node, const int *sources, int count) {
    for (int i = 0; i < count && i < node->output_count; i++) {
        const kiln_symbolic_shape *shape = kiln_symbolic_find(symbolic, sources[i]);
        if (node->outputs[i] == KILN_NO_VALUE) continue;
        if (shape)
            kiln_symbolic_set(symbolic, node->outputs[i], *shape);
        else
            forget_shape(symbolic, node->outputs[i]);
    }
}

void kiln_symbolic_lower(kiln_lowering *lowering) {
    kiln_builder *b = &lowering->builder;
    const kiln_node *node = b->node;
    kiln_inference n = {lowering->symbolic, &lowering->symbolic->env, b};
    const size_t first_step = b->program->steps.count, first_block = b->program->blocks.count;
    const size_t earlier_reads = b->varying_reads;
    kiln_call_lowering(b);
    const bool read_varying = b->varying_reads != earlier_reads;

    if (is_op(node, "Identity")) {
        pass_on(n.symbolic, node, node->inputs, 1);
        return;
    }
    if (is_op(node, "If") && kiln_input_is_fixed(&n, 0)) {
        const char *taken = kiln_read_int(b, kiln_input(b, 0)) ? "then_branch" : "else_branch";
        pass_on(n.symbolic, node, kiln_node_attribute(node, taken)->graph->outputs.items, node->output_count);
        return;
    }
    const survey inputs = survey_inputs(&n);
    const bool fixed = !inputs.open_inputs && !read_varying;
    const kiln_shape_rule *rule = !fixed && inputs.ranks_known && inputs.all_arrays ? kiln_find_shape_rule(node) : NULL;
    if (rule && (inputs.open_inputs & ~rule->open_inputs || (read_varying && !rule->follows_values))) rule = NULL;
    if (fixed && !node->capture_count) follow_steps(n.env, first_step);

    for (; n.output < node->output_count; n.output++) {
        if (!kiln_has_output(b, n.output)) continue;
        const int value = node->outputs[n.output];
        const kiln_item item = kiln_lowering_item(lowering, value);
        kiln_view y = item.array;
        kiln_symbolic_shape shape = {.has_rank = inputs.ranks_known && inputs.all_arrays && keeps_rank(node, inputs)};
        bool varies = !fixed;
        if (item.kind != KILN_ARRAY) {
            n.symbolic->incomplete |= varies;
            shape.has_rank = false;
        } else if (!fixed) {
            varies = infer_output(&n, rule, y, &shape);
            y = mark_varying(b, y, first_block, varies);
            if (rule && (is_op(node, "Shape") || is_op(node, "Size"))) give_sizes(&n, y);
        }
        if (varies)
            kiln_symbolic_set(n.symbolic, value, shape);
        else
            forget_shape(n.symbolic, value);
        if (item.kind == KILN_ARRAY) kiln_output(b, n.output, varies ? y : detach(n.env, y));
    }
}
