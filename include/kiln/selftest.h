/* Checks and times a device's kernels, as `kiln selftest` does. A faulty driver may crash or hang the calling process.
 */
#ifndef KILN_SELFTEST_H
#define KILN_SELFTEST_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The name of each kernel family for this kind of device, whether or not it offers that; NULL past the end. */
KILN_API const char *kiln_selftest_family(const kiln_device *device, size_t index);

/** Its strings are valid during the callback. */
typedef struct kiln_kernel_report {
    const char *kernel, *problem;
    enum { KILN_KERNEL_STARTING, KILN_KERNEL_RIGHT, KILN_KERNEL_WRONG, KILN_KERNEL_TIMED } event;
    double milliseconds; /**< if it was timed */
    uint64_t flops;
} kiln_kernel_report;

/** Checks a family against the CPU: the variant that would be chosen first, in fp16 and in fp32, or with `thorough`
 *  every variant on every problem. Convolutions, GEMMs and attention are then timed on a large layer. `visit` is not
 *  called if the device does not offer the family. A kernel that does not compile or run is an error. */
KILN_API kiln_status kiln_selftest_run(kiln_device *device, size_t family, bool thorough,
                                       void (*visit)(void *user, const kiln_kernel_report *report), void *user,
                                       kiln_error *err);

#ifdef __cplusplus
}
#endif
#endif
