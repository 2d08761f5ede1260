#include "os/locale.h"

#include <locale.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <wctype.h>

/* The "C" locale is built in, so making it allocates nothing that could fail. */
static locale_t enter_c_locale(void) { return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0)); }
static void leave_c_locale(locale_t previous) { freelocale(uselocale(previous)); }

double kiln_parse_double(const char *text, char **end) {
    const locale_t previous = enter_c_locale();
    const double value = strtod(text, end);
    leave_c_locale(previous);
    return value;
}

void kiln_print_double(char *text, size_t size, int digits, double value) {
    const locale_t previous = enter_c_locale();
    snprintf(text, size, "%.*g", digits, value);
    leave_c_locale(previous);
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

uint32_t kiln_upper_case(uint32_t code_point) {
    const locale_t unicode = unicode_locale();
    return unicode ? towupper_l(code_point, unicode) : 0;
}

uint32_t kiln_lower_case(uint32_t code_point) {
    const locale_t unicode = unicode_locale();
    return unicode ? towlower_l(code_point, unicode) : 0;
}
