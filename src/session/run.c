/* A run: tensors enter the frame, pass through each stage's plan, and are delivered. */
#include "session/session.h"
#include "session/transfer.h"

#include <stdlib.h>

/* Takes over the reference. */
static void hold(kiln_session *session, int value, kiln_tensor *tensor) {
    if (session->frame[value])
        kiln_tensor_release(session->frame[value]);
    else
        session->held[session->held_count++] = value;
    session->frame[value] = tensor;
}

/* Releases the values that no node from `next_node` on reads. */
static void release_before(kiln_session *session, size_t next_node) {
    size_t kept = 0;
    for (size_t i = 0; i < session->held_count; i++) {
        const int value = session->held[i];
        if (session->model->read_until[value] > next_node) {
            session->held[kept++] = value;
        } else {
            kiln_tensor_release(session->frame[value]);
            session->frame[value] = NULL;
        }
    }
    session->held_count = kept;
}

static bool is_in_host_memory(const kiln_tensor *tensor) {
    for (size_t i = 0; tensor->kind == KILN_SEQUENCE && i < tensor->count; i++)
        if (!tensor->items[i]->data) return false;
    return tensor->kind != KILN_ARRAY || tensor->data;
}

static kiln_status take_inputs(kiln_session *session, kiln_tensor *const *inputs, size_t count, kiln_error *err) {
    KILN_TRY(kiln_check_inputs(session->model, inputs, count, err));
    session->figures = (kiln_session_figures){0};
    for (size_t i = 0; i < count; i++) {
        const int value = session->model->network.main.inputs.items[i];
        kiln_tensor *tensor = inputs[i];
        /* An input that is also an output must survive the delivery of the others, which may be written over it. */
        if (kiln_is_model_output(session->model, value) ||
            (kiln_device_is_host(session->engine.device) && !is_in_host_memory(tensor)))
            KILN_TRY(kiln_tensor_duplicate(inputs[i], &tensor, err));
        else
            kiln_tensor_retain(tensor);
        hold(session, value, tensor);
    }
    return KILN_OK;
}

static bool overlap(const kiln_tensor *array, const kiln_tensor *other) {
    for (size_t i = 0; other->kind == KILN_SEQUENCE && i < other->count; i++)
        if (overlap(array, other->items[i])) return true;
    const uintptr_t a = (uintptr_t)array->data, b = (uintptr_t)other->data;
    return b && a < b + kiln_tensor_bytes(other) && b < a + kiln_tensor_bytes(array);
}

/* On the CPU a result is computed in the caller's own tensor, unless that is an input too, as a stream's state is. */
static void choose_targets(kiln_session *session, kiln_tensor *const *inputs, kiln_tensor *const *outputs) {
    const kiln_graph *graph = &session->model->network.main;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        bool usable = outputs && outputs[i] && outputs[i]->data;
        for (size_t input = 0; usable && input < graph->inputs.count; input++)
            usable = !overlap(outputs[i], inputs[input]);
        session->destinations[graph->outputs.items[i]] =
            (struct kiln_destination){usable ? outputs[i] : NULL, outputs && !outputs[i]};
    }
}

static bool is_array_of(const kiln_tensor *tensor, kiln_type type, int rank, const int64_t *shape) {
    return tensor->kind == KILN_ARRAY && tensor->type == type &&
           kiln_shape_equal(tensor->rank, tensor->shape, rank, shape);
}

/* The tensor that an output array will be found in once the plan has run. */
static kiln_status bind_output(kiln_session *session, kiln_plan *plan, kiln_leaf *leaf, kiln_tensor **out,
                               kiln_error *err) {
    const kiln_view *view = &leaf->view;
    kiln_tensor *target = leaf->item < 0 ? session->destinations[leaf->value].target : NULL;
    if (!view->block || !kiln_device_is_host(session->engine.device)) {
        *out = kiln_tensor_retain(leaf->tensor);
        return KILN_OK;
    }
    if (target && is_array_of(target, view->type, view->rank, view->shape)) {
        *out = kiln_tensor_retain(target);
    } else {
        if (!leaf->tensor) KILN_TRY(kiln_tensor_allocate(view->type, view->rank, view->shape, &leaf->tensor, err));
        *out = leaf->tensor;
        if (leaf->item < 0 && session->destinations[leaf->value].handed_over)
            leaf->tensor = NULL;
        else
            kiln_tensor_retain(*out);
    }
    plan->pointers[view->block].data = (*out)->data;
    return KILN_OK;
}

static kiln_status bind_outputs(kiln_session *session, kiln_plan *plan, kiln_error *err) {
    for (size_t i = 0; i < plan->stage.outputs.count; i++) {
        kiln_leaf *leaf = &plan->stage.outputs.items[i];
        kiln_tensor *tensor = NULL;
        KILN_TRY(leaf->kind == KILN_ARRAY
                     ? bind_output(session, plan, leaf, &tensor, err)
                     : kiln_tensor_create_container(leaf->kind, leaf->view.type, leaf->item_count, &tensor, err));
        if (leaf->item < 0)
            hold(session, leaf->value, tensor);
        else
            session->frame[leaf->value]->items[leaf->item] = tensor;
    }
    return KILN_OK;
}

static kiln_status bind_inputs(const kiln_session *session, kiln_plan *plan, kiln_error *err) {
    for (size_t i = 0; i < plan->stage.inputs.count; i++) {
        const kiln_leaf *leaf = &plan->stage.inputs.items[i];
        if (!leaf->view.block) continue;
        kiln_tensor *tensor = kiln_leaf_tensor(leaf, session->frame);
        if (leaf->tensor)
            KILN_TRY(kiln_tensor_copy(tensor, leaf->tensor, err));
        else
            plan->pointers[leaf->view.block].data = tensor->data;
    }
    return KILN_OK;
}

/* Finds the plan that begins at node `first`, makes it ready and counts it. */
static kiln_status begin_stage(kiln_session *session, size_t first, kiln_plan **plan, kiln_error *err) {
    KILN_TRY(kiln_session_find_plan(session, first, plan, err));
    const kiln_session_figures *own = &(*plan)->figures;
    kiln_session_figures *total = &session->figures;
    total->flops += own->flops;
    total->steps += own->steps;
    total->host_steps += own->host_steps;
    if (total->memory_bytes < own->memory_bytes) total->memory_bytes = own->memory_bytes;
    return kiln_plan_make_ready(&session->engine, *plan, err);
}

static void end_stage(kiln_session *session, kiln_plan *plan) {
    if (plan && plan->stage.evaluated) kiln_plan_destroy(&session->engine, plan);
}

static kiln_status run_stages(kiln_session *session, const kiln_profiler *profiler, kiln_error *err) {
    const kiln_graph *graph = &session->model->network.main;
    kiln_status status = KILN_OK;
    for (size_t next = 0; next < graph->nodes.count && !status;) {
        const kiln_node *node = &graph->nodes.items[next];
        const double began = profiler ? kiln_seconds() : 0;
        kiln_plan *plan = NULL;
        status = begin_stage(session, next, &plan, err);
        if (!status) status = bind_inputs(session, plan, err);
        if (!status) status = bind_outputs(session, plan, err);
        if (!status) status = kiln_plan_execute(&session->engine, plan, profiler, err);
        if (!status && profiler && plan->stage.evaluated)
            profiler->visit(profiler->user, &(kiln_step_profile){node->name, node->op, "host", "", true, 0,
                                                                 (kiln_seconds() - began) * 1e3});
        if (!status) release_before(session, next = plan->stage.end);
        end_stage(session, plan);
    }
    return status;
}

static kiln_tensor *result_of(const kiln_session *session, size_t output) {
    const int value = session->model->network.main.outputs.items[output];
    return session->frame[value] ? session->frame[value] : session->model->network.values.items[value].constant;
}

static kiln_status deliver_into(kiln_tensor *result, kiln_tensor *target, kiln_error *err) {
    if (result->kind != KILN_ARRAY)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is not an array, so it cannot be written into a tensor");
    if (!is_array_of(target, result->type, result->rank, result->shape))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is %s %s, but the tensor given for it is %s %s",
                         kiln_type_name(result->type), kiln_shape_text(result->rank, result->shape).text,
                         kiln_type_name(target->type), kiln_shape_text(target->rank, target->shape).text);
    return kiln_tensor_copy(result, target, err);
}

/* Fills the caller's tensors, and makes session->made[i] where there is none. */
static kiln_status deliver(kiln_session *session, kiln_tensor *const *outputs, kiln_error *err) {
    const kiln_graph *graph = &session->model->network.main;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const int value = graph->outputs.items[i];
        kiln_tensor *result = result_of(session, i);
        kiln_status status = KILN_OK;
        if (outputs[i])
            status = deliver_into(result, outputs[i], err);
        else if (result == session->frame[value] && result->data && atomic_load(&result->references) == 1)
            session->made[i] = kiln_tensor_retain(result);
        else
            status = kiln_tensor_duplicate(result, &session->made[i], err);
        if (status) return kiln_error_wrap(err, status, "output \"%s\"", kiln_port_of(session->model, value)->name);
    }
    return KILN_OK;
}

static kiln_status run(kiln_session *session, kiln_tensor *const *inputs, size_t input_count, kiln_tensor **outputs,
                       const kiln_profiler *profiler, kiln_error *err) {
    kiln_status status = take_inputs(session, inputs, input_count, err);
    if (!status) choose_targets(session, inputs, outputs);
    if (!status) status = run_stages(session, profiler, err);
    if (!status && outputs) status = deliver(session, outputs, err);
    const kiln_status finished = kiln_device_finish(session->engine.device, status ? NULL : err);
    if (!status) status = finished;
    for (size_t i = 0; outputs && i < kiln_model_output_count(session->model); i++) {
        if (status)
            kiln_tensor_release(session->made[i]);
        else if (session->made[i])
            outputs[i] = session->made[i];
        session->made[i] = NULL;
    }
    release_before(session, SIZE_MAX);
    return status;
}

kiln_status kiln_session_run(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                             kiln_tensor **outputs, size_t output_count, kiln_error *err) {
    if (!session) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no session");
    if (output_count != kiln_model_output_count(session->model) || (output_count && !outputs))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected room for %zu output(s), but got %zu",
                         kiln_model_output_count(session->model), outputs ? output_count : 0);
    return run(session, inputs, input_count, outputs, NULL, err);
}

kiln_status kiln_session_profile(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                                 void (*visit)(void *user, const kiln_step_profile *step), void *user,
                                 kiln_error *err) {
    if (!session || !visit) return kiln_fail(err, KILN_INVALID_ARGUMENT, "a profile needs a session and a visitor");
    return run(session, inputs, input_count, NULL, &(kiln_profiler){visit, user}, err);
}

kiln_status kiln_session_prepare(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                                 kiln_error *err) {
    if (!session) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no session");
    kiln_plan *plan = NULL;
    kiln_status status = take_inputs(session, inputs, input_count, err);
    if (!status && session->model->network.main.nodes.count) status = begin_stage(session, 0, &plan, err);
    end_stage(session, plan);
    release_before(session, SIZE_MAX);
    return status;
}
