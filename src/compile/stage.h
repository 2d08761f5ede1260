/* A stage: consecutive nodes of a model, lowered for the tensors that reach them. Most models are one stage. A stage
 * ends before a node that has to read a value which the stage computes, such as a shape or a condition. The next stage
 * finds that value among its inputs, and is keyed by it. */
#pragma once

#include "compile/passes/passes.h"
#include "model/model.h"
#include "ops/symbolic.h"
#include "task/loader.h"

#define KILN_MAY_GROW (-1)

/* A tensor that enters or leaves a stage. A sequence is followed by an entry for each of its items. */
typedef struct kiln_stage_io {
    int value;
    int item; /* -1 for the value itself */
    kiln_kind kind;
    size_t item_count;
    kiln_view view;       /* dense. Its block is 0 unless the program reads or writes the array at run time. */
    const void *contents; /* of a parameter, or an input that the stage is keyed by */
    uint32_t open;        /* bit i: an input's axis i is symbolic, or with `contents`, its element i */
    /* Of an input: 1 + the value that the caller wants in its memory, KILN_MAY_GROW if it is unseen, or 0. */
    int overwritten_by;
    int in_place_of;      /* of an output: 1 + the input value whose memory it is computed in, or 0 */
    int64_t growing_rows; /* if not 0, that output is kiln_tensor_extend() of the input, with this many rows */
    bool is_constant;     /* an input that must have `identity` */
    kiln_hash identity;
    kiln_tensor *tensor; /* a reference: an output that is already known, or the array's home on a GPU */
} kiln_stage_io;

typedef KILN_ARRAY_OF(kiln_stage_io) kiln_stage_ios;

/* A size that is symbolic in a stage: a symbol plus an addend. Symbols are numbered as they appear. */
typedef struct kiln_open_axis {
    int value, axis, symbol;
    bool is_element; /* the size is not the axis's, but the input's element number `axis` */
    int64_t addend;
    const char *name; /* of the symbol, or NULL */
} kiln_open_axis;

/* Its size in the frame's tensors; -1 if they have none. */
int64_t kiln_open_axis_size(const kiln_open_axis *open, kiln_tensor *const *frame);
/* Whether a tensor is a short list of integers, and one of those; -1 if it cannot be read. */
bool kiln_may_hold_sizes(const kiln_tensor *tensor);
int64_t kiln_tensor_read_int(kiln_tensor *tensor, int index);

typedef struct kiln_stage {
    size_t first, end; /* nodes of the main graph */
    const kiln_node *first_node;
    const size_t *read_until; /* the model's */
    bool evaluated;           /* it was computed on the CPU while it was lowered, so it is good for one run only */
    bool for_cpu;             /* set before it is lowered, if the CPU will run it */
    bool may_nest;            /* likewise */
    kiln_preparations *preparations; /* likewise: where an evaluated node keeps its tables, or NULL */
    bool nested;                     /* it is a loop or a branch whose graphs are planned apart, and has no program */
    /* Set before it is lowered, with symbolic.env.guarding, to have symbolic shapes inferred. */
    const kiln_open_axis *open_axes;
    size_t open_axis_count;
    kiln_symbolic symbolic;
    const int *overwritten_by; /* set before it is lowered: as in kiln_stage_io, for each value; or NULL */
    kiln_program program;
    kiln_stage_ios inputs, outputs;
    kiln_stage_ios parameters; /* short lists that follow from the symbols, which the program reads as inputs */
} kiln_stage;

/* Lowers from node `first` up to `limit` at most. `frame` has a tensor for each value that is known. Fills a zeroed
 * stage, which the caller frees even on failure. */
kiln_status kiln_stage_lower(const kiln_model *model, kiln_tensor *const *frame, size_t first, size_t limit,
                             kiln_loader *cpu_loader, kiln_stage *stage, kiln_error *err);
/* The first stage for inputs that need have no contents (kiln_tensor_describe), to learn about shapes. A series of
 * probes adds up its work in `spent`, from 0, and once that is too much, they fail as the check does. */
kiln_status kiln_stage_probe(const kiln_model *model, kiln_tensor *const *inputs, double *spent, kiln_stage *stage,
                             kiln_error *err);
kiln_status kiln_stage_check_probes(double spent, kiln_error *err);
/* Runs the passes, has outputs computed in place where they can be, and drops the inputs that no step reads. */
kiln_status kiln_stage_optimize(kiln_stage *stage, const kiln_target *target, kiln_loader *cpu_loader, kiln_error *err);
/* Spaces out the rows of growing outputs, in a program whose numbers have just been set. False if it cannot. */
bool kiln_stage_space_rows(kiln_stage *stage);
void kiln_stage_free(kiln_stage *stage);
/* Gives each of the model's outputs that the stage makes as an array its view. False if memory ran out. */
bool kiln_stage_output_views(const kiln_stage *stage, const kiln_model *model, kiln_view *views);

/* Whether the stage is right for these tensors, in all but its symbolic sizes. */
kiln_status kiln_stage_matches(const kiln_stage *stage, kiln_tensor *const *frame, const int *overwritten_by,
                               bool *matches, kiln_error *err);

static inline kiln_tensor *kiln_stage_io_tensor(const kiln_stage_io *io, kiln_tensor *const *frame) {
    return io->item < 0 ? frame[io->value] : frame[io->value]->items[io->item];
}
