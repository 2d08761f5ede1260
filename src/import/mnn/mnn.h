/* MNN's .mnn files: a FlatBuffer that lists operators and the numbered tensors between them. Sizes are not known while
 * importing, so what depends on them becomes shape arithmetic. NC4HW4 differs from NCHW only in memory, so both keep
 * their axes in that order. As in MNN, booleans and all wide integers are i32.
 *
 * A table's fields are numbered in the order of MNN's schema; each function names those that it reads. As with the
 * editor, the first failure stays in e.status, and later calls do nothing or yield their fallback. */
#pragma once

#include "base/math.h"
#include "import/import.h"
#include "import/pieces.h"

enum { MNN_OPSET = 21, MNN_UNKNOWN_RANK = -1 };
enum { MNN_OP_INPUTS, MNN_OP_KIND, MNN_OP_PARAMETERS, MNN_OP_NAME, MNN_OP_OUTPUTS, MNN_OP_TYPE, MNN_OP_LAYOUT };

typedef enum mnn_layout { MNN_NCHW, MNN_NHWC, MNN_NC4HW4 } mnn_layout;

/* Where a table begins in the file. 0 stands for an absent one, all of whose fields are absent. */
typedef size_t mnn_table;

/* Its elements are all within the file, but may not be aligned. `data` is NULL if it is absent. */
typedef struct mnn_vector {
    const uint8_t *data;
    size_t count;
    kiln_type type;
} mnn_vector;

/* Axes, sizes or pads. */
typedef struct mnn_list {
    size_t count;
    int64_t at[2 * KILN_MAX_RANK];
} mnn_list;

/* How an int8 model stores a float tensor. The scale is 0 if it does not. */
typedef struct mnn_scale {
    float scale, zero, low, high;
} mnn_scale;

typedef struct mnn_tensor {
    int value;
    int rank; /* or MNN_UNKNOWN_RANK */
    kiln_type type;
    mnn_layout layout;
    mnn_scale quantised;
    bool is_rounded; /* to that scale */
    /* The converter spells PRelu as x * Select(x < 0, slope, 1). These are that x and slope, or KILN_NO_VALUE. */
    int tested, slope;
} mnn_tensor;

typedef struct mnn_importer {
    kiln_editor e;
    kiln_arena scratch;
    kiln_mapped_file file, weights;
    kiln_mapping *mapping, *weights_mapping; /* NULL for what is in memory */
    const char *weights_path;
    kiln_table names; /* of subgraphs, and of each graph's tensors */
    size_t op_count;
    uint64_t bytes_read;
    int depth;
    enum { MNN_FROM_TFLITE = 2, MNN_FROM_ONNX } source;
    /* Of the operator at hand: */
    struct mnn_op {
        const struct mnn_op_type *type;
        mnn_table table, parameters;
        int input_count, output_count;
        mnn_tensor *inputs, *outputs;
        const char *refusal;
        bool omits_bias; /* see repairs.c */
    } op;
} mnn_importer;

#define mnn_damaged(m, ...) kiln_edit_fail(&(m)->e, KILN_INVALID_FILE, __VA_ARGS__)
#define mnn_allocate(m, count, size) kiln_edit_allocate(&(m)->e, &(m)->scratch, count, size)

/* ---- flatbuffer.c ---- */

mnn_table mnn_root(mnn_importer *m);
int32_t mnn_int(mnn_importer *m, mnn_table table, int field, int32_t fallback);
int mnn_byte(mnn_importer *m, mnn_table table, int field, int fallback); /* signed; also booleans and small enums */
float mnn_float(mnn_importer *m, mnn_table table, int field, float fallback);
mnn_table mnn_child(mnn_importer *m, mnn_table table, int field);
const char *mnn_string(mnn_importer *m, mnn_table table, int field); /* "" if absent */
/* A vector of tables or strings has the type KILN_U32. */
mnn_vector mnn_vector_of(mnn_importer *m, mnn_table table, int field, kiln_type type);
mnn_list mnn_list_of(mnn_importer *m, mnn_table table, int field);
/* The same, from the parameters of the operator at hand. */
int32_t mnn_op_int(mnn_importer *m, int field, int32_t fallback);
int mnn_op_byte(mnn_importer *m, int field, int fallback);
float mnn_op_float(mnn_importer *m, int field, float fallback);
mnn_list mnn_op_list(mnn_importer *m, int field);
/* An index past the end is a failure. */
double mnn_number_at(mnn_importer *m, mnn_vector vector, size_t index);
mnn_table mnn_table_at(mnn_importer *m, mnn_vector vector, size_t index);
const char *mnn_string_at(mnn_importer *m, mnn_vector vector, size_t index);

/* ---- weights.c ---- */

/* A field of the operator's parameters, or else part `part`, from 1, of what field `external` puts in the .weight file.
 */
mnn_vector mnn_stored(mnn_importer *m, int field, kiln_type type, int external, size_t part);
/* A constant of all the vector's elements. One size may be -1. 16-bit floats become f32. */
int mnn_constant(mnn_importer *m, mnn_vector vector, size_t rank, const int64_t *shape);
/* A convolution's weights as f32, however they are stored. One size is -1. */
int mnn_convolution_weights(mnn_importer *m, const int64_t shape[4]);
int mnn_convolution_bias(mnn_importer *m);
bool mnn_has_integer_weights(mnn_importer *m);

/* ---- tensors.c ---- */

/* Gives up on the operator, which is then listed with the unknown ones, as in "Pooling with indices". */
void mnn_refuse(mnn_importer *m, const char *how);
kiln_type mnn_type(mnn_importer *m, int32_t code);
mnn_layout mnn_layout_in(mnn_importer *m, mnn_table table, int field, mnn_layout fallback);
mnn_tensor mnn_in_layout(mnn_importer *m, mnn_tensor x, mnn_layout layout);
const kiln_tensor *mnn_constant_of(const mnn_importer *m, int value); /* NULL if it is computed */
/* An input as a list of i64, or KILN_NO_VALUE if the operator lacks it. */
int mnn_indices(mnn_importer *m, int input);
/* An input that must be constant. */
mnn_list mnn_constant_list(mnn_importer *m, int input);
int mnn_constant_length(const mnn_importer *m, int input); /* or MNN_UNKNOWN_RANK */
int mnn_number(mnn_importer *m, double value, kiln_type type);
int mnn_reshape(mnn_importer *m, int x, int shape, bool allows_zero);
int mnn_slice(mnn_importer *m, int x, int64_t axis, int64_t start, int64_t end);
int mnn_size_of(mnn_importer *m, int x, int64_t axis); /* as a list of one */
/* The vector, shaped to broadcast along the channels of the first input. */
int mnn_per_channel(mnn_importer *m, mnn_vector vector);
/* Adds a node that gives all the operator's outputs. */
void mnn_node(mnn_importer *m, const char *domain, const char *op, int input_count, const int *inputs);
int *mnn_input_values(mnn_importer *m);
void mnn_keep_larger(mnn_importer *m, const mnn_tensor *a,
                     const mnn_tensor *b); /* the rank and layout of a broadcast */

/* ---- int8.c ---- */

void mnn_round_to_scale(mnn_importer *m, mnn_tensor *x);
int mnn_quantise(mnn_importer *m, int x, mnn_scale scale);
int mnn_dequantise(mnn_importer *m, int x, mnn_scale scale);

/* ---- The operators ---- */

#define MNN_OP(m, ...) KILN_EDIT_OP(&(m)->e, __VA_ARGS__)
#define MNN_INTS(m, ...) kiln_edit_list(&(m)->e, KILN_LIST(__VA_ARGS__))

static inline int mnn_input(const mnn_importer *m, int index) { return m->op.inputs[index].value; }

enum {
    MNN_CHANNELS_FIRST = 1, /* an NHWC first input is transposed for it, and the output back */
    MNN_ROUNDS = 2,         /* MNN runs it in int8 if all its tensors have scales */
    MNN_KEEPS_SCALE = 4,    /* an output with no scale has the first input's */
};

typedef struct mnn_op_type {
    const char *name;
    int least_inputs;
    void (*import)(mnn_importer *m); /* sets the outputs' values, and whatever else differs from the first input's */
    int flags;
    const char *op; /* for functions that serve several types */
} mnn_op_type;

/* Each ends with a zeroed row. */
extern const mnn_op_type mnn_arithmetic_ops[], mnn_movement_ops[], mnn_indexing_ops[], mnn_window_ops[], mnn_int8_ops[],
    mnn_control_ops[], mnn_sequence_ops[], mnn_detection_ops[], mnn_sampling_ops[];

/* ---- names.c ---- */

const char *mnn_op_name(mnn_importer *m, int32_t number);
const mnn_op_type *mnn_op_type_called(const char *name); /* NULL if kiln lacks it */

/* ---- model.c ---- */

typedef struct mnn_graph {
    mnn_vector ops, names, descriptions;
    size_t tensor_count;
    struct mnn_slot {
        mnn_tensor tensor;
        mnn_scale declared;
        bool is_set, is_spare;         /* a spare one was computed, and nothing has read it */
        const kiln_tensor *moved_bias; /* see repairs.c */
    } * slots;
} mnn_graph;

/* Makes the slots, which the caller may then set for a subgraph's inputs. */
void mnn_open_graph(mnn_importer *m, mnn_graph *graph, size_t tensor_count);
struct mnn_slot *mnn_slot_at(mnn_importer *m, const mnn_graph *graph, double index);         /* NULL after a failure */
struct mnn_slot *mnn_slot_called(mnn_importer *m, const mnn_graph *graph, const char *name); /* NULL if there is none */
mnn_table mnn_subgraph_called(const mnn_importer *m, const char *name);                      /* 0 if there is none */
mnn_tensor mnn_read_slot(mnn_importer *m, struct mnn_slot *slot);
void mnn_import_graph(mnn_importer *m, const mnn_graph *graph);

/* ---- repairs.c: around the import of each operator ---- */

void mnn_repair_before(mnn_importer *m, const mnn_graph *graph);
void mnn_repair_after(mnn_importer *m, const mnn_graph *graph);
