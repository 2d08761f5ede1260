/* A stand-in for libcublasLt, in the same library as the driver's: D = A B + bias, column-major, by plain loops. */
#include "driver.h"
#include "tensor/type.h"

#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#define FUNCTION(name, ...) cuda_result name(__VA_ARGS__);
#include "backends/cuda/cublas.def"
#pragma GCC visibility pop

enum { INVALID_VALUE = 7, ADVISED = 0x600d };

struct cublasLtContext {
    char nothing;
};
struct cublas_operation {
    uint32_t epilogue;
    const void *bias;
};
struct cublas_layout {
    unsigned type;
    int64_t rows, columns, pitch;
};
struct cublas_preference {
    uint64_t workspace_bytes;
    uint32_t reductions, alignments[4];
};

static cuda_result create(void *out, const void *contents, size_t size) {
    void *object = malloc(size);
    REQUIRE(object, BLAS_OUT_OF_MEMORY);
    *(void **)out = memcpy(object, contents, size);
    return 0;
}
#define CREATE(out, type, ...) create(out, &(type){__VA_ARGS__}, sizeof(type))
#define SET(field) (size == sizeof(field) ? (memcpy(&(field), value, size), 0) : INVALID_VALUE)

cuda_result cublasLtCreate(struct cublasLtContext **out) { return CREATE(out, struct cublasLtContext, 0); }
cuda_result cublasLtDestroy(struct cublasLtContext *handle) {
    free(handle);
    return 0;
}
cuda_result cublasLtMatmulDescDestroy(cublas_operation *operation) {
    free(operation);
    return 0;
}
cuda_result cublasLtMatrixLayoutDestroy(cublas_layout *layout) {
    free(layout);
    return 0;
}
cuda_result cublasLtMatmulPreferenceDestroy(cublas_preference *preference) {
    free(preference);
    return 0;
}

cuda_result cublasLtMatmulDescCreate(cublas_operation **out, unsigned sum_type, unsigned scale_type) {
    REQUIRE(sum_type == BLAS_SUM_IN_F32 && scale_type == BLAS_F32, INVALID_VALUE);
    return CREATE(out, cublas_operation, 0);
}

cuda_result cublasLtMatmulDescSetAttribute(cublas_operation *operation, unsigned name, const void *value, size_t size) {
    return name == BLAS_EPILOGUE ? SET(operation->epilogue) : name == BLAS_BIAS ? SET(operation->bias) : INVALID_VALUE;
}

cuda_result cublasLtMatrixLayoutCreate(cublas_layout **out, unsigned type, uint64_t rows, uint64_t columns,
                                       int64_t pitch) {
    REQUIRE((type == BLAS_F16 || type == BLAS_F32) && rows && columns && pitch >= (int64_t)rows, INVALID_VALUE);
    return CREATE(out, cublas_layout, type, (int64_t)rows, (int64_t)columns, pitch);
}

cuda_result cublasLtMatmulPreferenceCreate(cublas_preference **out) {
    return CREATE(out, cublas_preference, 0, 7, {256, 256, 256, 256});
}

cuda_result cublasLtMatmulPreferenceSetAttribute(cublas_preference *preference, unsigned name, const void *value,
                                                 size_t size) {
    if (name >= BLAS_ALIGNMENT_A && name <= BLAS_ALIGNMENT_D)
        return SET(preference->alignments[name - BLAS_ALIGNMENT_A]);
    if (name == BLAS_REDUCTIONS) return SET(preference->reductions);
    return name == BLAS_WORKSPACE_BYTES ? SET(preference->workspace_bytes) : INVALID_VALUE;
}

/* The algorithm makes use of all the alignment and workspace that it was promised. */
cuda_result cublasLtMatmulAlgoGetHeuristic(struct cublasLtContext *handle, cublas_operation *operation,
                                           cublas_layout *a, cublas_layout *b, cublas_layout *c, cublas_layout *d,
                                           cublas_preference *preference, int wanted, cublas_advice *advice,
                                           int *count) {
    REQUIRE(handle && operation && wanted > 0 && c == d && preference->reductions == BLAS_REDUCE_IN_F32, INVALID_VALUE);
    REQUIRE(a->columns == b->rows && a->rows == d->rows && b->columns == d->columns, INVALID_VALUE);
    REQUIRE(a->type == b->type && (d->type == a->type || d->type == BLAS_F32), BLAS_NOT_SUPPORTED);
    const uint32_t *alignments = preference->alignments;
    *advice = (cublas_advice){{{ADVISED, preference->workspace_bytes, alignments[0], alignments[1], alignments[3]}}};
    *count = 1;
    return 0;
}

typedef struct product {
    cublas_layout a_layout, b_layout, d_layout;
    const void *a, *b, *bias;
    void *d, *workspace;
    size_t workspace_bytes;
} product;

static float load(const void *matrix, const cublas_layout *layout, int64_t row, int64_t column) {
    const int64_t at = row + column * layout->pitch;
    return layout->type == BLAS_F16 ? kiln_half_to_float(((const uint16_t *)matrix)[at]) : ((const float *)matrix)[at];
}

static void multiply(const void *arguments) {
    const product *p = arguments;
    memset(p->workspace, 0xff, p->workspace_bytes);
    for (int64_t column = 0; column < p->d_layout.columns; column++)
        for (int64_t row = 0; row < p->d_layout.rows; row++) {
            float sum = p->bias ? load(p->bias, &p->d_layout, row, 0) : 0;
            for (int64_t k = 0; k < p->a_layout.columns; k++)
                sum += load(p->a, &p->a_layout, row, k) * load(p->b, &p->b_layout, k, column);
            if (p->d_layout.type == BLAS_F16)
                ((uint16_t *)p->d)[row + column * p->d_layout.pitch] = kiln_float_to_half(sum);
            else
                ((float *)p->d)[row + column * p->d_layout.pitch] = sum;
        }
}

cuda_result cublasLtMatmul(struct cublasLtContext *handle, cublas_operation *operation, const void *alpha,
                           const void *a, cublas_layout *a_layout, const void *b, cublas_layout *b_layout,
                           const void *beta, const void *c, cublas_layout *c_layout, void *d, cublas_layout *d_layout,
                           const cublas_algorithm *algorithm, void *workspace, size_t workspace_bytes,
                           struct CUstream_st *stream) {
    const uint64_t *needs = algorithm->opaque;
    REQUIRE(handle && *(const float *)alpha == 1 && *(const float *)beta == 0 && c == d && c_layout == d_layout,
            INVALID_VALUE);
    REQUIRE(needs[0] == ADVISED && workspace_bytes >= needs[1] && (uintptr_t)workspace % 256 == 0, INVALID_VALUE);
    REQUIRE(!((uintptr_t)a % needs[2] || (uintptr_t)b % needs[3] || (uintptr_t)d % needs[4]), INVALID_VALUE);
    REQUIRE(stand_in_is_allocated(workspace, workspace_bytes), INVALID_VALUE);
    stand_in_launch *launch = stand_in_capture(stream);
    REQUIRE(launch, INVALID_VALUE);
    const void *bias = operation->epilogue == BLAS_ADD_BIAS ? operation->bias : NULL;
    *launch = (stand_in_launch){.library_call = multiply};
    memcpy(launch->arguments, &(product){*a_layout, *b_layout, *d_layout, a, b, bias, d, workspace, workspace_bytes},
           sizeof(product));
    return 0;
}
