/* The cost model, which ranks a step's kernels until they have been timed. */
#pragma once

#include <kiln/backend.h>

/* A GPU as the model sees it. A unit is an SM of NVIDIA's, a CU of AMD's, or another vendor's core. */
typedef struct kiln_gpu_hardware {
    int units;
    int lanes;            /* f32 multiply-adds in a cycle, on one unit */
    int thread_registers; /* of 32 bits; a thread that needs more spills */
    int unit_registers, unit_shared_bytes, unit_threads;
    double unit_bandwidth; /* bytes of device memory in a cycle */
    /* Multiply-adds in a cycle, as multiples of `lanes`: */
    double half_gain;        /* in packed f16 */
    double matrix_gain;      /* on matrix units, accumulating in f32 */
    double half_matrix_gain; /* the same in f16 */
    double wgmma_gain;       /* by Hopper's wgmma */
    bool software;           /* it is really a CPU */
} kiln_gpu_hardware;

/* What one thread does. */
typedef struct kiln_gpu_work {
    double arithmetic;                /* cycles of its lane, with any on matrix units divided by their gain */
    double accesses, shared_accesses; /* of a scalar or a vector */
    double barriers;
    double iterations; /* of all the loops that are not unrolled */
    int registers;     /* that it needs at once; 0 if few */
    int shared_bytes;  /* that its group needs */
    bool uses_matrices;
} kiln_gpu_work;

/* What the device reports, and for the rest what is usual for its vendor. */
kiln_gpu_hardware kiln_gpu_describe(const kiln_capabilities *device);
static inline bool kiln_gpu_has_matrices(const kiln_capabilities *device) {
    return device->architecture >= 75 || (device->matrix_shape[0] && !device->emulated_matrices);
}
/* About how many threads keep the device busy. */
int64_t kiln_gpu_busy_threads(const kiln_gpu_hardware *hardware);
/* Seconds for a launch that reads and writes `bytes` of device memory. */
double kiln_gpu_estimate(const kiln_gpu_hardware *hardware, int64_t groups, int group_size, double bytes,
                         kiln_gpu_work work);
/* Every source has to be compiled once, so a fast kernel must save this many seconds to be preferred to the plain one.
 */
double kiln_gpu_least_saving(const kiln_gpu_hardware *hardware);

/* A rougher model, of a convolution in f16 by whichever kernel is best, for use before kernels are chosen. */
typedef struct kiln_gpu_layer_costs {
    int units;
    int tile_h, tile_w;           /* the pixels that a group computes */
    double unit_flops, bandwidth; /* in a second; the latter in bytes of device memory */
} kiln_gpu_layer_costs;

kiln_gpu_layer_costs kiln_gpu_describe_layers(const kiln_capabilities *device);
/* For one launch whose tensors are in the cache. */
double kiln_gpu_layer_seconds(const kiln_gpu_layer_costs *costs, int64_t height, int64_t width, double pixel_flops);
