#include "tune/data.h"

#include "base/math.h"

#include <math.h>
#include <string.h>

/* Values repeat with this period, a prime that no stride is likely to share. */
enum { PERIOD = 4093 };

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
    if (index == 1 && primitive == KILN_GATHER) return (interval){0, (double)step->indexing.limit};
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

void kiln_data_fill(const kiln_task *task, int index, kiln_type type, void *block, int64_t count) {
    const kiln_step *step = task->step;
    const kiln_type stored = kiln_step_view(step, index)->type;
    const size_t size = kiln_type_size(type);
    if (step->constant_inputs >> index & 1 && !kiln_type_is_float(stored)) {
        if (count) memcpy(block, task->constants[index].data, (size_t)count * size);
        return;
    }
    const interval range = range_of(step, index);
    uint64_t seed = (uint64_t)index;
    for (int64_t i = 0; i < kiln_min(count, PERIOD); i++) {
        double value = range.low + (range.high - range.low) * kiln_random_unit(&seed);
        if (!kiln_type_is_float(stored) || (step->exact && index < step->operand_count)) value = floor(value);
        if (stored == KILN_F16) value = kiln_half_to_float(kiln_float_to_half((float)value));
        kiln_store_double(block, type, i, value);
    }
    for (int64_t at = PERIOD; at < count; at += PERIOD)
        memcpy((char *)block + (size_t)at * size, block, (size_t)kiln_min(count - at, PERIOD) * size);
}

/* Also gives the step a dense output of its own. */
static void widen_halves(kiln_step *step) {
    for (int i = 0; i < step->input_count; i++) step->inputs[i].type = kiln_reference_type(step->inputs[i].type);
    for (int i = 0; i < step->instruction_count; i++)
        step->instructions[i].type = kiln_reference_type(step->instructions[i].type);
    step->output =
        kiln_view_dense(INT32_MAX, kiln_reference_type(step->output.type), step->output.rank, step->output.shape);
}

kiln_status kiln_sample_compute(kiln_loader *host, const kiln_step *step, void *const *inputs, double share,
                                bool from_end, kiln_sample *out, kiln_error *err) {
    kiln_step_part slice;
    kiln_step_part_whole(&slice, step);
    kiln_slice_thin(&slice, share, from_end);
    out->places = slice.step.output;
    widen_halves(&slice.step);
    slice.step.constant_inputs = 0;
    out->values = kiln_allocate_aligned((size_t)kiln_view_count(&out->places) * kiln_type_size(slice.step.output.type));
    if (!out->values) return kiln_out_of_memory(err);

    kiln_candidates candidates;
    kiln_candidates_find(&slice.step, kiln_device_capabilities(kiln_loader_device(host)), &candidates);
    kiln_task task = {.step = &slice.step};
    for (int i = 0; i < candidates.count; i++)
        if (candidates.items[i].family->plain) task.choice = candidates.items[i];
    void *blocks[KILN_MAX_INPUTS + 1];
    memcpy(blocks, inputs, (size_t)step->input_count * sizeof *blocks);
    blocks[step->input_count] = out->values;
    return kiln_task_run_once(host, &task, blocks, err);
}

static bool holds_short_floats(const kiln_step *step) {
    bool found = step->fp16_accumulation;
    for (int i = 0; i <= step->input_count; i++)
        found |= kiln_step_view(step, i)->type == KILN_F16 || kiln_step_view(step, i)->type == KILN_BF16;
    for (int i = 0; i < step->instruction_count; i++) found |= step->instructions[i].type == KILN_F16;
    return found;
}

/* Where the expression has a step or a pole, rounding may put a few values on its other side. */
bool kiln_sample_matches(const kiln_sample *sample, const kiln_step *step, const void *output) {
    const kiln_type type = step->output.type, reference = kiln_reference_type(type);
    const int64_t count = kiln_view_count(&sample->places);
    const bool smooth = is_smooth(step), fp16_accumulation = holds_short_floats(step);
    double typical = 0;
    for (int64_t i = 0; i < count; i++) {
        const double value = kiln_load_double(sample->values, reference, i);
        if (isfinite(value)) typical += fabs(value) / (double)count;
    }
    const double tolerance = !kiln_type_is_float(type) ? 0 : fp16_accumulation ? 2e-2 : 1e-3;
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
