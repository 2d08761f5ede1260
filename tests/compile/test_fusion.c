/* What the passes remove, and that the results stay as they are without them. */
#include "base/math.h"
#include "compile/memory_plan.h"
#include "support/models.h"

#include <stdlib.h>

static int picture(kiln_editor *e) { return test_input(e, "x", "1 8 height width"); }

static int concat(kiln_editor *e, int count, const int *pieces) {
    const int joined = kiln_edit_op(e, NULL, "Concat", count, pieces);
    kiln_edit_int(e, "axis", 1);
    return joined;
}

static void bias_activation_and_residual(kiln_editor *e) {
    const int first = KILN_EDIT_OP(e, "Relu", test_conv(e, picture(e), 8, 16));
    kiln_edit_output(e, KILN_EDIT_OP(e, "Relu", KILN_EDIT_OP(e, "Add", test_conv(e, first, 16, 16), first)));
}

static void silu_diamond(kiln_editor *e) {
    const int y = test_conv(e, picture(e), 8, 16);
    kiln_edit_output(e, KILN_EDIT_OP(e, "Mul", y, KILN_EDIT_OP(e, "Sigmoid", y)));
}

static void sum_of_two_convolutions(kiln_editor *e) {
    const int x = test_conv(e, picture(e), 8, 8), left = test_conv(e, x, 8, 16);
    kiln_edit_output(e, KILN_EDIT_OP(e, "Add", left, test_conv(e, x, 8, 16)));
}

static void pixel_shuffle_with_enlarged_input(kiln_editor *e) {
    const int x = picture(e), detail = KILN_EDIT_OP(e, "DepthToSpace", test_conv(e, x, 8, 72));
    kiln_edit_int(e, "blocksize", 3);
    kiln_edit_string(e, "mode", "CRD");
    const int scales = kiln_edit_array(e, NULL, KILN_F32, TEST_SHAPE(4), (float[]){1, 1, 3, 3});
    kiln_edit_output(e, KILN_EDIT_OP(e, "Add", detail, KILN_EDIT_OP(e, "Resize", x, KILN_NO_VALUE, scales)));
}

static void dense_block(kiln_editor *e) {
    int pieces[4] = {test_conv(e, picture(e), 8, 16)};
    for (int i = 1; i < 4; i++)
        pieces[i] = KILN_EDIT_OP(e, "LeakyRelu", test_conv(e, concat(e, i, pieces), 8 + 8 * i, 8));
    const int scaled = KILN_EDIT_OP(e, "Mul", test_conv(e, concat(e, 4, pieces), 40, 16), test_scalar(e, 0.2F));
    kiln_edit_output(e, KILN_EDIT_OP(e, "Add", scaled, pieces[0]));
}

/* The last piece is planar, but the others outweigh it, so the convolution reads them where they lie. */
static void concatenation_of_two_layouts(kiln_editor *e) {
    const int x = picture(e), pieces[] = {test_conv(e, x, 8, 8), test_conv(e, x, 8, 8), KILN_EDIT_OP(e, "Tanh", x)};
    kiln_edit_output(e, test_conv(e, concat(e, 3, pieces), 24, 8));
}

static void zero_padding(kiln_editor *e) {
    const int x = test_conv(e, picture(e), 8, 8);
    kiln_edit_output(e,
                     test_conv(e, KILN_EDIT_OP(e, "Pad", x, test_ints(e, TEST_SHAPE(0, 0, 0, 2, 0, 0, 1, 0))), 8, 8));
}

static void constant_subgraph(kiln_editor *e) {
    const int x = picture(e), gain = KILN_EDIT_OP(e, "Exp", test_weights(e, 1, TEST_SHAPE(8, 1, 1)));
    const int scaled = KILN_EDIT_OP(e, "Mul", x, KILN_EDIT_OP(e, "Softmax", KILN_EDIT_OP(e, "Transpose", gain)));
    kiln_edit_output(e, KILN_EDIT_OP(e, "Reshape", scaled, KILN_EDIT_OP(e, "Shape", x)));
}

static void long_chain(kiln_editor *e) {
    int y = picture(e);
    for (int i = 0; i < 30; i++) y = KILN_EDIT_OP(e, "Add", KILN_EDIT_OP(e, "Neg", y), test_scalar(e, (float)i));
    kiln_edit_output(e, y);
}

/* A model with convolutions has one step more, which makes its input channels-last. */
static struct row {
    const char *name;
    void (*build)(kiln_editor *);
    uint64_t steps;
} rows[] = {
    {"bias_activation_and_residual", bias_activation_and_residual, 3},
    {"silu_diamond", silu_diamond, 2},
    {"sum_of_two_convolutions", sum_of_two_convolutions, 4},
    {"pixel_shuffle_with_enlarged_input", pixel_shuffle_with_enlarged_input, 2},
    {"dense_block", dense_block, 6},
    {"concatenation_of_two_layouts", concatenation_of_two_layouts, 5},
    {"zero_padding", zero_padding, 3},
    {"constant_subgraph", constant_subgraph, 1},
    {"long_chain", long_chain, 2},
};

static void fuses(void **state) {
    const struct row *row = *state;
    kiln_model *model = test_model(row->build);
    kiln_tensor *input = test_random(TEST_SHAPE(1, 8, 13, 8));
    kiln_session *plain = NULL, *fused = test_session(model, (kiln_session_options){0});
    kiln_device *cpu = NULL;
    assert_ok(kiln_device_open("cpu", &cpu, &err));
    assert_ok(kiln_session_create(
        model, cpu, &(kiln_session_options){.optimization = KILN_OPTIMIZE_NONE, .cache = "none"}, &plain, &err));
    kiln_tensor *expected = test_run(plain, input), *actual = test_run(fused, input);
    test_expect_close(actual, expected, 1e-4);
    assert_int_equal(kiln_session_get_figures(fused).steps, row->steps);
    assert_int_equal(kiln_session_get_figures(fused).host_steps, 0);
    kiln_tensor_release(actual);
    kiln_tensor_release(expected);
    kiln_tensor_release(input);
    kiln_session_release(plain);
    kiln_session_release(fused);
    kiln_device_release(cpu);
    kiln_model_release(model);
}

static void a_chain_needs_two_buffers(void **state) {
    (void)state;
    kiln_lifetime chain[50];
    for (size_t i = 0; i < KILN_COUNT(chain); i++) chain[i] = (kiln_lifetime){1000, i, i + 1};
    kiln_chunk_sizes chunks = {0};
    assert_ok(kiln_plan_memory(chain, KILN_COUNT(chain), 64, SIZE_MAX, &chunks, &err));
    assert_int_equal(chunks.count, 1);
    assert_int_equal(chunks.items[0], 2 * 1024);
    free(chunks.items);
}

static void assert_apart(const kiln_lifetime *all, size_t count, const kiln_chunk_sizes *chunks, size_t limit) {
    for (const kiln_lifetime *a = all; a < all + count; a++) {
        assert_true(a->offset % 256 == 0 && a->offset + a->bytes <= chunks->items[a->chunk] &&
                    chunks->items[a->chunk] <= limit);
        for (const kiln_lifetime *b = all; b < a; b++)
            assert_true(b->last < a->first || a->chunk != b->chunk || a->offset + a->bytes <= b->offset ||
                        b->offset + b->bytes <= a->offset);
    }
}

static void live_buffers_never_overlap(void **state) {
    (void)state;
    enum { COUNT = 400, LIMIT = 20000 };
    static kiln_lifetime all[COUNT];
    uint64_t seed = 7;
    for (size_t i = 0; i < COUNT; i++)
        all[i] = (kiln_lifetime){kiln_random(&seed) % 5000, i / 2, i / 2 + kiln_random(&seed) % 20};
    kiln_chunk_sizes chunks = {0};
    assert_ok(kiln_plan_memory(all, COUNT, 256, LIMIT, &chunks, &err));
    assert_apart(all, COUNT, &chunks, LIMIT);
    chunks.count = 0;
    assert_ok(kiln_plan_memory(all, COUNT, 256, SIZE_MAX, &chunks, &err));
    kiln_centre_memory(all, COUNT, 256, &chunks);
    assert_apart(all, COUNT, &chunks, SIZE_MAX);
    free(chunks.items);
}

static void centred_buffers_share_their_middle(void **state) {
    (void)state;
    kiln_lifetime chain[] = {{1024, 0, 1}, {4096, 1, 2}, {2048, 2, 3}, {512, 3, 4}};
    kiln_chunk_sizes chunks = {0};
    assert_ok(kiln_plan_memory(chain, KILN_COUNT(chain), 64, SIZE_MAX, &chunks, &err));
    kiln_centre_memory(chain, KILN_COUNT(chain), 64, &chunks);
    for (int i = 0; i < 2; i++)
        assert_int_equal(chain[i].offset + chain[i].bytes / 2, chain[i + 2].offset + chain[i + 2].bytes / 2);
    free(chunks.items);
}

int main(void) {
    struct CMUnitTest tests[KILN_COUNT(rows)];
    for (size_t i = 0; i < KILN_COUNT(rows); i++)
        tests[i] = (struct CMUnitTest){.name = rows[i].name, .test_func = fuses, .initial_state = &rows[i]};
    const struct CMUnitTest memory[] = {cmocka_unit_test(a_chain_needs_two_buffers),
                                        cmocka_unit_test(live_buffers_never_overlap),
                                        cmocka_unit_test(centred_buffers_share_their_middle)};
    return test_run_on_devices(tests, KILN_COUNT(tests)) | (cmocka_run_group_tests(memory, NULL, NULL) != 0);
}
