/* The search for the problems that the cache does not settle. */
#pragma once

#include "tune/records.h"
#include "tune/tune.h"

/* Work below which a step, or all of a plan, is not worth a trial. */
#define KILN_TINY_STEP 2e5
#define KILN_TINY_PLAN 4e7

/* The runs that a job of unknown length is taken to have. No longer job gets a more thorough search. */
enum { KILN_MANY_RUNS = 10000 };

typedef struct kiln_option {
    kiln_candidate candidate;
    kiln_hash sources[KILN_MAX_LAUNCHES];
    int source_count;
    double seconds; /* for the whole step; 0 until it is timed */
    bool tried;     /* it is not to be timed again, but as the leader */
    bool failed;    /* it does not compile, or is wrong */
    bool spills;    /* so it gave way as the first guess */
    bool picked;    /* for this round */
} kiln_option;

typedef struct kiln_problem {
    const kiln_task *task; /* the first of the steps that pose it */
    double work;           /* of that step */
    double count;          /* all those steps' work over that */
    int steps;             /* that pose it */
    kiln_choice choice;
    bool open; /* the rest is only for those that the search is to decide */
    kiln_option *options, *leader;
    int option_count;
    bool loaded, settled; /* the leader is compiled; it is checked, and timed if that was worth it */
    int spilled;          /* first guesses */
    bool untimed;         /* it is not to be timed, or cannot be */
    double gain;          /* of the leader over the first guess */
} kiln_problem;

#define FOR_EACH_OPTION(option, problem)                                                                               \
    for (kiln_option *option = (problem)->options; /* NOLINT(bugprone-macro-parentheses): a name */                    \
         (option) < (problem)->options + (problem)->option_count; (option)++)

typedef struct kiln_search {
    kiln_tuner *tuner;
    kiln_loader *loader; /* these two are the tuner's */
    const kiln_session_options *options;
    kiln_records records;
    kiln_arena arena;
    KILN_ARRAY_OF(kiln_problem *) problems; /* the costliest first */
    double runs;                            /* that the plan is expected to have */
    int threads;
    bool full, may_time;
    bool deferred; /* the runs are those that have been made, and they call for a new search */

    kiln_table sources; /* whether each is compiled, or due to be */
    double start, trial_seconds, compile_seconds;
    int compiled;
    bool stopped;       /* the device failed, or the caller cancelled */
    kiln_status status; /* if that is also the end of the plan */
    kiln_error *err;
    bool reporting;
    double progress, reported; /* the latest report's share, and its time */
} kiln_search;

/* tune.c: tunes problems that have been run `runs` times, and leaves their tasks loaded. */
void kiln_tune_deferred(kiln_tuner *tuner, kiln_task *tasks, const double *weights, size_t count, double runs);

/* usage.c: the counter for a problem whose choice may be searched once it has been used enough; else NULL. */
kiln_step_usage *kiln_usage_watch(kiln_search *search, const kiln_problem *problem);

/* check.c: whether a loaded task's kernel may be used. That takes a check, unless it has passed one before. */
kiln_status kiln_check_task(kiln_search *search, const kiln_task *task, bool *usable, kiln_error *err);
/* The same for an option, which is marked if it fails, or with `may_spill` false if it spills. An error stops the
 * search. */
void kiln_check_option(kiln_search *search, const kiln_problem *problem, kiln_option *option, bool may_spill);
/* Bars the family of a kernel that made the device fail while it ran alone. */
void kiln_check_blame(kiln_search *search, const kiln_step *step, const kiln_candidate *candidate);

/* search.c: whether the search has to end, as it does once the caller cancels. */
bool kiln_search_stopped(kiln_search *search);
/* Decides each open problem, and leaves it with no leader only if nothing can run it. */
void kiln_search_run(kiln_search *search);
/* Stores the leader with the problem's `choice.effort`. */
void kiln_search_store(const kiln_search *search, kiln_problem *problem);

/* trials.c: compiles the picked options in parallel, and marks those that fail. The leaders' code is kept. */
void kiln_trials_compile(kiln_search *search, bool leaders);
int kiln_trials_missing_sources(kiln_search *search, const kiln_option *option, kiln_hash *identity);
void kiln_trials_expect_sources(kiln_search *search, const kiln_option *option);
/* Times the picked options against the leader, which is expected to take `seconds`. */
void kiln_trials_run(kiln_search *search, kiln_problem *problem, double seconds);
/* Tells the user, if they asked. */
void kiln_trials_report(kiln_search *search, double done);
