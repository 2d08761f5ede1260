/* Applies the epilogue to a tile of accumulators in registers, and stores it. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum { MAX_TILE_VECTORS = KILN_TILE_ROWS * PANEL_VECTORS };

/* So few x86 processors lack AVX2 that their kernels are kept short rather than fast. */
#if defined(__x86_64__) && !defined(__AVX2__)
enum { IS_OLD_X86 = true };
#else
enum { IS_OLD_X86 = false };
#endif

/* The tile is `rows` by `vectors`, which are constants. Only `live_rows` exist, and `last_lanes` of the last vector. */
typedef struct tile_shape {
    int rows, vectors, live_rows, last_lanes;
} tile_shape;

INLINE vec load_operand(const float *row, int v, tile_shape shape) {
    return v + 1 < shape.vectors ? vec_load(row) : vec_load_first(row, shape.last_lanes);
}

INLINE vec combine(enum kiln_epilogue_op_kind kind, vec x, vec operand) {
    switch (kind) {
    case KILN_EPILOGUE_ADD:
    case KILN_EPILOGUE_ADD_MATRIX: return x + operand;
    case KILN_EPILOGUE_MUL:
    case KILN_EPILOGUE_MUL_MATRIX: return x * operand;
    case KILN_EPILOGUE_DIV: return x / operand;
    case KILN_EPILOGUE_ROUND: return vec_round(x);
    case KILN_EPILOGUE_NAN_TO_ZERO: return (vec)((vec_mask)x & (x == x)); /* NOLINT(misc-redundant-expression) */
    default: return vec_prelu(x, operand);
    }
}

INLINE vec hard_swish(vec x, const float *gate) {
    const vec line = x * gate[KILN_GATE_SCALE] + gate[KILN_GATE_SHIFT];
    return x * vec_at_most(vec_at_least(line, vec_splat(gate[KILN_GATE_LOW])), vec_splat(gate[KILN_GATE_HIGH]));
}

INLINE void apply_to_columns(enum kiln_epilogue_op_kind kind, vec *tile, tile_shape shape, const float *data,
                             int64_t step) {
    UNROLLED for (int v = 0; v < shape.vectors; v++) {
        const vec operand = load_operand(data + v * LANES * step, v, shape);
        UNROLLED for (int r = 0; r < shape.rows; r++) {
            tile[r * shape.vectors + v] = combine(kind, tile[r * shape.vectors + v], operand);
        }
    }
}

INLINE void add_elements(vec *tile, tile_shape shape, const float *data, int64_t step) {
    UNROLLED for (int r = 0; r < shape.rows; r++) {
        UNROLLED for (int v = 0; v < shape.vectors; v++) tile[r * shape.vectors + v] +=
            load_operand(data + v * LANES, v, shape);
        if (r + 1 < shape.live_rows) data += step;
    }
}

INLINE void store_tile(const vec *tile, tile_shape shape, float *out, int64_t stride) {
    UNROLLED for (int r = 0; r < shape.rows; r++) {
        if (r && r >= shape.live_rows) continue;
        UNROLLED for (int v = 0; v + 1 < shape.vectors; v++) vec_store(out + v * LANES, tile[r * shape.vectors + v]);
        vec_store_first(out + (shape.vectors - 1) * LANES, tile[(r + 1) * shape.vectors - 1], shape.last_lanes);
        if (r + 1 < shape.live_rows) out += stride;
    }
}

/* Applies any operation, without its clamp, to a tile in memory. `data` is its operand for the tile's first element. */
void PER_ISA(apply_epilogue_op)(vec *tile, tile_shape shape, const kiln_epilogue_op *post_op, const float *data);

/* Tiles of one shape, one after another in registers, and `rows_apart` in the output. The rest are constants. */
typedef struct tile_group {
    int count;
    int64_t rows_apart;
    bool rare; /* too little time is spent on such tiles to give them much code */
} tile_group;

/* Every shape of tile has its own copy of these, so they are only the operations that are both cheap and common. */
INLINE bool apply_in_registers(vec *tiles, tile_shape shape, tile_group group, const kiln_epilogue_op *post_op,
                               const float *data) {
    if (post_op->kind == KILN_EPILOGUE_MAX || post_op->kind == KILN_EPILOGUE_MIN) return true;
    if (IS_OLD_X86 || (group.rare && post_op->kind != KILN_EPILOGUE_ADD)) return false;
    const tile_shape all = {shape.rows * group.count, shape.vectors, .last_lanes = shape.last_lanes};
    const int64_t across = post_op->column_stride, down = post_op->row_stride;
    if (__builtin_expect(post_op->kind == KILN_EPILOGUE_ADD, 1)) {
        apply_to_columns(KILN_EPILOGUE_ADD, tiles, all, data, across);
    } else if (post_op->kind == KILN_EPILOGUE_ADD_MATRIX) {
        UNROLLED for (int i = 0; i < group.count; i++)
            add_elements(tiles + i * shape.rows * shape.vectors, shape, data + i * group.rows_apart * down, down);
    } else if (post_op->kind == KILN_EPILOGUE_PRELU) {
        apply_to_columns(KILN_EPILOGUE_PRELU, tiles, all, data, across);
    } else if (post_op->kind == KILN_EPILOGUE_HARD_SWISH) {
        UNROLLED for (int i = 0; i < all.rows * all.vectors; i++) tiles[i] = hard_swish(tiles[i], data);
    } else if (post_op->kind == KILN_EPILOGUE_MUL) {
        apply_to_columns(KILN_EPILOGUE_MUL, tiles, all, data, across);
    } else {
        return false;
    }
    return true;
}

INLINE void apply_in_memory(vec *tiles, tile_shape shape, tile_group group, const kiln_epilogue_op *post_op,
                            const float *data) {
    const int size = shape.rows * shape.vectors;
    vec spilled[MAX_TILE_VECTORS];
    UNROLLED for (int i = 0; i < size * group.count; i++) spilled[i] = tiles[i];
    for (int i = 0; i < group.count; i++) {
        const float *operand = data + i * group.rows_apart * post_op->row_stride;
        PER_ISA(apply_epilogue_op)(spilled + i * size, shape, post_op, operand);
    }
    UNROLLED for (int i = 0; i < size * group.count; i++) tiles[i] = spilled[i];
}

/* The first tile is at (`row`, `column`) of the epilogue's operands, and its rows go to `out`. */
INLINE void store_tiles_with_epilogue(vec *tiles, tile_shape shape, tile_group group, const kiln_tile_epilogue *post,
                                      int64_t row, int64_t column, float *out) {
    const int size = shape.rows * shape.vectors;
    for (const kiln_epilogue_op *post_op = post->ops, *end = post_op + post->op_count; post_op < end; post_op++) {
        const float *data = post_op->data + row * post_op->row_stride + column * post_op->column_stride;
        if (__builtin_expect(!apply_in_registers(tiles, shape, group, post_op, data), 0))
            apply_in_memory(tiles, shape, group, post_op, data);
        if (post_op->low) {
            UNROLLED for (int i = 0; i < size * group.count; i++) tiles[i] =
                vec_at_least(tiles[i], vec_splat(*post_op->low));
        }
        if (post_op->high) {
            UNROLLED for (int i = 0; i < size * group.count; i++) tiles[i] =
                vec_at_most(tiles[i], vec_splat(*post_op->high));
        }
    }
    const int64_t stride = post->row_stride, apart = group.rows_apart * stride;
    if (!group.rare && __builtin_expect(shape.live_rows == shape.rows && shape.last_lanes == LANES, 1)) {
        const tile_shape whole = {shape.rows, shape.vectors, shape.rows, LANES};
        UNROLLED for (int i = 0; i < group.count; i++) store_tile(tiles + i * size, whole, out + i * apart, stride);
    } else {
        UNROLLED for (int i = 0; i < group.count; i++) store_tile(tiles + i * size, shape, out + i * apart, stride);
    }
}

INLINE void store_with_epilogue(vec *tile, tile_shape shape, const kiln_tile_epilogue *post, int64_t row,
                                int64_t column, float *out) {
    store_tiles_with_epilogue(tile, shape, (tile_group){1}, post, row, column, out);
}
