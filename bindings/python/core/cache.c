/* Cache files. */
#include "core.h"
#include <kiln/cache.h>

static PyObject *locate(PyObject *Py_UNUSED(module), PyObject *given) {
    const char *path;
    char found[PATH_MAX];
    kiln_error err;
    if (!py_to_text(given, &path)) return NULL;
    return kiln_cache_locate(path, found, sizeof found, &err) ? py_raise(&err) : PyUnicode_DecodeFSDefault(found);
}

static void report_item(void *function, const kiln_cache_item *i) {
    py_call_back(function, "(iyyyydKL)", (int)i->kind, i->device, i->driver, i->problem, i->kernel, i->gain, i->bytes,
                 i->last_used);
}

static PyObject *list(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    PyObject *visit;
    if (!PyArg_ParseTuple(args, "O&O", py_to_text, &path, &visit)) return NULL;
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status = kiln_cache_list(path, report_item, visit, &err));
    return py_result(status, &err);
}

static PyObject *verify(PyObject *Py_UNUSED(module), PyObject *given) {
    const char *path;
    if (!py_to_text(given, &path)) return NULL;
    uint64_t items;
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status = kiln_cache_verify(path, &items, &err));
    return status ? py_raise(&err) : PyLong_FromUnsignedLongLong(items);
}

static PyObject *merge(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    PyObject *tuple;
    const char **sources = PyArg_ParseTuple(args, "O&O", py_to_text, &path, &tuple) ? py_to_texts(tuple) : NULL;
    if (!sources) return NULL;
    const size_t count = (size_t)PyTuple_Size(tuple);
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status = kiln_cache_merge(path, sources, count, &err));
    PyMem_Free(sources);
    return py_result(status, &err);
}

static PyObject *prune(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    uint64_t bytes, seconds;
    if (!PyArg_ParseTuple(args, "O&KK", py_to_text, &path, &bytes, &seconds)) return NULL;
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status = kiln_cache_prune(path, bytes, seconds, &err));
    return py_result(status, &err);
}

static PyObject *clear(PyObject *Py_UNUSED(module), PyObject *given) {
    const char *path;
    if (!py_to_text(given, &path)) return NULL;
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status = kiln_cache_clear(path, &err));
    return py_result(status, &err);
}

PyMethodDef py_cache_functions[] = {{"cache_locate", locate, METH_O},
                                    {"cache_list", list, METH_VARARGS},
                                    {"cache_verify", verify, METH_O},
                                    {"cache_merge", merge, METH_VARARGS},
                                    {"cache_prune", prune, METH_VARARGS},
                                    {"cache_clear", clear, METH_O},
                                    {0}};
