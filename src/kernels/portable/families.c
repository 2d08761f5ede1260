#include "kernels/kernel.h"

const kiln_family *const *kiln_gpu_families(void) {
    static const kiln_family *const families[] = {NULL};
    return families;
}
