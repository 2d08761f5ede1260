#include "kernels/cpu/isa.h"

#include "base/math.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>

static const kiln_isa *const sets[] = {&kiln_isa_baseline, &kiln_isa_avx2, &kiln_isa_avx512};
#define SET_NAMES "baseline, avx2 or avx512"

static uint32_t best_supported(void) {
    /* Every processor with these two has F16C as well. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                   __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")
               ? 2
               : 1;
}

const kiln_isa *kiln_isa_for(const kiln_capabilities *device, int64_t count) {
    const kiln_isa *isa = kiln_isa_of(device);
    if (isa != &kiln_isa_avx512) return isa;
    /* Zen 4 works on half of a 512-bit vector at a time. */
    const double half_cost = __builtin_cpu_is("amdfam19h") ? 0.54 : 0.9;
    return (double)kiln_ceil_div(count, 8) * half_cost < (double)kiln_ceil_div(count, 16) ? &kiln_isa_avx2 : isa;
}

void kiln_processor_name(char *name, size_t size) {
    unsigned words[13] = {0};
    for (unsigned i = 0; i < 3; i++)
        __get_cpuid(0x80000002 + i, &words[4 * i], &words[4 * i + 1], &words[4 * i + 2], &words[4 * i + 3]);
    const char *text = (const char *)words;
    text += strspn(text, " ");
    int length = (int)strlen(text);
    while (length && text[length - 1] == ' ') length--;
    snprintf(name, size, "%.*s", length ? length : 3, length ? text : "CPU");
}
#else
static const kiln_isa *const sets[] = {&kiln_isa_baseline};
#define SET_NAMES "baseline"

static uint32_t best_supported(void) { return 0; }

const kiln_isa *kiln_isa_for(const kiln_capabilities *device, int64_t count) {
    (void)count;
    return kiln_isa_of(device);
}

void kiln_processor_name(char *name, size_t size) { snprintf(name, size, "CPU"); }
#endif

kiln_status kiln_isa_choose(uint32_t *architecture, kiln_error *err) {
    *architecture = best_supported();
    const char *cap = getenv("KILN_CPU_ISA");
    if (!cap || !*cap) return KILN_OK;
    for (uint32_t i = 0; i < KILN_COUNT(sets); i++) {
        if (strcmp(cap, sets[i]->name) != 0 && (i || strcmp(cap, "baseline") != 0)) continue;
        *architecture = (uint32_t)kiln_min(*architecture, i);
        return KILN_OK;
    }
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "KILN_CPU_ISA is \"%s\", but must be " SET_NAMES, cap);
}

const kiln_isa *kiln_isa_at(uint32_t architecture) { return sets[architecture]; }
