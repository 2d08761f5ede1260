/* What the tuner keeps in the cache about one device: its choices and how much they are used, the kernels that
 * passed their checks, and those that went wrong. */
#pragma once

#include "task/loader.h"
#include "tune/signature.h"

typedef struct kiln_fault {
    kiln_candidate_string kernel;
    kiln_hash key;
    kiln_cache_kind kind; /* KILN_CACHE_WRONG, _FAILED or _ATTEMPT */
} kiln_fault;

typedef struct kiln_records {
    kiln_cache *cache;
    const kiln_capabilities *device;
    char name[sizeof(kiln_device_info){0}.name + 160]; /* a CPU's includes its threads and instruction set */
    kiln_hash hardware, driver, software;              /* `software` is the driver with kiln's version */
    KILN_ARRAY_OF(kiln_fault) faults;
} kiln_records;

void kiln_records_open(kiln_records *records, const kiln_loader *loader);
void kiln_records_close(kiln_records *records);

typedef struct kiln_choice {
    kiln_candidate_string kernel; /* empty if there is no choice */
    int64_t size;                 /* of the problem that it was made for */
    int64_t effort;               /* the number of runs that the search was worth */
    int64_t cost, first_cost;     /* femtoseconds for each unit of work, of it and of the first guess; 0 if not timed */
    char tried[2048];             /* by an unfinished full search: "\nkernel\nkernel\n" */
    bool same_problem, same_driver;
    bool outdated; /* it was never timed, and is the guess of an earlier cost model */
} kiln_choice;

/* The choice for this problem if there is one, else for the nearest of its kind, preferring this driver's. */
void kiln_choice_find(const kiln_records *records, kiln_signature signature, kiln_choice *out);
void kiln_choice_store(const kiln_records *records, const kiln_step *step, const kiln_choice *choice);

/* How much all processes have run a problem whose choice is still open to a search. */
typedef struct kiln_usage {
    int64_t runs, processes;
    int64_t searched_runs; /* `runs` at the latest search */
} kiln_usage;

/* It counts this process, whether or not that has stored anything yet. */
kiln_usage kiln_usage_find(const kiln_records *records, const kiln_step *step);
void kiln_usage_store(const kiln_records *records, const kiln_step *step, kiln_usage usage);

/* What is known of one kernel's sources. */
typedef struct kiln_verdict {
    int64_t outputs; /* of the largest step on which it was right; INT64_MAX if that filled the device */
    bool suspect;    /* since then, the device has failed in a plan that used it */
} kiln_verdict;

kiln_verdict kiln_verdict_find(const kiln_records *records, kiln_hash sources);
void kiln_verdict_store(const kiln_records *records, const kiln_task *task, kiln_hash sources, int64_t outputs);
void kiln_verdict_set_suspect(const kiln_records *records, kiln_hash sources, bool suspect);

/* Attempts that ended with the process. */
int kiln_faults_crashes(const kiln_records *records, const kiln_candidate *candidate);
bool kiln_faults_wrong(const kiln_records *records, const kiln_candidate *candidate);
/* It was wrong once or crashed twice, or its family made the device fail or was wrong thrice. */
bool kiln_faults_bar(const kiln_records *records, const kiln_candidate *candidate);
void kiln_faults_add_wrong(kiln_records *records, const kiln_step *step, const kiln_candidate *candidate);
/* For a kernel that made the device fail while it ran alone. */
void kiln_faults_add_family(kiln_records *records, const kiln_step *step, const kiln_family *family);

/* Leaves a mark in the file, which counts as a crash if the process ends before the attempt does. */
kiln_hash kiln_attempt_begin(const kiln_records *records, const kiln_step *step, const kiln_candidate *candidate);
void kiln_attempt_end(const kiln_records *records, kiln_hash attempt);
/* For a candidate that has now run to the end: an earlier crash was not its doing. */
void kiln_faults_forgive(kiln_records *records, const kiln_candidate *candidate);
