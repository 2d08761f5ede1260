/* Compiles and times options. Each such attempt is marked in the cache first, in case it ends the process. */
#include "base/math.h"
#include "tune/harness.h"
#include "tune/proxy.h"
#include "tune/search.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_BATCH = 16 };

/* Values in search->sources, whose addresses are what count. */
static char missing, expected, present;

static void *state_of(kiln_search *search, kiln_hash source) {
    void *state = kiln_table_find(&search->sources, source);
    if (state) return state;
    state = kiln_loader_has_code(search->loader, source) ? &present : &missing;
    kiln_table_put(&search->sources, source, state); /* it only saves asking again */
    return state;
}

int kiln_trials_missing_sources(kiln_search *search, const kiln_option *option, kiln_hash *identity) {
    int count = 0;
    for (int i = 0; i < option->source_count; i++) {
        if (state_of(search, option->sources[i]) != &missing) continue;
        if (identity) kiln_hash_add(identity, &option->sources[i], sizeof(kiln_hash));
        count++;
    }
    return count;
}

void kiln_trials_expect_sources(kiln_search *search, const kiln_option *option) {
    for (int i = 0; i < option->source_count; i++)
        if (state_of(search, option->sources[i]) == &missing)
            kiln_table_put(&search->sources, option->sources[i], &expected);
}

void kiln_trials_report(kiln_search *search, double done) {
    if (!search->options->tuning_progress || search->deferred || (!search->reporting && done >= 1)) return;
    const double now = kiln_seconds();
    if (search->reporting && done <= search->progress && now - search->reported < 0.1) return;
    search->reporting = true;
    search->reported = now;
    search->progress = fmax(search->progress, done);
    search->options->tuning_progress(search->options->tuning_progress_user, search->progress);
}

typedef struct batch {
    int count, source_count;
    kiln_task tasks[MAX_BATCH];
    kiln_option *options[MAX_BATCH];
} batch;

static void compile_batch(kiln_search *search, batch *b) {
    if (kiln_search_stopped(search)) b->count = b->source_count = 0;
    if (!b->count) return;
    kiln_hash attempts[MAX_BATCH];
    for (int i = 0; i < b->count; i++)
        attempts[i] = kiln_attempt_begin(&search->records, b->tasks[i].step, &b->tasks[i].choice);
    const double start = kiln_seconds();
    kiln_tasks_load(search->loader, b->tasks, (size_t)b->count);
    search->compile_seconds += kiln_seconds() - start;
    search->compiled += b->source_count;
    for (int i = 0; i < b->count; i++) {
        kiln_attempt_end(&search->records, attempts[i]);
        b->options[i]->failed = !kiln_task_is_loaded(&b->tasks[i]);
        kiln_task_release(search->loader, &b->tasks[i]);
    }
    b->count = b->source_count = 0;
}

/* Marks the option's sources as compiled, and gives the number that were not. */
static int claim_sources(kiln_search *search, const kiln_option *option) {
    int count = 0;
    for (int i = 0; i < option->source_count; i++) {
        count += state_of(search, option->sources[i]) != &present;
        kiln_table_put(&search->sources, option->sources[i], &present);
    }
    return count;
}

/* Other problems may have counted on a source that did not compile. */
static void spread_failure(kiln_search *search, const kiln_problem *problem, kiln_option *option) {
    for (int i = 0; i < option->source_count; i++)
        option->failed |= !kiln_loader_has_code(search->loader, option->sources[i]);
    if (option->failed)
        kiln_log(&search->options->logger, KILN_LOG_DEBUG, "%s: \"%s\" does not compile",
                 kiln_step_label(problem->task->step).text, kiln_candidate_text(&option->candidate).text);
}

static bool is_wanted(const kiln_problem *problem, const kiln_option *option, bool leaders) {
    return leaders ? option == problem->leader && !problem->loaded : option->picked;
}

void kiln_trials_compile(kiln_search *search, bool leaders) {
    batch b = {0};
    for (size_t p = 0; p < search->problems.count; p++) {
        const kiln_problem *problem = search->problems.items[p];
        FOR_EACH_OPTION (option, problem) {
            const int sources = is_wanted(problem, option, leaders) ? claim_sources(search, option) : 0;
            if (!sources) continue;
            /* A suspect goes alone, so that a second crash is surely its own. */
            const bool alone = kiln_faults_crashes(&search->records, &option->candidate);
            if (alone) compile_batch(search, &b);
            b.tasks[b.count] = (kiln_task){problem->task->step, option->candidate, .trial = !leaders};
            b.options[b.count++] = option;
            b.source_count += sources;
            kiln_trials_report(search, leaders ? 0.4 * p / search->problems.count : 0);
            if (alone || b.count == MAX_BATCH || b.source_count >= search->threads) compile_batch(search, &b);
        }
    }
    compile_batch(search, &b);
    for (size_t p = 0; p < search->problems.count && !kiln_search_stopped(search); p++) {
        kiln_problem *problem = search->problems.items[p];
        FOR_EACH_OPTION (option, problem)
            if (is_wanted(problem, option, leaders)) spread_failure(search, problem, option);
        problem->loaded |= leaders && problem->leader && !problem->leader->failed;
    }
}

typedef struct contest {
    kiln_search *search;
    kiln_problem *problem;
    kiln_harness *harness;
    kiln_harness_candidate slots[2];
    kiln_harness_candidate *leader, *challenger;
    const kiln_option *running; /* the latest to be launched */
    kiln_error err;
} contest;

static kiln_status time_again(contest *c, const kiln_harness_candidate *candidate, kiln_option *option) {
    double seconds;
    if (kiln_search_stopped(c->search)) return kiln_fail(&c->err, KILN_CANCELLED, "the search has stopped");
    c->running = option;
    KILN_TRY(kiln_harness_time(c->harness, candidate, &seconds, &c->err));
    if (!option->seconds || seconds < option->seconds) option->seconds = seconds;
    return KILN_OK;
}

/* Some drivers finish compiling at a kernel's first launch, so that one's excess counts as compilation. */
static kiln_status warm_up(contest *c, const kiln_harness_candidate *candidate, kiln_option *option) {
    option->seconds = 0;
    const double start = kiln_seconds();
    KILN_TRY(time_again(c, candidate, option));
    const double middle = kiln_seconds();
    KILN_TRY(time_again(c, candidate, option));
    c->search->compile_seconds += fmax(0, (middle - start) - 2 * (kiln_seconds() - middle));
    return KILN_OK;
}

/* The two take turns, and each is judged by its best time in them: the leader's earlier times may be from a quieter
 * moment. The bar for staying in rises with each turn, and to win takes a clear gain, since timing is noisy. On a GPU a
 * turn costs little beside the compilation that went before, so there are more. */
static kiln_status challenge(contest *c, kiln_option *option) {
    static const double quick[] = {1.5, 1.15, 1.02}, thorough[] = {2.2, 1.6, 1.3, 1.15, 1.05, 1, 1};
    const bool brief = !c->search->full && c->search->records.device->language == KILN_LANGUAGE_HOST;
    const double *bars = brief ? quick : thorough, winning = c->search->full ? 0.97 : 0.93;
    const size_t turns = brief ? KILN_COUNT(quick) : KILN_COUNT(thorough);
    kiln_problem *problem = c->problem;
    KILN_TRY(warm_up(c, c->challenger, option));
    problem->leader->seconds = 0;
    for (size_t turn = 0; turn <= turns; turn++) {
        if (turn) KILN_TRY(time_again(c, c->challenger, option));
        KILN_TRY(time_again(c, c->leader, problem->leader));
        if (option->seconds > (turn < turns ? bars[turn] : winning) * problem->leader->seconds) return KILN_OK;
    }
    kiln_check_option(c->search, problem, option, true);
    if (option->failed || c->search->stopped) return KILN_OK;
    problem->gain *= problem->leader->seconds / option->seconds;
    problem->leader = option;
    kiln_harness_candidate *loser = c->leader;
    c->leader = c->challenger;
    c->challenger = loser;
    return KILN_OK;
}

/* False if the option could not be run. */
static bool attempt(contest *c, kiln_option *option) {
    kiln_search *search = c->search;
    const kiln_step *step = c->problem->task->step;
    kiln_trials_report(search, 0);
    const bool leads = option == c->problem->leader;
    const kiln_hash mark = kiln_attempt_begin(&search->records, step, &option->candidate);
    kiln_loader_get_figures(search->loader)->tuning_trials += !option->tried;
    option->tried = true;
    kiln_status status =
        kiln_harness_add(c->harness, &option->candidate, true, leads ? c->leader : c->challenger, &c->err);
    if (!status) {
        status = leads ? warm_up(c, c->leader, option) : challenge(c, option);
        if (status == KILN_DEVICE_ERROR) {
            search->stopped = true;
            kiln_check_blame(search, step, &c->running->candidate);
        }
    }
    if (status == KILN_CANCELLED) option->tried = false;
    kiln_harness_remove(c->harness, c->challenger);
    kiln_attempt_end(&search->records, mark);
    if (!status) kiln_faults_forgive(&search->records, &option->candidate);

    const kiln_logger *logger = &search->options->logger;
    const kiln_candidate_string name = kiln_candidate_text(&option->candidate);
    if (status)
        kiln_log(logger, KILN_LOG_DEBUG, "%s: \"%s\" was not timed: %s", kiln_step_label(step).text, name.text,
                 c->err.message);
    else
        kiln_log(logger, KILN_LOG_DEBUG, "%s: \"%s\" takes %.4f ms (estimate %.4f)%s", kiln_step_label(step).text,
                 name.text, option->seconds * 1e3, option->candidate.seconds * 1e3,
                 option == c->problem->leader ? ", and leads" : "");
    return !status;
}

void kiln_trials_run(kiln_search *search, kiln_problem *problem, double seconds) {
    contest c = {.search = search, .problem = problem};
    c.leader = &c.slots[0];
    c.challenger = &c.slots[1];
    kiln_task task = *problem->task;
    task.choice = problem->leader->candidate;
    kiln_step_part proxy;
    kiln_proxy_for_timing(search->loader, &task, seconds, &proxy);
    problem->untimed =
        kiln_harness_create(search->loader, &task, &proxy.step, &c.harness, &c.err) || !attempt(&c, problem->leader);
    FOR_EACH_OPTION (option, problem) {
        if (!option->picked || option->failed || problem->untimed || kiln_search_stopped(search)) continue;
        if (!kiln_faults_bar(&search->records, &option->candidate)) attempt(&c, option);
    }
    if (c.harness) kiln_harness_remove(c.harness, c.leader);
    kiln_harness_destroy(c.harness);
}
