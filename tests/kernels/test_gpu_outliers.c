/* On a GPU, Winograd's kernels keep a NaN, an infinity or an outlier to the outputs whose window holds it. */
#include "base/math.h"
#include "kernels/trial.h"
#include "support/testing.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { HEIGHT = 21, WIDTH = 23, CHANNELS = 16, COLUMNS = 32 };
static const char row[] = "conv/outliers f32[1,1,21,23,16] f32[32,1,3,3,16]! -> f32[1,1,21,23,32] pad=1,1";

/* They lie at different places in Winograd's tiles, and no window holds two. */
static const struct outlier {
    int h, w;
    double value, half_value;
} outliers[] = {
    {0, 0, NAN, NAN},      {1, 6, INFINITY, INFINITY}, {2, 13, -INFINITY, -INFINITY}, {7, 19, 1e10, 6e4},
    {9, 2, -3.4e38, -6e4}, {12, 11, 1e6, 1e4},         {20, 22, 1e10, 6e4},           {18, 5, NAN, NAN},
};

/* Changes one input. The outputs that it reaches may then be anything, unless they have to be NaN or infinite. */
static void plant(test_trial *trial, const struct outlier *outlier, int channel) {
    const kiln_step *step = &trial->test->step;
    const kiln_type type = step->inputs[0].type;
    const double value = type == KILN_F16 ? outlier->half_value : outlier->value;
    kiln_store_double(trial->pristine[0], type, (outlier->h * WIDTH + outlier->w) * CHANNELS + channel, value);
    for (int i = 0; i < 9 * COLUMNS; i++) {
        const int tap = i % 9, column = i / 9, h = outlier->h + 1 - tap / 3, w = outlier->w + 1 - tap % 3;
        if (h < 0 || h >= HEIGHT || w < 0 || w >= WIDTH) continue;
        test_expectation *expected = &trial->expected[(h * WIDTH + w) * COLUMNS + column];
        const double weight = kiln_load_double(trial->blocks[1], step->inputs[1].type, i * CHANNELS + channel);
        expected->low.real = expected->high.real = value * weight;
        if (isfinite(value)) expected->kind = TEST_ANYTHING;
    }
}

static bool keeps_outliers_local(kiln_loader *loader, const test_case *test, const kiln_candidate *candidate) {
    test_trial trial;
    test_trial_begin(&trial, test, true);
    trial.half_arithmetic = candidate->family->half_arithmetic;
    memset(trial.expected, 0, (size_t)HEIGHT * WIDTH * COLUMNS * sizeof *trial.expected);
    test_reference(&test->step, trial.blocks, true, trial.half_arithmetic, trial.expected);
    for (size_t i = 0; i < KILN_COUNT(outliers); i++) plant(&trial, &outliers[i], (int)i * 5 % CHANNELS);
    const bool right = test_trial_run(&trial, loader, candidate);
    test_trial_end(&trial);
    return right;
}

/* By default, one variant for each family and each of the two sizes of tile. */
static void run_form(kiln_loader *loader, test_form form, int *run) {
    enum { TILE = 4 }; /* its place among conv_winograd's numbers */
    test_case test;
    assert_true(test_case_parse(row, form, &test));
    kiln_candidates all;
    kiln_candidates_find(&test.step, kiln_device_capabilities(test_device()), &all);
    for (const kiln_candidate *c = all.items; c < all.items + all.count; c++) {
        const kiln_candidate *first = all.items;
        while (first->family != c->family || first->parameters[TILE] != c->parameters[TILE]) first++;
        const bool sampled = c == first && (form == TEST_HALF) == c->family->half_arithmetic;
        if (!strstr(c->family->name, "winograd") || !(sampled || test_all())) continue;
        assert_true(keeps_outliers_local(loader, &test, c));
        ++*run;
    }
}

static void winograd_keeps_outliers_local(void **state) {
    (void)state;
    if (kiln_device_is_cpu(test_device())) return;
    kiln_loader *loader;
    int run = 0;
    assert_ok(kiln_loader_create(test_device(), NULL, NULL, 0, &loader, &err));
    run_form(loader, TEST_AS_WRITTEN, &run);
    run_form(loader, TEST_HALF, &run);
    kiln_loader_destroy(loader);
    assert_true(run >= 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(winograd_keeps_outliers_local)};
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
