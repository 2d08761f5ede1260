/* Whether a result is the expected one. */
#include "cli.h"

#include <math.h>
#include <string.h>

bool cli_type_is_float(kiln_type type) { return strstr(kiln_type_name(type), "float") != NULL; }

static kiln_status compare_strings(const char *const *actual, const char *const *expected, size_t count,
                                   kiln_error *err) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(actual[i], expected[i]) != 0)
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "element %zu is \"%s\", expected \"%s\"", i, actual[i],
                             expected[i]);
    return KILN_OK;
}

/* An array's elements, as they are and as doubles. */
typedef struct elements {
    kiln_tensor *tensor, *widened;
    void *bytes, *numbers;
} elements;

static kiln_status open_elements(kiln_tensor *tensor, elements *out, kiln_error *err) {
    if (kiln_tensor_type(tensor) != KILN_STRING) {
        KILN_TRY(kiln_tensor_cast(tensor, KILN_F64, &out->widened, err));
        KILN_TRY(kiln_tensor_map(out->widened, KILN_READ, &out->numbers, err));
    }
    KILN_TRY(kiln_tensor_map(tensor, KILN_READ, &out->bytes, err));
    out->tensor = tensor;
    return KILN_OK;
}

static void close_elements(elements *e) {
    if (e->tensor) kiln_tensor_unmap(e->tensor, NULL);
    kiln_tensor_release(e->widened);
}

static double float_error(double actual, double expected) {
    if (actual == expected || (isnan(actual) && isnan(expected))) return 0;
    return isfinite(actual) && isfinite(expected) ? fabs(actual - expected) : INFINITY;
}

static kiln_status compare_numbers(const elements *a, const elements *e, cli_tolerance tolerance, kiln_error *err) {
    const double *actual = a->numbers, *expected = e->numbers;
    const kiln_type type = kiln_tensor_type(e->tensor);
    const size_t count = kiln_tensor_count(e->tensor), size = kiln_type_size(type);
    const bool real = cli_type_is_float(type);
    double largest = 0, worst_error = 0;
    for (size_t i = 0; i < count; i++)
        if (isfinite(expected[i])) largest = fmax(largest, fabs(expected[i]));
    size_t wrong = 0, worst = 0;
    for (size_t i = 0; i < count; i++) {
        double error = float_error(actual[i], expected[i]), allowed = tolerance.absolute;
        if (!real && memcmp((char *)a->bytes + i * size, (char *)e->bytes + i * size, size) != 0)
            error = fmax(error, 1); /* a double cannot tell large integers apart */
        if (real && tolerance.of_largest) allowed = tolerance.of_largest * largest;
        if (real && !tolerance.of_largest && isfinite(expected[i])) allowed += tolerance.relative * fabs(expected[i]);
        if (error <= allowed) continue;
        wrong++;
        if (error > worst_error) worst_error = error, worst = i;
    }
    if (!wrong) return KILN_OK;
    return kiln_fail(err, KILN_INVALID_ARGUMENT,
                     "%zu of %zu elements differ; element %zu is %.9g, expected %.9g (the largest magnitude is %.3g)",
                     wrong, count, worst, actual[worst], expected[worst], largest);
}

static kiln_status compare_arrays(kiln_tensor *actual, kiln_tensor *expected, cli_tolerance tolerance,
                                  kiln_error *err) {
    elements a = {0}, e = {0};
    kiln_status status = open_elements(actual, &a, err);
    if (!status) status = open_elements(expected, &e, err);
    if (!status)
        status = e.widened ? compare_numbers(&a, &e, tolerance, err)
                           : compare_strings(a.bytes, e.bytes, kiln_tensor_count(expected), err);
    close_elements(&a);
    close_elements(&e);
    return status;
}

kiln_status cli_compare(kiln_tensor *actual, kiln_tensor *expected, cli_tolerance tolerance, kiln_error *err) {
    const kiln_kind kind = kiln_tensor_kind(expected);
    const size_t count = kiln_tensor_count(expected);
    const cli_description is = cli_describe(actual), wanted = cli_describe(expected);
    /* A file gives an empty sequence no type. */
    const bool both_empty =
        kind == KILN_SEQUENCE && kiln_tensor_kind(actual) == kind && !count && !kiln_tensor_count(actual);
    if (!both_empty && strcmp(is.text, wanted.text) != 0)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "it is %s, expected %s", is.text, wanted.text);
    if (kind == KILN_ARRAY) return compare_arrays(actual, expected, tolerance, err);
    for (size_t i = 0; kind == KILN_SEQUENCE && i < count; i++) {
        const kiln_status status =
            cli_compare(kiln_tensor_item(actual, i), kiln_tensor_item(expected, i), tolerance, err);
        if (status) return kiln_error_wrap(err, status, "item %zu", i);
    }
    return KILN_OK;
}
