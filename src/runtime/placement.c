/* New plans: for which lengths, and on which device. */
#include "runtime/session.h"

#include <math.h>
#include <stdlib.h>

static kiln_plan *new_plan(kiln_engine *engine, const kiln_frame *frame, size_t first) {
    kiln_plan *plan = calloc(1, sizeof *plan);
    if (!plan) return NULL;
    plan->engine = engine;
    plan->stage = (kiln_stage){.first = first,
                               .for_cpu = kiln_device_is_cpu(engine->device),
                               .may_nest = !engine->options->debug,
                               .preparations = &engine->preparations,
                               .program.cancelled = engine->cancelled,
                               .overwritten_by = frame->overwritten_by};
    return plan;
}

/* NULL if the stage has no range. What then stands in the way of any plan is reported when one is made without. */
static kiln_plan *compile_range(kiln_engine *engine, const kiln_model *model, const kiln_frame *frame,
                                const kiln_plan *earlier, bool *attempted) {
    kiln_plan *plan = NULL;
    const char *failure = NULL, *node = earlier->stage.first_node->name;
    bool may_narrow = true;
    for (int attempt = 0; may_narrow && !plan; attempt++) {
        if (!(plan = new_plan(engine, frame, earlier->stage.first))) return NULL;
        kiln_stage *stage = &plan->stage;
        const kiln_open_axis *open_axes = stage->open_axes =
            kiln_choose_open_axes(earlier, frame->tensors, &stage->open_axis_count);
        const kiln_target target = kiln_plan_target(plan);
        const kiln_range_request request = {model, frame->tensors, &target, engine->cpu_loader, .narrowing = attempt};
        may_narrow = *attempted = open_axes != NULL;
        if (*attempted && !(failure = kiln_range_compile(&request, stage, &plan->range, &may_narrow))) break;
        stage->open_axes = open_axes; /* a stage that is evaluated begins anew */
        kiln_plan_destroy(plan);
        plan = NULL;
    }
    if (failure)
        kiln_log(&engine->options->logger, KILN_LOG_INFO, "from node \"%s\", each length needs a plan: %s", node,
                 failure);
    for (int i = 0; plan && i < plan->range.count; i++)
        kiln_log(&engine->options->logger, KILN_LOG_INFO, "from node \"%s\", one plan serves lengths %lld to %lld",
                 node, (long long)plan->range.lengths[i].low, (long long)plan->range.lengths[i].high);
    return plan;
}

static kiln_status make_plan_on(kiln_engine *engine, const kiln_model *model, const kiln_frame *frame, size_t first,
                                kiln_plan **out, kiln_error *err) {
    kiln_plan *plan = new_plan(engine, frame, first);
    if (!plan) return kiln_out_of_memory(err);
    const size_t limit = engine->options->debug ? first + 1 : model->network.main.nodes.count;
    kiln_status status = kiln_stage_lower(model, frame->tensors, first, limit, engine->cpu_loader, &plan->stage, err);
    if (!status) status = kiln_plan_build(plan, model, err);
    if (status) kiln_plan_destroy(plan);
    *out = status ? NULL : plan;
    return status;
}

/* From the frame's tensors to results that the host can read. */
static kiln_status run_and_fetch(kiln_frame *frame, kiln_plan *plan) {
    KILN_TRY(kiln_frame_run(frame, plan, NULL, NULL));
    for (size_t i = 0; i < plan->stage.outputs.count; i++) {
        kiln_tensor *result = plan->stage.outputs.items[i].tensor;
        void *data = NULL;
        if (!result) continue;
        KILN_TRY(kiln_tensor_map(result, KILN_READ, &data, NULL));
        KILN_TRY(kiln_tensor_unmap(result, NULL));
    }
    return kiln_device_finish(plan->engine->device, NULL);
}

/* The best of a few runs, as the first pays for setting up; infinite if the plan fails. */
static double time_plan(kiln_frame *frame, kiln_plan *plan) {
    enum { RUNS = 3 };
    double best = INFINITY;
    for (int run = 0; run < RUNS; run++) {
        const double began = kiln_seconds();
        if (run_and_fetch(frame, plan)) return INFINITY;
        best = fmin(best, kiln_seconds() - began);
    }
    return best;
}

static kiln_status compile_plan(kiln_session *session, const kiln_model *model, size_t first, const kiln_plan *earlier,
                                kiln_plan **out, kiln_error *err) {
    enum { MOST_DOUBLINGS = 10 };
    kiln_frame *frame = &session->frame;
    /* After each failure, twice as many plans are made before a range is tried again. */
    const int failures = earlier ? earlier->failed_ranges : 0, waited = earlier ? earlier->waited + 1 : 0;
    bool attempted = false;
    if (earlier && !earlier->stage.nested && !session->options.debug &&
        session->options.placement != KILN_FASTEST_DEVICE && waited >= 1 << kiln_min(failures, MOST_DOUBLINGS) >> 1 &&
        (*out = compile_range(session->engine, model, frame, earlier, &attempted))) {
        const kiln_status status = kiln_plan_build(*out, model, err);
        if (status) kiln_plan_destroy(*out);
        if (status) *out = NULL;
        return status;
    }
    KILN_TRY(make_plan_on(session->engine, model, frame, first, out, err));
    (*out)->failed_ranges = failures + attempted;
    (*out)->waited = attempted ? 0 : waited;
    if (session->options.placement != KILN_FASTEST_DEVICE || session->engine == &session->cpu ||
        (*out)->stage.evaluated || (*out)->stage.nested)
        return KILN_OK;
    kiln_plan *on_device = *out, *on_cpu = NULL;
    const kiln_status status = make_plan_on(&session->cpu, model, frame, first, &on_cpu, err);
    if (status) {
        kiln_plan_destroy(on_device);
        *out = NULL;
        return status;
    }
    on_cpu->figures.host_steps = on_cpu->figures.steps;
    const double device_seconds = time_plan(frame, on_device), cpu_seconds = time_plan(frame, on_cpu);
    kiln_log(&session->options.logger, KILN_LOG_INFO, "from node \"%s\", the device takes %.3f ms and the CPU %.3f ms",
             on_cpu->stage.first_node->name, device_seconds * 1e3, cpu_seconds * 1e3);
    *out = cpu_seconds < device_seconds ? on_cpu : on_device;
    kiln_plan *loser = *out == on_cpu ? on_device : on_cpu;
    kiln_engine_release_memory(loser->engine);
    kiln_plan_destroy(loser);
    return KILN_OK;
}

/* All that an executable depends on but its inputs. Sessions with other caches or budgets do their own tuning. */
static kiln_hash executable_key(const kiln_session *session, const kiln_submodel *submodel, size_t first) {
    const kiln_session_options *o = &session->options;
    const kiln_capabilities *cpu = kiln_device_capabilities(session->cpu.device);
    const uint64_t facts[] = {first,
                              (uintptr_t)session->gpu.device,
                              cpu->architecture,
                              cpu->compute_units,
                              o->precision,
                              o->tuning,
                              o->optimization,
                              o->expected_runs,
                              (uintptr_t)o->shipped_cache_bytes};
    kiln_hash key = submodel->identity;
    kiln_hash_add(&key, facts, sizeof facts);
    kiln_hash_add_text(&key, o->cache ? o->cache : "");
    kiln_hash_add_text(&key, o->shipped_cache ? o->shipped_cache : "");
    return key;
}

/* NULL if there is no such executable, or it cannot be used after all, as when its packs have gone. */
static kiln_plan *adopt_executable(kiln_session *session, kiln_hash key) {
    int64_t lengths[KILN_MAX_LENGTHS];
    kiln_executable *executable =
        kiln_executable_find(key, session->frame.tensors, session->frame.overwritten_by, lengths);
    kiln_plan *plan = executable ? malloc(sizeof *plan) : NULL;
    if (!plan) {
        kiln_executable_release(executable);
        return NULL;
    }
    *plan = (kiln_plan){.engine = session->engine, .executable = executable};
    if (!kiln_plan_adopt(plan, NULL) && kiln_plan_resize(plan, lengths)) return plan;
    kiln_plan_destroy(plan);
    return NULL;
}

static kiln_status share_plan(kiln_session *session, const kiln_submodel *submodel, size_t first,
                              const kiln_plan *earlier, kiln_plan **out, kiln_error *err) {
    if (session->options.debug || session->options.placement == KILN_FASTEST_DEVICE)
        return compile_plan(session, submodel->model, first, earlier, out, err);
    const kiln_hash key = executable_key(session, submodel, first);
    if ((*out = adopt_executable(session, key))) return KILN_OK;
    KILN_TRY(compile_plan(session, submodel->model, first, earlier, out, err));
    if ((*out)->executable)
        kiln_executable_publish((*out)->executable, key, &(*out)->stage.program, (*out)->task_of_step);
    return KILN_OK;
}

/* A node that is evaluated on every run shares nothing, and need not wait. */
kiln_status kiln_session_make_plan(kiln_session *session, kiln_submodel *submodel, size_t first,
                                   const kiln_plan *earlier, kiln_plan **out, kiln_error *err) {
    kiln_mutex *planning = &session->replicas.original->replicas.planning;
    kiln_status status;
    if (submodel->evaluated[first]) {
        status = compile_plan(session, submodel->model, first, earlier, out, err);
    } else {
        kiln_mutex_lock(planning);
        status = share_plan(session, submodel, first, earlier, out, err);
        kiln_mutex_unlock(planning);
    }
    if (!status) submodel->evaluated[first] = (*out)->stage.evaluated;
    return status;
}
