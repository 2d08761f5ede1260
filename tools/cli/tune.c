#include "cli.h"

#include <inttypes.h>
#include <kiln/cache.h>
#include <stdlib.h>
#include <string.h>

/* For a log file, where a line cannot be drawn again. */
static void print_tenths(void *user, double done) {
    int *printed = user;
    const int tenths = (int)(10 * done);
    if (tenths != *printed) fprintf(stderr, "tuning kernels: %d%%\n", 10 * tenths);
    *printed = tenths;
}

static size_t name_length(const char *shape) {
    const char *equals = strrchr(shape, '=');
    return equals ? (size_t)(equals - shape) : 0;
}

/* A set of shapes ends where an input is named again, or where every input has one. */
static size_t set_length(const char *const *shapes, size_t count, size_t inputs) {
    for (size_t end = 1; end < count; end++) {
        const size_t length = name_length(shapes[end]);
        if (end >= inputs) return end;
        for (size_t i = 0; i < end && length; i++)
            if (!strncmp(shapes[i], shapes[end], length + 1)) return end;
    }
    return count;
}

static kiln_status tune_shapes(cli_job *job, const cli_list *shapes, const cli_list *files, kiln_error *err) {
    const double start = cli_milliseconds();
    const kiln_session_figures before = kiln_session_get_figures(job->session);
    cli_release_tensors(job->inputs, job->input_count);
    cli_release_tensors(job->outputs, job->output_count);
    KILN_TRY(cli_read_inputs(job, files, err));
    KILN_TRY(cli_random_inputs(job, shapes, err));
    KILN_TRY(cli_job_run(job, err)); /* preparing would stop at the first shape that depends on data */
    const kiln_session_figures after = kiln_session_get_figures(job->session);
    for (size_t i = 0; i < job->input_count; i++) printf("%s%s", i ? ", " : "", cli_describe(job->inputs[i]).text);
    printf(": %" PRIu64 " trials and %" PRIu64 " kernels compiled in %.1f s\n",
           after.tuning_trials - before.tuning_trials, after.kernels_compiled - before.kernels_compiled,
           (cli_milliseconds() - start) * 1e-3);
    return KILN_OK;
}

/* A run goes on without its cache, but here the file is the whole point: a new session must find the last shapes. */
static kiln_status check_kept(const cli_job *job, kiln_session_options options, const char *path, kiln_error *err) {
    kiln_session *session;
    options.tuning = KILN_TUNE_OFF;
    options.logger.write = NULL;
    KILN_TRY(kiln_session_create(job->model, kiln_session_device(job->session), &options, &session, err));
    kiln_status status = kiln_session_prepare(session, job->inputs, job->input_count, err);
    const kiln_session_figures tuned = kiln_session_get_figures(job->session);
    if (!status && tuned.tuning_trials + tuned.kernels_compiled && kiln_session_get_figures(session).cache_misses)
        status = kiln_fail(err, KILN_IO_ERROR, "the results did not all reach the cache \"%s\"", path);
    kiln_session_release(session);
    return status;
}

int cli_tune(int argc, char **argv) {
    cli_engine engine = {.options.tuning = KILN_TUNE_FULL};
    cli_list shapes = {0}, files = {0};
    const cli_option options[] = {CLI_SHAPE_OPTION(&shapes),
                                  {"input", 'i', "[NAME=]FILE.npy", "an input that must not be random", .list = &files},
                                  {0}};
    const cli_syntax syntax = {"tune MODEL [--shape NAME=1x3x224x224]... [--cache FILE]",
                               "Fills the cache ahead of time. Give an input's shape again to tune for several.\n"
                               "Here --tune is full by default; if that is interrupted, it goes on where it was.",
                               options,
                               &engine,
                               1,
                               1};
    const int operand = cli_parse(&syntax, argc, argv);
    int printed = -1;
    if (!engine.options.tuning_progress) {
        engine.options.tuning_progress = print_tenths;
        engine.options.tuning_progress_user = &printed;
    }
    char path[sizeof(kiln_path)];
    cli_job job = {0};
    kiln_error err;
    kiln_status status = kiln_cache_locate(engine.options.cache, path, sizeof path, &err);
    if (!status) status = cli_job_open(&job, argv[operand], NULL, &engine, &err);
    if (!status) status = kiln_cache_merge(engine.options.cache, NULL, 0, &err); /* a bad place fails early */
    for (size_t done = 0; !status && (!done || done < shapes.count);) {
        cli_list set = {done ? shapes.items + done : shapes.items};
        set.count = set_length(set.items, shapes.count - done, job.input_count - files.count);
        status = tune_shapes(&job, &set, &files, &err);
        done += set.count ? set.count : 1;
    }
    if (!status) status = check_kept(&job, engine.options, path, &err);
    if (!status) printf("the cache is %s\n", path);
    cli_job_close(&job);
    free(shapes.items);
    free(files.items);
    return cli_finish(status, &err);
}
