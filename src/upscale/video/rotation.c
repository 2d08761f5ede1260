/* A phone's video is stored on its side, with a matrix in its track's header. Before version 6, ffmpeg cannot give an
 * encoded stream one, so it is written into the finished file. */
#include "os/file.h"
#include "upscale/video/containers.h"

/* The contents of an MP4 box, as offsets in the file. */
typedef struct box {
    uint64_t begin, end;
} box;

/* The first box of a type within `parent`; an empty one if there is none. */
static box find_box(int file, box parent, const char *type) {
    uint8_t header[16];
    for (uint64_t at = parent.begin, size; at < parent.end && kiln_file_read_at(file, header, sizeof header, at) >= 8;
         at += size) {
        size = up_read_number(header, 4, true);
        const uint64_t header_size = size == 1 ? 16 : 8;
        if (size == 1) size = up_read_number(header + 8, 8, true);
        if (size < header_size || size > parent.end - at) break;
        if (!memcmp(header + 4, type, 4)) return (box){at + header_size, at + size};
    }
    return (box){0};
}

static box find_video_header(int file) {
    for (box rest = find_box(file, (box){0, INT64_MAX}, "moov"), track; (track = find_box(file, rest, "trak")).end;
         rest.begin = track.end) {
        const box handler = find_box(file, find_box(file, track, "mdia"), "hdlr");
        char kind[4] = {0};
        if (handler.end) kiln_file_read_at(file, kind, sizeof kind, handler.begin + 8);
        if (!memcmp(kind, "vide", 4)) return find_box(file, track, "tkhd");
    }
    return (box){0};
}

kiln_status up_set_rotation(FILE *file, const int32_t turn[2][2], kiln_error *err) {
    /* The header ends with a 3x3 matrix, the width and the height, in fixed point. */
    enum { MATRIX_BYTES = 36, ONE = 1 << 16 };
    uint8_t end[MATRIX_BYTES + 8];
    const int descriptor = kiln_stream_descriptor(file);
    const box header = find_video_header(descriptor);
    if (header.end - header.begin < sizeof end) return kiln_fail(err, KILN_IO_ERROR, "FFmpeg wrote no video track");
    if (kiln_file_read_at(descriptor, end, sizeof end, header.end - sizeof end) < 0) return kiln_system_error(err);
    for (size_t column = 0; column < 2; column++) {
        int64_t shift = 0; /* that brings the turned picture back to the origin */
        for (size_t row = 0; row < 2; row++) {
            up_put_number(end + 12 * row + 4 * column, 4, true, (uint32_t)turn[row][column]);
            shift -=
                kiln_min(turn[row][column], 0) * (int64_t)(up_read_number(end + MATRIX_BYTES + 4 * row, 4, true) / ONE);
        }
        up_put_number(end + 24 + 4 * column, 4, true, (uint64_t)shift);
    }
    return kiln_file_write_at(descriptor, end, sizeof end, header.end - sizeof end) ? KILN_OK : kiln_system_error(err);
}
