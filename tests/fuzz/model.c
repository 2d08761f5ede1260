/* All that a user can do with a model once it is loaded. */
#include "compile/plan.h"
#include "fuzz/fuzz.h"
#include "tensor/type.h"
#include "tune/signature.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_PORTS = 32, MOST_FILLED_ELEMENTS = 1 << 14, MOST_WORK = 1 << 22 };

/* A run may take as long as its model asks for, so the long ones are cancelled. Planning has limits of its own. */
static double work_left;

static kiln_status spend(double work, kiln_error *err) {
    return (work_left -= work) < 0 ? kiln_fail(err, KILN_CANCELLED, "the run is too long to fuzz") : KILN_OK;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
FUZZ_WRAP(kiln_plan_execute);
FUZZ_WRAP(kiln_task_run_once);

kiln_status __wrap_kiln_plan_execute(kiln_plan *plan, const kiln_profiler *profiler, kiln_error *err) {
    for (size_t i = 0; i < plan->stage.program.steps.count; i++)
        KILN_TRY(spend(kiln_step_work(&plan->stage.program.steps.items[i]), err));
    return __real_kiln_plan_execute(plan, profiler, err);
}

kiln_status __wrap_kiln_task_run_once(kiln_loader *loader, kiln_task *task, void *const *blocks, kiln_error *err) {
    KILN_TRY(spend(kiln_step_work(task->step), err));
    return __real_kiln_task_run_once(loader, task, blocks, err);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Enough for any tensor, and takes no memory until it is read. */
static void *zeros(void) {
    static void *pages;
    if (!pages)
        pages = mmap(NULL, KILN_MAX_ELEMENTS * 8, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    fuzz_require(pages != MAP_FAILED);
    return pages;
}

static void fill(kiln_tensor *array, uint64_t *random) {
    static const char *const words[] = {"", "1", "-2.5", "monday", "a b", "\xc3\xa9", "\xff"};
    const bool wild = !fuzz_below(random, 4);
    for (size_t i = 0; i < array->count; i++) {
        if (array->type == KILN_STRING)
            ((const char **)array->data)[i] = words[fuzz_below(random, KILN_COUNT(words))];
        else if (kiln_type_is_integer(array->type))
            kiln_store_int(array->data, array->type, i,
                           wild ? fuzz_integer(random, 0) : (int64_t)fuzz_below(random, 2));
        else
            kiln_store_double(array->data, array->type, i,
                              wild ? fuzz_float(random) : (double)fuzz_below(random, 5) / 2);
    }
}

/* NULL if it is too large even to describe. */
static kiln_tensor *make_array(const kiln_port *port, int64_t side, uint64_t *random) {
    const kiln_type type = port->type ? port->type : KILN_F32;
    const int rank = port->rank < 0 ? 4 : port->rank;
    int64_t shape[KILN_MAX_RANK], count;
    for (int i = 0; i < rank; i++)
        shape[i] = port->rank >= 0 && port->dimensions[i].size >= 0 ? port->dimensions[i].size : i ? side : 1;
    kiln_tensor *array = NULL;
    if (kiln_shape_check(rank, shape, &count, NULL)) return NULL;
    if (count > MOST_FILLED_ELEMENTS && type != KILN_STRING)
        kiln_tensor_wrap(zeros(), type, rank, shape, &array, NULL);
    else if (count <= MOST_FILLED_ELEMENTS && !kiln_tensor_allocate(type, rank, shape, &array, NULL))
        fill(array, random);
    return array;
}

static kiln_tensor *make_input(const kiln_port *port, int64_t side, uint64_t *random) {
    kiln_tensor *input = NULL;
    if (port->optional && fuzz_below(random, 2)) {
        kiln_tensor_create_absent(&input, NULL);
        return input;
    }
    kiln_tensor *array = make_array(port, side, random);
    if (!array || port->kind != KILN_SEQUENCE) return array;
    kiln_tensor_create_sequence(array->type, (kiln_tensor *[]){array, array, array}, fuzz_below(random, 4), &input,
                                NULL);
    kiln_tensor_release(array);
    return input;
}

static void run(const kiln_model *model, uint64_t *random) {
    static const int64_t sides[] = {3, 3, 4, 4, 6, 8, 1, 0};
    static kiln_device *cpu;
    if (!cpu) fuzz_require(!kiln_device_open("cpu", &cpu, NULL));
    const size_t input_count = kiln_model_input_count(model), output_count = kiln_model_output_count(model);
    if (input_count > MOST_PORTS || output_count > MOST_PORTS) return;
    kiln_tensor *inputs[MOST_PORTS] = {0}, *outputs[MOST_PORTS] = {0};
    const int64_t side = sides[fuzz_below(random, KILN_COUNT(sides))];
    for (size_t i = 0; i < input_count; i++) inputs[i] = make_input(kiln_model_input(model, i), side, random);

    /* Each temporary has an allocation of its own, so that ASan sees a kernel that passes its end. */
    const kiln_session_options options = {.tuning = KILN_TUNE_OFF,
                                          .optimization =
                                              fuzz_below(random, 8) ? KILN_OPTIMIZE_ALL : KILN_OPTIMIZE_NONE,
                                          .threads = 1,
                                          .plain_allocation = fuzz_below(random, 8),
                                          .cache = "none"};
    kiln_session *session;
    kiln_error err;
    *err.message = '\0';
    if (fuzz_ok(kiln_session_create(model, cpu, &options, &session, &err), &err))
        fuzz_ok(kiln_session_run(session, inputs, input_count, outputs, output_count, &err), &err);
    kiln_session_release(session);
    for (size_t i = 0; i < MOST_PORTS; i++) {
        kiln_tensor_release(inputs[i]);
        kiln_tensor_release(outputs[i]);
    }
}

void fuzz_model(kiln_model *model, uint64_t variety) {
    work_left = MOST_WORK;
    run(model, &variety);
    /* Each of these lowers the model many times. */
    work_left = MOST_WORK;
    if (!fuzz_below(&variety, 8)) kiln_model_output(model, 0);
    if (!fuzz_below(&variety, 8)) kiln_model_picture_geometry(model, &(kiln_picture_geometry){0}, NULL);
    if (!fuzz_below(&variety, 8)) kiln_model_fingerprint(model, (uint64_t[2]){0});
    kiln_model_release(model);
}

void fuzz_model_file(const uint8_t *data, size_t size) {
    kiln_model *model;
    kiln_error err;
    *err.message = '\0';
    if (fuzz_ok(kiln_model_load_memory(data, size, &(kiln_external_file){"weights", data, size}, 1, &model, &err),
                &err))
        fuzz_model(model, kiln_hash_bytes(data, size).low);
}
