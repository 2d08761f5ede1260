/* Which epilogues the CPU's fast kernels apply in registers. Results cannot tell, as the evaluator gives the same. */
#include "compile/stage.h"
#include "kernels/cpu/gemm/epilogue.h"
#include "support/models.h"

enum { CHANNELS = 8, FILTERS = 19 };

static int cast(kiln_editor *e, int x, kiln_type type) {
    const int y = KILN_EDIT_OP(e, "Cast", x);
    kiln_edit_int(e, "to", type);
    return y;
}

static int half_weights(kiln_editor *e, int rank, const int64_t *shape) {
    return cast(e, test_weights(e, 1, rank, shape), KILN_F16);
}

static int half_conv(kiln_editor *e, int x, int64_t channels) {
    const int weights = half_weights(e, TEST_SHAPE(FILTERS, channels, 3, 3));
    return KILN_EDIT_OP(e, "Conv", x, weights, half_weights(e, TEST_SHAPE(FILTERS)));
}

static void float16_network(kiln_editor *e) {
    const int x = cast(e, test_input(e, "x", "1 8 height width"), KILN_F16);
    const int y = KILN_EDIT_OP(e, "PRelu", half_conv(e, x, CHANNELS), half_weights(e, TEST_SHAPE(FILTERS, 1, 1)));
    kiln_edit_output(e, half_conv(e, y, FILTERS));
}

static void a_float16_bias_and_slope_stay_in_registers(void **state) {
    (void)state;
    kiln_model *model = test_model(float16_network);
    kiln_tensor *input = test_random(TEST_SHAPE(1, CHANNELS, 13, 11));
    kiln_device *cpu = NULL;
    kiln_loader *loader = NULL;
    kiln_stage stage = {0};
    assert_ok(kiln_device_open("cpu", &cpu, &err));
    assert_ok(kiln_loader_create(cpu, NULL, NULL, 1, &loader, &err));
    const kiln_target target = {kiln_device_capabilities(cpu)};
    assert_ok(kiln_stage_probe(model, &input, &(double){0}, &stage, &err));
    assert_ok(kiln_stage_optimize(&stage, &target, loader, &err));

    const kiln_step *step = stage.program.steps.items, *end = step + stage.program.steps.count;
    while (step < end && step->primitive != KILN_CONV) step++;
    assert_true(step < end);
    kiln_epilogue epilogue = {0};
    assert_ok(kiln_epilogue_prepare(step, FILTERS, kiln_isa_of(target.device), &stage.program.arena, &epilogue, &err));
    assert_true(epilogue.direct);
    assert_int_equal(epilogue.op_count, 2);

    kiln_stage_free(&stage);
    kiln_loader_destroy(loader);
    kiln_device_release(cpu);
    kiln_tensor_release(input);
    kiln_model_release(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_float16_bias_and_slope_stay_in_registers)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
