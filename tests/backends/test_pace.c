/* Submissions are cut by measured time. */
#include "backends/shared/pace.h"
#include "support/testing.h"

#define GIGA UINT64_C(1000000000)

static void budgets_follow_the_measured_speed(void **state) {
    (void)state;
    submission_pace pace = pace_for(&(kiln_capabilities){0}, false);
    uint64_t fast = pace.flops, slow = pace.flops;
    pace_learn(&pace, 1000 * GIGA, GIGA, &fast);
    assert_in_range(fast, 49 * GIGA, 51 * GIGA); /* 50 ms at 1 TFLOP/s */
    assert_int_equal(pace.flops, fast / 2);
    const uint64_t settled = fast;
    pace_learn(&pace, 1100 * GIGA, GIGA, &fast);
    assert_int_equal(fast, settled);
    pace_learn(&pace, 20 * GIGA, GIGA, &slow);
    assert_in_range(slow, GIGA - 1, GIGA + 1);
    assert_true(pace.flops >= settled / 2);
    pace_learn(&pace, GIGA, 1000 * GIGA, &slow); /* the machine was asleep */
    assert_int_equal(slow, pace.cautious_flops / 16);
}

static void a_software_device_is_not_cut(void **state) {
    (void)state;
    submission_pace pace = pace_for(&(kiln_capabilities){.info.software = true}, false);
    uint64_t budget = pace.flops;
    pace_learn(&pace, 1000 * GIGA, 1000 * GIGA, &budget);
    assert_int_equal(budget, INT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(budgets_follow_the_measured_speed),
                                       cmocka_unit_test(a_software_device_is_not_cut)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
