/* Many threads with a session each, on one model and one device. CI also runs this under ThreadSanitizer. */
#include "runtime/samples.h"

#include <pthread.h>

enum { THREADS = 8, RUNS = 6 };

typedef struct worker {
    pthread_t thread;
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
        assert_int_equal(pthread_create(&w->thread, NULL, work, w), 0);
    }
    for (worker *w = workers; w < workers + THREADS; w++) pthread_join(w->thread, NULL);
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

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_share_a_model)};
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
