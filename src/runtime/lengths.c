/* Which of a stage's sizes a new plan leaves open. Exporters declare more dimensions open than ever change, such as the
 * batch, and give no reliable word on which change together. So both are learnt from how the inputs differ from those
 * of an earlier plan. Sizes of 0 and 1 stay fixed, since they change what broadcasts and which steps there are. */
#include "runtime/session.h"

#include <stdlib.h>

typedef struct change {
    kiln_open_axis open;
    int64_t before, now;
    int earlier_symbol; /* or -1 */
} change;

typedef struct comparison {
    KILN_ARRAY_OF(change) changes;
    bool alike; /* no size has become or ceased to be 0 or 1 */
} comparison;

static bool compare_size(const kiln_stage *earlier, kiln_open_axis open, int64_t before, int64_t now, comparison *c) {
    int symbol = -1;
    for (const kiln_open_axis *o = earlier->open_axes; o < earlier->open_axes + earlier->open_axis_count; o++)
        if (o->value == open.value && o->axis == open.axis && o->is_element == open.is_element) symbol = o->symbol;
    c->alike &= before == now || (before > 1 && now > 1);
    if (now < 2 || now > INT32_MAX || (before == now && symbol < 0)) return true;
    return KILN_APPEND(c->changes, (change){open, before, now, symbol});
}

/* False if the inputs differ in more than sizes. */
static bool compare_input(const kiln_stage *earlier, const kiln_stage_io *io, kiln_tensor *tensor, comparison *c) {
    if (io->item >= 0 || io->kind != KILN_ARRAY) return true;
    if (tensor->kind != KILN_ARRAY || tensor->type != io->view.type || tensor->rank != io->view.rank) return false;
    if (!io->contents) {
        bool compared = true;
        for (int axis = 0; axis < tensor->rank && compared; axis++)
            compared = compare_size(earlier, (kiln_open_axis){.value = io->value, .axis = axis}, io->view.shape[axis],
                                    tensor->shape[axis], c);
        return compared;
    }
    if (!kiln_shape_equal(tensor->rank, tensor->shape, io->view.rank, io->view.shape)) return false;
    bool compared = true;
    for (int i = 0; kiln_may_hold_sizes(tensor) && (size_t)i < tensor->count && compared; i++) {
        const kiln_open_axis open = {.value = io->value, .axis = i, .is_element = true};
        compared = compare_size(earlier, open, kiln_load_int(io->contents, tensor->type, i),
                                kiln_tensor_read_int(tensor, i), c);
    }
    return compared;
}

/* Between a prompt and its first token, nothing shows what grows together but that it is about equally long. */
static bool go_together(const comparison *c, const change *x, const change *y) {
    if (!c->alike) return llabs(x->now - y->now) <= 1;
    return x->earlier_symbol == y->earlier_symbol && x->now - x->before == y->now - y->before;
}

/* Gives each change a symbol, which stands for the least size among those that go together. Returns how many. */
static int name_lengths(comparison *c) {
    const change *leaders[KILN_MAX_LENGTHS];
    int64_t least[KILN_MAX_LENGTHS];
    int count = 0;
    for (change *next = c->changes.items; next < c->changes.items + c->changes.count; next++) {
        int symbol = 0;
        while (symbol < count && !go_together(c, leaders[symbol], next)) symbol++;
        if (symbol == KILN_MAX_LENGTHS) return 0;
        if (symbol == count) {
            leaders[count] = next;
            least[count++] = next->now;
        }
        least[symbol] = kiln_min(least[symbol], next->now);
        next->open.symbol = symbol;
    }
    for (change *next = c->changes.items; next < c->changes.items + c->changes.count; next++)
        next->open.addend = next->now - least[next->open.symbol];
    return count;
}

kiln_open_axis *kiln_choose_open_axes(const kiln_plan *plans, kiln_tensor *const *frame, size_t *count) {
    comparison best = {0};
    for (; plans && !best.alike; plans = plans->older) {
        const kiln_stage *stage = &plans->stage;
        comparison c = {.alike = true};
        bool compared = true;
        for (size_t i = 0; i < stage->inputs.count && compared; i++)
            compared = compare_input(stage, &stage->inputs.items[i], frame[stage->inputs.items[i].value], &c);
        const bool better = compared && name_lengths(&c) && (c.alike || !best.changes.count);
        free(better ? best.changes.items : c.changes.items);
        if (better) best = c;
    }
    *count = best.changes.count;
    kiln_open_axis *axes = *count ? malloc(*count * sizeof *axes) : NULL;
    for (size_t i = 0; axes && i < *count; i++) axes[i] = best.changes.items[i].open;
    free(best.changes.items);
    return axes;
}
