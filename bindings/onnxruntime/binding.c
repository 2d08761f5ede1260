/* OrtIoBinding: the arguments of a run, kept by name. */
#include "session.h"

typedef struct bound_value {
    char *name;
    OrtValue *value;
    bool made_by_run; /* each run gives it a new value, so that its shape may change and earlier results stay */
} bound_value;

typedef KILN_ARRAY_OF(bound_value) bound_values;

struct OrtIoBinding {
    bound_values inputs, outputs;
};

static void clear(bound_values *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].name);
        ort_ReleaseValue(list->items[i].value);
    }
    free(list->items);
    *list = (bound_values){0};
}

OrtStatus *ort_CreateIoBinding(OrtSession *session, OrtIoBinding **out) {
    if (!session) return ort_invalid("the session is NULL");
    return ort_check_allocated((*out = calloc(1, sizeof **out)));
}

void ort_ClearBoundInputs(OrtIoBinding *binding) { clear(&binding->inputs); }
void ort_ClearBoundOutputs(OrtIoBinding *binding) { clear(&binding->outputs); }

void ort_ReleaseIoBinding(OrtIoBinding *binding) {
    if (!binding) return;
    clear(&binding->inputs);
    clear(&binding->outputs);
    free(binding);
}

/* With a NULL value, runs make it. */
static OrtStatus *bind_value(bound_values *list, const char *name, const OrtValue *value) {
    if (!name) return ort_invalid("the name to bind is NULL");
    size_t i = 0;
    while (i < list->count && strcmp(list->items[i].name, name) != 0) i++;
    if (i == list->count) {
        char *own_name = strdup(name);
        if (!own_name || !KILN_APPEND(*list, (bound_value){.name = own_name})) {
            free(own_name);
            return ort_out_of_memory();
        }
    }
    bound_value *bound = &list->items[i];
    OrtValue *old = bound->value;
    bound->value = value ? ort_value_retain(value) : NULL;
    bound->made_by_run = !value;
    ort_ReleaseValue(old);
    return NULL;
}

OrtStatus *ort_BindInput(OrtIoBinding *binding, const char *name, const OrtValue *value) {
    return value ? bind_value(&binding->inputs, name, value) : ort_invalid("the value to bind is NULL");
}

OrtStatus *ort_BindOutput(OrtIoBinding *binding, const char *name, const OrtValue *value) {
    return value ? bind_value(&binding->outputs, name, value) : ort_invalid("the value to bind is NULL");
}

OrtStatus *ort_BindOutputToDevice(OrtIoBinding *binding, const char *name, const OrtMemoryInfo *memory) {
    ORT_TRY(ort_require_host_memory(memory));
    return bind_value(&binding->outputs, name, NULL);
}

OrtStatus *ort_RunWithBinding(OrtSession *session, const OrtRunOptions *options, const OrtIoBinding *binding) {
    const size_t inputs = binding->inputs.count, outputs = binding->outputs.count;
    const char **names = calloc(inputs + outputs + 1, sizeof(const char *));
    OrtValue **values = calloc(inputs + outputs + 1, sizeof(OrtValue *));
    OrtStatus *status = ort_check_allocated(names && values);
    for (size_t i = 0; !status && i < inputs + outputs; i++) {
        const bound_value *bound = i < inputs ? &binding->inputs.items[i] : &binding->outputs.items[i - inputs];
        names[i] = bound->name;
        values[i] = bound->made_by_run ? NULL : bound->value;
    }
    if (!status)
        status = ort_Run(session, options, names, (const OrtValue *const *)values, inputs, names + inputs, outputs,
                         values + inputs);
    for (size_t i = 0; !status && i < outputs; i++) {
        bound_value *bound = &binding->outputs.items[i];
        if (bound->made_by_run) ort_ReleaseValue(bound->value);
        bound->value = values[inputs + i];
    }
    free(names);
    free(values);
    return status;
}

/* The names are joined, with no zero bytes. */
OrtStatus *ort_GetBoundOutputNames(const OrtIoBinding *binding, OrtAllocator *allocator, char **joined,
                                   size_t **lengths, size_t *count) {
    const bound_values *list = &binding->outputs;
    *joined = NULL;
    *lengths = NULL;
    *count = 0;
    if (!list->count) return NULL;
    size_t *own_lengths = allocator->Alloc(allocator, list->count * sizeof *own_lengths);
    if (!own_lengths) return ort_out_of_memory();
    kiln_text text = {0};
    for (size_t i = 0; i < list->count; i++) {
        own_lengths[i] = strlen(list->items[i].name);
        kiln_text_append(&text, "%s", list->items[i].name);
    }
    OrtStatus *status = text.failed ? ort_out_of_memory() : ort_give_text(allocator, text.data, joined);
    free(text.data);
    if (status) {
        allocator->Free(allocator, own_lengths);
        return status;
    }
    *lengths = own_lengths;
    *count = list->count;
    return NULL;
}

OrtStatus *ort_GetBoundOutputValues(const OrtIoBinding *binding, OrtAllocator *allocator, OrtValue ***out,
                                    size_t *count) {
    const bound_values *list = &binding->outputs;
    *out = NULL;
    *count = 0;
    for (size_t i = 0; i < list->count; i++)
        if (!list->items[i].value) return ort_invalid("output \"%s\" has no value before a run", list->items[i].name);
    if (!list->count) return NULL;
    if (!(*out = allocator->Alloc(allocator, list->count * sizeof(OrtValue *)))) return ort_out_of_memory();
    for (size_t i = 0; i < list->count; i++) (*out)[i] = ort_value_retain(list->items[i].value);
    *count = list->count;
    return NULL;
}
