/* How a video's frames are stored, and planar YCbCr to and from RGB. */
#pragma once

#include "upscale/support.h"

typedef struct up_frame_form {
    kiln_pixels frame;    /* the size, and the RGB or gray pixels that frames become; has no data */
    bool is_planar;       /* otherwise a frame is just those pixels, and the rest does not apply */
    int bits;             /* of a stored sample */
    int shift_x, shift_y; /* by how much chroma is subsampled */
    /* Chroma lies on the first of its two luma samples, and not between them. */
    bool is_left_sited, is_top_sited;
    bool is_full_range;
    float red, blue; /* their weights in luma */
} up_frame_form;

size_t up_frame_bytes(const up_frame_form *form);
/* Whether players take a video of this size for BT.601 rather than BT.709, when it does not say. */
static inline bool up_is_standard_definition(const kiln_pixels *frame) {
    return frame->height <= 576 && frame->width < 1280;
}
/* Sets the weights by FFmpeg's name for a matrix. False if it is none of that kind. */
bool up_set_matrix(up_frame_form *form, const char *name);
/* Changes the pixels' aspect ratio so that frames of the size `to` are shown in the shape that `from` had. */
void up_keep_shape(const kiln_pixels *from, const kiln_pixels *to, int64_t aspect[2]);

/* `pixels` have the form of form->frame. */
kiln_status up_planes_to_pixels(const up_frame_form *form, const void *planes, const kiln_pixels *pixels,
                                kiln_error *err);

/* Fills a frame's planes from its rows of pixels, as they come. Release `sums` with free(). */
typedef struct up_plane_writer {
    const up_frame_form *form;
    void *planes;
    int64_t row; /* the next */
    int *sums;   /* of the rows that share chroma, with one more pixel at each end; then a filtered row */
} up_plane_writer;

kiln_status up_write_planes(up_plane_writer *writer, const kiln_pixels *rows, kiln_error *err);
