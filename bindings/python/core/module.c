/* The module, and the conversions that its parts share. */
#include "core.h"

PyObject *py_text(const char *text) {
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape") : Py_NewRef(Py_None);
}

PyObject *py_raise(const kiln_error *err) {
    if (PyErr_Occurred()) return NULL;
    PyObject *errors = PyImport_ImportModule("kiln._errors");
    if (!errors) return NULL;
    Py_XDECREF(PyObject_CallMethod(errors, "fail", "iy", (int)err->status, err->message));
    Py_DECREF(errors);
    return NULL;
}

PyObject *py_result(kiln_status status, const kiln_error *err) {
    return status || PyErr_Occurred() ? py_raise(err) : Py_NewRef(Py_None);
}

int py_to_text(PyObject *object, void *text) {
    *(char **)text = NULL;
    return object == Py_None || !PyBytes_AsStringAndSize(object, text, NULL);
}

static bool to_any_text(PyObject *object, const char **text) {
    Py_ssize_t size;
    if (!PyUnicode_CheckExact(object) && !PyUnicode_Check(object))
        return !PyBytes_AsStringAndSize(object, (char **)text, NULL);
    if (!(*text = PyUnicode_AsUTF8AndSize(object, &size))) return false;
    return strlen(*text) == (size_t)size || PyErr_Format(PyExc_ValueError, "embedded null byte");
}

const char **py_to_texts(PyObject *tuple) {
    const Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0) return NULL;
    const char **texts = PyMem_Calloc((size_t)count + 1, sizeof *texts);
    if (!texts) PyErr_NoMemory();
    for (Py_ssize_t i = 0; texts && i < count; i++) {
        if (to_any_text(PyTuple_GetItem(tuple, i), &texts[i])) continue;
        PyMem_Free(texts);
        return NULL;
    }
    return texts;
}

void py_append(PyObject **list, PyObject *item) {
    if (*list && (!item || PyList_Append(*list, item))) Py_CLEAR(*list);
    Py_XDECREF(item);
}

bool py_call_back(PyObject *function, const char *format, ...) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *type, *value, *traceback; /* a session that is released during an exception may still log */
    PyErr_Fetch(&type, &value, &traceback);
    va_list list;
    va_start(list, format);
    PyObject *arguments = Py_VaBuildValue(format, list);
    va_end(list);
    PyObject *result = arguments ? PyObject_CallObject(function, arguments) : NULL;
    const bool go_on = result && result != Py_False;
    if (!result) PyErr_WriteUnraisable(function);
    Py_XDECREF(result);
    Py_XDECREF(arguments);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(gil);
    return go_on;
}

static void write_log(void *function, kiln_log_level level, const char *message) {
    py_call_back(function, "(iy)", (int)level, message);
}

_Thread_local const py_call *py_current_call;

bool py_is_within_call(const void *object) {
    const py_call *call = py_current_call;
    while (call && call->object != object) call = call->outer;
    return call != NULL;
}

/* kiln calls it several times a second while it compiles or tunes, which may take long, so signals are handled here. */
static void report_tuning(void *function, double done) {
    const py_call *call = py_current_call; /* NULL on a thread of kiln's own */
    const PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred() && !(call && PyErr_CheckSignals()) && function != Py_None) {
        Py_XDECREF(PyObject_CallFunction(function, "d", done));
        /* The function's own failure is only printed, but Ctrl-C may come while it runs. */
        if (PyErr_Occurred() && (!call || PyErr_ExceptionMatches(PyExc_Exception))) PyErr_WriteUnraisable(function);
    }
    if (call && PyErr_Occurred()) call->cancel(call->object);
    PyGILState_Release(gil);
}

int py_to_options(PyObject *tuple, void *options) {
    kiln_session_options *o = options;
    int precision, tuning, debug, level;
    Py_ssize_t size, runs;
    PyObject *log, *progress;
    *o = (kiln_session_options){0};
    if (!PyArg_ParseTuple(tuple, "iiipO&O&z#nOOi", &precision, &tuning, &o->threads, &debug, py_to_text, &o->cache,
                          py_to_text, &o->shipped_cache, &o->shipped_cache_bytes, &size, &runs, &progress, &log,
                          &level))
        return 0;
    o->precision = (kiln_precision)precision;
    o->tuning = (kiln_tuning)tuning;
    o->debug = debug;
    o->shipped_cache_size = (size_t)size;
    o->expected_runs = (uint64_t)runs;
    o->tuning_progress = report_tuning;
    o->tuning_progress_user = progress;
    o->logger = (kiln_logger){write_log, Py_NewRef(log), (kiln_log_level)level}; /* one function, kept for good */
    return 1;
}

PyObject *py_figures(kiln_session_figures f) {
    return Py_BuildValue("KKKKKKKKK", f.flops, f.memory_bytes, f.steps, f.host_steps, f.steps_planned,
                         f.kernels_compiled, f.tuning_trials, f.cache_hits, f.cache_misses);
}

static void add_device(void *list, const kiln_device_info *d) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    py_append(list, Py_BuildValue("NNNNNNKK", py_text(d->id), py_text(d->name), py_text(d->driver), py_text(d->absent),
                                  PyBool_FromLong(d->software), PyBool_FromLong(d->fast_fp16), d->memory_bytes,
                                  d->max_tensor_bytes));
    PyGILState_Release(gil);
}

static PyObject *devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    PyObject *list = PyList_New(0);
    WITHOUT_GIL(kiln_devices_visit(add_device, &list));
    return list;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef functions[] = {{"devices", devices, METH_NOARGS}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kiln._core", NULL, -1, functions};
    PyMethodDef *const parts[] = {
        py_tensor_functions,  py_model_functions, py_description_functions, py_session_functions,
        py_upscale_functions, py_cache_functions, py_device_functions,      NULL};
    PyObject *module = PyModule_Create(&definition);
    bool failed =
        !module || py_add_tensor_type(module) || PyModule_AddStringConstant(module, "version", kiln_version());
    for (size_t i = 0; parts[i] && !failed; i++) failed = PyModule_AddFunctions(module, parts[i]);
    if (failed) Py_CLEAR(module);
    return module;
}
