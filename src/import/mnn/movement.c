/* Constants, shapes, and operators that rearrange whole tensors. */
#include "import/mnn/mnn.h"

static void import_constant(mnn_importer *m) {
    enum { SHAPE, LAYOUT, TYPE, BYTES, I8S, I32S, F32S = 7, EXTERNAL = 9 };
    enum { BF16 = 14, F16 = 19 };
    const int32_t code = mnn_op_int(m, TYPE, 1);
    const mnn_list shape = mnn_op_list(m, SHAPE);
    const kiln_type type = m->op.outputs[0].type = mnn_type(m, code);
    const bool is_half = code == F16 || code == BF16;
    const int field = is_half || type == KILN_U8 ? BYTES : type == KILN_I8 ? I8S : type == KILN_I32 ? I32S : F32S;
    mnn_vector data = mnn_stored(m, field, is_half ? KILN_U8 : type, EXTERNAL, 1);
    if (is_half) data = (mnn_vector){data.data, data.count / 2, code == F16 ? KILN_F16 : KILN_BF16};
    m->op.outputs[0].layout = mnn_layout_in(m, m->op.parameters, LAYOUT, MNN_NCHW);
    if (m->op.outputs[0].layout == MNN_NC4HW4 && shape.count > 1) mnn_refuse(m, "in NC4HW4");
    m->op.outputs[0].value = mnn_constant(m, data, shape.count, shape.at);
    m->op.outputs[0].rank = (int)shape.count;
}

static void import_identity(mnn_importer *m) {
    for (int i = 0; i < m->op.input_count && i < m->op.output_count; i++) m->op.outputs[i] = m->op.inputs[i];
}

static void import_dropout(mnn_importer *m) {
    if (m->op.input_count > 2) mnn_refuse(m, "with a training mode");
    m->op.outputs[0] = m->op.inputs[0];
}

static void import_conversion(mnn_importer *m) {
    enum { TO = 1 };
    const mnn_scale own = m->op.outputs[0].quantised;
    m->op.outputs[0] = mnn_in_layout(m, m->op.inputs[0], mnn_layout_in(m, m->op.parameters, TO, MNN_NCHW));
    m->op.outputs[0].is_rounded &=
        own.scale == m->op.outputs[0].quantised.scale && own.zero == m->op.outputs[0].quantised.zero;
    m->op.outputs[0].quantised = own;
}

static void give_integers(mnn_importer *m, int value, int rank) {
    m->op.outputs[0].value = kiln_edit_cast(&m->e, value, m->op.outputs[0].type = KILN_I32);
    m->op.outputs[0].rank = rank;
    m->op.outputs[0].layout = mnn_layout_in(m, m->op.table, MNN_OP_LAYOUT, MNN_NHWC);
}

static void import_shape(mnn_importer *m) {
    enum { HAS_START, START, HAS_END, END };
    /* A model from TensorFlow expects its own order. */
    const bool is_nhwc =
        m->op.inputs[0].layout == MNN_NC4HW4 && mnn_layout_in(m, m->op.table, MNN_OP_LAYOUT, MNN_NHWC) == MNN_NHWC;
    const int shape = MNN_OP(m, "Shape", is_nhwc ? mnn_in_layout(m, m->op.inputs[0], MNN_NHWC).value : mnn_input(m, 0));
    if (mnn_op_byte(m, HAS_START, 0)) kiln_edit_int(&m->e, "start", mnn_op_int(m, START, 0));
    if (mnn_op_byte(m, HAS_END, 0)) kiln_edit_int(&m->e, "end", mnn_op_int(m, END, 0));
    give_integers(m, shape, 1);
}

static void import_size(mnn_importer *m) { give_integers(m, MNN_OP(m, "Size", mnn_input(m, 0)), 0); }
static void import_rank(mnn_importer *m) {
    give_integers(m, MNN_OP(m, "Size", MNN_OP(m, "Shape", mnn_input(m, 0))), 0);
}

static void import_reshape(mnn_importer *m) {
    enum { SHAPE, LAYOUT };
    const mnn_list stored = mnn_op_list(m, SHAPE);
    const bool is_given = m->op.input_count > 1, allows_zero = is_given && m->op.inputs[1].layout == MNN_NHWC;
    int shape = is_given ? mnn_indices(m, 1) : kiln_edit_list(&m->e, stored.count, stored.at);
    m->op.outputs[0].rank = is_given ? mnn_constant_length(m, 1) : (int)stored.count;
    if (m->op.outputs[0].rank > KILN_MAX_RANK) mnn_refuse(m, "with too many axes");
    m->op.outputs[0].value = mnn_reshape(m, mnn_input(m, 0), shape, allows_zero);
    if (m->op.inputs[0].layout != MNN_NC4HW4 || mnn_layout_in(m, m->op.parameters, LAYOUT, MNN_NCHW) != MNN_NHWC)
        return;
    /* The elements are counted in NHWC order. A shape that is an input is in that order too; a stored one is not. */
    if (!is_given) shape = MNN_OP(m, "Shape", mnn_in_layout(m, m->op.outputs[0], MNN_NHWC).value);
    m->op.outputs[0].value = mnn_reshape(m, mnn_in_layout(m, m->op.inputs[0], MNN_NHWC).value, shape, allows_zero);
    m->op.outputs[0].layout = MNN_NHWC;
    m->op.outputs[0] = mnn_in_layout(m, m->op.outputs[0], MNN_NC4HW4);
}

static void import_flatten(mnn_importer *m) {
    enum { FIRST, LAST };
    const int64_t last = mnn_op_int(m, LAST, 0);
    m->op.outputs[0].rank = last ? MNN_UNKNOWN_RANK : 2;
    if (!last) {
        m->op.outputs[0].value = MNN_OP(m, "Flatten", mnn_input(m, 0));
        kiln_edit_int(&m->e, "axis", mnn_op_int(m, FIRST, 0));
        return;
    }
    const int shape = MNN_OP(m, "Shape", mnn_input(m, 0)),
              before = MNN_OP(m, "Slice", shape, MNN_INTS(m, 0), MNN_INTS(m, mnn_op_int(m, FIRST, 0)));
    const int after =
        MNN_OP(m, "Slice", shape, MNN_INTS(m, last == -1 ? KILN_MAX_RANK : last + 1), MNN_INTS(m, KILN_MAX_RANK));
    m->op.outputs[0].value =
        MNN_OP(m, "Reshape", mnn_input(m, 0), kiln_edit_concat(&m->e, 3, (int[]){before, MNN_INTS(m, -1), after}, 0));
}

static void change_rank(mnn_importer *m, int by) {
    for (int i = 0; i < m->op.output_count && m->op.inputs[0].rank >= 0; i++)
        m->op.outputs[i].rank = (int)kiln_max(m->op.inputs[0].rank + by, MNN_UNKNOWN_RANK);
}

/* The axes are stored, or are the second input. */
static void squeeze(mnn_importer *m, mnn_list axes, int direction) {
    const int count = axes.count ? (int)axes.count : mnn_constant_length(m, 1);
    m->op.outputs[0].value = MNN_OP(m, direction < 0 ? "Squeeze" : "Unsqueeze", mnn_input(m, 0),
                                    axes.count ? kiln_edit_list(&m->e, axes.count, axes.at) : mnn_indices(m, 1));
    change_rank(m, direction * count);
    if (count < 1) m->op.outputs[0].rank = MNN_UNKNOWN_RANK;
}

static void import_squeeze(mnn_importer *m) { squeeze(m, mnn_op_list(m, 0), -1); }
static void import_unsqueeze(mnn_importer *m) { squeeze(m, mnn_op_list(m, 0), 1); }

static void import_expand_dims(mnn_importer *m) {
    enum { AXIS = 2 };
    squeeze(m, (mnn_list){m->op.input_count < 2, {mnn_op_int(m, AXIS, 0)}}, 1);
}

static void permute(mnn_importer *m, mnn_list order) {
    for (size_t i = 0; i < order.count; i++) order.at[i] += order.at[i] < 0 ? (int64_t)order.count : 0;
    m->op.outputs[0].value = order.count ? kiln_edit_transpose(&m->e, mnn_input(m, 0), order.count, order.at)
                                         : MNN_OP(m, "Transpose", mnn_input(m, 0));
    if (order.count) m->op.outputs[0].rank = (int)order.count;
}

static void import_permute(mnn_importer *m) { permute(m, mnn_op_list(m, 0)); }
static void import_transpose(mnn_importer *m) { permute(m, mnn_constant_list(m, 1)); }

static void import_concat(mnn_importer *m) {
    m->op.outputs[0].value = kiln_edit_concat(&m->e, m->op.input_count, mnn_input_values(m), mnn_op_int(m, 0, 0));
    for (int i = 0; i < m->op.input_count; i++)
        m->op.outputs[0].rank = (int)kiln_max(m->op.outputs[0].rank, m->op.inputs[i].rank);
}

static void import_pack(mnn_importer *m) {
    enum { AXIS = 1 };
    int *items = mnn_input_values(m);
    for (int i = 0; items && i < m->op.input_count; i++)
        items[i] = MNN_OP(m, "Unsqueeze", items[i], MNN_INTS(m, mnn_op_int(m, AXIS, 0)));
    m->op.outputs[0].value = kiln_edit_concat(&m->e, m->op.input_count, items, mnn_op_int(m, AXIS, 0));
    change_rank(m, 1);
}

static void import_unpack(mnn_importer *m) {
    for (int i = 0; i < m->op.output_count; i++) {
        m->op.outputs[i].value = MNN_OP(m, "Gather", mnn_input(m, 0), mnn_number(m, i, KILN_I64));
        kiln_edit_int(&m->e, "axis", mnn_op_int(m, 0, 0));
    }
    change_rank(m, -1);
}

static void import_tile(mnn_importer *m) {
    m->op.outputs[0].value = MNN_OP(m, "Tile", mnn_input(m, 0), mnn_indices(m, 1));
}

static void import_broadcast(mnn_importer *m) {
    const int length = mnn_constant_length(m, 1), shape = mnn_indices(m, 1);
    int x = mnn_input(m, 0);
    if (mnn_op_int(m, 0, 0)) { /* the axes line up from the first, not the last */
        const int missing =
            MNN_OP(m, "Sub", MNN_OP(m, "Shape", shape), MNN_OP(m, "Shape", MNN_OP(m, "Shape", mnn_input(m, 0))));
        x = MNN_OP(m, "Reshape", mnn_input(m, 0),
                   kiln_edit_concat(
                       &m->e, 2,
                       (int[]){MNN_OP(m, "Shape", mnn_input(m, 0)), MNN_OP(m, "Expand", MNN_INTS(m, 1), missing)}, 0));
    }
    m->op.outputs[0].value = MNN_OP(m, "Expand", x, shape);
    m->op.outputs[0].rank =
        length < 0 || m->op.outputs[0].rank < 0 ? MNN_UNKNOWN_RANK : (int)kiln_max(length, m->op.outputs[0].rank);
}

static void import_fill(mnn_importer *m) {
    m->op.outputs[0].value =
        MNN_OP(m, "Expand", MNN_OP(m, "Reshape", mnn_input(m, 1), kiln_edit_list(&m->e, 0, NULL)), mnn_indices(m, 0));
    m->op.outputs[0].type = m->op.inputs[1].type;
    m->op.outputs[0].rank = mnn_constant_length(m, 0);
}

static void import_range(mnn_importer *m) {
    m->op.outputs[0].value = MNN_OP(m, "Range", mnn_input(m, 0), mnn_input(m, 1), mnn_input(m, 2));
    m->op.outputs[0].rank = 1;
}

/* From a pair for each axis to ONNX's order. */
static int all_starts_first(mnn_importer *m, int pads) {
    return MNN_OP(m, "Reshape", MNN_OP(m, "Transpose", MNN_OP(m, "Reshape", pads, MNN_INTS(m, -1, 2))),
                  MNN_INTS(m, -1));
}

/* A reflection that repeats the edge. */
static void pad_symmetrically(mnn_importer *m) {
    const mnn_list pads = mnn_constant_list(m, 1);
    m->op.outputs[0].value = mnn_input(m, 0);
    for (int64_t axis = 0; axis < (int64_t)pads.count / 2; axis++) {
        const int64_t before = pads.at[2 * axis], after = pads.at[2 * axis + 1];
        if (!before && !after) continue;
        const int back = MNN_OP(m, "Slice", m->op.outputs[0].value, MNN_INTS(m, -1), MNN_INTS(m, INT32_MIN),
                                MNN_INTS(m, axis), MNN_INTS(m, -1));
        const int parts[] = {mnn_slice(m, back, axis, before ? -before : INT32_MAX, INT32_MAX), m->op.outputs[0].value,
                             mnn_slice(m, back, axis, 0, after)};
        m->op.outputs[0].value = kiln_edit_concat(&m->e, 3, parts, axis);
    }
}

static void import_padding(mnn_importer *m) {
    static const char *const modes[] = {"constant", "reflect", NULL, "edge"};
    const unsigned mode = (unsigned)mnn_op_byte(m, 0, 0);
    if (mode >= KILN_COUNT(modes)) mnn_refuse(m, "in this mode");
    if (m->e.status) return;
    if (!modes[mode]) {
        pad_symmetrically(m);
        return;
    }
    m->op.outputs[0].value = MNN_OP(m, "Pad", mnn_input(m, 0), all_starts_first(m, mnn_indices(m, 1)),
                                    m->op.input_count > 2 ? mnn_input(m, 2) : KILN_NO_VALUE);
    kiln_edit_string(&m->e, "mode", modes[mode]);
}

static void import_depth_to_space(mnn_importer *m) {
    enum { BLOCK, IS_CRD };
    m->op.outputs[0].value = MNN_OP(m, "DepthToSpace", mnn_input(m, 0));
    kiln_edit_int(&m->e, "blocksize", mnn_op_int(m, BLOCK, 0));
    kiln_edit_string(&m->e, "mode", mnn_op_byte(m, IS_CRD, 0) ? "CRD" : "DCR");
}

static void import_space_to_depth(mnn_importer *m) {
    enum { BLOCK, IS_CRD };
    if (mnn_op_byte(m, IS_CRD, 0)) mnn_refuse(m, "in CRD order");
    m->op.outputs[0].value = MNN_OP(m, "SpaceToDepth", mnn_input(m, 0));
    kiln_edit_int(&m->e, "blocksize", mnn_op_int(m, BLOCK, 0));
}

/* ---- SpaceToBatchND and its inverse, between which TensorFlow puts a dilated convolution. Both work in NHWC. ---- */

typedef struct blocks {
    mnn_list sizes;
    int list, pads, axes;
    int64_t to_batch[KILN_MAX_RANK], to_space[KILN_MAX_RANK]; /* orders of the batch, the split axes and the rest */
} blocks;

static blocks read_blocks(mnn_importer *m) {
    enum { SIZES, PADS, I32S = 5 };
    const bool is_given = m->op.input_count > 2;
    blocks b = {is_given ? mnn_constant_list(m, 1) : mnn_list_of(m, mnn_child(m, m->op.parameters, SIZES), I32S)};
    const mnn_list pads = mnn_list_of(m, mnn_child(m, m->op.parameters, PADS), I32S);
    if (!b.sizes.count || 2 * b.sizes.count + 2 > KILN_MAX_RANK) mnn_refuse(m, "on this many axes");
    if (m->e.status) return (blocks){0};
    const int64_t count = (int64_t)b.sizes.count;
    b.list = kiln_edit_list(&m->e, b.sizes.count, b.sizes.at);
    b.pads = all_starts_first(m, is_given ? mnn_indices(m, 2) : kiln_edit_list(&m->e, pads.count, pads.at));
    b.axes = kiln_edit_list(&m->e, b.sizes.count, (int64_t[]){1, 2, 3, 4});
    for (int64_t i = 0; i < 2 * count + 2; i++) {
        b.to_batch[i] = i < count ? 2 * i + 2 : kiln_max(2 * (i - count) - 1, 0);
        b.to_space[b.to_batch[i]] = i;
    }
    return b;
}

/* Splits `x` into the shape, reorders that, and gives the result these spatial sizes. */
static int move_blocks(mnn_importer *m, const blocks *b, int x, int shape, const int64_t *order, int sizes) {
    const int rest = kiln_edit_sizes(&m->e, x, 1 + (int)b->sizes.count, KILN_MAX_RANK);
    x = MNN_OP(m, "Reshape", x, kiln_edit_concat(&m->e, 2, (int[]){shape, MNN_OP(m, "ReduceProd", rest)}, 0));
    x = kiln_edit_transpose(&m->e, x, 2 * b->sizes.count + 2, order);
    return MNN_OP(m, "Reshape", x, kiln_edit_concat(&m->e, 3, (int[]){MNN_INTS(m, -1), sizes, rest}, 0));
}

static void give_from_nhwc(mnn_importer *m, int y) {
    m->op.outputs[0].value = y;
    m->op.outputs[0].layout = MNN_NHWC;
    m->op.outputs[0] = mnn_in_layout(m, m->op.outputs[0], m->op.inputs[0].layout);
}

static void import_space_to_batch(mnn_importer *m) {
    const blocks b = read_blocks(m);
    const int x = MNN_OP(m, "Pad", mnn_in_layout(m, m->op.inputs[0], MNN_NHWC).value, b.pads, KILN_NO_VALUE, b.axes);
    const int sizes = MNN_OP(m, "Div", kiln_edit_sizes(&m->e, x, 1, (int)b.sizes.count), b.list);
    int shape[KILN_MAX_RANK] = {MNN_INTS(m, -1)}, rank = 1;
    for (size_t i = 0; i < b.sizes.count; i++) {
        shape[rank++] = MNN_OP(m, "Gather", sizes, MNN_INTS(m, (int64_t)i));
        shape[rank++] = MNN_INTS(m, b.sizes.at[i]);
    }
    give_from_nhwc(m, move_blocks(m, &b, x, kiln_edit_concat(&m->e, rank, shape, 0), b.to_batch, sizes));
}

static void import_batch_to_space(mnn_importer *m) {
    const blocks b = read_blocks(m);
    const int x = mnn_in_layout(m, m->op.inputs[0], MNN_NHWC).value,
              sizes = kiln_edit_sizes(&m->e, x, 1, (int)b.sizes.count);
    const int shape = kiln_edit_concat(&m->e, 3, (int[]){b.list, MNN_INTS(m, -1), sizes}, 0);
    const int y = move_blocks(m, &b, x, shape, b.to_space, MNN_OP(m, "Mul", sizes, b.list));
    give_from_nhwc(m, MNN_OP(m, "Pad", y, MNN_OP(m, "Neg", b.pads), KILN_NO_VALUE, b.axes));
}

const mnn_op_type mnn_movement_ops[] = {
    {"BatchToSpaceND", 1, import_batch_to_space, MNN_KEEPS_SCALE},
    {"BroadcastTo", 2, import_broadcast},
    {"Concat", 1, import_concat},
    {"Const", 0, import_constant},
    {"ConvertTensor", 1, import_conversion, MNN_KEEPS_SCALE},
    {"DepthToSpace", 1, import_depth_to_space, MNN_CHANNELS_FIRST | MNN_KEEPS_SCALE},
    {"Dropout", 1, import_dropout},
    {"ExpandDims", 1, import_expand_dims, MNN_KEEPS_SCALE},
    {"Fill", 2, import_fill},
    {"Flatten", 1, import_flatten, MNN_KEEPS_SCALE},
    {"Identity", 1, import_identity},
    {"Pack", 1, import_pack},
    {"Padding", 2, import_padding, MNN_KEEPS_SCALE},
    {"Permute", 1, import_permute, MNN_KEEPS_SCALE},
    {"Range", 3, import_range},
    {"Rank", 1, import_rank},
    {"Reshape", 1, import_reshape, MNN_KEEPS_SCALE},
    {"Shape", 1, import_shape},
    {"Size", 1, import_size},
    {"SpaceToBatchND", 1, import_space_to_batch, MNN_KEEPS_SCALE},
    {"SpaceToDepth", 1, import_space_to_depth, MNN_CHANNELS_FIRST | MNN_KEEPS_SCALE},
    {"Squeeze", 1, import_squeeze, MNN_KEEPS_SCALE},
    {"Tile", 2, import_tile},
    {"TrainableParam", 0, import_constant},
    {"Transpose", 2, import_transpose, MNN_KEEPS_SCALE},
    {"Unpack", 1, import_unpack, MNN_KEEPS_SCALE},
    {"Unsqueeze", 1, import_unsqueeze, MNN_KEEPS_SCALE},
    {"ZeroGrad", 1, import_identity},
    {0},
};
