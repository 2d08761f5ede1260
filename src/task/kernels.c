/* The loader's kernels: found in memory, else in the cache, else compiled. */
#include "task/internal.h"

#include <stdlib.h>

/* Kernels that no task uses are kept for the next plan, since another shape mostly needs the same ones. */
enum { MAX_IDLE_CODES = 256 };

static kiln_kernel_layout layout_of(const kiln_recipe_launch *launch) {
    kiln_kernel_layout layout = {.group_size = launch->group_size, .binding_count = (uint32_t)launch->binding_count};
    if (launch->source) layout.parameter_bytes = (uint32_t)launch->parameter_bytes;
    for (int i = 0; i < launch->binding_count; i++) {
        layout.float_images |= (launch->bindings[i].texels == KILN_F32) << i;
        layout.half_images |= (launch->bindings[i].texels == KILN_F16) << i;
    }
    return layout;
}

kiln_hash kiln_code_key(const kiln_recipe_launch *launch) {
    const kiln_kernel_layout layout = layout_of(launch);
    kiln_hash key = kiln_hash_bytes(&layout, sizeof layout);
    if (launch->source)
        kiln_hash_add_text(&key, launch->source);
    else
        kiln_hash_add(&key, &launch->function, sizeof launch->function);
    return key;
}

bool kiln_loader_has_code(kiln_loader *loader, kiln_hash source) {
    return kiln_table_find(&loader->codes, source) ||
           kiln_cache_find_code(loader->cache, loader->capabilities, source, NULL);
}

kiln_code *kiln_code_acquire(kiln_loader *loader, const kiln_recipe_launch *launch) {
    const kiln_kernel_layout layout = layout_of(launch);
    const kiln_hash key = kiln_code_key(launch);
    kiln_code *code = kiln_table_find(&loader->codes, key);
    if (code) {
        loader->idle_codes -= code->users++ == 0;
        return code;
    }
    code = malloc(sizeof *code);
    if (!code) return NULL;
    *code = (kiln_code){.key = key, .users = 1, .layout = layout, .source = launch->source};
    if (!kiln_table_put(&loader->codes, key, code) || (launch->source && !KILN_APPEND(loader->unloaded, code))) {
        kiln_table_remove(&loader->codes, key);
        free(code);
        return NULL;
    }
    if (!launch->source)
        kiln_device_load(loader->device, &launch->function, sizeof launch->function, &layout, &code->kernel, NULL);
    return code;
}

static kiln_status load(const kiln_loader *loader, kiln_code *code, kiln_bytes binary, kiln_error *err) {
    return kiln_device_load(loader->device, binary.data, binary.size, &code->layout, &code->kernel, err);
}

static bool load_from_cache(kiln_loader *loader, kiln_code *code) {
    kiln_bytes binary = {0};
    if (!kiln_cache_find_code(loader->cache, loader->capabilities, code->key, &binary)) return false;
    kiln_error err;
    const kiln_status status = load(loader, code, binary, &err);
    if (status) kiln_log(loader->logger, KILN_LOG_DEBUG, "cache miss: the driver refuses the code: %s", err.message);
    free(binary.data);
    return !status;
}

static void compile_one(void *user, size_t index, int worker) {
    (void)worker;
    const kiln_loader *loader = user;
    kiln_code *code = loader->unloaded.items[index];
    kiln_error err;
    if (!kiln_loader_check_cancelled(loader, &err) &&
        !kiln_device_compile(loader->device, code->source, &code->layout, &code->binary, &err) &&
        !load(loader, code, code->binary, &err))
        return;
    code->failure = malloc(sizeof err);
    if (code->failure) *code->failure = err;
}

void kiln_codes_load(kiln_loader *loader) {
    size_t missing = 0;
    for (size_t i = 0; i < loader->unloaded.count; i++) {
        kiln_code *code = loader->unloaded.items[i];
        if (load_from_cache(loader, code))
            loader->figures.cache_hits++;
        else
            loader->unloaded.items[missing++] = code;
    }
    loader->unloaded.count = 0;
    kiln_parallel_for(loader->pool, missing, compile_one, loader);
    loader->figures.kernels_compiled += missing;
    loader->figures.cache_misses += missing;
}

void kiln_code_keep(kiln_loader *loader, kiln_code *code) {
    if (!code->binary.data) return;
    kiln_cache_put_code(loader->cache, loader->capabilities, code->key, code->binary);
    free(code->binary.data);
    code->binary = (kiln_bytes){0};
}

static void destroy(kiln_loader *loader, kiln_code *code) {
    if (code->kernel) kiln_device_unload(loader->device, code->kernel);
    free(code->binary.data);
    free(code->failure);
    free(code);
}

static kiln_code *longest_idle(const kiln_table *codes) {
    kiln_code *oldest = NULL;
    for (size_t i = 0; i < codes->capacity; i++) {
        kiln_code *code = codes->slots[i].value;
        if (code && !code->users && (!oldest || code->last_use < oldest->last_use)) oldest = code;
    }
    return oldest;
}

void kiln_code_release(kiln_loader *loader, kiln_code *code) {
    if (!code || --code->users) return;
    code->last_use = ++loader->clock;
    if (code->kernel && loader->idle_codes < MAX_IDLE_CODES) {
        loader->idle_codes++;
        return;
    }
    if (code->kernel) code = longest_idle(&loader->codes);
    kiln_table_remove(&loader->codes, code->key);
    destroy(loader, code);
}

void kiln_codes_free(kiln_loader *loader) {
    for (size_t i = 0; i < loader->codes.capacity; i++)
        if (loader->codes.slots[i].value) destroy(loader, loader->codes.slots[i].value);
    kiln_table_free(&loader->codes);
    free(loader->unloaded.items);
}
