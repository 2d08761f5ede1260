#include "upscale/video/y4m.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_SIDE = 1 << 15 };

/* "420jpeg", "422p10", "mono16" and so on. */
static bool parse_colours(const char *name, up_frame_form *y) {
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

static void parse_aspect(const char *text, int64_t aspect[2]) {
    char *end;
    aspect[0] = strtol(text, &end, 10);
    aspect[1] = *end == ':' ? strtol(end + 1, NULL, 10) : 0;
    if (kiln_min(aspect[0], aspect[1]) < 1 || kiln_max(aspect[0], aspect[1]) > INT32_MAX) aspect[0] = aspect[1] = 0;
}

static kiln_status parse_field(const char *field, up_y4m *y4m, kiln_error *err) {
    up_frame_form *y = &y4m->form;
    if (*field == 'W') y->frame.width = strtol(field + 1, NULL, 10);
    if (*field == 'H') y->frame.height = strtol(field + 1, NULL, 10);
    if (*field == 'W' || *field == 'H') return KILN_OK;
    if (*field == 'A') parse_aspect(field + 1, y4m->aspect);
    if (*field == 'C' && !parse_colours(field + 1, y))
        return kiln_fail(err, KILN_UNSUPPORTED, "the video's colours are %s; use 420, 422, 444 or mono", field + 1);
    if (*field == 'I' && strchr("tbm", field[1]) && field[1])
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the video is interlaced; deinterlace it first, as ffmpeg -vf bwdif does");
    y->is_full_range |= !strcmp(field, "XCOLORRANGE=FULL");
    const size_t length = strlen(y4m->rest);
    snprintf(y4m->rest + length, sizeof y4m->rest - length, " %s", field);
    return KILN_OK;
}

kiln_status up_y4m_read_header(FILE *file, up_y4m *y4m, kiln_error *err) {
    static const char magic[] = "YUV4MPEG2 ";
    char line[sizeof y4m->rest];
    *y4m = (up_y4m){{{.channels = 3}, .is_planar = true, .bits = 8, .shift_x = 1, .shift_y = 1}};
    up_frame_form *y = &y4m->form;
    if (!fgets(line, sizeof line, file)) return kiln_fail(err, KILN_INVALID_FILE, "the input is empty");
    if (strncmp(line, magic, strlen(magic)) != 0 || !strchr(line, '\n'))
        return kiln_fail(err, KILN_INVALID_FILE, "the input is not YUV4MPEG2 video; raw frames need their size given");
    for (char *field = line + strlen(magic), *end; (end = strpbrk(field, " \n")); field = end + 1) {
        *end = '\0';
        if (*field) KILN_TRY(parse_field(field, y4m, err));
    }
    if (kiln_min(y->frame.width, y->frame.height) < 1 || kiln_max(y->frame.width, y->frame.height) > LARGEST_SIDE)
        return kiln_fail(err, KILN_INVALID_FILE, "the video's width and height must be from 1 to %d", LARGEST_SIDE);
    y->frame.type = y->bits > 8 ? KILN_U16 : KILN_U8;
    /* The format does not name its matrix. A wrong guess is undone on the way back. */
    up_set_matrix(y, up_is_standard_definition(&y->frame) ? "smpte170m" : "bt709");
    return KILN_OK;
}

kiln_status up_y4m_write_header(FILE *file, const up_y4m *y4m, kiln_error *err) {
    fprintf(file, "YUV4MPEG2 W%" PRId64 " H%" PRId64, y4m->form.frame.width, y4m->form.frame.height);
    const char *rest = y4m->rest, *aspect = strstr(rest, " A");
    if (aspect) {
        fprintf(file, "%.*s A%" PRId64 ":%" PRId64, (int)(aspect - rest), rest, y4m->aspect[0], y4m->aspect[1]);
        rest = aspect + 1 + strcspn(aspect + 1, " ");
    }
    return fprintf(file, "%s\n", rest) < 0 ? kiln_system_error(err) : KILN_OK;
}

kiln_status up_y4m_read_marker(FILE *file, kiln_error *err) {
    char line[256];
    if (!fgets(line, sizeof line, file) || strncmp(line, "FRAME", 5) != 0 || !strchr(line, '\n'))
        return kiln_fail(err, KILN_INVALID_FILE, "it does not begin with FRAME");
    return KILN_OK;
}
