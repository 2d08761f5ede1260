/* Decides what is worth trying. A trial is made if the time that it can be expected to save over the job is more than
 * its own, compilation included. A kernel that serves several problems is compiled once, so they are weighed together.
 */
#include "tune/search.h"

#include "base/math.h"
#include "tune/proxy.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Limits on a fast search. On a GPU, the time includes compiling the kernels that the plan needs in any case. */
#define GPU_SECONDS 10.0
#define CPU_SECONDS 0.25 /* or one run of the plan, so that a small model's first result does not wait for trials */
#define SHARE_OF_JOB 0.2 /* at most */
#define SHARE_OF_LONG_JOB 0.01 /* of one whose length is known, it may take this much, up to LONG_SECONDS */
#define LONG_SECONDS 60.0

static bool on_cpu(const kiln_search *search) { return search->records.device->language == KILN_LANGUAGE_HOST; }

/* For one source: a usual figure, which gives way to those seen. */
static double compile_seconds(const kiln_search *search) {
    const kiln_capabilities *device = search->records.device;
    const double usual = device->language == KILN_LANGUAGE_OPENCL ? 0.4 : 0.15;
    return (usual * (device->info.software ? 2 : 1) + search->compile_seconds) / (1 + search->compiled);
}

/* Real time over estimated time, as far as the leaders have shown. */
static double calibration(const kiln_search *search) {
    double real = 1e-12, estimated = 1e-12;
    for (size_t i = 0; i < search->problems.count; i++) {
        const kiln_problem *problem = search->problems.items[i];
        if (!problem->leader || !problem->leader->seconds) continue;
        real += problem->count * problem->leader->seconds;
        estimated += problem->count * problem->leader->candidate.seconds;
    }
    return real / estimated;
}

static double step_seconds(const kiln_problem *problem, double scale) {
    if (!problem->leader) return problem->task->choice.seconds * scale;
    return problem->leader->seconds ? problem->leader->seconds : problem->leader->candidate.seconds * scale;
}

static double plan_seconds(const kiln_search *search) {
    const double scale = calibration(search);
    double seconds = 0;
    for (size_t i = 0; i < search->problems.count; i++)
        seconds += search->problems.items[i]->count * step_seconds(search->problems.items[i], scale);
    return seconds;
}

bool kiln_search_stopped(kiln_search *search) {
    if (search->reporting) kiln_trials_report(search, 0); /* the caller may cancel from there */
    if (!search->status) search->status = kiln_loader_check_cancelled(search->loader, search->err);
    return search->stopped |= search->status != KILN_OK;
}

static double seconds_left(kiln_search *search) {
    if (kiln_search_stopped(search) || !search->may_time) return -1;
    if (search->full) return INFINITY;
    const double plan = plan_seconds(search), job = plan * search->runs;
    double limit = on_cpu(search) ? fmin(plan, CPU_SECONDS) : GPU_SECONDS;
    if (search->options->expected_runs && !search->deferred)
        limit = fmax(limit, fmin(SHARE_OF_LONG_JOB * job, LONG_SECONDS));
    return fmin(search->start + limit - kiln_seconds(), SHARE_OF_JOB * job - search->trial_seconds);
}

/* Setting up a harness, and some runs of the leader and of an option that takes `rival` for the whole step. */
static double trial_seconds(const kiln_problem *problem, double seconds, double rival) {
    const kiln_step *step = problem->task->step;
    double elements = 0;
    for (int i = 0; i <= step->input_count; i++) elements += fmin((double)kiln_step_reach(step, i), 1e7);
    return 0.004 + elements * 4e-9 + 4 * (seconds + rival) * fmin(1, 2 * KILN_PROXY_SECONDS / seconds);
}

static bool is_usable(const kiln_search *search, const kiln_option *option) {
    return !option->failed && !kiln_faults_bar(&search->records, &option->candidate);
}

static bool may_be_timed(const kiln_search *search, const kiln_problem *problem) {
    if (!problem->leader || problem->untimed || !is_usable(search, problem->leader)) return false;
    return search->full || problem->work >= KILN_TINY_STEP;
}

void kiln_search_store(const kiln_search *search, kiln_problem *problem) {
    kiln_choice *choice = &problem->choice;
    choice->kernel = kiln_candidate_text(&problem->leader->candidate);
    choice->cost = (int64_t)ceil(problem->leader->seconds * 1e15 / problem->work);
    choice->first_cost = (int64_t)((double)choice->cost * problem->gain);
    kiln_choice_store(&search->records, problem->task->step, choice);
}

/* ---- First guesses ---- */

/* The cache's guess; else the lowest estimate. Sources that are compiled anyway are preferred, but only among options
 * that are nearly as fast: the choice outlives this job. */
static kiln_option *guess(kiln_search *search, kiln_problem *problem, double plan) {
    const double negligible = 0.005 * plan; /* also what each new source counts for, as every start has to load it */
    const double penalty = fmax(compile_seconds(search) / search->runs, negligible);
    const kiln_candidate *fastest = NULL;
    kiln_option *best = NULL;
    double least = INFINITY;
    FOR_EACH_OPTION (option, problem) {
        const kiln_candidate *candidate = &option->candidate;
        if (option->spills || (!is_usable(search, option) && (option->failed || !candidate->family->plain))) continue;
        if (!strcmp(kiln_candidate_text(candidate).text, problem->choice.kernel.text)) return option;
        if (!fastest) fastest = candidate;
        const bool near = candidate->family == fastest->family && candidate->seconds <= 1.1 * fastest->seconds;
        if (!near && problem->count * (candidate->seconds - fastest->seconds) > negligible) continue;
        const double cost =
            problem->count * candidate->seconds + penalty * kiln_trials_missing_sources(search, option, NULL);
        if (cost < least) best = option;
        least = fmin(least, cost);
    }
    return best;
}

enum { MOST_SPILLED_GUESSES = 4 };

/* A first guess whose registers spill gives way to the next, unless a few more spill too, or the rest are far slower.
 */
static kiln_option *guess_despite_spills(kiln_search *search, kiln_problem *problem, double plan) {
    kiln_option *next = guess(search, problem, plan), *first = NULL;
    FOR_EACH_OPTION (option, problem)
        if (option->spills && !first) first = option;
    if (!first ||
        (next && problem->spilled < MOST_SPILLED_GUESSES && next->candidate.seconds < 2 * first->candidate.seconds))
        return next;
    problem->spilled = MOST_SPILLED_GUESSES;
    FOR_EACH_OPTION (option, problem) option->spills = false;
    return first;
}

static bool replace_lost_leaders(kiln_search *search) {
    const double plan = plan_seconds(search);
    bool replaced = false;
    for (size_t i = 0; i < search->problems.count; i++) {
        kiln_problem *problem = search->problems.items[i];
        const bool spills = problem->leader && problem->leader->spills;
        if (!problem->open || (problem->leader && !spills && is_usable(search, problem->leader))) continue;
        problem->spilled += spills;
        kiln_option *leader = guess_despite_spills(search, problem, plan);
        if (leader == problem->leader && !spills) continue;
        replaced = true;
        problem->leader = leader;
        problem->loaded = false;
        problem->settled = on_cpu(search) && !search->full; /* its kernels are the very ones that the tests ran */
        if (leader) kiln_trials_expect_sources(search, leader);
    }
    return replaced;
}

static void run_trials(kiln_search *search, kiln_problem *problem, double scale) {
    const double start = kiln_seconds();
    kiln_trials_run(search, problem, step_seconds(problem, scale));
    search->trial_seconds += kiln_seconds() - start;
}

static bool same_code_is_timed(const kiln_search *search, const kiln_option *option) {
    for (size_t i = 0; i < search->problems.count && option->source_count; i++) {
        const kiln_option *other = search->problems.items[i]->leader;
        if (other && other->seconds && !memcmp(other->sources, option->sources, sizeof option->sources)) return true;
    }
    return false;
}

/* Ends with a leader for each problem that compiles and is right. Where there is time, it is timed too, which
 * calibrates the estimates. */
static void settle(kiln_search *search) {
    while (!kiln_search_stopped(search) && replace_lost_leaders(search)) {
        kiln_trials_compile(search, true);
        for (size_t i = 0; i < search->problems.count && !kiln_search_stopped(search); i++) {
            kiln_problem *problem = search->problems.items[i];
            if (!problem->leader || problem->settled || !is_usable(search, problem->leader)) continue;
            problem->settled = true;
            const bool stored =
                !strcmp(kiln_candidate_text(&problem->leader->candidate).text, problem->choice.kernel.text);
            kiln_check_option(search, problem, problem->leader, stored || problem->spilled >= MOST_SPILLED_GUESSES);
            if (problem->leader->spills || !may_be_timed(search, problem) || problem->option_count < 2) continue;
            const double scale = calibration(search);
            if (!same_code_is_timed(search, problem->leader) &&
                trial_seconds(problem, step_seconds(problem, scale), 0) < seconds_left(search))
                run_trials(search, problem, scale);
        }
    }
}

/* ---- Rounds ---- */

/* An option that might be tried. Those with one `group` have one variant, and lack the same sources. */
typedef struct prospect {
    kiln_option *option;
    kiln_hash group;
    int missing;
    double saving, cost; /* in seconds; the cost leaves out compiling */
} prospect;

typedef KILN_ARRAY_OF(prospect) prospect_list;

/* The saving is the leader's time less a soft minimum of the two times, which is softer where less is known. */
static prospect assess(kiln_search *search, const kiln_problem *problem, kiln_option *option, double scale) {
    const double seconds = step_seconds(problem, scale);
    double real = seconds, estimated = problem->leader->candidate.seconds + 1e-12, best = INFINITY;
    bool family_known = option->candidate.family == problem->leader->candidate.family;
    FOR_EACH_OPTION (sibling, problem) {
        if (sibling->candidate.family != option->candidate.family || !sibling->seconds || sibling->seconds > best)
            continue;
        best = real = sibling->seconds;
        estimated = sibling->candidate.seconds + 1e-12;
        family_known = true;
    }
    const double rival = option->candidate.seconds * real / estimated + 1e-12;
    const double sharpness = on_cpu(search) ? 12 : family_known ? 4 : 2.5;
    const double saving = seconds * (1 - pow(1 + pow(seconds / rival, sharpness), -1 / sharpness));
    prospect p = {option, .saving = saving * problem->count * search->runs, trial_seconds(problem, seconds, rival)};
    kiln_hash_add_text(&p.group, kiln_candidate_text(&option->candidate).text);
    p.missing = kiln_trials_missing_sources(search, option, &p.group);
    /* On the CPU, only a near rival is worth the wait. */
    if (on_cpu(search) && saving < 0.01 * seconds) p.saving = 0;
    const kiln_family *own = option->candidate.family, *leading = problem->leader->candidate.family;
    if (own->unpaired == leading || leading->unpaired == own) p.saving = 0;
    return p;
}

static void list_prospects(kiln_search *search, double left, prospect_list *list) {
    const double scale = calibration(search);
    for (size_t i = 0; i < search->problems.count; i++) {
        const kiln_problem *problem = search->problems.items[i];
        FOR_EACH_OPTION (option, problem) {
            if (!may_be_timed(search, problem) || option->tried || option == problem->leader) continue;
            if (!is_usable(search, option)) continue;
            const prospect p = assess(search, problem, option, scale);
            if ((search->full || (p.saving > p.cost && p.cost < left)) && !KILN_APPEND(*list, p)) return;
        }
    }
}

/* Picks the group with the best return that fits, and gives what compiling it takes; or -1 if there is none. */
static double pick_group(const kiln_search *search, const prospect_list *list, double left) {
    const prospect *best = NULL, *end = list->items + list->count;
    double best_return = search->full ? -1 : 1;
    for (const prospect *p = list->items; p < end; p++) {
        const double compiling = p->missing * compile_seconds(search);
        if (p->option->picked || compiling + p->cost > left) continue;
        double saving = 0, cost = compiling;
        for (const prospect *q = list->items; q < end; q++) {
            if (!kiln_hash_equal(p->group, q->group)) continue;
            saving += q->saving;
            cost += q->cost;
        }
        if (saving / cost > best_return) best = p;
        best_return = fmax(best_return, saving / cost);
    }
    if (!best) return -1;
    for (const prospect *p = list->items; p < end; p++) p->option->picked |= kiln_hash_equal(p->group, best->group);
    return best->missing * compile_seconds(search);
}

/* So that an interrupted full search goes on where it was. */
static void store_progress(const kiln_search *search, kiln_problem *problem) {
    char *tried = problem->choice.tried;
    size_t length = (size_t)snprintf(tried, sizeof problem->choice.tried, "\n");
    FOR_EACH_OPTION (option, problem) {
        const kiln_candidate_string name = kiln_candidate_text(&option->candidate);
        if ((option->tried || option->failed) && length + strlen(name.text) + 2 <= sizeof problem->choice.tried)
            length += (size_t)snprintf(tried + length, sizeof problem->choice.tried - length, "%s\n", name.text);
    }
    kiln_search_store(search, problem);
    kiln_cache_save(search->records.cache);
}

static void run_picked(kiln_search *search) {
    const double start = kiln_seconds();
    kiln_trials_compile(search, false);
    search->trial_seconds += kiln_seconds() - start;
    for (size_t i = 0; i < search->problems.count; i++) {
        kiln_problem *problem = search->problems.items[i];
        bool any = false;
        FOR_EACH_OPTION (option, problem) any |= option->picked && !option->failed;
        if (any && is_usable(search, problem->leader) && seconds_left(search) > 0) {
            run_trials(search, problem, calibration(search));
            if (search->full) store_progress(search, problem);
        }
        FOR_EACH_OPTION (option, problem) option->picked = false;
    }
}

/* Gives the number of options that were worth trying, or 0 if it tried none. */
static size_t run_round(kiln_search *search, size_t most_seen) {
    prospect_list list = {0};
    double left = seconds_left(search);
    if (left > 0) list_prospects(search, left, &list);
    const double spent = search->trial_seconds;
    const double done = fmax(1 - (double)list.count / fmax((double)most_seen, 1), spent / (spent + left));
    const int64_t most_groups = search->full ? kiln_max(search->threads, 4) : on_cpu(search) ? 1 : search->threads;
    int groups = 0;
    for (; list.count && groups < most_groups; groups++) {
        const double compiling = pick_group(search, &list, left);
        if (compiling < 0) break;
        left -= compiling;
    }
    free(list.items);
    if (!groups) return 0;
    kiln_trials_report(search, (search->compiled && !search->full ? 0.4 + 0.6 * done : done) * 0.99);
    run_picked(search);
    return list.count;
}

void kiln_search_run(kiln_search *search) {
    search->start = kiln_seconds();
    for (size_t most_seen = 0, seen = 1; seen; most_seen = seen > most_seen ? seen : most_seen) {
        settle(search);
        seen = run_round(search, most_seen);
    }
}
