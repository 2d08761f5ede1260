/* MNN's converter (3.6) changes the meaning of a few operators, and MNN then computes something other than the model
 * that was converted. Where the file still shows what was meant, kiln computes that. Where it shows only that something
 * was lost, by the names that TensorFlow gives its nodes, kiln refuses the operator. */
#include "import/mnn/mnn.h"

/* A 3-D transposed convolution called NAME becomes a 2-D one for each depth of its kernel, called NAME__0 and so on,
 * whose results are overlapped by NAME_col2imoutput. The bias is on the last, where it reaches only some depths. Yields
 * the name of that overlap, or NULL. */
static const char *overlap_name(mnn_importer *m, const mnn_graph *graph, const char *name) {
    size_t length = strlen(name);
    while (length && name[length - 1] >= '0' && name[length - 1] <= '9') length--;
    if (length < 2 || !name[length] || memcmp(name + length - 2, "__", 2) != 0) return NULL;
    const char *overlap = kiln_arena_format(&m->scratch, "%.*s_col2imoutput", (int)length - 2, name);
    if (!overlap) kiln_edit_fail(&m->e, KILN_OUT_OF_MEMORY, "out of memory");
    return overlap && mnn_slot_called(m, graph, overlap) ? overlap : NULL;
}

static bool is_all_zeros(mnn_importer *m, int value) {
    const kiln_tensor *constant = mnn_constant_of(m, value);
    for (size_t i = 0; constant && i < constant->count; i++)
        if (kiln_load_double(constant->data, constant->type, (int64_t)i)) return false;
    return true;
}

void mnn_repair_before(mnn_importer *m, const mnn_graph *graph) {
    const char *type = m->op.type->name, *name = mnn_string(m, m->op.table, MNN_OP_NAME);
    if (m->source == MNN_FROM_TFLITE && !strcmp(type, "Padding") && !m->op.parameters && strstr(name, "MirrorPad"))
        mnn_refuse(m, "as a mirror, whose mode the converter has lost");
    if (strncmp(type, "Deconvolution", strlen("Deconvolution")) != 0) return;
    if (m->source == MNN_FROM_TFLITE && strstr(name, "BiasAdd") && is_all_zeros(m, mnn_convolution_bias(m)))
        mnn_refuse(m, "with a bias that the converter has lost");
    const char *overlap = m->source == MNN_FROM_ONNX && m->op.input_count == 1 ? overlap_name(m, graph, name) : NULL;
    if (!overlap) return;
    const int bias = mnn_convolution_bias(m);
    if (is_all_zeros(m, bias)) return;
    mnn_slot_called(m, graph, overlap)->moved_bias = mnn_constant_of(m, bias);
    m->op.omits_bias = true;
}

void mnn_repair_after(mnn_importer *m, const mnn_graph *graph) {
    if (strcmp(m->op.type->name, "Col2Im") != 0) return;
    const struct mnn_slot *slot = mnn_slot_called(m, graph, mnn_string(m, m->op.table, MNN_OP_NAME));
    const kiln_tensor *bias = slot ? slot->moved_bias : NULL;
    if (!bias) return;
    const int column = kiln_edit_array(&m->e, NULL, bias->type, 3, (int64_t[]){(int64_t)bias->count, 1, 1}, bias->data);
    m->op.outputs[0].value = MNN_OP(m, "Add", m->op.outputs[0].value, column);
}
