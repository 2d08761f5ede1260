/* What torch.save() writes. A pickle describes tensors as views of storages, which lie outside it: since PyTorch 1.6
 * as entries of a zip archive, and before that one after another at the end of the file. */
#include "base/math.h"
#include "base/signature.h"
#include "checkpoint/read/pickle.h"
#include "checkpoint/read/zip.h"

#include <stdio.h>

enum { STORAGE_TYPE = 1, STORAGE_KEY = 2, STORAGE_VIEW = 5 };
enum { TENSOR_STORAGE, TENSOR_OFFSET, TENSOR_SHAPE, TENSOR_STRIDES };
enum { COUNT_BYTES = 8, LONGEST_KEY = 64 };

/* The older format begins with a pickle of this number. */
static const char magic_number[] = "\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";

typedef struct storage {
    kiln_type type;
    ck_bytes bytes;      /* in the older format */
    kiln_tensor *loaded; /* from its first use to its last */
    size_t uses_left;
} storage;

typedef struct reader {
    ck_weights *weights;
    ck_zip zip; /* not open for the older format */
    kiln_arena arena;
    kiln_table storages; /* by key */
    ck_pickle pickle;
    kiln_error *err;
} reader;

static bool is_zip(ck_bytes file) { return file.size >= 4 && !memcmp(file.data, "PK\3\4", 4); }

bool ck_is_torch(ck_bytes file) {
    return is_zip(file) || (file.size >= 2 && file.data[0] == 0x80 && file.data[1] >= 2 && file.data[1] <= 5);
}

static storage *find_storage(const reader *r, const ck_object *key) {
    if (!key || strnlen(key->text, LONGEST_KEY) == LONGEST_KEY) return NULL;
    return kiln_table_find(&r->storages, kiln_hash_text(key->text));
}

static kiln_status read_main_pickle(reader *r, ck_bytes *input) {
    KILN_TRY(ck_unpickle(input, &r->arena, &r->pickle, r->err));
    for (size_t i = 0; i < r->pickle.storages->count; i++) {
        const ck_object *id = r->pickle.storages->items[i];
        const ck_object *type = ck_item(id, STORAGE_TYPE, CK_STORAGE_TYPE), *key = ck_item(id, STORAGE_KEY, CK_TEXT);
        if (!type || !key || strnlen(key->text, LONGEST_KEY) == LONGEST_KEY)
            return kiln_fail(r->err, KILN_INVALID_FILE, "a storage has no type or no key");
        storage *found = find_storage(r, key);
        if (!found) {
            found = kiln_arena_copy(&r->arena, &(storage){(kiln_type)type->integer}, 1, sizeof *found);
            if (!found || !kiln_table_put(&r->storages, kiln_hash_text(key->text), found))
                return kiln_out_of_memory(r->err);
        }
        found->uses_left++;
    }
    return KILN_OK;
}

static kiln_status read_record(reader *r, const ck_zip_entry *entry, ck_bytes *out) {
    KILN_TRY(ck_weights_charge(r->weights, (double)entry->size, r->err));
    uint8_t *data = kiln_arena_allocate(&r->arena, entry->size + 1, 1);
    *out = (ck_bytes){data, entry->size};
    return data ? ck_zip_read(&r->zip, entry, data, r->err) : kiln_out_of_memory(r->err);
}

static kiln_status open_archive(reader *r, ck_bytes file) {
    KILN_TRY(ck_zip_open(&r->zip, file, r->err));
    const ck_zip_entry *pickle = ck_zip_find(&r->zip, "data.pkl"), *order = ck_zip_find(&r->zip, "byteorder");
    if (!pickle) return kiln_fail(r->err, KILN_INVALID_FILE, "it is a zip archive with no data.pkl; unpack it first");
    ck_bytes record;
    if (order) {
        KILN_TRY(read_record(r, order, &record));
        if (!strcmp((const char *)record.data, "big"))
            return kiln_fail(r->err, KILN_UNSUPPORTED, "it was saved on a big-endian machine");
    }
    KILN_TRY(read_record(r, pickle, &record));
    return read_main_pickle(r, &record);
}

/* It follows the protocol and its own opcode, and since protocol 4 a frame's header too. */
static bool has_magic_number(ck_bytes file) {
    return kiln_has_signature(file.data, file.size, file.data[1] < 4 ? 4 : 13, magic_number);
}

/* Five pickles: the magic number, a version, facts about the machine, the object, and the storages' keys in order. */
static kiln_status open_older_format(reader *r, ck_bytes file) {
    if (!has_magic_number(file)) {
        KILN_TRY(ck_unpickle(&file, &r->arena, &r->pickle, r->err));
        return kiln_fail(r->err, KILN_INVALID_FILE, "it is a Python pickle, but torch.save() did not write it");
    }
    ck_pickle other;
    for (int i = 0; i < 3; i++) KILN_TRY(ck_unpickle(&file, &r->arena, &other, r->err));
    KILN_TRY(read_main_pickle(r, &file));
    KILN_TRY(ck_unpickle(&file, &r->arena, &other, r->err));
    for (size_t i = 0; i < other.root->count; i++) {
        storage *next = find_storage(r, ck_item(other.root, i, CK_TEXT));
        if (!next) return kiln_fail(r->err, KILN_INVALID_FILE, "it lists a storage that no tensor has");
        const size_t size = kiln_type_size(next->type);
        if (file.size < COUNT_BYTES || ck_little_endian(file.data, COUNT_BYTES) > (file.size - COUNT_BYTES) / size)
            return kiln_fail(r->err, KILN_INVALID_FILE, "the file is truncated");
        next->bytes = (ck_bytes){file.data + COUNT_BYTES, ck_little_endian(file.data, COUNT_BYTES) * size};
        file = (ck_bytes){next->bytes.data + next->bytes.size, file.size - COUNT_BYTES - next->bytes.size};
    }
    return KILN_OK;
}

static kiln_status load_storage(reader *r, const char *key, storage *s) {
    char name[sizeof "data/" + LONGEST_KEY];
    snprintf(name, sizeof name, "data/%s", key);
    const ck_zip_entry *entry = ck_zip_find(&r->zip, name);
    if (!entry && !s->bytes.data) return kiln_fail(r->err, KILN_INVALID_FILE, "its data is missing");
    void *data;
    KILN_TRY(ck_storage_create(r->weights, s->type, entry ? entry->size : s->bytes.size, &s->loaded, &data, r->err));
    if (entry) return ck_zip_read(&r->zip, entry, data, r->err);
    if (s->bytes.size) memcpy(data, s->bytes.data, s->bytes.size);
    return KILN_OK;
}

static bool read_sizes(const ck_object *list, int rank, int64_t *sizes) {
    for (int i = 0; i < rank; i++) {
        const ck_object *size = ck_item(list, (size_t)i, CK_INTEGER);
        if (!size || size->integer < 0) return false;
        sizes[i] = size->integer;
    }
    return true;
}

static kiln_status read_tensor(reader *r, const char *name, const ck_object *tensor) {
    const ck_object *id = ck_item(tensor, TENSOR_STORAGE, CK_STORAGE), *key = ck_item(id, STORAGE_KEY, CK_TEXT);
    const ck_object *offset = ck_item(tensor, TENSOR_OFFSET, CK_INTEGER);
    const ck_object *shape = ck_item(tensor, TENSOR_SHAPE, CK_LIST);
    storage *s = find_storage(r, key);
    if (!s || !offset || !shape) return kiln_fail(r->err, KILN_INVALID_FILE, "it has no storage, offset or shape");
    if (shape->count > CK_MAX_RANK) return kiln_fail(r->err, KILN_UNSUPPORTED, "it has too many dimensions");
    int64_t strides[CK_MAX_RANK];
    ck_layout layout = {.rank = (int)shape->count, .strides = strides};
    /* Before PyTorch 0.4, a storage could itself be a part of another. */
    const ck_object *start = ck_item(ck_item(id, STORAGE_VIEW, CK_LIST), 1, CK_INTEGER);
    if (!read_sizes(shape, layout.rank, layout.shape) ||
        !read_sizes(ck_item(tensor, TENSOR_STRIDES, CK_LIST), layout.rank, strides) ||
        !kiln_checked_add(offset->integer, start ? start->integer : 0, &layout.offset))
        return kiln_fail(r->err, KILN_INVALID_FILE, "its shape, strides or offset are out of range");
    if (!s->loaded) KILN_TRY(load_storage(r, key->text, s));
    KILN_TRY(ck_weights_add(r->weights, name, s->loaded, &layout, r->err));
    if (--s->uses_left) return KILN_OK;
    kiln_tensor_release(s->loaded);
    s->loaded = NULL;
    return KILN_OK;
}

static const ck_object *dict_under(const ck_object *dict, const char *wanted) {
    for (size_t i = 0; i < dict->count; i += 2) {
        const ck_object *key = ck_item(dict, i, CK_TEXT);
        if (key && !strcmp(key->text, wanted)) return ck_item(dict, i + 1, CK_DICT);
    }
    return NULL;
}

/* Training frameworks put the weights under one of these keys. Averaged weights (EMA) are the better ones. */
static const ck_object *find_state_dict(const ck_object *dict) {
    static const char *const keys[] = {"model_state_dict", "state_dict", "params_ema", "params-ema",
                                       "params",           "model",      "net"};
    enum { DEEPEST = 3 };
    for (int depth = 0; depth < DEEPEST; depth++) {
        const ck_object *inner = dict->count == 2 ? ck_item(dict, 1, CK_DICT) : NULL;
        for (size_t i = 0; i < KILN_COUNT(keys) && !inner; i++) inner = dict_under(dict, keys[i]);
        if (inner) dict = inner;
    }
    return dict;
}

static kiln_status read_state_dict(reader *r) {
    if (r->pickle.root->kind != CK_DICT) return kiln_fail(r->err, KILN_UNSUPPORTED, "it holds no dict of weights");
    const ck_object *dict = find_state_dict(r->pickle.root);
    for (size_t i = 0; i < dict->count; i += 2) {
        const ck_object *name = ck_item(dict, i, CK_TEXT), *tensor = ck_item(dict, i + 1, CK_TENSOR);
        if (!name || !tensor) continue;
        KILN_TRY(ck_weights_charge(r->weights, (double)strlen(name->text), r->err));
        const kiln_status status = ck_is_needed(name->text) ? read_tensor(r, name->text, tensor) : KILN_OK;
        if (status) return kiln_error_wrap(r->err, status, "tensor \"%.200s\"", name->text);
    }
    return KILN_OK;
}

kiln_status ck_read_torch(ck_bytes file, ck_weights *weights, kiln_error *err) {
    reader r = {weights, .err = err};
    kiln_status status = is_zip(file) ? open_archive(&r, file) : open_older_format(&r, file);
    if (!status) status = read_state_dict(&r);
    for (size_t i = 0; i < r.storages.capacity; i++)
        if (r.storages.slots[i].value) kiln_tensor_release(((storage *)r.storages.slots[i].value)->loaded);
    kiln_table_free(&r.storages);
    kiln_arena_free(&r.arena);
    ck_zip_close(&r.zip);
    return status;
}
