#include "pairs.h"

#include "os/path.h"

OrtStatus *ort_set_text(char **field, const char *text) {
    char *copy = text ? strdup(text) : NULL;
    if (text && !copy) return ort_out_of_memory();
    free(*field);
    *field = copy;
    return NULL;
}

OrtStatus *ort_set_path(char **field, const ORTCHAR_T *path) {
    char *text = path ? kiln_path_from_system(path) : strdup("");
    if (!text) return ort_out_of_memory();
    free(*field);
    *field = text;
    return NULL;
}

/* The number of entries, if the key is not among them. */
static size_t position(const OrtKeyValuePairs *pairs, const char *key) {
    size_t i = 0;
    while (i < pairs->keys.count && (!key || strcmp(pairs->keys.items[i], key) != 0)) i++;
    return i;
}

OrtStatus *ort_pairs_set(OrtKeyValuePairs *pairs, const char *key, const char *value) {
    if (!key || !*key || !value) return ort_invalid("an entry needs a key that is not empty, and a value");
    const size_t i = position(pairs, key);
    if (i < pairs->keys.count) return ort_set_text(&pairs->values.items[i], value);
    char *own_key = strdup(key), *own_value = strdup(value);
    if (own_key && own_value && KILN_APPEND(pairs->keys, own_key) && KILN_APPEND(pairs->values, own_value)) return NULL;
    pairs->keys.count = i;
    free(own_key);
    free(own_value);
    return ort_out_of_memory();
}

OrtStatus *ort_pairs_set_all(OrtKeyValuePairs *pairs, const OrtKeyValuePairs *from) {
    for (size_t i = 0; i < from->keys.count; i++)
        ORT_TRY(ort_pairs_set(pairs, from->keys.items[i], from->values.items[i]));
    return NULL;
}

const char *ort_GetKeyValue(const OrtKeyValuePairs *pairs, const char *key) {
    const size_t i = position(pairs, key);
    return i < pairs->keys.count ? pairs->values.items[i] : NULL;
}

bool ort_pairs_have(const OrtKeyValuePairs *pairs, const char *key, const char *value) {
    const char *found = ort_GetKeyValue(pairs, key);
    return found && !strcmp(found, value);
}

void ort_pairs_free(OrtKeyValuePairs *pairs) {
    for (size_t i = 0; i < pairs->keys.count; i++) {
        free(pairs->keys.items[i]);
        free(pairs->values.items[i]);
    }
    free(pairs->keys.items);
    free(pairs->values.items);
}

void ort_CreateKeyValuePairs(OrtKeyValuePairs **out) { *out = calloc(1, sizeof **out); }

void ort_AddKeyValuePair(OrtKeyValuePairs *pairs, const char *key, const char *value) {
    ort_ReleaseStatus(ort_pairs_set(pairs, key, value));
}

void ort_GetKeyValuePairs(const OrtKeyValuePairs *pairs, const char *const **keys, const char *const **values,
                          size_t *count) {
    *keys = (const char *const *)pairs->keys.items;
    *values = (const char *const *)pairs->values.items;
    *count = pairs->keys.count;
}

void ort_RemoveKeyValuePair(OrtKeyValuePairs *pairs, const char *key) {
    const size_t i = position(pairs, key);
    if (i == pairs->keys.count) return;
    free(pairs->keys.items[i]);
    free(pairs->values.items[i]);
    const size_t left = pairs->values.count = --pairs->keys.count;
    memmove(&pairs->keys.items[i], &pairs->keys.items[i + 1], (left - i) * sizeof(char *));
    memmove(&pairs->values.items[i], &pairs->values.items[i + 1], (left - i) * sizeof(char *));
}

void ort_ReleaseKeyValuePairs(OrtKeyValuePairs *pairs) {
    if (pairs) ort_pairs_free(pairs);
    free(pairs);
}
