/* Comparing, searching and decoding strings, with no regard to the locale. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* These ignore the case of ASCII letters. */
bool kiln_equal_any_case(const char *a, const char *b);
bool kiln_starts_with_any_case(const char *text, const char *prefix);
bool kiln_ends_with_any_case(const char *text, const char *suffix);

/* The last `wanted` among the first `length` bytes, or NULL. */
const char *kiln_find_last(const char *text, size_t length, char wanted);

/* Reads one code point and steps past it. Gives 0 at the end of the text, or where it is not UTF-8. */
uint32_t kiln_utf8_read(const char **text);
/* Writes up to four bytes, and gives the place after them; NULL for a number that is no Unicode scalar value. */
char *kiln_utf8_write(uint32_t code_point, char *out);
