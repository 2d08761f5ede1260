/* Results that a later run may append to, as it does to a key-value cache that is fed back.
 *
 * Such an array is rows in a buffer that has room after each. The array that extends it lies in the same buffer, so
 * nobody may see that memory: the array has no `data` until somebody asks for its elements, and it then gets a
 * row-major copy of its own. Only the longest array in a buffer can be extended there. */
#pragma once

#include "tensor/tensor.h"

/* The elements from one row to the next, for rows of this length. It doubles as they grow. */
int64_t kiln_growing_pitch(int64_t row);

/* Puts a result that nothing else holds in a wrapper, which notices if the caller looks at it. */
kiln_status kiln_tensor_watch(kiln_tensor **result, kiln_error *err);
/* Whether the array is a run's result whose memory nobody has seen. */
bool kiln_tensor_is_unseen(const kiln_tensor *array);
/* Call before handing out an array's memory. Does nothing for other arrays than these. */
kiln_status kiln_tensor_settle(kiln_tensor *array, kiln_error *err);

/* An array of `shape` whose `rows` rows each begin with the host array's. The caller writes the rest at `*first`, in
 * rows that are kiln_growing_pitch() apart. */
kiln_status kiln_tensor_extend(kiln_tensor *array, int64_t rows, const int64_t *shape, kiln_tensor **out, void **first,
                               kiln_error *err);
