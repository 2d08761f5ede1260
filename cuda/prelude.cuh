// The portable dialect in CUDA C++, with no header: see docs/internals/gpu-kernels.md.
typedef unsigned char u8;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
struct alignas(8) u32x2 {
    u32 x, y;
};
struct alignas(16) f32x4 {
    f32 x, y, z, w;
};
// Eight halves: what one cp.async moves, and one row of an 8 x 8 matrix.
struct alignas(16) Chunk {
    u32 x, y, z, w;
};
#define ZERO_CHUNK Chunk{}
#define CAST(type, x) ((type)(x))
#define STRUCT(name, fields) struct name { fields };

#define PARAMETERS(fields) struct Parameters { fields };
#define READ const
#define WRITE
#define DECLARE_BUFFERS
// Never restrict: its loads take a path that is not coherent, and may be moved before follow_earlier_kernel().
#define BUFFER_PARAMETER(slot, access, type, name) , access type *name
#define BUFFER_ARGUMENT(slot, access, type, name) , name
#define CONTEXT const Parameters p BUFFERS(BUFFER_PARAMETER)
#define PASS p BUFFERS(BUFFER_ARGUMENT)

#define FUNCTION static __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(GROUP_SIZE) kiln_main(CONTEXT) {
#define SHARED(type, name, count) __shared__ type name[count];
#define BEGIN follow_earlier_kernel();
#define END }
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#define LOCAL_ID ((int)threadIdx.x)
#define GROUP_X ((int)blockIdx.x)
#define GROUP_Y ((int)blockIdx.y)
#define BARRIER() __syncthreads()
#define ATOMIC_AND(word, bits) atomicAnd(&(word), bits)
#define ATOMIC_OR(word, bits) atomicOr(&(word), bits)

FUNCTION u32x2 U32X2(u32 x, u32 y) { return {x, y}; }
FUNCTION f32x4 F32X4(f32 x, f32 y, f32 z, f32 w) { return {x, y, z, w}; }
FUNCTION f32x4 operator+(f32x4 a, f32x4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
FUNCTION f32x4 operator-(f32x4 a, f32x4 b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }
FUNCTION f32x4 operator*(f32x4 a, f32x4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
FUNCTION f32x4 operator*(f32 a, f32x4 b) { return {a * b.x, a * b.y, a * b.z, a * b.w}; }
FUNCTION void operator+=(f32x4 &a, f32x4 b) { a = a + b; }

#define f32_bits __float_as_uint
#define f32_from_bits __uint_as_float
FUNCTION f64 f64_from_words(u32x2 words) { return __hiloint2double((int)words.y, (int)words.x); }
#define multiply_high(high, a, b) high = __umulhi(a, b);

// The only PTX here. A build for another machine supplies these three itself.
#ifdef __CUDA_ARCH__
// From sm_90 on, a kernel starts while the one before it ends. This waits for that one, and lets the next start.
FUNCTION void follow_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

FUNCTION f32 f16_to_f32(u32 bits) {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((u16)bits));
    return x;
}

FUNCTION u32 f32_to_f16(f32 x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif

FUNCTION f32x4 unpack_f16x4(u32x2 words) {
    return {f16_to_f32(words.x), f16_to_f32(words.x >> 16), f16_to_f32(words.y), f16_to_f32(words.y >> 16)};
}

FUNCTION u32x2 pack_f16x4(f32x4 v) {
    return {f32_to_f16(v.x) | f32_to_f16(v.y) << 16, f32_to_f16(v.z) | f32_to_f16(v.w) << 16};
}

#define HAS_C_MATH // see common.kernel
