/* Ordering the rows of a dense matrix of any element type. NaN equals NaN and follows every number. */
#pragma once

#include "tensor/type.h"

typedef struct kiln_rows {
    const void *data;
    kiln_type type;
    int64_t count, width;
} kiln_rows;

/* As strcmp() does, for two of the rows. */
int kiln_rows_compare(const kiln_rows *rows, int64_t i, int64_t j);
/* Lists the rows' numbers in stable ascending order. */
void kiln_rows_sort(const kiln_rows *rows, int64_t *order);
/* The first row that equals `key`, or -1. `order` is from kiln_rows_sort(). */
int64_t kiln_rows_find(const kiln_rows *rows, const int64_t *order, const void *key);
