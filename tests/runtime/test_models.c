/* Ports, named dimensions, metadata and parts of models. */
#include "os/file.h"
#include "runtime/samples.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect_dimensions(const kiln_port *port, const char *expected) {
    char text[200] = "";
    for (int i = 0; i < port->rank; i++) {
        const kiln_dimension d = port->dimensions[i];
        char size[24];
        snprintf(size, sizeof size, "%d", (int)d.size);
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s", i ? " " : "",
                 d.size >= 0 ? size
                 : d.name    ? d.name
                             : "?");
    }
    assert_string_equal(text, expected);
}

static void strided_and_cropped(kiln_editor *e) {
    const int y =
        KILN_EDIT_OP(e, "Conv", test_input(e, "x", "1 1 height width"), test_weights(e, 1, TEST_SHAPE(2, 1, 3, 5)));
    kiln_edit_ints(e, "strides", 2, (int64_t[]){2, 1});
    kiln_edit_ints(e, "pads", 4, (int64_t[]){1, 0, 1, 0});
    kiln_edit_output(e, y);
}

static void joined(kiln_editor *e) {
    const int past = test_input(e, "past", "batch old"),
              y = KILN_EDIT_OP(e, "Concat", past, test_input(e, "now", "batch new"));
    kiln_edit_int(e, "axis", 1);
    kiln_edit_output(e, y);
}

static void flattened(kiln_editor *e) {
    kiln_edit_output(e, KILN_EDIT_OP(e, "Flatten", test_input(e, "x", "2 height width")));
}

static void at_most_100(kiln_editor *e) {
    const int x = test_input(e, "x", "n"), start = test_ints(e, TEST_SHAPE(0));
    kiln_edit_output(e, KILN_EDIT_OP(e, "Slice", x, start, test_ints(e, TEST_SHAPE(100))));
}

TEST(outputs_follow_from_named_dimensions) {
    static const struct {
        void (*build)(kiln_editor *);
        const char *dimensions;
    } rows[] = {{upscaler, "batch 3 4*height 4*width"},
                {strided_and_cropped, "1 2 (height+1)/2 width-4"},
                {joined, "batch old+new"},
                {flattened, "2 height*width"},
                {at_most_100, "?"},
                {positions, ""}};
    for (size_t i = 0; i < KILN_COUNT(rows); i++) {
        kiln_model *model = test_model(rows[i].build);
        expect_dimensions(kiln_model_output(model, 0), rows[i].dimensions);
        kiln_model_release(model);
    }
}

TEST(ports_are_found_by_name) {
    kiln_model *model = test_model(two_branches);
    size_t index = 0;
    assert_ok(kiln_model_find_input(model, "b", &index, &err));
    assert_int_equal(index, 1);
    assert_int_equal(kiln_model_output(model, 0)->type, KILN_F32);
    assert_null(kiln_model_input(model, 2));
    assert_fails(kiln_model_find_output(model, "c", &index, &err), KILN_INVALID_ARGUMENT,
                 "no output \"c\"; it has \"twice\", \"minus\"");
    kiln_model_release(model);
}

TEST(metadata_and_operators_are_listed) {
    kiln_model *model = test_model(affine);
    const char *key = NULL, *value = NULL;
    assert_true(kiln_model_metadata(model, 0, &key, &value));
    assert_string_equal(value, "the tests");
    assert_false(kiln_model_metadata(model, 1, &key, &value));
    assert_string_equal(kiln_model_operator(model, 1)->name, "Mul");
    assert_int_equal(kiln_model_parameter_count(model), 2);
    kiln_model_release(model);
}

TEST(parts_run_on_devices_of_their_own) {
    kiln_model *model = test_model(affine), *head = NULL, *tail = NULL;
    const char *const middle[] = {"doubled"};
    assert_ok(kiln_model_slice(model, NULL, 0, middle, 1, &head, &err));
    assert_ok(kiln_model_slice(model, middle, 1, NULL, 0, &tail, &err));
    kiln_model_release(model);
    expect_dimensions(kiln_model_output(head, 0), "rows 4");

    kiln_device *cpu = NULL;
    kiln_session *first = test_session(head, (kiln_session_options){.io_memory = KILN_DEVICE_MEMORY}), *second = NULL;
    kiln_tensor *input = test_ramp(0, TEST_SHAPE(2, 4)), *shared = NULL, *output = NULL;
    assert_ok(kiln_device_open("cpu", &cpu, &err));
    assert_ok(kiln_session_create(tail, cpu, &(kiln_session_options){.threads = 1, .cache = "none"}, &second, &err));
    assert_ok(kiln_session_bind_input(first, 0, input, &err));
    assert_ok(kiln_session_resize(first, 0, &err));
    assert_ok(kiln_session_output(first, 0, &shared, &err));
    assert_ok(kiln_session_bind_input(second, 0, shared, &err));
    assert_ok(kiln_session_resize(second, 0, &err));
    assert_ok(kiln_session_run_bound(first, &err));
    assert_ok(kiln_session_run_bound(second, &err));
    assert_ok(kiln_session_output(second, 0, &output, &err));
    test_expect_ramp(shared, 0, 2);
    test_expect_ramp(output, 1, 2);
    kiln_tensor_release(input);
    kiln_device_release(cpu);
    kiln_model_release(head);
    kiln_model_release(tail);
    kiln_session_release(first);
    kiln_session_release(second);
}

TEST(models_load_from_lent_memory_and_from_part_of_a_file) {
    enum { OFFSET = 12 };
    const char *path = "models/builtin-x4.onnx";
    kiln_mapped_file file;
    assert_ok(kiln_file_map(path, &file, &err));
    uint8_t *bytes = calloc(OFFSET + file.size, 1);
    assert_non_null(bytes);
    memcpy(bytes + OFFSET, file.data, file.size);
    const test_path archive = test_temporary("archive");
    FILE *stream = fopen(archive.text, "w+b");
    assert_true(stream && fwrite(bytes, OFFSET + file.size, 1, stream) == 1 && !fflush(stream));

    kiln_model *models[3] = {0}, *none = NULL;
    const int descriptor = kiln_stream_descriptor(stream);
    assert_ok(kiln_model_load(path, &models[0], &err));
    assert_ok(kiln_model_load_borrowed(bytes + OFFSET, file.size, NULL, 0, &models[1], &err));
    assert_ok(kiln_model_load_descriptor(descriptor, OFFSET, file.size, &models[2], &err));
    assert_fails(kiln_model_load_descriptor(descriptor, OFFSET + 1, file.size, &none, &err), KILN_INVALID_ARGUMENT,
                 "no part of");
    fclose(stream);
    kiln_tensor *input = test_random(TEST_SHAPE(1, 3, 8, 8)), *results[3];
    for (int i = 0; i < 3; i++) {
        kiln_session *session = test_session(models[i], (kiln_session_options){.tuning = KILN_TUNE_OFF});
        results[i] = test_run(session, input);
        test_expect_close(results[i], results[0], 1e-6);
        kiln_session_release(session);
        kiln_model_release(models[i]);
    }
    assert_memory_equal(bytes + OFFSET, file.data, file.size);
    for (int i = 0; i < 3; i++) kiln_tensor_release(results[i]);
    kiln_tensor_release(input);
    kiln_file_unmap(&file);
    free(bytes);
}

TEST(wrong_bounds_are_refused) {
    kiln_model *model = test_model(two_branches), *part = NULL;
    assert_fails(kiln_model_slice(model, NULL, 0, (const char *[]){"z"}, 1, &part, &err), KILN_INVALID_ARGUMENT,
                 "no tensor \"z\"");
    assert_fails(kiln_model_slice(model, (const char *[]){"a"}, 1, NULL, 0, &part, &err), KILN_INVALID_ARGUMENT,
                 "depend on the input \"b\"");
    assert_null(part);
    kiln_model_release(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outputs_follow_from_named_dimensions),
        cmocka_unit_test(ports_are_found_by_name),
        cmocka_unit_test(metadata_and_operators_are_listed),
        cmocka_unit_test(parts_run_on_devices_of_their_own),
        cmocka_unit_test(wrong_bounds_are_refused),
        cmocka_unit_test(models_load_from_lent_memory_and_from_part_of_a_file),
    };
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
