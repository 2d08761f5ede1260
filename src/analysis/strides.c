/* Follows a picture through the operator graph, with no shapes: each value has a pitch, the input pixels that one of
 * its positions stands for. That tells which sizes are worth lowering the model at. */
#include "analysis/picture.h"
#include "base/math.h"

#include <math.h>
#include <stdlib.h>

enum { LONGEST_PERIOD = 2048, WIDEST_EXTENT = 4096 };

static bool is_op(const kiln_node *node, const char *op) { return !strcmp(node->op, op); }

static double largest_of(const kiln_node *node, const char *name) {
    const kiln_attribute *a = kiln_node_attribute(node, name);
    int64_t largest = 1;
    for (size_t i = 0; a && a->kind == KILN_ATTRIBUTE_INTS && i < a->count; i++)
        largest = kiln_max(largest, a->ints[i]);
    return (double)largest;
}

static const kiln_tensor *constant_input(const kiln_network *network, const kiln_node *node, int index) {
    if (index >= node->input_count || node->inputs[index] == KILN_NO_VALUE) return NULL;
    return network->values.items[node->inputs[index]].constant;
}

static double kernel_extent(const kiln_network *network, const kiln_node *node) {
    const kiln_tensor *weights = is_op(node, "Conv") ? constant_input(network, node, 1) : NULL;
    double taps = largest_of(node, "kernel_shape");
    for (int i = 2; weights && i < weights->rank; i++) taps = fmax(taps, (double)weights->shape[i]);
    return (taps - 1) * largest_of(node, "dilations");
}

/* A resize to a computed size is taken to go back to the input's. */
static double pitch_after_resize(const kiln_network *network, const kiln_node *node, double pitch) {
    const kiln_tensor *scales = constant_input(network, node, node->input_count > 2 ? 2 : 1);
    if (!scales || scales->count < 2 || !kiln_type_is_float(scales->type)) return 1;
    return pitch / kiln_load_double(scales->data, scales->type, scales->count - 2);
}

static double pitch_after(const kiln_network *network, const kiln_node *node, double pitch) {
    if (is_op(node, "Shape") || is_op(node, "Size")) return 0;
    if (is_op(node, "Resize") || is_op(node, "Upsample")) return pitch_after_resize(network, node, pitch);
    const double factor = largest_of(node, "strides") * largest_of(node, "blocksize");
    return is_op(node, "ConvTranspose") || is_op(node, "DepthToSpace") ? pitch / factor : pitch * factor;
}

/* Where branches of several pitches meet, the finest one decides. 0 if no input comes from the picture. */
static double finest_input(const kiln_node *node, const double *pitches) {
    double finest = 0;
    for (int i = 0; i < node->input_count; i++) {
        const double pitch = node->inputs[i] == KILN_NO_VALUE ? 0 : pitches[node->inputs[i]];
        if (pitch > 0 && (!finest || pitch < finest)) finest = pitch;
    }
    return finest;
}

static void include_pitch(kiln_picture_strides *strides, double pitch) {
    if (!(pitch >= 1 && pitch <= LONGEST_PERIOD)) return;
    const int64_t period = kiln_picture_common_multiple(strides->period, llround(pitch));
    if (period <= LONGEST_PERIOD) strides->period = period;
}

kiln_status kiln_picture_find_strides(const kiln_model *model, kiln_picture_strides *out, kiln_error *err) {
    const kiln_network *network = &model->network;
    double *pitches = calloc(network->values.count, sizeof *pitches);
    if (!pitches) return kiln_out_of_memory(err);
    *out = (kiln_picture_strides){.period = 1};
    pitches[network->main.inputs.items[0]] = 1;
    for (size_t i = 0; i < network->main.nodes.count; i++) {
        const kiln_node *node = &network->main.nodes.items[i];
        const double before = finest_input(node, pitches);
        if (!before) continue;
        const double after = pitch_after(network, node, before);
        for (int o = 0; o < node->output_count; o++)
            if (node->outputs[o] != KILN_NO_VALUE) pitches[node->outputs[o]] = after;
        include_pitch(out, after);
        out->extent = kiln_max(out->extent, (int64_t)fmin(WIDEST_EXTENT, before * kernel_extent(network, node)));
        out->has_attention |= is_op(node, "Softmax") || strstr(node->op, "Attention");
    }
    free(pitches);
    return KILN_OK;
}
