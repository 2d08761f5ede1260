/* Checks chosen kernels against the plain reference, for bench/gpu, on the device that KILN_TEST_DEVICES names.
 *
 *     gpu_kernels                     prints "trial<tab>ROW<tab>VARIANT" for each variant of each row of the tests'
 * table gpu_kernels SECONDS NUMBER...   runs those trials, which are counted from 0 and given in ascending order
 *
 * It stops at the first trial that is wrong, since the device may be lost, or that takes longer than SECONDS. */
#include "base/math.h"
#include "kernels/trial.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static unsigned seconds; /* 0 while listing */
static char **wanted;

static void run_trial(test_trial *trial, const test_case *test, kiln_loader *loader, const kiln_candidate *variant) {
    printf("began %s\n", *wanted);
    alarm(seconds);
    if (!trial->test) test_trial_begin(trial, test, !kiln_device_is_cpu(test_device()));
    assert_true(test_trial_run(trial, loader, variant));
    printf("passed %s\n", *wanted++);
}

static void visit_trials(void **state) {
    (void)state;
    kiln_loader *loader;
    assert_ok(kiln_loader_create(test_device(), NULL, NULL, 0, &loader, &err));
    test_case test;
    size_t position = 0;
    for (long number = 0;
         (!seconds || *wanted) && test_case_next(&position, !kiln_device_is_cpu(test_device()), &test);) {
        kiln_candidates variants;
        kiln_candidates_find(&test.step, kiln_device_capabilities(test_device()), &variants);
        test_trial trial = {0};
        for (int i = 0; i < variants.count; i++, number++) {
            if (!seconds)
                printf("trial\t%s\t%s\n", test.name, kiln_candidate_text(&variants.items[i]).text);
            else if (*wanted && strtol(*wanted, NULL, 10) == number)
                run_trial(&trial, &test, loader, &variants.items[i]);
        }
        if (trial.test) test_trial_end(&trial);
    }
    kiln_loader_destroy(loader);
}

int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (count > 1) {
        seconds = (unsigned)strtoul(arguments[1], NULL, 10);
        wanted = arguments + 2;
        alarm(seconds);
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(visit_trials)};
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
