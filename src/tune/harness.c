#include "tune/harness.h"

#include "base/math.h"
#include "tune/data.h"
#include "tune/proxy.h"
#include "tune/signature.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_REPEATS = 16, SAMPLES = 2 };
#define SHORTEST_SECONDS 2e-4 /* that timers resolve */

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
    kiln_step_part proxy;
    kiln_task real; /* the proxy, with the real constants */
    double share;   /* of the real step's work */
    kiln_candidates candidates;
    block blocks[KILN_MAX_INPUTS + 1]; /* each at the index of its first view */
    kiln_constant_block constants[KILN_MAX_INPUTS];
    kiln_task_memory memory;
    bool output_written, sampled;
    kiln_sample samples[SAMPLES];
};

static int first_view(const kiln_step *step, int index) {
    int first = 0;
    while (kiln_step_view(step, first)->block != kiln_step_view(step, index)->block) first++;
    return first;
}

static size_t block_bytes(const kiln_harness *harness, int first) {
    return (size_t)harness->blocks[first].count * kiln_type_size(kiln_step_view(&harness->proxy.step, first)->type);
}

/* The data is periodic, so on a GPU the host writes only the start of a block, and the device copies that on. */
static kiln_status fill_block(kiln_harness *harness, int first, kiln_error *err) {
    const block *b = &harness->blocks[first];
    const kiln_type type = kiln_step_view(&harness->proxy.step, first)->type;
    if (b->host) {
        kiln_data_fill(&harness->real, first, type, b->host, b->count);
        return KILN_OK;
    }
    const size_t size = kiln_type_size(type);
    kiln_range filled = b->range;
    filled.size = (size_t)kiln_min((int64_t)filled.size, (int64_t)size * 64 * KILN_DATA_PERIOD);
    void *memory;
    KILN_TRY(kiln_device_map(harness->device, filled, KILN_WRITE, &memory, err));
    kiln_data_fill(&harness->real, first, type, memory, (int64_t)(filled.size / size));
    KILN_TRY(kiln_device_unmap(harness->device, filled, KILN_WRITE, memory, err));
    for (size_t done = filled.size; done < b->range.size; done += filled.size) {
        filled.size = (size_t)kiln_min((int64_t)done, (int64_t)(b->range.size - done));
        KILN_TRY(kiln_device_copy(harness->device, filled,
                                  (kiln_range){filled.buffer, filled.offset + done, filled.size}, err));
    }
    return KILN_OK;
}

static kiln_status create_block(kiln_harness *harness, int first, kiln_error *err) {
    block *b = &harness->blocks[first];
    const size_t bytes = block_bytes(harness, first);
    if (kiln_device_is_cpu(harness->device) || harness->proxy.step.constant_inputs >> first & 1) {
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
    const kiln_step *step = &harness->proxy.step;
    if (kiln_step_span_bytes(step) > KILN_HARNESS_MOST_BYTES)
        return kiln_fail(err, KILN_UNSUPPORTED, "the step cannot be cut down");
    for (int i = 0; i <= step->input_count; i++) {
        const int first = first_view(step, i);
        const bool indexed = step->primitive == KILN_GATHER || step->primitive == KILN_SCATTER;
        if (kiln_step_view(step, i)->type != kiln_step_view(step, first)->type || (indexed && i == 1 && first == 0))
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

kiln_status kiln_harness_create(kiln_loader *loader, const kiln_task *task, const kiln_step *proxy, kiln_harness **out,
                                kiln_error *err) {
    kiln_harness *harness = *out = calloc(1, sizeof *harness);
    if (!harness) return kiln_out_of_memory(err);
    harness->loader = loader;
    harness->device = kiln_loader_device(loader);
    kiln_step_part_whole(&harness->proxy, proxy);
    harness->share = kiln_step_work(proxy) / kiln_step_work(task->step);
    kiln_candidates_find(&harness->proxy.step, kiln_device_capabilities(harness->device), &harness->candidates);
    harness->real = *task;
    harness->real.step = &harness->proxy.step;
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
        kiln_free_aligned(b->host);
    }
    kiln_device_free(harness->device, &harness->memory.fault);
    for (int i = 0; i < SAMPLES; i++) kiln_free_aligned(harness->samples[i].values);
    free(harness);
}

kiln_status kiln_harness_add(kiln_harness *harness, const kiln_candidate *candidate, bool timed,
                             kiln_harness_candidate *out, kiln_error *err) {
    *out = (kiln_harness_candidate){.task = {.step = &harness->proxy.step, .trial = true}};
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
    out->repeats = timed ? (int)fmin(ceil(SHORTEST_SECONDS / (own->seconds + 1e-9)), MOST_REPEATS) : 1;
    for (int i = 0; i < out->repeats; i++) kiln_task_launches(task, &memory, &launches[i * task->launch_count]);
    return kiln_device_record(harness->device, launches, (size_t)out->repeats * task->launch_count, &out->recording,
                              err);
}

void kiln_harness_remove(kiln_harness *harness, kiln_harness_candidate *candidate) {
    kiln_device_forget(harness->device, candidate->recording);
    kiln_device_free(harness->device, &candidate->scratch);
    kiln_task_release(harness->loader, &candidate->task);
    *candidate = (kiln_harness_candidate){0};
}

kiln_status kiln_harness_time(kiln_harness *harness, const kiln_harness_candidate *candidate, double *seconds,
                              kiln_error *err) {
    harness->output_written = true;
    KILN_TRY(kiln_device_time(harness->device, candidate->recording, seconds, err));
    *seconds = fmax(*seconds, 1e-9) / candidate->repeats / harness->share;
    return KILN_OK;
}

/* ---- Checking ---- */

/* Makes each input again on the host, folded onto a few periods of the data so that a large one costs little. */
static kiln_status sample_on(kiln_harness *harness, kiln_loader *host, bool plain, kiln_error *err) {
    kiln_step_part folded;
    kiln_step_part_whole(&folded, &harness->proxy.step);
    const kiln_step *step = &folded.step;
    const int filled = step->input_count + (step->primitive == KILN_SCATTER); /* which updates its output */
    void *blocks[KILN_MAX_INPUTS + 1] = {0};
    kiln_status status = KILN_OK;
    for (int i = 0; i < filled && !status; i++) {
        const kiln_type type = kiln_reference_type(kiln_step_view(step, i)->type);
        if (i < step->input_count && kiln_data_is_periodic(step, i)) kiln_data_fold(&folded.inputs[i]);
        const int64_t count = kiln_step_reach(step, i);
        blocks[i] = kiln_allocate_aligned((size_t)count * kiln_type_size(type));
        if (blocks[i])
            kiln_data_fill(&harness->real, first_view(step, i), type, blocks[i], count);
        else
            status = kiln_out_of_memory(err);
    }
    /* A few milliseconds for each sample. */
    const double share = fmin((plain ? 4e6 : 6e7) / kiln_step_work(&harness->proxy.step),
                              16384 / (double)kiln_view_count(&step->output));
    for (int i = 0; i < (share < 1 && step->primitive != KILN_SCATTER ? SAMPLES : 1) && !status; i++) {
        kiln_free_aligned(harness->samples[i].values);
        status = kiln_sample_compute(host, step, blocks, (kiln_sampling){share, .from_end = i, .plain = plain},
                                     &harness->samples[i], err);
    }
    for (int i = 0; i < filled; i++) kiln_free_aligned(blocks[i]);
    harness->sampled = !status;
    return status;
}

/* The CPU's kernels are checked against its plain ones. A GPU's get a larger sample, from the CPU's fastest. */
static kiln_status take_samples(kiln_harness *harness, kiln_error *err) {
    if (kiln_device_is_cpu(harness->device)) return sample_on(harness, harness->loader, true, err);
    kiln_device *cpu;
    kiln_loader *host;
    KILN_TRY(kiln_device_open_cpu(1, &cpu, err));
    kiln_status status = kiln_loader_create(cpu, NULL, NULL, 1, &host, err);
    if (!status) status = sample_on(harness, host, false, err);
    kiln_loader_destroy(host);
    kiln_device_release(cpu);
    return status;
}

static kiln_status run_alone(kiln_harness *harness, const kiln_candidate *candidate, kiln_check_result *result,
                             kiln_error *err) {
    const kiln_step *step = &harness->proxy.step;
    /* Another candidate's output must not be taken for this one's. */
    if (harness->output_written) KILN_TRY(fill_block(harness, first_view(step, step->input_count), err));
    harness->output_written = true;
    kiln_harness_candidate ready;
    kiln_status status = kiln_harness_add(harness, candidate, false, &ready, err);
    if (!status) status = kiln_device_finish(harness->device, err); /* errors arrive late */
    if (!status) {
        status = kiln_device_replay(harness->device, ready.recording, err);
        if (!status) status = kiln_device_finish(harness->device, err);
        if (status == KILN_DEVICE_ERROR) *result = KILN_CHECK_DEVICE_FAILED;
    }
    kiln_harness_remove(harness, &ready);
    return status;
}

/* Compares the output with the samples. With `replace`, an output that differs becomes the reference. */
static kiln_status compare(kiln_harness *harness, bool replace, bool *matches, kiln_error *err) {
    const kiln_step *step = &harness->proxy.step;
    const kiln_range output = harness->blocks[first_view(step, step->input_count)].range;
    void *values;
    KILN_TRY(kiln_device_map(harness->device, output, KILN_READ, &values, err));
    *matches = true;
    for (int i = 0; i < SAMPLES && harness->samples[i].values; i++)
        *matches &= kiln_sample_matches(&harness->samples[i], step, values);
    for (int i = 0; replace && !*matches && i < SAMPLES && harness->samples[i].values; i++)
        kiln_sample_replace(&harness->samples[i], step, values);
    return kiln_device_unmap(harness->device, output, KILN_READ, values, err);
}

/* A fused expression may magnify rounding on random data. Then the device's plain kernel differs from the CPU as well,
 * and it is the better reference. */
static bool plain_kernel_differs_too(kiln_harness *harness) {
    const kiln_candidate *plain = harness->candidates.items, *end = plain + harness->candidates.count;
    while (plain < end && !plain->family->plain) plain++;
    kiln_check_result ignored;
    bool matches = true;
    return plain < end && !run_alone(harness, plain, &ignored, NULL) && !compare(harness, true, &matches, NULL) &&
           !matches;
}

kiln_status kiln_harness_check(kiln_harness *harness, const kiln_candidate *candidate, kiln_check_result *result,
                               kiln_error *err) {
    *result = KILN_CHECK_UNFINISHED;
    bool matches;
    if (!harness->sampled) KILN_TRY(take_samples(harness, err));
    KILN_TRY(run_alone(harness, candidate, result, err));
    KILN_TRY(compare(harness, false, &matches, err));
    if (!matches && !candidate->family->plain && harness->proxy.step.instruction_count &&
        plain_kernel_differs_too(harness)) {
        KILN_TRY(run_alone(harness, candidate, result, err));
        KILN_TRY(compare(harness, false, &matches, err));
    }
    *result = matches ? KILN_CHECK_RIGHT : KILN_CHECK_WRONG;
    return KILN_OK;
}
