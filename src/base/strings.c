#include "base/strings.h"

#include <string.h>

static int ascii_lower(char c) { return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c; }

bool kiln_starts_with_any_case(const char *text, const char *prefix) {
    for (; *prefix; text++, prefix++)
        if (ascii_lower(*text) != ascii_lower(*prefix)) return false;
    return true;
}

bool kiln_equal_any_case(const char *a, const char *b) { return kiln_starts_with_any_case(a, b) && !a[strlen(b)]; }

bool kiln_ends_with_any_case(const char *text, const char *suffix) {
    return strlen(text) >= strlen(suffix) && kiln_starts_with_any_case(text + strlen(text) - strlen(suffix), suffix);
}

const char *kiln_find_last(const char *text, size_t length, char wanted) {
    while (length--)
        if (text[length] == wanted) return text + length;
    return NULL;
}

static int continuation_bytes(uint32_t c) { return (c >= 0x80) + (c >= 0x800) + (c >= 0x10000); }
static bool is_scalar_value(uint32_t c) { return c <= 0x10FFFF && (c < 0xD800 || c > 0xDFFF); }

uint32_t kiln_utf8_read(const char **text) {
    const uint8_t *bytes = (const uint8_t *)*text, first = *bytes;
    const int more = (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0);
    uint32_t code_point = more ? first & (0x3FU >> more) : first;
    for (int i = 1; i <= more; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        code_point = code_point << 6 | (bytes[i] & 0x3F);
    }
    if (!first || first >= 0xF8 || continuation_bytes(code_point) != more || !is_scalar_value(code_point)) return 0;
    *text += more + 1;
    return code_point;
}

char *kiln_utf8_write(uint32_t code_point, char *out) {
    if (!is_scalar_value(code_point)) return NULL;
    const int more = continuation_bytes(code_point);
    *out++ = (char)((more ? 0xFF80U >> more : 0) | code_point >> 6 * more);
    for (int i = more; i--;) *out++ = (char)(0x80 | (code_point >> 6 * i & 0x3F));
    return out;
}
