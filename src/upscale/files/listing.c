#include "upscale/files/listing.h"

#include "base/file.h"
#include "os/folder.h"
#include "upscale/codecs/formats.h"
#include "upscale/files/output.h"
#include "upscale/video/containers.h"

#include <stdlib.h>

static bool wants_same(const kiln_upscale_job *job) { return job->format && !strcmp(job->format, "same"); }

/* ---- What a file is, and what its output will be ---- */

static const char *usual_ending(up_listing *l, const up_format *format) {
    return kiln_arena_format(&l->strings, "%.*s", (int)strcspn(format->endings, " "), format->endings);
}

static bool is_animated(const char *path, const up_format *format) {
    kiln_mapped_file file;
    if (!up_is_among(format->name, "GIF PNG WebP") || kiln_file_map(path, &file, NULL)) return false;
    const size_t frames = up_scan_animation(file.data, file.size).frames;
    kiln_file_unmap(&file);
    return frames > 1;
}

/* An animation keeps its format, unless another that can hold it is asked for. */
static const char *choose_picture_ending(const kiln_upscale_job *job, up_listing *l, const char *path,
                                         const up_format *format) {
    const char *asked = wants_same(job) ? NULL : job->format, *own = up_ending_of(path);
    if (!format) return asked ? asked : "png";
    const bool can_write = up_can_write(format) || format == up_format_for("gif");
    bool keeps_format = wants_same(job) && can_write;
    if (!keeps_format && !(asked && up_format_for(asked)->codec->add_frame)) keeps_format = is_animated(path, format);
    if (!keeps_format) return asked ? asked : "png";
    return up_format_for(own) == format ? own : usual_ending(l, format);
}

/* TypeScript has the endings of MPEG transport streams. */
static bool is_video(const char *ending, const uint8_t *head, size_t size) {
    if (!up_is_among(ending, "ts mts")) return up_is_video_ending(ending);
    for (size_t i = 0; size > 4 && i < size; i++)
        if (!head[i] || head[i] == 0xFF) return true; /* bytes that no text has */
    return false;
}

static bool read_head(const char *path, uint8_t *head, size_t *size) {
    const int descriptor = kiln_file_open(path, KILN_OPEN_READ);
    if (descriptor < 0) return false;
    const int64_t count = kiln_file_read_at(descriptor, head, UP_SIGNATURE_BYTES, 0);
    kiln_file_close(descriptor);
    *size = (size_t)kiln_max(count, 0);
    return count >= 0;
}

/* A damaged picture is known by its name, except in hidden files such as macOS's "._photo.jpg". */
static void classify(const kiln_upscale_job *job, up_listing *l, up_item *item) {
    const char *ending = *up_name_of(item->input) == '.' && l->is_folder ? "" : up_ending_of(item->input);
    uint8_t head[UP_SIGNATURE_BYTES];
    size_t size = 0;
    const bool is_regular = !item->error && item->info.kind == KILN_REGULAR_FILE;
    if (is_regular && !read_head(item->input, head, &size)) item->error = errno;
    const up_format *format = size ? up_format_of(head, size, ending) : NULL;
    if (!format && is_video(ending, head, size)) {
        item->kind = job->videos || !l->is_folder ? UP_WORK : UP_UNASKED_VIDEO;
        if (item->kind == UP_WORK && !item->error) item->ending = up_container_for(ending) ? ending : "mkv";
    } else if (format || !l->is_folder || (up_format_for(ending) && (is_regular || item->error))) {
        item->kind = UP_WORK;
        if (!item->error && (!format || format->codec))
            item->ending = choose_picture_ending(job, l, item->input, format);
    } else if (item->error && item->error != ENOENT && (!is_regular || !*ending)) {
        item->kind = UP_WORK; /* it may be a picture, or a folder of them */
    }
}

static kiln_status add_item(const kiln_upscale_job *job, up_listing *l, const kiln_walk_entry *entry, kiln_error *err) {
    up_item item = {.input = kiln_arena_string(&l->strings, entry->path), .error = entry->error, .info = entry->info};
    if (!item.input) return kiln_out_of_memory(err);
    item.below = item.input + (entry->below - entry->path);
    if (!entry->error && entry->info.kind == KILN_FOLDER)
        item.kind = UP_FOLDER;
    else
        classify(job, l, &item);
    return KILN_APPEND(l->items, item) ? KILN_OK : kiln_out_of_memory(err);
}

/* ---- A folder ---- */

typedef struct walker {
    const kiln_upscale_job *job;
    up_listing *listing;
    char *input, *output; /* without links; the output is NULL if it does not exist yet */
    kiln_file_info output_info;
    kiln_error error;
} walker;

static bool is_within(const char *path, const char *folder) {
    const size_t length = strlen(folder);
    return !strncmp(path, folder, length) && (!path[length] || path[length] == '/' || folder[length - 1] == '/');
}

/* Where the output folder is the input folder, or holds it, the input's own files are inputs all the same. */
static bool is_in_output(const walker *w, const kiln_walk_entry *entry) {
    if (!w->output || !*entry->below || entry->error) return false;
    if (kiln_is_same_file(&entry->info, &w->output_info)) return true;
    if (!strcmp(w->input, w->output))
        return entry->info.kind == KILN_REGULAR_FILE && up_read_stamp(entry->path, &(up_stamp){0});
    char *real = entry->is_link ? kiln_path_resolve(entry->path) : NULL;
    const bool found =
        real && is_within(real, w->output) && !(is_within(w->input, w->output) && is_within(real, w->input));
    free(real);
    return found;
}

static kiln_walk_step visit_entry(void *user, const kiln_walk_entry *entry) {
    walker *w = user;
    if (is_in_output(w, entry) || up_is_draft(up_name_of(entry->path))) return KILN_WALK_SKIP_FOLDER;
    return add_item(w->job, w->listing, entry, &w->error) ? KILN_WALK_STOP : KILN_WALK_ON;
}

static kiln_status list_folder(const kiln_upscale_job *job, up_listing *l, kiln_error *err) {
    walker w = {job, l};
    const bool has_output = kiln_path_info(job->output, &w.output_info);
    if (has_output && w.output_info.kind != KILN_FOLDER)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the input is a folder, but the output \"%s\" is not",
                         job->output);
    if (!(w.input = kiln_path_resolve(job->input)) || (has_output && !(w.output = kiln_path_resolve(job->output))) ||
        !kiln_walk_folder(job->input, visit_entry, &w))
        kiln_error_set(&w.error, KILN_IO_ERROR, "\"%s\": %s", job->input, strerror(errno));
    free(w.input);
    free(w.output);
    if (w.error.status) return kiln_fail(err, w.error.status, "%s", w.error.message);
    bool has_work = false, has_videos = false;
    for (size_t i = 0; i < l->items.count; i++) {
        has_work |= l->items.items[i].kind == UP_WORK;
        has_videos |= l->items.items[i].kind == UP_UNASKED_VIDEO;
    }
    if (has_work) return up_name_outputs(l, job->output, err);
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "there are no pictures in \"%s\"%s", job->input,
                     has_videos ? "; --videos takes its videos" : "");
}

/* ---- The job ---- */

static kiln_status list_file(const kiln_upscale_job *job, const kiln_file_info *info, up_listing *l, kiln_error *err) {
    KILN_TRY(add_item(job, l, &(kiln_walk_entry){job->input, up_name_of(job->input), .info = *info}, err));
    if (!*up_name_of(job->output) || kiln_path_is(job->output, KILN_FOLDER))
        return up_name_outputs(l, job->output, err);
    up_item *item = &l->items.items[0];
    const char *own = up_ending_of(job->output);
    const up_format *format = up_format_for(own);
    item->output = job->output;
    if (up_can_write(format) || up_container_for(own)) {
        item->ending = own;
        return KILN_OK;
    }
    if (job->format) return KILN_OK;
    if (format && format->library && !format->codec) return up_refuse_format(format, err);
    return kiln_fail(
        err, KILN_INVALID_ARGUMENT,
        "the output \"%s\" ends in no format that kiln writes (png, jpg, webp, tiff, avif, jxl; for video, "
        "mkv, mp4, mov, webm, gif), nor in / for a folder",
        job->output);
}

/* Leaves out the folders too. */
static void keep_shard(const kiln_upscale_job *job, up_listing *l) {
    const size_t shards = job->shards ? (size_t)job->shards : 1;
    size_t kept = 0, position = 0;
    for (size_t i = 0; i < l->items.count; i++) {
        const up_item item = l->items.items[i];
        if (item.kind != UP_FOLDER && position % shards == (size_t)job->shard % shards) l->items.items[kept++] = item;
        position += item.kind == UP_WORK;
    }
    l->items.count = kept;
}

kiln_status up_list(const kiln_upscale_job *job, up_listing *l, kiln_error *err) {
    if (!job || !job->input || !job->output || !*job->output)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a job needs an input and an output");
    if (job->shard < 0 || job->shard > job->shards || job->compression < 0 || job->compression > 100)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the shard or the compression is out of range");
    if (job->format && !wants_same(job)) {
        const up_format *format = up_format_for(job->format);
        if (format && format->library && !format->codec) return up_refuse_format(format, err);
        if (!up_can_write(format))
            return kiln_fail(err, KILN_UNSUPPORTED, "the format \"%s\" is not png, jpg, webp, tiff, avif, jxl or same",
                             job->format);
    }
    kiln_file_info input;
    if (!kiln_path_info(job->input, &input))
        return kiln_fail(err, KILN_IO_ERROR, "\"%s\": %s", job->input, strerror(errno));
    l->is_folder = input.kind == KILN_FOLDER;
    KILN_TRY(l->is_folder ? list_folder(job, l, err) : list_file(job, &input, l, err));
    keep_shard(job, l);
    return KILN_OK;
}

void up_listing_free(up_listing *l) {
    free(l->items.items);
    kiln_arena_free(&l->strings);
}

kiln_status kiln_upscale_list(const kiln_upscale_job *job,
                              void (*visit)(void *user, const char *input, const char *output), void *user,
                              kiln_error *err) {
    up_listing l = {0};
    kiln_status status = up_list(job, &l, err);
    for (size_t i = 0; !status && i < l.items.count; i++) {
        const up_item *item = &l.items.items[i];
        if (item->kind == UP_WORK && item->error)
            status = kiln_fail(err, KILN_IO_ERROR, "\"%s\": %s", item->input, strerror(item->error));
        if (!status && item->output) visit(user, item->input, item->output);
    }
    up_listing_free(&l);
    return status;
}
