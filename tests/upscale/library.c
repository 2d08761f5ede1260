/* The library on pixels in memory, and on a GPU that fails. This program stands between the library and the engine: it
 * makes a software GPU pass for "auto", and fails the runs that a test chooses. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <kiln/upscale.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 130, HEIGHT = 110, SCALE = 4, BYTES = WIDTH * HEIGHT * 3, OUTPUT_BYTES = BYTES * SCALE * SCALE };

static uint8_t input[BYTES], output[OUTPUT_BYTES], wanted[OUTPUT_BYTES];
static size_t most_elements = SIZE_MAX; /* larger tiles run out of memory */
static int failures;

kiln_status kiln_device_open(const char *id, kiln_device **out, kiln_error *err) {
    kiln_status (*real)(const char *, kiln_device **, kiln_error *);
    *(void **)&real = dlsym(RTLD_NEXT, "kiln_device_open");
    return real(id ? id : "vulkan", out, err);
}

kiln_status kiln_session_run(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                             kiln_tensor **outputs, size_t output_count, kiln_error *err) {
    const bool is_lost = strcmp(kiln_device_describe(kiln_session_device(session))->id, "cpu") != 0;
    if (is_lost || kiln_tensor_count(inputs[0]) > most_elements) {
        failures++;
        *err = (kiln_error){is_lost ? KILN_DEVICE_ERROR : KILN_OUT_OF_MEMORY, "the test made it fail"};
        return err->status;
    }
    kiln_status (*real)(kiln_session *, kiln_tensor *const *, size_t, kiln_tensor **, size_t, kiln_error *);
    *(void **)&real = dlsym(RTLD_NEXT, "kiln_session_run");
    return real(session, inputs, input_count, outputs, output_count, err);
}

static kiln_upscaler *create(const char *device) {
    const kiln_upscaler_options options = {&device, device != NULL, {.tuning = KILN_TUNE_OFF, .cache = "none"}};
    kiln_upscaler *upscaler;
    kiln_error err;
    const kiln_status status = kiln_upscaler_create(NULL, &options, &upscaler, &err);
    if (status == KILN_UNAVAILABLE) {
        printf("SKIPPED for want of Vulkan\n");
        skip();
    }
    if (status) fail_msg("%s", err.message);
    return upscaler;
}

static kiln_pixels output_in(uint8_t *data) {
    return (kiln_pixels){data, (int64_t)WIDTH * SCALE, (int64_t)HEIGHT * SCALE, 3, KILN_U8};
}

static kiln_status run_on(const char *device, uint8_t *to) {
    kiln_upscaler *upscaler = create(device);
    const kiln_pixels result = output_in(to);
    memset(to, 0, OUTPUT_BYTES);
    failures = 0;
    const kiln_status status =
        kiln_upscale_pixels(upscaler, &(kiln_pixels){input, WIDTH, HEIGHT, 3, KILN_U8}, &result, NULL);
    kiln_upscaler_release(upscaler);
    most_elements = SIZE_MAX;
    return status;
}

static void assert_output_is_right(void) {
    for (size_t i = 0; i < OUTPUT_BYTES; i++) assert_true(abs(output[i] - wanted[i]) <= 1);
}

static int make_picture(void **state) {
    (void)state;
    for (size_t i = 0; i < BYTES; i++) input[i] = (uint8_t)(i * i / 7);
    return run_on("cpu", wanted);
}

static void smaller_tiles_follow_a_lack_of_memory(void **state) {
    (void)state;
    most_elements = BYTES / 2;
    assert_int_equal(run_on("cpu", output), KILN_OK);
    assert_int_equal(failures, 1);
    assert_output_is_right();
}

static void the_cpu_follows_a_lost_auto_device(void **state) {
    (void)state;
    assert_int_equal(run_on(NULL, output), KILN_OK);
    assert_int_equal(failures, 2);
    assert_output_is_right();
}

static void a_named_device_is_not_replaced(void **state) {
    (void)state;
    assert_int_equal(run_on("vulkan", output), KILN_DEVICE_ERROR);
}

static void rows_may_run_upward(void **state) {
    (void)state;
    enum { ROW = WIDTH * 3 };
    static uint8_t flipped[BYTES];
    for (size_t y = 0; y < HEIGHT; y++) memcpy(flipped + y * ROW, input + (HEIGHT - 1 - y) * ROW, ROW);
    kiln_upscaler *upscaler = create("cpu");
    const kiln_pixels source = {flipped + BYTES - ROW, WIDTH, HEIGHT, 3, KILN_U8, -ROW};
    kiln_pixels result = output_in(memset(output, 0, OUTPUT_BYTES));
    assert_int_equal(kiln_upscale_pixels(upscaler, &source, &result, NULL), KILN_OK);
    assert_output_is_right();
    kiln_error err;
    result.width--;
    assert_int_equal(kiln_upscale_pixels(upscaler, &source, &result, &err), KILN_INVALID_ARGUMENT);
    assert_non_null(strstr(err.message, "must be 520x440"));
    kiln_upscaler_release(upscaler);
}

static void note_event(void *user, const kiln_upscale_event *event) { *(kiln_upscale_event_kind *)user = event->kind; }

static void note_output(void *user, const char *source, const char *target) {
    (void)source;
    snprintf(user, PATH_MAX, "%s", target);
}

static void a_listed_file_is_cancelled_done_and_skipped(void **state) {
    (void)state;
    char folder[] = "/tmp/kiln-upscale-XXXXXX", target[PATH_MAX];
    assert_non_null(mkdtemp(folder));
    assert_int_equal(kiln_upscale_list(&(kiln_upscale_job){"samples", folder, "jpg"}, note_output, target, NULL), 0);
    assert_string_equal(target + strlen(folder), "/cat.jpg");

    kiln_upscale_event_kind latest;
    const kiln_upscale_job job = {"samples/cat.png", target, .resume = true, .report = note_event, .user = &latest};
    kiln_upscaler *upscaler = create("cpu");
    kiln_upscaler_cancel(upscaler);
    assert_int_equal(kiln_upscale_files(upscaler, &job, NULL), KILN_CANCELLED);
    kiln_upscaler_uncancel(upscaler);
    for (int again = 0; again < 2; again++) {
        assert_int_equal(kiln_upscale_files(upscaler, &job, NULL), KILN_OK);
        assert_int_equal(latest, again ? KILN_UPSCALE_UP_TO_DATE : KILN_UPSCALE_DONE);
    }
    kiln_upscaler_release(upscaler);
    assert_int_equal(remove(target), 0);
    assert_int_equal(remove(folder), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(smaller_tiles_follow_a_lack_of_memory),
        cmocka_unit_test(the_cpu_follows_a_lost_auto_device),
        cmocka_unit_test(a_named_device_is_not_replaced),
        cmocka_unit_test(rows_may_run_upward),
        cmocka_unit_test(a_listed_file_is_cancelled_done_and_skipped),
    };
    return cmocka_run_group_tests(tests, make_picture, NULL) != 0;
}
