/* Finds the GPU back ends, which are modules or linked in, and chooses among their devices. */
#pragma once

#include "base/memory.h"

#include <kiln/backend.h>

/* What modules are given. */
extern const kiln_core kiln_registry_core;

/* One device of one back end. */
typedef struct kiln_device_address {
    const kiln_backend *backend;
    char backend_name[32];
    int index;
} kiln_device_address;

/* `id` is a back end's name, with an optional ":index"; without one, its best device. */
kiln_status kiln_registry_find(const char *id, kiln_device_address *out, kiln_error *err);
/* Opens the best real GPU that will open; docs/backends.md has the order. Those that were passed over for a fault are
 * added to `passed_over`, each with the reason. */
bool kiln_registry_open_best(kiln_device **out, kiln_text *passed_over);
/* Keeps kiln_registry_open_best() from a device for the rest of the process; or from all of them, if it is CUDA's. */
void kiln_registry_note_failure(const kiln_device_address *address);

/* Gives a GPU's capabilities their id, and masks them if KILN_DEVICE_LIMITS asks. */
void kiln_registry_complete(const kiln_device_address *address, kiln_capabilities *capabilities);

kiln_status kiln_device_open_at(const kiln_device_address *address, kiln_device **out, kiln_error *err);
