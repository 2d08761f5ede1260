/* ncnn's .param and .bin files. Its blobs have 1 to 4 axes, named w, h, d and c from the innermost, and no batch axis;
 * here each gets one in front. Sizes are not known while importing, so what depends on them becomes shape arithmetic.
 *
 * As with the editor, the first failure stays in e.status and later calls do nothing. */
#pragma once

#include "base/math.h"
#include "import/import.h"
#include "import/pieces.h"
#include "os/locale.h"

enum { NCNN_PARAMETERS = 32, NCNN_UNSET = -233, NCNN_MAX_RANK = 4, NCNN_OPSET = 21 };

typedef struct ncnn_blob {
    const char *name;
    int value;
    int rank;  /* without the batch axis */
    int input; /* the model's input that it is a copy of, or KILN_NO_VALUE */
    bool is_read;
} ncnn_blob;

typedef struct ncnn_layer {
    const char *type, *name;
    int line, input_count, output_count;
    const char **blob_names; /* the inputs', then the outputs' */
    struct ncnn_parameter {
        const char *text; /* NULL if it is not given */
        bool is_counted;  /* an array that begins with its length */
    } parameters[NCNN_PARAMETERS];
} ncnn_layer;

typedef KILN_ARRAY_OF(ncnn_layer) ncnn_layers;

typedef struct ncnn_importer {
    kiln_editor e;
    kiln_arena scratch;
    char *weights_path;
    kiln_mapping *weights; /* opened when first needed */
    size_t weights_read;
    /* Of the layer at hand: */
    const ncnn_layer *layer;
    ncnn_blob *inputs, *outputs;
} ncnn_importer;

#define ncnn_fail(n, ...) kiln_edit_fail(&(n)->e, __VA_ARGS__)
#define ncnn_allocate(n, count, size) kiln_edit_allocate(&(n)->e, &(n)->scratch, count, size)

/* ---- text.c ---- */

void ncnn_parse(ncnn_importer *n, const kiln_mapped_file *file, ncnn_layers *layers);

typedef struct ncnn_array {
    int count;
    double *at;
} ncnn_array;

float ncnn_float(ncnn_importer *n, int id, float fallback);
int64_t ncnn_int(ncnn_importer *n, int id, int64_t fallback);
/* An integer that must be from 1 up. */
int64_t ncnn_positive(ncnn_importer *n, int id, int64_t fallback);
ncnn_array ncnn_floats(ncnn_importer *n, int id);
ncnn_array ncnn_ints(ncnn_importer *n, int id); /* each fits 32 bits */
/* Without its quotes; NULL if it is absent or empty. */
const char *ncnn_string(ncnn_importer *n, int id);

/* ---- weights.c ---- */

/* The next array of the .bin file, as an f32 constant. A `tagged` one begins with a word that gives its type. */
int ncnn_weights(ncnn_importer *n, bool tagged, int rank, const int64_t *shape);
/* Untagged values for the channels of a blob of this rank, shaped to broadcast. */
int ncnn_channel_weights(ncnn_importer *n, int64_t count, int rank);

/* ---- shapes.c ---- */

#define NCNN_OP(n, ...) KILN_EDIT_OP(&(n)->e, __VA_ARGS__)
#define NCNN_INTS(n, ...) kiln_edit_list(&(n)->e, KILN_LIST(__VA_ARGS__))

/* The size that ncnn calls 'w', 'h', 'd' or 'c', as a list of one; 1 if the blob lacks that axis. */
int ncnn_named_size(ncnn_importer *n, const ncnn_blob *blob, char name);
/* One of ncnn's axis numbers as the graph's. */
int64_t ncnn_axis(ncnn_importer *n, int64_t axis, int rank);
/* Gives each item of an expression such as "-1,*(0h,2)" as a list of one integer, and yields how many there are. */
int ncnn_expressions(ncnn_importer *n, const char *text, int items[NCNN_MAX_RANK]);

/* ---- The layers ---- */

/* The first input and output of the layer at hand, for an importer called `n`. */
#define INPUT (n->inputs[0].value)
#define RANK (n->inputs[0].rank)
#define OUTPUT (n->outputs[0].value)

typedef struct ncnn_layer_type {
    const char *name;
    int least_inputs;
    void (*import)(ncnn_importer *n); /* sets the outputs' values, and their ranks unless those are the first input's */
    const char *op;                   /* for functions that serve several types */
} ncnn_layer_type;

/* Each ends with a zeroed row. */
extern const ncnn_layer_type ncnn_arithmetic_layers[], ncnn_movement_layers[], ncnn_window_layers[];

const ncnn_layer_type *ncnn_type_of(const ncnn_layer *layer);
/* Applies the activation that parameters 9 and 10 name. */
int ncnn_fused_activation(ncnn_importer *n, int x);
