/* Symbolic shape inference. It runs beside a lowering, which sees the sizes of one run, and finds what those sizes are
 * as functions of the inputs' dimensions. It follows the small integer tensors of shape arithmetic too. An operator
 * with no rule in shape_rules.c gives unknown sizes if its inputs' sizes vary, and a rule's result is dropped unless it
 * agrees with the lowering. */
#pragma once

#include "ir/symint.h"
#include "ops/lowering.h"

/* The shape of a value that is not the same in every run. */
typedef struct kiln_symbolic_shape {
    bool has_rank; /* if not, no size is known either */
    const kiln_symint *sizes[KILN_MAX_RANK];
} kiln_symbolic_shape;

/* Zeroed, but for env.guarding. Whoever began the lowering frees `shapes`. */
typedef struct kiln_symbolic {
    kiln_shape_env env;
    kiln_table shapes; /* by value; a value that is not here has a fixed shape */
    bool incomplete;   /* some size is unknown, or some node's steps depend on sizes in a way that no rule follows */
} kiln_symbolic;

void kiln_symbolic_set(kiln_symbolic *symbolic, int value, kiln_symbolic_shape shape);
/* NULL if the shape is fixed. */
const kiln_symbolic_shape *kiln_symbolic_find(const kiln_symbolic *symbolic, int value);
/* Lowers the current node, and infers its outputs. */
void kiln_symbolic_lower(kiln_lowering *lowering);

/* ---- For the rules ---- */

typedef struct kiln_inference {
    kiln_symbolic *symbolic;
    kiln_shape_env *env;
    kiln_builder *b;
    int output; /* the one that is asked for */
    int rank;
    /* The rule sets those that may vary. They begin as constants, from the lowering. */
    const kiln_symint *sizes[KILN_MAX_RANK];
} kiln_inference;

typedef struct kiln_shape_rule {
    const char *operators;            /* each name stands between spaces; outside the default domain, after a dot */
    bool (*infer)(kiln_inference *n); /* false if nothing is known of the output */
    uint32_t open_inputs;             /* bit i: the shape of input i may vary. The last bit stands for the rest. */
    bool follows_values; /* it allows for each input that the lowering reads, whose values may depend on sizes */
} kiln_shape_rule;

const kiln_shape_rule *kiln_find_shape_rule(const kiln_node *node); /* NULL if there is none */

/* The size of an input's axis, which may count from the end. Axes that the input lacks in front have size 1. */
const kiln_symint *kiln_input_size(kiln_inference *n, int input, int axis);
/* An input's elements in row-major order, each NULL if unknown; or NULL, unless the input is a short list that is known
 * while planning. */
const kiln_symint *const *kiln_input_elements(kiln_inference *n, int input);
/* Whether an input is left out, or is the same at all sizes. */
bool kiln_input_is_fixed(kiln_inference *n, int input);
