// A GEMM (gemm.kernel) on mma.sync, for matmuls and for convolutions of any kind. The group's warps form a grid of DOWN by
// ACROSS over its tile. K advances 32 at a time, through a ring of STAGES stages that cp.async fills; each stage has the
// tile's rows of x and 32 rows of the weights. The results go through shared memory, so that stores coalesce.
#define STEP_CHUNKS (STEP / 8)
#define PANEL_CHUNKS (PANEL_VECTORS / 2)
#define WARP_ROWS (TILE_ROWS / DOWN)
#define WARP_COLUMNS (PANEL_VECTORS * 4 / ACROSS)

// A swizzle for x, and an odd pitch for the weights, put each matrix's eight rows in different banks.
#define X_PLACE(row, chunk) ((row) * STEP_CHUNKS + ((chunk) ^ ((row) >> 1 & 3)))
#define WEIGHT_PLACE(k, chunk) (TILE_ROWS * STEP_CHUNKS + (k) * (PANEL_CHUNKS + 1) + (chunk))
#define STAGE_CHUNKS WEIGHT_PLACE(STEP, 0)
#define ACC_PITCH (WARP_COLUMNS + 8)
#define AT_ONCE (WARP_COLUMNS == 16 ? 2 : 4) // vectors in one batch of the epilogue

#define X_LOADS (TILE_ROWS * STEP_CHUNKS / GROUP_SIZE)
#define WEIGHT_LOADS ((STEP * PANEL_CHUNKS + GROUP_SIZE - 1) / GROUP_SIZE)
#define X_TARGET(i) X_PLACE(LOCAL_ID / STEP_CHUNKS + i * (GROUP_SIZE / STEP_CHUNKS), LOCAL_ID % STEP_CHUNKS)
#define WEIGHT_INDEX(i) (i * GROUP_SIZE + LOCAL_ID)
#define WEIGHT_TARGET(i) WEIGHT_PLACE(WEIGHT_INDEX(i) / PANEL_CHUNKS, WEIGHT_INDEX(i) % PANEL_CHUNKS)
#define EACH_X_LOAD UNROLL for (i32 i = 0; i < X_LOADS; i++)
#define EACH_WEIGHT_LOAD UNROLL for (i32 i = 0; i < WEIGHT_LOADS; i++) if (WEIGHT_INDEX(i) < STEP * PANEL_CHUNKS)

static_assert(STEP == 32 && STAGES * STAGE_CHUNKS * 16 <= SHARED_BYTES && GROUP_SIZE * ACC_PITCH * 2 <= SHARED_BYTES);

// What cannot be copied asynchronously waits here while the warp multiplies.
struct Held {
    Chunk x[X_LOADS], weights[WEIGHT_LOADS];
};

FUNCTION void start_step(CONTEXT, const Origin *origins, const Chunk *panel_start, i32 first_k, Chunk *stage, Held &held) {
    const i32 k = first_k + LOCAL_ID % STEP_CHUNKS * 8;
#if WHOLE_CHUNKS
    const i32 tap = TAP_OF(k), distance = TAP_DISTANCE(tap) + k - tap * p.channels;
    EACH_X_LOAD {
        const bool valid = k < p.k_size && TAP_INSIDE(origins[i], tap);
        const Chunk *from = (const Chunk *)x_data + (valid ? (origins[i].at + distance) >> 3 : 0);
#if ARCHITECTURE >= 80
        copy_async<GATHERS>(stage + X_TARGET(i), from, valid);
#else
        held.x[i] = valid ? *from : Chunk{};
#endif
    }
#else
    EACH_X_LOAD {
        const u32x2 low = pack_f16x4(GATHER4(origins[i], k)), high = pack_f16x4(GATHER4(origins[i], k + 4));
        held.x[i] = {low.x, low.y, high.x, high.y};
    }
#endif
    const Chunk *weights = panel_start + first_k * PANEL_CHUNKS;
#if ARCHITECTURE >= 80
    EACH_WEIGHT_LOAD copy_async<false>(stage + WEIGHT_TARGET(i), weights + WEIGHT_INDEX(i), true);
#else
    EACH_WEIGHT_LOAD held.weights[i] = weights[WEIGHT_INDEX(i)];
#endif
}

FUNCTION void land_step(Chunk *stage, const Held &held) {
    if (ARCHITECTURE < 80 || !WHOLE_CHUNKS) EACH_X_LOAD stage[X_TARGET(i)] = held.x[i];
    if (ARCHITECTURE < 80) EACH_WEIGHT_LOAD stage[WEIGHT_TARGET(i)] = held.weights[i];
}

typedef f32 Accumulators[WARP_ROWS / 16][WARP_COLUMNS / 8][4];

FUNCTION void multiply_step(const Chunk *stage, i32 warp_row, i32 warp_column, Accumulators &acc) {
    UNROLL for (i32 k = 0; k < STEP; k += 16) {
        u32 a[WARP_ROWS / 16][4];
        UNROLL for (i32 m = 0; m < WARP_ROWS / 16; m++)
            load_matrices<false>(a[m], stage + X_PLACE(warp_row + 16 * m + LANE % 16, k / 8 + LANE / 16));
        UNROLL for (i32 n = 0; n < WARP_COLUMNS / 8; n += 2) {
            u32 b[4];
            load_matrices<true>(b, stage + WEIGHT_PLACE(k + LANE % 16, warp_column / 8 + n + LANE / 16));
            UNROLL for (i32 m = 0; m < WARP_ROWS / 16; m++) {
                mma(acc[m][n], a[m], b[0], b[1]);
                mma(acc[m][n + 1], a[m], b[2], b[3]);
            }
        }
    }
}

// Sixteen rows at a time pass through the warp's own shared memory, so that neighbouring lanes store neighbours. A row
// past the last has the last one's results, and stores them again: with no branch, the epilogue's loads go out together.
FUNCTION void store_tile(CONTEXT, i32 matrix, i32 first_row, i32 first_column, const Accumulators &acc) {
    f32 *slice = (f32 *)shared_memory() + LOCAL_ID / 32 * 16 * ACC_PITCH;
    UNROLL for (i32 m = 0; m < WARP_ROWS / 16; m++) {
        UNROLL for (i32 n = 0; n < WARP_COLUMNS / 8; n++)
            UNROLL for (i32 half = 0; half < 2; half++)
                *(u32x2 *)(slice + (LANE / 4 + 8 * half) * ACC_PITCH + 8 * n + LANE % 4 * 2) =
                    U32X2(f32_bits(acc[m][n][2 * half]), f32_bits(acc[m][n][2 * half + 1]));
        __syncwarp();
        const i32 column = LANE % (WARP_COLUMNS / 4) * 4;
        if (first_row + 16 * m < p.rows && first_column + column < p.columns)
            ROLLED for (i32 first = 0; first < WARP_COLUMNS / 8; first += AT_ONCE)
                store_results<AT_ONCE>(PASS, matrix, [&](i32 i) {
                    const i32 row = (32 * (first + i) + LANE) / (WARP_COLUMNS / 4);
                    const f32x4 four = *(const f32x4 *)(slice + row * ACC_PITCH + column);
                    return Result{true, min(first_row + 16 * m + row, p.rows - 1), first_column + column, four};
                });
        __syncwarp();
    }
}

KERNEL
BEGIN
    LEAVE_SPARE_GROUP;
    const Tile tile = find_tile(PASS, GROUP_ID);
    const i32 begin = tile.part * p.part_size, end = min(begin + p.part_size, p.padded_k);
    const i32 warp_row = LOCAL_ID / 32 / ACROSS * WARP_ROWS, warp_column = LOCAL_ID / 32 % ACROSS * WARP_COLUMNS;
    const Chunk *weights = (const Chunk *)(panels_data + tile.weights);
    Chunk *stages = (Chunk *)shared_memory();

    Origin origins[X_LOADS];
    EACH_X_LOAD origins[i] = find_origin(PASS, tile.batch, tile.row + X_TARGET(i) / STEP_CHUNKS);
    Accumulators acc = {};
    Held held;

    // The first turns only load, and the last only multiply.
    i32 filling = 0;
    ROLLED for (i32 k = begin; k < end + (STAGES - 1) * STEP; k += STEP) {
        const bool multiplies = k >= begin + (STAGES - 1) * STEP;
        const i32 next = filling + 1 == STAGES ? 0 : filling + 1;
        if (multiplies) {
            wait_copies<STAGES - 2>();
            BARRIER();
        }
        if (k < end) start_step(PASS, origins, weights, k, stages + filling * STAGE_CHUNKS, held);
        commit_copies();
        if (multiplies) multiply_step(stages + next * STAGE_CHUNKS, warp_row, warp_column, acc);
        if (k < end) land_step(stages + filling * STAGE_CHUNKS, held);
        filling = next;
    }
    BARRIER();
    store_tile(PASS, tile.matrix, tile.row + warp_row, tile.column + warp_column, acc);
END
