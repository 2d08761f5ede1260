#include "os/locale.h"

#include "os/thread.h"
#include "os/windows/native.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>

static _locale_t kept;
static void make_c_locale(void) { kept = _create_locale(LC_ALL, "C"); }

static _locale_t c_locale(void) {
    static kiln_once once;
    kiln_call_once(&once, make_c_locale);
    return kept;
}

double kiln_parse_double(const char *text, char **end) { return _strtod_l(text, end, c_locale()); }

static void print(char *text, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    __stdio_common_vsprintf(_CRT_INTERNAL_PRINTF_STANDARD_SNPRINTF_BEHAVIOR, text, size, format, c_locale(), arguments);
    va_end(arguments);
}

void kiln_print_double(char *text, size_t size, int digits, double value) {
    if (isnan(value)) /* which would come out as "-nan(ind)" */
        print(text, size, signbit(value) ? "-nan" : "nan");
    else
        print(text, size, "%.*g", digits, value);
}

static uint32_t map_case(uint32_t code_point, DWORD mapping) {
    const uint32_t beyond = code_point - 0x10000;
    const int count = code_point > 0xFFFF ? 2 : 1;
    const wchar_t given[] = {(wchar_t)(count == 2 ? 0xD800 + (beyond >> 10) : code_point), 0xDC00 + (beyond & 0x3FF)};
    wchar_t mapped[2];
    if (LCMapStringEx(LOCALE_NAME_INVARIANT, mapping, given, count, mapped, 2, NULL, NULL, 0) != count) return 0;
    return count == 2 ? 0x10000 + ((mapped[0] & 0x3FFU) << 10 | (mapped[1] & 0x3FFU)) : mapped[0];
}

uint32_t kiln_upper_case(uint32_t code_point) { return map_case(code_point, LCMAP_UPPERCASE); }
uint32_t kiln_lower_case(uint32_t code_point) { return map_case(code_point, LCMAP_LOWERCASE); }
