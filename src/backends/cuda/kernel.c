/* Kernels. A binary is what its source requests, and then a cubin or PTX. */
#include "backends/cuda/context.h"

static cuda_requests find_requests(const char *source) {
    char *product = strstr(source, "\n" KILN_LIBRARY_PRODUCT_PRAGMA),
         *maps = strstr(source, "\n" KILN_TENSOR_MAPS_PRAGMA);
    if (product)
        return (cuda_requests){true, 0, (uint32_t)strtoul(product + sizeof KILN_LIBRARY_PRODUCT_PRAGMA, NULL, 10)};
    if (!maps) return (cuda_requests){0};
    const uint32_t count = (uint32_t)strtoul(maps + sizeof KILN_TENSOR_MAPS_PRAGMA, &maps, 10);
    return (cuda_requests){false, count, (uint32_t)strtoul(maps, NULL, 10)};
}

kiln_status cuda_compile(kiln_context *context, const char *source, const kiln_kernel_layout *layout,
                         kiln_bytes *binary, kiln_error *err) {
    (void)layout;
    const cuda_requests requests = find_requests(source);
    kiln_bytes code = {0};
    if (!requests.library_product) {
        nvrtc_target compiler;
        KILN_TRY(nvrtc_locate(driver.version, context->capabilities.architecture, &compiler, err));
        KILN_TRY(nvrtc_compile(&compiler, source, &code, err));
    }
    char *data = realloc(code.data, sizeof requests + code.size);
    if (!data) {
        free(code.data);
        return kiln_out_of_memory(err);
    }
    memmove(data + sizeof requests, data, code.size);
    *binary = (kiln_bytes){memcpy(data, &requests, sizeof requests), sizeof requests + code.size};
    return KILN_OK;
}

static bool can_grant(const kiln_context *context, const cuda_requests *requests, const kiln_kernel_layout *layout) {
    const uint32_t needed = (requests->library_product ? KILN_FEATURE_LIBRARY_PRODUCT : 0) |
                            (requests->tensor_maps ? KILN_FEATURE_TENSOR_MAPS : 0);
    const uint64_t bytes =
        requests->library_product ? sizeof(kiln_library_product) : requests->tensor_maps * sizeof(kiln_tiled_array);
    return !(needed & ~context->capabilities.features) && requests->tensor_maps <= KILN_MAX_TENSOR_MAPS &&
           (uint64_t)requests->word * sizeof(uint32_t) + bytes <= layout->parameter_bytes;
}

static kiln_status load(kiln_context *context, const void *image, kiln_kernel *kernel, kiln_error *err) {
    if (kernel->requests.library_product) return cublas_start(context, err);
    struct CUmod_st *module;
    KILN_TRY(CU(err, cuModuleLoadData, &module, image));
    kernel->module = module;
    KILN_TRY(CU(err, cuModuleGetFunction, &kernel->function, module, "kiln_main"));
    int threads, static_bytes, architecture;
    KILN_TRY(CU(err, cuFuncGetAttribute, &threads, FUNCTION_MAX_THREADS, kernel->function));
    if ((uint32_t)threads < kernel->layout.group_size)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the kernel has groups of %u threads, but the device fits only %d of them",
                         kernel->layout.group_size, threads);
    KILN_TRY(CU(err, cuFuncGetAttribute, &kernel->local_bytes, FUNCTION_LOCAL_BYTES, kernel->function));
    /* An old NVRTC compiles for an older GPU than this one. */
    KILN_TRY(CU(err, cuFuncGetAttribute, &architecture, FUNCTION_PTX_VERSION, kernel->function));
    kernel->waits = architecture >= 90;
    /* Shared memory past 48 KiB has to be asked for. */
    KILN_TRY(CU(err, cuFuncGetAttribute, &static_bytes, FUNCTION_STATIC_SHARED, kernel->function));
    return CU(err, cuFuncSetAttribute, kernel->function, FUNCTION_MAX_DYNAMIC_SHARED,
              (int)context->capabilities.max_workspace_bytes - static_bytes);
}

kiln_status cuda_kernel_load(kiln_context *context, const void *binary, size_t size, const kiln_kernel_layout *layout,
                             kiln_kernel **out, kiln_error *err) {
    cuda_requests requests;
    if (size < sizeof requests || !can_grant(context, memcpy(&requests, binary, sizeof requests), layout))
        return kiln_fail(err, KILN_DEVICE_ERROR, "the binary is not a CUDA kernel for this device");
    kiln_kernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return kiln_out_of_memory(err);
    *kernel = (kiln_kernel){.layout = *layout, .requests = requests};
    const char *code = (const char *)binary + sizeof requests;
    char *image = calloc(size, 1); /* aligned; and the driver, which takes no size, may read it as text */
    kiln_status status = image ? cuda_enter(context, err) : kiln_out_of_memory(err);
    if (!status) status = cuda_leave(load(context, memcpy(image, code, size - sizeof requests), kernel, err));
    free(image);
    if (status)
        cuda_kernel_destroy(context, kernel);
    else
        *out = kernel;
    return status;
}

uint32_t cuda_kernel_spills(kiln_context *context, const kiln_kernel *kernel) {
    (void)context;
    return (uint32_t)kernel->local_bytes;
}

void cuda_kernel_destroy(kiln_context *context, kiln_kernel *kernel) {
    if (kernel->module) CU_DESTROY(context, cuModuleUnload, kernel->module);
    free(kernel);
}
