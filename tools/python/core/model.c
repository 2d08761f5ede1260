/* Models: loading and describing them. */
#include "core.h"

static void release(PyObject *capsule) { kiln_model_release(PyCapsule_GetPointer(capsule, MODEL_CAPSULE)); }

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path, *bytes = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(args, "O&|y#", py_to_text, &path, &bytes, &size)) return NULL;
    kiln_model *model;
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status = bytes ? kiln_model_load_memory(bytes, (size_t)size, NULL, 0, &model, &err)
                               : kiln_model_load(path, &model, &err));
    if (status) return py_raise(&err);
    PyObject *capsule = PyCapsule_New(model, MODEL_CAPSULE, release);
    if (!capsule) kiln_model_release(model);
    return capsule;
}

static PyObject *ports(const kiln_model *model, const kiln_port *(*port_at)(const kiln_model *, size_t)) {
    PyObject *list = PyList_New(0);
    const kiln_port *port;
    for (size_t i = 0; list && (port = port_at(model, i)); i++) {
        PyObject *shape = port->rank < 0 ? Py_NewRef(Py_None) : PyList_New(0);
        for (int axis = 0; shape && axis < port->rank; axis++) {
            const kiln_dimension d = port->dimensions[axis];
            py_append(&shape, d.size >= 0 ? PyLong_FromLongLong(d.size) : py_text(d.name));
        }
        py_append(&list, Py_BuildValue("NiNNN", py_text(port->name), (int)port->type, shape,
                                       PyBool_FromLong(port->kind == KILN_SEQUENCE), PyBool_FromLong(port->optional)));
    }
    return list;
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const kiln_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    if (!model) return NULL;
    PyObject *metadata = PyList_New(0);
    const char *key, *value;
    for (size_t i = 0; metadata && kiln_model_metadata(model, i, &key, &value); i++)
        py_append(&metadata, Py_BuildValue("NN", py_text(key), py_text(value)));
    return Py_BuildValue("NNN", ports(model, kiln_model_input), ports(model, kiln_model_output), metadata);
}

PyMethodDef py_model_functions[] = {{"load", load, METH_VARARGS}, {"describe", describe, METH_O}, {0}};
