/* A recording gives each launch a kernel object of its own, so that a replay sets no argument. */
#include "backends/opencl/context.h"

typedef struct recorded_launch {
    cl_kernel kernel;
    cl_mem buffers[KILN_MAX_BINDINGS]; /* each retained */
    cl_mem images[KILN_MAX_BINDINGS];  /* of those that the kernel reads so */
    struct bound_range {
        cl_mem whole; /* which the buffer keeps alive */
        size_t offset, size;
    } ranges[KILN_MAX_BINDINGS];
    size_t groups[3], local[3];
    uint64_t flops;
    int axis; /* along which it is cut, if it is too long for one submission */
} recorded_launch;

struct kiln_recording {
    size_t count;
    uint64_t flops, budget; /* in all, and for one submission */
    recorded_launch launches[];
};

/* A kernel may not write through two objects that overlap, so bindings that begin at the same byte share one. */
static kiln_status bind_range(const kiln_launch *launch, uint32_t index, cl_mem *buffers, kiln_error *err) {
    const kiln_range range = launch->bindings[index];
    cl_buffer_region region = {range.offset, range.size};
    cl_mem existing = NULL;
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        if (launch->bindings[i].buffer != range.buffer || launch->bindings[i].offset != range.offset) continue;
        region.size = kiln_max(region.size, launch->bindings[i].size);
        if (i < index) existing = buffers[i];
    }
    if (region.size == range.buffer->size) existing = range.buffer->handle;
    cl_int code;
    if (!existing)
        return CL_MAKE(err, code, buffers[index], clCreateSubBuffer, range.buffer->handle, CL_MEM_READ_WRITE,
                       CL_BUFFER_CREATE_TYPE_REGION, &region);
    KILN_TRY(CL(err, clRetainMemObject, existing));
    buffers[index] = existing;
    return KILN_OK;
}

/* Leaves `image` as it is if the kernel takes a buffer there. */
static kiln_status bind_image(const kiln_context *context, const kiln_launch *launch, uint32_t index, cl_mem buffer,
                              cl_mem *image, kiln_error *err) {
    const bool half = launch->kernel->layout.half_images >> index & 1;
    if (!half && !(launch->kernel->layout.float_images >> index & 1)) return KILN_OK;
    cl_int code;
    *image = opencl_create_image(context, buffer, launch->bindings[index].size, half, &code);
    return opencl_check(code, "clCreateImage", err);
}

static void set_work(const kiln_launch *launch, recorded_launch *out) {
    out->axis = 0;
    for (int axis = 0; axis < 3; axis++) {
        out->local[axis] = axis ? 1 : launch->kernel->layout.group_size;
        out->groups[axis] = launch->groups[axis];
        if (launch->groups[axis] > launch->groups[out->axis]) out->axis = axis;
    }
    out->flops = launch->flops;
}

static struct bound_range bound_range_of(kiln_range range) {
    return (struct bound_range){range.buffer->handle, range.offset, range.size};
}

static kiln_status record_launch(const kiln_context *context, const kiln_launch *launch, recorded_launch *out,
                                 kiln_error *err) {
    char parameters[KILN_MAX_PARAMETER_BYTES];
    KILN_TRY(copy_parameters(launch, &launch->kernel->layout, parameters, err));
    cl_mem arguments[KILN_MAX_BINDINGS];
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        KILN_TRY(bind_range(launch, i, out->buffers, err));
        KILN_TRY(bind_image(context, launch, i, out->buffers[i], &out->images[i], err));
        arguments[i] = out->images[i] ? out->images[i] : out->buffers[i];
        out->ranges[i] = bound_range_of(launch->bindings[i]);
    }
    set_work(launch, out);
    return opencl_bind(launch->kernel, parameters, arguments, false, &out->kernel, err);
}

kiln_status opencl_record(kiln_context *context, const kiln_launch *launches, size_t count, kiln_recording **out,
                          kiln_error *err) {
    kiln_recording *recording = calloc(1, sizeof *recording + count * sizeof(recorded_launch));
    if (!recording) return kiln_out_of_memory(err);
    recording->count = count;
    kiln_status status = KILN_OK;
    recording->budget = context->pace.flops;
    for (size_t i = 0; i < count && !status; i++) {
        status = record_launch(context, &launches[i], &recording->launches[i], err);
        recording->flops += launches[i].flops;
    }
    if (status)
        opencl_recording_destroy(context, recording);
    else
        *out = recording;
    return status;
}

static void release_launch(recorded_launch *launch) {
    if (launch->kernel) cl.clReleaseKernel(launch->kernel);
    for (int slot = 0; slot < KILN_MAX_BINDINGS; slot++) {
        if (launch->images[slot]) cl.clReleaseMemObject(launch->images[slot]);
        if (launch->buffers[slot]) cl.clReleaseMemObject(launch->buffers[slot]);
    }
    *launch = (recorded_launch){0};
}

kiln_status opencl_recording_update(kiln_context *context, kiln_recording *recording, size_t index,
                                    const kiln_launch *launch, kiln_error *err) {
    recorded_launch *recorded = &recording->launches[index];
    recording->flops += launch->flops - recorded->flops;
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        const struct bound_range now = bound_range_of(launch->bindings[i]), *before = &recorded->ranges[i];
        if (now.whole == before->whole && now.offset == before->offset && now.size == before->size) continue;
        KILN_TRY(CL(err, clFinish, context->queue));
        release_launch(recorded);
        return record_launch(context, launch, recorded, err);
    }
    char parameters[KILN_MAX_PARAMETER_BYTES];
    KILN_TRY(copy_parameters(launch, &launch->kernel->layout, parameters, err));
    set_work(launch, recorded);
    return CL(err, clSetKernelArg, recorded->kernel, 0, launch->kernel->layout.parameter_bytes, parameters);
}

void opencl_recording_destroy(kiln_context *context, kiln_recording *recording) {
    cl.clFinish(context->queue);
    if (context->untimed == recording) context->untimed = NULL;
    for (size_t i = 0; i < recording->count; i++) release_launch(&recording->launches[i]);
    free(recording);
}

void opencl_release_events(kiln_context *context) {
    if (context->first_launch) cl.clReleaseEvent(context->first_launch);
    if (context->last_launch) cl.clReleaseEvent(context->last_launch);
    context->first_launch = context->last_launch = NULL;
}

static kiln_status enqueue_chunk(kiln_context *context, const recorded_launch *launch, size_t chunk, size_t chunks,
                                 cl_event *event, kiln_error *err) {
    size_t offset[3], global[3];
    for (int axis = 0; axis < 3; axis++) {
        const size_t groups = launch->groups[axis];
        const bool cut = axis == launch->axis;
        offset[axis] = (cut ? groups * chunk / chunks : 0) * launch->local[axis];
        global[axis] = (cut ? groups * (chunk + 1) / chunks : groups) * launch->local[axis] - offset[axis];
    }
    return CL(err, clEnqueueNDRangeKernel, context->queue, launch->kernel, 3, chunk ? offset : NULL, global,
              launch->local, 0, NULL, event);
}

static kiln_status enqueue_launches(kiln_context *context, const kiln_recording *recording, kiln_error *err) {
    uint64_t queued = 0; /* flops since the latest flush */
    for (size_t i = 0; i < recording->count; i++) {
        const recorded_launch *launch = &recording->launches[i];
        const size_t chunks = kiln_min(launch->flops / recording->budget + 1, launch->groups[launch->axis]);
        for (size_t chunk = 0; chunk < chunks; chunk++) {
            if (queued && queued + launch->flops / chunks > recording->budget) {
                KILN_TRY(CL(err, clFlush, context->queue));
                queued = 0;
            }
            queued += launch->flops / chunks;
            const bool first = !i && !chunk, last = i + 1 == recording->count && chunk + 1 == chunks;
            cl_event *event = last ? &context->last_launch : first ? &context->first_launch : NULL;
            KILN_TRY(enqueue_chunk(context, launch, chunk, chunks, event, err));
        }
    }
    return KILN_OK;
}

kiln_status opencl_replay(kiln_context *context, kiln_recording *recording, kiln_error *err) {
    opencl_release_events(context);
    context->untimed = NULL;
    KILN_TRY(opencl_begin_turn(context, context->queue, err));
    const kiln_status status = enqueue_launches(context, recording, err);
    opencl_end_turn(context);
    if (status) return status;
    if (pace_wants_time(&context->pace, recording->flops)) context->untimed = recording;
    return CL(err, clFlush, context->queue);
}

kiln_status opencl_finish(kiln_context *context, uint64_t *nanoseconds, kiln_error *err) {
    KILN_TRY(CL(err, clFinish, context->queue));
    if (nanoseconds) *nanoseconds = 0;
    if (!context->last_launch) return KILN_OK;
    /* clFinish() may succeed after a command has failed. */
    cl_int state;
    KILN_TRY(
        CL(err, clGetEventInfo, context->last_launch, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL));
    if (state < 0) return opencl_check(state, "a kernel", err);
    kiln_recording *recording = context->untimed;
    if (!nanoseconds && !recording) return KILN_OK;
    context->untimed = NULL;
    cl_event first = context->first_launch ? context->first_launch : context->last_launch;
    cl_ulong start, end;
    KILN_TRY(CL(err, clGetEventProfilingInfo, first, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
    KILN_TRY(CL(err, clGetEventProfilingInfo, context->last_launch, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
    const uint64_t elapsed = end > start ? end - start : 0;
    if (nanoseconds) *nanoseconds = elapsed;
    if (recording) pace_learn(&context->pace, recording->flops, elapsed, &recording->budget);
    return KILN_OK;
}
