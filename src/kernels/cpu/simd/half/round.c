/* Scales f32 operands and rounds them to 16 bits. */
#include "kernels/cpu/simd/half/half.h"
#include "kernels/cpu/simd/totals.h"

enum { MOST_ROWS = 64, CACHED_FLOATS = 4096 }; /* at a time, so that they stay in L1 between the two passes */
#define LEAST_ENERGY 1e-30F                    /* less counts as none, since squares begin to underflow */

/* Returns the gains that give rows or columns the norm, and stores the scales that undo those. */
INLINE vec find_gains(vec energy, float *scales) {
    const vec root = vec_root(energy);
    const vec_mask none = energy < LEAST_ENERGY;
    vec_store(scales, (vec)((vec_mask)(root * (1 / NORM)) & ~none));
    return (vec)((vec_mask)(NORM / root) & ~none);
}

/* Rows past the last repeat it. */
INLINE void find_four(const float *in, int64_t stride, int64_t row, int64_t rows, const float **four) {
    four[0] = in + row * stride;
    UNROLLED for (int r = 1; r < 4; r++) four[r] = row + r < rows ? four[r - 1] + stride : four[r - 1];
}

INLINE vec paired_energy(vec energy, vec largest) {
    return vec_at_least(energy, KILN_PAIRED_ENERGY_PER_SQUARE * largest * largest);
}

/* Lane r gets the energy that row r is scaled by. */
INLINE vec four_energies(const float *const *in, int64_t depth, bool paired) {
    if (!paired) return vec_four_energies(in, depth);
    vec sums[4] = {0}, largest[4] = {0};
    for (int64_t k = 0; k < depth; k += LANES) {
        UNROLLED for (int r = 0; r < 4; r++) {
            const vec x = vec_load_first(in[r] + k, (int)kiln_min(depth - k, LANES));
            sums[r] += x * x;
            largest[r] = vec_larger_size(largest[r], x);
        }
    }
    return paired_energy(vec_fold_four(sums, false), vec_fold_four(largest, true));
}

/* Stores a vector of words. Even lanes of `products` gain the products of neighbouring ones. */
INLINE void store_words(float *out, vec first, vec second, vec gain, words *products) {
    typedef uint64_t word_pairs __attribute__((vector_size(sizeof(vec))));
    const words rounded = join_low_halves(round_lanes(first, gain), round_lanes(second, gain));
    words_store(out, rounded);
    if (products) *products = add_word_products(*products, rounded, (words)((word_pairs)rounded >> 32));
}

INLINE void round_four(const float *const *in, int64_t depth, const float *gains, float *const *out,
                       uint32_t *corrections) {
    vec gain[4];
    words products[4] = {0};
    UNROLLED for (int r = 0; r < 4; r++) gain[r] = vec_splat(gains[r]);
    int64_t k = 0;
    for (; 2 * (k + LANES) <= depth; k += LANES) {
        UNROLLED for (int r = 0; r < 4; r++)
            store_words(out[r] + k, vec_load(in[r] + 2 * k), vec_load(in[r] + 2 * k + LANES), gain[r],
                        corrections ? &products[r] : NULL);
    }
    const int left = (int)(depth - 2 * k);
    if (left) {
        UNROLLED for (int r = 0; r < 4; r++) {
            const vec first = vec_load_first(in[r] + 2 * k, left < LANES ? left : LANES);
            const vec second = left > LANES ? vec_load_first(in[r] + 2 * k + LANES, left - LANES) : (vec){0};
            store_words(out[r] + k, first, second, gain[r], corrections ? &products[r] : NULL);
        }
    }
    if (!corrections) return;
    /* Odd lanes are 0, so one vector holds two rows' products. */
    UNROLLED for (int r = 0; r < 4; r += 2) {
        words two = products[r] + (words)vec_exchange((vec)products[r + 1], 1);
        UNROLLED for (int bit = 1; bit < __builtin_ctz(LANES); bit++) two += (words)vec_exchange((vec)two, 1 << bit);
        two = -two;
        memcpy(corrections + r, &two, 2 * sizeof *corrections);
    }
}

/* Each pass is a loop of its own, so that no row waits for its scale. */
INLINE void round_any_rows(const float *in, int64_t stride, int64_t rows, int64_t depth, float *out, int64_t out_stride,
                           float *scales, uint32_t *corrections) {
    const int64_t at_once = depth * MOST_ROWS <= CACHED_FLOATS ? MOST_ROWS : KILN_MAX_LANES;
    for (int64_t first = 0; first < rows; first += at_once) {
        const int64_t count = kiln_min(at_once, rows - first);
        const float *from[4], *to[4];
        _Alignas(vec) float gains[MOST_ROWS];
        vec energies = {0};
        for (int64_t row = 0; row < count; row += 4) {
            find_four(in, stride, first + row, rows, from);
            energies =
                vec_select(first_lanes((int)(row & (LANES - 1))), energies, four_energies(from, depth, corrections));
            vec_store(gains + (row & -LANES), energies);
        }
        for (int64_t row = 0; row < count; row += LANES)
            vec_store(gains + row, find_gains(vec_load(gains + row), scales + first + row));
        for (int64_t row = 0; row < count; row += 4) {
            find_four(in, stride, first + row, rows, from);
            find_four(out, out_stride, first + row, rows, to);
            round_four(from, depth, gains + row, (float *const *)to, corrections ? corrections + first + row : NULL);
        }
    }
}

static void round_rows(const float *in, int64_t stride, int64_t rows, int64_t depth, float *out, int64_t out_stride,
                       float *scales, uint32_t *corrections) {
    if (CAN_PAIR && corrections) /* each case gets a loop of its own */
        round_any_rows(in, stride, rows, depth, out, out_stride, scales, corrections);
    else
        round_any_rows(in, stride, rows, depth, out, out_stride, scales, NULL);
}

static void add_energies(const float *in, int64_t stride, int64_t rows, int64_t width, float *energies) {
    for (int64_t c = 0; c < width; c += LANES) {
        vec sums[4] = {vec_load(energies + c)};
        int64_t row = 0;
        for (; row + 4 <= rows; row += 4) {
            UNROLLED for (int r = 0; r < 4; r++) sums[r] +=
                vec_load(in + (row + r) * stride + c) * vec_load(in + (row + r) * stride + c);
        }
        for (; row < rows; row++) sums[0] += vec_load(in + row * stride + c) * vec_load(in + row * stride + c);
        vec_store(energies + c, sums[0] + sums[1] + (sums[2] + sums[3]));
    }
}

static void round_columns(const float *in, int64_t stride, int64_t rows, int64_t width, const float *energies,
                          float *out, int64_t out_stride, float *scales) {
    for (int64_t c = 0; c < width; c += LANES) {
        const vec gain = find_gains(vec_load(energies + c), scales + c);
        for (int64_t row = 0; row < rows; row += 2 * STEP_WORDS) {
            words halves[2 * STEP_WORDS], step[STEP_WORDS];
            UNROLLED for (int r = 0; r < 2 * STEP_WORDS; r++) halves[r] =
                row + r < rows ? round_lanes(vec_load(in + (row + r) * stride + c), gain) : (words){0};
            UNROLLED for (int w = 0; w < STEP_WORDS; w++) step[w] = (halves[2 * w] & UINT16_MAX) | halves[2 * w + 1]
                                                                                                       << 16;
            arrange_step(step);
            UNROLLED for (int w = 0; w < STEP_WORDS; w++) words_store(out + (row / 2 + w) * out_stride + c, step[w]);
        }
    }
}

static void correct_columns(float *rounded, int64_t count, int64_t stride) {
    words products = {0};
    for (int64_t k = 0; k + 1 < count; k += 2)
        products =
            add_word_products(products, words_load(rounded + k * stride), words_load(rounded + (k + 1) * stride));
    words_store(rounded - stride, -products);
}

static void round_paired_columns(const float *in, int64_t rows, float *out, int64_t out_stride) {
    vec energy = {0}, largest = {0};
    add_energies(in, LANES, rows, LANES, (float *)&energy);
    for (int64_t row = 0; row < rows; row++) largest = vec_larger_size(largest, vec_load(in + row * LANES));
    energy = paired_energy(energy, largest);
    float *rounded = out + 2 * out_stride;
    round_columns(in, LANES, rows, LANES, (const float *)&energy, rounded, out_stride, out);
    correct_columns(rounded, (rows + 1) / 2, out_stride);
}

const kiln_half_isa PER_HALF(half_isa) = {
    .step = 2 * STEP_WORDS,
    .largest_tile = LARGEST_TILE,
    .norm = NORM,
    .headroom = HEADROOM,
    .seconds_per_multiply = SECONDS_PER_MULTIPLY,
    .round_rows = round_rows,
    .add_energies = add_energies,
    .round_columns = round_columns,
    .multiply = PER_HALF(multiply_half),
    .round_paired_columns = CAN_PAIR ? round_paired_columns : NULL,
    .correct_columns = CAN_PAIR ? correct_columns : NULL,
};
