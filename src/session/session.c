/* A session's life, and its set of plans. */
#include "session/session.h"

#include <stdlib.h>

enum { PLANS_KEPT = 8 }; /* for each stage */

static kiln_status check_options(const kiln_session_options *options, kiln_error *err) {
    enum { MOST_THREADS = 1024 };
    if (options->threads < 0 || options->threads > MOST_THREADS)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "%d threads were asked for; the range is 0 to %d",
                         options->threads, MOST_THREADS);
    if ((unsigned)options->precision > KILN_PRECISION_FP16 || (unsigned)options->tuning > KILN_TUNE_FULL ||
        (unsigned)options->optimization > KILN_OPTIMIZE_NONE)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the precision, tuning or optimization is not one of its values");
    return KILN_OK;
}

/* Each session has a CPU device of its own, so that sessions do not wait for each other's threads. */
static kiln_status start_engine(kiln_session *session, kiln_device *device, kiln_error *err) {
    kiln_engine *engine = &session->engine;
    const kiln_session_options *options = &engine->options;
    const bool on_host = kiln_device_is_host(device);
    kiln_device *host = NULL;
    engine->generation = 1;
    KILN_TRY(kiln_cache_open(options, &session->cache, err));
    KILN_TRY(kiln_device_open_host(options->threads, &host, err));
    engine->device = kiln_device_retain(on_host ? host : device);
    const int threads = (int)kiln_device_capabilities(host)->compute_units;
    kiln_status status =
        kiln_runtime_create(engine->device, session->cache, &options->logger, threads, &engine->runtime, err);
    if (on_host)
        engine->host = engine->runtime;
    else if (!status)
        status = kiln_runtime_create(host, NULL, &options->logger, threads, &engine->host, err);
    kiln_device_release(host);
    return status;
}

static kiln_status allocate_lists(kiln_session *session, kiln_error *err) {
    const kiln_network *network = &session->model->network;
    session->plans = calloc(network->main.nodes.count + 1, sizeof(kiln_plan *));
    session->frame = calloc(network->values.count + 1, sizeof(kiln_tensor *));
    session->destinations = calloc(network->values.count + 1, sizeof *session->destinations);
    session->made = calloc(network->main.outputs.count + 1, sizeof(kiln_tensor *));
    session->held = calloc(network->values.count + 1, sizeof *session->held);
    return session->plans && session->frame && session->destinations && session->made && session->held
               ? KILN_OK
               : kiln_out_of_memory(err);
}

kiln_status kiln_session_create(const kiln_model *model, kiln_device *device, const kiln_session_options *options,
                                kiln_session **out, kiln_error *err) {
    if (out) *out = NULL;
    if (!model || !out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a session needs a model, and somewhere to go");
    kiln_device *chosen = NULL;
    kiln_session *session = calloc(1, sizeof *session);
    if (!session) return kiln_out_of_memory(err);
    session->model = kiln_model_retain(model);
    if (options) session->engine.options = *options;
    kiln_status status;
    if ((status = check_options(&session->engine.options, err))) goto done;
    if ((status = kiln_model_check_operators(model, err))) goto done;
    if ((status = allocate_lists(session, err))) goto done;
    if (!device && (status = kiln_device_open("auto", &chosen, err))) goto done;
    if ((status = start_engine(session, device ? device : chosen, err))) goto done;
    session->engine.options.cache = session->engine.options.shipped_cache = NULL; /* the caller's strings may go */
    *out = session;
    session = NULL;
done:
    kiln_device_release(chosen);
    kiln_session_release(session);
    return status;
}

static void destroy_plans(kiln_session *session, kiln_plan **list) {
    while (*list) {
        kiln_plan *plan = *list;
        *list = plan->older;
        kiln_plan_destroy(&session->engine, plan);
    }
}

void kiln_session_release(kiln_session *session) {
    if (!session) return;
    kiln_engine *engine = &session->engine;
    for (size_t i = 0; session->plans && i < session->model->network.main.nodes.count; i++)
        destroy_plans(session, &session->plans[i]);
    kiln_engine_release_memory(engine);
    if (engine->device) kiln_device_free(engine->device, &engine->fault);
    if (engine->host != engine->runtime) kiln_runtime_destroy(engine->host);
    kiln_runtime_destroy(engine->runtime);
    kiln_cache_close(session->cache);
    kiln_device_release(engine->device);
    kiln_model_release(session->model);
    free(engine->chunks.items);
    free(session->plans);
    free(session->frame);
    free(session->destinations);
    free(session->made);
    free(session->held);
    free(session);
}

kiln_device *kiln_session_device(const kiln_session *session) { return session->engine.device; }

kiln_session_figures kiln_session_get_figures(const kiln_session *session) {
    const kiln_runtime_figures *runtime = kiln_runtime_get_figures(session->engine.runtime);
    kiln_session_figures figures = session->figures;
    figures.memory_bytes += runtime->constant_bytes;
    figures.kernels_compiled = runtime->kernels_compiled;
    figures.tuning_trials = runtime->tuning_trials;
    figures.cache_hits = runtime->cache_hits;
    figures.cache_misses = runtime->cache_misses;
    return figures;
}

static kiln_status make_plan(kiln_session *session, size_t first, kiln_plan **out, kiln_error *err) {
    kiln_plan *plan = calloc(1, sizeof *plan);
    if (!plan) return kiln_out_of_memory(err);
    kiln_status status =
        kiln_stage_lower(session->model, session->frame, first, session->model->network.main.nodes.count,
                         session->engine.host, &plan->stage, err);
    if (!status) status = kiln_plan_build(&session->engine, plan, err);
    if (status) kiln_plan_destroy(&session->engine, plan);
    *out = status ? NULL : plan;
    return status;
}

kiln_status kiln_session_find_plan(kiln_session *session, size_t first, kiln_plan **out, kiln_error *err) {
    kiln_plan **link = &session->plans[first];
    for (int passed = 1; *link; passed++) {
        bool matches = false;
        KILN_TRY(kiln_stage_matches(&(*link)->stage, session->frame, &matches, err));
        if (matches) break;
        if (passed == PLANS_KEPT)
            destroy_plans(session, link);
        else
            link = &(*link)->older;
    }
    if ((*out = *link))
        *link = (*out)->older;
    else
        KILN_TRY(make_plan(session, first, out, err));
    if ((*out)->stage.evaluated) return KILN_OK;
    (*out)->older = session->plans[first];
    session->plans[first] = *out;
    return KILN_OK;
}
