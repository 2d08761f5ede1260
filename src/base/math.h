/* Integer arithmetic for sizes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define KILN_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t kiln_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t kiln_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t kiln_clamp(int64_t x, int64_t low, int64_t high) { return kiln_min(kiln_max(x, low), high); }
/* For a >= 0 and b > 0. */
static inline int64_t kiln_ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t kiln_round_up(int64_t a, int64_t b) { return kiln_ceil_div(a, b) * b; }
/* For any a, and b > 0. */
static inline int64_t kiln_floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

/* False on overflow. */
static inline bool kiln_checked_add(int64_t a, int64_t b, int64_t *out) { return !__builtin_add_overflow(a, b, out); }
static inline bool kiln_checked_mul(int64_t a, int64_t b, int64_t *out) { return !__builtin_mul_overflow(a, b, out); }

/* SplitMix64: advances `state` and returns 64 random bits. */
static inline uint64_t kiln_random(uint64_t *state) {
    uint64_t z = *state += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
}

/* Uniform in [0, 1). */
static inline double kiln_random_unit(uint64_t *state) { return (double)(kiln_random(state) >> 11) * 0x1p-53; }
