#include "kernels/trial.h"

#include "base/math.h"
#include "support/testing.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Poisoned bytes after each block. AddressSanitizer sees more without them. */
#ifdef __SANITIZE_ADDRESS__
enum { GUARD_BYTES = 0 };
#else
enum { GUARD_BYTES = 256 };
#endif

static void store_special(void *block, kiln_type type, int64_t at) {
    static const double reals[29] = {0,   -0.0, 1,    -1,     0.5,   -0.5, 1.5,   2.5,      -2.5,     2,
                                     -2,  3,    -3,   0.125,  0.999, 7.25, -20.5, 31,       86,       -86,
                                     110, -110, 1e-4, -1e-18, 7e4,   1e18, NAN,   INFINITY, -INFINITY};
    static const int64_t integers[29] = {0,
                                         1,
                                         -1,
                                         2,
                                         -2,
                                         3,
                                         7,
                                         -7,
                                         31,
                                         32,
                                         33,
                                         63,
                                         64,
                                         127,
                                         -128,
                                         255,
                                         256,
                                         1000,
                                         32767,
                                         -32768,
                                         65535,
                                         123456789,
                                         INT32_MAX,
                                         INT32_MIN,
                                         UINT32_MAX,
                                         (int64_t)1 << 32,
                                         -987654321012345,
                                         INT64_MAX,
                                         INT64_MIN};
    if (kiln_type_is_float(type))
        kiln_store_double(block, type, at, reals[at % 29]);
    else
        kiln_store_int(block, type, at, integers[at % 29]);
}

static double random_value(const test_values *values, kiln_type type, uint64_t *seed) {
    const double unit = kiln_random_unit(seed);
    if (values->nan && kiln_random(seed) % 64 == 0) return NAN;
    if (values->masked && kiln_random(seed) % 2) return -INFINITY;
    if (values->whole || !kiln_type_is_float(type)) return floor(values->low + unit * (values->high - values->low + 1));
    return values->low + unit * (values->high - values->low);
}

static int64_t random_index(const test_case *test, uint64_t *seed) {
    const kiln_step *step = &test->step;
    if (step->primitive == KILN_RESAMPLE)
        return (int64_t)(kiln_random(seed) % (uint64_t)step->inputs[0].shape[step->resample.axis]);
    const int64_t limit = step->indexing.limit;
    const int64_t bad[] = {limit, -limit - 1, INT32_MIN,
                           step->inputs[1].type == KILN_I64 ? (int64_t)1 << 32 : INT32_MAX};
    if (!limit || (test->values[1].bad && kiln_random(seed) % 6 == 0)) return bad[kiln_random(seed) % KILN_COUNT(bad)];
    return (int64_t)(kiln_random(seed) % (uint64_t)(2 * limit)) - limit;
}

static void fill(const test_case *test, int slot, void *block, uint64_t *seed) {
    const kiln_step *step = &test->step;
    const kiln_view *view = kiln_step_view(step, slot);
    const bool indexing = step->primitive == KILN_GATHER || step->primitive == KILN_SCATTER;
    const bool indexed = indexing && slot == (step->primitive == KILN_GATHER ? 0 : 2);
    if (slot == step->input_count && !indexed) return;
    for (int64_t i = 0, count = indexed ? kiln_step_reach(step, slot) : kiln_view_count(view); i < count; i++) {
        const int64_t at = indexed ? i : kiln_view_locate(view, i);
        if (slot == 1 && (indexing || step->primitive == KILN_RESAMPLE))
            kiln_store_int(block, view->type, at, random_index(test, seed));
        else if (test->values[slot].special)
            store_special(block, view->type, at);
        else
            kiln_store_double(block, view->type, at, random_value(&test->values[slot], view->type, seed));
    }
}

static bool owns_block(const test_trial *trial, int slot) { return !trial->test->values[slot].shared; }

void test_trial_begin(test_trial *trial, const test_case *test, bool on_gpu) {
    const kiln_step *step = &test->step;
    const int output = step->input_count;
    uint64_t seed = kiln_hash_bytes(test->name, strlen(test->name)).low;
    *trial = (test_trial){.test = test, .on_gpu = on_gpu};
    for (int i = output; i >= 0; i--) {
        const kiln_type type = kiln_step_view(step, i)->type;
        trial->bytes[i] = (size_t)kiln_step_reach(step, i) * kiln_type_size(type);
        trial->blocks[i] =
            owns_block(trial, i) ? kiln_allocate_aligned(trial->bytes[i] + GUARD_BYTES) : trial->blocks[output];
        assert_non_null(trial->blocks[i]);
        if (owns_block(trial, i))
            memset(trial->blocks[i], kiln_type_is_float(type) ? 0xFF : 0xA5, trial->bytes[i] + GUARD_BYTES);
        fill(test, i, trial->blocks[i], &seed);
    }
    for (int i = 0; i <= output; i++) {
        if (!owns_block(trial, i)) continue;
        assert_non_null(trial->pristine[i] = kiln_allocate_aligned(trial->bytes[i] + GUARD_BYTES));
        memcpy(trial->pristine[i], trial->blocks[i], trial->bytes[i] + GUARD_BYTES);
    }
    assert_non_null(trial->expected = calloc((size_t)kiln_step_reach(step, output), sizeof *trial->expected));
    trial->faults = test_reference(step, trial->blocks, on_gpu, false, trial->expected);
}

void test_trial_end(test_trial *trial) {
    for (int i = 0; i <= trial->test->step.input_count; i++) {
        if (owns_block(trial, i)) kiln_free_aligned(trial->blocks[i]);
        kiln_free_aligned(trial->pristine[i]);
    }
    free(trial->expected);
}

static bool element_is_right(const test_trial *trial, int64_t at) {
    const int output = trial->test->step.input_count;
    const kiln_type type = trial->test->step.output.type;
    const size_t size = kiln_type_size(type), offset = (size_t)at * size;
    const test_expectation *expected = &trial->expected[at];
    const char *found = (char *)trial->blocks[output] + offset;
    if (expected->kind == TEST_ANYTHING) return true;
    if (expected->kind == TEST_UNTOUCHED) return !memcmp(found, (char *)trial->pristine[output] + offset, size);
    const test_number value = test_load(found, type == KILN_BOOL ? KILN_U8 : type, 0);
    if (!kiln_type_is_float(type))
        return value.integer >= expected->low.integer && value.integer <= expected->high.integer;
    if (isnan(expected->low.real)) return isnan(value.real);
    return value.real >= expected->low.real && value.real <= expected->high.real;
}

static void print_number(const char *label, kiln_type type, test_number number) {
    if (kiln_type_is_float(type))
        printf("%s%.9g", label, number.real);
    else
        printf("%s%" PRId64, label, number.integer);
}

static void print_element(const test_trial *trial, int64_t at) {
    const kiln_step *step = &trial->test->step;
    const kiln_view *output = &step->output;
    const test_expectation *expected = &trial->expected[at];
    int64_t index = 0, count = kiln_view_count(output), position[KILN_MAX_RANK];
    while (index < count && kiln_view_locate(output, index) != at) index++;
    for (int64_t axis = output->rank - 1, rest = index; axis >= 0; rest /= output->shape[axis--])
        position[axis] = rest % output->shape[axis];
    printf("    element %" PRId64, at);
    for (int axis = 0; index < count && axis < output->rank; axis++)
        printf("%s%" PRId64 "%s", axis ? "," : " [", position[axis], axis + 1 < output->rank ? "" : "]");
    print_number(" is ", output->type, test_load(trial->blocks[step->input_count], output->type, at));
    if (expected->kind == TEST_UNTOUCHED) {
        printf(", but was not to be touched\n");
        return;
    }
    print_number(", not from ", output->type, expected->low);
    print_number(" to ", output->type, expected->high);
    for (int i = 0; step->primitive == KILN_MAP && i < step->input_count; i++)
        print_number(i ? ", " : "; inputs ", step->inputs[i].type,
                     test_load(trial->blocks[i], step->inputs[i].type, kiln_view_locate(&step->inputs[i], index)));
    printf("\n");
}

static bool check_blocks(const test_trial *trial, const char *title) {
    const kiln_step *step = &trial->test->step;
    const int output = step->input_count;
    int64_t wrong = 0;
    for (int64_t at = 0, reach = kiln_step_reach(step, output); at < reach; at++) {
        if (element_is_right(trial, at)) continue;
        if (!wrong) printf("%s\n", title);
        if (wrong++ < 4) print_element(trial, at);
    }
    if (wrong > 4) printf("    and %" PRId64 " more, of %" PRId64 "\n", wrong - 4, kiln_view_count(&step->output));
    for (int i = 0; i <= output; i++) {
        const size_t from = i == output ? trial->bytes[i] : 0, size = trial->bytes[i] + GUARD_BYTES - from;
        if (!owns_block(trial, i) || !memcmp((char *)trial->blocks[i] + from, (char *)trial->pristine[i] + from, size))
            continue;
        printf("%s: it writes %s\n", title, i == output ? "past the output's end" : "to an input");
        wrong++;
    }
    return !wrong;
}

bool test_trial_run(test_trial *trial, kiln_loader *loader, const kiln_candidate *candidate) {
    const kiln_step *step = &trial->test->step;
    char title[400];
    snprintf(title, sizeof title, "WRONG %s, by \"%s\" on %s", trial->test->name, kiln_candidate_text(candidate).text,
             kiln_device_describe(kiln_loader_device(loader))->id);
    for (int i = 0; i <= step->input_count; i++)
        if (owns_block(trial, i)) memcpy(trial->blocks[i], trial->pristine[i], trial->bytes[i] + GUARD_BYTES);
    if (trial->half_arithmetic != candidate->family->half_arithmetic) {
        trial->half_arithmetic = candidate->family->half_arithmetic;
        memset(trial->expected, 0, (size_t)kiln_step_reach(step, step->input_count) * sizeof *trial->expected);
        test_reference(step, trial->blocks, trial->on_gpu, trial->half_arithmetic, trial->expected);
    }
    kiln_task task = {.step = step, .choice = *candidate};
    kiln_error err = {.message = "a bad index is not reported"};
    const kiln_status status = kiln_task_run_once(loader, &task, trial->blocks, &err);
    if (status == (trial->faults ? KILN_INVALID_ARGUMENT : KILN_OK)) return check_blocks(trial, title);
    printf("%s: %s\n", title, err.message);
    return false;
}
