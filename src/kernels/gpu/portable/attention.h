/* What the kernels for attention share. */
#pragma once

#include "kernels/gpu/portable/writer.h"

typedef struct kiln_gpu_attention_sizes {
    int64_t batches, rows, head_size, keys, columns;
} kiln_gpu_attention_sizes;

/* Binds every view, all but the mask with `width`, and defines <view>_at(batch, row, column). Adds
 * `scale`, and the parameters rows, head_size, key_count, columns and zero_nan_rows, and includes scores.kernel. */
kiln_gpu_attention_sizes kiln_gpu_write_matrices(kiln_gpu_writer *w, int width);
/* Whether that width may be 4. */
bool kiln_gpu_attends_vectors(const kiln_gpu_writer *w);
