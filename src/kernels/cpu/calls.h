/* Kernels that a lowering for the CPU can name in a kiln_call_plan. Their numbers are f32. */
#pragma once

#include "kernels/kernel.h"

#define KILN_RANGE_PART 16384
#define KILN_INT4_BLOCK 32

/* x [n] -> [2, parts]: the least and the largest of each KILN_RANGE_PART numbers, or NaN. */
extern const kiln_family kiln_cpu_range;

/* A product with weights of 4 bits, two to a byte, that have a scale and a shift for each block of a multiple of
 * KILN_INT4_BLOCK: x [M, 2, K / 2], with the factors for the low halves first; bytes [N, K / 2]; scales [N, blocks]
 * and shifts, of that shape or else one zero point [] -> [M, N]. */
extern const kiln_family kiln_cpu_matmul_int4;
