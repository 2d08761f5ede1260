/* What a model's file declares, beyond what a run needs. */
#include "core.h"
#include <kiln/description.h>

/* In the order of ModelMetadata's fields. */
static PyObject *describe_file(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const kiln_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    if (!model) return NULL;
    const kiln_model_description *file = kiln_model_describe(model);
    return Py_BuildValue("NNNNNL", py_text(file->producer), py_text(file->domain), py_text(file->documentation),
                         py_text(file->graph_name), py_text(file->graph_documentation), (long long)file->version);
}

static PyObject *describe_declared_outputs(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const kiln_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    return model ? py_ports(model, kiln_model_declared_output) : NULL;
}

static PyObject *denotation(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    const char *port;
    int axis;
    if (!PyArg_ParseTuple(args, "Osi", &capsule, &port, &axis)) return NULL;
    const kiln_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    return model ? py_text(kiln_model_denotation(model, port, axis)) : NULL;
}

/* For each output, an array or None. */
static PyObject *output_labels(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const kiln_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    PyObject *list = model ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < kiln_model_output_count(model); i++) {
        kiln_tensor *labels;
        kiln_error err;
        const kiln_status status = kiln_model_output_labels(model, i, &labels, &err);
        py_append(&list, status ? py_raise(&err) : py_from_tensor(labels, false));
        kiln_tensor_release(labels);
    }
    return list;
}

PyMethodDef py_description_functions[] = {
    {"describe_file", describe_file, METH_O},
    {"describe_declared_outputs", describe_declared_outputs, METH_O},
    {"denotation", denotation, METH_VARARGS},
    {"output_labels", output_labels, METH_O},
    {0},
};
