/* Callbacks around each operator of a debug session. */
#include "runtime/session.h"

#include "device/copy.h"

#include <stdlib.h>

kiln_status kiln_session_observe(kiln_session *session, const kiln_observer *observer, kiln_error *err) {
    KILN_TRY(kiln_session_check_idle(session, err));
    if (observer && !session->options.debug)
        return kiln_fail(err, KILN_INVALID_ARGUMENT,
                         "only a session with the `debug` option can be observed, as others fuse operators");
    session->observer = observer ? *observer : (kiln_observer){0};
    return KILN_OK;
}

/* An observer may map a weight, so one that is misaligned in its file is replaced with a copy. */
static kiln_status find_inputs(const kiln_frame *frame, const kiln_model *model, const kiln_node *node,
                               kiln_tensor **inputs, kiln_tensor **copies, kiln_error *err) {
    for (int i = 0; i < node->input_count; i++) {
        kiln_tensor *input = kiln_frame_find(frame, model, node->inputs[i]);
        if (!copies[i] && input && input->file && !kiln_is_aligned(input->data, input->type))
            KILN_TRY(kiln_tensor_duplicate(input, &copies[i], err));
        inputs[i] = copies[i] ? copies[i] : input;
    }
    return KILN_OK;
}

/* `tensors` has room for copies of the node's inputs, the inputs, and then its outputs. */
static kiln_status run_between(kiln_session *session, const kiln_request *request, kiln_plan *plan,
                               kiln_tensor **tensors, kiln_error *err) {
    const kiln_observer *observer = &session->observer;
    const kiln_model *model = request->submodel->model;
    const kiln_node *node = plan->stage.first_node;
    kiln_frame *frame = &session->frame;
    kiln_tensor **inputs = tensors + node->input_count, **outputs = inputs + node->input_count;
    const kiln_operator_call call = {
        node->name, node->op, plan->figures.flops, (size_t)node->input_count, (size_t)node->output_count,
        inputs,     outputs};

    KILN_TRY(find_inputs(frame, model, node, inputs, tensors, err));
    if (observer->synchronize) KILN_TRY(kiln_device_finish(plan->engine->device, err));
    const bool wanted = !observer->before || observer->before(observer->user, &call);
    KILN_TRY(wanted ? kiln_frame_run(frame, plan, request->profiler, err) : kiln_frame_skip(frame, plan, err));

    /* The run may have brought inputs to the host. */
    KILN_TRY(find_inputs(frame, model, node, inputs, tensors, err));
    for (int i = 0; i < node->output_count; i++) outputs[i] = kiln_frame_find(frame, model, node->outputs[i]);
    if (observer->synchronize) KILN_TRY(kiln_device_finish(plan->engine->device, err));
    if (!observer->after || observer->after(observer->user, &call)) return KILN_OK;
    return kiln_fail(err, KILN_CANCELLED, "the observer stopped the run after node \"%s\"", node->name);
}

kiln_status kiln_session_run_observed(kiln_session *session, const kiln_request *request, kiln_plan *plan,
                                      kiln_error *err) {
    const kiln_node *node = plan->stage.first_node;
    kiln_tensor **tensors =
        calloc(2 * (size_t)node->input_count + (size_t)node->output_count + 1, sizeof(kiln_tensor *));
    const kiln_status status = tensors ? run_between(session, request, plan, tensors, err) : kiln_out_of_memory(err);
    for (int i = 0; tensors && i < node->input_count; i++) kiln_tensor_release(tensors[i]);
    free(tensors);
    return status;
}
