// A GEMM (gemm.kernel) on wgmma, as a persistent kernel with a producer warpgroup (pipeline.cuh). K advances 64 at a time. A
// stage holds rows of 64 halves with the 128-byte swizzle: one for each row of x, and then 64 for each 64 columns of the
// weights. Where x is a plain matrix it is MAPPED, and TMA loads it. Otherwise the producer's 128 threads gather it by
// cp.async, which serves any convolution.
#define COLUMNS (PANEL_VECTORS * 4)
#define BLOCKS (TILE_ROWS * CONSUMERS / 128) // of 64 rows, for each warpgroup
#define X_CHUNKS (TILE_ROWS * 8)
#define X_LOADS (TILE_ROWS / 16)
#define AT_ONCE (COLUMNS == 64 ? 4 : 8) // vectors in one batch of the epilogue

static_assert(STEP == 64 && STAGE_CHUNKS == X_CHUNKS + COLUMNS * 8);

typedef f32 Accumulators[BLOCKS][COLUMNS / 2];

FUNCTION void load_tile(CONTEXT, const TensorMaps &maps, i32 index, Ring &ring) {
    const Tile tile = find_tile(PASS, index);
    const i32 member = LOCAL_ID % 128, row = member / 8, chunk = member % 8;
    Origin origins[X_LOADS];
    UNROLL for (i32 i = 0; i < X_LOADS && !MAPPED; i++) origins[i] = find_origin(PASS, tile.batch, tile.row + row + 16 * i);
    produce(ring, p.part_size / STEP, [&](i32 step, Chunk *stage, u64 *full) {
        const i32 first_k = tile.part * p.part_size + step * STEP, k = first_k + chunk * 8;
        if (member == 0) {
            announce(full, (STAGE_CHUNKS - !MAPPED * X_CHUNKS) * 16);
            if (MAPPED) load_box(stage, maps.at[MAPPED], first_k, tile.batch * p.row_step + tile.row, 0, 0, full);
            UNROLL for (i32 n = 0; n < COLUMNS; n += 64)
                load_box(stage + X_CHUNKS + n * 8, maps.at[0], n, first_k, tile.panel, MODULO(tile.batch, p.weight_batches), full);
        }
        if (MAPPED) return;
        const i32 tap = TAP_OF(k), distance = TAP_DISTANCE(tap) + k - tap * p.channels;
        UNROLL for (i32 i = 0; i < X_LOADS; i++) {
            const bool valid = k < p.k_size && TAP_INSIDE(origins[i], tap);
            const Chunk *from = (const Chunk *)x_data + (valid ? (origins[i].at + distance) >> 3 : 0);
            copy_async<false>(stage + (row + 16 * i) * 8 + (chunk ^ row % 8), from, valid);
        }
        arrive_after_copies(full);
    });
}

// Neighbouring lanes trade, so that a row's four lanes have 16 columns between them: whole sectors of memory.
FUNCTION void tile_epilogue(CONTEXT, i32 index, i32 top, const Accumulators &acc) {
    const Tile tile = find_tile(PASS, index);
    const i32 first_column = tile.column + LANE % 2 * 8 + LANE % 4 / 2 * 4;
    UNROLL for (i32 line = 0; line < 2 * BLOCKS; line++) {
        const i32 row = tile.row + top + line / 2 * 64 + LOCAL_ID / 32 % 4 * 16 + line % 2 * 8 + LANE / 4;
        UNROLL for (i32 first = 0; first < COLUMNS; first += 16 * AT_ONCE) {
            f32x4 fours[AT_ONCE];
            UNROLL for (i32 i = 0; i < AT_ONCE; i++) {
                const f32 *s = acc[line / 2] + first / 2 + 8 * i + line % 2 * 2;
                fours[i] = trade_pairs(s[0], s[1], s[4], s[5], 1);
            }
            if (row < p.rows)
                store_results<AT_ONCE>(PASS, tile.matrix, [&](i32 i) {
                    const i32 column = first_column + first + 16 * i;
                    return Result{WHOLE_PANELS || column < p.columns, row, column, fours[i]};
                });
        }
    }
}

PIPELINE_KERNEL {
    const i32 warpgroup = warp_uniform(LOCAL_ID / 128), top = CONSUMERS == 2 ? 0 : warpgroup * BLOCKS * 64;
    open_pipeline(maps, MAPPED ? 1 : 129);
    follow_earlier_kernel();
    if (warpgroup == 2) {
        keep_registers<MAPPED ? 40 : 88>();
        if (MAPPED && LOCAL_ID != 256) return;
        Ring ring = {};
        for (i32 index = GROUP_X; index < p.group_count; index += p.tile_stride) load_tile(PASS, maps, index, ring);
        commit_copies();
        wait_copies<0>();
    } else {
        take_registers<MAPPED ? 232 : 208>();
        const auto multiply = [&](i32 step, const Chunk *stage, Accumulators &acc) {
            const u64 x = describe(stage + top * 8, 1, 64, 8), weights = describe(stage + X_CHUNKS, 512, 64, 8);
            if (!MAPPED) fence_async_proxy();
            wgmma_begin();
            UNROLL for (i32 k = 0; k < STEP / 16; k++)
                UNROLL for (i32 block = 0; block < BLOCKS; block++)
                    wgmma<1>(acc[block], x + block * 512 + k * 2, weights + k * 128, step || k);
        };
        consume<Accumulators>(warpgroup, GROUP_X, p.tile_stride, p.group_count, p.part_size / STEP, multiply,
                      [&](i32 index, const Accumulators &acc) { tile_epilogue(PASS, index, top, acc); });
    }
}
