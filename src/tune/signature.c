#include "tune/signature.h"

#include "base/math.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIZES = 3 };

static int64_t last_size(const kiln_view *view) { return view->rank ? view->shape[view->rank - 1] : 1; }

/* Kernels differ by whether the last axis is broadcast, contiguous or strided. */
static int64_t last_axis_class(const kiln_view *view) {
    return last_size(view) == 1 ? 1 : kiln_min(llabs(view->stride[view->rank - 1]), 2);
}

static void add_taps(kiln_hash *kind, const kiln_taps *taps) {
    kiln_hash_add(kind, taps->size, sizeof taps->size);
    kiln_hash_add(kind, taps->stride, sizeof taps->stride);
    kiln_hash_add(kind, taps->dilation, sizeof taps->dilation);
}

static kiln_hash hash_form(const kiln_step *step) {
    uint8_t fields[5 + 2 * (KILN_MAX_INPUTS + 1) + 2 * KILN_MAX_INSTRUCTIONS] = {
        step->primitive, step->input_count, step->output.rank, step->constant_inputs % (1U << step->operand_count)};
    size_t count = 4;
    fields[count++] = step->exact | (step->multiplication != KILN_MULTIPLY_F32) << 1;
    for (int i = 0; i <= step->input_count; i++) {
        fields[count++] = kiln_step_view(step, i)->type;
        fields[count++] = last_axis_class(kiln_step_view(step, i));
    }
    for (int i = 0; i < step->instruction_count; i++) {
        fields[count++] = step->instructions[i].op;
        fields[count++] = step->instructions[i].type;
    }
    return kiln_hash_bytes(fields, count);
}

/* Adds the primitive's fixed parameters to `kind`, and gives the two sizes that matter beside the amount of work. */
static void describe_primitive(const kiln_step *step, kiln_hash *kind, int64_t *sizes) {
    const kiln_view *in = step->inputs;
    switch (step->primitive) {
    case KILN_CONV:
        add_taps(kind, &step->conv.taps);
        kiln_hash_add(kind, in[1].shape, 5 * sizeof *in->shape);
        kiln_hash_add_int(kind, step->conv.groups);
        break;
    case KILN_WINDOW:
        add_taps(kind, &step->window.taps);
        kiln_hash_add_int(kind, step->window.reduction);
        kiln_hash_add_int(kind, in->shape[4]);
        break;
    case KILN_MATMUL:
        if (step->constant_inputs & 2) kiln_hash_add(kind, &in[1].shape[2], 2 * sizeof *in->shape);
        sizes[0] = in[1].shape[2];
        sizes[1] = in[1].shape[3];
        break;
    case KILN_CALL: /* those that are tuned are matmuls */
        sizes[0] = last_size(in);
        sizes[1] = last_size(&step->output);
        break;
    case KILN_ATTENTION:
        kiln_hash_add_int(kind, in[0].shape[3]);
        kiln_hash_add_int(kind, in[2].shape[3]);
        sizes[0] = in[0].shape[2];
        sizes[1] = in[1].shape[2];
        break;
    case KILN_REDUCE:
        kiln_hash_add_int(kind, step->reduction);
        sizes[0] = kiln_view_count(in) / kiln_view_count(&step->output);
        break;
    case KILN_NORMALIZE:
        kiln_hash_add_int(kind, step->normalize.kind);
        sizes[0] = last_size(in);
        break;
    case KILN_SCAN:
    case KILN_SORT:
        sizes[0] = last_size(in);
        sizes[1] = last_size(&step->output);
        break;
    default: sizes[0] = kiln_min(last_size(&step->output), 32); /* longer rows are all alike */
    }
}

kiln_signature kiln_signature_of(const kiln_step *step) {
    kiln_signature signature = {.kind = hash_form(step)};
    int64_t sizes[SIZES] = {1, 1, kiln_view_count(&step->output)};
    describe_primitive(step, &signature.kind, sizes);
    for (int i = 0; i < SIZES; i++)
        signature.size = signature.size << 8 | (63 - __builtin_clzll((uint64_t)kiln_max(sizes[i], 1)));
    return signature;
}

int kiln_size_distance(int64_t a, int64_t b) {
    int distance = 0;
    for (int shift = 0; shift < 8 * SIZES; shift += 8)
        distance = (int)kiln_max(distance, llabs((a >> shift & 0xFF) - (b >> shift & 0xFF)));
    return distance;
}

double kiln_step_work(const kiln_step *step) {
    enum { OPERATIONS_PER_ELEMENT = 16 };
    const double stored = (double)kiln_view_count(&step->output);
    double loaded = 0;
    for (int i = 0; i < step->input_count; i++)
        loaded += (double)kiln_min(kiln_view_count(&step->inputs[i]), kiln_step_reach(step, i));
    return (double)kiln_step_flops(step) + OPERATIONS_PER_ELEMENT * (stored + loaded);
}

kiln_label kiln_step_label(const kiln_step *step) {
    kiln_label label;
    const kiln_view *first = kiln_step_view(step, 0);
    const kiln_view *second = step->operand_count > 1 ? &step->inputs[1] : NULL;
    snprintf(label.text, sizeof label.text, "%.12s %.16s %s%s%s", kiln_primitive_name(step->primitive),
             kiln_type_name(first->type), kiln_shape_text(first->rank, first->shape).text, second ? ", " : "",
             second ? kiln_shape_text(second->rank, second->shape).text : "");
    return label;
}
