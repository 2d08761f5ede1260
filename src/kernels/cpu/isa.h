/* Instruction sets. The files in vector/ are built once for each, and fill one of these tables. */
#pragma once

#include "kernels/cpu/loops.h"

#include <kiln/backend.h>

typedef struct kiln_isa {
    const char *name;
} kiln_isa;

/* The best one that the processor has and KILN_CPU_ISA allows, as a number for kiln_capabilities.architecture. */
kiln_status kiln_isa_choose(uint32_t *architecture, kiln_error *err);
const kiln_isa *kiln_isa_of(const kiln_capabilities *device);

void kiln_processor_name(char *name, size_t size);
