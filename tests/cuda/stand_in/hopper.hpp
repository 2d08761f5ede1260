// The wrappers of cuda/hopper.cuh, modelled from the PTX manual as those of ptx.hpp are.

// In a swizzle whose rows are `width` bytes, bits 7 and up of an offset change its bits 4 and up. Shared memory begins
// where every pattern does.
static inline char *swizzled(unsigned offset, unsigned width) {
    char *at = machine->shared + (offset ^ (offset >> 3 & (width - 16)));
    shared_address(at, 2, 2);
    return at;
}

// ---- wgmma.m64nNk16, with both operands in shared memory ----
// The accumulators are ready at once. At the wait, the operands must still be what they were.

struct operand {
    unsigned long long descriptor;
    int rows;
    bool transposed;
    int group;
    unsigned hash;
};

static struct pending_wgmmas {
    operand operands[512];
    int count, committed;
    bool fenced;
} wgmmas_of[8];

// Reads the operand's rows of 16 into `to`, unless that is null, and returns their hash.
static unsigned read_operand(const operand &from, float (*to)[16]) {
    static const unsigned widths[] = {16, 128, 64, 32};
    const unsigned long long bits = from.descriptor;
    const unsigned start = (bits & 0x3fff) * 16, leading = (bits >> 16 & 0x3fff) * 16, stride = (bits >> 32 & 0x3fff) * 16;
    const unsigned width = widths[bits >> 62], halves = width / 2;
    if (bits & ~0xc0003fff3fff3fffull || (from.transposed && width == 16))
        machine->fault("a descriptor with a mode that is not modelled");
    unsigned hash = 0;
    for (int row = 0; row < from.rows; row++)
        for (int k = 0; k < 16; k++) {
            const unsigned offset = from.transposed ? row / halves * leading + row % halves * 2 + k / 8 * stride + k % 8 * width
                : row / 8 * stride + row % 8 * width + k / 8 * (width == 16 ? leading : 16) + k % 8 * 2;
            const unsigned short value = *(const unsigned short *)swizzled(start + offset, width);
            hash = hash * 31 + value;
            if (to) to[row][k] = f16_to_f32(value);
        }
    return hash;
}

static inline pending_wgmmas &my_wgmmas() { return wgmmas_of[threadIdx.x / 128]; }

static inline void fence_async_proxy() {}

template <typename Accumulators> static inline void pin_accumulators(Accumulators &) {}

static inline void wgmma_begin() {
    machine->meet(128, nullptr, [](void **) { my_wgmmas().fenced = true; });
}

template <int transposed, int count>
static inline void wgmma(float (&acc)[count], unsigned long long a, unsigned long long b, bool accumulate) {
    struct request {
        float *acc;
        unsigned long long a, b;
        bool accumulate;
    } mine = {acc, a, b, accumulate};
    machine->meet(128, &mine, [](void **all) {
        request **thread = (request **)all;
        pending_wgmmas &pending = my_wgmmas();
        static float left[64][16], right[256][16];
        if (!pending.fenced || pending.count == 512) machine->fault("wgmma with no fence before it, or too many");
        operand *both = pending.operands + pending.count;
        both[0] = {thread[0]->a, 64, false, pending.committed};
        both[1] = {thread[0]->b, 2 * count, transposed, pending.committed};
        both[0].hash = read_operand(both[0], left);
        both[1].hash = read_operand(both[1], right);
        pending.count += 2;
        for (int i = 0; i < 128; i++) {
            if (thread[i]->a != thread[0]->a || thread[i]->b != thread[0]->b) machine->fault("descriptors differ");
            for (int e = 0; e < count; e++) {
                const float *row = left[i / 32 * 16 + i % 32 / 4 + e % 4 / 2 * 8];
                const float *column = right[e / 4 * 8 + i % 4 * 2 + e % 2];
                float sum = thread[i]->accumulate ? thread[i]->acc[e] : 0;
                for (int k = 0; k < 16; k++) sum += row[k] * column[k];
                thread[i]->acc[e] = sum;
            }
        }
    });
}

static inline void wgmma_commit() {
    machine->meet(128, nullptr, [](void **) { my_wgmmas().committed++; });
}

template <int left> static inline void wgmma_wait() {
    machine->meet(128, nullptr, [](void **) {
        pending_wgmmas &pending = my_wgmmas();
        int kept = 0;
        for (const operand *at = pending.operands; at < pending.operands + pending.count; at++) {
            if (at->group == pending.committed) machine->fault("a wait for wgmmas that were not committed");
            if (at->group + left >= pending.committed)
                pending.operands[kept++] = *at;
            else if (read_operand(*at, nullptr) != at->hash)
                machine->fault("wgmma's operand changed before the wait");
        }
        pending.count = kept;
        pending.fenced = kept;
    });
}

// ---- setmaxnreg: a block starts with all 65,536 registers, shared evenly in eights ----

static int spare_registers; // for each thread of a warpgroup

static inline int first_registers() { return 65536 / machine->threads / 8 * 8; }

template <int count> static inline void keep_registers() {
    static_assert(count % 8 == 0 && count >= 24);
    machine->meet(128, nullptr, [](void **) { spare_registers += first_registers() - count; });
}

template <int count> static inline void take_registers() {
    static_assert(count % 8 == 0 && count <= 256);
    machine->await([](void *) -> int { return spare_registers >= count - first_registers(); }, nullptr);
    machine->meet(128, nullptr, [](void **) {
        if ((spare_registers -= count - first_registers()) < 0) machine->fault("more registers than a block has");
    });
}

// ---- mbarrier and cp.async.bulk: a destination is spoiled at once, and filled only when its phase is waited for ----

struct barrier_state {
    unsigned short arrivals : 15, parity : 1, missing;
    int bytes;
};

static struct {
    struct {
        barrier_state *barrier;
        char *to;
        const void *from; // null for zeros
        int bytes;
        bool counted;
    } items[1 << 16];
    int count;
} bulk_copies;

static inline barrier_state *state_of(unsigned long long *barrier) {
    shared_address(barrier, 8, 8);
    if (*barrier == ~0ull) machine->fault("an mbarrier that was not initialised");
    return (barrier_state *)barrier;
}

static inline void init_barrier(unsigned long long *barrier, int arrivals) {
    *barrier = 0;
    *state_of(barrier) = {(unsigned short)arrivals, 0, (unsigned short)arrivals};
}

static inline void publish_barriers() {}

static inline void end_phase_if_due(barrier_state *state) {
    if (state->missing || state->bytes) return;
    for (int i = 0; i < bulk_copies.count; i++)
        if (bulk_copies.items[i].barrier == state) return;
    state->parity ^= 1;
    state->missing = state->arrivals;
}

static inline void announce(unsigned long long *barrier, int bytes) {
    barrier_state *state = state_of(barrier);
    if (!state->missing-- || (state->bytes += bytes) >> 20) machine->fault("too many arrivals or bytes in a phase");
    end_phase_if_due(state);
}

static inline void arrive(unsigned long long *barrier) { announce(barrier, 0); }

static inline void promise(unsigned long long *barrier, char *to, const void *from, int bytes, bool counted) {
    if (bulk_copies.count == 1 << 16) machine->fault("more copies are pending than the stand-in holds");
    shared_address(to, bytes);
    __builtin_memset(to, 0xff, bytes);
    bulk_copies.items[bulk_copies.count++] = {state_of(barrier), to, from, bytes, counted};
}

static inline void arrive_after_copies(unsigned long long *barrier) {
    for (pending_copies &mine = copies_of[threadIdx.x]; mine.first != mine.end; mine.first++)
        promise(barrier, (char *)mine.items[mine.first % 256].to, mine.items[mine.first % 256].from, 16, false);
    arrive(barrier);
}

static void land(barrier_state *state) {
    int kept = 0;
    for (int i = 0; i < bulk_copies.count; i++) {
        const auto copy = bulk_copies.items[i];
        if (copy.barrier != state)
            bulk_copies.items[kept++] = copy;
        else if (copy.from)
            __builtin_memcpy(copy.to, copy.from, copy.bytes);
        else
            __builtin_memset(copy.to, 0, copy.bytes);
        if (copy.barrier == state && copy.counted) state->bytes -= copy.bytes;
    }
    bulk_copies.count = kept;
    end_phase_if_due(state);
}

static inline void wait_phase(unsigned long long *barrier, unsigned parity) {
    struct request {
        barrier_state *state;
        unsigned parity;
    } mine = {state_of(barrier), parity};
    machine->await([](void *user) -> int {
        const request *r = (const request *)user;
        if (r->state->parity == r->parity && !r->state->missing) land(r->state);
        return r->state->parity != r->parity;
    }, &mine);
}

static inline void load_bytes(void *to, const void *from, int bytes, unsigned long long *barrier) {
    if (((unsigned long)from | bytes) % 16) machine->fault("a bulk copy that is not of whole chunks");
    promise(barrier, (char *)to, from, bytes, true);
}

template <typename Map> static inline void prefetch_map(const Map &) {}

static inline unsigned chunks_in_box(const stand_in_map &map) { return map.box[0] / 8 * map.box[1] * map.box[2] * map.box[3]; }

// Null outside the array.
static inline const char *find_chunk(const stand_in_map &map, const long *corner, unsigned chunk) {
    const char *at = map.first;
    for (unsigned axis = 0, rest = chunk * 8; axis < 4 && at; rest /= map.box[axis++]) {
        const unsigned long long position = corner[axis] + rest % map.box[axis];
        at = position < map.sizes[axis] ? at + position * map.strides[axis] : nullptr;
    }
    return at;
}

template <typename Map>
static inline void load_box(void *to, const Map &opaque, int x, int y, int z, int w, unsigned long long *barrier) {
    const stand_in_map &map = (const stand_in_map &)opaque;
    const unsigned width = map.box[0] * 2, start = shared_address(to, 16, 8 * width);
    const long corner[] = {x, y, z, w};
    require_following();
    if (x % 8 || map.sizes[0] % 8) machine->fault("a box that is not of whole chunks");
    for (unsigned chunk = 0; chunk < chunks_in_box(map); chunk++)
        promise(barrier, swizzled(start + 16 * chunk, width), find_chunk(map, corner, chunk), 16, true);
}

// ---- stmatrix.x4.trans, and a box that is stored: it is read only at the wait ----

static inline void store_transposed(void *row, const unsigned (&from)[4]) {
    struct request {
        unsigned short *row;
        const unsigned *from;
    } mine = {(unsigned short *)row, from};
    shared_address(row);
    machine->meet(32, &mine, [](void **all) {
        request **lane = (request **)all;
        for (int i = 0; i < 32; i++)
            for (int e = 0; e < 8; e++) lane[i]->row[e] = lane[4 * e + i % 8 / 2]->from[i / 8] >> i % 2 * 16;
    });
}

static struct pending_store {
    const stand_in_map *map; // null if there is none
    unsigned start;
    long corner[4];
} store_of[1024];

template <typename Map> static inline void store_box(const void *from, const Map &opaque, int x, int y, int z, int w) {
    const stand_in_map &map = (const stand_in_map &)opaque;
    require_following();
    if (store_of[threadIdx.x].map) machine->fault("more stores are pending than the stand-in holds");
    if ((x | y | z | w) < 0 || x % 8 || map.sizes[0] % 8) machine->fault("a stored box with a bad corner");
    store_of[threadIdx.x] = {&map, shared_address(from, 16, 16 * map.box[0]), {x, y, z, w}};
}

static inline void wait_stores() {
    pending_store &mine = store_of[threadIdx.x];
    if (!mine.map) return;
    for (unsigned chunk = 0; chunk < chunks_in_box(*mine.map); chunk++)
        if (const char *to = find_chunk(*mine.map, mine.corner, chunk))
            __builtin_memcpy((char *)to, swizzled(mine.start + 16 * chunk, mine.map->box[0] * 2), 16);
    mine.map = nullptr;
}

static inline void hopper_end_thread() {
    if (store_of[threadIdx.x].map) machine->fault("a thread ended with a store pending");
    if (my_wgmmas().count) machine->fault("a thread ended with wgmmas pending");
    if (ended_threads) return;
    if (bulk_copies.count) machine->fault("a block ended with bulk copies pending");
    spare_registers = 0;
}
