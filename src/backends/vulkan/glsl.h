/* The GLSL compiler is a module of its own, so that a start that compiles nothing does not load it. */
#pragma once

#include "os/library.h"

#include <kiln/backend.h>

#define KILN_GLSL_MODULE "kiln-glsl" KILN_MODULE_SUFFIX

/* Compiles a compute shader to SPIR-V for Vulkan 1.1. Any thread may call it. */
typedef kiln_status kiln_glsl_compiler(const kiln_core *core, const char *source, kiln_bytes *spirv, kiln_error *err);
KILN_API kiln_glsl_compiler kiln_glsl_compile;
