/* Errors, JSON and other text for the user. */
#include "cli.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

static void *or_exit(void *memory) {
    if (memory) return memory;
    fputs("kiln: out of memory\n", stderr);
    exit(CLI_FAILURE);
}

KILN_PRINTF(1, 0) static char *format_list(const char *format, va_list arguments) {
    char *text;
    return or_exit(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

int cli_finish(kiln_status status, const kiln_error *err) {
    if (!status) return CLI_SUCCESS;
    fflush(stdout);
    fprintf(stderr, "kiln: %s\n", err->message);
    return CLI_FAILURE;
}

void *cli_allocate(size_t count, size_t size) { return or_exit(calloc(count ? count : 1, size)); }

char *cli_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

void cli_list_add(cli_list *list, const char *item) {
    if (!(list->count & (list->count - 1))) /* the list doubles at each power of two */
        list->items = or_exit(realloc(list->items, (2 * list->count + 1) * sizeof *list->items));
    list->items[list->count++] = item;
}

json_t *cli_json_text(const char *text) {
    json_t *value = text ? json_string(text) : json_null();
    if (value) return value;
    char *ascii = cli_format("%s", text); /* it is not UTF-8 */
    for (char *at = ascii; *at; at++)
        if (*at & 0x80) *at = '?';
    value = json_string(ascii);
    free(ascii);
    return value;
}

const char *cli_text_field(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

kiln_status cli_print_json(json_t *value, kiln_error *err) {
    char *text = json_dumps(value, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_decref(value);
    if (!text) return kiln_fail(err, KILN_OUT_OF_MEMORY, "out of memory");
    puts(text);
    free(text);
    return KILN_OK;
}

cli_description cli_describe(const kiln_tensor *tensor) {
    cli_description out = {"absent"};
    const char *type = kiln_type_name(kiln_tensor_type(tensor));
    if (kiln_tensor_kind(tensor) == KILN_SEQUENCE)
        snprintf(out.text, sizeof out.text, "sequence of %zu %s arrays", kiln_tensor_count(tensor), type);
    if (kiln_tensor_kind(tensor) != KILN_ARRAY) return out;
    const int rank = kiln_tensor_rank(tensor);
    size_t length = snprintf(out.text, sizeof out.text, "%s %s", type, rank ? "" : "scalar");
    for (int i = 0; i < rank; i++)
        length += snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64, i ? "x" : "",
                           kiln_tensor_shape(tensor)[i]);
    return out;
}

double cli_milliseconds(void) { return kiln_seconds() * 1e3; }
