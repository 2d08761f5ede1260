/* From layers and blobs to nodes and values. */
#include "import/ncnn/ncnn.h"

#include <stdlib.h>
#include <string.h>

const ncnn_layer_type *ncnn_type_of(const ncnn_layer *layer) {
    const ncnn_layer_type *const families[] = {
        ncnn_convolution_layers, ncnn_elementwise_layers, ncnn_movement_layers,
        ncnn_sampling_layers,    ncnn_statistics_layers,  ncnn_matrix_layers,
        ncnn_sequence_layers,    ncnn_detection_layers,   ncnn_quantization_layers};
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

int ncnn_input(const ncnn_importer *n, int index) {
    return index < n->layer->input_count ? n->inputs[index].value : KILN_NO_VALUE;
}

void ncnn_set_output(ncnn_importer *n, int index, int value, int rank) {
    if (index >= n->layer->output_count) return;
    n->outputs[index].value = value;
    n->outputs[index].rank = rank;
}

/* As in ncnn, a name that is given twice stands for the first blob. */
static void list_blob(ncnn_importer *n, ncnn_blob *blob) {
    const kiln_hash key = kiln_hash_text(blob->name);
    if (!kiln_table_find(&n->blobs, key) && !kiln_table_put(&n->blobs, key, blob))
        ncnn_fail(n, KILN_OUT_OF_MEMORY, "out of memory");
}

/* One that no layer gives is an input, if the file's count of blobs allows for it. */
static ncnn_blob *find_blob(ncnn_importer *n, const char *name) {
    ncnn_blob *blob = kiln_table_find(&n->blobs, kiln_hash_text(name));
    if (blob) return blob;
    if (n->spare_blobs-- <= 0) ncnn_fail(n, KILN_INVALID_FILE, "no earlier layer gives the blob \"%s\"", name);
    if (!(blob = ncnn_allocate(n, 1, sizeof *blob))) return NULL;
    blob->name = name;
    ncnn_add_input(n, blob, NCNN_UNKNOWN_RANK);
    list_blob(n, blob);
    return blob;
}

static void import_layer(ncnn_importer *n) {
    const ncnn_layer *layer = n->layer;
    n->type = ncnn_type_of(layer);
    if (layer->input_count < n->type->least_inputs) ncnn_fail(n, KILN_INVALID_FILE, "it has too few inputs");
    n->inputs = ncnn_allocate(n, (size_t)layer->input_count + 1, sizeof *n->inputs);
    for (int i = 0; i < layer->input_count && !n->e.status; i++) {
        ncnn_blob *blob = find_blob(n, layer->blob_names[i]);
        if (!blob) return;
        blob->is_read = true;
        n->inputs[i] = *blob;
    }
    if (!layer->output_count && strcmp(layer->type, "Noop") != 0) ncnn_fail(n, KILN_INVALID_FILE, "it has no output");
    if (n->e.status || !layer->output_count) return;
    for (int i = 0; i < layer->output_count; i++) n->outputs[i].name = layer->blob_names[layer->input_count + i];
    const size_t first_node = n->e.graph->nodes.count;
    ncnn_import_at_any_rank(n);
    /* Values take the names of blobs, and nodes those of layers, so that errors and profiles speak of the user's file.
     */
    for (ncnn_blob *blob = n->outputs; blob < n->outputs + layer->output_count; blob++) {
        if (blob->value != blob->input || layer->input_count)
            blob->value = kiln_edit_op(&n->e, blob->name, "Identity", 1, &blob->value);
        list_blob(n, blob);
    }
    kiln_edit_name_nodes(&n->e, first_node, layer->name);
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
    n->spare_blobs -= (int64_t)count;
    ncnn_find_hints(n, layers);
    for (size_t i = 0; i < layers->count && !n->e.status; i++) {
        n->layer = &layers->items[i];
        import_layer(n);
        if (n->e.status) kiln_error_prefix(n->e.err, "layer \"%s\" (%s)", n->layer->name, n->layer->type);
        n->outputs += n->layer->output_count;
    }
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
    kiln_table_free(&n.blobs);
    kiln_table_free(&n.hints);
    kiln_table_free(&n.arrays);
    kiln_mapping_release(n.weights);
    kiln_arena_free(&n.scratch);
    return n.e.status;
}
