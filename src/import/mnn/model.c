/* From operators and numbered tensors to nodes and values. */
#include "import/mnn/mnn.h"

#include <string.h>

static const mnn_tensor no_tensor = {KILN_NO_VALUE, MNN_UNKNOWN_RANK, KILN_F32, .tested = KILN_NO_VALUE,
                                     .slope = KILN_NO_VALUE};

struct mnn_slot *mnn_slot_at(mnn_importer *m, const mnn_graph *graph, double index) {
    if (index < 0 || index >= (double)graph->tensor_count) mnn_damaged(m, "there is no tensor %.0f", index);
    return m->e.status ? NULL : &graph->slots[(size_t)index];
}

static kiln_hash key_of(const void *owner, const char *name) {
    kiln_hash key = {(uintptr_t)owner};
    kiln_hash_add_text(&key, name);
    return key;
}

static void *find_name(const mnn_importer *m, const void *owner, const char *name) {
    return m->e.status ? NULL : kiln_table_find(&m->names, key_of(owner, name));
}

/* The first item of a name keeps it. */
static void list_name(mnn_importer *m, const void *owner, const char *name, void *item) {
    if (!m->e.status && !find_name(m, owner, name) && !kiln_table_put(&m->names, key_of(owner, name), item))
        kiln_edit_fail(&m->e, KILN_OUT_OF_MEMORY, "out of memory");
}

struct mnn_slot *mnn_slot_called(mnn_importer *m, const mnn_graph *graph, const char *name) {
    return find_name(m, graph->slots, name);
}

mnn_table mnn_subgraph_called(const mnn_importer *m, const char *name) {
    const uint8_t *table = find_name(m, NULL, name);
    return table ? (mnn_table)(table - m->file.data) : 0;
}

mnn_tensor mnn_read_slot(mnn_importer *m, struct mnn_slot *slot) {
    if (!slot || !slot->is_set) {
        mnn_damaged(m, "a tensor is used that no earlier operator gives");
        return no_tensor;
    }
    slot->is_spare = false;
    return slot->tensor;
}

/* NULL if it has none. */
static const char *name_of(mnn_importer *m, const mnn_graph *graph, const struct mnn_slot *slot) {
    const size_t index = (size_t)(slot - graph->slots);
    const char *name = index < graph->names.count ? mnn_string_at(m, graph->names, index) : "";
    return *name ? name : NULL;
}

void mnn_open_graph(mnn_importer *m, mnn_graph *graph, size_t tensor_count) {
    enum { INDEX = 1, QUANTISATION = 4 };
    enum { SCALE, ZERO, LOW, HIGH };
    if (tensor_count > m->file.size) mnn_damaged(m, "the file is too small for its %zu tensors", tensor_count);
    graph->tensor_count = tensor_count;
    graph->slots = mnn_allocate(m, tensor_count + 1, sizeof *graph->slots);
    for (size_t i = 0; i < graph->names.count && !m->e.status; i++)
        list_name(m, graph->slots, mnn_string_at(m, graph->names, i), &graph->slots[i]);
    for (size_t i = 0; i < graph->descriptions.count && !m->e.status; i++) {
        const mnn_table description = mnn_table_at(m, graph->descriptions, i);
        const mnn_table q = mnn_child(m, description, QUANTISATION);
        struct mnn_slot *slot = q ? mnn_slot_at(m, graph, mnn_int(m, description, INDEX, 0)) : NULL;
        if (slot)
            slot->declared = (mnn_scale){mnn_float(m, q, SCALE, 0), mnn_float(m, q, ZERO, 0),
                                         mnn_float(m, q, LOW, INT8_MIN), mnn_float(m, q, HIGH, INT8_MAX)};
    }
}

static void import_input(mnn_importer *m, const mnn_graph *graph, struct mnn_slot *slot) {
    enum { SHAPE, TYPE, LAYOUT };
    if (!slot || slot->is_set) return;
    if (m->depth) mnn_damaged(m, "nothing feeds this input of a subgraph");
    mnn_list shape = mnn_op_list(m, SHAPE);
    for (size_t i = 0; i < shape.count; i++) shape.at[i] = kiln_max(shape.at[i], -1);
    mnn_tensor x = no_tensor;
    x.rank = shape.count ? (int)shape.count : MNN_UNKNOWN_RANK; /* a scalar looks the same */
    x.type = mnn_type(m, mnn_op_int(m, TYPE, 1));
    x.layout = mnn_layout_in(m, m->op.parameters, LAYOUT, MNN_NC4HW4);
    x.quantised = slot->declared;
    x.value = kiln_edit_input(&m->e, name_of(m, graph, slot), x.type, x.rank, shape.at);
    *slot = (struct mnn_slot){x, slot->declared, .is_set = true};
}

static bool runs_in_int8(mnn_importer *m) {
    bool all = m->op.type->flags & MNN_ROUNDS && m->op.outputs[0].quantised.scale;
    for (int i = 0; i < m->op.input_count; i++)
        all &= m->op.inputs[i].quantised.scale && m->op.inputs[i].type == KILN_F32;
    return all && (strncmp(m->op.type->name, "Conv", 4) != 0 || mnn_has_integer_weights(m));
}

static void import_known(mnn_importer *m, const mnn_graph *graph) {
    const int flags = m->op.type->flags;
    if (m->op.input_count < m->op.type->least_inputs) mnn_damaged(m, "it has too few inputs");
    mnn_repair_before(m, graph);
    if (m->e.status) return;
    const bool rounds = runs_in_int8(m), transposes = flags & MNN_CHANNELS_FIRST && m->op.inputs[0].layout == MNN_NHWC;
    for (int i = 0; rounds && i < m->op.input_count; i++) mnn_round_to_scale(m, &m->op.inputs[i]);
    if (transposes) m->op.inputs[0] = mnn_in_layout(m, m->op.inputs[0], MNN_NCHW);
    for (mnn_tensor *y = m->op.outputs; y < m->op.outputs + m->op.output_count; y++) {
        y->rank = m->op.inputs[0].rank;
        y->type = m->op.inputs[0].type;
        y->layout = m->op.inputs[0].layout;
        if (flags & MNN_KEEPS_SCALE && !y->quantised.scale) y->quantised = m->op.inputs[0].quantised;
    }
    m->op.type->import(m);
    mnn_repair_after(m, graph);
    if (rounds) mnn_round_to_scale(m, m->op.outputs);
    if (transposes) m->op.outputs[0] = mnn_in_layout(m, m->op.outputs[0], MNN_NHWC);
    for (mnn_tensor *y = m->op.outputs; y < m->op.outputs + m->op.output_count; y++) {
        if (y->value == KILN_NO_VALUE) mnn_refuse(m, "with further outputs");
        if (y->rank > KILN_MAX_RANK) mnn_refuse(m, "with too many axes");
    }
}

/* A node in a domain of its own, so that the model's check lists all of them at once. */
static void import_unknown(mnn_importer *m, const char *type, const int *inputs) {
    enum { EXTRA_TYPE };
    if (m->op.refusal) m->e.status = KILN_OK;
    const char *detail = m->op.refusal           ? m->op.refusal
                         : strcmp(type, "Extra") ? ""
                                                 : mnn_string(m, m->op.parameters, EXTRA_TYPE);
    const char *op = kiln_arena_format(&m->scratch, "%s%s%s", type, *detail ? " " : "", detail);
    if (!op) kiln_edit_fail(&m->e, KILN_OUT_OF_MEMORY, "out of memory");
    for (int i = 0; i < m->op.output_count; i++) m->op.outputs[i] = no_tensor;
    mnn_node(m, "mnn", op, m->op.input_count, inputs);
}

static void import_op(mnn_importer *m, const mnn_graph *graph, const char *type) {
    const mnn_vector inputs = mnn_vector_of(m, m->op.table, MNN_OP_INPUTS, KILN_I32);
    const mnn_vector outputs = mnn_vector_of(m, m->op.table, MNN_OP_OUTPUTS, KILN_I32);
    if (!strcmp(type, "Input")) {
        import_input(m, graph, mnn_slot_at(m, graph, mnn_number_at(m, outputs, 0)));
        return;
    }
    /* Subgraphs can be used many times over, and tables shared. */
    if ((m->op_count += 1 + inputs.count + outputs.count) > m->file.size)
        mnn_damaged(m, "the model expands to more operators than its file could hold");
    m->op.inputs = mnn_allocate(m, inputs.count + 1, sizeof *m->op.inputs);
    m->op.outputs = mnn_allocate(m, outputs.count + 1, sizeof *m->op.outputs);
    if (m->e.status || !outputs.count) return;
    m->op.input_count = (int)inputs.count;
    m->op.output_count = (int)outputs.count;
    m->op.inputs[0] = no_tensor;
    for (size_t i = 0; i < inputs.count; i++)
        m->op.inputs[i] = mnn_read_slot(m, mnn_slot_at(m, graph, mnn_number_at(m, inputs, i)));
    for (size_t i = 0; i < outputs.count; i++) {
        const struct mnn_slot *slot = mnn_slot_at(m, graph, mnn_number_at(m, outputs, i));
        m->op.outputs[i] = no_tensor;
        if (slot) m->op.outputs[i].quantised = slot->declared;
    }
    const int *values = mnn_input_values(m);
    if ((m->op.type = mnn_op_type_called(type))) import_known(m, graph);
    if (!m->op.type || m->op.refusal) import_unknown(m, type, values);
    for (size_t i = 0; i < outputs.count; i++) {
        struct mnn_slot *slot = mnn_slot_at(m, graph, mnn_number_at(m, outputs, i));
        if (slot) *slot = (struct mnn_slot){m->op.outputs[i], slot->declared, true, inputs.count > 0};
    }
}

void mnn_import_graph(mnn_importer *m, const mnn_graph *graph) {
    const struct mnn_op outer = m->op;
    for (size_t i = 0; i < graph->ops.count && !m->e.status; i++) {
        const mnn_table table = mnn_table_at(m, graph->ops, i);
        const char *name = mnn_string(m, table, MNN_OP_NAME), *type = mnn_op_name(m, mnn_int(m, table, MNN_OP_TYPE, 0));
        m->op = (struct mnn_op){.table = table, .parameters = mnn_child(m, table, MNN_OP_PARAMETERS)};
        if (m->e.status) break;
        const size_t first_node = m->e.graph->nodes.count;
        import_op(m, graph, type);
        kiln_edit_name_nodes(&m->e, first_node, *name ? name : type);
        if (m->e.status) kiln_error_prefix(m->e.err, "operator \"%s\" (%s)", name, type);
    }
    m->op = outer;
}

static void add_output(mnn_importer *m, const mnn_graph *graph, struct mnn_slot *slot) {
    const int value = mnn_read_slot(m, slot).value;
    if (!m->e.status) kiln_edit_output(&m->e, kiln_edit_op(&m->e, name_of(m, graph, slot), "Identity", 1, &value));
}

static void list_subgraphs(mnn_importer *m, mnn_vector subgraphs) {
    enum { NAME };
    for (size_t i = 0; i < subgraphs.count && !m->e.status; i++) {
        const mnn_table table = mnn_table_at(m, subgraphs, i);
        list_name(m, NULL, mnn_string(m, table, NAME), (void *)(m->file.data + table));
    }
}

static void import_net(mnn_importer *m) {
    enum { DESCRIPTIONS = 1, OPS = 3, OUTPUTS, SOURCE = 6, NAMES, TENSOR_COUNT, SUBGRAPHS = 10 };
    const mnn_table net = mnn_root(m);
    mnn_graph graph = {mnn_vector_of(m, net, OPS, KILN_U32), mnn_vector_of(m, net, NAMES, KILN_U32),
                       mnn_vector_of(m, net, DESCRIPTIONS, KILN_U32)};
    const mnn_vector outputs = mnn_vector_of(m, net, OUTPUTS, KILN_U32);
    m->source = mnn_byte(m, net, SOURCE, 0);
    list_subgraphs(m, mnn_vector_of(m, net, SUBGRAPHS, KILN_U32));
    if (!graph.ops.count) mnn_damaged(m, "the file is damaged, or is no MNN model: it has no operators");
    mnn_open_graph(m, &graph, (size_t)kiln_max((int64_t)graph.names.count, mnn_int(m, net, TENSOR_COUNT, 0)));
    mnn_import_graph(m, &graph);
    for (size_t i = 0; i < outputs.count && !m->e.status; i++) {
        const char *name = mnn_string_at(m, outputs, i);
        struct mnn_slot *slot = mnn_slot_called(m, &graph, name);
        if (!slot || !slot->is_set) mnn_damaged(m, "no operator gives the output \"%s\"", name);
        add_output(m, &graph, slot);
    }
    /* Older files do not list their outputs. */
    for (size_t i = 0; !outputs.count && i < graph.tensor_count && !m->e.status; i++)
        if (graph.slots[i].is_spare) add_output(m, &graph, &graph.slots[i]);
    if (!m->e.graph->outputs.count) mnn_damaged(m, "the model has no outputs");
    kiln_mapping_release(m->weights_mapping);
    kiln_table_free(&m->names);
    kiln_arena_free(&m->scratch);
}

kiln_status kiln_import_mnn(const uint8_t *bytes, size_t size, const kiln_external_file *files, size_t file_count,
                            kiln_mapping *holder, kiln_network *network, kiln_error *err) {
    mnn_importer m = {kiln_edit(network, MNN_OPSET, err), .file = {bytes, size}, .mapping = holder};
    if (file_count == 1 && files->bytes) m.weights = (kiln_mapped_file){files->bytes, files->size};
    import_net(&m);
    return m.e.status;
}

kiln_status kiln_import_mnn_file(const char *path, kiln_mapping *model, kiln_network *network, kiln_error *err) {
    mnn_importer m = {kiln_edit(network, MNN_OPSET, err), .file = model->file, .mapping = model};
    if (!(m.weights_path = kiln_arena_format(&m.scratch, "%s.weight", path))) return kiln_out_of_memory(err);
    import_net(&m);
    return m.e.status;
}
