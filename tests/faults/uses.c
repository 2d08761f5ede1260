#include "faults/uses.h"

#include "base/math.h"
#include "base/module.h"
#include "device/registry.h"
#include "kernels/cases.h"
#include "support/models.h"
#include "task/loader.h"

#include <kiln/upscale.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    SIDE = 100 /* more than the upscaler's smallest retry */,
    SCALE = 2,
    AT_ONCE = 3,
    PICTURE_BYTES = SIDE * SIDE * 3
};

typedef struct job {
    kiln_model *model;
    kiln_tensor *inputs[2], *expected;
} job;

static job network, elementwise;
static kiln_model *enlarger;
static uint8_t picture[PICTURE_BYTES], expected_picture[PICTURE_BYTES * SCALE * SCALE];

/* ---- Verdicts ---- */

static char complaint[sizeof(kiln_error) + 100];

static void complain(const char *what, const char *detail) {
    if (!*complaint) snprintf(complaint, sizeof complaint, "%s%s", what, detail);
}

static const char *verdict(void) {
    static char given[sizeof complaint];
    memcpy(given, complaint, sizeof given);
    *complaint = 0;
    return *given ? given : NULL;
}

/* Yields whether there was no error. */
static bool judge(kiln_status status, const kiln_error *err, const fault *what) {
    static const char *const words[] = {
        [FAULT_OUT_OF_MEMORY] = "out of memory", [FAULT_DEVICE_LOST] = "lost", [FAULT_COMPILATION] = "compil"};
    if (!status) return true;
    if (!what || !faults_struck())
        complain("an error with no fault: ", err->message);
    else if (err->status != status || !(faults_named_in(err->message) || strstr(err->message, words[what->kind])))
        complain("the error does not name its cause: ", err->message);
    else if (status != KILN_OUT_OF_MEMORY && status != KILN_DEVICE_ERROR && status != KILN_UNAVAILABLE)
        complain("the status is not one for a device's failure: ", err->message);
    return false;
}

/* `err` and `what` are in scope. */
#define WORKS(call) (err = (kiln_error){0}, judge(call, &err, what))

/* ---- Sessions ---- */

static void check_result(kiln_tensor *result, const job *j, const fault *what) {
    kiln_error err;
    void *mapped;
    if (!WORKS(kiln_tensor_map(result, KILN_READ, &mapped, &err))) return;
    const float *given = mapped, *wanted = j->expected->data;
    for (size_t i = 0; i < j->expected->count; i++)
        if (!(fabsf(given[i] - wanted[i]) < 1e-4F)) complain("a wrong result", "");
    WORKS(kiln_tensor_unmap(result, &err));
}

/* A session that has failed may be tried again, and must then fail or be right. */
static void run_twice(kiln_session *session, kiln_tensor *first_input, const job *j, const fault *what) {
    kiln_error err;
    for (int turn = 0; turn < 2; turn++) {
        kiln_tensor *inputs[] = {turn ? first_input : j->inputs[0], j->inputs[1]}, *result = NULL;
        if (WORKS(kiln_session_run(session, inputs, kiln_model_input_count(j->model), &result, 1, &err))) {
            if (what && what->kind == FAULT_DEVICE_LOST && faults_struck()) complain("the loss went unreported", "");
            check_result(result, j, what);
        }
        kiln_tensor_release(result);
    }
}

static bool fill(kiln_tensor *to, const kiln_tensor *from, const fault *what) {
    kiln_error err;
    void *mapped;
    if (!WORKS(kiln_tensor_map(to, KILN_WRITE, &mapped, &err))) return false;
    memcpy(mapped, from->data, kiln_tensor_bytes(from));
    return WORKS(kiln_tensor_unmap(to, &err));
}

/* The first input comes from the host, and then from the memory that the options name. */
static void run_job(const char *id, const job *j, kiln_session_options options, const fault *what) {
    kiln_error err;
    kiln_device *device = NULL;
    kiln_session *session = NULL;
    kiln_tensor *input = NULL;
    const kiln_tensor *x = j->inputs[0];
    const bool pinned = options.io_memory == KILN_PINNED_MEMORY;
    options.threads = 1; /* so that the calls come in one order */
    if (WORKS(kiln_device_open(id, &device, &err)) &&
        WORKS(kiln_session_create(j->model, device, &options, &session, &err)) &&
        WORKS((pinned ? kiln_tensor_create_pinned : kiln_tensor_create)(device, KILN_F32, x->rank, x->shape, &input,
                                                                        &err)) &&
        fill(input, x, what))
        run_twice(session, input, j, what);
    if (!what && session && kiln_session_get_figures(session).host_steps) complain("a step ran on the host", "");
    kiln_tensor_release(input);
    kiln_session_release(session);
    kiln_device_release(device);
}

static const char *start(const char *id, const fault *what) {
    kiln_error err;
    kiln_device *device = NULL;
    WORKS(kiln_device_open(id, &device, &err));
    kiln_device_release(device);
    return verdict();
}

static const char *compile(const char *id, const fault *what) {
    run_job(id, &network, (kiln_session_options){.cache = "none", .tuning = KILN_TUNE_OFF}, what);
    return verdict();
}

static const char *load(const char *id, const fault *what) {
    const test_path cache = test_temporary("warm");
    const kiln_session_options options = {.cache = what ? "none" : cache.text,
                                          .shipped_cache = what ? cache.text : NULL,
                                          .tuning = KILN_TUNE_OFF,
                                          .io_memory = KILN_PINNED_MEMORY};
    run_job(id, &network, options, what);
    return verdict();
}

/* Whatever a failed tuning leaves in the cache must not harm the next run. */
static const char *tune(const char *id, const fault *what) {
    const test_path cache = test_temporary("tuned");
    kiln_session_options options = {.cache = cache.text, .tuning = KILN_TUNE_FULL, .io_memory = KILN_DEVICE_MEMORY};
    remove(cache.text);
    run_job(id, &elementwise, options, what);
    faults_disarm();
    options.tuning = KILN_TUNE_OFF;
    run_job(id, &elementwise, options, NULL);
    return verdict();
}

/* ---- Kernels that only a tuner would choose, some of which make driver calls of their own ---- */

static void multiply_ones(kiln_loader *loader, const kiln_step *step, const kiln_candidate *choice, const fault *what) {
    enum { ELEMENTS = 64 * 64 };
    uint16_t ones[ELEMENTS], result[ELEMENTS] = {0};
    for (size_t i = 0; i < ELEMENTS; i++) ones[i] = kiln_float_to_half(1);
    kiln_error err;
    if (!WORKS(kiln_task_run_once(loader, &(kiln_task){step, *choice}, (void *[]){ones, ones, ones, result}, &err)))
        return;
    for (size_t i = 0; i < ELEMENTS; i++)
        if (kiln_half_to_float(result[i]) != 65) complain("a wrong result from ", choice->family->name);
}

static const char *checked(const char *id, const fault *what) {
    test_case test;
    test_case_parse("matmul/ones f32[1,1,64,64] f32[1,1,64,64]! f32[64]! -> f32[1,1,64,64] | $ #2 ADD", TEST_HALF,
                    &test);
    kiln_error err;
    kiln_device *device = NULL;
    kiln_loader *loader = NULL;
    kiln_candidates all = {0};
    if (WORKS(kiln_device_open(id, &device, &err)) && WORKS(kiln_loader_create(device, NULL, NULL, 1, &loader, &err)))
        kiln_candidates_find(&test.step, kiln_device_capabilities(device), &all);
    for (const kiln_candidate *c = all.items; c < all.items + all.count; c++) {
        const kiln_candidate *first = all.items;
        while (first->family != c->family) first++;
        /* These families make driver calls that no other does. */
        const char *name = c->family->name;
        if (c == first &&
            (strstr(name, "image") || strstr(name, "tma") || strstr(name, "cublas") || strstr(name, "cooperative")))
            multiply_ones(loader, &test.step, c, what);
    }
    kiln_loader_destroy(loader);
    kiln_device_release(device);
    return verdict();
}

/* ---- The upscaler ---- */

static const char *best_device; /* that "auto" takes, although it is software */

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
bool __wrap_kiln_system_may_have_gpu(void);
bool __wrap_kiln_registry_open_best(kiln_device **out, kiln_text *passed_over);
bool __wrap_kiln_system_may_have_gpu(void) { return true; }
bool __wrap_kiln_registry_open_best(kiln_device **out, kiln_text *passed_over) {
    (void)passed_over;
    return !kiln_device_open(best_device, out, NULL);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static kiln_status create_upscaler(const char *id, kiln_upscaler **out, kiln_error *err) {
    const kiln_upscaler_options options = {&id, 1, {.tuning = KILN_TUNE_OFF, .threads = 1, .cache = "none"}};
    return kiln_upscaler_create(enlarger, &options, out, err);
}

static kiln_status enlarge(kiln_upscaler *upscaler, uint8_t *to, kiln_error *err) {
    const kiln_pixels output = {to, (int64_t)SIDE * SCALE, (int64_t)SIDE * SCALE, 3, KILN_U8};
    return kiln_upscale_pixels(upscaler, &(kiln_pixels){picture, SIDE, SIDE, 3, KILN_U8}, &output, err);
}

typedef struct attempt {
    kiln_upscaler *upscaler;
    pthread_t thread;
    kiln_error err;
    uint8_t result[sizeof expected_picture];
} attempt;

static void *make_attempt(void *user) {
    attempt *a = user;
    a->err.status = enlarge(a->upscaler, a->result, &a->err);
    return NULL;
}

static void enlarge_at_once(kiln_upscaler *upscaler, int count, bool must_work, const fault *what) {
    static attempt attempts[AT_ONCE];
    for (attempt *a = attempts; a < attempts + count; a++) {
        *a = (attempt){upscaler};
        if (pthread_create(&a->thread, NULL, make_attempt, a)) abort();
    }
    for (const attempt *a = attempts; a < attempts + count; a++) pthread_join(a->thread, NULL);
    for (const attempt *a = attempts; a < attempts + count; a++) {
        if (!judge(a->err.status, &a->err, what) && must_work) complain("no recovery: ", a->err.message);
        for (size_t i = 0; i < sizeof a->result && !a->err.status; i++)
            if (abs(a->result[i] - expected_picture[i]) > 1) complain("a wrong picture", "");
    }
}

/* A named device that opens gets over one fault, with smaller tiles. */
static const char *upscale(const char *id, const fault *what) {
    kiln_error err;
    kiln_upscaler *upscaler = NULL;
    if (WORKS(create_upscaler(id, &upscaler, &err))) enlarge_at_once(upscaler, 1, !what || !what->lasts, what);
    kiln_upscaler_release(upscaler);
    return verdict();
}

/* How threads fall is a matter of chance, so they get many. */
static void expect_overlap(kiln_upscaler *upscaler) {
    void *stand_in;
    int (*overlapping_copies)(void);
    if (kiln_library_open("libcuda.so.1", &stand_in, NULL) ||
        kiln_library_find(stand_in, "stand_in_overlapping_copies", &overlapping_copies, NULL))
        return;
    for (int i = 0; i < 1000 && !overlapping_copies(); i++) enlarge_at_once(upscaler, AT_ONCE, true, NULL);
    if (!overlapping_copies()) complain("no transfer overlapped a kernel", "");
}

/* "auto" always gives the pictures. */
static const char *upscale_anywhere(const char *id, const fault *what) {
    kiln_error err;
    kiln_upscaler *upscaler = NULL;
    best_device = id;
    if (create_upscaler("auto", &upscaler, &err))
        complain("no recovery: ", err.message);
    else
        enlarge_at_once(upscaler, AT_ONCE, true, what);
    if (upscaler && !what && !strcmp(id, "cuda")) expect_overlap(upscaler);
    kiln_upscaler_release(upscaler);
    return verdict();
}

const use uses[] = {
    {"start", start, .alone = true},
    {"load", load},
    {"compile", compile},
    {"tune", tune},
    {"checked", checked},
    {"upscale", upscale},
    {"auto", upscale_anywhere, .afresh = true},
};
const size_t use_count = KILN_COUNT(uses);

/* ---- Models ---- */

/* It has weights to pack, and indices to check. */
static void build_network(kiln_editor *e) {
    const int x = test_input(e, "x", "1 4 6 6");
    const int rows = kiln_edit_input(e, "rows", KILN_I32, 1, (int64_t[]){3});
    const int y = KILN_EDIT_OP(e, "Gather", test_conv(e, x, 4, 4), rows);
    kiln_edit_int(e, "axis", 2);
    kiln_edit_output(e, test_name(e, y, "y"));
}

/* It has few kernels to choose from. */
static void build_elementwise(kiln_editor *e) {
    const int x = test_input(e, "x", "64 64");
    kiln_edit_output(e, test_name(e, KILN_EDIT_OP(e, "Add", x, test_weights(e, 1, TEST_SHAPE(64))), "y"));
}

/* Each pixel becomes four of a lower contrast. */
static void build_enlarger(kiln_editor *e) {
    float weights[3 * SCALE * SCALE][3] = {0};
    for (int i = 0; i < 3 * SCALE * SCALE; i++) weights[i][i % 3] = 0.9F;
    const int x = test_input(e, "x", "1 3 height width");
    const int w = kiln_edit_array(e, NULL, KILN_F32, TEST_SHAPE(KILN_COUNT(weights), 3, 1, 1), weights);
    const int y = KILN_EDIT_OP(e, "DepthToSpace", KILN_EDIT_OP(e, "Conv", x, w));
    kiln_edit_int(e, "blocksize", SCALE);
    kiln_edit_output(e, test_name(e, y, "y"));
}

static void run_on_cpu(job *j) {
    kiln_device *cpu;
    kiln_session *session;
    assert_ok(kiln_device_open("cpu", &cpu, &err));
    assert_ok(kiln_session_create(j->model, cpu, &(kiln_session_options){.cache = "none"}, &session, &err));
    assert_ok(kiln_session_run(session, j->inputs, kiln_model_input_count(j->model), &j->expected, 1, &err));
    kiln_session_release(session);
    kiln_device_release(cpu);
}

void uses_begin(void) {
    static int32_t rows[] = {4, 0, 2};
    network = (job){test_model(build_network), {test_random(TEST_SHAPE(1, 4, 6, 6))}};
    assert_ok(kiln_tensor_wrap(rows, KILN_I32, TEST_SHAPE(3), &network.inputs[1], &err));
    elementwise = (job){test_model(build_elementwise), {test_random(TEST_SHAPE(64, 64))}};
    run_on_cpu(&network);
    run_on_cpu(&elementwise);

    kiln_upscaler *upscaler;
    enlarger = test_model(build_enlarger);
    for (size_t i = 0; i < sizeof picture; i++) picture[i] = (uint8_t)(i * i / 7);
    assert_ok(create_upscaler("cpu", &upscaler, &err));
    assert_ok(enlarge(upscaler, expected_picture, &err));
    kiln_upscaler_release(upscaler);
}

void uses_end(void) {
    const job *jobs[] = {&network, &elementwise};
    for (size_t i = 0; i < KILN_COUNT(jobs); i++) {
        kiln_model_release(jobs[i]->model);
        kiln_tensor_release(jobs[i]->inputs[0]);
        kiln_tensor_release(jobs[i]->inputs[1]);
        kiln_tensor_release(jobs[i]->expected);
    }
    kiln_model_release(enlarger);
}
