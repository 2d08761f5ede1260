/* A run: tensors enter the frame, pass through each stage's plan, and are delivered. */
#include "device/copy.h"
#include "os/fork.h"
#include "runtime/session.h"
#include "tensor/growing.h"

#include <stdlib.h>

static kiln_status take_inputs(kiln_session *session, const kiln_request *request, kiln_error *err) {
    const kiln_model *model = request->submodel->model;
    atomic_store_explicit(&session->running_in, kiln_process_generation(), memory_order_relaxed);
    KILN_TRY(kiln_model_check_files(model, err));
    KILN_TRY(kiln_check_inputs(model, request->inputs, request->input_count, err));
    session->figures = (kiln_session_figures){0};
    for (size_t i = 0; i < request->input_count; i++) {
        const int value = model->network.main.inputs.items[i];
        kiln_tensor *tensor = request->inputs[i];
        /* An input that is also an output must survive the delivery of the others, which may be written over it. */
        if (kiln_is_model_output(model, value))
            KILN_TRY(kiln_tensor_duplicate(request->inputs[i], &tensor, err));
        else
            kiln_tensor_retain(tensor);
        kiln_frame_hold(&session->frame, value, tensor);
    }
    return KILN_OK;
}

/* The host's and CUDA's addresses are of one space. Other GPUs' memory has none. */
static uint64_t address_of(const kiln_tensor *array) {
    return array->device_memory ? array->device_memory->address : (uintptr_t)array->data;
}

static bool overlap(const kiln_tensor *array, const kiln_tensor *other) {
    for (size_t i = 0; other->kind == KILN_SEQUENCE && i < other->count; i++)
        if (overlap(array, other->items[i])) return true;
    if (!other->data && other->base) other = other->base;
    const kiln_device_memory *x = array->device_memory, *y = other->device_memory;
    if (x && y && x->range.buffer == y->range.buffer) return true;
    const uint64_t a = address_of(array), b = address_of(other);
    return a && b && a < b + kiln_tensor_bytes(other) && b < a + kiln_tensor_bytes(array);
}

/* How many of the inputs share memory with the array, and the last of them. */
static size_t count_overlaps(const kiln_request *request, const kiln_tensor *array, size_t *input) {
    size_t count = 0;
    for (size_t i = 0; i < request->input_count; i++) {
        if (!overlap(array, request->inputs[i])) continue;
        *input = i;
        count++;
    }
    return count;
}

static bool is_same_array(const kiln_tensor *x, const kiln_tensor *y) {
    return kiln_is_array_of(x, y->type, y->rank, y->shape) && address_of(x) == address_of(y) &&
           (address_of(x) || x == y);
}

/* Whether results that are fed back unseen may be extended where they are. */
static bool may_grow(const kiln_session *session, const kiln_request *request) {
    return session->engine == &session->cpu && !request->owned && !session->options.allocator.allocate;
}

/* A result is computed in the caller's own tensor, unless that is an input too, as a stream's state is. Then only a
 * plan that knows it may write there. */
static void set_destinations(kiln_session *session, const kiln_request *request, bool clear) {
    enum { MOST_PAIRS = 1 << 18 }; /* past which it is quicker to copy the results */
    const kiln_model *model = request->submodel->model;
    const kiln_graph *graph = &model->network.main;
    const bool direct = !clear && request->input_count * graph->outputs.count <= MOST_PAIRS;
    const bool in_place = !session->options.debug && session->options.placement != KILN_FASTEST_DEVICE;
    const bool grows = !clear && in_place && may_grow(session, request);
    for (size_t i = 0; i < graph->inputs.count; i++)
        session->frame.overwritten_by[graph->inputs.items[i]] =
            grows && kiln_tensor_is_unseen(request->inputs[i]) ? KILN_MAY_GROW : 0;
    for (size_t i = 0; request->outputs && i < graph->outputs.count; i++) {
        kiln_tensor *given = request->outputs[i];
        const bool usable = direct && given && (given->data || given->device_memory);
        size_t input = 0;
        const size_t overlaps = usable ? count_overlaps(request, given, &input) : 0;
        session->frame.destinations[graph->outputs.items[i]] =
            (kiln_destination){usable && !overlaps ? given : NULL, !clear && !given};
        if (overlaps == 1 && in_place && is_same_array(given, request->inputs[input]) &&
            kiln_is_on_device(given, session->engine->device))
            session->frame.overwritten_by[graph->inputs.items[input]] = graph->outputs.items[i] + 1;
    }
}

/* Finds the plan that begins at node `first`, and counts it. */
static kiln_status begin_stage(kiln_session *session, kiln_submodel *submodel, size_t first, kiln_plan **plan,
                               kiln_error *err) {
    KILN_TRY(kiln_engine_check_cancelled(session->engine, err));
    KILN_TRY(kiln_session_find_plan(session, submodel, first, plan, err));
    const kiln_session_figures *own = &(*plan)->figures;
    kiln_session_figures *total = &session->figures;
    total->flops += own->flops;
    total->steps += own->steps;
    total->host_steps += own->host_steps;
    if (total->memory_bytes < own->memory_bytes) total->memory_bytes = own->memory_bytes;
    return KILN_OK;
}

static void end_stage(kiln_plan *plan) {
    if (plan && plan->stage.evaluated) kiln_plan_destroy(plan);
}

kiln_status kiln_session_run_stages(kiln_session *session, const kiln_request *request, kiln_error *err) {
    enum { HELD_PER_NODE = 128 };
    const kiln_model *model = request->submodel->model;
    const kiln_profiler *profiler = request->profiler;
    const bool observed = session->observer.before || session->observer.after;
    kiln_status status = KILN_OK;
    for (size_t next = 0, swept = 0; next < model->network.main.nodes.count && !status;) {
        const kiln_node *node = &model->network.main.nodes.items[next];
        const double began = profiler ? kiln_seconds() : 0;
        kiln_plan *plan = NULL;
        if ((status = begin_stage(session, request->submodel, next, &plan, err))) break;
        status = plan->stage.nested ? kiln_session_run_nested(session, request, node, err)
                 : observed         ? kiln_session_run_observed(session, request, plan, err)
                                    : kiln_frame_run(&session->frame, plan, profiler, err);
        if (!status && profiler && plan->stage.evaluated)
            profiler->visit(profiler->user, &(kiln_step_profile){node->name, node->op, "host", "", true, 0,
                                                                 (kiln_seconds() - began) * 1e3});
        next = plan->stage.end;
        /* A frame that holds very many values is not gone through after every small stage. */
        if (session->frame.held_count / HELD_PER_NODE <= next - swept)
            kiln_frame_release(&session->frame, model, swept = next);
        end_stage(plan);
    }
    return status;
}

/* A tensor for the caller to keep: the result itself, if nothing else holds it and it is in the right memory. */
static kiln_status make_output(const kiln_session *session, kiln_tensor *result, bool in_frame, kiln_tensor **out,
                               kiln_error *err) {
    const kiln_memory memory = session->engine == &session->cpu ? KILN_HOST_MEMORY : session->options.io_memory;
    if (result->kind != KILN_ARRAY) return kiln_tensor_duplicate(result, out, err);
    const bool in_memory = memory == KILN_HOST_MEMORY ? result->data || kiln_tensor_is_unseen(result)
                                                      : memory == KILN_DEVICE_MEMORY && result->device_memory;
    if (in_frame && in_memory && atomic_load(&result->references) == 1) {
        *out = kiln_tensor_retain(result);
        return KILN_OK;
    }
    KILN_TRY(kiln_engine_create_tensor(session->engine, memory, result->type, result->rank, result->shape, out, err));
    return kiln_tensor_copy(result, *out, err);
}

static kiln_status deliver(kiln_session *session, const kiln_request *request, size_t index, kiln_error *err) {
    const int value = request->submodel->model->network.main.outputs.items[index];
    kiln_tensor *result = kiln_frame_find(&session->frame, request->submodel->model, value),
                *target = request->outputs[index];
    if (target && result->kind == KILN_ARRAY && kiln_is_array_of(target, result->type, result->rank, result->shape))
        return kiln_tensor_copy(result, target, err);
    if (!target || (request->owned && request->owned[index]))
        return make_output(session, result, result == session->frame.tensors[value], &session->made[index], err);
    if (result->kind != KILN_ARRAY)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is not an array, so it cannot be written into a tensor");
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is %s %s, but the tensor given for it is %s %s",
                     kiln_type_name(result->type), kiln_shape_text(result->rank, result->shape).text,
                     kiln_type_name(target->type), kiln_shape_text(target->rank, target->shape).text);
}

/* Gives the caller the new tensors if all went well, and empties the frame. */
static kiln_status end_run(kiln_session *session, const kiln_request *request, kiln_status status) {
    const kiln_model *model = request->submodel->model;
    for (size_t i = 0; request->outputs && i < kiln_model_output_count(model); i++) {
        if (!session->made[i]) continue;
        /* A cache has axes for the batch, the tokens and the features at least. If this fails, it is copied to grow. */
        if (!status && may_grow(session, request) && session->made[i]->rank >= 3)
            kiln_tensor_watch(&session->made[i], NULL);
        kiln_tensor_release(status ? session->made[i] : request->outputs[i]);
        if (!status) request->outputs[i] = session->made[i];
        session->made[i] = NULL;
    }
    set_destinations(session, request, true);
    kiln_frame_release(&session->frame, model, SIZE_MAX);
    kiln_output_pool_end_run(&session->engine->results);
    if (session->options.plain_allocation) {
        kiln_engine_release_memory(&session->cpu);
        kiln_engine_release_memory(&session->gpu);
    }
    kiln_session_publish_figures(session);
    atomic_store_explicit(&session->running_in, 0, memory_order_release);
    return status;
}

typedef kiln_status session_work(kiln_session *session, const kiln_request *request, kiln_error *err);

/* If memory runs out, what the session keeps for other shapes goes, and the work is done again. No input has been
 * written to by then. */
static kiln_status with_inputs(kiln_session *session, const kiln_request *request, session_work *work,
                               kiln_error *err) {
    const bool keeps_plans = session->cpu.steps_planned || session->gpu.steps_planned;
    KILN_TRY(take_inputs(session, request, err));
    const kiln_status status = work(session, request, err);
    if (status != KILN_OUT_OF_MEMORY || !keeps_plans || request->profiler || session->options.debug) return status;
    if (kiln_device_finish(session->engine->device, NULL)) return status;
    end_run(session, request, status);
    kiln_session_forget_plans(session);
    KILN_TRY(take_inputs(session, request, err));
    return work(session, request, err);
}

static kiln_status compute(kiln_session *session, const kiln_request *request, kiln_error *err) {
    /* The model's files were checked before the run. A second system call would show in one of a few microseconds. */
    enum { BRIEF_RUN_FLOPS = 20000000 };
    const uint64_t planned = session->engine->steps_planned;
    set_destinations(session, request, false);
    KILN_TRY(kiln_session_run_stages(session, request, err));
    if (session->figures.flops < BRIEF_RUN_FLOPS && session->engine->steps_planned == planned) return KILN_OK;
    return kiln_model_check_files(request->submodel->model, err);
}

/* `*written` tells whether an output has reached the caller's tensors, which may be the inputs too. */
static kiln_status serve_once(kiln_session *session, const kiln_request *request, bool *written, kiln_error *err) {
    const kiln_model *model = request->submodel->model;
    kiln_status status = with_inputs(session, request, compute, err);
    if (!status) status = kiln_engine_check_cancelled(session->engine, err); /* during the last step, or the only one */
    for (size_t i = 0; request->outputs && i < kiln_model_output_count(model) && !status; i++) {
        if ((status = deliver(session, request, i, err)))
            kiln_error_prefix(err, "output \"%s\"", kiln_port_of(model, model->network.main.outputs.items[i])->name);
        *written |= !status && !session->made[i];
    }
    const kiln_status finished = kiln_device_finish(session->engine->device, status ? NULL : err);
    return end_run(session, request, status ? status : finished);
}

kiln_status kiln_session_serve(kiln_session *session, const kiln_request *request, kiln_error *err) {
    kiln_error own, *cause = err ? err : &own;
    for (bool written = false;;) {
        const kiln_status status = serve_once(session, request, &written, cause);
        if (!kiln_session_fail_over(session, status, cause) || written) return status;
    }
}

static kiln_status size_outputs(kiln_session *session, const kiln_request *request, const kiln_stage *stage,
                                kiln_error *err) {
    const size_t count = kiln_model_output_count(request->submodel->model);
    kiln_view *views = calloc(count + 1, sizeof *views);
    kiln_status status =
        views && kiln_stage_output_views(stage, request->submodel->model, views) ? KILN_OK : kiln_out_of_memory(err);
    for (size_t i = 0; i < count && !status; i++) {
        const kiln_view *view = &views[i];
        if (view->type && request->owned[i] &&
            !(request->outputs[i] && kiln_is_array_of(request->outputs[i], view->type, view->rank, view->shape)))
            status = kiln_engine_create_tensor(session->engine, session->options.io_memory, view->type, view->rank,
                                               view->shape, &session->made[i], err);
    }
    free(views);
    return status;
}

static kiln_status plan_first_stage(kiln_session *session, const kiln_request *request, bool allocate,
                                    kiln_error *err) {
    if (!request->submodel->model->network.main.nodes.count) return KILN_OK;
    kiln_plan *plan = NULL;
    set_destinations(session, request, false);
    kiln_status status = begin_stage(session, request->submodel, 0, &plan, err);
    if (!status && allocate) status = kiln_frame_prepare(&session->frame, plan, err);
    if (!status && allocate && request->outputs && !plan->stage.evaluated)
        status = size_outputs(session, request, &plan->stage, err);
    end_stage(plan);
    return status;
}

static kiln_status plan_only(kiln_session *session, const kiln_request *request, kiln_error *err) {
    return plan_first_stage(session, request, false, err);
}

static kiln_status plan_and_allocate(kiln_session *session, const kiln_request *request, kiln_error *err) {
    return plan_first_stage(session, request, true, err);
}

kiln_status kiln_session_plan_ahead(kiln_session *session, const kiln_request *request, bool allocate,
                                    kiln_error *err) {
    kiln_error own, *cause = err ? err : &own;
    kiln_status status;
    do {
        status =
            end_run(session, request, with_inputs(session, request, allocate ? plan_and_allocate : plan_only, cause));
    } while (kiln_session_fail_over(session, status, cause));
    return status;
}

kiln_status kiln_session_run_with(kiln_session *session, const kiln_run_options *options, kiln_tensor *const *inputs,
                                  size_t input_count, kiln_tensor **outputs, size_t output_count, kiln_error *err) {
    static const kiln_run_options defaults;
    if (!options) options = &defaults;
    KILN_TRY(kiln_session_check_idle(session, err));
    KILN_TRY(kiln_check_reserved(options->reserved, KILN_COUNT(options->reserved), err));
    const size_t expected = kiln_model_output_count(session->whole.model);
    if (options->wanted && (!output_count || !outputs))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "no output is wanted");
    if (!options->wanted && (output_count != expected || (output_count && !outputs)))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected room for %zu output(s), but got %zu", expected,
                         outputs ? output_count : 0);
    const kiln_profiler profiler = {options->profile, options->profile_user};
    const kiln_request request = {.inputs = inputs,
                                  .input_count = input_count,
                                  .outputs = outputs,
                                  .profiler = options->profile ? &profiler : NULL};
    return kiln_session_take_turn(session, options, output_count, request, kiln_session_serve, err);
}

kiln_status kiln_session_run(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                             kiln_tensor **outputs, size_t output_count, kiln_error *err) {
    return kiln_session_run_with(session, NULL, inputs, input_count, outputs, output_count, err);
}

kiln_status kiln_session_run_some(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                                  const size_t *wanted, kiln_tensor **outputs, size_t output_count, kiln_error *err) {
    if (!wanted) return kiln_fail(err, KILN_INVALID_ARGUMENT, "no output is wanted");
    return kiln_session_run_with(session, &(kiln_run_options){.wanted = wanted}, inputs, input_count, outputs,
                                 output_count, err);
}

kiln_status kiln_session_profile(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                                 void (*visit)(void *user, const kiln_step_profile *step), void *user,
                                 kiln_error *err) {
    KILN_TRY(kiln_session_check_idle(session, err));
    if (!visit) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a profile needs a function to visit its steps");
    const kiln_request request = {
        .inputs = inputs, .input_count = input_count, .profiler = &(kiln_profiler){visit, user}};
    return kiln_session_take_turn(session, &(kiln_run_options){0}, 0, request, kiln_session_serve, err);
}

static kiln_status prepare(kiln_session *session, const kiln_request *request, kiln_error *err) {
    return kiln_session_plan_ahead(session, request, true, err);
}

kiln_status kiln_session_prepare(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                                 kiln_error *err) {
    KILN_TRY(kiln_session_check_idle(session, err));
    const kiln_request request = {.inputs = inputs, .input_count = input_count};
    return kiln_session_take_turn(session, &(kiln_run_options){0}, 0, request, prepare, err);
}
