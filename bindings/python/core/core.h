/* kiln._core: kiln's C calls as plain functions on Python's stable ABI. The package around it gives them their form,
 * and _core.pyi their types. */
#ifndef KILN_PYTHON_CORE_H
#define KILN_PYTHON_CORE_H

#include <Python.h>
#include <kiln/kiln.h>
#include <string.h>

#define MODEL_CAPSULE "kiln.model"
#define DEVICE_CAPSULE "kiln.device"

/* Lets other Python threads run during a statement. Whatever may log or call back must be called so. */
#define WITHOUT_GIL(statement)                                                                                         \
    do {                                                                                                               \
        PyThreadState *saved_thread = PyEval_SaveThread();                                                             \
        statement;                                                                                                     \
        PyEval_RestoreThread(saved_thread);                                                                            \
    } while (0)

/* A call into a session or upscaler that this thread is making. Calls nest, through callbacks. */
typedef struct py_call {
    void (*cancel)(void *object);
    void *object;
    const struct py_call *outer;
} py_call;

extern _Thread_local const py_call *py_current_call;

bool py_is_within_call(const void *object);

/* WITHOUT_GIL, for a statement that may tune or compile. Ctrl-C then calls `cancel`, and leaves its exception set. */
#define INTERRUPTIBLY(cancel, object, statement)                                                                       \
    do {                                                                                                               \
        const py_call this_call = {cancel, object, py_current_call};                                                   \
        py_current_call = &this_call;                                                                                  \
        WITHOUT_GIL(statement);                                                                                        \
        py_current_call = this_call.outer;                                                                             \
    } while (0)

/* In a PyMethodDef, a function that takes an array of arguments, which spares a tuple. */
#define PY_FASTCALL(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

/** Raises kiln's message as the exception for its status, unless an exception is set already, and gives NULL. */
PyObject *py_raise(const kiln_error *err);
/** None, or that exception. */
PyObject *py_result(kiln_status status, const kiln_error *err);
/** A str, in which bytes that are not UTF-8 survive as in file names; None for NULL. */
PyObject *py_text(const char *text);
/** The converter for "O&" from bytes or None to a `const char *`. */
int py_to_text(PyObject *object, void *text);
/** The strings of a tuple of bytes or str, in an array for PyMem_Free(). */
const char **py_to_texts(PyObject *tuple);
/** Consumes `item`. If that or the list is NULL, or memory runs out, `*list` becomes NULL with an exception set. */
void py_append(PyObject **list, PyObject *item);
/** Takes the GIL and calls back with Py_BuildValue's arguments, which make a tuple. False if it gave False or failed.
 */
bool py_call_back(PyObject *function, const char *format, ...);
/** The converter for "O&" from the tuple of _options.py. The options borrow from it. */
int py_to_options(PyObject *tuple, void *options);
PyObject *py_figures(kiln_session_figures figures);

/** A row for each port, as make_port() takes them. */
PyObject *py_ports(const kiln_model *model, const kiln_port *(*port_at)(const kiln_model *, size_t));

int py_add_tensor_type(PyObject *module);
/** A Tensor that takes over the reference; or after a failure, the exception for it. */
PyObject *py_own_tensor(kiln_status status, kiln_tensor *tensor, const kiln_error *err);
/** The converter for "O&" from a Tensor to a borrowed `kiln_tensor *`. */
int py_to_tensor(PyObject *object, void *tensor);
/** The same for each item of a list, in an array for PyMem_Free() that ends with `spare` NULLs. */
kiln_tensor **py_to_tensors(PyObject *list, size_t spare);
/** None, a list for a sequence, or an array. With `copy` that is a NumPy array of its own. Otherwise it must be dense,
 * and is shared, as a NumPy array or a DeviceArray. */
PyObject *py_from_tensor(kiln_tensor *tensor, bool copy);

extern PyMethodDef py_tensor_functions[], py_model_functions[], py_description_functions[], py_session_functions[],
    py_upscale_functions[], py_cache_functions[], py_device_functions[];

#endif
