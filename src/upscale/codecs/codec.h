/* Decoders and encoders. A picture is decoded whole, and encoded as its rows arrive. */
#pragma once

#include "upscale/metadata/metadata.h"

/* The code points of ITU-T H.273, in the order of PNG's cICP chunk. */
typedef struct up_cicp {
    uint8_t primaries; /* 0 if there are none */
    uint8_t transfer, matrix, is_full_range;
} up_cicp;

enum { UP_PRIMARIES_SRGB = 1, UP_TRANSFER_SRGB = 13, UP_TRANSFER_PQ = 16, UP_TRANSFER_HLG = 18 };

/* A zeroed picture is empty. */
typedef struct up_picture {
    kiln_pixels pixels;
    bool is_cmyk;     /* four channels of ink, until it is converted */
    int orientation;  /* the format's own, as EXIF numbers it; with 0, the metadata's holds */
    uint8_t *profile; /* ICC */
    size_t profile_size;
    up_cicp cicp;
    double gamma;             /* PNG's oldest way to describe colours; 0 if not given */
    double chromaticities[8]; /* x and y of white, red, green and blue; 0 if not given */
    up_metadata metadata;
    const char *warning; /* a constant that says what the decoder left out; or NULL */
} up_picture;

/* What is to be decoded. */
typedef struct up_source {
    const uint8_t *bytes;
    size_t size;
    int threads;
    bool wants_no_pixels; /* for an animation, whose frames are decoded elsewhere */
    /* Told the size as it is stored before any pixel is decoded, so that it can refuse it. May be NULL. */
    kiln_status (*check_size)(void *user, int64_t width, int64_t height, kiln_error *err);
    void *user;
} up_source;

typedef struct up_animation {
    size_t frames; /* 0 or 1 for a still picture */
    int plays;     /* 0: for ever */
    int last_ms;   /* how long the last frame stays; 0 if that is not known */
    bool is_truncated;
} up_animation;

typedef struct up_encoder {
    FILE *file;
    const up_picture *source;      /* for its colours and metadata */
    kiln_pixels shape;             /* of the whole output; has no data */
    const up_animation *animation; /* NULL for a still picture */
    int compression, threads;
    bool keeps_hidden_colours; /* under transparent pixels, even if others would compress better */
    const char *stamp;         /* goes at the end of the file, so that one that has it is whole; its length is even */
    void *state;               /* zeroed at first */
} up_encoder;

typedef struct up_codec {
    /* The caller frees the picture, even on failure. */
    kiln_status (*decode)(const up_source *source, up_picture *picture, kiln_error *err);

    /* The rest is for formats that kiln writes. */
    int64_t largest;    /* width or height */
    int held_per_pixel; /* about how many bytes it holds for each 8-bit pixel of the output; 0 if it streams */
    bool has_alpha, has_gray, has_16_bits, has_gamma, has_cicp, has_resolution;
    size_t state_size;
    kiln_status (*begin)(up_encoder *e, kiln_error *err);
    kiln_status (*add_rows)(void *encoder, const kiln_pixels *rows, kiln_error *err);
    /* In place of `add_rows`, for an animation. NULL if the format has none. */
    kiln_status (*add_frame)(up_encoder *e, const kiln_pixels *frame, int64_t start_ms, int64_t end_ms,
                             kiln_error *err);
    kiln_status (*finish)(up_encoder *e, kiln_error *err);
    void (*release)(up_encoder *e); /* after `begin`, whatever happened */
} up_codec;

extern const up_codec up_png, up_jpeg, up_webp, up_tiff, up_heif, up_avif, up_jxl;
extern const up_codec up_bmp, up_gif, up_tga, up_dds, up_pnm, up_qoi;

/* ---- codec.c ---- */

void up_picture_free(up_picture *picture);
/* `e` has all but its state. up_encoder_close() follows, even after a failure. */
kiln_status up_encoder_open(up_encoder *e, const up_codec *codec, kiln_error *err);
void up_encoder_close(up_encoder *e, const up_codec *codec);

/* For codecs: */

/* Refuses a size that is past the limits, or that the source's `check_size` refuses. */
kiln_status up_check_size(const up_source *source, int64_t width, int64_t height, kiln_error *err);
/* Checks the size of `form`, and gives the picture pixels of that form. */
kiln_status up_picture_allocate(const up_source *source, up_picture *picture, kiln_pixels form, kiln_error *err);
kiln_status up_picture_set_profile(up_picture *picture, const void *profile, size_t size, kiln_error *err);
/* Plain sRGB and unspecified values count as none. */
void up_picture_set_cicp(up_picture *picture, int primaries, int transfer);
/* Divides the colours by alpha. */
void up_unpremultiply(const kiln_pixels *pixels);
kiln_status up_write(FILE *file, const void *bytes, size_t size, kiln_error *err);
/* The stamp as a "free" box, which ends an AVIF, JPEG XL or MP4 file. */
kiln_status up_write_stamp_box(FILE *file, const char *stamp, kiln_error *err);

/* ---- animation.c ---- */

/* Counts the frames of a GIF, PNG or WebP file without decoding them. Any other file has none. */
up_animation up_scan_animation(const uint8_t *bytes, size_t size);

/* ---- colour.c ---- */

/* Turns CMYK into RGB, and drops a profile that is not for the picture's kind of colours. */
kiln_status up_settle_colours(up_picture *picture, kiln_error *err);
/* Changes the description of colours to one that the format has. */
kiln_status up_suit_description(up_picture *picture, const up_codec *codec, kiln_error *err);
/* The same, and the depth and channels too. Alpha is left alone. */
kiln_status up_suit_colours(up_picture *picture, const up_codec *codec, kiln_error *err);
/* Fills the picture from floats with its channels, whose colours another profile describes. */
kiln_status up_convert_floats(const float *from, const void *profile, size_t profile_size, up_picture *picture,
                              kiln_error *err);

/* ---- png_decode.c ---- */

kiln_status up_png_decode(const up_source *source, up_picture *picture, kiln_error *err);
