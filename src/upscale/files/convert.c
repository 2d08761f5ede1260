#include "upscale/files/convert.h"

#include "os/stream.h"
#include "upscale/video/containers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* The device is left out: any of them gives the picture within the stated tolerance. */
static up_stamp make_stamp(const up_conversion *c, XXH128_hash_t contents) {
    const kiln_upscaler *u = c->u;
    const kiln_upscaler_options *o = &u->options;
    const double scale = o->scale ? o->scale : u->geometry.scale;
    const uint64_t facts[] = {contents.low64,
                              contents.high64,
                              u->fingerprint[0],
                              u->fingerprint[1],
                              o->width,
                              o->height,
                              o->tile,
                              (uint64_t)(scale * 0x1p24),
                              o->augment,
                              o->force_fp32,
                              c->job->compression,
                              o->session.precision};
    XXH128_hash_t hash = XXH3_128bits(facts, sizeof facts);
    /* Later options count only when they are set, so that the outputs of earlier releases stay up to date. */
    const char *encoder_options = up_container_for(c->item->ending) ? c->job->encoder_options : NULL;
    if (c->job->strip) hash = XXH3_128bits_withSeed("strip", strlen("strip"), hash.low64);
    if (encoder_options) hash = XXH3_128bits_withSeed(encoder_options, strlen(encoder_options), hash.low64);
    up_stamp stamp;
    snprintf(stamp.text, sizeof stamp.text, UP_STAMP_PREFIX "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64,
             (uint64_t)hash.low64);
    return stamp;
}

/* ---- A still picture ---- */

typedef struct size_limits {
    const kiln_upscaler *u;
    const up_format *output;
} size_limits;

static kiln_status find_output_size(const size_limits *limits, int64_t *width, int64_t *height, kiln_error *err) {
    const up_codec *codec = limits->output->codec;
    const double input_pixels = (double)*width * (double)*height;
    KILN_TRY(kiln_upscaler_output_size(limits->u, width, height, err));
    if (kiln_max(*width, *height) > codec->largest)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the result would be %" PRId64 "x%" PRId64 ", but %s holds at most %" PRId64
                         " pixels each way",
                         *width, *height, limits->output->name, codec->largest);
    return up_check_memory(3 * input_pixels + (double)*width * (double)*height * codec->held_per_pixel, err);
}

/* The orientation may not be known yet, so a size passes if it does either way up. */
static kiln_status check_stored_size(void *user, int64_t width, int64_t height, kiln_error *err) {
    if (!find_output_size(user, &(int64_t){height}, &(int64_t){width}, NULL)) return KILN_OK;
    return find_output_size(user, &width, &height, err);
}

static int thread_count(const kiln_upscaler *u) {
    return u->options.session.threads ? u->options.session.threads : kiln_core_count();
}

kiln_status up_read_picture(const up_conversion *c, const up_format *format, up_source source, const up_format *output,
                            up_picture *picture, kiln_error *err) {
    size_limits limits = {c->u, output};
    source.threads = thread_count(c->u);
    source.check_size = up_can_write(output) ? check_stored_size : NULL;
    source.user = &limits;
    KILN_TRY(up_decode(format, &source, picture, err));
    if (picture->warning)
        kiln_log(&c->u->options.session.logger, KILN_LOG_WARNING, "\"%s\": %s", c->item->input, picture->warning);
    if (c->job->strip) up_metadata_free(&picture->metadata);
    return KILN_OK;
}

kiln_status up_plan_encoder(const up_conversion *c, const up_format *output, up_picture *picture, up_encoder *e,
                            kiln_error *err) {
    enum { FIRST_TRANSPOSED_ORIENTATION = 5 };
    const kiln_pixels *from = &picture->pixels;
    kiln_pixels to = {NULL, from->width, from->height, from->channels, from->type};
    KILN_TRY(find_output_size(&(size_limits){c->u, output}, &to.width, &to.height, err));
    *e = (up_encoder){.source = picture,
                      .shape = to,
                      .compression = c->job->compression,
                      .threads = thread_count(c->u),
                      .keeps_hidden_colours = c->u->options.separate_alpha,
                      .stamp = c->stamp.text};
    const double stretch = (double)(to.width * from->height) / (double)(to.height * from->width);
    const up_change change = {
        to.width, to.height, .is_transposed = picture->orientation >= FIRST_TRANSPOSED_ORIENTATION,
        .stretch = up_is_stretched(c->u) ? stretch : 1, .needs_exif_resolution = !output->codec->has_resolution};
    return up_metadata_update(&picture->metadata, &change, err);
}

kiln_status up_end_output(const up_conversion *c, up_output *output, kiln_status status, kiln_error *err) {
    const kiln_file_info *input = &c->item->info;
    const bool keeps_time = !c->job->strip && input->kind == KILN_REGULAR_FILE;
    if (!status) status = up_output_commit(output, keeps_time ? &input->modified : NULL, err);
    up_output_close(output);
    return status == KILN_IO_ERROR ? kiln_error_wrap(err, status, "writing \"%s\"", c->target.path) : status;
}

static kiln_status suit_pixels(const up_conversion *c, const up_format *output, up_picture *picture, kiln_error *err) {
    kiln_pixels *pixels = &picture->pixels;
    KILN_TRY(up_suit_colours(picture, output->codec, err));
    const bool separate = c->u->options.separate_alpha;
    if (up_has_alpha(pixels) && !output->codec->has_alpha && up_remove_alpha(pixels, separate))
        kiln_log(&c->u->options.session.logger, KILN_LOG_WARNING, "%s has no alpha, so \"%s\" %s", output->name,
                 c->item->input, separate ? "keeps only its colours" : "is laid on white");
    return KILN_OK;
}

static kiln_status write_picture(const up_conversion *c, const up_codec *codec, up_encoder e, bool *again,
                                 kiln_error *err) {
    up_output output = {0};
    *again = false;
    kiln_status status = up_output_open(&output, &c->target, err);
    e.file = output.file;
    if (!status) status = up_encoder_open(&e, codec, err);
    if (!status) status = up_enlarge(c->u, &e.source->pixels, (up_sink){codec->add_rows, &e}, c->progress, again, err);
    if (!status) status = codec->finish(&e, err);
    up_encoder_close(&e, codec);
    return up_end_output(c, &output, status, err);
}

/* ---- Any file ---- */

typedef struct input_file {
    const up_format *format; /* NULL if it is no picture */
    uint8_t *bytes;          /* all of a picture that kiln can decode; else the first few */
    size_t size;
} input_file;

/* Frees the input's bytes once they are decoded. */
static kiln_status convert_still(up_conversion *c, input_file *input, up_picture *picture, kiln_error *err) {
    const up_format *output = up_format_for(c->item->ending);
    if (!up_can_write(output))
        return kiln_fail(err, KILN_INVALID_ARGUMENT,
                         "it is a still picture, so its output must be png, jpg, webp, tiff, avif or jxl");
    KILN_TRY(up_read_picture(c, input->format, (up_source){input->bytes, input->size}, output, picture, err));
    free(input->bytes);
    input->bytes = NULL;
    up_encoder e;
    KILN_TRY(suit_pixels(c, output, picture, err));
    KILN_TRY(up_plan_encoder(c, output, picture, &e, err));
    snprintf(c->detail, sizeof c->detail, "%" PRId64 "x%" PRId64 " %s to %" PRId64 "x%" PRId64 " %s",
             picture->pixels.width, picture->pixels.height, input->format->name, e.shape.width, e.shape.height,
             output->name);
    kiln_status status = KILN_OK;
    for (bool again = true; again;) status = write_picture(c, output->codec, e, &again, err);
    return status;
}

static kiln_status read_input(FILE *file, const char *ending, input_file *input, kiln_error *err) {
    for (size_t capacity = 1 << 16; !feof(file); capacity *= 2) {
        KILN_TRY(up_check_memory((double)capacity, err));
        uint8_t *grown = realloc(input->bytes, capacity);
        if (!grown) return kiln_out_of_memory(err);
        input->bytes = grown;
        input->size += fread(grown + input->size, 1, capacity - input->size, file);
        if (ferror(file)) return kiln_system_error(err);
        input->format = input->size ? up_format_of(grown, input->size, ending) : NULL;
        if (!input->format || !input->format->codec) break; /* it may be huge, and its beginning says enough */
    }
    return KILN_OK;
}

/* Of the bytes in hand, and all that the file has left. */
static kiln_status hash_input(const kiln_upscaler *u, FILE *file, const input_file *input, XXH128_hash_t *hash,
                              kiln_error *err) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) return kiln_out_of_memory(err);
    XXH3_128bits_reset(state);
    XXH3_128bits_update(state, input->bytes, input->size);
    uint8_t buffer[1 << 15];
    while (!feof(file) && !ferror(file) && !u->cancelled)
        XXH3_128bits_update(state, buffer, fread(buffer, 1, sizeof buffer, file));
    *hash = XXH3_128bits_digest(state);
    XXH3_freeState(state);
    if (u->cancelled) return kiln_fail(err, KILN_CANCELLED, "interrupted");
    return ferror(file) ? kiln_system_error(err) : KILN_OK;
}

/* A file that is no picture counts as a video if its name, or the output's, says so. */
static kiln_status refuse_unusable(const up_item *item, const input_file *input, kiln_error *err) {
    if (input->format) return input->format->codec ? KILN_OK : up_refuse_format(input->format, err);
    if (!input->size) return kiln_fail(err, KILN_INVALID_FILE, "the file is empty");
    if (up_is_video_ending(up_ending_of(item->input)) || (item->ending && up_is_video_ending(item->ending)))
        return KILN_OK;
    return kiln_fail(err, KILN_INVALID_FILE, "the file is not a picture");
}

static kiln_status convert_input(up_conversion *c, FILE *file, input_file *input, kiln_error *err) {
    const up_item *item = c->item;
    KILN_TRY(read_input(file, up_ending_of(item->input), input, err));
    KILN_TRY(refuse_unusable(item, input, err));
    if (!item->output || !item->ending)
        return kiln_fail(err, KILN_INVALID_FILE, "the file has changed since the run began");
    c->target = (up_target){item->output, item->chosen, c->job->force};
    KILN_TRY(up_target_check(&c->target, err));
    XXH128_hash_t contents;
    KILN_TRY(hash_input(c->u, file, input, &contents, err));
    c->stamp = make_stamp(c, contents);
    up_stamp present;
    c->skipped = c->may_skip && up_read_stamp(item->output, &present) && !strcmp(present.text, c->stamp.text);
    if (c->skipped) return KILN_OK;

    const up_format *gif = up_format_for("gif");
    const bool stays_gif = input->format == gif && up_format_for(item->ending) == gif; /* only FFmpeg writes those */
    const bool is_film = !input->format || stays_gif || up_scan_animation(input->bytes, input->size).frames > 1;
    if (is_film && item->info.kind != KILN_REGULAR_FILE)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "a video or an animation must be a plain file; for a pipe, use -i - and -o -");
    if (is_film) return up_convert_film(c, input->format, (up_source){input->bytes, input->size}, err);
    up_picture picture = {0};
    const kiln_status status = convert_still(c, input, &picture, err);
    up_picture_free(&picture);
    return status;
}

kiln_status up_convert(up_conversion *c, kiln_error *err) {
    if (c->item->error) return kiln_fail(err, KILN_IO_ERROR, "%s", strerror(c->item->error));
    FILE *file = kiln_stream_open(c->item->input);
    if (!file) return kiln_system_error(err);
    input_file input = {0};
    const kiln_status status = convert_input(c, file, &input, err);
    free(input.bytes);
    fclose(file);
    return status;
}
