/* The members of kiln_layer_loops. */
#include "kernels/cpu/layers.h"
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/totals.h"

/* ---- Arithmetic ----
 * A tile of vectors passes through all of a sequence's operations, so that dispatching one costs little beside doing
 * it. */

enum { TILE = LANES * PANEL_VECTORS > 8 ? 8 : 4 };

INLINE vec apply(kiln_arithmetic_op op, vec x, vec y) {
    switch (op) {
    case KILN_ARITHMETIC_LOAD: return y;
    case KILN_ARITHMETIC_ADD: return x + y;
    case KILN_ARITHMETIC_SUB: return x - y;
    case KILN_ARITHMETIC_SUB_FROM: return y - x;
    case KILN_ARITHMETIC_MUL: return x * y;
    case KILN_ARITHMETIC_DIV: return x / y;
    case KILN_ARITHMETIC_DIV_INTO: return y / x;
    case KILN_ARITHMETIC_MAX: return vec_at_least(x, y);
    case KILN_ARITHMETIC_MIN: return vec_at_most(x, y);
    case KILN_ARITHMETIC_PRELU: return vec_prelu(x, y);
    default: return vec_round(x);
    }
}

/* Whole vectors from element `at` on, or `lanes` of a single one. */
typedef struct tile_place {
    int64_t at;
    int vectors, lanes;
} tile_place;

INLINE vec load_part(const float *from, tile_place place) {
    return place.vectors > 1 ? vec_load(from) : vec_load_first(from, place.lanes);
}

INLINE void store_parts(const vec *tile, float *out, tile_place place) {
    UNROLLED for (int v = 0; v < place.vectors; v++) vec_store_first(out + place.at + v * LANES, tile[v], place.lanes);
}

/* An operation as a tile meets it, with a scalar operand broadcast to a vector. */
typedef struct operation {
    kiln_arithmetic_op op;
    const float *data;
    int64_t stride;
} operation;

INLINE void apply_to_tile(kiln_arithmetic_op op, vec *tile, const operation *next, tile_place place) {
    const float *from = next->data + (place.at & -next->stride);
    UNROLLED for (int v = 0; v < place.vectors; v++, from += LANES * next->stride) tile[v] =
        apply(op, tile[v], load_part(from, place));
}

INLINE void run_tile(const operation *next, const operation *end, float *out, tile_place place) {
    vec tile[TILE] = {0};
    apply_to_tile(KILN_ARITHMETIC_LOAD, tile, next, place);
    while (++next < end) {
        switch (next->op) {
        case KILN_ARITHMETIC_ADD: apply_to_tile(KILN_ARITHMETIC_ADD, tile, next, place); break;
        case KILN_ARITHMETIC_SUB: apply_to_tile(KILN_ARITHMETIC_SUB, tile, next, place); break;
        case KILN_ARITHMETIC_SUB_FROM: apply_to_tile(KILN_ARITHMETIC_SUB_FROM, tile, next, place); break;
        case KILN_ARITHMETIC_MUL: apply_to_tile(KILN_ARITHMETIC_MUL, tile, next, place); break;
        case KILN_ARITHMETIC_DIV: apply_to_tile(KILN_ARITHMETIC_DIV, tile, next, place); break;
        case KILN_ARITHMETIC_DIV_INTO: apply_to_tile(KILN_ARITHMETIC_DIV_INTO, tile, next, place); break;
        case KILN_ARITHMETIC_MAX: apply_to_tile(KILN_ARITHMETIC_MAX, tile, next, place); break;
        case KILN_ARITHMETIC_MIN: apply_to_tile(KILN_ARITHMETIC_MIN, tile, next, place); break;
        case KILN_ARITHMETIC_PRELU: apply_to_tile(KILN_ARITHMETIC_PRELU, tile, next, place); break;
        default: apply_to_tile(KILN_ARITHMETIC_ROUND, tile, next, place); break;
        }
    }
    store_parts(tile, out, place);
}

static void arithmetic(const kiln_arithmetic *sequence, int sequence_length, const kiln_vector_operand *values,
                       float *out, int64_t count) {
    operation operations[KILN_MAX_ARITHMETIC];
    vec numbers[KILN_MAX_ARITHMETIC];
    int i = 0;
    do {
        const kiln_vector_operand operand = values[sequence[i].operand];
        if (!operand.stride) numbers[i] = vec_splat(*(const float *)operand.data);
        operations[i] = (operation){sequence[i].op, operand.stride ? operand.data : &numbers[i], operand.stride};
    } while (++i < sequence_length);
    int64_t at = 0;
    for (; at + TILE * LANES <= count; at += TILE * LANES)
        run_tile(operations, operations + sequence_length, out, (tile_place){at, TILE, LANES});
    for (; at < count; at += LANES)
        run_tile(operations, operations + sequence_length, out, (tile_place){at, 1, (int)kiln_min(count - at, LANES)});
}

/* ---- A matrix times a vector ---- */

static void add_dots(const float *matrix, int64_t stride, int64_t rows, int64_t width, const float *x, float *out) {
    for (int64_t first = 0; first < rows; first += 4) {
        const int count = (int)kiln_min(rows - first, 4);
        const float *row[4];
        UNROLLED for (int r = 0; r < 4; r++) row[r] = matrix + (first + kiln_min(r, count - 1)) * stride;
        vec sums[4] = {0};
        int64_t c = 0;
        for (; c + LANES <= width; c += LANES) {
            UNROLLED for (int r = 0; r < 4; r++) sums[r] += vec_load(row[r] + c) * vec_load(x + c);
        }
        if (c < width) {
            const vec rest = vec_load_first(x + c, (int)(width - c));
            UNROLLED for (int r = 0; r < 4; r++) sums[r] += vec_load_first(row[r] + c, (int)(width - c)) * rest;
        }
        const vec totals = vec_fold_four(sums, false);
        UNROLLED for (int r = 0; r < 4; r++) if (r < count) out[first + r] += totals[r];
    }
}

/* A single vector's sum is kept in four parts, so that no addition waits for the one before. */
INLINE void add_columns(const float *matrix, int64_t stride, int64_t width, const float *x, float *out,
                        tile_place place) {
    const int parts = 4 / place.vectors;
    vec sums[4] = {0};
    int64_t c = 0;
    for (; c + parts <= width; c += parts) {
        UNROLLED for (int i = 0; i < 4; i++) sums[i] +=
            x[c + i % parts] * load_part(matrix + (c + i % parts) * stride + place.at + i / parts * LANES, place);
    }
    for (; parts > 1 && c < width; c++) sums[0] += x[c] * load_part(matrix + c * stride + place.at, place);
    if (parts > 1) sums[0] += sums[1] + (sums[2] + sums[3]);
    UNROLLED for (int v = 0; v < place.vectors; v++) sums[v] += load_part(out + place.at + v * LANES, place);
    store_parts(sums, out, place);
}

static void add_matrix_vector(const kiln_grid *matrix, int64_t rows, int64_t width, const float *x, float *out) {
    const int64_t stride = matrix->column_stride;
    if (stride == 1) {
        add_dots(matrix->data, matrix->row_stride, rows, width, x, out);
        return;
    }
    int64_t r = 0;
    for (; r + 4 * LANES <= rows; r += 4 * LANES)
        add_columns(matrix->data, stride, width, x, out, (tile_place){r, 4, LANES});
    for (; r < rows; r += LANES)
        add_columns(matrix->data, stride, width, x, out, (tile_place){r, 1, (int)kiln_min(rows - r, LANES)});
}

/* ---- Recurrent cells ---- */

INLINE vec tanh_of(vec x) {
    float lanes[LANES];
    vec_store(lanes, x);
    EACH(i, LANES) lanes[i] = fast_tanh(lanes[i]);
    return vec_load(lanes);
}

/* The logistic function, with a small absolute error, which is what a gate needs. */
INLINE vec gate_of(vec x) { return 0.5F + 0.5F * tanh_of(0.5F * x); }

/* A gate's two projections, from unit `at` on. */
INLINE vec from_input(const kiln_cell_units *u, int gate, int64_t at) {
    return vec_load_first(u->inputs + gate * u->input_stride + at, (int)kiln_min(u->count - at, LANES));
}

INLINE vec from_state(const kiln_cell_units *u, int gate, int64_t at) {
    return vec_load(u->sums + gate * ((u->count + LANES - 1) & -LANES) + at);
}

static void cell(kiln_cell_phase phase, const kiln_cell_units *units) {
    const kiln_cell_units u = *units;
    for (int64_t at = 0; at < u.count; at += LANES) {
        const int lanes = (int)kiln_min(u.count - at, LANES);
        const vec hidden = vec_load(u.hidden + at), first = from_input(&u, 0, at) + from_state(&u, 0, at);
        vec memory = vec_load(u.memory + at), next;
        if (phase == KILN_PHASE_RNN || phase == KILN_PHASE_GRU_CANDIDATE) {
            next = tanh_of(first);
            if (phase == KILN_PHASE_GRU_CANDIDATE) next += memory * (hidden - next);
        } else {
            const vec one = gate_of(first), two = gate_of(from_input(&u, 1, at) + from_state(&u, 1, at));
            if (phase == KILN_PHASE_LSTM) {
                memory = gate_of(from_input(&u, 2, at) + from_state(&u, 2, at)) * memory +
                         one * tanh_of(from_input(&u, 3, at) + from_state(&u, 3, at));
                next = two * tanh_of(memory);
            } else if (phase == KILN_PHASE_GRU) {
                next = tanh_of(from_input(&u, 2, at) + two * (from_state(&u, 2, at) + memory));
                next += one * (hidden - next);
            } else {
                memory = one;
                next = two * hidden;
            }
            vec_store(u.memory + at, memory);
        }
        vec_store(u.next + at, next);
        vec_store_first(u.output + at, next, lanes);
    }
}

const kiln_layer_loops PER_ISA(layers) = {arithmetic, add_matrix_vector, {PER_ISA(gelu), PER_ISA(tanh_gelu)},
                                          cell,       PER_ISA(dot_int4), PER_ISA(expand_int4)};
