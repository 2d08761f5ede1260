/* Regular expressions, by PCRE2, whose syntax takes in RE2's. Only there if KILN_HAS_REGEX is defined. */
#pragma once

#include "base/error.h"

/* Whether each UTF-8 string matches from its start to its end. */
kiln_status kiln_regex_match_all(const char *pattern, const char *const *strings, int64_t count, uint8_t *matches,
                                 kiln_error *err);
