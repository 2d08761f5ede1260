/* Sessions. Threads may make dynamic runs at once. Other calls need the session to themselves: the package lets one
 * thread at a time make those, and they wait here for the runs to end. The GIL guards the counts. */
#include "core.h"
#include "os/fork.h"
#include "os/system.h"

#define SESSION_CAPSULE "kiln.session"
#define CANCELLATION_CAPSULE "kiln.cancellation"

typedef struct session_state {
    kiln_session *session;
    int runs;            /* that are under way */
    unsigned generation; /* of the process whose threads make them */
    bool exclusive;      /* another kind of call is under way, or waits */
} session_state;

static void release(PyObject *capsule) {
    session_state *state = PyCapsule_GetPointer(capsule, SESSION_CAPSULE);
    WITHOUT_GIL(kiln_session_release(state->session));
    PyMem_Free(state);
}

static void interrupt(void *state) { kiln_session_cancel(((session_state *)state)->session); }

/* The converter for "O&" from a capsule to a `session_state *`. */
static int to_session(PyObject *capsule, void *out) {
    session_state *state = *(session_state **)out = PyCapsule_GetPointer(capsule, SESSION_CAPSULE);
    if (!state) return 0;
    if (!py_is_within_call(state)) return 1;
    py_raise(&(kiln_error){KILN_NOT_READY, "a session cannot be used from its own callback"});
    return 0;
}

static void begin_exclusive(session_state *state) {
    state->exclusive = true;
    while (state->runs && state->generation == kiln_process_generation()) WITHOUT_GIL(kiln_sleep(1e-4));
}

/* Runs a statement without the GIL, while no other thread uses the session. */
#define EXCLUSIVELY(state, statement)                                                                                  \
    do {                                                                                                               \
        begin_exclusive(state);                                                                                        \
        INTERRUPTIBLY(interrupt, state, statement);                                                                    \
        (state)->exclusive = false;                                                                                    \
    } while (0)

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *model_capsule, *device_capsule;
    kiln_session_options options;
    int on_device;
    if (!PyArg_ParseTuple(args, "OOO&p", &model_capsule, &device_capsule, py_to_options, &options, &on_device))
        return NULL;
    const kiln_model *model = PyCapsule_GetPointer(model_capsule, MODEL_CAPSULE);
    kiln_device *device = model ? PyCapsule_GetPointer(device_capsule, DEVICE_CAPSULE) : NULL;
    if (!device) return NULL;
    options.io_memory = on_device ? KILN_DEVICE_MEMORY : KILN_HOST_MEMORY;
    kiln_session *session;
    kiln_error err;
    WITHOUT_GIL(kiln_session_create(model, device, &options, &session, &err));
    if (!session) return py_raise(&err);
    session_state *state = PyMem_Calloc(1, sizeof *state);
    PyObject *capsule = state ? PyCapsule_New(state, SESSION_CAPSULE, release) : PyErr_NoMemory();
    if (state && capsule) {
        state->session = session;
        return capsule;
    }
    PyMem_Free(state);
    WITHOUT_GIL(kiln_session_release(session));
    return NULL;
}

static void release_cancellation(PyObject *capsule) {
    kiln_cancellation_release(PyCapsule_GetPointer(capsule, CANCELLATION_CAPSULE));
}

static PyObject *create_cancellation(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    kiln_cancellation *cancellation;
    kiln_error err;
    if (kiln_cancellation_create(&cancellation, &err)) return py_raise(&err);
    PyObject *capsule = PyCapsule_New(cancellation, CANCELLATION_CAPSULE, release_cancellation);
    if (!capsule) kiln_cancellation_release(cancellation);
    return capsule;
}

/* The converter for "O&" from a capsule, or from None to NULL. */
static int to_cancellation(PyObject *object, void *out) {
    *(kiln_cancellation **)out = object == Py_None ? NULL : PyCapsule_GetPointer(object, CANCELLATION_CAPSULE);
    return object == Py_None || *(kiln_cancellation **)out;
}

static PyObject *set_cancellation(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_cancellation *cancellation;
    int cancelled;
    if (!PyArg_ParseTuple(args, "O&p", to_cancellation, &cancellation, &cancelled)) return NULL;
    kiln_cancellation_set(cancellation, cancelled);
    Py_RETURN_NONE;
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

static void report_step(void *function, const kiln_step_profile *s) {
    py_call_back(function, "(yyyyiKd)", s->node, s->op, s->kernel, s->shape, s->on_host, s->flops, s->milliseconds);
}

/* The arguments of run(). The last four may be None. */
enum {
    RUN_SESSION,
    RUN_INPUTS,       /* a list of tensors */
    RUN_NAMES,        /* a tuple, for the outputs */
    RUN_WANTED,       /* their indices, as native size_t */
    RUN_DESTINATIONS, /* as take_destinations() reads them */
    RUN_CANCELLATION,
    RUN_PROFILER, /* a function that is called for each step */
    RUN_ARGUMENTS,
};

static bool to_run_options(PyObject *const *args, kiln_run_options *out) {
    *out = (kiln_run_options){.profile = args[RUN_PROFILER] == Py_None ? NULL : report_step,
                              .profile_user = args[RUN_PROFILER]};
    if (args[RUN_WANTED] != Py_None && !(out->wanted = (const size_t *)PyBytes_AsString(args[RUN_WANTED])))
        return false;
    return to_cancellation(args[RUN_CANCELLATION], &out->cancellation);
}

/* Gives None, having done nothing, if another thread has the session to itself. */
static PyObject *run(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t arg_count) {
    if (arg_count != RUN_ARGUMENTS || !PyTuple_CheckExact(args[RUN_NAMES]))
        return PyErr_Format(PyExc_TypeError, "bad arguments for a run");
    session_state *state;
    kiln_run_options options;
    if (!to_session(args[RUN_SESSION], &state) || !to_run_options(args, &options)) return NULL;
    if (state->exclusive) Py_RETURN_NONE;
    const size_t count = (size_t)PyTuple_Size(args[RUN_NAMES]);
    kiln_tensor **inputs = py_to_tensors(args[RUN_INPUTS], count);
    if (!inputs) return NULL;
    const size_t given = (size_t)PyList_Size(args[RUN_INPUTS]);
    kiln_tensor **outputs = inputs + given;
    if (!take_destinations(args[RUN_DESTINATIONS], outputs, count)) {
        PyMem_Free(inputs);
        return NULL;
    }
    kiln_error err;
    kiln_status status;
    if (!state->runs++) state->generation = kiln_process_generation();
    INTERRUPTIBLY(interrupt, state,
                  status = kiln_session_run_with(state->session, &options, inputs, given, outputs, count, &err));
    state->runs--;
    PyObject *results = status || PyErr_Occurred() ? py_raise(&err) : name_results(args[RUN_NAMES], outputs, count);
    for (size_t i = 0; i < count; i++) kiln_tensor_release(outputs[i]);
    PyMem_Free(inputs);
    return results;
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *args) {
    session_state *state;
    PyObject *list;
    if (!PyArg_ParseTuple(args, "O&O", to_session, &state, &list)) return NULL;
    kiln_tensor **inputs = py_to_tensors(list, 0);
    if (!inputs) return NULL;
    const size_t count = (size_t)PyList_Size(list);
    kiln_error err;
    kiln_status status;
    EXCLUSIVELY(state, status = kiln_session_prepare(state->session, inputs, count, &err));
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
    session_state *state;
    PyObject *function = NULL;
    if (!PyArg_ParseTuple(args, "O&|O", to_session, &state, &function)) return NULL;
    const kiln_observer observer = {.before = before, .after = after, .user = function, .synchronize = true};
    kiln_error err;
    kiln_status status;
    EXCLUSIVELY(state, status = kiln_session_observe(state->session, function ? &observer : NULL, &err));
    return py_result(status, &err);
}

static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *args) {
    session_state *state;
    int is_output;
    Py_ssize_t index;
    kiln_tensor *tensor = NULL;
    if (!PyArg_ParseTuple(args, "O&pn|O&", to_session, &state, &is_output, &index, py_to_tensor, &tensor)) return NULL;
    kiln_error err;
    kiln_status status;
    EXCLUSIVELY(state, status = is_output ? kiln_session_bind_output(state->session, (size_t)index, tensor, &err)
                                          : kiln_session_bind_input(state->session, (size_t)index, tensor, &err));
    return py_result(status, &err);
}

static kiln_status resize_and_run(kiln_session *session, kiln_error *err) {
    const kiln_status status =
        kiln_session_get_state(session) == KILN_READY ? KILN_OK : kiln_session_resize(session, 0, err);
    return status ? status : kiln_session_run_bound(session, err);
}

static PyObject *run_bound(PyObject *Py_UNUSED(module), PyObject *capsule) {
    session_state *state;
    if (!to_session(capsule, &state)) return NULL;
    kiln_error err;
    kiln_status status;
    EXCLUSIVELY(state, status = resize_and_run(state->session, &err));
    return py_result(status, &err);
}

static PyObject *bound_output(PyObject *Py_UNUSED(module), PyObject *args) {
    session_state *state;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "O&n", to_session, &state, &index)) return NULL;
    kiln_tensor *tensor;
    kiln_error err;
    begin_exclusive(state);
    const kiln_status status = kiln_session_output(state->session, (size_t)index, &tensor, &err);
    state->exclusive = false;
    return status ? py_raise(&err) : py_from_tensor(tensor, false);
}

static PyObject *save_cache(PyObject *Py_UNUSED(module), PyObject *capsule) {
    session_state *state;
    if (!to_session(capsule, &state)) return NULL;
    EXCLUSIVELY(state, kiln_session_save_cache(state->session));
    Py_RETURN_NONE;
}

static PyObject *cancel(PyObject *Py_UNUSED(module), PyObject *capsule) {
    session_state *state = PyCapsule_GetPointer(capsule, SESSION_CAPSULE);
    if (!state) return NULL;
    kiln_session_cancel(state->session);
    Py_RETURN_NONE;
}

static PyObject *figures(PyObject *Py_UNUSED(module), PyObject *capsule) {
    session_state *state;
    if (!to_session(capsule, &state)) return NULL;
    kiln_session_figures read;
    WITHOUT_GIL(read = kiln_session_get_figures(state->session));
    return py_figures(read);
}

PyMethodDef py_session_functions[] = {{"create_session", create, METH_VARARGS},
                                      {"create_cancellation", create_cancellation, METH_NOARGS},
                                      {"set_cancellation", set_cancellation, METH_VARARGS},
                                      {"run", PY_FASTCALL(run)},
                                      {"prepare", prepare, METH_VARARGS},
                                      {"observe", observe, METH_VARARGS},
                                      {"bind", bind, METH_VARARGS},
                                      {"run_bound", run_bound, METH_O},
                                      {"bound_output", bound_output, METH_VARARGS},
                                      {"save_cache", save_cache, METH_O},
                                      {"cancel", cancel, METH_O},
                                      {"figures", figures, METH_O},
                                      {0}};
