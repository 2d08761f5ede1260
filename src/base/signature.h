/* Telling what a file is from its first bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether `text` stands at `offset`, in either case. */
bool kiln_has_signature(const uint8_t *bytes, size_t size, size_t offset, const char *text);

/* If the bytes are what a failed download or clone leaves in a file's place, words that follow "the file is";
 * otherwise NULL. */
const char *kiln_describe_placeholder(const uint8_t *bytes, size_t size);
