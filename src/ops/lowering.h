/* Lowering nodes, for whoever plans a run. */
#pragma once

#include "ir/builder_state.h"
#include "ops/op.h"

typedef struct kiln_lowering kiln_lowering;

/* What kiln_prepared() keeps. A zeroed one is empty. */
typedef struct kiln_preparations {
    kiln_table results;
    KILN_ARRAY_OF(kiln_arena) arenas;
} kiln_preparations;

void kiln_preparations_free(kiln_preparations *preparations);

struct kiln_lowering {
    kiln_builder builder; /* first, so that operators' calls find the rest */
    const kiln_network *network;
    kiln_table items; /* of the values that are known. Whoever began the lowering frees it. */
    /* Gives a value that is no constant and that no node of this lowering has made. */
    kiln_item (*import)(kiln_lowering *lowering, int value);
    /* Returns only if every value that it imports can be read. */
    void (*require_host)(kiln_lowering *lowering);
    bool nesting_forbidden;
    kiln_preparations *preparations; /* NULL unless the lowering is repeated on every run */
    struct kiln_symbolic *symbolic;  /* NULL unless symbolic shapes are inferred */
};

void kiln_lower_node(kiln_lowering *lowering, const kiln_node *node);
/* The part of that which is the operator's own, for the current node. */
void kiln_call_lowering(kiln_builder *b);
kiln_item kiln_lowering_item(kiln_lowering *lowering, int value);
