/* Feeds a picture model's further inputs, and maps its range of values, with ordinary nodes around it. */
#include "analysis/picture.h"
#include "import/pieces.h"

#include <kiln/picture.h>
#include <math.h>
#include <stdlib.h>

#define RANGE_KEY "value_range"
#define UNIT_RANGE "0,1"

typedef struct request {
    const kiln_model *model;
    const kiln_picture_adaptation *adaptation;
    size_t picture; /* the input's index */
} request;

const char *kiln_picture_metadata(const kiln_model *model, const char *wanted) {
    const char *key, *value, *latest = NULL;
    for (size_t i = 0; kiln_model_metadata(model, i, &key, &value); i++)
        if (!strcmp(key, wanted)) latest = value;
    return latest;
}

bool kiln_model_has_unit_range(const kiln_model *model) {
    const char *range = kiln_picture_metadata(model, RANGE_KEY);
    return range && !strcmp(range, UNIT_RANGE);
}

static const kiln_input_value *value_for(const kiln_picture_adaptation *a, const char *name) {
    for (size_t i = 0; i < a->input_count; i++)
        if (!strcmp(a->inputs[i].name, name)) return &a->inputs[i];
    return NULL;
}

/* A declared size that equals the picture's is taken to be the size that both were traced with. */
static int size_of_axis(kiln_editor *e, const kiln_port *port, int axis, int picture, const kiln_port *picture_port) {
    enum { MOST_CHANNELS = 4 };
    const int64_t size = port->dimensions[axis].size;
    const bool same_rank = port->rank == picture_port->rank;
    const int64_t beside = same_rank ? picture_port->dimensions[axis].size : 1;
    const bool is_channels = beside > 0 && beside <= MOST_CHANNELS;
    if (!is_channels && (size < 0 || size == beside)) return kiln_edit_sizes(e, picture, axis, 1);
    return kiln_edit_list(e, KILN_LIST(size < 0 ? 1 : size));
}

static void feed_input(kiln_editor *e, int input, const kiln_port *port, double value, int picture,
                       const kiln_port *picture_port) {
    int x = kiln_edit_cast(e, kiln_edit_array(e, NULL, KILN_F64, 0, NULL, &value), kiln_picture_type(port));
    int sizes[KILN_MAX_RANK];
    for (int axis = 0; axis < port->rank; axis++) sizes[axis] = size_of_axis(e, port, axis, picture, picture_port);
    if (port->rank > 0) x = KILN_EDIT_OP(e, "Expand", x, kiln_edit_concat(e, port->rank, sizes, 0));
    kiln_picture_connect(e, x, input);
}

static int affine(kiln_editor *e, int x, double factor, double addend) {
    x = kiln_edit_times(e, x, (float)factor);
    return KILN_EDIT_OP(e, "Add", x, kiln_edit_scalar(e, (float)addend));
}

static kiln_status wrap(kiln_network *network, void *user, kiln_error *err) {
    const request *r = user;
    const kiln_picture_adaptation *a = r->adaptation;
    const kiln_graph *own = &r->model->network.main;
    const double span = a->white - a->black;
    kiln_editor e = kiln_edit(network, 21, err);
    network->main.inputs.count = network->main.outputs.count = network->main.nodes.count = 0;

    const kiln_port *own_port = kiln_model_input(r->model, r->picture);
    kiln_port port = *own_port;
    if (span) port.type = KILN_F32;
    const int picture = kiln_edit_input(&e, "picture", port.type, -1, NULL);
    kiln_edit_declare(&e, picture, &port);
    const int x = span ? kiln_edit_cast(&e, affine(&e, picture, span, a->black), kiln_picture_type(own_port)) : picture;
    kiln_picture_connect(&e, x, own->inputs.items[r->picture]);
    for (size_t i = 0; i < own->inputs.count; i++) {
        const kiln_port *other = kiln_model_input(r->model, i);
        if (i != r->picture)
            feed_input(&e, own->inputs.items[i], other, value_for(a, other->name)->value, picture, &port);
    }
    for (size_t i = 0; i < own->nodes.count; i++)
        if (!KILN_APPEND(network->main.nodes, own->nodes.items[i])) return kiln_out_of_memory(err);
    const int y = own->outputs.items[0];
    kiln_edit_output(&e, span ? affine(&e, kiln_edit_cast(&e, y, KILN_F32), 1 / span, -a->black / span) : y);
    if (span) kiln_edit_metadata(&e, RANGE_KEY, UNIT_RANGE);
    return e.status;
}

static kiln_status check_value(const request *r, const kiln_input_value *given, kiln_error *err) {
    size_t index;
    KILN_TRY(kiln_model_find_input(r->model, given->name, &index, err));
    const kiln_port *port = kiln_model_input(r->model, index);
    if (value_for(r->adaptation, given->name) != given)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the input \"%s\" is given two values", given->name);
    if (port->kind != KILN_ARRAY || port->type == KILN_STRING || port->rank > KILN_MAX_RANK)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the input \"%s\" takes no number", given->name);
    if (!isfinite(given->value) || (kiln_type_is_integer(port->type) && given->value != floor(given->value)))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the input \"%s\" is %s, which %g is not", given->name,
                         kiln_type_name(kiln_picture_type(port)), given->value);
    return KILN_OK;
}

static kiln_status find_picture(request *r, kiln_error *err) {
    kiln_text names = {0};
    size_t count = 0;
    for (size_t i = 0; i < kiln_model_input_count(r->model); i++) {
        const char *name = kiln_model_input(r->model, i)->name;
        if (value_for(r->adaptation, name)) continue;
        kiln_text_append(&names, "%s\"%s\"", count++ ? ", " : "", name);
        r->picture = i;
    }
    if (count > 1)
        kiln_error_set(err, KILN_INVALID_ARGUMENT,
                       "the model has the inputs %s; give all but the picture a value (--model-input NAME=VALUE)",
                       names.data ? names.data : "?");
    free(names.data);
    if (!count) return kiln_fail(err, KILN_INVALID_ARGUMENT, "no input of the model is left for the picture");
    return count == 1 ? KILN_OK : KILN_INVALID_ARGUMENT;
}

kiln_status kiln_model_adapt_picture(const kiln_model *model, const kiln_picture_adaptation *adaptation,
                                     kiln_model **out, kiln_error *err) {
    if (out) *out = NULL;
    if (!model || !adaptation || !kiln_model_output_count(model) || (adaptation->input_count && !adaptation->inputs))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a picture model and an adaptation are needed");
    const double span = adaptation->white - adaptation->black;
    if (!isfinite((float)span) || span < 0 || (!span && adaptation->white))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a range's number for white must be above its number for black");
    request r = {model, adaptation};
    for (size_t i = 0; i < adaptation->input_count; i++) KILN_TRY(check_value(&r, &adaptation->inputs[i], err));
    KILN_TRY(find_picture(&r, err));
    return kiln_model_derive(model, wrap, &r, out, err);
}
