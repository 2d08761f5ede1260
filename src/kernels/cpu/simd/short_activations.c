/* The lines of KILN_BUILTIN_NARROW. A line begins with a byte for each chunk: the power of two that its f16 values are
 * multiplied by, or IN_F32. The chunks follow each other closely, so the line's second half is seldom touched. */
#include "kernels/cpu/simd/shorts.h"

enum { MOST_CHUNKS = 256, LEAST_CHUNK = 512, IN_F32 = INT8_MIN };
enum { BIAS = 127, LEAST_F16_POWER = -14, TOP_POWER = 14, PREFETCH_BYTES = 2048 };
_Static_assert(MOST_CHUNKS + 2 * KILN_ALIGNMENT <= KILN_NARROW_SPARE * sizeof(float), "a line has too little room");

static int64_t chunk_size(int64_t width) { return kiln_round_up(kiln_ceil_div(width, MOST_CHUNKS), LEAST_CHUNK); }

static uint16_t *first_chunk(const void *line) {
    return (uint16_t *)((char *)line + MOST_CHUNKS + (-(uintptr_t)line & (KILN_ALIGNMENT - 1)));
}

INLINE vec power_of_two(int power) { return (vec)words_splat((uint32_t)(power + BIAS) << 23); }

INLINE vec load_at(const float *in, int64_t at, int64_t count) {
    return __builtin_expect(at + LANES <= count, 1) ? vec_load(in + at) : vec_load_first(in + at, (int)(count - at));
}

/* The power that brings every value but 0 into f16's normal range, or IN_F32. */
INLINE int find_power(const float *in, int64_t count) {
    uint32_t largest = 0, least = UINT32_MAX; /* less 1, so that zeros wrap and drop out */
    const unaligned_word *bits = (const unaligned_word *)in;
#pragma omp simd reduction(max : largest) reduction(min : least)
    for (int64_t i = 0; i < count; i++) {
        const uint32_t size = bits[i] & INT32_MAX;
        largest = size > largest ? size : largest;
        least = size - 1 < least ? size - 1 : least;
    }
    if (!largest) return 0;
    const int top = (int)(largest >> 23) - BIAS, power = top - TOP_POWER;
    const bool fits =
        top < BIAS && power + LEAST_F16_POWER > -BIAS && (int)((least + 1) >> 23) - BIAS >= power + LEAST_F16_POWER;
    return fits ? power : IN_F32;
}

void PER_ISA(narrow_line)(const float *in, int64_t width, void *line) {
    int8_t *powers = line;
    uint16_t *out = first_chunk(line);
    for (const int64_t size = chunk_size(width); width > 0; width -= size, in += size) {
        const int64_t count = kiln_min(size, width);
        const int power = find_power(in, count);
        *powers++ = (int8_t)power;
        if (power == IN_F32) {
            memcpy(out, in, (size_t)count * sizeof *in);
            out += 2 * count;
            continue;
        }
        const vec gain = power_of_two(-power);
        for (int64_t i = 0; i < count; i += LANES, out += LANES)
            stream_shorts(out, round_to_f16(load_at(in, i, count) * gain));
    }
    end_streaming();
}

void PER_ISA(widen_line)(const void *line, int64_t width, float *out) {
    const int8_t *powers = line;
    const uint16_t *in = first_chunk(line);
    for (const int64_t size = chunk_size(width); width > 0; width -= size, out += size, powers++) {
        const int64_t count = kiln_min(size, width);
        if (*powers == IN_F32) {
            memcpy(out, in, (size_t)count * sizeof *out);
            in += 2 * count;
            continue;
        }
        const vec scale = power_of_two(*powers);
        for (int64_t i = 0; i < count; i += LANES, in += LANES) {
            prefetch((uintptr_t)in + PREFETCH_BYTES);
            vec_store_first(out + i, load_short(in, KILN_F16) * scale, (int)kiln_min(count - i, LANES));
        }
    }
}
