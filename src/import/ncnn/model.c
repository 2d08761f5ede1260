/* From layers and blobs to nodes and values. */
#include "import/ncnn/ncnn.h"

#include <stdlib.h>
#include <string.h>

const ncnn_layer_type *ncnn_type_of(const ncnn_layer *layer) {
    const ncnn_layer_type *const families[] = {ncnn_arithmetic_layers, ncnn_movement_layers, ncnn_window_layers};
    for (size_t i = 0; i < KILN_COUNT(families); i++)
        for (const ncnn_layer_type *type = families[i]; type->name; type++)
            if (!strcmp(type->name, layer->type)) return type;
    return NULL;
}

/* An unknown layer may have weights, so nothing after it could be read. */
static void refuse_unknown_types(ncnn_importer *n, const ncnn_layers *layers) {
    kiln_text list = {0};
    kiln_table listed = {0};
    for (ncnn_layer *layer = layers->items; layer < layers->items + layers->count; layer++) {
        if (ncnn_type_of(layer) || kiln_table_find(&listed, kiln_hash_text(layer->type))) continue;
        kiln_text_append(&list, "%s%s (layer \"%s\")", list.length ? ", " : "", layer->type, layer->name);
        list.failed |= !kiln_table_put(&listed, kiln_hash_text(layer->type), layer);
    }
    if (list.failed) ncnn_fail(n, KILN_OUT_OF_MEMORY, "out of memory");
    if (list.length) ncnn_fail(n, KILN_UNSUPPORTED, "unsupported ncnn layers: %s", list.data);
    kiln_table_free(&listed);
    free(list.data);
}

static void find_inputs(ncnn_importer *n, const kiln_table *blobs) {
    for (int i = 0; i < n->layer->input_count && !n->e.status; i++) {
        ncnn_blob *blob = kiln_table_find(blobs, kiln_hash_text(n->layer->blob_names[i]));
        if (!blob) {
            ncnn_fail(n, KILN_INVALID_FILE, "no earlier layer gives the blob \"%s\"", n->layer->blob_names[i]);
            return;
        }
        blob->is_read = true;
        n->inputs[i] = *blob;
    }
}

/* Values take the names of blobs, and nodes those of layers, so that errors and profiles speak of the user's file. */
static void name_results(ncnn_importer *n, size_t first_node, kiln_table *blobs) {
    for (ncnn_blob *blob = n->outputs; blob < n->outputs + n->layer->output_count && !n->e.status; blob++) {
        if (blob->value == KILN_NO_VALUE) ncnn_fail(n, KILN_UNSUPPORTED, "it has too many outputs");
        if (blob->value != blob->input || n->layer->input_count)
            blob->value = kiln_edit_op(&n->e, blob->name, "Identity", 1, &blob->value);
        if (!kiln_table_put(blobs, kiln_hash_text(blob->name), blob)) ncnn_fail(n, KILN_OUT_OF_MEMORY, "out of memory");
    }
    kiln_edit_name_nodes(&n->e, first_node, n->layer->name);
}

static void import_layer(ncnn_importer *n, kiln_table *blobs) {
    const ncnn_layer *layer = n->layer;
    const ncnn_layer_type *type = ncnn_type_of(layer);
    if (layer->input_count < type->least_inputs) ncnn_fail(n, KILN_INVALID_FILE, "it has too few inputs");
    n->inputs = ncnn_allocate(n, (size_t)layer->input_count + 1, sizeof *n->inputs);
    find_inputs(n, blobs);
    if (n->e.status) return;
    for (int i = 0; i < layer->output_count; i++)
        n->outputs[i] =
            (ncnn_blob){layer->blob_names[layer->input_count + i], KILN_NO_VALUE, n->inputs[0].rank, KILN_NO_VALUE};
    const size_t first_node = n->e.graph->nodes.count;
    type->import(n);
    name_results(n, first_node, blobs);
}

/* The outputs are the blobs that nothing reads, but for the spare branches of a Split. */
static void add_outputs(ncnn_importer *n, const ncnn_layer *layer, const ncnn_blob *blobs) {
    for (int i = 0; !strcmp(layer->type, "Split") && i < layer->output_count; i++)
        if (blobs[i].is_read) return;
    for (int i = 0; i < layer->output_count; i++)
        if (!blobs[i].is_read && layer->input_count) kiln_edit_output(&n->e, blobs[i].value);
}

static void import_layers(ncnn_importer *n, const ncnn_layers *layers) {
    size_t count = 0;
    for (size_t i = 0; i < layers->count; i++) count += (size_t)layers->items[i].output_count;
    ncnn_blob *all = n->outputs = ncnn_allocate(n, count, sizeof *all);
    kiln_table blobs = {0};
    for (size_t i = 0; i < layers->count && !n->e.status; i++) {
        n->layer = &layers->items[i];
        import_layer(n, &blobs);
        if (n->e.status) kiln_error_prefix(n->e.err, "layer \"%s\" (%s)", n->layer->name, n->layer->type);
        n->outputs += n->layer->output_count;
    }
    kiln_table_free(&blobs);
    for (size_t i = 0; i < layers->count && !n->e.status; all += layers->items[i++].output_count)
        add_outputs(n, &layers->items[i], all);
    if (!n->e.graph->outputs.count) ncnn_fail(n, KILN_INVALID_FILE, "the model has no outputs");
}

/* Nothing else ties the two files together. */
static void check_weights(ncnn_importer *n) {
    if (!n->weights) return;
    const kiln_mapped_file *file = &n->weights->file;
    for (size_t i = n->weights_read; i < file->size && !n->e.status; i++)
        if (file->data[i])
            ncnn_fail(n, KILN_INVALID_FILE,
                      "the weights \"%s\" have %zu bytes, but the layers use %zu: they are another model's",
                      n->weights_path, file->size, n->weights_read);
    if (n->e.status && kiln_refuse_foreign(file->data, file->size, n->e.err))
        kiln_error_prefix(n->e.err, "the weights \"%s\"", n->weights_path);
}

kiln_status kiln_import_ncnn_file(const char *path, kiln_mapping *model, kiln_network *network, kiln_error *err) {
    ncnn_importer n = {kiln_edit(network, NCNN_OPSET, err)};
    const char *ending = strrchr(path, '.');
    n.weights_path =
        kiln_arena_format(&n.scratch, "%.*s.%s", (int)(ending - path), path, ending[1] == 'P' ? "BIN" : "bin");
    if (!n.weights_path) ncnn_fail(&n, KILN_OUT_OF_MEMORY, "out of memory");
    ncnn_layers layers = {0};
    ncnn_parse(&n, &model->file, &layers);
    if (!n.e.status) refuse_unknown_types(&n, &layers);
    if (!n.e.status) import_layers(&n, &layers);
    check_weights(&n);
    free(layers.items);
    kiln_mapping_release(n.weights);
    kiln_arena_free(&n.scratch);
    return n.e.status;
}
