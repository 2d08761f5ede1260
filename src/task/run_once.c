/* Runs one step on blocks in host memory. The CPU works on them in place; a GPU gets copies. */
#include "base/math.h"
#include "task/internal.h"

/* The blocks, and then the fault word. */
enum { FAULT = KILN_MAX_INPUTS + 1, SLOTS };

typedef struct staging {
    void *host[SLOTS]; /* NULL in a slot that is not used */
    size_t bytes[SLOTS];
    kiln_cpu_buffer in_place[SLOTS];
    kiln_range copies[SLOTS];
    kiln_task_memory memory;
} staging;

static size_t block_bytes(const kiln_step *step, int index) {
    return (size_t)kiln_step_reach(step, index) * kiln_type_size(kiln_step_view(step, index)->type);
}

/* Views of one block share the copy in the first of their slots. */
static int first_slot(const staging *stage, int slot) {
    int first = 0;
    while (stage->host[first] != stage->host[slot]) first++;
    return first;
}

static kiln_status stage_slot(kiln_device *device, staging *stage, int slot, kiln_range *out, kiln_error *err) {
    const int first = first_slot(stage, slot);
    if (kiln_device_is_cpu(device)) {
        stage->in_place[slot].data = stage->host[slot];
        *out = kiln_cpu_buffer_range(&stage->in_place[slot], stage->bytes[first]);
        return KILN_OK;
    }
    if (first == slot) {
        KILN_TRY(kiln_device_allocate(device, stage->bytes[slot], KILN_PLACE_FOR_BOTH, &stage->copies[slot], err));
        if (stage->bytes[slot])
            KILN_TRY(kiln_device_write(device, stage->copies[slot], stage->host[slot], stage->bytes[slot], err));
    }
    *out = stage->copies[first];
    return KILN_OK;
}

static kiln_status stage_in(kiln_device *device, const kiln_task *task, void *const *blocks, staging *stage,
                            kiln_error *err) {
    const kiln_step *step = task->step;
    for (int i = 0; i <= step->input_count; i++) {
        if (i < step->input_count && step->constant_inputs >> i & 1) continue;
        stage->host[i] = blocks[i] ? blocks[i] : stage; /* an empty block may have no address */
        size_t *bytes = &stage->bytes[first_slot(stage, i)];
        *bytes = (size_t)kiln_max((int64_t)*bytes, (int64_t)block_bytes(step, i));
    }
    for (int i = 0; i <= step->input_count; i++)
        if (stage->host[i]) KILN_TRY(stage_slot(device, stage, i, &stage->memory.blocks[i], err));
    if (task->may_fault) KILN_TRY(stage_slot(device, stage, FAULT, &stage->memory.fault, err));
    if (task->scratch_bytes)
        KILN_TRY(kiln_device_allocate(device, task->scratch_bytes, KILN_PLACE_FOR_DEVICE, &stage->memory.scratch, err));
    return KILN_OK;
}

static kiln_status stage_out(kiln_device *device, const staging *stage, int slot, kiln_error *err) {
    const int first = first_slot(stage, slot);
    if (!stage->copies[first].buffer) return KILN_OK;
    return kiln_device_read(device, stage->copies[first], stage->host[first], stage->bytes[first], err);
}

static void adopt_constants(kiln_task *task, void *const *blocks) {
    for (int i = 0; i < task->step->input_count; i++)
        if (task->step->constant_inputs >> i & 1 && !task->constants[i].data)
            task->constants[i] = (kiln_constant_block){blocks[i], block_bytes(task->step, i), kiln_hash_unique()};
}

kiln_status kiln_task_run_once(kiln_loader *loader, kiln_task *task, void *const *blocks, kiln_error *err) {
    kiln_device *device = loader->device;
    uint32_t fault = 0;
    staging stage = {.host[FAULT] = &fault, .bytes[FAULT] = sizeof fault};
    kiln_recording *recording = NULL;
    kiln_status status;
    if (!task->choice.family) KILN_TRY(kiln_task_estimate(loader, task, err));
    adopt_constants(task, blocks);
    if ((status = kiln_tasks_prepare(loader, task, 1, err))) goto done;
    if ((status = stage_in(device, task, blocks, &stage, err))) goto done;
    if ((status = kiln_task_record(loader, task, &stage.memory, &recording, err))) goto done;
    if ((status = kiln_device_replay(device, recording, err))) goto done;
    if ((status = kiln_device_finish(device, err))) goto done;
    if ((status = stage_out(device, &stage, task->step->input_count, err))) goto done;
    if ((status = stage_out(device, &stage, FAULT, err))) goto done;
    if (fault) status = kiln_fail(err, KILN_INVALID_ARGUMENT, "an index is out of range");
done:
    if (recording) kiln_device_forget(device, recording);
    for (int i = 0; i < SLOTS; i++) kiln_device_free(device, &stage.copies[i]);
    kiln_device_free(device, &stage.memory.scratch);
    kiln_task_release(loader, task);
    return status;
}
