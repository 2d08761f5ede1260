/* Compiles only if kiln's own declarations of the driver and of NVRTC agree with the toolkit's. */
#include <cuda.h>
#include <nvrtc.h>

#include "backends/cuda/api.h"

#define FUNCTION(name, ...) _Static_assert(_Generic(&name, cuda_result(*)(__VA_ARGS__) : 1, default : 0), #name);
#include "backends/cuda/driver.def"
#include "backends/cuda/nvrtc.def"

#define CONSTANT(name, value, toolkit_name) _Static_assert((int)(name) == (int)(toolkit_name), #name);
CUDA_CONSTANTS(CONSTANT)
