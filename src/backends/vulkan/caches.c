/* Vulkan does not report a GPU's caches, so the large ones are known by the chip's PCI ids. Where cards with one chip
 * differ, the size is that of the smallest of the usual ones. */
#include "backends/vulkan/caches.h"

#include "base/math.h"

#include <kiln/backend.h>

static const struct chip {
    uint16_t vendor, first_id, last_id, cache_mib;
} chips[] = {
    {KILN_VENDOR_NVIDIA, 0x2680, 0x26FF, 72}, /* AD102: GeForce RTX 4090 */
    {KILN_VENDOR_NVIDIA, 0x2700, 0x277F, 48}, /* AD103 */
    {KILN_VENDOR_NVIDIA, 0x2780, 0x27FF, 36}, /* AD104 */
    {KILN_VENDOR_NVIDIA, 0x2800, 0x287F, 32}, /* AD106 */
    {KILN_VENDOR_NVIDIA, 0x2880, 0x28FF, 24}, /* AD107 */
    {KILN_VENDOR_NVIDIA, 0x2B80, 0x2BFF, 96}, /* GB202: GeForce RTX 5090 */
    {KILN_VENDOR_NVIDIA, 0x2C00, 0x2C7F, 48}, /* GB203 */
    {KILN_VENDOR_NVIDIA, 0x2D00, 0x2D7F, 32}, /* GB206 */
    {KILN_VENDOR_NVIDIA, 0x2D80, 0x2DFF, 24}, /* GB207 */
    {KILN_VENDOR_NVIDIA, 0x2F00, 0x2F7F, 36}, /* GB205 */
    /* AMD's is the Infinity Cache. */
    {KILN_VENDOR_AMD, 0x73A0, 0x73BF, 128}, /* Navi 21: Radeon RX 6800 */
    {KILN_VENDOR_AMD, 0x73C0, 0x73DF, 80},  /* Navi 22 */
    {KILN_VENDOR_AMD, 0x73E0, 0x73FF, 32},  /* Navi 23 */
    {KILN_VENDOR_AMD, 0x7440, 0x745F, 64},  /* Navi 31: Radeon RX 7900 */
    {KILN_VENDOR_AMD, 0x7460, 0x747F, 48},  /* Navi 32 */
    {KILN_VENDOR_AMD, 0x7480, 0x749F, 32},  /* Navi 33 */
    {KILN_VENDOR_AMD, 0x7550, 0x755F, 48},  /* Navi 48: Radeon RX 9070 */
    {KILN_VENDOR_AMD, 0x7590, 0x759F, 32},  /* Navi 44 */
};

uint64_t vulkan_cache_bytes(uint32_t vendor, uint32_t id) {
    for (const struct chip *chip = chips; chip < chips + KILN_COUNT(chips); chip++)
        if (vendor == chip->vendor && id >= chip->first_id && id <= chip->last_id)
            return (uint64_t)chip->cache_mib << 20;
    return 0;
}
