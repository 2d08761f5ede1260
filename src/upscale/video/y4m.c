#include "upscale/video/y4m.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_SIDE = 1 << 15, STANDARD_DEFINITION_ROWS = 576 };

/* "420jpeg", "422p10", "mono16" and so on. */
static bool parse_colours(const char *name, up_y4m *y) {
    const bool mono = !strncmp(name, "mono", 4);
    y->frame.channels = mono ? 1 : 3;
    y->shift_x = !strncmp(name, "420", 3) || !strncmp(name, "422", 3);
    y->shift_y = !strncmp(name, "420", 3);
    if (!mono && !y->shift_x && strncmp(name, "444", 3) != 0) return false;
    const char *variant = name + (mono ? 4 : 3);
    y->is_left_sited = y->shift_x && strcmp(variant, "jpeg") != 0 && (*variant || !y->shift_y);
    if (!*variant || !strcmp(variant, "jpeg") || !strcmp(variant, "mpeg2") || !strcmp(variant, "paldv")) return true;
    char *end;
    const long bits = strtol(variant + (*variant == 'p'), &end, 10);
    y->bits = (int)bits;
    return !*end && bits >= 8 && bits <= 16;
}

static kiln_status parse_field(const char *field, up_y4m *y, kiln_error *err) {
    if (*field == 'W' || *field == 'H') {
        *(*field == 'W' ? &y->frame.width : &y->frame.height) = strtol(field + 1, NULL, 10);
        return KILN_OK;
    }
    if (*field == 'C' && !parse_colours(field + 1, y))
        return kiln_fail(err, KILN_UNSUPPORTED, "the video's colours are %s; use 420, 422, 444 or mono", field + 1);
    if (*field == 'I' && strchr("tbm", field[1]) && field[1])
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the video is interlaced; deinterlace it first, as ffmpeg -vf bwdif does");
    y->is_full_range |= !strcmp(field, "XCOLORRANGE=FULL");
    const size_t length = strlen(y->rest);
    snprintf(y->rest + length, sizeof y->rest - length, " %s", field);
    return KILN_OK;
}

kiln_status up_y4m_read_header(FILE *file, up_y4m *y, kiln_error *err) {
    static const char magic[] = "YUV4MPEG2 ";
    char line[sizeof y->rest];
    *y = (up_y4m){{.channels = 3}, .bits = 8, .shift_x = 1, .shift_y = 1};
    if (!fgets(line, sizeof line, file)) return kiln_fail(err, KILN_INVALID_FILE, "the input is empty");
    if (strncmp(line, magic, strlen(magic)) != 0 || !strchr(line, '\n'))
        return kiln_fail(err, KILN_INVALID_FILE, "the input is not YUV4MPEG2 video; raw frames need their size given");
    for (char *rest = line + strlen(magic), *field; (field = strtok_r(rest, " \n", &rest));)
        KILN_TRY(parse_field(field, y, err));
    if (kiln_min(y->frame.width, y->frame.height) < 1 || kiln_max(y->frame.width, y->frame.height) > LARGEST_SIDE)
        return kiln_fail(err, KILN_INVALID_FILE, "the video's width and height must be from 1 to %d", LARGEST_SIDE);
    y->frame.type = y->bits > 8 ? KILN_U16 : KILN_U8;
    /* The format does not name its matrix. A wrong guess is undone on the way back. */
    y->red = y->frame.height > STANDARD_DEFINITION_ROWS ? 0.2126F : 0.299F;
    y->blue = y->frame.height > STANDARD_DEFINITION_ROWS ? 0.0722F : 0.114F;
    return KILN_OK;
}

kiln_status up_y4m_write_header(FILE *file, const up_y4m *y, kiln_error *err) {
    return fprintf(file, "YUV4MPEG2 W%" PRId64 " H%" PRId64 "%s\n", y->frame.width, y->frame.height, y->rest) < 0
               ? kiln_system_error(err)
               : KILN_OK;
}

kiln_status up_y4m_read_marker(FILE *file, kiln_error *err) {
    char line[256];
    if (!fgets(line, sizeof line, file) || strncmp(line, "FRAME", 5) != 0 || !strchr(line, '\n'))
        return kiln_fail(err, KILN_INVALID_FILE, "it does not begin with FRAME");
    return KILN_OK;
}

static kiln_pixels plane_of(const up_y4m *y, const void *planes, int index) {
    const int64_t sample = up_sample_bytes(&y->frame), luma = y->frame.width * y->frame.height;
    const int64_t width = index ? (y->frame.width + y->shift_x) >> y->shift_x : y->frame.width;
    const int64_t height = index ? (y->frame.height + y->shift_y) >> y->shift_y : y->frame.height;
    const int64_t before = index ? luma + (index - 1) * width * height : 0;
    return (kiln_pixels){
        planes ? (uint8_t *)planes + before * sample : NULL, width, height, 1, y->frame.type, width * sample};
}

size_t up_y4m_frame_bytes(const up_y4m *y) {
    const kiln_pixels luma = plane_of(y, NULL, 0), chroma = plane_of(y, NULL, 1);
    return (size_t)(luma.row_bytes * luma.height + (y->frame.channels - 1) * chroma.row_bytes * chroma.height);
}

/* A sample is `zero + gain * value`, for values on the scale of the pixels. */
typedef struct coding {
    float zero, gain, top;
} coding;

static coding coding_of(const up_y4m *y, bool chroma) {
    const float step = (float)(1 << (y->bits - 8)), top = 256 * step - 1;
    const float span = y->is_full_range ? top : (chroma ? 224.0F : 219.0F) * step;
    return (coding){(chroma ? 128.0F : y->is_full_range ? 0.0F : 16.0F) * step, span / (float)up_white(&y->frame), top};
}

/* A row of chroma at full size, interpolated linearly, and with 0 for gray. `scratch` holds two of the plane's rows. */
static void load_chroma(const up_y4m *y, const kiln_pixels *plane, int64_t row, float *scratch, float *to) {
    const int64_t near = row >> y->shift_y, last = plane->width - 1;
    const int64_t far = y->shift_y ? kiln_min(kiln_max(near + (row % 2 ? 1 : -1), 0), plane->height - 1) : near;
    const coding c = coding_of(y, true);
    up_load_floats(up_row(plane, near), plane->type, plane->width, scratch);
    up_load_floats(up_row(plane, far), plane->type, plane->width, scratch + plane->width);
    for (int64_t x = 0; x <= last; x++)
        scratch[x] = (0.75F * scratch[x] + 0.25F * scratch[plane->width + x] - c.zero) / c.gain;
    for (int64_t x = 0; x < y->frame.width; x++) {
        const int64_t own = x >> y->shift_x, other = kiln_min(kiln_max(own + (x % 2 ? 1 : -1), 0), last);
        const float share = !y->shift_x ? 0 : y->is_left_sited ? 0.5F * (float)(x % 2) : 0.25F;
        to[x] = scratch[own] + share * (scratch[other] - scratch[own]);
    }
}

kiln_status up_y4m_to_pixels(const up_y4m *y, const void *planes, const kiln_pixels *pixels, kiln_error *err) {
    const int64_t width = pixels->width;
    float *luma = calloc((size_t)width, 6 * sizeof(float));
    if (!luma) return kiln_out_of_memory(err);
    float *blue = luma + width, *red = blue + width, *rgb = red + width;
    const kiln_pixels plane[] = {plane_of(y, planes, 0), plane_of(y, pixels->channels > 1 ? planes : NULL, 1),
                                 plane_of(y, pixels->channels > 1 ? planes : NULL, 2)};
    const coding c = coding_of(y, false);
    for (int64_t row = 0; row < pixels->height; row++) {
        up_load_floats(up_row(&plane[0], row), pixels->type, width, luma);
        for (int64_t x = 0; x < width; x++) luma[x] = (luma[x] - c.zero) / c.gain;
        if (pixels->channels > 1) {
            load_chroma(y, &plane[1], row, rgb, blue);
            load_chroma(y, &plane[2], row, rgb, red);
            for (int64_t x = 0; x < width; x++) {
                const float r = luma[x] + 2 * (1 - y->red) * red[x], b = luma[x] + 2 * (1 - y->blue) * blue[x];
                rgb[3 * x] = r;
                rgb[3 * x + 1] = (luma[x] - y->red * r - y->blue * b) / (1 - y->red - y->blue);
                rgb[3 * x + 2] = b;
            }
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
static void store_chroma(const up_y4m *y, float *sums, int64_t rows, float *scratch, const kiln_pixels *plane,
                         int64_t row) {
    for (int64_t x = 0; x < plane->width; x++) {
        const int64_t at = x << y->shift_x;
        const float own = sums[at], next = sums[kiln_min(at + y->shift_x, y->frame.width - 1)];
        scratch[x] =
            (y->is_left_sited ? (sums[kiln_max(at - 1, 0)] + 2 * own + next) / 4 : (own + next) / 2) / (float)rows;
    }
    store_row(scratch, coding_of(y, true), plane, row);
    memset(sums, 0, (size_t)y->frame.width * sizeof *sums);
}

kiln_status up_y4m_from_pixels(const up_y4m *y, const kiln_pixels *pixels, void *planes, kiln_error *err) {
    const int64_t width = pixels->width;
    const bool colour = pixels->channels > 1;
    float *luma = calloc((size_t)width, 6 * sizeof(float));
    if (!luma) return kiln_out_of_memory(err);
    float *blue = luma + width, *red = blue + width, *rgb = red + width;
    const float green = 1 - y->red - y->blue, to_blue = 0.5F / (1 - y->blue), to_red = 0.5F / (1 - y->red);
    const kiln_pixels first = plane_of(y, planes, 0);
    for (int64_t row = 0; row < pixels->height; row++) {
        up_load_floats(up_row(pixels, row), pixels->type, width * pixels->channels, colour ? rgb : luma);
        for (int64_t x = 0; colour && x < width; x++) {
            luma[x] = y->red * rgb[3 * x] + green * rgb[3 * x + 1] + y->blue * rgb[3 * x + 2];
            blue[x] += (rgb[3 * x + 2] - luma[x]) * to_blue;
            red[x] += (rgb[3 * x] - luma[x]) * to_red;
        }
        store_row(luma, coding_of(y, false), &first, row);
        const int64_t added = 1 + (row & y->shift_y);
        for (int i = 1; colour && i < 3 && (added > y->shift_y || row + 1 == pixels->height); i++) {
            const kiln_pixels plane = plane_of(y, planes, i);
            store_chroma(y, i == 1 ? blue : red, added, luma, &plane, row >> y->shift_y);
        }
    }
    free(luma);
    return KILN_OK;
}
