/* The cache file: tuning choices and compiled code. No fault here fails an inference, and a NULL cache is an empty one
 * that keeps nothing. */
#pragma once

#include "base/hash.h"

#include <kiln/backend.h>

typedef struct kiln_cache kiln_cache;

/* The cache that the options name, with their shipped one behind it. Files are opened when first needed. */
kiln_status kiln_cache_open(const kiln_session_options *options, kiln_cache **out, kiln_error *err);
/* Writes out what is new. */
void kiln_cache_save(kiln_cache *cache);
/* Saves, too. */
void kiln_cache_close(kiln_cache *cache);

/* The binary for a hash of its source. The caller frees it. */
bool kiln_cache_find_code(kiln_cache *cache, const kiln_capabilities *device, kiln_hash source, kiln_bytes *out);
void kiln_cache_put_code(kiln_cache *cache, const kiln_capabilities *device, kiln_hash source, kiln_bytes binary);
