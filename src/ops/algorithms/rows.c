#include "ops/algorithms/rows.h"

#include "base/hash.h"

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

static _Thread_local const kiln_rows *being_sorted; /* Android has no qsort_r() */

static int compare_numbered(const void *first, const void *second) {
    const int64_t i = *(const int64_t *)first, j = *(const int64_t *)second;
    const int order = kiln_rows_compare(being_sorted, i, j);
    return order ? order : ORDER(i, j);
}

void kiln_rows_sort(const kiln_rows *rows, int64_t *numbers, int64_t count) {
    being_sorted = rows;
    qsort(numbers, count, sizeof *numbers, compare_numbered);
}

#define INLINE static inline __attribute__((always_inline))

INLINE void pick(const char *from, size_t size, const int64_t *numbers, int64_t count, char *to) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + numbers[i] * size, size);
}

void kiln_rows_pick(const kiln_rows *rows, const int64_t *numbers, int64_t count, void *out) {
    const size_t size = (size_t)rows->width * kiln_type_size(rows->type);
    if (size == 4)
        pick(rows->data, 4, numbers, count, out);
    else if (size == 8)
        pick(rows->data, 8, numbers, count, out);
    else
        pick(rows->data, size, numbers, count, out);
}

/* Equal for equal elements, and for no other numbers. */
INLINE uint64_t word_of(kiln_type type, const void *data, int64_t index) {
    if (type == KILN_I64) return ((const uint64_t *)data)[index];
    if (type == KILN_STRING) {
        const char *text = ((const char *const *)data)[index];
        return kiln_hash_bytes(text, strlen(text)).low;
    }
    if (!kiln_type_is_float(type)) return (uint64_t)kiln_load_int(data, type, index);
    const double value = kiln_load_double(data, type, index);
    uint64_t bits = isnan(value) ? UINT64_MAX : 0;
    if (value != 0 && !isnan(value)) memcpy(&bits, &value, sizeof bits);
    return bits ^ bits >> 32;
}

/* The slot that has row `row` of `data`, or the free one where it belongs. The hash of one number is as good as it. */
INLINE struct kiln_row_slot *probe(const kiln_row_index *index, kiln_type type, int64_t width, const void *data,
                                   int64_t row, uint64_t *hash) {
    *hash = 0;
    for (int64_t k = 0; k < width; k++)
        *hash = (*hash ^ *hash >> 32 ^ word_of(type, data, row * width + k)) * 0x9E3779B97F4A7C15U;
    for (uint64_t at = *hash >> (64 - index->bits);; at = (at + 1) & (((uint64_t)1 << index->bits) - 1)) {
        struct kiln_row_slot *slot = &index->slots[at];
        if (width == 1 && type != KILN_STRING) {
            const uint64_t other = (slot->hash ^ *hash) & -(uint64_t)(slot->row_after != 0); /* for just one branch */
            if (!other) return slot;
        } else if (!slot->row_after ||
                   (slot->hash == *hash && !compare_rows(&index->rows, slot->row_after - 1, data, row))) {
            return slot;
        }
    }
}

int64_t kiln_row_index_add(const kiln_row_index *index, int64_t row) {
    uint64_t hash;
    struct kiln_row_slot *slot = probe(index, index->rows.type, index->rows.width, index->rows.data, row, &hash);
    if (!slot->row_after) *slot = (struct kiln_row_slot){hash, row + 1};
    return slot->row_after - 1;
}

INLINE void find_all(const kiln_row_index *index, kiln_type type, int64_t width, const void *keys, int64_t count,
                     int64_t missing, int64_t *found) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t hash;
        const int64_t after = probe(index, type, width, keys, i, &hash)->row_after;
        found[i] = after - 1 + ((missing + 1) & -(int64_t)!after);
    }
}

void kiln_row_index_find_all(const kiln_row_index *index, const void *keys, int64_t count, int64_t missing,
                             int64_t *found) {
    const kiln_rows *rows = &index->rows;
    if (rows->width == 1 && rows->type == KILN_I64)
        find_all(index, KILN_I64, 1, keys, count, missing, found);
    else
        find_all(index, rows->type, rows->width, keys, count, missing, found);
}

int64_t kiln_row_index_find(const kiln_row_index *index, const void *key) {
    int64_t found;
    kiln_row_index_find_all(index, key, 1, -1, &found);
    return found;
}
