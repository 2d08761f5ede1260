/* A file need not state its inputs' ranks: pnnx never does. Where the layers that read an input need a certain rank,
 * the input has that. Otherwise the caller's tensor decides, and a layer whose nodes depend on the rank is imported
 * once for each, in the branches of Ifs that are resolved while planning. */
#include "import/ncnn/ncnn.h"

#include <stdio.h>

enum { MAX_UNKNOWN_RANKS = 3, USUAL_RANK = 3 };

ncnn_hint ncnn_hint_for(const ncnn_importer *n, const char *blob_name) {
    const ncnn_hint *hint = kiln_table_find(&n->hints, kiln_hash_text(blob_name));
    return hint ? *hint : (ncnn_hint){0};
}

void ncnn_find_hints(ncnn_importer *n, const ncnn_layers *layers) {
    ncnn_hint *hints = ncnn_allocate(n, layers->count, sizeof *hints);
    for (size_t i = layers->count; i-- && !n->e.status;) {
        const ncnn_layer *layer = &layers->items[i];
        const ncnn_layer_type *type = ncnn_type_of(layer);
        if (!layer->input_count) continue;
        ncnn_hint *hint = &hints[i];
        *hint = ncnn_hint_for(n, layer->blob_names[0]);
        hint->holds_integers |= (type->flags & NCNN_READS_INTEGERS) != 0;
        if (!hint->rank) hint->rank = type->input_rank;
        for (int o = 0; o < layer->output_count; o++) {
            const ncnn_hint later = ncnn_hint_for(n, layer->blob_names[layer->input_count + o]);
            /* A BinaryOp with one input has a number for its other. */
            const bool keeps_rank =
                type->flags & NCNN_KEEPS_RANK || (layer->input_count == 1 && !strcmp(type->name, "BinaryOp"));
            if (!hint->rank && keeps_rank) hint->rank = later.rank;
            hint->holds_integers |= type->flags & NCNN_MOVES && later.holds_integers;
        }
        if (!kiln_table_put(&n->hints, kiln_hash_text(layer->blob_names[0]), hint))
            ncnn_fail(n, KILN_OUT_OF_MEMORY, "out of memory");
    }
}

int ncnn_add_input(ncnn_importer *n, ncnn_blob *blob, int rank) {
    static const char *const names[][NCNN_MAX_RANK] = {
        {"width"}, {"height", "width"}, {"channels", "height", "width"}, {"channels", "depth", "height", "width"}};
    const ncnn_hint hint = ncnn_hint_for(n, blob->name);
    const kiln_type type = hint.holds_integers ? KILN_I32 : KILN_F32;
    blob->rank = rank ? rank : hint.rank;
    blob->input = blob->value = kiln_edit_input(&n->e, blob->name, type, -1, NULL);
    kiln_dimension dimensions[NCNN_MAX_RANK + 1] = {{.size = -1, .name = "batch"}};
    for (int i = 0; i < blob->rank; i++) {
        const char *name = names[blob->rank - 1][i];
        /* Sizes of one name are equal, which those of two inputs need not be. */
        if (n->e.graph->inputs.count > 1) name = NULL;
        dimensions[i + 1] = (kiln_dimension){.size = -1, .name = name};
    }
    if (blob->rank)
        kiln_edit_declare(&n->e, blob->value,
                          &(kiln_port){.type = type, .rank = blob->rank + 1, .dimensions = dimensions});
    return blob->value;
}

static void import_once(ncnn_importer *n) {
    n->rank = n->inputs[0].rank;
    for (ncnn_blob *blob = n->outputs; blob < n->outputs + n->layer->output_count; blob++)
        *blob = (ncnn_blob){.name = blob->name,
                            .value = KILN_NO_VALUE,
                            .rank = n->type->output_rank ? n->type->output_rank : n->rank,
                            .input = KILN_NO_VALUE,
                            .is_quantized = n->inputs[0].is_quantized};
    const int value = n->type->import(n, n->inputs[0].value);
    n->outputs[0].value = value;
    for (int i = 0; i < n->layer->output_count; i++)
        if (n->outputs[i].value == KILN_NO_VALUE) ncnn_fail(n, KILN_UNSUPPORTED, "it has too many outputs");
}

/* What the branches for one input's ranks have in common. */
typedef struct branches {
    ncnn_blob *input;
    size_t weights_start, weights_end;
    int valid_count;
    ncnn_blob *outputs;
} branches;

/* Fills a subgraph with a node that fails if it is planned, and whose name says why. */
static void refuse_rank(ncnn_importer *n, int x) {
    char name[200];
    snprintf(name, sizeof name, "%.100s, which takes no input with this many axes", n->layer->name);
    n->e.graph->nodes.count = n->e.graph->outputs.count = 0;
    for (int i = 0; i < n->layer->output_count; i++)
        kiln_edit_output(&n->e, NCNN_FORMULA(n, "Reshape(x, [-1, -1])", x));
    kiln_edit_name_nodes(&n->e, 0, name);
}

static void import_branch(ncnn_importer *n, branches *b, int rank) {
    b->input->rank = rank;
    n->weights_read = b->weights_start;
    if (n->e.status) return;
    ncnn_import_at_any_rank(n);
    if (n->e.status == KILN_INVALID_FILE || n->e.status == KILN_UNSUPPORTED) {
        n->e.status = KILN_OK;
        refuse_rank(n, b->input->value);
        return;
    }
    for (int i = 0; i < n->layer->output_count; i++) {
        kiln_edit_output(&n->e, NCNN_OP(n, "Identity", n->outputs[i].value));
        const bool differs = b->valid_count && b->outputs[i].rank != n->outputs[i].rank;
        b->outputs[i] = n->outputs[i];
        if (differs) b->outputs[i].rank = NCNN_UNKNOWN_RANK;
    }
    kiln_edit_name_nodes(&n->e, 0, n->layer->name);
    b->weights_end = n->weights_read;
    b->valid_count++;
}

/* Adds the If that chooses between `rank` and those above it, and gives its outputs. */
static void choose_rank(ncnn_importer *n, branches *b, int rank, int *values) {
    const int x = b->input->value, axes = kiln_edit_integer(&n->e, rank + 1), count = n->layer->output_count;
    kiln_edit_outputs_of(&n->e, "If", 1, (int[]){NCNN_FORMULA(n, "Equal(Size(Shape(x)), axes)", x, axes)}, count,
                         values);
    int *later = ncnn_allocate(n, (size_t)count, sizeof *later);
    kiln_graph *outer = n->e.graph, *then = kiln_edit_subgraph(&n->e, "then_branch");
    kiln_graph *otherwise = kiln_edit_subgraph(&n->e, "else_branch");
    if (n->e.status) return;
    n->e.graph = then;
    import_branch(n, b, rank);
    n->e.graph = otherwise;
    if (rank < NCNN_MAX_RANK) {
        choose_rank(n, b, rank + 1, later);
        for (int i = 0; i < count; i++) kiln_edit_output(&n->e, later[i]);
        kiln_edit_name_nodes(&n->e, 0, n->layer->name);
    } else {
        refuse_rank(n, x);
    }
    n->e.graph = outer;
}

void ncnn_import_at_any_rank(ncnn_importer *n) {
    if (!n->inputs[0].rank) n->inputs[0].rank = n->type->input_rank;
    const int uses = n->type->flags & NCNN_USES_ALL_RANKS, count = n->layer->output_count;
    branches b = {.weights_start = n->weights_read};
    int unknown_count = 0;
    for (int i = uses == NCNN_USES_ALL_RANKS ? n->layer->input_count : uses; i--;) {
        if (n->inputs[i].rank) continue;
        b.input = &n->inputs[i];
        unknown_count++;
    }
    if (!b.input) {
        import_once(n);
        return;
    }
    if (unknown_count > MAX_UNKNOWN_RANKS)
        ncnn_fail(n, KILN_UNSUPPORTED, "too many of its inputs have no known rank; give sizes on the Input lines");
    b.outputs = ncnn_allocate(n, (size_t)count, sizeof *b.outputs);
    int *values = ncnn_allocate(n, (size_t)count, sizeof *values);
    if (n->e.status) return;
    choose_rank(n, &b, 1, values);
    if (!b.valid_count && !n->e.status) { /* once more, for the error */
        b.input->rank = USUAL_RANK;
        n->weights_read = b.weights_start;
        ncnn_import_at_any_rank(n);
    }
    b.input->rank = NCNN_UNKNOWN_RANK;
    if (n->e.status) return;
    n->weights_read = b.weights_end;
    for (int i = 0; i < count; i++) {
        n->outputs[i] = b.outputs[i];
        n->outputs[i].value = values[i];
    }
}
