// The wrappers of cuda/prelude.cuh and cuda/ptx.cuh, modelled from the PTX manual. Asynchronous ones are as late, and
// as early, as the manual allows, so that a missing wait shows.

// ---- cvt ----

static inline float f16_to_f32(unsigned bits) {
    const unsigned size = bits & 0x7fff, sign = (bits & 0x8000) << 16;
    if (size >= 0x7c00) return __uint_as_float(sign | 0x7f800000 | size << 13);
    return __uint_as_float(sign | __float_as_uint(__uint_as_float(size << 13) * 0x1p112f));
}

static inline unsigned f32_to_f16(float x) {
    const unsigned sign = __float_as_uint(x) >> 16 & 0x8000, size = __float_as_uint(x) & 0x7fffffff;
    if (x != x) return 0x7fff;
    if (fabs(x) >= 65520.0f) return sign | 0x7c00;
    if (fabs(x) < 0x1p-14f) return sign | (unsigned)rint(fabs(x) * 0x1p24f);
    return sign | (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
}

// ---- griddepcontrol: launches never overlap here, but one that might have is held to its duties ----

static bool has_followed[1024];
static unsigned followers; // in this block

static inline void follow_earlier_kernel() {
    has_followed[threadIdx.x] = true;
    followers++;
}

static inline void require_following() {
    if (machine->early && !has_followed[threadIdx.x]) machine->fault("a read that does not wait for the earlier kernel");
}

static inline void ptx_begin_thread() { has_followed[threadIdx.x] = false; }

// ---- Shared memory ----

static inline char *shared_memory() { return machine->shared; }

static inline unsigned shared_address(const void *pointer, long bytes = 16, long alignment = 16) {
    const long offset = (const char *)pointer - machine->shared;
    if (offset < 0 || offset + bytes > machine->shared_bytes || offset % alignment) machine->fault("a bad shared address");
    return offset;
}

static inline int warp_uniform(int value) { return value; }

static inline void consumer_barrier(int consumer, int size) {
    if (consumer != threadIdx.x / size || size % 32 || consumer > 14) machine->fault("a bad named barrier");
    machine->meet(size, nullptr, nullptr);
}

// ---- cp.async: the destination is spoiled at once, and filled only at the wait ----

static struct pending_copies {
    struct {
        void *to;
        const void *from;
        unsigned group;
    } items[256];
    unsigned first, end, committed;
} copies_of[1024];

template <bool reused> static inline void copy_async(void *to, const void *from, bool valid) {
    pending_copies &mine = copies_of[threadIdx.x];
    shared_address(to);
    require_following();
    if ((unsigned long)from % 16) machine->fault("cp.async from a misaligned address");
    if (mine.end - mine.first == 256) machine->fault("more copies are pending than the stand-in holds");
    __builtin_memset(to, 0xff, 16);
    mine.items[mine.end++ % 256] = {to, valid ? from : nullptr, mine.committed};
}

static inline void commit_copies() { copies_of[threadIdx.x].committed++; }

template <int left> static inline void wait_copies() {
    pending_copies &mine = copies_of[threadIdx.x];
    for (; mine.first != mine.end && mine.items[mine.first % 256].group + left < mine.committed; mine.first++) {
        const auto &copy = mine.items[mine.first % 256];
        if (copy.from)
            __builtin_memcpy(copy.to, copy.from, 16);
        else
            __builtin_memset(copy.to, 0, 16);
    }
}

static unsigned ended_threads; // in this block

static inline void ptx_end_thread() {
    if (++ended_threads == machine->threads) {
        if (machine->early && !followers) machine->fault("a block that does not wait for the earlier kernel");
        ended_threads = followers = 0;
    }
    if (copies_of[threadIdx.x].first != copies_of[threadIdx.x].end)
        machine->fault("a thread ended with copies pending");
}

// ---- ldmatrix.x4: lanes 8m to 8m + 7 give the rows of matrix m ----

template <bool transposed> static inline void load_matrices(unsigned (&to)[4], const void *row) {
    struct request {
        unsigned *to;
        const unsigned short *row;
    } mine = {to, (const unsigned short *)row};
    shared_address(row);
    machine->meet(32, &mine, [](void **all) {
        request **lane = (request **)all;
        for (int m = 0; m < 4; m++)
            for (int i = 0; i < 32; i++) {
                const auto at = [&](int r, int c) {
                    return transposed ? lane[8 * m + c]->row[r] : lane[8 * m + r]->row[c];
                };
                lane[i]->to[m] = at(i / 4, i % 4 * 2) | (unsigned)at(i / 4, i % 4 * 2 + 1) << 16;
            }
    });
}

// ---- mma.sync.m16n8k16.row.col: lane 4g + t holds rows g and g + 8, and columns 2t and 2t + 1 of every eight ----

static inline void mma(float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    struct request {
        float *acc;
        const unsigned *a;
        unsigned b[2];
    } mine = {acc, a, {b0, b1}};
    machine->meet(32, &mine, [](void **all) {
        request **lane = (request **)all;
        float left[16][16], right[8][16];
        for (int k = 0; k < 16; k++)
            for (int i = 0; i < 16; i++) {
                const request *holder = lane[i % 8 * 4 + k % 8 / 2];
                left[i][k] = f16_to_f32(holder->a[i / 8 + k / 8 * 2] >> k % 2 * 16);
                if (i < 8) right[i][k] = f16_to_f32(holder->b[k / 8] >> k % 2 * 16);
            }
        for (int i = 0; i < 32; i++)
            for (int e = 0; e < 4; e++)
                for (int k = 0; k < 16; k++)
                    lane[i]->acc[e] += left[i / 4 + e / 2 * 8][k] * right[i % 4 * 2 + e % 2][k];
    });
}

// With accumulators in f16, the products of one instruction are added exactly, and the sum is rounded once.
static inline void mma(unsigned (&acc)[2], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    float wide[4];
    for (int e = 0; e < 4; e++) wide[e] = f16_to_f32(acc[e / 2] >> e % 2 * 16);
    mma(wide, a, b0, b1);
    for (int i = 0; i < 2; i++) acc[i] = f32_to_f16(wide[2 * i]) | f32_to_f16(wide[2 * i + 1]) << 16;
}
