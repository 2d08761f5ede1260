/* libonnxruntime: ONNX Runtime's C API on kiln's. This declares ort_<name> for each slot that is implemented, and the
 * statuses that they return. */
#pragma once

#include "base/memory.h"
#include "types.h"

#include <stdlib.h>

#define SLOTS_VERSION ORT_NEWEST_VERSION

#define FUNCTION(result, name, ...) result ort_##name(__VA_ARGS__);
#define STATUS(name, ...) FUNCTION(OrtStatus *, name, __VA_ARGS__)
#define ACCEPTED(name)
#define REFUSED(name, reason)
#define NO_EFFECT(name)
#define NONE(result, name)
#include "slots.h"
#undef FUNCTION
#undef ACCEPTED
#undef REFUSED
#undef NO_EFFECT
#undef NONE

/* A status is NULL for success. */
#define ORT_TRY(call)                                                                                                  \
    do {                                                                                                               \
        OrtStatus *const tried = (call);                                                                               \
        if (tried) return tried;                                                                                       \
    } while (0)

OrtStatus *ort_format_status(OrtErrorCode code, const char *format, ...) KILN_PRINTF(2, 3);
OrtStatus *ort_memory_status(void);

/* Tells static analysis that a failure's status is never NULL. */
static inline OrtStatus *ort_failure(OrtStatus *status) {
    if (!status) __builtin_unreachable();
    return status;
}

#define ort_fail(...) ort_failure(ort_format_status(__VA_ARGS__))
static inline OrtStatus *ort_out_of_memory(void) { return ort_failure(ort_memory_status()); }
OrtStatus *ort_from_error(const kiln_error *err);

#define ort_invalid(...) ort_fail(ORT_INVALID_ARGUMENT, __VA_ARGS__)

static inline OrtStatus *ort_check(kiln_status status, const kiln_error *err) {
    return status ? ort_from_error(err) : NULL;
}

static inline OrtStatus *ort_check_allocated(bool allocated) { return allocated ? NULL : ort_out_of_memory(); }
