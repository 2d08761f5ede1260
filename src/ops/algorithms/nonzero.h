/* Finding the truth values that are set. */
#pragma once

#include <stdint.h>

int64_t kiln_count_set(const uint8_t *set, int64_t length);
/* Stores [rank, count] coordinates in row-major order, given that count. */
void kiln_find_set(const uint8_t *set, int rank, const int64_t *shape, int64_t count, int64_t *coordinates);
