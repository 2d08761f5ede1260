#include "backends/shared/pace.h"

#include "base/math.h"

enum { SLOWEST = 16 }; /* no budget is smaller than the cautious one by more than this factor */

submission_pace pace_for(const kiln_capabilities *device, bool minimum_limits) {
#ifdef __ANDROID__
    submission_pace pace = {.cautious_flops = 500000000, .seconds = 1 / 60.0};
#else
    submission_pace pace = {.cautious_flops = device->discrete ? 100000000000 : 4000000000, .seconds = 0.05};
#endif
    if (device->info.software) pace = (submission_pace){.cautious_flops = INT64_MAX};
    if (minimum_limits) pace = (submission_pace){.cautious_flops = 20000000, .seconds = 0.005};
    pace.flops = pace.cautious_flops;
    return pace;
}

bool pace_wants_time(const submission_pace *pace, uint64_t flops) {
    return pace->seconds && flops > pace->cautious_flops / SLOWEST;
}

void pace_learn(submission_pace *pace, uint64_t flops, uint64_t nanoseconds, uint64_t *budget) {
    if (!nanoseconds || !pace_wants_time(pace, flops)) return;
    const double fitting = (double)flops / ((double)nanoseconds * 1e-9) * pace->seconds;
    const uint64_t own =
        kiln_max(fitting < 0x1p60 ? (int64_t)fitting : INT64_C(1) << 60, pace->cautious_flops / SLOWEST);
    /* A small change is noise, and would make Vulkan record again. */
    if (own > *budget + *budget / 2 || own < *budget - *budget / 3) *budget = own;
    /* Other kernels may be slower than the fastest so far. */
    if (!pace->measured || own / 2 > pace->flops) pace->flops = own / 2;
    pace->measured = true;
}
