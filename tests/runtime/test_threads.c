/* Many threads on one model and one device. CI also runs this under ThreadSanitizer. */
#include "os/thread.h"
#include "runtime/samples.h"

enum { THREADS = 8, RUNS = 6 };

typedef struct worker {
    kiln_thread thread;
    kiln_session *session;
    kiln_run_options options;
    int number;
    const kiln_model *model;
    const char *cache;
    kiln_tensor *input, *output;
    kiln_status status;
    kiln_error err;
} worker;

static void *work(void *argument) {
    worker *w = argument;
    kiln_session *session = NULL;
    const kiln_session_options options = {.threads = 2, .cache = w->cache, .tuning = KILN_TUNE_OFF};
    w->status = kiln_session_create(w->model, test_device(), &options, &session, &w->err);
    if (kiln_model_output(w->model, 0)->rank != 4) w->status = KILN_INVALID_ARGUMENT;
    for (int run = 0; run < RUNS && !w->status; run++)
        w->status = kiln_session_run(session, &w->input, 1, &w->output, 1, &w->err);
    kiln_session_release(session);
    return NULL;
}

TEST(threads_share_a_model) {
    static worker workers[THREADS];
    const test_path cache = test_temporary("cache");
    kiln_model *model = test_model(upscaler);
    kiln_tensor *input = test_random(TEST_SHAPE(1, 3, 40, 37));
    kiln_session *alone = test_session(model, (kiln_session_options){.cache = cache.text, .tuning = KILN_TUNE_OFF});
    kiln_tensor *expected = test_run(alone, input);
    for (worker *w = workers; w < workers + THREADS; w++) {
        *w = (worker){.model = model, .cache = cache.text, .input = input};
        assert_true(kiln_thread_start(&w->thread, work, w));
    }
    for (worker *w = workers; w < workers + THREADS; w++) kiln_thread_join(&w->thread);
    for (worker *w = workers; w < workers + THREADS; w++) {
        if (w->status) fail_msg("%s", w->err.message);
        test_expect_close(w->output, expected, 1e-4);
        kiln_tensor_release(w->output);
    }
    kiln_tensor_release(expected);
    kiln_tensor_release(input);
    kiln_session_release(alone);
    kiln_model_release(model);
}

static void dense_layer(kiln_editor *e) {
    const int product =
        KILN_EDIT_OP(e, "MatMul", test_input(e, "x", "rows 256"), test_weights(e, 1, TEST_SHAPE(256, 512)));
    kiln_edit_output(e, KILN_EDIT_OP(e, "Tanh", product));
}

enum { LENGTHS = 5 };
static kiln_tensor *inputs[LENGTHS], *results[THREADS][RUNS];

static void *run_shared_session(void *argument) {
    worker *w = argument;
    for (int run = 0; run < RUNS && !w->status; run++) {
        w->status = kiln_session_run_with(w->session, &w->options, &inputs[(w->number + run) % LENGTHS], 1,
                                          &results[w->number][run], 1, &w->err);
        kiln_session_get_figures(w->session);
    }
    return NULL;
}

TEST(threads_run_one_session_at_once) {
    static worker workers[THREADS];
    kiln_model *model = test_model(dense_layer);
    kiln_session *session = test_session(model, (kiln_session_options){.threads = 2, .tuning = KILN_TUNE_OFF});
    kiln_cancellation *cancellation = NULL;
    assert_ok(kiln_cancellation_create(&cancellation, &err));
    kiln_cancellation_set(cancellation, true);
    for (int i = 0; i < LENGTHS; i++) inputs[i] = test_random(TEST_SHAPE(100 + 7 * i, 256));
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.session = session, .number = i, .options.cancellation = i ? NULL : cancellation};
        assert_true(kiln_thread_start(&workers[i].thread, run_shared_session, &workers[i]));
    }
    for (int i = 0; i < THREADS; i++) kiln_thread_join(&workers[i].thread);
    assert_int_equal(workers[0].status, KILN_CANCELLED);
    for (int i = 1; i < THREADS; i++) {
        if (workers[i].status) fail_msg("%s", workers[i].err.message);
        for (int run = 0; run < RUNS; run++) {
            kiln_tensor *expected = test_run(session, inputs[(i + run) % LENGTHS]);
            test_expect_close(results[i][run], expected, 1e-4);
            kiln_tensor_release(expected);
            kiln_tensor_abandon(&results[i][run], KILN_OK);
        }
    }
    assert_in_range(kiln_session_get_figures(session).steps_planned, 1,
                    LENGTHS * kiln_session_get_figures(session).steps);
    for (int i = 0; i < LENGTHS; i++) kiln_tensor_release(inputs[i]);
    kiln_cancellation_release(cancellation);
    kiln_session_release(session);
    kiln_model_release(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_share_a_model),
                                       cmocka_unit_test(threads_run_one_session_at_once)};
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
