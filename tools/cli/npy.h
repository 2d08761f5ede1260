/* NumPy's .npy files. Errors say what is wrong; the caller names the file. */
#pragma once

#include "cli.h"

kiln_status npy_read(FILE *file, kiln_tensor **out, kiln_error *err);
/* Writes an array as npy_nearest_type(). The caller checks the stream for errors. */
kiln_status npy_write(FILE *file, kiln_tensor *tensor, kiln_error *err);
/* `type`, or if NumPy lacks it, one that holds all its values. */
kiln_type npy_nearest_type(kiln_type type);
