/* The outputs' dimensions in terms of the inputs' names. An operator's lowering is its only shape rule, so the model is
 * lowered at several sizes, and a dimension is given as a formula if one fits every size that the model accepts. */
#include "base/math.h"
#include "compile/stage.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SYMBOLS = 8, USUAL_SIZE = 256, SLOPE_RUN = 128 };

/* What each symbol is changed by in turn. The first gives the slope, and those next to 0 show the rounding. */
static const int64_t changes[] = {SLOPE_RUN, 1, -1, 37, -224};

typedef struct symbol {
    const char *name; /* NULL if the file gives none that a formula could use */
    int64_t size;     /* the one that it is changed from */
} symbol;

typedef struct prober {
    kiln_model *model;
    int symbol_count;
    symbol symbols[MAX_SYMBOLS];
    int (*symbol_of)[KILN_MAX_RANK]; /* for each input's axes */
    /* Each probe is a view for each output, with no type where that is unknown; or NULL, if the model refused it. */
    kiln_view *base, *together, *changed[MAX_SYMBOLS][KILN_COUNT(changes)];
    double spent;
    kiln_arena arena;
} prober;

static bool is_identifier(const char *name) {
    if (!name || isdigit((unsigned char)*name)) return false;
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '_') return false;
    return *name;
}

/* False if the inputs leave too much open. */
static bool find_symbols(prober *p) {
    for (size_t i = 0; i < kiln_model_input_count(p->model); i++) {
        const kiln_port *port = kiln_model_input(p->model, i);
        if (port->kind != KILN_ARRAY || port->rank < 0 || port->rank > KILN_MAX_RANK) return false;
        for (int axis = 0; axis < port->rank; axis++) {
            if (port->dimensions[axis].size >= 0) continue;
            const char *name = is_identifier(port->dimensions[axis].name) ? port->dimensions[axis].name : NULL;
            int found = 0;
            while (found < p->symbol_count &&
                   !(name && p->symbols[found].name && !strcmp(name, p->symbols[found].name)))
                found++;
            if (found == MAX_SYMBOLS) return false;
            /* A first axis is usually a batch, and some models take a batch of 1 alone. */
            if (found == p->symbol_count)
                p->symbols[p->symbol_count++] = (symbol){name, axis || port->rank == 1 ? USUAL_SIZE : 1};
            p->symbol_of[i][axis] = found;
        }
    }
    return true;
}

static kiln_view *output_views(prober *p, const kiln_stage *stage) {
    kiln_view *views = kiln_arena_allocate(&p->arena, kiln_model_output_count(p->model), sizeof *views);
    return views && kiln_stage_output_views(stage, p->model, views) ? views : NULL;
}

/* Lowers the model with `change` added to each symbol in the mask. */
static kiln_view *probe(prober *p, unsigned mask, int64_t change) {
    const size_t count = kiln_model_input_count(p->model);
    kiln_tensor **inputs = kiln_arena_allocate(&p->arena, count, sizeof(kiln_tensor *));
    bool possible = inputs != NULL;
    for (size_t i = 0; possible && i < count; i++) {
        const kiln_port *port = kiln_model_input(p->model, i);
        int64_t shape[KILN_MAX_RANK] = {0};
        for (int axis = 0; axis < port->rank; axis++) {
            const int s = p->symbol_of[i][axis];
            if ((shape[axis] = port->dimensions[axis].size) >= 0) continue;
            shape[axis] = p->symbols[s].size + (mask >> s & 1 ? change : 0);
            possible &= shape[axis] > 0;
        }
        possible = possible && !kiln_tensor_describe(port->type, port->rank, shape, &inputs[i], NULL);
    }
    kiln_stage stage = {0};
    kiln_view *views =
        possible && !kiln_stage_probe(p->model, inputs, &p->spent, &stage, NULL) ? output_views(p, &stage) : NULL;
    kiln_stage_free(&stage);
    for (size_t i = 0; inputs && i < count; i++) kiln_tensor_release(inputs[i]);
    return views;
}

/* How much a dimension differs from the base probe's; false if the probe does not tell. */
static bool difference(const prober *p, const kiln_view *views, size_t output, int axis, int64_t *out) {
    if (!views || !views[output].type || views[output].rank != p->base[output].rank) return false;
    *out = views[output].shape[axis] - p->base[output].shape[axis];
    return true;
}

/* size = floor((factor * symbol + addend) / divisor), with the other symbols as they are in the base probe. */
typedef struct formula {
    int64_t factor, addend, divisor;
} formula;

static bool fit(const prober *p, int s, size_t output, int axis, formula *out) {
    int64_t rise;
    if (!difference(p, p->changed[s][0], output, axis, &rise)) return false;
    *out = (formula){rise, 0, SLOPE_RUN};
    while (out->divisor > 1 && out->factor % 2 == 0) out->factor /= 2, out->divisor /= 2;
    int64_t low = 0, high = out->divisor - 1; /* what the base probe's division left over */
    for (size_t c = 0; c < KILN_COUNT(changes); c++) {
        if (!difference(p, p->changed[s][c], output, axis, &rise)) continue;
        low = kiln_max(low, rise * out->divisor - out->factor * changes[c]);
        high = kiln_min(high, rise * out->divisor - out->factor * changes[c] + out->divisor - 1);
    }
    out->addend = p->base[output].shape[axis] * out->divisor + low - out->factor * p->symbols[s].size;
    return low == high && out->factor >= 0;
}

static void append_term(kiln_text *text, int64_t factor, const char *name) {
    kiln_text_append(text, "%s", text->length ? "+" : "");
    if (factor != 1) kiln_text_append(text, "%" PRId64 "*", factor);
    kiln_text_append(text, "%s", name);
}

/* Leaves `dimension` alone unless it is fixed, a rounded linear function of one symbol, or a plain sum of several. */
static void infer_dimension(prober *p, size_t output, int axis, kiln_dimension *dimension) {
    kiln_text terms = {0};
    int64_t addend = p->base[output].shape[axis], divisor = 1, rise = 0, expected_rise = 0;
    int count = 0;
    bool known = true;
    for (int s = 0; s < p->symbol_count && known; s++) {
        formula f;
        known = fit(p, s, output, axis, &f) && (!f.factor || p->symbols[s].name);
        if (!known || !f.factor) continue;
        known = !count++ || (divisor == 1 && f.divisor == 1);
        addend = count == 1 ? f.addend : addend - f.factor * p->symbols[s].size;
        divisor = f.divisor;
        expected_rise += f.factor * SLOPE_RUN / f.divisor;
        append_term(&terms, f.factor, p->symbols[s].name);
    }
    if (p->symbol_count > 1) known &= difference(p, p->together, output, axis, &rise) && rise == expected_rise;
    if (count && addend) kiln_text_append(&terms, "%+" PRId64, addend);
    kiln_arena *arena = &p->model->network.arena;
    if (known && !count)
        *dimension = (kiln_dimension){addend};
    else if (known && !terms.failed)
        *dimension = (kiln_dimension){
            -1, divisor == 1 ? kiln_arena_string(arena, terms.data)
                             : kiln_arena_format(arena, addend ? "(%s)/%" PRId64 : "%s/%" PRId64, terms.data, divisor)};
    free(terms.data);
}

static void infer_port(prober *p, size_t output) {
    const kiln_view *base = &p->base[output];
    kiln_port *port = &p->model->outputs[output];
    kiln_dimension *dimensions = kiln_arena_allocate(&p->model->network.arena, (size_t)base->rank, sizeof *dimensions);
    if (!base->type || !dimensions) return;
    for (int axis = 0; axis < base->rank; axis++) {
        dimensions[axis] = port->rank == base->rank ? port->dimensions[axis] : (kiln_dimension){-1};
        infer_dimension(p, output, axis, &dimensions[axis]);
    }
    port->type = base->type;
    port->rank = base->rank;
    port->dimensions = dimensions;
}

static bool is_fully_declared(const kiln_port *port) {
    for (int axis = 0; axis < port->rank; axis++)
        if (port->dimensions[axis].size < 0) return false;
    return port->kind != KILN_ARRAY || (port->type && port->rank >= 0);
}

/* Rewrites model->outputs with what lowering shows of them. What cannot be found stays as the file declares it. */
static void infer_outputs(kiln_model *model) {
    prober p = {model};
    p.symbol_of = kiln_arena_allocate(&p.arena, kiln_model_input_count(model), sizeof *p.symbol_of);
    bool wanted = p.symbol_of && find_symbols(&p);
    bool declared = !p.symbol_count; /* exporters often leave one size's outputs on a model with open inputs */
    for (size_t i = 0; i < kiln_model_output_count(model); i++) declared &= is_fully_declared(&model->outputs[i]);
    if (wanted && !declared && (p.base = probe(&p, 0, 0))) {
        for (int s = 0; s < p.symbol_count; s++)
            for (size_t c = 0; c < KILN_COUNT(changes); c++) p.changed[s][c] = probe(&p, 1U << s, changes[c]);
        if (p.symbol_count > 1) p.together = probe(&p, ~0U, SLOPE_RUN);
        for (size_t i = 0; i < kiln_model_output_count(model); i++) infer_port(&p, i);
    }
    kiln_arena_free(&p.arena);
}

const kiln_port *kiln_model_output(const kiln_model *model, size_t index) {
    if (index >= kiln_model_output_count(model)) return NULL;
    kiln_model *memo = (kiln_model *)model;
    kiln_mutex_lock(&memo->lock);
    if (!memo->outputs_inferred) infer_outputs(memo);
    memo->outputs_inferred = true;
    kiln_mutex_unlock(&memo->lock);
    return &model->outputs[index];
}
