/* The GEMM microkernel for f64 and for 32-bit integers. */
#include "kernels/cpu/simd/vector.h"

#define DEFINE_TILE(name, element)                                                                                     \
    static void name(const kiln_grid *a, int64_t rows, int64_t depth, const void *panel, void *out) {                  \
        typedef element numbers __attribute__((vector_size(sizeof(vec)), aligned(4), may_alias));                      \
        const element *row[KILN_TILE_ROWS];                                                                            \
        numbers sums[KILN_TILE_ROWS][2];                                                                               \
        UNROLLED for (int r = 0; r < KILN_TILE_ROWS; r++) {                                                            \
            row[r] = (const element *)a->data + kiln_min(r, rows - 1) * a->row_stride;                                 \
            sums[r][0] = sums[r][1] = (numbers){0};                                                                    \
        }                                                                                                              \
        for (int64_t k = 0; k < depth; k++) {                                                                          \
            UNROLLED for (int i = 0; i < 2 * KILN_TILE_ROWS; i++) sums[i / 2][i % 2] +=                                \
                row[i / 2][k * a->column_stride] * ((const numbers *)panel)[2 * k + i % 2];                            \
        }                                                                                                              \
        UNROLLED for (int i = 0; i < 2 * KILN_TILE_ROWS; i++)((numbers *)out)[i] = sums[i / 2][i % 2];                 \
    }
DEFINE_TILE(multiply_doubles, double)
DEFINE_TILE(multiply_integers, uint32_t)

void PER_ISA(multiply_other)(bool real, const kiln_grid *a, int64_t rows, int64_t depth, const void *panel, void *out) {
    if (real)
        multiply_doubles(a, rows, depth, panel, out);
    else
        multiply_integers(a, rows, depth, panel, out);
}
