/* To add a format: write its up_codec, and give it a row in `formats` and one in `signatures`. */
#include "upscale/codecs/formats.h"

#include "upscale/orient.h"

#include <stdlib.h>

/* The build defines each UP_WITH_ macro as 1, or as 0 if it lacks the library. */
#define CODEC_0(codec) NULL
#define CODEC_1(codec) &(codec)
#define JOIN(a, b) a##b
#define IF_BUILT(condition, codec) JOIN(CODEC_, condition)(codec)

static const up_format formats[] = {
    {"PNG", "png apng", &up_png},
    {"JPEG", "jpg jpeg jfif jpe mpo", &up_jpeg},
    {"WebP", "webp", IF_BUILT(UP_WITH_WEBP, up_webp), "libwebp"},
    {"TIFF", "tiff tif", IF_BUILT(UP_WITH_TIFF, up_tiff), "libtiff"},
    {"HEIC", "heic heif hif heics heifs", IF_BUILT(UP_WITH_HEIF, up_heif), "libheif"},
    {"AVIF", "avif avifs", IF_BUILT(UP_WITH_HEIF, up_avif), "libheif"},
    {"JPEG XL", "jxl", IF_BUILT(UP_WITH_JXL, up_jxl), "libjxl"},
    {"BMP", "bmp dib", IF_BUILT(UP_WITH_AVCODEC, up_bmp), "libavcodec"},
    {"GIF", "gif", IF_BUILT(UP_WITH_AVCODEC, up_gif), "libavcodec"},
    {"TGA", "tga targa icb vda", IF_BUILT(UP_WITH_AVCODEC, up_tga), "libavcodec"},
    {"DDS", "dds", IF_BUILT(UP_WITH_AVCODEC, up_dds), "libavcodec"},
    {"PNM", "pnm ppm pgm pbm pam", IF_BUILT(UP_WITH_AVCODEC, up_pnm), "libavcodec"},
    {"QOI", "qoi", IF_BUILT(UP_WITH_AVCODEC, up_qoi), "libavcodec"},
    {"camera raw",
     "dng 3fr arw cr2 cr3 crw dcr erf fff gpr iiq k25 kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 "
     "srf srw x3f"},
    {"JPEG 2000", "jp2 j2k j2c jpc jpf jpx jpm jph jhc"},
    {"JPEG XR", "jxr wdp hdp"},
    {"Photoshop", "psd psb"},
    {"OpenEXR", "exr"},
    {"Radiance HDR", "hdr rgbe"},
    {"PFM", "pfm phm"},
    {"icon", "ico cur icns ani"},
    {"vector graphics", "svg svgz eps emf wmf"},
    {"GPU texture", "ktx ktx2 pvr astc basis vtf blp"},
    {"image editor", "xcf kra ora pspimage afphoto aseprite pdn"},
    {"this kind of", "pcx dcx sgi rgb rgba bw ras sun xbm xpm xwd dpx cin fits fts dcm dicom im msp wbmp pict pct pic "
                     "pcd iff ilbm lbm mng jng bpg flif jls jxs jbg jbig jb2 wp2 miff djvu"},
};

#define SIGNATURE(ending, offset, bytes)                                                                               \
    { ending, bytes, offset, sizeof(bytes) - 1 }

static const struct signature {
    const char *ending, *bytes;
    size_t offset, length;
} signatures[] = {
    SIGNATURE("png", 0, "\x89PNG"),
    SIGNATURE("jpg", 0, "\xff\xd8\xff"),
    SIGNATURE("webp", 8, "WEBP"),
    SIGNATURE("dng", 0, "II*\0\x10\0\0\0CR"),
    SIGNATURE("dng", 4, "ftypcrx "),
    SIGNATURE("dng", 0, "FUJIFILMCCD"),
    SIGNATURE("tiff", 0, "II*\0"),
    SIGNATURE("tiff", 0, "MM\0*"),
    SIGNATURE("tiff", 0, "II+\0"),
    SIGNATURE("tiff", 0, "MM\0+"),
    SIGNATURE("gif", 0, "GIF87a"),
    SIGNATURE("gif", 0, "GIF89a"),
    SIGNATURE("avif", 4, "ftypavi"),
    SIGNATURE("heic", 4, "ftyphe"),
    SIGNATURE("heic", 4, "ftypmif"),
    SIGNATURE("heic", 4, "ftypmsf1"),
    SIGNATURE("jxl", 4, "JXL \r"),
    SIGNATURE("jxl", 0, "\xff\x0a"),
    SIGNATURE("dds", 0, "DDS |\0"),
    SIGNATURE("qoi", 0, "qoif"),
    SIGNATURE("jp2", 4, "jP  \r"),
    SIGNATURE("jp2", 0, "\xff\x4f\xff\x51"),
    SIGNATURE("jxr", 0, "II\xbc"),
    SIGNATURE("psd", 0, "8BPS"),
    SIGNATURE("exr", 0, "\x76\x2f\x31\x01"),
    SIGNATURE("hdr", 0, "#?RADIANCE"),
    SIGNATURE("ktx", 0, "\xabKTX "),
    SIGNATURE("xcf", 0, "gimp xcf"),
    SIGNATURE("icns", 0, "icns\0"),
    SIGNATURE("dpx", 0, "SDPX"),
    SIGNATURE("dpx", 0, "XPDS"),
    SIGNATURE("fits", 0, "SIMPLE  ="),
    SIGNATURE("xpm", 0, "/* XPM */"),
};

const up_format *up_format_for(const char *ending) {
    for (const up_format *format = formats; format < formats + KILN_COUNT(formats); format++)
        if (up_is_among(ending, format->endings)) return format;
    return NULL;
}

static bool is_bmp(const uint8_t *bytes, size_t size) {
    enum { HEADER_SIZE_AT = 14, LARGEST_HEADER = 124 };
    return size >= 18 && !memcmp(bytes, "BM", 2) && up_read_number(bytes + HEADER_SIZE_AT, 4, false) <= LARGEST_HEADER;
}

/* "P6", and then a size or a comment: unlike a note that begins "P1 is ...". */
static bool is_pnm(const uint8_t *bytes, size_t size) {
    char text[UP_SIGNATURE_BYTES + 1] = {0};
    memcpy(text, bytes, size < UP_SIGNATURE_BYTES ? size : UP_SIGNATURE_BYTES);
    const char *rest = text + 2 + strspn(text + 2, " \t\r\n");
    if (text[0] != 'P' || text[1] < '1' || text[1] > '7' || rest == text + 2) return false;
    return *rest == '#' || strspn(rest, "0123456789 \t\r\n") >= 4 || !strncmp(rest, "WIDTH", 5);
}

const up_format *up_format_of(const uint8_t *bytes, size_t size, const char *ending) {
    const up_format *named = up_format_for(ending);
    for (const struct signature *s = signatures; s < signatures + KILN_COUNT(signatures); s++) {
        if (size < s->offset + s->length || memcmp(bytes + s->offset, s->bytes, s->length) != 0) continue;
        /* Most raw files are TIFF structures, whose first picture is only a preview. */
        return !strcmp(s->ending, "tiff") && named == up_format_for("dng") ? named : up_format_for(s->ending);
    }
    if (is_bmp(bytes, size)) return up_format_for("bmp");
    if (size && is_pnm(bytes, size)) return up_format_for("pnm");
    const bool has_signature = named && (named->codec || named->library) && named != up_format_for("tga");
    return has_signature ? NULL : named;
}

kiln_status up_refuse_format(const up_format *format, kiln_error *err) {
    if (format->library)
        return kiln_fail(err, KILN_UNAVAILABLE, "%s needs %s, and this kiln was built without it", format->name,
                         format->library);
    return kiln_fail(err, KILN_UNSUPPORTED, "kiln cannot decode %s files; convert it to PNG first", format->name);
}

static kiln_status stand_upright(up_picture *picture, kiln_error *err) {
    enum { X = UP_FLIP_X, Y = UP_FLIP_Y, T = UP_TRANSPOSE };
    static const int turns[] = {[2] = X, X | Y, Y, T, T | Y, T | X | Y, T | X};
    if (!picture->orientation) picture->orientation = up_metadata_orientation(&picture->metadata);
    if (picture->orientation < 2 || picture->orientation > 8) return KILN_OK;
    kiln_pixels room = picture->pixels;
    KILN_TRY(up_allocate(&room, err));
    room = up_copy_turned(&picture->pixels, turns[picture->orientation], room.data);
    free(picture->pixels.data);
    picture->pixels = room;
    return KILN_OK;
}

kiln_status up_decode(const up_format *format, const up_source *source, up_picture *picture, kiln_error *err) {
    const kiln_status status = format->codec->decode(source, picture, err);
    if (status == KILN_INVALID_FILE) return kiln_error_wrap(err, status, "the %s picture is damaged", format->name);
    if (status || source->wants_no_pixels) return status;
    KILN_TRY(up_settle_colours(picture, err));
    return stand_upright(picture, err);
}
