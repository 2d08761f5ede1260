// The tensor cores' instructions, and what the kernels that use them share. Hopper's own are in hopper.cuh.

#define LANE (LOCAL_ID % 32)

#ifdef __CUDA_ARCH__ // a build for another machine supplies these itself
FUNCTION char *shared_memory() {
    extern __shared__ __align__(ARCHITECTURE == 90 ? 1024 : 128) char dynamic_shared[]; // the period of a swizzle
    return dynamic_shared;
}

FUNCTION u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Tells the compiler that all of a warp has the same value.
FUNCTION i32 warp_uniform(i32 value) { return __shfl_sync(~0u, value, 0); }

// A named barrier for the `consumer`-th set of `size` consecutive threads.
FUNCTION void consumer_barrier(i32 consumer, i32 size) { asm volatile("bar.sync %0, %1;" ::"r"(consumer + 1), "r"(size) : "memory"); }

// Lane 8m + r gives row r of matrix m. Lane 4g + t receives row g, columns 2t and 2t + 1, of each.
template <bool transposed> FUNCTION void load_matrices(u32 (&to)[4], const void *row) {
#define LOAD_MATRICES(mode) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" mode ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory")
    if (transposed)
        LOAD_MATRICES(".trans");
    else
        LOAD_MATRICES("");
}

#define ACC_4(i) "+f"(acc[i]), "+f"(acc[i + 1]), "+f"(acc[i + 2]), "+f"(acc[i + 3])

// 16 x 8 accumulators += 16 x 16 times 16 x 8. Lane 4g + t has columns 2t and 2t + 1 of row g, and then of row g + 8.
FUNCTION void mma(f32 (&acc)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if ARCHITECTURE >= 80
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : ACC_4(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    UNROLL for (i32 half = 0; half < 2; half++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : ACC_4(0) : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

// The same with accumulators in f16, two to a register, which GeForce cards do twice as fast.
FUNCTION void mma(u32 (&acc)[2], const u32 (&a)[4], u32 b0, u32 b1) {
#if ARCHITECTURE >= 80
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
        : "+r"(acc[0]), "+r"(acc[1]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    UNROLL for (i32 half = 0; half < 2; half++)
        asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
            : "+r"(acc[0]), "+r"(acc[1]) : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

#if ARCHITECTURE >= 80
// Starts to copy a chunk into shared memory, or zeros unless `valid`. What is `reused` passes through the L1 cache.
template <bool reused> FUNCTION void copy_async(void *to, const void *from, bool valid) {
#define COPY_ASYNC(cache) \
    asm volatile("cp.async." cache ".shared.global.L2::128B [%0], [%1], 16, %2;" \
                 ::"r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(valid ? 16 : 0) : "memory")
    if (reused)
        COPY_ASYNC("ca");
    else
        COPY_ASYNC("cg");
}

// Copies are waited for in groups. After the wait, only this thread's latest `left` groups may be unfinished.
FUNCTION void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <i32 left> FUNCTION void wait_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(left) : "memory"); }
#else
FUNCTION void commit_copies() {}
template <i32 left> FUNCTION void wait_copies() {}
#endif
#endif

// Before sm_80 a copy passes through registers, and the thread waits for it.
template <bool reused> FUNCTION void copy_chunk(Chunk *to, const Chunk *from, bool valid) {
#if ARCHITECTURE >= 80
    copy_async<reused>(to, from, valid);
#else
    *to = valid ? *from : Chunk{};
#endif
}

// Two lanes `distance` apart each have two neighbouring values of two lines. The first lane gets all four of the first
// line, and the other those of the second.
FUNCTION f32x4 trade_pairs(f32 first0, f32 first1, f32 second0, f32 second1, i32 distance) {
    const bool other = LANE & distance;
    const f32 got0 = __shfl_xor_sync(~0u, other ? first0 : second0, distance);
    const f32 got1 = __shfl_xor_sync(~0u, other ? first1 : second1, distance);
    return other ? F32X4(got0, got1, second0, second1) : F32X4(first0, first1, got0, got1);
}

// Four results, and their place in the output if they are `inside` it.
struct Result {
    bool inside;
    i32 row, column;
    f32x4 values;
};

#ifdef HAS_EPILOGUE4
// Runs the epilogue on find(0) to find(count - 1). The compiler moves no load before a store, so they all go first here.
// If even the results that are not inside have a place `clamped` into the output, the loads need no branch.
template <i32 count, bool clamped = false, class Find> FUNCTION void batched_epilogue(CONTEXT, i32 first_row, i32 first_column, Find find) {
#ifdef REGULAR_EPILOGUE
    Outputs fours[count];
    UNROLL for (i32 i = 0; i < count; i++)
        if (const Result d = find(i); clamped || d.inside) fours[i] = epilogue_compute4(PASS, first_row + d.row, first_column + d.column, d.values);
    UNROLL for (i32 i = 0; i < count; i++)
        if (find(i).inside) epilogue_store4(PASS, fours[i]);
#else
    UNROLL for (i32 i = 0; i < count; i++)
        if (const Result d = find(i); d.inside)
            epilogue4(PASS, first_row + d.row, first_column + d.column, p.columns - d.column, d.values);
#endif
}
#endif

#ifdef STORES_PARTIALS
// The same in the place of gemm.kernel's store_result().
template <i32 count, class Find> FUNCTION void store_results(CONTEXT, i32 matrix, Find find) {
#if STORES_PARTIALS
    UNROLL for (i32 i = 0; i < count; i++)
        if (const Result d = find(i); d.inside) store_result_inside(PASS, matrix, d.row, d.column, d.values);
#else
    batched_epilogue<count>(PASS, matrix * p.row_step, matrix * p.column_step, find);
#endif
}
#endif
