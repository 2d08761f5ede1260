#include "support/models.h"

#include "base/math.h"
#include "model/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static kiln_status edit_network(kiln_network *network, void *user, kiln_error *err) {
    kiln_editor e = kiln_edit(network, 21, err);
    (*(void (**)(kiln_editor *))user)(&e);
    return e.status;
}

kiln_model *test_model(void (*build)(kiln_editor *e)) {
    kiln_model *model = NULL;
    assert_ok(kiln_model_derive(NULL, edit_network, &build, &model, &err));
    return model;
}

int test_input(kiln_editor *e, const char *name, const char *dimensions) {
    kiln_dimension parsed[KILN_MAX_RANK];
    kiln_port port = {.type = KILN_F32, .dimensions = parsed};
    char *words = kiln_arena_string(&e->network->arena, dimensions), *rest = NULL;
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        parsed[port.rank++] = *word > '9' ? (kiln_dimension){-1, word} : (kiln_dimension){strtol(word, NULL, 10)};
    const int value = kiln_edit_input(e, name, KILN_F32, -1, NULL);
    kiln_edit_declare(e, value, &port);
    return value;
}

int test_scalar(kiln_editor *e, float value) { return kiln_edit_array(e, NULL, KILN_F32, 0, NULL, &value); }

int test_ints(kiln_editor *e, int rank, const int64_t *values) {
    return kiln_edit_array(e, NULL, KILN_I64, 1, &(int64_t){rank}, values);
}

static kiln_tensor *random_floats(uint64_t seed, float scale, int rank, const int64_t *shape) {
    kiln_tensor *tensor = test_ramp(0, rank, shape);
    for (size_t i = 0; i < tensor->count; i++)
        ((float *)tensor->data)[i] = scale * (float)(2 * kiln_random_unit(&seed) - 1);
    return tensor;
}

int test_weights(kiln_editor *e, float scale, int rank, const int64_t *shape) {
    return kiln_edit_constant(e, NULL, random_floats(e->network->values.count, scale, rank, shape));
}

int test_conv(kiln_editor *e, int x, int64_t inputs, int64_t outputs) {
    const int weights = test_weights(e, sqrtf(3.0F / (float)(9 * inputs)), TEST_SHAPE(outputs, inputs, 3, 3));
    const int bias = test_weights(e, 0.5F, TEST_SHAPE(outputs));
    const int y = KILN_EDIT_OP(e, "Conv", x, weights, bias);
    kiln_edit_ints(e, "pads", 4, (int64_t[]){1, 1, 1, 1});
    return y;
}

int test_name(kiln_editor *e, int value, const char *name) {
    e->network->values.items[value].port.name = e->graph->nodes.items[e->graph->nodes.count - 1].name = name;
    return value;
}

kiln_session *test_session(const kiln_model *model, kiln_session_options options) {
    if (!options.cache) options.cache = "none", options.tuning = KILN_TUNE_OFF;
    kiln_session *session = NULL;
    assert_ok(kiln_session_create(model, test_device(), &options, &session, &err));
    return session;
}

kiln_tensor *test_ramp(float first, int rank, const int64_t *shape) {
    kiln_tensor *tensor = NULL;
    assert_ok(kiln_tensor_create(NULL, KILN_F32, rank, shape, &tensor, &err));
    for (size_t i = 0; i < tensor->count; i++) ((float *)tensor->data)[i] = first + (float)i;
    return tensor;
}

kiln_tensor *test_random(int rank, const int64_t *shape) { return random_floats(1, 1, rank, shape); }

static kiln_tensor *as_doubles(kiln_tensor *array) {
    kiln_tensor *doubles = NULL;
    assert_ok(kiln_tensor_cast(array, KILN_F64, &doubles, &err));
    return doubles;
}

double test_element(kiln_tensor *array, size_t index) {
    kiln_tensor *doubles = as_doubles(array);
    assert_true(index < doubles->count);
    const double element = ((double *)doubles->data)[index];
    kiln_tensor_release(doubles);
    return element;
}

void test_expect_ramp(kiln_tensor *array, double first, double step) {
    kiln_tensor *doubles = as_doubles(array);
    const double *elements = doubles->data;
    assert_true(doubles->count > 0);
    for (size_t i = 0; i < doubles->count; i++)
        if (elements[i] != first + (double)i * step)
            fail_msg("element %zu is %g, not %g", i, elements[i], first + (double)i * step);
    kiln_tensor_release(doubles);
}

void test_expect_close(kiln_tensor *actual, kiln_tensor *expected, double tolerance) {
    assert_true(kiln_shape_equal(actual->rank, actual->shape, expected->rank, expected->shape));
    kiln_tensor *a = as_doubles(actual), *b = as_doubles(expected);
    const double *given = a->data, *wanted = b->data;
    double largest = 0;
    for (size_t i = 0; i < b->count; i++) largest = fmax(largest, fabs(wanted[i]));
    assert_true(largest > 0.01);
    for (size_t i = 0; i < b->count; i++)
        if (!(fabs(given[i] - wanted[i]) <= tolerance * largest))
            fail_msg("element %zu is %g, not %g", i, given[i], wanted[i]);
    kiln_tensor_release(a);
    kiln_tensor_release(b);
}

kiln_tensor *test_run(kiln_session *session, kiln_tensor *input) {
    kiln_tensor *output = NULL;
    assert_ok(kiln_session_run(session, &input, 1, &output, 1, &err));
    return output;
}
