/* A rough model of a launch's time. It only has to rank the candidates for one step. */
#include "kernels/gpu/portable/writer.h"

#include <math.h>

enum {
    LANES_PER_UNIT = 128,
    USUAL_UNITS = 16, /* where the driver does not tell */
};

static int64_t unit_count(const kiln_capabilities *device) {
    if (device->compute_units) return device->compute_units;
    return device->info.software ? 2 : USUAL_UNITS;
}

int64_t kiln_gpu_busy_threads(const kiln_capabilities *device) { return unit_count(device) * LANES_PER_UNIT * 4; }

/* A processor runs several lanes of arithmetic at once, but reaches memory for one thread at a time. Its shared memory
 * is no faster than the rest, and a barrier spills every register. */
static double software_seconds(double threads_per_core, kiln_gpu_work work) {
    const double cycles = 10 + 0.2 * work.arithmetic + 2 * (work.accesses + work.shared_accesses) + 100 * work.barriers;
    return 2e-5 + threads_per_core * cycles / 3e9;
}

/* A GPU is held up by its lanes, by its memory's bandwidth or, with few threads, by one thread's waits. */
static double hardware_seconds(double threads_per_unit, double bytes_per_unit, kiln_gpu_work work) {
    const double cycles = 10 + work.arithmetic + 16 * work.accesses + 4 * work.shared_accesses + 20 * work.barriers;
    const double busy = threads_per_unit / LANES_PER_UNIT * cycles;
    const double waiting = cycles + 300 * (work.trips + 1);
    return 3e-6 + (fmax(busy, waiting) + bytes_per_unit / 10) / 1.5e9;
}

double kiln_gpu_estimate(const kiln_capabilities *device, int64_t groups, int group_size, double bytes,
                         kiln_gpu_work work) {
    const int64_t units = unit_count(device);
    const double threads = (double)kiln_ceil_div(groups, units) * group_size;
    return device->info.software ? software_seconds(threads, work)
                                 : hardware_seconds(threads, bytes / (double)units, work);
}
