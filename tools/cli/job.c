#include "cli.h"
#include "os/signals.h"

#include <kiln/checkpoint.h>

#include <stdlib.h>
#include <string.h>

static kiln_session *tuning_session;

static void cancel_tuning(void) { kiln_session_cancel(tuning_session); }

/* A process that ends in a trial leaves a mark against that kernel, so Ctrl-C first cancels the tuning. */
static void watch_tuning(void *user, double done) {
    const cli_job *job = user;
    const kiln_session_options *options = &job->engine->options;
    if (options->tuning_progress) options->tuning_progress(options->tuning_progress_user, done);
    if (done >= 1) {
        kiln_catch_interrupts(NULL);
        kiln_end_if_interrupted();
        tuning_session = NULL;
    } else if (!tuning_session) {
        tuning_session = job->session;
        kiln_catch_interrupts(cancel_tuning);
    }
}

static kiln_status create_session(cli_job *job, kiln_device *device, kiln_session **out, kiln_error *err) {
    kiln_session_options options = job->engine->options;
    options.tuning_progress = watch_tuning;
    options.tuning_progress_user = job;
    return kiln_session_create(job->model, device, &options, out, err);
}

static kiln_status open_on(cli_job *job, const char *model, kiln_device *device, const cli_engine *engine,
                           kiln_error *err) {
    kiln_path pulled;
    KILN_TRY(cli_find_model(&model, &pulled, err));
    const double start = cli_milliseconds();
    KILN_TRY(kiln_model_load_any(model, &job->model, err));
    job->engine = engine;
    job->load_ms = cli_milliseconds() - start;
    job->input_count = kiln_model_input_count(job->model);
    job->output_count = kiln_model_output_count(job->model);
    job->inputs = cli_allocate(job->input_count, sizeof(kiln_tensor *));
    job->outputs = cli_allocate(job->output_count, sizeof(kiln_tensor *));
    KILN_TRY(create_session(job, device, &job->session, err));
    job->session_ms = cli_milliseconds() - start - job->load_ms;
    return KILN_OK;
}

kiln_status cli_job_open(cli_job *job, const char *model, kiln_device *device, const cli_engine *engine,
                         kiln_error *err) {
    kiln_device *own = NULL;
    if (!device) KILN_TRY(kiln_device_open(engine->device, &own, err));
    const kiln_status status = open_on(job, model, device ? device : own, engine, err);
    kiln_device_release(own);
    return status;
}

kiln_status cli_job_override(cli_job *job, const cli_list *names, kiln_error *err) {
    kiln_model *model = NULL;
    kiln_session *session = NULL;
    KILN_TRY(kiln_model_override(job->model, names->items, names->count, &model, err));
    kiln_model_release(job->model);
    job->model = model;
    KILN_TRY(create_session(job, kiln_session_device(job->session), &session, err));
    kiln_session_release(job->session);
    job->session = session;
    kiln_tensor **inputs = cli_allocate(kiln_model_input_count(model), sizeof(kiln_tensor *));
    memcpy(inputs, job->inputs, job->input_count * sizeof(kiln_tensor *));
    free(job->inputs);
    job->inputs = inputs;
    job->input_count = kiln_model_input_count(model);
    return KILN_OK;
}

kiln_status cli_job_run(cli_job *job, kiln_error *err) {
    return kiln_session_run(job->session, job->inputs, job->input_count, job->outputs, job->output_count, err);
}

void cli_release_tensors(kiln_tensor **tensors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        kiln_tensor_release(tensors[i]);
        tensors[i] = NULL;
    }
}

void cli_job_close(cli_job *job) {
    cli_release_tensors(job->inputs, job->input_count);
    cli_release_tensors(job->outputs, job->output_count);
    free(job->inputs);
    free(job->outputs);
    kiln_session_release(job->session);
    kiln_model_release(job->model);
    *job = (cli_job){0};
}
