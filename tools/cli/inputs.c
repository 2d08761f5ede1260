/* A job's inputs, from files or at random. */
#include "npy.h"
#include "os/file.h"
#include "os/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Objects serve as tables from names, which may be any bytes, to numbers. The first number of a name stays. */
static void note_number(json_t *table, const char *name, json_int_t number) {
    if (name && !json_object_get(table, name)) json_object_set_new_nocheck(table, name, json_integer(number));
}

/* -1 if the name is not there. */
static json_int_t number_for(const json_t *table, const char *name) {
    const json_t *number = name ? json_object_get(table, name) : NULL;
    return number ? json_integer_value(number) : -1;
}

/* The input that "NAME=VALUE" names, or -1. Either part may have "=" in it. */
static json_int_t find_named(const json_t *inputs, const char *argument, const char **value) {
    char *name = cli_format("%s", argument);
    json_int_t input = -1;
    for (char *equals; input < 0 && (equals = strrchr(name, '='));) {
        *equals = '\0';
        input = number_for(inputs, name);
    }
    *value = argument + strlen(name) + 1;
    free(name);
    return input;
}

/* Deals "NAME=VALUE" arguments out to a list for each input, and lists the others. */
static void deal_named(const cli_job *job, const cli_list *arguments, cli_list *dealt, cli_list *unnamed) {
    json_t *inputs = json_object();
    for (size_t i = 0; i < job->input_count; i++)
        note_number(inputs, kiln_model_input(job->model, i)->name, (json_int_t)i);
    for (size_t k = 0; k < arguments->count; k++) {
        const char *value;
        const json_int_t input = find_named(inputs, arguments->items[k], &value);
        cli_list_add(input < 0 ? unnamed : &dealt[input], input < 0 ? arguments->items[k] : value);
    }
    json_decref(inputs);
}

static kiln_status refuse_repeats(const cli_job *job, const cli_list *dealt, kiln_error *err) {
    for (size_t i = 0; i < job->input_count; i++) {
        const kiln_port *port = kiln_model_input(job->model, i);
        if (dealt[i].count + (job->inputs[i] != NULL) > 1 && port->kind != KILN_SEQUENCE)
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "input \"%s\" is given twice", port->name);
    }
    return KILN_OK;
}

/* These go to the unset inputs in order. */
static kiln_status deal_unnamed(const cli_job *job, const cli_list *arguments, cli_list *dealt, kiln_error *err) {
    size_t next = 0;
    for (size_t k = 0; k < arguments->count; k++) {
        const char *argument = arguments->items[k];
        if (strchr(argument, '=') && !kiln_path_exists(argument)) { /* the library's error lists the names */
            char *name = cli_format("%.*s", (int)strcspn(argument, "="), argument);
            const kiln_status status = kiln_model_find_input(job->model, name, &(size_t){0}, err);
            free(name);
            return status;
        }
        while (next < job->input_count && (dealt[next].count || job->inputs[next])) next++;
        if (next == job->input_count)
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "\"%s\" is one input too many: the model has %zu", argument,
                             job->input_count);
        cli_list_add(&dealt[next], argument);
    }
    return KILN_OK;
}

typedef kiln_status array_maker(const cli_job *job, size_t input, const char *value, kiln_tensor **out,
                                kiln_error *err);

static kiln_status make_input(cli_job *job, size_t input, const cli_list *values, array_maker *make, kiln_error *err) {
    const kiln_port *port = kiln_model_input(job->model, input);
    if (port->kind != KILN_SEQUENCE) return make(job, input, values->items[0], &job->inputs[input], err);
    kiln_tensor **items = cli_allocate(values->count, sizeof(kiln_tensor *));
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < values->count && !status; i++) status = make(job, input, values->items[i], &items[i], err);
    if (!status)
        status =
            kiln_tensor_create_sequence(kiln_tensor_type(items[0]), items, values->count, &job->inputs[input], err);
    cli_release_tensors(items, values->count);
    free(items);
    return status;
}

static kiln_status make_inputs(cli_job *job, const cli_list *arguments, array_maker *make, kiln_error *err) {
    cli_list *dealt = cli_allocate(job->input_count, sizeof *dealt);
    cli_list unnamed = {0};
    deal_named(job, arguments, dealt, &unnamed);
    kiln_status status = refuse_repeats(job, dealt, err);
    if (!status) status = deal_unnamed(job, &unnamed, dealt, err);
    free(unnamed.items);
    for (size_t i = 0; i < job->input_count; i++) {
        if (!status && dealt[i].count && !job->inputs[i]) status = make_input(job, i, &dealt[i], make, err);
        free(dealt[i].items);
    }
    free(dealt);
    return status;
}

/* Replaces an array with its cast, or with NULL on failure. */
static kiln_status cast_in_place(kiln_tensor **tensor, kiln_type type, kiln_error *err) {
    kiln_tensor *original = *tensor;
    if (kiln_tensor_type(original) == type) return KILN_OK;
    const kiln_status status = kiln_tensor_cast(original, type, tensor, err);
    kiln_tensor_release(original);
    return status;
}

/* ---- From files ---- */

static kiln_status read_array(const cli_job *job, size_t input, const char *path, kiln_tensor **out, kiln_error *err) {
    const kiln_port *port = kiln_model_input(job->model, input);
    FILE *file = kiln_stream_open(path);
    kiln_status status = file ? npy_read(file, out, err) : kiln_fail(err, KILN_IO_ERROR, "%s", strerror(errno));
    if (file) fclose(file);
    if (!status && port->type && kiln_tensor_type(*out) == npy_nearest_type(port->type))
        status = cast_in_place(out, port->type, err);
    return status ? kiln_error_wrap(err, status, "reading \"%s\" for input \"%s\"", path, port->name) : KILN_OK;
}

static kiln_status override_named_defaults(cli_job *job, const cli_list *files, kiln_error *err) {
    cli_list names = {0};
    const kiln_port *port;
    for (size_t i = 0; (port = kiln_model_default(job->model, i)); i++) {
        const size_t length = strlen(port->name);
        bool named = false;
        for (size_t k = 0; k < files->count; k++)
            named |= !strncmp(files->items[k], port->name, length) && files->items[k][length] == '=';
        if (named) cli_list_add(&names, port->name);
    }
    const kiln_status status = names.count ? cli_job_override(job, &names, err) : KILN_OK;
    free(names.items);
    return status;
}

kiln_status cli_read_inputs(cli_job *job, const cli_list *files, kiln_error *err) {
    KILN_TRY(override_named_defaults(job, files, err));
    return make_inputs(job, files, read_array, err);
}

/* ---- At random ---- */

/* Wide integers are indices or masks, for which 0 and 1 are always valid; a lone one is a size or a count. */
static void random_range(kiln_type type, size_t count, double *low, double *high) {
    *low = count == 1 ? 1 : 0;
    *high = 2;
    if (cli_type_is_float(type)) *low = 0, *high = 1;
    if (type == KILN_U8) *low = 0, *high = 256;
    if (type == KILN_I8) *low = -128, *high = 128;
}

static kiln_status random_array(kiln_type type, int rank, const int64_t *shape, size_t seed, kiln_tensor **out,
                                kiln_error *err) {
    if (type == KILN_STRING) return kiln_fail(err, KILN_INVALID_ARGUMENT, "strings cannot be made up; give a file");
    void *data;
    KILN_TRY(kiln_tensor_create(NULL, KILN_F32, rank, shape, out, err));
    KILN_TRY(kiln_tensor_map(*out, KILN_WRITE, &data, err));
    const size_t count = kiln_tensor_count(*out);
    double low, high;
    random_range(type, count, &low, &high);
    uint64_t state = seed;
    for (size_t i = 0; i < count; i++)
        ((float *)data)[i] = (float)(low + (high - low) * 0.9999 * kiln_random_unit(&state));
    KILN_TRY(kiln_tensor_unmap(*out, err));
    return cast_in_place(out, type ? type : KILN_F32, err);
}

static kiln_status array_of_shape(const cli_job *job, size_t input, const char *text, kiln_tensor **out,
                                  kiln_error *err) {
    int64_t shape[KILN_MAX_RANK];
    int rank = 0;
    for (const char *at = text; strcmp(text, "scalar") != 0; at++) {
        char *end;
        const long long size = strtoll(at, &end, 10);
        if (end == at || size < 0 || !strchr("x,", *end) || rank == KILN_MAX_RANK)
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "\"%s\" is not a shape such as 1x3x224x224", text);
        shape[rank++] = size;
        if (!*(at = end)) break;
    }
    const kiln_port *port = kiln_model_input(job->model, input);
    const kiln_status status = random_array(port->type, rank, shape, input, out, err);
    return status ? kiln_error_wrap(err, status, "input \"%s\"", port->name) : KILN_OK;
}

/* Notes the sizes that an input gives to named dimensions, if it is set. */
static void note_sizes(const cli_job *job, size_t input, json_t *sizes) {
    const kiln_port *port = kiln_model_input(job->model, input);
    if (!job->inputs[input] || kiln_tensor_rank(job->inputs[input]) != port->rank) return;
    for (int axis = 0; axis < port->rank; axis++)
        note_number(sizes, port->dimensions[axis].name, kiln_tensor_shape(job->inputs[input])[axis]);
}

static kiln_status ask_for_shape(const kiln_port *port, const int64_t *shape, kiln_error *err) {
    char example[512] = "AxBx...";
    size_t length = 0;
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dimensions[axis].name, *separator = axis ? "x" : "";
        length +=
            shape[axis] >= 0
                ? snprintf(example + length, sizeof example - length, "%s%" PRId64, separator, shape[axis])
                : snprintf(example + length, sizeof example - length, "%s<%.40s>", separator, name ? name : "size");
    }
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "input \"%s\" has no fixed shape; give one with --shape %s=%s",
                     port->name, port->name, example);
}

static kiln_status declared_array(cli_job *job, size_t input, const json_t *sizes, kiln_error *err) {
    const kiln_port *port = kiln_model_input(job->model, input);
    if (port->optional) return kiln_tensor_create_absent(&job->inputs[input], err);
    int64_t shape[KILN_MAX_RANK] = {0};
    bool known = port->rank >= 0 && port->kind == KILN_ARRAY;
    for (int axis = 0; axis < port->rank; axis++) {
        const kiln_dimension dimension = port->dimensions[axis];
        shape[axis] = dimension.size >= 0 ? dimension.size : number_for(sizes, dimension.name);
        if (shape[axis] < 0 && !axis && port->rank > 1) shape[axis] = 1; /* the batch */
        known &= shape[axis] >= 0;
    }
    if (!known) return ask_for_shape(port, shape, err);
    const kiln_status status = random_array(port->type, port->rank, shape, input, &job->inputs[input], err);
    return status ? kiln_error_wrap(err, status, "input \"%s\"", port->name) : KILN_OK;
}

kiln_status cli_random_inputs(cli_job *job, const cli_list *shapes, kiln_error *err) {
    KILN_TRY(make_inputs(job, shapes, array_of_shape, err));
    json_t *sizes = json_object();
    for (size_t i = 0; i < job->input_count; i++) note_sizes(job, i, sizes);
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < job->input_count && !status; i++)
        if (!job->inputs[i] && !(status = declared_array(job, i, sizes, err))) note_sizes(job, i, sizes);
    json_decref(sizes);
    return status;
}
