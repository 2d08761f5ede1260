/* Element types, casts, mapping, views and DLPack. */
#include "runtime/samples.h"

#include <dlpack/dlpack.h>
#include <math.h>
#include <string.h>

TEST(types_have_names_sizes_and_alignments) {
    assert_string_equal(kiln_type_name(KILN_BF16), "bfloat16");
    assert_string_equal(kiln_type_name((kiln_type)14), "unknown");
    assert_int_equal(kiln_type_size(KILN_U64), 8);
    assert_int_equal(kiln_type_size(KILN_BLOB), sizeof(kiln_blob));
    assert_int_equal(kiln_type_alignment(KILN_F16), 2);
    assert_int_equal(kiln_type_alignment(KILN_DIMENSION), _Alignof(kiln_dimension));
    assert_int_equal(kiln_type_size((kiln_type)-1), 0);
}

TEST(common_types_lose_nothing) {
    static const kiln_type rows[][3] = {
        {KILN_U8, KILN_I8, KILN_I16},
        {KILN_BOOL, KILN_U16, KILN_U16},
        {KILN_I8, KILN_F16, KILN_F16},
        {KILN_I16, KILN_F16, KILN_F32},
        {KILN_F16, KILN_BF16, KILN_F32},
        {KILN_I32, KILN_F32, KILN_F64},
        {KILN_U32, KILN_I8, KILN_I64},
        {KILN_I64, KILN_U64, KILN_NO_TYPE},
        {KILN_I64, KILN_F64, KILN_NO_TYPE},
        {KILN_STRING, KILN_STRING, KILN_STRING},
        {KILN_STRING, KILN_F32, KILN_NO_TYPE},
        {KILN_I32, KILN_DIMENSION, KILN_DIMENSION},
        {KILN_F32, KILN_DIMENSION, KILN_NO_TYPE},
        {KILN_F8E4M3FN, KILN_F8E5M2, KILN_F16},
        {KILN_I4, KILN_U4, KILN_I8},
    };
    for (size_t i = 0; i < KILN_COUNT(rows); i++) assert_int_equal(kiln_type_common(rows[i], 2), rows[i][2]);
    assert_int_equal(kiln_type_common(NULL, 0), KILN_NO_TYPE);
}

static kiln_tensor *cast_of(const void *elements, kiln_type from, int64_t count, kiln_type to) {
    kiln_tensor *given = NULL, *result = NULL;
    assert_ok(kiln_tensor_create_from(elements, from, 1, &count, &given, &err));
    assert_ok(kiln_tensor_cast(given, to, &result, &err));
    kiln_tensor_release(given);
    return result;
}

static void *mapped(kiln_tensor *tensor, kiln_access access) {
    void *data = NULL;
    assert_ok(kiln_tensor_map(tensor, access, &data, &err));
    return data;
}

TEST(floats_round_to_even_and_integers_truncate) {
    static const struct {
        double given;
        kiln_type type;
        double expected;
    } rows[] = {
        {2049, KILN_F16, 2048}, {2051, KILN_F16, 2052},    {65520, KILN_F16, INFINITY}, {0x1.8p-24, KILN_F16, 0x1p-23},
        {257, KILN_BF16, 256},  {1e9, KILN_F8E4M3FN, 448}, {-2.9, KILN_I32, -2},        {300, KILN_U8, 44},
        {0.1, KILN_BOOL, 1},    {9, KILN_I4, -7},          {2.6, KILN_F4E2M1, 3},       {NAN, KILN_I64, 0}};
    for (size_t i = 0; i < KILN_COUNT(rows); i++) {
        kiln_tensor *result = cast_of(&(float){(float)rows[i].given}, KILN_F32, 1, rows[i].type);
        assert_true(test_element(result, 0) == rows[i].expected);
        kiln_tensor_release(result);
    }
}

TEST(every_half_survives_a_round_trip) {
    static uint16_t codes[0x7C01];
    for (size_t i = 0; i < KILN_COUNT(codes); i++) codes[i] = (uint16_t)(i | (i & 1) << 15);
    for (kiln_type wide = KILN_F32; wide <= KILN_F64; wide += KILN_F64 - KILN_F32) {
        kiln_tensor *floats = cast_of(codes, KILN_F16, KILN_COUNT(codes), wide), *back = NULL;
        assert_ok(kiln_tensor_cast(floats, KILN_F16, &back, &err));
        assert_memory_equal(mapped(back, KILN_READ), codes, sizeof codes);
        kiln_tensor_release(floats);
        kiln_tensor_release(back);
    }
}

TEST(strings_convert_with_floats) {
    const char *const texts[] = {"1.5", "INF", "-INF", "NaN"};
    kiln_tensor *floats = cast_of(texts, KILN_STRING, 4, KILN_F32), *strings = NULL, *bad = NULL;
    assert_true(test_element(floats, 0) == 1.5 && test_element(floats, 2) == -INFINITY &&
                isnan(test_element(floats, 3)));
    assert_ok(kiln_tensor_cast(floats, KILN_STRING, &strings, &err));
    const char **printed = mapped(strings, KILN_READ_WRITE);
    for (size_t i = 0; i < 4; i++) assert_string_equal(printed[i], texts[i]);
    printed[1] = "one";
    assert_fails(kiln_tensor_cast(strings, KILN_F32, &bad, &err), KILN_INVALID_ARGUMENT,
                 "element 1: \"one\" is not a number");
    assert_fails(kiln_tensor_cast(floats, KILN_BLOB, &bad, &err), KILN_INVALID_ARGUMENT,
                 "float32 cannot be cast to blob");
    assert_null(bad);
    kiln_tensor_release(floats);
    kiln_tensor_release(strings);
}

TEST(dimensions_convert_with_integers) {
    kiln_tensor *dimensions = cast_of((int32_t[]){3, 4}, KILN_I32, 2, KILN_DIMENSION), *sizes = NULL, *bad = NULL;
    assert_ok(kiln_tensor_cast(dimensions, KILN_I64, &sizes, &err));
    test_expect_ramp(sizes, 3, 1);
    ((kiln_dimension *)mapped(dimensions, KILN_WRITE))[1] = (kiln_dimension){-1, "height"};
    assert_fails(kiln_tensor_cast(dimensions, KILN_I64, &bad, &err), KILN_NOT_READY, "\"height\" is not resolved");
    kiln_tensor_release(dimensions);
    kiln_tensor_release(sizes);
}

TEST(blobs_are_copied) {
    char bytes[] = {1, 0, 2};
    kiln_tensor *blobs = cast_of(&(kiln_blob){bytes, 3}, KILN_BLOB, 1, KILN_BLOB);
    bytes[2] = 9;
    const kiln_blob *blob = mapped(blobs, KILN_READ);
    assert_int_equal(blob->size, 3);
    assert_memory_equal(blob->bytes, "\1\0\2", 3);
    kiln_tensor_release(blobs);
}

TEST(bad_shapes_and_memory_are_refused) {
    kiln_tensor *tensor = NULL;
    float memory[4];
    assert_fails(kiln_tensor_create(test_device(), KILN_F32, TEST_SHAPE(2, -1), &tensor, &err), KILN_INVALID_ARGUMENT,
                 "negative");
    assert_fails(kiln_tensor_create(test_device(), KILN_F32, TEST_SHAPE(1 << 30, 1 << 30), &tensor, &err),
                 KILN_UNSUPPORTED, "limit");
    assert_fails(kiln_tensor_wrap((char *)memory + 1, KILN_F32, TEST_SHAPE(1), &tensor, &err), KILN_INVALID_ARGUMENT,
                 "aligned");
    assert_null(tensor);
}

static kiln_tensor *ramp_on_device(int rank, const int64_t *shape) {
    kiln_tensor *tensor = NULL;
    assert_ok(kiln_tensor_create(test_device(), KILN_F32, rank, shape, &tensor, &err));
    float *data = mapped(tensor, KILN_WRITE);
    for (size_t i = 0; i < kiln_tensor_count(tensor); i++) data[i] = (float)i;
    assert_ok(kiln_tensor_unmap(tensor, &err));
    return tensor;
}

TEST(maps_channels_last) {
    kiln_tensor *tensor = ramp_on_device(TEST_SHAPE(2, 3, 2, 5));
    float *pixels = NULL;
    assert_ok(kiln_tensor_map_as(tensor, KILN_READ_WRITE, KILN_NHWC, (void **)&pixels, &err));
    for (int n = 0; n < 2; n++)
        for (int position = 0; position < 10; position++)
            for (int c = 0; c < 3; c++) {
                assert_true(*pixels == (float)(n * 30 + c * 10 + position));
                *pixels++ *= 2;
            }
    assert_ok(kiln_tensor_unmap(tensor, &err));
    test_expect_ramp(tensor, 0, 2);
    kiln_tensor_release(tensor);
}

TEST(views_share_memory) {
    kiln_tensor *array = ramp_on_device(TEST_SHAPE(4, 6)), *column = NULL, *backwards = NULL, *bytes = NULL,
                *bad = NULL;
    assert_ok(kiln_tensor_view(array, KILN_F32, 2, TEST_SHAPE(4), (int64_t[]){6}, &column, &err));
    assert_ok(kiln_tensor_view(column, KILN_F32, 18, TEST_SHAPE(4), (int64_t[]){-6}, &backwards, &err));
    assert_ok(kiln_tensor_view(array, KILN_U8, 7, TEST_SHAPE(1), NULL, &bytes, &err));
    test_expect_ramp(column, 2, 6);
    test_expect_ramp(backwards, 20, -6);
    test_expect_ramp(bytes, 0x3F, 0); /* the top byte of 1.0f */

    float *data = NULL;
    assert_ok(kiln_tensor_map_strided(column, KILN_WRITE, (void **)&data, &err));
    data[kiln_tensor_strides(column)[0]] = -1;
    assert_ok(kiln_tensor_unmap(column, &err));
    assert_true(test_element(array, 8) == -1 && test_element(array, 9) == 9);

    assert_fails(kiln_tensor_view(array, KILN_F32, 1, TEST_SHAPE(4, 6), NULL, &bad, &err), KILN_INVALID_ARGUMENT,
                 "outside");
    assert_fails(kiln_tensor_view(array, KILN_F32, 0, TEST_SHAPE(3), (int64_t[]){INT64_MAX}, &bad, &err),
                 KILN_INVALID_ARGUMENT, "outside");
    assert_fails(kiln_tensor_view(bytes, KILN_F32, 0, TEST_SHAPE(1), NULL, &bad, &err), KILN_INVALID_ARGUMENT,
                 "aligned");
    kiln_tensor_release(array);
    assert_true(test_element(backwards, 2) == -1);
    kiln_tensor_release(column);
    kiln_tensor_release(backwards);
    kiln_tensor_release(bytes);
}

TEST(sessions_read_and_write_views) {
    kiln_model *model = test_model(affine);
    kiln_session *session = test_session(model, (kiln_session_options){0});
    kiln_tensor *array = ramp_on_device(TEST_SHAPE(8, 2)), *even = NULL, *odd = NULL;
    assert_ok(kiln_tensor_view(array, KILN_F32, 0, TEST_SHAPE(2, 4), (int64_t[]){8, 2}, &even, &err));
    assert_ok(kiln_tensor_view(array, KILN_F32, 1, TEST_SHAPE(2, 4), (int64_t[]){8, 2}, &odd, &err));
    assert_ok(kiln_session_run(session, &even, 1, &odd, 1, &err));
    test_expect_ramp(even, 0, 2);
    test_expect_ramp(odd, 1, 4);
    kiln_tensor_release(array);
    kiln_tensor_release(even);
    kiln_tensor_release(odd);
    kiln_session_release(session);
    kiln_model_release(model);
}

static void count_deletion(DLManagedTensor *managed) { ++*(int *)managed->manager_ctx; }

TEST(dlpack_goes_both_ways) {
    int32_t memory[] = {0, 1, 2, 3, 4, 5};
    int deletions = 0;
    DLManagedTensor given = {
        {memory, {kDLCPU}, 1, {kDLInt, 32, 1}, (int64_t[]){3}, (int64_t[]){-2}, 20}, &deletions, count_deletion};
    DLManagedTensor *exported = NULL;
    kiln_tensor *tensor = NULL;
    assert_ok(kiln_tensor_from_dlpack(&given, &tensor, &err));
    test_expect_ramp(tensor, 5, -2);
    assert_ok(kiln_tensor_to_dlpack(tensor, &exported, &err));
    kiln_tensor_release(tensor);
    assert_ptr_equal(exported->dl_tensor.data, memory + 5);
    assert_true(exported->dl_tensor.strides[0] == -2 && exported->dl_tensor.dtype.code == kDLInt && !deletions);
    exported->deleter(exported);
    assert_int_equal(deletions, 1);

    given.dl_tensor.dtype.lanes = 4;
    assert_fails(kiln_tensor_from_dlpack(&given, &tensor, &err), KILN_UNSUPPORTED, "4 x 32 bits");
    assert_int_equal(deletions, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_have_names_sizes_and_alignments),
        cmocka_unit_test(common_types_lose_nothing),
        cmocka_unit_test(floats_round_to_even_and_integers_truncate),
        cmocka_unit_test(every_half_survives_a_round_trip),
        cmocka_unit_test(strings_convert_with_floats),
        cmocka_unit_test(dimensions_convert_with_integers),
        cmocka_unit_test(blobs_are_copied),
        cmocka_unit_test(bad_shapes_and_memory_are_refused),
        cmocka_unit_test(maps_channels_last),
        cmocka_unit_test(views_share_memory),
        cmocka_unit_test(sessions_read_and_write_views),
        cmocka_unit_test(dlpack_goes_both_ways),
    };
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
