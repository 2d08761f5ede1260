#include "tune/harness.h"

#include "base/math.h"
#include "tune/data.h"
#include "tune/signature.h"

#include <math.h>
#include <stdlib.h>

enum {
    USUAL_BYTES = 64 << 20, /* of all the blocks; more than most caches hold */
    MOST_BYTES = 1 << 30,
    MOST_REPEATS = 16,
    SAMPLES = 2,
};
/* A quicker kernel is repeated, so that timers can resolve it. */
#define SHORTEST_SECONDS 2e-4

/* One block, which several of the step's views may share. */
typedef struct block {
    int64_t count;
    kiln_range range;
    void *host; /* on the CPU, or for a constant */
    kiln_host_buffer in_place;
} block;

struct kiln_rig {
    kiln_runtime *runtime;
    kiln_device *device;
    kiln_slice slice;
    kiln_task real; /* the slice, with the real constants */
    double share;   /* of the whole step's work */
    kiln_candidates candidates;
    block blocks[KILN_MAX_INPUTS + 1]; /* each at the index of its first view */
    kiln_constant_block constants[KILN_MAX_INPUTS];
    kiln_task_memory memory;
    bool sampled;
    kiln_sample samples[SAMPLES];
};

static int first_view(const kiln_step *step, int index) {
    int first = 0;
    while (kiln_step_view(step, first)->block != kiln_step_view(step, index)->block) first++;
    return first;
}

static double total_bytes(const kiln_step *step) {
    double bytes = 0;
    for (int i = 0; i <= step->input_count; i++)
        bytes += (double)kiln_step_reach(step, i) * (double)kiln_type_size(kiln_step_view(step, i)->type);
    return bytes;
}

static void cut_down(kiln_rig *rig, const kiln_task *task, double seconds) {
    const kiln_capabilities *device = kiln_device_capabilities(rig->device);
    const kiln_candidate_string name = kiln_candidate_text(&task->choice);
    kiln_slice_whole(&rig->slice, task->step);
    rig->share = 1;
    while (seconds * rig->share > 2 * KILN_RIG_SECONDS || total_bytes(&rig->slice.step) > USUAL_BYTES) {
        kiln_slice half;
        kiln_slice_whole(&half, &rig->slice.step);
        if (!kiln_slice_halve(&half)) break;
        const double share = kiln_step_work(&half.step) / kiln_step_work(task->step);
        const bool helps = seconds * rig->share > 2 * KILN_RIG_SECONDS ||
                           total_bytes(&half.step) < 0.9 * total_bytes(&rig->slice.step);
        kiln_candidates_find(&half.step, device, &rig->candidates);
        if (!helps || !kiln_candidates_named(&rig->candidates, name.text)) break;
        kiln_slice_whole(&rig->slice, &half.step);
        rig->share = share;
    }
    kiln_candidates_find(&rig->slice.step, device, &rig->candidates);
}

static size_t block_bytes(const kiln_rig *rig, int first) {
    return (size_t)rig->blocks[first].count * kiln_type_size(kiln_step_view(&rig->slice.step, first)->type);
}

static kiln_status fill_block(kiln_rig *rig, int first, kiln_error *err) {
    const block *b = &rig->blocks[first];
    void *memory = b->host;
    if (!b->host) KILN_TRY(kiln_device_map(rig->device, b->range, KILN_WRITE, &memory, err));
    kiln_data_fill(&rig->real, first, kiln_step_view(&rig->slice.step, first)->type, memory, b->count);
    return b->host ? KILN_OK : kiln_device_unmap(rig->device, b->range, KILN_WRITE, memory, err);
}

static kiln_status create_block(kiln_rig *rig, int first, kiln_error *err) {
    block *b = &rig->blocks[first];
    const size_t bytes = block_bytes(rig, first);
    if (kiln_device_is_host(rig->device) || rig->slice.step.constant_inputs >> first & 1) {
        b->in_place.data = b->host = kiln_allocate_aligned(bytes);
        if (!b->host) return kiln_out_of_memory(err);
        b->range = kiln_host_range(&b->in_place, bytes);
    } else {
        /* As in a plan, it does not begin its buffer: a driver may get only that wrong. */
        const size_t gap = kiln_device_capabilities(rig->device)->binding_alignment;
        KILN_TRY(kiln_device_allocate(rig->device, gap + (bytes ? bytes : 1), KILN_PLACE_FOR_DEVICE, &b->range, err));
        b->range.offset += gap;
        b->range.size -= gap;
    }
    return fill_block(rig, first, err);
}

static kiln_status create_blocks(kiln_rig *rig, kiln_error *err) {
    const kiln_step *step = &rig->slice.step;
    if (step->primitive == KILN_SCATTER || total_bytes(step) > MOST_BYTES)
        return kiln_fail(err, KILN_UNSUPPORTED, "the step cannot be cut down");
    for (int i = 0; i <= step->input_count; i++) {
        const int first = first_view(step, i);
        if (kiln_step_view(step, i)->type != kiln_step_view(step, first)->type ||
            (step->primitive == KILN_GATHER && i == 1 && first == 0))
            return kiln_fail(err, KILN_UNSUPPORTED, "the step reads one block in two ways");
        rig->blocks[first].count = kiln_max(rig->blocks[first].count, kiln_step_reach(step, i));
    }
    for (int i = 0; i <= step->input_count; i++) {
        const int first = first_view(step, i);
        if (first == i) KILN_TRY(create_block(rig, i, err));
        rig->memory.blocks[i] = rig->blocks[first].range;
        if (i < step->input_count)
            rig->constants[i] =
                first < i ? rig->constants[first]
                          : (kiln_constant_block){rig->blocks[i].host, block_bytes(rig, i), kiln_hash_unique()};
    }
    return kiln_device_allocate(rig->device, sizeof(uint32_t), KILN_PLACE_FOR_DEVICE, &rig->memory.fault, err);
}

kiln_status kiln_rig_create(kiln_runtime *runtime, const kiln_task *task, double seconds, kiln_rig **out,
                            kiln_error *err) {
    kiln_rig *rig = *out = calloc(1, sizeof *rig);
    if (!rig) return kiln_out_of_memory(err);
    rig->runtime = runtime;
    rig->device = kiln_runtime_device(runtime);
    cut_down(rig, task, seconds);
    rig->real = *task;
    rig->real.step = &rig->slice.step;
    const kiln_status status = create_blocks(rig, err);
    if (!status) return KILN_OK;
    kiln_rig_destroy(rig);
    *out = NULL;
    return status;
}

void kiln_rig_destroy(kiln_rig *rig) {
    if (!rig) return;
    for (block *b = rig->blocks; b < rig->blocks + KILN_COUNT(rig->blocks); b++) {
        if (!b->host) kiln_device_free(rig->device, &b->range);
        free(b->host);
    }
    kiln_device_free(rig->device, &rig->memory.fault);
    for (int i = 0; i < SAMPLES; i++) free(rig->samples[i].values);
    free(rig);
}

kiln_status kiln_rig_enter(kiln_rig *rig, const kiln_candidate *candidate, kiln_entrant *out, kiln_error *err) {
    *out = (kiln_entrant){.task = {.step = &rig->slice.step, .trial = true}};
    const kiln_candidate *own = kiln_candidates_named(&rig->candidates, kiln_candidate_text(candidate).text);
    if (!own) return kiln_fail(err, KILN_UNSUPPORTED, "it is no candidate for a part of the step");
    kiln_task *task = &out->task;
    task->choice = *own;
    for (int i = 0; i < task->step->input_count; i++) task->constants[i] = rig->constants[i];
    KILN_TRY(kiln_tasks_prepare(rig->runtime, task, 1, err));
    if (task->scratch_bytes)
        KILN_TRY(kiln_device_allocate(rig->device, task->scratch_bytes, KILN_PLACE_FOR_DEVICE, &out->scratch, err));

    kiln_task_memory memory = rig->memory;
    memory.scratch = out->scratch;
    kiln_launch launches[MOST_REPEATS * KILN_MAX_LAUNCHES];
    out->repeats = (int)fmin(ceil(SHORTEST_SECONDS / (own->seconds + 1e-9)), MOST_REPEATS);
    for (int i = 0; i < out->repeats; i++) kiln_task_launches(task, &memory, &launches[i * task->launch_count]);
    return kiln_device_record(rig->device, launches, (size_t)out->repeats * task->launch_count, &out->recording, err);
}

void kiln_rig_withdraw(kiln_rig *rig, kiln_entrant *entrant) {
    kiln_device_forget(rig->device, entrant->recording);
    kiln_device_free(rig->device, &entrant->scratch);
    kiln_task_release(rig->runtime, &entrant->task);
    *entrant = (kiln_entrant){0};
}

kiln_status kiln_rig_time(kiln_rig *rig, const kiln_entrant *entrant, double *seconds, kiln_error *err) {
    KILN_TRY(kiln_device_time(rig->device, entrant->recording, seconds, err));
    *seconds = fmax(*seconds, 1e-9) / entrant->repeats / rig->share;
    return KILN_OK;
}

/* The CPU's blocks serve as they are; a GPU's are made again on the host. */
static kiln_status sample_on(kiln_rig *rig, kiln_runtime *host, kiln_error *err) {
    const kiln_step *step = &rig->slice.step;
    void *inputs[KILN_MAX_INPUTS] = {0}, *owned[KILN_MAX_INPUTS] = {0};
    kiln_status status = KILN_OK;
    for (int i = 0; i < step->input_count && !status; i++) {
        const int first = first_view(step, i);
        const kiln_type type = kiln_reference_type(step->inputs[i].type);
        inputs[i] = first < i ? inputs[first] : type == step->inputs[i].type ? rig->blocks[i].host : NULL;
        if (inputs[i]) continue;
        inputs[i] = owned[i] = kiln_allocate_aligned((size_t)rig->blocks[i].count * kiln_type_size(type));
        if (owned[i])
            kiln_data_fill(&rig->real, i, type, owned[i], rig->blocks[i].count);
        else
            status = kiln_out_of_memory(err);
    }
    /* Some milliseconds of the plain kernel; more for a GPU, whose compiler is not ours. */
    const double share = (host == rig->runtime ? 4e6 : 1.2e7) / kiln_step_work(step);
    for (int i = 0; i < (share < 1 ? SAMPLES : 1) && !status; i++) {
        free(rig->samples[i].values);
        status = kiln_sample_compute(host, step, inputs, share, i, &rig->samples[i], err);
    }
    for (int i = 0; i < step->input_count; i++) free(owned[i]);
    rig->sampled = !status;
    return status;
}

static kiln_status take_samples(kiln_rig *rig, kiln_error *err) {
    if (kiln_device_is_host(rig->device)) return sample_on(rig, rig->runtime, err);
    kiln_device *cpu;
    kiln_runtime *host;
    KILN_TRY(kiln_device_open_host(1, &cpu, err));
    kiln_status status = kiln_runtime_create(cpu, NULL, NULL, 1, &host, err);
    if (!status) status = sample_on(rig, host, err);
    kiln_runtime_destroy(host);
    kiln_device_release(cpu);
    return status;
}

kiln_status kiln_rig_check(kiln_rig *rig, const kiln_entrant *entrant, bool *right, kiln_error *err) {
    const kiln_step *step = &rig->slice.step;
    const int first = first_view(step, step->input_count);
    const block *output = &rig->blocks[first];
    KILN_TRY(fill_block(rig, first, err)); /* so that another candidate's output is not taken for this one's */
    if (!rig->sampled) KILN_TRY(take_samples(rig, err));
    KILN_TRY(kiln_device_replay(rig->device, entrant->recording, err));
    void *values;
    KILN_TRY(kiln_device_map(rig->device, output->range, KILN_READ, &values, err));
    *right = true;
    for (int i = 0; i < SAMPLES && rig->samples[i].values; i++)
        *right &= kiln_sample_matches(&rig->samples[i], step, values);
    return kiln_device_unmap(rig->device, output->range, KILN_READ, values, err);
}
