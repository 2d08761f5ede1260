/* Open devices, and arrays in their memory. */
#include "core.h"

#include <dlpack/dlpack.h>

/* DLPack's names for a capsule, before and after a consumer has taken it. */
#define OFFERED "dltensor"
#define TAKEN "used_dltensor"

static void release_device(PyObject *capsule) {
    kiln_device *device = PyCapsule_GetPointer(capsule, DEVICE_CAPSULE);
    WITHOUT_GIL(kiln_device_release(device));
}

/* The converter for "O&" from a capsule to a borrowed `kiln_device *`. */
static int to_device(PyObject *capsule, void *out) {
    return (*(kiln_device **)out = PyCapsule_GetPointer(capsule, DEVICE_CAPSULE)) != NULL;
}

/* The converter for "O&" from an int to a CUstream. */
static int to_stream(PyObject *number, void *out) {
    *(void **)out = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static PyObject *open_device(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *id;
    if (!PyArg_ParseTuple(args, "s", &id)) return NULL;
    kiln_device *device;
    kiln_error err;
    WITHOUT_GIL(kiln_device_open(id, &device, &err));
    if (!device) return py_raise(&err);
    PyObject *capsule = PyCapsule_New(device, DEVICE_CAPSULE, release_device);
    if (capsule)
        return Py_BuildValue("NsN", capsule, kiln_device_describe(device)->id,
                             PyLong_FromVoidPtr(kiln_device_stream(device)));
    kiln_device_release(device);
    return NULL;
}

static kiln_status copy_to(kiln_device *device, kiln_tensor *host, kiln_tensor **out, kiln_error *err) {
    const kiln_type type = kiln_tensor_type(host);
    void *from, *to;
    kiln_status status = kiln_tensor_map(host, KILN_READ, &from, err);
    if (status) return status;
    status = kiln_tensor_create(device, type, kiln_tensor_rank(host), kiln_tensor_shape(host), out, err);
    if (!status && !(status = kiln_tensor_map(*out, KILN_WRITE, &to, err))) {
        memcpy(to, from, kiln_tensor_count(host) * kiln_type_size(type));
        status = kiln_tensor_unmap(*out, err);
    }
    kiln_tensor_unmap(host, NULL);
    return status;
}

static PyObject *upload(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_device *device;
    kiln_tensor *host, *tensor = NULL;
    if (!PyArg_ParseTuple(args, "O&O&", to_device, &device, py_to_tensor, &host)) return NULL;
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status = copy_to(device, host, &tensor, &err));
    PyObject *array = status ? py_raise(&err) : py_from_tensor(tensor, false);
    kiln_tensor_release(tensor);
    return array;
}

static PyObject *download(PyObject *Py_UNUSED(module), PyObject *object) {
    kiln_tensor *tensor;
    return py_to_tensor(object, &tensor) ? py_from_tensor(tensor, true) : NULL;
}

/* The producer was given the device's stream, and has ordered its own work before that. */
static PyObject *from_cuda(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_device *device;
    PyObject *capsule;
    if (!PyArg_ParseTuple(args, "O&O", to_device, &device, &capsule)) return NULL;
    DLManagedTensor *managed = PyCapsule_GetPointer(capsule, OFFERED);
    if (!managed) return NULL;
    kiln_tensor *tensor;
    kiln_error err;
    const kiln_status status = kiln_tensor_from_dlpack_cuda(device, managed, kiln_device_stream(device), &tensor, &err);
    if (!status) PyCapsule_SetName(capsule, TAKEN);
    return py_own_tensor(status, tensor, &err);
}

static void delete_unless_taken(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, OFFERED)) return;
    DLManagedTensor *managed = PyCapsule_GetPointer(capsule, OFFERED);
    managed->deleter(managed);
}

static PyObject *to_cuda(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_tensor *tensor;
    void *stream;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_tensor, &tensor, to_stream, &stream)) return NULL;
    DLManagedTensor *managed;
    kiln_error err;
    WITHOUT_GIL(kiln_tensor_to_dlpack_cuda(tensor, stream, &managed, &err));
    if (!managed) return py_raise(&err);
    PyObject *capsule = PyCapsule_New(managed, OFFERED, delete_unless_taken);
    if (!capsule) managed->deleter(managed);
    return capsule;
}

PyMethodDef py_device_functions[] = {
    {"open_device", open_device, METH_VARARGS}, {"upload", upload, METH_VARARGS},   {"download", download, METH_O},
    {"from_cuda", from_cuda, METH_VARARGS},     {"to_cuda", to_cuda, METH_VARARGS}, {0}};
