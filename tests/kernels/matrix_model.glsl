// Stands in for shaders/matrices.glsl, with matrices and subgroups of any size. A thread holds OWN vectors of one row
// of the sums, and what it needs of the operands.
#define gl_SubgroupID (gl_LocalInvocationID.x / SUBGROUP_SIZE)
#define gl_SubgroupInvocationID (gl_LocalInvocationID.x % SUBGROUP_SIZE)
#define subgroupBarrier barrier
#define subgroupShuffleXor shuffle_xor
shared float shuffled[GROUP_SIZE];
float shuffle_xor(float value, uint bit) {
    barrier();
    shuffled[LOCAL_ID] = value;
    barrier();
    return shuffled[LOCAL_ID ^ int(bit)];
}

#define LINE_VECTORS (MATRIX_N / 4)
#define MATRIX_VECTORS (MATRIX_M * LINE_VECTORS)
#define OWN (MATRIX_VECTORS / SUBGROUP_SIZE)
#define HELD_ROW (int(gl_SubgroupInvocationID) % MATRIX_M)
#define HELD_VECTOR(v) (int(gl_SubgroupInvocationID) / MATRIX_M * OWN + v)
#define EACH_OWN UNROLL for (int o = 0; o < OWN; o++)

struct Left { uvec4 chunks[MATRIX_K / 8]; };
struct Right { uvec4 chunks[OWN * 4 * MATRIX_K / 8]; }; // by columns
struct Accumulators { vec4 vectors[OWN]; };

uvec4 make_chunk(vec4 a, vec4 b) { return uvec4(pack_f16x4(a), pack_f16x4(b)); }
uint half_bits(uvec4 chunk, int i) { return chunk[i / 2] >> i % 2 * 16 & 0xffffu; }
float dot_chunks(uvec4 a, uvec4 b) {
    return dot(unpack_f16x4(a.xy), unpack_f16x4(b.xy)) + dot(unpack_f16x4(a.zw), unpack_f16x4(b.zw));
}

#define EACH_RIGHT_CHUNK for (int n = 0; n < OWN * 4; n++) for (int e = 0; e < MATRIX_K / 8; e++)
#define HELD_COLUMN (HELD_VECTOR(0) * 4 + n)
#define LOAD_LEFT(matrix, tile, at, pitch) \
    UNROLL for (int e = 0; e < MATRIX_K / 8; e++) matrix.chunks[e] = tile[at + HELD_ROW * pitch + e]
#define LOAD_RIGHT_COLUMNS(matrix, tile, at, pitch) \
    EACH_RIGHT_CHUNK matrix.chunks[n * MATRIX_K / 8 + e] = tile[at + HELD_COLUMN * pitch + e]
#define LOAD_RIGHT(matrix, tile, at, pitch) EACH_RIGHT_CHUNK { \
    uvec4 chunk = uvec4(0u); \
    UNROLL for (int h = 0; h < 8; h++) \
        chunk[h / 2] |= half_bits(tile[at + (e * 8 + h) * pitch + HELD_COLUMN / 8], HELD_COLUMN % 8) << h % 2 * 16; \
    matrix.chunks[n * MATRIX_K / 8 + e] = chunk; \
}
#define LOAD_ACCUMULATORS(matrix, tile, at, pitch) EACH_OWN matrix.vectors[o] = tile[at + HELD_ROW * pitch + HELD_VECTOR(o)]
#define STORE_ACCUMULATORS(matrix, tile, at, pitch) EACH_OWN tile[at + HELD_ROW * pitch + HELD_VECTOR(o)] = matrix.vectors[o]

Accumulators filled_with(float value) {
    Accumulators acc;
    EACH_OWN acc.vectors[o] = vec4(value);
    return acc;
}

Accumulators multiply_each(Accumulators a, Accumulators b) {
    EACH_OWN a.vectors[o] *= b.vectors[o];
    return a;
}

Accumulators multiply_add(Left left, Right right, Accumulators acc) {
    EACH_RIGHT_CHUNK acc.vectors[n / 4][n % 4] += dot_chunks(left.chunks[e], right.chunks[n * MATRIX_K / 8 + e]);
    return acc;
}
