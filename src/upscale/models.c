/* From a model as it was given to the ones that sessions run, which take and give pixels. */
#include "base/hash.h"
#include "upscale/upscaler.h"

#include <inttypes.h>
#include <stdlib.h>

/* A weight is in memory as it was loaded, and packed for its kernel, which for Winograd's method is larger. */
enum { BYTES_FOR_EACH_WEIGHT = 24 };

static void log_model(const kiln_upscaler *u, const kiln_pixel_conversion *conversion) {
    static const char *const colours[] = {[1] = "luma", [3] = "RGB", [4] = "RGBA"};
    const kiln_picture_geometry *g = &u->geometry;
    char reach[32] = "global", sizes[80] = "any size";
    if (g->radius >= 0) snprintf(reach, sizeof reach, "radius %d", g->radius);
    if (!g->multiple) snprintf(sizes, sizeof sizes, "only %" PRId64 "x%" PRId64, g->minimum[1], g->minimum[0]);
    if (g->multiple > 1 || (g->multiple && g->minimum[0] > 1))
        snprintf(sizes, sizeof sizes, "sizes from %" PRId64 " in steps of %d", g->minimum[0], g->multiple);
    kiln_log(&u->options.session.logger, KILN_LOG_INFO, "model: x%d, %s, receptive field %s, border %g, %s%s%s",
             g->scale, colours[g->channels], reach, (double)g->crop[0] / 2 / g->scale, sizes,
             conversion->add_input ? ", residual" : "", conversion->white > 1 ? ", values to 255" : "");
}

static bool has_input(const kiln_model *model, const char *name) {
    size_t index;
    return !kiln_model_find_input(model, name, &index, NULL);
}

kiln_status up_check_adaptation(const kiln_upscaler_options *o, const kiln_model *last, kiln_error *err) {
    const kiln_picture_adaptation *a = &o->adaptation;
    if (a->input_count && !a->inputs) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the inputs' values are NULL");
    for (size_t i = 0; i < a->input_count; i++) {
        bool taken = false;
        for (size_t m = 0; m < o->first_model_count; m++) taken |= has_input(o->first_models[m], a->inputs[i].name);
        if (!taken) KILN_TRY(kiln_model_find_input(last, a->inputs[i].name, &(size_t){0}, err));
    }
    bool all_known = kiln_model_has_unit_range(last);
    for (size_t m = 0; m < o->first_model_count; m++) all_known &= kiln_model_has_unit_range(o->first_models[m]);
    if (all_known && (a->black || (a->white && a->white != 1)))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the model's range is known to be 0 to 1, as any checkpoint's is");
    return KILN_OK;
}

/* Leaves `*adapted` NULL if the model needs no change. */
static kiln_status adapt(const kiln_picture_adaptation *all, const kiln_model *model, kiln_model **adapted,
                         kiln_error *err) {
    kiln_input_value *inputs = calloc(all->input_count + 1, sizeof *inputs);
    if (!inputs) return kiln_out_of_memory(err);
    kiln_picture_adaptation own = {inputs};
    for (size_t i = 0; i < all->input_count; i++)
        if (has_input(model, all->inputs[i].name)) inputs[own.input_count++] = all->inputs[i];
    if (!kiln_model_has_unit_range(model)) {
        own.black = all->black;
        own.white = all->white;
    }
    const bool changes = own.input_count || own.black || own.white || kiln_model_input_count(model) > 1;
    const kiln_status status = changes ? kiln_model_adapt_picture(model, &own, adapted, err) : KILN_OK;
    free(inputs);
    return status;
}

/* With the later options at their defaults it is the model's own, so files stamped before them stay up to date. */
static void find_fingerprint(kiln_upscaler *u, const kiln_model *model) {
    const kiln_upscaler_options *o = &u->options;
    kiln_model_fingerprint(model, u->fingerprint);
    if (!u->earlier && !o->overlap && !o->wrap && !o->separate_alpha) return;
    kiln_hash hash = {u->fingerprint[0], u->fingerprint[1]};
    if (u->earlier) kiln_hash_add(&hash, u->earlier->fingerprint, sizeof u->earlier->fingerprint);
    const int64_t options[] = {kiln_max(o->overlap, -1), o->wrap, o->separate_alpha};
    kiln_hash_add(&hash, options, sizeof options);
    u->fingerprint[0] = hash.low;
    u->fingerprint[1] = hash.high;
}

static kiln_status take_adapted(kiln_upscaler *u, const kiln_model *model, kiln_error *err) {
    kiln_pixel_conversion conversion;
    KILN_TRY(kiln_model_picture_geometry(model, &u->geometry, err));
    KILN_TRY(up_calibrate(u, model, &conversion, err));
    log_model(u, &conversion);
    find_fingerprint(u, model);
    u->total_scale = u->geometry.scale * (u->earlier ? u->earlier->total_scale : 1);
    u->weight_bytes = BYTES_FOR_EACH_WEIGHT * (double)kiln_model_parameter_count(model);
    for (int deep = 0; deep < 2; deep++) {
        conversion.input = u->model_count > 1 ? KILN_F32 : deep ? KILN_U16 : KILN_U8;
        conversion.output = u->options.augment ? KILN_F32 : conversion.input;
        KILN_TRY(kiln_model_for_pixels(model, &u->geometry, &conversion, &u->models[deep], err));
    }
    return KILN_OK;
}

kiln_status up_take_model(kiln_upscaler *u, const kiln_model *model, kiln_error *err) {
    kiln_model *adapted = NULL;
    KILN_TRY(adapt(&u->options.adaptation, model, &adapted, err));
    const kiln_status status = take_adapted(u, adapted ? adapted : model, err);
    kiln_model_release(adapted);
    return status;
}
