#pragma once

#include <stdint.h>

/* Of the last cache before device memory, if the chip with these PCI ids is known to have a large one; else 0. */
uint64_t vulkan_cache_bytes(uint32_t vendor, uint32_t id);
