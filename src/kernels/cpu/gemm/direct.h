/* An f32 GEMM for the few rows that a faster kernel cannot compute accurately. It needs no packed weights. */
#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/gemm/patches.h"

typedef struct kiln_direct_gemm {
    const kiln_step *step;
    const kiln_isa *isa;
    kiln_gemm_shape shape;
    kiln_epilogue epilogue;
    bool packed; /* it reads the recipe's first pack, a kiln_weights_pack(), rather than the step's own weights */
} kiln_direct_gemm;

kiln_status kiln_direct_gemm_prepare(const kiln_step *step, const kiln_isa *isa, kiln_arena *arena,
                                     kiln_direct_gemm *out, kiln_error *err);
/* Gives the recipe's last launch the weights and the workspace for it. */
void kiln_direct_gemm_bind(const kiln_direct_gemm *direct, kiln_recipe *recipe);
/* Computes `count` runs of rows of the `index`-th GEMM, for `columns`, which begin at a panel. It overwrites the
 * workspace. */
void kiln_direct_gemm_run(const kiln_direct_gemm *direct, const kiln_cpu_arguments *call, int64_t index,
                          const kiln_span *rows, int64_t count, kiln_span columns);
