/* Takes a tile of results from registers, through a sink's stages, to memory. */
#pragma once

#include "kernels/cpu/vector/vector.h"

enum { MAX_TILE_VECTORS = KILN_TILE_ROWS * PANEL_VECTORS };

/* The tile is `rows` by `vectors`, which are constants. Only `live_rows` exist, and `last_lanes` of the last vector. */
typedef struct tile_shape {
    int rows, vectors, live_rows, last_lanes;
} tile_shape;

INLINE vec load_operand(const float *row, int v, tile_shape shape) {
    return v + 1 < shape.vectors ? vec_load(row) : vec_load_first(row, shape.last_lanes);
}

INLINE vec combine(enum kiln_stage_kind kind, vec x, vec operand) {
    switch (kind) {
    case KILN_STAGE_ADD: return x + operand;
    case KILN_STAGE_MUL: return x * operand;
    case KILN_STAGE_MAX: return vec_at_least(x, operand);
    case KILN_STAGE_MIN: return vec_at_most(x, operand);
    case KILN_STAGE_DIV: return x / operand;
    case KILN_STAGE_ROUND: return vec_round(x);
    case KILN_STAGE_NAN_TO_ZERO: return (vec)((vec_mask)x & (x == x)); /* NOLINT(misc-redundant-expression) */
    default: return vec_prelu(x, operand);
    }
}

INLINE void apply_to_columns(enum kiln_stage_kind kind, vec *tile, tile_shape shape, const float *data, int64_t step) {
    UNROLLED for (int v = 0; v < shape.vectors; v++) {
        const vec operand = load_operand(data + v * LANES * step, v, shape);
        UNROLLED for (int r = 0; r < shape.rows; r++) {
            tile[r * shape.vectors + v] = combine(kind, tile[r * shape.vectors + v], operand);
        }
    }
}

INLINE void apply_to_elements(enum kiln_stage_kind kind, vec *tile, tile_shape shape, const float *data, int64_t step) {
    UNROLLED for (int r = 0; r < shape.rows; r++) {
        UNROLLED for (int v = 0; v < shape.vectors; v++) {
            tile[r * shape.vectors + v] =
                combine(kind, tile[r * shape.vectors + v], load_operand(data + v * LANES, v, shape));
        }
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

/* The tile is at (`row`, `column`) of the stages' operands, and its rows go to `out`. */
INLINE void finish_tile(vec *tile, tile_shape shape, const kiln_sink *sink, int64_t row, int64_t column, float *out) {
    vec kept[MAX_TILE_VECTORS];
    __asm__("" : "=m"(kept)); /* the array lives in memory, and leaves the registers to the tile */
    for (const kiln_stage *stage = sink->stages, *end = stage + sink->stage_count; stage < end; stage++) {
        const int64_t down = stage->row_stride, across = stage->column_stride;
        const float *data = stage->data + row * down + column * across;
        switch (stage->kind) {
        case KILN_STAGE_ADD: apply_to_columns(KILN_STAGE_ADD, tile, shape, data, across); break;
        case KILN_STAGE_MUL: apply_to_columns(KILN_STAGE_MUL, tile, shape, data, across); break;
        case KILN_STAGE_MAX: apply_to_columns(KILN_STAGE_MAX, tile, shape, data, across); break;
        case KILN_STAGE_MIN: apply_to_columns(KILN_STAGE_MIN, tile, shape, data, across); break;
        case KILN_STAGE_PRELU: apply_to_columns(KILN_STAGE_PRELU, tile, shape, data, across); break;
        case KILN_STAGE_DIV: apply_to_columns(KILN_STAGE_DIV, tile, shape, data, across); break;
        case KILN_STAGE_ROUND: apply_to_columns(KILN_STAGE_ROUND, tile, shape, data, across); break;
        case KILN_STAGE_NAN_TO_ZERO: apply_to_columns(KILN_STAGE_NAN_TO_ZERO, tile, shape, data, across); break;
        case KILN_STAGE_KEEP: UNROLLED for (int i = 0; i < shape.rows * shape.vectors; i++) kept[i] = tile[i]; break;
        case KILN_STAGE_MUL_KEPT:
            UNROLLED for (int i = 0; i < shape.rows * shape.vectors; i++) tile[i] *= kept[i];
            break;
        case KILN_STAGE_ADD_MATRIX: apply_to_elements(KILN_STAGE_ADD, tile, shape, data, down); break;
        case KILN_STAGE_MUL_MATRIX: apply_to_elements(KILN_STAGE_MUL, tile, shape, data, down); break;
        }
    }
    const int64_t stride = sink->row_stride;
    if (__builtin_expect(shape.live_rows == shape.rows && shape.last_lanes == LANES, 1))
        store_tile(tile, (tile_shape){shape.rows, shape.vectors, shape.rows, LANES}, out, stride);
    else
        store_tile(tile, shape, out, stride);
}
