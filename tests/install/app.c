/* A small app:  app MODEL DEVICE [SHIPPED_CACHE]
 *
 * Runs a model of one f32 input, with 8 for each free size, and prints the start of its first output. MODEL is read
 * from standard input, into memory, if it is "-". */
#include <kiln/kiln.h>
#include <stdio.h>
#include <string.h>

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        if (call) return err->status;                                                                                  \
    } while (0)

typedef struct app {
    kiln_model *model;
    kiln_device *device;
    kiln_session *session;
    kiln_tensor *input, *output;
} app;

/* Names that the library uses inside. An app is free to have them too. */
int core, mnn_root, staging_take, kiln_seconds;

static kiln_status load(const char *path, kiln_model **out, kiln_error *err) {
    static char bytes[1 << 22];
    if (strcmp(path, "-") != 0) return kiln_model_load(path, out, err);
    return kiln_model_load_memory(bytes, fread(bytes, 1, sizeof bytes, stdin), NULL, 0, out, err);
}

static kiln_status make_input(const kiln_port *port, kiln_tensor **out, kiln_error *err) {
    int64_t shape[KILN_MAX_RANK] = {1, 3, 8, 8};
    const int rank = port->rank < 0 ? 4 : port->rank;
    for (int i = 0; i < port->rank; i++) shape[i] = port->dimensions[i].size > 0 ? port->dimensions[i].size : i ? 8 : 1;
    float *values;
    TRY(kiln_tensor_create(NULL, KILN_F32, rank, shape, out, err));
    TRY(kiln_tensor_map(*out, KILN_WRITE, (void **)&values, err));
    for (size_t i = 0; i < kiln_tensor_count(*out); i++) values[i] = (float)(i * 7 % 16) / 16;
    return kiln_tensor_unmap(*out, err);
}

static kiln_status run(app *a, char **arguments, kiln_error *err) {
    const kiln_session_options options = {.shipped_cache = arguments[3]};
    TRY(load(arguments[1], &a->model, err));
    TRY(kiln_device_open(arguments[2], &a->device, err));
    TRY(kiln_session_create(a->model, a->device, &options, &a->session, err));
    TRY(make_input(kiln_model_input(a->model, 0), &a->input, err));
    TRY(kiln_session_run_some(a->session, &a->input, 1, &(size_t){0}, &a->output, 1, err));
    const float *values;
    TRY(kiln_tensor_map(a->output, KILN_READ, (void **)&values, err));
    for (size_t i = 0; i < kiln_tensor_count(a->output) && i < 1000; i++) printf("%.9g\n", values[i]);
    return kiln_tensor_unmap(a->output, err);
}

int main(int count, char **arguments) {
    if (count < 3) return 2;
    app a = {0};
    kiln_error err;
    const kiln_status status = run(&a, arguments, &err);
    if (status) fprintf(stderr, "%s\n", err.message);
    kiln_tensor_release(a.output);
    kiln_tensor_release(a.input);
    kiln_session_release(a.session);
    kiln_device_release(a.device);
    kiln_model_release(a.model);
    return status != KILN_OK;
}
