// kiln's portable dialect in plain C++, for groups of one thread. docs/internals/gpu-kernels.md says what each name means.
// clang-format off
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef int32_t i32;
typedef uint32_t u32;
typedef int64_t i64;
typedef uint64_t u64;
typedef float f32;
typedef double f64;
struct u32x2 { u32 x, y; };
struct f32x4 { f32 x, y, z, w; };
#define U32X2(...) (u32x2{__VA_ARGS__})
#define F32X4(...) (f32x4{__VA_ARGS__})
#define CAST(type, x) ((type)(x))
#define STRUCT(name, fields) struct name { fields };

// The back end calls kiln_main() once for each group.
#define PARAMETERS(fields) struct Parameters { fields };
#define READ const
#define WRITE
#define DECLARE_BUFFERS
#define AS_PARAMETER(slot, access, type, name) , access type *name
#define AS_ARGUMENT(slot, access, type, name) , name
#define AS_LOCAL(slot, access, type, name) access type *name = (type *)buffers[slot - 1];
#define CONTEXT const Parameters &p BUFFERS(AS_PARAMETER)
#define PASS p BUFFERS(AS_ARGUMENT)
#define FUNCTION static inline
#define KERNEL extern "C" void kiln_main(const Parameters &p, void *const *buffers, i32 GROUP_X, i32 GROUP_Y) {
#define SHARED(type, name, count) type name[count];
#define BEGIN BUFFERS(AS_LOCAL)
#define END }
#define UNROLL
#define LOCAL_ID 0
#define BARRIER()
#define ATOMIC_AND(word, bits) word &= bits
#define ATOMIC_OR(word, bits) word |= bits

#define BY_LANES(op) \
    FUNCTION f32x4 operator op(f32x4 a, f32x4 b) { return {a.x op b.x, a.y op b.y, a.z op b.z, a.w op b.w}; }
BY_LANES(+) BY_LANES(-) BY_LANES(*)
FUNCTION f32x4 operator*(f32 a, f32x4 b) { return f32x4{a, a, a, a} * b; }
FUNCTION void operator+=(f32x4 &a, f32x4 b) { a = a + b; }
template <class T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> T max(T a, T b) { return b > a || a != a ? b : a; }

template <class To, class From> To with_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
#define f32_bits with_bits<u32, f32>
#define f32_from_bits with_bits<f32, u32>
#define f64_from_words with_bits<f64, u32x2>
#define multiply_high(high, a, b) high = (u64)(a) * (b) >> 32;

FUNCTION f32 f16_to_f32(u32 bits) { return with_bits<_Float16>((u16)bits); }
FUNCTION u32 f32_to_f16(f32 x) { return with_bits<u16>((_Float16)x); }
#define unpack_f16x4(v) F32X4(f16_to_f32((v).x), f16_to_f32((v).x >> 16), f16_to_f32((v).y), f16_to_f32((v).y >> 16))
#define pack_f16x4(v) U32X2(f32_to_f16((v).x) | f32_to_f16((v).y) << 16, f32_to_f16((v).z) | f32_to_f16((v).w) << 16)

#define MATH(name) template <class... T> auto f_##name(T... x) { return name(x...); }
MATH(floor) MATH(ceil) MATH(rint) MATH(sqrt) MATH(exp) MATH(isnan) MATH(log) MATH(sin) MATH(cos) MATH(tan) MATH(asin)
MATH(acos) MATH(atan) MATH(tanh) MATH(erf) MATH(fmod) MATH(pow)
#define f_abs fabs
