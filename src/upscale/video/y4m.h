/* YUV4MPEG2: its header, and its planar frames to and from RGB. */
#pragma once

#include "upscale/support.h"

typedef struct up_y4m {
    kiln_pixels frame;    /* the size, and the RGB or gray pixels that frames become; has no data */
    int bits;             /* of a sample in the stream */
    int shift_x, shift_y; /* by how much chroma is subsampled */
    bool is_left_sited;   /* chroma lies on the first of its two luma samples, and not between them */
    bool is_full_range;
    float red, blue; /* their weights in luma */
    char rest[256];  /* the header's fields but for the size */
} up_y4m;

kiln_status up_y4m_read_header(FILE *file, up_y4m *y4m, kiln_error *err);
kiln_status up_y4m_write_header(FILE *file, const up_y4m *y4m, kiln_error *err);
/* Reads the line before a frame, if the stream has not ended. */
kiln_status up_y4m_read_marker(FILE *file, kiln_error *err);
#define UP_Y4M_MARKER "FRAME\n"

size_t up_y4m_frame_bytes(const up_y4m *y4m);
/* `pixels` have the form of y4m->frame. */
kiln_status up_y4m_to_pixels(const up_y4m *y4m, const void *planes, const kiln_pixels *pixels, kiln_error *err);
kiln_status up_y4m_from_pixels(const up_y4m *y4m, const kiln_pixels *pixels, void *planes, kiln_error *err);
