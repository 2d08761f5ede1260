/* ncnn's .param and .bin files. Its blobs have 1 to 4 axes, named w, h, d and c from the innermost, and no batch axis;
 * here each gets one in front. Sizes are not known while importing, so what depends on them becomes shape arithmetic.
 * A layer's parameters are numbered, as in ncnn's list of operators.
 *
 * As with the editor, the first failure stays in e.status and later calls do nothing. */
#pragma once

#include "base/math.h"
#include "import/formula.h"
#include "import/import.h"

enum { NCNN_PARAMETERS = 32, NCNN_UNSET = -233, NCNN_MAX_RANK = 4, NCNN_UNKNOWN_RANK = 0, NCNN_OPSET = 29 };

typedef struct ncnn_blob {
    const char *name;
    int value;
    int rank;          /* without the batch axis; unknown where it follows from that of an input with no sizes */
    int input;         /* the model's input that it is a copy of, or KILN_NO_VALUE */
    bool is_quantized; /* ncnn holds it as int8; here it is the same whole numbers in f32 */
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

/* What the layers that read a blob need it to be. */
typedef struct ncnn_hint {
    int rank;
    bool holds_integers;
} ncnn_hint;

typedef struct ncnn_importer {
    kiln_editor e;
    kiln_arena scratch;
    kiln_table blobs, hints; /* by name */
    int64_t spare_blobs;     /* how many more the file declares than its layers give */
    char *weights_path;
    kiln_mapping *weights; /* opened when first needed */
    size_t weights_read;
    kiln_table arrays; /* the constants made so far, by their place in the file and their shape */
    /* Of the layer at hand: */
    const ncnn_layer *layer;
    const struct ncnn_layer_type *type;
    ncnn_blob *inputs, *outputs;
    int rank; /* the first input's */
} ncnn_importer;

#define ncnn_fail(n, ...) kiln_edit_fail(&(n)->e, __VA_ARGS__)
#define ncnn_allocate(n, count, size) kiln_edit_allocate(&(n)->e, &(n)->scratch, count, size)
#define NCNN_OP(n, ...) KILN_EDIT_OP(&(n)->e, __VA_ARGS__)
#define NCNN_FORMULA(n, ...) KILN_FORMULA(&(n)->e, __VA_ARGS__)
#define NCNN_INTS(n, ...) kiln_edit_list(&(n)->e, KILN_LIST(__VA_ARGS__))

/* ---- text.c ---- */

void ncnn_parse(ncnn_importer *n, const kiln_mapped_file *file, ncnn_layers *layers);

typedef struct ncnn_array {
    int count;
    double *at;
} ncnn_array;

float ncnn_float(ncnn_importer *n, int id, float fallback);
int ncnn_scalar(ncnn_importer *n, int id, float fallback); /* the same, as a constant */
int64_t ncnn_int(ncnn_importer *n, int id, int64_t fallback);
/* An integer that must be from 1 up. */
int64_t ncnn_positive(ncnn_importer *n, int id, int64_t fallback);
/* An integer that must be from `first` to `last`. */
int ncnn_choice(ncnn_importer *n, int id, int fallback, int first, int last);
ncnn_array ncnn_floats(ncnn_importer *n, int id);
ncnn_array ncnn_ints(ncnn_importer *n, int id); /* each fits 32 bits */
/* Without its quotes; NULL if it is absent or empty. */
const char *ncnn_string(ncnn_importer *n, int id);

/* ---- weights.c ---- */

/* The next array of the .bin file, as an f32 constant. A `tagged` one begins with a word that gives its type, and stays
 * int8 if it is that. */
int ncnn_weights(ncnn_importer *n, bool tagged, int rank, const int64_t *shape);
/* An untagged matrix of bytes. */
int ncnn_byte_weights(ncnn_importer *n, int64_t rows, int64_t columns);
/* Untagged values for the channels of a blob of this rank, shaped to broadcast. */
int ncnn_channel_weights(ncnn_importer *n, int64_t count, int rank);

/* ---- quantization.c. A scale is what a number is multiplied by to quantise it. ---- */

/* Rounds to int8 as ncnn does, and yields that in f32. */
int ncnn_quantize(ncnn_importer *n, int x, int scale);
/* Reads `count` scales, each for an equal share of the weights' rows, and yields the weights in f32. */
int ncnn_dequantize_weights(ncnn_importer *n, int weights, int64_t rows, int64_t count);
/* Reads the scale of an int8 layer's input, and yields that input rounded to it. */
int ncnn_quantized_input(ncnn_importer *n, int x);

/* Parameter 18 of Gemm and MultiHeadAttention. */
typedef struct ncnn_quantization {
    bool is_int8;
    int bits, block_size; /* 0 unless the weights have a scale for each block */
    bool has_input_scales;
} ncnn_quantization;

ncnn_quantization ncnn_read_quantization(ncnn_importer *n);
/* A matrix as it is stored. */
int ncnn_matrix_weights(ncnn_importer *n, ncnn_quantization q, int64_t rows, int64_t columns);
/* Reads its blocks' scales, and yields it in f32. */
int ncnn_dequantize_blocks(ncnn_importer *n, ncnn_quantization q, int weights, int64_t rows, int64_t columns);

/* ---- shapes.c ---- */

/* The size that ncnn calls 'w', 'h', 'd', 'c' or 'n', as a list of one; 1 if the blob lacks that axis. */
int ncnn_named_size(ncnn_importer *n, const ncnn_blob *blob, char name);
/* One of ncnn's axis numbers as the graph's. */
int64_t ncnn_axis(ncnn_importer *n, int64_t axis, int rank);
/* Parameter `id` as a list of the graph's axes, for blobs of `rank`. Yields how many. */
int ncnn_axes(ncnn_importer *n, int id, int rank, int64_t axes[NCNN_MAX_RANK]);
/* Gives each item of an expression such as "-1,*(0h,2)" as a list of one integer, and yields how many there are. */
int ncnn_expressions(ncnn_importer *n, const char *text, int items[NCNN_MAX_RANK + 1]);

/* ---- The layers ---- */

enum {
    NCNN_USES_RANK = 1,       /* its nodes depend on the rank of its first input */
    NCNN_USES_ALL_RANKS = 3,  /* or on those of all */
    NCNN_KEEPS_RANK = 4,      /* a rank that is needed of its output is needed of its first input */
    NCNN_MOVES = 8,           /* it computes nothing, so it passes on integers too */
    NCNN_READS_INTEGERS = 16, /* its first input is int32 */
};

typedef struct ncnn_layer_type {
    const char *name;
    /* Yields the first output's value, from the first input's. It sets any other outputs' values, and the ranks that
     * are not as below. */
    int (*import)(ncnn_importer *n, int x);
    uint8_t least_inputs, flags;
    uint8_t input_rank;  /* what it takes a first input of unknown rank to have; 0 if it takes several */
    uint8_t output_rank; /* 0 for the first input's */
    const char *formula; /* or operator, for functions that serve several types */
} ncnn_layer_type;

/* Each ends with a zeroed row. */
extern const ncnn_layer_type ncnn_elementwise_layers[], ncnn_statistics_layers[], ncnn_matrix_layers[],
    ncnn_movement_layers[], ncnn_convolution_layers[], ncnn_sampling_layers[], ncnn_sequence_layers[],
    ncnn_detection_layers[], ncnn_quantization_layers[];

/* The value of an input, or KILN_NO_VALUE if the layer has fewer. */
int ncnn_input(const ncnn_importer *n, int index);
/* Does nothing if the layer has fewer outputs. */
void ncnn_set_output(ncnn_importer *n, int index, int value, int rank);
/* Applies the activation that parameter `id` names, and the next one configures. */
int ncnn_fused_activation(ncnn_importer *n, int x, int id);
/* The formulas of UnaryOp and BinaryOp, which expressions share. */
int ncnn_unary(ncnn_importer *n, const char *name, int x);         /* KILN_NO_VALUE for an unknown name */
int ncnn_binary(ncnn_importer *n, const char *name, int a, int b); /* likewise */

/* ---- model.c and ranks.c ---- */

const ncnn_layer_type *ncnn_type_of(const ncnn_layer *layer);
void ncnn_find_hints(ncnn_importer *n, const ncnn_layers *layers);
ncnn_hint ncnn_hint_for(const ncnn_importer *n, const char *blob_name);
/* Makes the blob an input of the model. With an unknown rank, it has the one that its readers need, if they need one.
 */
int ncnn_add_input(ncnn_importer *n, ncnn_blob *blob, int rank);
/* Adds the nodes of the layer at hand, and sets its outputs. */
void ncnn_import_at_any_rank(ncnn_importer *n);

/* ---- Windows over 1 to 3 axes ---- */

typedef struct ncnn_window {
    int axes;
    int64_t kernel[3], strides[3], dilations[3]; /* from the outermost axis, as in ONNX */
    int64_t pads[6];                             /* `axes` before, and then as many after */
} ncnn_window;

enum { NCNN_SAME_UPPER = -233, NCNN_SAME_LOWER = -234 }; /* in place of the pads */

int ncnn_window_axes(const ncnn_importer *n);
/* The width's parameter is `id`, and each axis further out has one `step` later, which by default is the same. */
void ncnn_read_sizes(ncnn_importer *n, int axes, int id, int step, int64_t fallback, int64_t *sizes);
/* The kernel's width is parameter 1. The dilation's is 2, unless that is the stride's. */
ncnn_window ncnn_read_window(ncnn_importer *n, int64_t default_kernel, int stride_id, int pad_id);
/* Gives the latest node the window's attributes. */
void ncnn_add_window(ncnn_importer *n, const ncnn_window *w);
/* Pads the input, so that the window no longer has to. `kernel` is a list of its sizes. */
int ncnn_pad_window(ncnn_importer *n, int x, ncnn_window *w, int kernel, float value);
/* The input with channels and that many more axes. To a 2-D layer, a vector is a pixel and a matrix is one channel. */
int ncnn_with_channels(ncnn_importer *n, int x, int axes);
