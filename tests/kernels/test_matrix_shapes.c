/* The cooperative families with real GPUs' matrices and subgroups, which no software driver has: matrix_model.glsl
 * computes those in plain GLSL. Each row runs two more variants. It is slow, so it needs KILN_TEST_ALL. */
#include "base/math.h"
#include "kernels/gpu/portable/sources.h"
#include "kernels/trial.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const char matrix_model[];

static const char *const rows[] = {"attention/masked (half)", "conv/3x3 (half)", "conv/3x3_first (half)",
                                   "matmul/linear (half)", "matmul/large (half)"};

static kiln_capabilities imagined;
static const kiln_candidate *real;

static kiln_status prepare_with_model(const kiln_candidate *candidate, const kiln_step *step,
                                      const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                      kiln_error *err) {
    (void)candidate;
    (void)device;
    KILN_TRY(real->family->prepare(real, step, &imagined, arena, recipe, err));
    for (kiln_recipe_launch *launch = recipe->launches; launch < recipe->launches + recipe->launch_count; launch++) {
        const char *found = strstr(launch->source, kiln_source_matrices);
        if (!found) continue;
        launch->source = kiln_arena_format(arena, "%.*s%s%s", (int)(found - launch->source), launch->source,
                                           matrix_model, found + strlen(kiln_source_matrices));
        assert_non_null(launch->source);
    }
    return KILN_OK;
}

static void run_with_model(kiln_loader *loader, const test_case *test, const kiln_candidate *candidate) {
    kiln_family family = *candidate->family;
    family.prepare = prepare_with_model;
    kiln_candidate modelled = *(real = candidate);
    modelled.family = &family;
    test_trial trial;
    test_trial_begin(&trial, test, true);
    assert_true(test_trial_run(&trial, loader, &modelled));
    test_trial_end(&trial);
}

/* Runs up to `most` of the row's variants that have not run yet, for either primitive, and adds their names to `done`.
 */
static void run_row(kiln_loader *loader, const char *row, int most, kiln_text *done) {
    test_case test;
    size_t position = 0;
    do assert_true(test_case_next(&position, true, &test));
    while (strcmp(test.name, row) != 0);
    kiln_candidates candidates;
    kiln_candidates_find(&test.step, &imagined, &candidates);
    int offered = 0;
    for (const kiln_candidate *c = candidates.items; c < candidates.items + candidates.count; c++) {
        char key[200];
        snprintf(key, sizeof key, "%s;", kiln_candidate_text(c).text);
        if (!strstr(key, "cooperative")) continue;
        offered++;
        if (strstr(done->data, strchr(key, ' ')) || most-- <= 0) continue;
        printf("%s: %s\n", row, key);
        kiln_text_append(done, "%s", key);
        run_with_model(loader, &test, c);
    }
    assert_true(offered > 0);
}

static void run_shape(uint32_t m, uint32_t n, uint32_t k, uint32_t subgroup_size) {
    imagined = *kiln_device_capabilities(test_device());
    if (!test_all() || imagined.language != KILN_LANGUAGE_GLSL || !(imagined.features & KILN_FEATURE_F16_ARITHMETIC)) {
        printf("SKIPPED matrix shapes, which need KILN_TEST_ALL=1 and Vulkan with half arithmetic\n");
        skip();
    }
    memcpy(imagined.matrix_shape, (uint32_t[]){m, n, k}, sizeof imagined.matrix_shape);
    imagined.subgroup_size = subgroup_size;
    imagined.max_shared_bytes -= 1024; /* for the model's shuffles */
    imagined.compute_units = 16;
    kiln_loader *loader;
    assert_ok(kiln_loader_create(test_device(), NULL, NULL, 0, &loader, &err));
    kiln_text done = {0};
    kiln_text_append(&done, ";");
    for (size_t i = 0; i < KILN_COUNT(rows); i++) run_row(loader, rows[i], 2, &done);
    free(done.data);
    kiln_loader_destroy(loader);
}

static void sixteens_in_subgroups_of_32(void **state) {
    (void)state;
    run_shape(16, 16, 16, 32);
}
static void sixteens_in_subgroups_of_64(void **state) {
    (void)state;
    run_shape(16, 16, 16, 64);
}
static void eight_rows_in_subgroups_of_16(void **state) {
    (void)state;
    run_shape(8, 16, 16, 16);
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("KILN_TEST_DEVICES", "vulkan", 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(sixteens_in_subgroups_of_32),
                                       cmocka_unit_test(sixteens_in_subgroups_of_64),
                                       cmocka_unit_test(eight_rows_in_subgroups_of_16)};
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
