// A convolution of stride 1 (halo.kernel) on mma.sync. The tile is 16 pixels wide, which is an mma's M, and a step is 16 input
// channels, its K. Each warp has ROWS rows of pixels and all the columns. For each column of taps it loads its input rows
// once by ldmatrix, and uses them for every tap in that column.
//
// A stage of shared memory holds one step: the halo as two planes of 8 channels, so that any eight neighbouring pixels are
// in different banks, and the weights as [taps][2][COLUMNS] chunks. Where a second stage would keep another group off the
// SM there is only one, and the groups hide each other's loads.
//
// With HALF_STEPS, the mmas accumulate in f16. If there are more steps than that (FLUSHES), those sums are added to f32
// accumulators after every HALF_STEPS.
#define WEIGHT_CHUNKS (TAPS * 2 * COLUMNS)
#define STAGE_CHUNKS (2 * PLANE_PITCH + WEIGHT_CHUNKS)
#define X_LOADS ((2 * HALO_PIXELS + GROUP_SIZE - 1) / GROUP_SIZE)
#define INPUT_ROWS (ROWS + (TAPS_H - 1) * DILATION_H)

static_assert(TILE_W == 16 && STEP == 16 && PLANE_PITCH >= HALO_PIXELS && COLUMNS % 16 == 0);

typedef f32 Accumulators[ROWS][COLUMNS / 8][4];
typedef u32 HalfAccumulators[ROWS][COLUMNS / 8][2];

// Adjacent threads copy the two chunks of a pixel.
FUNCTION u32 loaded_pixel(i32 i) { return i * (GROUP_SIZE / 2) + (u32)LOCAL_ID / 2; }

FUNCTION void load_step(CONTEXT, const i32 (&sources)[X_LOADS], i32 panel, i32 step) {
    Chunk *stage = (Chunk *)shared_memory() + (u32)step % STAGES * STAGE_CHUNKS;
    Chunk *pixels = stage + (u32)LOCAL_ID % 2 * PLANE_PITCH + loaded_pixel(0);
    const i32 channel = step * STEP + (u32)LOCAL_ID % 2 * 8;
    UNROLL for (i32 i = 0; i < X_LOADS; i++) {
        if (i == X_LOADS - 1 && loaded_pixel(i) >= HALO_PIXELS) break;
#if X_WIDTH == 8
        const bool valid = HAS_CHANNEL(sources[i], channel);
        const Chunk *from = (const Chunk *)((const u16 *)x_data + (valid ? (u32)(sources[i] + channel) : 0));
        copy_chunk<false>(pixels + i * (GROUP_SIZE / 2), from, valid);
#else
        const u32x2 low = pack_f16x4(gather(PASS, sources[i], channel)), high = pack_f16x4(gather(PASS, sources[i], channel + 4));
        pixels[i * (GROUP_SIZE / 2)] = {low.x, low.y, high.x, high.y};
#endif
    }
    const Chunk *from = panels_data + (u32)((panel * p.steps + step) * WEIGHT_CHUNKS + LOCAL_ID);
    Chunk *to = stage + 2 * PLANE_PITCH + LOCAL_ID;
    UNROLL for (i32 i = 0; i < WEIGHT_CHUNKS; i += GROUP_SIZE)
        if (i + GROUP_SIZE <= WEIGHT_CHUNKS || i + LOCAL_ID < WEIGHT_CHUNKS) copy_chunk<false>(to + i, from + i, true);
}

template <class Any> FUNCTION void multiply_step(i32 step, Any &acc) {
    const Chunk *stage = (const Chunk *)shared_memory() + (u32)step % STAGES * STAGE_CHUNKS;
    const Chunk *pixels = stage + LANE / 16 * PLANE_PITCH + LOCAL_ID / 32 * ROWS * HALO_W + LANE % 16;
    const Chunk *weights = stage + 2 * PLANE_PITCH + LANE / 8 % 2 * COLUMNS + LANE / 16 * 8 + LANE % 8;
    UNROLL for (i32 tap_w = 0; tap_w < TAPS_W; tap_w++) {
        u32 a[INPUT_ROWS][4];
        UNROLL for (i32 tap_h = 0; tap_h < TAPS_H; tap_h++) {
            const i32 top = tap_h * DILATION_H, first_new = tap_h ? max(ROWS - DILATION_H, 0) : 0;
            UNROLL for (i32 r = first_new; r < ROWS; r++)
                load_matrices<false>(a[top + r], pixels + (top + r) * HALO_W + tap_w * DILATION_W);
            UNROLL for (i32 n = 0; n < COLUMNS / 8; n += 2) {
                u32 b[4];
                load_matrices<false>(b, weights + (tap_h * TAPS_W + tap_w) * 2 * COLUMNS + n * 8);
                UNROLL for (i32 r = 0; r < ROWS; r++) {
                    mma(acc[r][n], a[top + r], b[0], b[1]);
                    mma(acc[r][n + 1], a[top + r], b[2], b[3]);
                }
            }
        }
    }
}

template <class Any> FUNCTION void run_steps(CONTEXT, const i32 (&sources)[X_LOADS], i32 panel, i32 first, i32 end, Any &acc) {
    ROLLED for (i32 step = first; step < end; step++) {
        BARRIER();
        if (step + STAGES - 1 < p.steps) load_step(PASS, sources, panel, step + STAGES - 1);
        commit_copies();
        wait_copies<STAGES - 1>();
        BARRIER();
        multiply_step(step, acc);
    }
}

// The weights' columns are shuffled so that two neighbouring mmas leave a lane four adjacent channels, of two pixels.
FUNCTION f32x4 four_channels(const Accumulators &acc, i32 row, i32 n, i32 half) {
    return F32X4(acc[row][n][2 * half], acc[row][n][2 * half + 1], acc[row][n + 1][2 * half], acc[row][n + 1][2 * half + 1]);
}

FUNCTION f32x4 four_channels(const HalfAccumulators &acc, i32 row, i32 n, i32 half) {
    return unpack_f16x4(U32X2(acc[row][n][half], acc[row][n + 1][half]));
}

template <class Any> FUNCTION void store_tile(CONTEXT, Tile tile, const Any &acc) {
    UNROLL for (i32 half = 0; half < 2; half++)
        UNROLL for (i32 n = 0; n < COLUMNS / 8; n += 2) {
            const i32 w = tile.w + half * 8 + LANE / 4, column = tile.panel * COLUMNS + n * 8 + LANE % 4 * 4;
            if (w >= p.output_w || column >= p.columns) continue;
            batched_epilogue<ROWS, true>(PASS, 0, 0, [&](i32 r) {
                const i32 h = tile.h + LOCAL_ID / 32 * ROWS + r;
                return Result{h < p.output_h, PIXEL_AT(tile.image, min(h, p.output_h - 1), w), column, four_channels(acc, r, n, half)};
            });
        }
}

// Told that two groups are enough, ptxas does not spill to fit a further one.
extern "C" __global__ void __launch_bounds__(GROUP_SIZE, 2) kiln_main(CONTEXT) {
BEGIN
    LEAVE_SPARE_GROUP;
    const Tile tile = find_tile(PASS, GROUP_ID);
    i32 sources[X_LOADS];
    UNROLL for (i32 i = 0; i < X_LOADS; i++) sources[i] = find_source(PASS, tile, loaded_pixel(i) / HALO_W, loaded_pixel(i) % HALO_W);
    if (STAGES == 2) {
        load_step(PASS, sources, tile.panel, 0);
        commit_copies();
    }
#if FLUSHES
    Accumulators acc = {};
    ROLLED for (i32 first = 0; first < p.steps; first += HALF_STEPS) {
        HalfAccumulators recent = {};
        run_steps(PASS, sources, tile.panel, first, min(first + HALF_STEPS, p.steps), recent);
        UNROLL for (i32 r = 0; r < ROWS; r++)
            UNROLL for (i32 n = 0; n < COLUMNS / 8; n++)
                UNROLL for (i32 e = 0; e < 4; e++) acc[r][n][e] += f16_to_f32(recent[r][n][e / 2] >> e % 2 * 16);
    }
#else
#if HALF_STEPS
    HalfAccumulators acc = {};
#else
    Accumulators acc = {};
#endif
    run_steps(PASS, sources, tile.panel, 0, p.steps, acc);
#endif
    store_tile(PASS, tile, acc);
END
