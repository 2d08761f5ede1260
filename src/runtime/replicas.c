/* Threads that run one session at once, and stopping their runs. */
#include "runtime/session.h"

#include <stdlib.h>

struct kiln_cancellation {
    kiln_mutex lock;
    bool is_set;
    kiln_session *runs;
};

kiln_status kiln_cancellation_create(kiln_cancellation **out, kiln_error *err) {
    if (!out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the cancellation");
    return (*out = calloc(1, sizeof **out)) ? KILN_OK : kiln_out_of_memory(err);
}

void kiln_cancellation_set(kiln_cancellation *cancellation, bool cancelled) {
    if (!cancellation) return;
    kiln_mutex_lock(&cancellation->lock);
    cancellation->is_set = cancelled;
    for (kiln_session *run = cancellation->runs; run && cancelled; run = run->replicas.next_cancelled)
        atomic_store(&run->cancelled, true);
    kiln_mutex_unlock(&cancellation->lock);
}

void kiln_cancellation_release(kiln_cancellation *cancellation) { free(cancellation); }

static void watch(kiln_cancellation *cancellation, kiln_session *run) {
    kiln_mutex_lock(&cancellation->lock);
    run->replicas.next_cancelled = cancellation->runs;
    cancellation->runs = run;
    if (cancellation->is_set) atomic_store(&run->cancelled, true);
    kiln_mutex_unlock(&cancellation->lock);
}

static void stop_watching(kiln_cancellation *cancellation, const kiln_session *run) {
    kiln_mutex_lock(&cancellation->lock);
    kiln_session **place = &cancellation->runs;
    while (*place != run) place = &(*place)->replicas.next_cancelled;
    *place = run->replicas.next_cancelled;
    kiln_mutex_unlock(&cancellation->lock);
}

void kiln_session_cancel(kiln_session *session) {
    for (; session; session = session->replicas.next) atomic_store(&session->cancelled, true);
}

static kiln_status add_replica(kiln_session *original, kiln_session **out, kiln_error *err) {
    KILN_TRY(kiln_session_create(original->whole.model, original->replicas.device, &original->options, out, err));
    (*out)->whole.identity = original->whole.identity;
    (*out)->replicas.original = original;
    (*out)->replicas.busy = true;
    kiln_session *next = original->replicas.next;
    do {
        (*out)->replicas.next = next;
    } while (!atomic_compare_exchange_weak(&original->replicas.next, &next, *out));
    return KILN_OK;
}

kiln_status kiln_check_reserved(const uint64_t *reserved, size_t count, kiln_error *err) {
    for (size_t i = 0; i < count; i++)
        if (reserved[i])
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "the options were not zeroed, or are for a version after %s",
                             kiln_version());
    return KILN_OK;
}

kiln_status kiln_session_take_turn(kiln_session *session, const kiln_run_options *options, size_t output_count,
                                   kiln_request request,
                                   kiln_status (*work)(kiln_session *, const kiln_request *, kiln_error *),
                                   kiln_error *err) {
    kiln_session *run = session;
    while (atomic_exchange(&run->replicas.busy, true)) {
        if ((run = run->replicas.next)) continue;
        KILN_TRY(add_replica(session, &run, err));
        break;
    }
    if (run != session) run->observer = session->observer;
    /* A cancellation that came between runs is not meant for this one. */
    atomic_store_explicit(&run->cancelled, false, memory_order_relaxed);
    if (options->cancellation) watch(options->cancellation, run);
    request.submodel = &run->whole;
    kiln_status status = KILN_OK;
    if (options->wanted)
        status = kiln_session_find_submodel(run, options->wanted, output_count, &request.submodel, err);
    if (!status) status = work(run, &request, err);
    if (options->cancellation) stop_watching(options->cancellation, run);
    atomic_store(&run->replicas.busy, false);
    return status;
}

/* ---- Figures ---- */

static void add_engine_figures(const kiln_engine *engine, kiln_session_figures *figures) {
    if (!engine->loader) return;
    const kiln_loader_figures *own = kiln_loader_get_figures(engine->loader);
    figures->memory_bytes += own->constant_bytes;
    figures->steps_planned += engine->steps_planned;
    figures->kernels_compiled += own->kernels_compiled;
    figures->kernels_checked += own->kernels_checked;
    figures->tuning_trials += own->tuning_trials;
    figures->cache_hits += own->cache_hits;
    figures->cache_misses += own->cache_misses;
}

void kiln_session_publish_figures(kiln_session *session) {
    kiln_replicas *shared = &session->replicas.original->replicas;
    kiln_session_figures figures = session->figures;
    add_engine_figures(&session->cpu, &figures);
    add_engine_figures(&session->gpu, &figures);
    kiln_mutex_lock(&shared->lock);
    session->replicas.figures = figures;
    shared->latest = session;
    kiln_mutex_unlock(&shared->lock);
}

kiln_session_figures kiln_session_get_figures(const kiln_session *session) {
    kiln_replicas *shared = &session->replicas.original->replicas;
    if (kiln_session_check_process(session, NULL)) return shared->figures; /* a thread that is gone may have the lock */
    kiln_mutex_lock(&shared->lock);
    kiln_session_figures total = shared->latest->replicas.figures;
    for (; session; session = session->replicas.next) {
        const kiln_session_figures *own = &session->replicas.figures;
        if (session == shared->latest) continue;
        total.steps_planned += own->steps_planned;
        total.kernels_compiled += own->kernels_compiled;
        total.kernels_checked += own->kernels_checked;
        total.tuning_trials += own->tuning_trials;
        total.cache_hits += own->cache_hits;
        total.cache_misses += own->cache_misses;
    }
    kiln_mutex_unlock(&shared->lock);
    return total;
}
