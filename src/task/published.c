/* Weights that sessions share. Every CPU device can use another's memory; a GPU's stays with that open device. */
#include "os/fork.h"
#include "os/thread.h"
#include "task/internal.h"

#include <stdlib.h>

struct kiln_published_constant {
    kiln_hash key;
    size_t users;
    kiln_slab *slab;
    kiln_range range;
};

static kiln_mutex lock;
static kiln_table published;

/* A forked child must not find the table locked, or half changed. */
static void take_lock(void) { kiln_mutex_lock(&lock); }
static void release_lock(void) { kiln_mutex_unlock(&lock); }
static void set_up(void) { kiln_on_fork(take_lock, release_lock); }

static kiln_hash key_on_device(const kiln_loader *loader, kiln_hash key) {
    static kiln_once once;
    kiln_call_once(&once, set_up);
    if (!kiln_device_is_cpu(loader->device)) kiln_hash_add_int(&key, (int64_t)(uintptr_t)loader->device);
    return key;
}

bool kiln_constant_borrow(const kiln_loader *loader, kiln_device_constant *constant) {
    const kiln_hash key = key_on_device(loader, constant->key);
    take_lock();
    if ((constant->published = kiln_table_find(&published, key))) {
        constant->published->users++;
        constant->range = constant->published->range;
    }
    release_lock();
    return constant->published;
}

/* If memory runs out, or another loader was first, it is just not shared. */
void kiln_constant_publish(const kiln_loader *loader, kiln_device_constant *constant) {
    kiln_published_constant *entry = malloc(sizeof *entry);
    if (!entry) return;
    *entry = (kiln_published_constant){key_on_device(loader, constant->key), 1, constant->slab, constant->range};
    take_lock();
    if (!kiln_table_find(&published, entry->key) && kiln_table_put(&published, entry->key, entry)) {
        constant->slab->references++;
        constant->published = entry;
        entry = NULL;
    }
    release_lock();
    free(entry);
}

void kiln_constant_withdraw(const kiln_loader *loader, const kiln_device_constant *constant) {
    kiln_published_constant *entry = constant->published;
    if (!entry) return;
    take_lock();
    const bool last = !--entry->users;
    if (last) kiln_table_remove(&published, entry->key);
    if (!published.count) kiln_table_free(&published);
    release_lock();
    if (!last) return;
    kiln_slab_release(loader, entry->slab);
    free(entry);
}

void kiln_slab_release(const kiln_loader *loader, kiln_slab *slab) {
    if (--slab->references) return;
    kiln_device_free(loader->device, &slab->range);
    free(slab);
}
