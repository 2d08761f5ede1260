#include "compile/passes/grouping.h"

#include <math.h>
#include <stdlib.h>

/* A place between two steps. */
typedef struct boundary {
    double seconds;    /* of the best way to run the steps before it */
    size_t last_group; /* where that way's last group begins */
    size_t next;       /* where the chosen group that begins here ends */
} boundary;

bool kiln_block_is_shared(const kiln_program *program, const kiln_uses *uses, int block, size_t first, size_t end) {
    const kiln_block *known = &program->blocks.items[block];
    const kiln_uses *own = &uses[block];
    if (known->role != KILN_BLOCK_TEMPORARY || known->mutated || !own->reader_count) return true;
    return (size_t)own->writers[0] < first || (size_t)own->writers[own->writer_count - 1] >= end ||
           (size_t)own->readers[0] < first || (size_t)own->readers[own->reader_count - 1] >= end;
}

static void offer(boundary *best, size_t first, size_t end, double seconds) {
    seconds += best[first].seconds;
    if (seconds < best[end].seconds) best[end] = (boundary){seconds, first};
}

/* Long runs of small maps are spared the search. */
static void search(const kiln_program *program, const kiln_uses *uses, const kiln_grouper *grouper, boundary *best) {
    const size_t count = program->steps.count;
    for (size_t end = 1; end <= count; end++) best[end].seconds = HUGE_VAL;
    for (size_t first = 0; first < count; first++) {
        double flops = 0;
        bool considered = false;
        size_t end = first;
        while (end < count) {
            const kiln_step *step = &program->steps.items[end];
            if (flops >= grouper->most_flops && step->primitive == KILN_CONV) break;
            if (!grouper->extend(grouper->state, uses, first, end)) break;
            end++;
            flops += (double)kiln_step_flops(step);
            considered |=
                step->primitive == KILN_CONV || (double)kiln_view_count(&step->output) >= grouper->large_elements;
            if (considered || end == first + 1) offer(best, first, end, grouper->estimate(grouper->state));
        }
        if (end == first) offer(best, first, first + 1, 0);
    }
    for (size_t end = count; end; end = best[end].last_group) best[best[end].last_group].next = end;
}

kiln_status kiln_group_depth_first(const kiln_program *program, const kiln_grouper *grouper, kiln_error *err) {
    const size_t count = program->steps.count;
    bool convolves = false;
    for (size_t i = 0; i < count; i++) convolves |= program->steps.items[i].primitive == KILN_CONV;
    if (!convolves) return KILN_OK;
    kiln_uses *uses = kiln_uses_find(program);
    boundary *best = calloc(count + 1, sizeof *best);
    kiln_status status = uses && best ? KILN_OK : kiln_out_of_memory(err);
    if (!status) search(program, uses, grouper, best);
    for (size_t first = 0; first < count && !status; first = best[first].next)
        if (best[first].next > first + 1) status = grouper->adopt(grouper->state, uses, first, best[first].next, err);
    free(best);
    free(uses);
    return status;
}
