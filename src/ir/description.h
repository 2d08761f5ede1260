/* What a file says about its model that no run depends on. It lies in the network's arena. */
#pragma once

#include <kiln/description.h>

typedef struct kiln_denotation {
    const char *text;
    int axis; /* -1 for the whole tensor */
    const struct kiln_denotation *next;
} kiln_denotation;

typedef struct kiln_denoted_port {
    const char *name;
    const kiln_denotation *denotations;
    const struct kiln_denoted_port *next;
} kiln_denoted_port;

typedef struct kiln_description {
    kiln_model_description fields;
    const kiln_denoted_port *ports; /* those that have a denotation */
} kiln_description;
