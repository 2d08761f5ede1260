/* Ordering the rows of a dense matrix of any element type. NaN equals NaN and follows every number. */
#pragma once

#include "tensor/type.h"

typedef struct kiln_rows {
    const void *data;
    kiln_type type;
    int64_t count, width;
} kiln_rows;

/* As strcmp() does, for row i of x and row j of y, which have one type and width. */
int kiln_rows_compare(const kiln_rows *x, int64_t i, const kiln_rows *y, int64_t j);
/* Lists the rows' numbers in stable ascending order. */
void kiln_rows_sort(const kiln_rows *rows, int64_t *order);
/* The first row that equals the first of `key`, or -1. `order` is from kiln_rows_sort(). */
int64_t kiln_rows_find(const kiln_rows *rows, const int64_t *order, const kiln_rows *key);
