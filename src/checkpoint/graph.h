/* Writes an ONNX graph in memory, for libkiln to load. Nothing here returns a status: a failure leaves through
 * longjmp() to ck_graph_build(), which frees all that was allocated. */
#pragma once

#include "base/math.h"
#include "checkpoint/read/weights.h"

typedef struct ck_graph ck_graph;

/* A tensor in the graph. A zeroed one stands for an optional input that is left out. */
typedef struct ck_value {
    ck_graph *graph;
    const char *name;
    /* Of a feature map, which is NCHW. A node's result inherits them from its first input. */
    int64_t channels;
    double scale; /* its size against the input's */
} ck_value;

typedef struct ck_ints {
    size_t count;
    const int64_t *at;
} ck_ints;

#define CK_INTS(...) ((ck_ints){KILN_COUNT(((const int64_t[]){__VA_ARGS__})), (const int64_t[]){__VA_ARGS__}})
#define CK_VALUES(...) KILN_COUNT(((const ck_value[]){__VA_ARGS__})), ((const ck_value[]){__VA_ARGS__})
#define CK_ABSENT ((ck_value){0})

/* Calls `describe`, which adds the input, the nodes and the output. */
kiln_status ck_graph_build(void (*describe)(ck_graph *graph, void *user), void *user, kiln_model **out,
                           kiln_error *err);

/* Fails with KILN_UNSUPPORTED. */
_Noreturn void ck_refuse(ck_graph *graph, const char *format, ...) KILN_PRINTF(2, 3);
/* Zeroed memory and text that last until the model is loaded. */
void *ck_allocate(ck_graph *graph, int64_t count, size_t size);
const char *ck_format_v(ck_graph *graph, const char *format, va_list arguments) KILN_PRINTF(2, 0);
const char *ck_format(ck_graph *graph, const char *format, ...) KILN_PRINTF(2, 3);

/* With a `side` of 0, the picture may have any size. */
ck_value ck_graph_input(ck_graph *graph, int64_t channels, int64_t side);
void ck_graph_output(ck_value x);
void ck_graph_metadata(ck_graph *graph, const char *key, const char *value);
/* Later nodes are called after this, in profiles and messages. */
void ck_graph_label(ck_graph *graph, const char *label);

/* `data` is not copied, and lasts until the model is loaded. */
ck_value ck_constant(ck_graph *graph, kiln_type type, ck_ints shape, const void *data);
ck_value ck_float(ck_graph *graph, double number);
/* A vector of int64. */
ck_value ck_list(ck_graph *graph, ck_ints numbers);
#define CK_VECTOR(graph, ...) ck_list(graph, CK_INTS(__VA_ARGS__))

/* Adds a node with one output. `op` is of ONNX's opset 21, or is "com.microsoft." and a name. */
ck_value ck_node(const char *op, size_t count, const ck_value *inputs);
#define CK_OP(op, ...) ck_node(op, CK_VALUES(__VA_ARGS__))

/* These set an attribute of the latest node, which made `x`, and return `x`. */
ck_value ck_with_int(ck_value x, const char *name, int64_t number);
ck_value ck_with_ints(ck_value x, const char *name, ck_ints numbers);
ck_value ck_with_float(ck_value x, const char *name, double number);
ck_value ck_with_text(ck_value x, const char *name, const char *text);
