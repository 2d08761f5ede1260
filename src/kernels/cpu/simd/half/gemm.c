/* fp16 GEMM: the int8 loop nest, instantiated for half-precision vectors. The fp16 accumulators are added to f32 ones
 * every few steps. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/simd/epilogue.h"

#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
#define KILN_HALVES
#include "kernels/cpu/simd/dot/gemm.c" /* NOLINT(bugprone-suspicious-include) */

static void arrange(char *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows, int64_t depth,
                    uint8_t flip) {
    (void)flip;
    for (int64_t row = 0; row < rows; row++) {
        const float *in = (const float *)from + row * from_stride;
        for (int64_t k = 0; k < depth; k += LANES) {
            const float16x4_t halves = vcvt_f16_f32(vec_load_first(in + k, (int)kiln_min(depth - k, LANES)));
            memcpy(to + row * to_stride + k * sizeof(float16_t), &halves, sizeof halves);
        }
    }
}

static void apply_epilogue(const float *sums, int64_t stride, int64_t rows, int64_t width,
                           const kiln_tile_epilogue *post) {
    for (int64_t row = 0; row < rows; row += ROWS) {
        for (int64_t column = 0; column < width; column += LANES) {
            const tile_shape shape = {ROWS, 1, (int)kiln_min(rows - row, ROWS), (int)kiln_min(width - column, LANES)};
            vec tile[ROWS];
            UNROLLED for (int r = 0; r < ROWS; r++) tile[r] =
                vec_load(sums + kiln_min(row + r, rows - 1) * stride + column);
            store_with_epilogue(tile, shape, post, row, column, post->out + row * post->row_stride + column);
        }
    }
}

const kiln_dot_isa PER_DOT(dot_isa) = {
    .lanes = LANES,
    .panel_width = LANES * PANEL_VECTORS,
    .group = GROUP,
    .seconds_per_multiply = KILN_COST_FMA_FP16,
    .arrange = arrange,
    .multiply = PER_DOT(multiply_int8),
    .apply_epilogue = apply_epilogue,
};
#endif
