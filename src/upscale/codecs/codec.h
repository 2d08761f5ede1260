/* Picture formats. A picture is decoded whole, and encoded as its rows arrive. */
#pragma once

#include "upscale/support.h"

/* A zeroed picture is empty. */
typedef struct up_picture {
    kiln_pixels pixels;
    bool is_cmyk;     /* four channels of ink, until it is converted */
    int orientation;  /* as EXIF numbers it; 0 if there is none */
    uint8_t *profile; /* ICC */
    size_t profile_size;
    double gamma;             /* PNG's other way to describe colours; 0 if not given */
    double chromaticities[8]; /* x and y of white, red, green and blue; 0 if not given */
} up_picture;

typedef struct up_encoder {
    FILE *file;
    const up_picture *source; /* for its colours */
    kiln_pixels shape;        /* of the whole output; has no data */
    int compression, threads;
    const char *stamp; /* says what the output was made from; its length is even */
    void *state;       /* zeroed at first */
} up_encoder;

typedef struct up_codec {
    const char *name;
    const char *endings[4]; /* the first is the usual one */
    int64_t largest;        /* width or height */
    bool has_alpha, has_gray, has_16_bits, has_gamma;
    int bytes_after_stamp; /* it comes last, so that a file that has it is whole */
    size_t state_size;
    /* The caller frees the picture, even on failure. */
    kiln_status (*decode)(const uint8_t *bytes, size_t size, up_picture *picture, kiln_error *err);
    kiln_status (*begin)(up_encoder *e, kiln_error *err);
    kiln_status (*add_rows)(void *encoder, const kiln_pixels *rows, kiln_error *err);
    kiln_status (*finish)(up_encoder *e, kiln_error *err);
    void (*release)(up_encoder *e); /* after `begin`, whatever happened */
} up_codec;

extern const up_codec up_png, up_jpeg, up_webp, up_tiff;

/* ---- codec.c ---- */

enum { UP_SIGNATURE_BYTES = 16 };

/* The format that a file's first bytes show, even one that kiln cannot decode; NULL if it is no picture. */
const char *up_format_of(const uint8_t *bytes, size_t size);
/* By an ending without its dot, in either case; NULL if there is no such codec. */
const up_codec *up_codec_for(const char *ending);
/* Gives an upright picture in gray or RGB. The caller frees it, even on failure. */
kiln_status up_decode(const uint8_t *bytes, size_t size, up_picture *picture, kiln_error *err);
void up_picture_free(up_picture *picture);

/* For codecs: */
kiln_status up_picture_allocate(up_picture *picture, int64_t width, int64_t height, int channels, kiln_type type,
                                kiln_error *err);
kiln_status up_picture_set_profile(up_picture *picture, const void *profile, size_t size, kiln_error *err);
/* `bytes` is a TIFF structure, with or without "Exif\0\0" before it. */
kiln_status up_picture_read_exif(up_picture *picture, const uint8_t *bytes, size_t size, kiln_error *err);
kiln_status up_write(FILE *file, const void *bytes, size_t size, kiln_error *err);

/* ---- colour.c ---- */

/* Turns CMYK into RGB, and drops a profile that is not for the picture's kind of colours. */
kiln_status up_settle_colours(up_picture *picture, kiln_error *err);
/* Changes the depth, channels and description of colours to what the format can hold. Alpha is left alone. */
kiln_status up_suit_colours(up_picture *picture, const up_codec *codec, kiln_error *err);

/* ---- png_decode.c ---- */

kiln_status up_png_decode(const uint8_t *bytes, size_t size, up_picture *picture, kiln_error *err);
