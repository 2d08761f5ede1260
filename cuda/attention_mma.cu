// softmax(scale Q K^T + mask) V on mma.sync, by online softmax, as in FlashAttention-2. Each warp keeps 16 queries in
// registers. The group takes the keys and values KEYS at a time, through two stages of shared memory. Scores never leave
// registers: the first matmul's accumulators become the second's A operand.
#define TILE_ROWS (GROUP_SIZE / 2)
#define HEAD_PITCH (HEAD_SIZE / 8 + 1) // odd, to put a matrix's rows in different banks
#define VALUE_PITCH (COLUMNS / 8 + 1)
#define STAGE_CHUNKS (KEYS * (HEAD_PITCH + VALUE_PITCH))
#define LOG2_E 1.44269504f

static_assert(2 * STAGE_CHUNKS * 16 <= SHARED_BYTES && TILE_ROWS * HEAD_PITCH <= STAGE_CHUNKS);

// Copies `rows` rows from `first` on, with zeros past the matrix's edges. Rows that are not whole aligned chunks, as with
// the heads of 10 or 30 in window attention, pass through registers.
#if WHOLE_CHUNKS
#define COPY_CHUNK(to, view, batch, row, column, row_count, column_count) { \
    const bool valid = row < row_count && column < column_count; \
    copy_chunk<false>(to, (const Chunk *)view##_data + (valid ? view##_at(batch, row, column) >> 3 : 0), valid); \
}
#else
#define COPY_CHUNK(to, view, batch, row, column, row_count, column_count) { \
    const i32 width = row < row_count ? column_count : 0; \
    const u32x2 low = pack_f16x4(LOAD_FOUR(view, batch, row, column, width)); \
    const u32x2 high = pack_f16x4(LOAD_FOUR(view, batch, row, column + 4, width)); \
    *(to) = {low.x, low.y, high.x, high.y}; \
}
#endif
#define COPY_ROWS(to, pitch, rows, view, batch, first, row_count, column_count) \
    for (i32 i = LOCAL_ID; i < rows * (pitch - 1); i += GROUP_SIZE) { \
        const i32 row = i / (pitch - 1), chunk = i % (pitch - 1); \
        COPY_CHUNK(to + row * pitch + chunk, view, batch, first + row, chunk * 8, row_count, column_count) \
    }

FUNCTION void start_keys(CONTEXT, i32 batch, i32 first_key, Chunk *stage) {
    COPY_ROWS(stage, HEAD_PITCH, KEYS, keys, batch, first_key, p.key_count, p.head_size)
    COPY_ROWS(stage + KEYS * HEAD_PITCH, VALUE_PITCH, KEYS, values, batch, first_key, p.key_count, p.columns)
    commit_copies();
}

typedef u32 Queries[HEAD_SIZE / 16][4];
typedef f32 Scores[KEYS / 8][4];

// A lane has a share of two rows: its own, and the one eight below. The row's four lanes agree on `largest`.
struct RowState {
    f32 largest[2], total[2], acc[COLUMNS / 8][4];
};

FUNCTION void score(CONTEXT, i32 batch, i32 row, i32 first_key, const Queries &queries, const Chunk *keys, Scores &scores) {
    UNROLL for (i32 n = 0; n < KEYS / 8; n += 2)
        UNROLL for (i32 k = 0; k < HEAD_SIZE / 16; k++) {
            u32 b[4];
            load_matrices<false>(b, keys + (8 * n + LANE / 16 * 8 + LANE % 8) * HEAD_PITCH + 2 * k + LANE / 8 % 2);
            mma(scores[n], queries[k], b[0], b[1]);
            mma(scores[n + 1], queries[k], b[2], b[3]);
        }
    UNROLL for (i32 n = 0; n < KEYS / 8; n++)
        UNROLL for (i32 e = 0; e < 4; e++) {
            const i32 key = first_key + 8 * n + LANE % 4 * 2 + e % 2;
            scores[n][e] *= scale;
#ifdef mask_at
            const i32 at = mask_at(batch, min(row + e / 2 * 8, p.rows - 1), min(key, p.key_count - 1));
            scores[n][e] = apply_mask(scores[n][e], load_mask(at));
#endif
            if (key >= p.key_count) scores[n][e] = -F32_INFINITY;
        }
}

// Turns the scores into weights.
FUNCTION void softmax_step(Scores &scores, RowState &state) {
    UNROLL for (i32 half = 0; half < 2; half++) {
        f32 peak = state.largest[half];
        UNROLL for (i32 i = 0; i < KEYS / 4; i++) peak = max(peak, scores[i / 2][2 * half + i % 2]);
        peak = max(peak, __shfl_xor_sync(~0u, peak, 1));
        peak = max(peak, __shfl_xor_sync(~0u, peak, 2));
        const f32 shift = peak == -F32_INFINITY ? 0.0f : peak, fade = exp2((state.largest[half] - shift) * LOG2_E);
        state.largest[half] = peak;
        state.total[half] *= fade;
        UNROLL for (i32 i = 0; i < COLUMNS / 4; i++) state.acc[i / 2][2 * half + i % 2] *= fade;
        UNROLL for (i32 i = 0; i < KEYS / 4; i++) {
            f32 &weight = scores[i / 2][2 * half + i % 2];
            weight = exp2((weight - shift) * LOG2_E);
            state.total[half] += weight;
        }
    }
}

// In two PARTS, a weight goes in as the nearest half and what that misses, so the result is as good as in fp32.
FUNCTION void add_values(const Scores &weights, const Chunk *values, RowState &state) {
    UNROLL for (i32 k = 0; k < KEYS / 16; k++) {
        u32 near[4], rest[4];
        UNROLL for (i32 i = 0; i < 2; i++) {
            const f32 *from = weights[2 * k + i];
            const f32x4 exact = F32X4(from[0], from[1], from[2], from[3]);
            const u32x2 rounded = pack_f16x4(exact), missed = pack_f16x4(exact - unpack_f16x4(rounded));
            near[2 * i] = rounded.x;
            near[2 * i + 1] = rounded.y;
            rest[2 * i] = missed.x;
            rest[2 * i + 1] = missed.y;
        }
        UNROLL for (i32 n = 0; n < COLUMNS / 8; n += 2) {
            u32 b[4];
            load_matrices<true>(b, values + (16 * k + LANE % 16) * VALUE_PITCH + n + LANE / 16);
            mma(state.acc[n], near, b[0], b[1]);
            mma(state.acc[n + 1], near, b[2], b[3]);
            if (PARTS == 1) continue;
            mma(state.acc[n], rest, b[0], b[1]);
            mma(state.acc[n + 1], rest, b[2], b[3]);
        }
    }
}

FUNCTION void store_rows(CONTEXT, i32 batch, i32 row, RowState &state) {
    UNROLL for (i32 half = 0; half < 2; half++) {
        state.total[half] += __shfl_xor_sync(~0u, state.total[half], 1);
        state.total[half] += __shfl_xor_sync(~0u, state.total[half], 2);
    }
    const f32 total = LANE % 2 ? state.total[1] : state.total[0];
    const bool blank = p.zero_nan_rows && !(total > 0.0f);
    row += LANE % 2 * 8;
    UNROLL for (i32 n = 0; n < COLUMNS / 8; n++) {
        const f32x4 four = trade_pairs(state.acc[n][0], state.acc[n][1], state.acc[n][2], state.acc[n][3], 1);
        const i32 column = 8 * n + LANE % 4 / 2 * 4;
        store_four(PASS, batch, row, column, blank ? ZERO4 : 1.0f / total * four);
    }
}

KERNEL
BEGIN
    LEAVE_SPARE_GROUP;
    const i32 batch = DIVIDE(GROUP_ID, p.siterations), tile_row = MODULO(GROUP_ID, p.siterations) * TILE_ROWS;
    const i32 warp_row = LOCAL_ID / 32 * 16, own_row = tile_row + warp_row + LANE / 4;
    Chunk *stage = (Chunk *)shared_memory(), *other = stage + STAGE_CHUNKS;

    COPY_ROWS(other, HEAD_PITCH, TILE_ROWS, queries, batch, tile_row, p.rows, p.head_size)
    start_keys(PASS, batch, 0, stage);
    wait_copies<0>();
    BARRIER();
    Queries queries;
    UNROLL for (i32 k = 0; k < HEAD_SIZE / 16; k++)
        load_matrices<false>(queries[k], other + (warp_row + LANE % 16) * HEAD_PITCH + 2 * k + LANE / 16);

    RowState state = {{-F32_INFINITY, -F32_INFINITY}};
    for (i32 first_key = 0; first_key < p.key_count; first_key += KEYS) {
        wait_copies<0>();
        BARRIER();
        if (first_key + KEYS < p.key_count) start_keys(PASS, batch, first_key + KEYS, other);
        Scores scores = {};
        score(PASS, batch, own_row, first_key, queries, stage, scores);
        softmax_step(scores, state);
        add_values(scores, stage + KEYS * HEAD_PITCH, state);
        Chunk *used = stage;
        stage = other;
        other = used;
    }
    store_rows(PASS, batch, own_row, state);
END
