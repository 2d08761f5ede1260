/* Checks a kernel against the CPU before its first use: on a GPU once for each source, device and driver. */
#include "base/math.h"
#include "tune/harness.h"
#include "tune/proxy.h"
#include "tune/search.h"

#include <string.h>

/* A check that could not fill the device holds for steps up to this many times as large. */
enum { SIZE_MARGIN = 4 };

/* For tests on drivers that execute nothing. */
static bool trusts_kernels(void) {
    const char *setting = kiln_setting("KILN_TRUST_KERNELS");
    return setting && strcmp(setting, "0") != 0;
}

/* NULL if memory ran out. */
static kiln_verdict *verdict_for(kiln_search *search, kiln_hash sources) {
    kiln_tuner *tuner = search->tuner;
    kiln_verdict *verdict = kiln_table_find(&tuner->verdicts, sources);
    if (verdict) return verdict;
    verdict = kiln_arena_allocate(&tuner->arena, 1, sizeof *verdict);
    if (!verdict || !kiln_table_put(&tuner->verdicts, sources, verdict)) return NULL;
    *verdict = kiln_verdict_find(&search->records, sources);
    return verdict;
}

void kiln_check_blame(kiln_search *search, const kiln_step *step, const kiln_candidate *candidate) {
    if (candidate->family->plain) return;
    search->tuner->blamed = true;
    kiln_faults_add_family(&search->records, step, candidate->family);
    kiln_log(&search->options->logger, KILN_LOG_WARNING,
             "kernel \"%s\" made %s fail on %s; no %s kernel will be used with this driver",
             kiln_candidate_text(candidate).text, search->records.name, kiln_step_label(step).text,
             candidate->family->name);
}

static kiln_status run_check(kiln_search *search, const kiln_task *task, const kiln_step *proxy, bool *right,
                             kiln_error *err) {
    const kiln_logger *logger = &search->options->logger;
    const kiln_candidate_string name = kiln_candidate_text(&task->choice);
    kiln_trials_report(search, 0);
    const double start = kiln_seconds();
    const kiln_hash mark = kiln_attempt_begin(&search->records, task->step, &task->choice);
    kiln_harness *harness;
    kiln_check_result result = KILN_CHECK_UNFINISHED;
    kiln_error cause;
    kiln_status status = kiln_harness_create(search->loader, task, proxy, &harness, &cause);
    if (!status) status = kiln_harness_check(harness, &task->choice, &result, &cause);
    kiln_harness_destroy(harness);
    kiln_attempt_end(&search->records, mark);
    const double seconds = kiln_seconds() - start;
    search->start += seconds; /* checks lie outside the search's budget */

    *right = result == KILN_CHECK_RIGHT;
    if (result == KILN_CHECK_DEVICE_FAILED) kiln_check_blame(search, task->step, &task->choice);
    if (status == KILN_UNSUPPORTED) {
        kiln_log(logger, KILN_LOG_INFO, "%s: \"%s\" cannot be checked, so it is not used: %s",
                 kiln_step_label(task->step).text, name.text, cause.message);
        return KILN_OK;
    }
    if (status) return kiln_fail(err, status, "checking kernel \"%s\": %s", name.text, cause.message);
    kiln_loader_get_figures(search->loader)->kernels_checked++;
    kiln_faults_forgive(&search->records, &task->choice);
    if (*right) {
        kiln_log(logger, KILN_LOG_INFO, "checked \"%s\" on %s in %.1f ms", name.text, kiln_step_label(proxy).text,
                 seconds * 1e3);
        return KILN_OK;
    }
    kiln_faults_add_wrong(&search->records, task->step, &task->choice);
    kiln_log(logger, KILN_LOG_WARNING, "kernel \"%s\" gives wrong output on %s for %s; not using it", name.text,
             search->records.name, kiln_step_label(task->step).text);
    return KILN_OK;
}

kiln_status kiln_check_task(kiln_search *search, const kiln_task *task, bool *usable, kiln_error *err) {
    *usable = true;
    if (task->choice.family->plain || trusts_kernels()) return KILN_OK;
    kiln_step_part proxy;
    if (search->records.device->language == KILN_LANGUAGE_HOST) {
        kiln_proxy_for_timing(search->loader, task, task->choice.seconds, &proxy);
        return run_check(search, task, &proxy.step, usable, err);
    }
    const kiln_hash sources = kiln_task_source_hash(task);
    kiln_verdict *verdict = verdict_for(search, sources);
    if (!verdict) return kiln_out_of_memory(err);
    if (!verdict->suspect && kiln_ceil_div(kiln_view_count(&task->step->output), SIZE_MARGIN) <= verdict->outputs)
        return KILN_OK;
    if (verdict->suspect) {
        const bool fits = kiln_step_span_bytes(task->step) <= KILN_HARNESS_MOST_BYTES;
        if (fits) KILN_TRY(run_check(search, task, task->step, usable, err));
        kiln_verdict_set_suspect(&search->records, sources, verdict->suspect = false);
        if (!*usable || verdict->outputs == INT64_MAX) return KILN_OK;
    }
    const bool fills = kiln_proxy_for_check(search->loader, task, &proxy);
    KILN_TRY(run_check(search, task, &proxy.step, usable, err));
    if (!*usable) return KILN_OK;
    verdict->outputs =
        fills ? INT64_MAX : kiln_max(kiln_view_count(&proxy.step.output), kiln_view_count(&task->step->output));
    kiln_verdict_store(&search->records, task, sources, verdict->outputs);
    return KILN_OK;
}

kiln_status kiln_tuner_check(kiln_tuner *tuner, const kiln_task *task, bool *usable, kiln_error *err) {
    kiln_search search = {.tuner = tuner, .loader = tuner->loader, .options = tuner->options, .err = err};
    kiln_records_open(&search.records, tuner->loader);
    *usable = !kiln_faults_bar(&search.records, &task->choice);
    const kiln_status status = *usable ? kiln_check_task(&search, task, usable, err) : KILN_OK;
    kiln_trials_report(&search, 1);
    kiln_records_close(&search.records);
    return status;
}

void kiln_check_option(kiln_search *search, const kiln_problem *problem, kiln_option *option, bool may_spill) {
    enum { HARMLESS_SPILL_BYTES = 64 };
    kiln_task task = *problem->task;
    task.choice = option->candidate;
    task.trial = true;
    kiln_tasks_load(search->loader, &task, 1);
    bool usable = false;
    const bool loaded = kiln_task_is_loaded(&task);
    option->spills = loaded && !may_spill && kiln_task_spills(search->loader, &task) > HARMLESS_SPILL_BYTES;
    if (loaded && !option->spills) search->status = kiln_check_task(search, &task, &usable, search->err);
    kiln_task_release(search->loader, &task);
    /* A challenger that cannot be checked only loses. */
    if (search->status == KILN_OUT_OF_MEMORY && option != problem->leader) search->status = KILN_OK;
    option->failed = !kiln_search_stopped(search) && !usable && !option->spills;
}

void kiln_tuner_suspect_kernels(kiln_tuner *tuner) {
    if (tuner->blamed || !tuner->verdicts.count) return;
    tuner->blamed = true;
    kiln_records records;
    kiln_records_open(&records, tuner->loader);
    for (size_t i = 0; i < tuner->verdicts.capacity; i++)
        if (tuner->verdicts.slots[i].value) kiln_verdict_set_suspect(&records, tuner->verdicts.slots[i].key, true);
    kiln_cache_save(records.cache);
    kiln_records_close(&records);
}
