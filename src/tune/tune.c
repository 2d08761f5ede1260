/* Groups steps into problems, settles what it can from the cache, has the rest searched, and applies the choices.
 * Whatever is decided is stored, timed or not, so that the next process decides the same and has nothing to do. */
#include "tune/tune.h"

#include "base/math.h"
#include "tune/search.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A choice's effort is the number of runs that its search was worth. */
enum {
    UNTIMED_EFFORT = 32, /* at most, if nothing was to be timed */
    FULL_EFFORT = INT32_MAX,
    RETUNE_FACTOR = 8, /* a job this much longer searches again */
    NEAR = 2,          /* doublings, within which sizes count as alike */
};

/* A step that takes this long fills a GPU, so what is best for it holds for larger ones. */
#define FILLING_SECONDS 1e-4

static int64_t effort_of(const kiln_search *search) {
    if (search->full) return FULL_EFFORT;
    return (int64_t)fmin(search->runs, search->may_time ? KILN_MANY_RUNS : UNTIMED_EFFORT);
}

static int by_cost(const void *first, const void *second) {
    const kiln_problem *a = *(kiln_problem *const *)first, *b = *(kiln_problem *const *)second;
    const double x = a->count * a->task->choice.seconds, y = b->count * b->task->choice.seconds;
    return x != y ? (x < y) - (x > y) : (a->task > b->task) - (a->task < b->task);
}

/* Each task stands for `weights[i]` steps, or for one if that is NULL. */
static bool group_tasks(kiln_search *search, const kiln_task *tasks, const double *weights, size_t count,
                        kiln_problem **problem_of) {
    kiln_table known = {0};
    size_t i = 0;
    for (; i < count; i++) {
        kiln_signature signature = kiln_signature_of(tasks[i].step);
        kiln_hash_add_int(&signature.kind, signature.size);
        kiln_problem *problem = kiln_table_find(&known, signature.kind);
        if (!problem) {
            problem = kiln_arena_allocate(&search->arena, 1, sizeof *problem);
            if (!problem || !kiln_table_put(&known, signature.kind, problem) || !KILN_APPEND(search->problems, problem))
                break;
            *problem = (kiln_problem){.task = &tasks[i], .work = kiln_step_work(tasks[i].step), .gain = 1};
        }
        problem->count += (weights ? weights[i] : 1) * kiln_step_work(tasks[i].step) / problem->work;
        problem->steps++;
        problem_of[i] = problem;
    }
    kiln_table_free(&known);
    if (i == count) qsort(search->problems.items, search->problems.count, sizeof(kiln_problem *), by_cost);
    return i == count;
}

static bool open_problem(kiln_search *search, kiln_problem *problem, const kiln_candidates *candidates) {
    problem->options = kiln_arena_allocate(&search->arena, (size_t)candidates->count, sizeof *problem->options);
    if (!problem->options) return false;
    problem->open = true;
    problem->option_count = candidates->count;
    for (int i = 0; i < candidates->count; i++) {
        kiln_option *option = &problem->options[i];
        option->candidate = candidates->items[i];
        option->source_count =
            kiln_loader_list_code(search->loader, problem->task->step, &option->candidate, option->sources);
        char line[sizeof(kiln_candidate_string) + 2];
        snprintf(line, sizeof line, "\n%s\n", kiln_candidate_text(&option->candidate).text);
        option->tried = search->full && strstr(problem->choice.tried, line);
    }
    return true;
}

static const char *reason_for_miss(const kiln_choice *choice) {
    if (!*choice->kernel.text) return "nothing like it has been tuned on this device";
    if (!choice->same_driver) return "it was tuned with another version of the driver or of kiln";
    return choice->same_problem ? "it was tuned less than this job calls for" : "other sizes have been tuned";
}

/* Whether a search at another size makes one at this size needless. A model that is given pictures of all sizes must
 * not search for each, so the amount of work may differ freely, unless the other was too little to fill a GPU. */
static bool stands_for(const kiln_search *search, const kiln_choice *other, const kiln_task *task, int64_t size) {
    const kiln_capabilities *device = search->records.device;
    if (search->full || !other->same_driver || kiln_size_distance(other->size >> 8, size >> 8) > NEAR) return false;
    const int doublings = (int)((size & 0xFF) - (other->size & 0xFF));
    return doublings <= NEAR || device->info.software || device->language == KILN_LANGUAGE_HOST ||
           ldexp(task->choice.seconds, -doublings) >= FILLING_SECONDS;
}

/* Takes another size's kernel where timing preferred it, or where it is near and saves compiling. Else the estimates
 * for this size decide, with no trial. */
static bool borrow(kiln_search *search, kiln_problem *problem, const kiln_candidates *candidates, int64_t size) {
    kiln_choice *choice = &problem->choice;
    const kiln_candidate *lent = kiln_candidates_named(candidates, choice->kernel.text);
    const bool near = kiln_size_distance(choice->size, size) <= NEAR, preferred = choice->first_cost > choice->cost;
    const bool on_gpu = search->records.device->language != KILN_LANGUAGE_HOST;
    const bool outdated = choice->outdated;
    *choice = (kiln_choice){choice->kernel, choice->size, kiln_min(choice->effort, KILN_MANY_RUNS)};
    if (lent && !outdated &&
        (near ? preferred || on_gpu : preferred && lent->seconds < 2 * problem->task->choice.seconds)) {
        kiln_choice_store(&search->records, problem->task->step, choice);
        return true;
    }
    *choice = (kiln_choice){.size = size};
    problem->untimed = true;
    return open_problem(search, problem, candidates);
}

/* Leaves the problem with a choice from the cache, or else open, with at most a guess. False if memory ran out. */
static bool consult_cache(kiln_search *search, kiln_problem *problem) {
    const kiln_step *step = problem->task->step;
    const kiln_signature signature = kiln_signature_of(step);
    const int64_t effort = effort_of(search);
    kiln_loader_figures *figures = kiln_loader_get_figures(search->loader);
    kiln_choice *choice = &problem->choice;
    kiln_choice_find(&search->records, signature, choice);
    const bool suffices = choice->effort > effort / RETUNE_FACTOR || (choice->cost && !search->may_time);
    const bool enough = search->full ? choice->effort == FULL_EFFORT : suffices && !search->deferred;
    if (choice->same_problem && enough && !choice->outdated) {
        figures->cache_hits++;
        return true;
    }

    kiln_candidates candidates;
    kiln_candidates_find(step, search->records.device, &candidates);
    if (choice->same_problem && enough) { /* today's estimates replace the old guess, with no trial */
        figures->cache_hits++;
        *choice = (kiln_choice){.size = signature.size, .effort = choice->effort};
        problem->untimed = true;
        return open_problem(search, problem, &candidates);
    }
    if (candidates.count < 2) {
        *choice = (kiln_choice){0};
        return open_problem(search, problem, &candidates);
    }
    if (enough && stands_for(search, choice, problem->task, signature.size)) {
        figures->cache_hits++;
        return borrow(search, problem, &candidates, signature.size);
    }
    figures->cache_misses += !search->deferred;
    if (!search->deferred)
        kiln_log(&search->options->logger, KILN_LOG_DEBUG, "cache miss for %s: %s", kiln_step_label(step).text,
                 reason_for_miss(choice));
    /* A guess is worth more than the estimates if it was timed, and is either near or about to be timed again. */
    if (!choice->cost || !(search->may_time || kiln_size_distance(choice->size, signature.size) <= NEAR))
        *choice->kernel.text = '\0';
    if (choice->cost && choice->same_problem) problem->gain = (double)choice->first_cost / (double)choice->cost;
    if (!choice->same_problem) {
        choice->effort = 0;
        *choice->tried = '\0';
    }
    choice->size = signature.size;
    return open_problem(search, problem, &candidates);
}

static bool has_timed_a_rival(const kiln_problem *problem) {
    int timed = 0;
    FOR_EACH_OPTION (option, problem) timed += option->tried;
    return timed > 1;
}

/* Where the CPU made no trial, the next process comes to the same choices, and no file is needed. */
static void conclude(kiln_search *search) {
    const bool needless = search->records.device->language == KILN_LANGUAGE_HOST && !search->trial_seconds;
    for (size_t i = 0; i < search->problems.count; i++) {
        kiln_problem *problem = search->problems.items[i];
        if (!problem->leader) continue;
        problem->choice.kernel = kiln_candidate_text(&problem->leader->candidate);
        if (search->stopped || problem->option_count < 2) continue;
        problem->choice.effort = kiln_max(problem->choice.effort, effort_of(search));
        if (needless && !search->full) continue;
        /* With only the first guess timed, the choice is still a guess, and stays due for a search. */
        if (search->deferred && !problem->choice.cost && !has_timed_a_rival(problem)) problem->leader->seconds = 0;
        if (search->full) *problem->choice.tried = '\0';
        kiln_search_store(search, problem);
    }
}

/* The lowest estimate after `passed` that is not barred, or NULL. A plain kernel is the last resort. */
static const kiln_candidate *next_best(const kiln_records *records, const kiln_candidates *candidates,
                                       const kiln_candidate *passed) {
    for (const kiln_candidate *c = passed ? passed + 1 : candidates->items; c < candidates->items + candidates->count;
         c++)
        if (c->family->plain ? !kiln_faults_wrong(records, c) : !kiln_faults_bar(records, c)) return c;
    return NULL;
}

static kiln_status fail_for_want_of_kernel(const kiln_search *search, const kiln_task *task, kiln_error *err) {
    return kiln_fail(err, KILN_DEVICE_ERROR, "every kernel for %s gives wrong output on %s",
                     kiln_step_label(task->step).text, search->records.name);
}

/* A choice is used only if it is proposed for this very step. */
static kiln_status apply(const kiln_search *search, const kiln_choice *choice, kiln_task *task, kiln_error *err) {
    const kiln_records *records = &search->records;
    const bool estimated =
        !*choice->kernel.text || !strcmp(kiln_candidate_text(&task->choice).text, choice->kernel.text);
    if (estimated && !kiln_faults_bar(records, &task->choice)) return KILN_OK;
    kiln_candidates candidates;
    kiln_candidates_find(task->step, records->device, &candidates);
    const kiln_candidate *best = kiln_candidates_named(&candidates, choice->kernel.text);
    if (!best || kiln_faults_bar(records, best)) best = next_best(records, &candidates, NULL);
    if (!best) return fail_for_want_of_kernel(search, task, err);
    task->choice = *best;
    return KILN_OK;
}

/* Steps of one problem may differ in their sources, so each GPU task is held to its own verdict. A kernel that does not
 * compile or fails its check gives way to the next. If the last does not compile, preparing it gives the reason. */
static kiln_status verify(kiln_search *search, kiln_task *task, kiln_error *err) {
    kiln_candidates candidates;
    for (const kiln_candidate *next = NULL;;) {
        bool usable = false;
        kiln_search_stopped(search);
        KILN_TRY(search->status);
        const bool loaded = kiln_task_is_loaded(task);
        if (loaded && (task->choice.family->plain || !kiln_faults_bar(&search->records, &task->choice)))
            KILN_TRY(kiln_check_task(search, task, &usable, err));
        if (usable) return KILN_OK;
        if (!next) kiln_candidates_find(task->step, search->records.device, &candidates);
        next = next_best(&search->records, &candidates, next);
        if (!next) return loaded ? fail_for_want_of_kernel(search, task, err) : KILN_OK;
        kiln_task_release(search->loader, task);
        task->choice = *next;
        kiln_tasks_load(search->loader, task, 1);
    }
}

static kiln_status verify_all(kiln_search *search, kiln_task *tasks, size_t count, kiln_error *err) {
    if (search->records.device->language == KILN_LANGUAGE_HOST) return KILN_OK;
    kiln_tasks_load(search->loader, tasks, count);
    for (size_t i = 0; i < count; i++) KILN_TRY(verify(search, &tasks[i], err));
    return KILN_OK;
}

static kiln_status choose(kiln_search *search, kiln_task *tasks, const double *weights, size_t count, kiln_error *err) {
    kiln_problem **problem_of = kiln_arena_allocate(&search->arena, count, sizeof(kiln_problem *));
    if (!problem_of || !group_tasks(search, tasks, weights, count, problem_of)) return kiln_out_of_memory(err);
    for (size_t i = 0; i < search->problems.count; i++) {
        KILN_TRY(kiln_loader_check_cancelled(search->loader, err));
        if (!consult_cache(search, search->problems.items[i])) return kiln_out_of_memory(err);
    }
    kiln_search_run(search);
    KILN_TRY(search->status);
    conclude(search);
    for (size_t i = 0; i < count; i++) {
        KILN_TRY(apply(search, &problem_of[i]->choice, &tasks[i], err));
        const kiln_task *first = problem_of[i]->task;
        tasks[i].usage = first == &tasks[i] ? kiln_usage_watch(search, problem_of[i]) : first->usage;
    }
    return KILN_OK;
}

/* `search` has its `tuner`, `runs`, `full`, `may_time` and `deferred`. */
static kiln_status run(kiln_search search, kiln_task *tasks, const double *weights, size_t count, kiln_error *err) {
    search.loader = search.tuner->loader;
    search.options = search.tuner->options;
    search.threads = search.options->threads > 0 ? search.options->threads : kiln_core_count();
    search.err = err;
    kiln_records_open(&search.records, search.loader);
    kiln_status status = choose(&search, tasks, weights, count, err);
    if (!status) status = verify_all(&search, tasks, count, err);
    kiln_trials_report(&search, 1);
    kiln_records_close(&search.records);
    kiln_table_free(&search.sources);
    free(search.problems.items);
    kiln_arena_free(&search.arena);
    return status;
}

kiln_status kiln_tune(kiln_tuner *tuner, kiln_task *tasks, size_t count, kiln_error *err) {
    const kiln_device *device = kiln_loader_device(tuner->loader);
    const kiln_session_options *options = tuner->options;
    double work = 0;
    for (size_t i = 0; i < count; i++) {
        KILN_TRY(kiln_task_estimate(tuner->loader, &tasks[i], err));
        const double own = kiln_step_work(tasks[i].step);
        if (own >= KILN_TINY_STEP) work += own;
    }
    const kiln_tuning tuning = kiln_device_capabilities(device)->cache_only ? KILN_TUNE_OFF : options->tuning;
    const bool full = tuning == KILN_TUNE_FULL, tiny = work < KILN_TINY_PLAN && !full;
    if (!count || (tiny && kiln_device_is_cpu(device))) return KILN_OK;
    const kiln_search search = {.tuner = tuner,
                                .runs =
                                    options->expected_runs && !full ? (double)options->expected_runs : KILN_MANY_RUNS,
                                .full = full,
                                .may_time = !tiny && tuning != KILN_TUNE_OFF};
    return run(search, tasks, NULL, count, err);
}

void kiln_tune_deferred(kiln_tuner *tuner, kiln_task *tasks, const double *weights, size_t count, double runs) {
    for (size_t i = 0; i < count; i++)
        if (kiln_task_estimate(tuner->loader, &tasks[i], NULL)) return;
    run((kiln_search){.tuner = tuner, .runs = runs, .may_time = true, .deferred = true}, tasks, weights, count, NULL);
}
