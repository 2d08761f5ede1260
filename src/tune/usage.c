/* Use adds up. A job of one picture never pays for a trial, but a thousand such jobs do. So the cache counts the runs
 * of all processes, and a session that ends makes the search that they have paid for. */
#include "base/math.h"
#include "ir/step_part.h"
#include "tune/data.h"
#include "tune/search.h"

#include <math.h>
#include <stdlib.h>

enum { UNDISTURBED_PROCESSES = 10 }; /* someone who is trying kiln out never waits for a search */
/* How much the runs must have grown since the latest search, for a choice that was timed and for one that was not. */
#define TIMED_GROWTH 8.0
#define UNTIMED_GROWTH 1.5
/* A CPU has no other reason to write the cache, which would show in a job shorter than this. */
#define SHORTEST_CPU_SECONDS 0.1

struct kiln_step_usage {
    kiln_step_part step; /* the first to pose the problem */
    double weight;       /* all its steps' work over this one's */
    double seconds;      /* for one of them, by the estimate */
    int steps;
    int64_t effort; /* of the choice */
    bool timed;
    atomic_int_fast64_t step_runs;
};

kiln_step_usage *kiln_usage_watch(kiln_search *search, const kiln_problem *problem) {
    const kiln_step *step = problem->task->step;
    const kiln_choice *choice = &problem->choice;
    if (!search->may_time || search->deferred || problem->work < KILN_TINY_STEP || !choice->effort ||
        choice->effort >= KILN_MANY_RUNS || !kiln_cache_is_writable(search->records.cache))
        return NULL;
    for (int i = 0; i < step->input_count; i++)
        if (!kiln_data_is_periodic(step, i)) return NULL; /* its real constants will be gone */
    kiln_tuner *tuner = search->tuner;
    kiln_signature signature = kiln_signature_of(step);
    kiln_hash_add_int(&signature.kind, signature.size);
    kiln_step_usage *usage = kiln_table_find(&tuner->usage, signature.kind);
    if (!usage) {
        usage = kiln_arena_allocate(&tuner->arena, 1, sizeof *usage);
        if (!usage || !kiln_table_put(&tuner->usage, signature.kind, usage)) return NULL;
        kiln_step_part_whole(&usage->step, step);
        usage->step.step.node = NULL;
        usage->weight = problem->count;
        usage->seconds = problem->task->choice.seconds;
        usage->steps = problem->steps;
    }
    usage->effort = choice->effort;
    usage->timed = choice->cost != 0;
    return usage;
}

void kiln_tuner_count_run(const kiln_tuner *tuner, kiln_task *const *tasks, size_t count) {
    for (size_t i = 0; tuner->usage.count && i < count; i++)
        if (tasks[i] && tasks[i]->usage)
            atomic_fetch_add_explicit(&tasks[i]->usage->step_runs, 1, memory_order_relaxed);
}

static bool is_due(const kiln_step_usage *own, kiln_usage total) {
    if (total.processes <= UNDISTURBED_PROCESSES) return false;
    if (own->timed) return (double)total.runs >= TIMED_GROWTH * (double)kiln_max(own->effort, total.searched_runs);
    return (double)total.runs >= UNTIMED_GROWTH * (double)total.searched_runs;
}

/* Stores the new counts. Lists the problems that are due, with their runs in `weights`, and returns their number. */
static size_t add_up(const kiln_tuner *tuner, bool may_search, kiln_task *tasks, double *weights, double *most_runs) {
    kiln_records records;
    kiln_records_open(&records, tuner->loader);
    size_t count = 0;
    for (size_t i = 0; i < tuner->usage.capacity; i++) {
        const kiln_step_usage *own = tuner->usage.slots[i].value;
        if (!own || !own->step_runs) continue;
        kiln_usage total = kiln_usage_find(&records, &own->step.step);
        total.runs += kiln_ceil_div(own->step_runs, own->steps);
        if (may_search && is_due(own, total)) {
            total.searched_runs = total.runs;
            tasks[count].step = &own->step.step;
            weights[count++] = own->weight * (double)total.runs;
            *most_runs = fmax(*most_runs, (double)total.runs);
        }
        kiln_usage_store(&records, &own->step.step, total);
    }
    kiln_cache_save(records.cache);
    kiln_records_close(&records);
    return count;
}

static bool is_worth_counting(const kiln_tuner *tuner) {
    double seconds = 0;
    for (size_t i = 0; i < tuner->usage.capacity; i++) {
        const kiln_step_usage *own = tuner->usage.slots[i].value;
        if (own) seconds += (double)own->step_runs * own->seconds;
    }
    return seconds > (kiln_device_is_cpu(kiln_loader_device(tuner->loader)) ? SHORTEST_CPU_SECONDS : 0);
}

static void count_and_search(kiln_tuner *tuner) {
    kiln_task *tasks = kiln_arena_allocate(&tuner->arena, tuner->usage.count, sizeof *tasks);
    double *weights = kiln_arena_allocate(&tuner->arena, tuner->usage.count, sizeof *weights), runs = 0;
    if (!tasks || !weights) return;
    const bool may_search = !kiln_loader_check_cancelled(tuner->loader, NULL) &&
                            !kiln_device_finish(kiln_loader_device(tuner->loader), NULL);
    const size_t count = add_up(tuner, may_search, tasks, weights, &runs);
    /* Saving has shown whether the file can be written. */
    if (!count || !kiln_cache_is_writable(kiln_loader_cache(tuner->loader))) return;
    kiln_log(&tuner->options->logger, KILN_LOG_INFO,
             "%zu problems have run up to %.0f times; looking for faster kernels", count, runs);
    for (size_t i = 0; i < count; i++) weights[i] /= runs;
    kiln_tune_deferred(tuner, tasks, weights, count, runs);
    for (size_t i = 0; i < count; i++) kiln_task_release(tuner->loader, &tasks[i]);
}

void kiln_tuner_finish(kiln_tuner *tuner) {
    if (tuner->usage.count && is_worth_counting(tuner)) count_and_search(tuner);
    kiln_table_free(&tuner->usage);
    kiln_table_free(&tuner->verdicts);
    kiln_arena_free(&tuner->arena);
}
