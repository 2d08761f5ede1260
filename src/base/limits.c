#include "base/limits.h"

#include "base/math.h"
#include "os/system.h"
#include "os/thread.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

static uint64_t memory_limit;
static atomic_uint_fast64_t claimed;
static void (*_Atomic reclaimer)(void);

static void find_memory_limit(void) {
    const char *setting = getenv("KILN_MEMORY_LIMIT_MB");
    const int64_t megabytes = setting ? strtoll(setting, NULL, 10) : 0;
    memory_limit = megabytes > 0 ? (uint64_t)kiln_min(megabytes, INT32_MAX) << 20 : kiln_usable_memory();
}

uint64_t kiln_memory_limit(void) {
    static kiln_once once;
    kiln_call_once(&once, find_memory_limit);
    return memory_limit;
}

void kiln_memory_set_reclaimer(void (*reclaim)(void)) { atomic_store(&reclaimer, reclaim); }

static bool try_claim(size_t bytes) {
    const uint64_t limit = kiln_memory_limit();
    uint_fast64_t held = atomic_load_explicit(&claimed, memory_order_relaxed);
    while (bytes <= limit - held)
        if (atomic_compare_exchange_weak(&claimed, &held, held + bytes)) return true;
    return false;
}

kiln_status kiln_memory_claim(size_t bytes, kiln_error *err) {
    if (try_claim(bytes)) return KILN_OK;
    void (*reclaim)(void) = atomic_load(&reclaimer);
    if (reclaim) reclaim();
    if (try_claim(bytes)) return KILN_OK;
    return kiln_fail(err, KILN_OUT_OF_MEMORY,
                     "out of memory: %zu MiB are needed beside the %" PRIu64 " in use, and there are %" PRIu64
                     " in all",
                     (bytes - 1) / (1 << 20) + 1, (uint64_t)claimed >> 20, kiln_memory_limit() >> 20);
}

void kiln_memory_unclaim(size_t bytes) { atomic_fetch_sub_explicit(&claimed, bytes, memory_order_relaxed); }

/* What even an empty file gets leaves half of a small machine's memory. */
static double at_most_half_the_memory(double bytes) { return fmin(bytes, (double)kiln_memory_limit() / 2); }

kiln_status kiln_check_decoded_size(uint64_t bytes, uint64_t file_bytes, kiln_error *err) {
    const double limit = at_most_half_the_memory(KILN_LIMIT(0x1p30, 0x1p18)) + KILN_LIMIT(256, 64) * (double)file_bytes;
    if ((double)bytes <= limit) return KILN_OK;
    return kiln_fail(err, KILN_UNSUPPORTED, "the model expands to over %.0f MiB, the limit for files of its size",
                     limit / 0x1p20);
}

double kiln_planning_bytes_limit(double given_bytes) {
    return at_most_half_the_memory(KILN_LIMIT(0x1p32, 0x1p20)) + KILN_LIMIT(512, 4) * given_bytes;
}

double kiln_planning_operations_limit(double given_bytes) {
    return KILN_LIMIT(0x1p34, 0x1p22) + KILN_LIMIT(4096, 64) * given_bytes;
}
