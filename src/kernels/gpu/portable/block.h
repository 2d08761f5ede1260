/* The accumulators of a thread that multiplies on the ordinary lanes: see registers.kernel. */
#pragma once

#include "kernels/gpu/portable/writer.h"

typedef struct kiln_gpu_block {
    int rows, vectors; /* a vector is four columns */
    int lanes;         /* threads side by side, which share their rows */
    bool half;         /* it loads and multiplies f16x4 */
} kiln_gpu_block;

/* Includes registers.kernel. Returns the work and registers of the accumulators alone, with their epilogue. */
kiln_gpu_work kiln_gpu_write_block(kiln_gpu_writer *w, kiln_gpu_block block, double k_size, double flushes);
/* The registers that a vector of four operands takes. */
int kiln_gpu_operand_registers(const kiln_gpu_writer *w, bool half);
