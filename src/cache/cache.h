/* A session's cache: tuning choices and compiled code. No fault here fails an inference, and a NULL cache is an empty
 * one that keeps nothing. It serves one thread at a time. */
#pragma once

#include "base/hash.h"

#include <kiln/backend.h>
#include <kiln/cache.h>

typedef struct kiln_cache kiln_cache;

/* The cache that the options name, with their shipped one behind it. Files are opened when first needed. */
kiln_status kiln_cache_open(const kiln_session_options *options, kiln_cache **out, kiln_error *err);
/* Writes out what is new. */
void kiln_cache_save(kiln_cache *cache);
/* As far as is known: a file may turn out to be read-only when it is first saved. */
bool kiln_cache_is_writable(const kiln_cache *cache);
/* Saves, too. */
void kiln_cache_close(kiln_cache *cache);

/* A row of the file; docs/internals/cache-format.md says what each kind keeps in the fields. A NULL text is stored as
 * "". */
typedef struct kiln_cache_entry {
    kiln_hash topic; /* what entries are looked up by */
    kiln_hash key;   /* tells those of one topic apart */
    kiln_cache_kind kind;
    const char *device, *driver, *problem, *kernel;
    int64_t detail, effort, cost, first_cost;
    const void *value;
    size_t value_bytes;
    int64_t used;
} kiln_cache_entry;

/* Returns whether the entry was of use, which delays its eviction. It makes no call on the cache. */
typedef bool kiln_cache_visitor(void *user, const kiln_cache_entry *entry);

/* Visits a topic's sound entries: the unsaved ones, then the file's, then the shipped ones. */
void kiln_cache_visit(kiln_cache *cache, kiln_hash topic, kiln_cache_visitor *visit, void *user);
/* Replaces the entry with this topic and key, unless that has a greater effort. */
void kiln_cache_put(kiln_cache *cache, const kiln_cache_entry *entry);
/* Takes effect in the file at once. */
void kiln_cache_remove(kiln_cache *cache, kiln_hash topic, kiln_hash key);

/* The binary for a hash of its source, which the caller frees. With no `out`, a miss is not logged. */
bool kiln_cache_find_code(kiln_cache *cache, const kiln_capabilities *device, kiln_hash source, kiln_bytes *out);
void kiln_cache_put_code(kiln_cache *cache, const kiln_capabilities *device, kiln_hash source, kiln_bytes binary);
