/* Sessions. The package lets one thread at a time use each; a capsule's context marks a call that is under way. */
#include "core.h"

#define SESSION_CAPSULE "kiln.session"

static void release(PyObject *capsule) {
    kiln_session *session = PyCapsule_GetPointer(capsule, SESSION_CAPSULE);
    WITHOUT_GIL(kiln_session_release(session));
}

static kiln_session *idle_session(PyObject *capsule) {
    kiln_session *session = PyCapsule_GetPointer(capsule, SESSION_CAPSULE);
    if (!session || !PyCapsule_GetContext(capsule)) return session;
    py_raise(&(kiln_error){KILN_NOT_READY, "a session cannot be used from its own callback"});
    return NULL;
}

#define WHILE_BUSY(capsule, statement)                                                                                 \
    do {                                                                                                               \
        PyCapsule_SetContext(capsule, capsule);                                                                        \
        WITHOUT_GIL(statement);                                                                                        \
        PyCapsule_SetContext(capsule, NULL);                                                                           \
    } while (0)

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *model_capsule;
    const char *id;
    kiln_session_options options;
    if (!PyArg_ParseTuple(args, "OsO&", &model_capsule, &id, py_to_options, &options)) return NULL;
    const kiln_model *model = PyCapsule_GetPointer(model_capsule, MODEL_CAPSULE);
    if (!model) return NULL;
    kiln_device *device;
    kiln_session *session = NULL;
    kiln_error err;
    WITHOUT_GIL({
        if (!kiln_device_open(id, &device, &err)) kiln_session_create(model, device, &options, &session, &err);
        kiln_device_release(device);
    });
    if (!session) return py_raise(&err);
    PyObject *capsule = PyCapsule_New(session, SESSION_CAPSULE, release);
    if (capsule) return Py_BuildValue("Ns", capsule, kiln_device_describe(kiln_session_device(session))->id);
    WITHOUT_GIL(kiln_session_release(session));
    return NULL;
}

static PyObject *name_results(PyObject *names, kiln_tensor *const *results, size_t count) {
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < count; i++) {
        PyObject *result = py_from_tensor(results[i], false);
        if (!result || PyDict_SetItem(dict, PyTuple_GetItem(names, (Py_ssize_t)i), result)) Py_CLEAR(dict);
        Py_XDECREF(result);
    }
    return dict;
}

/* Retains the tensors of a list in which None stands for an output that kiln makes. */
static bool take_destinations(PyObject *list, kiln_tensor **outputs, size_t count) {
    for (size_t i = 0; list != Py_None && i < count; i++) {
        PyObject *item = PyList_GetItem(list, (Py_ssize_t)i);
        if (!item || (item != Py_None && !py_to_tensor(item, &outputs[i]))) return false;
    }
    for (size_t i = 0; i < count; i++) kiln_tensor_retain(outputs[i]);
    return true;
}

/* Takes the session; the inputs; a tuple of the outputs' names; their indices as native size_t, or None for all; and
 * their destinations, or None. */
static PyObject *run(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t arg_count) {
    if (arg_count != 5 || !PyTuple_CheckExact(args[2])) return PyErr_Format(PyExc_TypeError, "bad arguments for a run");
    PyObject *capsule = args[0], *list = args[1], *names = args[2];
    const char *wanted = NULL;
    if (args[3] != Py_None && !(wanted = PyBytes_AsString(args[3]))) return NULL;
    const size_t count = (size_t)PyTuple_Size(names);
    kiln_session *session = idle_session(capsule);
    kiln_tensor **inputs = session ? py_to_tensors(list, count) : NULL;
    if (!inputs) return NULL;
    const size_t given = (size_t)PyList_Size(list);
    kiln_tensor **outputs = inputs + given;
    if (!take_destinations(args[4], outputs, count)) {
        PyMem_Free(inputs);
        return NULL;
    }
    kiln_error err;
    kiln_status status;
    WHILE_BUSY(capsule, status = wanted ? kiln_session_run_some(session, inputs, given, (const size_t *)wanted, outputs,
                                                                count, &err)
                                        : kiln_session_run(session, inputs, given, outputs, count, &err));
    PyObject *results = status ? py_raise(&err) : name_results(names, outputs, count);
    for (size_t i = 0; i < count; i++) kiln_tensor_release(outputs[i]);
    PyMem_Free(inputs);
    return results;
}

static void report_step(void *function, const kiln_step_profile *s) {
    py_call_back(function, "(yyyyiKd)", s->node, s->op, s->kernel, s->shape, s->on_host, s->flops, s->milliseconds);
}

/* With a function to visit the steps it profiles, and without one it prepares. */
static PyObject *rehearse(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *list, *visit = NULL;
    if (!PyArg_ParseTuple(args, "OO|O", &capsule, &list, &visit)) return NULL;
    kiln_session *session = idle_session(capsule);
    kiln_tensor **inputs = session ? py_to_tensors(list, 0) : NULL;
    if (!inputs) return NULL;
    const size_t count = (size_t)PyList_Size(list);
    kiln_error err;
    kiln_status status;
    WHILE_BUSY(capsule, status = visit ? kiln_session_profile(session, inputs, count, report_step, visit, &err)
                                       : kiln_session_prepare(session, inputs, count, &err));
    PyMem_Free(inputs);
    return py_result(status, &err);
}

static PyObject *copy_tensors(kiln_tensor *const *tensors, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && tensors && i < count; i++) py_append(&list, py_from_tensor(tensors[i], true));
    return list;
}

static PyObject *copy_inputs(void *call) {
    const kiln_operator_call *c = call;
    return copy_tensors(c->inputs, c->input_count);
}

static PyObject *copy_outputs(void *call) {
    const kiln_operator_call *c = call;
    return copy_tensors(c->outputs, c->output_count);
}

static bool report_operator(PyObject *function, bool is_after, const kiln_operator_call *c) {
    return py_call_back(function, "(iyyKO&O&)", is_after, c->name, c->op, c->flops, copy_inputs, c, copy_outputs, c);
}

static bool before(void *function, const kiln_operator_call *call) { return report_operator(function, false, call); }
static bool after(void *function, const kiln_operator_call *call) { return report_operator(function, true, call); }

/* The function is borrowed until a call without one. */
static PyObject *observe(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *function = NULL;
    kiln_session *session = PyArg_ParseTuple(args, "O|O", &capsule, &function) ? idle_session(capsule) : NULL;
    if (!session) return NULL;
    const kiln_observer observer = {before, after, function, true};
    kiln_error err;
    return py_result(kiln_session_observe(session, function ? &observer : NULL, &err), &err);
}

static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    int is_output;
    Py_ssize_t index;
    kiln_tensor *tensor = NULL;
    if (!PyArg_ParseTuple(args, "Opn|O&", &capsule, &is_output, &index, py_to_tensor, &tensor)) return NULL;
    kiln_session *session = idle_session(capsule);
    if (!session) return NULL;
    kiln_error err;
    return py_result(
        (is_output ? kiln_session_bind_output : kiln_session_bind_input)(session, (size_t)index, tensor, &err), &err);
}

static PyObject *run_bound(PyObject *Py_UNUSED(module), PyObject *capsule) {
    kiln_session *session = idle_session(capsule);
    if (!session) return NULL;
    kiln_error err;
    kiln_status status = KILN_OK;
    WHILE_BUSY(capsule, {
        if (kiln_session_get_state(session) != KILN_READY) status = kiln_session_resize(session, 0, &err);
        if (!status) status = kiln_session_run_bound(session, &err);
    });
    return py_result(status, &err);
}

static PyObject *bound_output(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    Py_ssize_t index;
    kiln_session *session = PyArg_ParseTuple(args, "On", &capsule, &index) ? idle_session(capsule) : NULL;
    if (!session) return NULL;
    kiln_tensor *tensor;
    kiln_error err;
    return kiln_session_output(session, (size_t)index, &tensor, &err) ? py_raise(&err) : py_from_tensor(tensor, false);
}

static PyObject *save_cache(PyObject *Py_UNUSED(module), PyObject *capsule) {
    kiln_session *session = idle_session(capsule);
    if (!session) return NULL;
    WHILE_BUSY(capsule, kiln_session_save_cache(session));
    Py_RETURN_NONE;
}

static PyObject *cancel(PyObject *Py_UNUSED(module), PyObject *capsule) {
    kiln_session *session = PyCapsule_GetPointer(capsule, SESSION_CAPSULE);
    kiln_session_cancel(session);
    return session ? Py_NewRef(Py_None) : NULL;
}

static PyObject *figures(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const kiln_session *session = idle_session(capsule);
    return session ? py_figures(kiln_session_get_figures(session)) : NULL;
}

PyMethodDef py_session_functions[] = {{"create_session", create, METH_VARARGS},
                                      {"run", PY_FASTCALL(run)},
                                      {"rehearse", rehearse, METH_VARARGS},
                                      {"observe", observe, METH_VARARGS},
                                      {"bind", bind, METH_VARARGS},
                                      {"run_bound", run_bound, METH_O},
                                      {"bound_output", bound_output, METH_VARARGS},
                                      {"save_cache", save_cache, METH_O},
                                      {"cancel", cancel, METH_O},
                                      {"figures", figures, METH_O},
                                      {0}};
