/* The self-test: the check that a kernel gets before its first use, on steps of its own. */
#include "configuration.h"
#include "tune/harness.h"
#include "tune/proxy.h"
#include "tune/selftest_steps.h"
#include "tune/signature.h"

#include <kiln/selftest.h>
#include <math.h>

static const kiln_family *family_at(const kiln_device *device, size_t index) {
    const kiln_family *const *families =
        !KILN_GPU_KERNELS || kiln_device_is_cpu(device) ? kiln_cpu_families() : kiln_gpu_families();
    for (; index && *families; index--) families++;
    return *families;
}

const char *kiln_selftest_family(const kiln_device *device, size_t index) {
    const kiln_family *family = device ? family_at(device, index) : NULL;
    return family ? family->name : NULL;
}

typedef struct selftest {
    kiln_loader *loader;
    const kiln_capabilities *device;
    const kiln_family *family;
    void (*visit)(void *user, const kiln_kernel_report *report);
    void *user;
    bool found_wrong;
} selftest;

static void report(const selftest *test, const kiln_candidate *candidate, const kiln_step *step,
                   kiln_kernel_report facts) {
    const kiln_candidate_string kernel = kiln_candidate_text(candidate);
    const kiln_label problem = kiln_step_label(step);
    facts.kernel = kernel.text;
    facts.problem = problem.text;
    facts.flops = kiln_step_flops(step);
    test->visit(test->user, &facts);
}

/* The family's variants for a step, the lowest estimate first. */
static void propose(const selftest *test, const kiln_step *step, kiln_candidates *out) {
    kiln_candidates_find(step, test->device, out);
    int kept = 0;
    for (int i = 0; i < out->count; i++)
        if (out->items[i].family == test->family) out->items[kept++] = out->items[i];
    out->count = kept;
}

static kiln_status check(selftest *test, const kiln_task *task, kiln_error *err) {
    kiln_step_part proxy;
    kiln_step_part_whole(&proxy, task->step);
    if (test->device->language != KILN_LANGUAGE_HOST) kiln_proxy_for_check(test->loader, task, &proxy);
    report(test, &task->choice, &proxy.step, (kiln_kernel_report){.event = KILN_KERNEL_STARTING});
    kiln_harness *harness;
    kiln_check_result result;
    KILN_TRY(kiln_harness_create(test->loader, task, &proxy.step, &harness, err));
    const kiln_status status = kiln_harness_check(harness, &task->choice, &result, err);
    kiln_harness_destroy(harness);
    if (status) return status;
    test->found_wrong |= result != KILN_CHECK_RIGHT;
    report(test, &task->choice, &proxy.step,
           (kiln_kernel_report){.event = result == KILN_CHECK_RIGHT ? KILN_KERNEL_RIGHT : KILN_KERNEL_WRONG});
    return KILN_OK;
}

static kiln_status time_best_of_few(kiln_harness *harness, const kiln_candidate *candidate, double *best,
                                    kiln_error *err) {
    enum { RUNS = 5 };
    kiln_harness_candidate ready;
    kiln_status status = kiln_harness_add(harness, candidate, true, &ready, err);
    *best = INFINITY;
    const double start = kiln_seconds();
    for (int run = 0; run < RUNS && !status && (!run || kiln_seconds() - start < 0.5); run++) {
        double seconds;
        if (!(status = kiln_harness_time(harness, &ready, &seconds, err))) *best = fmin(*best, seconds);
    }
    kiln_harness_remove(harness, &ready);
    return status;
}

/* A software device gets the small step, which is already slow enough. */
static kiln_status measure(const selftest *test, int index, kiln_type type, kiln_error *err) {
    kiln_step_part layer, proxy;
    kiln_candidates variants;
    kiln_selftest_step(test->family->primitive, index, type, !test->device->info.software, &layer);
    propose(test, &layer.step, &variants);
    if (!variants.count) return KILN_OK;
    kiln_task task = {.step = &layer.step, .choice = variants.items[0]};
    kiln_proxy_for_timing(test->loader, &task, task.choice.seconds, &proxy);
    task.step = &proxy.step;
    report(test, &task.choice, task.step, (kiln_kernel_report){.event = KILN_KERNEL_STARTING});
    kiln_harness *harness;
    double seconds;
    KILN_TRY(kiln_harness_create(test->loader, &task, task.step, &harness, err));
    const kiln_status status = time_best_of_few(harness, &task.choice, &seconds, err);
    kiln_harness_destroy(harness);
    if (!status)
        report(test, &task.choice, task.step,
               (kiln_kernel_report){.event = KILN_KERNEL_TIMED, .milliseconds = seconds * 1e3});
    return status;
}

/* `*first` receives the first step that the family takes, or -1. */
static kiln_status check_type(selftest *test, kiln_type type, bool thorough, int *first, kiln_error *err) {
    kiln_step_part part;
    *first = -1;
    for (int index = 0;
         (thorough || *first < 0) && kiln_selftest_step(test->family->primitive, index, type, false, &part); index++) {
        kiln_candidates variants;
        propose(test, &part.step, &variants);
        if (variants.count && *first < 0) *first = index;
        for (int i = 0; i < variants.count && (thorough || !i); i++)
            KILN_TRY(check(test, &(kiln_task){.step = &part.step, .choice = variants.items[i]}, err));
    }
    return KILN_OK;
}

static kiln_status run_family(selftest *test, bool thorough, kiln_error *err) {
    const kiln_primitive primitive = test->family->primitive;
    int first_half = -1, first_single;
    if (test->device->language != KILN_LANGUAGE_HOST) KILN_TRY(check_type(test, KILN_F16, thorough, &first_half, err));
    KILN_TRY(check_type(test, KILN_F32, thorough, &first_single, err));
    const bool is_main = primitive == KILN_CONV || primitive == KILN_MATMUL || primitive == KILN_ATTENTION;
    if (!is_main || test->family->plain || test->found_wrong || (first_half < 0 && first_single < 0)) return KILN_OK;
    return first_half >= 0 ? measure(test, first_half, KILN_F16, err) : measure(test, first_single, KILN_F32, err);
}

kiln_status kiln_selftest_run(kiln_device *device, size_t family, bool thorough,
                              void (*visit)(void *user, const kiln_kernel_report *report), void *user,
                              kiln_error *err) {
    if (!device || !visit || !family_at(device, family))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a self-test needs a device, one of its families and a function");
    selftest test = {
        .device = kiln_device_capabilities(device), .family = family_at(device, family), .visit = visit, .user = user};
    KILN_TRY(kiln_loader_create(device, NULL, NULL, 0, &test.loader, err));
    const kiln_status status = run_family(&test, thorough, err);
    kiln_loader_destroy(test.loader);
    return status;
}
