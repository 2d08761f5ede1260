#include "base/error.h"

#include <stdio.h>
#include <string.h>

void kiln_error_set_v(kiln_error *err, kiln_status status, const char *format, va_list arguments) {
    if (!err) return;
    err->status = status;
    vsnprintf(err->message, sizeof err->message, format, arguments);
}

void kiln_error_set(kiln_error *err, kiln_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_error_set_v(err, status, format, arguments);
    va_end(arguments);
}

void kiln_error_prefix(kiln_error *err, const char *format, ...) {
    if (!err) return;
    char context[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    const kiln_error cause = *err;
    kiln_error_set(err, cause.status, "%s: %s", context, cause.message);
}

void kiln_log(const kiln_logger *logger, kiln_log_level level, const char *format, ...) {
    if (!logger || !logger->write || level > logger->level) return;
    char message[2048];
    const size_t prefix = logger->name ? (size_t)snprintf(message, sizeof message, "%.200s: ", logger->name) : 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + prefix, sizeof message - prefix, format, arguments);
    va_end(arguments);
    logger->write(logger->user, level, message);
}

const char *kiln_version(void) { return KILN_VERSION; }
