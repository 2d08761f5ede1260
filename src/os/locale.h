/* Numbers as text and the case of letters, whatever locale the program has set. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* strtod() and "%.*g" as in the "C" locale. */
double kiln_parse_double(const char *text, char **end);
void kiln_print_double(char *text, size_t size, int digits, double value);

/* Unicode's simple case mappings. They give 0 if the system lacks its tables. */
uint32_t kiln_upper_case(uint32_t code_point);
uint32_t kiln_lower_case(uint32_t code_point);
