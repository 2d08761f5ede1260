/* Numbers as text and back, whatever the program's locale. */
#pragma once

#include "tensor/type.h"

#define KILN_NUMBER_TEXT_SIZE 32

/* Element `index`, in the fewest digits that read back as the same value. */
void kiln_print_number(char text[KILN_NUMBER_TEXT_SIZE], const void *data, kiln_type type, int64_t index);
/* Stores element `index`. False if the text, apart from spaces around it, is not a number. */
bool kiln_parse_number(const char *text, void *data, kiln_type type, int64_t index);
