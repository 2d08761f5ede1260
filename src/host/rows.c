#include "host/rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ORDER(x, y) (((x) > (y)) - ((x) < (y)))

static int compare_elements(kiln_type type, const void *x, int64_t i, const void *y, int64_t j) {
    if (type == KILN_STRING) return strcmp(((const char *const *)x)[i], ((const char *const *)y)[j]);
    if (kiln_type_is_float(type)) {
        const double left = kiln_load_double(x, type, i), right = kiln_load_double(y, type, j);
        return isnan(left) || isnan(right) ? !!isnan(left) - !!isnan(right) : ORDER(left, right);
    }
    const int64_t left = kiln_load_int(x, type, i), right = kiln_load_int(y, type, j);
    return type == KILN_U64 ? ORDER((uint64_t)left, (uint64_t)right) : ORDER(left, right);
}

/* Row i against row j of `other`, which is laid out in the same way. */
static int compare_rows(const kiln_rows *rows, int64_t i, const void *other, int64_t j) {
    int order = 0;
    for (int64_t k = 0; k < rows->width && !order; k++)
        order = compare_elements(rows->type, rows->data, i * rows->width + k, other, j * rows->width + k);
    return order;
}

int kiln_rows_compare(const kiln_rows *rows, int64_t i, int64_t j) { return compare_rows(rows, i, rows->data, j); }

static int compare_numbered(const void *first, const void *second, void *rows) {
    const int64_t i = *(const int64_t *)first, j = *(const int64_t *)second;
    const int order = kiln_rows_compare(rows, i, j);
    return order ? order : ORDER(i, j);
}

void kiln_rows_sort(const kiln_rows *rows, int64_t *order) {
    for (int64_t i = 0; i < rows->count; i++) order[i] = i;
    qsort_r(order, rows->count, sizeof *order, compare_numbered, (void *)rows);
}

int64_t kiln_rows_find(const kiln_rows *rows, const int64_t *order, const void *key) {
    int64_t low = 0, high = rows->count;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (compare_rows(rows, order[middle], key, 0) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < rows->count && !compare_rows(rows, order[low], key, 0) ? order[low] : -1;
}
