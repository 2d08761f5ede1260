/* Microkernels that dequantise int4 weights to f32. */
#include "kernels/cpu/simd/bytes.h"

enum { AHEAD = 2048 }; /* bytes */

/* How a block is dequantised. */
typedef struct block {
    vec scale, shift, values; /* the last is a table of the 16 values, where a vector has as many lanes */
} block;

INLINE block block_at(const kiln_int4_weights *w, int64_t index) {
    const vec scale = vec_splat(w->scales[index]), quantized = words_to_vec((words)lane_numbers());
    const vec shift = w->shifts ? vec_splat(w->shifts[index]) : -w->zero * scale;
    return (block){scale, shift, w->shifts ? quantized * scale + shift : (quantized - w->zero) * scale};
}

/* For the low 4 bits of each lane. */
INLINE vec value_of(block b, words quantized) {
    return LANES == 16 ? vec_pick(b.values, (vec_mask)quantized) : words_to_vec(quantized & 15) * b.scale + b.shift;
}

void PER_ISA(dot_int4)(const kiln_int4_weights *weights, int64_t columns, int64_t bytes, const float *x, float *out) {
    const kiln_int4_weights w = *weights;
    const int64_t blocks = bytes / w.block_bytes;
    for (int64_t column = 0; column < columns; column += 2) {
        const int64_t second = column + 1 < columns; /* else the last is taken twice */
        const uint8_t *quantized = w.quantized + column * bytes;
        vec sums[2][2] = {0};
        for (int64_t index = column * blocks, at = 0; at < bytes; index++) {
            const block b[] = {block_at(&w, index), block_at(&w, index + second * blocks)};
            for (const int64_t end = at + w.block_bytes; at < end; at += LANES) {
                prefetch((uintptr_t)quantized + (uintptr_t)(2 * at + 2 * bytes + AHEAD));
                UNROLLED for (int i = 0; i < 2; i++) {
                    const words pairs = bytes_load(quantized + i * second * bytes + at, LANES);
                    sums[i][0] += value_of(b[i], pairs) * vec_load(x + at);
                    sums[i][1] += value_of(b[i], pairs >> 4) * vec_load(x + bytes + at);
                }
            }
        }
        UNROLLED for (int i = 0; i < 2; i++) out[column + i * second] = vec_total(sums[i][0] + sums[i][1]);
    }
}

void PER_ISA(expand_int4)(const kiln_int4_weights *weights, int64_t columns, int64_t bytes, int64_t first, int64_t end,
                          float *out, int64_t pitch) {
    const kiln_int4_weights w = *weights;
    const int64_t blocks = bytes / w.block_bytes, first_block = first / w.block_bytes;
    for (int64_t column = 0; column < columns; column++, out += pitch) {
        const uint8_t *quantized = w.quantized + column * bytes;
        for (int64_t index = first_block, at = first; at < end; index++) {
            const block b = block_at(&w, column * blocks + index);
            for (; at < kiln_min((index + 1) * w.block_bytes, end); at += LANES) {
                const words pairs = bytes_load(quantized + at, LANES);
                prefetch((uintptr_t)quantized + (uintptr_t)(at + end - first));
                vec_store(out + at - first, value_of(b, pairs));
                vec_store(out + at - first + end - first, value_of(b, pairs >> 4));
            }
        }
    }
}
