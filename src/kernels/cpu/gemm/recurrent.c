/* A recurrent layer as one launch. A task takes some samples of one direction through all time steps. If that would
 * leave threads idle, they divide the hidden units instead, with a barrier after each time step. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm/panels.h"
#include "kernels/cpu/layers.h"

enum { INPUTS, WEIGHTS, HIDDEN, MEMORY, LENGTHS };
enum { ARCHITECTURE, CELL }; /* a pack's layout */
/* The states in the scratch. The hidden one goes back and forth between the first two. */
enum { MEMORY_STATE = 2, RESET_STATE, STATE_COUNT };
enum { MAX_ROWS = 48, CACHED_WEIGHTS = 128 * 1024 };

/* The gates [first, first + count) are multiplied together, and then the cell's loop does its part. */
typedef struct phase {
    kiln_cell_phase loop;
    int first, count;
} phase;

static const struct cell_form {
    int gates, phase_count;
    phase phases[2];
} forms[] = {
    [KILN_CELL_RNN] = {.gates = 1, .phase_count = 1, {{KILN_PHASE_RNN, .count = 1}}},
    [KILN_CELL_GRU] = {.gates = 3,
                       .phase_count = 2,
                       {{KILN_PHASE_GRU_GATES, .count = 2}, {KILN_PHASE_GRU_CANDIDATE, .first = 2, .count = 1}}},
    [KILN_CELL_GRU_RESET_AFTER] = {.gates = 3, .phase_count = 1, {{KILN_PHASE_GRU, .count = 3}}},
    [KILN_CELL_LSTM] = {.gates = 4, .phase_count = 1, {{KILN_PHASE_LSTM, .count = 4}}},
};

typedef struct recurrence_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    const struct cell_form *form;
    int64_t steps, directions, batch, width;
    int64_t state_stride, states_at; /* in the scratch, after weights that are not constant */
    kiln_partition samples, groups;  /* a group is a panel's width of units */
} recurrence_plan;

static recurrence_plan shape_of(const kiln_step *step, const kiln_isa *isa) {
    const int64_t *shape = step->output.shape;
    return (recurrence_plan){.step = step,
                             .isa = isa,
                             .form = &forms[step->recur.cell],
                             .steps = shape[0] - 2,
                             .directions = shape[1],
                             .batch = shape[2],
                             .width = shape[3],
                             .state_stride = kiln_round_up(shape[3], KILN_MAX_LANES),
                             .groups = {kiln_ceil_div(shape[3], isa->panel_width), 1}};
}

/* ---- Weights ----
 * Each group has a packed matrix for each phase, whose columns are its gates' units, padded to whole vectors. */

static kiln_panel group_at(const recurrence_plan *p, int64_t group) {
    return kiln_panel_at(p->isa, 0, p->width, group * p->isa->panel_width);
}

static int64_t matrix_offset(const recurrence_plan *p, int64_t direction, kiln_panel group, const phase *f) {
    const int64_t units = direction * p->state_stride + group.column;
    return (units * p->form->gates + f->first * group.padded_width) * p->width;
}

/* A part is one group of one direction. */
static void fill_group(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                       void *packed) {
    const recurrence_plan p = shape_of(step, kiln_isa_at((uint32_t)layout[ARCHITECTURE]));
    const kiln_view *w = &step->inputs[WEIGHTS];
    const int64_t direction = (int64_t)part / p.groups.items, lanes = p.isa->lanes;
    const kiln_panel group = group_at(&p, (int64_t)part % p.groups.items);
    const kiln_grid from = {(float *)blocks[WEIGHTS] + w->offset + direction * w->stride[0], w->stride[1],
                            w->stride[2]};
    for (const phase *f = p.form->phases; f < p.form->phases + p.form->phase_count; f++) {
        const int64_t columns = f->count * group.padded_width;
        for (int64_t c = 0; c < columns; c += lanes) {
            const kiln_panel panel = kiln_panel_at(p.isa, p.width, columns, c - c % p.isa->panel_width);
            const int64_t gate = f->first + c / group.padded_width, unit = group.column + c % group.padded_width;
            float *to = (float *)packed + matrix_offset(&p, direction, group, f) + panel.offset + c - panel.column;
            kiln_panel_fill(p.isa, (kiln_panel){gate * p.width + unit, kiln_min(lanes, p.width - unit), lanes}, to,
                            panel.padded_width, from, p.width);
        }
    }
}

/* ---- Running ---- */

/* What one task works on. */
typedef struct share {
    const recurrence_plan *p;
    const kiln_cpu_arguments *call;
    int64_t direction;
    kiln_span samples, groups;
    const float *inputs; /* these two, and the states, are of the direction's first sample */
    float *output, *states[STATE_COUNT];
    const int32_t *lengths;
} share;

static kiln_grid state_of(const share *s, int index, int64_t unit) {
    return kiln_grid_rows(s->states[index] + s->samples.first * s->p->state_stride + unit, s->p->state_stride);
}

/* For a view that ends with [directions, batch, width]. */
static kiln_grid part_of(const share *s, const kiln_view *view, const float *data, int64_t unit) {
    const int64_t *stride = view->stride + view->rank - 3;
    return (kiln_grid){(float *)data + s->direction * stride[0] + s->samples.first * stride[1] + unit * stride[2],
                       stride[1], stride[2]};
}

/* Brings the first states in, or the last ones out. */
static void move_states(const share *s, bool in) {
    const recurrence_plan *p = s->p;
    const kiln_step *step = p->step;
    const int64_t unit = s->groups.first * p->isa->panel_width, rows = s->samples.end - s->samples.first;
    const int64_t width = kiln_min(s->groups.end * p->isa->panel_width, p->width) - unit;
    for (int i = 0; i < 2; i++) {
        const int view = in ? HIDDEN + i : step->input_count;
        const float *data =
            (float *)kiln_view_data(s->call, step, view) + (in ? 0 : (p->steps + i) * step->output.stride[0]);
        const kiln_grid outer = part_of(s, kiln_step_view(step, view), data, unit);
        const kiln_grid state = state_of(s, i ? MEMORY_STATE : in ? 0 : (int)(p->steps % 2), unit);
        /* Stray bits in the padding could be subnormal numbers, which are slow. */
        for (int64_t r = 0; in && width % p->isa->lanes && r < rows; r++)
            memset((float *)state.data + r * state.row_stride + width, 0,
                   (size_t)(-width & (p->isa->lanes - 1)) * sizeof(float));
        p->isa->move(in ? &state : &outer, in ? &outer : &state, rows, width, sizeof(float));
    }
}

/* `then` is the next matrix, if it is to be prefetched. */
static void multiply_gates(const share *s, int state, const float *matrix, int64_t columns, bool reversed,
                           const float *then) {
    const recurrence_plan *p = s->p;
    const int64_t width = p->isa->panel_width, last = (columns - 1) & -width, move = reversed ? -width : width;
    kiln_tile_epilogue post;
    post.out = s->call->workspace;
    post.row_stride = columns;
    post.op_count = 0;
    kiln_gemm gemm = {.a = state_of(s, state, 0).data,
                      .a_stride = p->state_stride,
                      .rows = s->samples.end - s->samples.first,
                      .depth = p->width};
    for (int64_t done = 0; done <= last; done += width) {
        gemm.column = reversed ? last - done : done;
        gemm.width = kiln_min(columns - gemm.column, width);
        gemm.b = matrix + gemm.column * p->width;
        if (then) gemm.next = done < last ? gemm.b + move * p->width : then + (reversed ? last * p->width : 0);
        p->isa->multiply(&gemm, &post);
    }
}

static void apply_cell(const share *s, int64_t time_step, const phase *f, kiln_panel group) {
    const recurrence_plan *p = s->p;
    const int64_t t = s->direction || p->step->recur.backward ? p->steps - 1 - time_step : time_step;
    const int64_t *in = p->step->inputs[INPUTS].stride, *out = p->step->output.stride;
    const int next = f->loop == KILN_PHASE_GRU_GATES ? RESET_STATE : !(time_step & 1);
    for (int64_t sample = s->samples.first; sample < s->samples.end; sample++) {
        const int64_t at = sample * p->state_stride + group.column;
        const kiln_cell_units units = {
            .count = group.width,
            .input_stride = p->width,
            .inputs = s->inputs + t * in[0] + sample * in[2] + f->first * p->width + group.column,
            .sums = (float *)s->call->workspace + (sample - s->samples.first) * f->count * group.padded_width,
            .hidden = s->states[time_step & 1] + at,
            .memory = s->states[MEMORY_STATE] + at,
            .next = s->states[next] + at,
            .output = s->output + t * out[0] + sample * out[2] + group.column,
        };
        if (!s->lengths || t < s->lengths[sample * p->step->inputs[LENGTHS].stride[0]]) {
            p->isa->layers->cell(f->loop, &units);
        } else {
            memcpy(units.next, units.hidden, (size_t)group.padded_width * sizeof(float));
            memset(units.output, 0, (size_t)group.width * sizeof(float));
        }
    }
}

/* The weights are walked in alternate directions, so that a time step begins with those that are still in the cache. */
static void run_phase(const share *s, int64_t time_step, const phase *f) {
    const recurrence_plan *p = s->p;
    const float *weights = s->call->buffers[WEIGHTS];
    const int state = f->loop == KILN_PHASE_GRU_CANDIDATE ? RESET_STATE : time_step & 1;
    const bool streamed = s->samples.end - s->samples.first > KILN_TILE_ROWS &&
                          p->form->gates * p->width * p->width > CACHED_WEIGHTS * p->groups.tasks;
    for (int64_t first = s->groups.first, last = s->groups.end - 1, i = 0; first + i <= last; i++) {
        const int64_t index = time_step & 1 ? last - i : first + i;
        const kiln_panel group = group_at(p, index),
                         then = group_at(p, kiln_clamp(index + 1 - time_step % 2 * 2, first, last));
        multiply_gates(s, state, weights + matrix_offset(p, s->direction, group, f), f->count * group.padded_width,
                       time_step & 1, streamed ? weights + matrix_offset(p, s->direction, then, f) : NULL);
        apply_cell(s, time_step, f, group);
    }
}

static void run_recurrence(const kiln_cpu_arguments *call, size_t task) {
    const recurrence_plan *p = call->parameters;
    const kiln_step *step = p->step;
    const int64_t index = (int64_t)task / p->groups.tasks, sequence = index / p->samples.tasks;
    share s = {p, call, sequence % p->directions, kiln_partition_span(p->samples, (size_t)(index % p->samples.tasks)),
               kiln_partition_span(p->groups, task % (size_t)p->groups.tasks)};
    s.inputs = (float *)kiln_view_data(call, step, INPUTS) + s.direction * step->inputs[INPUTS].stride[1];
    s.output = (float *)kiln_view_data(call, step, step->input_count) + s.direction * step->output.stride[1];
    if (step->input_count > LENGTHS) s.lengths = kiln_view_data(call, step, LENGTHS);
    for (int i = 0; i < STATE_COUNT; i++)
        s.states[i] = (float *)call->buffers[step->input_count + 1] + p->states_at +
                      (s.direction * STATE_COUNT + i) * p->batch * p->state_stride;
    const int64_t last = p->steps * p->form->phase_count, two = p->form->phase_count - 1;
    const kiln_span rounds = p->groups.tasks > 1 ? (kiln_span){sequence / p->directions, sequence / p->directions + 1}
                                                 : (kiln_span){0, last + 1};
    if (!rounds.first) move_states(&s, true);
    for (int64_t i = kiln_max(rounds.first, 1) - 1; i < rounds.end - 1; i++)
        run_phase(&s, i >> two, &p->form->phases[i & two]);
    if (rounds.end > last) move_states(&s, false);
}

/* ---- Preparing ---- */

static void divide(recurrence_plan *p, const kiln_capabilities *device) {
    const int64_t weights = p->form->gates * p->width * p->width, threads = device->compute_units;
    const double step_seconds =
        (double)kiln_max(p->batch, 2) * (double)(weights + 200 * p->width) * p->isa->seconds_per_multiply;
    const bool worth_sharing = step_seconds * (double)(p->steps * p->directions) > 4 * KILN_COST_MIN_TASK;
    const int64_t sharers = worth_sharing ? kiln_ceil_div(threads, p->directions) : 1;
    /* Each task reads all the weights of its units, so they should be few or serve many samples. */
    const int64_t most = kiln_max(p->batch / (weights > CACHED_WEIGHTS ? 2 * KILN_TILE_ROWS : 1), 1);
    p->samples = (kiln_partition){p->batch, kiln_min(kiln_round_up(kiln_ceil_div(p->batch, MAX_ROWS), sharers), most)};
    if (step_seconds > KILN_COST_MIN_TASK * p->form->phase_count && p->steps < INT32_MAX / 2)
        p->groups.tasks = kiln_clamp(sharers / p->samples.tasks, 1, p->groups.items);
}

static kiln_status prepare_recurrence(const kiln_candidate *candidate, const kiln_step *step,
                                      const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                      kiln_error *err) {
    (void)candidate;
    recurrence_plan p = shape_of(step, kiln_isa_for(device, step->output.shape[3]));
    divide(&p, device);
    const int64_t weights = p.directions * p.state_stride * p.form->gates * p.width;
    p.states_at = kiln_has_constant_weights(step) ? 0 : weights;
    const int64_t sums = kiln_ceil_div(p.batch, p.samples.tasks) * p.form->gates * p.isa->panel_width;
    KILN_TRY(kiln_add_launch(step, run_recurrence, p.directions * p.samples.tasks * p.groups.tasks, &p, sizeof p,
                             (size_t)sums * sizeof(float), arena, recipe, err));
    kiln_recipe_launch *launch = &recipe->launches[0];
    if (p.groups.tasks > 1) launch->groups[1] = (uint32_t)(p.steps * p.form->phase_count + 1);
    launch->bindings[launch->binding_count++] = (kiln_binding){KILN_BIND_SCRATCH};
    const kiln_pack pack = {.bytes = (size_t)weights * sizeof(float),
                            .parts = (size_t)(p.directions * p.groups.items),
                            .fill = fill_group,
                            .layout = {[ARCHITECTURE] = p.isa->architecture, [CELL] = step->recur.cell}};
    KILN_TRY(kiln_bind_packed(step, pack, device, arena, recipe, err));
    recipe->scratch_bytes += (size_t)(p.directions * STATE_COUNT * p.batch * p.state_stride) * sizeof(float);
    return KILN_OK;
}

const kiln_family kiln_cpu_recur = {"recur_fused", KILN_RECUR, .plain = true, .propose = kiln_propose_plain,
                                    .prepare = prepare_recurrence};
