/* Adds nodes from an expression over ONNX's operators, which is shorter and plainer than a call for each:
 *
 *     KILN_FORMULA(e, "x / Sqrt(ReduceMean(x * x, [-1], keepdims=1) + epsilon)", x, epsilon)
 *
 * The arguments are variables that hold values, and the text refers to them by name. It may also have:
 *
 *     + - * / ( )         Add, Sub, Mul and Div
 *     2   0.5             an i64 scalar, and an f32 one
 *     [0, n, -1]          an i64 vector, joined from numbers and other vectors
 *     _                   an input that is left out
 *     name=value          an attribute: a constant, or a word
 *     dim(x, -2)          the size of an axis, as a vector of one
 *     float32(x)          a cast, by the name of the type
 *
 * The text is always kiln's own, and never comes from a file. The result's node is the last one added. */
#pragma once

#include "import/pieces.h"

#define KILN_FORMULA(e, text, ...) kiln_edit_formula(e, text, #__VA_ARGS__, (const int[]){__VA_ARGS__})

/* `names` has the names of `values`, separated by ", ". */
int kiln_edit_formula(kiln_editor *e, const char *text, const char *names, const int *values);
