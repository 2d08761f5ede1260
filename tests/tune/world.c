#include "tune/world.h"

#include "kernels/trial.h"
#include "support/testing.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The linker gives these names their meaning. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define WRAP(function) __typeof__(function) __real_##function, __wrap_##function
WRAP(kiln_candidates_find);
WRAP(kiln_seconds);
WRAP(kiln_process_id);
WRAP(kiln_device_compile);
WRAP(kiln_device_record);
WRAP(kiln_device_time);
WRAP(kiln_device_replay);
WRAP(kiln_task_spills);

enum { REPEATED_STEPS = 16, CHECKED_SIDE = 24 };

static struct {
    const kiln_capabilities *device; /* not the CPU that a GPU is checked against */
    const test_variant *variants;
    test_outcome *outcome;
    atomic_llong microseconds;
    int last_prepared;
    atomic_bool cancelled;
    kiln_table variant_of; /* each recording's */
} world;

int64_t test_process_id;
int test_runs;
bool test_device_fails_later;

static kiln_candidate plain_candidate(const kiln_step *step, const kiln_capabilities *device) {
    kiln_candidates all;
    __real_kiln_candidates_find(step, device, &all);
    int at = 0;
    while (!all.items[at].family->plain) assert_true(++at < all.count);
    return all.items[at];
}

static kiln_status prepare(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                           kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    const int index = world.last_prepared = candidate->parameters[0] - 1;
    const test_flaw flaw = world.variants[index].flaw;
    kiln_step *own = kiln_arena_copy(arena, step, 1, sizeof *step);
    assert_non_null(own);
    own->conv.taps.pad[2] += flaw == TEST_WRONG;
    const kiln_candidate plain = plain_candidate(own, device);
    KILN_TRY(plain.family->prepare(&plain, own, device, arena, recipe, err));
    const char **source = &recipe->launches[0].source;
    if (*source)
        *source = kiln_arena_format(arena, "%s\n%s// %d\n", *source, flaw == TEST_BAD_SOURCE ? "}" : "", index);
    return KILN_OK;
}

static const kiln_family family = {"made_up", KILN_CONV, .prepare = prepare};
static const kiln_family other_family = {"other", KILN_CONV, .prepare = prepare};

void __wrap_kiln_candidates_find(const kiln_step *step, const kiln_capabilities *device, kiln_candidates *out) {
    out->count = 0;
    kiln_candidate plain = plain_candidate(step, device);
    plain.seconds = 1;
    kiln_candidates_offer(out, plain);
    for (const test_variant *v = world.variants; device == world.device && v->estimate; v++)
        kiln_candidates_offer(out, (kiln_candidate){v->other_family ? &other_family : &family,
                                                    {(int32_t)(v - world.variants) + 1},
                                                    (float)v->estimate});
}

double __wrap_kiln_seconds(void) { return (double)++world.microseconds * 1e-6; }

kiln_status __wrap_kiln_device_compile(kiln_device *device, const char *source, const kiln_kernel_layout *layout,
                                       kiln_bytes *binary, kiln_error *err) {
    world.microseconds += 500000;
    return __real_kiln_device_compile(device, source, layout, binary, err);
}

static kiln_hash hash_of(const kiln_recording *recording) { return kiln_hash_bytes(&recording, sizeof(void *)); }

kiln_status __wrap_kiln_device_record(kiln_device *device, const kiln_launch *launches, size_t count,
                                      kiln_recording **out, kiln_error *err) {
    KILN_TRY(__real_kiln_device_record(device, launches, count, out, err));
    kiln_table_remove(&world.variant_of, hash_of(*out));
    if (world.last_prepared >= 0 && kiln_device_capabilities(device) == world.device)
        assert_true(kiln_table_put(&world.variant_of, hash_of(*out), (void *)&world.variants[world.last_prepared]));
    world.last_prepared = -1;
    return KILN_OK;
}

kiln_status __wrap_kiln_device_time(kiln_device *device, kiln_recording *recording, double *seconds, kiln_error *err) {
    (void)device;
    const test_variant *variant = kiln_table_find(&world.variant_of, hash_of(recording));
    *seconds = variant ? variant->seconds : 1;
    world.microseconds += (long long)(*seconds * 1e6);
    world.last_prepared = -1;
    if (!variant) return KILN_OK;
    world.outcome->timed[variant - world.variants]++;
    if (variant->flaw == TEST_IS_CANCELLED) world.cancelled = true;
    if (variant->flaw == TEST_EXITS) _exit(TEST_EXIT_STATUS);
    return variant->flaw == TEST_LOSES_DEVICE ? kiln_fail(err, KILN_DEVICE_ERROR, "the device is lost") : KILN_OK;
}

kiln_status __wrap_kiln_device_replay(kiln_device *device, kiln_recording *recording, kiln_error *err) {
    const test_variant *variant = kiln_table_find(&world.variant_of, hash_of(recording));
    if (variant && variant->flaw == TEST_LOSES_DEVICE) return kiln_fail(err, KILN_DEVICE_ERROR, "the device is lost");
    return __real_kiln_device_replay(device, recording, err);
}

uint32_t __wrap_kiln_task_spills(const kiln_loader *loader, const kiln_task *task) {
    (void)loader;
    return !task->choice.family->plain && world.variants[task->choice.parameters[0] - 1].flaw == TEST_SPILLS ? 256 : 0;
}

int64_t __wrap_kiln_process_id(void) { return test_process_id ? test_process_id : __real_kiln_process_id(); }
/* NOLINTEND(bugprone-reserved-identifier) */

static void take_message(void *user, kiln_log_level level, const char *message) {
    test_outcome *outcome = user;
    const size_t length = strlen(outcome->log);
    outcome->warnings += level == KILN_LOG_WARNING;
    snprintf(outcome->log + length, sizeof outcome->log - length, "%s\n", message);
}

static void take_progress(void *user, double done) {
    test_outcome *outcome = user;
    assert_true(done >= outcome->progress && done <= 1);
    outcome->progress = done;
}

test_outcome test_start(kiln_device *device, kiln_session_options options, const test_variant *variants, int side) {
    test_outcome outcome = {0};
    world.device = kiln_device_capabilities(device);
    world.variants = variants;
    world.outcome = &outcome;
    world.last_prepared = -1;
    options.logger = (kiln_logger){take_message, &outcome, KILN_LOG_DEBUG};
    options.tuning_progress = take_progress;
    options.tuning_progress_user = &outcome;
    options.threads = 2;

    char row[200];
    snprintf(row, sizeof row, "conv/tuned f32[1,1,%d,%d,32] f32[32,1,3,3,32] -> f32[1,1,%d,%d,32] pad=1,1", side, side,
             side, side);
    test_case test;
    assert_true(test_case_parse(row, TEST_AS_WRITTEN, &test));
    kiln_task tasks[REPEATED_STEPS] = {0};
    for (int i = 0; i < REPEATED_STEPS; i++) tasks[i].step = &test.step;

    kiln_cache *cache;
    kiln_loader *loader;
    assert_ok(kiln_cache_open(&options, &cache, &err));
    assert_ok(kiln_loader_create(device, cache, &options.logger, options.threads, &loader, &err));
    world.cancelled = false;
    kiln_loader_watch(loader, &world.cancelled);
    kiln_tuner tuner = {loader, &options};
    const double start = __wrap_kiln_seconds();
    outcome.status = kiln_tune(&tuner, tasks, REPEATED_STEPS, NULL);
    outcome.seconds = __wrap_kiln_seconds() - start;
    outcome.chosen = tasks->choice.family->plain ? -1 : tasks->choice.parameters[0] - 1;
    if (!outcome.status) assert_ok(kiln_tasks_prepare(loader, tasks, REPEATED_STEPS, &err));
    if (!outcome.status && side <= CHECKED_SIDE && !test_runs) {
        test_trial trial;
        test_trial_begin(&trial, &test, !kiln_device_is_cpu(device));
        assert_true(test_trial_run(&trial, loader, &tasks->choice));
        test_trial_end(&trial);
    }
    for (int i = 0; i < test_runs * REPEATED_STEPS; i++)
        kiln_tuner_count_run(&tuner, &(kiln_task *){&tasks[i % REPEATED_STEPS]}, 1);
    if (test_device_fails_later) kiln_tuner_suspect_kernels(&tuner);
    for (int i = 0; i < REPEATED_STEPS; i++) kiln_task_release(loader, &tasks[i]);
    outcome.figures = *kiln_loader_get_figures(loader);
    kiln_tuner_finish(&tuner);
    outcome.later_trials = kiln_loader_get_figures(loader)->tuning_trials - outcome.figures.tuning_trials;
    assert_int_equal(kiln_loader_get_figures(loader)->constant_bytes, 0);
    kiln_loader_destroy(loader);
    kiln_cache_close(cache);
    kiln_table_free(&world.variant_of);
    world.outcome = NULL;
    return outcome;
}
