/* Counts the engine's allocations, and fails each in turn. The linker sends its calls here (see extra.cmake). */
#include "runtime/fixture.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

static atomic_long calls, live_bytes, failing_call = -1;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
void *__real_malloc(size_t), *__real_calloc(size_t, size_t), *__real_realloc(void *, size_t), __real_free(void *);
void *__wrap_malloc(size_t), *__wrap_calloc(size_t, size_t), *__wrap_realloc(void *, size_t), __wrap_free(void *);
int __real_posix_memalign(void **, size_t, size_t), __wrap_posix_memalign(void **, size_t, size_t);
char *__wrap_strdup(const char *), *__wrap_strndup(const char *, size_t);

static bool refuses(void) { return calls++ == failing_call; }

static void *counted(void *block) {
    if (block) live_bytes += (long)malloc_usable_size(block);
    return block;
}

void *__wrap_malloc(size_t size) { return refuses() ? NULL : counted(__real_malloc(size)); }

void *__wrap_calloc(size_t count, size_t size) { return refuses() ? NULL : counted(__real_calloc(count, size)); }

void *__wrap_realloc(void *block, size_t size) {
    if (refuses()) return NULL;
    if (block) live_bytes -= (long)malloc_usable_size(block);
    return counted(__real_realloc(block, size));
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t size) {
    return !refuses() && !__real_posix_memalign(block, alignment, size) && counted(*block) ? 0 : ENOMEM;
}

char *__wrap_strndup(const char *text, size_t most) {
    const size_t length = strnlen(text, most);
    char *copy = __wrap_calloc(length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

char *__wrap_strdup(const char *text) { return __wrap_strndup(text, strlen(text)); }

void __wrap_free(void *block) {
    if (block) live_bytes -= (long)malloc_usable_size(block);
    __real_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier) */

TEST(a_bound_run_allocates_nothing) {
    const fixture f = set_up(upscaler, (kiln_session_options){.threads = 1}, test_random(TEST_SHAPE(1, 3, 9, 11)));
    assert_ok(kiln_session_bind_input(f.session, 0, f.input, &err));
    assert_ok(kiln_session_resize(f.session, 0, &err));
    const long before = calls;
    for (int run = 0; run < 100; run++) assert_ok(kiln_session_run_bound(f.session, &err));
    assert_int_equal(calls, before);
    tear_down(f);
}

static void attention_layer(kiln_editor *e) {
    const int x = test_input(e, "x", "tokens 64");
    const int queries = KILN_EDIT_OP(e, "MatMul", x, test_weights(e, 1, TEST_SHAPE(64, 64)));
    const int scores = KILN_EDIT_OP(e, "MatMul", queries, KILN_EDIT_OP(e, "Transpose", x));
    kiln_edit_output(e, KILN_EDIT_OP(e, "MatMul", KILN_EDIT_OP(e, "Softmax", scores), x));
}

TEST(a_new_length_allocates_nothing) {
    const fixture f = set_up(attention_layer, (kiln_session_options){.threads = 1}, NULL);
    static const int lengths[] = {50, 90, 89, /* these are counted: */ 60, 77, 51, 83, 64, 65};
    for (size_t i = 0; i < KILN_COUNT(lengths); i++) {
        kiln_tensor *input = test_random(TEST_SHAPE(lengths[i], 64)), *output = test_random(TEST_SHAPE(lengths[i], 64));
        const long before = calls;
        assert_ok(kiln_session_run(f.session, &input, 1, &output, 1, &err));
        if (i >= 3) assert_int_equal(calls, before);
        kiln_tensor_release(input);
        kiln_tensor_release(output);
    }
    tear_down(f);
}

TEST(memory_is_flat_over_many_runs) {
    void (*const models[])(kiln_editor *) = {affine, positions};
    for (size_t i = 0; i < KILN_COUNT(models); i++) {
        const fixture f = set_up(models[i], (kiln_session_options){0},
                                 i ? test_ramp(-2, TEST_SHAPE(6)) : test_ramp(0, TEST_SHAPE(2, 4)));
        kiln_tensor_release(test_run(f.session, f.input));
        const long before = live_bytes;
        for (int run = 0; run < 10000; run++) kiln_tensor_release(test_run(f.session, f.input));
        assert_int_equal(live_bytes, before);
        tear_down(f);
    }
}

TEST(memory_is_bounded_over_many_shapes) {
    const fixture f = set_up(upscaler, (kiln_session_options){0}, NULL);
    long early = 0;
    for (int shape = 0; shape < 1000; shape++) {
        kiln_tensor *input = test_random(TEST_SHAPE(1, 3, 25 - shape / 40, 40 - shape % 40));
        kiln_tensor_release(test_run(f.session, input));
        kiln_tensor_release(input);
        if (shape < 100 && live_bytes > early) early = live_bytes;
    }
    assert_true(live_bytes <= early);
    tear_down(f);
}

/* Most of the API, from a file to a result. */
static kiln_status use_the_engine(kiln_tensor *input, kiln_tensor **output, kiln_error *err) {
    kiln_model *model = NULL, *part = NULL;
    kiln_session *session = NULL;
    const kiln_session_options options = {.threads = 1, .cache = "none"};
    kiln_status status = kiln_model_load("models/builtin-x4.onnx", &model, err);
    if (!status) status = kiln_model_slice(model, (const char *[]){"input"}, 1, NULL, 0, &part, err);
    if (!status) status = kiln_session_create(part, test_device(), &options, &session, err);
    if (!status) status = kiln_session_set_input_shape(session, 0, TEST_SHAPE(1, 3, 2, 2), err);
    if (!status) status = kiln_session_resize(session, 0, err);
    if (!status) status = kiln_session_run_some(session, &input, 1, (size_t[]){0}, output, 1, err);
    kiln_session_release(session);
    kiln_model_release(part);
    kiln_model_release(model);
    return status;
}

static kiln_model *staged_model;

static kiln_status run_stages(kiln_tensor *input, kiln_tensor **output, kiln_error *err) {
    kiln_session *session = NULL;
    kiln_status status = kiln_session_create(staged_model, test_device(),
                                             &(kiln_session_options){.threads = 1, .cache = "none"}, &session, err);
    if (!status) status = kiln_session_run(session, &input, 1, output, 1, err);
    kiln_session_release(session);
    return status;
}

static void fail_each_allocation(kiln_status (*use)(kiln_tensor *, kiln_tensor **, kiln_error *), kiln_tensor *input) {
    kiln_tensor *expected = NULL;
    calls = 0;
    assert_ok(use(input, &expected, &err));
    const long count = calls, before = live_bytes;
    assert_true(count > 20);
    for (long call = 0; call < count; call++) {
        kiln_tensor *output = NULL;
        kiln_error err = {0};
        calls = 0;
        failing_call = call;
        const kiln_status status = use(input, &output, &err);
        failing_call = -1;
        if (status && (status != KILN_OUT_OF_MEMORY || output)) fail_msg("allocation %ld: %s", call, err.message);
        if (!status) test_expect_close(output, expected, 1e-4); /* some allocations can be done without */
        kiln_tensor_release(output);
        if (live_bytes != before)
            fail_msg("allocation %ld: %ld bytes leaked after \"%s\"", call, live_bytes - before, err.message);
    }
    kiln_tensor_release(expected);
    kiln_tensor_release(input);
}

TEST(each_failed_allocation_is_an_error) {
    staged_model = test_model(positions);
    fail_each_allocation(run_stages, test_ramp(-2, TEST_SHAPE(6)));
    kiln_model_release(staged_model);
    fail_each_allocation(use_the_engine, test_random(TEST_SHAPE(1, 3, 3, 4)));
}

/* A GPU's module allocates by itself, out of sight of these counts, and compiles again for each session. */
int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bound_run_allocates_nothing),      cmocka_unit_test(a_new_length_allocates_nothing),
        cmocka_unit_test(memory_is_flat_over_many_runs),      cmocka_unit_test(memory_is_bounded_over_many_shapes),
        cmocka_unit_test(each_failed_allocation_is_an_error),
    };
    setenv("KILN_TEST_DEVICES", "cpu", 1);
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
