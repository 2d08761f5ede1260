#include "cli.h"
#include "os/folder.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct checker {
    cli_engine engine;
    cli_tolerance tolerance;
    kiln_device *device;
    long shard, shard_count;
    bool json;
    json_t *cases; /* for --json */
    long found, passed, failed, on_device;
} checker;

static bool exists(char *path) {
    const bool found = kiln_path_exists(path);
    free(path);
    return found;
}

static kiln_status load_value(const char *set, const char *role, size_t index, const kiln_port *port, kiln_tensor **out,
                              kiln_error *err) {
    char *path = cli_format("%s/%s_%zu.pb", set, role, index);
    const kiln_status status = kiln_tensor_load_onnx(path, port->kind, port->optional, out, err);
    free(path);
    return status;
}

static kiln_status check_output(const checker *c, const cli_job *job, const char *set, size_t index, kiln_error *err) {
    const kiln_port *port = kiln_model_output(job->model, index);
    kiln_tensor *expected;
    KILN_TRY(load_value(set, "output", index, port, &expected, err));
    const kiln_status status = cli_compare(job->outputs[index], expected, c->tolerance, err);
    kiln_tensor_release(expected);
    return status ? kiln_error_wrap(err, status, "wrong output %zu (\"%s\")", index, port->name) : KILN_OK;
}

static kiln_status check_set(const checker *c, cli_job *job, const char *set, kiln_error *err) {
    cli_release_tensors(job->inputs, job->input_count);
    cli_release_tensors(job->outputs, job->output_count);
    if (exists(cli_format("%s/input_%zu.pb", set, job->input_count)) ||
        exists(cli_format("%s/output_%zu.pb", set, job->output_count)))
        return kiln_fail(err, KILN_INVALID_FILE, "it has more files than the model has inputs (%zu) or outputs (%zu)",
                         job->input_count, job->output_count);
    for (size_t i = 0; i < job->input_count; i++)
        KILN_TRY(load_value(set, "input", i, kiln_model_input(job->model, i), &job->inputs[i], err));
    KILN_TRY(cli_job_run(job, err));
    for (size_t i = 0; i < job->output_count; i++) KILN_TRY(check_output(c, job, set, i, err));
    return KILN_OK;
}

static void list_data_set(void *names, const char *name) { cli_list_add(names, cli_format("%s", name)); }

static kiln_status check_sets(const checker *c, cli_job *job, const char *folder, uint64_t *host_steps,
                              kiln_error *err) {
    cli_list sets = {0};
    kiln_list_folder(folder, "test_data_set_*", list_data_set, &sets);
    kiln_status status = sets.count ? KILN_OK : kiln_fail(err, KILN_INVALID_FILE, "it has no test_data_set_N folder");
    for (size_t i = 0; i < sets.count && !status; i++) {
        char *set = cli_format("%s/%s", folder, sets.items[i]);
        status = check_set(c, job, set, err);
        free(set);
        if (status) kiln_error_prefix(err, "%s", sets.items[i]);
        *host_steps += kiln_session_get_figures(job->session).host_steps;
    }
    for (size_t i = 0; i < sets.count; i++) free((char *)sets.items[i]);
    free(sets.items);
    return status;
}

/* `reason` is NULL for a pass. */
static void record(checker *c, const char *folder, char *reason, uint64_t host_steps) {
    c->failed += reason != NULL;
    c->passed += !reason;
    c->on_device += !reason && !host_steps;
    for (char *at = reason; at && (at = strchr(at, '\n'));) *at = ' ';
    if (c->json) {
        json_array_append_new(c->cases,
                              json_pack("{so sb so sI}", "path", cli_json_text(folder), "passed", !reason, "reason",
                                        cli_json_text(reason), "host_steps", (json_int_t)host_steps));
    } else if (reason) {
        printf("FAIL %s: %s\n", folder, reason);
    } else if (c->engine.verbosity) {
        printf("pass %s%s\n", folder, host_steps ? " (with steps on the host)" : "");
    }
    fflush(stdout);
}

static void check_case(checker *c, const char *folder) {
    if (c->found++ % c->shard_count != c->shard - 1) return;
    if (c->engine.verbosity) fprintf(stderr, "kiln: checking %s\n", folder);
    kiln_error err;
    cli_job job = {0};
    uint64_t host_steps = 0;
    char *model = cli_format("%s/model.onnx", folder);
    kiln_status status = cli_job_open(&job, model, c->device, &c->engine, &err);
    if (!status) status = check_sets(c, &job, folder, &host_steps, &err);
    cli_job_close(&job);
    free(model);
    record(c, folder, status ? err.message : NULL, host_steps);
}

typedef struct tree_walk {
    checker *checker;
    kiln_status status;
    kiln_error *err;
} tree_walk;

static kiln_walk_step check_entry(void *user, const kiln_walk_entry *entry) {
    tree_walk *walk = user;
    if (entry->error && !(entry->is_link && entry->error == ENOENT)) {
        walk->status = kiln_fail(walk->err, KILN_IO_ERROR, "\"%s\": %s", entry->path, strerror(entry->error));
        return KILN_WALK_STOP;
    }
    if (entry->info.kind == KILN_FOLDER &&
        (exists(cli_format("%s/model.onnx", entry->path)) || exists(cli_format("%s/test_data_set_0", entry->path))))
        check_case(walk->checker, entry->path);
    return KILN_WALK_ON;
}

static kiln_status check_tree(checker *c, const char *root, kiln_error *err) {
    const long found_before = c->found;
    tree_walk walk = {.checker = c, .err = err};
    if (!kiln_walk_folder(root, check_entry, &walk) && !walk.status)
        return kiln_fail(err, KILN_IO_ERROR, "\"%s\": %s", root, strerror(errno));
    if (!walk.status && c->found == found_before)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "\"%s\" holds no folder with a model.onnx", root);
    return walk.status;
}

static kiln_status check_all(checker *c, char **roots, int count, kiln_error *err) {
    KILN_TRY(kiln_device_open(c->engine.device, &c->device, err));
    for (int i = 0; i < count; i++) KILN_TRY(check_tree(c, roots[i], err));
    const char *device = kiln_device_describe(c->device)->id;
    if (c->json)
        return cli_print_json(json_pack("{ss sI sI sI sO}", "device", device, "passed", (json_int_t)c->passed, "failed",
                                        (json_int_t)c->failed, "passed_without_host_steps", (json_int_t)c->on_device,
                                        "cases", c->cases),
                              err);
    printf("On %s, %ld of the passes had no step on the host\n", device, c->on_device);
    printf("%ld passed, %ld failed\n", c->passed, c->failed);
    return KILN_OK;
}

static bool parse_shard(const char *text, checker *c) {
    char *end;
    c->shard = strtol(text, &end, 10);
    c->shard_count = *end == '/' ? strtol(end + 1, &end, 10) : 0;
    return !*end && c->shard >= 1 && c->shard <= c->shard_count;
}

int cli_check(int argc, char **argv) {
    checker c = {.engine.options = {.tuning = KILN_TUNE_OFF}, .tolerance = {.relative = 1e-3, .absolute = 1e-5}};
    const char *shard = "1/1";
    const cli_option options[] = {
        {"rtol", 0, "X", "a float's allowed error, as a share of its size (1e-3)", .real = &c.tolerance.relative},
        {"atol", 0, "X", "further allowed error, for integers too (1e-5)", .real = &c.tolerance.absolute},
        {"max-error", 0, "X", "judge floats by this share of their output's largest magnitude instead",
         .real = &c.tolerance.of_largest},
        {"shard", 0, "I/N", "run every Nth case, from the Ith", .text = &shard},
        {"json", 0, NULL, "print JSON", .flag = &c.json},
        {0}};
    const cli_syntax syntax = {"check DIR... [--rtol X] [--atol X]",
                               "Runs every ONNX test-data folder (model.onnx, test_data_set_N/) under each DIR, and\n"
                               "compares the results. Tuning is off unless --tune is given.",
                               options,
                               &c.engine,
                               1,
                               INT_MAX};
    const int first = cli_parse(&syntax, argc, argv);
    if (!parse_shard(shard, &c)) cli_usage_error(argv[0], "--shard takes I/N with I from 1 to N, not \"%s\"", shard);
    kiln_error err;
    c.cases = json_array();
    const kiln_status status = check_all(&c, argv + first, argc - first, &err);
    json_decref(c.cases);
    kiln_device_release(c.device);
    return c.failed && !status ? CLI_FAILURE : cli_finish(status, &err);
}
