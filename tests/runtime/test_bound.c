/* Bound runs, resizing, background runs, cancellation and callbacks. */
#include "runtime/fixture.h"

#include <stdio.h>

static kiln_tensor *output_of(kiln_session *session) {
    kiln_tensor *output = NULL;
    assert_ok(kiln_session_output(session, 0, &output, &err));
    return output;
}

static void bind_and_resize(fixture f) {
    assert_ok(kiln_session_bind_input(f.session, 0, f.input, &err));
    assert_ok(kiln_session_resize(f.session, 0, &err));
}

TEST(states_lead_to_a_run) {
    const fixture f = set_up_affine((kiln_session_options){0});
    kiln_session *session = f.session;
    kiln_tensor *tensor = NULL;
    assert_int_equal(kiln_session_get_state(session), KILN_NEEDS_RESIZE);
    assert_fails(kiln_session_input(session, 0, &tensor, &err), KILN_NOT_READY,
                 "input \"x\" (rows x 4) is not resolved");
    assert_fails(kiln_session_set_input_shape(session, 0, TEST_SHAPE(3, 5), &err), KILN_INVALID_ARGUMENT,
                 "rows x 4, but got 3x5");
    assert_fails(kiln_session_set_input_shape(session, 1, TEST_SHAPE(3, 4), &err), KILN_INVALID_ARGUMENT, "no input 1");
    assert_ok(kiln_session_set_input_shape(session, 0, TEST_SHAPE(3, 4), &err));
    assert_fails(kiln_session_output(session, 0, &tensor, &err), KILN_NOT_READY,
                 "output \"y\" is not resolved until the next resize");
    assert_fails(kiln_session_run_bound(session, &err), KILN_NOT_READY, "needs a resize");

    assert_ok(kiln_session_resize(session, KILN_RESIZE_PLAN_ONLY, &err));
    assert_int_equal(kiln_session_get_state(session), KILN_NEEDS_MEMORY);
    assert_fails(kiln_session_run_bound(session, &err), KILN_NOT_READY, "needs memory");
    assert_ok(kiln_session_resize(session, 0, &err));
    assert_int_equal(kiln_tensor_shape(output_of(session))[0], 3);
    assert_ok(kiln_session_run_bound(session, &err));
    test_expect_ramp(output_of(session), 1, 0);

    assert_ok(kiln_session_set_input_shape(session, 0, TEST_SHAPE(3, 4), &err));
    assert_int_equal(kiln_session_get_state(session), KILN_READY);
    kiln_session_release_memory(session);
    assert_int_equal(kiln_session_get_state(session), KILN_NEEDS_MEMORY);
    assert_ok(kiln_session_bind_input(session, 0, f.input, &err));
    assert_int_equal(kiln_session_get_state(session), KILN_NEEDS_RESIZE);
    assert_ok(kiln_session_resize(session, KILN_RESIZE_REALLOCATE, &err));
    assert_ok(kiln_session_run_bound(session, &err));
    test_expect_ramp(output_of(session), 1, 2);
    tear_down(f);
}

TEST(the_sessions_tensors_are_mapped_in_any_memory) {
    for (kiln_memory memory = KILN_HOST_MEMORY; memory <= KILN_DEVICE_MEMORY; memory++) {
        const fixture f = set_up_affine((kiln_session_options){.io_memory = memory});
        kiln_tensor *input = NULL;
        assert_ok(kiln_session_set_input_shape(f.session, 0, TEST_SHAPE(1, 4), &err));
        assert_ok(kiln_session_resize(f.session, 0, &err));
        assert_ok(kiln_session_input(f.session, 0, &input, &err));
        kiln_tensor *output = output_of(f.session);
        for (int run = 0; run < 3; run++) {
            float *data = NULL;
            assert_ok(kiln_tensor_map(input, KILN_WRITE, (void **)&data, &err));
            for (int i = 0; i < 4; i++) data[i] = (float)(run + i);
            assert_ok(kiln_tensor_unmap(input, &err));
            assert_ok(kiln_session_run_bound(f.session, &err));
            test_expect_ramp(output, 2 * run + 1, 2);
        }
        tear_down(f);
    }
}

TEST(an_output_is_the_callers_or_is_kept) {
    const fixture f = set_up_affine((kiln_session_options){0});
    bind_and_resize(f);
    assert_ok(kiln_session_run_bound(f.session, &err));
    kiln_tensor *kept = kiln_tensor_retain(output_of(f.session));
    assert_ok(kiln_session_bind_output(f.session, 0, f.input, &err)); /* a state that feeds back */
    assert_ok(kiln_session_run_bound(f.session, &err));
    assert_ok(kiln_session_run_bound(f.session, &err));
    test_expect_ramp(f.input, 3, 4);
    assert_ok(kiln_session_bind_output(f.session, 0, NULL, &err));
    assert_ok(kiln_session_run_bound(f.session, &err));
    test_expect_ramp(output_of(f.session), 7, 8);
    tear_down(f);
    test_expect_ramp(kept, 1, 2);
    kiln_tensor_release(kept);
}

TEST(an_output_that_depends_on_data_is_sized_by_each_run) {
    const fixture f = set_up(positions, (kiln_session_options){0}, test_ramp(-2, TEST_SHAPE(6)));
    kiln_tensor *output = NULL, *other = test_ramp(0, TEST_SHAPE(6));
    bind_and_resize(f);
    assert_fails(kiln_session_output(f.session, 0, &output, &err), KILN_NOT_READY, "until the next run");
    assert_ok(kiln_session_run_bound(f.session, &err));
    assert_int_equal(kiln_tensor_count(output_of(f.session)), 3);
    assert_ok(kiln_session_bind_input(f.session, 0, other, &err));
    assert_ok(kiln_session_run_bound(f.session, &err));
    assert_int_equal(kiln_tensor_count(output_of(f.session)), 5);
    test_expect_ramp(output_of(f.session), 1, 1);
    kiln_tensor_release(other);
    tear_down(f);
}

TEST(a_resize_plans_only_what_it_changes) {
    const fixture f = set_up(two_branches, (kiln_session_options){0}, NULL);
    static const struct {
        int64_t rows;
        uint64_t planned;
    } sizes[] = {{2, 2}, {5, 3}, {2, 3}, {9, 3}};
    for (size_t i = 0; i < KILN_COUNT(sizes); i++) {
        assert_ok(kiln_session_set_input_shape(f.session, 0, TEST_SHAPE(sizes[i].rows, 4), &err));
        assert_ok(kiln_session_resize(f.session, 0, &err));
        assert_ok(kiln_session_run_bound(f.session, &err));
        assert_int_equal(kiln_session_get_figures(f.session).steps_planned, sizes[i].planned);
    }
    tear_down(f);
}

TEST(a_run_goes_on_in_the_background) {
    const fixture f = set_up_affine((kiln_session_options){0});
    bind_and_resize(f);
    assert_fails(kiln_session_wait(f.session, &err), KILN_NOT_READY, "no run was started");
    kiln_session_cancel(f.session); /* there is nothing to cancel yet */
    assert_ok(kiln_session_start(f.session, &err));
    assert_fails(kiln_session_run_bound(f.session, &err), KILN_NOT_READY, "not yet waited for");
    assert_ok(kiln_session_wait(f.session, &err));
    test_expect_ramp(output_of(f.session), 1, 2);
    assert_ok(kiln_session_start(f.session, &err));
    tear_down(f);
}

static bool cancel_session(void *user, const kiln_operator_call *call) {
    (void)call;
    kiln_session_cancel(user);
    return true;
}

TEST(a_cancelled_run_leaves_the_session_usable) {
    const fixture f = set_up_affine((kiln_session_options){.debug = true});
    bind_and_resize(f);
    assert_ok(kiln_session_observe(f.session, &(kiln_observer){.after = cancel_session, .user = f.session}, &err));
    assert_ok(kiln_session_start(f.session, &err));
    assert_fails(kiln_session_wait(f.session, &err), KILN_CANCELLED, "cancelled");
    assert_ok(kiln_session_observe(f.session, NULL, &err));
    expect_run(f, 1, 2);
    tear_down(f);
}

typedef struct script {
    const char *skip, *stop;
    char seen[200];
} script;

static bool before(void *user, const kiln_operator_call *call) {
    script *s = user;
    snprintf(s->seen + strlen(s->seen), 50, "%s %s(%g, %g) %d flops", call->name, call->op,
             test_element(call->inputs[0], 1), test_element(call->inputs[1], 0), (int)call->flops);
    assert_null(call->outputs[0]);
    return strcmp(call->name, s->skip) != 0;
}

static bool after(void *user, const kiln_operator_call *call) {
    script *s = user;
    snprintf(s->seen + strlen(s->seen), 50, " = %g; ", test_element(call->outputs[0], 1));
    return strcmp(call->name, s->stop) != 0;
}

TEST(callbacks_see_skip_and_stop_operators) {
    for (int synchronize = 0; synchronize < 2; synchronize++) {
        const fixture f = set_up_affine((kiln_session_options){.debug = true});
        script s = {"", ""};
        kiln_tensor *output = NULL;
        assert_ok(kiln_session_observe(f.session, &(kiln_observer){before, after, &s, synchronize}, &err));
        expect_run(f, 1, 2);
        assert_string_equal(s.seen, "doubled Mul(1, 2) 8 flops = 2; y Add(2, 1) 8 flops = 3; ");
        s = (script){"doubled", ""};
        expect_run(f, 1, 0);
        s = (script){"", "doubled"};
        assert_fails(kiln_session_run(f.session, &f.input, 1, &output, 1, &err), KILN_CANCELLED,
                     "after node \"doubled\"");
        assert_null(strstr(s.seen, "Add"));
        tear_down(f);
    }
}

TEST(a_release_session_cannot_be_observed) {
    const fixture f = set_up_affine((kiln_session_options){0});
    assert_fails(kiln_session_observe(f.session, &(kiln_observer){before}, &err), KILN_INVALID_ARGUMENT, "`debug`");
    tear_down(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(states_lead_to_a_run),
        cmocka_unit_test(the_sessions_tensors_are_mapped_in_any_memory),
        cmocka_unit_test(an_output_is_the_callers_or_is_kept),
        cmocka_unit_test(an_output_that_depends_on_data_is_sized_by_each_run),
        cmocka_unit_test(a_resize_plans_only_what_it_changes),
        cmocka_unit_test(a_run_goes_on_in_the_background),
        cmocka_unit_test(a_cancelled_run_leaves_the_session_usable),
        cmocka_unit_test(callbacks_see_skip_and_stop_operators),
        cmocka_unit_test(a_release_session_cannot_be_observed),
    };
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
