/* An open device: a back end's context behind argument checks, a lock and error context. The calls mean what
 * backend.h says, and any thread may make them. */
#pragma once

#include "tensor/tensor.h"

#include <kiln/backend.h>

const kiln_capabilities *kiln_device_capabilities(const kiln_device *device);
kiln_device *kiln_device_retain(kiln_device *device);
static inline bool kiln_device_is_cpu(const kiln_device *device) {
    return kiln_device_capabilities(device)->language == KILN_LANGUAGE_HOST;
}

/* Fails for a GPU in a forked child, which lacks the driver's threads. Memory calls then fail or do nothing, too. */
kiln_status kiln_device_check_process(const kiln_device *device, kiln_error *err);

/* Whether "auto" chose it. */
bool kiln_device_is_automatic(const kiln_device *device);
/* Warns of the GPUs that "auto" passed over for this device, the first time that it is called. */
void kiln_device_report_choice(kiln_device *device, const kiln_logger *logger);
/* Whether a GPU's driver has given an error for anything but a kernel's code or a lack of memory. */
bool kiln_device_has_failed(const kiln_device *device);

/* A CPU device with its own `threads` workers; 0 means the cores that the process may use. */
kiln_status kiln_device_open_cpu(int threads, kiln_device **out, kiln_error *err);

/* Sizes are rounded up to what the device needs, so 0 is allowed. The result covers the whole buffer. */
kiln_status kiln_device_allocate(kiln_device *device, size_t bytes, kiln_placement where, kiln_range *out,
                                 kiln_error *err);
void kiln_device_free(kiln_device *device, kiln_range *range); /* accepts a zeroed range, and zeroes it */
kiln_status kiln_device_map(kiln_device *device, kiln_range range, kiln_access access, void **host, kiln_error *err);
kiln_status kiln_device_unmap(kiln_device *device, kiln_range range, kiln_access access, void *host, kiln_error *err);
kiln_status kiln_device_copy(kiln_device *device, kiln_range from, kiln_range to, kiln_error *err);
/* The first `bytes` of a range, through a mapping. */
kiln_status kiln_device_write(kiln_device *device, kiln_range to, const void *from, size_t bytes, kiln_error *err);
kiln_status kiln_device_read(kiln_device *device, kiln_range from, void *to, size_t bytes, kiln_error *err);

/* CUDA's number for the device; -1 unless it has KILN_FEATURE_CUDA_INTEROP, without which an address is 0. */
int kiln_device_cuda_index(const kiln_device *device);
uint64_t kiln_device_address_of(const kiln_device *device, kiln_range range);
kiln_status kiln_device_import(kiln_device *device, uint64_t address, size_t bytes, kiln_range *out, kiln_error *err);
kiln_status kiln_device_order_streams(kiln_device *device, void *earlier, void *later, kiln_error *err);

kiln_status kiln_device_compile(kiln_device *device, const char *source, const kiln_kernel_layout *layout,
                                kiln_bytes *binary, kiln_error *err);
kiln_status kiln_device_load(kiln_device *device, const void *binary, size_t size, const kiln_kernel_layout *layout,
                             kiln_kernel **out, kiln_error *err);
void kiln_device_unload(kiln_device *device, kiln_kernel *kernel);
/* Bytes of each thread's registers that the kernel keeps in memory; 0 if the driver does not say. */
uint32_t kiln_device_spills(kiln_device *device, const kiln_kernel *kernel);

kiln_status kiln_device_record(kiln_device *device, const kiln_launch *launches, size_t count, kiln_recording **out,
                               kiln_error *err);
/* On a GPU, `index` does not count the empty launches, which are left out of a recording. */
kiln_status kiln_device_update(kiln_device *device, kiln_recording *recording, size_t index, const kiln_launch *launch,
                               kiln_error *err);
static inline bool kiln_launch_is_empty(const kiln_launch *launch) {
    return !launch->groups[0] || !launch->groups[1] || !launch->groups[2];
}
void kiln_device_forget(kiln_device *device, kiln_recording *recording);
kiln_status kiln_device_replay(kiln_device *device, kiln_recording *recording, kiln_error *err);
kiln_status kiln_device_finish(kiln_device *device, kiln_error *err);
/* Replays, waits, and gives the device's own time for it. */
kiln_status kiln_device_time(kiln_device *device, kiln_recording *recording, double *seconds, kiln_error *err);

/* Where a device tensor's elements are. */
typedef struct kiln_device_memory {
    kiln_device *device;
    kiln_range range;
    void *mapped;
    kiln_access access;
    bool pinned;
    atomic_bool exported; /* another library has seen the buffer, and its work there may outlast its reference */
    uint64_t address;     /* kiln_device_address_of() the range */
    kiln_tensor *whole;   /* a reference to the tensor whose buffer this is the start of; or NULL, if it has its own */
    void (*release_lender)(void *lender); /* of imported memory */
    void *lender;
} kiln_device_memory;

/* Gives an array that has no storage yet CUDA memory that somebody else owns. Release it after a failure. */
kiln_status kiln_tensor_import(kiln_tensor *array, kiln_device *device, uint64_t address, kiln_error *err);
/* Gives an alias that nothing else holds another shape, which fits in its `whole`. */
void kiln_tensor_reshape_alias(kiln_tensor *alias, const int64_t *shape);
/* A tensor that lies at the start of a dense host or device tensor that is no smaller. */
kiln_status kiln_tensor_alias(kiln_tensor *whole, kiln_type type, int rank, const int64_t *shape, kiln_tensor **out,
                              kiln_error *err);
