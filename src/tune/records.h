/* What the tuner keeps in the cache about one device: its choices, and the kernels that went wrong on it. */
#pragma once

#include "task/loader.h"
#include "tune/signature.h"

typedef struct kiln_fault {
    kiln_candidate_string kernel;
    kiln_hash key;
    bool wrong; /* else an attempt that never ended */
} kiln_fault;

typedef struct kiln_records {
    kiln_cache *cache;
    const kiln_capabilities *device;
    char name[sizeof(kiln_device_info){0}.name + 160]; /* a CPU's includes its threads and instruction set */
    kiln_hash hardware, software;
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
} kiln_choice;

/* The choice for this problem if there is one, else for the nearest of its kind, preferring this driver's. */
void kiln_choice_find(const kiln_records *records, kiln_signature signature, kiln_choice *out);
void kiln_choice_store(const kiln_records *records, const kiln_step *step, const kiln_choice *choice);

/* Attempts that ended with the process or the device. */
int kiln_faults_crashes(const kiln_records *records, const kiln_candidate *candidate);
bool kiln_faults_wrong(const kiln_records *records, const kiln_candidate *candidate);
/* It was wrong once, or crashed twice. */
bool kiln_faults_bar(const kiln_records *records, const kiln_candidate *candidate);
void kiln_faults_add_wrong(kiln_records *records, const kiln_step *step, const kiln_candidate *candidate);

/* Leaves a mark in the file, which counts as a crash if the process ends before the attempt does. */
kiln_hash kiln_attempt_begin(const kiln_records *records, const kiln_step *step, const kiln_candidate *candidate);
void kiln_attempt_end(const kiln_records *records, kiln_hash attempt);
/* Makes it count at once. */
void kiln_attempt_fail(const kiln_records *records, const kiln_step *step, const kiln_candidate *candidate,
                       kiln_hash attempt);
/* For a candidate that has now run to the end: an earlier crash was not its doing. */
void kiln_faults_forgive(kiln_records *records, const kiln_candidate *candidate);
