/* GEMMs by cuBLASLt, which is loaded only when one is about to be used. Its matrices are column-major, so it
 * is asked for y's transpose: that of the weights times that of x. */
#include "backends/cuda/context.h"
#include "os/thread.h"

enum { MATRIX_ALIGNMENT = 16, WORKSPACE_ALIGNMENT = 256 };

static struct {
#define FUNCTION(name, ...) cuda_result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
#include "backends/cuda/cublas.def"
#undef FUNCTION
    bool loaded;
} api;

static kiln_status check(cuda_result result, const char *call, kiln_error *err) {
    if (result == BLAS_OUT_OF_MEMORY) return kiln_fail(err, KILN_OUT_OF_MEMORY, "out of memory in %s", call);
    if (result == BLAS_NOT_SUPPORTED) return kiln_fail(err, KILN_UNSUPPORTED, "%s does not take this GEMM", call);
    return result ? kiln_fail(err, KILN_DEVICE_ERROR, "cuBLASLt failed (%s returned %u)", call, result) : KILN_OK;
}
#define BLAS(err, function, ...) check(api.function(__VA_ARGS__), #function, err)
#define SET(err, function, object, name, type, value) BLAS(err, function, object, name, &(type){value}, sizeof(type))

static bool locate(unsigned architecture, toolkit_library *out) {
    return toolkit_locate("cublasLt", toolkit_newest(driver.version, architecture), out);
}

bool cublas_exists(unsigned architecture) { return locate(architecture, &(toolkit_library){0}); }

static kiln_status load(unsigned architecture, kiln_error *err) {
    toolkit_library found;
    void *library;
    if (!locate(architecture, &found)) return kiln_fail(err, KILN_UNAVAILABLE, "cuBLASLt is no longer installed");
    KILN_TRY(core->library_open(found.path, &library, err));
#define FUNCTION(name, ...) KILN_TRY(core->library_find(library, #name, &api.name, err));
#include "backends/cuda/cublas.def"
#undef FUNCTION
    api.loaded = true;
    return KILN_OK;
}

kiln_status cublas_start(kiln_context *context, kiln_error *err) {
    static kiln_mutex lock;
    if (context->cublas) return KILN_OK;
    kiln_mutex_lock(&lock);
    const kiln_status status = api.loaded ? KILN_OK : load(context->capabilities.architecture, err);
    kiln_mutex_unlock(&lock);
    KILN_TRY(status);
    struct cublasLtContext *handle;
    KILN_TRY(BLAS(err, cublasLtCreate, &handle));
    context->cublas = handle;
    return KILN_OK;
}

void cublas_stop(kiln_context *context) {
    if (context->cublas) api.cublasLtDestroy(context->cublas);
}

typedef struct call {
    const kiln_launch *launch;
    const kiln_library_product *product;
    cublas_operation *operation;
    cublas_preference *preference;
    cublas_layout *x, *weights, *y;
} call;

static size_t element_bytes(const kiln_library_matrix *matrix) { return matrix->type == KILN_F16 ? 2 : 4; }

static char *start_of(const call *c, const kiln_library_matrix *matrix) {
    return cuda_element(c->launch, matrix->binding, matrix->offset, element_bytes(matrix));
}

static kiln_status describe_matrix(const kiln_library_matrix *matrix, int32_t rows, int32_t columns,
                                   cublas_layout **out, kiln_error *err) {
    cublas_layout *layout;
    KILN_TRY(BLAS(err, cublasLtMatrixLayoutCreate, &layout, matrix->type == KILN_F16 ? BLAS_F16 : BLAS_F32,
                  (uint64_t)columns, (uint64_t)rows, matrix->row_stride));
    *out = layout;
    return KILN_OK;
}

static kiln_status describe_operation(call *c, kiln_error *err) {
    const kiln_library_product *p = c->product;
    cublas_operation *operation;
    KILN_TRY(describe_matrix(&p->x, p->rows, p->depth, &c->x, err));
    KILN_TRY(describe_matrix(&p->weights, p->depth, p->columns, &c->weights, err));
    KILN_TRY(describe_matrix(&p->y, p->rows, p->columns, &c->y, err));
    KILN_TRY(BLAS(err, cublasLtMatmulDescCreate, &operation, BLAS_SUM_IN_F32, BLAS_F32));
    c->operation = operation;
    if (!p->bias.type) return KILN_OK;
    KILN_TRY(SET(err, cublasLtMatmulDescSetAttribute, operation, BLAS_EPILOGUE, uint32_t, BLAS_ADD_BIAS));
    return SET(err, cublasLtMatmulDescSetAttribute, operation, BLAS_BIAS, const void *, start_of(c, &p->bias));
}

static kiln_status choose_algorithm(kiln_context *context, call *c, size_t workspace_bytes, cublas_advice *advice,
                                    kiln_error *err) {
    cublas_preference *preference;
    KILN_TRY(BLAS(err, cublasLtMatmulPreferenceCreate, &preference));
    c->preference = preference;
    KILN_TRY(
        SET(err, cublasLtMatmulPreferenceSetAttribute, preference, BLAS_WORKSPACE_BYTES, uint64_t, workspace_bytes));
    KILN_TRY(SET(err, cublasLtMatmulPreferenceSetAttribute, preference, BLAS_REDUCTIONS, uint32_t, BLAS_REDUCE_IN_F32));
    for (unsigned name = BLAS_ALIGNMENT_A; name <= BLAS_ALIGNMENT_D; name++)
        KILN_TRY(SET(err, cublasLtMatmulPreferenceSetAttribute, preference, name, uint32_t, MATRIX_ALIGNMENT));
    int count = 0;
    KILN_TRY(BLAS(err, cublasLtMatmulAlgoGetHeuristic, context->cublas, c->operation, c->weights, c->x, c->y, c->y,
                  preference, 1, advice, &count));
    return count ? KILN_OK : check(BLAS_NOT_SUPPORTED, "cublasLtMatmulAlgoGetHeuristic", err);
}

static kiln_status multiply(kiln_context *context, call *c, kiln_error *err) {
    static const float one = 1, zero = 0;
    const kiln_library_product *p = c->product;
    char *workspace = start_of(c, &p->workspace), *y = start_of(c, &p->y);
    workspace += -(uintptr_t)workspace % WORKSPACE_ALIGNMENT;
    const size_t workspace_bytes = (size_t)p->workspace.row_stride * element_bytes(&p->workspace) - WORKSPACE_ALIGNMENT;
    cublas_advice advice;
    KILN_TRY(describe_operation(c, err));
    KILN_TRY(choose_algorithm(context, c, workspace_bytes, &advice, err));
    return BLAS(err, cublasLtMatmul, context->cublas, c->operation, &one, start_of(c, &p->weights), c->weights,
                start_of(c, &p->x), c->x, &zero, y, c->y, y, c->y, &advice.algorithm, workspace, workspace_bytes,
                context->stream);
}

kiln_status cublas_enqueue(kiln_context *context, const kiln_launch *launch, const kiln_library_product *product,
                           kiln_error *err) {
    call c = {launch, product};
    const kiln_status status = multiply(context, &c, err);
    cublas_layout *const layouts[] = {c.x, c.weights, c.y};
    for (size_t i = 0; i < KILN_COUNT(layouts); i++)
        if (layouts[i]) api.cublasLtMatrixLayoutDestroy(layouts[i]);
    if (c.operation) api.cublasLtMatmulDescDestroy(c.operation);
    if (c.preference) api.cublasLtMatmulPreferenceDestroy(c.preference);
    return status;
}
