#include "base/signature.h"

#include "base/math.h"
#include "base/strings.h"

#include <string.h>

bool kiln_has_signature(const uint8_t *bytes, size_t size, size_t offset, const char *text) {
    return size >= offset + strlen(text) && kiln_starts_with_any_case((const char *)bytes + offset, text);
}

const char *kiln_describe_placeholder(const uint8_t *bytes, size_t size) {
    static const char *const tags[] = {"<!doctype", "<html", "<?xml",  "<head",  "<body", "<script",
                                       "<meta",     "<!-- ", "<title", "<error", "<h1>"};
    if (!size) return "empty";
    if (kiln_has_signature(bytes, size, 0, "version https://git-lfs"))
        return "a Git LFS pointer, which stands for the real file; `git lfs pull` fetches that";
    if (kiln_has_signature(bytes, size, 0, "/annex/objects/"))
        return "a git-annex pointer, which stands for the real file";
    size_t start = kiln_has_signature(bytes, size, 0, "\xef\xbb\xbf") ? 3 : 0;
    while (start < size && bytes[start] && strchr(" \t\r\n", bytes[start])) start++;
    for (size_t i = 0; i < KILN_COUNT(tags); i++)
        if (kiln_has_signature(bytes, size, start, tags[i]))
            return "a web page (HTML or XML), as a failed download leaves; fetch the raw file";
    return NULL;
}
