/* The models that the API's tests share. */
#pragma once

#include "base/math.h"
#include "support/models.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

/* y = 2 * x + 1, through the inner tensor "doubled". */
static inline void affine(kiln_editor *e) {
    const int x = test_input(e, "x", "rows 4");
    const int doubled = test_name(e, KILN_EDIT_OP(e, "Mul", x, test_scalar(e, 2)), "doubled");
    kiln_edit_output(e, test_name(e, KILN_EDIT_OP(e, "Add", doubled, test_scalar(e, 1)), "y"));
    kiln_edit_metadata(e, "author", "the tests");
}

/* Two outputs that have nothing in common: 2 * a and -b. */
static inline void two_branches(kiln_editor *e) {
    const int a = test_input(e, "a", "rows 4"), b = test_input(e, "b", "3");
    kiln_edit_output(e, test_name(e, KILN_EDIT_OP(e, "Mul", a, test_scalar(e, 2)), "twice"));
    kiln_edit_output(e, test_name(e, KILN_EDIT_OP(e, "Neg", b), "minus"));
}

/* The positions of the elements that are not 0, as floats: the size depends on the data. */
static inline void positions(kiln_editor *e) {
    const int found =
        test_name(e, KILN_EDIT_OP(e, "NonZero", KILN_EDIT_OP(e, "Relu", test_input(e, "x", "n"))), "found");
    const int floats = test_name(e, KILN_EDIT_OP(e, "Cast", found), "positions");
    kiln_edit_int(e, "to", KILN_F32);
    kiln_edit_output(e, floats);
}

static inline void upscaler(kiln_editor *e) {
    const int x = test_input(e, "x", "batch 3 height width");
    const int y =
        KILN_EDIT_OP(e, "DepthToSpace", test_conv(e, KILN_EDIT_OP(e, "Relu", test_conv(e, x, 3, 16)), 16, 48));
    kiln_edit_int(e, "blocksize", 4);
    kiln_edit_output(e, y);
}
