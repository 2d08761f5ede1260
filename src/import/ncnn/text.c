/* The .param file: a magic number, two counts, and a line for each layer. */
#include "import/ncnn/ncnn.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC = 7767517, FIRST_ARRAY_ID = -23300, MOST_BLOBS = 1 << 16 };

static char *next_word(char **rest) { return strtok_r(*rest, " \t", rest); }

/* -1 unless the word is a count. */
static long count_in(const char *word) {
    char *end;
    const long count = word ? strtol(word, &end, 10) : -1;
    return word && !*end && count >= 0 && count <= INT32_MAX ? count : -1;
}

static void parse_parameter(ncnn_importer *n, ncnn_layer *layer, char *word) {
    char *end;
    const long key = strtol(word, &end, 10), id = key <= FIRST_ARRAY_ID && key > INT32_MIN ? FIRST_ARRAY_ID - key : key;
    if (end == word || *end != '=' || !end[1] || id < 0 || id >= NCNN_PARAMETERS)
        ncnn_fail(n, KILN_INVALID_FILE, "line %d: \"%.40s\" is no parameter", layer->line, word);
    else
        layer->parameters[id] = (struct ncnn_parameter){end + 1, key < 0};
}

static void parse_layer(ncnn_importer *n, char *rest, ncnn_layer *layer) {
    layer->type = next_word(&rest);
    layer->name = next_word(&rest);
    const long inputs = count_in(next_word(&rest)), outputs = count_in(next_word(&rest));
    bool whole = inputs >= 0 && outputs > 0 && inputs + outputs <= kiln_min(MOST_BLOBS, (int64_t)strlen(rest));
    if (whole && !(layer->blob_names = ncnn_allocate(n, inputs + outputs, sizeof(char *)))) return;
    for (long i = 0; whole && i < inputs + outputs; i++) whole = (layer->blob_names[i] = next_word(&rest)) != NULL;
    if (!whole) ncnn_fail(n, KILN_INVALID_FILE, "line %d is truncated, or is no layer", layer->line);
    layer->input_count = (int)inputs;
    layer->output_count = (int)outputs;
    for (char *word; !n->e.status && (word = next_word(&rest));) parse_parameter(n, layer, word);
}

/* The next line that is not blank, however it ends; or NULL. */
static char *next_line(char **rest, int *number) {
    while (**rest) {
        char *line = *rest, *end = line + strcspn(line, "\r\n");
        *rest = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != 0);
        *end = 0;
        ++*number;
        if (line[strspn(line, " \t")]) return line;
    }
    return NULL;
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
    int number = 0;
    char *line = next_line(&rest, &number);
    if (!line || count_in(next_word(&line)) != MAGIC)
        ncnn_fail(n, KILN_INVALID_FILE, "it does not begin with %d, as an ncnn .param file does", MAGIC);
    line = next_line(&rest, &number);
    const long declared = line ? count_in(next_word(&line)) : -1;
    if (declared < 1) ncnn_fail(n, KILN_INVALID_FILE, "the number of layers is missing");
    while (!n->e.status && (line = next_line(&rest, &number))) {
        ncnn_layer layer = {.line = number};
        parse_layer(n, line, &layer);
        if (!KILN_APPEND(*layers, layer)) ncnn_fail(n, KILN_OUT_OF_MEMORY, "out of memory");
    }
    if (layers->count != (size_t)declared)
        ncnn_fail(n, KILN_INVALID_FILE, "it declares %ld layers, but has %zu%s", declared, layers->count,
                  layers->count < (size_t)declared ? ", so it may be truncated" : "");
}

/* ---- Parameters ---- */

static int count_commas(const char *text) {
    int count = 0;
    while ((text = strchr(text, ','))) text++, count++;
    return count;
}

/* Converters that ran in some locales wrote "0,5" for 0.5, which shows as twice the numbers that are due. */
static ncnn_array read_numbers(ncnn_importer *n, int id, bool is_scalar) {
    const struct ncnn_parameter *p = &n->layer->parameters[id];
    char *text = p->text ? ncnn_allocate(n, strlen(p->text) + 1, 1) : NULL;
    if (!text) return (ncnn_array){0};
    memcpy(text, p->text, strlen(p->text));
    if (!p->is_counted && text[strlen(text) - 1] == ',') text[strlen(text) - 1] = 0;
    const int found = count_commas(text) + !p->is_counted;
    const long due = p->is_counted ? strtol(text, &text, 10) : is_scalar ? 1 : found;
    text += p->is_counted && *text == ',';
    bool valid = (due == found || (found % 2 == 0 && due == found / 2)) && (!is_scalar || due == 1);
    ncnn_array array = {0, valid ? ncnn_allocate(n, (size_t)due + 1, sizeof(double)) : NULL};
    while (array.at && valid && array.count < due) {
        char *end = due < found ? strchr(text, ',') : NULL;
        if (end) *end = '.';
        array.at[array.count++] = kiln_parse_double(text, &end);
        valid = end > text && *end == (array.count < due ? ',' : 0);
        text = end + 1;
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

ncnn_array ncnn_floats(ncnn_importer *n, int id) { return read_numbers(n, id, false); }
ncnn_array ncnn_ints(ncnn_importer *n, int id) { return require_integers(n, id, read_numbers(n, id, false)); }

float ncnn_float(ncnn_importer *n, int id, float fallback) {
    const ncnn_array array = read_numbers(n, id, true);
    return array.count ? (float)array.at[0] : fallback;
}

int64_t ncnn_int(ncnn_importer *n, int id, int64_t fallback) {
    const ncnn_array array = require_integers(n, id, read_numbers(n, id, true));
    return array.count ? (int64_t)array.at[0] : fallback;
}

int64_t ncnn_positive(ncnn_importer *n, int id, int64_t fallback) {
    const int64_t value = ncnn_int(n, id, fallback);
    if (value < 1) ncnn_fail(n, KILN_INVALID_FILE, "parameter %d must be positive, but is %d", id, (int)value);
    return kiln_max(value, 1);
}

const char *ncnn_string(ncnn_importer *n, int id) {
    const char *text = n->layer->parameters[id].text;
    if (!text) return NULL;
    text += *text == '"';
    const size_t length = strcspn(text, "\"");
    char *copy = length ? ncnn_allocate(n, length + 1, 1) : NULL;
    return copy ? memcpy(copy, text, length) : NULL;
}
