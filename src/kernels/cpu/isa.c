#include "kernels/cpu/isa.h"

#include <stdio.h>

static const kiln_isa baseline = {"baseline"};

kiln_status kiln_isa_choose(uint32_t *architecture, kiln_error *err) {
    (void)err;
    *architecture = 0;
    return KILN_OK;
}

const kiln_isa *kiln_isa_of(const kiln_capabilities *device) {
    (void)device;
    return &baseline;
}

void kiln_processor_name(char *name, size_t size) { snprintf(name, size, "CPU"); }
