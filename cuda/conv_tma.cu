// A convolution of stride 1 on wgmma (wgmma_tile.cuh), with a producer warpgroup (pipeline.cuh). One TMA box brings a tile with
// its halo, and zeros for the padding. A pixel is a row of the swizzle, whose pattern follows the address, so a matrix may
// begin at any pixel. The variants with a PLANE_PITCH do not rely on that: each 8 channels are a box and a plane of their own, with
// no swizzle, which takes TMA longer.
static_assert(PIXEL_CHUNKS >= HALO_PIXELS * STEP_CHUNKS);

#if TMA_STORE
// Each warpgroup has a buffer of 8 x 8 pixels by 64 channels, swizzled as TMA wants it. Eight rows of the tile at a time go
// there by stmatrix, which turns them from channel-major to pixel-major, and TMA then stores whole lines of memory. The
// epilogue depends on the channel alone, of which a lane has two.
FUNCTION void store_tile(CONTEXT, const TensorMap &map, Chunk *buffer, i32 warpgroup, Tile tile, i32 first_column, const Accumulators &acc) {
    const i32 warp = LOCAL_ID / 32 % 4, column = first_column + 16 * warp + LANE / 4;
    Chunk *own = buffer + (LANE / 16 * 8 + LANE % 8) * 8 + ((2 * warp + LANE / 8 % 2) ^ LANE % 8);
    UNROLL for (i32 top = 0; top < TILE_H; top += 8) {
        u32 matrices[4][4]; // each four are two rows of 16 channels
        UNROLL for (i32 i = 0; i < 16; i++) {
            const i32 channel = min(column + i % 2 * 8, p.columns - 1);
            const f32 *pair = acc[0] + 4 * top + 2 * i;
            matrices[i / 4][i % 4] = f32_to_f16(epilogue_compute(PASS, 0, channel, pair[0])) |
                                     f32_to_f16(epilogue_compute(PASS, 0, channel, pair[1])) << 16;
        }
        if (LOCAL_ID % 128 == 0) wait_stores();
        __syncwarp();
        consumer_barrier(warpgroup, 128);
        UNROLL for (i32 i = 0; i < 4; i++) store_transposed(own + i * 16 * 8, matrices[i]);
        fence_async_proxy();
        consumer_barrier(warpgroup, 128);
        if (LOCAL_ID % 128 == 0) store_box(buffer, map, first_column, tile.w, tile.h + top, tile.image);
    }
    __syncwarp();
}
#elif STACKS_TAPS
// A lane has one column of its warp's rows of the halo. An output needs the two rows below its own too, and the last two of a
// warp get those sums from the next warp, through the warpgroup's buffer.
FUNCTION void store_tile(CONTEXT, Chunk *buffer, i32 warpgroup, Tile tile, i32 first_column, const Accumulators &acc) {
    constexpr i32 rows = 2 * ROW_GAP;
    const i32 member = LOCAL_ID % 128, top = member / 32 * rows, w = tile.w + LANE / 4;
    const auto products = [&](i32 row, i32 tap, i32 half) {
        const f32 *s = acc[row % ROW_GAP] + 16 * tap + 8 * half + row / ROW_GAP * 2;
        return F32X4(s[0], s[1], s[4], s[5]);
    };
    f32x4 *passed = (f32x4 *)buffer, sums[2][rows];
    consumer_barrier(warpgroup, 128);
    UNROLL for (i32 half = 0; half < 2; half++) {
        passed[2 * half * 128 + member] = products(0, 2, half);
        passed[(2 * half + 1) * 128 + member] = products(0, 1, half) + products(1, 2, half);
        UNROLL for (i32 row = 0; row < rows; row++) {
            sums[half][row] = products(row, 0, half);
            UNROLL for (i32 tap = 1; tap < 3 && row + tap < rows; tap++) sums[half][row] += products(row + tap, tap, half);
        }
    }
    consumer_barrier(warpgroup, 128);
    UNROLL for (i32 half = 0; half < 2; half++) {
        UNROLL for (i32 i = 0; i < 2; i++) sums[half][rows - 2 + i] += passed[(2 * half + i) * 128 + (member + 32) % 128];
        const i32 column = first_column + 16 * half + LANE % 4 * 4, end = min(TILE_H, p.output_h - tile.h);
        if (w < p.output_w && column < p.columns)
            batched_epilogue<rows, true>(PASS, (tile.image * p.output_h + tile.h) * p.output_w + w, 0, [&](i32 row) {
                return Result{top + row < end, min(top + row, end - 1) * p.output_w, column, sums[half][row]};
            });
    }
    __syncwarp();
}
#endif

PIPELINE_KERNEL {
    const i32 warpgroup = warp_uniform(LOCAL_ID / 128), left = CONSUMERS == 2 ? 0 : 8 * warpgroup;
    const i32 panel = MODULO(GROUP_ID, p.panel_count), first_tile = DIVIDE(GROUP_ID, p.panel_count);
    Chunk *resident = (Chunk *)shared_memory() + STAGES * STAGE_CHUNKS;
    open_pipeline(maps, 1);
    if (warpgroup == 2) {
        keep_registers<40>();
        if (LOCAL_ID != 256) return;
        const Chunk *weights = (const Chunk *)panels_data + panel * p.steps * WEIGHT_CHUNKS;
        announce(&BARRIERS.constants, RESIDENT * p.steps * WEIGHT_CHUNKS * 16);
        for (i32 i = 0; i < RESIDENT * p.steps * WEIGHT_CHUNKS; i += WEIGHT_CHUNKS)
            load_bytes(resident + i, weights + i, WEIGHT_CHUNKS * 16, &BARRIERS.constants);
        follow_earlier_kernel();
        Ring ring = {};
        for (i32 index = first_tile; index < p.tile_count; index += p.panel_groups) {
            const Tile tile = find_tile(PASS, index);
            produce(ring, p.steps, [&](i32 step, Chunk *stage, u64 *full) {
                announce(full, (HALO_PIXELS * STEP_CHUNKS + !RESIDENT * WEIGHT_CHUNKS) * 16);
                UNROLL for (i32 plane = 0; plane < (PLANE_PITCH ? STEP_CHUNKS : 1); plane++)
                    load_box(stage + plane * PLANE_PITCH, maps.at[0], step * STEP + plane * 8, tile.w - p.pad_w, tile.h - p.pad_h, tile.image, full);
                if (!RESIDENT) load_bytes(stage + PIXEL_CHUNKS, weights + step * WEIGHT_CHUNKS, WEIGHT_CHUNKS * 16, full);
            });
        }
    } else {
        take_registers<232>();
        follow_earlier_kernel();
        wait_phase(&BARRIERS.constants, 0);
        const auto multiply = [&](i32 step, const Chunk *stage, Accumulators &acc) {
            wgmma_begin();
            start_wgmmas(stage + left * PIXEL_PITCH, RESIDENT ? resident + step * WEIGHT_CHUNKS : stage + PIXEL_CHUNKS, step > 0, acc);
        };
        Chunk *buffer = resident + RESIDENT * p.steps * WEIGHT_CHUNKS + warpgroup * STORE_CHUNKS;
        consume<Accumulators>(warpgroup, first_tile, p.panel_groups, p.tile_count, p.steps, multiply, [&](i32 index, const Accumulators &acc) {
            Tile tile = find_tile(PASS, index);
            tile.w += left;
#if TMA_STORE
            store_tile(PASS, maps.at[1], buffer, warpgroup, tile, panel * COLUMNS, acc);
#elif STACKS_TAPS
            store_tile(PASS, buffer, warpgroup, tile, panel * COLUMNS, acc);
#else
            tile_epilogue(PASS, tile, panel * COLUMNS, acc);
#endif
        });
        if (TMA_STORE && LOCAL_ID % 128 == 0) wait_stores();
    }
}
