/* Runs on tensors that are attached to the session, in the caller's thread or in the background. */
#include "runtime/session.h"

#include "os/fork.h"

#include <stdlib.h>
#include <string.h>

static kiln_request bound_request(kiln_session *session) {
    return (kiln_request){&session->whole, session->bound.inputs, kiln_model_input_count(session->whole.model),
                          session->bound.outputs, session->bound.owned};
}

static kiln_status check_input_index(const kiln_session *session, size_t index, kiln_error *err) {
    KILN_TRY(kiln_session_check_idle(session, err));
    return kiln_check_index(index, kiln_model_input_count(session->whole.model), "input", err);
}

static kiln_status check_output_index(const kiln_session *session, size_t index, kiln_error *err) {
    KILN_TRY(kiln_session_check_idle(session, err));
    return kiln_check_index(index, kiln_model_output_count(session->whole.model), "output", err);
}

static void attach(kiln_tensor **slot, kiln_tensor *tensor) {
    kiln_tensor_retain(tensor); /* first, as it may be the one that is there */
    kiln_tensor_release(*slot);
    *slot = tensor;
}

kiln_status kiln_session_bind_input(kiln_session *session, size_t index, kiln_tensor *tensor, kiln_error *err) {
    KILN_TRY(check_input_index(session, index, err));
    KILN_TRY(kiln_check_input(kiln_model_input(session->whole.model, index), tensor, err));
    const kiln_tensor *old = session->bound.inputs[index];
    if (!old || !kiln_is_array_of(old, tensor->type, tensor->rank, tensor->shape))
        session->bound.state = KILN_NEEDS_RESIZE;
    attach(&session->bound.inputs[index], tensor);
    return KILN_OK;
}

kiln_status kiln_session_bind_output(kiln_session *session, size_t index, kiln_tensor *tensor, kiln_error *err) {
    KILN_TRY(check_output_index(session, index, err));
    attach(&session->bound.outputs[index], tensor);
    session->bound.owned[index] = !tensor;
    return KILN_OK;
}

static kiln_status write_zeros(kiln_tensor *tensor, kiln_error *err) {
    if (!kiln_type_is_plain(tensor->type)) return KILN_OK; /* those begin empty */
    void *data = NULL;
    KILN_TRY(kiln_tensor_map(tensor, KILN_WRITE, &data, err));
    memset(data, 0, kiln_tensor_bytes(tensor));
    return kiln_tensor_unmap(tensor, err);
}

kiln_status kiln_session_set_input_shape(kiln_session *session, size_t index, int rank, const int64_t *shape,
                                         kiln_error *err) {
    KILN_TRY(check_input_index(session, index, err));
    int64_t count;
    KILN_TRY(kiln_shape_check(rank, shape, &count, err));
    const kiln_port *port = kiln_model_input(session->whole.model, index);
    const kiln_tensor *old = session->bound.inputs[index];
    const kiln_type type = old ? old->type : port->type;
    if (old && kiln_is_array_of(old, type, rank, shape)) return KILN_OK;
    if (!type)
        return kiln_fail(err, KILN_NOT_READY, "input \"%s\" has no declared type: bind a tensor to it", port->name);
    kiln_tensor *tensor = NULL;
    kiln_status status =
        kiln_engine_create_tensor(session->engine, session->options.io_memory, type, rank, shape, &tensor, err);
    if (!status) status = write_zeros(tensor, err);
    if (!status) status = kiln_session_bind_input(session, index, tensor, err);
    kiln_tensor_release(tensor);
    return status;
}

kiln_status kiln_session_input(kiln_session *session, size_t index, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    KILN_TRY(check_input_index(session, index, err));
    const kiln_port *port = kiln_model_input(session->whole.model, index);
    int64_t shape[KILN_MAX_RANK];
    int fixed = 0;
    while (fixed < port->rank && fixed < KILN_MAX_RANK && (shape[fixed] = port->dimensions[fixed].size) >= 0) fixed++;
    if (!session->bound.inputs[index] && fixed == port->rank)
        KILN_TRY(kiln_session_set_input_shape(session, index, fixed, shape, err));
    if ((*out = session->bound.inputs[index])) return KILN_OK;
    kiln_text declared = {0};
    kiln_append_dimensions(&declared, port);
    kiln_error_set(err, KILN_NOT_READY, "the shape of input \"%s\" (%s) is not resolved: set it first", port->name,
                   declared.data ? declared.data : "?");
    free(declared.data);
    return KILN_NOT_READY;
}

kiln_status kiln_session_output(kiln_session *session, size_t index, kiln_tensor **out, kiln_error *err) {
    *out = NULL;
    KILN_TRY(check_output_index(session, index, err));
    const bool stale = session->bound.owned[index] && session->bound.state == KILN_NEEDS_RESIZE;
    if (!stale && (*out = session->bound.outputs[index])) return KILN_OK;
    const kiln_model *model = session->whole.model;
    return kiln_fail(err, KILN_NOT_READY, "the shape of output \"%s\" is not resolved until the next %s",
                     kiln_port_of(model, model->network.main.outputs.items[index])->name,
                     session->bound.state == KILN_READY ? "run" : "resize");
}

void kiln_session_release_memory(kiln_session *session) {
    if (kiln_session_check_idle(session, NULL)) return;
    for (kiln_session *replica = session; replica; replica = replica->replicas.next) {
        kiln_engine_release_memory(&replica->cpu);
        kiln_engine_release_memory(&replica->gpu);
    }
    if (session->bound.state == KILN_READY) session->bound.state = KILN_NEEDS_MEMORY;
}

kiln_status kiln_session_resize(kiln_session *session, unsigned flags, kiln_error *err) {
    KILN_TRY(kiln_session_check_idle(session, err));
    const kiln_request request = bound_request(session);
    kiln_tensor *input = NULL;
    for (size_t i = 0; i < request.input_count; i++) KILN_TRY(kiln_session_input(session, i, &input, err));
    if (flags & KILN_RESIZE_REALLOCATE) kiln_session_release_memory(session);
    for (size_t i = 0; session->bound.state == KILN_NEEDS_RESIZE && i < kiln_model_output_count(session->whole.model);
         i++)
        if (session->bound.owned[i]) attach(&session->bound.outputs[i], NULL);
    atomic_store(&session->cancelled, false);
    const bool allocate = !(flags & KILN_RESIZE_PLAN_ONLY);
    KILN_TRY(kiln_session_plan_ahead(session, &request, allocate, err));
    if (allocate || session->bound.state != KILN_READY)
        session->bound.state = allocate ? KILN_READY : KILN_NEEDS_MEMORY;
    return KILN_OK;
}

kiln_session_state kiln_session_get_state(const kiln_session *session) { return session->bound.state; }

static kiln_status begin_run(kiln_session *session, kiln_error *err) {
    KILN_TRY(kiln_session_check_idle(session, err));
    atomic_store_explicit(&session->cancelled, false, memory_order_relaxed);
    if (session->bound.state == KILN_READY) return KILN_OK;
    return kiln_fail(err, KILN_NOT_READY, "the session needs %s: call kiln_session_resize() before it runs",
                     session->bound.state == KILN_NEEDS_MEMORY ? "memory" : "a resize");
}

kiln_status kiln_session_run_bound(kiln_session *session, kiln_error *err) {
    KILN_TRY(begin_run(session, err));
    const kiln_request request = bound_request(session);
    return kiln_session_serve(session, &request, err);
}

static void *run_in_background(void *argument) {
    kiln_session *session = argument;
    const kiln_request request = bound_request(session);
    session->background.status = kiln_session_serve(session, &request, &session->background.error);
    return NULL;
}

kiln_status kiln_session_start(kiln_session *session, kiln_error *err) {
    KILN_TRY(begin_run(session, err));
    session->running_in = kiln_process_generation();
    if (!kiln_thread_start(&session->background.thread, run_in_background, session)) {
        session->running_in = 0;
        return kiln_fail(err, KILN_OUT_OF_MEMORY, "starting a thread: %s", strerror(errno));
    }
    session->background.started_in = kiln_process_generation();
    session->background.started = true;
    return KILN_OK;
}

kiln_status kiln_session_wait(kiln_session *session, kiln_error *err) {
    if (!session || !session->background.started) return kiln_fail(err, KILN_NOT_READY, "no run was started");
    KILN_TRY(kiln_session_check_process(session, err));
    if (session->background.started_in == kiln_process_generation()) kiln_thread_join(&session->background.thread);
    session->background.started = false;
    if (session->background.status && err) *err = session->background.error;
    return session->background.status;
}
