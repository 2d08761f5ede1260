/* EXIF as a list of entries, which is read from and written as a TIFF structure. libexif cannot serve: it stops at
 * 64 KB, so it misses a TIFF file's own EXIF, and it moves maker notes, which breaks their offsets. */
#pragma once

#include "upscale/support.h"

typedef enum up_exif_directory {
    UP_EXIF_MAIN,
    UP_EXIF_PHOTO,
    UP_EXIF_GPS,
    UP_EXIF_INTEROPERABILITY,
    UP_EXIF_DIRECTORIES
} up_exif_directory;

enum { UP_EXIF_ASCII = 2 }; /* a type */

enum {
    UP_TAG_WIDTH = 0x100,
    UP_TAG_HEIGHT = 0x101,
    UP_TAG_ORIENTATION = 0x112,
    UP_TAG_X_RESOLUTION = 0x11A,
    UP_TAG_Y_RESOLUTION = 0x11B,
    UP_TAG_RESOLUTION_UNIT = 0x128,
    UP_TAG_SUBJECT_AREA = 0x9214,
    UP_TAG_MAKER_NOTE = 0x927C,
    UP_TAG_PHOTO_WIDTH = 0xA002,
    UP_TAG_PHOTO_HEIGHT = 0xA003,
    UP_TAG_SUBJECT_LOCATION = 0xA214,
};

typedef struct up_exif_entry {
    up_exif_directory directory;
    uint16_t tag, type;
    uint32_t count;
    const uint8_t *value; /* in the list's byte order, with a zero byte after it */
} up_exif_entry;

/* A zeroed list is empty. */
typedef struct up_exif {
    KILN_ARRAY_OF(up_exif_entry) entries;
    bool is_big_endian;
    uint64_t maker_note_at; /* its offset in the structure that was read */
    kiln_arena values;
} up_exif;

/* Takes what is sound, but not the thumbnail or the tags that describe how pixels are stored. "Exif\0\0" may come
 * first. A list that has entries stays as it is. Fails only for want of memory. */
kiln_status up_exif_read(up_exif *exif, const uint8_t *bytes, size_t size, kiln_error *err);
void up_exif_free(up_exif *exif);

/* The first number of a tag; 0 if it has none. */
double up_exif_number(const up_exif *exif, up_exif_directory directory, int tag);
void up_exif_remove(up_exif *exif, up_exif_directory directory, int tag);
/* Adds or replaces a tag, in the type that the standard gives it. False if memory ran out. */
bool up_exif_set(up_exif *exif, up_exif_directory directory, int tag, double number);

typedef struct up_exif_block {
    uint8_t *bytes; /* begins with a TIFF header; released with free() */
    size_t size;
    uint64_t offsets[UP_EXIF_DIRECTORIES]; /* 0 for an empty directory */
} up_exif_block;

/* Leaves out the largest values if it would pass `room` bytes. An empty list gives an empty block. */
kiln_status up_exif_write(const up_exif *exif, bool as_big_tiff, size_t room, up_exif_block *out, kiln_error *err);
