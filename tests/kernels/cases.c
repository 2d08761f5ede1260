/* Reads the notation of rows.c. */
#include "kernels/cases.h"

#include "base/math.h"
#include "ops/algorithms/packed_matmul.h"
#include "support/testing.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const type_names[] = {
    [KILN_F32] = "f32", [KILN_F64] = "f64", [KILN_F16] = "f16", [KILN_BF16] = "bf16", [KILN_BOOL] = "bool",
    [KILN_I8] = "i8",   [KILN_I16] = "i16", [KILN_I32] = "i32", [KILN_I64] = "i64",   [KILN_U8] = "u8",
    [KILN_U16] = "u16", [KILN_U32] = "u32", [KILN_U64] = "u64"};
static const char *const reduction_names[] = {"sum", "mean", "product", "max", "min", "argmax", "argmin", "replace"};
static const char *const normalization_names[] = {"softmax", "log_softmax", "standardize", "rms"};

#define FIND_NAME(names, word, length) find_name(names, KILN_COUNT(names), word, length)

static int find_name(const char *const *names, size_t count, const char *word, size_t length) {
    for (size_t i = 0; i < count; i++)
        if (names[i] && strlen(names[i]) == length && !strncmp(names[i], word, length)) return (int)i;
    return -1;
}

/* The number after `mark`, or 0. */
static int64_t number_after(const char *text, char mark) {
    const char *found = strchr(text, mark);
    return found ? strtoll(found + 1, NULL, 10) : 0;
}

static void lay_out(kiln_view *view, const char *marks, const char *suffix) {
    const char *order = strchr(suffix, '@');
    int64_t stride = kiln_max(number_after(suffix, '%'), 1), pitch = number_after(suffix, '/');
    view->offset = number_after(suffix, '+');
    for (int place = view->rank - 1; place >= 0; place--) {
        const int axis = order ? order[1 + place] - '0' : place;
        if (marks[axis] == '*') continue;
        view->stride[axis] = marks[axis] == '-' ? -stride : stride;
        if (marks[axis] == '-') view->offset += (view->shape[axis] - 1) * stride;
        stride *= pitch ? pitch : kiln_max(view->shape[axis], 1);
        pitch = 0;
    }
}

static test_values parse_values(kiln_type type, const char *suffix) {
    test_values values = {.low = kiln_type_is_signed(type) ? -100 : 0,
                          .high = type == KILN_BOOL ? 1 : 100,
                          .special = strstr(suffix, ":special"),
                          .whole = strstr(suffix, ":whole"),
                          .nan = strstr(suffix, ":nan"),
                          .masked = strstr(suffix, ":masked"),
                          .bad = strstr(suffix, ":bad"),
                          .shared = strstr(suffix, ":shared")};
    if (kiln_type_is_float(type)) values.low = -(values.high = 1);
    char *range = strchr(suffix, '<');
    if (range) {
        values.low = strtod(range + 1, &range);
        values.high = strtod(range + 1, NULL);
    }
    return values;
}

static void parse_view(char *word, kiln_view *view, test_values *values) {
    char *at = strchr(word, '[');
    const int type = FIND_NAME(type_names, word, (size_t)(at - word));
    assert_in_range(type, 1, KILN_BF16);
    view->type = (kiln_type)type;
    char marks[KILN_MAX_RANK] = {0};
    for (; *at != ']' && at[1] != ']'; view->rank++) {
        if (!isdigit((unsigned char)*++at)) marks[view->rank] = *at++;
        view->shape[view->rank] = strtoll(at, &at, 10);
    }
    lay_out(view, marks, at);
    *values = parse_values(view->type, at);
}

static void broadcast(kiln_view *view, const kiln_view *like) {
    const kiln_view own = *view;
    view->rank = like->rank;
    for (int axis = 0; axis < like->rank; axis++) {
        const int from = axis - (like->rank - own.rank);
        view->shape[axis] = like->shape[axis];
        view->stride[axis] = from >= 0 && own.shape[from] != 1 ? own.stride[from] : 0;
    }
}

/* "2,3" sets the last two of three numbers. */
static bool parse_triple(char *word, const char *name, int64_t *triple) {
    if (strncmp(word, name, strlen(name)) != 0) return false;
    int64_t numbers[3];
    size_t count = 0;
    for (char *at = word + strlen(name) - 1; *at && count < 3;) numbers[count++] = strtoll(at + 1, &at, 10);
    memcpy(triple + 3 - count, numbers, count * sizeof *numbers);
    return true;
}

static bool parse_taps(char *word, kiln_taps *taps) {
    return parse_triple(word, "size=", taps->size) || parse_triple(word, "stride=", taps->stride) ||
           parse_triple(word, "dilation=", taps->dilation) || parse_triple(word, "pad=", taps->pad);
}

static void parse_option(char *word, kiln_step *step) {
    const int reduction = FIND_NAME(reduction_names, word, strlen(word));
    const int64_t number = number_after(word, '=');
    switch (step->primitive) {
    case KILN_NORMALIZE: step->normalize.kind = FIND_NAME(normalization_names, word, strlen(word)); break;
    case KILN_SORT: step->sort.descending = !strcmp(word, "descending"); break;
    case KILN_GATHER:
    case KILN_SCATTER:
        if (reduction >= 0) step->indexing.reduction = reduction;
        if (strstr(word, "stride=")) step->indexing.stride = number;
        if (strstr(word, "limit=")) step->indexing.limit = number;
        break;
    case KILN_WINDOW:
        if (reduction >= 0) step->window.reduction = reduction;
        assert_true(reduction >= 0 || parse_taps(word, &step->window.taps) ||
                    parse_triple(word, "begin=", step->window.count_begin) ||
                    parse_triple(word, "end=", step->window.count_end));
        break;
    case KILN_RESAMPLE: step->resample.axis = (int)number; break;
    case KILN_CONV: assert_true(parse_taps(word, &step->conv.taps)); break;
    case KILN_ATTENTION:
        if (strstr(word, "scale=")) step->attention.scale = strtod(strchr(word, '=') + 1, NULL);
        step->attention.zero_nan_rows |= !strcmp(word, "zero_nan");
        step->attention.mask_selects |= !strcmp(word, "selects");
        break;
    default: assert_true(reduction >= 0); step->reduction = reduction;
    }
}

static void set_defaults(kiln_step *step) {
    const kiln_taps unit = {.size = {1, 1, 1}, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
    const kiln_view *in = step->inputs;
    step->operand_count = step->primitive == KILN_MAP ? 0 : step->input_count;
    if (kiln_primitive_takes_epilogue(step->primitive)) step->operand_count = step->primitive == KILN_NORMALIZE ? 1 : 2;
    for (int i = step->operand_count; i < step->input_count; i++) broadcast(&step->inputs[i], &step->output);
    if (step->primitive == KILN_CALL)
        step->call = (kiln_call_plan){"matmul_packed", kiln_multiply_packed, .builtin = KILN_BUILTIN_MATMUL_PACKED};
    if (step->primitive == KILN_NORMALIZE) step->normalize.epsilon = 1e-5;
    if (step->primitive == KILN_SCATTER) step->indexing.reduction = KILN_REPLACE;
    if (step->primitive == KILN_WINDOW) {
        step->window.taps = unit;
        memcpy(step->window.count_end, &in[0].shape[1], sizeof step->window.count_end);
    }
    if (step->primitive == KILN_CONV) {
        step->conv.taps = unit;
        memcpy(step->conv.taps.size, &in[1].shape[1], sizeof unit.size);
        step->conv.groups = in[1].shape[4] ? in[0].shape[4] / in[1].shape[4] : 1;
    }
}

typedef struct value_stack {
    uint8_t items[KILN_MAX_INSTRUCTIONS];
    int depth;
} value_stack;

static kiln_scalar_op find_function(const char *word) {
    for (int op = KILN_OP_CAST + 1; op < KILN_OP_COUNT; op++)
        if (!strcmp(word, kiln_scalar_name(op))) return op;
    fail_msg("\"%s\" is no function", word);
    return KILN_OP_COUNT;
}

static void parse_instruction(const char *word, kiln_step *step, value_stack *stack) {
    const uint8_t top = stack->depth ? stack->items[stack->depth - 1] : 0;
    if (!strcmp(word, "dup")) {
        stack->items[stack->depth++] = top;
        return;
    }
    const int cast = FIND_NAME(type_names, word, strlen(word));
    kiln_instruction in = {.type = stack->depth ? step->instructions[top].type : step->output.type};
    if (*word == '$') {
        in = (kiln_instruction){KILN_OP_RESULT, kiln_type_compute(step->inputs[0].type)};
    } else if (*word == '#') {
        const uint8_t input = (uint8_t)number_after(word, '#');
        in = (kiln_instruction){KILN_OP_LOAD, step->inputs[input].type, {input}};
    } else if (cast >= 0) {
        in = (kiln_instruction){KILN_OP_CAST, cast};
    } else if (isupper((unsigned char)*word)) {
        in.op = find_function(word);
        if (in.op == KILN_OP_LESS || in.op == KILN_OP_LESS_EQUAL || in.op == KILN_OP_EQUAL) in.type = KILN_BOOL;
    } else if (kiln_type_is_float(in.type)) {
        in = (kiln_instruction){KILN_OP_CONSTANT, in.type, .real = strtod(word, NULL)};
    } else {
        in = (kiln_instruction){KILN_OP_CONSTANT, in.type, .integer = strtoll(word, NULL, 10)};
    }
    const int arity = kiln_scalar_arity(in.op);
    assert_true(arity <= stack->depth && step->instruction_count < KILN_MAX_INSTRUCTIONS);
    stack->depth -= arity;
    memcpy(in.arguments, &stack->items[stack->depth], (size_t)arity);
    stack->items[stack->depth++] = (uint8_t)step->instruction_count;
    step->instructions[step->instruction_count++] = in;
}

static bool apply_form(test_case *test, test_form form) {
    kiln_step *step = &test->step;
    bool changed = form == TEST_AS_WRITTEN || (form == TEST_RUNTIME && step->constant_inputs);
    if (form == TEST_RUNTIME) step->constant_inputs = 0;
    step->multiplication = KILN_MULTIPLY_16_BIT; /* so that every kernel is proposed */
    if (form != TEST_HALF && form != TEST_MIXED) return changed;
    for (int i = 0, floats = 0; i <= step->input_count; i++) {
        kiln_view *view = i < step->input_count ? &step->inputs[i] : &step->output;
        if (test->values[i].special || (form == TEST_MIXED && test->values[i].shared)) return false;
        if (view->type != KILN_F32 || (step->primitive == KILN_RESAMPLE && i == 2)) continue;
        if (form == TEST_MIXED && floats++ % 2 == 0) continue;
        view->type = KILN_F16;
        changed = true;
    }
    return changed;
}

bool test_case_parse(const char *row, test_form form, test_case *out) {
    static const char *const suffixes[] = {"", " (runtime)", " (half)", " (mixed)"};
    char text[1024], *rest = NULL;
    snprintf(text, sizeof text, "%s", row);
    *out = (test_case){.step = {.inputs = out->inputs, .instructions = out->instructions}};
    kiln_step *step = &out->step;

    char *word = strtok_r(text, " ", &rest);
    snprintf(out->name, sizeof out->name, "%.80s%s", word, suffixes[form]);
    word[strcspn(word, "/")] = '\0';
    while (strcmp(word, kiln_primitive_name(step->primitive)) != 0)
        assert_true(++step->primitive < KILN_PRIMITIVE_COUNT);

    while (strcmp(word = strtok_r(NULL, " ", &rest), "->") != 0) {
        const int i = step->input_count++;
        parse_view(word, &step->inputs[i], &out->values[i]);
        step->inputs[i].block = out->values[i].shared ? 1 : 2 + i;
        if (strchr(word, '!')) step->constant_inputs |= 1U << i;
    }
    parse_view(strtok_r(NULL, " ", &rest), &step->output, &out->values[step->input_count]);
    step->output.block = 1;
    set_defaults(step);
    while ((word = strtok_r(NULL, " ", &rest)) && *word != '|') parse_option(word, step);
    value_stack stack = {0};
    while ((word = strtok_r(NULL, " ", &rest))) parse_instruction(word, step, &stack);
    return apply_form(out, form);
}

bool test_case_next(size_t *position, bool for_gpu, test_case *out) {
    while (*position < test_row_count() * TEST_FORM_COUNT) {
        const size_t at = (*position)++;
        const test_form form = at % TEST_FORM_COUNT;
        if ((for_gpu || form < TEST_HALF) && test_case_parse(test_row(at / TEST_FORM_COUNT), form, out)) return true;
    }
    return false;
}
