#include "tensor/text.h"

#include "base/strings.h"
#include "os/locale.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_float(char *text, double value, bool single) {
    /* Starting at 6 digits keeps round numbers such as 1000 out of scientific notation. */
    for (int digits = 6; digits <= 17; digits++) {
        kiln_print_double(text, KILN_NUMBER_TEXT_SIZE, digits, value);
        const double parsed = kiln_parse_double(text, NULL);
        if ((single ? (float)parsed : parsed) == value) break;
    }
}

static void print_integer(char *text, uint64_t size, bool negative) {
    char digits[KILN_NUMBER_TEXT_SIZE], *first = digits + sizeof digits;
    do *--first = (char)('0' + size % 10);
    while (size /= 10);
    if (negative) *text++ = '-';
    while (first < digits + sizeof digits) *text++ = *first++;
    *text = 0;
}

void kiln_print_number(char text[KILN_NUMBER_TEXT_SIZE], const void *data, kiln_type type, int64_t index) {
    const double value = kiln_load_double(data, type, index);
    if (!isfinite(value))
        snprintf(text, KILN_NUMBER_TEXT_SIZE, "%s", isnan(value) ? "NaN" : value < 0 ? "-INF" : "INF");
    else if (kiln_type_is_float(type))
        print_float(text, value, type != KILN_F64);
    else
        print_integer(text, (uint64_t)kiln_load_int(data, type, index) * (value < 0 ? UINT64_MAX : 1), value < 0);
}

static bool consumed(const char *text, const char *end) { return end != text && !end[strspn(end, " \t\r\n")]; }

bool kiln_parse_number(const char *text, void *data, kiln_type type, int64_t index) {
    char *end;
    if (kiln_type_is_integer(type)) {
        kiln_store_int(data, type, index, (int64_t)strtoull(text, &end, 10)); /* a negative number wraps back */
        if (consumed(text, end)) return true;
    }
    kiln_store_double(data, type, index, kiln_parse_double(text, &end));
    return consumed(text, end);
}

bool kiln_change_case(const char *text, bool upper, char *changed) {
    const char first = upper ? 'a' : 'A';
    for (;;) {
        for (; *text && !(*text & 0x80); text++)
            *changed++ = (char)(*text >= first && *text < first + 26 ? *text ^ 32 : *text);
        *changed = 0;
        if (!*text) return true;
        uint32_t letter = kiln_utf8_read(&text);
        letter = upper ? kiln_upper_case(letter) : kiln_lower_case(letter);
        if (!letter) return false;
        changed = kiln_utf8_write(letter, changed);
    }
}

static bool is_space(char c) { return (uint8_t)c <= ' ' && (c == ' ' || (c >= '\t' && c <= '\r')); }

static void append_piece(char **next, const char *text, size_t length) {
    ((char *)memcpy(*next, text, length))[length] = 0;
    *next += length + 1;
}

static int64_t split_at_spaces(const char *text, int64_t most, char **next) {
    for (int64_t count = 0;; count++) {
        while (is_space(*text)) text++;
        if (!*text) return count;
        if (count == most) {
            size_t length = strlen(text);
            while (is_space(text[length - 1])) length--;
            append_piece(next, text, length);
            return count + 1;
        }
        char *to = *next;
        while (*text && !is_space(*text)) *to++ = *text++;
        *to = 0;
        *next = to + 1;
    }
}

int64_t kiln_split_text(const char *text, const char *delimiter, int64_t most, char **next) {
    if (!*delimiter) return split_at_spaces(text, most, next);
    if (!*text) return 0;
    const size_t gap = strlen(delimiter);
    int64_t count = 0;
    for (const char *end; count != most && (end = strstr(text, delimiter)); text = end + gap, count++)
        append_piece(next, text, (size_t)(end - text));
    append_piece(next, text, strlen(text));
    return count + 1;
}
