/* A session's life. */
#include "runtime/session.h"

#include "os/fork.h"

#include <stdlib.h>
#include <string.h>

static kiln_status check_options(const kiln_session_options *options, kiln_error *err) {
    enum { MOST_THREADS = 1024 };
    KILN_TRY(kiln_check_reserved(options->reserved, KILN_COUNT(options->reserved), err));
    if (options->threads < 0 || options->threads > MOST_THREADS)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "%d threads were asked for; the range is 0 to %d",
                         options->threads, MOST_THREADS);
    const char *wrong = (unsigned)options->precision > KILN_PRECISION_FP16           ? "precision"
                        : (unsigned)options->tuning > KILN_TUNE_FULL                 ? "tuning"
                        : (unsigned)options->optimization > KILN_OPTIMIZE_NONE       ? "optimization"
                        : (unsigned)options->placement > KILN_FASTEST_DEVICE         ? "placement"
                        : (unsigned)options->io_memory > KILN_DEVICE_MEMORY          ? "io_memory"
                        : options->allocator.allocate && !options->allocator.release ? "allocator"
                                                                                     : NULL;
    return wrong ? kiln_fail(err, KILN_INVALID_ARGUMENT, "the option `%s` is not valid", wrong) : KILN_OK;
}

/* The caller's string may go. */
static bool keep_text(const char **text, char **copy) { return !*text || (*text = *copy = strdup(*text)); }

/* Each session has a CPU device of its own, so that sessions do not wait for each other's threads. */
static kiln_status start_engines(kiln_session *session, kiln_device *device, kiln_error *err) {
    session->cpu = session->gpu = (kiln_engine){&session->options, &session->cancelled};
    session->engine = kiln_device_is_cpu(device) ? &session->cpu : &session->gpu;
    kiln_device *cpu = NULL;
    KILN_TRY(kiln_device_check_process(device, err));
    kiln_device_report_choice(device, &session->options.logger);
    KILN_TRY(kiln_cache_open(&session->options, &session->cache, err));
    session->replicas.device = kiln_device_retain(device);
    if (!keep_text(&session->options.cache, &session->replicas.cache) ||
        !keep_text(&session->options.shipped_cache, &session->replicas.shipped_cache))
        return kiln_out_of_memory(err);
    KILN_TRY(kiln_device_open_cpu(session->options.threads, &cpu, err));
    kiln_status status = kiln_engine_start(&session->cpu, cpu, session->cache, NULL, err);
    kiln_device_release(cpu);
    if (!status && session->engine == &session->gpu)
        status = kiln_engine_start(&session->gpu, device, session->cache, session->cpu.loader, err);
    return status;
}

static kiln_status split_nodes(kiln_submodel *whole, kiln_error *err) {
    kiln_model *split = NULL;
    KILN_TRY(kiln_model_split_nodes(whole->model, &split, err));
    kiln_hash identity = whole->identity;
    kiln_hash_add_int(&identity, split != whole->model);
    kiln_submodel_free(whole);
    *whole = (kiln_submodel){0};
    return kiln_submodel_create(split, identity, whole, err);
}

static kiln_status allocate_lists(kiln_session *session, const kiln_model *model, kiln_error *err) {
    const size_t outputs = kiln_model_output_count(model) + 1;
    session->made = calloc(outputs, sizeof(kiln_tensor *));
    session->bound.inputs = calloc(kiln_model_input_count(model) + 1, sizeof(kiln_tensor *));
    session->bound.outputs = calloc(outputs, sizeof(kiln_tensor *));
    session->bound.owned = calloc(outputs, sizeof(bool));
    if (!session->made || !session->bound.inputs || !session->bound.outputs || !session->bound.owned)
        return kiln_out_of_memory(err);
    for (size_t i = 0; i < outputs; i++) session->bound.owned[i] = true;
    session->bound.state = KILN_NEEDS_RESIZE;
    return kiln_frame_create(model, &session->frame, err);
}

kiln_status kiln_session_create(const kiln_model *model, kiln_device *device, const kiln_session_options *options,
                                kiln_session **out, kiln_error *err) {
    if (out) *out = NULL;
    if (!model || !out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a session needs a model, and somewhere to go");
    kiln_device *chosen = NULL;
    kiln_session *session = calloc(1, sizeof *session);
    if (!session) return kiln_out_of_memory(err);
    if (options) session->options = *options;
    session->replicas.original = session->replicas.latest = session;
    kiln_status status;
    if ((status =
             kiln_submodel_create(kiln_model_retain(model), kiln_hash_number((uintptr_t)model), &session->whole, err)))
        goto done;
    if ((status = check_options(&session->options, err))) goto done;
    if ((status = kiln_model_check_operators(model, err))) goto done;
    if (!device && (status = kiln_device_open("auto", &chosen, err))) goto done;
    if ((status = start_engines(session, device ? device : chosen, err))) goto done;
    if (session->gpu.device && (status = split_nodes(&session->whole, err))) goto done;
    if ((status = allocate_lists(session, session->whole.model, err))) goto done;
    *out = session;
    session = NULL;
done:
    kiln_device_release(chosen);
    kiln_session_release(session);
    return status;
}

static void release_list(kiln_tensor **tensors, size_t count) {
    for (size_t i = 0; tensors && i < count; i++) kiln_tensor_release(tensors[i]);
    free(tensors);
}

kiln_status kiln_session_check_process(const kiln_session *session, kiln_error *err) {
    if (session->gpu.device) KILN_TRY(kiln_device_check_process(session->gpu.device, err));
    for (; session; session = session->replicas.next) {
        const unsigned running_in = session->running_in;
        if (running_in && running_in != kiln_process_generation())
            return kiln_fail(err, KILN_UNAVAILABLE,
                             "the session was running when this process was forked; create a new one");
    }
    return KILN_OK;
}

void kiln_session_release(kiln_session *session) {
    if (!session || kiln_session_check_process(session, NULL)) return; /* none of it can be touched safely */
    if (session->background.started) {
        kiln_session_cancel(session);
        kiln_session_wait(session, NULL);
    }
    kiln_session_release(session->replicas.next);
    release_list(session->bound.inputs, kiln_model_input_count(session->whole.model));
    release_list(session->bound.outputs, kiln_model_output_count(session->whole.model));
    kiln_submodels_free(&session->parts);
    kiln_submodel_free(&session->whole);
    kiln_engine_stop(&session->gpu);
    kiln_engine_stop(&session->cpu);
    for (size_t i = 0; i < session->failed_devices.count; i++) kiln_device_release(session->failed_devices.items[i]);
    free(session->failed_devices.items);
    kiln_cache_close(session->cache);
    kiln_frame_free(&session->frame);
    free(session->bound.owned);
    free(session->made);
    kiln_device_release(session->replicas.device);
    free(session->replicas.cache);
    free(session->replicas.shipped_cache);
    free(session);
}

kiln_status kiln_session_check_idle(const kiln_session *session, kiln_error *err) {
    if (!session) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no session");
    KILN_TRY(kiln_session_check_process(session, err));
    if (session->background.started) return kiln_fail(err, KILN_NOT_READY, "a run was started and not yet waited for");
    return KILN_OK;
}

kiln_device *kiln_session_device(const kiln_session *session) { return session->engine->device; }

void kiln_session_save_cache(kiln_session *session) {
    if (kiln_session_check_idle(session, NULL)) return;
    for (; session; session = session->replicas.next) kiln_cache_save(session->cache);
}
