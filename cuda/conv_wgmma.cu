// A convolution of stride 1 on Hopper's wgmma. A group stays on its multiprocessor, and works through tiles of the image
// for one panel of COLUMNS output channels.
//
// A warpgroup's tile is 8 pixels wide and TILE_H high. It lies in shared memory once, with its halo, as a plane of pieces
// for each 8 channels. A row of the tile is then one of wgmma's 8 x 8 matrices, and a tap is only another start address.
// With 64 columns, channels go on wgmma's M and pixels on N, which asks least of shared memory; with 32, the reverse.
//
// If the weights are RESIDENT, the group's two warpgroups are teams of their own, and one's epilogue overlaps the other's
// products. Otherwise they are one team, side by side, and each step's weights arrive with its pixels.
#define TEAM_SIZE (RESIDENT ? 128 : 256)
#define TEAMS (GROUP_SIZE / TEAM_SIZE)
#define TILE_W (TEAM_SIZE / 16)
#define HALO_W (TILE_W + (TAPS_W - 1) * DILATION_W)
#define HALO_PIXELS (HALO_W * (TILE_H + (TAPS_H - 1) * DILATION_H))
#define PLANES (STEP / 8)
#define TAPS (TAPS_H * TAPS_W)
#define WEIGHT_PIECES (TAPS * PLANES * COLUMNS) // of a step
#define STAGE_PIECES (PLANES * PLANE_PITCH + (RESIDENT ? 0 : WEIGHT_PIECES))

static_assert(PLANE_PITCH >= HALO_PIXELS && TEAMS * STAGES * STAGE_PIECES == STAGING_PIECES);

#if COLUMNS == 64
typedef f32 Sums[1][TILE_H * 4];
#else
typedef f32 Sums[TILE_H / 8][16];
#endif
#define EACH_BLOCK UNROLL for (i32 block = 0; block < (COLUMNS == 64 ? 1 : TILE_H / 8); block++)

struct Tile {
    i32 image, h, w;
};

// In an image that is TALL enough, the lowest tiles move up to fit, and store some rows a second time. The epilogue then
// has no branch, and its loads go out together.
FUNCTION Tile find_tile(CONTEXT, i32 index) {
    const i32 line = DIVIDE(index, p.tiles_w), h = MODULO(line, p.tiles_h) * TILE_H;
    return {DIVIDE(line, p.tiles_h), TALL ? min(h, p.output_h - TILE_H) : h, MODULO(index, p.tiles_w) * TILE_W};
}

// The loads run STAGES - 1 steps ahead of the products, from one tile into the next.
struct Cursor {
    i32 tile, step, stage;
};

FUNCTION i32 next_stage(i32 stage) { return stage + 1 == STAGES ? 0 : stage + 1; }

FUNCTION void start_step(CONTEXT, const Piece *weights, Piece *stages, Cursor &at) {
    const i32 member = LOCAL_ID % TEAM_SIZE, plane = member % PLANES;
    if (at.tile < p.tile_count) {
        const Tile tile = find_tile(PASS, at.tile);
        const i32 channel = at.step * STEP + plane * 8, origin = p.x_offset + tile.image * p.x_n + channel;
        Piece *stage = stages + at.stage * STAGE_PIECES;
        UNROLL for (i32 first = 0; first < HALO_PIXELS; first += TEAM_SIZE / PLANES) {
            const i32 pixel = first + member / PLANES;
            const i32 h = tile.h - p.pad_h + pixel / HALO_W, w = tile.w - p.pad_w + pixel % HALO_W;
            const bool valid = WITHIN(h, p.input_h) && WITHIN(w, p.input_w) && channel < p.channels;
            const Piece *from = (const Piece *)x_data + (valid ? (origin + h * p.x_h + w * p.x_w) >> 3 : 0);
            if (pixel < HALO_PIXELS) copy_async<false>(stage + plane * PLANE_PITCH + pixel, from, valid);
        }
        UNROLL for (i32 first = 0; first < WEIGHT_PIECES && !RESIDENT; first += TEAM_SIZE)
            if (first + member < WEIGHT_PIECES)
                copy_async<false>(stage + PLANES * PLANE_PITCH + first + member,
                                  weights + at.step * WEIGHT_PIECES + first + member, true);
    }
    commit_copies();
    at.stage = next_stage(at.stage);
    if (++at.step == p.steps) at.step = 0, at.tile += p.tile_stride;
}

// Describes 8 x 8 matrices that lie `along_depth` pieces apart along the depth, and `along_rows` apart along the rows.
// Adding a number to it moves its start by that many pieces.
FUNCTION u64 describe(const Piece *start, u64 along_depth, u64 along_rows) {
    return (shared_address(start) >> 4 & 0x3fff) | along_depth << 16 | along_rows << 32;
}

FUNCTION void start_products(const Piece *pixels, const Piece *weights, bool accumulate, Sums &sums) {
    const u64 first_pixels = describe(pixels, PLANE_PITCH, HALO_W), first_weights = describe(weights, COLUMNS, 8);
    EACH_BLOCK pin_sums(sums[block]);
    wgmma_begin();
    UNROLL for (i32 i = 0; i < STEP / 16 * TAPS; i++) {
        const i32 tap = i % TAPS, shift = tap / TAPS_W * DILATION_H * HALO_W + tap % TAPS_W * DILATION_W;
        const u64 x = first_pixels + i / TAPS * 2 * PLANE_PITCH + shift, w = first_weights + i * 2 * COLUMNS;
#if COLUMNS == 64
        wgmma(sums[0], w, x, accumulate || i);
#else
        EACH_BLOCK wgmma(sums[block], x + block * 8 * HALO_W, w, accumulate || i);
#endif
    }
    wgmma_commit();
}

// The weights are packed in the order that gives a lane neighbouring channels here.
FUNCTION void finish_tile(CONTEXT, Tile tile, i32 first_column, const Sums &sums) {
    const i32 warp = LOCAL_ID / 32 % 4, g = LANE / 4, t = LANE % 4;
#if COLUMNS == 64
    const i32 w = tile.w + 2 * t + g % 2, h = tile.h, column = first_column + 16 * warp + g / 2 * 4;
#else
    const i32 w = tile.w + g, h = tile.h + 2 * warp, column = first_column + 4 * t;
#endif
    const i32 row = (tile.image * p.output_h + h) * p.output_w + w;
    const auto deliver = [&](i32 down, i32 right, f32x4 four) {
        if (TALL || h + down < p.output_h)
            finish4(PASS, row + down * p.output_w, column + right, p.columns - column - right, four);
    };
#if COLUMNS == 64
    UNROLL for (i32 first = 0; first < TILE_H; first += 8) {
        f32x4 fours[8];
        UNROLL for (i32 i = 0; i < 8; i++) {
            const f32 *s = sums[0] + 4 * (first + i);
            fours[i] = trade_pairs(s[0], s[2], s[1], s[3], 4);
        }
        if (w < p.output_w && column < p.columns) UNROLL for (i32 i = 0; i < 8; i++) deliver(first + i, 0, fours[i]);
    }
#else
    UNROLL for (i32 half = 0; half < 2; half++)
        if (w < p.output_w && column + 16 * half < p.columns)
            UNROLL for (i32 i = 0; i < TILE_H / 4; i++) {
                const f32 *s = sums[i / 2] + i % 2 * 2 + 8 * half;
                deliver(i / 2 * 8 + i % 2, 16 * half, F32X4(s[0], s[1], s[4], s[5]));
            }
#endif
}

KERNEL
BEGIN
    const i32 warpgroup = warp_uniform(LOCAL_ID / 128), team = RESIDENT ? warpgroup : 0, left = RESIDENT ? 0 : 8 * warpgroup;
    const i32 panel = MODULO(GROUP_ID, p.panel_count), first_tile = DIVIDE(GROUP_ID, p.panel_count) * TEAMS + team;
    const Piece *weights = (const Piece *)panels_data + panel * p.steps * WEIGHT_PIECES;
    Piece *stages = (Piece *)shared_memory() + team * STAGES * STAGE_PIECES;
    Piece *resident = (Piece *)shared_memory() + STAGING_PIECES;

    for (i32 i = LOCAL_ID; RESIDENT && i < p.steps * WEIGHT_PIECES; i += GROUP_SIZE)
        copy_async<false>(resident + i, weights + i, true);
    Cursor loading = {first_tile};
    _Pragma("unroll 1") for (i32 i = 0; i < STAGES - 1; i++) start_step(PASS, weights, stages, loading);
    wait_copies<STAGES - 2>();
    fence_for_wgmma();
    BARRIER();

    Sums sums = {};
    for (i32 index = first_tile, stage = 0; index < p.tile_count; index += p.tile_stride) {
        _Pragma("unroll 1") for (i32 step = 0; step < p.steps; step++, stage = next_stage(stage)) {
            wait_copies<STAGES - 2>();
            fence_for_wgmma();
            team_barrier(team, TEAM_SIZE);
            const Piece *pixels = stages + stage * STAGE_PIECES;
            start_products(pixels + left, RESIDENT ? resident + step * WEIGHT_PIECES : pixels + PLANES * PLANE_PITCH,
                           step > 0, sums);
            start_step(PASS, weights, stages, loading);
            wgmma_wait();
            EACH_BLOCK pin_sums(sums[block]);
        }
        Tile tile = find_tile(PASS, index);
        tile.w += left;
        finish_tile(PASS, tile, panel * COLUMNS, sums);
    }
END
