/* The functions of POSIX's C library that kiln uses and Windows' lacks. The build includes this ahead of every file. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

void *memmem(const void *bytes, size_t size, const void *wanted, size_t wanted_size);
char *stpcpy(char *to, const char *from);
char *strndup(const char *text, size_t most);
int vasprintf(char **text, const char *format, va_list arguments);
