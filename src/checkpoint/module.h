/* A PyTorch module's part of the state dict: the weights whose names begin with its path. */
#pragma once

#include "checkpoint/graph.h"

/* What all the modules of one checkpoint share. */
typedef struct ck_network {
    ck_weights *weights;
    ck_value input;
} ck_network;

typedef struct ck_module {
    ck_graph *graph;
    ck_network *network;
    const char *prefix; /* "" or "layers.0." */
} ck_module;

/* The format gives a path below the module, such as "blocks.%d.attn". */
ck_module ck_child(ck_module m, const char *format, ...) KILN_PRINTF(2, 3);
bool ck_has(ck_module m, const char *format, ...) KILN_PRINTF(2, 3);
/* Fails unless the weight is there and has elements. */
const ck_weight *ck_get(ck_module m, const char *format, ...) KILN_PRINTF(2, 3);
/* The same, for a weight that must have `count` elements. */
const float *ck_numbers(ck_module m, const char *name, int64_t count);
/* The length of an nn.Sequential or nn.ModuleList: one more than the highest number that has weights. */
int ck_length(ck_module m, const char *list);
/* Counts the weights whose names begin so as used, though the graph has no need of them. */
void ck_skip(ck_module m, const char *beginning);

/* Fails, naming the weight and its shape, unless `fits`. */
void ck_require_fit(ck_module m, const ck_weight *weight, bool fits);
/* The whole number whose square is `area`, which was found from `weight`. */
int64_t ck_side(ck_module m, const ck_weight *weight, int64_t area);
