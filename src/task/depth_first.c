#include "task/depth_first.h"

#include "base/math.h"
#include "base/system.h"
#include "task/internal.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/gemm/patches.h"

#include <math.h>
#include <string.h>

enum {
    STRIP_BYTES = 256 * 1024, /* that a strip's steps write */
    MOST_BANDS_PER_THREAD = 4,
};
#define CACHE_BYTES (768.0 * 1024) /* of the second level, that can be counted on */
#define BARRIER_SECONDS 1.5e-6
#define CALL_SECONDS 2e-7
#define SPILL_SECONDS 3e-11    /* for a byte that leaves the cache and comes back */
#define CROSSING_SECONDS 6e-11 /* for one that is written where another core may have been */
#define WEIGHT_SECONDS 1e-11   /* what prefetching leaves of the wait for a byte of weights */

/* ---- Lines and bytes ---- */

static const kiln_taps *taps_of(const kiln_step *step) {
    return step->primitive == KILN_CONV ? &step->conv.taps : step->primitive == KILN_WINDOW ? &step->window.taps : NULL;
}

static bool describe_touch(const kiln_step *step, kiln_touch *touch) {
    kiln_view view = *kiln_step_view(step, touch->view);
    const int64_t size = (int64_t)kiln_type_size(view.type);
    const int axes = taps_of(step) ? kiln_views_join_axes((kiln_view *[]){&view}, 1, 0, 3) : view.rank > 0;
    touch->offset = view.offset * size;
    touch->extent = size;
    for (int axis = axes; axis < view.rank; axis++) touch->extent += (view.shape[axis] - 1) * view.stride[axis] * size;
    touch->pitch = axes ? view.stride[0] * size : touch->extent;
    touch->windowed = touch->view == 0 && taps_of(step);
    return axes <= 1 && kiln_view_begin(&view) == view.offset && !(touch->view == 1 && step->primitive == KILN_CONV);
}

/* The input's line under a tap of the output's, or the nearest one in the same picture. */
static int64_t line_under(const kiln_step *step, int64_t line, int64_t tap) {
    const int64_t height = step->inputs[0].shape[2], picture = line / step->output.shape[2];
    const int64_t position = kiln_tap_position(taps_of(step), 1, line - picture * step->output.shape[2], tap);
    return picture * height + kiln_clamp(position, 0, height - 1);
}

static kiln_span bytes_of(const kiln_link *link, const kiln_touch *touch, kiln_span lines) {
    const kiln_step *step = link->step;
    int64_t first = lines.first, last = lines.end - 1;
    if (touch->windowed) {
        first = line_under(step, first, 0);
        last = line_under(step, last, taps_of(step)->size[1] - 1);
    }
    return (kiln_span){touch->offset + first * touch->pitch, touch->offset + last * touch->pitch + touch->extent};
}

/* The link's lines that may write some of `bytes`. */
static kiln_span lines_writing(const kiln_link *link, kiln_span bytes) {
    const kiln_touch *output = link->touches;
    return (kiln_span){kiln_max(kiln_floor_div(bytes.first - output->offset - output->extent, output->pitch) + 1, 0),
                       kiln_min(kiln_floor_div(bytes.end - 1 - output->offset, output->pitch) + 1, link->lines)};
}

static bool is_empty(kiln_span span) { return span.first >= span.end; }

static kiln_span hull(kiln_span a, kiln_span b) {
    return is_empty(a) ? b : is_empty(b) ? a : (kiln_span){kiln_min(a.first, b.first), kiln_max(a.end, b.end)};
}

/* Widens the earlier links' spans to all that link `index` reads for its own. */
static void add_needs(const kiln_chain *chain, int index, kiln_span *spans) {
    const kiln_link *link = &chain->links[index];
    for (int t = 1; t < link->touch_count && !is_empty(spans[index]); t++) {
        const kiln_touch *read = &link->touches[t];
        const kiln_span bytes = bytes_of(link, read, spans[index]);
        for (int w = read->writer; w < index; w++)
            if (chain->links[w].touches->writer == read->writer)
                spans[w] = hull(spans[w], lines_writing(&chain->links[w], bytes));
    }
}

/* The lines of shared blocks that belong to some units. */
static void own_lines(const kiln_chain *chain, kiln_span units, kiln_span *spans) {
    for (int i = 0; i < chain->count; i++) {
        const int64_t lines = chain->links[i].shared ? chain->links[i].lines : 0;
        spans[i] = (kiln_span){lines * units.first / chain->units, lines * units.end / chain->units};
    }
}

static kiln_span units_of(const kiln_chain *chain, int64_t band) {
    return kiln_split_span((kiln_split){chain->units, chain->bands}, (size_t)band);
}

/* Each link's lines in a band. False if it needs lines of a shared block that another band writes. */
static bool find_band(const kiln_chain *chain, int64_t band, kiln_span *spans) {
    kiln_span own[KILN_MAX_LINKS];
    own_lines(chain, units_of(chain, band), own);
    memcpy(spans, own, (size_t)chain->count * sizeof *own);
    for (int i = chain->count; i--;) {
        if (chain->links[i].shared && (spans[i].first != own[i].first || spans[i].end != own[i].end)) return false;
        add_needs(chain, i, spans);
    }
    return true;
}

/* ---- Walking down a band ---- */

typedef struct walk {
    kiln_span units;
    int64_t strip, strips;
    kiln_span band[KILN_MAX_LINKS], lines[KILN_MAX_LINKS]; /* each link's, in all and in this strip */
    kiln_span bytes[KILN_MAX_LINKS];                       /* that each window shows */
} walk;

static void begin_walk(const kiln_chain *chain, int64_t band, walk *w) {
    *w = (walk){units_of(chain, band)};
    w->strips = kiln_ceil_div(w->units.end - w->units.first, chain->strip_units);
    find_band(chain, band, w->band);
    for (int i = 0; i < chain->count; i++) w->lines[i] = (kiln_span){w->band[i].first, w->band[i].first};
}

/* A window shows all that has been written or is about to be, but for what no later line reads. */
static void place_windows(const kiln_chain *chain, walk *w) {
    for (int i = 0; i < chain->count; i++) w->bytes[i].first = INT64_MAX;
    for (int i = 0; i < chain->count; i++) {
        const kiln_link *link = &chain->links[i];
        const kiln_span lines = {w->lines[i].first, kiln_max(w->lines[i].end, w->lines[i].first + 1)};
        for (int t = 0; t < link->touch_count && lines.first < w->band[i].end; t++) {
            const kiln_span bytes = bytes_of(link, &link->touches[t], lines);
            kiln_span *window = &w->bytes[link->touches[t].writer];
            window->first = kiln_min(window->first, bytes.first & -KILN_ALIGNMENT);
            if (!is_empty(w->lines[i])) window->end = kiln_max(window->end, bytes.end);
        }
    }
}

static bool next_strip(const kiln_chain *chain, walk *w) {
    if (w->strip++ == w->strips) return false;
    const int64_t end = w->units.first + (w->units.end - w->units.first) * w->strip / w->strips;
    kiln_span needs[KILN_MAX_LINKS];
    own_lines(chain, (kiln_span){w->units.first, end}, needs);
    for (int i = chain->count; i--;) {
        const int64_t done = w->lines[i].end, missing = is_empty(needs[i]) ? 0 : kiln_max(needs[i].end - done, 0);
        const int64_t taken = kiln_round_up(missing, chain->links[i].task->lines.grain);
        needs[i] = w->lines[i] = (kiln_span){done, kiln_max(kiln_min(done + taken, w->band[i].end), done)};
        add_needs(chain, i, needs);
    }
    place_windows(chain, w);
    return true;
}

static bool has_window(const kiln_chain *chain, int index) {
    return !chain->links[index].shared && chain->links[index].touches->writer == index;
}

/* ---- Running ---- */

static void run_link(const kiln_chain *chain, int index, const walk *w, kiln_host_call call) {
    const kiln_link *link = &chain->links[index];
    void *buffers[KILN_MAX_BINDINGS];
    for (uint32_t b = 0; b < link->launch->binding_count; b++)
        buffers[b] = kiln_host_address(link->launch->bindings[b]);
    for (const kiln_touch *touch = link->touches; touch < link->touches + link->touch_count; touch++) {
        if (!has_window(chain, touch->writer)) continue;
        /* Where the block would begin, which is outside the workspace. */
        const uintptr_t window = (uintptr_t)call.workspace + chain->links[touch->writer].window_at;
        buffers[touch->view] = (void *)(window - (uintptr_t)w->bytes[touch->writer].first); /* NOLINT(*-int-to-ptr) */
    }
    call.parameters = link->launch->parameters;
    call.buffers = buffers;
    link->task->lines.run(&call, w->lines[index].first, w->lines[index].end);
}

static void run_band(const kiln_host_call *call, size_t band) {
    const struct kiln_chain_call *p = call->parameters;
    const kiln_chain *chain = p->chain;
    double *seconds = chain->seconds + band * (size_t)chain->count;
    if (p->timed) memset(seconds, 0, (size_t)chain->count * sizeof *seconds);
    kiln_span shown[KILN_MAX_LINKS] = {0};
    walk w;
    for (begin_walk(chain, (int64_t)band, &w); next_strip(chain, &w);) {
        for (int i = 0; i < chain->count; i++) {
            if (p->timed) seconds[i] -= kiln_seconds();
            char *window = (char *)call->workspace + chain->links[i].window_at;
            const int64_t kept = shown[i].end - w.bytes[i].first, dropped = w.bytes[i].first - shown[i].first;
            if (has_window(chain, i) && kept > 0 && dropped) memmove(window, window + dropped, (size_t)kept);
            shown[i] = w.bytes[i];
            if (!is_empty(w.lines[i])) run_link(chain, i, &w, *call);
            if (p->timed) seconds[i] += kiln_seconds();
        }
    }
}

/* ---- Planning ---- */

bool kiln_chain_append(kiln_chain *chain, const kiln_step *step, const kiln_task *task) {
    if (chain->count == KILN_MAX_LINKS || !task->lines.run) return false;
    if (taps_of(step) && !kiln_is_flat(step, taps_of(step))) return false;
    kiln_link *link = &chain->links[chain->count];
    *link =
        (kiln_link){step, task, .lines = kiln_axes_count(&step->output, 0, taps_of(step) ? 3 : step->output.rank > 0)};
    for (int view = step->input_count; view >= 0; view--) {
        const int block = kiln_step_view(step, view)->block;
        int writer = 0;
        while (writer < chain->count && chain->links[writer].step->output.block != block) writer++;
        if (writer == chain->count && block != step->output.block) continue;
        if (link->touch_count == KILN_MAX_TOUCHES) return false;
        kiln_touch *touch = &link->touches[link->touch_count++];
        *touch = (kiln_touch){view, writer};
        if (!describe_touch(step, touch)) return false;
    }
    if (!link->touches->pitch) return false;
    chain->units = chain->count++ ? kiln_min(chain->units, link->lines) : link->lines;
    return true;
}

static double bytes_written(const kiln_link *link) {
    const kiln_view *output = &link->step->output;
    return (double)kiln_view_count(output) * (double)kiln_type_size(output->type);
}

/* What it costs to hand a link's output on through memory, beyond what it would in the cache. */
static double traffic_seconds(const kiln_link *link, int64_t threads) {
    const double bytes = bytes_written(link);
    return bytes *
           ((bytes > (double)threads * CACHE_BYTES / 2 ? SPILL_SECONDS : 0) + (threads > 1 ? CROSSING_SECONDS : 0));
}

/* The time of the thread with the most to do. */
static double estimate(kiln_chain *chain, int64_t threads, int64_t bands) {
    double written = 0, weights = 0;
    int64_t least = 1; /* units in a strip */
    for (int i = 0; i < chain->count; i++) {
        written += bytes_written(&chain->links[i]);
        weights += chain->links[i].task->lines.weight_bytes;
        least = kiln_max(least, kiln_ceil_div(chain->links[i].task->lines.grain * chain->units, chain->links[i].lines));
    }
    const double unit_bytes = written / (double)chain->units;
    chain->bands = bands;
    chain->strip_units = kiln_min(kiln_max((int64_t)(fmax(STRIP_BYTES, weights) / unit_bytes), least),
                                  kiln_ceil_div(chain->units, bands));
    const double strip_bytes = unit_bytes * (double)chain->strip_units;
    const double strip_seconds =
        chain->count * CALL_SECONDS + (weights + strip_bytes > CACHE_BYTES ? weights * WEIGHT_SECONDS : 0);
    double longest = 0, seconds = 0;
    for (int64_t band = 0; band < bands; band++) {
        kiln_span spans[KILN_MAX_LINKS];
        if (!find_band(chain, band, spans)) return HUGE_VAL;
        const kiln_span units = units_of(chain, band);
        if (band % kiln_ceil_div(bands, threads) == 0) seconds = 0;
        seconds += (double)kiln_ceil_div(units.end - units.first, chain->strip_units) * strip_seconds;
        for (int i = 0; i < chain->count; i++) {
            const kiln_link *link = &chain->links[i];
            const int64_t lines = kiln_round_up(kiln_max(spans[i].end - spans[i].first, 0), link->task->lines.grain);
            const double traffic = link->shared ? traffic_seconds(link, threads)
                                   : strip_bytes > CACHE_BYTES / 2
                                       ? bytes_written(link) * SPILL_SECONDS * fmin(strip_bytes / CACHE_BYTES, 0.9)
                                       : 0;
            seconds += (link->task->lines.seconds + traffic) * (double)lines /
                       (double)kiln_round_up(link->lines, link->task->lines.grain);
        }
        longest = fmax(longest, seconds);
    }
    return longest + (bands > 1 ? BARRIER_SECONDS : 0);
}

double kiln_chain_seconds(kiln_chain *chain, int64_t threads) {
    if (chain->count == 1) {
        const double seconds = chain->links->task->lines.seconds + CALL_SECONDS;
        const double traffic =
            traffic_seconds(chain->links, threads) + chain->links->task->lines.weight_bytes * WEIGHT_SECONDS;
        return fmin(seconds + traffic, (seconds + traffic) / (double)threads + BARRIER_SECONDS);
    }
    return estimate(chain, threads, kiln_min(threads, chain->units));
}

/* More bands cost more lines, but let a thread that is ahead help one that is behind. */
static void divide(kiln_chain *chain, int64_t threads) {
    int64_t bands = kiln_min(threads, chain->units);
    const double seconds = estimate(chain, threads, bands);
    while (threads > 1 && bands < MOST_BANDS_PER_THREAD * threads && 2 * bands <= chain->units &&
           estimate(chain, threads, 2 * bands) < 1.01 * seconds)
        bands *= 2;
    if (chain->bands != bands) estimate(chain, threads, bands);
}

kiln_status kiln_chain_prepare(kiln_runtime *runtime, kiln_chain *chain, kiln_arena *arena, kiln_error *err) {
    divide(chain, runtime->capabilities->compute_units);
    int64_t sizes[KILN_MAX_LINKS] = {0}, at = 0;
    for (int64_t band = 0; band < chain->bands; band++) {
        walk w;
        for (begin_walk(chain, band, &w); next_strip(chain, &w);)
            for (int i = 0; i < chain->count; i++) sizes[i] = kiln_max(sizes[i], w.bytes[i].end - w.bytes[i].first);
    }
    kiln_launch *launches = kiln_arena_allocate(arena, (size_t)chain->count, sizeof *launches);
    chain->seconds = kiln_arena_allocate(arena, (size_t)(chain->bands * chain->count), sizeof *chain->seconds);
    chain->code = kiln_code_acquire(runtime, &(kiln_recipe_launch){.function = run_band});
    if (!launches || !chain->seconds || !chain->code || !chain->code->kernel) return kiln_out_of_memory(err);
    for (int i = 0; i < chain->count; i++) {
        const kiln_task *task = chain->links[i].task;
        kiln_launch own[KILN_MAX_LAUNCHES];
        kiln_task_launches(task, &(kiln_task_memory){0}, own);
        at = kiln_max(at, (int64_t)own[task->launch_count - 1].workspace_bytes);
        chain->links[i].launch = &launches[i];
    }
    for (int i = 0; i < chain->count; i++) {
        if (!has_window(chain, i)) continue;
        chain->links[i].window_at = (size_t)(at = kiln_round_up(at, KILN_ALIGNMENT));
        at += sizes[i];
    }
    chain->workspace_bytes = (size_t)at;
    return KILN_OK;
}

void kiln_chain_release(kiln_runtime *runtime, kiln_chain *chain) { kiln_code_release(runtime, chain->code); }

kiln_launch kiln_chain_launch(kiln_chain *chain, bool timed) {
    chain->call = (struct kiln_chain_call){chain, timed};
    return (kiln_launch){.kernel = chain->code->kernel,
                         .groups = {(uint32_t)chain->bands, 1, 1},
                         .parameters = &chain->call,
                         .parameter_bytes = sizeof chain->call,
                         .workspace_bytes = chain->workspace_bytes};
}

double kiln_chain_share(const kiln_chain *chain, int link) {
    double own = 0, all = 0;
    for (int64_t i = 0; i < chain->bands * chain->count; i++) {
        all += chain->seconds[i];
        own += i % chain->count == link ? chain->seconds[i] : 0;
    }
    return all > 0 ? own / all : 1.0 / chain->count;
}
