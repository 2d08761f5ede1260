/* From what the user typed to addresses and names. */
#include "pull/internal.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_web(const char *text) {
    return kiln_starts_with_any_case(text, "https://") || kiln_starts_with_any_case(text, "http://");
}

static const kiln_known_model *find_known(const char *name) {
    const kiln_known_model *known;
    for (size_t i = 0; (known = kiln_pull_known(i)); i++)
        if (!strcmp(known->name, name)) break;
    return known;
}

bool kiln_pull_is_source(const char *text) {
    kiln_file_info file;
    return text && (is_web(text) || kiln_starts_with_any_case(text, "hf://") || find_known(text)) &&
           !kiln_link_info(text, &file);
}

kiln_status pull_safe_name(const char *text, size_t length, kiln_path *out, kiln_error *err) {
    if (length >= sizeof out->text) return kiln_fail(err, KILN_INVALID_FILE, "a file's name is too long");
    for (size_t i = 0; i < length; i++)
        if (iscntrl((unsigned char)text[i]))
            return kiln_fail(err, KILN_INVALID_FILE, "a file's name has a control character");
    size_t used = 0;
    bool leaves = length && *text == '/';
    for (size_t start = 0, end = 0; start < length; start = ++end) {
        while (end < length && text[end] != '/') end++;
        const size_t size = end - start;
        leaves |= size == 2 && !memcmp(text + start, "..", 2);
        if (!size || (size == 1 && text[start] == '.')) continue;
        leaves |= !kiln_is_plain_name(text + start, size);
        if (used) out->text[used++] = '/';
        memcpy(out->text + used, text + start, size);
        used += size;
    }
    out->text[used] = 0;
    if (used && !leaves) return KILN_OK;
    return kiln_fail(err, KILN_INVALID_FILE, "\"%.*s\" is not a file within the model's folder", (int)length, text);
}

/* Percent-encodes all but the unreserved characters and those of `keep`. */
static kiln_status escape(const char *text, size_t length, const char *keep, kiln_path *out, kiln_error *err) {
    size_t used = 0;
    for (size_t i = 0; i < length; i++) {
        if (used + 4 > sizeof out->text) return kiln_fail(err, KILN_INVALID_ARGUMENT, "an address is too long");
        const unsigned char c = text[i];
        const bool plain = c < 128 && (isalnum(c) || strchr("-._~", c) || strchr(keep, c));
        used += (size_t)snprintf(out->text + used, 4, plain ? "%c" : "%%%02X", c);
    }
    out->text[used] = 0;
    return KILN_OK;
}

/* Gives the length. */
static size_t unescape(const char *text, const char *end, char *out) {
    size_t used = 0;
    for (; text < end; text++) {
        out[used++] = *text;
        if (*text != '%' || !isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2])) continue;
        out[used - 1] = (char)strtol((char[]){text[1], text[2], 0}, NULL, 16);
        text += 2;
    }
    return used;
}

kiln_status pull_source_address(const pull_source *source, const char *name, kiln_path *out, kiln_error *err) {
    if (!strcmp(name, source->name.text)) return pull_format(out, err, "%s", source->address.text);
    kiln_path escaped;
    KILN_TRY(escape(name, strlen(name), "/", &escaped, err));
    return pull_format(out, err, "%s%s%s", source->base.text, escaped.text, source->query.text);
}

/* It ends with a slash, so that no other host's address begins with it. */
static kiln_status hub_address(kiln_path *out, kiln_error *err) {
    const char *hub = kiln_setting("HF_ENDPOINT");
    if (!hub) hub = "https://huggingface.co";
    return pull_format(out, err, "%s%s", hub, hub[strlen(hub) - 1] == '/' ? "" : "/");
}

static kiln_status expand_hub(const char *path, const char *hub, kiln_path *out, kiln_error *err) {
    const char *owner_end = strchr(path, '/');
    const char *file = owner_end ? strchr(owner_end + 1, '/') : NULL;
    if (!file || owner_end == path || file == owner_end + 1)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the form is hf://OWNER/REPOSITORY[@REVISION]/FILE");
    if (!is_web(hub)) return kiln_fail(err, KILN_INVALID_ARGUMENT, "HF_ENDPOINT must begin with https://");
    const char *at = memchr(owner_end, '@', (size_t)(file - owner_end));
    kiln_path repository, revision = {"main"}, rest;
    KILN_TRY(escape(path, (size_t)((at ? at : file) - path), "/", &repository, err));
    if (at) KILN_TRY(escape(at + 1, (size_t)(file - at - 1), "%", &revision, err));
    KILN_TRY(escape(file, strlen(file), "/", &rest, err));
    return pull_format(out, err, "%s%s/resolve/%s%s", hub, repository.text, revision.text, rest.text);
}

static kiln_status split_address(pull_source *source, kiln_error *err) {
    const char *address = source->address.text, *host = strstr(address, "//") + 2;
    const char *end = host + strcspn(host, "?"), *slash = kiln_find_last(host, (size_t)(end - host), '/');
    if (!slash || slash + 1 == end) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the address names no file");
    KILN_TRY(pull_format(&source->base, err, "%.*s", (int)(slash + 1 - address), address));
    KILN_TRY(pull_format(&source->query, err, "%s", end));
    kiln_path path;
    const size_t length = unescape(slash, end, path.text);
    const char *name = kiln_find_last(path.text, length, '/') + 1; /* object stores escape their slashes */
    return pull_safe_name(name, (size_t)(path.text + length - name), &source->name, err);
}

/* A model from the hub has the same key whichever mirror gave it, and a well-known one's depends on its pins. */
static void make_key(pull_source *source, const char *identity) {
    const pull_digest digest = pull_hash_text(identity);
    const char *label = source->known ? source->known->name : source->name.text + strspn(source->name.text, ".");
    int length = 0;
    while (length < 64 && label[length] && label[length] != '.' && !(label[length] & 0x80)) length++;
    snprintf(source->key, sizeof source->key, "%.*s-%.24s", length ? length : 5, length ? label : "model", digest.text);
}

kiln_status pull_source_parse(const char *text, pull_source *out, kiln_error *err) {
    kiln_path hub, pins;
    KILN_TRY(hub_address(&hub, err));
    out->known = find_known(text);
    if (out->known) text = out->known->address;
    if (kiln_starts_with_any_case(text, "hf://")) {
        KILN_TRY(expand_hub(text + strlen("hf://"), hub.text, &out->address, err));
    } else if (is_web(text)) {
        KILN_TRY(escape(text, strcspn(text, "#"), "%/:?[]@!$&'()*+,;=", &out->address, err));
    } else {
        return kiln_fail(err, KILN_INVALID_ARGUMENT,
                         "it is neither an https:// or hf:// address nor a name that `kiln pull --list` shows");
    }
    KILN_TRY(split_address(out, err));
    out->on_hub = is_web(hub.text) && kiln_starts_with_any_case(out->address.text, hub.text);
    if (out->known) KILN_TRY(pull_format(&pins, err, "%s %s", text, out->known->sha256));
    make_key(out, out->known ? pins.text : text);
    return KILN_OK;
}
