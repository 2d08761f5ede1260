/* KILN_BUILTIN_MATMUL_PACKED as a plain loop, for a GPU's step that is folded or checked on the CPU. */
#pragma once

#include "ir/step.h"

kiln_routine kiln_multiply_packed;
