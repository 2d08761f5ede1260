#include "base/math.h"
#include "kernels/cpu/dot_isa.h"
#include "kernels/cpu/half_isa.h"
#include "os/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What kiln_capabilities.architecture counts. */
typedef struct level {
    const char *name;
    const kiln_isa *floats;
    const kiln_dot_isa *quantized;
    const kiln_half_isa *half, *coarse_half;
} level;

#ifdef __x86_64__
#include <cpuid.h>

enum { BASELINE, AVX2, AVX2_VNNI, AVX512, AVX512_VNNI };
static const level levels[] = {
    {"baseline", &kiln_isa_baseline, &kiln_dot_isa_baseline},
    {"avx2", &kiln_isa_avx2, &kiln_dot_isa_avx2, &kiln_half_isa_avx2},
    {"avx2-vnni", &kiln_isa_avx2, &kiln_dot_isa_avx2_vnni, &kiln_half_isa_avx2_vnni},
    {"avx512", &kiln_isa_avx512, &kiln_dot_isa_avx512},
    {"avx512-vnni", &kiln_isa_avx512, &kiln_dot_isa_avx512_vnni, &kiln_half_isa_avx512_vnni},
};
#define LEVEL_NAMES "baseline, avx2, avx2-vnni, avx512 or avx512-vnni"

static bool has_avx_vnni(void) {
    unsigned eax = 0, unused;
    return __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) && eax & 1U << 4;
}

static bool is_supported(uint32_t architecture) {
    /* Every processor with these two has F16C as well. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return false;
    if (architecture < AVX512) return architecture == AVX2 || has_avx_vnni();
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           (architecture == AVX512 || __builtin_cpu_supports("avx512vnni"));
}

const kiln_isa *kiln_isa_for(const kiln_capabilities *device, int64_t count) {
    const kiln_isa *isa = kiln_isa_of(device);
    if (isa != &kiln_isa_avx512) return isa;
    /* Zen 4 works on half of a 512-bit vector at a time. */
    const double half_cost = __builtin_cpu_is("amdfam19h") ? 0.54 : 0.9;
    return (double)kiln_ceil_div(count, 8) * half_cost < (double)kiln_ceil_div(count, 16) ? &kiln_isa_avx2 : isa;
}

/* Of AMD's cores, Zen 5 is the first with this extension. */
kiln_adders kiln_idle_adders(void) {
    if (!__builtin_cpu_is("amd")) return KILN_ADDERS_NONE;
    return __builtin_cpu_supports("avx512vp2intersect") ? KILN_ADDERS_ALL : KILN_ADDERS_SOME;
}

void kiln_processor_name(char *name, size_t size) {
    unsigned words[13] = {0};
    for (unsigned i = 0; i < 3; i++)
        __cpuid(0x80000002 + i, words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
    const char *text = (const char *)words;
    text += strspn(text, " ");
    int length = (int)strlen(text);
    while (length && text[length - 1] == ' ') length--;
    snprintf(name, size, "%.*s", length ? length : 3, length ? text : "CPU");
}
#else
#ifdef __aarch64__
/* Bits of Linux's AT_HWCAP and, above them, of AT_HWCAP2. */
#define HAS_FP16 (UINT64_C(1) << 10)
#define HAS_DOT_PRODUCT (UINT64_C(1) << 20)
#define HAS_I8MM_AND_BF16 (UINT64_C(3) << 45)

static const level levels[] = {
    {"neon", &kiln_isa_baseline, &kiln_dot_isa_baseline},
    {"neon-dot", &kiln_isa_baseline, &kiln_dot_isa_neon_dot},
    {"neon-fp16", &kiln_isa_baseline, &kiln_dot_isa_neon_dot, &kiln_half_isa_neon_fp16},
    {"neon-mmla", &kiln_isa_baseline, &kiln_dot_isa_neon_i8mm, &kiln_half_isa_neon_fp16, &kiln_half_isa_neon_bf16},
};
#define LEVEL_NAMES "baseline, neon-dot, neon-fp16 or neon-mmla"

static bool is_supported(uint32_t architecture) {
    const level *own = &levels[architecture];
    const uint64_t needed = HAS_DOT_PRODUCT | (own->half ? HAS_FP16 : 0) | (own->coarse_half ? HAS_I8MM_AND_BF16 : 0);
    return (kiln_hardware_capabilities() & needed) == needed;
}
#else
static const level levels[] = {{"baseline", &kiln_isa_baseline, &kiln_dot_isa_baseline}};
#define LEVEL_NAMES "baseline"

static bool is_supported(uint32_t architecture) { return !architecture; }
#endif

const kiln_isa *kiln_isa_for(const kiln_capabilities *device, int64_t count) {
    (void)count;
    return kiln_isa_of(device);
}

kiln_adders kiln_idle_adders(void) { return KILN_ADDERS_NONE; }

void kiln_processor_name(char *name, size_t size) { snprintf(name, size, "CPU"); }
#endif

kiln_status kiln_isa_choose(uint32_t *architecture, kiln_error *err) {
    const char *cap = getenv("KILN_CPU_ISA");
    *architecture = KILN_COUNT(levels) - 1;
    if (cap && *cap) {
        while (*architecture && strcmp(cap, levels[*architecture].name) != 0) --*architecture;
        if (strcmp(cap, levels[*architecture].name) != 0 && strcmp(cap, "baseline") != 0)
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "KILN_CPU_ISA is \"%s\", but must be " LEVEL_NAMES, cap);
    }
    while (*architecture && !is_supported(*architecture)) --*architecture;
    return KILN_OK;
}

const char *kiln_isa_name(uint32_t architecture) { return levels[architecture].name; }
const kiln_isa *kiln_isa_at(uint32_t architecture) { return levels[architecture].floats; }
const kiln_dot_isa *kiln_dot_isa_at(uint32_t architecture) { return levels[architecture].quantized; }

const kiln_half_isa *kiln_half_isa_for(kiln_multiplication allowed, uint32_t architecture, bool coarse) {
    const level *own = &levels[architecture];
#ifndef __aarch64__
    if (allowed == KILN_MULTIPLY_F16) return NULL;
#endif
    if (allowed == KILN_MULTIPLY_16_BIT && coarse && own->coarse_half) return own->coarse_half;
    return allowed == KILN_MULTIPLY_F32 ? NULL : own->half;
}
