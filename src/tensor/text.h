/* Text, and numbers as text and back, whatever the program's locale. */
#pragma once

#include "tensor/type.h"

#define KILN_NUMBER_TEXT_SIZE 32

/* Element `index`, in the fewest digits that read back as the same value. */
void kiln_print_number(char text[KILN_NUMBER_TEXT_SIZE], const void *data, kiln_type type, int64_t index);
/* Stores element `index`. False if the text, apart from spaces around it, is not a number. */
bool kiln_parse_number(const char *text, void *data, kiln_type type, int64_t index);

/* Writes UTF-8 text in upper or lower case, which takes at most twice as many bytes. False if it is not UTF-8, or the
 * system has no tables for that. */
bool kiln_change_case(const char *text, bool upper, char *changed);

/* Writes the pieces between at most `most` delimiters one after another from `*next` on, and counts them. They take no
 * more bytes than the text. An empty delimiter stands for any run of spaces, and those at the ends are dropped. */
int64_t kiln_split_text(const char *text, const char *delimiter, int64_t most, char **next);
