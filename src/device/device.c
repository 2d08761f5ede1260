#include "device/device.h"

#include "base/limits.h"
#include "base/math.h"
#include "base/module.h"
#include "device/cpu.h"
#include "device/registry.h"
#include "device/trace.h"
#include "os/fork.h"
#include "os/system.h"
#include "os/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WORD = 4,
    BUFFER_GRANULE = 16,       /* a kernel's widest load */
    TRANSFER_BYTES = 16 << 20, /* bounds the staging memory that a read or write takes */
};

struct kiln_device {
    atomic_int references;
    unsigned generation; /* of the process that opened it */
    kiln_mutex lock;
    const kiln_backend *backend;
    kiln_context *context;
    kiln_capabilities capabilities;
    kiln_device_address address; /* of a GPU */
    bool automatic;
    _Atomic(char *) passed_over; /* by "auto", and why; until that is reported */
    atomic_bool failed;
    kiln_trace trace;
};

static const kiln_backend *lock(kiln_device *device) {
    kiln_mutex_lock(&device->lock);
    return device->backend;
}

static kiln_status in_context(const kiln_device *device, kiln_status status, const char *action, kiln_error *err) {
    return status ? kiln_error_wrap(err, status, "%s on %s", action, device->capabilities.info.id) : KILN_OK;
}

static kiln_status unlock(kiln_device *device, kiln_status status, const char *action, kiln_error *err) {
    kiln_mutex_unlock(&device->lock);
    if (status == KILN_DEVICE_ERROR && device->address.backend && !atomic_exchange(&device->failed, true))
        kiln_registry_note_failure(&device->address);
    return in_context(device, status, action, err);
}

/* With the lock held. */
static kiln_status wait_for_kernels(kiln_device *device, uint64_t *nanoseconds, kiln_error *err) {
    const kiln_status status = device->backend->finish(device->context, nanoseconds, err);
    kiln_trace_end(&device->trace, "kernels", &device->trace.kernels_began);
    return status;
}

/* ---- Opening ---- */

static kiln_status open_backend(const kiln_backend *backend, int index, kiln_device **out, kiln_error *err) {
    *out = NULL;
    kiln_device *device = calloc(1, sizeof *device);
    if (!device) return kiln_out_of_memory(err);
    const kiln_status status = backend->open(index, &device->capabilities, &device->context, err);
    if (status) {
        free(device);
        return status;
    }
    atomic_init(&device->references, 1);
    device->generation = kiln_process_generation();
    device->backend = backend;
    *out = device;
    return KILN_OK;
}

kiln_status kiln_device_open_cpu(int threads, kiln_device **out, kiln_error *err) {
    KILN_TRY(open_backend(&kiln_cpu_backend, threads, out, err));
    snprintf((*out)->capabilities.info.id, sizeof(*out)->capabilities.info.id, "cpu");
    return KILN_OK;
}

kiln_status kiln_device_open_at(const kiln_device_address *address, kiln_device **out, kiln_error *err) {
    KILN_TRY(open_backend(address->backend, address->index, out, err));
    (*out)->address = *address;
    kiln_trace_open(&(*out)->trace);
    kiln_registry_complete(address, &(*out)->capabilities);
    return KILN_OK;
}

static kiln_status open_automatic(kiln_device **out, kiln_error *err) {
    kiln_text passed_over = {0};
    const bool found = kiln_system_may_have_gpu() && kiln_registry_open_best(out, &passed_over);
    const kiln_status status = found ? KILN_OK : kiln_device_open_cpu(0, out, err);
    if (status) {
        free(passed_over.data);
        return status;
    }
    (*out)->automatic = true;
    (*out)->passed_over = passed_over.data;
    return KILN_OK;
}

bool kiln_device_is_automatic(const kiln_device *device) { return device->automatic; }
bool kiln_device_has_failed(const kiln_device *device) { return device->failed; }

void kiln_device_report_choice(kiln_device *device, const kiln_logger *logger) {
    char *passed_over = atomic_exchange(&device->passed_over, NULL);
    if (passed_over)
        kiln_log(logger, KILN_LOG_WARNING, "using %s, and not %s", device->capabilities.info.id, passed_over);
    free(passed_over);
}

kiln_status kiln_device_open(const char *id, kiln_device **out, kiln_error *err) {
    if (!out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the device");
    *out = NULL;
    if (!id || !strcmp(id, "auto")) return open_automatic(out, err);
    if (!strcmp(id, "cpu") || !strcmp(id, "cpu:0")) return kiln_device_open_cpu(0, out, err);
    kiln_device_address address;
    kiln_status status = kiln_registry_find(id, &address, err);
    if (!status) status = kiln_device_open_at(&address, out, err);
    return status ? kiln_error_wrap(err, status, "device \"%.64s\"", id) : KILN_OK;
}

const kiln_capabilities *kiln_device_capabilities(const kiln_device *device) { return &device->capabilities; }

const kiln_device_info *kiln_device_describe(const kiln_device *device) { return &device->capabilities.info; }

kiln_status kiln_device_check_process(const kiln_device *device, kiln_error *err) {
    if (kiln_device_is_cpu(device) || device->generation == kiln_process_generation()) return KILN_OK;
    return kiln_fail(err, KILN_UNAVAILABLE,
                     "%s was opened before this process was forked, and a GPU's driver does not survive that; fork "
                     "first, or spawn the process",
                     device->capabilities.info.id);
}

kiln_device *kiln_device_retain(kiln_device *device) {
    if (device) atomic_fetch_add(&device->references, 1);
    return device;
}

void kiln_device_release(kiln_device *device) {
    if (!device || atomic_fetch_sub(&device->references, 1) > 1) return;
    if (!kiln_device_check_process(device, NULL)) device->backend->close(device->context);
    free(device->passed_over);
    free(device);
}

/* ---- Memory ---- */

static kiln_status check_range(const kiln_device *device, kiln_range range, kiln_error *err) {
    KILN_TRY(kiln_device_check_process(device, err));
    if (range.buffer && (kiln_device_is_cpu(device) || (range.size && range.size % WORD == 0))) return KILN_OK;
    if (!range.buffer) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a range has no buffer");
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "a range has %zu bytes, not a positive multiple of 4", range.size);
}

/* How much of the host's memory a buffer takes. A GPU's driver keeps count of its own. */
static size_t host_share(const kiln_device *device, size_t size) {
    return kiln_device_is_cpu(device) || device->capabilities.info.software ? size : 0;
}

kiln_status kiln_device_allocate(kiln_device *device, size_t bytes, kiln_placement where, kiln_range *out,
                                 kiln_error *err) {
    *out = (kiln_range){0};
    KILN_TRY(kiln_device_check_process(device, err));
    const uint64_t limit = device->capabilities.max_buffer_bytes;
    if (bytes > PTRDIFF_MAX / 2 || (!kiln_device_is_cpu(device) && bytes > limit / BUFFER_GRANULE * BUFFER_GRANULE))
        return kiln_fail(err, KILN_OUT_OF_MEMORY, "out of memory: %zu bytes are more than one buffer on %s holds (%ju)",
                         bytes, device->capabilities.info.id, (uintmax_t)limit);
    const size_t size = kiln_round_up(kiln_max((int64_t)bytes, 1), BUFFER_GRANULE);
    char action[64];
    snprintf(action, sizeof action, "allocating %zu bytes", bytes);
    kiln_buffer *buffer = NULL;
    KILN_TRY(kiln_memory_claim(host_share(device, size), err));
    const kiln_status status =
        unlock(device, lock(device)->buffer_create(device->context, size, where, &buffer, err), action, err);
    if (status)
        kiln_memory_unclaim(host_share(device, size));
    else
        *out = (kiln_range){.buffer = buffer, .size = size};
    return status;
}

void kiln_device_free(kiln_device *device, kiln_range *range) {
    if (range->buffer && !kiln_device_check_process(device, NULL)) {
        lock(device)->buffer_destroy(device->context, range->buffer);
        kiln_mutex_unlock(&device->lock);
        kiln_memory_unclaim(host_share(device, range->size));
    }
    *range = (kiln_range){0};
}

kiln_status kiln_device_map(kiln_device *device, kiln_range range, kiln_access access, void **host, kiln_error *err) {
    *host = NULL;
    KILN_TRY(check_range(device, range, err));
    const kiln_backend *backend = lock(device);
    /* A mapping waits in any case; a trace has to tell that from the transfer. */
    kiln_status status = device->trace.kernels_began ? wait_for_kernels(device, NULL, err) : KILN_OK;
    if (access & KILN_READ) kiln_trace_begin(&device->trace, &device->trace.read_began);
    if (!status) status = backend->map(device->context, range, access, host, err);
    kiln_trace_end(&device->trace, "read back", &device->trace.read_began);
    return unlock(device, status, "mapping memory", err);
}

kiln_status kiln_device_unmap(kiln_device *device, kiln_range range, kiln_access access, void *host, kiln_error *err) {
    KILN_TRY(kiln_device_check_process(device, err));
    const kiln_status status = lock(device)->unmap(device->context, range, access, host, err);
    return unlock(device, status, "unmapping memory", err);
}

kiln_status kiln_device_copy(kiln_device *device, kiln_range from, kiln_range to, kiln_error *err) {
    if (from.size > to.size)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "cannot copy %zu bytes into %zu", from.size, to.size);
    to.size = from.size;
    if (!from.size || (from.buffer == to.buffer && from.offset == to.offset)) return KILN_OK;
    KILN_TRY(check_range(device, from, err));
    KILN_TRY(check_range(device, to, err));
    if (from.buffer == to.buffer && from.offset < to.offset + to.size && to.offset < from.offset + from.size)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "cannot copy between ranges that overlap");
    return unlock(device, lock(device)->copy(device->context, from, to, err), "copying memory", err);
}

/* Moves bytes into the range from `from`, or else out of it into `to`. A last part of a word keeps its neighbours. */
static kiln_status transfer(kiln_device *device, kiln_range range, const char *from, char *to, size_t bytes,
                            kiln_error *err) {
    if (bytes > range.size)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "%zu bytes do not fit a range of %zu", bytes, range.size);
    const size_t word = kiln_device_is_cpu(device) ? 1 : WORD;
    for (size_t done = 0, part; done < bytes; done += part) {
        part = kiln_min(bytes - done, TRANSFER_BYTES);
        if (from && part > word) part -= part % word;
        const kiln_range window = {range.buffer, range.offset + done, kiln_round_up(part, word)};
        const kiln_access access = (from ? KILN_WRITE : KILN_READ) | (part < window.size ? KILN_READ : 0);
        void *host;
        KILN_TRY(kiln_device_map(device, window, access, &host, err));
        if (from)
            memcpy(host, from + done, part);
        else if (to)
            memcpy(to + done, host, part);
        KILN_TRY(kiln_device_unmap(device, window, access, host, err));
    }
    return KILN_OK;
}

kiln_status kiln_device_write(kiln_device *device, kiln_range to, const void *from, size_t bytes, kiln_error *err) {
    return transfer(device, to, from, NULL, bytes, err);
}

kiln_status kiln_device_read(kiln_device *device, kiln_range from, void *to, size_t bytes, kiln_error *err) {
    return transfer(device, from, NULL, to, bytes, err);
}

/* ---- Other libraries' memory and streams ---- */

static bool has_interop(const kiln_device *device) {
    return device && device->capabilities.features & KILN_FEATURE_CUDA_INTEROP;
}

int kiln_device_cuda_index(const kiln_device *device) { return has_interop(device) ? device->address.index : -1; }

static kiln_status check_interop(const kiln_device *device, kiln_error *err) {
    if (has_interop(device)) return kiln_device_check_process(device, err);
    return kiln_fail(err, KILN_UNSUPPORTED, "%s does not use CUDA's memory and streams",
                     device ? device->capabilities.info.id : "the host");
}

kiln_status kiln_device_import(kiln_device *device, uint64_t address, size_t bytes, kiln_range *out, kiln_error *err) {
    *out = (kiln_range){.size = kiln_round_up(kiln_max((int64_t)bytes, 1), BUFFER_GRANULE)};
    KILN_TRY(check_interop(device, err));
    KILN_TRY(kiln_memory_claim(host_share(device, out->size), err));
    const kiln_status status =
        unlock(device, lock(device)->buffer_import(device->context, address, bytes, &out->buffer, err),
               "importing memory", err);
    if (status) kiln_memory_unclaim(host_share(device, out->size));
    return status;
}

uint64_t kiln_device_address_of(const kiln_device *device, kiln_range range) {
    return has_interop(device) ? device->backend->buffer_address(range.buffer) + range.offset : 0;
}

void *kiln_device_stream(const kiln_device *device) {
    return has_interop(device) ? device->backend->stream(device->context) : NULL;
}

/* A stream that the driver refuses is the caller's mistake, and does not count as the device's failure. */
kiln_status kiln_device_order_streams(kiln_device *device, void *earlier, void *later, kiln_error *err) {
    KILN_TRY(check_interop(device, err));
    if (earlier == later) return KILN_OK;
    const kiln_status status = lock(device)->order_streams(device->context, earlier, later, err);
    kiln_mutex_unlock(&device->lock);
    return in_context(device, status, "ordering streams", err);
}

kiln_status kiln_device_wait_for_stream(kiln_device *device, void *stream, kiln_error *err) {
    return kiln_device_order_streams(device, stream, kiln_device_stream(device), err);
}

/* ---- Kernels ---- */

static kiln_status check_layout(const kiln_device *device, const kiln_kernel_layout *layout, kiln_error *err) {
    const kiln_capabilities *limits = &device->capabilities;
    if (kiln_device_is_cpu(device)) return KILN_OK;
    if (!layout->group_size || layout->group_size > limits->max_group_size)
        return kiln_fail(err, KILN_UNSUPPORTED, "a group of %u threads, where %s allows 1 to %u", layout->group_size,
                         limits->info.id, limits->max_group_size);
    if (layout->binding_count > limits->max_bindings)
        return kiln_fail(err, KILN_UNSUPPORTED, "a kernel with %u buffers, where %s allows %u", layout->binding_count,
                         limits->info.id, limits->max_bindings);
    if (!layout->parameter_bytes || layout->parameter_bytes % 16 || layout->parameter_bytes > KILN_MAX_PARAMETER_BYTES)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "%u bytes of parameters, not a multiple of 16 from 16 to %d",
                         layout->parameter_bytes, KILN_MAX_PARAMETER_BYTES);
    return KILN_OK;
}

kiln_status kiln_device_compile(kiln_device *device, const char *source, const kiln_kernel_layout *layout,
                                kiln_bytes *binary, kiln_error *err) {
    *binary = (kiln_bytes){0};
    if (kiln_device_is_cpu(device)) return kiln_fail(err, KILN_UNSUPPORTED, "the CPU compiles no kernels");
    KILN_TRY(check_layout(device, layout, err));
    return in_context(device, device->backend->compile(device->context, source, layout, binary, err),
                      "compiling a kernel", err);
}

kiln_status kiln_device_load(kiln_device *device, const void *binary, size_t size, const kiln_kernel_layout *layout,
                             kiln_kernel **out, kiln_error *err) {
    *out = NULL;
    KILN_TRY(check_layout(device, layout, err));
    const kiln_status status = lock(device)->kernel_load(device->context, binary, size, layout, out, err);
    kiln_mutex_unlock(&device->lock); /* a driver that refuses one kernel has not failed */
    return in_context(device, status, "loading a kernel", err);
}

void kiln_device_unload(kiln_device *device, kiln_kernel *kernel) {
    if (!kernel) return;
    lock(device)->kernel_destroy(device->context, kernel);
    kiln_mutex_unlock(&device->lock);
}

uint32_t kiln_device_spills(kiln_device *device, const kiln_kernel *kernel) {
    if (!(device->capabilities.features & KILN_FEATURE_SPILL_REPORTS)) return 0;
    const uint32_t bytes = lock(device)->kernel_spills(device->context, kernel);
    kiln_mutex_unlock(&device->lock);
    return bytes;
}

/* ---- Recordings ---- */

static kiln_status check_launch(const kiln_device *device, const kiln_launch *launch, kiln_error *err) {
    const kiln_capabilities *limits = &device->capabilities;
    if (!launch->kernel) return kiln_fail(err, KILN_INVALID_ARGUMENT, "it has no kernel");
    if (launch->binding_count > limits->max_bindings)
        return kiln_fail(err, KILN_UNSUPPORTED, "%u buffers are over the limit of %u", launch->binding_count,
                         limits->max_bindings);
    if (launch->parameter_bytes > KILN_MAX_PARAMETER_BYTES)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "%zu bytes of parameters are too many", launch->parameter_bytes);
    for (int axis = 0; axis < 3; axis++)
        if (launch->groups[axis] > limits->max_groups[axis])
            return kiln_fail(err, KILN_UNSUPPORTED, "%u groups on axis %d are over the limit of %u",
                             launch->groups[axis], axis, limits->max_groups[axis]);
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        const kiln_range range = launch->bindings[i];
        KILN_TRY(check_range(device, range, err));
        if (range.offset % limits->binding_alignment)
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "buffer %u's offset, %zu, is not a multiple of %u", i,
                             range.offset, limits->binding_alignment);
        if (range.size > limits->info.max_tensor_bytes)
            return kiln_fail(err, KILN_UNSUPPORTED, "buffer %u spans %zu bytes, over the limit of %ju", i, range.size,
                             (uintmax_t)limits->info.max_tensor_bytes);
    }
    return KILN_OK;
}

static kiln_status record(kiln_device *device, const kiln_launch *launches, size_t count, kiln_recording **out,
                          kiln_error *err) {
    return unlock(device, lock(device)->record(device->context, launches, count, out, err), "recording launches", err);
}

kiln_status kiln_device_record(kiln_device *device, const kiln_launch *launches, size_t count, kiln_recording **out,
                               kiln_error *err) {
    *out = NULL;
    if (kiln_device_is_cpu(device)) return record(device, launches, count, out, err);
    kiln_launch *kept = calloc(count + 1, sizeof *kept); /* those with work to do: CUDA and OpenCL refuse others */
    if (!kept) return kiln_out_of_memory(err);
    size_t kept_count = 0;
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < count && !status; i++) {
        if (kiln_launch_is_empty(&launches[i])) continue;
        kept[kept_count++] = launches[i];
        status = check_launch(device, &launches[i], err);
        if (status) kiln_error_prefix(err, "launch %zu on %s", i, device->capabilities.info.id);
    }
    if (!status) status = record(device, kept, kept_count, out, err);
    free(kept);
    return status;
}

kiln_status kiln_device_update(kiln_device *device, kiln_recording *recording, size_t index, const kiln_launch *launch,
                               kiln_error *err) {
    if (!(device->capabilities.features & KILN_FEATURE_UPDATES))
        return kiln_fail(err, KILN_UNSUPPORTED, "%s cannot update a recording", device->capabilities.info.id);
    if (!kiln_device_is_cpu(device)) {
        if (kiln_launch_is_empty(launch)) return kiln_fail(err, KILN_UNSUPPORTED, "a launch has become empty");
        KILN_TRY(check_launch(device, launch, err));
    }
    return unlock(device, lock(device)->recording_update(device->context, recording, index, launch, err),
                  "updating a launch", err);
}

void kiln_device_forget(kiln_device *device, kiln_recording *recording) {
    if (!recording) return;
    lock(device)->recording_destroy(device->context, recording);
    kiln_mutex_unlock(&device->lock);
}

kiln_status kiln_device_replay(kiln_device *device, kiln_recording *recording, kiln_error *err) {
    const kiln_backend *backend = lock(device);
    kiln_trace_begin(&device->trace, &device->trace.kernels_began);
    return unlock(device, backend->replay(device->context, recording, err), "running kernels", err);
}

kiln_status kiln_device_finish(kiln_device *device, kiln_error *err) {
    lock(device);
    return unlock(device, wait_for_kernels(device, NULL, err), "running kernels", err);
}

kiln_status kiln_device_time(kiln_device *device, kiln_recording *recording, double *seconds, kiln_error *err) {
    uint64_t nanoseconds = 0;
    const kiln_backend *backend = lock(device);
    kiln_status status = wait_for_kernels(device, NULL, err); /* earlier work is not to be counted */
    if (!status) status = backend->replay(device->context, recording, err);
    if (!status) status = backend->finish(device->context, &nanoseconds, err);
    *seconds = (double)nanoseconds * 1e-9;
    return unlock(device, status, "running kernels", err);
}
