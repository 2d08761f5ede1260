#include "checkpoint/attention.h"

#include <inttypes.h>

enum { LARGEST_WINDOW = 48 * 48 };
enum { ROWS = 1, COLUMNS = 2 }; /* the axes of a map of pixel numbers */

/* ---- Partitions ---- */

/* int32 [N, H, W]: 0, 1, 2... */
static ck_value number_pixels(ck_value x) {
    const ck_value batch = ck_shape(x, 0, 1), shape = ck_concat(0, CK_VALUES(batch, ck_shape(x, 2, 4)));
    return ck_reshape(ck_range(CK_OP("ReduceProd", shape), KILN_I32), CK_VALUES(shape));
}

static void require_window(ck_graph *graph, int64_t height, int64_t width) {
    if (height < 1 || width < 1 || height > LARGEST_WINDOW || width > LARGEST_WINDOW / height)
        ck_refuse(graph, "its windows of %" PRId64 "x%" PRId64 " are over the limit of %d pixels", width, height,
                  LARGEST_WINDOW);
}

/* [N, H, W] as [N, H / height, height, W / width, width], or with each pair of sizes the other way round. */
static ck_value split_axes(ck_value numbers, int64_t height, int64_t width, bool sizes_first) {
    const int64_t sides[] = {height, width};
    ck_value shape[5] = {ck_shape(numbers, 0, 1)};
    for (int i = 0; i < 2; i++) {
        const ck_value side = shape[2 + 2 * i - sizes_first] = CK_VECTOR(numbers.graph, sides[i]);
        shape[1 + 2 * i + sizes_first] = CK_OP("Div", ck_shape(numbers, 1 + i, 2 + i), side);
    }
    return ck_reshape(numbers, KILN_COUNT(shape), shape);
}

static ck_value as_rows(ck_value x, int64_t length) { return ck_reshape(x, CK_VALUES(CK_VECTOR(x.graph, -1, length))); }

/* Swin's relative position index, for a window that may be a part of a whole one. */
static ck_value relative_offsets(ck_graph *graph, const ck_windows *whole, int64_t height, int64_t width) {
    const int64_t tokens = height * width;
    int32_t *offsets = ck_allocate(graph, tokens * tokens, sizeof *offsets);
    for (int64_t q = 0; q < tokens; q++) {
        for (int64_t k = 0; k < tokens; k++) {
            const int64_t row = q / width - k / width + whole->height - 1;
            offsets[q * tokens + k] =
                (int32_t)(row * (2 * whole->width - 1) + q % width - k % width + whole->width - 1);
        }
    }
    return ck_constant(graph, KILN_I32, CK_INTS(tokens, tokens), offsets);
}

static void find_places(ck_windows *windows, ck_value numbers) {
    const ck_value flat = CK_VECTOR(numbers.graph, -1), counting = ck_reshape(numbers, CK_VALUES(flat));
    ck_value lists[KILN_COUNT(windows->groups)];
    for (int i = 0; i < windows->count; i++) lists[i] = ck_reshape(windows->groups[i].pixels, CK_VALUES(flat));
    const ck_value places = CK_OP("ScatterElements", counting, ck_concat(0, (size_t)windows->count, lists), counting);
    windows->places = ck_reshape(places, CK_VALUES(ck_shape(numbers, 0, 3)));
}

/* Rows or columns whose windows all have one side along that axis. */
typedef struct band {
    ck_value numbers;
    int64_t side;
} band;

static int cut_into_bands(ck_value numbers, int axis, int64_t side, bool shifted, band bands[3]) {
    const int64_t first = shifted ? side / 2 : 0, last = side - first;
    bands[0] = (band){first ? ck_slice(numbers, axis, first, -last) : numbers, side};
    if (!first) return 1;
    bands[1] = (band){ck_slice(numbers, axis, 0, first), first};
    bands[2] = (band){ck_slice(numbers, axis, -last, INT64_MAX), last};
    if (first != last) return 3;
    bands[1].numbers = ck_concat(axis, CK_VALUES(bands[1].numbers, bands[2].numbers));
    return 2;
}

ck_windows ck_make_windows(ck_value x, int64_t height, int64_t width, bool shifted) {
    require_window(x.graph, height, width);
    ck_windows windows = {height, width};
    const ck_value numbers = number_pixels(x);
    band rows[3], columns[3];
    const int row_count = cut_into_bands(numbers, ROWS, height, shifted, rows);
    for (int i = 0; i < row_count; i++) {
        const int column_count = cut_into_bands(rows[i].numbers, COLUMNS, width, shifted, columns);
        for (int j = 0; j < column_count; j++) {
            const ck_value split = split_axes(columns[j].numbers, rows[i].side, columns[j].side, false);
            ck_window_group *group = &windows.groups[windows.count++];
            group->pixels = as_rows(ck_transpose(split, CK_INTS(0, 1, 3, 2, 4)), rows[i].side * columns[j].side);
            group->offsets = relative_offsets(x.graph, &windows, rows[i].side, columns[j].side);
        }
    }
    find_places(&windows, numbers);
    return windows;
}

ck_windows ck_make_grid(ck_value x, int64_t side) {
    require_window(x.graph, side, side);
    ck_windows windows = {side, side, .count = 1};
    const ck_value numbers = number_pixels(x), split = split_axes(numbers, side, side, true);
    windows.groups[0].pixels = as_rows(ck_transpose(split, CK_INTS(0, 2, 4, 1, 3)), side * side);
    windows.groups[0].offsets = relative_offsets(x.graph, &windows, side, side);
    find_places(&windows, numbers);
    return windows;
}

ck_windows ck_make_phases(ck_value x, int64_t step) {
    ck_windows windows = {.count = 1};
    const ck_value numbers = number_pixels(x), split = split_axes(numbers, step, step, false);
    windows.groups[0].pixels = ck_with_int(CK_OP("Flatten", ck_transpose(split, CK_INTS(0, 2, 4, 1, 3))), "axis", 3);
    find_places(&windows, numbers);
    return windows;
}

static ck_value pad_around(ck_value x, int64_t border) {
    const ck_value pads = CK_VECTOR(x.graph, border, border, border, border);
    return CK_OP("Pad", x, pads, CK_ABSENT, CK_VECTOR(x.graph, 2, 3));
}

/* Along an axis of the padded map: int32 [windows, outer_side], the positions that each window covers. */
static ck_value covered_positions(ck_value x, int axis, int64_t side, int64_t outer_side) {
    const ck_value step = CK_VECTOR(x.graph, side), count = CK_OP("Div", ck_shape(x, axis, axis + 1), step);
    const ck_value starts = as_rows(CK_OP("Mul", ck_range(count, KILN_I64), step), 1);
    return CK_OP("Add", starts, ck_range(CK_VECTOR(x.graph, outer_side), KILN_I64));
}

ck_windows ck_make_overlapping_windows(ck_value x, int64_t side, int64_t outer_side) {
    require_window(x.graph, outer_side, outer_side);
    if (outer_side < side || (outer_side - side) % 2) ck_refuse(x.graph, "its overlapping windows are not centred");
    ck_value pixels = number_pixels(pad_around(x, (outer_side - side) / 2));
    for (int axis = COLUMNS; axis >= ROWS; axis--)
        pixels = ck_with_int(CK_OP("Gather", pixels, covered_positions(x, axis + 1, side, outer_side)), "axis", axis);
    const int64_t queries = side * side, keys = outer_side * outer_side, origin = side - outer_side + 1;
    ck_windows windows = {outer_side, outer_side, .count = 1};
    windows.groups[0].pixels = as_rows(ck_transpose(pixels, CK_INTS(0, 1, 3, 2, 4)), keys);

    /* HAT was trained with this origin, which makes some offsets negative. They count from the table's end. */
    int32_t *offsets = ck_allocate(x.graph, queries * keys, sizeof *offsets);
    for (int64_t q = 0; q < queries; q++) {
        for (int64_t k = 0; k < keys; k++) {
            const int64_t row = k / outer_side - q / side + origin, column = k % outer_side - q % side + origin;
            offsets[q * keys + k] = (int32_t)(row * (side + outer_side - 1) + column);
        }
    }
    windows.groups[0].offsets = ck_constant(x.graph, KILN_I32, CK_INTS(queries, keys), offsets);
    return windows;
}

/* ---- Attention ---- */

/* [N, C, H, W] as [N * H * W, C]. */
static ck_value tokens_of(ck_value x) { return as_rows(ck_transpose(x, CK_INTS(0, 2, 3, 1)), x.channels); }

static ck_qkv tokens_of_all(ck_qkv x) {
    const ck_value q = tokens_of(x.q), k = tokens_of(x.k);
    return (ck_qkv){q, k, tokens_of(x.v)};
}

/* Each becomes [windows, tokens, C]. */
static ck_qkv gather(ck_qkv tokens, ck_value queries, ck_value keys) {
    const ck_value q = CK_OP("Gather", tokens.q, queries), k = CK_OP("Gather", tokens.k, keys);
    return (ck_qkv){q, k, CK_OP("Gather", tokens.v, keys)};
}

/* The feature map, from each group's [windows, tokens, C]. */
static ck_value merge(const ck_windows *windows, ck_value *results) {
    for (int i = 0; i < windows->count; i++) results[i] = as_rows(results[i], results[i].channels);
    const ck_value tokens = ck_concat(0, (size_t)windows->count, results);
    return ck_transpose(CK_OP("Gather", tokens, windows->places), CK_INTS(0, 3, 1, 2));
}

static void require_heads(ck_value x, int64_t heads) {
    if (heads < 1 || x.channels % heads)
        ck_refuse(x.graph, "%" PRId64 " channels do not split into %" PRId64 " heads", x.channels, heads);
}

static ck_value attend(ck_qkv x, int64_t heads, ck_value table, ck_value offsets) {
    require_heads(x.q, heads);
    ck_value bias = CK_ABSENT;
    if (table.name) {
        bias = ck_with_int(CK_OP("Gather", table, offsets), "axis", 1);
        bias = CK_OP("Unsqueeze", bias, CK_VECTOR(table.graph, 0));
    }
    const ck_value y = CK_OP("com.microsoft.MultiHeadAttention", x.q, x.k, x.v, CK_ABSENT, CK_ABSENT, bias);
    return ck_with_int(y, "num_heads", heads);
}

ck_value ck_bias_table(ck_module m, const char *name, int64_t rows, int64_t *heads) {
    const ck_weight *table = ck_get(m, "%s", name);
    ck_require_fit(m, table, table->rank == 2 && table->shape[0] == rows);
    *heads = table->shape[1];
    return ck_transpose(ck_constant(m.graph, KILN_F32, CK_INTS(rows, *heads), table->data), CK_INTS(1, 0));
}

ck_value ck_window_attention(const ck_windows *windows, ck_qkv x, int64_t heads, ck_value table) {
    const ck_qkv tokens = tokens_of_all(x);
    ck_value results[KILN_COUNT(windows->groups)];
    for (int i = 0; i < windows->count; i++) {
        const ck_window_group *group = &windows->groups[i];
        results[i] = attend(gather(tokens, group->pixels, group->pixels), heads, table, group->offsets);
    }
    return merge(windows, results);
}

ck_value ck_overlapping_attention(const ck_windows *windows, const ck_windows *outer, ck_qkv x, int64_t heads,
                                  ck_value table) {
    const int64_t border = (outer->height - windows->height) / 2;
    x.k = pad_around(x.k, border);
    x.v = pad_around(x.v, border);
    const ck_qkv gathered = gather(tokens_of_all(x), windows->groups[0].pixels, outer->groups[0].pixels);
    ck_value result = attend(gathered, heads, table, outer->groups[0].offsets);
    return merge(windows, &result);
}

/* [windows, tokens, C] as [windows, heads, tokens, C / heads]. */
static ck_value split_heads(ck_value x, int64_t heads) {
    const ck_value leading = ck_shape(x, 0, 2);
    x = ck_reshape(x, CK_VALUES(leading, CK_VECTOR(x.graph, heads, x.channels / heads)));
    return ck_transpose(x, CK_INTS(0, 2, 1, 3));
}

/* Each channel's length over the tokens, as [windows, 1, C]. A mean, unlike a sum, stays within fp16's range. */
static ck_value channel_lengths(ck_value x) {
    const double least = 1e-12; /* as in torch.nn.functional.normalize */
    const ck_value squares = CK_OP("Mul", x, x),
                   rms = CK_OP("Sqrt", CK_OP("ReduceMean", squares, CK_VECTOR(x.graph, 1)));
    const ck_value count = ck_with_int(CK_OP("Cast", ck_shape(x, 1, 2)), "to", KILN_F32);
    const ck_value length = CK_OP("Mul", rms, CK_OP("Sqrt", count));
    return CK_OP("Max", length, ck_float(x.graph, least));
}

/* On [windows, tokens, C]. */
static ck_value attend_among_channels(ck_module m, ck_qkv x) {
    const ck_weight *temperature = ck_get(m, "temperature");
    const int64_t heads = temperature->count;
    const ck_ints swap = CK_INTS(0, 1, 3, 2);
    require_heads(x.q, heads);
    const ck_value q_lengths = ck_transpose(split_heads(channel_lengths(x.q), heads), swap);
    const ck_value k_lengths = split_heads(channel_lengths(x.k), heads);
    const ck_value q = ck_transpose(split_heads(x.q, heads), swap), k = split_heads(x.k, heads);
    ck_value scores = CK_OP("Div", CK_OP("Div", CK_OP("MatMul", q, k), q_lengths), k_lengths);
    scores = CK_OP("Mul", scores, ck_constant(m.graph, KILN_F32, CK_INTS(heads, 1, 1), temperature->data));
    const ck_value mixing = ck_transpose(CK_OP("Softmax", scores), swap);
    const ck_value y = ck_transpose(CK_OP("MatMul", split_heads(x.v, heads), mixing), CK_INTS(0, 2, 1, 3));
    return ck_reshape(y, CK_VALUES(ck_shape(x.v, 0, 3)));
}

static ck_value whole_map(ck_value x) {
    const ck_value batch = ck_shape(x, 0, 1), pixels = ck_transpose(x, CK_INTS(0, 2, 3, 1));
    return ck_reshape(pixels, CK_VALUES(batch, CK_VECTOR(x.graph, -1, x.channels)));
}

ck_value ck_channel_attention(ck_module m, const ck_windows *windows, ck_qkv x) {
    if (windows) {
        const ck_value pixels = windows->groups[0].pixels;
        ck_value result = attend_among_channels(m, gather(tokens_of_all(x), pixels, pixels));
        return merge(windows, &result);
    }
    const ck_value q = whole_map(x.q), k = whole_map(x.k);
    const ck_value result = attend_among_channels(m, (ck_qkv){q, k, whole_map(x.v)});
    const ck_value shape = ck_shape(ck_transpose(x.v, CK_INTS(0, 2, 3, 1)), 0, 4);
    return ck_transpose(ck_reshape(result, CK_VALUES(shape)), CK_INTS(0, 3, 1, 2));
}
