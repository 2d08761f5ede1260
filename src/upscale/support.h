/* Pixels, bytes and parallel loops, for the whole library. Front ends take "Error", "failed", "invalid", "tile size",
 * "read" and "write" for a failure, so log messages avoid those words. */
#pragma once

#include "base/math.h"
#include "base/memory.h"
#include "os/system.h"

#include <kiln/upscale.h>

/* ---- Pixels. Within the library, `row_bytes` is always set. ---- */

static inline int up_sample_bytes(const kiln_pixels *p) {
    if (p->type == KILN_U8) return 1;
    return p->type == KILN_U16 ? 2 : 4;
}

static inline int up_pixel_bytes(const kiln_pixels *p) { return p->channels * up_sample_bytes(p); }
static inline int up_white(const kiln_pixels *p) {
    return p->type == KILN_U8 ? UINT8_MAX : p->type == KILN_U16 ? UINT16_MAX : 1;
}
static inline bool up_has_alpha(const kiln_pixels *p) { return p->channels % 2 == 0; }
static inline int up_colours(const kiln_pixels *p) { return p->channels < 3 ? 1 : 3; }
static inline uint8_t *up_row(const kiln_pixels *p, int64_t y) { return (uint8_t *)p->data + y * p->row_bytes; }

/* As in JPEG and BT.601, on which luma models are trained. */
static inline float up_luma(const float *rgb) { return 0.299F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2]; }

/* Sample `index` of a row. */
static inline int up_get(const void *row, int64_t index, kiln_type type) {
    return type == KILN_U8 ? ((const uint8_t *)row)[index] : ((const uint16_t *)row)[index];
}

static inline void up_put(void *row, int64_t index, kiln_type type, int value) {
    if (type == KILN_U8)
        ((uint8_t *)row)[index] = (uint8_t)value;
    else
        ((uint16_t *)row)[index] = (uint16_t)value;
}

/* The same for floats too. `value` is within the type's range, and is rounded to fit it. */
static inline float up_sample(const void *row, int64_t index, kiln_type type) {
    return type == KILN_F32 ? ((const float *)row)[index] : (float)up_get(row, index, type);
}

static inline void up_set_sample(void *row, int64_t index, kiln_type type, float value) {
    if (type == KILN_F32)
        ((float *)row)[index] = value;
    else
        up_put(row, index, type, (int)(value + 0.5F));
}

/* A rectangle of `p`, in the same memory. */
kiln_pixels up_part(const kiln_pixels *p, int64_t x, int64_t y, int64_t width, int64_t height);
/* Gives `p` uninitialised memory for its size, which is released with free(p->data). */
kiln_status up_allocate(kiln_pixels *p, kiln_error *err);
/* Refuses work that needs more memory than the machine has, before the system would end the program for it. */
kiln_status up_check_memory(double bytes, kiln_error *err);
void up_copy(const kiln_pixels *from, const kiln_pixels *to);
/* Rows of floats hold the samples' own numbers. Storing them as integers rounds and clips them. */
void up_load_floats(const void *row, kiln_type type, int64_t count, float *to);
void up_store_floats(const float *from, int64_t count, kiln_type type, void *row);

/* ---- Files ---- */

/* An output ends with this and a hash of what it was made from. */
#define UP_STAMP_PREFIX "kiln upscale #"

#define UP_TEXT_OF(token) #token
#define UP_TEXT(macro) UP_TEXT_OF(macro)

/* Unsigned numbers of up to eight bytes. */
static inline uint64_t up_read_number(const uint8_t *from, size_t bytes, bool big_endian) {
    uint64_t number = 0;
    for (size_t i = 0; i < bytes; i++) number = number << 8 | from[big_endian ? i : bytes - 1 - i];
    return number;
}

static inline void up_put_number(uint8_t *to, size_t bytes, bool big_endian, uint64_t number) {
    for (size_t i = 0; i < bytes; i++, number >>= 8) to[big_endian ? bytes - 1 - i : i] = (uint8_t)number;
}

/* Whether `word` is, in either case, one of `words`, which have spaces between them. */
bool up_is_among(const char *word, const char *words);
const char *up_name_of(const char *path);
/* What follows the last dot of a file's name; else the empty string at its end. */
const char *up_ending_of(const char *path);

/* ---- Threads ---- */

/* Calls work(user, i) for each i below `count`, on up to `threads` threads, the caller's among them. */
void up_parallel(size_t count, int threads, void (*work)(void *user, size_t index), void *user);
