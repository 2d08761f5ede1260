/* OrtStatus. */
#include "api.h"

struct OrtStatus {
    OrtErrorCode code;
    const char *message; /* it follows the struct */
};

static OrtStatus out_of_memory = {ORT_FAIL, "out of memory"};

OrtStatus *ort_memory_status(void) { return &out_of_memory; }

OrtStatus *ort_CreateStatus(OrtErrorCode code, const char *message) {
    if (!message) message = "";
    const size_t size = strlen(message) + 1;
    OrtStatus *status = malloc(sizeof *status + size);
    if (!status) return &out_of_memory;
    *status = (OrtStatus){code, memcpy(status + 1, message, size)};
    return status;
}

OrtErrorCode ort_GetErrorCode(const OrtStatus *status) { return status ? status->code : ORT_OK; }
const char *ort_GetErrorMessage(const OrtStatus *status) { return status ? status->message : ""; }

void ort_ReleaseStatus(OrtStatus *status) {
    if (status != &out_of_memory) free(status);
}

OrtStatus *ort_format_status(OrtErrorCode code, const char *format, ...) {
    kiln_error err;
    va_list arguments;
    va_start(arguments, format);
    kiln_error_set_v(&err, KILN_INVALID_ARGUMENT, format, arguments);
    va_end(arguments);
    return ort_CreateStatus(code, err.message);
}

static OrtErrorCode code_for(kiln_status status) {
    switch (status) {
    case KILN_INVALID_ARGUMENT: return ORT_INVALID_ARGUMENT;
    case KILN_INVALID_FILE: return ORT_INVALID_PROTOBUF;
    case KILN_UNSUPPORTED: return ORT_NOT_IMPLEMENTED;
    case KILN_IO_ERROR: return ORT_NO_SUCHFILE;
    case KILN_DEVICE_ERROR: return ORT_EP_FAIL;
    default: return ORT_FAIL;
    }
}

OrtStatus *ort_from_error(const kiln_error *err) { return ort_CreateStatus(code_for(err->status), err->message); }
