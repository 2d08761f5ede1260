// A convolution of stride 1 on wgmma (wgmma_tile.cuh), for inputs that TMA cannot describe. The warpgroups load their own
// tiles by cp.async, unswizzled: a plane of 16-byte chunks for each 8 channels.
#define CONSUMER_SIZE (GROUP_SIZE / CONSUMERS)
#define PLANE_PITCH (PIXEL_CHUNKS / STEP_CHUNKS)

static_assert(PLANE_PITCH >= HALO_PIXELS);

// The loads run STAGES - 1 steps ahead of the wgmmas, from one tile into the next.
struct Cursor {
    i32 tile, step, stage;
};

FUNCTION i32 next_stage(i32 stage) { return stage + 1 == STAGES ? 0 : stage + 1; }

FUNCTION void start_step(CONTEXT, const Chunk *weights, Chunk *stages, Cursor &at) {
    const i32 member = LOCAL_ID % CONSUMER_SIZE, plane = member % STEP_CHUNKS;
    if (at.tile < p.tile_count) {
        const Tile tile = find_tile(PASS, at.tile);
        const i32 channel = at.step * STEP + plane * 8, origin = p.x_offset + tile.image * p.x_n + channel;
        Chunk *stage = stages + at.stage * STAGE_CHUNKS;
        UNROLL for (i32 first = 0; first < HALO_PIXELS; first += CONSUMER_SIZE / STEP_CHUNKS) {
            const i32 pixel = first + member / STEP_CHUNKS;
            const i32 h = tile.h - p.pad_h + pixel / HALO_W, w = tile.w - p.pad_w + pixel % HALO_W;
            const bool valid = WITHIN(h, p.input_h) && WITHIN(w, p.input_w) && channel < p.channels;
            const Chunk *from = (const Chunk *)x_data + (valid ? (origin + h * p.x_h + w * p.x_w) >> 3 : 0);
            if (pixel < HALO_PIXELS) copy_async<false>(stage + plane * PLANE_PITCH + pixel, from, valid);
        }
        UNROLL for (i32 first = 0; first < WEIGHT_CHUNKS && !RESIDENT; first += CONSUMER_SIZE)
            if (first + member < WEIGHT_CHUNKS)
                copy_async<false>(stage + PIXEL_CHUNKS + first + member,
                                  weights + at.step * WEIGHT_CHUNKS + first + member, true);
    }
    commit_copies();
    at.stage = next_stage(at.stage);
    if (++at.step == p.steps) {
        at.step = 0;
        at.tile += p.panel_groups * CONSUMERS;
    }
}

KERNEL
BEGIN
    const i32 warpgroup = warp_uniform(LOCAL_ID / 128), consumer = RESIDENT ? warpgroup : 0, left = RESIDENT ? 0 : 8 * warpgroup;
    const i32 panel = MODULO(GROUP_ID, p.panel_count), first_tile = DIVIDE(GROUP_ID, p.panel_count) * CONSUMERS + consumer, tile_stride = p.panel_groups * CONSUMERS;
    const Chunk *weights = (const Chunk *)panels_data + panel * p.steps * WEIGHT_CHUNKS;
    Chunk *stages = (Chunk *)shared_memory() + consumer * STAGES * STAGE_CHUNKS;
    Chunk *resident = (Chunk *)shared_memory() + CONSUMERS * STAGES * STAGE_CHUNKS;

    for (i32 i = LOCAL_ID; RESIDENT && i < p.steps * WEIGHT_CHUNKS; i += GROUP_SIZE)
        copy_async<false>(resident + i, weights + i, true);
    Cursor loading = {first_tile};
    ROLLED for (i32 i = 0; i < STAGES - 1; i++) start_step(PASS, weights, stages, loading);
    wait_copies<STAGES - 2>();
    fence_async_proxy();
    BARRIER();

    Accumulators acc = {};
    for (i32 index = first_tile, stage = 0; index < p.tile_count; index += tile_stride) {
        ROLLED for (i32 step = 0; step < p.steps; step++, stage = next_stage(stage)) {
            wait_copies<STAGES - 2>();
            fence_async_proxy();
            consumer_barrier(consumer, CONSUMER_SIZE);
            const Chunk *pixels = stages + stage * STAGE_CHUNKS;
            pin_accumulators(acc);
            wgmma_begin();
            start_wgmmas(describe(pixels + left, PLANE_PITCH, HALO_W, 1), 1, 2 * PLANE_PITCH,
                           RESIDENT ? resident + step * WEIGHT_CHUNKS : pixels + PIXEL_CHUNKS, step > 0, acc);
            wgmma_commit();
            start_step(PASS, weights, stages, loading);
            wgmma_wait<0>();
            pin_accumulators(acc);
        }
        Tile tile = find_tile(PASS, index);
        tile.w += left;
        tile_epilogue(PASS, tile, panel * COLUMNS, acc);
    }
END
