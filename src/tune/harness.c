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
    kiln_cpu_buffer in_place;
} block;

struct kiln_harness {
    kiln_loader *loader;
    kiln_device *device;
    kiln_step_part slice;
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

static void cut_down(kiln_harness *harness, const kiln_task *task, double seconds) {
    const kiln_capabilities *device = kiln_device_capabilities(harness->device);
    const kiln_candidate_string name = kiln_candidate_text(&task->choice);
    kiln_step_part_whole(&harness->slice, task->step);
    harness->share = 1;
    while (seconds * harness->share > 2 * KILN_HARNESS_SECONDS || total_bytes(&harness->slice.step) > USUAL_BYTES) {
        kiln_step_part half;
        kiln_step_part_whole(&half, &harness->slice.step);
        if (!kiln_slice_halve(&half)) break;
        const double share = kiln_step_work(&half.step) / kiln_step_work(task->step);
        const bool helps = seconds * harness->share > 2 * KILN_HARNESS_SECONDS ||
                           total_bytes(&half.step) < 0.9 * total_bytes(&harness->slice.step);
        kiln_candidates_find(&half.step, device, &harness->candidates);
        if (!helps || !kiln_candidates_named(&harness->candidates, name.text)) break;
        kiln_step_part_whole(&harness->slice, &half.step);
        harness->share = share;
    }
    kiln_candidates_find(&harness->slice.step, device, &harness->candidates);
}

static size_t block_bytes(const kiln_harness *harness, int first) {
    return (size_t)harness->blocks[first].count * kiln_type_size(kiln_step_view(&harness->slice.step, first)->type);
}

static kiln_status fill_block(kiln_harness *harness, int first, kiln_error *err) {
    const block *b = &harness->blocks[first];
    void *memory = b->host;
    if (!b->host) KILN_TRY(kiln_device_map(harness->device, b->range, KILN_WRITE, &memory, err));
    kiln_data_fill(&harness->real, first, kiln_step_view(&harness->slice.step, first)->type, memory, b->count);
    return b->host ? KILN_OK : kiln_device_unmap(harness->device, b->range, KILN_WRITE, memory, err);
}

static kiln_status create_block(kiln_harness *harness, int first, kiln_error *err) {
    block *b = &harness->blocks[first];
    const size_t bytes = block_bytes(harness, first);
    if (kiln_device_is_cpu(harness->device) || harness->slice.step.constant_inputs >> first & 1) {
        b->in_place.data = b->host = kiln_allocate_aligned(bytes);
        if (!b->host) return kiln_out_of_memory(err);
        b->range = kiln_cpu_buffer_range(&b->in_place, bytes);
    } else {
        /* As in a plan, it does not begin its buffer: a driver may get only that wrong. */
        const size_t gap = kiln_device_capabilities(harness->device)->binding_alignment;
        KILN_TRY(
            kiln_device_allocate(harness->device, gap + (bytes ? bytes : 1), KILN_PLACE_FOR_DEVICE, &b->range, err));
        b->range.offset += gap;
        b->range.size -= gap;
    }
    return fill_block(harness, first, err);
}

static kiln_status create_blocks(kiln_harness *harness, kiln_error *err) {
    const kiln_step *step = &harness->slice.step;
    if (step->primitive == KILN_SCATTER || total_bytes(step) > MOST_BYTES)
        return kiln_fail(err, KILN_UNSUPPORTED, "the step cannot be cut down");
    for (int i = 0; i <= step->input_count; i++) {
        const int first = first_view(step, i);
        if (kiln_step_view(step, i)->type != kiln_step_view(step, first)->type ||
            (step->primitive == KILN_GATHER && i == 1 && first == 0))
            return kiln_fail(err, KILN_UNSUPPORTED, "the step reads one block in two ways");
        harness->blocks[first].count = kiln_max(harness->blocks[first].count, kiln_step_reach(step, i));
    }
    for (int i = 0; i <= step->input_count; i++) {
        const int first = first_view(step, i);
        if (first == i) KILN_TRY(create_block(harness, i, err));
        harness->memory.blocks[i] = harness->blocks[first].range;
        if (i < step->input_count)
            harness->constants[i] =
                first < i ? harness->constants[first]
                          : (kiln_constant_block){harness->blocks[i].host, block_bytes(harness, i), kiln_hash_unique()};
    }
    return kiln_device_allocate(harness->device, sizeof(uint32_t), KILN_PLACE_FOR_DEVICE, &harness->memory.fault, err);
}

kiln_status kiln_harness_create(kiln_loader *loader, const kiln_task *task, double seconds, kiln_harness **out,
                                kiln_error *err) {
    kiln_harness *harness = *out = calloc(1, sizeof *harness);
    if (!harness) return kiln_out_of_memory(err);
    harness->loader = loader;
    harness->device = kiln_loader_device(loader);
    cut_down(harness, task, seconds);
    harness->real = *task;
    harness->real.step = &harness->slice.step;
    const kiln_status status = create_blocks(harness, err);
    if (!status) return KILN_OK;
    kiln_harness_destroy(harness);
    *out = NULL;
    return status;
}

void kiln_harness_destroy(kiln_harness *harness) {
    if (!harness) return;
    for (block *b = harness->blocks; b < harness->blocks + KILN_COUNT(harness->blocks); b++) {
        if (!b->host) kiln_device_free(harness->device, &b->range);
        free(b->host);
    }
    kiln_device_free(harness->device, &harness->memory.fault);
    for (int i = 0; i < SAMPLES; i++) free(harness->samples[i].values);
    free(harness);
}

kiln_status kiln_harness_enter(kiln_harness *harness, const kiln_candidate *candidate, kiln_harness_candidate *out,
                               kiln_error *err) {
    *out = (kiln_harness_candidate){.task = {.step = &harness->slice.step, .trial = true}};
    const kiln_candidate *own = kiln_candidates_named(&harness->candidates, kiln_candidate_text(candidate).text);
    if (!own) return kiln_fail(err, KILN_UNSUPPORTED, "it is no candidate for a part of the step");
    kiln_task *task = &out->task;
    task->choice = *own;
    for (int i = 0; i < task->step->input_count; i++) task->constants[i] = harness->constants[i];
    KILN_TRY(kiln_tasks_prepare(harness->loader, task, 1, err));
    if (task->scratch_bytes)
        KILN_TRY(kiln_device_allocate(harness->device, task->scratch_bytes, KILN_PLACE_FOR_DEVICE, &out->scratch, err));

    kiln_task_memory memory = harness->memory;
    memory.scratch = out->scratch;
    kiln_launch launches[MOST_REPEATS * KILN_MAX_LAUNCHES];
    out->repeats = (int)fmin(ceil(SHORTEST_SECONDS / (own->seconds + 1e-9)), MOST_REPEATS);
    for (int i = 0; i < out->repeats; i++) kiln_task_launches(task, &memory, &launches[i * task->launch_count]);
    return kiln_device_record(harness->device, launches, (size_t)out->repeats * task->launch_count, &out->recording,
                              err);
}

void kiln_harness_withdraw(kiln_harness *harness, kiln_harness_candidate *entrant) {
    kiln_device_forget(harness->device, entrant->recording);
    kiln_device_free(harness->device, &entrant->scratch);
    kiln_task_release(harness->loader, &entrant->task);
    *entrant = (kiln_harness_candidate){0};
}

kiln_status kiln_harness_time(kiln_harness *harness, const kiln_harness_candidate *entrant, double *seconds,
                              kiln_error *err) {
    KILN_TRY(kiln_device_time(harness->device, entrant->recording, seconds, err));
    *seconds = fmax(*seconds, 1e-9) / entrant->repeats / harness->share;
    return KILN_OK;
}

/* The CPU's blocks serve as they are; a GPU's are made again on the host. */
static kiln_status sample_on(kiln_harness *harness, kiln_loader *host, kiln_error *err) {
    const kiln_step *step = &harness->slice.step;
    void *inputs[KILN_MAX_INPUTS] = {0}, *owned[KILN_MAX_INPUTS] = {0};
    kiln_status status = KILN_OK;
    for (int i = 0; i < step->input_count && !status; i++) {
        const int first = first_view(step, i);
        const kiln_type type = kiln_reference_type(step->inputs[i].type);
        inputs[i] = first < i ? inputs[first] : type == step->inputs[i].type ? harness->blocks[i].host : NULL;
        if (inputs[i]) continue;
        inputs[i] = owned[i] = kiln_allocate_aligned((size_t)harness->blocks[i].count * kiln_type_size(type));
        if (owned[i])
            kiln_data_fill(&harness->real, i, type, owned[i], harness->blocks[i].count);
        else
            status = kiln_out_of_memory(err);
    }
    /* Some milliseconds of the plain kernel; more for a GPU, whose compiler is not ours. */
    const double share = (host == harness->loader ? 4e6 : 1.2e7) / kiln_step_work(step);
    for (int i = 0; i < (share < 1 ? SAMPLES : 1) && !status; i++) {
        free(harness->samples[i].values);
        status = kiln_sample_compute(host, step, inputs, share, i, &harness->samples[i], err);
    }
    for (int i = 0; i < step->input_count; i++) free(owned[i]);
    harness->sampled = !status;
    return status;
}

static kiln_status take_samples(kiln_harness *harness, kiln_error *err) {
    if (kiln_device_is_cpu(harness->device)) return sample_on(harness, harness->loader, err);
    kiln_device *cpu;
    kiln_loader *host;
    KILN_TRY(kiln_device_open_cpu(1, &cpu, err));
    kiln_status status = kiln_loader_create(cpu, NULL, NULL, 1, &host, err);
    if (!status) status = sample_on(harness, host, err);
    kiln_loader_destroy(host);
    kiln_device_release(cpu);
    return status;
}

kiln_status kiln_harness_check(kiln_harness *harness, const kiln_harness_candidate *entrant, bool *right,
                               kiln_error *err) {
    const kiln_step *step = &harness->slice.step;
    const int first = first_view(step, step->input_count);
    const block *output = &harness->blocks[first];
    KILN_TRY(fill_block(harness, first, err)); /* so that another candidate's output is not taken for this one's */
    if (!harness->sampled) KILN_TRY(take_samples(harness, err));
    KILN_TRY(kiln_device_replay(harness->device, entrant->recording, err));
    void *values;
    KILN_TRY(kiln_device_map(harness->device, output->range, KILN_READ, &values, err));
    *right = true;
    for (int i = 0; i < SAMPLES && harness->samples[i].values; i++)
        *right &= kiln_sample_matches(&harness->samples[i], step, values);
    return kiln_device_unmap(harness->device, output->range, KILN_READ, values, err);
}
