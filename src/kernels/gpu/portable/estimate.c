/* All the constants of the cost model. None was measured on a GPU: rates come from the vendors' specifications,
 * register limits from their compilers (tests/compilers), and costs in cycles are round figures that only have to rank
 * the candidates for one step. */
#include "kernels/gpu/portable/estimate.h"

#include "base/math.h"

#include <math.h>

/* ---- Costs on a GPU, in cycles of one lane ---- */

#define CLOCK_HERTZ 1.5e9
#define LAUNCH_SECONDS 3e-6
#define RAMP_SECONDS 2e-6 /* of a layer's first loads and last stores, which no arithmetic hides */
#define LEAST_SAVING_SECONDS 5e-7
enum {
    THREAD_CYCLES = 10,   /* to start one */
    ACCESS_CYCLES = 16,   /* 128 lanes share an L1 cache that gives 8 vectors a cycle */
    SHARED_CYCLES = 4,    /* shared memory gives each of 32 threads a word a cycle, or many the same vector */
    BARRIER_CYCLES = 20,  /* that the unit idles, on average */
    LATENCY_CYCLES = 300, /* of a load from the L2 cache, which each loop iteration is taken to wait for */
    SPILL_SLOWDOWN = 4,   /* Iris Xe's main loop has four instructions for each multiply-add when it spills */
    FEW_REGISTERS = 32,
    THREADS_PER_LANE = 4, /* hide the latency of arithmetic */
};

/* ---- Costs on a software device, in cycles of a core, fitted to lavapipe and PoCL with AVX2 ---- */

#define SOFTWARE_CLOCK_HERTZ 3e9
#define SOFTWARE_LAUNCH_SECONDS 2e-5
#define SOFTWARE_LEAST_SAVING_SECONDS 1e-4
#define SOFTWARE_ARITHMETIC_CYCLES 0.2 /* several lanes go at once */
enum {
    SOFTWARE_ACCESS_CYCLES = 2,    /* one thread at a time, and shared memory is no faster */
    SOFTWARE_BARRIER_CYCLES = 100, /* every register is saved */
    SOFTWARE_UNITS = 2,
};

/* ---- Each vendor's usual GPU ---- */

/* clang-format off */
static const kiln_gpu_hardware
    /* GeForce RTX 3060 */
    nvidia = {.units = 28, .lanes = 128, .thread_registers = 255, .unit_registers = 65536,
              .unit_shared_bytes = 100 << 10, .unit_threads = 1536, .unit_bandwidth = 8,
              .half_gain = 1, .matrix_gain = 2, .half_matrix_gain = 4},
    /* Radeon RX 7600 */
    amd = {.units = 32, .lanes = 64, .thread_registers = 256, .unit_registers = 65536,
           .unit_shared_bytes = 64 << 10, .unit_threads = 1024, .unit_bandwidth = 8,
           .half_gain = 2, .matrix_gain = 4, .half_matrix_gain = 4},
    /* Iris Xe. A hardware thread has 1024 registers, for at least 8 lanes. Mesa's compiler does not pack halves. */
    intel = {.units = 6, .lanes = 128, .thread_registers = 120, .unit_registers = 112 * 1024,
             .unit_shared_bytes = 64 << 10, .unit_threads = 112 * 16, .unit_bandwidth = 7,
             .half_gain = 0.8, .matrix_gain = 8, .half_matrix_gain = 8},
    /* Adreno 740 */
    qualcomm = {.units = 6, .lanes = 128, .thread_registers = 192, .unit_registers = 49152,
                .unit_shared_bytes = 32 << 10, .unit_threads = 2048, .unit_bandwidth = 6,
                .half_gain = 2, .matrix_gain = 2, .half_matrix_gain = 2},
    /* Mali-G710, whose shared memory is only cache */
    arm = {.units = 8, .lanes = 64, .thread_registers = 64, .unit_registers = 65536,
           .unit_shared_bytes = 256 << 10, .unit_threads = 2048, .unit_bandwidth = 4,
           .half_gain = 2, .matrix_gain = 2, .half_matrix_gain = 2},
    unknown = {.units = 16, .lanes = 128, .thread_registers = 128, .unit_registers = 65536,
               .unit_shared_bytes = 64 << 10, .unit_threads = 1024, .unit_bandwidth = 10,
               .half_gain = 1.5, .matrix_gain = 4, .half_matrix_gain = 4};
/* clang-format on */

#define EMULATED_MATRIX_GAIN 0.25
#define SOFTWARE_HALF_GAIN (1.0 / 3)
enum { ARC_UNITS = 24, INTEL_ENGINES_PER_UNIT = 16, LARGE_CACHE_BYTES = 16 << 20 };

/* The generations that differ from the usual one. Only CUDA names them. */
static void describe_nvidia(uint32_t architecture, uint64_t cache_bytes, kiln_gpu_hardware *out) {
    if (architecture == 75 || architecture == 80) out->lanes = 64;
    if (architecture == 75) {
        out->matrix_gain = 4;
        out->half_matrix_gain = 8;
    }
    if (architecture == 80) out->matrix_gain = out->half_matrix_gain = 16;
    if (architecture == 90 || architecture / 10 == 10) out->matrix_gain = out->half_matrix_gain = 8;
    if (architecture == 90) out->wgmma_gain = 16;
    if (cache_bytes >= LARGE_CACHE_BYTES) out->unit_bandwidth = 4; /* GeForce cards that have one rely on it */
    if (out->matrix_gain >= 8) out->unit_bandwidth = 14;           /* HBM */
}

static kiln_gpu_hardware usual_for(const kiln_capabilities *device) {
    switch (device->language == KILN_LANGUAGE_CUDA ? KILN_VENDOR_NVIDIA : device->vendor) {
    case KILN_VENDOR_NVIDIA: return nvidia;
    case KILN_VENDOR_AMD: return amd;
    case KILN_VENDOR_INTEL: return intel;
    case KILN_VENDOR_QUALCOMM: return qualcomm;
    case KILN_VENDOR_ARM: return arm;
    default: return unknown;
    }
}

kiln_gpu_hardware kiln_gpu_describe(const kiln_capabilities *device) {
    kiln_gpu_hardware hardware = usual_for(device);
    /* CUDA has no software device but the tests' stand-in, which is to get a GPU's kernels. */
    hardware.software = device->info.software && device->language != KILN_LANGUAGE_CUDA;
    if (device->language == KILN_LANGUAGE_CUDA || device->vendor == KILN_VENDOR_NVIDIA)
        describe_nvidia(device->architecture, device->cache_bytes, &hardware);
    if (hardware.software) {
        hardware.units = SOFTWARE_UNITS;
        hardware.half_gain = SOFTWARE_HALF_GAIN;
    }
    if (device->compute_units) hardware.units = (int)device->compute_units;
    if (device->vendor == KILN_VENDOR_INTEL && device->compute_units) /* OpenCL counts vector engines */
        hardware.units = (int)kiln_ceil_div(device->compute_units, INTEL_ENGINES_PER_UNIT);
    else if (device->vendor == KILN_VENDOR_INTEL && device->discrete)
        hardware.units = ARC_UNITS;
    if (device->unit_registers) hardware.unit_registers = (int)device->unit_registers;
    if (device->unit_shared_bytes) hardware.unit_shared_bytes = (int)device->unit_shared_bytes;
    if (device->unit_threads) hardware.unit_threads = (int)device->unit_threads;
    if (device->emulated_matrices) hardware.matrix_gain = hardware.half_matrix_gain = EMULATED_MATRIX_GAIN;
    return hardware;
}

int64_t kiln_gpu_busy_threads(const kiln_gpu_hardware *hardware) {
    return (int64_t)hardware->units * hardware->lanes * THREADS_PER_LANE;
}

double kiln_gpu_least_saving(const kiln_gpu_hardware *hardware) {
    return hardware->software ? SOFTWARE_LEAST_SAVING_SECONDS : LEAST_SAVING_SECONDS;
}

kiln_gpu_layer_costs kiln_gpu_describe_layers(const kiln_capabilities *device) {
    const kiln_gpu_hardware hardware = kiln_gpu_describe(device);
    /* Only CUDA's kernels accumulate in f16 on matrix units. */
    const double matrix_gain =
        device->architecture ? fmax(hardware.half_matrix_gain, hardware.wgmma_gain) : hardware.matrix_gain;
    const double gain = kiln_gpu_has_matrices(device) ? matrix_gain : fmax(hardware.half_gain, 1);
    const bool has_wgmma = hardware.wgmma_gain > 0;
    return (kiln_gpu_layer_costs){.units = hardware.units,
                                  .tile_h = has_wgmma ? 32 : 16,
                                  .tile_w = has_wgmma ? 8 : 16,
                                  .unit_flops = 2 * hardware.lanes * gain * CLOCK_HERTZ,
                                  .bandwidth = hardware.units * hardware.unit_bandwidth * CLOCK_HERTZ};
}

double kiln_gpu_layer_seconds(const kiln_gpu_layer_costs *costs, int64_t height, int64_t width, double pixel_flops) {
    const int64_t groups = kiln_ceil_div(height, costs->tile_h) * kiln_ceil_div(width, costs->tile_w);
    const int64_t unit_pixels = kiln_ceil_div(groups, costs->units) * costs->tile_h * costs->tile_w;
    return LAUNCH_SECONDS + RAMP_SECONDS + (double)unit_pixels * pixel_flops / costs->unit_flops;
}

static double software_seconds(double threads_per_core, kiln_gpu_work work) {
    const double cycles = THREAD_CYCLES + SOFTWARE_ARITHMETIC_CYCLES * work.arithmetic +
                          SOFTWARE_ACCESS_CYCLES * (work.accesses + work.shared_accesses) +
                          SOFTWARE_BARRIER_CYCLES * work.barriers;
    return SOFTWARE_LAUNCH_SECONDS + threads_per_core * cycles / SOFTWARE_CLOCK_HERTZ;
}

/* How many groups a unit holds at once. */
static int64_t resident_groups(const kiln_gpu_hardware *hardware, int group_size, kiln_gpu_work work) {
    const int64_t registers = kiln_clamp(work.registers, FEW_REGISTERS, hardware->thread_registers);
    const int64_t threads = kiln_min(hardware->unit_threads, hardware->unit_registers / registers);
    return kiln_max(kiln_min(threads / group_size, hardware->unit_shared_bytes / kiln_max(work.shared_bytes, 1)), 1);
}

/* A unit is held up by its lanes or, with few threads resident, by each thread's waits; and then by memory's bandwidth.
 */
double kiln_gpu_estimate(const kiln_gpu_hardware *hardware, int64_t groups, int group_size, double bytes,
                         kiln_gpu_work work) {
    const int64_t unit_groups = kiln_ceil_div(groups, hardware->units);
    const double threads = (double)unit_groups * group_size;
    /* A software driver's matrices are priced as a GPU's, so that tests can run the kernels that a GPU would. */
    if (hardware->software && !work.uses_matrices) return software_seconds(threads, work);
    double cycles = THREAD_CYCLES + work.arithmetic + ACCESS_CYCLES * work.accesses +
                    SHARED_CYCLES * work.shared_accesses + BARRIER_CYCLES * work.barriers;
    if (work.registers > hardware->thread_registers) cycles *= SPILL_SLOWDOWN;
    const double waves = (double)kiln_ceil_div(unit_groups, resident_groups(hardware, group_size, work));
    const double busy = threads / hardware->lanes * cycles;
    const double waiting = fmax(waves, 1) * (cycles + LATENCY_CYCLES * (work.iterations + 1));
    return LAUNCH_SECONDS + (fmax(busy, waiting) + bytes / hardware->units / hardware->unit_bandwidth) / CLOCK_HERTZ;
}
