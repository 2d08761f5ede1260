/* The inside of a session. */
#pragma once

#include "runtime/frame.h"

/* The session's model, or the part of it that some outputs need, with its plans. */
typedef struct kiln_submodel {
    kiln_model *model;
    kiln_plan **plans;  /* for each node, the plans that begin there, the latest used first */
    bool *evaluated;    /* for each node: its latest plan was good for one run only */
    kiln_hash identity; /* the same in every session of the model */
    struct kiln_submodel *older;
    kiln_table bodies; /* the submodels of its nested stages, by their identities */
    kiln_frame frame;  /* a body's own, which changes places with the session's while it runs */
} kiln_submodel;

/* A run's arguments. */
typedef struct kiln_request {
    kiln_submodel *submodel;
    kiln_tensor *const *inputs;
    size_t input_count;
    kiln_tensor **outputs; /* NULL if no results are wanted */
    const bool *owned;     /* if not NULL, the outputs that are released and replaced if they do not fit */
    const kiln_profiler *profiler;
} kiln_request;

/* A session serves one run at a time. For threads that run it at once, it makes replicas of itself, which have arenas
 * and recordings of their own, and share its executables and weights. */
typedef struct kiln_replicas {
    _Atomic(kiln_session *) next;
    kiln_session *original; /* the session itself, if it is no replica */
    atomic_bool busy;
    kiln_session *next_cancelled; /* the next run under the same kiln_cancellation */
    kiln_session_figures figures; /* as its latest run left them */
    /* Only the original's are used: */
    kiln_mutex planning; /* held while a plan is made, so that it is compiled only once */
    kiln_mutex lock;     /* over every replica's `figures`, and `latest` */
    kiln_session *latest;
    kiln_device *device;
    char *cache, *shipped_cache;
} kiln_replicas;

struct kiln_session {
    kiln_replicas replicas;
    kiln_session_options options;
    kiln_cache *cache;
    kiln_engine cpu, gpu;                        /* `gpu` is started only for a GPU */
    kiln_engine *engine;                         /* the one for the session's device */
    KILN_ARRAY_OF(kiln_device *) failed_devices; /* that it has moved from; the caller may have borrowed them */
    kiln_submodel whole, *parts;
    kiln_frame frame;
    kiln_tensor **made;           /* for each output, the new tensor that the caller gets if the run succeeds */
    kiln_session_figures figures; /* of the latest run */
    kiln_observer observer;
    atomic_bool cancelled;
    atomic_uint running_in; /* while a run is under way, kiln_process_generation(); otherwise 0 */
    struct {
        kiln_tensor **inputs, **outputs;
        bool *owned; /* the outputs that are not the caller's */
        kiln_session_state state;
    } bound;
    struct {
        bool started;
        unsigned started_in; /* the generation of the process that has the thread */
        kiln_thread thread;
        kiln_status status;
        kiln_error error;
    } background;
};

/* Fails in a forked child, if that lacks threads that the session needs: a GPU driver's, or a run's. */
kiln_status kiln_session_check_process(const kiln_session *session, kiln_error *err);
/* Fails for a NULL session, for one whose background run has not been waited for, and for one that a fork has left
 * unusable. */
kiln_status kiln_session_check_idle(const kiln_session *session, kiln_error *err);

/* ---- replicas.c ---- */

/* Does the work on the session or a replica, whichever is free, with the submodel that the options ask for. */
kiln_status kiln_session_take_turn(kiln_session *session, const kiln_run_options *options, size_t output_count,
                                   kiln_request request,
                                   kiln_status (*work)(kiln_session *, const kiln_request *, kiln_error *),
                                   kiln_error *err);
/* At the end of a run. */
void kiln_session_publish_figures(kiln_session *session);
/* Fails if options have a field set that this version does not know. */
kiln_status kiln_check_reserved(const uint64_t *reserved, size_t count, kiln_error *err);

/* ---- submodels.c ---- */

kiln_status kiln_submodel_create(kiln_model *model, kiln_hash identity, kiln_submodel *submodel,
                                 kiln_error *err); /* takes over the reference */
void kiln_submodel_free(kiln_submodel *submodel);
/* Frees all that the session keeps for the shapes that it has seen: plans, packed weights and arenas. */
void kiln_session_forget_plans(kiln_session *session);
/* Frees a list of parts. */
void kiln_submodels_free(kiln_submodel **list);
kiln_status kiln_session_find_submodel(kiln_session *session, const size_t *wanted, size_t count, kiln_submodel **out,
                                       kiln_error *err);
/* The plan for the frame's tensors that begins at node `first`, made now if there is none. The submodel owns it, unless
 * its stage is `evaluated`. */
kiln_status kiln_session_find_plan(kiln_session *session, kiln_submodel *submodel, size_t first, kiln_plan **out,
                                   kiln_error *err);

/* ---- placement.c ---- */

/* A plan from another session's executable; or else lowers and builds one, on the device that the options call for.
 * Where the frame's sizes differ from those of the `earlier` plans for the same node, it serves a range of them if it
 * can. */
kiln_status kiln_session_make_plan(kiln_session *session, kiln_submodel *submodel, size_t first,
                                   const kiln_plan *earlier, kiln_plan **out, kiln_error *err);

/* ---- lengths.c ---- */

/* The sizes that a plan for the frame's tensors should leave open, for free(); NULL if there are none. */
kiln_open_axis *kiln_choose_open_axes(const kiln_plan *plans, kiln_tensor *const *frame, size_t *count);

/* ---- failover.c ---- */

/* After work that ended with `status`: whether the session has moved to another device, where it may be done again. */
bool kiln_session_fail_over(kiln_session *session, kiln_status status, const kiln_error *cause);

/* ---- run.c ---- */

kiln_status kiln_session_serve(kiln_session *session, const kiln_request *request, kiln_error *err);
/* From the inputs in the session's frame to the outputs there. */
kiln_status kiln_session_run_stages(kiln_session *session, const kiln_request *request, kiln_error *err);
/* Plans the first stage, and gives it memory if `allocate`. Then each `owned` output whose shape the stage tells
 * gets a tensor of that shape. */
kiln_status kiln_session_plan_ahead(kiln_session *session, const kiln_request *request, bool allocate, kiln_error *err);

/* ---- nested.c ---- */

/* Runs the node of a nested stage on the session's frame. */
kiln_status kiln_session_run_nested(kiln_session *session, const kiln_request *request, const kiln_node *node,
                                    kiln_error *err);

/* ---- observe.c ---- */

/* Runs a debug session's plan of one node between the observer's callbacks. */
kiln_status kiln_session_run_observed(kiln_session *session, const kiln_request *request, kiln_plan *plan,
                                      kiln_error *err);

/* ---- inputs.c ---- */

/* Check tensors against what the model declares of its inputs. */
kiln_status kiln_check_input(const kiln_port *port, const kiln_tensor *tensor, kiln_error *err);
kiln_status kiln_check_inputs(const kiln_model *model, kiln_tensor *const *inputs, size_t count, kiln_error *err);
