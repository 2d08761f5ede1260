#include "allocator.h"

#include <stdio.h>

enum { NVIDIA = 0x10DE };

const OrtMemoryInfo ort_cpu_memory = {.name = "Cpu"};

/* ---- Memory info ---- */

static OrtStatus *create_memory_info(const char *name, OrtMemoryInfo fields, OrtMemoryInfo **out) {
    if (!name || strlen(name) >= sizeof fields.name)
        return ort_invalid("a kind of memory needs a name of under %zu bytes", sizeof fields.name);
    if (!(*out = malloc(sizeof **out))) return ort_out_of_memory();
    snprintf(fields.name, sizeof fields.name, "%s", name);
    **out = fields;
    return NULL;
}

OrtStatus *ort_CreateMemoryInfo(const char *name, OrtAllocatorType allocator_type, int id, OrtMemType type,
                                OrtMemoryInfo **out) {
    OrtMemoryInfo fields = {.allocator_type = allocator_type, .type = type, .device_id = id};
    if (name && strcmp(name, ort_cpu_memory.name) != 0) {
        const bool pinned = !strcmp(name, "CudaPinned");
        if (!pinned && strcmp(name, "Cuda") != 0)
            return ort_invalid("kiln knows the memory \"Cpu\", \"Cuda\" and \"CudaPinned\", but not \"%s\"", name);
        fields.vendor = NVIDIA;
        fields.device_type = OrtMemoryInfoDeviceType_GPU;
        if (pinned) fields.device_memory_type = OrtDeviceMemoryType_HOST_ACCESSIBLE;
    }
    return create_memory_info(name, fields, out);
}

OrtStatus *ort_CreateCpuMemoryInfo(OrtAllocatorType allocator_type, OrtMemType type, OrtMemoryInfo **out) {
    return ort_CreateMemoryInfo(ort_cpu_memory.name, allocator_type, 0, type, out);
}

OrtStatus *ort_CreateMemoryInfo_V2(const char *name, OrtMemoryInfoDeviceType device_type, uint32_t vendor, int32_t id,
                                   OrtDeviceMemoryType memory_type, size_t alignment, OrtAllocatorType allocator_type,
                                   OrtMemoryInfo **out) {
    if (alignment > KILN_ALIGNMENT)
        return ort_fail(ORT_NOT_IMPLEMENTED, "kiln aligns memory to %d bytes, not %zu", KILN_ALIGNMENT, alignment);
    const OrtMemoryInfo fields = {.allocator_type = allocator_type,
                                  .device_type = device_type,
                                  .device_memory_type = memory_type,
                                  .device_id = id,
                                  .vendor = vendor};
    return create_memory_info(name, fields, out);
}

void ort_ReleaseMemoryInfo(OrtMemoryInfo *memory) { free(memory); }

OrtStatus *ort_CompareMemoryInfo(const OrtMemoryInfo *a, const OrtMemoryInfo *b, int *out) {
    const bool equal = a->allocator_type == b->allocator_type && a->type == b->type &&
                       a->device_type == b->device_type && a->device_memory_type == b->device_memory_type &&
                       a->device_id == b->device_id && a->vendor == b->vendor;
    *out = equal ? 0 : -1;
    return NULL;
}

OrtStatus *ort_MemoryInfoGetName(const OrtMemoryInfo *memory, const char **out) {
    *out = memory->name;
    return NULL;
}

OrtStatus *ort_MemoryInfoGetId(const OrtMemoryInfo *memory, int *out) {
    *out = memory->device_id;
    return NULL;
}

OrtStatus *ort_MemoryInfoGetMemType(const OrtMemoryInfo *memory, OrtMemType *out) {
    *out = memory->type;
    return NULL;
}

OrtStatus *ort_MemoryInfoGetType(const OrtMemoryInfo *memory, OrtAllocatorType *out) {
    *out = memory->allocator_type;
    return NULL;
}

void ort_MemoryInfoGetDeviceType(const OrtMemoryInfo *memory, OrtMemoryInfoDeviceType *out) {
    *out = memory->device_type;
}

OrtDeviceMemoryType ort_MemoryInfoGetDeviceMemType(const OrtMemoryInfo *memory) { return memory->device_memory_type; }
uint32_t ort_MemoryInfoGetVendorId(const OrtMemoryInfo *memory) { return memory->vendor; }

OrtStatus *ort_require_host_memory(const OrtMemoryInfo *memory) {
    if (!memory) return ort_invalid("the memory info is NULL");
    if (memory->device_type == OrtMemoryInfoDeviceType_CPU ||
        memory->device_memory_type == OrtDeviceMemoryType_HOST_ACCESSIBLE)
        return NULL;
    return ort_fail(ORT_NOT_IMPLEMENTED, "kiln's ONNX Runtime library has no tensors in \"%s\" memory; use \"Cpu\"",
                    memory->name);
}

/* ---- Allocators ---- */

typedef struct host_allocator {
    OrtAllocator functions;
    OrtMemoryInfo memory;
} host_allocator;

static void *allocate(OrtAllocator *self, size_t bytes) {
    (void)self;
    return kiln_allocate_aligned(bytes);
}

static void release(OrtAllocator *self, void *block) {
    (void)self;
    kiln_free_aligned(block);
}

static const OrtMemoryInfo *describe(const OrtAllocator *self) { return &((const host_allocator *)self)->memory; }

static host_allocator default_allocator = {{ORT_NEWEST_VERSION, allocate, release, describe, allocate},
                                           {.name = "Cpu"}};

OrtAllocator *ort_default_allocator(void) { return &default_allocator.functions; }

OrtAllocator *ort_lasting_allocator(OrtAllocator *allocator) {
    return allocator->Free == release ? ort_default_allocator() : allocator;
}

OrtStatus *ort_GetAllocatorWithDefaultOptions(OrtAllocator **out) {
    *out = ort_default_allocator();
    return NULL;
}

OrtStatus *ort_CreateAllocator(const OrtSession *session, const OrtMemoryInfo *memory, OrtAllocator **out) {
    (void)session;
    ORT_TRY(ort_require_host_memory(memory));
    host_allocator *allocator = malloc(sizeof *allocator);
    if (!allocator) return ort_out_of_memory();
    *allocator = (host_allocator){default_allocator.functions, *memory};
    *out = &allocator->functions;
    return NULL;
}

void ort_ReleaseAllocator(OrtAllocator *allocator) {
    if (allocator && allocator->Free == release && allocator != ort_default_allocator()) free(allocator);
}

OrtStatus *ort_AllocatorAlloc(OrtAllocator *allocator, size_t bytes, void **out) {
    *out = allocator->Alloc(allocator, bytes);
    return ort_check_allocated(*out || !bytes);
}

OrtStatus *ort_AllocatorFree(OrtAllocator *allocator, void *block) {
    allocator->Free(allocator, block);
    return NULL;
}

OrtStatus *ort_AllocatorGetInfo(const OrtAllocator *allocator, const OrtMemoryInfo **out) {
    *out = allocator->Info(allocator);
    return NULL;
}

OrtStatus *ort_give_text(OrtAllocator *allocator, const char *text, char **out) {
    const size_t size = strlen(text) + 1;
    if (!(*out = allocator->Alloc(allocator, size))) return ort_out_of_memory();
    memcpy(*out, text, size);
    return NULL;
}

/* OrtAllocator promises no alignment, so blocks are padded, and the address to free is kept just before each. */
static void *allocate_padded(void *user, size_t bytes, size_t alignment) {
    OrtAllocator *allocator = user;
    char *block = allocator->Alloc(allocator, bytes + alignment + sizeof block);
    if (!block) return NULL;
    char *start = block + sizeof block;
    start += -(uintptr_t)start % alignment;
    memcpy(start - sizeof block, &block, sizeof block);
    return start;
}

static void release_padded(void *user, void *start) {
    OrtAllocator *allocator = user;
    void *block;
    memcpy(&block, (char *)start - sizeof block, sizeof block);
    allocator->Free(allocator, block);
}

kiln_allocator ort_adapt_allocator(OrtAllocator *allocator) {
    return (kiln_allocator){.allocate = allocate_padded, .release = release_padded, .user = allocator};
}

/* ---- Objects that only tune ONNX Runtime's use of memory, and so hold nothing ---- */

static char placeholder;

OrtStatus *ort_CreateArenaCfg(size_t limit, int strategy, int first_bytes, int dead_bytes, OrtArenaCfg **out) {
    (void)limit;
    (void)strategy;
    (void)first_bytes;
    (void)dead_bytes;
    *out = (OrtArenaCfg *)&placeholder;
    return NULL;
}

OrtStatus *ort_CreateArenaCfgV2(const char *const *keys, const size_t *values, size_t count, OrtArenaCfg **out) {
    (void)keys;
    (void)values;
    (void)count;
    *out = (OrtArenaCfg *)&placeholder;
    return NULL;
}

OrtStatus *ort_CreatePrepackedWeightsContainer(OrtPrepackedWeightsContainer **out) {
    *out = (OrtPrepackedWeightsContainer *)&placeholder;
    return NULL;
}
