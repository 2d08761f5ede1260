/* Inputs that have a default value. They are constants, so that they fold and pack, until a caller asks to feed them.
 */
#include "ir/edit.h"
#include "model/model.h"

#include <stdlib.h>
#include <string.h>

const kiln_port *kiln_model_default(const kiln_model *model, size_t index) {
    return index < model->network.defaults.count ? kiln_port_of(model, model->network.defaults.items[index]) : NULL;
}

typedef struct override {
    const kiln_model *model;
    const char *const *names;
    size_t count;
} override;

/* Takes the constant away from the default called `name`, in a copy of the model's values. */
static kiln_status clear_default(kiln_network *network, const char *name, int *value, kiln_error *err) {
    for (size_t i = 0; name && i < network->defaults.count; i++) {
        kiln_value *candidate = &network->values.items[ *value = network->defaults.items[i]];
        if (strcmp(candidate->port.name, name) != 0) continue;
        if (!candidate->constant) return kiln_fail(err, KILN_INVALID_ARGUMENT, "\"%s\" is named twice", name);
        candidate->constant = NULL;
        return KILN_OK;
    }
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "the model has no input \"%s\" with a default", name ? name : "");
}

/* The graphs are copied whole, since subgraphs that read a default must now capture it. */
static kiln_status copy_with_inputs(kiln_network *network, void *user, kiln_error *err) {
    const override *wanted = user;
    kiln_network from = wanted->model->network;
    from.values.items = kiln_arena_copy(&network->arena, from.values.items, from.values.count, sizeof(kiln_value));
    int *added = kiln_arena_allocate(&network->arena, wanted->count, sizeof *added);
    if (!from.values.items || !added) return kiln_out_of_memory(err);
    for (size_t i = 0; i < wanted->count; i++) KILN_TRY(clear_default(&from, wanted->names[i], &added[i], err));
    kiln_editor e = kiln_edit(network, 0, err);
    kiln_edit_extract(&e, &from, &(kiln_node){.captures = added, .capture_count = (int)wanted->count}, &from.main);
    for (size_t i = 0; i < from.metadata.count; i++)
        kiln_edit_metadata(&e, from.metadata.items[i].key, from.metadata.items[i].value);
    return e.status;
}

kiln_status kiln_model_override(const kiln_model *model, const char *const *names, size_t count, kiln_model **out,
                                kiln_error *err) {
    if (out) *out = NULL;
    if (!model || !out || (count && !names))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the model, the names or `out` are NULL");
    KILN_TRY(kiln_model_derive(NULL, copy_with_inputs, &(override){model, names, count}, out, err));
    (*out)->parent = kiln_model_retain(model); /* it owns the attributes */
    return KILN_OK;
}
