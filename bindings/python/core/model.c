/* Models: downloading, loading and describing them. */
#include "core.h"
#include <kiln/checkpoint.h>
#include <kiln/pull.h>

static void release(PyObject *capsule) { kiln_model_release(PyCapsule_GetPointer(capsule, MODEL_CAPSULE)); }

static PyObject *wrap_model(kiln_model *model) {
    PyObject *capsule = PyCapsule_New(model, MODEL_CAPSULE, release);
    if (!capsule) kiln_model_release(model);
    return capsule;
}

static kiln_status load_memory(const void *bytes, size_t size, kiln_model **out, kiln_error *err) {
    if (kiln_is_checkpoint(bytes, size)) return kiln_checkpoint_load_memory(bytes, size, out, err);
    return kiln_model_load_memory(bytes, size, NULL, 0, out, err);
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path, *bytes = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(args, "O&|y#", py_to_text, &path, &bytes, &size)) return NULL;
    kiln_model *model;
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status =
                    bytes ? load_memory(bytes, (size_t)size, &model, &err) : kiln_model_load_any(path, &model, &err));
    return status ? py_raise(&err) : wrap_model(model);
}

static PyObject *override_defaults(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *tuple;
    if (!PyArg_ParseTuple(args, "OO!", &capsule, &PyTuple_Type, &tuple)) return NULL;
    const kiln_model *parent = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    const char **names = parent ? py_to_texts(tuple) : NULL;
    if (!names) return NULL;
    kiln_model *model;
    kiln_error err;
    const kiln_status status = kiln_model_override(parent, names, (size_t)PyTuple_Size(tuple), &model, &err);
    PyMem_Free(names);
    return status ? py_raise(&err) : wrap_model(model);
}

PyObject *py_ports(const kiln_model *model, const kiln_port *(*port_at)(const kiln_model *, size_t)) {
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
    PyObject *names = PyList_New(0), *metadata = PyList_New(0);
    const char *key, *value;
    for (size_t i = 0; names && (key = kiln_model_output_name(model, i)); i++) py_append(&names, py_text(key));
    for (size_t i = 0; metadata && kiln_model_metadata(model, i, &key, &value); i++)
        py_append(&metadata, Py_BuildValue("NN", py_text(key), py_text(value)));
    return Py_BuildValue("NNN", py_ports(model, kiln_model_input), names, metadata);
}

static PyObject *describe_outputs(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const kiln_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    return model ? py_ports(model, kiln_model_output) : NULL;
}

static PyObject *describe_defaults(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const kiln_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
    return model ? py_ports(model, kiln_model_default) : NULL;
}

/* It runs on the caller's thread, so an exception, or Ctrl-C, stays set until the pull has ended. */
static bool report_download(void *function, const char *file, uint64_t bytes, uint64_t total) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred() && !PyErr_CheckSignals() && function != Py_None)
        Py_XDECREF(PyObject_CallFunction(function, "NKK", py_text(file), bytes, total));
    const bool go_on = !PyErr_Occurred();
    PyGILState_Release(gil);
    return go_on;
}

static PyObject *pull(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *source;
    kiln_pull_options options = {.progress = report_download};
    if (!PyArg_ParseTuple(args, "yO&zO", &source, py_to_text, &options.folder, &options.sha256, &options.user))
        return NULL;
    kiln_path path;
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status = kiln_pull(source, &options, &path, &err));
    if (PyErr_Occurred()) return NULL;
    return status ? py_raise(&err) : PyUnicode_DecodeFSDefault(path.text);
}

static PyObject *is_source(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *text;
    return PyArg_ParseTuple(args, "y", &text) ? PyBool_FromLong(kiln_pull_is_source(text)) : NULL;
}

PyMethodDef py_model_functions[] = {
    {"pull", pull, METH_VARARGS},
    {"is_source", is_source, METH_VARARGS},
    {"load", load, METH_VARARGS},
    {"describe", describe, METH_O},
    {"describe_outputs", describe_outputs, METH_O},
    {"describe_defaults", describe_defaults, METH_O},
    {"override", override_defaults, METH_VARARGS},
    {0},
};
