// A persistent, warp-specialised kernel. Its third warpgroup is the producer, and loads a ring of STAGES stages with mbarriers.
// The first two multiply: either as one consumer, sharing each tile, or as two CONSUMERS that take tiles in turn (ping-pong),
// so that one's epilogue overlaps the other's wgmmas. Shared memory holds the stages, anything else up to BARRIERS_AT, and
// the barriers.
struct TensorMaps {
    TensorMap at[TENSOR_MAPS];
};

// Such a kernel calls follow_earlier_kernel() itself, once it has done what depends on no other.
#define PIPELINE_KERNEL \
    extern "C" __global__ void __launch_bounds__(GROUP_SIZE, 1) kiln_main(CONTEXT, const __grid_constant__ TensorMaps maps)

struct Barriers {
    u64 full[STAGES], empty[STAGES], turn[2], constants;
};
#define BARRIERS (*(Barriers *)(shared_memory() + BARRIERS_AT))

static_assert(GROUP_SIZE == 384 && STAGES >= 2 && STAGE_CHUNKS % 64 == 0);

struct Ring {
    u32 stage, phase;
};

FUNCTION void advance(Ring &ring, u32 steps) {
    ring = {(ring.stage + steps) % STAGES, (ring.phase + (ring.stage + steps) / STAGES) % 2};
}

FUNCTION Chunk *stage_at(Ring ring) { return (Chunk *)shared_memory() + ring.stage * STAGE_CHUNKS; }

// A stage is full after `arrivals`, and empty when each warp of a consumer has left it.
FUNCTION void open_pipeline(const TensorMaps &maps, i32 arrivals) {
    if (LOCAL_ID == 0) {
        UNROLL for (i32 i = 0; i < TENSOR_MAPS; i++) prefetch_map(maps.at[i]);
        UNROLL for (i32 i = 0; i < STAGES; i++) {
            init_barrier(BARRIERS.full + i, arrivals);
            init_barrier(BARRIERS.empty + i, 8 / CONSUMERS);
        }
        init_barrier(BARRIERS.turn, 4);
        init_barrier(BARRIERS.turn + 1, 4);
        init_barrier(&BARRIERS.constants, 1);
        publish_barriers();
    }
    BARRIER();
}

// Calls load(step, stage, its barrier) for each step of a tile, when there is room.
template <class Load> FUNCTION void produce(Ring &ring, i32 steps, Load load) {
    ROLLED for (i32 step = 0; step < steps; step++, advance(ring, 1)) {
        wait_phase(BARRIERS.empty + ring.stage, ring.phase ^ 1);
        load(step, stage_at(ring), BARRIERS.full + ring.stage);
    }
}

FUNCTION void warp_arrives(u64 *barrier) {
    if (LANE == 0) arrive(barrier);
    __syncwarp();
}

// Calls multiply(step, stage, acc) and run_epilogue(tile, acc) for this consumer's share of the tiles that the producer loads. A
// parity tells only two phases apart, so a consumer may not look at a stage before the other has passed all earlier ones.
template <class Accumulators, class Multiply, class Epilogue>
FUNCTION void consume(i32 warpgroup, i32 first, i32 stride, i32 count, i32 steps, Multiply multiply, Epilogue run_epilogue) {
    const i32 consumer = CONSUMERS == 2 ? warpgroup : 0;
    Ring ring = {};
    Accumulators acc = {};
    advance(ring, consumer * steps);
    for (i32 tile = first + consumer * stride, turn = !consumer; tile < count; tile += CONSUMERS * stride, turn ^= 1) {
        if (CONSUMERS == 2) wait_phase(BARRIERS.turn + consumer, turn);
        u32 previous = 0;
        pin_accumulators(acc);
        ROLLED for (i32 step = 0; step < steps; step++, advance(ring, 1)) {
            wait_phase(BARRIERS.full + ring.stage, ring.phase);
            __syncwarp();
            multiply(step, stage_at(ring), acc);
            wgmma_commit();
            if (CONSUMERS == 2 && step + 1 == steps) warp_arrives(BARRIERS.turn + !consumer);
            wgmma_wait<1>();
            if (step) warp_arrives(BARRIERS.empty + previous);
            previous = ring.stage;
        }
        wgmma_wait<0>();
        pin_accumulators(acc);
        warp_arrives(BARRIERS.empty + previous);
        run_epilogue(tile, acc);
        advance(ring, (CONSUMERS - 1) * steps);
    }
}
