/* Layers that bring in, copy or rearrange elements. */
#include "import/ncnn/ncnn.h"

/* The shape that parameters w, h, d and c give, with a batch of 1 in front. Yields its rank without that. */
static int read_shape(ncnn_importer *n, int64_t unset, int64_t shape[NCNN_MAX_RANK + 1]) {
    const int64_t w = ncnn_int(n, 0, unset), h = ncnn_int(n, 1, unset), d = ncnn_int(n, 11, unset);
    const int64_t c = ncnn_int(n, 2, unset);
    int rank = 0;
    for (const int64_t *size = (int64_t[]){w, h, c, d}; rank < NCNN_MAX_RANK; rank++)
        if (size[rank] == unset || size[rank] == NCNN_UNSET) break;
    shape[1] = c;
    shape[2] = d;
    if (rank > 1) shape[rank - 1] = h;
    shape[rank] = w;
    shape[0] = 1;
    return rank;
}

/* ncnn does not check its sizes, so they give only the rank. */
static int import_input(ncnn_importer *n, int x) {
    (void)x;
    int64_t shape[NCNN_MAX_RANK + 1];
    for (int i = 0; i < n->layer->output_count; i++) ncnn_add_input(n, &n->outputs[i], read_shape(n, 0, shape));
    return n->outputs[0].value;
}

static int import_memory_data(ncnn_importer *n, int x) {
    int64_t shape[NCNN_MAX_RANK + 1];
    const int rank = read_shape(n, 0, shape);
    n->outputs[0].rank = (int)kiln_max(rank, 1);
    x = rank ? ncnn_weights(n, !ncnn_int(n, 21, 1), rank + 1, shape)
             : kiln_edit_array(&n->e, NULL, KILN_F32, 2, (int64_t[]){1, 1}, &(float){0});
    return ncnn_hint_for(n, n->outputs[0].name).holds_integers ? NCNN_FORMULA(n, "BitCast(x, to=6)", x) : x;
}

static int import_copies(ncnn_importer *n, int x) {
    if (!n->layer->input_count) ncnn_fail(n, KILN_INVALID_FILE, "it has too few inputs");
    for (int i = 0; i < n->layer->output_count; i++) {
        const char *name = n->outputs[i].name;
        n->outputs[i] = n->inputs[i < n->layer->input_count ? i : 0];
        n->outputs[i].name = name;
        n->outputs[i].is_read = false;
    }
    return x;
}

static int import_concat(ncnn_importer *n, int x) {
    int *values = ncnn_allocate(n, n->layer->input_count, sizeof *values);
    if (!values) return x;
    for (int i = 0; i < n->layer->input_count; i++) values[i] = n->inputs[i].value;
    return kiln_edit_concat(&n->e, n->layer->input_count, values, ncnn_axis(n, ncnn_int(n, 0, 0), n->rank));
}

/* Pieces end at given positions, or have given lengths, or share what is left evenly. */
static int import_slice(ncnn_importer *n, int x) {
    const ncnn_array lengths = ncnn_ints(n, 0), positions = ncnn_ints(n, 2);
    const int64_t axis = ncnn_axis(n, ncnn_int(n, 1, 0), n->rank);
    const int count = n->layer->output_count, size = kiln_edit_sizes(&n->e, x, (int)axis, 1);
    if (positions.count ? positions.count < count - 1 : lengths.count < count)
        ncnn_fail(n, KILN_INVALID_FILE, "it has fewer slices than outputs");
    for (int i = 0, start = NCNN_INTS(n, 0), end; i < count && !n->e.status; i++, start = end) {
        if (positions.count)
            end = i + 1 < count ? NCNN_INTS(n, (int64_t)positions.at[i]) : size;
        else if (lengths.at[i] == NCNN_UNSET)
            end = NCNN_OP(n, "Add", start, NCNN_OP(n, "Div", NCNN_OP(n, "Sub", size, start), NCNN_INTS(n, count - i)));
        else
            end = NCNN_OP(n, "Add", start, NCNN_INTS(n, (int64_t)lengths.at[i]));
        n->outputs[i].value = NCNN_OP(n, "Slice", x, start, end, NCNN_INTS(n, axis));
    }
    return n->outputs[0].value;
}

/* ncnn's name for the axis at `position`, counted from 1. */
static char axis_name(int position, int rank) {
    return position == rank ? 'w' : position == rank - 1 ? 'h' : position == 1 ? 'c' : 'd';
}

static int move_axis(ncnn_importer *n, int x, int axes, int64_t from, int64_t to) {
    int64_t order[NCNN_MAX_RANK + 1];
    for (int i = 0, next = 0; i < axes; i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return kiln_edit_transpose(&n->e, x, (size_t)axes, order);
}

/* Parameters 12 and 13 make the batch one of the axes of the shape before, and of the shape after. */
static int import_reshape(ncnn_importer *n, int x) {
    enum { NO_BATCH_AXIS = 233 };
    const int64_t from = ncnn_int(n, 12, NO_BATCH_AXIS), to = ncnn_int(n, 13, NO_BATCH_AXIS);
    const bool is_plain = from == NO_BATCH_AXIS && to == NO_BATCH_AXIS;
    int64_t shape[NCNN_MAX_RANK + 1];
    int items[NCNN_MAX_RANK + 1], sizes[NCNN_MAX_RANK + 2] = {NCNN_INTS(n, 0)};
    const char *expression = ncnn_string(n, 6);
    const int count = expression ? ncnn_expressions(n, expression, items) : read_shape(n, NCNN_UNSET, shape);
    if (!count || count - (to != NO_BATCH_AXIS) > NCNN_MAX_RANK || count - (to != NO_BATCH_AXIS) < 1)
        ncnn_fail(n, KILN_INVALID_FILE, "its shape has %d axes", count);
    if (ncnn_int(n, 3, 0))
        ncnn_fail(n, KILN_UNSUPPORTED, "it also permutes, which ncnn no longer does; convert it again");
    if (n->e.status) return x;
    for (int i = 1; i <= count; i++) {
        if (expression)
            sizes[i] = items[count - i];
        else
            sizes[i] =
                shape[i] || !is_plain ? NCNN_INTS(n, shape[i]) : ncnn_named_size(n, n->inputs, axis_name(i, count));
    }
    n->outputs[0].rank = count - (to != NO_BATCH_AXIS);
    if (is_plain) return NCNN_OP(n, "Reshape", x, kiln_edit_concat(&n->e, count + 1, sizes, 0));
    x = from == NO_BATCH_AXIS ? NCNN_FORMULA(n, "Squeeze(x, [0])", x)
                              : move_axis(n, x, n->rank + 1, 0, ncnn_axis(n, from, n->rank + 1) - 1);
    x = NCNN_OP(n, "Reshape", x, kiln_edit_concat(&n->e, count, sizes + 1, 0));
    return to == NO_BATCH_AXIS ? NCNN_FORMULA(n, "Unsqueeze(x, [0])", x)
                               : move_axis(n, x, count, ncnn_axis(n, to, count) - 1, 0);
}

static int import_flatten(ncnn_importer *n, int x) { return NCNN_OP(n, "Flatten", x); }

/* The orders are numbered lexicographically. */
static int import_permute(ncnn_importer *n, int x) {
    static const int factorials[] = {1, 1, 2, 6, 24};
    int64_t number = n->rank > 1 ? ncnn_int(n, 0, 0) : 0, order[] = {0, 1, 2, 3, 4};
    if (number < 0 || number >= factorials[n->rank]) ncnn_fail(n, KILN_INVALID_FILE, "it has no order %d", (int)number);
    for (int i = 1; i < n->rank && !n->e.status; number %= factorials[n->rank - i++]) {
        for (int64_t j = i + number / factorials[n->rank - i]; j > i; j--) {
            const int64_t chosen = order[j];
            order[j] = order[j - 1];
            order[j - 1] = chosen;
        }
    }
    return kiln_edit_transpose(&n->e, x, n->rank + 1, order);
}

static int import_squeeze(ncnn_importer *n, int x) {
    int64_t axes[NCNN_MAX_RANK], spared[NCNN_MAX_RANK + 1] = {1};
    int count = ncnn_axes(n, 3, n->rank, axes);
    if (count) {
        count -= count == n->rank; /* a blob keeps one axis */
        n->outputs[0].rank = n->rank - count;
        return count ? NCNN_OP(n, "Squeeze", x, kiln_edit_list(&n->e, count, axes)) : x;
    }
    /* With flags in place of a list, it drops whichever of those axes have size 1. */
    for (int i = 1; i <= n->rank; i++) {
        const char name = axis_name(i, n->rank);
        spared[i] = !ncnn_int(n, name == 'w' ? 0 : name == 'h' ? 1 : name == 'c' ? 2 : 11, 0);
    }
    const int flags = kiln_edit_list(&n->e, (size_t)n->rank + 1, spared);
    const int kept = NCNN_FORMULA(n, "Compress(Shape(x), Greater(Shape(x) + flags, 1))", x, flags);
    n->outputs[0].rank = NCNN_UNKNOWN_RANK;
    return NCNN_FORMULA(n, "Reshape(x, Slice([kept, 1], [0], Max(Shape(kept), 2)))", x, kept);
}

static int import_expand_dims(ncnn_importer *n, int x) {
    int64_t axes[NCNN_MAX_RANK];
    const int count = ncnn_axes(n, 3, n->outputs[0].rank = n->rank + ncnn_ints(n, 3).count, axes);
    if (!count) ncnn_fail(n, KILN_UNSUPPORTED, "it lists no axes");
    return NCNN_OP(n, "Unsqueeze", x, kiln_edit_list(&n->e, count, axes));
}

/* A list that is given as an expression or as an array. Yields its length in `count`. */
static int read_bounds(ncnn_importer *n, int expression_id, int array_id, int *count) {
    int items[NCNN_MAX_RANK + 1];
    const char *expression = ncnn_string(n, expression_id);
    const ncnn_array given = ncnn_ints(n, array_id);
    *count = expression ? ncnn_expressions(n, expression, items) : (int)kiln_min(given.count, NCNN_MAX_RANK);
    for (int i = 0; !expression && i < *count; i++)
        items[i] = NCNN_INTS(n, given.at[i] == NCNN_UNSET ? 0 : (int64_t)given.at[i]);
    return *count ? kiln_edit_concat(&n->e, *count, items, 0) : KILN_NO_VALUE;
}

/* The graph's axes that Crop's or CopyTo's `count` bounds are for. */
static int read_bounded_axes(ncnn_importer *n, int count) {
    int axis_count, axes = read_bounds(n, 21, 11, &axis_count);
    if (!axis_count) axes = kiln_edit_list(&n->e, count, (int64_t[]){0, 1, 2, 3, 4});
    const int rank = NCNN_INTS(n, n->rank);
    return NCNN_FORMULA(n, "Mod(axes, rank) + 1", axes, rank);
}

/* Crop's and CopyTo's parameters for one axis. */
typedef struct crop_ids {
    int offset, length, margin;
} crop_ids;

static crop_ids crop_ids_of(char name) {
    const int first = name == 'w' ? 0 : name == 'h' ? 1 : 2;
    return name == 'd' ? (crop_ids){13, 14, 15} : (crop_ids){first, first + 3, first + 6};
}

/* Each axis has an offset; and a length and a margin at its end, or the size of a second input. */
static int import_crop(ncnn_importer *n, int x) {
    int count, end_count;
    const int starts = read_bounds(n, 19, 9, &count), ends = read_bounds(n, 20, 10, &end_count);
    if (count && end_count) { /* as in NumPy, except that an end of 0 is the axis's own */
        const int axes = read_bounded_axes(n, count);
        return NCNN_FORMULA(n, "Slice(x, starts, Where(Equal(ends, 0), 2147483647, ends), axes)", x, starts, ends,
                            axes);
    }
    const ncnn_blob *reference = n->layer->input_count > 1 ? &n->inputs[1] : NULL;
    for (int axis = 1; axis <= n->rank; axis++) {
        const char name = axis_name(axis, n->rank);
        const crop_ids ids = crop_ids_of(name);
        const int64_t offset = ncnn_int(n, ids.offset, 0), length = ncnn_int(n, ids.length, 0);
        if (offset < 0) ncnn_fail(n, KILN_UNSUPPORTED, "its offsets come from a blob");
        const int start = NCNN_INTS(n, offset);
        int end = NCNN_OP(n, "Sub", kiln_edit_sizes(&n->e, x, axis, 1), NCNN_INTS(n, ncnn_int(n, ids.margin, 0)));
        if (reference && (name != 'c' || reference->rank == n->rank))
            end = NCNN_OP(n, "Add", start, ncnn_named_size(n, reference, name));
        if (!reference && length > 0) end = NCNN_OP(n, "Min", end, NCNN_INTS(n, offset + length));
        x = NCNN_OP(n, "Slice", x, start, end, NCNN_INTS(n, axis));
    }
    return x;
}

/* Writes the second input over a part of the first. */
static int import_copy_to(ncnn_importer *n, int x) {
    int count;
    int64_t offsets[NCNN_MAX_RANK + 1] = {0};
    const int starts = read_bounds(n, 19, 9, &count), part = ncnn_input(n, 1);
    for (int axis = 1; axis <= n->rank && !count; axis++)
        offsets[axis] = ncnn_int(n, crop_ids_of(axis_name(axis, n->rank)).offset, 0);
    int before = kiln_edit_list(&n->e, (size_t)n->rank + 1, offsets);
    if (count) {
        const int axes = read_bounded_axes(n, count);
        before = NCNN_FORMULA(n, "ScatterElements(before, axes, Mod(starts, Gather(Shape(x), axes)))", before, axes,
                              starts, x);
    }
    const int room = NCNN_FORMULA(n, "[0, Shape(x, start=1) - Shape(part, start=1)]", x, part);
    const int pads = NCNN_FORMULA(n, "[Min(before, room), Max(room - before, 0)]", before, room);
    return NCNN_FORMULA(n, "Where(bool(Pad(Expand(1.0, Shape(part)), pads)), Pad(part, pads), x)", part, pads, x);
}

static int import_padding(ncnn_importer *n, int x) {
    static const char *const modes[] = {"constant", "edge", "reflect"};
    static const int ids[][2] = {{2, 3}, {0, 1}, {7, 8}}; /* before and after, from the innermost axis */
    const int64_t mode = ncnn_choice(n, 4, 0, 0, 2), value_count = ncnn_int(n, 6, 0);
    int64_t pads[2 * (NCNN_MAX_RANK + 1)] = {0};
    for (int i = 0; i < 2 * kiln_min(n->rank, 3); i++)
        if ((pads[n->rank - i / 2 + i % 2 * (n->rank + 1)] = ncnn_int(n, ids[i / 2][i % 2], 0)) < 0)
            ncnn_fail(n, KILN_UNSUPPORTED, "its pads are negative, or come from a blob");
    const int amounts = kiln_edit_list(&n->e, 2 * ((size_t)n->rank + 1), pads);
    const int y = NCNN_OP(n, "Pad", x, amounts, kiln_edit_scalar(&n->e, value_count ? 0 : ncnn_float(n, 5, 0)));
    kiln_edit_string(&n->e, "mode", modes[mode]);
    const int values = value_count ? ncnn_channel_weights(n, value_count, n->rank) : KILN_NO_VALUE;
    if (!value_count || mode) return y;
    return NCNN_FORMULA(n, "y + Pad(ConstantOfShape(Shape(x)), amounts, 1.0) * values", x, y, amounts, values);
}

static int import_pixel_shuffle(ncnn_importer *n, int x) {
    x = NCNN_OP(n, "DepthToSpace", x);
    kiln_edit_int(&n->e, "blocksize", ncnn_positive(n, 0, 1));
    kiln_edit_string(&n->e, "mode", ncnn_int(n, 1, 0) ? "DCR" : "CRD");
    return x;
}

/* Mode 0 is PyTorch's pixel_unshuffle, and mode 1 is SpaceToDepth. */
static int import_reorg(ncnn_importer *n, int x) {
    const int stride = NCNN_INTS(n, ncnn_positive(n, 0, 1));
    const int rows = NCNN_FORMULA(n, "dim(x, 2) / stride", x, stride),
              columns = NCNN_FORMULA(n, "dim(x, 3) / stride", x, stride);
    x = NCNN_FORMULA(n, "Reshape(x, [0, 0, rows, stride, columns, stride])", x, rows, columns, stride);
    const int order = ncnn_int(n, 1, 0) ? NCNN_INTS(n, 0, 3, 5, 1, 2, 4) : NCNN_INTS(n, 0, 1, 3, 5, 2, 4);
    return NCNN_FORMULA(n, "Reshape(Transpose(x, perm=order), [0, -1, rows, columns])", x, order, rows, columns);
}

static int import_shuffle_channel(ncnn_importer *n, int x) {
    const int64_t groups = ncnn_positive(n, 0, 1);
    const int split = ncnn_int(n, 1, 0) ? NCNN_INTS(n, 0, -1, groups) : NCNN_INTS(n, 0, groups, -1);
    const int grouped = NCNN_FORMULA(n, "Reshape(x, [split, Shape(x, start=2)])", x, split);
    const int swapped = kiln_edit_transpose(&n->e, grouped, n->rank + 2, (int64_t[]){0, 2, 1, 3, 4, 5});
    return NCNN_FORMULA(n, "Reshape(swapped, Shape(x))", swapped, x);
}

/* A list of repeats is for the last axes, and may add axes in front. */
static int import_tile(ncnn_importer *n, int x) {
    const ncnn_array given = ncnn_ints(n, 2);
    if (given.count > NCNN_MAX_RANK) ncnn_fail(n, KILN_INVALID_FILE, "it has too many repeats");
    if (n->e.status) return x;
    const int rank = n->outputs[0].rank = (int)kiln_max(n->rank, given.count);
    int64_t repeats[] = {1, 1, 1, 1, 1};
    for (int i = 0; i < given.count; i++) repeats[rank + 1 - given.count + i] = (int64_t)given.at[i];
    if (!given.count) repeats[ncnn_axis(n, ncnn_int(n, 0, 0), rank)] = ncnn_int(n, 1, 1);
    /* ncnn keeps three axes as c, h and w, so a fourth comes second. */
    for (int i = n->rank; i < rank; i++) x = NCNN_OP(n, "Unsqueeze", x, NCNN_INTS(n, i == 3 ? 2 : 1));
    return NCNN_OP(n, "Tile", x, kiln_edit_list(&n->e, (size_t)rank + 1, repeats));
}

static int import_flip(ncnn_importer *n, int x) {
    int64_t axes[NCNN_MAX_RANK];
    for (int i = ncnn_axes(n, 0, n->rank, axes); i--;) {
        const int axis = NCNN_INTS(n, axes[i]);
        x = NCNN_FORMULA(n, "Slice(x, [-1], [-2147483648], axis, [-1])", x, axis);
    }
    return x;
}

/* Makes a matrix of a vector, or takes a vector from a matrix. */
static int import_diagonal(ncnn_importer *n, int x) {
    const int64_t offset = ncnn_int(n, 0, 0);
    const int row = NCNN_INTS(n, kiln_max(-offset, 0)), column = NCNN_INTS(n, kiln_max(offset, 0));
    if (n->rank > 2) ncnn_fail(n, KILN_INVALID_FILE, "its input is no vector or matrix");
    n->outputs[0].rank = n->rank == 1 ? 2 : 1;
    if (n->rank == 1)
        return NCNN_FORMULA(n,
                            "Pad(Where(bool(EyeLike(Expand(1.0, [dim(x, 1), dim(x, 1)]))), Unsqueeze(x, [1]), 0.0), "
                            "[0, row, column, 0, column, row])",
                            x, row, column);
    x = NCNN_FORMULA(n, "Slice(x, [row, column], Shape(x, start=1), [1, 2])", x, row, column);
    return NCNN_FORMULA(n, "Slice(Flatten(x), [0], Min(dim(x, 1), dim(x, 2)) * dim(x, 2), [1], dim(x, 2) + 1)", x);
}

static int import_embed(ncnn_importer *n, int x) {
    const int64_t size = ncnn_positive(n, 0, 0), words = ncnn_positive(n, 1, 0);
    const int table = ncnn_weights(n, true, 2, (int64_t[]){words, size}), last = kiln_edit_integer(&n->e, words - 1);
    const int bias = ncnn_int(n, 2, 0) ? ncnn_channel_weights(n, size, 1) : KILN_NO_VALUE;
    x = NCNN_FORMULA(n, "Gather(table, Clip(int64(Flatten(x)), 0, last))", table, x, last);
    if (ncnn_int(n, 18, 0)) x = NCNN_OP(n, "Div", kiln_edit_cast(&n->e, x, KILN_F32), ncnn_channel_weights(n, 1, 1));
    return bias == KILN_NO_VALUE ? x : NCNN_OP(n, "Add", x, bias);
}

enum { COPIES = NCNN_MOVES | NCNN_KEEPS_RANK, MOVES = NCNN_MOVES | NCNN_USES_RANK };

const ncnn_layer_type ncnn_movement_layers[] = {
    {"Concat", import_concat, .least_inputs = 1, .flags = COPIES | NCNN_USES_RANK},
    {"CopyTo", import_copy_to, .least_inputs = 2, .flags = COPIES | NCNN_USES_RANK},
    {"Crop", import_crop, .least_inputs = 1, .flags = COPIES | NCNN_USES_ALL_RANKS},
    {"DeepCopy", import_copies, .least_inputs = 1, .flags = COPIES},
    {"Diag", import_diagonal, .least_inputs = 1, .flags = NCNN_USES_RANK},
    {"Embed", import_embed, .least_inputs = 1, .flags = NCNN_READS_INTEGERS, .input_rank = 1, .output_rank = 2},
    {"ExpandDims", import_expand_dims, .least_inputs = 1, .flags = MOVES},
    {"Flatten", import_flatten, .least_inputs = 1, .flags = NCNN_MOVES, .output_rank = 1},
    {"Flip", import_flip, .least_inputs = 1, .flags = COPIES | NCNN_USES_RANK},
    {"Input", import_input},
    {"MemoryData", import_memory_data},
    {"Noop", import_copies, .flags = COPIES},
    {"Packing", import_copies, .least_inputs = 1, .flags = COPIES},
    {"Padding", import_padding, .least_inputs = 1, .flags = NCNN_KEEPS_RANK | NCNN_USES_RANK},
    {"Permute", import_permute, .least_inputs = 1, .flags = COPIES | NCNN_USES_RANK},
    {"PixelShuffle", import_pixel_shuffle, .least_inputs = 1, .input_rank = 3},
    {"Reorg", import_reorg, .least_inputs = 1, .input_rank = 3},
    {"Reshape", import_reshape, .least_inputs = 1, .flags = NCNN_MOVES | NCNN_USES_ALL_RANKS},
    {"ShuffleChannel", import_shuffle_channel, .least_inputs = 1, .flags = COPIES | NCNN_USES_RANK},
    {"Slice", import_slice, .least_inputs = 1, .flags = COPIES | NCNN_USES_RANK},
    {"Split", import_copies, .least_inputs = 1, .flags = COPIES},
    {"Squeeze", import_squeeze, .least_inputs = 1, .flags = MOVES},
    {"Tile", import_tile, .least_inputs = 1, .flags = MOVES},
    {0},
};
