#include "ops/algorithms/nonzero.h"

#include "base/math.h"

#include <kiln/kiln.h>
#include <string.h>

enum { WORD = sizeof(uint64_t) };

static uint64_t word_at(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

int64_t kiln_count_set(const uint8_t *set, int64_t length) {
    const uint64_t ones = UINT64_MAX / 255, low = 127 * ones;
    int64_t count = 0, i = 0;
    for (; i + WORD <= length; i += WORD) {
        const uint64_t word = word_at(set + i), flags = (((word & low) + low) | word) >> 7 & ones;
        count += (int64_t)(flags * ones >> 56);
    }
    for (; i < length; i++) count += set[i] != 0;
    return count;
}

/* Appends the positions within one row, with no branch on single values. */
static int64_t find_in_row(const uint8_t *set, int64_t length, int64_t *positions, int64_t found, int64_t count) {
    for (int64_t first = 0; first < length; first += WORD) {
        const int64_t end = kiln_min(first + WORD, length);
        if (end - first == WORD && !word_at(set + first)) continue;
        for (int64_t i = first; i < end && found < count; i++) {
            positions[found] = i;
            found += set[i] != 0;
        }
    }
    return found;
}

void kiln_find_set(const uint8_t *set, int rank, const int64_t *shape, int64_t count, int64_t *coordinates) {
    const int last = rank - 1;
    int64_t at[KILN_MAX_RANK] = {0};
    for (int64_t found = 0; rank && found < count; set += shape[last]) {
        const int64_t first = found;
        found = find_in_row(set, shape[last], coordinates + last * count, found, count);
        for (int axis = 0; axis < last; axis++)
            for (int64_t i = first; i < found; i++) coordinates[axis * count + i] = at[axis];
        for (int axis = last - 1; axis >= 0 && ++at[axis] == shape[axis]; axis--) at[axis] = 0;
    }
}
