#include "tensor/text.h"

#include <locale.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wctype.h>

/* The "C" locale is built in, so making it allocates nothing that could fail. */
static locale_t enter_c_locale(void) { return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0)); }
static void leave_c_locale(locale_t previous) { freelocale(uselocale(previous)); }

static void print_float(char *text, double value, bool single) {
    const locale_t previous = enter_c_locale();
    /* Starting at 6 digits keeps round numbers such as 1000 out of scientific notation. */
    for (int digits = 6; digits <= 17; digits++) {
        snprintf(text, KILN_NUMBER_TEXT_SIZE, "%.*g", digits, value);
        if ((single ? strtof(text, NULL) : strtod(text, NULL)) == value) break;
    }
    leave_c_locale(previous);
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
    const locale_t previous = enter_c_locale();
    kiln_store_double(data, type, index, strtod(text, &end));
    leave_c_locale(previous);
    return consumed(text, end);
}

/* Making it reads a file, so it is kept. */
static locale_t unicode_locale(void) {
    static _Atomic(locale_t) kept;
    locale_t found = atomic_load(&kept);
    if (found) return found;
    const locale_t made = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (!made || atomic_compare_exchange_strong(&kept, &found, made)) return made;
    freelocale(made);
    return found;
}

static int bytes_after_first(uint32_t letter) { return (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000); }

/* Reads a letter beyond ASCII. Gives 0 if it is not UTF-8. */
static uint32_t read_letter(const char **text) {
    const uint8_t first = (uint8_t) * (*text)++;
    const int more = (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0);
    uint32_t letter = first & (0x7F >> (more + 1));
    for (int i = 0; i < more; i++) {
        if ((**text & 0xC0) != 0x80) return 0;
        letter = letter << 6 | (*(*text)++ & 0x3F);
    }
    const bool valid = more && first < 0xF8 && bytes_after_first(letter) == more;
    return valid && letter <= 0x10FFFF && (letter < 0xD800 || letter > 0xDFFF) ? letter : 0;
}

static char *write_letter(uint32_t letter, char *next) {
    const int more = bytes_after_first(letter);
    *next++ = (char)((more ? 0xFF80U >> more : 0) | letter >> 6 * more);
    for (int i = more; i--;) *next++ = (char)(0x80 | (letter >> 6 * i & 0x3F));
    return next;
}

bool kiln_change_case(const char *text, bool upper, char *changed) {
    const char first = upper ? 'a' : 'A';
    for (;;) {
        for (; *text && !(*text & 0x80); text++)
            *changed++ = (char)(*text >= first && *text < first + 26 ? *text ^ 32 : *text);
        *changed = 0;
        if (!*text) return true;
        const locale_t unicode = unicode_locale();
        const uint32_t letter = read_letter(&text);
        if (!unicode || !letter) return false;
        changed = write_letter(upper ? towupper_l(letter, unicode) : towlower_l(letter, unicode), changed);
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
