#include "upscale/metadata/xmp.h"

#include <stdlib.h>

static const char SPACE[] = " \t\r\n";

/* Offsets in the packet. */
typedef struct property {
    size_t begin, value, value_end, end;
} property;

/* `rest` follows the name. */
static bool match_attribute(const char *packet, const char *rest, property *p) {
    rest += strspn(rest, SPACE);
    if (*rest != '=') return false;
    rest += 1 + strspn(rest + 1, SPACE);
    const char *quote = *rest == '"' || *rest == '\'' ? strchr(rest + 1, *rest) : NULL;
    if (!quote) return false;
    p->value = (size_t)(rest + 1 - packet);
    p->value_end = (size_t)(quote - packet);
    p->end = p->value_end + 1;
    return true;
}

static bool match_element(const char *packet, const char *rest, const char *name, property *p) {
    char closing[64];
    snprintf(closing, sizeof closing, "</%s>", name);
    const char *bracket = strchr(rest, '>'), *end = bracket && bracket[-1] != '/' ? strstr(bracket, closing) : NULL;
    if (!end) return false;
    p->value = (size_t)(bracket + 1 - packet);
    p->value_end = (size_t)(end - packet);
    p->end = p->value_end + strlen(closing);
    return true;
}

/* The first occurrence from `from` on. A malformed one ends the search. */
static bool find(const char *packet, size_t from, const char *name, property *p) {
    for (const char *at = packet ? packet + from : NULL; at && (at = strstr(at, name)); at++) {
        const char *rest = at + strlen(name);
        if (at == packet || !*rest) continue;
        p->begin = (size_t)(at - 1 - packet);
        if (at[-1] == '<' && (*rest == '>' || strchr(SPACE, *rest))) return match_element(packet, rest, name, p);
        if (strchr(SPACE, at[-1]) && rest[strspn(rest, SPACE)] == '=') return match_attribute(packet, rest, p);
    }
    return false;
}

long up_xmp_number(const char *packet, const char *name) {
    property p;
    return find(packet, 0, name, &p) ? strtol(packet + p.value, NULL, 10) : 0;
}

bool up_xmp_replace(char **packet, const char *name, const char *value) {
    kiln_text edited = {0};
    size_t copied = 0;
    for (property p = {0}; find(*packet, p.end, name, &p); copied = p.value_end)
        kiln_text_append(&edited, "%.*s%s", (int)(p.value - copied), *packet + copied, value);
    if (!copied) return true;
    kiln_text_append(&edited, "%s", *packet + copied);
    free(*packet);
    *packet = edited.data;
    return !edited.failed;
}

void up_xmp_remove(char *packet, const char *name) {
    size_t kept = 0, copied = 0;
    for (property p; find(packet, copied, name, &p) && p.begin >= copied; copied = p.end) {
        memmove(packet + kept, packet + copied, p.begin - copied);
        kept += p.begin - copied;
    }
    if (copied) memmove(packet + kept, packet + copied, strlen(packet + copied) + 1);
}
