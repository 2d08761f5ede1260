/* The bounded sets of plans and of parts that a session keeps, the latest used first. */
#include "runtime/session.h"

#include <stdlib.h>

enum { PLANS_KEPT = 8 /* for each stage */, PARTS_KEPT = 8 };

kiln_status kiln_submodel_create(kiln_model *model, kiln_hash identity, kiln_submodel *submodel, kiln_error *err) {
    submodel->model = model;
    submodel->plans = calloc(model->network.main.nodes.count + 1, sizeof(kiln_plan *));
    submodel->evaluated = calloc(model->network.main.nodes.count + 1, sizeof(bool));
    submodel->identity = identity;
    return submodel->plans && submodel->evaluated ? KILN_OK : kiln_out_of_memory(err);
}

static void destroy_plans(kiln_plan **list) {
    while (*list) {
        kiln_plan *plan = *list;
        *list = plan->older;
        kiln_plan_destroy(plan);
    }
}

static void empty_submodel(kiln_submodel *submodel) {
    for (size_t i = 0; submodel->plans && i < submodel->model->network.main.nodes.count; i++)
        destroy_plans(&submodel->plans[i]);
    for (size_t i = 0; i < submodel->bodies.capacity; i++)
        kiln_submodels_free(&(kiln_submodel *){submodel->bodies.slots[i].value});
    kiln_table_free(&submodel->bodies);
}

void kiln_session_forget_plans(kiln_session *session) {
    empty_submodel(&session->whole);
    for (kiln_submodel *part = session->parts; part; part = part->older) empty_submodel(part);
    kiln_engine_release_memory(&session->cpu);
    kiln_engine_release_memory(&session->gpu);
}

void kiln_submodel_free(kiln_submodel *submodel) {
    empty_submodel(submodel);
    free(submodel->plans);
    free(submodel->evaluated);
    kiln_frame_free(&submodel->frame);
    kiln_model_release(submodel->model);
}

void kiln_submodels_free(kiln_submodel **list) {
    while (*list) {
        kiln_submodel *submodel = *list;
        *list = submodel->older;
        kiln_submodel_free(submodel);
        free(submodel);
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

static kiln_status make_part(const kiln_model *whole, kiln_hash identity, const size_t *wanted, size_t count,
                             kiln_submodel **out, kiln_error *err) {
    if (!(*out = calloc(1, sizeof **out))) return kiln_out_of_memory(err);
    kiln_model *part = NULL;
    kiln_status status =
        kiln_model_derive(whole, select_outputs, &(selection){wanted, count, &whole->network.main}, &part, err);
    if (!status) status = kiln_submodel_create(part, identity, *out, err);
    if (status) kiln_submodels_free(out);
    return status;
}

kiln_status kiln_session_find_submodel(kiln_session *session, const size_t *wanted, size_t count, kiln_submodel **out,
                                       kiln_error *err) {
    kiln_hash key = session->whole.identity;
    kiln_hash_add(&key, wanted, count * sizeof *wanted);
    kiln_submodel **member = &session->parts;
    for (int passed = 1; *member && !kiln_hash_equal((*member)->identity, key); passed++)
        if (passed == PARTS_KEPT)
            kiln_submodels_free(member);
        else
            member = &(*member)->older;
    if ((*out = *member))
        *member = (*out)->older;
    else
        KILN_TRY(make_part(session->whole.model, key, wanted, count, out, err));
    (*out)->older = session->parts;
    session->parts = *out;
    return KILN_OK;
}

/* Whether the plan is right for the frame's tensors, once it is resized. `*spoiled` if that failed. */
static kiln_status fit_plan(kiln_plan *plan, const kiln_frame *frame, bool *fits, bool *spoiled, kiln_error *err) {
    int64_t lengths[KILN_MAX_LENGTHS];
    KILN_TRY(kiln_stage_matches(&plan->stage, frame->tensors, frame->overwritten_by, fits, err));
    if (!*fits || !plan->range.count) return KILN_OK;
    *fits = kiln_range_find_lengths(&plan->range, &plan->stage, frame->tensors, lengths);
    *spoiled = *fits && !kiln_plan_resize(plan, lengths);
    return KILN_OK;
}

kiln_status kiln_session_find_plan(kiln_session *session, kiln_submodel *submodel, size_t first, kiln_plan **out,
                                   kiln_error *err) {
    kiln_plan **plans = &submodel->plans[first], **place = plans;
    bool fits = false, spoiled = false;
    for (; *place; place = &(*place)->older) {
        KILN_TRY(fit_plan(*place, &session->frame, &fits, &spoiled, err));
        if (fits) break;
    }
    if ((*out = *place)) *place = (*out)->older;
    if (!*out || spoiled) {
        kiln_plan *unfit = *out; /* its weights stay until the next plan has taken them */
        place = plans;
        for (int kept = 1; *place && kept < PLANS_KEPT; kept++) place = &(*place)->older;
        destroy_plans(place);
        const kiln_status status = kiln_session_make_plan(session, submodel, first, spoiled ? NULL : *plans, out, err);
        kiln_plan_destroy(unfit);
        if (status || (*out)->stage.evaluated) return status;
    }
    (*out)->older = *plans;
    *plans = *out;
    return KILN_OK;
}
