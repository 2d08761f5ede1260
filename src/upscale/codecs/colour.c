/* Samples are upscaled as they are and keep their profile. They are converted only where it cannot be kept. */
#include "upscale/codecs/codec.h"

#include <lcms2.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool has_profile_for(const up_picture *picture, const char *space) {
    enum { HEADER_BYTES = 128, SPACE_OFFSET = 16 };
    return picture->profile_size > HEADER_BYTES && !memcmp(picture->profile + SPACE_OFFSET, space, 4);
}

static cmsUInt32Number layout_of(const kiln_pixels *p, int space, int colours) {
    const int alpha = p->channels > colours;
    return COLORSPACE_SH(space) | CHANNELS_SH(colours) | EXTRA_SH(alpha) | BYTES_SH(up_sample_bytes(p));
}

/* False if the picture has no usable profile. */
static bool convert_by_profile(const up_picture *picture, const kiln_pixels *to) {
    const kiln_pixels *from = &picture->pixels;
    cmsHPROFILE own = picture->profile ? cmsOpenProfileFromMem(picture->profile, picture->profile_size) : NULL;
    cmsHPROFILE srgb = own ? cmsCreate_sRGBProfile() : NULL;
    const cmsUInt32Number layout = picture->is_cmyk ? layout_of(from, PT_CMYK, 4) : layout_of(from, PT_GRAY, 1);
    cmsHTRANSFORM transform =
        srgb ? cmsCreateTransform(own, layout, srgb, layout_of(to, PT_RGB, 3), INTENT_PERCEPTUAL, cmsFLAGS_COPY_ALPHA)
             : NULL;
    for (int64_t y = 0; transform && y < from->height; y++)
        cmsDoTransform(transform, up_row(from, y), up_row(to, y), (cmsUInt32Number)from->width);
    if (transform) cmsDeleteTransform(transform);
    if (srgb) cmsCloseProfile(srgb);
    if (own) cmsCloseProfile(own);
    return transform;
}

static void convert_plainly(const up_picture *picture, const kiln_pixels *to) {
    const kiln_pixels *from = &picture->pixels;
    const int64_t white = up_white(from);
    for (int64_t y = 0; y < from->height; y++) {
        for (int64_t i = 0; i < to->width * to->channels; i++) {
            const uint8_t *pixel = up_row(from, y) + i / to->channels * up_pixel_bytes(from);
            const int c = (int)(i % to->channels);
            const int from_gray = c == 3 ? 1 : 0; /* alpha, or the gray */
            int64_t value = up_get(pixel, picture->is_cmyk ? c : from_gray, from->type);
            if (picture->is_cmyk)
                value = ((white - value) * (white - up_get(pixel, 3, from->type)) + white / 2) / white;
            up_put(up_row(to, y), i, to->type, (int)value);
        }
    }
}

/* From CMYK or gray. */
static kiln_status convert_to_srgb(up_picture *picture, kiln_error *err) {
    kiln_pixels rgb = picture->pixels;
    rgb.channels = 3 + (rgb.channels == 2);
    KILN_TRY(up_allocate(&rgb, err));
    if (convert_by_profile(picture, &rgb))
        picture->cicp = (up_cicp){0};
    else
        convert_plainly(picture, &rgb);
    free(picture->pixels.data);
    picture->pixels = rgb;
    picture->is_cmyk = false;
    picture->gamma = picture->chromaticities[0] = 0;
    return up_picture_set_profile(picture, NULL, 0, err);
}

kiln_status up_settle_colours(up_picture *picture, kiln_error *err) {
    const char *space = up_colours(&picture->pixels) == 1 ? "GRAY" : "RGB ";
    if (!has_profile_for(picture, picture->is_cmyk ? "CMYK" : space))
        KILN_TRY(up_picture_set_profile(picture, NULL, 0, err));
    return picture->is_cmyk ? convert_to_srgb(picture, err) : KILN_OK;
}

kiln_status up_convert_floats(const float *from, const void *profile, size_t profile_size, up_picture *picture,
                              kiln_error *err) {
    const kiln_pixels *to = &picture->pixels, floats = {.channels = to->channels, .type = KILN_F32};
    const int colours = up_colours(to), space = colours == 1 ? PT_GRAY : PT_RGB;
    cmsHPROFILE given = cmsOpenProfileFromMem(profile, (cmsUInt32Number)profile_size);
    cmsHPROFILE own = cmsOpenProfileFromMem(picture->profile, (cmsUInt32Number)picture->profile_size);
    cmsHTRANSFORM transform = given && own ? cmsCreateTransform(given, layout_of(&floats, space, colours) | FLOAT_SH(1),
                                                                own, layout_of(to, space, colours),
                                                                INTENT_RELATIVE_COLORIMETRIC, cmsFLAGS_COPY_ALPHA)
                                           : NULL;
    for (int64_t y = 0; transform && y < to->height; y++)
        cmsDoTransform(transform, from + y * to->width * to->channels, up_row(to, y), (cmsUInt32Number)to->width);
    if (transform) cmsDeleteTransform(transform);
    if (own) cmsCloseProfile(own);
    if (given) cmsCloseProfile(given);
    return transform ? KILN_OK : kiln_fail(err, KILN_INVALID_FILE, "its colour profile cannot be used");
}

/* x and y of white, red, green and blue, by H.273's number for the primaries. */
static const double known_primaries[][8] = {
    [UP_PRIMARIES_SRGB] = {0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06},
    [4] = {0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08},        /* NTSC of 1953 */
    [5] = {0.3127, 0.329, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06},       /* BT.601, 625 lines */
    [6] = {0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07},    /* BT.601, 525 lines */
    [7] = {0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07},    /* SMPTE 240M */
    [9] = {0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046}, /* BT.2020 */
    [11] = {0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06},     /* DCI-P3 */
    [12] = {0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06},    /* Display P3 */
};

/* With a `power` of 0, the curve is sRGB's. */
static kiln_status make_profile(up_picture *picture, const double *xy, double power, kiln_error *err) {
    static const double srgb_curve[] = {2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045};
    cmsToneCurve *curve = power ? cmsBuildGamma(NULL, power) : cmsBuildParametricToneCurve(NULL, 4, srgb_curve);
    if (!curve) return kiln_out_of_memory(err);
    const cmsCIExyY white = {xy[0], xy[1], 1};
    const cmsCIExyYTRIPLE primaries = {{xy[2], xy[3], 1}, {xy[4], xy[5], 1}, {xy[6], xy[7], 1}};
    cmsHPROFILE profile = up_colours(&picture->pixels) == 1
                              ? cmsCreateGrayProfile(&white, curve)
                              : cmsCreateRGBProfile(&white, &primaries, (cmsToneCurve *[]){curve, curve, curve});
    cmsFreeToneCurve(curve);
    uint8_t bytes[4096];
    cmsUInt32Number size = sizeof bytes;
    const bool saved = profile && cmsSaveProfileToMem(profile, bytes, &size);
    if (profile) cmsCloseProfile(profile);
    if (!saved) return kiln_fail(err, KILN_INVALID_FILE, "its gamma and chromaticities describe no colours");
    enum { DATE_OFFSET = 24 };
    memcpy(bytes + DATE_OFFSET, (uint8_t[12]){7, 208, 0, 1, 0, 1}, 12); /* a fixed date, so that outputs repeat */
    return up_picture_set_profile(picture, bytes, size, err);
}

static kiln_status make_profile_from_gamma(up_picture *picture, kiln_error *err) {
    const double *srgb = known_primaries[UP_PRIMARIES_SRGB], usual_gamma = 1 / 2.2;
    const double *xy = picture->chromaticities[0] ? picture->chromaticities : srgb;
    const double gamma = picture->gamma ? picture->gamma : usual_gamma;
    bool is_srgb = fabs(gamma - usual_gamma) < 0.01;
    for (int i = 0; i < 8; i++) is_srgb &= fabs(xy[i] - srgb[i]) < 0.01;
    return is_srgb ? KILN_OK : make_profile(picture, xy, 1 / gamma, err);
}

/* Yields false if no profile of a curve and a matrix says the same. Viewers show video's SDR curves as sRGB's. */
static bool is_plain(up_cicp cicp, double *power) {
    static const double powers[] = {[4] = 2.2, [5] = 2.8, [8] = 1, [17] = 2.6};
    *power = cicp.transfer < KILN_COUNT(powers) ? powers[cicp.transfer] : 0;
    return cicp.is_full_range && cicp.transfer != UP_TRANSFER_PQ && cicp.transfer != UP_TRANSFER_HLG &&
           cicp.primaries < KILN_COUNT(known_primaries) && known_primaries[cicp.primaries][0];
}

kiln_status up_suit_description(up_picture *picture, const up_codec *codec, kiln_error *err) {
    const up_cicp cicp = picture->cicp;
    if (picture->profile) return KILN_OK;
    if (!cicp.primaries) return codec->has_gamma ? KILN_OK : make_profile_from_gamma(picture, err);
    double power;
    if (!is_plain(cicp, &power)) {
        if (codec->has_cicp) return KILN_OK;
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the output's format cannot describe the picture's colours, which are HDR "
                         "or unusual; use png, avif or jxl");
    }
    /* Where the code points are kept too, the profile serves programs that do not know them. */
    if (cicp.primaries == UP_PRIMARIES_SRGB && !power) return KILN_OK;
    return make_profile(picture, known_primaries[cicp.primaries], power, err);
}

static void narrow_to_8_bits(kiln_pixels *p) {
    for (int64_t y = 0; y < p->height; y++) {
        uint8_t *row = up_row(p, y);
        for (int64_t i = 0; i < p->width * p->channels; i++) row[i] = (uint8_t)((up_get(row, i, KILN_U16) + 128) / 257);
    }
    p->type = KILN_U8;
}

kiln_status up_suit_colours(up_picture *picture, const up_codec *codec, kiln_error *err) {
    KILN_TRY(up_suit_description(picture, codec, err));
    if (!codec->has_gray && up_colours(&picture->pixels) == 1) KILN_TRY(convert_to_srgb(picture, err));
    if (!codec->has_16_bits && picture->pixels.type == KILN_U16) narrow_to_8_bits(&picture->pixels);
    return KILN_OK;
}
