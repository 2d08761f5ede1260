#include "import/import.h"
#include "import/protobuf.h"
#include "os/folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static kiln_network network;

static kiln_status import_with(pb model, const kiln_external_file *files, size_t file_count, kiln_error *err) {
    kiln_network_free(&network);
    KILN_TRY(kiln_import_memory(model.data, model.size, files, file_count, NULL, &network, err));
    return kiln_network_finish(&network, err);
}

static kiln_status import(pb model, kiln_error *err) { return import_with(model, NULL, 0, err); }

static void write_at(const char *name, pb contents, uint64_t offset) {
    const int file = kiln_file_open(test_temporary(name).text, KILN_OPEN_WRITE | KILN_OPEN_CREATE);
    assert_true(kiln_file_truncate(file, 0) && kiln_file_write_at(file, contents.data, contents.size, offset));
    kiln_file_close(file);
}

static kiln_status import_file(const char *name, pb model, kiln_error *err) {
    kiln_network_free(&network);
    write_at(name, model, 0);
    KILN_TRY(kiln_import_file(test_temporary(name).text, &network, err));
    return kiln_network_finish(&network, err);
}

static int clean_up(void **state) {
    kiln_network_free(&network);
    return pb_free_all(state);
}

static const kiln_tensor *result(void) { return network.values.items[network.main.outputs.items[0]].constant; }
static const char *name_of(int value) { return network.values.items[value].port.name; }

static void expect_result(const double *expected, size_t count) {
    assert_int_equal(result()->count, count);
    for (size_t i = 0; i < count; i++) assert_true(kiln_load_double(result()->data, result()->type, i) == expected[i]);
}
#define EXPECT_RESULT(...) expect_result((double[]){__VA_ARGS__}, KILN_COUNT(((double[]){__VA_ARGS__})))

static pb holding(kiln_type type, int64_t count, pb data) {
    return model_of(PB(initializer("w", type, count, data), output("w")));
}

static void every_data_field_is_read(void **state) {
    (void)state;
    const struct {
        kiln_type type;
        pb data;
        double expected[3];
    } rows[] = {
        {KILN_F32, pb_bytes(4, (float[]){1, -2, 0.5F}, 12), {1, -2, 0.5}},
        {KILN_F32, pb_bytes(9, (float[]){1, -2, 0.5F}, 12), {1, -2, 0.5}},
        {KILN_F64, pb_bytes(10, (double[]){1, -2, 1e300}, 24), {1, -2, 1e300}},
        {KILN_F16, PB(pb_int(5, 0x3c00), pb_int(5, 0xc000), pb_int(5, 0)), {1, -2, 0}},
        {KILN_BF16, PB(pb_int(5, 0x3f80), pb_int(5, 0xc000), pb_int(5, 0)), {1, -2, 0}},
        {KILN_I8, pb_nested(5, PB(pb_varint(-128), pb_varint(0), pb_varint(127))), {-128, 0, 127}},
        {KILN_U16, PB(pb_int(5, 65535), pb_int(5, 0), pb_int(5, 1)), {65535, 0, 1}},
        {KILN_I64, PB(pb_int(7, -0x10000000000), pb_int(7, 0), pb_int(7, 1)), {-0x1p40, 0, 1}},
        {KILN_U32, PB(pb_int(11, UINT32_MAX), pb_int(11, 0), pb_int(11, 1)), {UINT32_MAX, 0, 1}},
        {KILN_BOOL, pb_bytes(9, "\xff\0\1", 3), {1, 0, 1}},
        {KILN_I4, pb_bytes(9, "\x78\x0f", 2), {-8, 7, -1}},
        {KILN_U4, PB(pb_int(5, 0x78), pb_int(5, 0x0f)), {8, 7, 15}},
        {KILN_I2, pb_bytes(9, "\x36", 1), {-2, 1, -1}},
        {KILN_F4E2M1, pb_bytes(9, "\xf2\x01", 2), {1, -6, 0.5}},
    };
    for (size_t i = 0; i < KILN_COUNT(rows); i++) {
        assert_ok(import(holding(rows[i].type, 3, rows[i].data), &err));
        assert_int_equal(result()->type, rows[i].type);
        expect_result(rows[i].expected, 3);
    }
    assert_ok(import(holding(KILN_STRING, 2, PB(pb_text(6, "né"), pb_text(6, ""))), &err));
    assert_string_equal(((const char **)result()->data)[0], "né");
    assert_ok(import(holding(KILN_F32, 0, PB_NOTHING), &err));
    assert_int_equal(result()->count, 0);
}

static void bad_tensors_are_named(void **state) {
    (void)state;
    assert_fails(import(holding(KILN_F32, 3, pb_text(9, "short")), &err), KILN_INVALID_FILE, "tensor \"w\": the size");
    assert_fails(import(holding(KILN_F32, 1LL << 39, PB_NOTHING), &err), KILN_INVALID_FILE, "does not fit");
    assert_fails(import(holding(KILN_F32, -1, PB_NOTHING), &err), KILN_INVALID_FILE, "tensor \"w\"");
    assert_fails(import(holding((kiln_type)14, 0, PB_NOTHING), &err), KILN_UNSUPPORTED, "complex");
    assert_fails(import(holding((kiln_type)64, 0, PB_NOTHING), &err), KILN_UNSUPPORTED, "element type 64");
}

static pb sparse(pb indices) {
    const pb values = vector_named("w", KILN_I32, 2, PB(pb_int(5, 7), pb_int(5, 8)));
    return PB(pb_nested(15, PB(pb_nested(1, values), pb_nested(2, indices), pb_int(3, 2), pb_int(3, 3))), output("w"));
}

static void sparse_initializers_become_dense(void **state) {
    (void)state;
    assert_ok(import(model_of(sparse(vector_named("", KILN_I64, 2, pb_bytes(7, "\1\5", 2)))), &err));
    EXPECT_RESULT(0, 7, 0, 0, 0, 8);
    assert_ok(
        import(model_of(sparse(vector_named("", KILN_I64, 2, PB(pb_int(1, 2), pb_bytes(7, "\0\2\1\0", 4))))), &err));
    EXPECT_RESULT(0, 0, 7, 8, 0, 0);
    assert_fails(import(model_of(sparse(vector_named("", KILN_I64, 2, pb_bytes(7, "\1\6", 2)))), &err),
                 KILN_INVALID_FILE, "out of range");
}

static void constants_are_neither_nodes_nor_inputs(void **state) {
    (void)state;
    const pb constant = node("Constant", "", "c", attribute("value_int", pb_int(3, 5)));
    assert_ok(
        import(model_of(PB(constant, initializer("w", KILN_I32, 1, pb_int(5, 1)), input("w"), input("x"), output("c"))),
               &err));
    assert_int_equal(network.main.nodes.count, 0);
    assert_int_equal(network.main.inputs.count, 1);
    assert_string_equal(name_of(network.main.inputs.items[0]), "x");
    assert_int_equal(result()->rank, 0);
    EXPECT_RESULT(5);
}

static pb branches(pb then_branch, pb else_branch) {
    return PB(graph_attribute("then_branch", then_branch), graph_attribute("else_branch", else_branch));
}

static void subgraphs_see_outer_names_unless_they_shadow_them(void **state) {
    (void)state;
    const pb shadowing = PB(node("Abs", "x", "late", PB_NOTHING), output("late"));
    assert_ok(import(model_of(PB(node("If", "x", "y", branches(shadowing, output("late"))),
                                 node("Neg", "x", "late", PB_NOTHING), input("x"), output("y"))),
                     &err));
    const kiln_node *negation = &network.main.nodes.items[0], *choice = &network.main.nodes.items[1];
    assert_string_equal(negation->op, "Neg");
    assert_string_equal(negation->domain, "");
    assert_int_equal(negation->opset, 21);
    assert_int_equal(choice->capture_count, 2);
    assert_int_equal(choice->captures[1], negation->outputs[0]);
    assert_int_not_equal(kiln_node_attribute(choice, "then_branch")->graph->outputs.items[0], negation->outputs[0]);
    assert_fails(
        import(model_of(PB(node("If", "x", "y", branches(shadowing, shadowing)), input("x"), output("late"))), &err),
        KILN_INVALID_FILE, "\"late\" has no source");
}

static pb model_with_functions(void) {
    const pb inner = function("Inner", "a", "b",
                              PB(body_node("Softmax", "a", "b", attribute("axis", pb_text(21, "along"))),
                                 pb_nested(11, PB(pb_text(1, "along"), pb_int(3, -1))), pb_nested(9, pb_int(2, 13))));
    const pb overload = function("Inner", "a", "b", PB(body_node("Abs", "a", "b", PB_NOTHING), pb_text(13, "plain")));
    const pb outer = function("Outer", "a", "b", body_node("Inner", "a", "b", attribute("along", pb_text(21, "k"))));
    return model_with(PB(node("Outer", "x", "p", attribute("k", pb_int(3, 0))), node("Outer", "p", "q", PB_NOTHING),
                         node("Inner", "q", "y", pb_text(8, "plain")), input("x"), output("y")),
                      PB(inner, overload, outer));
}

static void functions_are_inlined(void **state) {
    (void)state;
    assert_ok(import(model_with_functions(), &err));
    const kiln_node *nodes = network.main.nodes.items;
    assert_int_equal(network.main.nodes.count, 3);
    assert_int_equal(nodes[0].opset, 13);
    assert_int_equal(kiln_node_attribute(&nodes[0], "axis")->ints[0], 0);
    assert_int_equal(kiln_node_attribute(&nodes[1], "axis")->ints[0], -1);
    assert_string_equal(nodes[2].op, "Abs");
    assert_int_equal(nodes[2].opset, 21);
    assert_int_equal(nodes[2].outputs[0], network.main.outputs.items[0]);
}

static void nesting_and_expansion_are_bounded(void **state) {
    (void)state;
    const pb caller = PB(node("A", "x", "y", PB_NOTHING), input("x"), output("y"));
    assert_fails(import(model_with(caller, function("A", "a", "b", body_node("A", "a", "b", PB_NOTHING))), &err),
                 KILN_INVALID_FILE, "calls itself");
    pb doubling = PB_NOTHING;
    for (int level = 0; level < 26; level++) {
        const char name[] = {(char)('A' + level), 0}, next[] = {(char)('B' + level), 0};
        const pb padding = pb_bytes(6, (char[4000]){0}, 4000);
        doubling = PB(doubling, function(name, "a", "b",
                                         PB(body_node(next, "a", "t", padding), body_node(next, "t", "b", padding))));
    }
    assert_fails(import(model_with(caller, doubling), &err), KILN_UNSUPPORTED, "expand past the limit");
    pb deep = output("x");
    for (int level = 0; level < 200; level++)
        deep = PB(node("If", "x", "y", graph_attribute("then_branch", deep)), output("y"));
    assert_fails(import(model_of(PB(deep, input("x"))), &err), KILN_UNSUPPORTED, "nested more than");
}

/* ---- Weights in files ---- */

enum { LARGE = 2048 };

static pb ramp(void) {
    float *values = kiln_arena_allocate(&pb_arena, LARGE, sizeof *values);
    for (int i = 0; i < LARGE; i++) values[i] = (float)i;
    return (pb){(uint8_t *)values, LARGE * sizeof *values};
}

static void expect_ramp(void) {
    assert_int_equal((uintptr_t)result()->data % sizeof(float), 0);
    assert_memory_equal(result()->data, ramp().data, ramp().size);
}

static pb external(const char *location, const char *offset) {
    return holding(KILN_F32, LARGE,
                   PB(pb_int(14, 1), pb_nested(13, PB(pb_text(1, "location"), pb_text(2, location))),
                      pb_nested(13, PB(pb_text(1, "offset"), pb_text(2, offset)))));
}

static void aligned_weights_stay_in_the_file(void **state) {
    (void)state;
    int borrowed = 0;
    for (size_t shift = 0; shift < sizeof(float); shift++) {
        const pb model = holding(KILN_F32, LARGE, PB(pb_bytes(12, "   ", shift), pb_nested(9, ramp())));
        assert_ok(import_file("model.onnx", model, &err));
        expect_ramp();
        const kiln_mapping *mapping = result()->owner;
        borrowed += mapping && (void *)mapping != result()->data && mapping->file.size == model.size;
    }
    assert_int_equal(borrowed, 1);
}

static void external_weights_load_from_any_offset(void **state) {
    (void)state;
    const char *const offsets[] = {"0", "3", "5000000000"};
    for (size_t i = 0; i < KILN_COUNT(offsets); i++) {
        kiln_network_free(&network);
        write_at("weights.bin", ramp(), strtoll(offsets[i], NULL, 10));
        assert_ok(import_file("model.onnx", external("weights.bin", offsets[i]), &err));
        expect_ramp();
    }
    assert_fails(import_file("model.onnx", external("weights.bin", "5000000001"), &err), KILN_INVALID_FILE,
                 "truncated");
    assert_fails(import_file("model.onnx", external("weights.bin", "-4"), &err), KILN_INVALID_FILE, "offset");
    assert_fails(import_file("model.onnx", external("gone.bin", "0"), &err), KILN_IO_ERROR, "gone.bin");
}

static void external_weights_follow_links_but_not_paths_out(void **state) {
    (void)state;
    write_at("blob", ramp(), 0);
    assert_true(kiln_make_folder(test_temporary("snapshot").text));
#ifdef _WIN32
    assert_fails(import_file("snapshot/model.onnx", external("..\\blob", "0"), &err), KILN_INVALID_FILE, "outside");
#else
    assert_int_equal(symlink("../blob", test_temporary("snapshot/weights.bin").text), 0);
    assert_ok(import_file("snapshot/model.onnx", external("./weights.bin", "0"), &err));
    expect_ramp();
#endif
    const test_path absolute = test_temporary("blob");
    const char *const escapes[] = {"../blob", "./../blob", "a/../../blob", absolute.text};
    for (size_t i = 0; i < KILN_COUNT(escapes); i++)
        assert_fails(import_file("snapshot/model.onnx", external(escapes[i], "0"), &err), KILN_INVALID_FILE, "outside");
}

static void external_weights_load_from_memory(void **state) {
    (void)state;
    const pb weights = PB(pb_varint(0), ramp()), model = external("w.bin", "1");
    const kiln_external_file files[] = {{"other", "", 0}, {"w.bin", weights.data, weights.size}};
    kiln_model *loaded;
    assert_ok(kiln_model_load_memory(model.data, model.size, files, 2, &loaded, &err));
    assert_int_equal(kiln_model_parameter_count(loaded), LARGE);
    kiln_model_release(loaded);
    assert_ok(import_with(model, files, 2, &err));
    memset(weights.data, 0, weights.size);
    expect_ramp();
    assert_fails(import_with(model, files, 1, &err), KILN_INVALID_ARGUMENT, "w.bin");
}

/* ---- Damage ---- */

static void foreign_files_are_recognised(void **state) {
    (void)state;
    const char *const rows[][2] = {{"", "empty"},
                                   {"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"},
                                   {"\r\n<!DOCTYPE html><html></html>", "web page"},
                                   {"PK\3\4 archive/data.pkl", "PyTorch"},
                                   {"\x80\2\x8a\n", "PyTorch"},
                                   {"Not found", "not ONNX"}};
    for (size_t i = 0; i < KILN_COUNT(rows); i++) {
        const pb text = {(uint8_t *)rows[i][0], strlen(rows[i][0])};
        assert_fails(import_file("model.onnx", text, &err), KILN_INVALID_FILE, rows[i][1]);
        assert_fails(import(text, &err), KILN_INVALID_FILE, rows[i][1]);
    }
}

static pb rich_model(void) {
    const pb constant = attribute("value", pb_nested(5, vector_named("", KILN_I4, 3, pb_text(9, "ab"))));
    const pb branch =
        PB(node("Constant", "", "c", constant), node("F", "x", "r", attribute("k", pb_int(3, 1))), output("r"));
    return model_with(PB(node("If", "x", "y", branches(branch, output("x"))), input("x"), output("y"),
                         initializer("s", KILN_STRING, 1, pb_text(6, "text")),
                         sparse(vector_named("", KILN_I64, 2, pb_bytes(7, "\1\5", 2)))),
                      PB(function("F", "a", "b", body_node("Softmax", "a", "b", attribute("axis", pb_text(21, "k")))),
                         pb_nested(14, PB(pb_text(1, "key"), pb_text(2, "value")))));
}

/* In a block of its exact size, so that a sanitizer sees any read past the end. */
static kiln_status import_damaged(pb model, size_t size, size_t at, uint8_t flip, kiln_error *err) {
    const pb copy = {malloc(size), size};
    memcpy(copy.data, model.data, size);
    copy.data[at] ^= flip;
    const kiln_status status = import(copy, err);
    free(copy.data);
    return status;
}

static void every_truncation_is_an_error(void **state) {
    (void)state;
    const pb model = rich_model();
    assert_ok(import(model, &err));
    assert_string_equal(network.metadata.items[0].value, "value");
    for (size_t size = 1; size < model.size; size++)
        assert_fails(import_damaged(model, size, 0, 0, &err), KILN_INVALID_FILE, "truncated");
}

static void a_changed_byte_gives_a_model_or_a_message(void **state) {
    (void)state;
    const pb model = rich_model();
    size_t refused = 0, trials = 0;
    for (size_t at = 0; at < model.size; at++)
        for (int flip = 1; flip < 256; flip = test_all() ? flip + 1 : flip < 16 ? flip + 1 : flip + 16, trials++) {
            kiln_error err = {0};
            const kiln_status status = import_damaged(model, model.size, at, (uint8_t)flip, &err);
            assert_int_equal(status, err.status);
            assert_true(status ? strlen(err.message) : network.main.outputs.count);
            refused += status != KILN_OK;
        }
    assert_in_range(refused, trials / 2, trials - 1);
}

#define TEST(name) cmocka_unit_test_teardown(name, clean_up)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_data_field_is_read),
        TEST(bad_tensors_are_named),
        TEST(sparse_initializers_become_dense),
        TEST(constants_are_neither_nodes_nor_inputs),
        TEST(subgraphs_see_outer_names_unless_they_shadow_them),
        TEST(functions_are_inlined),
        TEST(nesting_and_expansion_are_bounded),
        TEST(aligned_weights_stay_in_the_file),
        TEST(external_weights_load_from_any_offset),
        TEST(external_weights_follow_links_but_not_paths_out),
        TEST(external_weights_load_from_memory),
        TEST(foreign_files_are_recognised),
        TEST(every_truncation_is_an_error),
        TEST(a_changed_byte_gives_a_model_or_a_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
