/* The kernels for 8-bit quantised data, on each instruction set that the processor has, against plain loops. */
#include "base/math.h"
#include "import/pieces.h"
#include "kernels/cpu/dot_isa.h"
#include "kernels/cpu/half_isa.h"
#include "support/models.h"
#include "tensor/tensor.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* With no window, it is a matrix product: each pixel is a row. */
typedef struct layer {
    const char *name;
    int64_t batch, height, width, channels, outputs, groups;
    int64_t size[2], stride, dilation, pad;
} layer;

static layer layers[] = {
    {"one_row", 1, 1, 1, 70, 67, 1},
    {"rows", 1, 1, 77, 33, 130, 1},
    {"deep_rows", 2, 1, 5, 2052, 35, 1},
    {"pointwise", 1, 9, 17, 24, 49, 1, {1, 1}, 1, 1, 0},
    {"pointwise_strided", 2, 7, 7, 19, 16, 1, {1, 1}, 2, 1, 0},
    {"picture", 2, 21, 23, 3, 21, 1, {3, 3}, 2, 1, 1},
    {"long_lines", 1, 2, 301, 5, 7, 1, {3, 2}, 1, 1, 1},
    {"dilated_groups", 1, 8, 9, 14, 38, 2, {3, 3}, 1, 2, 3},
    {"bordered_groups", 1, 6, 5, 3, 6, 3, {2, 3}, 1, 1, 2},
    {"depthwise", 2, 9, 10, 83, 83, 83, {3, 3}, 1, 1, 1},
    {"depthwise_strided", 1, 11, 31, 16, 16, 16, {5, 5}, 2, 1, 2},
    {"depthwise_dilated", 1, 5, 4, 3, 3, 3, {2, 3}, 1, 3, 4},
    {"depthwise_long_lines", 1, 2, 141, 66, 66, 66, {1, 3}, 1, 1, 1},
};

/* What follows the sums. */
typedef enum ending {
    INTEGERS, /* nothing */
    QLINEAR,  /* an integer bias and requantisation */
    REAL,     /* from dequantised operands: a bias and ReLU */
    RESIDUAL, /* the same, quantised, added to other values and quantised again */
    UNUSUAL,  /* the same, but what the evaluator must finish */
    ENDING_COUNT
} ending;

enum { MAX_OUTPUTS = 130, OUTPUT_ZERO = 3, ADDEND_ZERO = 9 };
#define INPUT_SCALE 0.02F
#define ADDEND_SCALE 0.011F

static struct {
    const layer *layer;
    ending ending;
    kiln_type x_type, w_type;
    bool symmetric, extreme;
    uint64_t seed;
    int64_t shape[4];        /* channels first for a convolution, and last for a matrix product */
    int64_t result_shape[4]; /* channels last */
    int64_t depth, count;
    uint8_t x_zero, w_zeros[MAX_OUTPUTS], *weights, *addend;
    int32_t biases[MAX_OUTPUTS];
    float scales[MAX_OUTPUTS], bias_scales[MAX_OUTPUTS], real_biases[MAX_OUTPUTS], output_scale;
} t;

static int value_of(uint8_t code, kiln_type type) { return type == KILN_I8 ? (int8_t)code : code; }

/* The extremes are where a sum of two products passes 16 bits. */
static void fill_quantized(uint8_t *values, int64_t count, kiln_type type) {
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = kiln_random(&t.seed);
        values[i] = (uint8_t)(t.extreme ? (bits & 1 ? UINT8_MAX : 0) ^ (type == KILN_I8 ? 0x80 : 0) : bits);
    }
}

static void choose_data(void) {
    const layer *l = t.layer;
    const bool conv = l->size[0];
    int64_t sides[] = {l->height, l->width};
    for (int i = 0; conv && i < 2; i++)
        sides[i] = (sides[i] + 2 * l->pad - (l->size[i] - 1) * l->dilation - 1) / l->stride + 1;
    memcpy(t.shape,
           conv ? (int64_t[]){l->batch, l->channels, l->height, l->width}
                : (int64_t[]){l->batch, 1, l->width, l->channels},
           sizeof t.shape);
    memcpy(t.result_shape, (int64_t[]){l->batch, sides[0], sides[1], l->outputs}, sizeof t.shape);
    t.depth = l->channels / l->groups * (conv ? l->size[0] * l->size[1] : 1);
    t.count = l->batch * l->outputs * sides[0] * sides[1];
    t.weights = test_malloc((size_t)(l->outputs * t.depth));
    t.addend = test_malloc((size_t)t.count);
    fill_quantized(t.weights, l->outputs * t.depth, t.w_type);
    fill_quantized(t.addend, t.count, t.x_type);
    fill_quantized(&t.x_zero, 1, t.x_type);
    fill_quantized(t.w_zeros, l->outputs, t.w_type);
    if (t.symmetric) memset(t.w_zeros, t.w_type == KILN_U8 ? 128 : 0, sizeof t.w_zeros);
    for (int64_t m = 0; m < l->outputs; m++) {
        t.scales[m] = (float)(0.5 + kiln_random_unit(&t.seed)) / (100 * sqrtf((float)t.depth));
        t.biases[m] = (int32_t)(kiln_random(&t.seed) % 20001) - 10000;
        t.bias_scales[m] = INPUT_SCALE * t.scales[m];
        t.real_biases[m] = (float)t.biases[m] * t.bias_scales[m];
    }
    t.output_scale = 0.023F;
}

/* ---- The model ---- */

static int code(kiln_editor *e, uint8_t value) { return kiln_edit_array(e, NULL, t.x_type, 0, NULL, &value); }

static int per_output(kiln_editor *e, kiln_type type, const void *data) {
    return kiln_edit_array(e, NULL, type, 1, &t.layer->outputs, data);
}

static int dequantize_along(kiln_editor *e, int values, const float *scales, int zeros, int axis) {
    const int real = KILN_EDIT_OP(e, "DequantizeLinear", values, per_output(e, KILN_F32, scales), zeros);
    kiln_edit_int(e, "axis", axis);
    return real;
}

static int with_window(kiln_editor *e, int value) {
    const layer *l = t.layer;
    if (!l->size[0]) return value;
    kiln_edit_ints(e, "strides", 2, (int64_t[]){l->stride, l->stride});
    kiln_edit_ints(e, "dilations", 2, (int64_t[]){l->dilation, l->dilation});
    kiln_edit_ints(e, "pads", 4, (int64_t[]){l->pad, l->pad, l->pad, l->pad});
    kiln_edit_int(e, "group", l->groups);
    return value;
}

static int real_product(kiln_editor *e, int x, int w, int w_zeros) {
    const bool conv = t.layer->size[0];
    x = KILN_EDIT_OP(e, "DequantizeLinear", x, test_scalar(e, INPUT_SCALE), code(e, t.x_zero));
    w = dequantize_along(e, w, t.scales, w_zeros, !conv);
    const int bias = t.symmetric
                         ? dequantize_along(e, per_output(e, KILN_I32, t.biases), t.bias_scales, KILN_NO_VALUE, 0)
                         : per_output(e, KILN_F32, t.real_biases);
    if (conv) return KILN_EDIT_OP(e, "Relu", with_window(e, KILN_EDIT_OP(e, "Conv", x, w, bias)));
    return KILN_EDIT_OP(e, "Relu", KILN_EDIT_OP(e, "Add", KILN_EDIT_OP(e, "MatMul", x, w), bias));
}

/* Results and addends go channels-last, as they do between layers. */
static int channels_last(kiln_editor *e, int value) {
    if (!t.layer->size[0]) return value;
    value = KILN_EDIT_OP(e, "Transpose", value);
    kiln_edit_ints(e, "perm", 4, (int64_t[]){0, 2, 3, 1});
    return value;
}

static void build(kiln_editor *e) {
    const layer *l = t.layer;
    const bool conv = l->size[0];
    const int x = kiln_edit_input(e, "x", t.x_type, 4, t.shape), w_zeros = per_output(e, t.w_type, t.w_zeros);
    const int w =
        conv ? kiln_edit_array(e, NULL, t.w_type,
                               TEST_SHAPE(l->outputs, l->channels / l->groups, l->size[0], l->size[1]), t.weights)
             : kiln_edit_array(e, NULL, t.w_type, TEST_SHAPE(t.depth, l->outputs), t.weights);
    const int scale = test_scalar(e, t.output_scale), zero = code(e, OUTPUT_ZERO);
    int y;
    if (t.ending == INTEGERS) {
        y = with_window(e, KILN_EDIT_OP(e, conv ? "ConvInteger" : "MatMulInteger", x, w, code(e, t.x_zero), w_zeros));
    } else if (t.ending == QLINEAR) {
        const int inputs[] = {x,
                              test_scalar(e, INPUT_SCALE),
                              code(e, t.x_zero),
                              w,
                              per_output(e, KILN_F32, t.scales),
                              w_zeros,
                              scale,
                              zero,
                              per_output(e, KILN_I32, t.biases)};
        y = with_window(e, kiln_edit_op(e, NULL, conv ? "QLinearConv" : "QLinearMatMul", 8 + conv, inputs));
    } else {
        y = real_product(e, x, w, w_zeros);
    }
    y = channels_last(e, y);
    if (t.ending >= RESIDUAL) {
        const int addend = kiln_edit_array(e, NULL, t.x_type, 4, t.result_shape, t.addend);
        y = KILN_EDIT_OP(e, "DequantizeLinear", KILN_EDIT_OP(e, "QuantizeLinear", y, scale, zero), scale, zero);
        if (t.ending == UNUSUAL) y = KILN_EDIT_OP(e, "Sin", y);
        y = KILN_EDIT_OP(
            e, "Add", y,
            KILN_EDIT_OP(e, "DequantizeLinear", addend, test_scalar(e, ADDEND_SCALE), code(e, ADDEND_ZERO)));
        y = KILN_EDIT_OP(e, "QuantizeLinear", y, scale, zero);
    }
    kiln_edit_output(e, y);
}

/* ---- The reference ---- */

static int32_t sum_at(const uint8_t *x, int64_t pixel, int64_t m) {
    const layer *l = t.layer;
    const int64_t each = l->channels / l->groups, taps = t.depth / each, height = t.result_shape[1],
                  width = t.result_shape[2];
    int32_t sum = 0;
    for (int64_t k = 0; k < t.depth; k++) {
        int64_t x_at = pixel * t.depth + k, w_at = k * l->outputs + m;
        if (l->size[0]) {
            const int64_t row = pixel / width % height * l->stride + k % taps / l->size[1] * l->dilation - l->pad;
            const int64_t column = pixel % width * l->stride + k % l->size[1] * l->dilation - l->pad;
            if (row < 0 || row >= l->height || column < 0 || column >= l->width) continue;
            const int64_t channel = m / (l->outputs / l->groups) * each + k / taps;
            x_at = ((pixel / width / height * l->channels + channel) * l->height + row) * l->width + column;
            w_at = m * t.depth + k;
        }
        sum += (value_of(x[x_at], t.x_type) - value_of(t.x_zero, t.x_type)) *
               (value_of(t.weights[w_at], t.w_type) - value_of(t.w_zeros[m], t.w_type));
    }
    return sum;
}

static double to_code(double steps) {
    const double lowest = t.x_type == KILN_I8 ? INT8_MIN : 0;
    return fmin(fmax(rint(steps) + OUTPUT_ZERO, lowest), lowest + UINT8_MAX);
}

/* `nudge` moves what is rounded, where the order of float operations is free. */
static double expected_at(int32_t sum, int64_t index, double nudge) {
    const int64_t m = index % t.layer->outputs;
    if (t.ending == INTEGERS) return sum;
    if (t.ending == QLINEAR) {
        const float steps = (float)(sum + (t.layer->size[0] ? t.biases[m] : 0)) * (t.bias_scales[m] / t.output_scale);
        return to_code(steps);
    }
    double y = fmax((double)(sum + t.biases[m]) * t.bias_scales[m], 0);
    if (t.ending == REAL) return y + nudge * (y + 1) / 100;
    y = (to_code(y / t.output_scale + nudge) - OUTPUT_ZERO) * t.output_scale;
    if (t.ending == UNUSUAL) y = sin(y);
    return to_code((y + (double)(value_of(t.addend[index], t.x_type) - ADDEND_ZERO) * ADDEND_SCALE) / t.output_scale +
                   nudge);
}

static bool is_right(double found, int32_t sum, int64_t index) {
    const double a = expected_at(sum, index, -1e-3), b = expected_at(sum, index, 1e-3);
    return found >= fmin(a, b) && found <= fmax(a, b);
}

static void count_code_kernels(void *count, const kiln_step_profile *step) {
    *(int *)count += strstr(step->kernel, "_codes") && strncmp(step->kernel, "map", 3) != 0;
}

static void check_on(const char *isa, const kiln_model *model, kiln_tensor *x, const int32_t *sums) {
    setenv("KILN_CPU_ISA", isa, 1);
    kiln_device *device = NULL;
    kiln_session *session = NULL;
    kiln_tensor *y = NULL;
    const kiln_session_options options = {.cache = "none", .tuning = KILN_TUNE_OFF, .threads = 1 + (int)(t.seed % 3)};
    assert_ok(kiln_device_open("cpu", &device, &err));
    assert_ok(kiln_session_create(model, device, &options, &session, &err));
    int kernels = 0;
    assert_ok(kiln_session_profile(session, &x, 1, count_code_kernels, &kernels, &err));
    assert_int_equal(kernels, 1);
    const kiln_type type = t.ending == INTEGERS ? KILN_I32 : t.ending == REAL ? KILN_F32 : t.x_type;
    assert_ok(kiln_tensor_create(NULL, type, 4, t.result_shape, &y, &err));
    memset(y->data, 0xA5, kiln_tensor_bytes(y));
    assert_ok(kiln_session_run(session, &x, 1, &y, 1, &err));
    for (int64_t i = 0; i < t.count; i++) {
        const double found = kiln_load_double(y->data, y->type, i);
        if (!is_right(found, sums[i], i))
            fail_msg("%s, ending %d, %s by %s: element %ld is %g, not %g", isa, t.ending, kiln_type_name(t.x_type),
                     kiln_type_name(t.w_type), (long)i, found, expected_at(sums[i], i, 0));
    }
    kiln_tensor_release(y);
    kiln_session_release(session);
    kiln_device_release(device);
}

static const char *sets[8];
static size_t set_count;

static void matches_plain_loops(void **state) {
    enum { FORMS = 16 }; /* of the signs, the zero points and the values */
    for (int form = 0; form < FORMS; form++) {
        t.layer = *state;
        t.x_type = form & 1 ? KILN_I8 : KILN_U8;
        t.w_type = form & 2 ? KILN_U8 : KILN_I8;
        t.symmetric = form & 4;
        t.extreme = form & 8;
        t.seed = (uint64_t)form;
        choose_data();
        kiln_tensor *x = NULL;
        assert_ok(kiln_tensor_create(NULL, t.x_type, 4, t.shape, &x, &err));
        fill_quantized(x->data, (int64_t)x->count, t.x_type);
        int32_t *sums = test_malloc((size_t)t.count * sizeof *sums);
        for (int64_t i = 0; i < t.count; i++) sums[i] = sum_at(x->data, i / t.layer->outputs, i % t.layer->outputs);
        for (t.ending = 0; t.ending < ENDING_COUNT; t.ending++) {
            const bool due = t.extreme ? t.ending == INTEGERS : ((int)t.ending + form + form / 4) % 2;
            if (!due && !test_all()) continue;
            kiln_model *model = test_model(build);
            for (size_t i = 0; i < set_count; i++) check_on(sets[i], model, x, sums);
            kiln_model_release(model);
        }
        kiln_tensor_release(x);
        test_free(sums), test_free(t.weights), test_free(t.addend);
    }
}

/* ---- f16 ---- */

static kiln_type float_type;

static void build_floats(kiln_editor *e) {
    const int x = kiln_edit_cast(e, test_input(e, "x", "37 300"), float_type);
    const int weights = kiln_edit_cast(e, test_weights(e, 0.1F, TEST_SHAPE(300, 45)), float_type);
    kiln_edit_output(e, kiln_edit_cast(e, KILN_EDIT_OP(e, "MatMul", x, weights), KILN_F32));
}

static void count_half_kernels(void *count, const kiln_step_profile *step) {
    *(int *)count += strstr(step->kernel, "_half") != NULL;
}

/* The kernels themselves are tested by kernels/rows. */
static void f16_is_used_only_where_allowed(void **state) {
    (void)state;
    uint32_t best = 0;
    kiln_device *device = NULL;
    setenv("KILN_CPU_ISA", sets[set_count - 1], 1);
    assert_ok(kiln_isa_choose(&best, &err));
    assert_ok(kiln_device_open("cpu", &device, &err));
    kiln_tensor *x = test_random(TEST_SHAPE(37, 300)), *results[3] = {0};
    for (int i = 0; i < 3; i++) {
        float_type = i == 2 ? KILN_F16 : KILN_F32;
        kiln_model *model = test_model(build_floats);
        kiln_session *session = NULL;
        kiln_session_options options = {.cache = "none", .tuning = KILN_TUNE_OFF};
        if (i == 1) options.precision = KILN_PRECISION_FP16;
        assert_ok(kiln_session_create(model, device, &options, &session, &err));
        int kernels = 0;
        assert_ok(kiln_session_profile(session, &x, 1, count_half_kernels, &kernels, &err));
        assert_int_equal(kernels, kiln_half_isa_for(i == 2 ? KILN_MULTIPLY_F16
                                                    : i    ? KILN_MULTIPLY_16_BIT
                                                           : KILN_MULTIPLY_F32,
                                                    best, true) != NULL);
        results[i] = test_run(session, x);
        test_expect_close(results[i], results[0], 5e-3);
        kiln_session_release(session);
        kiln_model_release(model);
    }
    for (int i = 0; i < 3; i++) kiln_tensor_release(results[i]);
    kiln_tensor_release(x);
    kiln_device_release(device);
}

/* Lists the sets that the processor has, up to KILN_CPU_ISA. */
static void find_sets(void) {
    uint32_t best = 0, chosen = 0;
    kiln_isa_choose(&best, NULL);
    for (uint32_t architecture = 0; architecture <= best; architecture++) {
        const char *name = kiln_isa_name(architecture);
        setenv("KILN_CPU_ISA", name, 1);
        kiln_isa_choose(&chosen, NULL);
        printf("%s %s\n", chosen == architecture ? "instruction set" : "SKIPPED instruction set", name);
        if (chosen == architecture) sets[set_count++] = name;
    }
}

int main(void) {
    struct CMUnitTest tests[KILN_COUNT(layers) + 1] = {[KILN_COUNT(layers)] =
                                                           cmocka_unit_test(f16_is_used_only_where_allowed)};
    for (size_t i = 0; i < KILN_COUNT(layers); i++)
        tests[i] =
            (struct CMUnitTest){.name = layers[i].name, .test_func = matches_plain_loops, .initial_state = &layers[i]};
    find_sets();
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
