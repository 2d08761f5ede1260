#include "task/depth_first.h"

#include "base/math.h"
#include "kernels/cpu/gemm/patches.h"
#include "kernels/cpu/launch.h"
#include "os/system.h"
#include "task/internal.h"

#include <math.h>
#include <string.h>

enum {
    STRIP_BYTES = 256 * 1024, /* that a strip's steps write */
    MOST_BANDS_PER_THREAD = 4,
    SPARE_SLIDES = 2, /* the spare room of a window, over the bytes that a slide moves */
};
#define CACHE_BYTES (768.0 * 1024) /* of the second level, that can be counted on */
#define BARRIER_SECONDS 1.5e-6
#define CALL_SECONDS 2e-7
#define SPILL_SECONDS 3e-11    /* for a byte that leaves the cache and comes back */
#define DRAM_SECONDS 1e-10     /* for one that is written to DRAM, or read from there */
#define CROSSING_SECONDS 6e-11 /* for one that is written where another core may have been */
#define WEIGHT_SECONDS 1e-11   /* what prefetching leaves of the wait for a byte of weights */

/* ---- Lines and bytes ---- */

static const kiln_taps *taps_of(const kiln_step *step) {
    return step->primitive == KILN_CONV ? &step->conv.taps : step->primitive == KILN_WINDOW ? &step->window.taps : NULL;
}

static bool describe_touch(const kiln_step *step, kiln_line_access *access) {
    kiln_view view = *kiln_step_view(step, access->view);
    const int64_t size = (int64_t)kiln_type_size(view.type);
    const int axes = taps_of(step) ? kiln_views_join_axes((kiln_view *[]){&view}, 1, 0, 3) : view.rank > 0;
    access->offset = view.offset * size;
    access->extent = size;
    for (int axis = axes; axis < view.rank; axis++) access->extent += (view.shape[axis] - 1) * view.stride[axis] * size;
    access->pitch = axes ? view.stride[0] * size : access->extent;
    access->windowed = access->view == 0 && taps_of(step);
    return axes <= 1 && kiln_view_begin(&view) == view.offset && !(access->view == 1 && step->primitive == KILN_CONV);
}

/* The input's line under a tap of the output's, or the nearest one in the same picture. */
static int64_t line_under(const kiln_step *step, int64_t line, int64_t tap) {
    const int64_t height = step->inputs[0].shape[2], picture = line / step->output.shape[2];
    const int64_t position = kiln_tap_position(taps_of(step), 1, line - picture * step->output.shape[2], tap);
    return picture * height + kiln_clamp(position, 0, height - 1);
}

static kiln_span bytes_of(const kiln_fused_step *member, const kiln_line_access *access, kiln_span lines) {
    const kiln_step *step = member->step;
    int64_t first = lines.first, last = lines.end - 1;
    if (access->windowed) {
        first = line_under(step, first, 0);
        last = line_under(step, last, taps_of(step)->size[1] - 1);
    }
    return (kiln_span){access->offset + first * access->pitch, access->offset + last * access->pitch + access->extent};
}

/* The member's lines that may write some of `bytes`. */
static kiln_span lines_writing(const kiln_fused_step *member, kiln_span bytes) {
    const kiln_line_access *output = member->accesses;
    return (kiln_span){kiln_max(kiln_floor_div(bytes.first - output->offset - output->extent, output->pitch) + 1, 0),
                       kiln_min(kiln_floor_div(bytes.end - 1 - output->offset, output->pitch) + 1, member->lines)};
}

static bool is_empty(kiln_span span) { return span.first >= span.end; }

static kiln_span hull(kiln_span a, kiln_span b) {
    return is_empty(a) ? b : is_empty(b) ? a : (kiln_span){kiln_min(a.first, b.first), kiln_max(a.end, b.end)};
}

/* Widens the earlier members' spans to all that member `index` reads for its own. */
static void add_needs(const kiln_fused_group *group, int index, kiln_span *spans) {
    const kiln_fused_step *member = &group->members[index];
    for (int t = 1; t < member->access_count && !is_empty(spans[index]); t++) {
        const kiln_line_access *read = &member->accesses[t];
        const kiln_span bytes = bytes_of(member, read, spans[index]);
        for (int w = read->writer; w < index; w++)
            if (group->members[w].accesses->writer == read->writer)
                spans[w] = hull(spans[w], lines_writing(&group->members[w], bytes));
    }
}

/* The lines of shared blocks that belong to some units. */
static void own_lines(const kiln_fused_group *group, kiln_span units, kiln_span *spans) {
    for (int i = 0; i < group->count; i++) {
        const int64_t lines = group->members[i].shared ? group->members[i].lines : 0;
        spans[i] = (kiln_span){lines * units.first / group->units, lines * units.end / group->units};
    }
}

static kiln_span units_of(const kiln_fused_group *group, int64_t band) {
    return kiln_partition_span((kiln_partition){group->units, group->bands}, (size_t)band);
}

/* Each member's lines in a band. False if it needs lines of a shared block that another band writes. */
static bool find_band(const kiln_fused_group *group, int64_t band, kiln_span *spans) {
    kiln_span own[KILN_MAX_FUSED_STEPS];
    own_lines(group, units_of(group, band), own);
    memcpy(spans, own, (size_t)group->count * sizeof *own);
    for (int i = group->count; i--;) {
        if (group->members[i].shared && (spans[i].first != own[i].first || spans[i].end != own[i].end)) return false;
        add_needs(group, i, spans);
    }
    return true;
}

/* ---- Walking down a band ---- */

typedef struct walk {
    kiln_span units;
    int64_t strip, strips;
    kiln_span band[KILN_MAX_FUSED_STEPS], lines[KILN_MAX_FUSED_STEPS]; /* each member's, in all and in this strip */
    kiln_span bytes[KILN_MAX_FUSED_STEPS];                             /* that each window shows */
} walk;

static void begin_walk(const kiln_fused_group *group, int64_t band, walk *w) {
    *w = (walk){units_of(group, band)};
    w->strips = kiln_ceil_div(w->units.end - w->units.first, group->strip_units);
    find_band(group, band, w->band);
    for (int i = 0; i < group->count; i++) w->lines[i] = (kiln_span){w->band[i].first, w->band[i].first};
}

/* A window shows all that has been written or is about to be, but for what no later line reads. */
static void place_windows(const kiln_fused_group *group, walk *w) {
    for (int i = 0; i < group->count; i++) w->bytes[i].first = INT64_MAX;
    for (int i = 0; i < group->count; i++) {
        const kiln_fused_step *member = &group->members[i];
        const kiln_span lines = {w->lines[i].first, kiln_max(w->lines[i].end, w->lines[i].first + 1)};
        for (int t = 0; t < member->access_count && lines.first < w->band[i].end; t++) {
            const kiln_span bytes = bytes_of(member, &member->accesses[t], lines);
            kiln_span *window = &w->bytes[member->accesses[t].writer];
            window->first = kiln_min(window->first, bytes.first & -KILN_ALIGNMENT);
            if (!is_empty(w->lines[i])) window->end = kiln_max(window->end, bytes.end);
        }
    }
}

static bool next_strip(const kiln_fused_group *group, walk *w) {
    if (w->strip++ == w->strips) return false;
    const int64_t end = w->units.first + (w->units.end - w->units.first) * w->strip / w->strips;
    kiln_span needs[KILN_MAX_FUSED_STEPS];
    own_lines(group, (kiln_span){w->units.first, end}, needs);
    for (int i = group->count; i--;) {
        const int64_t done = w->lines[i].end, missing = is_empty(needs[i]) ? 0 : kiln_max(needs[i].end - done, 0);
        const int64_t taken = kiln_round_up(missing, group->members[i].task->lines.grain);
        needs[i] = w->lines[i] = (kiln_span){done, kiln_max(kiln_min(done + taken, w->band[i].end), done)};
        add_needs(group, i, needs);
    }
    place_windows(group, w);
    return true;
}

static bool has_window(const kiln_fused_group *group, int index) {
    return !group->members[index].shared && group->members[index].accesses->writer == index;
}

/* ---- Running ---- */

/* `held` is the bytes of its block that each window holds, from its first on. */
static void run_member(const kiln_fused_group *group, int index, kiln_span lines, const kiln_span *held,
                       kiln_cpu_arguments call) {
    const kiln_fused_step *member = &group->members[index];
    void *buffers[KILN_MAX_BINDINGS];
    for (uint32_t b = 0; b < member->launch->binding_count; b++)
        buffers[b] = kiln_cpu_address(member->launch->bindings[b]);
    for (const kiln_line_access *access = member->accesses; access < member->accesses + member->access_count;
         access++) {
        if (!has_window(group, access->writer)) continue;
        /* Where the block would begin, which is outside the workspace. */
        const uintptr_t window = (uintptr_t)call.workspace + (uintptr_t)group->members[access->writer].window_at;
        buffers[access->view] = (void *)(window - (uintptr_t)held[access->writer].first); /* NOLINT(*-int-to-ptr) */
    }
    call.parameters = member->launch->parameters;
    call.buffers = buffers;
    member->task->lines.run(&call, lines.first, lines.end);
}

/* Lines that are still needed move to the window's beginning only once its spare room is used up. */
static void slide_window(const kiln_fused_step *member, char *workspace, kiln_span wanted, kiln_span *held) {
    char *window = workspace + member->window_at;
    const int64_t kept = held->end - wanted.first;
    if (kept <= 0 || wanted.end - held->first > member->window_bytes) {
        if (kept > 0) memmove(window, window + (wanted.first - held->first), (size_t)kept);
        held->first = wanted.first;
    }
    held->end = wanted.end;
}

static void run_band(const kiln_cpu_arguments *call, size_t band) {
    const struct kiln_fused_group_call *p = call->parameters;
    const kiln_fused_group *group = p->group;
    double *seconds = group->seconds + band * (size_t)group->count;
    if (p->timed) memset(seconds, 0, (size_t)group->count * sizeof *seconds);
    kiln_span held[KILN_MAX_FUSED_STEPS] = {0};
    walk w;
    for (begin_walk(group, (int64_t)band, &w); next_strip(group, &w);) {
        for (int i = 0; i < group->count; i++) {
            if (p->timed) seconds[i] -= kiln_seconds();
            if (has_window(group, i)) slide_window(&group->members[i], call->workspace, w.bytes[i], &held[i]);
            if (!is_empty(w.lines[i])) run_member(group, i, w.lines[i], held, *call);
            if (p->timed) seconds[i] += kiln_seconds();
        }
    }
}

/* ---- Planning ---- */

bool kiln_fused_group_append(kiln_fused_group *group, const kiln_step *step, const kiln_task *task) {
    if (group->count == KILN_MAX_FUSED_STEPS || !task->lines.run) return false;
    if (taps_of(step) && !kiln_is_flat(step, taps_of(step))) return false;
    kiln_fused_step *member = &group->members[group->count];
    *member = (kiln_fused_step){step, task,
                                .lines = kiln_axes_count(&step->output, 0, taps_of(step) ? 3 : step->output.rank > 0)};
    for (int view = step->input_count; view >= 0; view--) {
        const int block = kiln_step_view(step, view)->block;
        int writer = 0;
        while (writer < group->count && group->members[writer].step->output.block != block) writer++;
        if (writer == group->count && block != step->output.block) continue;
        if (member->access_count == KILN_MAX_LINE_ACCESSES) return false;
        kiln_line_access *access = &member->accesses[member->access_count++];
        *access = (kiln_line_access){view, writer};
        if (!describe_touch(step, access)) return false;
    }
    if (!member->accesses->pitch) return false;
    group->units = group->count++ ? kiln_min(group->units, member->lines) : member->lines;
    return true;
}

static double bytes_written(const kiln_fused_step *member) {
    const kiln_view *output = &member->step->output;
    return (double)kiln_view_count(output) * (double)kiln_type_size(output->type);
}

/* For each byte of a tensor that is written whole, and then read. */
static double spill_seconds(double bytes, int64_t threads) {
    if (bytes > KILN_HOST_CACHE_BYTES) return 2 * DRAM_SECONDS;
    return bytes > (double)threads * CACHE_BYTES / 2 ? SPILL_SECONDS : 0;
}

/* The same for each byte of a window, in strips of this size. */
static double strip_spill_seconds(double strip_bytes, int64_t threads) {
    if (strip_bytes <= CACHE_BYTES / 2) return 0;
    const double filled = strip_bytes * (double)threads / KILN_HOST_CACHE_BYTES;
    return SPILL_SECONDS * fmin(strip_bytes / CACHE_BYTES, 0.9) + DRAM_SECONDS * fmin(filled * filled, 1);
}

/* What it costs to hand a member's output on through memory, beyond what it would in the cache. */
static double traffic_seconds(const kiln_fused_step *member, int64_t threads) {
    const double bytes = bytes_written(member);
    return bytes * (spill_seconds(bytes, threads) + (threads > 1 ? CROSSING_SECONDS : 0));
}

/* What a member saves by reading shared blocks while their new lines are in the cache: the way back. */
static double reuse_seconds(const kiln_fused_group *group, const kiln_fused_step *member, int64_t threads,
                            double window_seconds) {
    double seconds = 0;
    for (int t = 1; t < member->access_count; t++) {
        const kiln_fused_step *writer = &group->members[member->accesses[t].writer];
        const double bytes = bytes_written(writer);
        if (writer->shared && writer != member)
            seconds += bytes * fmax(spill_seconds(bytes, threads) - window_seconds, 0) / 2;
    }
    return seconds;
}

/* The time of the thread with the most to do. */
static double estimate(kiln_fused_group *group, int64_t threads, int64_t bands) {
    double written = 0, weights = 0;
    int64_t least = 1; /* units in a strip */
    for (int i = 0; i < group->count; i++) {
        written += bytes_written(&group->members[i]);
        weights += group->members[i].task->lines.weight_bytes;
        least =
            kiln_max(least, kiln_ceil_div(group->members[i].task->lines.grain * group->units, group->members[i].lines));
    }
    const double unit_bytes = written / (double)group->units;
    group->bands = bands;
    group->strip_units = kiln_min(kiln_max((int64_t)(fmax(STRIP_BYTES, weights) / unit_bytes), least),
                                  kiln_ceil_div(group->units, bands));
    const double strip_bytes = unit_bytes * (double)group->strip_units;
    const double strip_seconds =
        group->count * CALL_SECONDS + (weights + strip_bytes > CACHE_BYTES ? weights * WEIGHT_SECONDS : 0);
    const double window_seconds = strip_spill_seconds(strip_bytes, threads);
    double member_seconds[KILN_MAX_FUSED_STEPS];
    for (int i = 0; i < group->count; i++) {
        const kiln_fused_step *member = &group->members[i];
        member_seconds[i] = member->task->lines.seconds + (member->shared ? traffic_seconds(member, threads)
                                                                          : bytes_written(member) * window_seconds);
        member_seconds[i] -= reuse_seconds(group, member, threads, window_seconds);
    }
    double longest = 0, seconds = 0;
    for (int64_t band = 0; band < bands; band++) {
        kiln_span spans[KILN_MAX_FUSED_STEPS];
        if (!find_band(group, band, spans)) return HUGE_VAL;
        const kiln_span units = units_of(group, band);
        if (band % kiln_ceil_div(bands, threads) == 0) seconds = 0;
        seconds += (double)kiln_ceil_div(units.end - units.first, group->strip_units) * strip_seconds;
        for (int i = 0; i < group->count; i++) {
            const kiln_fused_step *member = &group->members[i];
            const int64_t lines = kiln_round_up(kiln_max(spans[i].end - spans[i].first, 0), member->task->lines.grain);
            seconds +=
                member_seconds[i] * (double)lines / (double)kiln_round_up(member->lines, member->task->lines.grain);
        }
        longest = fmax(longest, seconds);
    }
    return longest + (bands > 1 ? BARRIER_SECONDS : 0);
}

double kiln_fused_group_seconds(kiln_fused_group *group, int64_t threads) {
    if (group->count == 1) {
        const double seconds = group->members->task->lines.seconds + CALL_SECONDS;
        const double traffic =
            traffic_seconds(group->members, threads) + group->members->task->lines.weight_bytes * WEIGHT_SECONDS;
        return fmin(seconds + traffic, (seconds + traffic) / (double)threads + BARRIER_SECONDS);
    }
    return estimate(group, threads, kiln_min(threads, group->units));
}

/* More bands cost more lines, but let a thread that is ahead help one that is behind. */
static void divide(kiln_fused_group *group, int64_t threads) {
    int64_t bands = kiln_min(threads, group->units);
    const double seconds = estimate(group, threads, bands);
    while (threads > 1 && bands < MOST_BANDS_PER_THREAD * threads && 2 * bands <= group->units &&
           estimate(group, threads, 2 * bands) < 1.01 * seconds)
        bands *= 2;
    if (group->bands != bands) estimate(group, threads, bands);
}

static void size_windows(kiln_fused_group *group) {
    int64_t sizes[KILN_MAX_FUSED_STEPS] = {0}, kept[KILN_MAX_FUSED_STEPS] = {0};
    for (int64_t band = 0; band < group->bands; band++) {
        int64_t ends[KILN_MAX_FUSED_STEPS] = {0};
        walk w;
        for (begin_walk(group, band, &w); next_strip(group, &w);) {
            for (int i = 0; i < group->count; i++) {
                sizes[i] = kiln_max(sizes[i], w.bytes[i].end - w.bytes[i].first);
                kept[i] = kiln_max(kept[i], ends[i] - w.bytes[i].first);
                ends[i] = w.bytes[i].end;
            }
        }
    }
    for (int i = 0; i < group->count; i++) group->members[i].window_bytes = sizes[i] + SPARE_SLIDES * kept[i];
}

kiln_status kiln_fused_group_prepare(kiln_loader *loader, kiln_fused_group *group, kiln_arena *arena, kiln_error *err) {
    divide(group, loader->capabilities->compute_units);
    size_windows(group);
    int64_t at = 0;
    kiln_launch *launches = kiln_arena_allocate(arena, (size_t)group->count, sizeof *launches);
    group->seconds = kiln_arena_allocate(arena, (size_t)(group->bands * group->count), sizeof *group->seconds);
    group->code = kiln_code_acquire(loader, &(kiln_recipe_launch){.function = run_band});
    if (!launches || !group->seconds || !group->code || !group->code->kernel) return kiln_out_of_memory(err);
    for (int i = 0; i < group->count; i++) {
        const kiln_task *task = group->members[i].task;
        kiln_launch own[KILN_MAX_LAUNCHES];
        kiln_task_launches(task, &(kiln_task_memory){0}, own);
        at = kiln_max(at, (int64_t)own[task->launch_count - 1].workspace_bytes);
        group->members[i].launch = &launches[i];
    }
    for (int i = 0; i < group->count; i++) {
        if (!has_window(group, i)) continue;
        group->members[i].window_at = at = kiln_round_up(at, KILN_ALIGNMENT);
        at += group->members[i].window_bytes;
    }
    group->workspace_bytes = (size_t)at;
    return KILN_OK;
}

void kiln_fused_group_release(kiln_loader *loader, kiln_fused_group *group) { kiln_code_release(loader, group->code); }

kiln_launch kiln_fused_group_launch(kiln_fused_group *group, bool timed) {
    group->call = (struct kiln_fused_group_call){group, timed};
    return (kiln_launch){.kernel = group->code->kernel,
                         .groups = {(uint32_t)group->bands, 1, 1},
                         .parameters = &group->call,
                         .parameter_bytes = sizeof group->call,
                         .workspace_bytes = group->workspace_bytes};
}

double kiln_fused_group_share(const kiln_fused_group *group, int member) {
    double own = 0, all = 0;
    for (int64_t i = 0; i < group->bands * group->count; i++) {
        all += group->seconds[i];
        own += i % group->count == member ? group->seconds[i] : 0;
    }
    return all > 0 ? own / all : 1.0 / group->count;
}
