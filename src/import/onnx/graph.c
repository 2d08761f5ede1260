/* GraphProto and NodeProto: names become values. */
#include "import/onnx/onnx.h"

#include "base/math.h"

#include <string.h>

const char *kiln_onnx_domain(const char *domain) { return strcmp(domain, "ai.onnx") != 0 ? domain : ""; }

const int *kiln_onnx_local(const onnx_scope *scope, const char *name) {
    return kiln_table_find(&scope->values, kiln_hash_text(name));
}

kiln_status kiln_onnx_bind(onnx_importer *in, onnx_scope *scope, const char *name, int value) {
    KILN_TRY(in->edit.status);
    int *entry = kiln_arena_copy(&scope->arena, &value, 1, sizeof value);
    return entry && kiln_table_put(&scope->values, kiln_hash_text(name), entry) ? KILN_OK : kiln_out_of_memory(in->err);
}

static kiln_status resolve(const onnx_importer *in, const onnx_scope *scope, const char *name, int *value) {
    *value = KILN_NO_VALUE;
    if (!*name) return KILN_OK;
    const int *found = NULL;
    for (; scope && !found; scope = scope->outer) found = kiln_onnx_local(scope, name);
    if (!found) return kiln_fail(in->err, KILN_INVALID_FILE, "the value \"%s\" has no source", name);
    *value = *found;
    return KILN_OK;
}

kiln_status kiln_onnx_enter(onnx_importer *in) {
    if (in->depth++ <= KILN_MAX_NESTING) return KILN_OK;
    return kiln_fail(in->err, KILN_UNSUPPORTED, "subgraphs and functions are nested more than %d deep",
                     KILN_MAX_NESTING);
}

void kiln_onnx_leave(onnx_importer *in, onnx_scope *scope) {
    in->depth--;
    kiln_table_free(&scope->values);
    kiln_arena_free(&scope->arena);
}

/* ---- Nodes ---- */

/* The version that a list gives a domain, or 0. */
static int version_in(KilnOnnx__Opset *const *opsets, size_t count, const char *domain) {
    int64_t version = 0;
    for (size_t i = 0; i < count; i++)
        if (!strcmp(kiln_onnx_domain(opsets[i]->domain), domain)) version = kiln_max(version, opsets[i]->version);
    return (int)kiln_min(version, INT32_MAX);
}

static int opset_of(const onnx_importer *in, const onnx_scope *scope, const char *domain) {
    int version = scope->call ? version_in(scope->call->function->opsets, scope->call->function->n_opsets, domain) : 0;
    if (!version) version = version_in(in->model->opsets, in->model->n_opsets, domain);
    return version ? version : 1;
}

static kiln_status resolve_all(const onnx_importer *in, onnx_scope *scope, char *const *names, size_t count,
                               int **out) {
    *out = count < INT32_MAX / 2 ? kiln_arena_allocate(&scope->arena, count, sizeof(int)) : NULL;
    if (!*out) return kiln_out_of_memory(in->err);
    for (size_t i = 0; i < count; i++) KILN_TRY(resolve(in, scope, names[i], &(*out)[i]));
    return KILN_OK;
}

static const char *name_of(const onnx_node *proto) {
    return *proto->name || !proto->n_outputs ? proto->name : proto->outputs[0];
}

/* Strings keep a node on the host, where a model would be read anew on each run. So a classifier gives only its label's
 * position, and a LabelEncoder names it. */
static void name_labels_apart(kiln_editor *e) {
    kiln_node *classifier = &e->graph->nodes.items[e->graph->nodes.count - 1];
    const kiln_attribute *found = kiln_node_attribute(classifier, "classlabels_strings");
    if (!found || found->kind != KILN_ATTRIBUTE_STRINGS || !found->count || !classifier->output_count) return;
    const kiln_attribute labels = {"classes_strings", found->kind, found->count, .strings = found->strings};
    int label = classifier->outputs[0], position = classifier->outputs[0] = kiln_edit_value(e, NULL);
    kiln_edit_int(e, "label_positions", 1);
    kiln_edit_node(e, &(kiln_node){classifier->name, "LabelEncoder", classifier->domain, .opset = 1, .input_count = 1,
                                   .inputs = &position, .output_count = 1, .outputs = &label});
    kiln_edit_attribute(e, labels);
}

static kiln_status import_node(onnx_importer *in, onnx_scope *scope, const onnx_node *proto) {
    if (!*proto->op) return kiln_fail(in->err, KILN_INVALID_FILE, "it has no operator");
    kiln_node node = {.name = name_of(proto),
                      .op = proto->op,
                      .domain = kiln_onnx_domain(proto->domain),
                      .input_count = (int)proto->n_inputs,
                      .output_count = (int)proto->n_outputs};
    node.opset = opset_of(in, scope, node.domain);
    if (scope->call) node.name = kiln_arena_format(&scope->arena, "%.200s/%s", scope->call->name, node.name);
    if (!node.name) return kiln_out_of_memory(in->err);
    KILN_TRY(resolve_all(in, scope, proto->inputs, proto->n_inputs, &node.inputs));
    KILN_TRY(resolve_all(in, scope, proto->outputs, proto->n_outputs, &node.outputs));

    const onnx_function *function = kiln_onnx_find_function(in, proto);
    if (function) return kiln_onnx_inline(in, scope, function, proto, &node);
    if (!*node.domain && !strcmp(node.op, "Constant"))
        return kiln_onnx_constant(in, scope, proto, node.output_count ? node.outputs[0] : KILN_NO_VALUE);
    kiln_edit_node(&in->edit, &node);
    KILN_TRY(in->edit.status);
    KILN_TRY(kiln_onnx_attributes(in, scope, proto));
    if (!strcmp(node.domain, "ai.onnx.ml") && strstr(node.op, "Classifier")) name_labels_apart(&in->edit);
    return in->edit.status;
}

kiln_status kiln_onnx_nodes(onnx_importer *in, onnx_scope *scope, const onnx_bytes *nodes, size_t count) {
    enum { NODE_OVERHEAD = 256 }; /* about what a node costs in memory, however short its message */
    onnx_node **protos = kiln_arena_allocate(&scope->arena, count, sizeof(onnx_node *));
    if (!protos) return kiln_out_of_memory(in->err);
    for (size_t i = 0; i < count; i++) { /* all outputs first, since the nodes may be in any order */
        if (scope->call)                 /* each node is looked up in both lists of opsets */
            KILN_TRY(kiln_onnx_spend(in, NODE_OVERHEAD + scope->call->function->n_opsets + in->model->n_opsets));
        KILN_TRY(ONNX_UNPACK(node, nodes[i], &scope->arena, &protos[i], in->err));
        for (size_t k = 0; k < protos[i]->n_outputs; k++) {
            const char *name = protos[i]->outputs[k];
            if (*name && !kiln_onnx_local(scope, name))
                KILN_TRY(kiln_onnx_bind(in, scope, name, kiln_edit_value(&in->edit, name)));
        }
    }
    for (size_t i = 0; i < count; i++) {
        const kiln_status status = import_node(in, scope, protos[i]);
        if (status)
            return kiln_error_wrap(in->err, status, "node \"%.60s\" (%.40s)", name_of(protos[i]), protos[i]->op);
    }
    return KILN_OK;
}

/* ---- Graphs ---- */

static kiln_status import_initializer(onnx_importer *in, onnx_scope *scope, onnx_bytes bytes, bool sparse) {
    const char *name;
    kiln_tensor *tensor;
    KILN_TRY((sparse ? kiln_onnx_sparse_tensor : kiln_onnx_tensor)(&in->storage, bytes, &scope->arena, &name, &tensor,
                                                                   in->err));
    return kiln_onnx_bind(in, scope, name, kiln_edit_constant(&in->edit, name, tensor));
}

static kiln_status read_port(onnx_importer *in, onnx_scope *scope, onnx_bytes bytes, const char *role, kiln_port *out) {
    KilnOnnx__ValueInfo *info;
    KILN_TRY(ONNX_UNPACK(value_info, bytes, &scope->arena, &info, in->err));
    if (!*info->name) return kiln_fail(in->err, KILN_INVALID_FILE, "an %s has no name", role);
    const kiln_status status = kiln_onnx_type(info->type, &scope->arena, out, in->err);
    out->name = info->name;
    return status ? kiln_error_wrap(in->err, status, "%s \"%s\"", role, info->name) : KILN_OK;
}

static kiln_status import_input(onnx_importer *in, onnx_scope *scope, onnx_bytes bytes) {
    kiln_port port;
    KILN_TRY(read_port(in, scope, bytes, "input", &port));
    const int *known = kiln_onnx_local(scope, port.name);
    kiln_network *network = in->edit.network;
    if (known && network->values.items[*known].constant) {
        if (in->edit.graph != &network->main) return KILN_OK;
        kiln_edit_declare(&in->edit, *known, &port);
        return KILN_APPEND(network->defaults, *known) ? in->edit.status : kiln_out_of_memory(in->err);
    }
    if (known) return kiln_fail(in->err, KILN_INVALID_FILE, "two inputs are named \"%s\"", port.name);
    const int value = kiln_edit_input(&in->edit, port.name, port.type, -1, NULL);
    kiln_edit_declare(&in->edit, value, &port);
    return kiln_onnx_bind(in, scope, port.name, value);
}

static kiln_status import_output(onnx_importer *in, onnx_scope *scope, onnx_bytes bytes, size_t first_computed) {
    kiln_port port;
    int value;
    KILN_TRY(read_port(in, scope, bytes, "output", &port));
    KILN_TRY(resolve(in, scope, port.name, &value));
    if (value == KILN_NO_VALUE) return kiln_fail(in->err, KILN_INVALID_FILE, "output \"%s\" is left out", port.name);
    /* An input or an outer value that is passed on keeps its own declaration. */
    const kiln_port *declared = &in->edit.network->values.items[value].port;
    if ((size_t)value >= first_computed || (!declared->type && declared->rank < 0))
        kiln_edit_declare(&in->edit, value, &port);
    kiln_edit_output(&in->edit, value);
    return in->edit.status;
}

static kiln_status fill_graph(onnx_importer *in, onnx_scope *scope, onnx_bytes bytes) {
    KilnOnnx__Graph *graph;
    KILN_TRY(ONNX_UNPACK(graph, bytes, &scope->arena, &graph, in->err));
    for (size_t i = 0; i < graph->n_initializers; i++)
        KILN_TRY(import_initializer(in, scope, graph->initializers[i], false));
    for (size_t i = 0; i < graph->n_sparse_initializers; i++)
        KILN_TRY(import_initializer(in, scope, graph->sparse_initializers[i], true));
    for (size_t i = 0; i < graph->n_inputs; i++) KILN_TRY(import_input(in, scope, graph->inputs[i]));
    const size_t first_computed = in->edit.network->values.count;
    KILN_TRY(kiln_onnx_nodes(in, scope, graph->nodes, graph->n_nodes));
    for (size_t i = 0; i < graph->n_outputs; i++) KILN_TRY(import_output(in, scope, graph->outputs[i], first_computed));
    return KILN_OK;
}

kiln_status kiln_onnx_graph(onnx_importer *in, const onnx_scope *outer, const onnx_call *call, onnx_bytes bytes) {
    onnx_scope scope = {.outer = outer, .call = call};
    kiln_status status = kiln_onnx_enter(in);
    if (!status) status = fill_graph(in, &scope, bytes);
    kiln_onnx_leave(in, &scope);
    return status;
}
