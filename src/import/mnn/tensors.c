/* Types, layouts and inputs, as many operators need them. */
#include "import/mnn/mnn.h"

void mnn_refuse(mnn_importer *m, const char *how) {
    if (!m->e.status) m->op.refusal = how;
    kiln_edit_fail(&m->e, KILN_UNSUPPORTED, "kiln does not support it %s", how);
}

kiln_type mnn_type(mnn_importer *m, int32_t code) {
    enum { F32 = 1, F64, I32, U8, I16, I8, I64 = 9, BOOL, QI8, QU8, QI32, BF16, F16 = 19 };
    static const kiln_type types[] = {
        [F32] = KILN_F32, [F64] = KILN_F32,  [BF16] = KILN_F32, [F16] = KILN_F32, [I32] = KILN_I32,
        [I64] = KILN_I32, [BOOL] = KILN_I32, [QI32] = KILN_I32, [I16] = KILN_I16, [U8] = KILN_U8,
        [QU8] = KILN_U8,  [I8] = KILN_I8,    [QI8] = KILN_I8};
    if (code > 0 && code < (int)KILN_COUNT(types) && types[code]) return types[code];
    mnn_refuse(m, "with this element type");
    return KILN_F32;
}

mnn_layout mnn_layout_in(mnn_importer *m, mnn_table table, int field, mnn_layout fallback) {
    const int layout = mnn_byte(m, table, field, (int)fallback);
    if (layout < MNN_NCHW || layout > MNN_NC4HW4) mnn_refuse(m, "with this layout");
    return m->e.status ? fallback : (mnn_layout)layout;
}

/* Whatever the rank, the channels trade places with all the other axes after the first. */
static int move_channels_at_any_rank(mnn_importer *m, int x, bool to_last) {
    const int split = to_last ? 2 : -1;
    const int batch = kiln_edit_sizes(&m->e, x, 0, 1), front = kiln_edit_sizes(&m->e, x, 1, split - 1);
    const int back = MNN_OP(m, "Slice", MNN_OP(m, "Shape", x), MNN_INTS(m, split), MNN_INTS(m, KILN_MAX_RANK));
    x = MNN_OP(m, "Reshape", x,
               kiln_edit_concat(&m->e, 3, (int[]){batch, MNN_OP(m, "ReduceProd", front), MNN_INTS(m, -1)}, 0));
    x = kiln_edit_transpose(&m->e, x, KILN_LIST(0, 2, 1));
    return MNN_OP(m, "Reshape", x, kiln_edit_concat(&m->e, 3, (int[]){batch, back, front}, 0));
}

mnn_tensor mnn_in_layout(mnn_importer *m, mnn_tensor x, mnn_layout layout) {
    const bool to_last = layout == MNN_NHWC, moves = to_last != (x.layout == MNN_NHWC);
    x.layout = layout;
    if (!moves || m->e.status || (x.rank >= 0 && x.rank < 3)) return x;
    int64_t order[KILN_MAX_RANK] = {0};
    for (int i = 1; i < x.rank; i++) order[i] = to_last ? i % (x.rank - 1) + 1 : i == 1 ? x.rank - 1 : i - 1;
    x.value = x.rank < 0 ? move_channels_at_any_rank(m, x.value, to_last)
                         : kiln_edit_transpose(&m->e, x.value, (size_t)x.rank, order);
    x.tested = x.slope = KILN_NO_VALUE;
    return x;
}

const kiln_tensor *mnn_constant_of(const mnn_importer *m, int value) {
    return value == KILN_NO_VALUE ? NULL : m->e.network->values.items[value].constant;
}

int mnn_constant_length(const mnn_importer *m, int input) {
    const kiln_tensor *constant = input < m->op.input_count ? mnn_constant_of(m, mnn_input(m, input)) : NULL;
    return constant && constant->count <= 2 * (size_t)KILN_MAX_RANK ? (int)constant->count : MNN_UNKNOWN_RANK;
}

mnn_list mnn_constant_list(mnn_importer *m, int input) {
    const int length = mnn_constant_length(m, input);
    if (length < 0) mnn_refuse(m, "with axes or steps that are computed");
    mnn_list list = {(size_t)kiln_max(length, 0)};
    const kiln_tensor *constant = list.count ? mnn_constant_of(m, mnn_input(m, input)) : NULL;
    for (int i = 0; i < length; i++)
        list.at[i] = kiln_clamp(kiln_load_int(constant->data, constant->type, i), INT32_MIN, INT32_MAX);
    return list;
}

int mnn_indices(mnn_importer *m, int input) {
    if (input >= m->op.input_count) return KILN_NO_VALUE;
    if (mnn_constant_length(m, input) < 0)
        return MNN_OP(m, "Reshape", kiln_edit_cast(&m->e, mnn_input(m, input), KILN_I64), MNN_INTS(m, -1));
    const mnn_list list = mnn_constant_list(m, input);
    return kiln_edit_list(&m->e, list.count, list.at);
}

int mnn_number(mnn_importer *m, double value, kiln_type type) {
    _Alignas(int64_t) uint8_t element[sizeof(int64_t)];
    kiln_store_double(element, type, 0, value);
    return kiln_edit_array(&m->e, NULL, type, 0, NULL, element);
}

int mnn_reshape(mnn_importer *m, int x, int shape, bool allows_zero) {
    x = MNN_OP(m, "Reshape", x, shape);
    kiln_edit_int(&m->e, "allowzero", allows_zero);
    return x;
}

int mnn_slice(mnn_importer *m, int x, int64_t axis, int64_t start, int64_t end) {
    return MNN_OP(m, "Slice", x, MNN_INTS(m, start), MNN_INTS(m, end), MNN_INTS(m, axis));
}

int mnn_size_of(mnn_importer *m, int x, int64_t axis) {
    return MNN_OP(m, "Gather", MNN_OP(m, "Shape", x), MNN_INTS(m, axis));
}

int mnn_per_channel(mnn_importer *m, mnn_vector vector) {
    const int64_t shape[KILN_MAX_RANK] = {-1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    if (vector.count == 1) return mnn_constant(m, vector, 0, shape);
    if (m->op.inputs[0].rank >= 0) return mnn_constant(m, vector, (size_t)kiln_max(m->op.inputs[0].rank - 1, 1), shape);
    const int rank =
        MNN_OP(m, "Max", MNN_OP(m, "Sub", MNN_OP(m, "Shape", MNN_OP(m, "Shape", mnn_input(m, 0))), MNN_INTS(m, 1)),
               MNN_INTS(m, 1));
    return MNN_OP(m, "Reshape", mnn_constant(m, vector, 1, shape),
                  MNN_OP(m, "Slice", kiln_edit_list(&m->e, KILN_MAX_RANK, shape), MNN_INTS(m, 0), rank));
}

void mnn_node(mnn_importer *m, const char *domain, const char *op, int input_count, const int *inputs) {
    int *outputs = mnn_allocate(m, (size_t)m->op.output_count, sizeof *outputs);
    for (int i = 0; outputs && i < m->op.output_count; i++)
        outputs[i] = m->op.outputs[i].value = kiln_edit_value(&m->e, NULL);
    kiln_edit_node(&m->e, &(kiln_node){.op = op,
                                       .domain = domain,
                                       .opset = domain ? 1 : MNN_OPSET,
                                       .input_count = input_count,
                                       .inputs = (int *)inputs,
                                       .output_count = m->op.output_count,
                                       .outputs = outputs});
}

int *mnn_input_values(mnn_importer *m) {
    int *values = mnn_allocate(m, (size_t)m->op.input_count, sizeof *values);
    for (int i = 0; values && i < m->op.input_count; i++) values[i] = mnn_input(m, i);
    return values;
}

void mnn_keep_larger(mnn_importer *m, const mnn_tensor *a, const mnn_tensor *b) {
    /* Ranks that are known here are mostly those of small constants. */
    const mnn_tensor *larger = a->rank >= 0 && (b->rank < 0 || b->rank > a->rank) ? b : a;
    m->op.outputs[0].layout = larger->layout;
    m->op.outputs[0].rank = b->rank < 0 ? MNN_UNKNOWN_RANK : larger->rank;
}
