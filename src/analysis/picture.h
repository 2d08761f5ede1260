/* What geometry.c, reach.c and pixels.c share about picture-to-picture models. */
#pragma once

#include "ir/program.h"
#include "model/model.h"

/* Pictures have rank 4, or rank 3 with no batch axis. A port that does not say has the first. */
static inline int kiln_picture_rank(const kiln_port *port) { return port->rank == 3 ? 3 : 4; }
static inline kiln_type kiln_picture_type(const kiln_port *port) { return port->type ? port->type : KILN_F32; }

/* Sets the radius and the alignment from a model's program for a picture `size` pixels high, and one for a picture that
 * is larger by `growth` each way. With a growth of 0, they are the same program. */
kiln_status kiln_picture_find_reach(const kiln_program *small, const kiln_program *large, int64_t size, int64_t growth,
                                    kiln_picture_geometry *geometry, kiln_error *err);
