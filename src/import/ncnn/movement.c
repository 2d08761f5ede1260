/* Layers that bring in, copy or rearrange elements. */
#include "import/ncnn/ncnn.h"

/* The shape that parameters w, h, d and c give, with a batch of 1 in front. Yields its rank without that. */
static int read_shape(ncnn_importer *n, int64_t unset, int64_t shape[NCNN_MAX_RANK + 1]) {
    const int64_t w = ncnn_int(n, 0, unset), h = ncnn_int(n, 1, unset), d = ncnn_int(n, 11, unset);
    const int64_t c = ncnn_int(n, 2, unset);
    const int rank = w == unset ? 0 : h == unset ? 1 : c == unset ? 2 : d == unset ? 3 : 4;
    shape[1] = c;
    shape[2] = d;
    if (rank > 1) shape[rank - 1] = h;
    shape[rank] = w;
    shape[0] = 1;
    return rank;
}

/* Its sizes are only hints, which ncnn does not check. */
static void import_input(ncnn_importer *n) {
    static const char *const names[][NCNN_MAX_RANK] = {
        {"width"}, {"height", "width"}, {"channels", "height", "width"}, {"channels", "depth", "height", "width"}};
    int64_t shape[NCNN_MAX_RANK + 1];
    const int hinted = read_shape(n, 0, shape), rank = n->outputs[0].rank = hinted ? hinted : 3;
    kiln_dimension dimensions[NCNN_MAX_RANK + 1] = {{-1, "batch"}};
    for (int i = 0; i < rank; i++) dimensions[i + 1] = (kiln_dimension){-1, names[rank - 1][i]};
    n->outputs[0].input = OUTPUT = kiln_edit_input(&n->e, n->outputs[0].name, KILN_F32, -1, NULL);
    kiln_edit_declare(&n->e, OUTPUT, &(kiln_port){.type = KILN_F32, .rank = rank + 1, .dimensions = dimensions});
}

static void import_memory_data(ncnn_importer *n) {
    int64_t shape[NCNN_MAX_RANK + 1];
    const int rank = n->outputs[0].rank = read_shape(n, 0, shape);
    if (!rank) ncnn_fail(n, KILN_INVALID_FILE, "it has no size");
    OUTPUT = ncnn_weights(n, !ncnn_int(n, 21, 1), rank + 1, shape);
}

static void import_copies(ncnn_importer *n) {
    for (int i = 0; i < n->layer->output_count; i++) {
        const ncnn_blob *source = &n->inputs[i < n->layer->input_count ? i : 0];
        n->outputs[i] = (ncnn_blob){n->outputs[i].name, source->value, source->rank, source->input};
    }
}

static void import_concat(ncnn_importer *n) {
    int *values = ncnn_allocate(n, n->layer->input_count, sizeof *values);
    for (int i = 0; values && i < n->layer->input_count; i++) values[i] = n->inputs[i].value;
    OUTPUT = kiln_edit_concat(&n->e, n->layer->input_count, values, ncnn_axis(n, ncnn_int(n, 0, 0), RANK));
}

/* Pieces end at given positions, or have given lengths, or share what is left evenly. */
static void import_slice(ncnn_importer *n) {
    const ncnn_array lengths = ncnn_ints(n, 0), positions = ncnn_ints(n, 2);
    const int64_t axis = ncnn_axis(n, ncnn_int(n, 1, 0), RANK);
    const int count = n->layer->output_count, size = kiln_edit_sizes(&n->e, INPUT, (int)axis, 1);
    if (positions.count ? positions.count < count - 1 : lengths.count < count)
        ncnn_fail(n, KILN_INVALID_FILE, "it has fewer slices than outputs");
    for (int i = 0, start = NCNN_INTS(n, 0), end; i < count && !n->e.status; i++, start = end) {
        if (positions.count)
            end = i + 1 < count ? NCNN_INTS(n, (int64_t)positions.at[i]) : size;
        else if (lengths.at[i] == NCNN_UNSET)
            end = NCNN_OP(n, "Add", start, NCNN_OP(n, "Div", NCNN_OP(n, "Sub", size, start), NCNN_INTS(n, count - i)));
        else
            end = NCNN_OP(n, "Add", start, NCNN_INTS(n, (int64_t)lengths.at[i]));
        n->outputs[i].value = NCNN_OP(n, "Slice", INPUT, start, end, NCNN_INTS(n, axis));
    }
}

/* ncnn's name for the axis at `position`, counted from 1. */
static char axis_name(int position, int rank) {
    return position == rank ? 'w' : position == rank - 1 ? 'h' : position == 1 ? 'c' : 'd';
}

static void import_reshape(ncnn_importer *n) {
    enum { NO_BATCH_AXIS = 233 };
    int64_t shape[NCNN_MAX_RANK + 1];
    int items[NCNN_MAX_RANK], sizes[NCNN_MAX_RANK + 1] = {NCNN_INTS(n, 0)};
    const char *expression = ncnn_string(n, 6);
    const int rank = expression ? ncnn_expressions(n, expression, items) : read_shape(n, NCNN_UNSET, shape);
    if (!rank) ncnn_fail(n, KILN_INVALID_FILE, "it has no shape");
    if (ncnn_int(n, 3, 0) || ncnn_int(n, 12, NO_BATCH_AXIS) != NO_BATCH_AXIS ||
        ncnn_int(n, 13, NO_BATCH_AXIS) != NO_BATCH_AXIS)
        ncnn_fail(n, KILN_UNSUPPORTED, "it also permutes, or moves the batch axis");
    for (int i = 1; i <= rank; i++)
        sizes[i] = expression ? items[rank - i]
                   : shape[i] ? NCNN_INTS(n, shape[i])
                              : ncnn_named_size(n, n->inputs, axis_name(i, rank));
    OUTPUT = NCNN_OP(n, "Reshape", INPUT, kiln_edit_concat(&n->e, rank + 1, sizes, 0));
    n->outputs[0].rank = rank;
}

static void import_flatten(ncnn_importer *n) {
    OUTPUT = NCNN_OP(n, "Flatten", INPUT);
    n->outputs[0].rank = 1;
}

/* The orders are numbered lexicographically. */
static void import_permute(ncnn_importer *n) {
    static const int factorials[] = {1, 1, 2, 6, 24};
    int64_t number = RANK > 1 ? ncnn_int(n, 0, 0) : 0, order[] = {0, 1, 2, 3, 4};
    if (number < 0 || number >= factorials[RANK]) ncnn_fail(n, KILN_INVALID_FILE, "it has no order %d", (int)number);
    for (int i = 1; i < RANK && !n->e.status; number %= factorials[RANK - i++]) {
        for (int64_t j = i + number / factorials[RANK - i]; j > i; j--) {
            const int64_t chosen = order[j];
            order[j] = order[j - 1];
            order[j - 1] = chosen;
        }
    }
    OUTPUT = kiln_edit_transpose(&n->e, INPUT, RANK + 1, order);
}

/* Parameter `id` as a list of the graph's axes, for blobs of `rank`. Yields how many. */
static int read_axes(ncnn_importer *n, int id, int rank, int64_t axes[NCNN_MAX_RANK]) {
    const ncnn_array given = ncnn_ints(n, id);
    if (given.count > rank || rank > NCNN_MAX_RANK) ncnn_fail(n, KILN_INVALID_FILE, "it has too many axes");
    for (int i = 0; i < given.count && !n->e.status; i++) axes[i] = ncnn_axis(n, (int64_t)given.at[i], rank);
    return n->e.status ? 0 : given.count;
}

static void import_squeeze(ncnn_importer *n) {
    int64_t axes[NCNN_MAX_RANK];
    int count = read_axes(n, 3, RANK, axes);
    for (int i = 1, listed = count; !listed && i <= RANK; i++) {
        const char name = axis_name(i, RANK);
        if (ncnn_int(n, name == 'w' ? 0 : name == 'h' ? 1 : name == 'c' ? 2 : 11, 0)) axes[count++] = i;
    }
    count -= count == RANK; /* a blob keeps one axis */
    OUTPUT = count ? NCNN_OP(n, "Squeeze", INPUT, kiln_edit_list(&n->e, count, axes)) : INPUT;
    n->outputs[0].rank = RANK - count;
}

static void import_expand_dims(ncnn_importer *n) {
    int64_t axes[NCNN_MAX_RANK];
    const int count = read_axes(n, 3, n->outputs[0].rank = RANK + ncnn_ints(n, 3).count, axes);
    if (!count) ncnn_fail(n, KILN_UNSUPPORTED, "it lists no axes");
    OUTPUT = NCNN_OP(n, "Unsqueeze", INPUT, kiln_edit_list(&n->e, count, axes));
}

/* A list that is given as an expression or as an array. Yields its length in `count`. */
static int read_bounds(ncnn_importer *n, int expression_id, int array_id, int *count) {
    int items[NCNN_MAX_RANK];
    const char *expression = ncnn_string(n, expression_id);
    const ncnn_array given = ncnn_ints(n, array_id);
    *count = expression ? ncnn_expressions(n, expression, items) : (int)kiln_min(given.count, NCNN_MAX_RANK);
    for (int i = 0; !expression && i < *count; i++)
        items[i] = NCNN_INTS(n, given.at[i] == NCNN_UNSET ? 0 : (int64_t)given.at[i]);
    return *count ? kiln_edit_concat(&n->e, *count, items, 0) : KILN_NO_VALUE;
}

/* As in NumPy, except that an end of 0 is the axis's own. */
static bool crop_by_bounds(ncnn_importer *n) {
    int count, end_count, axis_count;
    const int starts = read_bounds(n, 19, 9, &count), ends = read_bounds(n, 20, 10, &end_count);
    if (!count || !end_count) return false;
    int axes = read_bounds(n, 21, 11, &axis_count);
    if (!axis_count) axes = kiln_edit_list(&n->e, count, (int64_t[]){0, 1, 2, 3});
    axes = NCNN_OP(n, "Add", NCNN_OP(n, "Mod", axes, NCNN_INTS(n, RANK)), NCNN_INTS(n, 1));
    const int is_open = NCNN_OP(n, "Equal", ends, NCNN_INTS(n, 0));
    OUTPUT = NCNN_OP(n, "Slice", INPUT, starts, NCNN_OP(n, "Where", is_open, NCNN_INTS(n, INT32_MAX), ends), axes);
    return true;
}

/* Each axis has an offset; and a length and a margin at its end, or the size of a second input. */
static void import_crop(ncnn_importer *n) {
    if (crop_by_bounds(n)) return;
    const ncnn_blob *reference = n->layer->input_count > 1 ? &n->inputs[1] : NULL;
    OUTPUT = INPUT;
    for (int axis = 1; axis <= RANK; axis++) {
        const char name = axis_name(axis, RANK);
        const int *ids = name == 'w'   ? (int[]){0, 3, 6}
                         : name == 'h' ? (int[]){1, 4, 7}
                         : name == 'c' ? (int[]){2, 5, 8}
                                       : (int[]){13, 14, 15};
        const int64_t offset = ncnn_int(n, ids[0], 0), length = ncnn_int(n, ids[1], 0);
        if (offset < 0) ncnn_fail(n, KILN_UNSUPPORTED, "its offsets come from a blob");
        const int start = NCNN_INTS(n, offset);
        int end = NCNN_OP(n, "Sub", kiln_edit_sizes(&n->e, INPUT, axis, 1), NCNN_INTS(n, ncnn_int(n, ids[2], 0)));
        if (reference && (name != 'c' || reference->rank == RANK))
            end = NCNN_OP(n, "Add", start, ncnn_named_size(n, reference, name));
        if (!reference && length > 0) end = NCNN_OP(n, "Min", end, NCNN_INTS(n, offset + length));
        OUTPUT = NCNN_OP(n, "Slice", OUTPUT, start, end, NCNN_INTS(n, axis));
    }
}

static void import_padding(ncnn_importer *n) {
    static const char *const modes[] = {"constant", "edge", "reflect"};
    static const int ids[][2] = {{2, 3}, {0, 1}, {7, 8}}; /* before and after, from the innermost axis */
    const int64_t mode = ncnn_int(n, 4, 0), value_count = ncnn_int(n, 6, 0);
    int64_t pads[2 * (NCNN_MAX_RANK + 1)] = {0};
    for (int i = 0; i < 2 * kiln_min(RANK, 3); i++)
        if ((pads[RANK - i / 2 + i % 2 * (RANK + 1)] = ncnn_int(n, ids[i / 2][i % 2], 0)) < 0)
            ncnn_fail(n, KILN_UNSUPPORTED, "its pads are negative, or come from a blob");
    if (mode < 0 || mode > 2) ncnn_fail(n, KILN_INVALID_FILE, "it has no type %d", (int)mode);
    if (n->e.status) return;
    const int amounts = kiln_edit_list(&n->e, 2 * ((size_t)RANK + 1), pads);
    OUTPUT = NCNN_OP(n, "Pad", INPUT, amounts, kiln_edit_scalar(&n->e, value_count ? 0 : ncnn_float(n, 5, 0)));
    kiln_edit_string(&n->e, "mode", modes[mode]);
    const int values = value_count ? ncnn_channel_weights(n, value_count, RANK) : KILN_NO_VALUE;
    if (!value_count || mode) return;
    const int zeros = NCNN_OP(n, "ConstantOfShape", NCNN_OP(n, "Shape", INPUT));
    OUTPUT = NCNN_OP(n, "Add", OUTPUT,
                     NCNN_OP(n, "Mul", NCNN_OP(n, "Pad", zeros, amounts, kiln_edit_scalar(&n->e, 1)), values));
}

static void import_pixel_shuffle(ncnn_importer *n) {
    OUTPUT = NCNN_OP(n, "DepthToSpace", INPUT);
    kiln_edit_int(&n->e, "blocksize", ncnn_positive(n, 0, 1));
    kiln_edit_string(&n->e, "mode", ncnn_int(n, 1, 0) ? "DCR" : "CRD");
}

/* Mode 0 is PyTorch's pixel_unshuffle, and mode 1 is SpaceToDepth. */
static void import_reorg(ncnn_importer *n) {
    const int stride = NCNN_INTS(n, ncnn_positive(n, 0, 1));
    const int rows = NCNN_OP(n, "Div", kiln_edit_sizes(&n->e, INPUT, 2, 1), stride);
    const int columns = NCNN_OP(n, "Div", kiln_edit_sizes(&n->e, INPUT, 3, 1), stride);
    int x = NCNN_OP(n, "Reshape", INPUT,
                    kiln_edit_concat(&n->e, 5, (int[]){NCNN_INTS(n, 0, 0), rows, stride, columns, stride}, 0));
    x = kiln_edit_transpose(&n->e, x, 6,
                            ncnn_int(n, 1, 0) ? (int64_t[]){0, 3, 5, 1, 2, 4} : (int64_t[]){0, 1, 3, 5, 2, 4});
    OUTPUT = NCNN_OP(n, "Reshape", x, kiln_edit_concat(&n->e, 3, (int[]){NCNN_INTS(n, 0, -1), rows, columns}, 0));
}

static void import_shuffle_channel(ncnn_importer *n) {
    const int64_t groups = ncnn_positive(n, 0, 1);
    const int split = ncnn_int(n, 1, 0) ? NCNN_INTS(n, 0, -1, groups) : NCNN_INTS(n, 0, groups, -1);
    const int x = NCNN_OP(n, "Reshape", INPUT,
                          kiln_edit_concat(&n->e, 2, (int[]){split, kiln_edit_sizes(&n->e, INPUT, 2, RANK - 1)}, 0));
    const int swapped = kiln_edit_transpose(&n->e, x, RANK + 2, (int64_t[]){0, 2, 1, 3, 4, 5});
    OUTPUT = NCNN_OP(n, "Reshape", swapped, NCNN_OP(n, "Shape", INPUT));
}

const ncnn_layer_type ncnn_movement_layers[] = {
    {"Concat", 1, import_concat},
    {"Crop", 1, import_crop},
    {"DeepCopy", 1, import_copies},
    {"ExpandDims", 1, import_expand_dims},
    {"Flatten", 1, import_flatten},
    {"Input", 0, import_input},
    {"MemoryData", 0, import_memory_data},
    {"Noop", 1, import_copies},
    {"Padding", 1, import_padding},
    {"Permute", 1, import_permute},
    {"PixelShuffle", 1, import_pixel_shuffle},
    {"Reorg", 1, import_reorg},
    {"Reshape", 1, import_reshape},
    {"ShuffleChannel", 1, import_shuffle_channel},
    {"Slice", 1, import_slice},
    {"Split", 1, import_copies},
    {"Squeeze", 1, import_squeeze},
    {0},
};
