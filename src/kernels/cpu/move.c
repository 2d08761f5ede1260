#include "kernels/cpu/move.h"

#include <string.h>

static inline __attribute__((always_inline)) void move_elements(kiln_grid to, kiln_grid from, int64_t rows,
                                                                int64_t width, int64_t size) {
    for (int64_t c = 0; c < width; c++) {
        char *out = (char *)to.data + (to.columns ? to.columns[c] : c * to.column_stride) * size;
        const char *in = (char *)from.data + (from.columns ? from.columns[c] : c * from.column_stride) * size;
        for (int64_t r = 0; r < rows; r++)
            memcpy(out + r * to.row_stride * size, in + r * from.row_stride * size, (size_t)size);
    }
}

void kiln_move(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, size_t size) {
    switch (size) {
    case 1: move_elements(*to, *from, rows, width, 1); break;
    case 2: move_elements(*to, *from, rows, width, 2); break;
    case 4: move_elements(*to, *from, rows, width, 4); break;
    default: move_elements(*to, *from, rows, width, 8); break;
    }
}
