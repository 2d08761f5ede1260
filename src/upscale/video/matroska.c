#include "upscale/video/matroska.h"

/* An element is its ID, the size of its contents, and the contents. Sizes and numbers all take eight bytes here. */
enum {
    EBML = 0x1A45DFA3,
    DOCUMENT_TYPE = 0x4282,
    SEGMENT = 0x18538067,
    INFO = 0x1549A966,
    NANOSECONDS_IN_TICK = 0x2AD7B1,
    TRACKS = 0x1654AE6B,
    TRACK = 0xAE,
    TRACK_NUMBER = 0xD7,
    TRACK_TYPE = 0x83,
    CODEC = 0x86,
    DEFAULT_DURATION = 0x23E383,
    VIDEO = 0xE0,
    WIDTH = 0xB0,
    HEIGHT = 0xBA,
    PIXEL_FORMAT = 0x2EB524,
    CLUSTER = 0x1F43B675,
    TIME = 0xE7,
    BLOCK_GROUP = 0xA0,
    BLOCK = 0xA1,
    BLOCK_DURATION = 0x9B,
};

static const uint64_t SIZE_MARKER = (uint64_t)1 << 56;

static void put(up_matroska_head *h, size_t bytes, uint64_t number) {
    up_put_number(h->bytes + h->size, bytes, true, number);
    h->size += bytes;
}

/* Yields where its contents begin. Until it is ended, its size reads as "unknown". */
static size_t begin_element(up_matroska_head *h, uint32_t id) {
    put(h, 1 + (id > 0xFF) + (id > 0xFFFF) + (id > 0xFFFFFF), id);
    put(h, 8, 2 * SIZE_MARKER - 1);
    return h->size;
}

/* `following` bytes of its contents are not in the head. */
static void end_element(up_matroska_head *h, size_t contents, size_t following) {
    up_put_number(h->bytes + contents - 8, 8, true, SIZE_MARKER | (h->size - contents + following));
}

static void put_bytes(up_matroska_head *h, uint32_t id, const void *bytes, size_t size) {
    const size_t contents = begin_element(h, id);
    memcpy(h->bytes + contents, bytes, size);
    h->size += size;
    end_element(h, contents, 0);
}

static void put_number(up_matroska_head *h, uint32_t id, int64_t number) {
    const size_t contents = begin_element(h, id);
    put(h, 8, (uint64_t)number);
    end_element(h, contents, 0);
}

/* The four-character codes of FFmpeg's raw video. */
static void put_pixel_format(up_matroska_head *h, const up_frame_form *form) {
    static const char *const packed[2][2] = {{"RGB\x18", "RGBA"}, {"RGB\x30", "RBA\x40"}};
    static const char *const planar_8_bits[] = {"444P", "Y42B", "I420"};
    static const char subsampling_codes[] = {0, 10, 11};
    const int channels = form->frame.channels, subsampling = form->shift_x + form->shift_y;
    const char planar[] = {'Y', (char)('0' + channels), subsampling_codes[subsampling], (char)form->bits};
    const char *code = planar;
    if (form->bits == 8 && channels == 1) code = "Y800";
    if (form->bits == 8 && channels == 3) code = planar_8_bits[subsampling];
    if (!form->is_planar) code = packed[form->frame.type == KILN_U16][channels == 4];
    put_bytes(h, PIXEL_FORMAT, code, 4);
}

up_matroska_head up_matroska_begin(const up_frame_form *form, int64_t frame_time) {
    up_matroska_head h = {0};
    const size_t header = begin_element(&h, EBML);
    put_bytes(&h, DOCUMENT_TYPE, "matroska", strlen("matroska"));
    end_element(&h, header, 0);
    begin_element(&h, SEGMENT);
    const size_t info = begin_element(&h, INFO);
    put_number(&h, NANOSECONDS_IN_TICK, 1);
    end_element(&h, info, 0);
    const size_t tracks = begin_element(&h, TRACKS), track = begin_element(&h, TRACK);
    put_number(&h, TRACK_NUMBER, 1);
    put_number(&h, TRACK_TYPE, 1); /* video */
    put_bytes(&h, CODEC, "V_UNCOMPRESSED", strlen("V_UNCOMPRESSED"));
    put_number(&h, DEFAULT_DURATION, frame_time);
    const size_t video = begin_element(&h, VIDEO);
    put_number(&h, WIDTH, form->frame.width);
    put_number(&h, HEIGHT, form->frame.height);
    put_pixel_format(&h, form);
    end_element(&h, video, 0);
    end_element(&h, track, 0);
    end_element(&h, tracks, 0);
    return h;
}

up_matroska_head up_matroska_frame(size_t frame_bytes, up_interval shown) {
    up_matroska_head h = {0};
    const size_t cluster = begin_element(&h, CLUSTER);
    put_number(&h, TIME, kiln_max(shown.start + (int64_t)UP_MATROSKA_LEAD * UP_SECOND, 0));
    const size_t group = begin_element(&h, BLOCK_GROUP);
    put_number(&h, BLOCK_DURATION, kiln_max(shown.end - shown.start, 0));
    const size_t block = begin_element(&h, BLOCK);
    put(&h, 4, 0x81000000); /* track 1, at the cluster's time, with no flags */
    end_element(&h, block, frame_bytes);
    end_element(&h, group, frame_bytes);
    end_element(&h, cluster, frame_bytes);
    return h;
}
