/* Slices, gathers and scatters. */
#include "import/mnn/mnn.h"

enum { KIND_AXIS = 4 }; /* parameters that are one axis */

static int wide(mnn_importer *m, int input) { return kiln_edit_cast(&m->e, mnn_input(m, input), KILN_I64); }
static int64_t axis_input(mnn_importer *m, int input) {
    return input < m->op.input_count ? mnn_constant_list(m, input).at[0] : 0;
}

/* Sizes of which one may be -1, for what the others leave. */
static int complete_sizes(mnn_importer *m, int sizes, int64_t axis) {
    const int rest =
        MNN_OP(m, "Sub", MNN_OP(m, "Sub", mnn_size_of(m, mnn_input(m, 0), axis), MNN_OP(m, "ReduceSum", sizes)),
               MNN_INTS(m, 1));
    return MNN_OP(m, "Where", MNN_OP(m, "Less", sizes, MNN_INTS(m, 0)), rest, sizes);
}

/* The points are where Caffe cuts. Otherwise they are the parts' sizes; a single one is PyTorch's size for all. */
static void import_split(mnn_importer *m) {
    enum { AXIS, POINTS, SOURCE };
    enum { CAFFE, TORCH = 4 };
    const int64_t axis = mnn_op_int(m, AXIS, 0);
    const int source = mnn_op_byte(m, SOURCE, CAFFE), count = m->op.output_count;
    const mnn_vector points = mnn_vector_of(m, m->op.parameters, POINTS, KILN_I32);
    if (m->op.input_count > 1 || (source != CAFFE && points.count > 1)) {
        const int sizes = m->op.input_count > 1
                              ? mnn_indices(m, 1)
                              : kiln_edit_cast(&m->e, mnn_constant(m, points, KILN_LIST(-1)), KILN_I64);
        mnn_node(m, NULL, "Split", 2, (int[]){mnn_input(m, 0), complete_sizes(m, sizes, axis)});
        kiln_edit_int(&m->e, "axis", axis);
    } else if (points.count && (source == CAFFE || source == TORCH)) {
        for (int64_t i = 0, start = 0, end; i < count; i++, start = end) {
            end = source == TORCH ? start + (int64_t)mnn_number_at(m, points, 0)
                  : i + 1 < count ? (int64_t)mnn_number_at(m, points, (size_t)i)
                                  : INT32_MAX;
            m->op.outputs[i].value = mnn_slice(m, mnn_input(m, 0), axis, start, end);
        }
    } else {
        mnn_node(m, NULL, "Split", 1, &m->op.inputs[0].value);
        kiln_edit_int(&m->e, "axis", axis);
        kiln_edit_int(&m->e, "num_outputs", count);
    }
}

static void import_slice(mnn_importer *m) {
    const int starts = mnn_indices(m, 1), sizes = mnn_indices(m, 2);
    const int from = MNN_OP(
        m, "Add", starts,
        MNN_OP(m, "Where", MNN_OP(m, "Less", starts, MNN_INTS(m, 0)),
               MNN_OP(m, "Slice", MNN_OP(m, "Shape", mnn_input(m, 0)), MNN_INTS(m, 0), MNN_OP(m, "Shape", starts)),
               MNN_INTS(m, 0)));
    m->op.outputs[0].value = MNN_OP(m, "Slice", mnn_input(m, 0), from,
                                    MNN_OP(m, "Where", MNN_OP(m, "Less", sizes, MNN_INTS(m, 0)), MNN_INTS(m, INT32_MAX),
                                           MNN_OP(m, "Add", from, sizes)));
}

/* TensorFlow's masks have a bit for each item of the subscript. */
enum { BEGIN_MASK = 2, END_MASK, ELLIPSIS_MASK, NEW_AXIS_MASK, SHRINK_MASK, IS_FROM_ONNX };

static bool is_masked(mnn_importer *m, int mask, size_t item) { return (uint32_t)mnn_op_int(m, mask, 0) >> item & 1; }

static int slice_axis(mnn_importer *m, int x, size_t item, int64_t axis, int64_t step) {
    const int index = MNN_INTS(m, (int64_t)item);
    int start = MNN_OP(m, "Gather", mnn_indices(m, 1), index), end = MNN_OP(m, "Gather", mnn_indices(m, 2), index);
    if (is_masked(m, BEGIN_MASK, item)) start = MNN_INTS(m, step < 0 ? -1 : 0);
    if (is_masked(m, END_MASK, item)) end = MNN_INTS(m, step < 0 ? INT32_MIN : INT32_MAX);
    if (!is_masked(m, SHRINK_MASK, item))
        return MNN_OP(m, "Slice", x, start, end, MNN_INTS(m, axis), MNN_INTS(m, step));
    x = MNN_OP(m, "Gather", x, start);
    kiln_edit_int(&m->e, "axis", axis);
    return x;
}

static void slice_with_masks(mnn_importer *m) {
    if (m->op.input_count > 4) mnn_refuse(m, "that assigns");
    mnn_list steps = mnn_constant_list(m, m->op.input_count > 3 ? 3 : 1), axes = {0}, added = {0}, removed = {0};
    for (size_t i = 0, from_end = 0; i < steps.count; i++) {
        if (is_masked(m, ELLIPSIS_MASK, i)) from_end = steps.count;
        axes.at[i] = (int64_t)i - (int64_t)from_end;
        if (is_masked(m, NEW_AXIS_MASK, i))
            added.at[added.count++] = axes.at[i];
        else if (is_masked(m, SHRINK_MASK, i))
            removed.at[removed.count++] = axes.at[i];
    }
    int x = added.count ? MNN_OP(m, "Unsqueeze", mnn_input(m, 0), kiln_edit_list(&m->e, added.count, added.at))
                        : mnn_input(m, 0);
    for (size_t i = 0; i < steps.count; i++)
        if (!is_masked(m, ELLIPSIS_MASK, i) && !is_masked(m, NEW_AXIS_MASK, i))
            x = slice_axis(m, x, i, axes.at[i], m->op.input_count > 3 ? steps.at[i] : 1);
    m->op.outputs[0].value =
        removed.count ? MNN_OP(m, "Squeeze", x, kiln_edit_list(&m->e, removed.count, removed.at)) : x;
    if (m->op.outputs[0].rank >= 0)
        m->op.outputs[0].rank =
            (int)kiln_max(m->op.outputs[0].rank + (int)added.count - (int)removed.count, MNN_UNKNOWN_RANK);
}

static void import_strided_slice(mnn_importer *m) {
    if (mnn_op_int(m, IS_FROM_ONNX, 0))
        m->op.outputs[0].value = MNN_OP(m, "Slice", mnn_input(m, 0), mnn_indices(m, 1), mnn_indices(m, 2),
                                        mnn_indices(m, 3), mnn_indices(m, 4));
    else
        slice_with_masks(m);
}

/* From one axis on, the result has the second input's sizes. */
static void import_crop(mnn_importer *m) {
    enum { AXIS, OFFSETS };
    const int64_t axis = mnn_op_int(m, AXIS, 2);
    const mnn_list offsets = mnn_op_list(m, OFFSETS);
    const int sizes =
        MNN_OP(m, "Slice", MNN_OP(m, "Shape", mnn_input(m, 1)), MNN_INTS(m, axis), MNN_INTS(m, KILN_MAX_RANK));
    const int starts =
        MNN_OP(m, "Expand", kiln_edit_list(&m->e, (size_t)kiln_max((int64_t)offsets.count, 1), offsets.at),
               MNN_OP(m, "Shape", sizes));
    const int axes = MNN_OP(m, "Range", MNN_OP(m, "Neg", MNN_OP(m, "Size", sizes)), mnn_number(m, 0, KILN_I64),
                            mnn_number(m, 1, KILN_I64));
    m->op.outputs[0].value = MNN_OP(m, "Slice", mnn_input(m, 0), starts, MNN_OP(m, "Add", starts, sizes), axes);
}

static void import_reverse(mnn_importer *m) {
    const int axes = mnn_indices(m, 1), back = MNN_OP(m, "Expand", MNN_INTS(m, -1), MNN_OP(m, "Shape", axes));
    m->op.outputs[0].value =
        MNN_OP(m, "Slice", mnn_input(m, 0), back, MNN_OP(m, "Mul", back, MNN_INTS(m, INT32_MAX)), axes, back);
}

static void import_reverse_sequence(mnn_importer *m) {
    enum { BATCH_AXIS, TIME_AXIS };
    m->op.outputs[0].value = MNN_OP(m, "ReverseSequence", mnn_input(m, 0), wide(m, 1));
    kiln_edit_int(&m->e, "batch_axis", mnn_op_int(m, BATCH_AXIS, 0));
    kiln_edit_int(&m->e, "time_axis", mnn_op_int(m, TIME_AXIS, 0));
}

static bool stores_axis(mnn_importer *m) { return mnn_byte(m, m->op.table, MNN_OP_KIND, 0) == KIND_AXIS; }

static int gather(mnn_importer *m, int x, int64_t axis) {
    x = MNN_OP(m, "Gather", x, mnn_input(m, 1));
    kiln_edit_int(&m->e, "axis", axis);
    return x;
}

/* The converter often computes the axis from the rank, so those before and after it are merged. */
static int gather_on_computed_axis(mnn_importer *m) {
    const int shape = MNN_OP(m, "Shape", mnn_input(m, 0)),
              axis = MNN_OP(m, "Mod", mnn_indices(m, 2), MNN_OP(m, "Shape", shape));
    const int before = MNN_OP(m, "Slice", shape, MNN_INTS(m, 0), axis);
    const int after = MNN_OP(m, "Slice", shape, MNN_OP(m, "Add", axis, MNN_INTS(m, 1)), MNN_INTS(m, KILN_MAX_RANK));
    const int merged[] = {MNN_OP(m, "ReduceProd", before), MNN_OP(m, "Gather", shape, axis),
                          MNN_OP(m, "ReduceProd", after)};
    const int y = gather(m, mnn_reshape(m, mnn_input(m, 0), kiln_edit_concat(&m->e, 3, merged, 0), true), 1);
    return mnn_reshape(m, y, kiln_edit_concat(&m->e, 3, (int[]){before, MNN_OP(m, "Shape", mnn_input(m, 1)), after}, 0),
                       true);
}

static void import_gather(mnn_importer *m) {
    if (stores_axis(m))
        m->op.outputs[0].value = gather(m, mnn_input(m, 0), mnn_op_int(m, 0, 0));
    else if (m->op.input_count > 2 && mnn_constant_length(m, 2) < 0)
        m->op.outputs[0].value = gather_on_computed_axis(m);
    else
        m->op.outputs[0].value = gather(m, mnn_input(m, 0), axis_input(m, 2));
    m->op.outputs[0].rank = m->op.inputs[0].rank < 0 || m->op.inputs[1].rank < 0
                                ? MNN_UNKNOWN_RANK
                                : m->op.inputs[0].rank + m->op.inputs[1].rank - 1;
}

static void import_gather_elements(mnn_importer *m) {
    const int64_t axis = axis_input(m, 2);
    m->op.outputs[0].value = MNN_OP(m, "GatherElements", mnn_input(m, 0), mnn_input(m, 1));
    kiln_edit_int(&m->e, "axis", axis);
}

static void import_gather_nd(mnn_importer *m) {
    m->op.outputs[0].value = MNN_OP(m, "GatherND", mnn_input(m, 0), wide(m, 1));
    kiln_edit_int(&m->e, "batch_dims", stores_axis(m) ? mnn_op_int(m, 0, 0) : 0);
    m->op.outputs[0].rank = MNN_UNKNOWN_RANK;
}

/* The parameters name a binary operator, or a negative one to replace. */
static void add_reduction(mnn_importer *m) {
    static const char *const names[] = {"add", [2] = "mul", [8] = "min", "max"};
    const int32_t kind = m->op.parameters ? mnn_op_int(m, 0, 0) : -1;
    if (kind < 0) return;
    if (kind >= (int)KILN_COUNT(names) || !names[kind])
        mnn_refuse(m, "with this reduction");
    else
        kiln_edit_string(&m->e, "reduction", names[kind]);
}

static void import_scatter_nd(mnn_importer *m) {
    const int data = m->op.input_count > 3
                         ? mnn_input(m, 3)
                         : MNN_OP(m, "Expand", mnn_number(m, 0, m->op.inputs[1].type), mnn_indices(m, 2));
    m->op.outputs[0].value = MNN_OP(m, "ScatterND", data, wide(m, 0), mnn_input(m, 1));
    add_reduction(m);
    m->op.outputs[0].type = m->op.inputs[1].type;
    m->op.outputs[0].layout = m->op.inputs[1].layout;
    m->op.outputs[0].rank = m->op.input_count > 3 ? m->op.inputs[3].rank : mnn_constant_length(m, 2);
}

static void import_scatter_elements(mnn_importer *m) {
    const int64_t axis = axis_input(m, 3);
    m->op.outputs[0].value = MNN_OP(m, "ScatterElements", mnn_input(m, 0), mnn_input(m, 1), mnn_input(m, 2));
    kiln_edit_int(&m->e, "axis", axis);
    add_reduction(m);
}

static void import_one_hot(mnn_importer *m) {
    enum { AXIS = 1, ON = 2, OFF };
    const int levels[] = {MNN_OP(m, "Reshape", mnn_input(m, OFF), MNN_INTS(m, 1)),
                          MNN_OP(m, "Reshape", mnn_input(m, ON), MNN_INTS(m, 1))};
    m->op.outputs[0].value =
        MNN_OP(m, "OneHot", mnn_input(m, 0), mnn_input(m, 1), kiln_edit_concat(&m->e, 2, levels, 0));
    kiln_edit_int(&m->e, "axis", mnn_op_int(m, AXIS, -1));
    m->op.outputs[0].type = m->op.inputs[ON].type;
    if (m->op.outputs[0].rank >= 0) m->op.outputs[0].rank++;
}

static void import_top_k(mnn_importer *m) {
    enum { TAKES_LARGEST = 2 };
    const int64_t axis = m->op.input_count > 2 ? axis_input(m, 2) : -1;
    if (m->op.output_count != 2) mnn_damaged(m, "it needs two outputs");
    mnn_node(m, NULL, "TopK", 2, (int[]){mnn_input(m, 0), mnn_indices(m, 1)});
    kiln_edit_int(&m->e, "axis", axis);
    kiln_edit_int(&m->e, "largest", mnn_op_byte(m, TAKES_LARGEST, 1));
    mnn_tensor *indices = &m->op.outputs[1];
    indices->value = kiln_edit_cast(&m->e, indices->value, indices->type = KILN_I32);
}

static void import_where(mnn_importer *m) {
    if (!m->op.parameters) mnn_refuse(m, "in its old, padded form");
    const int found =
        MNN_OP(m, "NonZero", MNN_OP(m, "Greater", mnn_input(m, 0), mnn_number(m, 0, m->op.inputs[0].type)));
    m->op.outputs[0].value = kiln_edit_cast(&m->e, MNN_OP(m, "Transpose", found), m->op.outputs[0].type = KILN_I32);
    m->op.outputs[0].rank = 2;
}

/* The inputs give how many diagonals to keep below and above the main one; a negative number keeps all. */
static void import_band(mnn_importer *m) {
    m->op.outputs[0].value = mnn_input(m, 0);
    for (int is_upper = 0; is_upper < 2; is_upper++) {
        const int64_t given = axis_input(m, is_upper ? 1 : 2);
        if (given < 0) continue;
        m->op.outputs[0].value =
            MNN_OP(m, "Trilu", m->op.outputs[0].value, mnn_number(m, (double)(is_upper ? -given : given), KILN_I64));
        kiln_edit_int(&m->e, "upper", is_upper);
    }
}

const mnn_op_type mnn_indexing_ops[] = {
    {"Crop", 2, import_crop, MNN_KEEPS_SCALE},
    {"Gather", 2, import_gather},
    {"GatherElements", 2, import_gather_elements},
    {"GatherND", 2, import_gather_nd},
    {"GatherV2", 2, import_gather},
    {"MatrixBandPart", 3, import_band},
    {"OneHot", 4, import_one_hot},
    {"Reverse", 2, import_reverse},
    {"ReverseSequence", 2, import_reverse_sequence},
    {"ScatterElements", 3, import_scatter_elements},
    {"ScatterNd", 3, import_scatter_nd},
    {"Slice", 1, import_split, MNN_KEEPS_SCALE},
    {"SliceTf", 3, import_slice, MNN_KEEPS_SCALE},
    {"StridedSlice", 3, import_strided_slice, MNN_KEEPS_SCALE},
    {"TopKV2", 2, import_top_k},
    {"Where", 1, import_where},
    {0},
};
