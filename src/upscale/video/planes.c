#include "upscale/video/planes.h"

#include <stdlib.h>

enum { ALPHA = 3 }; /* its plane, after those of Y, Cb and Cr */

bool up_set_matrix(up_frame_form *form, const char *name) {
    static const struct {
        const char *names;
        float red, blue;
    } matrices[] = {{"bt709", 0.2126F, 0.0722F},
                    {"smpte170m bt470bg", 0.299F, 0.114F},
                    {"bt2020nc", 0.2627F, 0.0593F},
                    {"smpte240m", 0.212F, 0.087F},
                    {"fcc", 0.3F, 0.11F}};
    for (size_t i = 0; i < KILN_COUNT(matrices); i++) {
        if (!up_is_among(name, matrices[i].names)) continue;
        form->red = matrices[i].red;
        form->blue = matrices[i].blue;
        return true;
    }
    return false;
}

static void reduce(int64_t ratio[2]) {
    int64_t divisor = ratio[0];
    for (int64_t rest = ratio[1]; rest;) {
        const int64_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    for (int i = 0; i < 2; i++) ratio[i] /= divisor;
    while (kiln_max(ratio[0], ratio[1]) > INT32_MAX)
        for (int i = 0; i < 2; i++) ratio[i] = (ratio[i] + 1) / 2;
}

void up_keep_shape(const kiln_pixels *from, const kiln_pixels *to, int64_t aspect[2]) {
    if (aspect[0] < 1 || aspect[1] < 1) return;
    aspect[0] *= from->width;
    aspect[1] *= from->height;
    reduce(aspect);
    aspect[0] *= to->height;
    aspect[1] *= to->width;
    reduce(aspect);
}

static kiln_pixels plane_of(const up_frame_form *y, const void *planes, int index) {
    const int64_t sample = up_sample_bytes(&y->frame);
    kiln_pixels plane = {.channels = 1, .type = y->frame.type};
    int64_t before = 0;
    for (int i = 0; i <= index; i++) {
        const bool is_chroma = i && i != ALPHA;
        before += plane.row_bytes * plane.height;
        plane.width = is_chroma ? (y->frame.width + y->shift_x) >> y->shift_x : y->frame.width;
        plane.height = is_chroma ? (y->frame.height + y->shift_y) >> y->shift_y : y->frame.height;
        plane.row_bytes = plane.width * sample;
    }
    if (planes && index < y->frame.channels) plane.data = (uint8_t *)planes + before;
    return plane;
}

size_t up_frame_bytes(const up_frame_form *y) {
    if (!y->is_planar) return (size_t)(y->frame.width * y->frame.height * up_pixel_bytes(&y->frame));
    size_t bytes = 0;
    for (int i = 0; i < y->frame.channels; i++) {
        const kiln_pixels plane = plane_of(y, NULL, i);
        bytes += (size_t)(plane.row_bytes * plane.height);
    }
    return bytes;
}

/* A sample is `zero + gain * value`, for values on the scale of the pixels. */
typedef struct coding {
    float zero, gain, top;
} coding;

static coding coding_of(const up_frame_form *y, int plane) {
    const float step = (float)(1 << (y->bits - 8)), top = 256 * step - 1, white = (float)up_white(&y->frame);
    if (plane && plane != ALPHA) return (coding){128 * step, (y->is_full_range ? top : 224 * step) / white, top};
    if (y->is_full_range || plane == ALPHA) return (coding){0, top / white, top};
    return (coding){16 * step, 219 * step / white, top};
}

/* How much of the nearest other chroma sample belongs at a luma position. */
static float share_of_neighbour(int shift, bool is_cosited, int64_t position) {
    if (!shift) return 0;
    return is_cosited ? 0.5F * (float)(position % 2) : 0.25F;
}

static void load_row(const kiln_pixels *plane, int64_t row, coding c, float *to) {
    up_load_floats(up_row(plane, row), plane->type, plane->width, to);
    for (int64_t x = 0; x < plane->width; x++) to[x] = (to[x] - c.zero) / c.gain;
}

/* A row of chroma at full size, interpolated linearly, and with 0 for gray. `scratch` holds two of the plane's rows. */
static void load_chroma(const up_frame_form *y, const kiln_pixels *plane, int64_t row, float *scratch, float *to) {
    const int64_t near = row >> y->shift_y, last = plane->width - 1;
    const int64_t far = y->shift_y ? kiln_min(kiln_max(near + (row % 2 ? 1 : -1), 0), plane->height - 1) : near;
    const float far_share = share_of_neighbour(y->shift_y, y->is_top_sited, row);
    load_row(plane, near, coding_of(y, 1), scratch);
    load_row(plane, far, coding_of(y, 1), scratch + plane->width);
    for (int64_t x = 0; x <= last; x++) scratch[x] += far_share * (scratch[plane->width + x] - scratch[x]);
    for (int64_t x = 0; x < y->frame.width; x++) {
        const int64_t own = x >> y->shift_x, other = kiln_min(kiln_max(own + (x % 2 ? 1 : -1), 0), last);
        const float share = share_of_neighbour(y->shift_x, y->is_left_sited, x);
        to[x] = scratch[own] + share * (scratch[other] - scratch[own]);
    }
}

kiln_status up_planes_to_pixels(const up_frame_form *y, const void *planes, const kiln_pixels *pixels,
                                kiln_error *err) {
    const int64_t width = pixels->width;
    float *luma = calloc((size_t)width, 8 * sizeof(float));
    if (!luma) return kiln_out_of_memory(err);
    float *blue = luma + width, *red = blue + width, *alpha = red + width, *rgb = alpha + width;
    const int channels = pixels->channels;
    const kiln_pixels plane[] = {plane_of(y, planes, 0), plane_of(y, planes, 1), plane_of(y, planes, 2),
                                 plane_of(y, planes, ALPHA)};
    for (int64_t row = 0; row < pixels->height; row++) {
        load_row(&plane[0], row, coding_of(y, 0), luma);
        if (pixels->channels > 1) {
            load_chroma(y, &plane[1], row, rgb, blue);
            load_chroma(y, &plane[2], row, rgb, red);
            for (int64_t x = 0; x < width; x++) {
                const float r = luma[x] + 2 * (1 - y->red) * red[x], b = luma[x] + 2 * (1 - y->blue) * blue[x];
                rgb[channels * x] = r;
                rgb[channels * x + 1] = (luma[x] - y->red * r - y->blue * b) / (1 - y->red - y->blue);
                rgb[channels * x + 2] = b;
            }
        }
        if (channels > ALPHA) {
            load_row(&plane[ALPHA], row, coding_of(y, ALPHA), alpha);
            for (int64_t x = 0; x < width; x++) rgb[channels * x + ALPHA] = alpha[x];
        }
        up_store_floats(pixels->channels > 1 ? rgb : luma, width * pixels->channels, pixels->type, up_row(pixels, row));
    }
    free(luma);
    return KILN_OK;
}

static void store_row(float *values, coding c, const kiln_pixels *plane, int64_t row) {
    for (int64_t x = 0; x < plane->width; x++) {
        const float sample = c.zero + c.gain * values[x];
        values[x] = sample < c.top ? sample : c.top;
    }
    up_store_floats(values, plane->width, plane->type, up_row(plane, row));
}

/* `sums` is a full-size row that `rows` were added to. It is cleared. */
static void store_chroma(const up_frame_form *y, float *sums, int64_t rows, float *scratch, const kiln_pixels *plane,
                         int64_t row) {
    for (int64_t x = 0; x < plane->width; x++) {
        const int64_t at = x << y->shift_x;
        const float own = sums[at], next = sums[kiln_min(at + y->shift_x, y->frame.width - 1)];
        scratch[x] =
            (y->is_left_sited ? (sums[kiln_max(at - 1, 0)] + 2 * own + next) / 4 : (own + next) / 2) / (float)rows;
    }
    store_row(scratch, coding_of(y, 1), plane, row);
    memset(sums, 0, (size_t)y->frame.width * sizeof *sums);
}

kiln_status up_planes_from_pixels(const up_frame_form *y, const kiln_pixels *pixels, void *planes, kiln_error *err) {
    const int64_t width = pixels->width;
    const bool colour = pixels->channels > 1;
    float *luma = calloc((size_t)width, 8 * sizeof(float));
    if (!luma) return kiln_out_of_memory(err);
    float *blue = luma + width, *red = blue + width, *alpha = red + width, *rgb = alpha + width;
    const float green = 1 - y->red - y->blue, to_blue = 0.5F / (1 - y->blue), to_red = 0.5F / (1 - y->red);
    const kiln_pixels first = plane_of(y, planes, 0), last = plane_of(y, planes, ALPHA);
    const int channels = pixels->channels;
    for (int64_t row = 0; row < pixels->height; row++) {
        up_load_floats(up_row(pixels, row), pixels->type, width * pixels->channels, colour ? rgb : luma);
        for (int64_t x = 0; colour && x < width; x++) {
            luma[x] = y->red * rgb[channels * x] + green * rgb[channels * x + 1] + y->blue * rgb[channels * x + 2];
            blue[x] += (rgb[channels * x + 2] - luma[x]) * to_blue;
            red[x] += (rgb[channels * x] - luma[x]) * to_red;
        }
        store_row(luma, coding_of(y, 0), &first, row);
        if (channels > ALPHA) {
            for (int64_t x = 0; x < width; x++) alpha[x] = rgb[channels * x + ALPHA];
            store_row(alpha, coding_of(y, ALPHA), &last, row);
        }
        const int64_t added = 1 + (row & y->shift_y);
        for (int i = 1; colour && i < 3 && (added > y->shift_y || row + 1 == pixels->height); i++) {
            const kiln_pixels plane = plane_of(y, planes, i);
            store_chroma(y, i == 1 ? blue : red, added, luma, &plane, row >> y->shift_y);
        }
    }
    free(luma);
    return KILN_OK;
}
