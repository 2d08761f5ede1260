/* Finds, in the steps that exporters' spelled-out layers come to, the primitives that do the same in one pass. Patterns
 * are matched on views, so reshapes and transposes between their steps do not matter. */
#pragma once

#include "compile/passes/passes.h"

/* Layer and RMS normalisation. It runs while each map is still one function. */
kiln_pass kiln_find_normalizations;
/* Matmul, scale, mask, softmax and matmul. It runs once maps are fused, and before they become epilogues. */
kiln_pass kiln_find_attention;

typedef struct kiln_matcher {
    kiln_program *program;
    const kiln_target *target;
    const kiln_uses *uses; /* as they were when the pass began */
    kiln_error *err;
} kiln_matcher;

/* Offers each step to `rewrite`, and then removes the steps whose results are no longer read. */
kiln_status kiln_match_steps(kiln_program *program, const kiln_target *target,
                             kiln_status (*rewrite)(const kiln_matcher *, kiln_step *), kiln_error *err);
/* The one step that writes all of the view's block, as the view's type; or NULL. */
kiln_step *kiln_match_writer(const kiln_matcher *m, const kiln_view *view);
/* Copies `replacement`, with its list of inputs, over the step. */
kiln_status kiln_match_replace(const kiln_matcher *m, kiln_step *step, const kiln_step *replacement);
