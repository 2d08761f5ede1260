/* An upscaler's life, and pixels in memory. */
#include "upscale/upscaler.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const char up_builtin_model[];
extern const size_t up_builtin_model_size;

static void log_model(const kiln_upscaler *u, const kiln_pixel_conversion *conversion) {
    const kiln_picture_geometry *g = &u->geometry;
    char reach[32] = "global", sizes[80] = "any size";
    if (g->radius >= 0) snprintf(reach, sizeof reach, "radius %d", g->radius);
    if (!g->multiple) snprintf(sizes, sizeof sizes, "only %" PRId64 "x%" PRId64, g->minimum[1], g->minimum[0]);
    if (g->multiple > 1 || (g->multiple && g->minimum[0] > 1))
        snprintf(sizes, sizeof sizes, "sizes from %" PRId64 " in steps of %d", g->minimum[0], g->multiple);
    kiln_log(&u->options.session.logger, KILN_LOG_INFO, "model: x%d, %s, receptive field %s, border %g, %s%s%s",
             g->scale, g->channels == 1 ? "luma" : "RGB", reach, (double)g->crop[0] / 2 / g->scale, sizes,
             conversion->add_input ? ", residual" : "", conversion->white > 1 ? ", values to 255" : "");
}

static kiln_status take_options(kiln_upscaler *u, const kiln_upscaler_options *options, kiln_error *err) {
    if (options) u->options = *options;
    kiln_upscaler_options *own = &u->options;
    if (own->tile < 0 || !(own->scale >= 0) || own->width < 0 || own->height < 0)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a tile, scale, width or height cannot be negative");
    if (own->session.cache && !(own->session.cache = u->cache = strdup(own->session.cache)))
        return kiln_out_of_memory(err);
    if (own->session.shipped_cache &&
        !(own->session.shipped_cache = u->shipped_cache = strdup(own->session.shipped_cache)))
        return kiln_out_of_memory(err);
    return KILN_OK;
}

static kiln_status take_model(kiln_upscaler *u, const kiln_model *model, kiln_error *err) {
    kiln_pixel_conversion conversion;
    KILN_TRY(kiln_model_picture_geometry(model, &u->geometry, err));
    KILN_TRY(up_calibrate(u, model, &conversion, err));
    log_model(u, &conversion);
    kiln_model_fingerprint(model, u->fingerprint);
    for (int wide = 0; wide < 2; wide++) {
        conversion.input = wide ? KILN_U16 : KILN_U8;
        conversion.output = u->options.augment ? KILN_F32 : conversion.input;
        KILN_TRY(kiln_model_for_pixels(model, &u->geometry, &conversion, &u->models[wide], err));
    }
    return KILN_OK;
}

kiln_status kiln_upscaler_create(const kiln_model *model, const kiln_upscaler_options *options, kiln_upscaler **out,
                                 kiln_error *err) {
    if (!out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the upscaler");
    kiln_upscaler *u = *out = calloc(1, sizeof *u);
    if (!u) return kiln_out_of_memory(err);
    u->expected_pictures = 1;
    kiln_model *builtin = NULL;
    kiln_status status = take_options(u, options, err);
    if (!status) status = up_open_lanes(u, err);
    if (!status && !model)
        status = kiln_model_load_memory(up_builtin_model, up_builtin_model_size, NULL, 0, &builtin, err);
    if (!status) status = take_model(u, model ? model : builtin, err);
    kiln_model_release(builtin);
    u->options.devices = NULL;
    if (!status) return KILN_OK;
    kiln_upscaler_release(u);
    *out = NULL;
    return status;
}

void kiln_upscaler_release(kiln_upscaler *u) {
    if (!u) return;
    up_close_lanes(u);
    kiln_model_release(u->models[0]);
    kiln_model_release(u->models[1]);
    free(u->cache);
    free(u->shipped_cache);
    free(u);
}

const kiln_picture_geometry *kiln_upscaler_geometry(const kiln_upscaler *u) { return &u->geometry; }

void kiln_upscaler_cancel(kiln_upscaler *u) { u->cancelled = true; }
void kiln_upscaler_uncancel(kiln_upscaler *u) { u->cancelled = false; }

kiln_status kiln_upscaler_output_size(const kiln_upscaler *u, int64_t *width, int64_t *height, kiln_error *err) {
    const kiln_upscaler_options *o = &u->options;
    if (*width < 1 || *height < 1) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the picture is empty");
    const double from[] = {(double)*width, (double)*height};
    const double scale = o->width    ? (double)o->width / from[0]
                         : o->height ? (double)o->height / from[1]
                         : o->scale  ? o->scale
                                     : u->geometry.scale;
    const double to[] = {o->width ? (double)o->width : fmax(1, round(from[0] * scale)),
                         o->height ? (double)o->height : fmax(1, round(from[1] * scale))};
    if (fmax(fmax(to[0], to[1]), fmax(from[0], from[1]) * u->geometry.scale) > INT32_MAX)
        return kiln_fail(err, KILN_UNSUPPORTED, "the result would be over %d pixels across", INT32_MAX);
    *width = (int64_t)to[0];
    *height = (int64_t)to[1];
    return KILN_OK;
}

static kiln_status complete_pixels(const kiln_pixels *given, kiln_pixels *p, kiln_error *err) {
    if (!given || !given->data) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there are no pixels");
    *p = *given;
    if ((p->type != KILN_U8 && p->type != KILN_U16) || p->channels < 1 || p->channels > 4)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "pixels have 1 to 4 channels of uint8 or uint16, not %d of %s",
                         p->channels, kiln_type_name(p->type));
    if (p->width > INT32_MAX || p->width < 0) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the width is out of range");
    if (!p->row_bytes) p->row_bytes = p->width * up_pixel_bytes(p);
    if (llabs(p->row_bytes) < p->width * up_pixel_bytes(p) || (p->row_bytes | (intptr_t)p->data) % up_sample_bytes(p))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the rows overlap, or are not aligned for their type");
    return KILN_OK;
}

/* `user` is the part of the output that is still to be filled. */
static kiln_status fill_rows(void *user, const kiln_pixels *rows, kiln_error *err) {
    (void)err;
    kiln_pixels *rest = user;
    up_copy(rows, rest);
    rest->data = up_row(rest, rows->height);
    return KILN_OK;
}

static kiln_status enlarge_into(kiln_upscaler *u, const kiln_pixels *input, const kiln_pixels *output,
                                kiln_error *err) {
    kiln_status status = KILN_OK;
    for (bool again = true; again;) {
        kiln_pixels rest = *output;
        status = up_enlarge(u, input, (up_sink){fill_rows, &rest}, (up_progress){0}, &again, err);
    }
    return status;
}

kiln_status kiln_upscale_pixels(kiln_upscaler *u, const kiln_pixels *input, const kiln_pixels *output,
                                kiln_error *err) {
    kiln_pixels from, to;
    if (!u) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no upscaler");
    KILN_TRY(complete_pixels(input, &from, err));
    KILN_TRY(complete_pixels(output, &to, err));
    int64_t width = from.width, height = from.height;
    KILN_TRY(kiln_upscaler_output_size(u, &width, &height, err));
    if (to.width != width || to.height != height || to.channels != from.channels || to.type != from.type)
        return kiln_fail(err, KILN_INVALID_ARGUMENT,
                         "the output must be %" PRId64 "x%" PRId64 " with %d channels of %s", width, height,
                         from.channels, kiln_type_name(from.type));
    if (!up_has_alpha(&from)) return enlarge_into(u, &from, &to, err);
    kiln_pixels copy = from;
    KILN_TRY(up_allocate(&copy, err));
    up_copy(&from, &copy);
    kiln_status status = up_bleed(&copy, err);
    if (!status) status = enlarge_into(u, &copy, &to, err);
    free(copy.data);
    return status;
}
