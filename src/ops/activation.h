/* Activation functions: operators of their own, and parts of recurrent and fused ones. */
#pragma once

#include "ops/expression.h"

typedef struct kiln_activation {
    const char *name;
    int parameter_count; /* how many of alpha and beta it uses */
    double alpha, beta;  /* their defaults */
    kiln_view (*apply)(kiln_builder *b, kiln_view x, double alpha, double beta);
} kiln_activation;

/* By its ONNX name, in any case; an unknown one is an error.  */
const kiln_activation *kiln_find_activation(kiln_builder *b, const char *name);
/* The result has x's type. */
kiln_view kiln_activate(kiln_builder *b, const kiln_activation *activation, kiln_view x, double alpha, double beta);

/* These two compute in x's own type. */
kiln_view kiln_gelu(kiln_builder *b, kiln_view x, bool tanh_approximation);
kiln_view kiln_swish(kiln_builder *b, kiln_view x, double alpha);
