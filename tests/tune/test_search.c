/* What the tuner tries, chooses and remembers. */
#include "base/math.h"
#include "support/testing.h"
#include "tune/records.h"
#include "tune/world.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIDE = 24 };
#define MS 1e-3

static test_path cache;
static kiln_device *cpu;

static int remove_cache(void **state) {
    (void)state;
    cache = test_temporary("cache.db");
    remove(cache.text);
    test_process_id = test_runs = 0;
    test_device_fails_later = false;
    unsetenv("KILN_TRUST_KERNELS");
    return 0;
}

static test_outcome start_on(kiln_device *device, kiln_tuning tuning, const test_variant *variants) {
    const test_outcome outcome =
        test_start(device, (kiln_session_options){.cache = cache.text, .tuning = tuning}, variants, SIDE);
    assert_int_equal(outcome.status, KILN_OK);
    return outcome;
}

static void expect_warm(test_outcome outcome, int chosen) {
    assert_int_equal(outcome.chosen, chosen);
    assert_int_equal(outcome.figures.tuning_trials, 0);
    assert_int_equal(outcome.figures.kernels_compiled, 0);
    assert_int_equal(outcome.figures.kernels_checked, 0);
    assert_int_equal(outcome.figures.cache_misses, 0);
    assert_int_equal(outcome.warnings, 0);
}

static const test_variant second_is_faster[] = {{2 * MS, 2 * MS}, {2.1 * MS, 1 * MS}, {0}};

/* ---- On every device ---- */

static void the_fastest_wins_and_a_new_driver_starts_from_it(void **state) {
    (void)state;
    kiln_device *device = test_device();
    const test_outcome cold = start_on(device, KILN_TUNE_FAST, second_is_faster);
    assert_int_equal(cold.chosen, 1);
    assert_int_equal(cold.figures.tuning_trials, 2); /* the plain kernel's estimate rules it out */
    assert_true(cold.progress == 1);
    test_expect_words(cold.log, "nothing like it has been tuned");
    expect_warm(start_on(device, KILN_TUNE_FAST, second_is_faster), 1);
    expect_warm(start_on(device, KILN_TUNE_OFF, second_is_faster), 1);

    ((kiln_capabilities *)kiln_device_capabilities(device))->compiler[0] ^= 1;
    const test_outcome updated = start_on(device, KILN_TUNE_OFF, second_is_faster);
    assert_int_equal(updated.chosen, 1);
    assert_int_equal(updated.figures.kernels_compiled, !kiln_device_is_cpu(device));
    test_expect_words(updated.log, "another version of the driver");
    if (kiln_device_is_cpu(device)) return;
    expect_warm(start_on(device, KILN_TUNE_OFF, second_is_faster), 1);

    ((kiln_capabilities *)kiln_device_capabilities(device))->info.driver[0] ^= 1;
    assert_int_equal(start_on(device, KILN_TUNE_OFF, second_is_faster).figures.kernels_compiled, 1);
    expect_warm(start_on(device, KILN_TUNE_OFF, second_is_faster), 1);
}

static void a_cache_may_name_a_family_that_is_gone(void **state) {
    (void)state;
    static const test_variant earlier[] = {{2 * MS, 2 * MS}, {2.1 * MS, 1 * MS, .other_family = true}, {0}};
    static const test_variant later[] = {{2 * MS, 2 * MS}, {0}};
    assert_int_equal(start_on(test_device(), KILN_TUNE_FAST, earlier).chosen, 1);
    const test_outcome outcome = start_on(test_device(), KILN_TUNE_FAST, later);
    assert_int_equal(outcome.chosen, 0);
    assert_int_equal(outcome.warnings, 0);
}

static void a_wrong_kernel_is_rejected_and_remembered(void **state) {
    (void)state;
    const bool on_cpu = kiln_device_is_cpu(test_device());
    /* A GPU's best guess is checked too, since its driver may be at fault. */
    const test_variant variants[] = {{2 * MS, 2 * MS}, {(on_cpu ? 2.1 : 1) * MS, 1 * MS, TEST_WRONG}, {0}};
    const test_outcome cold = start_on(test_device(), KILN_TUNE_FAST, variants);
    assert_int_equal(cold.chosen, 0);
    assert_int_equal(cold.warnings, 1);
    test_expect_words(cold.log, "\"made_up 2\" gives wrong output");
    expect_warm(start_on(test_device(), KILN_TUNE_FAST, variants), 0);
    const test_outcome other_size =
        test_start(test_device(), (kiln_session_options){.cache = cache.text}, variants, 150);
    assert_int_equal(other_size.chosen, 0);
    assert_int_equal(other_size.timed[1], 0);
}

static void a_kernel_that_does_not_compile_gives_way(void **state) {
    (void)state;
    if (kiln_device_is_cpu(test_device())) skip();
    const test_variant variants[] = {{1 * MS, 1 * MS, TEST_BAD_SOURCE}, {2 * MS, 2 * MS}, {0}};
    assert_int_equal(start_on(test_device(), KILN_TUNE_OFF, variants).chosen, 1);
    expect_warm(start_on(test_device(), KILN_TUNE_OFF, variants), 1);
}

/* ---- On GPUs ---- */

static test_outcome start_short_job(kiln_tuning tuning, const test_variant *variants) {
    const kiln_session_options options = {.cache = cache.text, .tuning = tuning, .expected_runs = 1};
    return test_start(test_device(), options, variants, SIDE);
}

static void the_first_guess_is_checked_once_whatever_the_job(void **state) {
    if (kiln_device_is_cpu(test_device())) skip();
    const test_variant variants[] = {{1 * MS, 1 * MS, TEST_WRONG}, {2 * MS, 2 * MS}, {0}};
    for (kiln_tuning tuning = KILN_TUNE_FAST; tuning <= KILN_TUNE_OFF; tuning++) {
        remove_cache(state);
        const test_outcome cold = start_short_job(tuning, variants);
        assert_int_equal(cold.chosen, 1);
        assert_int_equal(cold.warnings, 1);
        assert_int_equal(cold.figures.kernels_checked, 2);
        expect_warm(start_short_job(tuning, variants), 1);
    }
}

static void trust_stores_no_verdict(void **state) {
    (void)state;
    if (kiln_device_is_cpu(test_device())) skip();
    const test_variant variants[] = {{1 * MS, 1 * MS, TEST_WRONG}, {2 * MS, 2 * MS}, {0}};
    test_runs = 1; /* so that the result is not compared */
    setenv("KILN_TRUST_KERNELS", "1", 1);
    const test_outcome trusting = start_short_job(KILN_TUNE_OFF, variants);
    assert_int_equal(trusting.chosen, 0);
    assert_int_equal(trusting.figures.kernels_checked, 0);
    unsetenv("KILN_TRUST_KERNELS");
    assert_int_equal(start_short_job(KILN_TUNE_OFF, variants).chosen, 1);
    expect_warm(start_short_job(KILN_TUNE_OFF, variants), 1);
}

static void a_first_guess_that_spills_gives_way(void **state) {
    if (kiln_device_is_cpu(test_device())) skip();
    test_variant variants[] = {{1 * MS, 1 * MS, TEST_SPILLS}, {1.5 * MS, 1 * MS}, {0}};
    assert_int_equal(start_short_job(KILN_TUNE_OFF, variants).chosen, 1);
    expect_warm(start_short_job(KILN_TUNE_OFF, variants), 1);
    remove_cache(state);
    variants[1].flaw = TEST_SPILLS;
    assert_int_equal(start_short_job(KILN_TUNE_OFF, variants).chosen, 0);
    expect_warm(start_short_job(KILN_TUNE_OFF, variants), 0);
}

static void a_failed_check_bars_the_family(void **state) {
    (void)state;
    if (kiln_device_is_cpu(test_device())) skip();
    const test_variant variants[] = {
        {1 * MS, 1 * MS, TEST_LOSES_DEVICE}, {2 * MS, 2 * MS}, {3 * MS, 3 * MS, .other_family = true}, {0}};
    const test_outcome first = start_short_job(KILN_TUNE_OFF, variants);
    assert_int_equal(first.status, KILN_DEVICE_ERROR);
    test_expect_words(first.log, "no made_up kernel will be used");
    assert_int_equal(start_short_job(KILN_TUNE_OFF, variants).chosen, 2);
}

static void after_a_failed_run_each_kernel_runs_alone_before_it_is_blamed(void **state) {
    (void)state;
    if (kiln_device_is_cpu(test_device())) skip();
    test_variant variants[] = {{1 * MS, 1 * MS}, {3 * MS, 3 * MS, .other_family = true}, {0}};
    for (int guilty = 0; guilty < 2; guilty++) {
        test_device_fails_later = true;
        assert_int_equal(start_short_job(KILN_TUNE_OFF, variants).chosen, 0);
        test_device_fails_later = false;
        if (guilty) variants[0].flaw = TEST_LOSES_DEVICE;
        const test_outcome next = start_short_job(KILN_TUNE_OFF, variants);
        assert_int_equal(next.status, guilty ? KILN_DEVICE_ERROR : KILN_OK);
        if (guilty) continue;
        assert_int_equal(next.figures.kernels_checked, 1);
        expect_warm(start_short_job(KILN_TUNE_OFF, variants), 0);
    }
    assert_int_equal(start_short_job(KILN_TUNE_OFF, variants).chosen, 1);
}

/* Gives the number of the first process that searches, or 0 if none of `processes` does. */
static int first_to_search(kiln_session_options options, int processes) {
    options.expected_runs = 1;
    for (int process = 1; process <= processes; process++) {
        test_process_id = INT32_MAX - process;
        const test_outcome outcome = test_start(test_device(), options, second_is_faster, SIDE);
        assert_int_equal(outcome.chosen, 0);
        assert_int_equal(outcome.figures.tuning_trials, 0);
        if (outcome.later_trials > 1) return process;
    }
    return 0;
}

static void use_adds_up(void **state) {
    const bool on_cpu = kiln_device_is_cpu(test_device());
    test_runs = 1000;
    assert_int_equal(first_to_search((kiln_session_options){.cache = cache.text}, 12), 11);
    expect_warm(start_short_job(KILN_TUNE_FAST, second_is_faster), 1);
    assert_int_equal(start_short_job(KILN_TUNE_FAST, second_is_faster).later_trials, 0);
    if (on_cpu) return;

    remove_cache(state);
    test_runs = 1000;
    assert_int_equal(first_to_search((kiln_session_options){.cache = cache.text, .tuning = KILN_TUNE_OFF}, 12), 0);
    assert_int_equal(first_to_search((kiln_session_options){.cache = "none", .shipped_cache = cache.text}, 12), 0);
    /* With few runs each, it takes longer to pay for compiling. */
    remove_cache(state);
    test_runs = 3;
    assert_in_range(first_to_search((kiln_session_options){.cache = cache.text}, 100), 12, 100);
}

/* ---- On the CPU alone, since the search is the same ---- */

static void a_slight_gain_does_not_count(void **state) {
    (void)state;
    const test_outcome outcome =
        start_on(cpu, KILN_TUNE_FAST, (test_variant[]){{2 * MS, 2 * MS}, {2 * MS, 1.95 * MS}, {0}});
    assert_true(outcome.timed[1] > 0);
    assert_int_equal(outcome.chosen, 0);
}

static void a_clear_loser_is_dropped_early(void **state) {
    (void)state;
    const test_variant variants[] = {{1 * MS, 1 * MS}, {1 * MS, 3 * MS}, {1.1 * MS, 0.5 * MS}, {0}};
    const test_outcome outcome = start_on(cpu, KILN_TUNE_FULL, variants);
    assert_int_equal(outcome.chosen, 2);
    assert_int_equal(outcome.timed[1], 2);
}

static void cancelling_ends_a_search_and_stores_nothing(void **state) {
    (void)state;
    test_variant variants[] = {{2 * MS, 2 * MS}, {2.1 * MS, 1 * MS, TEST_IS_CANCELLED}, {0}};
    const test_outcome outcome = test_start(cpu, (kiln_session_options){.cache = cache.text}, variants, SIDE);
    assert_int_equal(outcome.status, KILN_CANCELLED);
    assert_int_equal(outcome.timed[1], 1);
    variants[1].flaw = TEST_SOUND;
    assert_int_equal(start_on(cpu, KILN_TUNE_FAST, variants).chosen, 1);
}

static void small_jobs_cost_no_trial_and_no_file(void **state) {
    (void)state;
    kiln_session_options options = {.cache = cache.text};
    expect_warm(test_start(cpu, options, second_is_faster, 4), 0);
    options.expected_runs = 1;
    assert_int_equal(test_start(cpu, options, second_is_faster, SIDE).figures.tuning_trials, 0);
    assert_int_not_equal(access(cache.text, F_OK), 0);
    options.expected_runs = 1000;
    assert_int_equal(test_start(cpu, options, second_is_faster, SIDE).chosen, 1);
}

static void a_full_search_improves_on_one_that_ran_out_of_time(void **state) {
    (void)state;
    test_variant variants[TEST_MAX_VARIANTS + 1] = {0};
    for (int i = 0; i < TEST_MAX_VARIANTS; i++) variants[i] = (test_variant){(2 + 0.01 * i) * MS, 2 * MS};
    variants[TEST_MAX_VARIANTS - 1].seconds = 1 * MS;
    const test_outcome fast = start_on(cpu, KILN_TUNE_FAST, variants);
    assert_in_range(fast.figures.tuning_trials, 2, TEST_MAX_VARIANTS / 2);
    assert_true(fast.seconds < 0.1);
    expect_warm(start_on(cpu, KILN_TUNE_FAST, variants), 0);
    assert_int_equal(start_on(cpu, KILN_TUNE_FULL, variants).chosen, TEST_MAX_VARIANTS - 1);
    expect_warm(start_on(cpu, KILN_TUNE_FULL, variants), TEST_MAX_VARIANTS - 1);
    expect_warm(start_on(cpu, KILN_TUNE_FAST, variants), TEST_MAX_VARIANTS - 1);
}

static void other_sizes_need_no_trial(void **state) {
    (void)state;
    const kiln_session_options options = {.cache = cache.text};
    assert_int_equal(test_start(cpu, options, second_is_faster, 64).chosen, 1);
    for (int side = 40; side < 140; side++) expect_warm(test_start(cpu, options, second_is_faster, side), 1);
    expect_warm(test_start(cpu, options, second_is_faster, 1000), 1);
    /* Far away, a much lower estimate outweighs the timing; but a full search starts from the timed one. */
    const test_variant far[] = {{2 * MS, 2 * MS}, {9 * MS, 2 * MS}, {0}};
    expect_warm(test_start(cpu, options, far, 400), 0);
    const kiln_session_options full = {.cache = cache.text, .tuning = KILN_TUNE_FULL};
    const test_outcome outcome = test_start(cpu, full, far, 30);
    assert_int_equal(outcome.chosen, 1);
    test_expect_words(outcome.log, "other sizes have been tuned");
}

static void start_and_crash(const test_variant *variants) {
    fflush(NULL);
    const pid_t child = fork();
    if (!child) {
        kiln_device *device;
        if (!kiln_device_open_cpu(2, &device, NULL)) start_on(device, KILN_TUNE_FULL, variants);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), TEST_EXIT_STATUS);
}

static void a_kernel_that_twice_ends_the_process_is_not_tried_again(void **state) {
    (void)state;
    test_variant variants[8] = {0};
    for (int i = 0; i < 6; i++) variants[i] = (test_variant){(1 + i) * MS, (i == 2 ? 0.5 : 1) * MS};
    variants[6] = (test_variant){9 * MS, 0.1 * MS, TEST_EXITS};
    start_and_crash(variants);
    start_and_crash(variants);
    const test_outcome third = start_on(cpu, KILN_TUNE_FULL, variants);
    assert_int_equal(third.chosen, 2);
    assert_int_equal(third.timed[1] + third.timed[3], 0); /* the search went on where it was */
    expect_warm(start_on(cpu, KILN_TUNE_FULL, variants), 2);
}

static void one_crash_is_forgiven(void **state) {
    (void)state;
    test_variant variants[] = {{2 * MS, 2 * MS}, {2.1 * MS, 1 * MS, TEST_EXITS}, {0}};
    start_and_crash(variants);
    variants[1].flaw = TEST_SOUND;
    assert_int_equal(start_on(cpu, KILN_TUNE_FULL, variants).chosen, 1);
    uint64_t items;
    assert_ok(kiln_cache_verify(cache.text, &items, &err));
    assert_int_equal(items, 1); /* the choice, and no mark */
}

static void attempts_by_other_sessions_are_no_crashes(void **state) {
    (void)state;
    kiln_cache *shared;
    kiln_loader *loader;
    kiln_records records;
    assert_ok(kiln_cache_open(&(kiln_session_options){.cache = cache.text}, &shared, &err));
    assert_ok(kiln_loader_create(cpu, shared, NULL, 1, &loader, &err));
    kiln_records_open(&records, loader);
    const kiln_candidate candidate = {&(kiln_family){"made_up"}, {2}};
    for (int i = 0; i < 3; i++) kiln_attempt_begin(&records, &(kiln_step){0}, &candidate);
    assert_int_equal(start_on(cpu, KILN_TUNE_FAST, second_is_faster).chosen, 1);
    kiln_records_close(&records);
    kiln_loader_destroy(loader);
    kiln_cache_close(shared);
}

static void a_kernel_that_loses_the_device_is_not_tried_again(void **state) {
    (void)state;
    const test_variant variants[] = {{2 * MS, 2 * MS}, {2.1 * MS, 1 * MS, TEST_LOSES_DEVICE}, {0}};
    for (int attempt = 0; attempt < 2; attempt++)
        assert_int_equal(start_on(cpu, KILN_TUNE_FAST, variants).timed[1], attempt < 1);
}

static void a_shipped_cache_serves_and_the_faster_choice_wins_a_merge(void **state) {
    (void)state;
    const test_path slow = test_temporary("slow.db"), quick = test_temporary("quick.db");
    const test_variant first_is_fastest[] = {{2 * MS, 0.5 * MS}, {2.1 * MS, 1 * MS}, {0}};
    assert_int_equal(test_start(cpu, (kiln_session_options){.cache = slow.text}, second_is_faster, SIDE).chosen, 1);
    assert_int_equal(test_start(cpu, (kiln_session_options){.cache = quick.text}, first_is_fastest, SIDE).chosen, 0);
    const kiln_session_options app = {.cache = "none", .shipped_cache = cache.text};
    for (int i = 0; i < 3; i++) {
        assert_ok(kiln_cache_merge(cache.text, (const char *[]){i == 1 ? quick.text : slow.text}, 1, &err));
        expect_warm(test_start(cpu, app, second_is_faster, SIDE), i == 0);
    }
}

#define TEST(name) cmocka_unit_test_setup(name, remove_cache)

int main(void) {
    const struct CMUnitTest on_cpu[] = {TEST(a_slight_gain_does_not_count),
                                        TEST(a_clear_loser_is_dropped_early),
                                        TEST(cancelling_ends_a_search_and_stores_nothing),
                                        TEST(small_jobs_cost_no_trial_and_no_file),
                                        TEST(a_full_search_improves_on_one_that_ran_out_of_time),
                                        TEST(other_sizes_need_no_trial),
                                        TEST(a_kernel_that_twice_ends_the_process_is_not_tried_again),
                                        TEST(one_crash_is_forgiven),
                                        TEST(attempts_by_other_sessions_are_no_crashes),
                                        TEST(a_kernel_that_loses_the_device_is_not_tried_again),
                                        TEST(a_shipped_cache_serves_and_the_faster_choice_wins_a_merge)};
    const struct CMUnitTest everywhere[] = {TEST(the_fastest_wins_and_a_new_driver_starts_from_it),
                                            TEST(a_cache_may_name_a_family_that_is_gone),
                                            TEST(a_wrong_kernel_is_rejected_and_remembered),
                                            TEST(a_kernel_that_does_not_compile_gives_way),
                                            TEST(the_first_guess_is_checked_once_whatever_the_job),
                                            TEST(trust_stores_no_verdict),
                                            TEST(a_first_guess_that_spills_gives_way),
                                            TEST(a_failed_check_bars_the_family),
                                            TEST(after_a_failed_run_each_kernel_runs_alone_before_it_is_blamed),
                                            TEST(use_adds_up)};
    if (kiln_device_open_cpu(2, &cpu, NULL)) return 1;
    const int failed = cmocka_run_group_tests(on_cpu, NULL, NULL);
    kiln_device_release(cpu);
    return test_run_on_devices(everywhere, KILN_COUNT(everywhere)) || failed;
}
