/* Loading models and describing them. */
#include "model/model.h"

#include "import/import.h"
#include "ops/op.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int compare_operators(const void *a, const void *b) {
    const kiln_operator_use *x = a, *y = b;
    const int by_domain = strcmp(x->domain, y->domain), by_name = strcmp(x->name, y->name);
    return by_domain ? by_domain : by_name ? by_name : (x->opset > y->opset) - (x->opset < y->opset);
}

/* `known` leads from an operator to its use, which is in `arena`. */
static bool count_operators(kiln_arena *arena, const kiln_graph *graph, kiln_table *known) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kiln_node *node = &graph->nodes.items[i];
        kiln_hash key = kiln_hash_text(node->op);
        key.high += (uint64_t)node->opset;
        kiln_hash_add_text(&key, node->domain);
        kiln_operator_use *use = kiln_table_find(known, key);
        if (!use) {
            const kiln_operator_use first = {node->domain, node->op, node->opset, 0, node->name, node->row != NULL};
            if (!(use = kiln_arena_copy(arena, &first, 1, sizeof first)) || !kiln_table_put(known, key, use))
                return false;
        }
        use->count++;
        for (int a = 0; a < node->attribute_count; a++)
            if (node->attributes[a].kind == KILN_ATTRIBUTE_GRAPH &&
                !count_operators(arena, node->attributes[a].graph, known))
                return false;
    }
    return true;
}

static bool list_operators(kiln_model *model) {
    kiln_table known = {0};
    bool listed = count_operators(&model->network.arena, &model->network.main, &known);
    for (size_t i = 0; i < known.capacity && listed; i++)
        if (known.slots[i].value) listed = KILN_APPEND(model->operators, *(kiln_operator_use *)known.slots[i].value);
    kiln_table_free(&known);
    if (model->operators.count)
        qsort(model->operators.items, model->operators.count, sizeof(kiln_operator_use), compare_operators);
    return listed;
}

static void note_reads(kiln_model *model, const kiln_node *node, size_t until) {
    for (int i = 0; i < node->input_count + node->capture_count; i++) {
        const int value = i < node->input_count ? node->inputs[i] : node->captures[i - node->input_count];
        if (value != KILN_NO_VALUE && model->read_until[value] < until) model->read_until[value] = until;
    }
}

/* Drops the nodes that no output depends on, and finds how long each value is needed. */
static void keep_needed_nodes(kiln_model *model) {
    kiln_graph *graph = &model->network.main;
    const size_t count = graph->nodes.count;
    for (size_t i = 0; i < graph->outputs.count; i++) model->read_until[graph->outputs.items[i]] = SIZE_MAX;
    size_t first = count;
    for (size_t i = count; i--;) {
        const kiln_node node = graph->nodes.items[i];
        bool needed = false;
        for (int o = 0; o < node.output_count; o++)
            needed |= node.outputs[o] != KILN_NO_VALUE && model->read_until[node.outputs[o]];
        if (!needed) continue;
        note_reads(model, &node, 1);
        graph->nodes.items[--first] = node;
    }
    graph->nodes.count = count - first;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        graph->nodes.items[i] = graph->nodes.items[first + i];
        note_reads(model, &graph->nodes.items[i], i + 1);
    }
}

static kiln_status describe(kiln_model *model, kiln_error *err) {
    kiln_network *network = &model->network;
    const kiln_graph *graph = &network->main;
    kiln_ops_resolve(network);
    model->read_until = kiln_arena_allocate(&network->arena, network->values.count, sizeof *model->read_until);
    model->outputs = kiln_arena_allocate(&network->arena, graph->outputs.count, sizeof *model->outputs);
    if (!model->read_until || !model->outputs) return kiln_out_of_memory(err);
    keep_needed_nodes(model);
    for (size_t i = 0; i < graph->outputs.count; i++) model->outputs[i] = *kiln_port_of(model, graph->outputs.items[i]);
    return list_operators(model) ? KILN_OK : kiln_out_of_memory(err);
}

static kiln_status list_files(kiln_model *model, kiln_error *err) {
    kiln_table seen = {0};
    bool listed = true;
    for (size_t i = 0; i < model->network.tensors.count && listed; i++) {
        const kiln_mapped_file *file = model->network.tensors.items[i]->file;
        const kiln_hash key = kiln_hash_number((uintptr_t)file / sizeof *file);
        if (file && !kiln_table_find(&seen, key))
            listed = kiln_table_put(&seen, key, model) && KILN_APPEND(model->files, file);
    }
    kiln_table_free(&seen);
    return listed ? KILN_OK : kiln_out_of_memory(err);
}

kiln_status kiln_model_check_files(const kiln_model *model, kiln_error *err) {
    while (model->parent) model = model->parent;
    for (size_t i = 0; i < model->files.count; i++) KILN_TRY(kiln_file_check_unchanged(model->files.items[i], err));
    return KILN_OK;
}

static kiln_status create(kiln_model **out, kiln_error *err) {
    if (!out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the model");
    if (!(*out = calloc(1, sizeof **out))) return kiln_out_of_memory(err);
    atomic_init(&(*out)->references, 1);
    return KILN_OK;
}

/* Completes a model whose network was filled in with the result `status`, or releases it. */
static kiln_status complete(kiln_model **model, kiln_status status, bool must_run, kiln_error *err) {
    if (!status && !(*model)->parent) status = kiln_network_finish(&(*model)->network, err);
    if (!status) status = list_files(*model, err);
    if (!status) status = describe(*model, err);
    if (!status && must_run) status = kiln_model_check_operators(*model, err);
    if (status) {
        kiln_model_release(*model);
        *model = NULL;
    }
    return status;
}

static kiln_status load(const char *path, bool must_run, kiln_model **out, kiln_error *err) {
    KILN_TRY(create(out, err));
    if (!path) return complete(out, kiln_fail(err, KILN_INVALID_ARGUMENT, "the path is NULL"), must_run, err);
    const kiln_status status = complete(out, kiln_import_file(path, &(*out)->network, err), must_run, err);
    return status ? kiln_error_wrap(err, status, "loading \"%s\"", path) : KILN_OK;
}

kiln_status kiln_model_load(const char *path, kiln_model **out, kiln_error *err) { return load(path, true, out, err); }

kiln_status kiln_model_inspect(const char *path, kiln_model **out, kiln_error *err) {
    return load(path, false, out, err);
}

static kiln_status load_bytes(const void *bytes, size_t size, const kiln_external_file *files, size_t file_count,
                              kiln_mapping *holder, kiln_model *model, kiln_error *err) {
    if (!bytes) size = 0;
    if (!files) file_count = 0;
    model->network.file_bytes = size;
    for (size_t i = 0; i < file_count; i++) model->network.file_bytes += files[i].size;
    const kiln_status status = kiln_import_memory(bytes, size, files, file_count, holder, &model->network, err);
    kiln_mapping_release(holder);
    return status;
}

kiln_status kiln_model_load_memory(const void *bytes, size_t size, const kiln_external_file *files, size_t file_count,
                                   kiln_model **out, kiln_error *err) {
    KILN_TRY(create(out, err));
    return complete(out, load_bytes(bytes, size, files, file_count, NULL, *out, err), true, err);
}

kiln_status kiln_model_load_borrowed(const void *bytes, size_t size, const kiln_external_file *files, size_t file_count,
                                     kiln_model **out, kiln_error *err) {
    KILN_TRY(create(out, err));
    kiln_mapping *loan = NULL;
    kiln_status status = kiln_mapping_create((kiln_mapped_file){0}, &loan, err);
    if (!status) status = load_bytes(bytes, size, files, file_count, loan, *out, err);
    return complete(out, status, true, err);
}

static kiln_status load_part(int descriptor, uint64_t offset, uint64_t size, kiln_model *model, kiln_error *err) {
    kiln_mapped_file file;
    KILN_TRY(kiln_file_map_descriptor(descriptor, &file, err));
    if (!size || offset > file.size || size > file.size - offset) {
        kiln_error_set(err, KILN_INVALID_ARGUMENT,
                       "%" PRIu64 " bytes from offset %" PRIu64 " are no part of a file of %zu", size, offset,
                       file.size);
        kiln_file_unmap(&file);
        return KILN_INVALID_ARGUMENT;
    }
    kiln_mapping *mapping = NULL;
    KILN_TRY(kiln_mapping_create(file, &mapping, err));
    return load_bytes(file.data + offset, (size_t)size, NULL, 0, mapping, model, err);
}

kiln_status kiln_model_load_descriptor(int descriptor, uint64_t offset, uint64_t size, kiln_model **out,
                                       kiln_error *err) {
    KILN_TRY(create(out, err));
    const kiln_status status = complete(out, load_part(descriptor, offset, size, *out, err), true, err);
    return status ? kiln_error_wrap(err, status, "loading from descriptor %d", descriptor) : KILN_OK;
}

#define COPY_ARRAY(to, from)                                                                                           \
    (kiln_array_reserve(&(to).items, &(to).capacity, (from).count + 1, sizeof *(to).items) &&                          \
     (!((to).count = (from).count) || memcpy((to).items, (from).items, (from).count * sizeof *(to).items)))

kiln_status kiln_model_derive(const kiln_model *parent, kiln_status (*edit)(kiln_network *, void *user, kiln_error *),
                              void *user, kiln_model **out, kiln_error *err) {
    KILN_TRY(create(out, err));
    kiln_network *own = &(*out)->network;
    if (!parent) return complete(out, edit(own, user, err), true, err);
    (*out)->parent = kiln_model_retain(parent);
    const kiln_network *shared = &parent->network;
    own->file_bytes = shared->file_bytes;
    const bool copied =
        COPY_ARRAY(own->values, shared->values) && COPY_ARRAY(own->metadata, shared->metadata) &&
        COPY_ARRAY(own->defaults, shared->defaults) && COPY_ARRAY(own->main.nodes, shared->main.nodes) &&
        COPY_ARRAY(own->main.inputs, shared->main.inputs) && COPY_ARRAY(own->main.outputs, shared->main.outputs);
    return complete(out, copied ? edit(own, user, err) : kiln_out_of_memory(err), true, err);
}

kiln_model *kiln_model_retain(const kiln_model *model) {
    kiln_model *counted = (kiln_model *)model; /* the count is no part of what users see as constant */
    atomic_fetch_add(&counted->references, 1);
    return counted;
}

void kiln_model_release(kiln_model *model) {
    if (!model || atomic_fetch_sub(&model->references, 1) > 1) return;
    kiln_network_free(&model->network);
    kiln_model_release(model->parent);
    free(model->operators.items);
    free(model->files.items);
    free(model);
}

kiln_status kiln_model_check_operators(const kiln_model *model, kiln_error *err) {
    kiln_text list = {0};
    for (size_t i = 0; i < model->operators.count; i++) {
        const kiln_operator_use *use = &model->operators.items[i];
        if (use->supported) continue;
        kiln_text_append(&list, "%s%s%s%s (opset %d, node \"%s\"", list.length ? ", " : "", use->domain,
                         *use->domain ? "." : "", use->name, use->opset, use->first_node);
        if (use->count > 1) kiln_text_append(&list, " and %zu more", use->count - 1);
        const int newest = kiln_ops_newest_opset(use->domain);
        if (newest && use->opset > newest) kiln_text_append(&list, "; kiln knows opsets up to %d", newest);
        kiln_text_append(&list, ")");
    }
    const kiln_status status = list.failed   ? kiln_out_of_memory(err)
                               : list.length ? kiln_fail(err, KILN_UNSUPPORTED, "unsupported operators: %s", list.data)
                                             : KILN_OK;
    free(list.data);
    return status;
}

size_t kiln_model_input_count(const kiln_model *model) { return model->network.main.inputs.count; }
size_t kiln_model_output_count(const kiln_model *model) { return model->network.main.outputs.count; }

const kiln_port *kiln_model_input(const kiln_model *model, size_t index) {
    return index < kiln_model_input_count(model) ? kiln_port_of(model, model->network.main.inputs.items[index]) : NULL;
}

const char *kiln_model_output_name(const kiln_model *model, size_t index) {
    const kiln_graph *graph = &model->network.main;
    return index < graph->outputs.count ? kiln_port_of(model, graph->outputs.items[index])->name : NULL;
}

kiln_status kiln_check_index(size_t index, size_t count, const char *what, kiln_error *err) {
    if (index < count) return KILN_OK;
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no %s %zu: the model has %zu", what, index, count);
}

static kiln_status find_port(const kiln_model *model, const int *values, size_t count, const char *what,
                             const char *name, size_t *index, kiln_error *err) {
    if (!name) name = "";
    for (*index = 0; *index < count; ++*index)
        if (!strcmp(kiln_port_of(model, values[*index])->name, name)) return KILN_OK;
    kiln_text known = {0};
    for (size_t i = 0; i < count; i++)
        kiln_text_append(&known, "%s\"%s\"", i ? ", " : "", kiln_port_of(model, values[i])->name);
    kiln_error_set(err, KILN_INVALID_ARGUMENT, "the model has no %s \"%s\"; it has %s", what, name,
                   known.data ? known.data : "none");
    free(known.data);
    return KILN_INVALID_ARGUMENT;
}

kiln_status kiln_model_find_input(const kiln_model *model, const char *name, size_t *index, kiln_error *err) {
    return find_port(model, model->network.main.inputs.items, kiln_model_input_count(model), "input", name, index, err);
}

kiln_status kiln_model_find_output(const kiln_model *model, const char *name, size_t *index, kiln_error *err) {
    return find_port(model, model->network.main.outputs.items, kiln_model_output_count(model), "output", name, index,
                     err);
}

bool kiln_model_metadata(const kiln_model *model, size_t index, const char **key, const char **value) {
    if (index >= model->network.metadata.count) return false;
    *key = model->network.metadata.items[index].key;
    *value = model->network.metadata.items[index].value;
    return true;
}

const kiln_operator_use *kiln_model_operator(const kiln_model *model, size_t index) {
    return index < model->operators.count ? &model->operators.items[index] : NULL;
}

uint64_t kiln_model_parameter_count(const kiln_model *model) {
    uint64_t count = 0;
    for (size_t i = 0; i < model->network.values.count; i++)
        if (model->network.values.items[i].constant) count += model->network.values.items[i].constant->count;
    return count;
}

void kiln_append_dimensions(kiln_text *text, const kiln_port *port) {
    if (port->rank <= 0) kiln_text_append(text, "%s", port->rank ? "any shape" : "scalar");
    for (int i = 0; i < port->rank; i++) {
        const kiln_dimension dimension = port->dimensions[i];
        if (dimension.size >= 0)
            kiln_text_append(text, "%s%" PRId64, i ? " x " : "", dimension.size);
        else
            kiln_text_append(text, "%s%s", i ? " x " : "", dimension.name ? dimension.name : "?");
    }
}
