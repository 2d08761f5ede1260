#include "selftest.h"

#include "os/library.h"
#include "os/process.h"

#include <stdlib.h>
#include <string.h>

typedef struct supervisor {
    cli_selftest_options options;
    bool json, ended;
    json_t *device, *results;
    json_t *pending; /* the result of the item that is under way */
    int next, failures;
} supervisor;

static void print_heading(const json_t *device) {
    printf("kiln %s on %s: %s (%s), %.1f GiB%s\n\n%-24s %-8s %10s %10s  %s\n", kiln_version(),
           cli_text_field(device, "id"), cli_text_field(device, "name"), cli_text_field(device, "driver"),
           json_number_value(json_object_get(device, "memory_bytes")) / (1 << 30),
           json_is_true(json_object_get(device, "software")) ? ", software" : "", "kernel family", "result", "ms",
           "GFLOP/s", "on");
}

static void print_result(const json_t *result, bool ok) {
    const json_t *ms = json_object_get(result, "ms");
    const char *kernel = cli_text_field(result, "kernel"), *error = cli_text_field(result, "error");
    printf("%-24s %s", cli_text_field(result, "name"), cli_text_field(result, "status"));
    const int padding = 8 - (int)strlen(cli_text_field(result, "status"));
    if (ms)
        printf("%*s %10.3f %10.1f  ", padding, "", json_real_value(ms),
               json_real_value(json_object_get(result, "gflops")));
    else if (!ok)
        printf("%*s %21s  ", padding, "", "");
    if (ms || !ok) printf("%s%s%s", kernel, *kernel ? ", " : "", cli_text_field(result, "problem"));
    printf("%s%.600s\n", *error ? "\n    " : "", error);
}

static void add_result(supervisor *s, json_t *result) {
    const bool ok = !strcmp(cli_text_field(result, "status"), "ok");
    s->failures += !ok;
    json_array_append(s->results, result);
    if (!s->json) print_result(result, ok);
    fflush(stdout);
}

static void set_pending(supervisor *s, json_t *result) {
    json_decref(s->pending);
    s->pending = json_incref(result);
}

static kiln_status take_message(supervisor *s, const json_t *message, kiln_error *err) {
    json_t *result = json_object_get(message, "result"), *device = json_object_get(message, "device");
    if (json_object_get(message, "error"))
        return kiln_fail(err, KILN_UNAVAILABLE, "%s", cli_text_field(message, "error"));
    if (device && !s->device) {
        s->device = json_incref(device);
        s->options.device = cli_text_field(device, "id"); /* "auto" must not choose anew */
        if (!s->json) print_heading(device);
    }
    if (json_object_get(message, "next")) {
        s->next = (int)json_integer_value(json_object_get(message, "next"));
        set_pending(s, result);
    }
    if (json_object_get(message, "done")) {
        set_pending(s, NULL);
        if (result) add_result(s, result);
    }
    s->ended |= json_object_get(message, "end") != NULL;
    return KILN_OK;
}

/* The end of what the worker wrote to stderr, where a driver says why it gave up. */
static json_t *last_words(const kiln_child *child) {
    char text[512] = "";
    if (fseek(child->messages, 1 - (long)sizeof text, SEEK_END) && fseek(child->messages, 0, SEEK_SET)) return NULL;
    size_t length = fread(text, 1, sizeof text - 1, child->messages);
    while (length && text[length - 1] == '\n') text[--length] = '\0';
    char *words = cli_format("exit status %d%s%s", child->exit_status, length ? ": " : "", text);
    json_t *value = cli_json_text(words);
    free(words);
    return value;
}

static kiln_status follow_worker(supervisor *s, kiln_child *child, kiln_error *err) {
    const int first = s->next;
    bool hung = false;
    kiln_status status = KILN_OK;
    for (char line[16384]; !status && !hung && !s->ended && fgets(line, sizeof line, child->output);) {
        json_t *message = json_loads(line, 0, NULL); /* NULL for whatever a driver prints */
        hung = json_object_get(message, "hung") != NULL;
        status = take_message(s, message, err);
        json_decref(message);
    }
    if (status || s->ended) return status;
    if (!hung) kiln_child_wait(child, true);
    if (s->next == first)
        return kiln_fail(err, KILN_DEVICE_ERROR, "opening the device %s", hung ? "hung" : "ended the process");
    if (!s->pending) return KILN_OK;
    json_object_set_new(s->pending, "status", json_string(hung ? "hung" : "crashed"));
    if (!hung) json_object_set_new(s->pending, "error", last_words(child));
    add_result(s, s->pending);
    set_pending(s, NULL);
    return KILN_OK;
}

static kiln_status run_worker(supervisor *s, const char *program, kiln_error *err) {
    const cli_selftest_options *o = &s->options;
    char first[16], limit[32];
    snprintf(first, sizeof first, "%d", s->next);
    snprintf(limit, sizeof limit, "%g", o->limit);
    const char *const arguments[] = {program,
                                     "selftest",
                                     "--worker",
                                     first,
                                     "--device",
                                     o->device,
                                     "--limit",
                                     limit,
                                     "--only",
                                     o->only ? o->only : "",
                                     o->thorough ? "--all" : NULL,
                                     NULL};
    kiln_child child = {0};
    const kiln_status status = kiln_child_start(&child, arguments, KILN_CHILD_INPUT | KILN_CHILD_OUTPUT)
                                   ? follow_worker(s, &child, err)
                                   : kiln_system_error(err);
    kiln_child_close(&child);
    return status;
}

static kiln_status summarize(const supervisor *s, double seconds, kiln_error *err) {
    if (s->json)
        return cli_print_json(json_pack("{ss sO sO si sf}", "version", kiln_version(), "device", s->device, "results",
                                        s->results, "failed", s->failures, "seconds", seconds),
                              err);
    printf("\n%d passed, %d failed, in %.0f s\n", (int)json_array_size(s->results) - s->failures, s->failures, seconds);
    if (s->failures) puts("KILN_DISABLE_KERNELS=family,... leaves families out. Please report this output.");
    return KILN_OK;
}

int cli_selftest(int argc, char **argv) {
    supervisor s = {.options = {.device = "auto", .limit = 30}};
    int worker = -1;
    const cli_option options[] = {
        {"device", 0, "ID", "auto (the default), cpu, cuda[:N], vulkan[:N] or opencl[:N]", .text = &s.options.device},
        {"only", 0, "WORD", "test only the families whose names hold this", .text = &s.options.only},
        {"all", 0, NULL, "check every variant of each family, which takes far longer", .flag = &s.options.thorough},
        {"limit", 0, "SECONDS", "after which a kernel counts as hung (30)", .real = &s.options.limit},
        {"json", 0, NULL, "print JSON", .flag = &s.json},
        {"worker", 0, "N", "for the self-test's own child process", .number = &worker},
        {0}};
    cli_parse(
        &(cli_syntax){"selftest [--device ID] [--json]",
                      "Checks each kernel family that the device offers against the CPU, and times the main ones\n"
                      "and the built-in model. The exit status is 1 if one is wrong, fails, crashes or hangs.",
                      options},
        argc, argv);
    if (s.options.limit <= 0) cli_usage_error(argv[0], "--limit must be more than 0");
    if (worker >= 0) return cli_selftest_work(&s.options, worker);

    const double start = kiln_seconds();
    kiln_error err;
    char *program = kiln_own_binary_path();
    s.results = json_array();
    kiln_status status = program ? KILN_OK : kiln_fail(&err, KILN_IO_ERROR, "the program's own file cannot be found");
    while (!status && !s.ended) status = run_worker(&s, program, &err);
    if (!status && !json_array_size(s.results))
        status = kiln_fail(&err, KILN_INVALID_ARGUMENT, "%s offers no family whose name holds \"%s\"", s.options.device,
                           s.options.only ? s.options.only : "");
    /* A device that does not come back after a crash leaves a report all the same. */
    if (json_array_size(s.results) && summarize(&s, kiln_seconds() - start, status ? NULL : &err))
        status = KILN_IO_ERROR;
    json_decref(s.device);
    json_decref(s.results);
    json_decref(s.pending);
    free(program);
    return status ? cli_finish(status, &err) : s.failures ? CLI_FAILURE : CLI_SUCCESS;
}
