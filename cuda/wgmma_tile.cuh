// The tiles of conv_tma.cu, and their wgmmas. A group stays on its multiprocessor, and works through tiles of the
// image for one panel of COLUMNS output channels, STEP input channels at a time.
//
// A warpgroup's tile is 8 pixels wide and TILE_H high. It lies in shared memory once, with its halo. A row of the tile is
// then one of wgmma's 8 x 8 matrices, and a tap is only another start address. With 64 columns, channels go on wgmma's M
// and pixels on N, which asks least of shared memory; with 32, the reverse. So narrow an N waits for shared memory a third of
// the time, unless the kernel STACKS_TAPS: a column's three taps then lie side by side, as N = 96, and multiply the same rows
// of the halo. The epilogue adds up their products, each a row further down.
//
// The two warpgroups are either two CONSUMERS with tiles of their own, so that one's epilogue overlaps the other's wgmmas, or
// one, side by side. The weights are either RESIDENT in shared memory, or each step's arrive with its pixels.
#define TILE_W (16 / CONSUMERS)
#define HALO_W (TILE_W + (TAPS_W - 1) * DILATION_W)
#define HALO_PIXELS (HALO_W * (TILE_H + (TAPS_H - 1) * DILATION_H))
#define STEP_CHUNKS (STEP / 8)
#define PIXEL_PITCH (PLANE_PITCH ? 1 : STEP_CHUNKS)
#define SLICE_PITCH (PLANE_PITCH ? 2 * PLANE_PITCH : 2) // of 16 channels
#define TAPS (TAPS_H * TAPS_W)
#define WEIGHT_CHUNKS (TAPS * STEP_CHUNKS * COLUMNS) // of a step

// With stacked taps, block b of the accumulators has the halo's rows b, b + ROW_GAP and so on, so that a lane has adjacent ones.
#define ROW_GAP (STACKS_TAPS ? (TILE_H + 2) / 8 : 1)

#if COLUMNS == 64
typedef f32 Accumulators[1][TILE_H * 4];
#elif STACKS_TAPS
static_assert(TAPS_H == 3 && DILATION_H == 1 && TILE_H + 2 == 8 * ROW_GAP);
typedef f32 Accumulators[ROW_GAP][48];
#else
typedef f32 Accumulators[TILE_H / 8][16];
#endif

struct Tile {
    i32 image, h, w;
};

// In an image that is TALL enough, the lowest tiles move up to fit, and store some rows a second time. The epilogue then
// has no branch, and its loads go out together.
FUNCTION Tile find_tile(CONTEXT, i32 index) {
    const i32 line = DIVIDE(index, p.tiles_w), h = MODULO(line, p.tiles_h) * TILE_H;
    return {DIVIDE(line, p.tiles_h), TALL ? min(h, p.output_h - TILE_H) : h, MODULO(index, p.tiles_w) * TILE_W};
}

FUNCTION void start_wgmmas(const Chunk *first_pixel, const Chunk *weights, bool accumulate, Accumulators &acc) {
    const u64 pixels = describe(first_pixel, PLANE_PITCH ? PLANE_PITCH : 1, ROW_GAP * HALO_W * PIXEL_PITCH, PIXEL_PITCH);
#if STACKS_TAPS
    const u64 first_weights = describe(weights, TAPS * COLUMNS, 8, 1); // [STEP_CHUNKS][TAPS_W][TAPS_H][COLUMNS]
    UNROLL for (i32 i = 0; i < STEP / 16 * TAPS_W; i++) {
        const u64 x = pixels + i / TAPS_W * SLICE_PITCH + i % TAPS_W * DILATION_W * PIXEL_PITCH;
        const u64 w = first_weights + (i / TAPS_W * 2 * TAPS + i % TAPS_W * TAPS_H) * COLUMNS;
        UNROLL for (i32 block = 0; block < ROW_GAP; block++) wgmma<0>(acc[block], x + block * HALO_W * PIXEL_PITCH, w, accumulate || i);
    }
#else
    const u64 first_weights = describe(weights, COLUMNS, 8, 1);
    UNROLL for (i32 i = 0; i < STEP / 16 * TAPS; i++) {
        const i32 tap = i % TAPS, shift = tap / TAPS_W * DILATION_H * HALO_W + tap % TAPS_W * DILATION_W;
        const u64 x = pixels + i / TAPS * SLICE_PITCH + shift * PIXEL_PITCH, w = first_weights + i * 2 * COLUMNS;
#if COLUMNS == 64
        wgmma<0>(acc[0], w, x, accumulate || i);
#else
        UNROLL for (i32 block = 0; block < TILE_H / 8; block++)
            wgmma<0>(acc[block], x + block * 8 * HALO_W * PIXEL_PITCH, w, accumulate || i);
#endif
    }
#endif
}

#if !TMA_STORE && !STACKS_TAPS
// The weights are packed in the order that gives a lane neighbouring channels here.
FUNCTION void tile_epilogue(CONTEXT, Tile tile, i32 first_column, const Accumulators &acc) {
    const i32 warp = LOCAL_ID / 32 % 4, g = LANE / 4, t = LANE % 4;
#if COLUMNS == 64
    const i32 w = tile.w + 2 * t + g % 2, h = tile.h, column = first_column + 16 * warp + g / 2 * 4;
#else
    const i32 w = tile.w + g, h = tile.h + 2 * warp, column = first_column + 4 * t;
#endif
    const i32 row = (tile.image * p.output_h + h) * p.output_w + w;
    const auto place = [&](i32 down, i32 right, f32x4 four) {
        return Result{TALL || h + down < p.output_h, down * p.output_w, column + right, four};
    };
#if COLUMNS == 64
    UNROLL for (i32 first = 0; first < TILE_H; first += EPILOGUE_BATCH) {
        f32x4 fours[EPILOGUE_BATCH];
        UNROLL for (i32 i = 0; i < EPILOGUE_BATCH; i++) {
            const f32 *s = acc[0] + 4 * (first + i);
            fours[i] = trade_pairs(s[0], s[2], s[1], s[3], 4);
        }
        if (w < p.output_w && column < p.columns)
            batched_epilogue<EPILOGUE_BATCH>(PASS, row, 0, [&](i32 i) { return place(first + i, 0, fours[i]); });
    }
#else
    UNROLL for (i32 half = 0; half < 2; half++)
        if (w < p.output_w && column + 16 * half < p.columns)
            batched_epilogue<TILE_H / 4>(PASS, row, 0, [&](i32 i) {
                const f32 *s = acc[i / 2] + i % 2 * 2 + 8 * half;
                return place(i / 2 * 8 + i % 2, 16 * half, F32X4(s[0], s[1], s[4], s[5]));
            });
#endif
}
#endif
