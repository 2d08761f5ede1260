/* Scalar functions, casts and epilogues as source text. Constants travel as parameters, so none is ever printed. */
#include "kernels/gpu/portable/sources.h"
#include "kernels/gpu/portable/writer.h"

#include <math.h>
#include <stdio.h>

#define EMIT(w, ...) KILN_GPU_EMIT(w, functions, __VA_ARGS__)

static const char *const function_names[KILN_OP_COUNT] = {
#define NAME(name, arguments) [KILN_OP_##name] = #name,
    KILN_SCALAR_FUNCTIONS(NAME)
#undef NAME
};

static const char *native_name(kiln_type compute) {
    static const char *const names[] = {[KILN_F32] = "f32", [KILN_F64] = "f64", [KILN_I32] = "i32",
                                        [KILN_U32] = "u32", [KILN_I64] = "i64", [KILN_U64] = "u64"};
    return names[compute];
}

/* Whether values are held in two words, and computed by wide.kernel. */
static bool is_wide(const kiln_gpu_writer *w, kiln_type type) {
    return (type == KILN_I64 || type == KILN_U64) && !(w->features & KILN_FEATURE_I64);
}

const char *kiln_gpu_type(kiln_gpu_writer *w, kiln_type type) {
    if (!kiln_gpu_require(w, type != KILN_STRING && (type != KILN_F64 || w->features & KILN_FEATURE_F64))) return "";
    return is_wide(w, type) ? "u32x2" : native_name(kiln_type_compute(type));
}

/* GLSL has these only roughly or not at all, and never in f64. */
static bool is_transcendental(kiln_scalar_op op, kiln_type compute) {
    return kiln_type_is_float(compute) &&
           ((op >= KILN_OP_EXP && op <= KILN_OP_SIGMOID) || op == KILN_OP_REM || op == KILN_OP_POW);
}

static void write_formula(kiln_gpu_writer *w, kiln_scalar_op op, kiln_type compute, const char *formula) {
    const char *type = kiln_gpu_type(w, compute), *truth = kiln_gpu_type(w, KILN_BOOL);
    const bool compares = op == KILN_OP_LESS || op == KILN_OP_LESS_EQUAL || op == KILN_OP_EQUAL;
    const int arity = kiln_scalar_arity(op), bits = (int)kiln_type_size(compute) * 8;
    const char *result = compares ? truth : type;

    EMIT(w, "#define T(x) CAST(%s, x)\n#define U(x) CAST(u%d, x)\n#define BITS %d\n", type, bits, bits);
    EMIT(w, "FUNCTION %s %s_%s(%s a", result, function_names[op], native_name(compute),
         op == KILN_OP_SELECT ? truth : type);
    for (int i = 1; i < arity; i++) EMIT(w, ", %s %c", type, 'a' + i);
    EMIT(w, ") { return %s(", compares ? "TRUTH" : "");
    if (is_wide(w, compute) && op != KILN_OP_SELECT) {
        w->builder.uses_wide = true;
        EMIT(w, "wide_%s(%s, a%s)", function_names[op], compute == KILN_I64 ? "true" : "false", arity > 1 ? ", b" : "");
    } else {
        EMIT(w, "%s", formula);
    }
    EMIT(w, "); }\n#undef T\n#undef U\n#undef BITS\n");
}

/* Writes <NAME>_<compute type>, once. */
static void need_function(kiln_gpu_writer *w, kiln_scalar_op op, kiln_type compute) {
    uint32_t *written = &w->builder.functions_written[op];
    const char *formula = kiln_scalar_formula(op, compute);
    if (!kiln_gpu_require(w, formula != NULL) || *written >> compute & 1) return;
    *written |= 1U << compute;
    if (w->device->language == KILN_LANGUAGE_GLSL && is_transcendental(op, compute)) {
        kiln_gpu_require(w, compute == KILN_F32);
        w->builder.uses_math |= op != KILN_OP_EXP && op != KILN_OP_SIGMOID;
        KILN_GPU_EMIT(w, macros, "#define USES_%s\n", function_names[op]);
    }
    write_formula(w, op, compute, formula);
}

void kiln_gpu_function(kiln_gpu_writer *w, const char *name, kiln_scalar_op op, kiln_type type) {
    const kiln_type compute = kiln_type_compute(type);
    need_function(w, op, compute);
    KILN_GPU_EMIT(w, macros, "#define %s %s_%s\n", name, function_names[op], native_name(compute));
}

void kiln_gpu_reduction(kiln_gpu_writer *w, kiln_reduction reduction, kiln_type type) {
    const kiln_type compute = kiln_type_compute(type);
    const int64_t lowest = compute == KILN_I64 ? INT64_MIN : compute == KILN_I32 ? INT32_MIN : 0;
    const struct {
        kiln_scalar_op op;
        double real;
        int64_t integer;
    } rules[] = {[KILN_SUM] = {KILN_OP_ADD, 0, 0},
                 [KILN_MEAN] = {KILN_OP_ADD, 0, 0},
                 [KILN_PRODUCT] = {KILN_OP_MUL, 1, 1},
                 [KILN_MAXIMUM] = {KILN_OP_MAX, -INFINITY, lowest},
                 [KILN_MINIMUM] = {KILN_OP_MIN, INFINITY, ~lowest}};
    kiln_gpu_function(w, "combine", rules[reduction].op, type);
    kiln_gpu_number(w, "identity", type, rules[reduction].real, rules[reduction].integer);
}

void kiln_gpu_add_order(kiln_gpu_writer *w, bool descending, bool nan_first) {
    const kiln_type type = w->views[0].type;
    kiln_gpu_define_type(w, "VALUE", type);
    kiln_gpu_define(w, "FLOATS", kiln_type_is_float(type));
    kiln_gpu_define(w, "DESCENDING", descending);
    kiln_gpu_define(w, "NAN_FIRST", nan_first);
    kiln_gpu_function(w, "less", KILN_OP_LESS, type);
    kiln_gpu_include(w, kiln_source_order);
}

/* Converts v<index> between compute types. */
static void write_conversion(kiln_gpu_writer *w, int index, kiln_type from, kiln_type to) {
    const char *type = kiln_gpu_type(w, to), *is_signed = kiln_type_is_signed(from) ? "true" : "false";
    const bool from_wide = is_wide(w, from), to_wide = is_wide(w, to);
    w->builder.uses_wide |= from_wide != to_wide;
    if (from == to || (from_wide && to_wide))
        EMIT(w, "v%d", index);
    else if (from_wide && kiln_type_is_float(to))
        EMIT(w, "WIDE_TO_%s(%s, v%d)", type, is_signed, index);
    else if (from_wide)
        EMIT(w, "CAST(%s, v%d.x)", type, index);
    else if (to_wide && kiln_type_is_float(from))
        EMIT(w, "WIDE_FROM_FLOAT(v%d)", index);
    else if (to_wide)
        EMIT(w, "wide_from_word(%s, CAST(u32, v%d))", is_signed, index);
    else if (kiln_type_is_float(from) && !kiln_type_is_float(to))
        EMIT(w, "CAST(%s, TRUNCATE(i%s, u%s, v%d))", type, type + 1, type + 1, index);
    else if (kiln_type_compute(from) == KILN_I32 && to == KILN_I64)
        /* Mesa 22.3 miscompiles the comparison of a plainly sign-extended integer with 0. */
        EMIT(w, "CAST(i64, CAST(u32, v%d) ^ 0x80000000u) - CAST(i64, 0x80000000u)", index);
    else
        EMIT(w, "CAST(%s, v%d)", type, index);
}

static void write_cast(kiln_gpu_writer *w, int index, kiln_type from, kiln_type to) {
    static const char *const narrowings[KILN_BF16 + 1] = {
        [KILN_U8] = "WRAP_U8",   [KILN_I8] = "WRAP_I8",       [KILN_U16] = "WRAP_U16",
        [KILN_I16] = "WRAP_I16", [KILN_F16] = "round_to_f16", [KILN_BF16] = "round_to_bf16"};
    if (to == KILN_BOOL && is_wide(w, from)) {
        EMIT(w, "TRUTH((v%d.x | v%d.y) != 0u)", index, index);
    } else if (to == KILN_BOOL) {
        EMIT(w, "TRUTH(v%d != CAST(%s, 0))", index, native_name(from));
    } else if (from == KILN_F64 && (to == KILN_F16 || to == KILN_BF16)) {
        EMIT(w, "%s(ROUND_TO_ODD(v%d))", narrowings[to], index);
    } else {
        EMIT(w, "%s(", narrowings[to] ? narrowings[to] : "");
        write_conversion(w, index, from, kiln_type_compute(to));
        EMIT(w, ")");
    }
}

/* The type of a function's or a cast's last argument, which is the one that it computes in. */
static kiln_type argument_type(const kiln_step *step, const kiln_instruction *instruction) {
    const int last = instruction->arguments[kiln_scalar_arity(instruction->op) - 1];
    return kiln_type_compute(step->instructions[last].type);
}

/* Whether the expression makes an integer of a float after instruction `index`. */
static bool is_rounded_later(const kiln_step *step, int index) {
    for (const kiln_instruction *in = step->instructions + index; in < step->instructions + step->instruction_count;
         in++)
        if (in->op == KILN_OP_FLOOR || in->op == KILN_OP_CEIL || in->op == KILN_OP_ROUND ||
            (in->op == KILN_OP_CAST && !kiln_type_is_float(in->type)))
            return true;
    return false;
}

static void write_instruction(kiln_gpu_writer *w, int index, int staged) {
    const kiln_instruction *instruction = &w->step->instructions[index];
    const uint8_t *arguments = instruction->arguments;
    const kiln_scalar_op op = instruction->op;
    const char *type = kiln_gpu_type(w, instruction->type);
    EMIT(w, "    const %s v%d = ", type, index);
    if (op == KILN_OP_RESULT || (op == KILN_OP_LOAD && arguments[0] == staged)) {
        EMIT(w, "result");
    } else if (op == KILN_OP_LOAD) {
        EMIT(w, "%s", w->names[arguments[0]]);
    } else if (op == KILN_OP_CONSTANT) {
        char name[24];
        (void)snprintf(name, sizeof name, "number%d", index);
        const bool real = kiln_type_is_float(instruction->type);
        kiln_gpu_number(w, name, instruction->type, real ? instruction->real : 0, instruction->integer);
        EMIT(w, "%s", name);
    } else if (op == KILN_OP_CAST) {
        write_cast(w, arguments[0], argument_type(w->step, instruction), instruction->type);
    } else if (op == KILN_OP_DIV && argument_type(w->step, instruction) == KILN_F32 &&
               is_rounded_later(w->step, index)) {
        EMIT(w, "nearest_quotient(v%d, v%d)", arguments[0], arguments[1]);
    } else {
        EMIT(w, "%s_%s(v%d", function_names[op], native_name(argument_type(w->step, instruction)), arguments[0]);
        for (int i = 1; i < kiln_scalar_arity(op); i++) EMIT(w, ", v%d", arguments[i]);
        EMIT(w, ")");
    }
    EMIT(w, ";\n");
}

static bool is_loaded(const kiln_gpu_writer *w, const kiln_gpu_epilogue *epilogue, int view) {
    return view >= w->step->operand_count && view < w->output && view != epilogue->staged;
}

static void write_expression(kiln_gpu_writer *w, const kiln_gpu_epilogue *epilogue) {
    const kiln_step *step = w->step;
    for (int i = 0; i < step->instruction_count; i++) {
        const kiln_instruction *instruction = &step->instructions[i];
        if (instruction->op > KILN_OP_CAST) need_function(w, instruction->op, argument_type(step, instruction));
    }
    kiln_gpu_define_type(w, "RESULT", epilogue->result);
    kiln_gpu_define_type(w, "STORED", w->views[w->output].type);
    EMIT(w, "FUNCTION STORED expression(CONTEXT, RESULT result");
    for (int v = 0; v < w->output; v++)
        if (is_loaded(w, epilogue, v)) EMIT(w, ", %s %s", kiln_gpu_type(w, w->views[v].type), w->names[v]);
    EMIT(w, ") {\n");
    for (int i = 0; i < step->instruction_count && !w->refused; i++) write_instruction(w, i, epilogue->staged);
    if (step->instruction_count)
        EMIT(w, "    return v%d;\n}\n", step->instruction_count - 1);
    else
        EMIT(w, "    return result;\n}\n");
}

static bool moves_vectors(const kiln_gpu_writer *w, const kiln_gpu_epilogue *epilogue, int view) {
    for (int i = 0; i < epilogue->rows.rank; i++)
        if (epilogue->rows.stride[view][i] % 4) return false;
    return epilogue->regular && kiln_gpu_indexes_vectors(w, &epilogue->columns, view);
}

/* The element of `view` in lane `lane` of epilogue() or epilogue4(). */
static void write_lane(kiln_gpu_writer *w, const kiln_gpu_epilogue *epilogue, int view, int lane) {
    const char *name = w->names[view];
    const bool repeats = epilogue->columns.stride[view][epilogue->columns.rank - 1] == 0;
    if (moves_vectors(w, epilogue, view))
        EMIT(w, ", %s_vector.%c", name, "xyzw"[lane]);
    else if (lane == 0 || repeats)
        EMIT(w, ", load_%s(%s_at)", name, name);
    else
        EMIT(w, ", load_%s(%s_at + %d * p.%s_column0)", name, name, lane, name);
}

static void write_store4(kiln_gpu_writer *w, const kiln_gpu_epilogue *epilogue) {
    EMIT(w, "FUNCTION void epilogue_store4(CONTEXT, Outputs four) {\n");
    if (moves_vectors(w, epilogue, w->output))
        EMIT(w, "    store_y(four.at >> 2, F32X4(four.y0, four.y1, four.y2, four.y3));\n");
    else
        for (int lane = 0; lane < 4; lane++)
            EMIT(w, "    store_y(four.at + %d * p.y_column0, four.y%d);\n", lane, lane);
    EMIT(w, "}\nFUNCTION void epilogue4(CONTEXT, i32 row, i32 column, i32 columns_left, f32x4 result) {\n"
            "    epilogue_store4(PASS, epilogue_compute4(PASS, row, column, result));\n}\n");
}

/* Computes and stores one element or, if the epilogue is regular, four. */
static void write_epilogue_function(kiln_gpu_writer *w, const kiln_gpu_epilogue *epilogue) {
    const int lanes = epilogue->regular ? 4 : 1;
    if (epilogue->regular)
        EMIT(w,
             "#define REGULAR_EPILOGUE\nSTRUCT(Outputs, i32 at; STORED y0; STORED y1; STORED y2; STORED y3;)\n"
             "FUNCTION Outputs epilogue_compute4(CONTEXT, i32 row, i32 column, f32x4 result) {\n    Outputs four;\n");
    else
        EMIT(w, "FUNCTION STORED epilogue_compute(CONTEXT, i32 row, i32 column, RESULT result) {\n");
    for (int v = 0; v <= w->output; v++) {
        if (v != w->output && !is_loaded(w, epilogue, v)) continue;
        const char *name = w->names[v];
        const bool vectors = moves_vectors(w, epilogue, v);
        kiln_gpu_bind(w, v, vectors ? 4 : 1);
        EMIT(w, "    const i32 %s_at = p.%s_offset + %s_row(row) + %s_column(column);\n", name, name, name, name);
        if (vectors && v != w->output) EMIT(w, "    const f32x4 %s_vector = load_%s(%s_at >> 2);\n", name, name, name);
    }
    for (int lane = 0; lane < lanes; lane++) {
        if (epilogue->regular)
            EMIT(w, "    four.y%d = expression(PASS, result.%c", lane, "xyzw"[lane]);
        else
            EMIT(w, "    return expression(PASS, result");
        for (int v = 0; v < w->output; v++)
            if (is_loaded(w, epilogue, v)) write_lane(w, epilogue, v, lane);
        EMIT(w, ");\n");
    }
    if (epilogue->regular) {
        EMIT(w, "    four.at = y_at;\n    return four;\n}\n");
        write_store4(w, epilogue);
    } else {
        EMIT(w, "}\nFUNCTION void epilogue(CONTEXT, i32 row, i32 column, RESULT result) {\n"
                "    const i32 y_at = p.y_offset + y_row(row) + y_column(column);\n"
                "    const STORED y = epilogue_compute(PASS, row, column, result);\n    store_y(y_at, y);\n}\n");
    }
}

void kiln_gpu_write_epilogue(kiln_gpu_writer *w, const kiln_gpu_epilogue *epilogue) {
    kiln_gpu_write_indexer(w, "row", &epilogue->rows);
    kiln_gpu_write_indexer(w, "column", &epilogue->columns);
    write_expression(w, epilogue);
    write_epilogue_function(w, epilogue);
    if (epilogue->width == 4) EMIT(w, "#define HAS_EPILOGUE4\n");
    if (epilogue->width == 4 && !epilogue->regular) EMIT(w, "EPILOGUE4_BY_ELEMENTS\n");
}

kiln_gpu_epilogue kiln_gpu_plan_epilogue(const kiln_gpu_writer *w, int row_axes, int width) {
    const uint32_t views = kiln_gpu_bits(w->step->operand_count, w->output + 1);
    const uint32_t column_axes = kiln_gpu_bits(row_axes, w->step->output.rank);
    kiln_gpu_epilogue epilogue = {.rows =
                                      kiln_gpu_plan_indexer(w, views, kiln_gpu_bits(0, row_axes), KILN_GPU_ROW_MAJOR),
                                  .columns = kiln_gpu_plan_indexer(w, views, column_axes, KILN_GPU_ROW_MAJOR),
                                  .result = w->step->inputs[0].type,
                                  .staged = -1,
                                  .width = width};
    epilogue.regular = width == 4 && epilogue.columns.shape[epilogue.columns.rank - 1] % 4 == 0;
    return epilogue;
}

void kiln_gpu_add_epilogue(kiln_gpu_writer *w, int row_axes, int width) {
    const kiln_gpu_epilogue epilogue = kiln_gpu_plan_epilogue(w, row_axes, width);
    kiln_gpu_write_epilogue(w, &epilogue);
}
