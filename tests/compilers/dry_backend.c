#include "compilers/dry_backend.h"

#include "base/error.h"
#include "device/registry.h"

#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters): most of a back end's duties are left undone */

static const kiln_capabilities *imitated;
static kiln_launch *last_launches;
static size_t last_count;
static char handle; /* stands for every context and recording */

static kiln_status open_context(int index, kiln_capabilities *capabilities, kiln_context **out, kiln_error *err) {
    *capabilities = *imitated;
    capabilities->features &= ~(uint32_t)KILN_FEATURE_SPILL_REPORTS; /* so the estimates alone decide */
    capabilities->features &= ~(uint32_t)(KILN_FEATURE_UPDATES | KILN_FEATURE_CUDA_INTEROP);
    *out = (kiln_context *)&handle;
    return KILN_OK;
}

static void close_context(kiln_context *context) {
    free(last_launches);
    last_launches = NULL;
}

/* A large buffer takes no memory until it is written. */
static kiln_status create_buffer(kiln_context *context, size_t bytes, kiln_placement where, kiln_buffer **out,
                                 kiln_error *err) {
    *out = calloc(bytes + 1, 1);
    return *out ? KILN_OK : kiln_out_of_memory(err);
}

static void destroy_buffer(kiln_context *context, kiln_buffer *buffer) { free(buffer); }

static kiln_status map(kiln_context *context, kiln_range range, kiln_access access, void **host, kiln_error *err) {
    *host = (char *)range.buffer + range.offset;
    return KILN_OK;
}

static kiln_status unmap(kiln_context *context, kiln_range range, kiln_access access, void *host, kiln_error *err) {
    return KILN_OK;
}
static kiln_status copy(kiln_context *context, kiln_range from, kiln_range to, kiln_error *err) { return KILN_OK; }

static kiln_status compile(kiln_context *context, const char *source, const kiln_kernel_layout *layout,
                           kiln_bytes *binary, kiln_error *err) {
    *binary = (kiln_bytes){strdup(source), strlen(source) + 1};
    return binary->data ? KILN_OK : kiln_out_of_memory(err);
}

static kiln_status load_kernel(kiln_context *context, const void *binary, size_t size, const kiln_kernel_layout *layout,
                               kiln_kernel **out, kiln_error *err) {
    *out = (kiln_kernel *)strdup(binary);
    return *out ? KILN_OK : kiln_out_of_memory(err);
}

static void destroy_kernel(kiln_context *context, kiln_kernel *kernel) { free(kernel); }

static kiln_status record(kiln_context *context, const kiln_launch *launches, size_t count, kiln_recording **out,
                          kiln_error *err) {
    free(last_launches);
    last_launches = calloc(count + 1, sizeof *launches);
    if (!last_launches) return kiln_out_of_memory(err);
    memcpy(last_launches, launches, count * sizeof *launches);
    last_count = count;
    *out = (kiln_recording *)&handle;
    return KILN_OK;
}

static void destroy_recording(kiln_context *context, kiln_recording *recording) {}
static kiln_status replay(kiln_context *context, kiln_recording *recording, kiln_error *err) { return KILN_OK; }

static kiln_status finish(kiln_context *context, uint64_t *nanoseconds, kiln_error *err) {
    if (nanoseconds) *nanoseconds = 1;
    return KILN_OK;
}
/* NOLINTEND(misc-unused-parameters) */

kiln_status test_open_dry_device(const kiln_capabilities *capabilities, kiln_device **out, kiln_error *err) {
    static const kiln_backend backend = {.abi = KILN_BACKEND_ABI,
                                         .open = open_context,
                                         .close = close_context,
                                         .buffer_create = create_buffer,
                                         .buffer_destroy = destroy_buffer,
                                         .map = map,
                                         .unmap = unmap,
                                         .copy = copy,
                                         .compile = compile,
                                         .kernel_load = load_kernel,
                                         .kernel_destroy = destroy_kernel,
                                         .record = record,
                                         .recording_destroy = destroy_recording,
                                         .replay = replay,
                                         .finish = finish};
    imitated = capabilities;
    return kiln_device_open_at(&(kiln_device_address){.backend = &backend, .backend_name = "dry"}, out, err);
}

const kiln_launch *test_last_launches(size_t *count) {
    *count = last_count;
    return last_launches;
}
