/* Tensor: a kiln_tensor over a Python buffer, or kiln's memory as a Python buffer. */
#include "core.h"

typedef struct tensor_object {
    PyObject base;
    kiln_tensor *tensor;
    void *data;         /* of a result */
    Py_buffer source;   /* of a wrapped array */
    PyObject *items;    /* of a sequence, or the strings that `texts` point into */
    const char **texts; /* the elements of wrapped strings */
} tensor_object;

static PyTypeObject *tensor_type;

/* From _arrays.py. */
static struct {
    PyObject *array_type, *dtype_of_type, *type_of_dtype, *make_ml_dtypes_array, *make_device_array, *dtype_attribute;
} numpy;

static PyObject *register_numpy_types(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "OOOOO", &numpy.array_type, &numpy.dtype_of_type, &numpy.type_of_dtype,
                          &numpy.make_ml_dtypes_array, &numpy.make_device_array))
        return NULL;
    Py_INCREF(args); /* kept for good */
    numpy.dtype_attribute = PyUnicode_InternFromString("dtype");
    return numpy.dtype_attribute ? Py_NewRef(Py_None) : NULL;
}

static void destroy(PyObject *object) {
    tensor_object *self = (tensor_object *)object;
    kiln_tensor_release(self->tensor);
    PyBuffer_Release(&self->source);
    Py_XDECREF(self->items);
    PyMem_Free(self->texts);
    PyObject_Free(self);
    Py_DECREF((PyObject *)tensor_type);
}

static int get_buffer(PyObject *object, Py_buffer *view, int flags) {
    const tensor_object *self = (tensor_object *)object;
    const size_t bytes = kiln_tensor_count(self->tensor) * kiln_type_size(kiln_tensor_type(self->tensor));
    return PyBuffer_FillInfo(view, object, self->data, self->data ? (Py_ssize_t)bytes : 0, 0, flags);
}

int py_add_tensor_type(PyObject *module) {
    static PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_bf_getbuffer, get_buffer}, {0}};
    static PyType_Spec spec = {"kiln._core.Tensor", sizeof(tensor_object), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    tensor_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return tensor_type ? PyModule_AddType(module, tensor_type) : -1;
}

static tensor_object *allocate(void) { return (tensor_object *)PyType_GenericAlloc(tensor_type, 0); }

static PyObject *finish(tensor_object *self, kiln_status status, const kiln_error *err) {
    if (!status) return &self->base;
    Py_DECREF(&self->base);
    return py_raise(err);
}

PyObject *py_own_tensor(kiln_status status, kiln_tensor *tensor, const kiln_error *err) {
    tensor_object *self = allocate();
    if (self) self->tensor = tensor;
    if (!self) kiln_tensor_release(tensor);
    return self ? finish(self, status, err) : NULL;
}

int py_to_tensor(PyObject *object, void *tensor) {
    if (Py_TYPE(object) != tensor_type) return PyErr_BadArgument();
    *(kiln_tensor **)tensor = ((tensor_object *)object)->tensor;
    return 1;
}

kiln_tensor **py_to_tensors(PyObject *list, size_t spare) {
    const Py_ssize_t count = PyList_Size(list);
    if (count < 0) return NULL;
    kiln_tensor **tensors = PyMem_Calloc((size_t)count + spare + 1, sizeof(kiln_tensor *));
    if (!tensors) PyErr_NoMemory();
    for (Py_ssize_t i = 0; tensors && i < count; i++) {
        if (py_to_tensor(PyList_GetItem(list, i), &tensors[i])) continue;
        PyMem_Free(tensors);
        return NULL;
    }
    return tensors;
}

/* Another thread may write to an array of objects during a run, so its strings are held apart from it. */
static bool hold_strings(tensor_object *self) {
    PyObject *const *objects = self->source.buf;
    const Py_ssize_t count = self->source.len / (Py_ssize_t)sizeof(PyObject *);
    if (!(self->items = PyTuple_New(count))) return false;
    for (Py_ssize_t i = 0; i < count; i++)
        PyTuple_SetItem(self->items, i, Py_NewRef(objects[i] ? objects[i] : Py_None));
    return (self->texts = py_to_texts(self->items)) != NULL;
}

/* For KILN_STRING, it is an array of objects. */
static PyObject *wrap_as(PyObject *array, kiln_type type) {
    tensor_object *self = allocate();
    if (!self) return NULL;
    const Py_buffer *view = &self->source;
    if (PyObject_GetBuffer(array, &self->source, PyBUF_C_CONTIGUOUS) || (type == KILN_STRING && !hold_strings(self)))
        return finish(self, KILN_INVALID_ARGUMENT, NULL);
    int64_t shape[PyBUF_MAX_NDIM];
    for (int i = 0; i < view->ndim; i++) shape[i] = view->shape[i];
    kiln_error err;
    void *data = self->texts ? (void *)self->texts : view->buf;
    return finish(self, kiln_tensor_wrap(data, type, view->ndim, shape, &self->tensor, &err), &err);
}

static PyObject *wrap(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *array;
    int type;
    return PyArg_ParseTuple(args, "Oi", &array, &type) ? wrap_as(array, type) : NULL;
}

/* NULL, perhaps with an exception, unless the value is a NumPy array that kiln can read where it lies. */
static PyObject *wrap_if_ready(PyObject *value) {
    if (!value || (PyObject *)Py_TYPE(value) != numpy.array_type) return NULL;
    PyObject *dtype = PyObject_GetAttr(value, numpy.dtype_attribute);
    PyObject *type = dtype ? PyDict_GetItemWithError(numpy.type_of_dtype, dtype) : NULL;
    Py_XDECREF(dtype);
    return type ? wrap_as(value, (kiln_type)PyLong_AsLong(type)) : NULL;
}

/* From the feeds and a tuple of names. None unless the feeds are a dict of just those, all ready to be read. */
static PyObject *wrap_feeds(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t arg_count) {
    if (arg_count != 2) return PyErr_Format(PyExc_TypeError, "expected feeds and names");
    const Py_ssize_t count = PyTuple_Size(args[1]);
    PyObject *list = PyDict_CheckExact(args[0]) && PyDict_Size(args[0]) == count ? PyList_New(count) : NULL;
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *tensor = wrap_if_ready(PyDict_GetItemWithError(args[0], PyTuple_GetItem(args[1], i)));
        if (!tensor || PyList_SetItem(list, i, tensor)) Py_CLEAR(list);
    }
    if (list || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))) return list;
    PyErr_Clear(); /* the package tries again, and converts them or names the cause */
    Py_RETURN_NONE;
}

static PyObject *sequence(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *list;
    int type;
    if (!PyArg_ParseTuple(args, "Oi", &list, &type)) return NULL;
    kiln_tensor **items = py_to_tensors(list, 0);
    tensor_object *self = items ? allocate() : NULL;
    kiln_error err;
    kiln_status status = KILN_OK;
    if (self) {
        self->items = Py_NewRef(list);
        status = kiln_tensor_create_sequence(type, items, (size_t)PyList_Size(list), &self->tensor, &err);
    }
    PyMem_Free(items);
    return self ? finish(self, status, &err) : NULL;
}

static PyObject *absent(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    tensor_object *self = allocate();
    kiln_error err;
    return self ? finish(self, kiln_tensor_create_absent(&self->tensor, &err), &err) : NULL;
}

static tensor_object *elements_of(kiln_tensor *array, bool copy) {
    tensor_object *self = allocate();
    if (!self) return NULL;
    kiln_error err;
    if (!copy) self->tensor = kiln_tensor_retain(array);
    kiln_status status = copy ? kiln_tensor_cast(array, kiln_tensor_type(array), &self->tensor, &err) : KILN_OK;
    if (!status) status = kiln_tensor_map(self->tensor, KILN_READ, &self->data, &err);
    if (!status) status = kiln_tensor_unmap(self->tensor, &err); /* host memory stays where it is */
    return (tensor_object *)finish(self, status, &err);
}

static PyObject *shape_of(const kiln_tensor *array) {
    const int rank = kiln_tensor_rank(array);
    PyObject *shape = PyTuple_New(rank);
    for (int i = 0; shape && i < rank; i++) {
        PyObject *size = PyLong_FromLongLong(kiln_tensor_shape(array)[i]);
        if (!size || PyTuple_SetItem(shape, i, size)) Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *array_of_strings(PyObject *shape, PyObject *dtype, const char *const *texts) {
    PyObject *array = PyObject_CallFunctionObjArgs(numpy.array_type, shape, dtype, NULL);
    Py_buffer view = {0};
    bool filled = array && !PyObject_GetBuffer(array, &view, PyBUF_WRITABLE);
    PyObject **objects = view.buf;
    for (size_t i = 0; filled && i < (size_t)view.len / sizeof(PyObject *); i++) {
        Py_XDECREF(objects[i]);
        filled = (objects[i] = py_text(texts[i])) != NULL;
    }
    PyBuffer_Release(&view);
    if (!filled) Py_CLEAR(array);
    return array;
}

static PyObject *array_over(tensor_object *elements, PyObject *shape) {
    const kiln_type type = kiln_tensor_type(elements->tensor);
    if (type >= PyTuple_Size(numpy.dtype_of_type))
        return PyObject_CallFunction(numpy.make_ml_dtypes_array, "OiO", shape, (int)type, elements);
    PyObject *dtype = PyTuple_GetItem(numpy.dtype_of_type, type);
    return type == KILN_STRING ? array_of_strings(shape, dtype, elements->data)
                               : PyObject_CallFunctionObjArgs(numpy.array_type, shape, dtype, elements, NULL);
}

PyObject *py_from_tensor(kiln_tensor *tensor, bool copy) {
    if (!tensor || kiln_tensor_kind(tensor) == KILN_ABSENT) Py_RETURN_NONE;
    if (kiln_tensor_kind(tensor) == KILN_SEQUENCE) {
        PyObject *list = PyList_New(0);
        for (size_t i = 0; list && i < kiln_tensor_count(tensor); i++)
            py_append(&list, py_from_tensor(kiln_tensor_item(tensor, i), true));
        return list;
    }
    const kiln_device *gpu = copy ? NULL : kiln_tensor_device(tensor);
    if (gpu)
        return PyObject_CallFunction(numpy.make_device_array, "NNisN",
                                     py_own_tensor(KILN_OK, kiln_tensor_retain(tensor), NULL), shape_of(tensor),
                                     (int)kiln_tensor_type(tensor), kiln_device_describe(gpu)->id,
                                     PyLong_FromVoidPtr(kiln_device_stream(gpu)));
    tensor_object *elements = elements_of(tensor, copy);
    PyObject *shape = elements ? shape_of(tensor) : NULL, *array = shape ? array_over(elements, shape) : NULL;
    Py_XDECREF(shape);
    Py_XDECREF((PyObject *)elements);
    return array;
}

PyMethodDef py_tensor_functions[] = {{"register_numpy_types", register_numpy_types, METH_VARARGS},
                                     {"wrap", wrap, METH_VARARGS},
                                     {"wrap_feeds", PY_FASTCALL(wrap_feeds)},
                                     {"sequence", sequence, METH_VARARGS},
                                     {"absent", absent, METH_NOARGS},
                                     {0}};
