/* Ordering and finding the rows of a dense matrix of any element type. NaN equals NaN and follows every number. */
#pragma once

#include "tensor/type.h"

typedef struct kiln_rows {
    const void *data;
    kiln_type type;
    int64_t count, width;
} kiln_rows;

/* As strcmp() does, for two of the rows. */
int kiln_rows_compare(const kiln_rows *rows, int64_t i, int64_t j);
/* Puts a list of rows' numbers in stable ascending order. */
void kiln_rows_sort(const kiln_rows *rows, int64_t *numbers, int64_t count);
/* Copies the listed rows. */
void kiln_rows_pick(const kiln_rows *rows, const int64_t *numbers, int64_t count, void *out);

/* A hash table of some of the rows. */
typedef struct kiln_row_index {
    kiln_rows rows;
    struct kiln_row_slot {
        uint64_t hash;
        int64_t row_after; /* one more than the row's number, or 0 */
    } * slots;             /* zeroed at first */
    int bits;              /* there are 2^bits, which is at least 2 and more than the rows */
} kiln_row_index;

/* Enters a row unless an equal one is there, and gives the number of the one that is. */
int64_t kiln_row_index_add(const kiln_row_index *index, int64_t row);
/* The entered row that equals `key`, or -1. */
int64_t kiln_row_index_find(const kiln_row_index *index, const void *key);
/* The same for each row of `keys`, with `missing` for -1. `found` may be the keys, if they are int64. */
void kiln_row_index_find_all(const kiln_row_index *index, const void *keys, int64_t count, int64_t missing,
                             int64_t *found);
