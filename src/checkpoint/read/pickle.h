/* Python's pickle format, as data only. A pickle is a program for a stack machine, and may call any Python function.
 * This reader calls nothing: it knows the few names that describe tensors and dicts, and refuses all others. */
#pragma once

#include "checkpoint/read/weights.h"

typedef enum ck_object_kind {
    CK_OTHER, /* None, a float or a long integer, whose value no checkpoint needs */
    CK_INTEGER,
    CK_TEXT,
    CK_LIST,         /* or a tuple */
    CK_DICT,         /* its items are a key, its value, the next key... */
    CK_STORAGE_TYPE, /* `integer` is a kiln_type */
    CK_FUNCTION,
    CK_STORAGE, /* its items are PyTorch's persistent id: "storage", the type, a key, a device, a count... */
    CK_TENSOR,  /* its items are a storage, an offset, a shape, strides... */
} ck_object_kind;

/* Objects may be shared, and may contain themselves. */
typedef struct ck_object {
    ck_object_kind kind;
    int64_t integer;
    const char *text;
    struct ck_object **items;
    size_t count, capacity;
} ck_object;

typedef struct ck_pickle {
    const ck_object *root;
    const ck_object *storages; /* a list of each one that it mentions */
} ck_pickle;

/* Reads the pickle at the front of `input`, and moves `input` past it. The objects are in `arena`. */
kiln_status ck_unpickle(ck_bytes *input, kiln_arena *arena, ck_pickle *out, kiln_error *err);

/* NULL unless there is such an item, and it is of that kind. `object` may be NULL. */
const ck_object *ck_item(const ck_object *object, size_t index, ck_object_kind kind);
