/* Pieces of one deflate stream that are compressed independently, and the checksums that go with them. */
#pragma once

#include "upscale/support.h"

static inline size_t up_deflate_bound(size_t size) { return size + size / 8 + 512; }

/* Compresses one byte or more to whole bytes, without ending the stream. `level` is zlib's, or 0 for the fastest.
 * Yields the size, or 0 if memory ran out. */
size_t up_deflate_piece(const uint8_t *bytes, size_t size, int level, uint8_t *out);

uint32_t up_crc32(uint32_t crc, const uint8_t *bytes, size_t size);
uint32_t up_adler32(const uint8_t *bytes, size_t size);
