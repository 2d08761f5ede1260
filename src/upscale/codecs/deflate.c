#include "upscale/codecs/deflate.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

static size_t deflate_with_zlib(const uint8_t *bytes, size_t size, int level, uint8_t *out) {
    enum { MEMORY_LEVEL = 8 };
    z_stream z = {.next_in = (uint8_t *)bytes, .avail_in = size, .next_out = out, .avail_out = up_deflate_bound(size)};
    if (deflateInit2(&z, level, Z_DEFLATED, -MAX_WBITS, MEMORY_LEVEL, Z_FILTERED) != Z_OK) return 0;
    const bool done = deflate(&z, Z_SYNC_FLUSH) == Z_OK && z.avail_out;
    deflateEnd(&z);
    return done ? z.total_out : 0;
}

#if UP_WITH_ISAL
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

size_t up_deflate_piece(const uint8_t *bytes, size_t size, int level, uint8_t *out) {
    if (level) return deflate_with_zlib(bytes, size, level, out);
    struct workspace {
        struct isal_zstream z;
        uint8_t tables[ISAL_DEF_LVL1_DEFAULT];
    } *w = calloc(1, sizeof *w);
    if (!w) return 0;
    /* With no history, ISA-L hashes its own address in place of the third byte, and its output then varies from run to
     * run. So the first byte goes into a stored block, and is the dictionary for the others. */
    const uint8_t stored[] = {0, 1, 0, 0xfe, 0xff, bytes[0]};
    memcpy(out, stored, sizeof stored);
    isal_deflate_init(&w->z);
    w->z.level = 1;
    w->z.level_buf = w->tables;
    w->z.level_buf_size = sizeof w->tables;
    w->z.flush = SYNC_FLUSH;
    w->z.next_in = (uint8_t *)bytes + 1;
    w->z.avail_in = size - 1;
    w->z.next_out = out + sizeof stored;
    w->z.avail_out = up_deflate_bound(size) - sizeof stored;
    const bool done = isal_deflate_set_dict(&w->z, (uint8_t *)bytes, 1) == COMP_OK && isal_deflate(&w->z) == COMP_OK &&
                      w->z.avail_out;
    const size_t written = done ? sizeof stored + w->z.total_out : 0;
    free(w);
    return written;
}

uint32_t up_crc32(uint32_t crc, const uint8_t *bytes, size_t size) { return crc32_gzip_refl(crc, bytes, size); }
uint32_t up_adler32(const uint8_t *bytes, size_t size) { return isal_adler32(1, bytes, size); }
#else
size_t up_deflate_piece(const uint8_t *bytes, size_t size, int level, uint8_t *out) {
    return deflate_with_zlib(bytes, size, level ? level : 1, out);
}

uint32_t up_crc32(uint32_t crc, const uint8_t *bytes, size_t size) { return crc32_z(crc, bytes, size); }
uint32_t up_adler32(const uint8_t *bytes, size_t size) { return adler32_z(1, bytes, size); }
#endif
