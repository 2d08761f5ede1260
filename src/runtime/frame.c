#include "runtime/frame.h"

#include "device/copy.h"
#include "tensor/growing.h"

#include <stdlib.h>

kiln_status kiln_frame_create(const kiln_model *model, kiln_frame *frame, kiln_error *err) {
    const size_t count = model->network.values.count + 1;
    frame->tensors = calloc(count, sizeof(kiln_tensor *));
    frame->destinations = calloc(count, sizeof *frame->destinations);
    frame->held = calloc(count, sizeof *frame->held);
    frame->overwritten_by = calloc(count, sizeof *frame->overwritten_by);
    return frame->tensors && frame->overwritten_by && frame->destinations && frame->held ? KILN_OK
                                                                                         : kiln_out_of_memory(err);
}

void kiln_frame_free(kiln_frame *frame) {
    free(frame->tensors);
    free(frame->destinations);
    free(frame->overwritten_by);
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

static bool is_like(const kiln_tensor *tensor, const kiln_view *view) {
    return tensor && kiln_is_array_of(tensor, view->type, view->rank, view->shape);
}

/* ---- Ports. The CPU reads a pointer on each run. On a GPU, the launches that use a port are updated when it moves.
 * ---- */

bool kiln_is_on_device(const kiln_tensor *tensor, const kiln_device *device) {
    enum { WIDEST_LOAD = 16 };
    const kiln_device_memory *memory = tensor->device_memory;
    if (kiln_device_is_cpu(device)) return tensor->data;
    return memory && memory->device == device && !memory->pinned && !memory->mapped && !(memory->address % WIDEST_LOAD);
}

static const kiln_tensor *whole_of(const kiln_tensor *on_device) {
    return on_device->device_memory->whole ? on_device->device_memory->whole : on_device;
}

static void point_port(kiln_plan *plan, const kiln_stage_io *io, const kiln_tensor *tensor) {
    kiln_plan_port *port = plan->port_of_block[io->view.block];
    if (kiln_device_is_cpu(plan->engine->device)) {
        port->pointer.data = tensor->data;
        return;
    }
    tensor = whole_of(tensor);
    if (!kiln_hash_equal(port->bound, tensor->identity)) plan->rebound = port->moved = true;
    port->bound = tensor->identity;
    port->range = tensor->device_memory->range;
}

/* Where moving a port means recording again, a copy is cheaper, unless the plan is about to be recorded anyway. */
static bool may_move_ports(const kiln_plan *plan) {
    return !plan->update_refused || plan->resized || !plan->segments.count;
}

static bool is_worth_binding(const kiln_plan *plan, const kiln_stage_io *io, const kiln_tensor *tensor) {
    if (!tensor || !kiln_is_on_device(tensor, plan->engine->device)) return false;
    if (kiln_device_is_cpu(plan->engine->device)) return true;
    kiln_plan_port *port = plan->port_of_block[io->view.block];
    const bool again = kiln_hash_equal(port->last_offered, whole_of(tensor)->identity);
    port->last_offered = whole_of(tensor)->identity;
    return again || may_move_ports(plan);
}

/* Makes io->tensor a tensor of the plan's own, with the shape that the port has now. It lies in the port's memory. */
static kiln_status own_tensor(kiln_plan *plan, kiln_stage_io *io, kiln_error *err) {
    const kiln_view *view = &io->view;
    kiln_plan_port *port = plan->port_of_block[view->block];
    if (is_like(io->tensor, view)) return KILN_OK;
    const size_t bytes = plan->stage.program.blocks.items[view->block].bytes;
    const bool fits = port->memory && port->memory->count >= bytes;
    if (fits && io->tensor && atomic_load(&io->tensor->references) == 1) {
        kiln_tensor_reshape_alias(io->tensor, view->shape);
        return KILN_OK;
    }
    kiln_tensor_abandon(&io->tensor, KILN_OK);
    const bool varies = plan->range.count && plan->range.varying_blocks[view->block];
    const bool on_cpu = kiln_device_is_cpu(plan->engine->device);
    if (on_cpu && !(varies && kiln_type_is_plain(view->type)))
        return kiln_engine_create_tensor(plan->engine, KILN_HOST_MEMORY, view->type, view->rank, view->shape,
                                         &io->tensor, err);
    if (!fits) {
        const int64_t room = (int64_t)(varies ? kiln_plan_capacity(bytes) : bytes);
        kiln_tensor_abandon(&port->memory, KILN_OK);
        KILN_TRY(on_cpu
                     ? kiln_engine_create_tensor(plan->engine, KILN_HOST_MEMORY, KILN_U8, 1, &room, &port->memory, err)
                     : kiln_tensor_create(plan->engine->device, KILN_U8, 1, &room, &port->memory, err));
    }
    return kiln_tensor_alias(port->memory, view->type, view->rank, view->shape, &io->tensor, err);
}

/* ---- Inputs ---- */

static kiln_status bind_input(kiln_frame *frame, kiln_plan *plan, kiln_stage_io *io, kiln_error *err) {
    kiln_tensor *tensor = kiln_stage_io_tensor(io, frame->tensors);
    if (!tensor->data) KILN_TRY(kiln_tensor_settle(tensor, err));
    if (!is_worth_binding(plan, io, tensor)) {
        KILN_TRY(own_tensor(plan, io, err));
        KILN_TRY(kiln_tensor_copy(tensor, io->tensor, err));
        tensor = io->tensor;
    }
    point_port(plan, io, tensor);
    return KILN_OK;
}

static kiln_status bind_parameter(kiln_plan *plan, kiln_stage_io *io, kiln_error *err) {
    if (kiln_device_is_cpu(plan->engine->device)) {
        plan->port_of_block[io->view.block]->pointer.data = (void *)io->contents;
        return KILN_OK;
    }
    if (io->tensor && !plan->resized) return KILN_OK;
    KILN_TRY(own_tensor(plan, io, err));
    point_port(plan, io, io->tensor);
    const kiln_status status = kiln_device_write(plan->engine->device, io->tensor->device_memory->range, io->contents,
                                                 kiln_tensor_bytes(io->tensor), err);
    return status ? kiln_tensor_abandon(&io->tensor, status) : KILN_OK;
}

static kiln_status bind_inputs(kiln_frame *frame, kiln_plan *plan, kiln_error *err) {
    kiln_stage *stage = &plan->stage;
    for (size_t i = 0; i < stage->inputs.count; i++)
        if (stage->inputs.items[i].view.block) KILN_TRY(bind_input(frame, plan, &stage->inputs.items[i], err));
    for (size_t i = 0; i < stage->parameters.count; i++)
        KILN_TRY(bind_parameter(plan, &stage->parameters.items[i], err));
    return KILN_OK;
}

/* ---- Outputs ---- */

/* The tensor that an output array will be found in once the plan has run. */
static kiln_status bind_output(const kiln_frame *frame, kiln_plan *plan, kiln_stage_io *io, kiln_tensor **out,
                               kiln_error *err) {
    const kiln_view *view = &io->view;
    const kiln_engine *engine = plan->engine;
    const kiln_destination destination = io->item < 0 ? frame->destinations[io->value] : (kiln_destination){0};
    const bool on_cpu = kiln_device_is_cpu(engine->device);
    if (!view->block) {
        *out = kiln_tensor_retain(io->tensor);
        return KILN_OK;
    }
    if (io->growing_rows) {
        kiln_tensor *input = frame->tensors[io->in_place_of - 1];
        return kiln_tensor_extend(input, io->growing_rows, view->shape, out,
                                  &plan->port_of_block[view->block]->pointer.data, err);
    }
    if (io->in_place_of) {
        *out = kiln_tensor_retain(frame->tensors[io->in_place_of - 1]);
    } else if (is_like(destination.target, view) && is_worth_binding(plan, io, destination.target)) {
        *out = kiln_tensor_retain(destination.target);
    } else if (on_cpu ? destination.handed_over || engine->options->plain_allocation
                      : destination.handed_over && may_move_ports(plan) &&
                            engine->options->io_memory == KILN_DEVICE_MEMORY) {
        KILN_TRY(
            kiln_engine_create_tensor(plan->engine, KILN_DEVICE_MEMORY, view->type, view->rank, view->shape, out, err));
    } else {
        KILN_TRY(own_tensor(plan, io, err));
        *out = kiln_tensor_retain(io->tensor);
    }
    point_port(plan, io, *out);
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

/* Points a GPU's port to the tensor that it is likely to have in the next run. */
static kiln_status expect_tensor(kiln_plan *plan, kiln_stage_io *io, const kiln_tensor *offered, kiln_error *err) {
    if (!io->view.block) return KILN_OK;
    const bool bound = is_like(offered, &io->view) && kiln_is_on_device(offered, plan->engine->device);
    if (bound)
        plan->port_of_block[io->view.block]->last_offered = whole_of(offered)->identity;
    else
        KILN_TRY(own_tensor(plan, io, err));
    point_port(plan, io, bound ? offered : io->tensor);
    return KILN_OK;
}

kiln_status kiln_frame_prepare(const kiln_frame *frame, kiln_plan *plan, kiln_error *err) {
    kiln_stage *stage = &plan->stage;
    if (kiln_device_is_cpu(plan->engine->device) || stage->evaluated) return kiln_plan_make_ready(plan, err);
    for (kiln_stage_io *io = stage->inputs.items; io < stage->inputs.items + stage->inputs.count; io++)
        KILN_TRY(expect_tensor(plan, io, kiln_stage_io_tensor(io, frame->tensors), err));
    for (size_t i = 0; i < stage->parameters.count; i++)
        KILN_TRY(bind_parameter(plan, &stage->parameters.items[i], err));
    for (kiln_stage_io *io = stage->outputs.items; io < stage->outputs.items + stage->outputs.count; io++) {
        const kiln_tensor *target = io->item < 0 ? frame->destinations[io->value].target : NULL;
        KILN_TRY(expect_tensor(plan, io, io->in_place_of ? frame->tensors[io->in_place_of - 1] : target, err));
    }
    return kiln_plan_make_ready(plan, err);
}

kiln_status kiln_frame_run(kiln_frame *frame, kiln_plan *plan, const kiln_profiler *profiler, kiln_error *err) {
    KILN_TRY(bind_inputs(frame, plan, err));
    KILN_TRY(add_outputs(frame, plan, false, err));
    KILN_TRY(kiln_plan_make_ready(plan, err));
    return kiln_plan_execute(plan, profiler, err);
}

kiln_status kiln_frame_skip(kiln_frame *frame, kiln_plan *plan, kiln_error *err) {
    return add_outputs(frame, plan, true, err);
}
