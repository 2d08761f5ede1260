/* One program for a range of lengths.
 *
 * Lowerings and passes work on plain numbers. But where symbolic shape inference has followed every node, each number
 * in their output (a size, stride or offset) is a polynomial of known degree in the lengths, as long as the guards
 * hold. So the stage is lowered and optimised at enough lengths to determine those polynomials, the two ends of the
 * range among them, and then at one more to check them. The programs must agree in all else; a choice that turns on a
 * length's size shows as a difference between the ends. The result is the program for the lengths at hand, with a list
 * of the numbers to rewrite for others.
 *
 * Constants that differ between the programs are not folded. Their steps run with the others, from the stage's
 * `parameters` and from tables of positions that are as long as the range. */
#pragma once

#include "compile/passes/passes.h"
#include "compile/stage.h"

#define KILN_MAX_LENGTHS 3 /* that vary independently in one plan */

typedef struct kiln_range_number {
    void *address;
    kiln_type type;
    bool is_size; /* of an axis, which must not become empty */
    uint32_t polynomial;
    uint32_t position; /* among all of the stage's numbers */
} kiln_range_number;

/* All that it points to is in the program's arena. A zeroed one has no lengths. */
typedef struct kiln_length_range {
    int count;
    struct kiln_length {
        int64_t now, low, high;
        int degree;
        int64_t nodes[4]; /* of the interpolation */
    } lengths[KILN_MAX_LENGTHS];
    size_t term_count, polynomial_count, number_count;
    int64_t *coefficients; /* [polynomials, terms], in Newton's form */
    int64_t *values;       /* of the polynomials, now */
    kiln_range_number *numbers;
    uint32_t *varying_views; /* for each step, bit i: kiln_step_view(step, i) varies. The top bit: anything does. */
    uint64_t *step_keys;     /* for each step, a hash of which of its numbers follow which polynomials */
    bool *varying_blocks;
} kiln_length_range;

typedef struct kiln_range_request {
    const kiln_model *model;
    kiln_tensor *const *frame;
    const kiln_target *target;
    kiln_loader *cpu_loader;
    int narrowing; /* 0 reaches farthest. 1 leaves out short lengths, and 2 goes only from these to about twice as much.
                    */
} kiln_range_request;

/* Lowers and optimises a stage whose `first`, `for_cpu`, `may_nest` and open axes are set. NULL if it then serves a
 * range; else why not, and the stage is only good to be freed. `*may_narrow` says whether a narrow range might do. */
const char *kiln_range_compile(const kiln_range_request *request, kiln_stage *stage, kiln_length_range *range,
                               bool *may_narrow);

/* For copies of a range and of its stage, whose lists are its own: gives them their own copy of all that varies. False
 * if memory ran out. */
bool kiln_range_detach(kiln_length_range *range, kiln_stage *stage);

/* The lengths that the frame's tensors have. False if they contradict each other, or the range does not cover them. */
bool kiln_range_find_lengths(const kiln_length_range *range, const kiln_stage *stage, kiln_tensor *const *frame,
                             int64_t *lengths);
/* Rewrites the stage for such lengths. False if an axis becomes empty or a view leaves its block, which spoils it. */
bool kiln_range_set_lengths(kiln_length_range *range, kiln_stage *stage, const int64_t *lengths);
