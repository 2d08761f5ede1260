/* The bounded sets of plans and of parts that a session keeps, the latest used first. */
#include "runtime/session.h"

#include <stdlib.h>

enum { PLANS_KEPT = 8 /* for each stage */, PARTS_KEPT = 8 };

kiln_status kiln_path_create(kiln_model *model, kiln_path *path, kiln_error *err) {
    path->model = model;
    path->plans = calloc(model->network.main.nodes.count + 1, sizeof(kiln_plan *));
    return path->plans ? KILN_OK : kiln_out_of_memory(err);
}

static void destroy_plans(kiln_plan **list) {
    while (*list) {
        kiln_plan *plan = *list;
        *list = plan->older;
        kiln_plan_destroy(plan);
    }
}

void kiln_path_free(kiln_path *path) {
    for (size_t i = 0; path->plans && i < path->model->network.main.nodes.count; i++) destroy_plans(&path->plans[i]);
    free(path->plans);
    for (size_t i = 0; i < path->bodies.capacity; i++) kiln_paths_free(&(kiln_path *){path->bodies.slots[i].value});
    kiln_table_free(&path->bodies);
    kiln_frame_free(&path->frame);
    kiln_model_release(path->model);
}

void kiln_paths_free(kiln_path **list) {
    while (*list) {
        kiln_path *path = *list;
        *list = path->older;
        kiln_path_free(path);
        free(path);
    }
}

typedef struct selection {
    const size_t *wanted;
    size_t count;
    const kiln_graph *whole;
} selection;

static kiln_status select_outputs(kiln_network *network, void *user, kiln_error *err) {
    const selection *chosen = user;
    if (chosen->count > chosen->whole->outputs.count)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "%zu outputs are wanted, but the model has %zu", chosen->count,
                         chosen->whole->outputs.count);
    network->main.outputs.count = chosen->count;
    for (size_t i = 0; i < chosen->count; i++) {
        KILN_TRY(kiln_check_index(chosen->wanted[i], chosen->whole->outputs.count, "output", err));
        network->main.outputs.items[i] = chosen->whole->outputs.items[chosen->wanted[i]];
    }
    return KILN_OK;
}

static kiln_status make_part(const kiln_model *whole, const size_t *wanted, size_t count, kiln_path **out,
                             kiln_error *err) {
    if (!(*out = calloc(1, sizeof **out))) return kiln_out_of_memory(err);
    kiln_model *part = NULL;
    kiln_status status =
        kiln_model_derive(whole, select_outputs, &(selection){wanted, count, &whole->network.main}, &part, err);
    if (!status) status = kiln_path_create(part, *out, err);
    if (status) kiln_paths_free(out);
    return status;
}

kiln_status kiln_session_find_path(kiln_session *session, const size_t *wanted, size_t count, kiln_path **out,
                                   kiln_error *err) {
    const kiln_hash key = kiln_hash_bytes(wanted, count * sizeof *wanted);
    kiln_path **link = &session->parts;
    for (int passed = 1; *link && !kiln_hash_equal((*link)->wanted, key); passed++)
        passed == PARTS_KEPT ? kiln_paths_free(link) : (void)(link = &(*link)->older);
    if ((*out = *link))
        *link = (*out)->older;
    else
        KILN_TRY(make_part(session->whole.model, wanted, count, out, err));
    (*out)->wanted = key;
    (*out)->older = session->parts;
    session->parts = *out;
    return KILN_OK;
}

kiln_status kiln_session_find_plan(kiln_session *session, kiln_path *path, size_t first, kiln_plan **out,
                                   kiln_error *err) {
    kiln_plan **link = &path->plans[first];
    for (int passed = 1; *link; passed++) {
        bool matches = false;
        KILN_TRY(kiln_stage_matches(&(*link)->stage, session->frame.tensors, &matches, err));
        if (matches) break;
        passed == PLANS_KEPT ? destroy_plans(link) : (void)(link = &(*link)->older);
    }
    if ((*out = *link))
        *link = (*out)->older;
    else
        KILN_TRY(kiln_session_make_plan(session, path->model, first, out, err));
    if ((*out)->stage.evaluated) return KILN_OK;
    (*out)->older = path->plans[first];
    path->plans[first] = *out;
    return KILN_OK;
}
