/* The epilogue operations that are too rare or too long to be inlined into each microkernel. */
#include "kernels/cpu/simd/epilogue.h"

#include "kernels/cpu/simd/functions.h"

enum { TOGETHER = 6 }; /* vectors that are interleaved, to hide the latency of each one's operations */

#define EACH_OF(i, count) UNROLLED for (int i = 0; i < (count); i++) /* NOLINT(bugprone-macro-parentheses) */

/* x / (1 + 2^z), in place of z. */
INLINE void divide_by_powers(const vec *x, vec *z, int count) {
    static const float terms[] = {0.00967151297F, 0.0555073375F, 0.240222421F, 0.693146978F, 1};
    vec part[TOGETHER], sum[TOGETHER];
#ifdef __AVX512F__
    EACH_OF(i, count) part[i] = _mm512_reduce_ps(z[i], _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
    /* At the ends of this range, the power has the bits of 0 and of infinity. */
    EACH_OF(i, count) part[i] = vec_at_most(vec_at_least(z[i], vec_splat(-127)), vec_splat(128));
    EACH_OF(i, count) z[i] = part[i] + (ROUNDER + 127);
    EACH_OF(i, count) part[i] -= z[i] - (ROUNDER + 127);
#endif
    EACH_OF(t, 5) EACH_OF(i, count) sum[i] = part[i] * (t ? sum[i] : vec_splat(0.00132647274F)) + terms[t];
#ifdef __AVX512F__
    EACH_OF(i, count) z[i] = x[i] / (_mm512_scalef_ps(sum[i], z[i] - part[i]) + 1);
#else
    typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
    EACH_OF(i, count) z[i] = x[i] / (sum[i] * (vec)((vec_bits)z[i] << 23) + 1);
#endif
}

INLINE void sigmoids(vec *tile, int count, float scale, float shift, bool times_x) {
    vec x[TOGETHER], z[TOGETHER];
    EACH_OF(i, count) z[i] = tile[i] * scale + shift, x[i] = times_x ? tile[i] : vec_splat(1);
    divide_by_powers(x, z, count);
    EACH_OF(i, count) tile[i] = z[i];
}

static void apply_sigmoid(vec *tile, int count, const float *gate, bool times_x) {
    const float scale = gate[KILN_GATE_SCALE] * (float)-M_LOG2E, shift = gate[KILN_GATE_SHIFT] * (float)-M_LOG2E;
    int i = 0;
    for (; times_x && i + TOGETHER <= count; i += TOGETHER) sigmoids(tile + i, TOGETHER, scale, shift, true);
    for (; i < count; i++) sigmoids(tile + i, 1, scale, shift, times_x);
}

/* Both forms of GELU are x / (1 + 2^z), where z is x times a polynomial in x^2. That for erf is a minimax fit, which
 * is off by less than 1e-7 in the result. Beyond |x| = 6 the gate is 0 or 1 within 1e-9, and z goes on as a line. */
enum { GELU_TERMS = 7 };
static const float gelu_terms[KILN_GELU_FORMS][GELU_TERMS] = {
    {-5.21954308e-9F, 3.85576052e-7F, -1.14632932e-5F, 1.59493907e-4F, 9.51009077e-5F, -0.104837524F, -2.302208F},
    {0, 0, 0, 0, 0, -0.102943239F, -2.3022082F},
};

INLINE void gelus(const float *in, float *out, int count, const float *terms) {
    vec x[TOGETHER], squares[TOGETHER], z[TOGETHER];
    EACH_OF(i, count) x[i] = vec_load(in + i * LANES), squares[i] = vec_at_most(x[i] * x[i], vec_splat(36));
    EACH_OF(t, GELU_TERMS) EACH_OF(i, count) z[i] = t ? z[i] * squares[i] + terms[t] : vec_splat(terms[0]);
    EACH_OF(i, count) z[i] *= x[i];
    divide_by_powers(x, z, count);
    EACH_OF(i, count) vec_store(out + i * LANES, z[i]);
}

__attribute__((noinline)) static void apply_gelu(const float *in, float *out, int64_t count, kiln_gelu_form form) {
    enum { MOST = IS_OLD_X86 ? 1 : PANEL_VECTORS == 4 ? TOGETHER : TOGETHER / 2 };
    int64_t i = 0;
    for (; i + MOST * LANES <= count; i += MOST * LANES) gelus(in + i, out + i, MOST, gelu_terms[form]);
    for (; i < count; i += LANES) {
        const int lanes = (int)kiln_min(count - i, LANES);
        vec x = vec_load_first(in + i, lanes);
        gelus((float *)&x, (float *)&x, 1, gelu_terms[form]);
        vec_store_first(out + i, x, lanes);
    }
}

void PER_ISA(gelu)(void *out, const void *a, const void *b, const void *c, int64_t count) {
    (void)b, (void)c;
    apply_gelu(a, out, count, KILN_GELU_BY_ERF);
}

void PER_ISA(tanh_gelu)(void *out, const void *a, const void *b, const void *c, int64_t count) {
    (void)b, (void)c;
    apply_gelu(a, out, count, KILN_GELU_BY_TANH);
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
    case KILN_EPILOGUE_GELU: apply_gelu((float *)tile, (float *)tile, count * LANES, KILN_GELU_BY_ERF); break;
    case KILN_EPILOGUE_TANH_GELU: apply_gelu((float *)tile, (float *)tile, count * LANES, KILN_GELU_BY_TANH); break;
    case KILN_EPILOGUE_SIGMOID: apply_sigmoid(tile, count, data, false); break;
    case KILN_EPILOGUE_SWISH: apply_sigmoid(tile, count, data, true); break;
    case KILN_EPILOGUE_HARD_SWISH:
        for (int i = 0; i < count; i++) tile[i] = hard_swish(tile[i], data);
        break;
    }
}
