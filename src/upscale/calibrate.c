/* Unless its metadata does, a graph does not say what its numbers mean. A run on a small test picture shows that. */
#include "upscale/upscaler.h"

#include <math.h>
#include <stdlib.h>

enum { TEST_SIZE = 16 };
static const float DARK = 0.25F, LIGHT = 0.75F; /* the picture's left and right halves */

/* Mean distances of the output, in the middle of each half. */
typedef struct response {
    double from_input, from_zero;
} response;

static response measure(const kiln_pixels *output) {
    response sum = {0};
    int64_t count = 0;
    for (int64_t y = output->height / 4; y < output->height - output->height / 4; y++) {
        const float *row = (const float *)up_row(output, y);
        for (int64_t i = 0; i < output->width * output->channels; i++) {
            const int64_t eighth = i / output->channels * 8 / output->width;
            if (output->width >= 8 && (eighth % 4 == 0 || eighth % 4 == 3)) continue;
            sum.from_input += fabsf(row[i] - (eighth < 4 ? DARK : LIGHT));
            sum.from_zero += fabsf(row[i]);
            count++;
        }
    }
    return (response){sum.from_input / (double)count, sum.from_zero / (double)count};
}

static int64_t test_size(const kiln_picture_geometry *g, int axis) {
    const int64_t lacking = kiln_max(TEST_SIZE + g->crop[axis] / g->scale - g->minimum[axis], 0);
    return g->minimum[axis] + (g->multiple ? kiln_round_up(lacking, g->multiple) : 0);
}

static kiln_status run_test(const kiln_picture_geometry *g, kiln_session *session, response *out, kiln_error *err) {
    kiln_pixels input = {NULL, test_size(g, 1), test_size(g, 0), g->channels, KILN_F32};
    kiln_pixels output = {NULL, input.width * g->scale - g->crop[1], input.height * g->scale - g->crop[0], g->channels,
                          KILN_F32};
    kiln_status status = up_allocate(&input, err);
    if (!status) status = up_allocate(&output, err);
    for (int64_t i = 0; !status && i < input.width * input.height * g->channels; i++)
        ((float *)input.data)[i] = i / g->channels % input.width < input.width / 2 ? DARK : LIGHT;
    bool finite;
    if (!status) status = up_run_session(session, &input, &output, NULL, &finite, err);
    if (!status) *out = measure(&output);
    free(input.data);
    free(output.data);
    return status;
}

/* So small a picture is done on the CPU sooner than a GPU's kernels are compiled for it. */
static kiln_status respond(const kiln_upscaler *u, const kiln_model *model, float white, response *out,
                           kiln_error *err) {
    const kiln_pixel_conversion conversion = {KILN_F32, KILN_F32, white};
    const kiln_session_options options = {.tuning = KILN_TUNE_OFF,
                                          .threads = u->options.session.threads,
                                          .cache = u->geometry.multiple ? "none" : u->cache};
    kiln_model *wrapped = NULL;
    kiln_device *cpu = NULL;
    kiln_session *session = NULL;
    kiln_status status = kiln_model_for_pixels(model, &u->geometry, &conversion, &wrapped, err);
    if (!status && u->geometry.multiple) status = kiln_device_open("cpu", &cpu, err);
    if (!status) status = kiln_session_create(wrapped, cpu ? cpu : u->workers[0].device, &options, &session, err);
    if (!status) status = run_test(&u->geometry, session, out, err);
    kiln_session_release(session);
    kiln_device_release(cpu);
    kiln_model_release(wrapped);
    return status;
}

kiln_status up_calibrate(const kiln_upscaler *u, const kiln_model *model, kiln_pixel_conversion *conversion,
                         kiln_error *err) {
    const double follows = 0.1, is_nothing = 0.03, is_no_picture = 4;
    const kiln_type type = kiln_model_input(model, 0)->type;
    *conversion = (kiln_pixel_conversion){.white = type == KILN_U8 ? UINT8_MAX : type == KILN_U16 ? UINT16_MAX : 1};
    if (kiln_model_has_unit_range(model)) {
        conversion->white = 1;
        return KILN_OK;
    }
    response first, second;
    KILN_TRY(respond(u, model, conversion->white, &first, err));
    if (first.from_input < follows) return KILN_OK;
    if (first.from_zero < is_nothing) {
        conversion->add_input = true;
        return KILN_OK;
    }
    KILN_TRY(respond(u, model, UINT8_MAX, &second, err));
    if (second.from_input < follows) {
        conversion->white = UINT8_MAX;
    } else if (first.from_zero > is_no_picture) {
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the model's output is not a picture: for grays between 0 and 1 it gives values near %.3g",
                         first.from_zero);
    } else if (isfinite(first.from_zero)) {
        kiln_log(&u->options.session.logger, KILN_LOG_WARNING, "this model changes colours, which upscalers do not");
    }
    return KILN_OK;
}
