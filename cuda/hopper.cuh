// The instructions of sm_90a: wgmma, and the copy engine with its barriers.

struct alignas(64) TensorMap {
    u64 opaque[16];
};

#ifdef __CUDA_ARCH__ // a build for another machine supplies these itself
// Comes between ordinary writes to shared memory, cp.async's among them, and the wgmma or TMA store that reads them.
FUNCTION void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
FUNCTION void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FUNCTION void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <i32 left> FUNCTION void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(left) : "memory"); }

// Keeps the compiler from moving a use of the accumulators across this point.
template <i32 blocks, i32 count> FUNCTION void pin_accumulators(f32 (&acc)[blocks][count]) {
    UNROLL for (i32 i = 0; i < blocks * count; i++) asm volatile("" : "+f"(acc[i / count][i % count])::"memory");
}

#define ACC_16(i) ACC_4(i), ACC_4(i + 4), ACC_4(i + 8), ACC_4(i + 12)
#define ACC_32(i) ACC_16(i), ACC_16(i + 16)
#define NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_32 NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_48 NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_64 NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_128 NAMES_64 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

// A warpgroup starts 64 x N accumulators += a times b's transpose, with K = 16. Each warp has 16 rows, as N / 8 of mma()'s.
// Both are K-major, unless b is `transposed`.
#define WGMMA(count, n, a_name, b_name, keep_name, transposed_name, ...) \
    template <i32 transposed> FUNCTION void wgmma(f32 (&acc)[count], u64 a, u64 b, bool accumulate) { \
        asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #keep_name ", 0; wgmma.mma_async.sync.aligned.m64n" #n \
                     "k16.f32.f16.f16 {" NAMES_##count "}, %" #a_name ", %" #b_name ", keep, 1, 1, 0, %" #transposed_name "; }" \
                     : __VA_ARGS__ : "l"(a), "l"(b), "r"((i32)accumulate), "n"(transposed)); \
    }
WGMMA(16, 32, 16, 17, 18, 19, ACC_16(0))
WGMMA(32, 64, 32, 33, 34, 35, ACC_32(0))
WGMMA(48, 96, 48, 49, 50, 51, ACC_32(0), ACC_16(32))
WGMMA(64, 128, 64, 65, 66, 67, ACC_32(0), ACC_32(32))
WGMMA(128, 256, 128, 129, 130, 131, ACC_32(0), ACC_32(32), ACC_32(64), ACC_32(96))

// A warpgroup gives up registers for each thread, or waits until it can have more.
template <i32 count> FUNCTION void keep_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count)); }
template <i32 count> FUNCTION void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count)); }

// An mbarrier's phase ends when all its arrivals have come, and all the bytes that they announced.
#define ON_BARRIER(instruction, number) asm volatile(instruction ::"r"(shared_address(barrier)), "r"(number) : "memory")
FUNCTION void init_barrier(u64 *barrier, i32 arrivals) { ON_BARRIER("mbarrier.init.shared::cta.b64 [%0], %1;", arrivals); }
FUNCTION void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async;" ::: "memory"); }
FUNCTION void arrive(u64 *barrier) { ON_BARRIER("mbarrier.arrive.shared::cta.b64 _, [%0];", 0); }
FUNCTION void announce(u64 *barrier, i32 bytes) { ON_BARRIER("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", bytes); }
FUNCTION void arrive_after_copies(u64 *barrier) { ON_BARRIER("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];", 0); }

// Waits for the end of the phase of this parity; a new barrier has just ended one of parity 1. So that no mistake can
// hang the device, the launch fails once the wait has seen 1024 ticks of 17 ms. A suspended process sees only one.
FUNCTION void wait_phase(u64 *barrier, u32 parity) {
    asm volatile("{ .reg .pred p; .reg .u32 now, last, ticks; mov.u32 last, 0; mov.u32 ticks, 0;\n"
                 "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
                 "mov.u32 now, %%globaltimer_lo; shr.u32 now, now, 24; setp.eq.u32 p, now, last; @p bra AGAIN;\n"
                 "mov.u32 last, now; add.u32 ticks, ticks, 1; setp.lt.u32 p, ticks, 1024; @p bra AGAIN; trap;\n"
                 "DONE: }" ::"r"(shared_address(barrier)), "r"(parity) : "memory");
}

// These two start a copy whose bytes count towards the barrier's phase.
FUNCTION void load_bytes(void *to, const void *from, i32 bytes, u64 *barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

FUNCTION void load_box(void *to, const TensorMap &map, i32 x, i32 y, i32 z, i32 w, u64 *barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6];"
                 ::"r"(shared_address(to)), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(barrier))
                 : "memory");
}

// The reverse, without the parts of the box that lie outside the array. Its source is free again after wait_stores().
FUNCTION void store_box(const void *from, const TensorMap &map, i32 x, i32 y, i32 z, i32 w) {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.tile.bulk_group [%1, {%2, %3, %4, %5}], [%0];"
                 " cp.async.bulk.commit_group;"
                 ::"r"(shared_address(from)), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

FUNCTION void wait_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Stores four 8 x 8 matrices, transposed. Lane 4g + t gives row g, columns 2t and 2t + 1, of each. Lane 8m + r gives the place
// for column r of matrix m.
FUNCTION void store_transposed(void *row, const u32 (&from)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(shared_address(row)), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]) : "memory");
}

FUNCTION void prefetch_map(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }
#endif

// Describes 8 x 8 matrices that lie `leading` and `stride` chunks apart, in rows of `width` chunks: 1, or a swizzle's 2, 4
// or 8. With K contiguous, `stride` runs along the rows. Adding a number moves the start by that many chunks.
FUNCTION u64 describe(const void *start, u64 leading, u64 stride, i32 width) {
    const u64 swizzle = width == 8 ? 1 : width == 4 ? 2 : width == 2 ? 3 : 0;
    return (shared_address(start) >> 4 & 0x3fff) | leading << 16 | stride << 32 | swizzle << 62;
}
