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
        stage->open_axes = plan->open_axes = kiln_choose_open_axes(earlier, frame->tensors, &stage->open_axis_count);
        const kiln_target target = kiln_plan_target(plan);
        const kiln_range_request request = {model, frame->tensors, &target, engine->cpu_loader, .narrowing = attempt};
        may_narrow = *attempted = plan->open_axes != NULL;
        if (*attempted && !(failure = kiln_range_compile(&request, stage, &plan->range, &may_narrow))) break;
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

/* A node that is evaluated on every run packs nothing, and need not wait. */
static kiln_status build(kiln_plan *plan, kiln_mutex *planning, kiln_error *err) {
    if (plan->stage.evaluated) return kiln_plan_build(plan, err);
    kiln_mutex_lock(planning);
    const kiln_status status = kiln_plan_build(plan, err);
    kiln_mutex_unlock(planning);
    return status;
}

static kiln_status make_plan_on(kiln_engine *engine, kiln_mutex *planning, const kiln_model *model,
                                const kiln_frame *frame, size_t first, kiln_plan **out, kiln_error *err) {
    kiln_plan *plan = new_plan(engine, frame, first);
    if (!plan) return kiln_out_of_memory(err);
    const size_t limit = engine->options->debug ? first + 1 : model->network.main.nodes.count;
    kiln_status status = kiln_stage_lower(model, frame->tensors, first, limit, engine->cpu_loader, &plan->stage, err);
    if (!status) status = build(plan, planning, err);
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

kiln_status kiln_session_make_plan(kiln_session *session, const kiln_model *model, size_t first,
                                   const kiln_plan *earlier, kiln_plan **out, kiln_error *err) {
    enum { MOST_DOUBLINGS = 10 };
    kiln_frame *frame = &session->frame;
    kiln_mutex *planning = &session->replicas.original->replicas.planning;
    /* After each failure, twice as many plans are made before a range is tried again. */
    const int failures = earlier ? earlier->failed_ranges : 0, waited = earlier ? earlier->waited + 1 : 0;
    bool attempted = false;
    if (earlier && !earlier->stage.nested && !session->options.debug &&
        session->options.placement != KILN_FASTEST_DEVICE && waited >= 1 << kiln_min(failures, MOST_DOUBLINGS) >> 1 &&
        (*out = compile_range(session->engine, model, frame, earlier, &attempted))) {
        const kiln_status status = build(*out, planning, err);
        if (status) kiln_plan_destroy(*out);
        if (status) *out = NULL;
        return status;
    }
    KILN_TRY(make_plan_on(session->engine, planning, model, frame, first, out, err));
    (*out)->failed_ranges = failures + attempted;
    (*out)->waited = attempted ? 0 : waited;
    if (session->options.placement != KILN_FASTEST_DEVICE || session->engine == &session->cpu ||
        (*out)->stage.evaluated || (*out)->stage.nested)
        return KILN_OK;
    kiln_plan *on_device = *out, *on_cpu = NULL;
    const kiln_status status = make_plan_on(&session->cpu, planning, model, frame, first, &on_cpu, err);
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
