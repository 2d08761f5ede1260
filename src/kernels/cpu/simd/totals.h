/* Reduces four vectors at once, for little more than the cost of one. */
#pragma once

#include "kernels/cpu/simd/vector.h"

INLINE vec join_lanes(vec a, vec b, bool peak) { return peak ? vec_at_least(a, b) : a + b; }

/* Lanes whose number has the bit `distance` get two of b's, joined; the others, two of a's. */
INLINE vec fold_pair(vec a, vec b, int distance, bool peak) {
#if defined(__AVX512F__) /* a blend by a mask register is one operation, and a masked shuffle blends too */
    const __mmask16 bit = distance == 1 ? 0xAAAA : 0xCCCC;
    if (distance == 1)
        return join_lanes(_mm512_mask_permute_ps(a, bit, b, 0xB1), _mm512_mask_permute_ps(b, (__mmask16)~bit, a, 0xB1),
                          peak);
    return join_lanes(_mm512_shuffle_ps(a, b, 0x44), _mm512_shuffle_ps(a, b, 0xEE), peak);
#else
    vec_mask odd = {0};
    UNROLLED for (int i = 0; i < LANES; i++) odd[i] = i & distance ? -1 : 0;
    return join_lanes(vec_select(odd, b, a), vec_exchange(vec_select(odd, a, b), distance), peak);
#endif
}

/* Lane i gets the sum of x[i % 4], or its largest lane. A NaN may drop out of that. */
INLINE vec vec_fold_four(const vec *x, bool peak) {
    vec all = fold_pair(fold_pair(x[0], x[1], 1, peak), fold_pair(x[2], x[3], 1, peak), 2, peak);
    UNROLLED for (int bit = 2; bit < __builtin_ctz(LANES); bit++) all =
        join_lanes(all, vec_exchange(all, 1 << bit), peak);
    return all;
}

/* Lane r gets the sum of the squares of rows[r]. */
INLINE vec vec_four_energies(const float *const *rows, int64_t width) {
    vec sums[4] = {0};
    int64_t c = 0;
    for (; c + LANES <= width; c += LANES) {
        UNROLLED for (int r = 0; r < 4; r++) sums[r] += vec_load(rows[r] + c) * vec_load(rows[r] + c);
    }
    if (c < width) {
        UNROLLED for (int r = 0; r < 4; r++) {
            const vec rest = vec_load_first(rows[r] + c, (int)(width - c));
            sums[r] += rest * rest;
        }
    }
    return vec_fold_four(sums, false);
}
