/* Errors that gain context on the way up, and logging. */
#pragma once

#include <errno.h>
#include <kiln/kiln.h>
#include <stdarg.h>
#include <string.h>

/* To GCC for Windows, "printf" means that of an old C library. */
#if defined(_WIN32) && !defined(__clang__)
#define KILN_PRINTF(format_index, first_argument) __attribute__((format(gnu_printf, format_index, first_argument)))
#else
#define KILN_PRINTF(format_index, first_argument) __attribute__((format(printf, format_index, first_argument)))
#endif

/* Returns a failed status from the calling function; for functions that have nothing to clean up. */
#define KILN_TRY(call)                                                                                                 \
    do {                                                                                                               \
        const kiln_status tried = (call);                                                                              \
        if (tried) return tried;                                                                                       \
    } while (0)

/* `err` may be NULL throughout. */
void kiln_error_set_v(kiln_error *err, kiln_status status, const char *format, va_list arguments) KILN_PRINTF(3, 0);
void kiln_error_set(kiln_error *err, kiln_status status, const char *format, ...) KILN_PRINTF(3, 4);
/* Puts "context: " before the message. */
void kiln_error_prefix(kiln_error *err, const char *format, ...) KILN_PRINTF(2, 3);

/* These yield `status`. They are macros so that static analysis sees that too. */
#define kiln_fail(err, status, ...) (kiln_error_set(err, status, __VA_ARGS__), (status))
#define kiln_error_wrap(err, status, ...) (kiln_error_prefix(err, __VA_ARGS__), (status))
#define kiln_out_of_memory(err) kiln_fail(err, KILN_OUT_OF_MEMORY, "out of memory")
#define kiln_system_error(err) kiln_fail(err, KILN_IO_ERROR, "%s", strerror(errno))

void kiln_log(const kiln_logger *logger, kiln_log_level level, const char *format, ...) KILN_PRINTF(3, 4);
