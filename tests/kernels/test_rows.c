/* Runs kernels on the table in rows.c:  test_kernels_rows [-v] [ROW [KERNEL]]
 *
 * ROW and KERNEL keep the cases and candidates whose names hold those words: "conv/3x3" "winograd 6". With -v, each is
 * printed before it runs. The CPU runs every candidate. Since a GPU compiles each, it runs a sample from every family,
 * unless there is a filter or KILN_TEST_ALL=1. KILN_TEST_SAMPLE sets the sample's size, and KILN_TEST_SECONDS leaves
 * out what is estimated to take longer, for simulators. */
#include "base/math.h"
#include "kernels/trial.h"
#include "support/testing.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *row_filter = "", *kernel_filter = "";
static bool verbose;

typedef struct tally {
    const kiln_family *family;
    int64_t offered, seen, run, wrong;
} tally;

typedef struct sweep {
    kiln_loader *loader; /* NULL while counting */
    int64_t sample;
    tally tallies[128];
    int64_t cases, without_kernel;
} sweep;

static tally *tally_of(sweep *s, const kiln_family *family) {
    tally *t = s->tallies;
    while (t->family && t->family != family) t++;
    t->family = family;
    return t;
}

static int64_t sample_size(const kiln_capabilities *device) {
    const char *setting = getenv("KILN_TEST_SAMPLE");
    if (setting) return strtoll(setting, NULL, 10);
    if (device->language == KILN_LANGUAGE_HOST || test_all() || *row_filter || *kernel_filter) return INT32_MAX;
    return device->language == KILN_LANGUAGE_OPENCL ? 1 : 4;
}

/* Picks evenly from a family's turns, half a stride in. */
static bool is_sampled(const sweep *s, tally *t) {
    const int64_t turn = t->seen++, half = t->offered / 2;
    return (turn * s->sample + half) / t->offered != ((turn + 1) * s->sample + half) / t->offered;
}

static bool is_wanted(const kiln_candidate *candidate) {
    const char *most = getenv("KILN_TEST_SECONDS");
    return strstr(kiln_candidate_text(candidate).text, kernel_filter) &&
           (!most || candidate->seconds <= strtod(most, NULL));
}

static void visit_case(sweep *s, const test_case *test) {
    const kiln_capabilities *device = kiln_device_capabilities(test_device());
    kiln_candidates candidates;
    kiln_candidates_find(&test->step, device, &candidates);
    if (s->loader) {
        s->cases++;
        s->without_kernel += !candidates.count;
        if (!candidates.count && (verbose || kiln_device_is_cpu(test_device()))) printf("no kernel: %s\n", test->name);
    }
    test_trial trial = {0};
    for (int i = 0; i < candidates.count; i++) {
        const kiln_candidate *candidate = &candidates.items[i];
        if (!is_wanted(candidate)) continue;
        tally *t = tally_of(s, candidate->family);
        t->offered += !s->loader;
        if (!s->loader || !is_sampled(s, t)) continue;
        if (verbose) printf("%s: %s\n", test->name, kiln_candidate_text(candidate).text);
        if (!trial.test) test_trial_begin(&trial, test, !kiln_device_is_cpu(test_device()));
        t->run++;
        t->wrong += !test_trial_run(&trial, s->loader, candidate);
    }
    if (trial.test) test_trial_end(&trial);
}

static void visit_cases(sweep *s) {
    test_case test;
    for (size_t position = 0; test_case_next(&position, !kiln_device_is_cpu(test_device()), &test);)
        if (strstr(test.name, row_filter)) visit_case(s, &test);
}

/* With glibc, fresh scratch memory is then full of NaNs. */
static void poison_fresh_memory(bool poisons) {
#ifdef M_PERTURB
    mallopt(M_PERTURB, poisons ? 0x100 : 0);
#else
    (void)poisons;
#endif
}

static void candidates_match_the_reference(void **state) {
    (void)state;
    const bool on_host = kiln_device_is_cpu(test_device());
    poison_fresh_memory(on_host);
    sweep s = {.sample = sample_size(kiln_device_capabilities(test_device()))};
    visit_cases(&s);
    assert_ok(kiln_loader_create(test_device(), NULL, NULL, 0, &s.loader, &err));
    visit_cases(&s);
    assert_int_equal(kiln_loader_get_figures(s.loader)->constant_bytes, 0);
    kiln_loader_destroy(s.loader);
    poison_fresh_memory(false);

    int64_t run = 0, wrong = 0;
    for (const tally *t = s.tallies; t->family; t++) {
        printf("%-28s %5jd of %5jd run, %jd wrong\n", t->family->name, (intmax_t)t->run, (intmax_t)t->offered,
               (intmax_t)t->wrong);
        run += t->run;
        wrong += t->wrong;
    }
    printf("%jd of %jd cases have no kernel here\n", (intmax_t)s.without_kernel, (intmax_t)s.cases);
    assert_int_equal(wrong, 0);
    assert_true(run > 0);
    if (on_host) assert_int_equal(s.without_kernel, 0);
}

int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    verbose = count > 1 && !strcmp(arguments[1], "-v");
    if (count > 1 + verbose) row_filter = arguments[1 + verbose];
    if (count > 2 + verbose) kernel_filter = arguments[2 + verbose];
    const struct CMUnitTest tests[] = {cmocka_unit_test(candidates_match_the_reference)};
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
