/* Pooling and interpolation. */
#include "import/ncnn/ncnn.h"

#include <math.h>

/* Window i spans floor(i * size / count) up to ceil((i + 1) * size / count). Each is gathered to the length of the
 * longest, by repeating its last element. */
static int pool_axis_adaptively(ncnn_importer *n, int x, int position, int64_t outputs, bool is_average, int rank) {
    const int axis = kiln_edit_integer(&n->e, position), count = kiln_edit_integer(&n->e, outputs);
    const int size = NCNN_FORMULA(n, "Gather(Shape(x), axis)", x, axis),
              i = NCNN_FORMULA(n, "Unsqueeze(Range(0, count, 1), [1])", count);
    const int last = NCNN_FORMULA(n, "((i + 1) * size - 1) / count", i, size, count);
    const int places = NCNN_FORMULA(n, "i * size / count + Range(0, (size - 1) / count + 2, 1)", i, size, count);
    x = NCNN_FORMULA(n, "Gather(x, Min(places, last), axis=axis)", x, places, last, axis);
    const int within = NCNN_INTS(n, position + 1);
    if (!is_average) return NCNN_FORMULA(n, "ReduceMax(x, within, keepdims=0)", x, within);
    const int shape = kiln_edit_list(&n->e, (size_t)(2 + rank - position), (int64_t[]){0, 0, 1, 1});
    const int counted = NCNN_FORMULA(n, "Reshape(LessOrEqual(places, last), shape)", places, last, shape);
    return NCNN_FORMULA(
        n, "ReduceSum(Where(counted, x, 0.0), within, keepdims=0) / ReduceSum(float32(counted), [1], keepdims=0)", x,
        counted, within);
}

static int import_pooling(ncnn_importer *n, int x) {
    enum { FULL, VALID, UPPER, LOWER };
    const bool is_average = ncnn_int(n, 0, 0), is_global = ncnn_int(n, 4, 0), is_adaptive = ncnn_int(n, 7, 0);
    const int axes = ncnn_window_axes(n);
    int64_t sizes[] = {1, 1, 1};
    if (is_adaptive) ncnn_read_sizes(n, axes, 8, 10, 0, sizes);
    x = ncnn_with_channels(n, x, axes);
    if (is_global || (is_adaptive && sizes[0] == 1 && sizes[1] == 1 && sizes[2] == 1)) {
        x = NCNN_OP(n, is_average ? "GlobalAveragePool" : "GlobalMaxPool", x);
        if (is_global) n->outputs[0].rank = 1;
        return is_global ? NCNN_OP(n, "Flatten", x) : x;
    }
    for (int i = 0; i < axes && is_adaptive; i++) {
        if (sizes[i] < 1 && sizes[i] != NCNN_UNSET) ncnn_fail(n, KILN_INVALID_FILE, "its output has no size");
        if (sizes[i] != NCNN_UNSET) x = pool_axis_adaptively(n, x, 2 + i, sizes[i], is_average, axes + 1);
    }
    if (is_adaptive) return x;
    ncnn_window w = ncnn_read_window(n, 0, 2, 3);
    const int mode = ncnn_choice(n, 5, FULL, FULL, LOWER);
    /* FULL pads the end until the last window fits, and unlike ceil_mode may count that padding. */
    for (int i = 0; mode == FULL && i < axes; i++) w.pads[axes + i] += w.strides[i] - 1;
    if (mode >= UPPER) w.pads[0] = mode == UPPER ? NCNN_SAME_UPPER : NCNN_SAME_LOWER;
    if (mode == LOWER && axes == 3)
        x = ncnn_pad_window(n, x, &w, kiln_edit_list(&n->e, 3, w.kernel), is_average ? 0 : -INFINITY);
    x = NCNN_OP(n, is_average ? "AveragePool" : "MaxPool", x);
    ncnn_add_window(n, &w);
    if (is_average) kiln_edit_int(&n->e, "count_include_pad", ncnn_int(n, 6, 0) || mode >= UPPER);
    return x;
}

/* The height and width that the result has, if they do not come from scales. */
static int read_target_size(ncnn_importer *n) {
    const char *expression = ncnn_string(n, 9);
    int items[NCNN_MAX_RANK + 1];
    if (expression) {
        if (ncnn_expressions(n, expression, items) < 2) items[1] = ncnn_named_size(n, n->inputs, 'h');
    } else if (n->layer->input_count > 1) {
        for (int i = 0; i < 2; i++) items[i] = ncnn_named_size(n, &n->inputs[1], "wh"[i]);
    } else {
        const int64_t height = n->rank == 2 ? 1 : ncnn_int(n, 3, 0), width = ncnn_int(n, 4, 0);
        return height && width ? NCNN_INTS(n, height, width) : KILN_NO_VALUE;
    }
    return kiln_edit_concat(&n->e, 2, (int[]){items[1], items[0]}, 0);
}

/* Of a matrix, only the rows are resized. */
static int import_interp(ncnn_importer *n, int x) {
    enum { NEAREST = 1, CUBIC = 3 };
    static const char modes[][8] = {[NEAREST] = "nearest", "linear", "cubic"};
    const int mode = ncnn_choice(n, 0, 0, NEAREST, CUBIC);
    const bool is_matrix = n->rank == 2;
    if (!is_matrix) x = ncnn_with_channels(n, x, 2);
    const float factors[] = {is_matrix ? 1 : ncnn_float(n, 1, 1), ncnn_float(n, 2, 1)};
    const int scales = kiln_edit_array(&n->e, NULL, KILN_F32, 1, (int64_t[]){2}, factors);
    int sizes = read_target_size(n);
    if (sizes != KILN_NO_VALUE && is_matrix) sizes = NCNN_FORMULA(n, "[dim(x, 1), Gather(sizes, [1])]", x, sizes);
    x = NCNN_OP(n, "Resize", x, KILN_NO_VALUE, sizes == KILN_NO_VALUE ? scales : KILN_NO_VALUE, sizes);
    kiln_edit_ints(&n->e, "axes", KILN_LIST(-2, -1));
    kiln_edit_string(&n->e, "mode", modes[mode]);
    kiln_edit_string(&n->e, "nearest_mode", "floor");
    const char *transform = ncnn_int(n, 6, 0) ? "align_corners" : "half_pixel";
    kiln_edit_string(&n->e, "coordinate_transformation_mode", mode == NEAREST ? "asymmetric" : transform);
    return x;
}

/* With parameter 3, the grid has its coordinates along its first axis, not its last. */
static int import_grid_sample(ncnn_importer *n, int x) {
    static const char modes[][8] = {"linear", "nearest", "cubic"}, borders[][12] = {"zeros", "border", "reflection"};
    if (n->rank < 3) ncnn_fail(n, KILN_INVALID_FILE, "its input has %d axes", n->rank);
    int64_t order[] = {0, 2, 3, 4, 1};
    order[n->rank] = 1;
    const int grid = ncnn_input(n, 1);
    x = NCNN_OP(n, "GridSample", x,
                ncnn_int(n, 3, 0) ? kiln_edit_transpose(&n->e, grid, (size_t)n->rank + 1, order) : grid);
    kiln_edit_string(&n->e, "mode", modes[ncnn_choice(n, 0, 1, 1, 3) - 1]);
    kiln_edit_string(&n->e, "padding_mode", borders[ncnn_choice(n, 1, 1, 1, 3) - 1]);
    kiln_edit_int(&n->e, "align_corners", ncnn_int(n, 2, 0));
    return x;
}

const ncnn_layer_type ncnn_sampling_layers[] = {
    {"GridSample", import_grid_sample, .least_inputs = 2, .flags = NCNN_USES_RANK | NCNN_KEEPS_RANK},
    {"Interp", import_interp, .least_inputs = 1, .flags = NCNN_USES_ALL_RANKS | NCNN_KEEPS_RANK},
    {"Pooling", import_pooling, .least_inputs = 1, .input_rank = 3},
    {"Pooling1D", import_pooling, .least_inputs = 1, .input_rank = 2},
    {"Pooling3D", import_pooling, .least_inputs = 1, .input_rank = 4},
    {0},
};
