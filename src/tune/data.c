#include "tune/data.h"

#include "base/math.h"
#include "tune/resize.h"

#include <math.h>
#include <string.h>

/* Whether the expression turns small errors only into small errors. */
static bool is_smooth(const kiln_step *step) {
    for (int i = 0; i < step->instruction_count; i++) {
        const kiln_instruction *in = &step->instructions[i];
        switch (in->op) {
        case KILN_OP_LOAD:
        case KILN_OP_RESULT:
        case KILN_OP_CONSTANT:
        case KILN_OP_NEG:
        case KILN_OP_ABS:
        case KILN_OP_TANH:
        case KILN_OP_ERF:
        case KILN_OP_SIGMOID:
        case KILN_OP_ADD:
        case KILN_OP_SUB:
        case KILN_OP_MUL:
        case KILN_OP_MIN:
        case KILN_OP_MAX:
        case KILN_OP_PRELU: break;
        default:
            if (!(in->op == KILN_OP_CAST && kiln_type_is_float(in->type)) &&
                !(in->op == KILN_OP_DIV && step->instructions[in->arguments[1]].op == KILN_OP_CONSTANT))
                return false;
        }
    }
    return true;
}

typedef struct interval {
    double low, high;
} interval;

/* Results come out near 1, so that no activation or cast saturates; sums do not cancel; and nothing is divided by 0. */
static interval range_of(const kiln_step *step, int index) {
    const kiln_view *view = kiln_step_view(step, index);
    const kiln_primitive primitive = step->primitive;
    if (index == 1 && (primitive == KILN_GATHER || primitive == KILN_SCATTER))
        return (interval){0, (double)step->indexing.limit};
    if (index == 1 && primitive == KILN_RESAMPLE)
        return (interval){0, (double)step->inputs->shape[step->resample.axis]};
    if (!kiln_type_is_float(view->type)) return (interval){0, view->type == KILN_BOOL ? 2 : 100};
    if (index < step->operand_count && step->exact) return (interval){-2, 3};
    if (index >= step->operand_count && !is_smooth(step)) return (interval){0.25, 1};
    if (primitive == KILN_REDUCE || primitive == KILN_SCAN) return (interval){-0.5, 1};
    if (index != 1 || (primitive != KILN_CONV && primitive != KILN_MATMUL)) return (interval){-1, 1};
    const double terms = (double)kiln_step_flops(step) / 2 / (double)kiln_view_count(&step->output);
    return (interval){-2 / sqrt(terms + 1), 2 / sqrt(terms + 1)};
}

bool kiln_data_is_periodic(const kiln_step *step, int index) {
    return !(step->constant_inputs >> index & 1) || kiln_type_is_float(kiln_step_view(step, index)->type);
}

void kiln_data_fill(const kiln_task *task, int index, kiln_type type, void *block, int64_t count) {
    const kiln_step *step = task->step;
    const kiln_type stored = kiln_step_view(step, index)->type;
    const size_t size = kiln_type_size(type);
    if (!kiln_data_is_periodic(step, index)) {
        if (count) memcpy(block, task->constants[index].data, (size_t)count * size);
        return;
    }
    const interval range = range_of(step, index);
    uint64_t seed = (uint64_t)index;
    for (int64_t i = 0; i < kiln_min(count, KILN_DATA_PERIOD); i++) {
        double value = range.low + (range.high - range.low) * kiln_random_unit(&seed);
        if (!kiln_type_is_float(stored) || (step->exact && index < step->operand_count)) value = floor(value);
        if (stored == KILN_F16) value = kiln_half_to_float(kiln_float_to_half((float)value));
        kiln_store_double(block, type, i, value);
    }
    for (int64_t at = KILN_DATA_PERIOD; at < count; at += KILN_DATA_PERIOD)
        memcpy((char *)block + (size_t)at * size, block, (size_t)kiln_min(count - at, KILN_DATA_PERIOD) * size);
}

static int64_t modulo_period(int64_t x) { return x - kiln_floor_div(x, KILN_DATA_PERIOD) * KILN_DATA_PERIOD; }

void kiln_data_fold(kiln_view *view) {
    kiln_view folded = *view;
    folded.offset = modulo_period(view->offset);
    for (int axis = 0; axis < view->rank; axis++) folded.stride[axis] = modulo_period(view->stride[axis]);
    if (kiln_view_end(&folded) < kiln_view_end(view) / 2) *view = folded;
}

static void widen_halves(kiln_step *step) {
    for (int i = 0; i < step->input_count; i++) step->inputs[i].type = kiln_reference_type(step->inputs[i].type);
    for (int i = 0; i < step->instruction_count; i++)
        step->instructions[i].type = kiln_reference_type(step->instructions[i].type);
    step->output.type = kiln_reference_type(step->output.type);
}

kiln_status kiln_sample_compute(kiln_loader *host, const kiln_step *step, void *const *blocks, kiln_sampling sampling,
                                kiln_sample *out, kiln_error *err) {
    const bool scatters = step->primitive == KILN_SCATTER;
    kiln_step_part part;
    kiln_step_part_whole(&part, step);
    kiln_view *output = &part.step.output;
    if (scatters) {
        out->places = kiln_view_dense(1, output->type, 1, &(int64_t){kiln_step_reach(step, step->input_count)});
    } else {
        kiln_part_thin(&part, sampling.share, sampling.from_end);
        out->places = *output;
        *output = kiln_view_dense(INT32_MAX, output->type, output->rank, out->places.shape);
    }
    widen_halves(&part.step);
    part.step.constant_inputs = 0;
    const size_t bytes = (size_t)kiln_view_count(&out->places) * kiln_type_size(output->type);
    out->values = kiln_allocate_aligned(bytes);
    if (!out->values) return kiln_out_of_memory(err);
    if (scatters) memcpy(out->values, blocks[step->input_count], bytes);

    kiln_candidates candidates;
    kiln_candidates_find(&part.step, kiln_device_capabilities(kiln_loader_device(host)), &candidates);
    kiln_task task = {.step = &part.step};
    for (int i = 0; i < candidates.count && sampling.plain; i++)
        if (candidates.items[i].family->plain) task.choice = candidates.items[i];
    void *bound[KILN_MAX_INPUTS + 1];
    memcpy(bound, blocks, (size_t)step->input_count * sizeof *bound);
    bound[step->input_count] = out->values;
    return kiln_task_run_once(host, &task, bound, err);
}

void kiln_sample_replace(kiln_sample *sample, const kiln_step *step, const void *output) {
    const kiln_type type = step->output.type;
    for (int64_t i = 0, count = kiln_view_count(&sample->places); i < count; i++)
        kiln_store_double(sample->values, kiln_reference_type(type), i,
                          kiln_load_double(output, type, kiln_view_locate(&sample->places, i)));
}

static bool holds_short_floats(const kiln_step *step) {
    bool found = step->multiplication != KILN_MULTIPLY_F32;
    for (int i = 0; i <= step->input_count; i++)
        found |= kiln_step_view(step, i)->type == KILN_F16 || kiln_step_view(step, i)->type == KILN_BF16;
    for (int i = 0; i < step->instruction_count; i++) found |= step->instructions[i].type == KILN_F16;
    return found;
}

/* Where the expression has a step or a pole, rounding may put a few values on its other side. */
bool kiln_sample_matches(const kiln_sample *sample, const kiln_step *step, const void *output) {
    const kiln_type type = step->output.type, reference = kiln_reference_type(type);
    const int64_t count = kiln_view_count(&sample->places);
    const bool smooth = is_smooth(step), low_precision = holds_short_floats(step);
    double typical = 0;
    for (int64_t i = 0; i < count; i++) {
        const double value = kiln_load_double(sample->values, reference, i);
        if (isfinite(value)) typical += fabs(value) / (double)count;
    }
    const double tolerance = !kiln_type_is_float(type) ? 0 : low_precision ? 2e-2 : 1e-3;
    const double rounding = kiln_type_is_integer(type) && !smooth ? 1 : 1e-6;
    int64_t wrong = 0;
    for (int64_t i = 0; i < count; i++) {
        double expected = kiln_load_double(sample->values, reference, i);
        if (type == KILN_F16) expected = kiln_half_to_float(kiln_float_to_half((float)expected));
        const double found = kiln_load_double(output, type, kiln_view_locate(&sample->places, i));
        if (found == expected || (isnan(found) && isnan(expected))) continue;
        wrong += !(isfinite(expected) && fabs(found - expected) <= tolerance * (typical + fabs(expected)) + rounding);
    }
    return wrong <= (smooth ? 0 : 1 + count / 64);
}
