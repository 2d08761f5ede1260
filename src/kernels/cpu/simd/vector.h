/* The vector layer: all that differs between instruction sets. */
#pragma once

#include "base/math.h"
#include "kernels/cpu/layers.h"

#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* PANEL_VECTORS times KILN_TILE_ROWS accumulators take three quarters of the registers. */
#if defined(__AVX512F__)
enum { LANES = 16, PANEL_VECTORS = 4 };
#elif defined(__AVX2__)
enum { LANES = 8, PANEL_VECTORS = 2 };
#elif defined(__aarch64__)
enum { LANES = 4, PANEL_VECTORS = 4 };
#else
enum { LANES = 4, PANEL_VECTORS = 2 };
#endif

#ifndef KILN_ISA
#define KILN_ISA baseline
#endif
#define ISA_JOIN(name, isa) kiln_##name##_##isa
#define ISA_EXPAND(name, isa) ISA_JOIN(name, isa)
/* The name of a symbol that each instruction set has its own of. */
#define PER_ISA(name) ISA_EXPAND(name, KILN_ISA)

/* Arrays of vectors stay in registers only if every loop over them is unrolled, which needs constant bounds. */
#define INLINE static inline __attribute__((always_inline))
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLLED /* instrumented, unrolled code is slow to compile */
#elif defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif
/* The head of a loop over scalars that the compiler turns into vector code. */
#define EACH(i, count)                                                                                                 \
    _Pragma("omp simd") for (int64_t i = 0; i < (count); i++) /* NOLINT(bugprone-macro-parentheses) */

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef float unaligned_vec __attribute__((vector_size(LANES * 4), aligned(1), may_alias));
typedef uint32_t unaligned_word __attribute__((aligned(1), may_alias));
typedef float unaligned_float __attribute__((aligned(1), may_alias));
typedef int32_t vec_mask __attribute__((vector_size(LANES * 4)));

INLINE vec vec_load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void vec_store(float *to, vec x) { *(unaligned_vec *)to = x; }
INLINE vec vec_splat(float x) { return x - (vec){0}; }
INLINE vec vec_select(vec_mask mask, vec yes, vec no) { return (vec)((mask & (vec_mask)yes) | (~mask & (vec_mask)no)); }

INLINE vec_mask lane_numbers(void) {
    static const int32_t numbers[KILN_MAX_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec_mask lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

INLINE vec_mask first_lanes(int count) { return lane_numbers() < count; }

/* The first `count` lanes, from 1 to all; the others are 0. */
INLINE vec vec_load_first(const float *from, int count) {
#if defined(__AVX512F__)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif defined(__AVX2__)
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
    if (__builtin_expect(count == LANES, 1)) return vec_load(from);
    const unaligned_float *numbers = from;
    return (vec){numbers[0], count > 1 ? numbers[1] : 0, count > 2 ? numbers[2] : 0, 0};
#endif
}

/* AVX2's masked store is very slow on AMD's cores. */
INLINE void vec_store_first(float *to, vec x, int count) {
    if (count == LANES) {
        vec_store(to, x);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), x);
#else
    float lanes[LANES];
    vec_store(lanes, x);
    for (int i = 0; i < count; i++) to[i] = lanes[i];
#endif
}

/* These two give NaN where `x` has it. `bound` has none. */
INLINE vec vec_at_least(vec x, vec bound) {
#if defined(__AVX512F__)
    return _mm512_max_ps(bound, x);
#elif defined(__AVX2__)
    return _mm256_max_ps(bound, x);
#elif defined(__x86_64__)
    return _mm_max_ps(bound, x);
#elif defined(__aarch64__)
    return vmaxq_f32(bound, x);
#else
    return vec_select(bound > x, bound, x);
#endif
}

INLINE vec vec_at_most(vec x, vec bound) {
#if defined(__AVX512F__)
    return _mm512_min_ps(bound, x);
#elif defined(__AVX2__)
    return _mm256_min_ps(bound, x);
#elif defined(__x86_64__)
    return _mm_min_ps(bound, x);
#elif defined(__aarch64__)
    return vminq_f32(bound, x);
#else
    return vec_select(bound < x, bound, x);
#endif
}

/* The larger of a size and x's magnitude. A NaN may drop out. */
INLINE vec vec_larger_size(vec size, vec x) {
#if defined(__AVX512F__)
    return _mm512_range_ps(size, x, 0xB);
#else
    return vec_at_least(size, (vec)((vec_mask)x & INT32_MAX));
#endif
}

/* NaN where either has it. */
INLINE vec vec_maximum(vec a, vec b) {
#if defined(__AVX512F__)
    return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#elif defined(__aarch64__)
    return vmaxq_f32(a, b);
#else
    return (vec)((vec_mask)vec_at_least(b, a) | (a != a)); /* NOLINT(misc-redundant-expression): true for NaN */
#endif
}

/* Exchanges each lane with the one whose number differs by the bit `distance`. */
INLINE vec vec_exchange(vec x, int distance) {
#ifdef __clang__
    vec y;
    UNROLLED for (int i = 0; i < LANES; i++) y[i] = x[i ^ distance];
    return y;
#else
    vec_mask order = {0};
    UNROLLED for (int i = 0; i < LANES; i++) order[i] = i ^ distance;
    return __builtin_shuffle(x, order);
#endif
}

/* Lane i gets the lane of x that `lanes[i]` names, modulo their number. */
INLINE vec vec_pick(vec x, vec_mask lanes) {
#if defined(__AVX512F__)
    return _mm512_permutexvar_ps((__m512i)lanes, x);
#elif defined(__AVX2__)
    return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
#elif defined(__aarch64__)
    return (vec)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)((lanes & 3) * 0x04040404 + 0x03020100));
#else
    return (vec){x[lanes[0] & 3], x[lanes[1] & 3], x[lanes[2] & 3], x[lanes[3] & 3]};
#endif
}

/* The same from the lanes of two vectors. */
INLINE vec vec_pick_from_two(vec first, vec second, vec_mask lanes) {
#if defined(__AVX512F__)
    return _mm512_permutex2var_ps(first, (__m512i)lanes, second);
#else
    return vec_select(lanes < LANES, vec_pick(first, lanes), vec_pick(second, lanes));
#endif
}

INLINE float vec_total(vec x) {
    UNROLLED for (int bit = 0; bit < __builtin_ctz(LANES); bit++) x += vec_exchange(x, 1 << bit);
    return x[0];
}

/* The largest lane, or NaN. */
INLINE float vec_peak(vec x) {
    UNROLLED for (int bit = 0; bit < __builtin_ctz(LANES); bit++) x = vec_maximum(x, vec_exchange(x, 1 << bit));
    return x[0];
}

INLINE bool vec_any_at_least(vec x, float bound) {
#if defined(__AVX512F__)
    return _mm512_cmp_ps_mask(x, vec_splat(bound), _CMP_GE_OQ);
#elif defined(__AVX2__)
    return _mm256_movemask_ps((vec)(x >= bound));
#else
    const vec_mask found = x >= bound;
    return found[0] | found[1] | found[2] | found[3];
#endif
}

INLINE vec vec_root(vec x) {
#if defined(__AVX512F__)
    return _mm512_sqrt_ps(x);
#elif defined(__AVX2__)
    return _mm256_sqrt_ps(x);
#elif defined(__aarch64__)
    return vsqrtq_f32(x);
#else
    return (vec){__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
#endif
}

INLINE vec vec_round(vec x) {
#if defined(__AVX512F__)
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__aarch64__)
    return vrndnq_f32(x);
#else
    const vec_mask sign = (vec_mask)x & INT32_MIN;
    const vec size = (vec)((vec_mask)x ^ sign);
    return (vec)((vec_mask)vec_select(size < 0x1p23F, size + 0x1p23F - 0x1p23F, size) | sign);
#endif
}

INLINE vec vec_prelu(vec x, vec slope) {
#if defined(__AVX512F__)
    return _mm512_mask_mul_ps(x, _mm512_cmp_ps_mask(x, (vec){0}, _CMP_LT_OQ), x, slope);
#elif defined(__AVX2__)
    return _mm256_blendv_ps(x, x * slope, (vec)(x < 0));
#else
    return vec_select(x < 0, x * slope, x);
#endif
}

/* Makes sure that factors[r] is the word at byte `k` of row r of A, for one row after another. Arm's little cores run
 * in order and would wait for each load, so there the next two rows' are loaded ahead. */
INLINE void load_ahead(float *factors, const char *const *a, int64_t k, int r, int rows) {
#ifdef __aarch64__
    enum { AHEAD = 2 };
    UNROLLED for (int next = 0; next < KILN_TILE_ROWS; next++) {
        if (next >= rows || (r ? next != r + AHEAD : next > AHEAD)) continue;
        __asm__ volatile("ldr %s0, %1" : "=w"(factors[next]) : "m"(*(const unaligned_float *)(a[next] + k)));
    }
#else
    (void)rows;
    memcpy(&factors[r], a[r] + k, sizeof *factors);
#endif
}

/* A prefetch never faults, so its address is a number, which may lie outside any object. */
INLINE void prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* `count` places `stride` apart, for when there are more streams than the processor's own prefetching follows. */
INLINE void prefetch_strided(const float *base, int64_t ahead, int count, int64_t stride) {
    UNROLLED for (int i = 0; i < count; i++) prefetch((uintptr_t)base + (uintptr_t)(ahead + i * stride) * sizeof *base);
}

/* The members of kiln_isa. */
void PER_ISA(move)(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, int64_t size);
kiln_loop *PER_ISA(find_loop)(kiln_scalar_op op, kiln_type compute_type);
kiln_loop *PER_ISA(find_comparison)(kiln_scalar_op op, kiln_type compute_type);
kiln_loop *PER_ISA(find_conversion)(kiln_type from, kiln_type to);
void PER_ISA(multiply)(const kiln_gemm *gemm, const kiln_tile_epilogue *post);
void PER_ISA(multiply_narrow)(const kiln_gemm *gemm, int64_t b_stride, const kiln_tile_epilogue *post);
void PER_ISA(shorten)(const float *from, int64_t count, kiln_type type, uint16_t *to);
void PER_ISA(widen)(const uint16_t *from, int64_t count, kiln_type type, float *to);
void PER_ISA(multiply_short)(const kiln_gemm *gemm, kiln_type type, const kiln_tile_epilogue *post);
void PER_ISA(narrow_line)(const float *in, int64_t width, void *line);
void PER_ISA(widen_line)(const void *line, int64_t width, float *out);
kiln_stencil_function *PER_ISA(find_stencil)(int64_t taps, int64_t stride, bool grouped);
kiln_stencil_function PER_ISA(stencil_sum), PER_ISA(stencil_maximum);
extern const kiln_winograd_transforms PER_ISA(winograd)[KILN_WINOGRAD_FORMS];
void PER_ISA(normalize)(kiln_normalization kind, float epsilon, const float *in, int64_t stride, int64_t rows,
                        int64_t width, const kiln_tile_epilogue *post);
void PER_ISA(softmax_panel)(float *panel, int64_t rows, int64_t padded_width, float *scales);
void PER_ISA(select_masked)(float *scores, const float *mask, int64_t count);
void PER_ISA(row_energies)(const float *in, int64_t stride, int64_t rows, int64_t width, float *out);
kiln_loop PER_ISA(gelu), PER_ISA(tanh_gelu);
kiln_int4_dot PER_ISA(dot_int4);
kiln_int4_expand PER_ISA(expand_int4);
void PER_ISA(find_range)(const float *in, int64_t count, float *least, float *largest);
double PER_ISA(sum_f64)(const double *in, int64_t count);
double PER_ISA(reduce)(kiln_reduction reduction, const float *in, int64_t count);
void PER_ISA(multiply_other)(bool real, const kiln_grid *a, int64_t rows, int64_t depth, const void *panel, void *out);
void PER_ISA(peak_rows)(const float *in, int64_t stride, int64_t rows, int64_t width, float sign, float *out);
void PER_ISA(best_rows)(const float *in, int64_t stride, int64_t rows, int64_t width, float sign, int32_t *out);
void PER_ISA(rank_rows)(const void *in, int64_t stride, int64_t rows, int64_t width, kiln_top_k *top_k);
void PER_ISA(scan_rows)(const float *in, int64_t stride, int64_t rows, int64_t width, float *out, int64_t out_stride);
void PER_ISA(blend)(const float *in, int64_t stride, const int32_t *positions, const float *weights, int64_t taps,
                    float *out, int64_t count);
void PER_ISA(resample_line)(const float *in, const kiln_permute_tables *picks, float *out);
