/* The version and the devices. */
#include "base/memory.h"
#include "bridge.h"

#include <stdlib.h>

METHOD(jbyteArray, version) { return jni_text(env, kiln_version()); }

typedef struct listing {
    kiln_arena arena;
    KILN_ARRAY_OF(const char *) texts;
    bool failed;
} listing;

static void add_text(listing *list, const char *text) {
    const char *copy = kiln_arena_string(&list->arena, text);
    list->failed |= !copy || !KILN_APPEND(list->texts, copy);
}

static void add_device(void *user, const kiln_device_info *info) {
    if (*info->absent) return;
    add_text(user, info->id);
    add_text(user, info->name);
}

METHOD(jobjectArray, deviceIdsAndNames) {
    kiln_error err;
    listing list = {0};
    kiln_devices_visit(add_device, &list);
    const kiln_status status = list.failed ? kiln_out_of_memory(&err) : KILN_OK;
    jobjectArray texts =
        jni_failed(env, native, status, &err) ? NULL : jni_texts(env, list.texts.items, list.texts.count);
    free(list.texts.items);
    kiln_arena_free(&list.arena);
    return texts;
}
