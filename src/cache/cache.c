#include "cache/cache.h"

kiln_status kiln_cache_open(const kiln_session_options *options, kiln_cache **out, kiln_error *err) {
    (void)options, (void)err;
    *out = NULL;
    return KILN_OK;
}

void kiln_cache_save(kiln_cache *cache) { (void)cache; }

void kiln_cache_close(kiln_cache *cache) { (void)cache; }

bool kiln_cache_find_code(kiln_cache *cache, const kiln_capabilities *device, kiln_hash source, kiln_bytes *out) {
    (void)cache, (void)device, (void)source, (void)out;
    return false;
}

void kiln_cache_put_code(kiln_cache *cache, const kiln_capabilities *device, kiln_hash source, kiln_bytes binary) {
    (void)cache, (void)device, (void)source, (void)binary;
}
