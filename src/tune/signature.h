/* What a choice is stored under. Steps with one kind and size are one problem, whatever model they come from. */
#pragma once

#include "ir/step.h"

typedef struct kiln_signature {
    kiln_hash kind; /* all that does not change with the input's shape: types, weights' shapes, taps, the epilogue */
    int64_t size;   /* up to three sizes that do, as base 2 logarithms in a byte each; the lowest is the output's */
} kiln_signature;

kiln_signature kiln_signature_of(const kiln_step *step);
/* In doublings. */
int kiln_size_distance(int64_t a, int64_t b);

/* Operations and elements moved: a measure of a step that needs no device. */
double kiln_step_work(const kiln_step *step);

/* "conv float32 1x1x64x64x64, 64x1x3x3x64": `kiln_step_label(step).text`. */
typedef struct kiln_label {
    char text[2 * sizeof(kiln_shape_string) + 40];
} kiln_label;
kiln_label kiln_step_label(const kiln_step *step);
