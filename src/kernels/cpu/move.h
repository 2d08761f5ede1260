/* Copies rectangles of elements between any two layouts. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Element (r, c) is element r * row_stride + c * column_stride of `data`, or r * row_stride + columns[c] if there is
 * such a table. */
typedef struct kiln_grid {
    void *data;
    int64_t row_stride, column_stride;
    const int64_t *columns;
} kiln_grid;

static inline kiln_grid kiln_grid_rows(const void *data, int64_t row_stride) {
    return (kiln_grid){.data = (void *)data, .row_stride = row_stride, .column_stride = 1};
}

/* Elements have 1, 2, 4 or 8 bytes. */
void kiln_move(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, size_t size);
