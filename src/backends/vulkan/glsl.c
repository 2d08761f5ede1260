#include "backends/vulkan/glsl.h"

#include "os/thread.h"

#include <shaderc/shaderc.h>
#include <stdlib.h>
#include <string.h>

/* Kept for good: with the last compiler go glslang's tables of built-in functions, which are slow to make. */
static shaderc_compiler_t compiler;
static shaderc_compile_options_t options;

static void start_compiler(void) {
    compiler = shaderc_compiler_initialize();
    options = shaderc_compile_options_initialize();
    if (!options) return;
    shaderc_compile_options_set_target_env(options, shaderc_target_env_vulkan, shaderc_env_version_vulkan_1_1);
    /* The driver optimises in any case. */
    shaderc_compile_options_set_optimization_level(options, shaderc_optimization_level_zero);
    shaderc_compile_options_set_suppress_warnings(options);
}

/* Gives each type of cooperative matrix its component's type, where shaders/matrices.glsl could only put a width. */
static void complete_matrix_types(uint32_t *words, size_t count) {
    enum { HEADER_WORDS = 5, OP_TYPE_FLOAT = 22, OP_TYPE_MATRIX = 4456 };
    uint32_t half = 0, single = 0;
    for (uint32_t *at = words + HEADER_WORDS; at < words + count; at += at[0] >> 16) {
        const uint32_t op = at[0] & 0xFFFF;
        if (op == OP_TYPE_FLOAT && at[2] == 16) half = at[1];
        if (op == OP_TYPE_FLOAT && at[2] == 32) single = at[1];
        if (op == OP_TYPE_MATRIX) at[2] = at[2] == 16 ? half : single;
    }
}

kiln_status kiln_glsl_compile(const kiln_core *core, const char *source, kiln_bytes *spirv, kiln_error *err) {
    static kiln_once once;
    kiln_call_once(&once, start_compiler);
    shaderc_compilation_result_t result = NULL;
    if (compiler && options)
        result = shaderc_compile_into_spv(compiler, source, strlen(source), shaderc_compute_shader, "kernel", "main",
                                          options);
    if (!result) return core->fail(err, KILN_OUT_OF_MEMORY, "out of memory");
    kiln_status status = KILN_OK;
    if (shaderc_result_get_compilation_status(result) == shaderc_compilation_status_success) {
        spirv->size = shaderc_result_get_length(result);
        spirv->data = malloc(spirv->size);
        if (spirv->data)
            complete_matrix_types(memcpy(spirv->data, shaderc_result_get_bytes(result), spirv->size), spirv->size / 4);
        else
            status = core->fail(err, KILN_OUT_OF_MEMORY, "out of memory");
    } else {
        status = core->fail(err, KILN_DEVICE_ERROR, "%s", shaderc_result_get_error_message(result));
    }
    shaderc_result_release(result);
    return status;
}
