// The portable dialect in OpenCL C 1.2: see docs/internals/gpu-kernels.md.
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define u8 uchar
#define u16 ushort
#define i32 int
#define u32 uint
#define i64 long
#define u64 ulong
#define f32 float
#define f64 double
#define u32x2 uint2
#define f32x4 float4
#define U32X2(x, y) ((uint2)(x, y))
#define F32X4(x, y, z, w) ((float4)(x, y, z, w))
#define CAST(type, x) ((type)(x))
#define STRUCT(name, fields) typedef struct { fields } name;

#define PARAMETERS(fields) typedef struct { fields } Parameters;
#define READ(type) __global const type *
#define WRITE(type) __global type *
#define IMAGE(type) __read_only image1d_buffer_t
#define LOAD_TEXEL read_imagef
#define LOAD_HALF_TEXEL read_imageh
#define DECLARE_BUFFERS
#define BUFFER_PARAMETER(slot, access, type, name) , access(type) name
#define BUFFER_ARGUMENT(slot, access, type, name) , name
#define CONTEXT const Parameters p BUFFERS(BUFFER_PARAMETER)
#define PASS p BUFFERS(BUFFER_ARGUMENT)

#define FUNCTION static inline __attribute__((always_inline))
#define ENTRY __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void kiln_main
#ifdef DRY_RUNS // the back end launches the kernel with nothing to do, so that PoCL generates its code
#define KERNEL ENTRY(CONTEXT, const int dry_run) { if (dry_run) return;
#else
#define KERNEL ENTRY(CONTEXT) {
#endif
#define SHARED(type, name, count) __local type name[count];
#define BEGIN
#define END }
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#define LOCAL_ID ((int)get_local_id(0))
/* A long launch runs in parts, each at an offset. */
#define GROUP_X ((int)(get_group_id(0) + get_global_offset(0) / GROUP_SIZE))
#define GROUP_Y ((int)get_global_id(1))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define ATOMIC_AND(word, bits) atomic_and(&(word), bits)
#define ATOMIC_OR(word, bits) atomic_or(&(word), bits)

#define f32_bits as_uint
#define f32_from_bits as_float
#define f64_from_words as_double
#define multiply_high(high, a, b) high = mul_hi(a, b);

#ifdef HAS_FP16 // some compilers define cl_khr_fp16 for a device that lacks it
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define f16x4 half4
#define f16x4_from_words as_half4
#define f16x4_from_f32x4 convert_half4
#define f32x4_from_f16x4 convert_float4
#define f16_to_f32(bits) convert_float(as_half((ushort)(bits)))
#define f32_to_f16(x) ((uint)as_ushort(convert_half_rte(x)))
#define unpack_f16x4(words) convert_float4(as_half4(words))
#define pack_f16x4(v) as_uint2(convert_half4_rte(v))
#else // vload_half and vstore_half need no extension, but may take a value through memory
FUNCTION float f16_to_f32(uint bits) {
    const ushort stored = (ushort)bits;
    return vload_half(0, (const half *)&stored);
}

FUNCTION uint f32_to_f16(float x) {
    ushort stored;
    vstore_half_rte(x, 0, (half *)&stored);
    return stored;
}

FUNCTION float4 unpack_f16x4(uint2 words) { return vloada_half4(0, (const half *)&words); }

FUNCTION uint2 pack_f16x4(float4 v) {
    uint2 words;
    vstorea_half4_rte(v, 0, (half *)&words);
    return words;
}
#endif

#define AS_WRITTEN // for ROUGH_DIVISION, which the back end defines

#define HAS_C_MATH // see common.kernel
