/* Dynamic runs, their errors, and the options that shape them. */
#include "os/system.h"
#include "runtime/fixture.h"

#include <stdio.h>
#include <stdlib.h>

TEST(outputs_outlive_everything) {
    for (kiln_memory memory = KILN_HOST_MEMORY; memory <= KILN_DEVICE_MEMORY; memory++) {
        const fixture f = set_up_affine((kiln_session_options){.io_memory = memory});
        kiln_tensor *first = test_run(f.session, f.input), *second = test_run(f.session, first);
        tear_down(f);
        test_expect_ramp(first, 1, 2);
        test_expect_ramp(second, 3, 4);
        kiln_tensor_release(first);
        kiln_tensor_release(second);
    }
}

static void *address_of(kiln_tensor *tensor) {
    void *data = NULL;
    assert_ok(kiln_tensor_map(tensor, KILN_READ, &data, &err));
    assert_ok(kiln_tensor_unmap(tensor, &err));
    return data;
}

TEST(a_large_output_is_reused_only_once_released) {
    const fixture f = set_up(affine, (kiln_session_options){0}, test_ramp(0, TEST_SHAPE(20001, 4)));
    kiln_tensor *held = test_run(f.session, f.input), *dropped = test_run(f.session, held);
    const void *address = address_of(dropped);
    kiln_tensor_release(dropped);
    for (int run = 0; run < 4; run++) {
        kiln_tensor *next = test_run(f.session, held);
        assert_ptr_equal(address_of(next), address);
        test_expect_ramp(next, 3, 4);
        kiln_tensor_release(next);
    }
    tear_down(f);
    test_expect_ramp(held, 1, 2);
    kiln_tensor_release(held);
}

TEST(an_input_may_be_its_own_output) {
    fixture f = set_up(upscaler, (kiln_session_options){0}, test_random(TEST_SHAPE(1, 3, 20, 20)));
    kiln_tensor *corner = NULL;
    assert_ok(kiln_tensor_view(f.input, KILN_F32, 0, TEST_SHAPE(1, 3, 5, 5), NULL, &corner, &err));
    kiln_tensor *expected = test_run(f.session, corner);
    assert_ok(kiln_session_run(f.session, &corner, 1, &f.input, 1, &err));
    test_expect_close(f.input, expected, 0);
    kiln_tensor_release(corner);
    kiln_tensor_release(expected);
    tear_down(f);
}

TEST(wrong_inputs_show_expected_and_given) {
    const fixture f = set_up_affine((kiln_session_options){0});
    kiln_tensor *flat = test_ramp(0, TEST_SHAPE(8)), *wide = test_ramp(0, TEST_SHAPE(2, 5)), *doubles = NULL,
                *output = NULL;
    assert_ok(kiln_tensor_cast(f.input, KILN_F64, &doubles, &err));
    assert_fails(kiln_session_run(f.session, NULL, 0, &output, 1, &err), KILN_INVALID_ARGUMENT,
                 "expected 1 input(s), but got 0");
    assert_fails(kiln_session_run(f.session, &flat, 1, &output, 1, &err), KILN_INVALID_ARGUMENT,
                 "input \"x\": expected shape rows x 4, but got 8");
    assert_fails(kiln_session_run(f.session, &wide, 1, &output, 1, &err), KILN_INVALID_ARGUMENT,
                 "rows x 4, but got 2x5");
    assert_fails(kiln_session_run(f.session, &doubles, 1, &output, 1, &err), KILN_INVALID_ARGUMENT,
                 "expected type float32, but got float64");
    assert_fails(kiln_session_run(f.session, &f.input, 1, &wide, 1, &err), KILN_INVALID_ARGUMENT,
                 "output \"y\": it is float32 2x4, but the tensor given for it is float32 2x5");
    assert_null(output);
    expect_run(f, 1, 2);
    kiln_tensor_release(flat);
    kiln_tensor_release(wide);
    kiln_tensor_release(doubles);
    tear_down(f);
}

static void table_lookup(kiln_editor *e) {
    const int indices = KILN_EDIT_OP(e, "Cast", test_input(e, "x", "2"));
    kiln_edit_int(e, "to", KILN_I32);
    const int table = kiln_edit_array(e, NULL, KILN_F32, TEST_SHAPE(3), (float[]){10, 20, 30});
    kiln_edit_output(e, test_name(e, KILN_EDIT_OP(e, "Gather", table, indices), "lookup"));
}

TEST(a_bad_index_names_its_node) {
    const fixture f = set_up(table_lookup, (kiln_session_options){0}, test_ramp(1, TEST_SHAPE(2)));
    kiln_tensor *bad = test_ramp(2, TEST_SHAPE(2)), *output = NULL;
    assert_fails(kiln_session_run(f.session, &bad, 1, &output, 1, &err), KILN_INVALID_ARGUMENT,
                 "node \"lookup\" (Gather): an index is out of range");
    expect_run(f, 20, 10);
    kiln_tensor_release(bad);
    tear_down(f);
}

static void computed_shape(kiln_editor *e) {
    const int length = KILN_EDIT_OP(e, "Cast", KILN_EDIT_OP(e, "Abs", test_input(e, "x", "1")));
    kiln_edit_int(e, "to", KILN_I64);
    kiln_edit_output(e, KILN_EDIT_OP(e, "Expand", test_scalar(e, 7), length));
}

TEST(plans_are_keyed_by_the_values_that_they_read) {
    const fixture f = set_up(computed_shape, (kiln_session_options){0}, NULL);
    for (int run = 0; run < 30; run++) {
        const int length = 1 + run * 7 % 11;
        kiln_tensor *input = test_ramp((float)-length, TEST_SHAPE(1)), *output = test_run(f.session, input);
        assert_int_equal(kiln_tensor_count(output), length);
        test_expect_ramp(output, 7, 0);
        kiln_tensor_release(input);
        kiln_tensor_release(output);
    }
    tear_down(f);
}

TEST(only_wanted_outputs_are_computed) {
    const fixture f = set_up(two_branches, (kiln_session_options){0}, test_ramp(0, TEST_SHAPE(2, 4)));
    kiln_tensor *inputs[] = {f.input, test_ramp(5, TEST_SHAPE(3))}, *outputs[2] = {0}, *one = NULL;
    assert_ok(kiln_session_run_some(f.session, inputs, 2, (size_t[]){1}, &one, 1, &err));
    test_expect_ramp(one, -5, -1);
    assert_int_equal(kiln_session_get_figures(f.session).steps, 1);
    assert_ok(kiln_session_run_some(f.session, inputs, 2, (size_t[]){1, 0}, outputs, 2, &err));
    test_expect_ramp(outputs[1], 0, 2);
    assert_int_equal(kiln_session_get_figures(f.session).steps, 2);
    assert_fails(kiln_session_run_some(f.session, inputs, 2, (size_t[]){2}, &one, 1, &err), KILN_INVALID_ARGUMENT,
                 "no output 2");
    kiln_tensor_release(inputs[1]);
    kiln_tensor_release(outputs[0]);
    kiln_tensor_release(outputs[1]);
    kiln_tensor_release(one);
    tear_down(f);
}

TEST(optimization_levels_agree) {
    for (kiln_optimization level = KILN_OPTIMIZE_ALL; level <= KILN_OPTIMIZE_NONE; level++) {
        const fixture f = set_up_affine((kiln_session_options){.optimization = level, .threads = 1 + (int)level});
        expect_run(f, 1, 2);
        assert_int_equal(kiln_session_get_figures(f.session).steps, 1 + level);
        tear_down(f);
    }
}

TEST(fp16_is_close_and_smaller) {
    const fixture exact = set_up(upscaler, (kiln_session_options){0}, test_random(TEST_SHAPE(1, 3, 9, 11)));
    kiln_session *half = test_session(exact.model, (kiln_session_options){.precision = KILN_PRECISION_FP16});
    kiln_tensor *expected = test_run(exact.session, exact.input), *actual = test_run(half, exact.input);
    test_expect_close(actual, expected, 2e-2);
    assert_true(on_cpu() ||
                kiln_session_get_figures(half).memory_bytes < kiln_session_get_figures(exact.session).memory_bytes);
    assert_true(kiln_session_get_figures(half).flops >= 2 * 9 * 11 * 9 * (3 * 16 + 16 * 48));
    kiln_tensor_release(expected);
    kiln_tensor_release(actual);
    kiln_session_release(half);
    tear_down(exact);
}

static void keep_message(void *user, kiln_log_level level, const char *message) {
    if (level == KILN_LOG_INFO) snprintf((char *)user + strlen(user), 4096 - strlen(user), "%s\n", message);
}

static void note_host_step(void *user, const kiln_step_profile *step) {
    if (step->on_host) snprintf(user, 32, "%s", step->op);
}

static void distinct(kiln_editor *e) {
    const int rectified = KILN_EDIT_OP(e, "Relu", test_input(e, "x", "n"));
    kiln_edit_output(e, KILN_EDIT_OP(e, "Abs", test_name(e, KILN_EDIT_OP(e, "Unique", rectified), "found")));
}

TEST(host_steps_are_counted_logged_or_refused) {
    char log[4096] = "", op[32] = "";
    const kiln_logger logger = {keep_message, log, KILN_LOG_INFO, "app"};
    const fixture f = set_up(distinct, (kiln_session_options){.logger = logger}, test_ramp(-2, TEST_SHAPE(6)));
    expect_run(f, 0, 1);
    assert_int_equal(kiln_session_get_figures(f.session).host_steps, !on_cpu());
    assert_ok(kiln_session_profile(f.session, &f.input, 1, note_host_step, op, &err));
    assert_string_equal(op, "Unique");
    if (!on_cpu()) {
        test_expect_words(log, "app: node \"found\" (Unique) has a step that runs on the host");
        kiln_session *strict = test_session(f.model, (kiln_session_options){.placement = KILN_DEVICE_ONLY});
        kiln_tensor *output = NULL;
        assert_fails(kiln_session_run(strict, &f.input, 1, &output, 1, &err), KILN_UNSUPPORTED,
                     "node \"found\" (Unique)");
        kiln_session_release(strict);
    }
    tear_down(f);
}

TEST(placement_can_be_measured) {
    char log[4096] = "";
    const kiln_session_options options = {.placement = KILN_FASTEST_DEVICE,
                                          .logger = {keep_message, log, KILN_LOG_INFO}};
    const fixture f = set_up(positions, options, test_ramp(-2, TEST_SHAPE(6)));
    expect_run(f, 3, 1);
    expect_run(f, 3, 1);
    if (!on_cpu()) test_expect_words(log, "ms and the CPU");
    tear_down(f);
}

static void *counted_allocate(void *user, size_t bytes, size_t alignment) {
    ++*(int *)user;
    return kiln_system_allocate(bytes, alignment);
}

static void counted_release(void *user, void *block) {
    --*(int *)user;
    kiln_system_free(block);
}

TEST(the_arena_stays_and_plain_allocations_go) {
    for (int plain = 0; plain < 2; plain++) {
        int blocks = 0;
        const fixture f =
            set_up_affine((kiln_session_options){.optimization = KILN_OPTIMIZE_NONE,
                                                 .plain_allocation = plain,
                                                 .allocator = {counted_allocate, counted_release, &blocks}});
        expect_run(f, 1, 2);
        kiln_tensor *output = test_run(f.session, f.input);
        assert_int_equal(blocks, 1 + (on_cpu() && !plain));
        tear_down(f);
        test_expect_ramp(output, 1, 2);
        kiln_tensor_release(output);
        assert_int_equal(blocks, 0);
    }
}

TEST(a_saved_cache_serves_the_next_session) {
    const test_path path = test_temporary(kiln_device_describe(test_device())->id);
    const kiln_session_options options = {.cache = path.text, .tuning = KILN_TUNE_OFF};
    const fixture first = set_up_affine(options), second = set_up_affine(options);
    expect_run(first, 1, 2);
    kiln_session_save_cache(first.session);
    expect_run(second, 1, 2);
    assert_int_equal(kiln_session_get_figures(first.session).kernels_compiled, !on_cpu());
    assert_int_equal(kiln_session_get_figures(second.session).kernels_compiled, 0);
    tear_down(first);
    tear_down(second);
}

TEST(wrong_options_are_refused) {
    kiln_model *model = test_model(affine);
    kiln_session *session = NULL;
    assert_fails(kiln_session_create(model, test_device(), &(kiln_session_options){.threads = -1}, &session, &err),
                 KILN_INVALID_ARGUMENT, "-1 threads");
    assert_fails(kiln_session_create(model, test_device(), &(kiln_session_options){.placement = 9}, &session, &err),
                 KILN_INVALID_ARGUMENT, "`placement`");
    assert_null(session);
    kiln_model_release(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outputs_outlive_everything),
        cmocka_unit_test(a_large_output_is_reused_only_once_released),
        cmocka_unit_test(an_input_may_be_its_own_output),
        cmocka_unit_test(wrong_inputs_show_expected_and_given),
        cmocka_unit_test(a_bad_index_names_its_node),
        cmocka_unit_test(plans_are_keyed_by_the_values_that_they_read),
        cmocka_unit_test(only_wanted_outputs_are_computed),
        cmocka_unit_test(optimization_levels_agree),
        cmocka_unit_test(fp16_is_close_and_smaller),
        cmocka_unit_test(host_steps_are_counted_logged_or_refused),
        cmocka_unit_test(placement_can_be_measured),
        cmocka_unit_test(the_arena_stays_and_plain_allocations_go),
        cmocka_unit_test(a_saved_cache_serves_the_next_session),
        cmocka_unit_test(wrong_options_are_refused),
    };
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
