/* Which device a new plan is made for. */
#include "runtime/session.h"

#include <math.h>
#include <stdlib.h>

static kiln_status make_plan_on(kiln_engine *engine, const kiln_model *model, const kiln_frame *frame, size_t first,
                                kiln_plan **out, kiln_error *err) {
    kiln_plan *plan = calloc(1, sizeof *plan);
    if (!plan) return kiln_out_of_memory(err);
    plan->engine = engine;
    plan->stage.for_cpu = kiln_device_is_cpu(engine->device);
    plan->stage.may_nest = !engine->options->debug;
    plan->stage.preparations = &engine->preparations;
    const size_t limit = engine->options->debug ? first + 1 : model->network.main.nodes.count;
    kiln_status status = kiln_stage_lower(model, frame->tensors, first, limit, engine->cpu_loader, &plan->stage, err);
    if (!status) status = kiln_plan_build(plan, err);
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

kiln_status kiln_session_make_plan(kiln_session *session, const kiln_model *model, size_t first, kiln_plan **out,
                                   kiln_error *err) {
    kiln_frame *frame = &session->frame;
    KILN_TRY(make_plan_on(session->engine, model, frame, first, out, err));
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
