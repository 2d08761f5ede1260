#include "os/thread.h"
#include "selftest.h"

#include <kiln/selftest.h>
#include <kiln/upscale.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define MODEL_ITEM "built-in model"

typedef struct worker {
    const cli_selftest_options *options;
    kiln_device *device;
    int item;
    json_t *result;
    bool wrong;
} worker;

static _Atomic double deadline;

static void print_line(json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT);
    if (text) printf("\n%s\n", text); /* a driver may have left a line of its own unfinished */
    fflush(stdout);
    free(text);
    json_decref(value);
}

/* The main thread may be stuck in the driver, so it is others that end the process. */
static void *end_if_hung(void *unused) {
    (void)unused;
    while (kiln_seconds() < deadline) kiln_sleep(0.05);
    fputs("\n{\"hung\":true}\n", stdout);
    fflush(stdout);
    _Exit(CLI_FAILURE);
}

static void *end_with_parent(void *unused) {
    (void)unused;
    char byte;
    while (fread(&byte, 1, 1, stdin)) continue;
    _Exit(CLI_FAILURE);
}

static void note_progress(const worker *w, double patience) {
    deadline = kiln_seconds() + patience * w->options->limit;
    print_line(json_pack("{si sO}", "next", w->item + 1, "result", w->result));
}

static void set_text(json_t *object, const char *key, const char *text) {
    json_object_set_new(object, key, cli_json_text(text));
}

static void set_speed(json_t *result, double milliseconds, double flops) {
    json_object_set_new(result, "ms", json_real(milliseconds));
    json_object_set_new(result, "gflops", json_real(flops / milliseconds * 1e-6));
}

static void take_report(void *user, const kiln_kernel_report *report) {
    worker *w = user;
    json_t *checked = json_object_get(w->result, "checked");
    if (!w->wrong) { /* the first wrong kernel is the one to name */
        set_text(w->result, "kernel", report->kernel);
        set_text(w->result, "problem", report->problem);
    }
    if (report->event == KILN_KERNEL_STARTING)
        note_progress(w, 1);
    else if (report->event == KILN_KERNEL_TIMED)
        set_speed(w->result, report->milliseconds, (double)report->flops);
    else
        json_integer_set(checked, json_integer_value(checked) + 1);
    w->wrong |= report->event == KILN_KERNEL_WRONG;
}

/* The first run compiles and checks; the best of the others counts. */
static kiln_status time_upscaler(worker *w, kiln_upscaler *upscaler, kiln_error *err) {
    enum { RUNS = 4 };
    const kiln_device_info *info = kiln_device_describe(w->device);
    const int64_t height = info->software ? 18 : 360, width = height * 16 / 9;
    kiln_pixels input = {.width = width, .height = height, .channels = 3, .type = KILN_U8}, output = input;
    KILN_TRY(kiln_upscaler_output_size(upscaler, &output.width, &output.height, err));
    uint8_t *pixels = input.data = cli_allocate((size_t)(width * height), 3);
    output.data = cli_allocate((size_t)(output.width * output.height), 3);
    for (int64_t i = 0; i < width * height * 3; i++) pixels[i] = (uint8_t)(i % 251);
    json_object_set_new(w->result, "problem", json_sprintf("a picture of %dx%d", (int)width, (int)height));
    kiln_status status = KILN_OK;
    double best = INFINITY;
    for (int run = 0; run < RUNS && !status && (run < 2 || best < 1000); run++) {
        note_progress(w, 3);
        const double start = cli_milliseconds();
        status = kiln_upscale_pixels(upscaler, &input, &output, err);
        if (run) best = fmin(best, cli_milliseconds() - start);
    }
    if (!status) set_speed(w->result, best, kiln_upscaler_geometry(upscaler)->flops * (double)(width * height));
    free(input.data);
    free(output.data);
    return status;
}

static kiln_status test_model(worker *w, kiln_error *err) {
    const char *id = kiln_device_describe(w->device)->id;
    const kiln_upscaler_options options = {
        .devices = &id, .device_count = 1, .session = {.tuning = KILN_TUNE_OFF, .cache = "none"}};
    kiln_upscaler *upscaler;
    KILN_TRY(kiln_upscaler_create(NULL, &options, &upscaler, err));
    const kiln_status status = time_upscaler(w, upscaler, err);
    kiln_upscaler_release(upscaler);
    return status;
}

/* False after an error. */
static bool test_item(worker *w, const char *family) {
    w->result = json_pack("{ss si}", "name", family ? family : MODEL_ITEM, "checked", 0);
    w->wrong = false;
    note_progress(w, 1);
    kiln_error err;
    const kiln_status status =
        family ? kiln_selftest_run(w->device, (size_t)w->item, w->options->thorough, take_report, w, &err)
               : test_model(w, &err);
    set_text(w->result, "status", w->wrong ? "wrong" : status ? "failed" : "ok");
    if (status) set_text(w->result, "error", err.message);
    const bool offered = status || json_object_get(w->result, "problem");
    print_line(json_pack("{sb sO*}", "done", true, "result", offered ? w->result : NULL));
    json_decref(w->result);
    return !status;
}

int cli_selftest_work(const cli_selftest_options *options, int first) {
    worker w = {.options = options};
    kiln_thread watchdogs[2];
    kiln_error err;
    deadline = kiln_seconds() + 3 * options->limit;
    if (!kiln_thread_start(&watchdogs[0], end_if_hung, NULL) ||
        !kiln_thread_start(&watchdogs[1], end_with_parent, NULL))
        return cli_finish(kiln_system_error(&err), &err);
    if (kiln_device_open(options->device, &w.device, &err)) {
        print_line(json_pack("{so}", "error", cli_json_text(err.message)));
        _Exit(CLI_FAILURE);
    }
    print_line(json_pack("{so}", "device", cli_device_json(kiln_device_describe(w.device))));
    int families = 0;
    while (kiln_selftest_family(w.device, (size_t)families)) families++;
    for (w.item = first; w.item <= families; w.item++) {
        const char *family = kiln_selftest_family(w.device, (size_t)w.item);
        if ((!options->only || strstr(family ? family : MODEL_ITEM, options->only)) && !test_item(&w, family))
            _Exit(CLI_FAILURE);
    }
    print_line(json_pack("{sb}", "end", true));
    _Exit(CLI_SUCCESS); /* exit() would wait for the thread that reads stdin */
}
