#include "runtime/frame.h"

#include "device/copy.h"

#include <stdlib.h>

kiln_status kiln_frame_create(const kiln_model *model, kiln_frame *frame, kiln_error *err) {
    const size_t count = model->network.values.count + 1;
    frame->tensors = calloc(count, sizeof(kiln_tensor *));
    frame->destinations = calloc(count, sizeof *frame->destinations);
    frame->held = calloc(count, sizeof *frame->held);
    return frame->tensors && frame->destinations && frame->held ? KILN_OK : kiln_out_of_memory(err);
}

void kiln_frame_free(kiln_frame *frame) {
    free(frame->tensors);
    free(frame->destinations);
    free(frame->held);
}

void kiln_frame_hold(kiln_frame *frame, int value, kiln_tensor *tensor) {
    if (frame->tensors[value])
        kiln_tensor_release(frame->tensors[value]);
    else
        frame->held[frame->held_count++] = value;
    frame->tensors[value] = tensor;
}

void kiln_frame_release(kiln_frame *frame, const kiln_model *model, size_t next_node) {
    size_t kept = 0;
    for (size_t i = 0; i < frame->held_count; i++) {
        const int value = frame->held[i];
        if (model->read_until[value] > next_node) {
            frame->held[kept++] = value;
        } else {
            kiln_tensor_release(frame->tensors[value]);
            frame->tensors[value] = NULL;
        }
    }
    frame->held_count = kept;
}

kiln_tensor *kiln_frame_find(const kiln_frame *frame, const kiln_model *model, int value) {
    if (value == KILN_NO_VALUE) return NULL;
    return frame->tensors[value] ? frame->tensors[value] : model->network.values.items[value].constant;
}

/* The CPU reads inputs where they are, unless that is on a device or strided. A GPU has a copy of its own. */
static kiln_status bind_input(kiln_frame *frame, kiln_plan *plan, const kiln_stage_io *io, kiln_error *err) {
    if (io->tensor) return kiln_tensor_copy(kiln_stage_io_tensor(io, frame->tensors), io->tensor, err);
    plan->pointers[io->view.block].data = kiln_stage_io_tensor(io, frame->tensors)->data;
    return KILN_OK;
}

static kiln_status bind_inputs(kiln_frame *frame, kiln_plan *plan, kiln_error *err) {
    const kiln_stage_io *ports = plan->stage.inputs.items;
    for (size_t i = 0; i < plan->stage.inputs.count; i++) {
        if (!ports[i].view.block || ports[i].tensor || kiln_stage_io_tensor(&ports[i], frame->tensors)->data) continue;
        kiln_tensor *dense = NULL;
        KILN_TRY(kiln_tensor_duplicate(frame->tensors[ports[i].value], &dense, err));
        kiln_frame_hold(frame, ports[i].value, dense);
    }
    for (size_t i = 0; i < plan->stage.inputs.count; i++)
        if (ports[i].view.block) KILN_TRY(bind_input(frame, plan, &ports[i], err));
    return KILN_OK;
}

/* The tensor that an output array will be found in once the plan has run. */
static kiln_status bind_output(const kiln_frame *frame, kiln_plan *plan, kiln_stage_io *io, kiln_tensor **out,
                               kiln_error *err) {
    const kiln_view *view = &io->view;
    const kiln_destination destination = io->item < 0 ? frame->destinations[io->value] : (kiln_destination){0};
    if (!view->block || !kiln_device_is_cpu(plan->engine->device)) {
        *out = kiln_tensor_retain(io->tensor);
        return KILN_OK;
    }
    kiln_tensor *tensor = destination.target;
    if (!tensor || !kiln_is_array_of(tensor, view->type, view->rank, view->shape)) tensor = io->tensor;
    if (tensor) {
        kiln_tensor_retain(tensor);
    } else {
        KILN_TRY(kiln_engine_create_tensor(plan->engine, KILN_HOST_MEMORY, view->type, view->rank, view->shape, &tensor,
                                           err));
        /* Unless the caller will keep it, it serves the next run too. */
        if (!destination.handed_over && !plan->engine->options->plain_allocation)
            io->tensor = kiln_tensor_retain(tensor);
    }
    plan->pointers[view->block].data = tensor->data;
    *out = tensor;
    return KILN_OK;
}

static kiln_status make_zeros(const kiln_view *view, kiln_tensor **out, kiln_error *err) {
    KILN_TRY(kiln_tensor_allocate(view->type, view->rank, view->shape, out, err));
    kiln_tensor_clear(*out);
    return KILN_OK;
}

static kiln_status add_outputs(kiln_frame *frame, kiln_plan *plan, bool as_zeros, kiln_error *err) {
    for (size_t i = 0; i < plan->stage.outputs.count; i++) {
        kiln_stage_io *io = &plan->stage.outputs.items[i];
        kiln_tensor *tensor = NULL;
        if (io->kind != KILN_ARRAY)
            KILN_TRY(kiln_tensor_create_container(io->kind, io->view.type, io->item_count, &tensor, err));
        else
            KILN_TRY(as_zeros ? make_zeros(&io->view, &tensor, err) : bind_output(frame, plan, io, &tensor, err));
        if (io->item < 0)
            kiln_frame_hold(frame, io->value, tensor);
        else
            frame->tensors[io->value]->items[io->item] = tensor;
    }
    return KILN_OK;
}

kiln_status kiln_frame_run(kiln_frame *frame, kiln_plan *plan, const kiln_profiler *profiler, kiln_error *err) {
    KILN_TRY(kiln_plan_make_ready(plan, err));
    KILN_TRY(bind_inputs(frame, plan, err));
    KILN_TRY(add_outputs(frame, plan, false, err));
    return kiln_plan_execute(plan, profiler, err);
}

kiln_status kiln_frame_skip(kiln_frame *frame, kiln_plan *plan, kiln_error *err) {
    return add_outputs(frame, plan, true, err);
}
