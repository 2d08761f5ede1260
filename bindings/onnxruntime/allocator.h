/* OrtMemoryInfo and OrtAllocator. */
#pragma once

#include "api.h"

struct OrtMemoryInfo {
    char name[32];
    OrtAllocatorType allocator_type;
    OrtMemType type;
    OrtMemoryInfoDeviceType device_type;
    OrtDeviceMemoryType device_memory_type;
    int device_id;
    uint32_t vendor;
};

extern const OrtMemoryInfo ort_cpu_memory;

/* Fails for memory that the host cannot read. */
OrtStatus *ort_require_host_memory(const OrtMemoryInfo *memory);

OrtAllocator *ort_default_allocator(void);
/* The allocator itself if it is the caller's, else one that is equivalent and is never released. */
OrtAllocator *ort_lasting_allocator(OrtAllocator *allocator);
/* kiln's form of a caller's allocator. */
kiln_allocator ort_adapt_allocator(OrtAllocator *allocator);

/* A copy for the caller, who frees it with the allocator. */
OrtStatus *ort_give_text(OrtAllocator *allocator, const char *text, char **out);
