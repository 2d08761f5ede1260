#include "kernels/cpu/quantized/requantize.h"

#include "base/math.h"
#include "kernels/cpu/elementwise/readers.h"
#include "kernels/cpu/quantized/lookup_table.h"

#include <math.h>
#include <string.h>

enum { FIRST, SECOND, LAST };

/* The formula so far. Each instruction is folded into the open kiln_affine, and rounding opens the next. */
typedef struct match {
    const kiln_step *step;
    const kiln_expression *whole;
    int value; /* the instruction that the formula stands for */
    int open;
    kiln_affine affines[LAST + 1];
    kiln_requantizer plan;
} match;

static const kiln_affine identity = {1, 0, -INFINITY, INFINITY};

static bool is_clamped(const kiln_affine *affine) { return affine->low != -INFINITY || affine->high != INFINITY; }
static bool is_integer(float x) { return fabsf(x) < 0x1p22F && (float)(int32_t)x == x; }

static void clamp_affine(kiln_affine *affine, float low, float high) {
    affine->low = affine->low < low ? low : affine->low > high ? high : affine->low;
    affine->high = affine->high < low ? low : affine->high > high ? high : affine->high;
}

/* Whether the value is the source plus integers. */
static bool is_untouched(const match *c) {
    const kiln_affine *affine = &c->affines[FIRST];
    const kiln_operand *const *terms = c->plan.terms;
    return c->open == FIRST && affine->gain == 1 && affine->shift == 0 && !is_clamped(affine) &&
           !terms[KILN_TERM_SCALES] && !terms[KILN_TERM_BIASES] && !terms[KILN_TERM_GAIN] &&
           !terms[KILN_TERM_DIVISOR] && c->plan.formula.divisor == 1;
}

/* Whether the value is what the affine function before has rounded, plus an integer. */
static bool is_whole(const match *c) {
    const kiln_affine *affine = &c->affines[c->open];
    return c->open != FIRST && affine[-1].rounds && affine->gain == 1 && is_integer(affine->shift) &&
           (c->open == LAST || !c->plan.terms[KILN_TERM_ADDEND]) &&
           (c->plan.terms[KILN_TERM_ZERO] || !is_clamped(affine));
}

/* Whether a cast to `type` changes nothing. */
static bool fits(const match *c, kiln_type type) {
    if (!kiln_is_quantized(type) || !is_whole(c)) return false;
    const kiln_affine *affine = &c->affines[c->open], *bounds = c->plan.terms[KILN_TERM_ZERO] ? affine : affine - 1;
    const float lowest = (type == KILN_I8 ? INT8_MIN : 0) - affine->shift;
    return bounds->low >= lowest && bounds->high <= lowest + UINT8_MAX;
}

/* ---- Instructions with a constant ---- */

static bool scale(match *c, double gain) {
    kiln_affine *affine = &c->affines[c->open];
    kiln_requantization *q = &c->plan.formula;
    if (!(gain > 0x1p-60 && gain < 0x1p60)) return false;
    float *const numbers[] = {&affine->gain, &affine->shift, &affine->low, &affine->high,
                              c->open == FIRST    ? &q->bias_gain
                              : c->open == SECOND ? &q->addend_gain
                                                  : NULL};
    for (size_t i = 0; i < KILN_COUNT(numbers) && numbers[i]; i++) *numbers[i] = (float)(*numbers[i] * gain);
    return isnormal(affine->gain);
}

static bool shift(match *c, float amount) {
    kiln_affine *affine = &c->affines[c->open];
    if (is_untouched(c) && kiln_is_quantized(c->plan.formula.in_type) && is_integer(amount))
        c->plan.formula.offset += (int32_t)amount;
    else
        affine->shift += amount, affine->low += amount, affine->high += amount;
    return isfinite(amount);
}

static bool clamp(match *c, float low, float high, float bound) {
    kiln_affine *affine = &c->affines[c->open];
    if (is_whole(c) && is_integer(bound) && !c->plan.terms[KILN_TERM_ZERO])
        clamp_affine(affine - 1, low - affine->shift, high - affine->shift);
    else if (c->plan.terms[KILN_TERM_ZERO] ? is_integer(bound) : c->open != LAST && !isnan(bound))
        clamp_affine(affine, low, high);
    else
        return false;
    return true;
}

static bool apply_constant(match *c, const kiln_instruction *reader, double number) {
    const bool is_real = reader->type == KILN_F32, on_left = reader->arguments[0] == c->value;
    const bool from_floats = c->plan.formula.in_type == KILN_F32;
    if (reader->op == KILN_OP_MAX || reader->op == KILN_OP_MIN) {
        const bool lower = reader->op == KILN_OP_MAX;
        return (is_real || is_whole(c)) &&
               clamp(c, lower ? (float)number : -INFINITY, lower ? INFINITY : (float)number, (float)number);
    }
    if (reader->op == KILN_OP_DIV && !from_floats && is_untouched(c)) return false; /* its result may be exact */
    /* A quantiser's own division is kept, so that ties round as they do in other runtimes. */
    if (reader->op == KILN_OP_DIV && on_left && is_real && c->open == FIRST && c->plan.formula.divisor == 1 &&
        (from_floats ? is_untouched(c) : number > 0 && isnormal((float)number))) {
        const float gain = c->affines[FIRST].gain;
        if (!from_floats && !scale(c, 1 / number)) return false;
        c->affines[FIRST].gain = gain;
        c->plan.formula.divisor = (float)number;
        return true;
    }
    if (c->plan.terms[KILN_TERM_ZERO] || (from_floats && c->open == FIRST)) return false;
    if (!is_real) {
        if (reader->op != KILN_OP_ADD || !is_untouched(c) || c->plan.formula.offset) return false;
        c->plan.formula.offset = (int32_t)number;
        return c->plan.formula.in_type == KILN_I32;
    }
    switch (reader->op) {
    case KILN_OP_ADD: return shift(c, (float)number);
    case KILN_OP_SUB: return on_left && shift(c, (float)-number);
    case KILN_OP_MUL: return scale(c, number);
    case KILN_OP_DIV: return on_left && number != 0 && scale(c, 1 / number);
    default: return false;
    }
}

/* ---- Instructions with an input ---- */

typedef enum extent { OTHER, SINGLE, COLUMNS, MATRIX, STRIDED } extent;

/* The operand of an instruction, if that is a load. */
static extent loaded(const match *c, const kiln_instruction *load, const kiln_operand **out) {
    if (load->op != KILN_OP_LOAD) return OTHER;
    const kiln_view *view = &c->step->inputs[load->arguments[0]];
    *out = kiln_operand_of(c->whole, load->arguments[0]);
    if (view->type != load->type) return OTHER;
    if (kiln_view_end(view) - kiln_view_begin(view) == 1) return SINGLE;
    if (!kiln_is_matrix(c->whole, *out)) return c->whole->row_rank == 1 && !(*out)->columns ? STRIDED : OTHER;
    return (*out)->row_strides[c->whole->row_rank - 1] ? MATRIX : COLUMNS;
}

static bool take_term(match *c, enum kiln_term term, const kiln_operand *operand) {
    if (c->plan.terms[term]) return false;
    c->plan.terms[term] = operand;
    return true;
}

/* If `*value` is `op` of something and a constant, moves to that something and gives the constant. */
static double peel(const match *c, const kiln_instruction **value, kiln_scalar_op op, double otherwise) {
    const kiln_instruction *all = c->step->instructions, *at = *value;
    if (at->op != op || at->type != KILN_F32 || all[at->arguments[1]].op != KILN_OP_CONSTANT) return otherwise;
    *value = &all[at->arguments[0]];
    return all[at->arguments[1]].real;
}

/* Adds floats or dequantised values, or the zero point that a dynamic quantiser chose. */
static bool add_input(match *c, const kiln_instruction *other) {
    const double gain = peel(c, &other, KILN_OP_MUL, 1), zero = peel(c, &other, KILN_OP_SUB, 0);
    const bool converted = other->op == KILN_OP_CAST && other->type == KILN_F32;
    if (converted) other = &c->step->instructions[other->arguments[0]];
    if (converted ? !kiln_is_quantized(other->type) || !is_integer((float)zero) : other->type != KILN_F32 || zero != 0)
        return false;
    const kiln_operand *operand;
    const extent kind = loaded(c, other, &operand);
    if (kind == SINGLE && converted && gain == 1 && zero == 0 && is_whole(c) && c->affines[c->open].shift == 0) {
        c->plan.zero_type = other->type;
        return take_term(c, KILN_TERM_ZERO, operand);
    }
    if (kind != COLUMNS && kind != MATRIX) return false;
    if (c->open == FIRST) c->open = SECOND;
    c->plan.formula.addend_type = other->type;
    c->plan.formula.addend_offset = (int32_t)-zero;
    c->plan.formula.addend_gain = (float)gain;
    return c->open == SECOND && !is_clamped(&c->affines[SECOND]) && c->plan.formula.in_type != KILN_F32 &&
           take_term(c, KILN_TERM_ADDEND, operand);
}

static bool apply_input(match *c, const kiln_instruction *reader, const kiln_instruction *other) {
    const kiln_operand *operand = NULL, *const *terms = c->plan.terms;
    const extent kind = loaded(c, other, &operand);
    const kiln_affine *first = &c->affines[FIRST];
    kiln_requantization *q = &c->plan.formula;
    if (terms[KILN_TERM_ZERO]) return false;
    if (reader->type != KILN_F32)
        return reader->op == KILN_OP_ADD && kind == COLUMNS && other->type == KILN_I32 && q->in_type == KILN_I32 &&
               is_untouched(c) && take_term(c, KILN_TERM_OFFSETS, operand);
    if (q->in_type == KILN_F32 && c->open == FIRST)
        return reader->op == KILN_OP_DIV && reader->arguments[0] == c->value && kind == SINGLE && is_untouched(c) &&
               take_term(c, KILN_TERM_DIVISOR, operand);
    const bool linear = c->open == FIRST && !is_clamped(first) && !terms[KILN_TERM_BIASES];
    if (reader->op == KILN_OP_MUL)
        return linear && first->shift == 0 && (kind == SINGLE || kind == COLUMNS) &&
               take_term(c, kind == SINGLE ? KILN_TERM_GAIN : KILN_TERM_SCALES, operand);
    if (reader->op != KILN_OP_ADD) return false;
    if (!linear || kind != COLUMNS) return add_input(c, other);
    q->bias_gain = 1;
    return take_term(c, KILN_TERM_BIASES, operand);
}

/* ---- Planning ---- */

/* After a failure the match is of no use. */
static bool extend(match *c, const kiln_instruction *reader) {
    if (reader->op == KILN_OP_CAST) return reader->type == KILN_F32 || fits(c, reader->type);
    if (reader->op == KILN_OP_ROUND) {
        if (c->open == LAST || c->plan.terms[KILN_TERM_ZERO]) return false;
        c->affines[c->open++].rounds = true;
        return true;
    }
    if (kiln_scalar_arity(reader->op) != 2 || reader->arguments[0] == reader->arguments[1]) return false;
    const kiln_instruction *other = &c->step->instructions[reader->arguments[reader->arguments[0] == c->value]];
    if (other->op != KILN_OP_CONSTANT) return apply_input(c, reader, other);
    return apply_constant(c, reader, kiln_type_is_float(other->type) ? other->real : (double)other->integer);
}

static int64_t row_stride(const match *c, enum kiln_term term) {
    return c->plan.terms[term] ? c->plan.terms[term]->row_strides[c->whole->row_rank - 1] : 0;
}

/* Completes the formula, if it can end here. */
static bool conclude(match c, kiln_requantizer *out) {
    const kiln_step *step = c.step;
    kiln_requantization *q = &c.plan.formula;
    c.plan.direct = c.value == step->instruction_count - 1 && kiln_is_matrix(c.whole, c.whole->operands);
    q->out_type = step->instructions[c.value].type;
    const bool to_int8 = c.plan.direct && q->out_type == step->output.type && fits(&c, q->out_type);
    if (to_int8 && fabsf(c.affines[c.open].shift) > 2 * UINT8_MAX) return false;
    if (!to_int8 && (q->out_type != KILN_F32 || q->in_type == KILN_F32 || c.plan.terms[KILN_TERM_ZERO])) return false;
    c.plan.direct &= q->out_type == step->output.type;
    q->has_second = c.open == LAST || (c.open == SECOND && !is_whole(&c));
    q->first = c.affines[FIRST];
    q->second = c.affines[SECOND];
    q->last = c.affines[q->has_second ? LAST : SECOND];
    if (c.plan.direct) c.plan.terms[KILN_TERM_OUT] = c.whole->operands;
    q->in_stride = row_stride(&c, KILN_TERM_IN);
    q->addend_stride = row_stride(&c, KILN_TERM_ADDEND);
    q->out_stride = row_stride(&c, KILN_TERM_OUT);
    *out = c.plan;
    return true;
}

/* Follows the one reader of each value from `source` on. Returns the last instruction that `out` stands for, or -1. */
static int follow(const kiln_step *step, int source, kiln_requantizer *out) {
    match c = {step, &out->rest, source, FIRST, {identity, identity, identity}, *out};
    const kiln_instruction *first = &step->instructions[source];
    c.plan.formula = (kiln_requantization){.in_type = first->type, .divisor = 1};
    if (step->primitive == KILN_MAP) {
        const extent kind = loaded(&c, first, &c.plan.terms[KILN_TERM_IN]);
        if (kind < COLUMNS || (!kiln_is_quantized(first->type) && first->type != KILN_F32)) return -1;
    }
    if (source == step->instruction_count - 1 && kiln_is_quantized(first->type)) { /* a copy, for a table to follow */
        const float lowest = first->type == KILN_I8 ? INT8_MIN : 0;
        c.affines[c.open++] = (kiln_affine){1, 0, lowest, lowest + UINT8_MAX, true};
        return conclude(c, out) ? source : -1;
    }
    int concluded = -1;
    for (int reader; (reader = kiln_sole_reader(step, c.value)) >= 0 && extend(&c, &step->instructions[reader]);) {
        c.value = reader;
        if (conclude(c, out)) concluded = reader;
    }
    return concluded;
}

/* Whether the whole expression is a formula, from its result or from one of its loads. Else `out` is unchanged. */
static bool follow_all(const kiln_step *step, kiln_requantizer *out) {
    for (int i = 0; i < step->instruction_count; i++) {
        if (step->instructions[i].op != (step->primitive == KILN_MAP ? KILN_OP_LOAD : KILN_OP_RESULT)) continue;
        kiln_requantizer plan = *out;
        if (follow(step, i, &plan) < 0 || !plan.direct) continue;
        *out = plan;
        return true;
    }
    return false;
}

/* Tries a formula that ends with an 8-bit value, then a table, and after a GEMM perhaps a second formula. */
static kiln_status follow_table(const kiln_step *step, kiln_arena *arena, kiln_requantizer *out, kiln_error *err) {
    for (int from = 0; from < step->instruction_count; from++) {
        const int to = kiln_is_quantized(step->instructions[from].type) ? kiln_lookup_table_end(step, from) : -1;
        kiln_step before = *step;
        before.instruction_count = from + 1;
        before.output.type = step->instructions[from].type;
        kiln_requantizer first = *out, second = *out;
        if (to < 0 || !follow_all(&before, &first)) continue;
        const bool ends = to == step->instruction_count - 1 && kiln_is_quantized(step->output.type);
        if (!ends && (step->primitive == KILN_MAP || follow(step, to, &second) < 0 || !second.direct)) continue;
        uint8_t *entries = kiln_arena_allocate(arena, KILN_INT8, 1);
        if (!entries || (!ends && !(first.then = kiln_arena_copy(arena, &second, 1, sizeof second))))
            return kiln_out_of_memory(err);
        first.formula.table = entries;
        first.by_tile = !ends;
        *out = first;
        return kiln_lookup_table_fill(step, from, to, out->rest.isa, entries, err);
    }
    return KILN_OK;
}

/* For values that are stored in another order, as a model's output is: the formula is planned as if they were not. */
static kiln_status follow_to_tile(const kiln_step *step, kiln_arena *arena, kiln_requantizer *out, kiln_error *err) {
    kiln_requantizer plan = *out;
    plan.rest.operands =
        kiln_arena_copy(arena, out->rest.operands, (size_t)out->rest.operand_count, sizeof(kiln_operand));
    if (!plan.rest.operands) return kiln_out_of_memory(err);
    plan.rest.operands[0] = (kiln_operand){step->input_count, .column_stride = 1};
    if (!follow_all(step, &plan)) return KILN_OK;
    *out = plan;
    out->direct = false;
    out->by_tile = true;
    kiln_step store = *step;
    store.instruction_count = 0;
    return kiln_expression_prepare(&store, plan.rest.columns, plan.rest.isa, arena, &out->rest, err);
}

kiln_status kiln_requantizer_prepare(const kiln_step *step, int64_t columns, const kiln_capabilities *device,
                                     kiln_arena *arena, kiln_requantizer *out, kiln_error *err) {
    *out = (kiln_requantizer){kiln_dot_isa_at(device->architecture)};
    kiln_view inputs[KILN_MAX_INPUTS];
    kiln_step rest = *step;
    rest.inputs = memcpy(inputs, step->inputs, (size_t)step->input_count * sizeof *inputs);
    if (step->operand_count) inputs[0].type = KILN_I32; /* from which the evaluator learns the result's type */
    KILN_TRY(kiln_expression_prepare(&rest, columns, kiln_isa_of(device), arena, &out->rest, err));
    if (!follow_all(step, out)) KILN_TRY(follow_table(step, arena, out, err));
    if (out->direct || step->primitive == KILN_MAP) return KILN_OK;
    if (kiln_is_quantized(step->output.type)) KILN_TRY(follow_to_tile(step, arena, out, err));
    if (out->by_tile) return KILN_OK;
    const int result = kiln_find_result(step), value = result < 0 ? -1 : follow(step, result, out);
    if (value < 0) return KILN_OK;
    kiln_instruction instructions[KILN_MAX_INSTRUCTIONS];
    rest.instructions =
        memcpy(instructions, step->instructions, (size_t)step->instruction_count * sizeof *instructions);
    instructions[value] = (kiln_instruction){KILN_OP_RESULT, KILN_F32};
    inputs[0].type = KILN_F32;
    return kiln_expression_prepare(&rest, columns, kiln_isa_of(device), arena, &out->rest, err);
}

/* ---- Running ---- */

static void *locate(const kiln_requantizer *r, const kiln_cpu_arguments *call, enum kiln_term term, int64_t at) {
    const kiln_operand *operand = r->terms[term];
    return operand ? (char *)call->buffers[operand->binding] + (operand->offset + at) * operand->size : NULL;
}

void kiln_requantizer_locate(const kiln_requantizer *r, const kiln_cpu_arguments *call, kiln_rectangle part,
                             kiln_requantization *q) {
    *q = r->formula;
    const int64_t across = r->terms[KILN_TERM_IN] ? r->terms[KILN_TERM_IN]->column_stride : 0;
    q->in = locate(r, call, KILN_TERM_IN, part.row * q->in_stride + part.column * across);
    q->addend = locate(r, call, KILN_TERM_ADDEND, part.row * q->addend_stride + part.column);
    q->out = locate(r, call, KILN_TERM_OUT, part.row * q->out_stride + part.column);
    q->offsets = locate(r, call, KILN_TERM_OFFSETS, part.column);
    q->scales = locate(r, call, KILN_TERM_SCALES, part.column);
    q->biases = locate(r, call, KILN_TERM_BIASES, part.column);
    if (r->terms[KILN_TERM_GAIN]) q->first.gain *= *(const float *)locate(r, call, KILN_TERM_GAIN, 0);
    if (r->terms[KILN_TERM_DIVISOR]) q->divisor = *(const float *)locate(r, call, KILN_TERM_DIVISOR, 0);
    if (!r->terms[KILN_TERM_ZERO]) return;
    const float zero = (float)kiln_load_int(locate(r, call, KILN_TERM_ZERO, 0), r->zero_type, 0);
    clamp_affine(q->has_second ? &q->second : &q->first, q->last.low - zero, q->last.high - zero);
    q->last.shift = zero;
}

static void run_by_tile(const kiln_requantizer *r, const kiln_cpu_arguments *call, kiln_rectangle part,
                        const int32_t *sums, int64_t stride) {
    enum { ROWS = 64 };
    uint8_t quantized[ROWS * KILN_MAX_PANEL_WIDTH];
    for (int64_t row = 0; row < part.rows; row += ROWS) {
        const kiln_rectangle chunk = {part.row + row, kiln_min(part.rows - row, ROWS), part.column, part.width};
        kiln_requantization q;
        kiln_requantizer_locate(r, call, chunk, &q);
        q.in = sums + row * stride, q.in_stride = stride;
        q.out = quantized, q.out_stride = KILN_MAX_PANEL_WIDTH;
        r->isa->requantize(&q, chunk.rows, chunk.width);
        if (!r->then) {
            kiln_expression_run(&r->rest, call, chunk, quantized, KILN_MAX_PANEL_WIDTH);
            continue;
        }
        kiln_requantizer_locate(r->then, call, chunk, &q);
        q.in = quantized, q.in_stride = KILN_MAX_PANEL_WIDTH;
        r->isa->requantize(&q, chunk.rows, chunk.width);
    }
}

void kiln_requantizer_run(const kiln_requantizer *r, const kiln_cpu_arguments *call, kiln_rectangle part, int32_t *sums,
                          int64_t stride) {
    if (r->by_tile) {
        run_by_tile(r, call, part, sums, stride);
        return;
    }
    if (r->formula.out_type) {
        kiln_requantization q;
        kiln_requantizer_locate(r, call, part, &q);
        q.in = sums;
        q.in_stride = stride;
        if (!r->direct) q.out = sums, q.out_stride = stride;
        r->isa->requantize(&q, part.rows, part.width);
    }
    if (!r->direct) kiln_expression_run(&r->rest, call, part, sums, stride);
}
