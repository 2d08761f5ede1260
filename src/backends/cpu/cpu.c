/* The CPU back end: buffers are memory, kernels are functions, and a replay is a parallel loop for each launch. */
#include "device/cpu.h"
#include "base/limits.h"
#include "base/math.h"
#include "base/pool.h"
#include "kernels/cpu/half_isa.h"
#include "kernels/cpu/isa.h"
#include "os/system.h"
#include "tensor/tensor.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct kiln_context {
    kiln_thread_pool *pool;
    int threads;
    char *workspaces; /* one for each worker, as large as any launch recorded so far needs */
    size_t workspace_bytes;
    uint64_t replay_nanoseconds;
};

struct kiln_kernel {
    kiln_cpu_function *function;
};

typedef struct recorded_launch {
    kiln_cpu_function *function;
    const void *parameters;
    kiln_range *bindings;
    uint32_t binding_count, binding_room, tasks, rounds;
} recorded_launch;

/* Handing data to another core can cost more than a short step does. So a short recording is now and then timed on all
 * threads and on one, and in between runs as was faster. Its tasks, and so its results, are the same either way. */
enum { FIRST_TRIAL = 8, TRIAL_REPLAYS = 4, TRIAL_PERIOD = 512 };
#define SHORT_SECONDS 1e-3
#define WAKING_SECONDS 5e-4 /* for which the shared part of a trial lasts at least, since the workers may be asleep */
#define SHARING_GAIN 1.05   /* for less, the other cores are better left asleep */

typedef struct sharing {
    uint32_t replays;
    bool alone;
    double shared_seconds;
    double least_seconds[2]; /* in the latest trial: shared, and alone */
} sharing;

struct kiln_recording {
    kiln_arena arena;
    sharing sharing;
    size_t count;
    recorded_launch launches[];
};

static kiln_status count_devices(int *count, kiln_error *err) {
    (void)err;
    *count = 1;
    return KILN_OK;
}

static void close_context(kiln_context *context) {
    if (!context) return;
    kiln_thread_pool_destroy(context->pool);
    kiln_free_aligned(context->workspaces);
    free(context);
}

static kiln_status open_context(int threads, kiln_capabilities *capabilities, kiln_context **out, kiln_error *err) {
    *out = NULL;
    uint32_t architecture;
    KILN_TRY(kiln_isa_choose(&architecture, err));
    if (threads < 1) threads = kiln_core_count();
    kiln_context *context = calloc(1, sizeof *context);
    if (!context || !(context->pool = kiln_thread_pool_create(threads))) {
        free(context);
        return kiln_out_of_memory(err);
    }
    context->threads = threads;
    const uint64_t memory = kiln_memory_limit();
    /* Without large Winograd tiles, 16 bits gain little on convolutions. */
    const kiln_half_isa *half = kiln_half_isa_for(KILN_MULTIPLY_16_BIT, architecture, false);
    *capabilities = (kiln_capabilities){
        .info = {.memory_bytes = memory, .max_tensor_bytes = PTRDIFF_MAX, .fast_fp16 = half && half->largest_tile > 2},
        .language = KILN_LANGUAGE_HOST,
        .features = KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 | KILN_FEATURE_I64 | KILN_FEATURE_F64 |
                    KILN_FEATURE_UPDATES |
                    (kiln_half_isa_for(KILN_MULTIPLY_F16, architecture, false) ? KILN_FEATURE_F16_ARITHMETIC : 0),
        .architecture = architecture,
        .compute_units = (uint32_t)threads,
        .max_bindings = KILN_MAX_BINDINGS,
        .max_group_size = 1,
        .max_groups = {UINT32_MAX, INT32_MAX, 1},
        .binding_alignment = KILN_ALIGNMENT,
        .max_buffer_bytes = PTRDIFF_MAX,
    };
    kiln_processor_name(capabilities->info.name, sizeof capabilities->info.name);
    snprintf(capabilities->info.driver, sizeof capabilities->info.driver, "%s", kiln_isa_name(architecture));
    snprintf(capabilities->compiler, sizeof capabilities->compiler, "%s", __VERSION__);
    *out = context;
    return KILN_OK;
}

static kiln_status buffer_create(kiln_context *context, size_t bytes, kiln_placement where, kiln_buffer **out,
                                 kiln_error *err) {
    (void)context;
    (void)where;
    *out = NULL;
    kiln_cpu_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer || !(buffer->data = kiln_allocate_aligned(bytes))) {
        free(buffer);
        return kiln_fail(err, KILN_OUT_OF_MEMORY, "out of memory for %zu bytes", bytes);
    }
    *out = (kiln_buffer *)buffer;
    return KILN_OK;
}

static void buffer_destroy(kiln_context *context, kiln_buffer *buffer) {
    (void)context;
    if (buffer) kiln_free_aligned(((kiln_cpu_buffer *)buffer)->data);
    free(buffer);
}

static kiln_status map(kiln_context *context, kiln_range range, kiln_access access, void **host, kiln_error *err) {
    (void)context;
    (void)access;
    (void)err;
    *host = kiln_cpu_address(range);
    return KILN_OK;
}

static kiln_status unmap(kiln_context *context, kiln_range range, kiln_access access, void *host, kiln_error *err) {
    (void)context;
    (void)range;
    (void)access;
    (void)host;
    (void)err;
    return KILN_OK;
}

static kiln_status copy(kiln_context *context, kiln_range from, kiln_range to, kiln_error *err) {
    (void)context;
    (void)err;
    char *source = kiln_cpu_address(from), *destination = kiln_cpu_address(to);
    if (source && destination) memmove(destination, source, from.size);
    return KILN_OK;
}

static kiln_status compile(kiln_context *context, const char *source, const kiln_kernel_layout *layout,
                           kiln_bytes *binary, kiln_error *err) {
    (void)context;
    (void)source;
    (void)layout;
    (void)binary;
    return kiln_fail(err, KILN_UNSUPPORTED, "the CPU compiles no kernels");
}

static kiln_status kernel_load(kiln_context *context, const void *binary, size_t size, const kiln_kernel_layout *layout,
                               kiln_kernel **out, kiln_error *err) {
    (void)context;
    (void)layout;
    *out = NULL;
    if (size != sizeof(kiln_kernel)) return kiln_fail(err, KILN_INVALID_ARGUMENT, "not a pointer to a function");
    if (!(*out = malloc(size))) return kiln_out_of_memory(err);
    memcpy(*out, binary, size);
    return KILN_OK;
}

static void kernel_destroy(kiln_context *context, kiln_kernel *kernel) {
    (void)context;
    free(kernel);
}

static void recording_destroy(kiln_context *context, kiln_recording *recording) {
    (void)context;
    if (recording) kiln_arena_free(&recording->arena);
    free(recording);
}

static bool reserve_workspaces(kiln_context *context, size_t bytes) {
    if (bytes <= context->workspace_bytes) return true;
    if (bytes > (size_t)(PTRDIFF_MAX / 2 / context->threads)) return false;
    bytes = (size_t)kiln_round_up(kiln_max((int64_t)bytes, (int64_t)context->workspace_bytes / 4 * 5), KILN_ALIGNMENT);
    char *grown = kiln_allocate_aligned(bytes * (size_t)context->threads);
    if (!grown) return false;
    kiln_free_aligned(context->workspaces);
    context->workspaces = grown;
    context->workspace_bytes = bytes;
    return true;
}

static kiln_status record(kiln_context *context, const kiln_launch *launches, size_t count, kiln_recording **out,
                          kiln_error *err) {
    *out = NULL;
    kiln_recording *recording = calloc(1, sizeof *recording + count * sizeof(recorded_launch));
    if (!recording) return kiln_out_of_memory(err);
    recording->count = count;
    for (size_t i = 0; i < count; i++) {
        const kiln_launch *launch = &launches[i];
        recorded_launch *recorded = &recording->launches[i];
        *recorded = (recorded_launch){
            .function = launch->kernel->function,
            .parameters = kiln_arena_copy(&recording->arena, launch->parameters, 1, launch->parameter_bytes),
            .bindings = kiln_arena_copy(&recording->arena, launch->bindings, launch->binding_count, sizeof(kiln_range)),
            .binding_count = launch->binding_count,
            .binding_room = launch->binding_count,
            .tasks = launch->groups[0],
            .rounds = launch->groups[1],
        };
        if (!recorded->parameters || !recorded->bindings || !reserve_workspaces(context, launch->workspace_bytes)) {
            recording_destroy(context, recording);
            return kiln_out_of_memory(err);
        }
    }
    *out = recording;
    return KILN_OK;
}

static kiln_status update(kiln_context *context, kiln_recording *recording, size_t index, const kiln_launch *launch,
                          kiln_error *err) {
    recorded_launch *recorded = &recording->launches[index];
    if (recorded->binding_room < launch->binding_count) {
        recorded->bindings = kiln_arena_allocate(&recording->arena, KILN_MAX_BINDINGS, sizeof(kiln_range));
        recorded->binding_room = KILN_MAX_BINDINGS;
    }
    if (!recorded->bindings || !reserve_workspaces(context, launch->workspace_bytes)) return kiln_out_of_memory(err);
    memcpy(recorded->bindings, launch->bindings, launch->binding_count * sizeof(kiln_range));
    recorded->function = launch->kernel->function;
    recorded->parameters = launch->parameters;
    recorded->binding_count = launch->binding_count;
    recorded->tasks = launch->groups[0];
    recorded->rounds = launch->groups[1];
    return KILN_OK;
}

typedef struct running_launch {
    const kiln_context *context;
    const recorded_launch *launch;
    size_t first_task;
    void *buffers[KILN_MAX_BINDINGS];
} running_launch;

static void run_task(void *user, size_t task, int worker) {
    const running_launch *running = user;
    const kiln_context *context = running->context;
    const kiln_cpu_arguments call = {
        .parameters = running->launch->parameters,
        .buffers = running->buffers,
        .workspace = context->workspaces ? context->workspaces + (size_t)worker * context->workspace_bytes : NULL,
    };
    running->launch->function(&call, running->first_task + task);
}

/* Chooses how the next replay runs, after one that took `seconds`. */
static void review_sharing(sharing *s, double seconds) {
    const uint32_t turn = (s->replays++ + TRIAL_PERIOD - FIRST_TRIAL) % TRIAL_PERIOD;
    double *least = s->least_seconds;
    if (!turn) {
        least[0] = least[1] = HUGE_VAL;
        s->shared_seconds = 0;
    }
    if (turn == 1 && (s->shared_seconds += seconds) < WAKING_SECONDS) s->replays--;
    if (turn > 2 * TRIAL_REPLAYS) return;
    if (turn) least[s->alone] = fmin(least[s->alone], seconds);
    const bool is_short = least[0] < SHORT_SECONDS;
    s->alone = is_short && turn >= TRIAL_REPLAYS && (turn < 2 * TRIAL_REPLAYS || least[1] < SHARING_GAIN * least[0]);
}

static kiln_status replay(kiln_context *context, kiln_recording *recording, kiln_error *err) {
    (void)err;
    const double start = kiln_seconds();
    running_launch running = {.context = context};
    kiln_thread_pool *pool = recording->sharing.alone ? NULL : context->pool;
    for (size_t i = 0; i < recording->count; i++) {
        const recorded_launch *launch = running.launch = &recording->launches[i];
        for (uint32_t b = 0; b < launch->binding_count; b++) running.buffers[b] = kiln_cpu_address(launch->bindings[b]);
        for (uint32_t round = 0; round < launch->rounds; round++) {
            running.first_task = (size_t)round * launch->tasks;
            kiln_parallel_for(pool, launch->tasks, run_task, &running);
        }
    }
    const double seconds = kiln_seconds() - start;
    context->replay_nanoseconds = (uint64_t)(seconds * 1e9);
    if (context->threads > 1 && recording->count > 1) review_sharing(&recording->sharing, seconds);
    return KILN_OK;
}

static kiln_status finish(kiln_context *context, uint64_t *nanoseconds, kiln_error *err) {
    (void)err;
    if (nanoseconds) *nanoseconds = context->replay_nanoseconds;
    return KILN_OK;
}

const kiln_backend kiln_cpu_backend = {
    .abi = KILN_BACKEND_ABI,
    .count = count_devices,
    .open = open_context,
    .close = close_context,
    .buffer_create = buffer_create,
    .buffer_destroy = buffer_destroy,
    .map = map,
    .unmap = unmap,
    .copy = copy,
    .compile = compile,
    .kernel_load = kernel_load,
    .kernel_destroy = kernel_destroy,
    .record = record,
    .recording_destroy = recording_destroy,
    .replay = replay,
    .finish = finish,
    .recording_update = update,
};
