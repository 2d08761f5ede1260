/* What the parts of the ONNX importer share. */
#pragma once

#include "import/import.h"
#include "ir/edit.h"

#include <onnx.pb-c.h>

typedef ProtobufCBinaryData onnx_bytes;
typedef KilnOnnx__Attribute onnx_attribute;
typedef KilnOnnx__Function onnx_function;
typedef KilnOnnx__Node onnx_node;

/* ---- message.c ---- */

/* Unpacks one message into `arena`, and stores its address in the pointer at `out`. Its `bytes` fields are not copied:
 * they point into `bytes`. */
kiln_status kiln_onnx_unpack(const ProtobufCMessageDescriptor *descriptor, onnx_bytes bytes, kiln_arena *arena,
                             void *out, kiln_error *err);
#define ONNX_UNPACK(message, ...) kiln_onnx_unpack(&kiln_onnx__##message##__descriptor, __VA_ARGS__)

/* ---- tensor.c and external.c ---- */

/* Where tensors' elements may lie. */
typedef struct onnx_storage {
    kiln_mapping *model; /* NULL if the messages are in memory that is not kept */
    const char *folder;  /* what precedes external files' locations; with NULL, they are among `files` */
    const kiln_external_file *files;
    size_t file_count;
    kiln_table external;  /* kiln_mapping by location */
    uint64_t *file_bytes; /* if not NULL, grows by the size of each of those */
} onnx_storage;

/* If `name` is not NULL, it receives a copy in `arena` of the tensor's name. */
kiln_status kiln_onnx_tensor(onnx_storage *storage, onnx_bytes bytes, kiln_arena *arena, const char **name,
                             kiln_tensor **out, kiln_error *err);
kiln_status kiln_onnx_sparse_tensor(onnx_storage *storage, onnx_bytes bytes, kiln_arena *arena, const char **name,
                                    kiln_tensor **out, kiln_error *err);
kiln_status kiln_onnx_element_type(int32_t number, kiln_type *out, kiln_error *err);
kiln_status kiln_onnx_check_rank(size_t rank, kiln_error *err);

/* Finds the `size` bytes of a tensor that is stored in another file. The mapping, if any, is borrowed. */
kiln_status kiln_onnx_external(onnx_storage *storage, const KilnOnnx__Tensor *tensor, size_t size,
                               kiln_mapping **mapping, onnx_bytes *out, kiln_error *err);
void kiln_onnx_storage_free(onnx_storage *storage);

/* ---- type.c ---- */

/* Reads a TypeProto. The port's dimensions are in `arena`. */
kiln_status kiln_onnx_type(onnx_bytes bytes, kiln_arena *arena, kiln_port *out, kiln_error *err);

/* ---- graph.c, attribute.c and function.c ---- */

typedef struct onnx_importer {
    kiln_editor edit;
    onnx_storage storage;
    const KilnOnnx__Model *model;
    kiln_table functions; /* onnx_function by domain, name and overload */
    int64_t inlining_budget;
    int depth;
    kiln_error *err;
} onnx_importer;

/* One call of a model-local function. */
typedef struct onnx_call {
    const onnx_function *function;
    const char *name; /* of the calling node */
    const struct onnx_scope *caller;
    kiln_table arguments, defaults; /* onnx_attribute by name */
} onnx_call;

/* The names in a graph or a function's body. */
typedef struct onnx_scope {
    const struct onnx_scope *outer; /* NULL for the main graph, and for a function's body */
    const onnx_call *call;          /* of the function that it is in, if any */
    kiln_table values;              /* int by name */
    kiln_arena arena;               /* its messages */
} onnx_scope;

const char *kiln_onnx_domain(const char *domain); /* "" for "ai.onnx" */
/* The value that a name stands for in this very scope, or NULL. */
const int *kiln_onnx_local(const onnx_scope *scope, const char *name);
kiln_status kiln_onnx_bind(onnx_importer *in, onnx_scope *scope, const char *name, int value);
/* Goes a level deeper. kiln_onnx_leave() comes back, even after a failure, and frees the scope. */
kiln_status kiln_onnx_enter(onnx_importer *in);
void kiln_onnx_leave(onnx_importer *in, onnx_scope *scope);
/* Adds nodes to the editor's graph. Their outputs are new values, but for names that the scope has already. */
kiln_status kiln_onnx_nodes(onnx_importer *in, onnx_scope *scope, const onnx_bytes *nodes, size_t count);
/* Fills the editor's graph. */
kiln_status kiln_onnx_graph(onnx_importer *in, const onnx_scope *outer, const onnx_call *call, onnx_bytes bytes);

/* Gives the network its description (description.c). */
kiln_status kiln_onnx_description(onnx_importer *in, kiln_arena *scratch);

/* Gives the editor's latest node the attributes of `node`. */
kiln_status kiln_onnx_attributes(onnx_importer *in, onnx_scope *scope, const onnx_node *node);
/* Makes `value` the constant that a Constant node gives. */
kiln_status kiln_onnx_constant(onnx_importer *in, onnx_scope *scope, const onnx_node *node, int value);

kiln_status kiln_onnx_list_functions(onnx_importer *in, kiln_arena *arena);
const onnx_function *kiln_onnx_find_function(const onnx_importer *in, const onnx_node *node);
/* Adds the function's body in place of `node`, whose name, inputs and outputs are those of `resolved`. */
kiln_status kiln_onnx_inline(onnx_importer *in, const onnx_scope *caller, const onnx_function *function,
                             const onnx_node *node, const kiln_node *resolved);
/* Counts `bytes` of messages that are imported again because a function is called again. */
kiln_status kiln_onnx_spend(onnx_importer *in, size_t bytes);
