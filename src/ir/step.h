/* A step: one primitive applied to views. This is all that a kernel knows of a model.
 *
 * Views have storage types (kiln_type_storage) and any strides, unless a primitive says otherwise. The output is never
 * empty, but an axis that is summed over may be. It may lie in the same block as an input, on other elements.
 *
 * "Numbers" below are all of one type: f32, f64, i32, u32, i64 or u64. On a GPU, any f32 view may be f16 instead, which
 * is still computed in f32. "Indices" are i32 or i64. */
#pragma once

#include "ir/builtins.h"
#include "ir/graph.h"
#include "ir/scalar.h"
#include "ir/view.h"

#define KILN_MAX_INPUTS 12
#define KILN_MAX_SPLIT 3
#define KILN_MASKED_OUT (-1e30F)

/* On the CPU, a convolution or a matmul may be quantised: two operands of u8 or i8, less their zero points, give i32.
 * The zero points are further operands, of the same types: a scalar for the first, which also stands for padding, and a
 * vector with one for each of the result's columns. Without that they are 0 for i8, and 128 for u8. */
enum { KILN_INPUT_ZERO = 2, KILN_WEIGHTS_ZERO };
/* There, a window's MAXIMUM may be quantised too, with at least this many channels. */
#define KILN_MIN_QUANTIZED_POOL_CHANNELS 16

typedef enum kiln_primitive {
    /* The expression, element by element. All views have one shape; any types. */
    KILN_MAP,
    /* Numbers [kept..., reduced...] -> [kept...]: the output's rank says how many axes are kept. At least one is
     * reduced. The ARG kinds reduce exactly one axis, and give the first best position as i32. MAX and MIN propagate
     * NaN, and of nothing they give the type's lowest and highest value, infinite for floats. */
    KILN_REDUCE,
    /* Floats [..., n] -> [..., n], along the last axis. Takes an epilogue. */
    KILN_NORMALIZE,
    /* Numbers [..., n] -> [..., n]: the inclusive running SUM or PRODUCT along the last axis. */
    KILN_SCAN,
    /* Numbers [..., n] -> i32 [..., k]: the positions of the first k in stable order. NaN counts as the largest. */
    KILN_SORT,
    /* output[i] = the source's element at locate(i) + index[i] * indexing.stride. Inputs: the source, of any type, and
     * indices; all views have one shape. */
    KILN_GATHER,
    /* The reverse: updates[i] is combined into the output's element at locate(i) + index[i] * indexing.stride, in
     * row-major order of i. Inputs: the updates and indices; all views have one shape. Two updates can meet only if
     * they differ just in axes where the output's stride is 0. Any type to REPLACE; else numbers. */
    KILN_SCATTER,
    /* Pooling: floats [N, D, H, W, C] -> [N, D', H', W', C]. The input's C is a unit axis. */
    KILN_WINDOW,
    /* output[..., o, ...] = the sum over t of weights[o, t] * input[..., positions[o, t], ...], along resample.axis.
     * Inputs: floats; dense i32 positions, all in range; dense weights of the input's compute type. */
    KILN_RESAMPLE,
    /* Numbers [N, D, H, W, C] and weights [M, KD, KH, KW, C / groups] -> [N, D', H', W', M]. The input's C is a unit
     * axis. Takes an epilogue. */
    KILN_CONV,
    /* Numbers [B0, B1, M, K] and [B0, B1, K, N] -> [B0, B1, M, N]. Takes an epilogue. */
    KILN_MATMUL,
    /* softmax(scale * Q K^T + mask) V. Floats Q [B0, B1, M, K], K [B0, B1, N, K], V [B0, B1, N, E] and an optional mask
     * [B0, B1, M, N] -> [B0, B1, M, E]. A row whose scores are all -infinity gives NaN, as softmax does. */
    KILN_ATTENTION,
    /* A recurrent layer with ONNX's gates and default functions, on the CPU alone; elsewhere it is unrolled. In f32:
     * the inputs' part of the gates [T, directions, batch, gates * H], weights [directions, H, gates * H], the first
     * hidden state and memory [directions, batch, H], and optional i32 lengths [batch] -> [T + 2, directions, batch,
     * H]: each time's state, which is 0 past a length, and then the last state and memory. The first input's last axis
     * and the output's are unit axes. */
    KILN_RECUR,
    /* One of ir/builtins.h; or on the CPU alone, the step's own function, for work that follows pointers or iterates
     * until it converges. All views are dense, and the output has rank 1 or more. */
    KILN_CALL,
    KILN_PRIMITIVE_COUNT
} kiln_primitive;

typedef enum kiln_reduction {
    KILN_SUM,
    KILN_MEAN, /* floats only */
    KILN_PRODUCT,
    KILN_MAXIMUM,
    KILN_MINIMUM,
    KILN_ARG_MAXIMUM,
    KILN_ARG_MINIMUM,
    KILN_REPLACE, /* for scatter, which also takes SUM, PRODUCT, MAXIMUM and MINIMUM */
} kiln_reduction;

typedef enum kiln_normalization {
    KILN_SOFTMAX,
    KILN_LOG_SOFTMAX,
    KILN_STANDARDIZE, /* (x - mean) / sqrt(variance + epsilon) */
    KILN_RMS,         /* x / sqrt(mean(x * x) + epsilon) */
} kiln_normalization;

typedef enum kiln_cell {
    KILN_CELL_RNN,
    KILN_CELL_GRU,
    KILN_CELL_GRU_RESET_AFTER, /* its memory is the bias that the reset gate scales */
    KILN_CELL_LSTM,
} kiln_cell;

/* Along each of D, H and W, tap t of output o reads position o * stride + t * dilation - pad. `pad` may be negative.
 * Outside the input, a convolution reads 0 and pooling reads nothing. */
typedef struct kiln_taps {
    int64_t size[3], stride[3], dilation[3], pad[3];
} kiln_taps;

struct kiln_step;

/* Computes [first, end) of the output's first axis. `data[i]` is the first element of kiln_step_view(step, i). */
typedef void kiln_routine(const struct kiln_step *step, void *const *data, int64_t first, int64_t end, void *workspace);

typedef struct kiln_call_plan {
    const char *name; /* stands for the function */
    kiln_routine *function;
    uint64_t operations;
    size_t workspace_bytes;
    kiln_builtin builtin; /* in place of the function */
} kiln_call_plan;

/* How the CPU may multiply a step's f32 operands. */
typedef enum kiln_multiplication {
    KILN_MULTIPLY_F32,
    KILN_MULTIPLY_F16,    /* in f16 too, which is the model's own type */
    KILN_MULTIPLY_16_BIT, /* in any 16-bit format */
} kiln_multiplication;

typedef struct kiln_step {
    kiln_primitive primitive;
    int operand_count; /* the primitive's own inputs, which come first; 0 for a map */
    int input_count;   /* those, and then the ones that the expression loads */
    kiln_view *inputs;
    uint32_t constant_inputs; /* bit i: input i is known when kernels are prepared, so it can be packed */
    /* With an epilogue, the output and the expression's inputs have one shape: the primitive's result with its last
     * axis split into 1 to KILN_MAX_SPLIT axes. That is how a pixel shuffle rides along. */
    kiln_view output;
    /* The last instruction's value is stored. It has the output's type, or f32 for f16. With no instructions, the
     * primitive's result is stored. */
    int instruction_count;
    kiln_instruction *instructions;
    union {
        kiln_reduction reduction; /* reduce and scan */
        struct {
            kiln_normalization kind;
            double epsilon;
        } normalize;
        struct {
            bool descending;
        } sort;
        /* Gather and scatter. A negative index counts from `limit`. One that is still out of range is a fault: the
         * kernel reports it, and touches nothing there. */
        struct {
            int64_t stride, limit;
            kiln_reduction reduction;
        } indexing;
        struct {
            kiln_taps taps;
            kiln_reduction reduction; /* MAXIMUM or MEAN */
            /* MEAN divides by the number of taps at positions in [count_begin, count_end). */
            int64_t count_begin[3], count_end[3];
        } window;
        struct {
            int axis;
        } resample;
        struct {
            kiln_taps taps;
            int64_t groups;
        } conv;
        struct {
            double scale;
            bool zero_nan_rows; /* a row whose softmax is NaN gives 0 instead */
            bool mask_selects;  /* a mask of KILN_MASKED_OUT or less replaces the score, even a NaN, as Where does */
        } attention;
        struct {
            kiln_cell cell;
            bool backward; /* as a second direction always is */
        } recur;
        kiln_call_plan call;
    };
    const kiln_node *node; /* the one that it came from, or that its main work did */
    bool exact; /* the f32 operands hold integers whose sums f32 holds too, and must stay exact: no Winograd, no f16 */
    kiln_multiplication multiplication;
    kiln_type exact_weights; /* on the CPU, f16 or bf16 if that holds a matmul's constant f32 weights exactly; else 0 */
} kiln_step;

/* Puts the node's name and operator before the message. `node` may be NULL. */
void kiln_error_at_node(kiln_error *err, const kiln_node *node);

const char *kiln_primitive_name(kiln_primitive primitive);
bool kiln_primitive_takes_epilogue(kiln_primitive primitive);
uint64_t kiln_step_flops(const kiln_step *step);
/* Whether indices are added to the positions of kiln_step_view(step, index). */
bool kiln_step_indexes(const kiln_step *step, int index);
/* One more than the highest element of its block that the step may touch through input `index`, or through the output
 * if `index` is input_count. Unlike kiln_view_end(), it allows for indexing. */
int64_t kiln_step_reach(const kiln_step *step, int index);
/* Adds all that decides the result but the inputs' contents. */
void kiln_step_hash(kiln_hash *hash, const kiln_step *step);

static inline bool kiln_is_quantized(kiln_type type) { return type == KILN_U8 || type == KILN_I8; }

static inline bool kiln_step_is_quantized(const kiln_step *step) {
    return (step->primitive == KILN_CONV || step->primitive == KILN_MATMUL || step->primitive == KILN_WINDOW) &&
           kiln_is_quantized(step->inputs[0].type);
}

/* Input `index`, or the output if that is input_count. */
static inline const kiln_view *kiln_step_view(const kiln_step *step, int index) {
    return index < step->input_count ? &step->inputs[index] : &step->output;
}
