/* The search for the problems that the cache does not settle. */
#pragma once

#include "tune/records.h"

/* Work below which a step, or all of a plan, is not worth a trial. */
#define KILN_TINY_STEP 2e5
#define KILN_TINY_PLAN 4e7

typedef struct kiln_option {
    kiln_candidate candidate;
    kiln_hash sources[KILN_MAX_LAUNCHES];
    int source_count;
    double seconds; /* for the whole step; 0 until it is timed */
    bool tried;     /* it is not to be timed again, but as the leader */
    bool failed;    /* it does not compile, or is wrong */
    bool picked;    /* for this round */
} kiln_option;

typedef struct kiln_problem {
    const kiln_task *task; /* the first of the steps that pose it */
    double work;           /* of that step */
    double count;          /* all those steps' work over that */
    kiln_choice choice;
    bool open; /* the rest is only for those that the search is to decide */
    kiln_option *options, *leader;
    int option_count;
    bool loaded, checked; /* the leader */
    bool untimed;         /* it is not to be timed, or cannot be */
    double gain;          /* of the leader over the first guess */
} kiln_problem;

#define FOR_EACH_OPTION(option, problem)                                                                               \
    for (kiln_option *option = (problem)->options; /* NOLINT(bugprone-macro-parentheses): a name */                    \
         (option) < (problem)->options + (problem)->option_count; (option)++)

typedef struct kiln_search {
    kiln_loader *loader;
    const kiln_session_options *options;
    kiln_records records;
    kiln_arena arena;
    KILN_ARRAY_OF(kiln_problem *) problems; /* the costliest first */
    double runs;                            /* that the plan is expected to have */
    int threads;
    bool full, may_time;

    kiln_table sources; /* whether each is compiled, or due to be */
    double start, trial_seconds, compile_seconds;
    int compiled;
    bool broken; /* the device failed, which ends the search */
    bool reporting;
    double progress;
} kiln_search;

/* search.c: decides each open problem, and leaves it with no leader only if nothing can run it. */
void kiln_search_run(kiln_search *search);
/* Stores the leader with the problem's `choice.effort`. */
void kiln_search_store(const kiln_search *search, kiln_problem *problem);

/* trials.c: compiles the picked options in parallel, and marks those that fail. The leaders' code is kept. */
void kiln_trials_compile(kiln_search *search, bool leaders);
int kiln_trials_missing_sources(kiln_search *search, const kiln_option *option, kiln_hash *identity);
void kiln_trials_expect_sources(kiln_search *search, const kiln_option *option);
/* Times the picked options against the leader, which is expected to take `seconds`. A wrong leader is left failed. */
void kiln_trials_run(kiln_search *search, kiln_problem *problem, double seconds);
/* Tells the user, if they asked. */
void kiln_trials_report(kiln_search *search, double done);
