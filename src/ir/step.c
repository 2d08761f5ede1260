#include "ir/step.h"

#include "base/math.h"

#include <math.h>
#include <string.h>

void kiln_error_at_node(kiln_error *err, const kiln_node *node) {
    if (node) kiln_error_prefix(err, "node \"%s\" (%s)", node->name, node->op);
}

const char *kiln_primitive_name(kiln_primitive primitive) {
    static const char *const names[KILN_PRIMITIVE_COUNT] = {"map",    "reduce",    "normalize", "scan",     "sort",
                                                            "gather", "scatter",   "window",    "resample", "conv",
                                                            "matmul", "attention", "recur",     "call"};
    return names[primitive];
}

bool kiln_primitive_takes_epilogue(kiln_primitive primitive) {
    return primitive == KILN_CONV || primitive == KILN_MATMUL || primitive == KILN_NORMALIZE;
}

/* Two sizes that are each within the limit may have a product that no integer holds. */
static double count_flops(const kiln_step *step) {
    const double outputs = (double)kiln_view_count(&step->output);
    const kiln_view *in = step->inputs;
    const int64_t *taps = step->window.taps.size;
    switch (step->primitive) {
    case KILN_CONV: return 2 * outputs * (double)kiln_view_count(&in[1]) / (double)in[1].shape[0];
    case KILN_MATMUL: return 2 * outputs * (double)in[0].shape[3];
    case KILN_ATTENTION: return 2 * (outputs + (double)kiln_view_count(&in[0])) * (double)in[1].shape[2];
    case KILN_RECUR: return 2 * (double)kiln_view_count(&in[0]) * (double)in[1].shape[1];
    case KILN_WINDOW: return outputs * (double)taps[0] * (double)taps[1] * (double)taps[2];
    case KILN_RESAMPLE: return 2 * outputs * (double)in[1].shape[1];
    case KILN_REDUCE:
    case KILN_SORT: return (double)kiln_view_count(&in[0]);
    case KILN_CALL: return (double)step->call.operations;
    case KILN_GATHER:
    case KILN_SCATTER: return 0;
    default: return outputs;
    }
}

uint64_t kiln_step_flops(const kiln_step *step) { return (uint64_t)fmin(count_flops(step), 0x1p62); }

bool kiln_step_indexes(const kiln_step *step, int index) {
    return step->primitive == KILN_GATHER ? index == 0 : step->primitive == KILN_SCATTER && index == step->input_count;
}

int64_t kiln_step_reach(const kiln_step *step, int index) {
    const int64_t end = kiln_view_end(kiln_step_view(step, index));
    if (!kiln_step_indexes(step, index)) return end;
    return step->indexing.limit ? end + kiln_max(0, (step->indexing.limit - 1) * step->indexing.stride) : 0;
}

static void hash_parameters(kiln_hash *hash, const kiln_step *step) {
    switch (step->primitive) {
    case KILN_REDUCE:
    case KILN_SCAN: kiln_hash_add_int(hash, step->reduction); break;
    case KILN_NORMALIZE:
        kiln_hash_add_int(hash, step->normalize.kind);
        kiln_hash_add(hash, &step->normalize.epsilon, sizeof step->normalize.epsilon);
        break;
    case KILN_SORT: kiln_hash_add_int(hash, step->sort.descending); break;
    case KILN_GATHER:
    case KILN_SCATTER: {
        const int64_t fields[] = {step->indexing.stride, step->indexing.limit, step->indexing.reduction};
        kiln_hash_add(hash, fields, sizeof fields);
        break;
    }
    case KILN_WINDOW:
        kiln_hash_add(hash, &step->window.taps, sizeof step->window.taps);
        kiln_hash_add_int(hash, step->window.reduction);
        kiln_hash_add(hash, step->window.count_begin, sizeof step->window.count_begin);
        kiln_hash_add(hash, step->window.count_end, sizeof step->window.count_end);
        break;
    case KILN_RESAMPLE: kiln_hash_add_int(hash, step->resample.axis); break;
    case KILN_CONV: kiln_hash_add(hash, &step->conv, sizeof step->conv); break;
    case KILN_ATTENTION:
        kiln_hash_add(hash, &step->attention.scale, sizeof step->attention.scale);
        kiln_hash_add_int(hash, 2 * step->attention.mask_selects + step->attention.zero_nan_rows);
        break;
    case KILN_RECUR: kiln_hash_add_int(hash, 2 * step->recur.cell + step->recur.backward); break;
    case KILN_CALL: kiln_hash_add_text(hash, step->call.name); break;
    default: break;
    }
}

void kiln_step_hash(kiln_hash *hash, const kiln_step *step) {
    int64_t fields[3 + 2 * KILN_MAX_INSTRUCTIONS] = {step->primitive, step->operand_count,
                                                     step->exact | step->multiplication << 1};
    size_t count = 3;
    for (int i = 0; i < step->instruction_count; i++) {
        const kiln_instruction *in = &step->instructions[i];
        const uint8_t code[8] = {in->op, in->type, in->arguments[0], in->arguments[1], in->arguments[2]};
        memcpy(&fields[count++], code, sizeof code);
        fields[count++] = in->integer;
    }
    kiln_hash_add(hash, fields, count * sizeof *fields);
    for (int i = 0; i <= step->input_count; i++) kiln_view_hash(hash, kiln_step_view(step, i));
    hash_parameters(hash, step);
}
