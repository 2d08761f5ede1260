/* GPUs whose drivers cannot be opened without them, by their makers' figures and what Mesa's drivers report. */
#include "backends/vulkan/caches.h"
#include "base/math.h"
#include "compilers/dry_backend.h"

#include <kiln/backend_cuda.h>
#include <stdio.h>
#include <string.h>

extern const char cuda_prelude[], glsl_prelude[];

static const struct nvidia_card {
    const char *name, *product;
    uint32_t architecture, multiprocessors, shared_kib, threads, l2_mib;
} nvidia_cards[] = {
    {"sm_75", "GeForce RTX 2070", .architecture = 75, .multiprocessors = 36, .shared_kib = 64, .threads = 1024,
     .l2_mib = 4},
    {"sm_86", "GeForce RTX 3080", .architecture = 86, .multiprocessors = 68, .shared_kib = 100, .threads = 1536,
     .l2_mib = 5},
    {"sm_89", "GeForce RTX 4090", .architecture = 89, .multiprocessors = 128, .shared_kib = 100, .threads = 1536,
     .l2_mib = 72},
    {"sm_90", "H100 SXM", .architecture = 90, .multiprocessors = 132, .shared_kib = 228, .threads = 2048, .l2_mib = 50},
    {"sm_120", "GeForce RTX 5070", .architecture = 120, .multiprocessors = 48, .shared_kib = 100, .threads = 1536,
     .l2_mib = 48},
};

static const struct vulkan_card {
    const char *name, *product;
    uint32_t vendor, subgroup_size, max_group_size, binding_mib, matrix_side;
    uint32_t id, units; /* the chip's PCI id, and what a vendor's extension reports */
    bool discrete;
} vulkan_cards[] = {
    {"adreno740", "Adreno 740", KILN_VENDOR_QUALCOMM, .subgroup_size = 128, .max_group_size = 1024, .binding_mib = 128},
    {"g52", "Mali-G52", KILN_VENDOR_ARM, .subgroup_size = 8, .max_group_size = 384, .binding_mib = 1024},
    {"rtx3080", "GeForce RTX 3080", KILN_VENDOR_NVIDIA, .subgroup_size = 32, .max_group_size = 1024,
     .binding_mib = 4095, .matrix_side = 16, .discrete = true},
    {"rtx4060ti", "GeForce RTX 4060 Ti", KILN_VENDOR_NVIDIA, .subgroup_size = 32, .max_group_size = 1024,
     .binding_mib = 4095, .matrix_side = 16, .id = 0x2803, .units = 34, .discrete = true},
    {"rtx4090", "GeForce RTX 4090", KILN_VENDOR_NVIDIA, .subgroup_size = 32, .max_group_size = 1024,
     .binding_mib = 4095, .matrix_side = 16, .id = 0x2684, .units = 128, .discrete = true},
    {"rx7900", "Radeon RX 7900 XTX", KILN_VENDOR_AMD, .subgroup_size = 64, .max_group_size = 1024, .binding_mib = 4095,
     .matrix_side = 16, .id = 0x744C, .units = 96, .discrete = true},
    {"rx6800", "Radeon RX 6800", KILN_VENDOR_AMD, .subgroup_size = 64, .max_group_size = 1024, .binding_mib = 4095,
     .id = 0x73BF, .units = 60, .discrete = true},
};

static kiln_capabilities any_gpu(const char *product) {
    const uint64_t memory = (uint64_t)16 << 30;
    kiln_capabilities gpu = {.info = {.fast_fp16 = true, .memory_bytes = memory, .max_tensor_bytes = memory},
                             .features = KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 | KILN_FEATURE_F16_ARITHMETIC,
                             .max_bindings = KILN_MAX_BINDINGS,
                             .max_groups = {65535, 65535, 65535},
                             .binding_alignment = 128,
                             .max_buffer_bytes = memory};
    snprintf(gpu.info.name, sizeof gpu.info.name, "%s", product);
    return gpu;
}

static void describe_nvidia(const struct nvidia_card *card, kiln_capabilities *out) {
    *out = any_gpu(card->product);
    out->language = KILN_LANGUAGE_CUDA;
    out->prelude = cuda_prelude;
    out->features |= KILN_FEATURE_I64 | KILN_FEATURE_F64 | (card->architecture == 90 ? KILN_FEATURE_TENSOR_MAPS : 0);
    out->architecture = card->architecture;
    out->compute_units = card->multiprocessors;
    out->subgroup_size = 32;
    out->max_group_size = 1024;
    out->max_shared_bytes = 48 << 10;
    out->max_workspace_bytes = (card->shared_kib - (card->architecture >= 80)) << 10;
    out->max_groups[0] = INT32_MAX;
    out->discrete = true;
    out->vendor = KILN_VENDOR_NVIDIA;
    out->unit_registers = 65536;
    out->unit_shared_bytes = card->shared_kib << 10;
    out->unit_threads = card->threads;
    out->cache_bytes = card->l2_mib << 20;
}

static void describe_vulkan(const struct vulkan_card *card, kiln_capabilities *out) {
    static char prelude[16384];
    const int first_line = (int)strcspn(glsl_prelude, "\n");
    snprintf(prelude, sizeof prelude, "%.*s\n#define KEEPS_SPECIALS 1\n#define ROUNDS_TO_EVEN 1%s", first_line,
             glsl_prelude, glsl_prelude + first_line);
    *out = any_gpu(card->product);
    out->language = KILN_LANGUAGE_GLSL;
    out->prelude = prelude;
    out->info.max_tensor_bytes = (uint64_t)card->binding_mib << 20;
    out->subgroup_size = card->subgroup_size;
    out->max_group_size = card->max_group_size;
    out->max_shared_bytes = (card->vendor == KILN_VENDOR_AMD ? 64 : card->discrete ? 48 : 32) << 10;
    for (int i = 0; i < 3; i++) out->matrix_shape[i] = card->matrix_side;
    out->discrete = card->discrete;
    out->vendor = card->vendor;
    out->compute_units = card->units;
    out->cache_bytes = vulkan_cache_bytes(card->vendor, card->id);
}

bool test_find_card(const char *name, kiln_capabilities *out) {
    *out = (kiln_capabilities){0};
    for (size_t i = 0; i < KILN_COUNT(nvidia_cards); i++)
        if (!strcmp(name, nvidia_cards[i].name)) describe_nvidia(&nvidia_cards[i], out);
    for (size_t i = 0; i < KILN_COUNT(vulkan_cards); i++)
        if (!strcmp(name, vulkan_cards[i].name)) describe_vulkan(&vulkan_cards[i], out);
    return out->prelude != NULL;
}
