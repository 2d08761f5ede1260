/* Branches and loops, whose subgraphs the model lists by name. */
#include "import/mnn/mnn.h"

typedef struct subgraph {
    mnn_graph graph;
    mnn_vector inputs, outputs;
} subgraph;

static subgraph open_subgraph(mnn_importer *m, const char *name) {
    enum { INPUTS = 1, OUTPUTS, NAMES, OPS, DESCRIPTIONS };
    const mnn_table found = mnn_subgraph_called(m, name);
    if (!found) mnn_damaged(m, "there is no subgraph \"%s\"", name);
    if (m->depth >= KILN_MAX_NESTING) mnn_damaged(m, "subgraphs are nested over %d deep", KILN_MAX_NESTING);
    subgraph s = {{mnn_vector_of(m, found, OPS, KILN_U32), mnn_vector_of(m, found, NAMES, KILN_U32),
                   mnn_vector_of(m, found, DESCRIPTIONS, KILN_U32)},
                  mnn_vector_of(m, found, INPUTS, KILN_I32),
                  mnn_vector_of(m, found, OUTPUTS, KILN_I32)};
    m->op_count += s.graph.names.count;
    mnn_open_graph(m, &s.graph, s.graph.names.count);
    return s;
}

static void feed(struct mnn_slot *slot, mnn_tensor tensor) {
    if (slot) *slot = (struct mnn_slot){tensor, slot->declared, .is_set = true};
}

/* Points the editor at a new subgraph of the latest node, and yields the graph to go back to. */
static kiln_graph *enter(mnn_importer *m, const char *attribute) {
    kiln_graph *outer = m->e.graph, *inner = kiln_edit_subgraph(&m->e, attribute);
    if (inner) m->e.graph = inner;
    m->depth++;
    return outer;
}

static void leave(mnn_importer *m, kiln_graph *outer) {
    m->e.graph = outer;
    m->depth--;
}

static mnn_tensor output_at(mnn_importer *m, const subgraph *s, size_t index) {
    return mnn_read_slot(m, mnn_slot_at(m, &s->graph, mnn_number_at(m, s->outputs, index)));
}

static void give(mnn_importer *m, mnn_tensor result, mnn_tensor *output) {
    kiln_edit_output(&m->e, MNN_OP(m, "Identity", result.value));
    output->type = result.type;
    output->layout = result.layout;
    output->rank = MNN_UNKNOWN_RANK;
}

static int is_positive(mnn_importer *m, mnn_tensor x) {
    return MNN_OP(m, "Greater", x.value, mnn_number(m, 0, x.type));
}
static mnn_vector names_at(mnn_importer *m, mnn_vector lists, size_t index) {
    return mnn_vector_of(m, mnn_table_at(m, lists, index), 0, KILN_U32);
}

/* Each input lists its names in the branches. So may each output; otherwise they go by position. */
static void import_branch(mnn_importer *m, int which, const char *attribute) {
    enum { INPUT_NAMES = 2, OUTPUT_NAMES };
    const subgraph s = open_subgraph(m, mnn_string(m, m->op.parameters, which));
    const mnn_vector inputs = mnn_vector_of(m, m->op.parameters, INPUT_NAMES, KILN_U32);
    const mnn_vector outputs = mnn_vector_of(m, m->op.parameters, OUTPUT_NAMES, KILN_U32);
    for (size_t i = 0; i < inputs.count && i < (size_t)m->op.input_count; i++) {
        const mnn_vector names = names_at(m, inputs, i);
        for (size_t j = 0; j < names.count; j++)
            feed(mnn_slot_called(m, &s.graph, mnn_string_at(m, names, j)), m->op.inputs[i]);
    }
    kiln_graph *outer = enter(m, attribute);
    mnn_import_graph(m, &s.graph);
    for (size_t i = 0; i < (size_t)m->op.output_count; i++) {
        const char *name = outputs.count ? mnn_string_at(m, names_at(m, outputs, i), (size_t)which) : NULL;
        give(m, name ? mnn_read_slot(m, mnn_slot_called(m, &s.graph, name)) : output_at(m, &s, i), &m->op.outputs[i]);
    }
    leave(m, outer);
}

static void import_if(mnn_importer *m) {
    enum { THEN, ELSE };
    mnn_node(m, NULL, "If", 1, (int[]){is_positive(m, m->op.inputs[0])});
    import_branch(m, THEN, "then_branch");
    import_branch(m, ELSE, "else_branch");
}

/* ONNX's Loop, but for its types: the inputs are a limit, a condition and the carried values. */
static void import_loop(mnn_importer *m) {
    enum { CONDITION, BODY };
    enum { KIND_WHILE = 85, LEADING = 2 };
    if (mnn_byte(m, m->op.table, MNN_OP_KIND, 0) != KIND_WHILE) mnn_refuse(m, "over regions");
    if (*mnn_string(m, m->op.parameters, CONDITION)) mnn_refuse(m, "with a subgraph for its condition");
    if (m->op.input_count < LEADING) mnn_damaged(m, "it has too few inputs");
    const subgraph s = open_subgraph(m, mnn_string(m, m->op.parameters, BODY));
    int *inputs = mnn_input_values(m);
    if (m->e.status) return;
    inputs[0] = kiln_edit_cast(&m->e, mnn_input(m, 0), KILN_I64);
    inputs[1] = is_positive(m, m->op.inputs[1]);
    mnn_node(m, NULL, "Loop", m->op.input_count, inputs);
    kiln_graph *outer = enter(m, "body");
    for (int i = 0; i < m->op.input_count; i++) {
        mnn_tensor x = m->op.inputs[i];
        x.value = kiln_edit_input(&m->e, NULL,
                                  i >= LEADING ? x.type
                                  : i          ? KILN_BOOL
                                               : KILN_I64,
                                  MNN_UNKNOWN_RANK, NULL);
        x.rank = MNN_UNKNOWN_RANK;
        if (i < LEADING) x.value = kiln_edit_cast(&m->e, x.value, x.type = KILN_I32);
        feed(mnn_slot_at(m, &s.graph, mnn_number_at(m, s.inputs, (size_t)i)), x);
    }
    mnn_import_graph(m, &s.graph);
    kiln_edit_output(&m->e, is_positive(m, output_at(m, &s, 0)));
    for (int i = 0; i < m->op.output_count; i++) give(m, output_at(m, &s, (size_t)i + 1), &m->op.outputs[i]);
    leave(m, outer);
}

const mnn_op_type mnn_control_ops[] = {
    {"If", 1, import_if},
    {"While", 0, import_loop},
    {0},
};
