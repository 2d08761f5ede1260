/* Additions to backend.h for a back end whose language is CUDA. kiln uses one only if `features` has its bit.
 *
 * A kernel asks for one with a line of its source, so nothing in backend.h changes. Offsets and strides count elements,
 * and a `binding` is an index into the launch's. */
#ifndef KILN_BACKEND_CUDA_H
#define KILN_BACKEND_CUDA_H

#include <kiln/backend.h>

enum {
    KILN_FEATURE_TENSOR_MAPS = 1 << 16,
    KILN_FEATURE_LIBRARY_PRODUCT = 1 << 17,
};

/* "#pragma kiln tensor_maps COUNT WORD": the parameters hold COUNT of these from their 32-bit word WORD on. The kernel
 * has one more argument, after its buffers: a struct of that many CUtensorMaps. */
#define KILN_TENSOR_MAPS_PRAGMA "#pragma kiln tensor_maps"
#define KILN_MAX_TENSOR_MAPS 4

/* Boxes of an f16 array, with zeros outside it. Axis 0 is contiguous. A box is 16, 32 or 64 long that way, and lands in
 * shared memory with the swizzle of that width; or it is 8 long, and is not swizzled. */
typedef struct kiln_tiled_array {
    int32_t binding, offset;
    int32_t size[4], stride[3], box[4]; /* the strides are of axes 1 to 3 */
} kiln_tiled_array;

/* "#pragma kiln library_product WORD": there is no kernel, and the parameters hold a kiln_library_product from WORD on.
 */
#define KILN_LIBRARY_PRODUCT_PRAGMA "#pragma kiln library_product"

/* Its rows are contiguous. The offset and stride come to multiples of 16 bytes. */
typedef struct kiln_library_matrix {
    int32_t binding, offset;
    int32_t type; /* KILN_F16 or KILN_F32; 0 if there is no such matrix */
    int32_t row_stride;
} kiln_library_matrix;

/* y = x weights + bias, summed in f32. The bias is one row, of y's type. */
typedef struct kiln_library_product {
    int32_t rows, columns, depth;
    kiln_library_matrix x, weights, bias, y;
    kiln_library_matrix workspace; /* one row */
} kiln_library_product;

#endif
