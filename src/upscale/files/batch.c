/* A job's pictures, a few at a time. Each has a thread that decodes it, queues for a device, and encodes it, so the
 * three overlap, and memory is bounded by the number of threads. */
#include "upscale/files/convert.h"

#include <stdlib.h>

typedef struct batch {
    kiln_upscaler *u;
    const kiln_upscale_job *job;
    up_listing listing;
    kiln_mutex one_video;
    kiln_mutex lock; /* for what follows, and for reports */
    size_t total, finished, failed;
    double under_way; /* the sum of the unfinished pictures' shares */
    kiln_error first_failure;
} batch;

typedef struct task {
    batch *batch;
    up_conversion conversion;
    double share;
} task;

static void report(task *t, kiln_upscale_event_kind kind, double share, const kiln_error *failure) {
    batch *b = t->batch;
    kiln_mutex_lock(&b->lock);
    b->under_way += share - t->share;
    t->share = share;
    b->finished += kind != KILN_UPSCALE_PROGRESS && kind != KILN_UPSCALE_IGNORED;
    if (failure && !b->failed++) b->first_failure = *failure;
    const double done = b->finished < b->total ? ((double)b->finished + b->under_way) / (double)b->total : 1;
    const up_conversion *c = &t->conversion;
    const kiln_upscale_event event = {kind,
                                      c->item->input,
                                      c->item->output,
                                      failure ? failure->message : NULL,
                                      b->finished,
                                      b->total,
                                      done,
                                      .detail = kind == KILN_UPSCALE_DONE ? c->detail : NULL,
                                      .is_video = c->is_video || c->item->kind == UP_UNASKED_VIDEO,
                                      .frames = c->frames,
                                      .total_frames = c->total_frames};
    if (b->job->report) b->job->report(b->job->user, &event);
    kiln_mutex_unlock(&b->lock);
}

/* The whole of a picture is not done until it has its name. */
static void report_tiles(void *user, double share) {
    if (share < 1) report(user, KILN_UPSCALE_PROGRESS, share, NULL);
}

static void work(void *user, size_t index) {
    batch *b = user;
    const up_item *item = &b->listing.items.items[index];
    const bool may_skip = !b->job->overwrite && (b->job->resume || b->listing.is_folder);
    task t = {b, {b->u, b->job, item, may_skip, {report_tiles, &t}, &b->one_video}};
    if (b->u->cancelled) return;
    if (item->kind != UP_WORK) {
        report(&t, KILN_UPSCALE_IGNORED, 0, NULL);
        return;
    }
    kiln_error err = {0};
    const kiln_status status = up_convert(&t.conversion, &err);
    if (status == KILN_CANCELLED) return;
    if (status) {
        kiln_error_prefix(&err, "\"%s\"", item->input);
        report(&t, KILN_UPSCALE_FAILED, 0, &err);
    } else {
        report(&t, t.conversion.skipped ? KILN_UPSCALE_UP_TO_DATE : KILN_UPSCALE_DONE, 0, NULL);
    }
}

/* Before any work, so that its failure is told once and not for each picture. */
static kiln_status make_output_folder(const char *folder, kiln_error *err) {
    char *inside = kiln_format("%s/", folder);
    const bool made = inside && kiln_make_parent_folders(inside, false) && kiln_path_exists(inside);
    const kiln_status status =
        made ? KILN_OK : kiln_fail(err, KILN_IO_ERROR, "making the folder \"%s\": %s", folder, strerror(errno));
    free(inside);
    return status;
}

static kiln_status run(batch *b, kiln_error *err) {
    KILN_TRY(up_list(b->job, &b->listing, err));
    for (size_t i = 0; i < b->listing.items.count; i++) b->total += b->listing.items.items[i].kind == UP_WORK;
    if (b->listing.is_folder) KILN_TRY(make_output_folder(b->job->output, err));
    b->u->expected_pictures = b->total ? b->total : 1;
    if (b->job->report) b->job->report(b->job->user, &(kiln_upscale_event){KILN_UPSCALE_PROGRESS, .total = b->total});
    const int threads = b->job->pictures_at_once > 0 ? b->job->pictures_at_once : up_pictures_at_once(b->u);
    up_parallel(b->listing.items.count, threads, work, b);
    if (b->finished < b->total && !b->listing.is_folder) return kiln_fail(err, KILN_CANCELLED, "interrupted");
    if (b->finished < b->total)
        return kiln_fail(err, KILN_CANCELLED, "interrupted after %zu of %zu pictures", b->finished, b->total);
    if (!b->failed) return KILN_OK;
    if (err) *err = b->first_failure;
    if (!b->listing.is_folder) return b->first_failure.status;
    return kiln_error_wrap(err, b->first_failure.status, "%zu of %zu pictures failed, such as", b->failed, b->total);
}

kiln_status kiln_upscale_files(kiln_upscaler *u, const kiln_upscale_job *job, kiln_error *err) {
    if (!u) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no upscaler");
    batch b = {u, job};
    const kiln_status status = run(&b, err);
    up_listing_free(&b.listing);
    return status;
}
