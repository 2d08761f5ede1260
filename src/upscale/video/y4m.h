/* YUV4MPEG2's header and frame markers. */
#pragma once

#include "upscale/video/planes.h"

typedef struct up_y4m {
    up_frame_form form;
    int64_t aspect[2]; /* of a pixel; zeros if it is unknown */
    char rest[256];    /* the header's fields but for the size */
} up_y4m;

kiln_status up_y4m_read_header(FILE *file, up_y4m *y4m, kiln_error *err);
kiln_status up_y4m_write_header(FILE *file, const up_y4m *y4m, kiln_error *err);
/* Reads the line before a frame, if the stream has not ended. */
kiln_status up_y4m_read_marker(FILE *file, kiln_error *err);
#define UP_Y4M_MARKER "FRAME\n"
