/* What a file says about its picture, apart from its colours, in a form that no format owns. */
#pragma once

#include "upscale/metadata/exif.h"

/* One of PNG's text chunks. JPEG's comments have the key "Comment". */
typedef struct up_text {
    char *key, *text;
    char *language, *translated_key; /* NULL if the text is Latin-1, and not UTF-8 */
} up_text;

/* Zeroed metadata is empty. */
typedef struct up_metadata {
    up_exif exif;
    char *xmp;
    const uint8_t *iptc;
    size_t iptc_size;
    KILN_ARRAY_OF(up_text) texts;
    double resolution[2]; /* pixels in an inch, across and down; 0 if not given */
    bool is_ratio_only;   /* the resolution has no unit, and gives only the pixels' shape */
    kiln_arena arena;
} up_metadata;

#define UP_CENTIMETRES_IN_INCH 2.54

/* From whole pixels in a metre. 11811 gives 300, and not 299.9994. */
double up_per_inch(double per_metre);

void up_metadata_free(up_metadata *metadata);

/* These copy what they are given, and fail only for want of memory. */
kiln_status up_metadata_set_xmp(up_metadata *metadata, const void *packet, size_t size, kiln_error *err);
kiln_status up_metadata_set_iptc(up_metadata *metadata, const void *records, size_t size, kiln_error *err);
/* EXIF as HEIF and JPEG XL hold it, after four bytes that say where it begins. */
kiln_status up_read_exif_box(up_metadata *metadata, const uint8_t *bytes, size_t size, kiln_error *err);
/* Takes the IPTC records from Photoshop's resources, whose other parts include a thumbnail. */
kiln_status up_metadata_read_resources(up_metadata *metadata, const uint8_t *bytes, size_t size, kiln_error *err);
/* XMP, and ImageMagick's "Raw profile type" texts, go to their own fields. kiln's stamp is left out. */
kiln_status up_metadata_add_text(up_metadata *metadata, const up_text *text, kiln_error *err);

/* The IPTC records as a Photoshop resource, released with free(); NULL if memory ran out. */
uint8_t *up_metadata_make_resource(const up_metadata *metadata, size_t *size);

/* As EXIF numbers it; 0 if there is none. */
int up_metadata_orientation(const up_metadata *metadata);

typedef struct up_change {
    int64_t width, height;      /* of the result */
    bool is_transposed;         /* by standing it upright */
    double stretch;             /* how much more it was enlarged across than down */
    bool needs_exif_resolution; /* the result's format has no field of its own for that */
} up_change;

/* Makes the metadata true of the upright, enlarged picture. */
kiln_status up_metadata_update(up_metadata *metadata, const up_change *change, kiln_error *err);
