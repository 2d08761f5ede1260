#include "base/error.h"

#include <stdio.h>
#include <string.h>

void kiln_error_set_v(kiln_error *err, kiln_status status, const char *format, va_list arguments) {
    if (!err) return;
    char message[sizeof err->message]; /* the arguments may include the present message */
    vsnprintf(message, sizeof message, format, arguments);
    err->status = status;
    memcpy(err->message, message, strlen(message) + 1);
}

void kiln_error_set(kiln_error *err, kiln_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_error_set_v(err, status, format, arguments);
    va_end(arguments);
}

void kiln_error_prefix(kiln_error *err, const char *format, ...) {
    if (!err) return;
    char context[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    kiln_error_set(err, err->status, "%s: %s", context, err->message);
}

void kiln_log(const kiln_logger *logger, kiln_log_level level, const char *format, ...) {
    if (!logger || !logger->write || level > logger->level) return;
    char message[sizeof(kiln_error)];
    const size_t prefix = logger->name ? (size_t)snprintf(message, sizeof message, "%.200s: ", logger->name) : 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + prefix, sizeof message - prefix, format, arguments);
    va_end(arguments);
    logger->write(logger->user, level, message);
}
