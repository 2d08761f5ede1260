/* From a step and a choice to launches. */
#include "base/math.h"
#include "task/internal.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct kiln_task_state {
    kiln_arena arena;
    kiln_recipe recipe;
    kiln_code *codes[KILN_MAX_LAUNCHES];
    kiln_device_constant *packs[KILN_MAX_PACKS];
    kiln_device_constant *uploads[KILN_MAX_INPUTS]; /* with no memory, where `in_place` is used */
    kiln_cpu_buffer in_place[KILN_MAX_INPUTS];      /* on the CPU */
};

kiln_status kiln_loader_create(kiln_device *device, kiln_cache *cache, const kiln_logger *logger, int threads,
                               kiln_loader **out, kiln_error *err) {
    *out = NULL;
    kiln_loader *loader = malloc(sizeof *loader);
    kiln_thread_pool *pool = kiln_thread_pool_create(threads > 0 ? threads : kiln_core_count());
    if (!loader || !pool) {
        free(loader);
        kiln_thread_pool_destroy(pool);
        return kiln_out_of_memory(err);
    }
    *loader = (kiln_loader){.device = kiln_device_retain(device),
                            .capabilities = kiln_device_capabilities(device),
                            .cache = cache,
                            .logger = logger,
                            .pool = pool};
    *out = loader;
    return KILN_OK;
}

void kiln_loader_destroy(kiln_loader *loader) {
    if (!loader) return;
    kiln_codes_free(loader);
    kiln_table_free(&loader->constants);
    free(loader->unfilled.items);
    kiln_thread_pool_destroy(loader->pool);
    kiln_device_release(loader->device);
    free(loader);
}

kiln_device *kiln_loader_device(const kiln_loader *loader) { return loader->device; }
kiln_cache *kiln_loader_cache(const kiln_loader *loader) { return loader->cache; }
kiln_loader_figures *kiln_loader_get_figures(kiln_loader *loader) { return &loader->figures; }

void kiln_loader_watch(kiln_loader *loader, const atomic_bool *cancelled) { loader->cancelled = cancelled; }

kiln_status kiln_loader_check_cancelled(const kiln_loader *loader, kiln_error *err) {
    if (!loader->cancelled || !atomic_load(loader->cancelled)) return KILN_OK;
    return kiln_fail(err, KILN_CANCELLED, "the run was cancelled");
}

kiln_status kiln_task_estimate(const kiln_loader *loader, kiln_task *task, kiln_error *err) {
    kiln_candidates candidates;
    kiln_candidates_find(task->step, loader->capabilities, &candidates);
    const kiln_candidate *best = kiln_candidates_best(&candidates);
    if (!best)
        return kiln_fail(err, KILN_UNSUPPORTED, "%s has no kernel for this %s step", loader->capabilities->info.id,
                         kiln_primitive_name(task->step->primitive));
    task->choice = *best;
    return KILN_OK;
}

/* A GPU's block of parameters is a whole number of 16-byte rows. */
static bool pad_parameters(kiln_arena *arena, kiln_recipe_launch *launch) {
    const size_t bytes = (size_t)kiln_round_up(kiln_max((int64_t)launch->parameter_bytes, 1), 16);
    if (!launch->source || bytes == launch->parameter_bytes) return true;
    void *padded = kiln_arena_allocate(arena, bytes, 1);
    if (!padded) return false;
    if (launch->parameter_bytes) memcpy(padded, launch->parameters, launch->parameter_bytes);
    launch->parameters = padded;
    launch->parameter_bytes = bytes;
    return true;
}

int kiln_loader_list_code(const kiln_loader *loader, const kiln_step *step, const kiln_candidate *candidate,
                          kiln_hash *sources) {
    if (kiln_device_is_cpu(loader->device)) return 0;
    kiln_arena arena = {0};
    kiln_recipe recipe = {0};
    int count = 0;
    if (!candidate->family->prepare(candidate, step, loader->capabilities, &arena, &recipe, NULL))
        for (; count < recipe.launch_count && pad_parameters(&arena, &recipe.launches[count]); count++)
            sources[count] = kiln_code_key(&recipe.launches[count]);
    kiln_arena_free(&arena);
    return count;
}

/* Leaves no state if the family fails. A launch is left without code if memory ran out. */
static kiln_status write_recipe(kiln_loader *loader, kiln_task *task, kiln_error *err) {
    if (task->state) return KILN_OK;
    struct kiln_task_state *state = task->state = calloc(1, sizeof *state);
    if (!state) return kiln_out_of_memory(err);
    kiln_recipe *recipe = &state->recipe;
    const kiln_status status =
        task->choice.family->prepare(&task->choice, task->step, loader->capabilities, &state->arena, recipe, err);
    if (status) {
        kiln_task_release(loader, task);
        return status;
    }
    task->launch_count = recipe->launch_count;
    task->scratch_bytes = recipe->scratch_bytes;
    task->lines = recipe->lines;
    for (int i = 0; i < recipe->launch_count; i++)
        if (pad_parameters(&state->arena, &recipe->launches[i]))
            state->codes[i] = kiln_code_acquire(loader, &recipe->launches[i]);
    return KILN_OK;
}

bool kiln_task_is_loaded(const kiln_task *task) {
    for (int i = 0; task->state && i < task->launch_count; i++)
        if (!task->state->codes[i] || !task->state->codes[i]->kernel) return false;
    return task->state;
}

kiln_hash kiln_task_source_hash(const kiln_task *task) {
    kiln_hash hash = {0};
    for (int i = 0; i < task->launch_count; i++) kiln_hash_add(&hash, &task->state->codes[i]->key, sizeof(kiln_hash));
    return hash;
}

uint32_t kiln_task_spills(const kiln_loader *loader, const kiln_task *task) {
    int64_t most = 0;
    for (int i = 0; i < task->launch_count; i++)
        most = kiln_max(most, kiln_device_spills(loader->device, task->state->codes[i]->kernel));
    return (uint32_t)most;
}

void kiln_tasks_load(kiln_loader *loader, kiln_task *tasks, size_t count) {
    for (size_t i = 0; i < count; i++) write_recipe(loader, &tasks[i], NULL);
    kiln_codes_load(loader);
    for (const kiln_task *task = tasks; task < tasks + count; task++)
        if (!task->trial && kiln_task_is_loaded(task))
            for (int i = 0; i < task->launch_count; i++) kiln_code_keep(loader, task->state->codes[i]);
}

void kiln_tasks_expect(kiln_loader *loader, const kiln_task *tasks, size_t count) {
    kiln_table seen = {0};
    loader->expected_bytes = 0;
    for (size_t i = 0; i < count && kiln_device_is_cpu(loader->device); i++)
        for (int p = 0; tasks[i].state && p < tasks[i].state->recipe.pack_count; p++)
            kiln_constant_expect(loader, &tasks[i], &tasks[i].state->recipe.packs[p], &seen);
    kiln_table_free(&seen);
}

static kiln_status check_code(const kiln_code *code, kiln_error *err) {
    if (code && code->failure) {
        if (err) *err = *code->failure;
        return code->failure->status;
    }
    return code && code->kernel ? KILN_OK : kiln_out_of_memory(err);
}

static bool is_constant(const kiln_task *task, int index) {
    return index < task->step->input_count && task->step->constant_inputs >> index & 1;
}

static kiln_status bind(kiln_loader *loader, kiln_task *task, kiln_binding binding, kiln_error *err) {
    struct kiln_task_state *state = task->state;
    const int index = binding.index;
    if (binding.kind == KILN_BIND_FAULT) task->may_fault = true;
    if (binding.kind == KILN_BIND_PACK && !state->packs[index])
        return kiln_constant_acquire(loader, task, &state->recipe.packs[index], 0, &state->packs[index], err);
    if (binding.kind != KILN_BIND_VIEW || !is_constant(task, index) || state->uploads[index]) return KILN_OK;
    const bool is_table = task->step->primitive == KILN_GATHER && !index; /* the CPU moves those as bytes */
    const bool is_gone = !task->constants[index].data && task->constants[index].bytes; /* an earlier task copied it */
    if (!kiln_device_is_cpu(loader->device) || is_gone ||
        !(is_table || binding.any_alignment || kiln_constant_is_aligned(task, index)))
        return kiln_constant_acquire(loader, task, NULL, index, &state->uploads[index], err);
    state->in_place[index].data = (void *)task->constants[index].data;
    task->constants_bound |= 1U << index;
    return kiln_constant_count(loader, task, index, &state->uploads[index], err);
}

static kiln_status gather_bindings(kiln_loader *loader, kiln_task *task, kiln_error *err) {
    if (!task->state) { /* again, for the message */
        KILN_TRY(write_recipe(loader, task, err));
        kiln_tasks_load(loader, task, 1);
    }
    for (int i = 0; i < task->launch_count; i++) {
        const kiln_recipe_launch *launch = &task->state->recipe.launches[i];
        KILN_TRY(check_code(task->state->codes[i], err));
        for (int b = 0; b < launch->binding_count; b++) KILN_TRY(bind(loader, task, launch->bindings[b], err));
    }
    return KILN_OK;
}

static void name_task(const kiln_task *task, kiln_error *err) {
    kiln_error_prefix(err, "kernel %s", kiln_candidate_text(&task->choice).text);
    kiln_error_at_node(err, task->step->node);
}

kiln_status kiln_tasks_prepare(kiln_loader *loader, kiln_task *tasks, size_t count, kiln_error *err) {
    kiln_tasks_load(loader, tasks, count);
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < count && !status; i++)
        if ((status = gather_bindings(loader, &tasks[i], err))) name_task(&tasks[i], err);
    const kiln_status filled = kiln_constants_fill(loader, status ? NULL : err);
    return status ? status : filled;
}

static bool is_same_launch(const kiln_recipe_launch *x, const kiln_recipe_launch *y) {
    bool same = x->function == y->function && x->outline == y->outline && x->binding_count == y->binding_count;
    for (int i = 0; i < x->binding_count && same; i++) {
        const kiln_binding *a = &x->bindings[i], *b = &y->bindings[i];
        same = a->kind == b->kind && a->index == b->index && a->texels == b->texels &&
               a->any_alignment == b->any_alignment;
    }
    return same;
}

static bool is_same_pack(const kiln_pack *x, const kiln_pack *y, uint32_t varying_views) {
    return x->inputs == y->inputs && !(x->inputs & varying_views) && x->bytes == y->bytes && x->fill == y->fill &&
           !memcmp(x->layout, y->layout, sizeof x->layout);
}

bool kiln_task_refresh(const kiln_loader *loader, kiln_task *task, uint32_t varying_views) {
    struct kiln_task_state *state = task->state;
    const kiln_recipe *before = &state->recipe;
    kiln_recipe recipe = {.without_source = true};
    kiln_arena_reset(&state->arena);
    bool same =
        !task->choice.family->prepare(&task->choice, task->step, loader->capabilities, &state->arena, &recipe, NULL) &&
        recipe.launch_count == before->launch_count && recipe.pack_count == before->pack_count;
    for (int i = 0; i < recipe.launch_count && same; i++)
        same = is_same_launch(&recipe.launches[i], &before->launches[i]) &&
               pad_parameters(&state->arena, &recipe.launches[i]);
    for (int i = 0; i < recipe.pack_count && same; i++)
        same = is_same_pack(&recipe.packs[i], &before->packs[i], varying_views);
    if (!same) return false;
    state->recipe = recipe;
    task->scratch_bytes = recipe.scratch_bytes;
    task->lines = recipe.lines;
    return true;
}

void kiln_task_release(kiln_loader *loader, kiln_task *task) {
    struct kiln_task_state *state = task->state;
    if (!state) return;
    for (int i = 0; i < KILN_MAX_LAUNCHES; i++) kiln_code_release(loader, state->codes[i]);
    for (int i = 0; i < KILN_MAX_PACKS; i++) kiln_constant_release(loader, state->packs[i]);
    for (int i = 0; i < KILN_MAX_INPUTS; i++) kiln_constant_release(loader, state->uploads[i]);
    kiln_arena_free(&state->arena);
    free(state);
    task->state = NULL;
    task->launch_count = 0;
    task->scratch_bytes = 0;
    task->lines = (kiln_lines){0};
    task->may_fault = false;
    task->constants_bound = 0;
}

static kiln_range range_of(const kiln_task *task, const kiln_task_memory *memory, kiln_binding binding) {
    struct kiln_task_state *state = task->state;
    const int index = binding.index;
    switch (binding.kind) {
    case KILN_BIND_PACK: return state->packs[index]->range;
    case KILN_BIND_SCRATCH: return memory->scratch;
    case KILN_BIND_FAULT: return memory->fault;
    case KILN_BIND_VIEW: break;
    }
    if (!is_constant(task, index)) return memory->blocks[index];
    if (state->uploads[index]->range.buffer) return state->uploads[index]->range;
    return kiln_cpu_buffer_range(&state->in_place[index], task->constants[index].bytes);
}

void kiln_task_launches(const kiln_task *task, const kiln_task_memory *memory, kiln_launch *launches) {
    assert(task->state);
    for (int i = 0; i < task->launch_count; i++) {
        const kiln_recipe_launch *from = &task->state->recipe.launches[i];
        launches[i] = (kiln_launch){.kernel = task->state->codes[i]->kernel,
                                    .groups = {from->groups[0], from->groups[1], from->groups[2]},
                                    .binding_count = (uint32_t)from->binding_count,
                                    .parameters = from->parameters,
                                    .parameter_bytes = from->parameter_bytes,
                                    .workspace_bytes = from->workspace_bytes,
                                    .flops = kiln_step_flops(task->step) / (uint64_t)task->launch_count};
        for (int b = 0; b < from->binding_count; b++)
            launches[i].bindings[b] = range_of(task, memory, from->bindings[b]);
    }
}

kiln_status kiln_task_record(kiln_loader *loader, const kiln_task *task, const kiln_task_memory *memory,
                             kiln_recording **out, kiln_error *err) {
    kiln_launch launches[KILN_MAX_LAUNCHES];
    kiln_task_launches(task, memory, launches);
    return kiln_device_record(loader->device, launches, (size_t)task->launch_count, out, err);
}
