/* What the analyses of picture-to-picture models share. */
#pragma once

#include "ir/edit.h"
#include "ir/program.h"
#include "model/model.h"

/* Pictures have rank 4, or rank 3 with no batch axis. A port that does not say has the first. */
static inline int kiln_picture_rank(const kiln_port *port) { return port->rank == 3 ? 3 : 4; }
static inline kiln_type kiln_picture_type(const kiln_port *port) { return port->type ? port->type : KILN_F32; }

/* The least common multiple of positive numbers. */
static inline int64_t kiln_picture_common_multiple(int64_t a, int64_t b) {
    int64_t multiple = a;
    while (multiple % b) multiple += a;
    return multiple;
}

/* NULL if the model has no such metadata. */
const char *kiln_picture_metadata(const kiln_model *model, const char *key);
/* Makes `from` the source of `to`, which was an input. */
void kiln_picture_connect(kiln_editor *e, int from, int to);

/* What a model's nodes say of the sizes that it may take, in input pixels. */
typedef struct kiln_picture_strides {
    int64_t period;     /* a multiple of the total stride of every feature map */
    int64_t extent;     /* of the widest kernel */
    bool has_attention; /* so its masks may be large, and an export may have them built in for one size */
} kiln_picture_strides;

kiln_status kiln_picture_find_strides(const kiln_model *model, kiln_picture_strides *out, kiln_error *err);

/* A model's programs for a square picture of `size` pixels, and for one that is larger by `growth` each way. With a
 * growth of 0, they are the same program, and `size` is its height. */
typedef struct kiln_picture_programs {
    kiln_program *small, *large;
    int64_t size, growth;
    double pixels; /* of the large one's input */
} kiln_picture_programs;

/* Sets the radius and the alignment. */
kiln_status kiln_picture_find_reach(const kiln_picture_programs *programs, kiln_picture_geometry *geometry,
                                    kiln_error *err);
/* Sets the memory and the operations for each pixel. It optimises the large program, and so comes last. */
kiln_status kiln_picture_find_costs(const kiln_picture_programs *programs, kiln_picture_geometry *geometry,
                                    kiln_error *err);
