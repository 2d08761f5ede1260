#include "import/formula.h"

void kiln_edit_fail(kiln_editor *e, kiln_status status, const char *format, ...) {
    if (e->status) return;
    va_list arguments;
    va_start(arguments, format);
    kiln_error_set_v(e->err, e->status = status, format, arguments);
    va_end(arguments);
}

void *kiln_edit_allocate(kiln_editor *e, kiln_arena *arena, size_t count, size_t size) {
    void *memory = e->status ? NULL : kiln_arena_allocate(arena, count, size);
    if (!memory) kiln_edit_fail(e, KILN_OUT_OF_MEMORY, "out of memory");
    return memory;
}

void kiln_edit_name_nodes(kiln_editor *e, size_t first, const char *name) {
    name = kiln_arena_string(&e->network->arena, name);
    if (!name) kiln_edit_fail(e, KILN_OUT_OF_MEMORY, "out of memory");
    for (size_t i = first; name && i < e->graph->nodes.count; i++) e->graph->nodes.items[i].name = name;
}

int kiln_edit_list(kiln_editor *e, size_t count, const int64_t *values) {
    return kiln_edit_array(e, NULL, KILN_I64, 1, (int64_t[]){(int64_t)count}, values);
}

int kiln_edit_scalar(kiln_editor *e, float value) { return kiln_edit_array(e, NULL, KILN_F32, 0, NULL, &value); }

int kiln_edit_cast(kiln_editor *e, int x, kiln_type type) {
    x = KILN_EDIT_OP(e, "Cast", x);
    kiln_edit_int(e, "to", type);
    return x;
}

int kiln_edit_concat(kiln_editor *e, int count, const int *values, int64_t axis) {
    const int joined = kiln_edit_op(e, NULL, "Concat", count, values);
    kiln_edit_int(e, "axis", axis);
    return joined;
}

int kiln_edit_transpose(kiln_editor *e, int x, size_t count, const int64_t *order) {
    x = KILN_EDIT_OP(e, "Transpose", x);
    kiln_edit_ints(e, "perm", count, order);
    return x;
}

int kiln_edit_sizes(kiln_editor *e, int x, int first, int count) {
    x = KILN_EDIT_OP(e, "Shape", x);
    kiln_edit_int(e, "start", first);
    kiln_edit_int(e, "end", first + count);
    return x;
}

int kiln_edit_times(kiln_editor *e, int x, float factor) {
    return factor == 1 ? x : KILN_EDIT_OP(e, "Mul", x, kiln_edit_scalar(e, factor));
}

int kiln_edit_leaky(kiln_editor *e, int x, float slope) {
    x = KILN_EDIT_OP(e, slope ? "LeakyRelu" : "Relu", x);
    if (slope) kiln_edit_float(e, "alpha", slope);
    return x;
}

int kiln_edit_clip(kiln_editor *e, int x, float low, float high) {
    return KILN_EDIT_OP(e, "Clip", x, kiln_edit_scalar(e, low), kiln_edit_scalar(e, high));
}

int kiln_edit_integer(kiln_editor *e, int64_t value) { return kiln_edit_array(e, NULL, KILN_I64, 0, NULL, &value); }

int kiln_edit_size(kiln_editor *e, int x, int axis) { return kiln_edit_sizes(e, x, axis, axis == -1 ? INT32_MAX : 1); }

void kiln_edit_outputs_of(kiln_editor *e, const char *op, int input_count, const int *inputs, int output_count,
                          int *outputs) {
    for (int i = 0; i < output_count; i++) outputs[i] = kiln_edit_value(e, NULL);
    kiln_edit_node(e, &(kiln_node){.op = op,
                                   .opset = e->opset,
                                   .input_count = input_count,
                                   .inputs = (int *)inputs,
                                   .output_count = output_count,
                                   .outputs = outputs});
}

int kiln_edit_atan2(kiln_editor *e, int y, int x) {
    return KILN_FORMULA(e,
                        "Atan(Where(Equal(y, 0.0), 0.0, y / x)) + "
                        "Where(Less(x, 0.0), Where(Less(y, 0.0), -3.14159265, 3.14159265), 0.0)",
                        y, x);
}

int kiln_edit_top(kiln_editor *e, int x, int64_t most, int *values) {
    const int count = KILN_EDIT_OP(e, "Min", kiln_edit_size(e, x, -1), kiln_edit_integer(e, most));
    int outputs[2];
    kiln_edit_outputs_of(e, "TopK", 2, (int[]){x, count}, 2, outputs);
    if (values) *values = outputs[0];
    return outputs[1];
}

int kiln_edit_decode_boxes(kiln_editor *e, int deltas, int centres, int sizes) {
    centres = KILN_FORMULA(e, "Slice(deltas, [0], [2], [-1]) * sizes + centres", deltas, centres, sizes);
    const int halves = KILN_FORMULA(e, "Exp(Slice(deltas, [2], [4], [-1])) * sizes * 0.5", deltas, sizes);
    return KILN_FORMULA(e, "Concat(centres - halves, centres + halves, axis=-1)", centres, halves);
}
