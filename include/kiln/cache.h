/* Looks after cache files; docs/cache.md describes them. Sessions may be using a file meanwhile.
 *
 * A NULL `path` is the file that a session would use by default. No function changes a file that is not a cache. */
#ifndef KILN_CACHE_H
#define KILN_CACHE_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The file that `path` stands for. KILN_INVALID_ARGUMENT if that is "none". */
KILN_API kiln_status kiln_cache_locate(const char *path, char *out, size_t size, kiln_error *err);

typedef enum kiln_cache_kind {
    KILN_CACHE_CODE = 1, /**< a compiled kernel */
    KILN_CACHE_CHOICE,   /**< the kernel for a problem */
    KILN_CACHE_WRONG,    /**< a kernel that gave wrong output */
    KILN_CACHE_ATTEMPT,  /**< a trial that has not ended; after two of these, the kernel is not tried again */
    KILN_CACHE_CHECK,    /**< a kernel whose output matched the CPU's */
    KILN_CACHE_USAGE,    /**< how often a problem has run, while a search for it may still pay */
    KILN_CACHE_FAILED,   /**< a kernel family that made the device fail */
} kiln_cache_kind;

typedef struct kiln_cache_item {
    kiln_cache_kind kind;
    const char *device, *driver;
    const char *problem, *kernel; /**< empty for code */
    double gain;                  /**< a choice's speed over that of the first guess; 0 if it was not timed */
    uint64_t bytes;
    int64_t last_used; /**< in seconds since 1970, to within an hour */
} kiln_cache_item;

/** Calls `visit` for each sound item, by device and driver. The item is valid during that call. */
KILN_API kiln_status kiln_cache_list(const char *path, void (*visit)(void *user, const kiln_cache_item *item),
                                     void *user, kiln_error *err);
/** Checks the file's structure and every checksum, and counts the sound items. Damage is KILN_INVALID_FILE. */
KILN_API kiln_status kiln_cache_verify(const char *path, uint64_t *items, kiln_error *err);
/** Adds all that the `count` files hold to `path`, which is created if need be, or nothing on failure. Of two choices
 * for one problem on one device and driver, the faster stays. */
KILN_API kiln_status kiln_cache_merge(const char *path, const char *const *from, size_t count, kiln_error *err);
/** Repairs damage, removes what has not been used for `max_idle_seconds`, and then the least recently used items until
 *  the file is within `max_bytes`. A limit of 0 is none. */
KILN_API kiln_status kiln_cache_prune(const char *path, uint64_t max_bytes, uint64_t max_idle_seconds, kiln_error *err);
/** Empties the file, if there is one. */
KILN_API kiln_status kiln_cache_clear(const char *path, kiln_error *err);

#ifdef __cplusplus
}
#endif
#endif
