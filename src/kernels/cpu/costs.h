/* The cost model that ranks the CPU's kernels and sizes their tasks, in seconds on one core.
 *
 * These are rough figures for a recent x86-64 server core. They only order candidates, which the tuner then times, so
 * their ratios matter more than their values. */
#pragma once

/* ---- Overheads ---- */

#define KILN_COST_STEP 1e-7       /* to launch a step */
#define KILN_COST_MIN_TASK 2e-6   /* the least work that is worth another thread, or a barrier */
#define KILN_COST_GEMM_BLOCK 1e-7 /* to set up a block of a GEMM */
#define KILN_COST_POOL_LINE 1e-8  /* to set up a line of a pooling */
#define KILN_COST_BLEND_CALL 2e-8 /* to begin a weighted sum of rows */

/* ---- Arithmetic ---- */

#define KILN_COST_SCALAR 1e-9              /* an element or an operation in scalar code */
#define KILN_COST_FMA_NARROW 4e-11         /* an f32 multiply-add in a large GEMM, with 128-bit vectors: 50 GFLOP/s */
#define KILN_COST_FMA_WIDE 2e-11           /* the same with wider vectors: 100 GFLOP/s */
#define KILN_COST_FMA_PAIRED 1.5e-11       /* the same by Winograd's inner product, with idle adders; else twice this */
#define KILN_COST_FMA_PAIRED_WIDE 1.72e-11 /* the same with half of the columns paired */
#define KILN_COST_FMA_INT16 1.05e-11       /* the same in int16, on x86 */
#define KILN_COST_FMA_INT16_PAIRED 8.5e-12 /* in int16 by Winograd's inner product, with idle adders */
#define KILN_COST_FMA_FP16 2.3e-11         /* in fp16, with NEON */
#define KILN_COST_FMA_BF16 1.5e-11         /* in bf16, with BFMMLA */
#define KILN_COST_VECTOR_TAP 3e-10         /* a tap of a depthwise convolution or a pooling, on one vector */
#define KILN_COST_INT8_DEPTHWISE 1.5e-11   /* a multiply-add */
#define KILN_COST_INT8_POOL 4e-11          /* a comparison */
#define KILN_COST_INT8_RESULT 8e-11        /* to requantise and store an element of a GEMM's result */
#define KILN_COST_INT8_MAP 1e-10           /* an element of a quantised map */
#define KILN_COST_ROUND 8e-11              /* to scale and round an element of A to 16 bits */
#define KILN_COST_SCALE_PAIRED 3e-10       /* to scale one for Winograd's inner product */
#define KILN_COST_ROUND_ROW 3e-9           /* to find a row's scale */
#define KILN_COST_WINOGRAD_POINT 1.7e-10   /* to transform one channel at one point */
#define KILN_COST_BLEND_ELEMENT 1.5e-10    /* an element of a weighted sum of rows */

/* ---- Memory ---- */

#define KILN_COST_COPY_FLOAT 7e-11      /* a float from L2 or L3 */
#define KILN_COST_PACK_BYTE 4e-11       /* a byte of weights that are packed on each run */
#define KILN_COST_GATHER_RUN 2e-10      /* an element that shares its index with its neighbours */
#define KILN_COST_GEMM_WEIGHT 1e-10     /* the stall for a prefetched weight in a GEMM */
#define KILN_COST_WINOGRAD_WEIGHT 4e-11 /* the same in Winograd's GEMMs */
#define KILN_COST_DRAM_WEIGHT 2.4e-10   /* a float from DRAM: 17 GB/s */
