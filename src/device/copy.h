/* Copies between tensors, wherever they are. */
#pragma once

#include "tensor/tensor.h"

/* Between arrays of one shape, converting numbers if the types differ. It may still be under way on a device. */
kiln_status kiln_tensor_copy(kiln_tensor *from, kiln_tensor *to, kiln_error *err);
/* A host tensor of any kind that shares nothing with `tensor`. */
kiln_status kiln_tensor_duplicate(kiln_tensor *tensor, kiln_tensor **out, kiln_error *err);
