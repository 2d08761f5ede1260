#include "checkpoint/read/pickle.h"

#include "base/limits.h"
#include "base/math.h"

#include <stdio.h>
#include <stdlib.h>

/* The largest published upscalers need under a tenth of these. */
#define MOST_OPERATIONS KILN_LIMIT(1 << 21, 1 << 14)
#define MOST_TEXT_BYTES KILN_LIMIT(1 << 24, 1 << 16)

/* The binary protocols, 2 to 5, under the names that Python's pickletools gives. */
enum opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8A,
    SHORT_BINUNICODE = 0x8C,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
};

/* The bytes of the little-endian number that follows each opcode. */
static const uint8_t argument_bytes[256] = {
    [BINBYTES] = 4,    [SHORT_BINBYTES] = 1,   [BINFLOAT] = 8,   [BININT] = 4, [BININT1] = 1,     [BININT2] = 2,
    [BINSTRING] = 4,   [SHORT_BINSTRING] = 1,  [BINUNICODE] = 4, [BINGET] = 1, [LONG_BINGET] = 4, [BINPUT] = 1,
    [LONG_BINPUT] = 4, [SHORT_BINUNICODE] = 1, [PROTO] = 1,      [LONG1] = 1,  [FRAME] = 8,
};

enum function { MAKE_DICT, MAKE_TENSOR, FIRST_ARGUMENT };

static const struct {
    const char *name;
    ck_object_kind kind;
    int64_t meaning;
} allowed_names[] = {
    {"collections.OrderedDict", CK_FUNCTION, MAKE_DICT},
    {"typing.OrderedDict", CK_FUNCTION, MAKE_DICT},
    {"torch._utils._rebuild_tensor", CK_FUNCTION, MAKE_TENSOR},
    {"torch._utils._rebuild_tensor_v2", CK_FUNCTION, MAKE_TENSOR},
    {"torch._utils._rebuild_parameter", CK_FUNCTION, FIRST_ARGUMENT},
    {"torch.Size", CK_FUNCTION, FIRST_ARGUMENT},
    {"torch.FloatStorage", CK_STORAGE_TYPE, KILN_F32},
    {"torch.HalfStorage", CK_STORAGE_TYPE, KILN_F16},
    {"torch.BFloat16Storage", CK_STORAGE_TYPE, KILN_BF16},
    {"torch.DoubleStorage", CK_STORAGE_TYPE, KILN_F64},
    {"torch.LongStorage", CK_STORAGE_TYPE, KILN_I64},
    {"torch.IntStorage", CK_STORAGE_TYPE, KILN_I32},
    {"torch.ShortStorage", CK_STORAGE_TYPE, KILN_I16},
    {"torch.CharStorage", CK_STORAGE_TYPE, KILN_I8},
    {"torch.ByteStorage", CK_STORAGE_TYPE, KILN_U8},
    {"torch.BoolStorage", CK_STORAGE_TYPE, KILN_U8},
};

typedef struct machine {
    ck_bytes input;
    kiln_arena *arena;
    ck_object stack, memo, *storages;
    KILN_ARRAY_OF(size_t) marks; /* heights of the stack */
    size_t operations, text_bytes, memoized;
    kiln_error *err;
} machine;

const ck_object *ck_item(const ck_object *object, size_t index, ck_object_kind kind) {
    return object && index < object->count && object->items[index]->kind == kind ? object->items[index] : NULL;
}

static kiln_status damaged(const machine *m, const char *cause) {
    return kiln_fail(m->err, KILN_INVALID_FILE, "its pickle is damaged: %s", cause);
}

static kiln_status spend(machine *m, size_t operations, size_t text_bytes) {
    m->operations += operations;
    m->text_bytes += text_bytes;
    if (m->operations <= MOST_OPERATIONS && m->text_bytes <= MOST_TEXT_BYTES) return KILN_OK;
    return kiln_fail(m->err, KILN_UNSUPPORTED, "its pickle is over the limit of %d operations and %d bytes of text",
                     MOST_OPERATIONS, MOST_TEXT_BYTES);
}

static kiln_status take_bytes(machine *m, size_t count, const uint8_t **out) {
    if (count > m->input.size) return kiln_fail(m->err, KILN_INVALID_FILE, "the file is truncated");
    *out = m->input.data;
    m->input = (ck_bytes){m->input.data + count, m->input.size - count};
    return KILN_OK;
}

static kiln_status append(machine *m, ck_object *list, ck_object *item) {
    if (list->count == list->capacity) {
        const size_t capacity = 2 * list->capacity + 2;
        ck_object **items = kiln_arena_allocate(m->arena, capacity, sizeof(ck_object *));
        if (!items) return kiln_out_of_memory(m->err);
        for (size_t i = 0; i < list->count; i++) items[i] = list->items[i];
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = item;
    return KILN_OK;
}

static kiln_status push(machine *m, ck_object object) {
    ck_object *copy = kiln_arena_copy(m->arena, &object, 1, sizeof object);
    return copy ? append(m, &m->stack, copy) : kiln_out_of_memory(m->err);
}

/* Takes the top `count` objects off the stack. They stay readable until the next push. */
static kiln_status pop(machine *m, size_t count, ck_object ***out) {
    const size_t floor = m->marks.count ? m->marks.items[m->marks.count - 1] : 0;
    if (count > m->stack.count - floor || !m->stack.items) return damaged(m, "its stack runs out");
    m->stack.count -= count;
    *out = m->stack.items + m->stack.count;
    return KILN_OK;
}

static kiln_status peek(machine *m, ck_object **out) {
    if (!m->stack.count) return damaged(m, "its stack runs out");
    *out = m->stack.items[m->stack.count - 1];
    return KILN_OK;
}

/* Removes the latest mark, and counts the objects above it. */
static kiln_status count_marked(machine *m, size_t *count) {
    if (!m->marks.count) return damaged(m, "a mark is missing");
    *count = m->stack.count - m->marks.items[--m->marks.count];
    return KILN_OK;
}

static kiln_status push_tuple(machine *m, size_t count) {
    ck_object tuple = {CK_LIST}, **items;
    if (count) KILN_TRY(pop(m, count, &items));
    for (size_t i = 0; i < count; i++) KILN_TRY(append(m, &tuple, items[i]));
    return push(m, tuple);
}

/* Moves the top `count` objects into the list or dict below them. */
static kiln_status extend(machine *m, ck_object_kind kind, size_t count) {
    ck_object **items, *target;
    KILN_TRY(pop(m, count, &items));
    KILN_TRY(peek(m, &target));
    if (target->kind != kind || (kind == CK_DICT && count % 2)) return damaged(m, "items do not fit their container");
    for (size_t i = 0; i < count; i++) KILN_TRY(append(m, target, items[i]));
    return KILN_OK;
}

static kiln_status push_text(machine *m, size_t length) {
    const uint8_t *bytes;
    KILN_TRY(take_bytes(m, length, &bytes));
    KILN_TRY(spend(m, 0, length));
    char *text = kiln_arena_allocate(m->arena, length + 1, 1);
    if (!text) return kiln_out_of_memory(m->err);
    return push(m, (ck_object){CK_TEXT, .text = memcpy(text, bytes, length)});
}

static kiln_status push_line(machine *m) {
    const uint8_t *end = memchr(m->input.data, '\n', m->input.size);
    KILN_TRY(push_text(m, end ? (size_t)(end - m->input.data) : m->input.size));
    return take_bytes(m, 1, &end);
}

static kiln_status push_long(machine *m, size_t length) {
    const uint8_t *bytes;
    KILN_TRY(take_bytes(m, length, &bytes));
    if (length > 8 || (length && bytes[length - 1] & 0x80)) return push(m, (ck_object){CK_OTHER});
    return push(m, (ck_object){CK_INTEGER, (int64_t)ck_little_endian(bytes, length)});
}

/* Replaces a module's name and a name within it by what they stand for. */
static kiln_status resolve_name(machine *m) {
    ck_object **parts;
    KILN_TRY(pop(m, 2, &parts));
    if (parts[0]->kind != CK_TEXT || parts[1]->kind != CK_TEXT) return damaged(m, "a name is not text");
    char name[256];
    snprintf(name, sizeof name, "%.127s.%.127s", parts[0]->text, parts[1]->text);
    for (size_t i = 0; i < KILN_COUNT(allowed_names); i++)
        if (!strcmp(name, allowed_names[i].name))
            return push(m, (ck_object){allowed_names[i].kind, allowed_names[i].meaning});
    for (char *c = name; *c; c++)
        if (*c < ' ' || *c > '~') *c = '?';
    return kiln_fail(m->err, KILN_UNSUPPORTED,
                     "its pickle asks for \"%s\", but kiln reads only tensors and runs no code. If you trust the file, "
                     "load it in PyTorch and save the weights alone: torch.save(model.state_dict(), \"weights.pth\")",
                     name);
}

/* Python 2 passes an OrderedDict its contents, as a list of pairs. */
static kiln_status push_dict(machine *m, const ck_object *pairs) {
    ck_object dict = {CK_DICT};
    for (size_t i = 0; pairs && i < pairs->count; i++) {
        const ck_object *pair = ck_item(pairs, i, CK_LIST);
        if (!pair || pair->count != 2) return damaged(m, "a dict's item is no pair");
        KILN_TRY(spend(m, 1, 0));
        KILN_TRY(append(m, &dict, pair->items[0]));
        KILN_TRY(append(m, &dict, pair->items[1]));
    }
    return push(m, dict);
}

static kiln_status describe_call(machine *m) {
    ck_object **parts;
    KILN_TRY(pop(m, 2, &parts));
    const ck_object *function = parts[0], *arguments = parts[1];
    if (function->kind != CK_FUNCTION || arguments->kind != CK_LIST) return damaged(m, "a call is malformed");
    if (function->integer == MAKE_DICT) return push_dict(m, ck_item(arguments, 0, CK_LIST));
    if (!arguments->count) return damaged(m, "a call has no arguments");
    if (function->integer == FIRST_ARGUMENT) return append(m, &m->stack, arguments->items[0]);
    return push(m, (ck_object){CK_TENSOR, .items = arguments->items, .count = arguments->count});
}

static kiln_status describe_storage(machine *m) {
    ck_object **id;
    KILN_TRY(pop(m, 1, &id));
    KILN_TRY(push(m, (ck_object){CK_STORAGE, .items = (*id)->items, .count = (*id)->count}));
    return append(m, m->storages, m->stack.items[m->stack.count - 1]);
}

static kiln_status remember(machine *m, size_t index) {
    ck_object *top;
    KILN_TRY(peek(m, &top));
    if (index > m->operations) return damaged(m, "a memo's index is out of range");
    while (m->memo.count <= index) KILN_TRY(append(m, &m->memo, NULL));
    m->memoized += !m->memo.items[index];
    m->memo.items[index] = top;
    return KILN_OK;
}

static kiln_status recall(machine *m, size_t index) {
    if (index >= m->memo.count || !m->memo.items[index]) return damaged(m, "it recalls an object that it never stored");
    return append(m, &m->stack, m->memo.items[index]);
}

static kiln_status execute(machine *m, enum opcode opcode, uint64_t argument) {
    size_t count;
    ck_object **dropped;
    switch (opcode) {
    case PROTO:
    case FRAME: return KILN_OK;
    case MARK: return KILN_APPEND(m->marks, m->stack.count) ? KILN_OK : kiln_out_of_memory(m->err);
    case NONE:
    case BINFLOAT: return push(m, (ck_object){CK_OTHER});
    case NEWTRUE:
    case NEWFALSE: return push(m, (ck_object){CK_INTEGER, opcode == NEWTRUE});
    case BININT:
    case BININT1:
    case BININT2: return push(m, (ck_object){CK_INTEGER, (int32_t)argument});
    case LONG1: return push_long(m, argument);
    case BINBYTES:
    case SHORT_BINBYTES:
    case BINSTRING:
    case SHORT_BINSTRING:
    case BINUNICODE:
    case SHORT_BINUNICODE: return push_text(m, argument);
    case EMPTY_DICT: return push_dict(m, NULL);
    case EMPTY_LIST:
    case EMPTY_TUPLE: return push_tuple(m, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: return push_tuple(m, (size_t)opcode - TUPLE1 + 1);
    case TUPLE: KILN_TRY(count_marked(m, &count)); return push_tuple(m, count);
    case APPEND: return extend(m, CK_LIST, 1);
    case SETITEM: return extend(m, CK_DICT, 2);
    case APPENDS:
    case SETITEMS: KILN_TRY(count_marked(m, &count)); return extend(m, opcode == APPENDS ? CK_LIST : CK_DICT, count);
    case GLOBAL:
        KILN_TRY(push_line(m));
        KILN_TRY(push_line(m));
        return resolve_name(m);
    case STACK_GLOBAL: return resolve_name(m);
    case REDUCE: return describe_call(m);
    case BUILD: return pop(m, 1, &dropped); /* an object's attributes, such as a state dict's _metadata */
    case BINPERSID: return describe_storage(m);
    case BINPUT:
    case LONG_BINPUT: return remember(m, argument);
    case MEMOIZE: return remember(m, m->memoized);
    case BINGET:
    case LONG_BINGET: return recall(m, argument);
    default:
        return kiln_fail(m->err, KILN_INVALID_FILE, "its pickle has the opcode 0x%02X, which no state dict needs",
                         (unsigned)opcode);
    }
}

static kiln_status run(machine *m, ck_object **root) {
    for (;;) {
        const uint8_t *opcode, *argument;
        KILN_TRY(spend(m, 1, 0));
        KILN_TRY(take_bytes(m, 1, &opcode));
        if (*opcode == STOP) return peek(m, root);
        KILN_TRY(take_bytes(m, argument_bytes[*opcode], &argument));
        KILN_TRY(execute(m, *opcode, ck_little_endian(argument, argument_bytes[*opcode])));
    }
}

kiln_status ck_unpickle(ck_bytes *input, kiln_arena *arena, ck_pickle *out, kiln_error *err) {
    machine m = {*input, arena, .storages = kiln_arena_allocate(arena, 1, sizeof(ck_object)), .err = err};
    ck_object *root = NULL;
    const kiln_status status = m.storages ? run(&m, &root) : kiln_out_of_memory(err);
    free(m.marks.items);
    *input = m.input;
    *out = (ck_pickle){root, m.storages};
    return status;
}
