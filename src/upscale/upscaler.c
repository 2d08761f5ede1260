/* An upscaler's life, and pixels in memory. */
#include "upscale/upscaler.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const char up_builtin_model[];
extern const size_t up_builtin_model_size;

static kiln_status take_options(kiln_upscaler *u, const kiln_upscaler_options *options, kiln_error *err) {
    u->options = *options;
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

/* The upscaler of model `index`, which owns those of the models before it. On failure, the caller releases it. */
static kiln_status create(const kiln_model *last, const kiln_upscaler_options *options, size_t index,
                          kiln_upscaler **out, kiln_error *err) {
    kiln_upscaler *u = *out = calloc(1, sizeof *u);
    if (!u) return kiln_out_of_memory(err);
    u->expected_pictures = 1;
    u->model_count = (int)options->first_model_count + 1;
    KILN_TRY(take_options(u, options, err));
    if (index) KILN_TRY(create(last, options, index - 1, &u->earlier, err));
    KILN_TRY(up_open_workers(u, err));
    const kiln_status status =
        up_take_model(u, index < options->first_model_count ? options->first_models[index] : last, err);
    if (status && u->model_count > 1) kiln_error_prefix(err, "model %zu of %d", index + 1, u->model_count);
    /* These are the caller's. */
    u->options.devices = NULL;
    u->options.first_models = NULL;
    u->options.adaptation.inputs = NULL;
    return status;
}

static kiln_status check_first_models(const kiln_upscaler_options *options, kiln_error *err) {
    enum { MOST_MODELS = 8 };
    if (options->first_model_count >= MOST_MODELS)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "at most %d models can run in a row", MOST_MODELS);
    for (size_t i = 0; i < options->first_model_count; i++)
        if (!options->first_models || !options->first_models[i])
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "one of the first models is NULL");
    return KILN_OK;
}

kiln_status kiln_upscaler_create(const kiln_model *model, const kiln_upscaler_options *options, kiln_upscaler **out,
                                 kiln_error *err) {
    static const kiln_upscaler_options defaults;
    if (!out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the upscaler");
    *out = NULL;
    if (!options) options = &defaults;
    KILN_TRY(check_first_models(options, err));
    kiln_model *builtin = NULL;
    if (!model) KILN_TRY(kiln_model_load_memory(up_builtin_model, up_builtin_model_size, NULL, 0, &builtin, err));
    kiln_status status = up_check_adaptation(options, model ? model : builtin, err);
    if (!status) status = create(model ? model : builtin, options, options->first_model_count, out, err);
    kiln_model_release(builtin);
    if (!status) return KILN_OK;
    kiln_upscaler_release(*out);
    *out = NULL;
    return status;
}

void kiln_upscaler_release(kiln_upscaler *u) {
    if (!u) return;
    kiln_upscaler_release(u->earlier);
    up_close_workers(u);
    kiln_model_release(u->models[0]);
    kiln_model_release(u->models[1]);
    free(u->cache);
    free(u->shipped_cache);
    free(u);
}

const kiln_picture_geometry *kiln_upscaler_geometry(const kiln_upscaler *u) { return &u->geometry; }

void kiln_upscaler_cancel(kiln_upscaler *u) {
    for (; u; u = u->earlier) {
        u->cancelled = true;
        up_interrupt_workers(u);
    }
}

void kiln_upscaler_uncancel(kiln_upscaler *u) {
    for (; u; u = u->earlier) u->cancelled = false;
}

kiln_status kiln_upscaler_output_size(const kiln_upscaler *u, int64_t *width, int64_t *height, kiln_error *err) {
    const kiln_upscaler_options *o = &u->options;
    if (*width < 1 || *height < 1) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the picture is empty");
    const double from[] = {(double)*width, (double)*height};
    const double scale = o->width    ? (double)o->width / from[0]
                         : o->height ? (double)o->height / from[1]
                         : o->scale  ? o->scale
                                     : (double)u->total_scale;
    const double to[] = {o->width ? (double)o->width : fmax(1, round(from[0] * scale)),
                         o->height ? (double)o->height : fmax(1, round(from[1] * scale))};
    if (fmax(fmax(to[0], to[1]), fmax(from[0], from[1]) * (double)u->total_scale) > INT32_MAX)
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
    return up_enlarge_into(u, &from, &to, err);
}
