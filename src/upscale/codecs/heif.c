/* HEIC and AVIF, by libheif. */
#include "upscale/codecs/codec.h"
#include "upscale/codecs/library.h"

#include <libheif/heif.h>
#include <stdlib.h>

/* clang-format off */
#define FUNCTIONS(X) \
    X(heif_context_add_XMP_metadata) X(heif_context_add_exif_metadata) X(heif_context_alloc) \
    X(heif_context_encode_image) X(heif_context_free) X(heif_context_get_encoder_for_format) \
    X(heif_context_get_number_of_top_level_images) X(heif_context_get_primary_image_handle) \
    X(heif_context_read_from_memory_without_copy) X(heif_context_set_max_decoding_threads) X(heif_context_write) \
    X(heif_decode_image) X(heif_encoder_release) X(heif_encoder_set_lossy_quality) \
    X(heif_encoder_set_parameter_integer) X(heif_encoder_set_parameter_string) X(heif_encoding_options_alloc) \
    X(heif_encoding_options_free) X(heif_image_add_plane) X(heif_image_create) X(heif_image_get_bits_per_pixel_range) \
    X(heif_image_get_height) X(heif_image_get_nclx_color_profile) X(heif_image_get_plane) X(heif_image_get_width) \
    X(heif_image_handle_get_height) X(heif_image_handle_get_list_of_metadata_block_IDs) \
    X(heif_image_handle_get_luma_bits_per_pixel) X(heif_image_handle_get_metadata) \
    X(heif_image_handle_get_metadata_content_type) X(heif_image_handle_get_metadata_size) \
    X(heif_image_handle_get_metadata_type) X(heif_image_handle_get_nclx_color_profile) \
    X(heif_image_handle_get_raw_color_profile) X(heif_image_handle_get_raw_color_profile_size) \
    X(heif_image_handle_get_width) X(heif_image_handle_has_alpha_channel) X(heif_image_handle_is_premultiplied_alpha) \
    X(heif_image_handle_release) X(heif_image_release) X(heif_image_set_nclx_color_profile) \
    X(heif_image_set_raw_color_profile) X(heif_init) X(heif_nclx_color_profile_alloc) X(heif_nclx_color_profile_free)
/* clang-format on */

static struct { FUNCTIONS(UP_FUNCTION_POINTER) } api;

static void start(void) { api.heif_init(NULL); }

static up_library library = {"libheif", "libheif.so.1", (const char *[]){FUNCTIONS(UP_FUNCTION_NAME) NULL}, &api,
                             start};

/* What a decoding or an encoding holds. */
typedef struct heif_state {
    struct heif_context *context;
    struct heif_image_handle *handle;
    struct heif_image *image, *stored; /* in RGB, and as the file has it */
    struct heif_encoder *encoder;
    struct heif_encoding_options *options;
    struct heif_color_profile_nclx *nclx;
    kiln_pixels plane; /* the image's, once encoding has begun */
    int64_t filled;
} heif_state;

static void free_state(heif_state *h) {
    if (h->nclx) api.heif_nclx_color_profile_free(h->nclx);
    if (h->options) api.heif_encoding_options_free(h->options);
    if (h->encoder) api.heif_encoder_release(h->encoder);
    if (h->stored) api.heif_image_release(h->stored);
    if (h->image) api.heif_image_release(h->image);
    if (h->handle) api.heif_image_handle_release(h->handle);
    if (h->context) api.heif_context_free(h->context);
}

static kiln_status check(struct heif_error result, kiln_error *err) {
    switch (result.code) {
    case heif_error_Ok: return KILN_OK;
    case heif_error_Invalid_input:
    case heif_error_Decoder_plugin_error:
        return kiln_fail(err, KILN_INVALID_FILE, "%.*s", (int)strcspn(result.message, "\n"), result.message);
    case heif_error_Memory_allocation_error: return kiln_fail(err, KILN_OUT_OF_MEMORY, "libheif: %s", result.message);
    default: return kiln_fail(err, KILN_UNSUPPORTED, "libheif: %s", result.message);
    }
}

static enum heif_chroma chroma_of(const kiln_pixels *p) {
    if (p->type == KILN_U8) return up_has_alpha(p) ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB;
    return up_has_alpha(p) ? heif_chroma_interleaved_RRGGBBAA_BE : heif_chroma_interleaved_RRGGBB_BE;
}

static kiln_pixels plane_of(struct heif_image *image, kiln_pixels form) {
    int stride = 0;
    form.data = api.heif_image_get_plane(image, heif_channel_interleaved, &stride);
    form.width = api.heif_image_get_width(image, heif_channel_interleaved);
    form.height = api.heif_image_get_height(image, heif_channel_interleaved);
    form.row_bytes = stride;
    return form;
}

/* ---- Decoding ---- */

static kiln_status read_block(const heif_state *h, heif_item_id id, up_metadata *metadata, kiln_error *err) {
    const bool is_exif = !strcmp(api.heif_image_handle_get_metadata_type(h->handle, id), "Exif");
    const bool is_xmp = !strcmp(api.heif_image_handle_get_metadata_content_type(h->handle, id), "application/rdf+xml");
    const size_t size = api.heif_image_handle_get_metadata_size(h->handle, id);
    if ((!is_exif && !is_xmp) || size < 4) return KILN_OK;
    uint8_t *bytes = malloc(size);
    if (!bytes) return kiln_out_of_memory(err);
    kiln_status status = check(api.heif_image_handle_get_metadata(h->handle, id, bytes), err);
    if (!status)
        status =
            is_exif ? up_read_exif_box(metadata, bytes, size, err) : up_metadata_set_xmp(metadata, bytes, size, err);
    free(bytes);
    return status;
}

static kiln_status read_description(heif_state *h, up_picture *picture, kiln_error *err) {
    heif_item_id ids[16];
    const int count = api.heif_image_handle_get_list_of_metadata_block_IDs(h->handle, NULL, ids, KILN_COUNT(ids));
    for (int i = 0; i < count; i++) KILN_TRY(read_block(h, ids[i], &picture->metadata, err));
    if (api.heif_image_handle_get_nclx_color_profile(h->handle, &h->nclx).code)
        api.heif_image_get_nclx_color_profile(h->image, &h->nclx);
    if ((picture->profile_size = api.heif_image_handle_get_raw_color_profile_size(h->handle))) {
        if (!(picture->profile = malloc(picture->profile_size))) return kiln_out_of_memory(err);
        return check(api.heif_image_handle_get_raw_color_profile(h->handle, picture->profile), err);
    }
    if (h->nclx) up_picture_set_cicp(picture, h->nclx->color_primaries, h->nclx->transfer_characteristics);
    return KILN_OK;
}

static bool is_gray(const kiln_pixels *p) {
    for (int64_t i = 0; i < p->width * p->height * p->channels; i += p->channels)
        for (int c = 1; c < 3; c++)
            if (up_get(p->data, i + c, p->type) != up_get(p->data, i, p->type)) return false;
    return true;
}

/* libheif does not expand a monochrome picture from the limited range, so that is done from its luma. */
static kiln_status expand_monochrome(heif_state *h, const kiln_pixels *p, int bits, kiln_error *err) {
    if (!h->nclx || h->nclx->full_range_flag || !is_gray(p)) return KILN_OK;
    KILN_TRY(check(api.heif_decode_image(h->handle, &h->stored, heif_colorspace_undefined, heif_chroma_undefined, NULL),
                   err));
    int stride;
    const uint8_t *luma = api.heif_image_get_plane(h->stored, heif_channel_Y, &stride);
    if (!luma || api.heif_image_get_bits_per_pixel_range(h->stored, heif_channel_Y) != bits ||
        api.heif_image_get_width(h->stored, heif_channel_Y) != p->width ||
        api.heif_image_get_height(h->stored, heif_channel_Y) != p->height)
        return KILN_OK;
    const int64_t black = 16 << (bits - 8), span = 219 << (bits - 8);
    for (int64_t y = 0; y < p->height; y++) {
        for (int64_t x = 0; x < p->width; x++) {
            const int64_t level = kiln_clamp(up_get(luma + y * stride, x, p->type) - black, 0, span);
            for (int c = 0; c < 3; c++)
                up_put(up_row(p, y), x * p->channels + c, p->type, (int)((level * up_white(p) + span / 2) / span));
        }
    }
    return KILN_OK;
}

static void widen(const kiln_pixels *from, int bits, const kiln_pixels *to) {
    const uint32_t white = (1U << bits) - 1;
    for (int64_t y = 0; y < to->height; y++) {
        for (int64_t i = 0; i < to->width * to->channels; i++) {
            const uint32_t sample = (uint32_t)up_read_number(up_row(from, y) + 2 * i, 2, true);
            up_put(up_row(to, y), i, KILN_U16,
                   sample < white ? (int)((sample * UINT16_MAX + white / 2) / white) : UINT16_MAX);
        }
    }
}

static kiln_status read_picture(heif_state *h, const up_source *source, up_picture *picture, kiln_error *err) {
    if (!(h->context = api.heif_context_alloc())) return kiln_out_of_memory(err);
    api.heif_context_set_max_decoding_threads(h->context, source->threads);
    KILN_TRY(check(api.heif_context_read_from_memory_without_copy(h->context, source->bytes, source->size, NULL), err));
    const int count = api.heif_context_get_number_of_top_level_images(h->context);
    if (count > 1)
        return kiln_fail(err, KILN_UNSUPPORTED, "the file holds %d pictures; split them first, as heif-convert does",
                         count);
    KILN_TRY(check(api.heif_context_get_primary_image_handle(h->context, &h->handle), err));
    KILN_TRY(up_check_size(source, api.heif_image_handle_get_width(h->handle),
                           api.heif_image_handle_get_height(h->handle), err));
    const kiln_pixels form = {.channels = api.heif_image_handle_has_alpha_channel(h->handle) ? 4 : 3,
                              .type =
                                  api.heif_image_handle_get_luma_bits_per_pixel(h->handle) > 8 ? KILN_U16 : KILN_U8};
    KILN_TRY(check(api.heif_decode_image(h->handle, &h->image, heif_colorspace_RGB, chroma_of(&form), NULL), err));
    const kiln_pixels plane = plane_of(h->image, form);
    const int bits = api.heif_image_get_bits_per_pixel_range(h->image, heif_channel_interleaved);
    if (!plane.data || bits < 8 || bits > 16) return kiln_fail(err, KILN_INVALID_FILE, "it has no pixels");
    KILN_TRY(up_picture_allocate(source, picture, plane, err));
    if (form.type == KILN_U8)
        up_copy(&plane, &picture->pixels);
    else
        widen(&plane, bits, &picture->pixels);
    picture->orientation = 1; /* libheif has applied the container's, which EXIF's only repeats */
    KILN_TRY(read_description(h, picture, err));
    KILN_TRY(expand_monochrome(h, &picture->pixels, bits, err));
    if (up_has_alpha(&form) && api.heif_image_handle_is_premultiplied_alpha(h->handle))
        up_unpremultiply(&picture->pixels);
    return KILN_OK;
}

static kiln_status decode(const up_source *source, up_picture *picture, kiln_error *err) {
    const uint8_t *brand = source->bytes + 8;
    if (source->size >= 12 && (!memcmp(brand, "avis", 4) || !memcmp(brand, "msf1", 4) || !memcmp(brand, "hev", 3)))
        return kiln_fail(err, KILN_UNSUPPORTED, "the picture is animated; convert it to a video first, as ffmpeg does");
    KILN_TRY(up_library_load(&library, err));
    heif_state h = {0};
    const kiln_status status = read_picture(&h, source, picture, err);
    free_state(&h);
    return status;
}

/* ---- Encoding AVIF ---- */

enum { DEFAULT_QUALITY = 90, FULL_CHROMA_QUALITY = 80, SPEED = 8 /* of 9 */, LARGEST_SIDE = 16384 };

/* With 10 bits, libheif 1.15 picks an AV1 profile that makes libaom abort. */
enum { DEEP_BITS = 12 };

static kiln_status describe_colours(heif_state *h, const up_picture *source, kiln_error *err) {
    if (!(h->nclx = api.heif_nclx_color_profile_alloc()) || !(h->options = api.heif_encoding_options_alloc()))
        return kiln_out_of_memory(err);
    const bool by_profile = source->profile && !source->cicp.primaries;
    const up_cicp cicp = source->cicp.primaries ? source->cicp : (up_cicp){UP_PRIMARIES_SRGB, UP_TRANSFER_SRGB};
    h->nclx->color_primaries = by_profile ? heif_color_primaries_unspecified : cicp.primaries;
    h->nclx->transfer_characteristics = by_profile ? heif_transfer_characteristic_unspecified : cicp.transfer;
    h->nclx->matrix_coefficients = heif_matrix_coefficients_ITU_R_BT_601_6;
    h->nclx->full_range_flag = true;
    h->options->output_nclx_profile = h->nclx;
    h->options->macOS_compatibility_workaround_no_nclx_profile = false;
    KILN_TRY(check(api.heif_image_set_nclx_color_profile(h->image, h->nclx), err));
    if (!by_profile) return KILN_OK;
    return check(api.heif_image_set_raw_color_profile(h->image, "prof", source->profile, source->profile_size), err);
}

static kiln_status begin(up_encoder *e, kiln_error *err) {
    heif_state *h = e->state;
    KILN_TRY(up_library_load(&library, err));
    if (!(h->context = api.heif_context_alloc())) return kiln_out_of_memory(err);
    if (api.heif_context_get_encoder_for_format(h->context, heif_compression_AV1, &h->encoder).code)
        return kiln_fail(err, KILN_UNAVAILABLE,
                         "AVIF needs libheif's AV1 encoder (libheif-plugin-aomenc) to be installed");
    const int quality = e->compression ? 100 - e->compression : DEFAULT_QUALITY;
    KILN_TRY(check(api.heif_encoder_set_lossy_quality(h->encoder, quality), err));
    /* An encoder that lacks one of these does without. */
    api.heif_encoder_set_parameter_integer(h->encoder, "speed", SPEED);
    api.heif_encoder_set_parameter_integer(h->encoder, "threads", (int)kiln_min(e->threads, 16));
    api.heif_encoder_set_parameter_string(h->encoder, "chroma", quality >= FULL_CHROMA_QUALITY ? "444" : "420");
    const int width = (int)e->shape.width, height = (int)e->shape.height,
              bits = e->shape.type == KILN_U8 ? 8 : DEEP_BITS;
    KILN_TRY(check(api.heif_image_create(width, height, heif_colorspace_RGB, chroma_of(&e->shape), &h->image), err));
    KILN_TRY(check(api.heif_image_add_plane(h->image, heif_channel_interleaved, width, height, bits), err));
    h->plane = plane_of(h->image, e->shape);
    return describe_colours(h, e->source, err);
}

static kiln_status add_rows(void *encoder, const kiln_pixels *rows, kiln_error *err) {
    (void)err;
    heif_state *h = ((up_encoder *)encoder)->state;
    const kiln_pixels to = up_part(&h->plane, 0, h->filled, rows->width, rows->height);
    const uint32_t white = (1U << DEEP_BITS) - 1;
    h->filled += rows->height;
    if (rows->type == KILN_U8) up_copy(rows, &to);
    for (int64_t y = 0; rows->type == KILN_U16 && y < rows->height; y++)
        for (int64_t i = 0; i < rows->width * rows->channels; i++)
            up_put_number(up_row(&to, y) + 2 * i, 2, true,
                          (up_get(up_row(rows, y), i, KILN_U16) * white + UINT16_MAX / 2) / UINT16_MAX);
    return KILN_OK;
}

static kiln_status add_metadata(const heif_state *h, const up_metadata *metadata, kiln_error *err) {
    if (metadata->xmp)
        KILN_TRY(check(
            api.heif_context_add_XMP_metadata(h->context, h->handle, metadata->xmp, (int)strlen(metadata->xmp)), err));
    up_exif_block exif;
    KILN_TRY(up_exif_write(&metadata->exif, false, INT32_MAX, &exif, err));
    const kiln_status status =
        exif.size ? check(api.heif_context_add_exif_metadata(h->context, h->handle, exif.bytes, (int)exif.size), err)
                  : KILN_OK;
    free(exif.bytes);
    return status;
}

/* A failure stays in the stream, where finish() finds it. */
static struct heif_error write_bytes(struct heif_context *context, const void *bytes, size_t size, void *file) {
    (void)context;
    (void)up_write(file, bytes, size, NULL);
    return (struct heif_error){.message = "Success"};
}

static kiln_status finish(up_encoder *e, kiln_error *err) {
    heif_state *h = e->state;
    KILN_TRY(check(api.heif_context_encode_image(h->context, h->image, h->encoder, h->options, &h->handle), err));
    KILN_TRY(add_metadata(h, &e->source->metadata, err));
    KILN_TRY(check(api.heif_context_write(h->context, &(struct heif_writer){1, write_bytes}, e->file), err));
    return ferror(e->file) ? kiln_system_error(err) : up_write_stamp_box(e->file, e->stamp, err);
}

static void release(up_encoder *e) { free_state(e->state); }

const up_codec up_heif = {.decode = decode};
const up_codec up_avif = {.decode = decode,
                          .largest = LARGEST_SIDE, /* the most that libavif, and so browsers, open by default */
                          .held_per_pixel = 60,
                          .has_alpha = true,
                          .has_16_bits = true,
                          .has_cicp = true,
                          .state_size = sizeof(heif_state),
                          .begin = begin,
                          .add_rows = add_rows,
                          .finish = finish,
                          .release = release};
