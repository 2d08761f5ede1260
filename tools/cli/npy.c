#include "npy.h"

#include "base/strings.h"
#include "os/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = 6, MAX_HEADER = 1 << 16, HEADER_ALIGNMENT = 64 };

static const struct {
    kiln_type type;
    char letter;
} numbers[] = {{KILN_BOOL, 'b'}, {KILN_I8, 'i'},  {KILN_I16, 'i'}, {KILN_I32, 'i'}, {KILN_I64, 'i'}, {KILN_U8, 'u'},
               {KILN_U16, 'u'},  {KILN_U32, 'u'}, {KILN_U64, 'u'}, {KILN_F16, 'f'}, {KILN_F32, 'f'}, {KILN_F64, 'f'}};

static char letter_of(kiln_type type) {
    for (size_t i = 0; i < KILN_COUNT(numbers); i++)
        if (numbers[i].type == type) return numbers[i].letter;
    return 0;
}

kiln_type npy_nearest_type(kiln_type type) {
    if (type == KILN_STRING || letter_of(type)) return type;
    if (cli_type_is_float(type)) return KILN_F32;
    return type == KILN_U4 || type == KILN_U2 ? KILN_U8 : KILN_I8;
}

/* ---- The header ---- */

typedef struct header {
    kiln_type type;
    size_t item_size, word_size; /* a string has many words */
    bool big_endian, fortran_order;
    int rank;
    int64_t shape[KILN_MAX_RANK];
    size_t count;
} header;

static kiln_status damaged(kiln_error *err) { return kiln_fail(err, KILN_INVALID_FILE, "its header is damaged"); }

static kiln_status read_exactly(FILE *file, void *to, size_t size, kiln_error *err) {
    if (!size || fread(to, 1, size, file) == size) return KILN_OK;
    if (ferror(file)) return kiln_fail(err, KILN_IO_ERROR, "%s", strerror(errno));
    return kiln_fail(err, KILN_INVALID_FILE, "the file is truncated");
}

/* The text after `'key':` in a Python dictionary; empty if it is not there. */
static const char *entry(const char *dictionary, const char *key) {
    const char *at = strstr(dictionary, key);
    if (!at) return "";
    at += strlen(key);
    at += *at != '\0'; /* the closing quote */
    return at + strspn(at, " :");
}

static kiln_status parse_type(const char *text, header *h, kiln_error *err) {
    if (*text == '[') return kiln_fail(err, KILN_UNSUPPORTED, "it holds records, not plain numbers or strings");
    if (*text != '\'' && *text != '"') return damaged(err);
    const char *code = text + 1 + strspn(text + 1, "<>|=");
    if (!*code) return damaged(err);
    const unsigned long size = strtoul(code + 1, NULL, 10);
    h->big_endian = text[1] == '>';
    h->item_size = h->word_size = size;
    for (size_t i = 0; i < KILN_COUNT(numbers); i++)
        if (numbers[i].letter == *code && kiln_type_size(numbers[i].type) == size) h->type = numbers[i].type;
    if ((*code == 'U' || *code == 'S') && size && size < INT32_MAX / 4) {
        h->type = KILN_STRING;
        h->word_size = *code == 'U' ? sizeof(uint32_t) : 1;
        h->item_size = size * h->word_size;
    }
    if (h->type) return KILN_OK;
    if (*code == 'O')
        return kiln_fail(err, KILN_UNSUPPORTED, "it holds pickled objects; save strings with astype(str)");
    return kiln_fail(err, KILN_UNSUPPORTED, "its element type, %.*s, is not supported", (int)strcspn(code, "'\","),
                     code);
}

static kiln_status parse_shape(const char *text, header *h, kiln_error *err) {
    if (*text++ != '(') return damaged(err);
    h->count = 1;
    while (*(text += strspn(text, " ,L")) != ')') { /* Python 2 wrote 3L */
        char *end;
        const long long size = strtoll(text, &end, 10);
        int64_t bytes;
        if (end == text || size < 0 || __builtin_mul_overflow(h->count, size, &h->count) ||
            __builtin_mul_overflow(h->count, h->item_size, &bytes))
            return damaged(err);
        if (h->rank == KILN_MAX_RANK) return kiln_fail(err, KILN_UNSUPPORTED, "it has over %d axes", KILN_MAX_RANK);
        h->shape[h->rank++] = size;
        text = end;
    }
    return KILN_OK;
}

static kiln_status parse_header(const char *dictionary, header *h, kiln_error *err) {
    const char *order = entry(dictionary, "fortran_order");
    h->fortran_order = !strncmp(order, "True", 4);
    if (!h->fortran_order && strncmp(order, "False", 5) != 0) return damaged(err);
    KILN_TRY(parse_type(entry(dictionary, "descr"), h, err));
    return parse_shape(entry(dictionary, "shape"), h, err);
}

static kiln_status read_header(FILE *file, header *h, kiln_error *err) {
    uint8_t start[MAGIC_SIZE + 2] = {0};
    const size_t got = fread(start, 1, sizeof start, file);
    if (ferror(file)) return kiln_fail(err, KILN_IO_ERROR, "%s", strerror(errno));
    if (!got) return kiln_fail(err, KILN_INVALID_FILE, "the file is empty");
    if (!memcmp(start, "PK", 2)) return kiln_fail(err, KILN_INVALID_FILE, "it is an .npz archive; unzip it first");
    if (got < sizeof start || memcmp(start, MAGIC, MAGIC_SIZE) != 0)
        return kiln_fail(err, KILN_INVALID_FILE, "it is not a NumPy .npy file");
    const int version = start[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return kiln_fail(err, KILN_UNSUPPORTED, ".npy version %d is not supported", version);
    uint32_t length = 0;
    KILN_TRY(read_exactly(file, &length, version == 1 ? 2 : 4, err));
    if (length > MAX_HEADER) return damaged(err);
    char *dictionary = cli_allocate(length + 1, 1);
    kiln_status status = read_exactly(file, dictionary, length, err);
    if (!status) status = parse_header(dictionary, h, err);
    free(dictionary);
    return status;
}

/* ---- Reading ---- */

static void swap_bytes(uint8_t *data, size_t size, size_t word_size) {
    for (uint8_t *word = data; word < data + size; word += word_size)
        for (size_t low = 0, high = word_size - 1; low < high; low++, high--) {
            const uint8_t byte = word[low];
            word[low] = word[high];
            word[high] = byte;
        }
}

static void from_fortran_order(const header *h, const uint8_t *from, uint8_t *to) {
    int64_t index[KILN_MAX_RANK] = {0};
    for (size_t i = 0; i < h->count; i++) {
        int64_t position = 0;
        for (int axis = 0; axis < h->rank; axis++) position = position * h->shape[axis] + index[axis];
        memcpy(to + position * h->item_size, from + i * h->item_size, h->item_size);
        for (int axis = 0; axis < h->rank && ++index[axis] == h->shape[axis]; axis++) index[axis] = 0;
    }
}

/* Into row-major order and the host's byte order. */
static kiln_status read_items(FILE *file, const header *h, uint8_t *to, kiln_error *err) {
    const size_t size = h->count * h->item_size;
    if (!size) return KILN_OK;
    KILN_TRY(read_exactly(file, to, size, err));
    if (h->fortran_order) {
        uint8_t *columns = memcpy(cli_allocate(size, 1), to, size);
        from_fortran_order(h, columns, to);
        free(columns);
    }
    if (h->big_endian) swap_bytes(to, size, h->word_size);
    for (size_t i = 0; h->type == KILN_BOOL && i < size; i++) to[i] = to[i] != 0;
    return KILN_OK;
}

/* NumPy's strings are UTF-32 and the engine's are UTF-8. `text` has room for as many bytes as the item has. */
static bool to_utf8(const uint32_t *item, size_t letters, char *text) {
    for (size_t i = 0; i < letters && item[i] && text; i++) text = kiln_utf8_write(item[i], text);
    return text;
}

static kiln_status make_strings(const header *h, const void *items, kiln_tensor **out, kiln_error *err) {
    char *texts = cli_allocate(h->count * (h->item_size + 1), 1);
    const char **strings = cli_allocate(h->count, sizeof *strings);
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < h->count && !status; i++) {
        const void *item = (const uint8_t *)items + i * h->item_size;
        char *text = texts + i * (h->item_size + 1);
        strings[i] = text;
        if (h->word_size == 1)
            memcpy(text, item, h->item_size);
        else if (!to_utf8(item, h->item_size / h->word_size, text))
            status = kiln_fail(err, KILN_INVALID_FILE, "string %zu is not valid Unicode", i);
    }
    if (!status) status = kiln_tensor_create_from(strings, KILN_STRING, h->rank, h->shape, out, err);
    free(texts);
    free(strings);
    return status;
}

/* A pipe's size is not known, so until the items have arrived, they alone get memory, within the engine's limit. */
kiln_status npy_read(FILE *file, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    header h = {0};
    KILN_TRY(read_header(file, &h, err));
    const size_t size = h.count * h.item_size;
    kiln_file_info info;
    if (kiln_file_get_info(kiln_stream_descriptor(file), &info) && info.kind == KILN_REGULAR_FILE && size > info.size)
        return kiln_fail(err, KILN_INVALID_FILE, "the file is truncated");
    const bool is_text = h.type == KILN_STRING;
    kiln_tensor *items;
    void *data;
    KILN_TRY(is_text ? kiln_tensor_create(NULL, KILN_U8, 1, &(int64_t){(int64_t)size}, &items, err)
                     : kiln_tensor_create(NULL, h.type, h.rank, h.shape, &items, err));
    kiln_status status = kiln_tensor_map(items, KILN_WRITE, &data, err);
    if (!status) status = read_items(file, &h, data, err);
    if (!status && is_text) status = make_strings(&h, data, out, err);
    if (!status && !is_text && !(status = kiln_tensor_unmap(items, err))) *out = kiln_tensor_retain(items);
    kiln_tensor_release(items);
    return status;
}

/* ---- Writing ---- */

static void write_header(FILE *file, const kiln_tensor *tensor, char letter, size_t size) {
    char text[512];
    int length = snprintf(text, sizeof text, "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (", letter, size);
    for (int i = 0; i < kiln_tensor_rank(tensor); i++)
        length += snprintf(text + length, sizeof text - length, "%" PRId64 ", ", kiln_tensor_shape(tensor)[i]);
    length += snprintf(text + length, sizeof text - length, ")}");
    const int prefix = MAGIC_SIZE + 4;
    const int padded = (prefix + length + HEADER_ALIGNMENT) / HEADER_ALIGNMENT * HEADER_ALIGNMENT - prefix;
    fprintf(file, MAGIC "%c%c%c%c%-*s\n", 1, 0, padded & 0xff, padded >> 8, padded - 1, text);
}

/* Gives the number of code points, or -1 if the text is not UTF-8. `item` may be NULL. */
static size_t to_utf32(const char *text, uint32_t *item) {
    size_t count = 0;
    for (uint32_t letter; (letter = kiln_utf8_read(&text)); count++)
        if (item) item[count] = letter;
    return *text ? (size_t)-1 : count;
}

/* Strings that are not all UTF-8 are written as bytes. */
static void write_strings(FILE *file, const kiln_tensor *tensor, const char *const *strings) {
    const size_t count = kiln_tensor_count(tensor);
    size_t letters = 1, bytes = 1;
    for (size_t i = 0; i < count; i++) {
        const size_t length = to_utf32(strings[i], NULL);
        if (length > letters) letters = length;
        if (strlen(strings[i]) > bytes) bytes = strlen(strings[i]);
    }
    const bool unicode = letters != (size_t)-1;
    const size_t size = unicode ? letters * sizeof(uint32_t) : bytes;
    write_header(file, tensor, unicode ? 'U' : 'S', unicode ? letters : bytes);
    void *item = cli_allocate(size, 1);
    for (size_t i = 0; i < count; i++) {
        memset(item, 0, size);
        if (unicode) to_utf32(strings[i], item);
        if (!unicode) memcpy(item, strings[i], strlen(strings[i]));
        fwrite(item, 1, size, file);
    }
    free(item);
}

kiln_status npy_write(FILE *file, kiln_tensor *tensor, kiln_error *err) {
    const kiln_type type = npy_nearest_type(kiln_tensor_type(tensor));
    if (type != kiln_tensor_type(tensor)) {
        kiln_tensor *widened;
        KILN_TRY(kiln_tensor_cast(tensor, type, &widened, err));
        const kiln_status status = npy_write(file, widened, err);
        kiln_tensor_release(widened);
        return status;
    }
    void *data;
    KILN_TRY(kiln_tensor_map(tensor, KILN_READ, &data, err));
    if (type == KILN_STRING) {
        write_strings(file, tensor, data);
    } else {
        write_header(file, tensor, letter_of(type), kiln_type_size(type));
        if (kiln_tensor_count(tensor)) fwrite(data, kiln_type_size(type), kiln_tensor_count(tensor), file);
    }
    return kiln_tensor_unmap(tensor, err);
}
