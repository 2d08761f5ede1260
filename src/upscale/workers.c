/* Devices: sharing them between pictures, their limits, and what to do when one fails. */
#include "upscale/upscaler.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_RETRY = 96 * 96, MOST_PICTURES_AT_ONCE = 8, MOST_WORKERS = 4 /* of a device */ };
/* In the host's memory, a larger tile is no faster for each pixel, and delays the encoder. */
static const double COMFORTABLE_HOST_BYTES = 420e6;

static bool is_cpu(const up_worker *worker) { return !strcmp(kiln_device_describe(worker->device)->id, "cpu"); }

static void take_device(const kiln_upscaler *u, up_worker *worker, kiln_device *device) {
    const kiln_device_info *info = kiln_device_describe(worker->device = device);
    worker->fp16 = !u->options.force_fp32 && (info->fast_fp16 || u->options.session.precision == KILN_PRECISION_FP16);
    kiln_log(&u->options.session.logger, KILN_LOG_INFO, "device: %s (%s), %s", info->id, info->name,
             !worker->fp16    ? "fp32"
             : is_cpu(worker) ? "16-bit arithmetic if it has that"
                              : "fp16");
}

/* CUDA's streams overlap best. A second opening of another GPU is enough to hide its transfers. */
static void add_spare_workers(kiln_upscaler *u, up_worker *first) {
    const kiln_device_info *info = kiln_device_describe(first->device);
    const int count = !strncmp(info->id, "cuda:", 5) ? MOST_WORKERS : is_cpu(first) || info->software ? 1 : 2;
    for (int number = 1; number < count; number++)
        u->workers[u->worker_count++] = (up_worker){.fp16 = first->fp16, .first = first, .number = number};
}

kiln_status up_open_workers(kiln_upscaler *u, kiln_error *err) {
    const size_t given = u->options.device_count, count = given ? given : 1;
    if (!(u->workers = calloc(count * MOST_WORKERS, sizeof *u->workers))) return kiln_out_of_memory(err);
    for (; u->worker_count < count; u->worker_count++) {
        const char *id = given ? u->options.devices[u->worker_count] : NULL;
        kiln_device *device;
        KILN_TRY(kiln_device_open(id, &device, err));
        take_device(u, &u->workers[u->worker_count], device);
        u->may_fall_back = count == 1 && (!id || !strcmp(id, "auto"));
    }
    for (size_t i = 0; i < count; i++) add_spare_workers(u, &u->workers[i]);
    return KILN_OK;
}

static void add_figures(kiln_session_figures *sum, kiln_session_figures own) {
    sum->kernels_compiled += own.kernels_compiled;
    sum->kernels_checked += own.kernels_checked;
    sum->tuning_trials += own.tuning_trials;
    sum->cache_hits += own.cache_hits;
    sum->cache_misses += own.cache_misses;
}

static void add_worker_figures(kiln_session_figures *sum, const up_worker *worker) {
    for (int i = 0; i < 4; i++)
        if (worker->sessions[i / 2][i % 2]) add_figures(sum, kiln_session_get_figures(worker->sessions[i / 2][i % 2]));
}

static void close_sessions(kiln_upscaler *u, up_worker *worker) {
    add_worker_figures(&u->retired, worker);
    for (int i = 0; i < 4; i++) kiln_session_release(worker->sessions[i / 2][i % 2]);
    memset(worker->sessions, 0, sizeof worker->sessions);
    up_drop_results(worker);
}

void up_close_workers(kiln_upscaler *u) {
    for (size_t i = 0; i < u->worker_count; i++) {
        close_sessions(u, &u->workers[i]);
        kiln_device_release(u->workers[i].device);
    }
    free(u->workers);
}

kiln_session_figures kiln_upscaler_get_figures(kiln_upscaler *u) {
    kiln_mutex_lock(&u->lock);
    for (size_t i = 0; i < u->worker_count;) {
        if (u->workers[i].busy) {
            kiln_condition_wait(&u->worker_freed, &u->lock);
            i = 0;
        } else {
            i++;
        }
    }
    kiln_session_figures sum = u->retired;
    for (size_t i = 0; i < u->worker_count; i++) add_worker_figures(&sum, &u->workers[i]);
    kiln_mutex_unlock(&u->lock);
    if (u->earlier) add_figures(&sum, kiln_upscaler_get_figures(u->earlier));
    return sum;
}

static bool is_settled_on(const up_worker *worker, const kiln_pixels *tile) {
    return worker->settled && worker->tile.width == tile->width && worker->tile.height == tile->height &&
           worker->tile.type == tile->type;
}

/* A new size may be tuned, and the tuner needs the device to itself. So the first worker runs it alone, once. */
static bool may_take(const kiln_upscaler *u, const up_worker *worker, const kiln_pixels *tile) {
    if (worker->busy) return false;
    if (worker->first) {
        const double bytes = (worker->number + 1) * (double)(tile->width * tile->height) * u->geometry.memory_bytes;
        return !u->has_failed && !worker->is_unavailable && is_settled_on(worker->first, tile) &&
               bytes <= (double)kiln_device_describe(worker->first->device)->memory_bytes / 2;
    }
    for (const up_worker *spare = u->workers; spare < u->workers + u->worker_count; spare++)
        if (spare->first == worker && spare->busy && !is_settled_on(worker, tile)) return false;
    return true;
}

up_worker *up_worker_acquire(kiln_upscaler *u, const kiln_pixels *tile) {
    kiln_mutex_lock(&u->lock);
    up_worker *worker = u->workers;
    while (!may_take(u, worker, tile)) {
        if (++worker < u->workers + u->worker_count) continue;
        kiln_condition_wait(&u->worker_freed, &u->lock);
        worker = u->workers;
    }
    worker->busy = true;
    worker->settled = is_settled_on(worker, tile);
    worker->tile = *tile;
    const kiln_device_info info = *kiln_device_describe(worker->first ? worker->first->device : worker->device);
    kiln_mutex_unlock(&u->lock);
    /* Opening a GPU takes up to 100 ms, which a job that needs no spare worker should not pay. */
    if (worker->device || !kiln_device_open(info.id, &worker->device, NULL)) return worker;
    worker->is_unavailable = true;
    up_worker_release(u, worker);
    return up_worker_acquire(u, tile);
}

void up_worker_release(kiln_upscaler *u, up_worker *worker) {
    kiln_mutex_lock(&u->lock);
    worker->busy = false;
    worker->settled = true;
    for (up_worker *spare = u->workers; u->has_failed && spare < u->workers + u->worker_count; spare++)
        if (spare->first && !spare->busy) close_sessions(u, spare);
    kiln_condition_broadcast(&u->worker_freed);
    kiln_mutex_unlock(&u->lock);
}

/* A quarter of the memory leaves room for the display, other programs, and a second session in fp32. A tile size that
 * was asked for may take more. Several models share it, as each keeps its own buffers. */
static double tile_budget(const kiln_upscaler *u, const kiln_device_info *info) {
    const double memory = info->memory_bytes ? (double)info->memory_bytes : 4 * COMFORTABLE_HOST_BYTES;
    const double share = memory * (u->options.tile ? 0.75 : 0.25) / u->model_count;
    return fmax(share - u->weight_bytes, share / 4);
}

up_tile_limits up_find_tile_limits(kiln_upscaler *u) {
    /* The host has a tile's result, and two bands of such tiles. */
    const double result_bytes =
        u->geometry.channels * u->geometry.scale * u->geometry.scale * (u->model_count > 1 ? 4 : 1);
    kiln_mutex_lock(&u->lock);
    up_tile_limits limits = {.most = u->tile_limit ? u->tile_limit : INT32_MAX, .comfortable = INT32_MAX};
    for (const up_worker *worker = u->workers; worker < u->workers + u->worker_count && !worker->first; worker++) {
        const kiln_device_info *info = kiln_device_describe(worker->device);
        const bool on_host = is_cpu(worker) || info->software;
        const double pixel_bytes = u->geometry.memory_bytes + (on_host ? 4 * result_bytes : 0);
        limits.most = fmin(limits.most, tile_budget(u, info) / pixel_bytes);
        if (on_host) limits.comfortable = fmin(limits.comfortable, COMFORTABLE_HOST_BYTES / pixel_bytes);
        if (info->max_tensor_bytes)
            limits.most = fmin(limits.most, (double)info->max_tensor_bytes / u->geometry.largest_tensor_bytes);
    }
    kiln_mutex_unlock(&u->lock);
    limits.comfortable = fmin(limits.comfortable, limits.most);
    return limits;
}

int up_pictures_at_once(kiln_upscaler *u) {
    int count = 0;
    kiln_mutex_lock(&u->lock);
    for (size_t i = 0; i < u->worker_count && !u->workers[i].first; i++)
        count += 2 + (is_cpu(&u->workers[i]) ? 0 : (int)kiln_min(kiln_core_count() / 2, MOST_PICTURES_AT_ONCE - 2));
    kiln_mutex_unlock(&u->lock);
    return count;
}

static kiln_status wrap_pixels(const kiln_pixels *p, kiln_tensor **out, kiln_error *err) {
    return kiln_tensor_wrap(p->data, p->type, 3, (int64_t[]){p->height, p->width, p->channels}, out, err);
}

kiln_status up_run_session(kiln_session *session, const kiln_pixels *input, const kiln_pixels *output,
                           kiln_tensor *result, bool *finite, kiln_error *err) {
    float *sums = malloc((size_t)output->height * sizeof *sums);
    kiln_tensor *tensors[3] = {NULL, result ? kiln_tensor_retain(result) : NULL};
    kiln_status status = sums ? wrap_pixels(input, &tensors[0], err) : kiln_out_of_memory(err);
    if (!status && !result) status = wrap_pixels(output, &tensors[1], err);
    if (!status) status = kiln_tensor_wrap(sums, KILN_F32, 1, &output->height, &tensors[2], err);
    if (!status) status = kiln_session_run(session, tensors, 1, tensors + 1, 2, err);
    *finite = true;
    for (int64_t y = 0; !status && y < output->height; y++) *finite &= isfinite(sums[y]) != 0;
    for (size_t i = 0; i < KILN_COUNT(tensors); i++) kiln_tensor_release(tensors[i]);
    free(sums);
    return status;
}

void up_interrupt_workers(kiln_upscaler *u) {
    u->cancelling++;
    for (size_t i = 0; i < u->worker_count; i++) kiln_session_cancel(u->workers[i].running);
    u->cancelling--;
}

static kiln_status run_interruptibly(kiln_upscaler *u, up_worker *worker, kiln_session *session,
                                     const kiln_pixels *input, const kiln_pixels *output, kiln_tensor *result,
                                     bool *finite, kiln_error *err) {
    worker->running = session;
    const kiln_status status =
        u->cancelled ? KILN_CANCELLED : up_run_session(session, input, output, result, finite, err);
    worker->running = NULL;
    while (u->cancelling) kiln_thread_yield(); /* the session may be released next, and must not be in use there */
    return status == KILN_CANCELLED ? kiln_fail(err, status, "interrupted") : status;
}

kiln_status up_worker_run(kiln_upscaler *u, up_worker *worker, int64_t tiles, bool deep, const kiln_pixels *input,
                          const kiln_pixels *output, up_result **lent, kiln_error *err) {
    up_result *result = NULL;
    /* After a failure, memory may be short and the device another. */
    if (lent && !is_cpu(worker) && !u->has_failed) {
        KILN_TRY(up_borrow_result(worker, output, lent, err));
        result = *lent;
    }
    kiln_session_options options = u->options.session;
    options.keep_device = true; /* smaller tiles come first */
    if (!options.expected_runs) options.expected_runs = u->expected_pictures * (uint64_t)tiles;
    /* fp16 has 11 bits, so 16-bit pictures get it only on request. */
    for (int fp16 = worker->fp16 && (!deep || options.precision == KILN_PRECISION_FP16); fp16 >= 0; fp16--) {
        kiln_session **session = &worker->sessions[deep][fp16];
        options.precision = fp16 ? KILN_PRECISION_FP16 : KILN_PRECISION_MODEL;
        if (!*session) KILN_TRY(kiln_session_create(u->models[deep], worker->device, &options, session, err));
        bool finite;
        KILN_TRY(run_interruptibly(u, worker, *session, input, output, result ? result->tensor : NULL, &finite, err));
        if (finite) return result ? kiln_tensor_map(result->tensor, KILN_READ, &result->pixels.data, err) : KILN_OK;
        if (fp16) kiln_log(&options.logger, KILN_LOG_INFO, "a tile overflowed in fp16, and is done again in fp32");
    }
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the model's result is not finite (NaN or infinity), even in fp32");
}

/* With the lock held. The device is opened anew, since the old one may be lost. */
static bool next_generation(kiln_upscaler *u, up_worker *worker, double pixels, const kiln_error *cause) {
    const kiln_device_info info = *kiln_device_describe(worker->device);
    /* Tiles that went over the limit cannot be made smaller. */
    const bool shrink = pixels > SMALLEST_RETRY && u->geometry.multiple && (!u->tile_limit || pixels <= u->tile_limit);
    if (!shrink && (!u->may_fall_back || is_cpu(worker))) return false;
    kiln_device *device = NULL;
    /* "auto" passes over a device that has failed, and takes the next back end. */
    if (!kiln_device_open(shrink                               ? info.id
                          : cause->status == KILN_DEVICE_ERROR ? "auto"
                                                               : "cpu",
                          &device, NULL) &&
        !shrink && !strcmp(kiln_device_describe(device)->id, info.id)) {
        kiln_device_release(device);
        kiln_device_open("cpu", &device, NULL);
    }
    if (device) {
        kiln_device_release(worker->device);
        take_device(u, worker, device);
    }
    if (!shrink && !device) return false;
    u->tile_limit = shrink ? pixels / 4 : 0;
    u->generation++;
    kiln_log(&u->options.session.logger, KILN_LOG_WARNING, "%s %s; going on with %s", info.id,
             cause->status == KILN_OUT_OF_MEMORY ? "ran out of memory" : "stopped working",
             shrink           ? "smaller tiles"
             : is_cpu(worker) ? "the CPU"
                              : kiln_device_describe(device)->id);
    kiln_log(&u->options.session.logger, KILN_LOG_DEBUG, "%s", cause->message);
    return true;
}

bool up_worker_recover(kiln_upscaler *u, up_worker *worker, double pixels, int generation, const kiln_error *cause) {
    if (cause->status != KILN_OUT_OF_MEMORY && cause->status != KILN_DEVICE_ERROR) return false;
    kiln_mutex_lock(&u->lock);
    close_sessions(u, worker);
    u->has_failed = true;
    const bool again = worker->first || generation != u->generation || next_generation(u, worker, pixels, cause);
    kiln_mutex_unlock(&u->lock);
    return again;
}
