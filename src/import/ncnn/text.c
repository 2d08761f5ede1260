/* The .param file: a magic number, two counts, and the layers. As most ncnn releases do, it is read as words, wherever
 * its lines break, and what follows the last layer is ignored. */
#include "import/ncnn/ncnn.h"

#include "os/locale.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC = 7767517, FIRST_ARRAY_ID = -23300, MOST_BLOBS = 1 << 16 };

#define SPACES " \t\r\n\v\f"

typedef struct scanner {
    char *at;
    const char *end;
    int line;
} scanner;

/* Steps over a character, and makes it the end of what came before. */
static void cut(scanner *s) {
    if (!*s->at) return;
    s->line += *s->at == '\n' || (*s->at == '\r' && s->at[1] != '\n');
    *s->at++ = 0;
}

static void skip_spaces(scanner *s) {
    while (*s->at && strchr(SPACES, *s->at)) cut(s);
}

/* Empty at the end of the file. */
static char *next_word(scanner *s) {
    char *word = s->at;
    s->at += strcspn(word, SPACES);
    skip_spaces(s);
    return word;
}

/* -1 unless the word is a count. */
static long next_count(scanner *s) {
    char *word = next_word(s), *end;
    const long count = strtol(word, &end, 10);
    return *word && !*end && count >= 0 && count <= INT32_MAX ? count : -1;
}

/* False if what comes next is no "id=value". */
static bool parse_parameter(ncnn_importer *n, scanner *s, ncnn_layer *layer) {
    char *value;
    const long key = strtol(s->at, &value, 10);
    if (value == s->at) return false;
    const long id = key <= FIRST_ARRAY_ID && key > INT32_MIN ? FIRST_ARRAY_ID - key : key;
    if (*value != '=' || strchr(SPACES, value[1]) || id < 0 || id >= NCNN_PARAMETERS) {
        const int line = s->line;
        ncnn_fail(n, KILN_INVALID_FILE, "line %d: \"%.40s\" is no parameter", line, next_word(s));
        return false;
    }
    layer->parameters[id] = (struct ncnn_parameter){.text = ++value, .is_counted = key < 0};
    s->at = *value == '"' ? value + 1 + strcspn(value + 1, "\"\r\n") : value; /* quotes may hold spaces */
    next_word(s);
    return true;
}

static void parse_layer(ncnn_importer *n, scanner *s, ncnn_layer *layer) {
    layer->line = s->line;
    layer->type = next_word(s);
    layer->name = next_word(s);
    const long inputs = next_count(s), outputs = next_count(s);
    bool whole = inputs >= 0 && outputs >= 0 && inputs <= kiln_min(MOST_BLOBS, s->end - s->at) - outputs;
    if (whole && !(layer->blob_names = ncnn_allocate(n, inputs + outputs + 1, sizeof(char *)))) return;
    for (long i = 0; whole && i < inputs + outputs; i++) whole = *(layer->blob_names[i] = next_word(s));
    if (!whole) ncnn_fail(n, KILN_INVALID_FILE, "line %d is truncated, or is no layer", layer->line);
    layer->input_count = (int)inputs;
    layer->output_count = (int)outputs;
    while (!n->e.status && parse_parameter(n, s, layer)) continue;
}

void ncnn_parse(ncnn_importer *n, const kiln_mapped_file *file, ncnn_layers *layers) {
    char *rest = ncnn_allocate(n, file->size + 1, 1);
    if (!rest) return;
    if (file->size) memcpy(rest, file->data, file->size);
    if (!strncmp(rest, "\xff\xfe", 2) || !strncmp(rest, "\xfe\xff", 2))
        ncnn_fail(n, KILN_INVALID_FILE, "the file is UTF-16; save it as UTF-8");
    if (!strncmp(rest, "\xdd\x85\x76", 3))
        ncnn_fail(n, KILN_UNSUPPORTED,
                  "the file is ncnn's binary form of a .param; use the text that it was made from");
    if (!strncmp(rest, "\xef\xbb\xbf", 3)) rest += 3;
    scanner s = {.at = rest, .end = rest + strlen(rest), .line = 1};
    skip_spaces(&s);
    if (next_count(&s) != MAGIC)
        ncnn_fail(n, KILN_INVALID_FILE, "it does not begin with %d, as an ncnn .param file does", MAGIC);
    const long declared = next_count(&s);
    n->spare_blobs = next_count(&s);
    if (declared < 1 || n->spare_blobs < 0) ncnn_fail(n, KILN_INVALID_FILE, "the number of layers or blobs is missing");
    while (!n->e.status && layers->count < (size_t)declared) {
        if (!*s.at)
            ncnn_fail(n, KILN_INVALID_FILE, "it declares %ld layers, but has %zu, so it may be truncated", declared,
                      layers->count);
        ncnn_layer layer = {0};
        parse_layer(n, &s, &layer);
        if (!KILN_APPEND(*layers, layer)) ncnn_fail(n, KILN_OUT_OF_MEMORY, "out of memory");
    }
}

/* ---- Parameters ---- */

static int count_commas(const char *text) {
    int count = 0;
    while ((text = strchr(text, ','))) text++, count++;
    return count;
}

/* ncnn keeps the bits of an array as it read them, so ncnnoptimize writes some floats as integers: 1065353216 for 1. A
 * small integer would be a subnormal number, which nobody means. */
static double as_float(double number, const char *text) {
    if (fabs(number) < 0x1p23 || fabs(number) > INT32_MAX || strcspn(text, ".eE") < strcspn(text, ",")) return number;
    const int32_t bits = (int32_t)number;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Converters that ran in some locales wrote "0,5" for 0.5, which shows as twice the numbers that are due. */
static ncnn_array read_numbers(ncnn_importer *n, int id, bool is_scalar, bool is_float_array) {
    const struct ncnn_parameter *p = &n->layer->parameters[id];
    char *text = p->text ? ncnn_allocate(n, strlen(p->text) + 1, 1) : NULL;
    if (!text) return (ncnn_array){0};
    memcpy(text, p->text, strlen(p->text));
    if (text[strlen(text) - 1] == ',') text[strlen(text) - 1] = 0;
    const int found = count_commas(text) + !p->is_counted;
    const long due = p->is_counted ? strtol(text, &text, 10) : is_scalar ? 1 : found;
    text += p->is_counted && *text == ',';
    bool valid = (due == found || (found % 2 == 0 && due == found / 2)) && (!is_scalar || due == 1);
    ncnn_array array = {0, valid ? ncnn_allocate(n, (size_t)due + 1, sizeof(double)) : NULL};
    while (array.at && valid && array.count < due) {
        char *end = due < found ? strchr(text, ',') : NULL;
        if (end) *end = '.';
        const double number = kiln_parse_double(text, &end);
        array.at[array.count++] = is_float_array ? as_float(number, text) : number;
        valid = end > text;
        text = end + strcspn(end, ","); /* ncnn ignores what follows a number, as in "0.5f" */
        text += *text == ',';
    }
    if (!valid) ncnn_fail(n, KILN_INVALID_FILE, "parameter %d is \"%.40s\", which makes no sense", id, p->text);
    return n->e.status ? (ncnn_array){0} : array;
}

static ncnn_array require_integers(ncnn_importer *n, int id, ncnn_array array) {
    for (int i = 0; i < array.count; i++)
        if (array.at[i] != trunc(array.at[i]) || array.at[i] < INT32_MIN || array.at[i] > INT32_MAX)
            ncnn_fail(n, KILN_INVALID_FILE, "parameter %d has %g, which is no integer of 32 bits", id, array.at[i]);
    return n->e.status ? (ncnn_array){0} : array;
}

ncnn_array ncnn_floats(ncnn_importer *n, int id) { return read_numbers(n, id, false, true); }
ncnn_array ncnn_ints(ncnn_importer *n, int id) { return require_integers(n, id, read_numbers(n, id, false, false)); }

float ncnn_float(ncnn_importer *n, int id, float fallback) {
    const ncnn_array array = read_numbers(n, id, true, false);
    return array.count ? (float)array.at[0] : fallback;
}

int ncnn_scalar(ncnn_importer *n, int id, float fallback) {
    return kiln_edit_scalar(&n->e, ncnn_float(n, id, fallback));
}

int64_t ncnn_int(ncnn_importer *n, int id, int64_t fallback) {
    const ncnn_array array = require_integers(n, id, read_numbers(n, id, true, false));
    return array.count ? (int64_t)array.at[0] : fallback;
}

int64_t ncnn_positive(ncnn_importer *n, int id, int64_t fallback) {
    const int64_t value = ncnn_int(n, id, fallback);
    if (value < 1) ncnn_fail(n, KILN_INVALID_FILE, "parameter %d must be positive, but is %d", id, (int)value);
    return kiln_max(value, 1);
}

int ncnn_choice(ncnn_importer *n, int id, int fallback, int first, int last) {
    const int value = (int)ncnn_int(n, id, fallback);
    if (value < first || value > last)
        ncnn_fail(n, KILN_UNSUPPORTED, "parameter %d is %d, which is unknown", id, value);
    return n->e.status ? first : value;
}

const char *ncnn_string(ncnn_importer *n, int id) {
    const char *text = n->layer->parameters[id].text;
    if (!text) return NULL;
    text += *text == '"';
    const size_t length = strcspn(text, "\"");
    char *copy = length ? ncnn_allocate(n, length + 1, 1) : NULL;
    return copy ? memcpy(copy, text, length) : NULL;
}
