/* The epilogue operations that are too rare or too long to be inlined into each microkernel. */
#include "kernels/cpu/simd/epilogue.h"

#include "kernels/cpu/simd/functions.h"

enum { TOGETHER = 6 }; /* vectors that are interleaved, to hide the latency of each one's operations */

/* 1 / (1 + 2^z). At the ends of the range, the power has the bits of 0 and of infinity. */
INLINE void sigmoids(vec *x, int count, float scale, float shift, bool times_x) {
    typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
    static const float terms[] = {0.00967151297F, 0.0555073375F, 0.240222421F, 0.693146978F, 1};
    vec whole[TOGETHER], part[TOGETHER], sum[TOGETHER];
    UNROLLED for (int i = 0; i < count; i++) part[i] = vec_at_least(x[i] * scale + shift, vec_splat(-127));
    UNROLLED for (int i = 0; i < count; i++) part[i] = vec_at_most(part[i], vec_splat(128));
    UNROLLED for (int i = 0; i < count; i++) whole[i] = part[i] + (ROUNDER + 127);
    UNROLLED for (int i = 0; i < count; i++) part[i] -= whole[i] - (ROUNDER + 127);
    UNROLLED for (int t = 0; t < 5; t++) {
        UNROLLED for (int i = 0; i < count; i++) sum[i] = part[i] * (t ? sum[i] : vec_splat(0.00132647274F)) + terms[t];
    }
    UNROLLED for (int i = 0; i < count; i++) sum[i] = sum[i] * (vec)((vec_bits)whole[i] << 23) + 1;
    UNROLLED for (int i = 0; i < count; i++) x[i] = (times_x ? x[i] : vec_splat(1)) / sum[i];
}

static void apply_sigmoid(vec *tile, int count, const float *gate, bool times_x) {
    const float scale = gate[KILN_GATE_SCALE] * (float)-M_LOG2E, shift = gate[KILN_GATE_SHIFT] * (float)-M_LOG2E;
    int i = 0;
    for (; i < count % TOGETHER; i++) sigmoids(tile + i, 1, scale, shift, times_x);
    for (; i < count; i += TOGETHER) sigmoids(tile + i, TOGETHER, scale, shift, times_x);
}

INLINE void apply_operands(enum kiln_epilogue_op_kind kind, vec *tile, tile_shape shape,
                           const kiln_epilogue_op *post_op, const float *data) {
    const int64_t down = post_op->row_stride, across = post_op->column_stride * LANES;
    for (int v = 0; v < shape.vectors; v++) {
        vec operand = load_operand(data + v * across, v, shape);
        for (int r = 0; r < shape.live_rows; r++) {
            if (kind >= KILN_EPILOGUE_ADD_MATRIX) operand = load_operand(data + r * down + v * across, v, shape);
            tile[r * shape.vectors + v] = combine(kind, tile[r * shape.vectors + v], operand);
        }
    }
}

void PER_ISA(apply_epilogue_op)(vec *tile, tile_shape shape, const kiln_epilogue_op *post_op, const float *data) {
    const int count = shape.live_rows * shape.vectors;
    switch (post_op->kind) {
    case KILN_EPILOGUE_ADD: apply_operands(KILN_EPILOGUE_ADD, tile, shape, post_op, data); break;
    case KILN_EPILOGUE_MUL: apply_operands(KILN_EPILOGUE_MUL, tile, shape, post_op, data); break;
    case KILN_EPILOGUE_PRELU: apply_operands(KILN_EPILOGUE_PRELU, tile, shape, post_op, data); break;
    case KILN_EPILOGUE_DIV: apply_operands(KILN_EPILOGUE_DIV, tile, shape, post_op, data); break;
    case KILN_EPILOGUE_ROUND: apply_operands(KILN_EPILOGUE_ROUND, tile, shape, post_op, data); break;
    case KILN_EPILOGUE_NAN_TO_ZERO: apply_operands(KILN_EPILOGUE_NAN_TO_ZERO, tile, shape, post_op, data); break;
    case KILN_EPILOGUE_ADD_MATRIX: apply_operands(KILN_EPILOGUE_ADD_MATRIX, tile, shape, post_op, data); break;
    case KILN_EPILOGUE_MUL_MATRIX: apply_operands(KILN_EPILOGUE_MUL_MATRIX, tile, shape, post_op, data); break;
    case KILN_EPILOGUE_MAX:
    case KILN_EPILOGUE_MIN: break;
    case KILN_EPILOGUE_SIGMOID: apply_sigmoid(tile, count, data, false); break;
    case KILN_EPILOGUE_SWISH: apply_sigmoid(tile, count, data, true); break;
    case KILN_EPILOGUE_HARD_SWISH:
        for (int i = 0; i < count; i++) tile[i] = hard_swish(tile[i], data);
        break;
    }
}
