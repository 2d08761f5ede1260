/* OrtKeyValuePairs: strings by key, in the order in which they were added. */
#pragma once

#include "api.h"

/* A zeroed one is empty. */
struct OrtKeyValuePairs {
    KILN_ARRAY_OF(char *) keys, values;
};

/* Adds an entry, or replaces the key's value. */
OrtStatus *ort_pairs_set(OrtKeyValuePairs *pairs, const char *key, const char *value);
OrtStatus *ort_pairs_set_all(OrtKeyValuePairs *pairs, const OrtKeyValuePairs *from);
/* Whether the key is there, with this value. */
bool ort_pairs_have(const OrtKeyValuePairs *pairs, const char *key, const char *value);
void ort_pairs_free(OrtKeyValuePairs *pairs);

/* Replaces a string that is released with free() by a copy of `text`, or by NULL. */
OrtStatus *ort_set_text(char **field, const char *text);
/* The same for a path, which becomes UTF-8. NULL counts as an empty one. */
OrtStatus *ort_set_path(char **field, const ORTCHAR_T *path);
