#version 450
// The portable dialect in GLSL for Vulkan: see docs/internals/gpu-kernels.md. An extension asks nothing of a device until it is used.
#extension GL_EXT_control_flow_attributes : enable
#extension GL_EXT_spirv_intrinsics : enable
#extension GL_EXT_shader_8bit_storage : enable
#extension GL_EXT_shader_16bit_storage : enable
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : enable
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : enable

// Unless it is told, a driver may assume that there is no NaN or infinity, and may round to f16 either way. The back end
// defines these two by what the device can promise.
#define FLOAT_MODE(capability, mode, width) \
    spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [capability], mode, width);
#if KEEPS_SPECIALS
FLOAT_MODE(4466, 4461, 32) // SignedZeroInfNanPreserve
#endif
#if ROUNDS_TO_EVEN
FLOAT_MODE(4467, 4462, 16) // RoundingModeRTE
#endif
#if ROUNDS_TO_EVEN == 2 // the device wants one mode for every width
FLOAT_MODE(4467, 4462, 32)
FLOAT_MODE(4467, 4462, 64)
#endif

#define u8 uint8_t
#define u16 uint16_t
#define i32 int
#define u32 uint
#define i64 int64_t
#define u64 uint64_t
#define f32 float
#define f64 double
#define u32x2 uvec2
#define f32x4 vec4
#define U32X2 uvec2
#define F32X4 vec4
#define Chunk uvec4 // eight halves
#define ZERO_CHUNK uvec4(0u)
#define CAST(type, x) type(x)
#define STRUCT(name, fields) struct name { fields };

#define PARAMETERS(fields) layout(std140, binding = 0) uniform Parameters { fields } p;
#define READ readonly
#define WRITE
#define DECLARE_BUFFER(slot, access, type, name) \
    layout(std430, binding = slot) access buffer name##_block { type name[]; };
#define DECLARE_BUFFERS BUFFERS(DECLARE_BUFFER)
// Parameters and buffers are global, so functions need not be handed them.
#define CONTEXT int no_context
#define PASS 0

#define FUNCTION
#define KERNEL layout(local_size_x = GROUP_SIZE) in;
#define SHARED(type, name, count) shared type name[count];
#define BEGIN void main() {
#define END }
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]

#define LOCAL_ID int(gl_LocalInvocationID.x)
#define GROUP_X int(gl_WorkGroupID.x)
#define GROUP_Y int(gl_WorkGroupID.y)
#define BARRIER() barrier()
#define ATOMIC_AND(word, bits) atomicAnd(word, bits)
#define ATOMIC_OR(word, bits) atomicOr(word, bits)

#define f32_bits floatBitsToUint
#define f32_from_bits uintBitsToFloat
#define f64_from_words packDouble2x32
#define multiply_high(high, a, b) { uint unused_low; umulExtended(a, b, high, unused_low); }

#if ROUNDS_TO_EVEN
#define PACK_PAIR(a, b) packFloat2x16(f16vec2(a, b))
#else
#define PACK_PAIR(a, b) packHalf2x16(vec2(round_to_f16(a), round_to_f16(b)))
#endif
#define f16_to_f32(bits) unpackHalf2x16(bits).x
#define f32_to_f16(x) PACK_PAIR(x, 0.0)
#define unpack_f16x4(words) vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y))
#define pack_f16x4(v) uvec2(PACK_PAIR(v.x, v.y), PACK_PAIR(v.z, v.w))

#define f16x4 f16vec4
#define f16x4_from_words(words) f16vec4(unpackFloat2x16(words.x), unpackFloat2x16(words.y))
#define f16x4_from_f32x4 f16vec4
#define f32x4_from_f16x4 vec4

// Under SignedZeroInfNanPreserve, Turnip fuses no product and sum unless it is asked to.
#define HAS_MULTIPLY_ADD
#define multiply_add4 fma
vec4 scale_add(float a, vec4 b, vec4 c) { return fma(vec4(a), b, c); }
f16vec4 scale_add(float16_t a, f16vec4 b, f16vec4 c) { return fma(f16vec4(a), b, c); }

#define ROUGH_DIVISION
#define AS_WRITTEN precise

#define f_abs abs
#define f_floor floor
#define f_ceil ceil
#define f_rint roundEven
#define f_sqrt sqrt
#define f_exp exp
// By its bits, which no driver may optimise away.
bool f_isnan(float a) { return (floatBitsToUint(a) & 0x7fffffffu) > 0x7f800000u; }
bool f_isnan(double a) { return isnan(a); }
// The other functions are in math.glsl.
