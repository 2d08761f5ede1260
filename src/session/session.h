/* The inside of a session. */
#pragma once

#include "session/plan.h"

struct kiln_session {
    kiln_model *model;
    kiln_engine engine;
    kiln_cache *cache;
    kiln_plan **plans;            /* for each node, the plans that begin there, the latest used first */
    kiln_session_figures figures; /* of the latest run */
    /* During a run: */
    kiln_tensor **frame; /* a reference to each value that is known and still needed */
    struct kiln_destination {
        kiln_tensor *target; /* a tensor of the caller's that the value may be computed in */
        bool handed_over;    /* the caller wants a new tensor */
    } * destinations;        /* for each value */
    kiln_tensor **made;      /* for each output, the new tensor that the caller gets if the run succeeds */
    int *held;               /* the values in `frame` */
    size_t held_count;
};

/* The plan for the frame's tensors that begins at node `first`, made now if there is none. The session owns it, unless
 * its stage is `evaluated`. */
kiln_status kiln_session_find_plan(kiln_session *session, size_t first, kiln_plan **out, kiln_error *err);

/* Checks tensors against what the model declares of its inputs. */
kiln_status kiln_check_inputs(const kiln_model *model, kiln_tensor *const *inputs, size_t count, kiln_error *err);
