/* A job's pictures, a few at a time. Each has a thread that decodes it, queues for a device, and encodes it, so the
 * three overlap, and memory is bounded by the number of threads. */
#include "upscale/files/convert.h"
#include "upscale/files/listing.h"

#include <string.h>

typedef struct batch {
    kiln_upscaler *u;
    const kiln_upscale_job *job;
    up_listing listing;
    kiln_mutex lock; /* for what follows, and for reports */
    size_t total, finished, failed;
    double under_way; /* the sum of the unfinished pictures' shares */
    kiln_error first_failure;
} batch;

typedef struct task {
    batch *batch;
    const up_item *item;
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
    const kiln_upscale_event event = {
        kind, t->item->input, t->item->output, failure ? failure->message : NULL, b->finished, b->total, done};
    if (b->job->report) b->job->report(b->job->user, &event);
    kiln_mutex_unlock(&b->lock);
}

/* The whole of a picture is not done until it has its name. */
static void report_tiles(void *user, double share) {
    if (share < 1) report(user, KILN_UPSCALE_PROGRESS, share, NULL);
}

static void work(void *user, size_t index) {
    batch *b = user;
    const up_item *item = &b->listing.items[index];
    task t = {b, item};
    if (b->u->cancelled) return;
    if (!item->output && !item->error) {
        report(&t, KILN_UPSCALE_IGNORED, 0, NULL);
        return;
    }
    const bool may_skip = !b->job->overwrite && (b->job->resume || b->listing.is_folder);
    up_conversion c = {item->input, item->output, b->listing.codec, b->job->compression, may_skip, {report_tiles, &t}};
    kiln_error err = {0};
    const kiln_status status =
        item->error ? kiln_fail(&err, KILN_IO_ERROR, "%s", strerror(item->error)) : up_convert(b->u, &c, &err);
    if (status == KILN_CANCELLED) return;
    if (status) (void)kiln_error_wrap(&err, status, "\"%s\"", item->input);
    report(&t,
           status      ? KILN_UPSCALE_FAILED
           : c.skipped ? KILN_UPSCALE_UP_TO_DATE
                       : KILN_UPSCALE_DONE,
           0, status ? &err : NULL);
}

static kiln_status run(batch *b, kiln_error *err) {
    KILN_TRY(up_list(b->job, &b->listing, err));
    for (size_t i = 0; i < b->listing.count; i++) b->total += b->listing.items[i].output || b->listing.items[i].error;
    b->u->expected_pictures = b->total ? b->total : 1;
    if (b->job->report) b->job->report(b->job->user, &(kiln_upscale_event){KILN_UPSCALE_PROGRESS, .total = b->total});
    const int threads = b->job->pictures_at_once > 0 ? b->job->pictures_at_once : up_pictures_at_once(b->u);
    up_parallel(b->listing.count, threads, work, b);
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
