#include "os/windows/libc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *memmem(const void *bytes, size_t size, const void *wanted, size_t wanted_size) {
    for (size_t at = 0; wanted_size <= size && at <= size - wanted_size; at++)
        if (!memcmp((const char *)bytes + at, wanted, wanted_size)) return (char *)bytes + at;
    return NULL;
}

char *stpcpy(char *to, const char *from) {
    const size_t length = strlen(from);
    return (char *)memcpy(to, from, length + 1) + length;
}

char *strndup(const char *text, size_t most) {
    const size_t length = strnlen(text, most);
    char *copy = calloc(length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

int vasprintf(char **text, const char *format, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    const int length = vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    *text = length < 0 ? NULL : malloc((size_t)length + 1);
    return *text ? vsnprintf(*text, (size_t)length + 1, format, arguments) : -1;
}
