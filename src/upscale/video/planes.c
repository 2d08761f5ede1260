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

/* ---- From pixels. At x4 there are 16 times as many, so these loops are written for the vectoriser. ---- */

/* Inlined where the row's type and channels may be constants. */
#define SPECIALISED static inline __attribute__((always_inline))

typedef struct pixel_row {
    const void *data;
    kiln_type type;
    int64_t channels;
} pixel_row;

/* A sample as a weighted sum of red, green and blue. */
typedef struct mixture {
    float red, green, blue, zero;
    int top;
} mixture;

static mixture mixture_of(coding c, float red, float green, float blue) {
    return (mixture){c.gain * red, c.gain * green, c.gain * blue, c.zero + 0.5F, (int)c.top};
}

SPECIALISED int mix(mixture m, int red, int green, int blue) {
    const int sample = (int)(m.red * (float)red + m.green * (float)green + m.blue * (float)blue + m.zero);
    return sample < m.top ? sample : m.top;
}

SPECIALISED void write_luma(const up_plane_writer *w, pixel_row from) {
    const up_frame_form *y = w->form;
    const kiln_pixels plane = plane_of(y, w->planes, 0);
    const mixture m = mixture_of(coding_of(y, 0), y->red, 1 - y->red - y->blue, y->blue);
    void *to = up_row(&plane, w->row);
    for (int64_t x = 0, at = 0; x < plane.width; x++, at += from.channels)
        up_put(to, x, from.type,
               mix(m, up_get(from.data, at, from.type), up_get(from.data, at + 1, from.type),
                   up_get(from.data, at + 2, from.type)));
}

/* Gray or alpha, whose plane has the channel's number. */
SPECIALISED void write_last_channel(const up_plane_writer *w, pixel_row from) {
    const int channel = (int)from.channels - 1;
    const kiln_pixels plane = plane_of(w->form, w->planes, channel);
    const mixture m = mixture_of(coding_of(w->form, channel), 1, 0, 0);
    void *to = up_row(&plane, w->row);
    for (int64_t x = 0; x < plane.width; x++)
        up_put(to, x, from.type, mix(m, up_get(from.data, x * from.channels + channel, from.type), 0, 0));
}

/* Filters the sums of `rows` rows across, and only then takes them to chroma, since both steps are linear. */
SPECIALISED void write_chroma(const up_plane_writer *w, pixel_row from, int rows) {
    const up_frame_form *y = w->form;
    const kiln_pixels plane = plane_of(y, w->planes, 1), red_plane = plane_of(y, w->planes, 2);
    const float green = 1 - y->red - y->blue, half = 0.5F / (float)(4 * rows); /* four taps in each row */
    const float to_blue = half / (1 - y->blue), to_red = half / (1 - y->red);
    const mixture cb = mixture_of(coding_of(y, 1), -y->red * to_blue, -green * to_blue, half);
    const mixture cr = mixture_of(coding_of(y, 1), half, -green * to_red, -y->blue * to_red);
    const int64_t channels = from.channels, count = y->frame.width * channels;
    const int64_t next = channels * y->shift_x, other = y->is_left_sited ? -channels : next;
    int *sums = w->sums + channels, *filtered = sums + count + channels;
    memcpy(sums - channels, sums, (size_t)channels * sizeof *sums);
    memcpy(sums + count, sums + count - channels, (size_t)channels * sizeof *sums);
    for (int64_t i = 0; i < count; i++) filtered[i] = 2 * sums[i] + sums[i + next] + sums[i + other];
    /* Keeps every second pixel. Four values are one move, and the next pixel covers any that is spare. */
    for (int64_t x = 1; next && x < plane.width; x++)
        memmove(filtered + x * channels, filtered + 2 * x * channels, 4 * sizeof *filtered);
    void *blue_row = up_row(&plane, w->row >> y->shift_y), *red_row = up_row(&red_plane, w->row >> y->shift_y);
    for (int64_t x = 0; x < plane.width; x++) {
        const int *rgb = filtered + x * channels, r = rgb[0], g = rgb[1], b = rgb[2];
        up_put(blue_row, x, from.type, mix(cb, r, g, b));
        up_put(red_row, x, from.type, mix(cr, r, g, b));
    }
}

SPECIALISED void write_row(const up_plane_writer *w, pixel_row from) {
    if (from.channels != 3) write_last_channel(w, from);
    if (from.channels == 1) return;
    write_luma(w, from);
    const int earlier_rows = (int)(w->row & w->form->shift_y);
    const int64_t count = w->form->frame.width * from.channels;
    int *sums = w->sums + from.channels;
    if (!earlier_rows) memset(sums, 0, (size_t)count * sizeof *sums);
    for (int64_t i = 0; i < count; i++) sums[i] += up_get(from.data, i, from.type);
    if (earlier_rows == w->form->shift_y || w->row + 1 == w->form->frame.height)
        write_chroma(w, from, earlier_rows + 1);
}

SPECIALISED void write_rows(up_plane_writer *w, const kiln_pixels *rows) {
    for (int64_t i = 0; i < rows->height; i++, w->row++) {
        if (rows->channels != 3)
            write_row(w, (pixel_row){up_row(rows, i), rows->type, rows->channels});
        else if (rows->type == KILN_U8)
            write_row(w, (pixel_row){up_row(rows, i), KILN_U8, 3});
        else
            write_row(w, (pixel_row){up_row(rows, i), KILN_U16, 3});
    }
}

#ifdef __x86_64__
/* SSE2 has no shuffle that parts the channels. */
__attribute__((target("avx2"))) static void write_rows_avx2(up_plane_writer *w, const kiln_pixels *rows) {
    write_rows(w, rows);
}
#endif

kiln_status up_write_planes(up_plane_writer *w, const kiln_pixels *rows, kiln_error *err) {
    if (!w->sums && !(w->sums = calloc(2 * (size_t)rows->width + 3, (size_t)rows->channels * sizeof *w->sums)))
        return kiln_out_of_memory(err);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        write_rows_avx2(w, rows);
        return KILN_OK;
    }
#endif
    write_rows(w, rows);
    return KILN_OK;
}
