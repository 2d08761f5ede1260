// The device's cooperative matrices: f16 operands and f32 accumulators. They lie in shared memory as vectors of 16 bytes, which
// gives every matrix the alignment that it needs.
//
// Compilers before 2023.6 lack GL_KHR_cooperative_matrix, so these are SPV_KHR_cooperative_matrix's own instructions.
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#pragma use_vulkan_memory_model

// Those compilers cannot name a component's type here, so its width stands in for it until glsl.c looks the type up.
// The other operands have to be named constants.
#define MATRIX(width, rows, columns, use) \
    spirv_type(extensions = ["SPV_KHR_cooperative_matrix"], capabilities = [6022], id = 4456, width, gl_ScopeSubgroup, \
               rows, columns, use)
const int side_m = MATRIX_M, side_n = MATRIX_N, side_k = MATRIX_K, use_left = 0, use_right = 1, use_accumulators = 2;
#define Left MATRIX(16, side_m, side_k, use_left)
#define Right MATRIX(16, side_k, side_n, use_right)
#define Accumulators MATRIX(32, side_m, side_n, use_accumulators)
// These put both types in the module before any matrix.
float16_t some_half = 0.0hf;
float some_single = 0.0;

#define LAYOUT int order, int pitch, spirv_literal int access, int scope
spirv_instruction(id = 4457) Left load_left(spirv_by_reference uvec4 first, LAYOUT);
spirv_instruction(id = 4457) Right load_right(spirv_by_reference uvec4 first, LAYOUT);
spirv_instruction(id = 4457) Accumulators load_accumulators(spirv_by_reference vec4 first, LAYOUT);
spirv_instruction(id = 4458) void store_accumulators(spirv_by_reference vec4 first, Accumulators acc, LAYOUT);
spirv_instruction(id = 4459) Accumulators multiply_add(Left left, Right right, Accumulators acc);
spirv_instruction(id = 133) Accumulators multiply_each(Accumulators a, Accumulators b);
spirv_instruction(id = 80) Accumulators filled_with(float value);

// `at` and `pitch` count vectors. The access is NonPrivatePointer, with MakePointerVisible or MakePointerAvailable.
#define LOAD_LEFT(matrix, tile, at, pitch) matrix = load_left(tile[at], 0, pitch, 0x30, gl_ScopeWorkgroup)
#define LOAD_RIGHT(matrix, tile, at, pitch) matrix = load_right(tile[at], 0, pitch, 0x30, gl_ScopeWorkgroup)
#define LOAD_RIGHT_COLUMNS(matrix, tile, at, pitch) matrix = load_right(tile[at], 1, pitch, 0x30, gl_ScopeWorkgroup)
#define LOAD_ACCUMULATORS(matrix, tile, at, pitch) matrix = load_accumulators(tile[at], 0, pitch, 0x30, gl_ScopeWorkgroup)
#define STORE_ACCUMULATORS(matrix, tile, at, pitch) store_accumulators(tile[at], matrix, 0, pitch, 0x28, gl_ScopeWorkgroup)

#define LINE_VECTORS (MATRIX_N / 4)
#define MATRIX_VECTORS (MATRIX_M * LINE_VECTORS)

uvec4 make_chunk(vec4 a, vec4 b) { return uvec4(pack_f16x4(a), pack_f16x4(b)); }
