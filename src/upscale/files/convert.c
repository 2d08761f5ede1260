#include "upscale/files/convert.h"

#include "upscale/files/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* The device is left out: any of them gives the picture within the stated tolerance. */
static up_stamp make_stamp(const kiln_upscaler *u, const up_conversion *c, const uint8_t *input, size_t size) {
    const kiln_upscaler_options *o = &u->options;
    const XXH128_hash_t contents = XXH3_128bits(input, size);
    const double scale = o->scale ? o->scale : u->geometry.scale;
    const uint64_t facts[] = {contents.low64, contents.high64, u->fingerprint[0], u->fingerprint[1],
                              o->width,       o->height,       o->tile,           (uint64_t)(scale * 0x1p24),
                              o->augment,     o->force_fp32,   c->compression,    o->session.precision};
    const XXH128_hash_t hash = XXH3_128bits(facts, sizeof facts);
    up_stamp stamp;
    snprintf(stamp.text, sizeof stamp.text, UP_STAMP_PREFIX "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64,
             (uint64_t)hash.low64);
    return stamp;
}

static kiln_status prepare(const kiln_upscaler *u, const up_conversion *c, up_picture *picture, kiln_pixels *shape,
                           kiln_error *err) {
    kiln_pixels *pixels = &picture->pixels;
    int64_t width = pixels->width, height = pixels->height;
    KILN_TRY(kiln_upscaler_output_size(u, &width, &height, err));
    if (kiln_max(width, height) > c->codec->largest)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the result would be %" PRId64 "x%" PRId64 ", but %s holds at most %" PRId64
                         " pixels each way",
                         width, height, c->codec->name, c->codec->largest);
    KILN_TRY(up_suit_colours(picture, c->codec, err));
    if (up_has_alpha(pixels) && !c->codec->has_alpha && up_flatten(pixels))
        kiln_log(&u->options.session.logger, KILN_LOG_WARNING, "%s has no alpha, so \"%s\" is laid on white",
                 c->codec->name, c->input);
    *shape = (kiln_pixels){NULL, width, height, pixels->channels, pixels->type};
    return up_has_alpha(pixels) ? up_bleed(pixels, err) : KILN_OK;
}

static kiln_status write_output(kiln_upscaler *u, const up_conversion *c, up_encoder e, bool *again, kiln_error *err) {
    up_output output = {0};
    *again = false;
    kiln_status status = up_output_open(&output, c->output, err);
    e.file = output.file;
    if (!status && !(e.state = calloc(1, c->codec->state_size))) status = kiln_out_of_memory(err);
    if (!status) status = c->codec->begin(&e, err);
    if (!status) status = up_enlarge(u, &e.source->pixels, (up_sink){c->codec->add_rows, &e}, c->progress, again, err);
    if (!status) status = c->codec->finish(&e, err);
    if (e.state) c->codec->release(&e);
    free(e.state);
    if (!status) status = up_output_commit(&output, err);
    up_output_close(&output);
    return status == KILN_IO_ERROR ? kiln_error_wrap(err, status, "writing \"%s\"", c->output) : status;
}

kiln_status up_convert(kiln_upscaler *u, up_conversion *c, kiln_error *err) {
    uint8_t *bytes;
    size_t size;
    up_picture picture = {0};
    up_stamp stamp = {0};
    kiln_status status = up_read_file(c->input, &bytes, &size, err);
    if (!status) stamp = make_stamp(u, c, bytes, size);
    c->skipped = !status && c->may_skip && !strcmp(up_read_stamp(c->output, c->codec).text, stamp.text);
    if (!status && !c->skipped) status = up_decode(bytes, size, &picture, err);
    free(bytes);
    if (c->skipped) return KILN_OK;

    const int threads = u->options.session.threads ? u->options.session.threads : kiln_core_count();
    up_encoder encoder = {.source = &picture, .compression = c->compression, .threads = threads, .stamp = stamp.text};
    if (!status) status = prepare(u, c, &picture, &encoder.shape, err);
    for (bool again = !status; again;) status = write_output(u, c, encoder, &again, err);
    up_picture_free(&picture);
    return status;
}
