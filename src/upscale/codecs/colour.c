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
            int64_t value = up_get(pixel, picture->is_cmyk ? c : c == 3, from->type);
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
    if (!convert_by_profile(picture, &rgb)) convert_plainly(picture, &rgb);
    up_picture_free(picture);
    picture->pixels = rgb;
    return KILN_OK;
}

kiln_status up_settle_colours(up_picture *picture, kiln_error *err) {
    if (!has_profile_for(picture, picture->is_cmyk ? "CMYK" : up_colours(&picture->pixels) == 1 ? "GRAY" : "RGB "))
        KILN_TRY(up_picture_set_profile(picture, NULL, 0, err));
    return picture->is_cmyk ? convert_to_srgb(picture, err) : KILN_OK;
}

static kiln_status make_profile_from_gamma(up_picture *picture, kiln_error *err) {
    static const double srgb[] = {0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06}, usual_gamma = 1 / 2.2;
    const double *xy = picture->chromaticities[0] ? picture->chromaticities : srgb;
    const double gamma = picture->gamma ? picture->gamma : usual_gamma;
    bool is_srgb = fabs(gamma - usual_gamma) < 0.01;
    for (size_t i = 0; i < KILN_COUNT(srgb); i++) is_srgb &= fabs(xy[i] - srgb[i]) < 0.01;
    if (is_srgb) return KILN_OK;

    cmsToneCurve *curve = cmsBuildGamma(NULL, 1 / gamma);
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

static void narrow_to_8_bits(kiln_pixels *p) {
    for (int64_t y = 0; y < p->height; y++) {
        uint8_t *row = up_row(p, y);
        for (int64_t i = 0; i < p->width * p->channels; i++) row[i] = (uint8_t)((up_get(row, i, KILN_U16) + 128) / 257);
    }
    p->type = KILN_U8;
}

kiln_status up_suit_colours(up_picture *picture, const up_codec *codec, kiln_error *err) {
    if (!codec->has_gamma && !picture->profile) KILN_TRY(make_profile_from_gamma(picture, err));
    if (!codec->has_gray && up_colours(&picture->pixels) == 1) KILN_TRY(convert_to_srgb(picture, err));
    if (!codec->has_16_bits && picture->pixels.type == KILN_U16) narrow_to_8_bits(&picture->pixels);
    return KILN_OK;
}
