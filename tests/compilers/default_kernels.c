/* Lists the kernels that a GPU gets for a model on its first run:  default_kernels GPU MODEL fp16|fp32 [FOLDER]
 *
 * GPU is a name in cards.c, or a device to take the capabilities of. The model's inputs have fixed shapes. Nothing is
 * executed. Each launch gets a line, with tabs between: the kernel, the output's shape, the step's FLOPs, the dynamic
 * shared memory, the subgroup size, and a hash of the source. FOLDER gets HASH.cu, or HASH.glsl and HASH.spv. Another
 * line gives the bytes that the plan moves through device memory. */
#include "backends/vulkan/glsl.h"
#include "base/hash.h"
#include "compile/passes/passes.h"
#include "compilers/dry_backend.h"
#include "device/device.h"
#include "device/registry.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_INPUTS = 8 };

static kiln_capabilities gpu;
static const char *folder;
static kiln_error err;

static void check(kiln_status status) {
    if (!status) return;
    fprintf(stderr, "default_kernels: %s\n", err.message);
    exit(1);
}

/* Returns false if the file is there already. */
static bool save(uint64_t hash, const char *extension, const void *data, size_t size) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%016" PRIx64 ".%s", folder, hash, extension);
    FILE *file = fopen(path, "wbx");
    if (file && (fwrite(data, size, 1, file) != 1 || fclose(file)))
        check(kiln_fail(&err, KILN_IO_ERROR, "cannot write %s", path));
    return file != NULL;
}

static void save_source(uint64_t hash, const char *source) {
    const bool glsl = gpu.language == KILN_LANGUAGE_GLSL;
    if (!save(hash, glsl ? "glsl" : "cu", source, strlen(source)) || !glsl) return;
    void *module;
    kiln_glsl_compiler *compile;
    kiln_bytes spirv;
    check(kiln_registry_core.library_open(KILN_GLSL_MODULE, &module, &err));
    check(kiln_registry_core.library_find(module, "kiln_glsl_compile", &compile, &err));
    check(compile(&kiln_registry_core, source, &spirv, &err));
    save(hash, "spv", spirv.data, spirv.size);
    free(spirv.data);
}

/* A profile records each step alone, just before it reports it. */
static void list_step(void *user, const kiln_step_profile *step) {
    (void)user;
    size_t count = 0;
    const kiln_launch *launches = step->on_host ? NULL : test_last_launches(&count);
    for (size_t i = 0; i < count; i++) {
        const char *source = test_source_of(&launches[i]);
        const uint64_t hash = kiln_hash_bytes(source, strlen(source)).low;
        printf("%s\t%s\t%" PRIu64 "\t%zu\t%u\t%016" PRIx64 "\n", step->kernel, step->shape, step->flops,
               launches[i].workspace_bytes, gpu.subgroup_size, hash);
        if (folder) save_source(hash, source);
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker puts the second in the place of the pass */
kiln_pass __real_kiln_tile_for_cache, __wrap_kiln_tile_for_cache;

kiln_status __wrap_kiln_tile_for_cache(kiln_program *program, const kiln_target *target, kiln_error *error) {
    const double before = kiln_program_traffic(program, target->device);
    KILN_TRY(__real_kiln_tile_for_cache(program, target, error));
    printf("traffic %.0f, or layer by layer %.0f\n", kiln_program_traffic(program, target->device), before);
    return KILN_OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */

int main(int count, char **arguments) {
    if (count < 4) return 2;
    folder = arguments[4];
    setenv("KILN_TRUST_KERNELS", "1", 1);
    setenv("KILN_CACHE", "none", 1);
    kiln_device *real = NULL, *dry;
    if (!test_find_card(arguments[1], &gpu)) {
        check(kiln_device_open(arguments[1], &real, &err));
        gpu = *kiln_device_capabilities(real);
    }
    check(test_open_dry_device(&gpu, &dry, &err));

    kiln_model *model;
    kiln_session *session;
    kiln_tensor *inputs[MOST_INPUTS] = {0};
    check(kiln_model_load(arguments[2], &model, &err));
    const kiln_session_options options = {.precision =
                                              strcmp(arguments[3], "fp16") ? KILN_PRECISION_MODEL : KILN_PRECISION_FP16,
                                          .tuning = KILN_TUNE_OFF,
                                          .threads = 1};
    check(kiln_session_create(model, dry, &options, &session, &err));
    size_t input_count = 0;
    for (; input_count < kiln_model_input_count(model) && input_count < MOST_INPUTS; input_count++) {
        const kiln_port *info = kiln_model_input(model, input_count);
        int64_t shape[KILN_MAX_RANK];
        for (int i = 0; i < info->rank; i++) shape[i] = info->dimensions[i].size;
        check(kiln_tensor_create(dry, info->type, info->rank, shape, &inputs[input_count], &err));
    }
    check(kiln_session_profile(session, inputs, input_count, list_step, NULL, &err));

    for (size_t i = 0; i < input_count; i++) kiln_tensor_release(inputs[i]);
    kiln_session_release(session);
    kiln_model_release(model);
    kiln_device_release(dry);
    kiln_device_release(real);
    return 0;
}
