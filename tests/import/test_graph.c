#include "ir/edit.h"
#include "support/testing.h"

static void add_node(kiln_editor *e, int input, int output) {
    kiln_edit_node(
        e, &(kiln_node){.op = "Neg", .input_count = 1, .inputs = &input, .output_count = 1, .outputs = &output});
}

static void a_long_reversed_chain_is_sorted(void **state) {
    (void)state;
    enum { LENGTH = 200000 };
    kiln_network network = {0};
    kiln_editor e = kiln_edit(&network, 21, NULL);
    kiln_edit_input(&e, "x", KILN_F32, -1, NULL);
    for (int i = 0; i < LENGTH; i++) kiln_edit_value(&e, NULL);
    for (int i = LENGTH; i--;) add_node(&e, i, i + 1);
    kiln_edit_output(&e, LENGTH);
    assert_int_equal(e.status, KILN_OK);
    assert_ok(kiln_network_finish(&network, &err));
    for (int i = 0; i < LENGTH; i++) assert_int_equal(network.main.nodes.items[i].inputs[0], i);
    kiln_network_free(&network);
}

static void expect_refusal(int input, int output, const char *words) {
    kiln_network network = {0};
    kiln_editor e = kiln_edit(&network, 21, NULL);
    kiln_edit_input(&e, "x", KILN_F32, -1, NULL);
    const int a = kiln_edit_value(&e, "a"), b = kiln_edit_value(&e, "b");
    kiln_edit_value(&e, "c");
    add_node(&e, a, b);
    add_node(&e, input, output);
    assert_fails(kiln_network_finish(&network, &err), KILN_INVALID_FILE, words);
    kiln_network_free(&network);
}

static void broken_graphs_are_refused(void **state) {
    (void)state;
    enum { X, A, B, C };
    expect_refusal(B, A, "cycle");
    expect_refusal(C, A, "\"c\" has no source");
    expect_refusal(X, B, "\"b\" has two sources");
    expect_refusal(A, X, "\"x\" has two sources");
}

static void captures_pass_through_nested_graphs(void **state) {
    (void)state;
    kiln_network network = {0};
    kiln_editor e = kiln_edit(&network, 21, NULL);
    const int x = kiln_edit_input(&e, "x", KILN_F32, 1, (int64_t[]){-1});
    const int one = kiln_edit_array(&e, NULL, KILN_F32, 0, NULL, &(float){1});
    kiln_edit_output(&e, KILN_EDIT_OP(&e, "If", one));
    kiln_graph *middle = e.graph = kiln_edit_subgraph(&e, "then_branch");
    const int local = KILN_EDIT_OP(&e, "Neg", one);
    kiln_edit_output(&e, KILN_EDIT_OP(&e, "If", one));
    e.graph = kiln_edit_subgraph(&e, "then_branch");
    kiln_edit_output(&e, KILN_EDIT_OP(&e, "Sum", local, local, one));
    kiln_edit_output(&e, x);
    assert_int_equal(e.status, KILN_OK);
    assert_ok(kiln_network_finish(&network, &err));
    const kiln_node *outer = &network.main.nodes.items[0], *inner = &middle->nodes.items[1];
    assert_int_equal(outer->capture_count, 1);
    assert_int_equal(outer->captures[0], x);
    assert_int_equal(inner->capture_count, 2);
    assert_memory_equal(inner->captures, ((int[]){local, x}), 2 * sizeof(int));
    kiln_network_free(&network);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_reversed_chain_is_sorted),
        cmocka_unit_test(broken_graphs_are_refused),
        cmocka_unit_test(captures_pass_through_nested_graphs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
