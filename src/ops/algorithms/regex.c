#include "ops/algorithms/regex.h"

#ifdef KILN_HAS_REGEX
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

static kiln_status regex_error(const char *pattern, int code, kiln_error *err) {
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "pattern \"%.200s\": %s", pattern, (const char *)reason);
}

kiln_status kiln_regex_match_all(const char *pattern, const char *const *strings, int64_t count, uint8_t *matches,
                                 kiln_error *err) {
    const uint32_t options =
        PCRE2_UTF | PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_CAPTURE;
    int code;
    size_t offset;
    pcre2_code *regex = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
    if (!regex) return regex_error(pattern, code, err);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    kiln_status status = match ? KILN_OK : kiln_out_of_memory(err);
    for (int64_t i = 0; i < count && !status; i++) {
        code = pcre2_match(regex, (PCRE2_SPTR)strings[i], PCRE2_ZERO_TERMINATED, 0, 0, match, NULL);
        matches[i] = code >= 0;
        if (code < PCRE2_ERROR_NOMATCH) status = regex_error(pattern, code, err);
    }
    pcre2_match_data_free(match);
    pcre2_code_free(regex);
    return status;
}
#endif
