/* Matrix products and attention. */
#include "import/ncnn/ncnn.h"

/* A matrix whose rows fit the weights is taken row by row; anything else is flattened. */
static int import_inner_product(ncnn_importer *n, int x) {
    const int64_t outputs = ncnn_positive(n, 0, 0), size = ncnn_positive(n, 2, 0);
    if (size % outputs) ncnn_fail(n, KILN_INVALID_FILE, "its weights do not divide among its outputs");
    int weights = ncnn_weights(n, true, 2, (int64_t[]){outputs, size / outputs});
    const int bias = ncnn_int(n, 1, 0) ? ncnn_channel_weights(n, outputs, 1) : KILN_NO_VALUE,
              k = NCNN_INTS(n, size / outputs);
    x = NCNN_FORMULA(
        n, n->rank == 2 ? "Reshape(x, [Slice(Shape(x), [0], 1 + int64(Equal(dim(x, 2), k))), k])" : "Flatten(x)", x, k);
    if (ncnn_int(n, 8, 0)) {
        weights = ncnn_dequantize_weights(n, weights, outputs, outputs);
        x = ncnn_quantized_input(n, x);
    }
    x = NCNN_FORMULA(n, "MatMul(x, Transpose(weights))", x, weights);
    n->outputs[0].rank = n->rank == 2 ? NCNN_UNKNOWN_RANK : 1;
    n->outputs[0].is_quantized = false;
    return ncnn_fused_activation(n, bias == KILN_NO_VALUE ? x : NCNN_OP(n, "Add", x, bias), 9);
}

static int swap_last_axes(ncnn_importer *n, int x, int rank, bool wanted) {
    int64_t order[] = {0, 1, 2, 3, 4};
    order[rank] = rank - 1;
    order[rank - 1] = rank;
    return wanted ? kiln_edit_transpose(&n->e, x, rank + 1, order) : x;
}

static int unsqueeze(ncnn_importer *n, int x, int64_t axis) { return NCNN_OP(n, "Unsqueeze", x, NCNN_INTS(n, axis)); }

/* As NumPy's, but for the batch axis. */
static int import_matmul(ncnn_importer *n, int x) {
    const int left = n->rank, right = n->inputs[1].rank, rank = (int)kiln_max(kiln_max(left, right), 2);
    int y = ncnn_input(n, 1);
    y = right == 1 ? unsqueeze(n, y, 2) : swap_last_axes(n, y, right, ncnn_int(n, 0, 0));
    for (int i = left; i < rank; i++) x = unsqueeze(n, x, 1);
    for (int i = (int)kiln_max(right, 2); i < rank; i++) y = unsqueeze(n, y, 1);
    x = NCNN_OP(n, "MatMul", x, y);
    if (left > 1 && right > 1) {
        n->outputs[0].rank = rank;
        return x;
    }
    n->outputs[0].rank = rank - 1;
    return NCNN_OP(n, "Squeeze", x, NCNN_INTS(n, left == 1 ? -2 : -1));
}

/* [batch, rows, columns], from a blob of any rank. */
static int as_matrix(ncnn_importer *n, int x) { return NCNN_FORMULA(n, "Reshape(x, [0, -1, dim(x, -1)])", x); }

/* Rounds to 8 bits at the scale that the largest value along `axes` allows. */
static int round_dynamically(ncnn_importer *n, int x, int axes) {
    const int largest = NCNN_FORMULA(n, "ReduceMax(Abs(x), axes)", x, axes);
    const int scale = NCNN_FORMULA(n, "Where(Equal(largest, 0.0), 1.0, 127.0 / largest)", largest);
    return NCNN_OP(n, "Div", ncnn_quantize(n, x, scale), scale);
}

/* Each operand is a constant, or else the next input. A is M x K, B is K x N, and C is broadcast. */
static int import_gemm(ncnn_importer *n, int x) {
    enum { NO_C = -1, SCALAR, VECTOR_OF_M, COLUMN, MATRIX, ROW };
    const bool a_transposed = ncnn_int(n, 2, 0), b_transposed = ncnn_int(n, 3, 0);
    const bool a_stored = ncnn_int(n, 4, 0), b_stored = ncnn_int(n, 5, 0), c_stored = ncnn_int(n, 6, 0);
    const int64_t m = ncnn_int(n, 7, 0), columns = ncnn_int(n, 8, 0), k = ncnn_int(n, 9, 0);
    const int c_form = c_stored ? ncnn_choice(n, 10, SCALAR, NO_C, ROW) : NO_C;
    const ncnn_quantization q = ncnn_read_quantization(n);
    if (n->layer->input_count < !a_stored + !b_stored) ncnn_fail(n, KILN_INVALID_FILE, "it has too few inputs");
    if ((a_stored && kiln_min(m, k) < 1) || (b_stored && kiln_min(columns, k) < 1) ||
        (q.bits && !(b_stored && b_transposed)))
        ncnn_fail(n, KILN_INVALID_FILE, "the sizes of its constants make no sense");
    if (n->e.status) return x;
    int next = 0;
    int a = a_stored ? ncnn_weights(n, true, 2, (int64_t[]){a_transposed ? k : m, a_transposed ? m : k})
                     : as_matrix(n, ncnn_input(n, next++));
    int b = b_stored ? ncnn_matrix_weights(n, q, b_transposed ? columns : k, b_transposed ? k : columns)
                     : as_matrix(n, ncnn_input(n, next++));
    int c = c_stored ? KILN_NO_VALUE : ncnn_input(n, next);
    if (c_form != NO_C)
        c = ncnn_weights(n, true, 2,
                         (int64_t[]){c_form == SCALAR || c_form == ROW ? 1 : m, c_form >= MATRIX ? columns : 1});
    if (q.bits) b = ncnn_dequantize_blocks(n, q, b, columns, k);
    if (q.has_input_scales) b = NCNN_OP(n, "Mul", b, ncnn_channel_weights(n, k, 1));
    a = swap_last_axes(n, a_stored ? unsqueeze(n, a, 0) : a, 2, a_transposed);
    if (q.is_int8) {
        a = a_stored ? NCNN_OP(n, "Div", kiln_edit_cast(&n->e, a, KILN_F32), ncnn_channel_weights(n, m, 2))
                     : round_dynamically(n, a, NCNN_INTS(n, 2));
        b = b_stored ? ncnn_dequantize_weights(n, b, b_transposed ? columns : k, 1)
                     : round_dynamically(n, b, NCNN_INTS(n, 1, 2));
    }
    x = NCNN_OP(n, "MatMul", a, swap_last_axes(n, b_stored ? unsqueeze(n, b, 0) : b, 2, b_transposed));
    if (c != KILN_NO_VALUE && !c_stored) /* a vector that does not fit a row is a column */
        c = NCNN_FORMULA(n, "Reshape(c, [0, -1, Where(Equal(dim(c, -1), dim(x, 2)), dim(x, 2), 1)])", c, x);
    if (c != KILN_NO_VALUE) x = NCNN_OP(n, "Add", x, kiln_edit_times(&n->e, c, ncnn_float(n, 1, 1)));
    x = swap_last_axes(n, kiln_edit_times(&n->e, x, ncnn_float(n, 0, 1)), 2, ncnn_int(n, 14, 0));
    if (!ncnn_int(n, 11, 0)) return x;
    n->outputs[0].rank = 3;
    return unsqueeze(n, x, 2);
}

/* The equation is an array of character codes, with letters from i on. Each term gains an "a" for the batch. */
static int import_einsum(ncnn_importer *n, int x) {
    const ncnn_array letters = ncnn_ints(n, 0);
    char *equation = ncnn_allocate(n, 2 * (size_t)letters.count + sizeof "a->a", 1), *end = equation;
    int *inputs = ncnn_allocate(n, (size_t)n->layer->input_count, sizeof *inputs);
    if (n->e.status) return x;
    *end++ = 'a';
    for (int i = 0; i < letters.count; i++) {
        const char letter = (char)kiln_clamp((int64_t)letters.at[i], '!', '~');
        *end++ = letter;
        if (letter == ',' || letter == '>') *end++ = 'a';
    }
    if (!strchr(equation, '>')) memcpy(end, "->a", sizeof "->a"); /* "ii", a trace */
    const size_t rank = strlen(strchr(equation, '>')) - strlen(">a");
    if (rank > NCNN_MAX_RANK) ncnn_fail(n, KILN_INVALID_FILE, "its result has too many axes");
    for (int i = 0; i < n->layer->input_count; i++) inputs[i] = n->inputs[i].value;
    x = kiln_edit_op(&n->e, NULL, "Einsum", n->layer->input_count, inputs);
    kiln_edit_string(&n->e, "equation", equation);
    n->outputs[0].rank = rank ? (int)rank : 1;
    return rank ? x : unsqueeze(n, x, 1);
}

/* [batch, heads, rows, columns], from a matrix or a blob with a channel for each head. */
static int with_heads(ncnn_importer *n, int x) {
    return x == KILN_NO_VALUE ? x : NCNN_FORMULA(n, "Reshape(x, [0, -1, Shape(x, start=-2)])", x);
}

/* A scale of 0 stands for the usual one. */
static int attend(ncnn_importer *n, int q, int k, int v, int mask) {
    const int y = NCNN_OP(n, "Attention", q, k, v, with_heads(n, mask));
    if (ncnn_float(n, 6, 0)) kiln_edit_float(&n->e, "scale", ncnn_float(n, 6, 0));
    return y;
}

typedef struct projection {
    int64_t outputs, inputs;
    int weights, bias;
} projection;

static int project(ncnn_importer *n, int x, const projection *p) {
    const int weights = p->weights, bias = p->bias;
    return NCNN_FORMULA(n, "MatMul(x, Transpose(weights)) + bias", x, weights, bias);
}

enum { QUERY, KEY, VALUE, RESULT, PROJECTIONS };

/* Of an int8 layer only the weights stay rounded: its activations, which ncnn rounds at each step, are floats. */
static void read_projections(ncnn_importer *n, projection p[PROJECTIONS]) {
    const int64_t size = ncnn_positive(n, 0, 0), query_size = kiln_max(ncnn_positive(n, 2, 0) / size, 1);
    const ncnn_quantization q = ncnn_read_quantization(n);
    for (int i = 0; i < PROJECTIONS; i++) {
        p[i].outputs = i == RESULT ? query_size : size;
        p[i].inputs = i == QUERY ? query_size : i == RESULT ? size : ncnn_positive(n, 2 + i, size);
        p[i].weights = ncnn_matrix_weights(n, q, p[i].outputs, p[i].inputs);
        p[i].bias = ncnn_channel_weights(n, p[i].outputs, 1);
    }
    for (int i = 0; i < PROJECTIONS; i++) {
        if (q.bits) p[i].weights = ncnn_dequantize_blocks(n, q, p[i].weights, p[i].outputs, p[i].inputs);
        if (q.is_int8) p[i].weights = ncnn_dequantize_weights(n, p[i].weights, p[i].outputs, i == RESULT ? 1 : size);
    }
    for (int i = 0; i < PROJECTIONS && q.has_input_scales; i++)
        p[i].weights = NCNN_OP(n, "Mul", p[i].weights, ncnn_channel_weights(n, p[i].inputs, 1));
}

/* The inputs are one to three of query, key and value, then any mask, and then any caches, which have a column for each
 * position. */
static int import_multi_head_attention(ncnn_importer *n, int x) {
    const bool has_mask = ncnn_int(n, 5, 0), has_caches = ncnn_int(n, 7, 0);
    const int sources = n->layer->input_count - has_mask - 2 * has_caches;
    if (sources < 1 || sources > 3) ncnn_fail(n, KILN_INVALID_FILE, "it has too few inputs, or too many");
    projection projections[PROJECTIONS];
    read_projections(n, projections);
    if (n->e.status) return x;
    const int heads = NCNN_INTS(n, ncnn_positive(n, 1, 1));
    int parts[RESULT];
    for (int i = QUERY; i <= VALUE; i++) {
        x = project(n, as_matrix(n, ncnn_input(n, (int)kiln_min(i, sources - 1))), &projections[i]);
        if (has_caches && i != QUERY) {
            const int size = NCNN_INTS(n, projections[i].outputs), cache = ncnn_input(n, sources + has_mask + i - KEY);
            const int past = NCNN_FORMULA(
                n, "Transpose(Reshape(cache, [dim(x, 0), size, dim(cache, -1)], allowzero=1), perm=[0, 2, 1])", cache,
                x, size);
            x = NCNN_FORMULA(n, "Concat(past, x, axis=1)", past, x);
            /* Cross-attention fills its caches once. */
            if (sources > 1)
                x = NCNN_FORMULA(n, "Slice(x, [0], Where(Equal(dim(past, 1), 0), dim(x, 1), dim(past, 1)), [1])", x,
                                 past);
            ncnn_set_output(n, i, swap_last_axes(n, x, 2, true), 2);
        }
        parts[i] = NCNN_FORMULA(n, "Transpose(Reshape(x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])", x, heads);
    }
    x = attend(n, parts[QUERY], parts[KEY], parts[VALUE], has_mask ? ncnn_input(n, sources) : KILN_NO_VALUE);
    return project(n, NCNN_FORMULA(n, "Reshape(Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])", x), &projections[RESULT]);
}

/* Query, key and value; then any mask, and any caches. */
static int import_sdpa(ncnn_importer *n, int x) {
    const bool has_mask = ncnn_int(n, 5, 0), has_caches = ncnn_int(n, 7, 0);
    if (n->layer->input_count < 3 + has_mask + 2 * has_caches) ncnn_fail(n, KILN_INVALID_FILE, "it has too few inputs");
    int parts[RESULT];
    for (int i = QUERY; i <= VALUE; i++) {
        parts[i] = x = with_heads(n, ncnn_input(n, i));
        if (!has_caches || i == QUERY) continue;
        const int cache = ncnn_input(n, 3 + has_mask + i - KEY);
        parts[i] = NCNN_FORMULA(n, "Concat(Reshape(cache, [Shape(x, end=2), -1, dim(x, 3)]), x, axis=2)", cache, x);
        ncnn_set_output(n, i, parts[i], 3);
    }
    return attend(n, parts[QUERY], parts[KEY], parts[VALUE], has_mask ? ncnn_input(n, 3) : KILN_NO_VALUE);
}

/* Each pair is two neighbours, or an element of each half. Tables of cosines and sines that are as wide as the input
 * have other angles for the second half. */
static int import_rotary_embedding(ncnn_importer *n, int x) {
    const bool interleaved = ncnn_int(n, 0, 0);
    const int axis = kiln_edit_integer(&n->e, interleaved ? -1 : -2), half = NCNN_FORMULA(n, "dim(x, -1) / 2", x);
    const int pairs = NCNN_FORMULA(n, interleaved ? "[-1, 2]" : "[2, -1]", x);
    int tables[2];
    for (int i = 0; i < 2; i++) {
        const int given = as_matrix(n, ncnn_input(n, 1 + i));
        const int table = NCNN_FORMULA(n, "Slice(given, [0], dim(x, -2), [1])", given, x);
        const char *formula = interleaved ? "Unsqueeze(Slice(table, [0], half, [2]), [1, 4])"
                                          : "Reshape(Slice(table, [0], half + half * int64(Equal(dim(table, 2), dim(x, "
                                            "-1))), [2]), [0, 1, dim(x, -2), -1, half])";
        tables[i] = NCNN_FORMULA(n, formula, table, half, x);
    }
    const int cosines = tables[0], sines = tables[1];
    const int y = NCNN_FORMULA(
        n, "Reshape(x, [dim(x, 0), Size(x) / dim(x, 0) / dim(x, -2) / dim(x, -1), dim(x, -2), pairs])", x, pairs);
    const int turned =
        NCNN_FORMULA(n, "Concat(Neg(Gather(y, [1], axis=axis)), Gather(y, [0], axis=axis), axis=axis)", y, axis);
    return NCNN_FORMULA(n, "Reshape(y * cosines + turned * sines, Shape(x))", y, cosines, turned, sines, x);
}

const ncnn_layer_type ncnn_matrix_layers[] = {
    {"Einsum", import_einsum, .least_inputs = 1},
    {"Gemm", import_gemm, .output_rank = 2},
    {"InnerProduct", import_inner_product, .least_inputs = 1, .flags = NCNN_USES_RANK},
    {"MatMul", import_matmul, .least_inputs = 2, .flags = NCNN_USES_ALL_RANKS},
    {"MultiHeadAttention", import_multi_head_attention, .least_inputs = 1, .input_rank = 2, .output_rank = 2},
    {"RotaryEmbed", import_rotary_embedding, .least_inputs = 3, .flags = NCNN_KEEPS_RANK},
    {"SDPA", import_sdpa, .least_inputs = 3, .output_rank = 3},
    {0},
};
