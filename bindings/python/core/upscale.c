/* Upscalers. */
#include "core.h"
#include <kiln/upscale.h>

#define UPSCALER_CAPSULE "kiln.upscaler"

static int to_upscaler(PyObject *capsule, void *upscaler) {
    return (*(kiln_upscaler **)upscaler = PyCapsule_GetPointer(capsule, UPSCALER_CAPSULE)) != NULL;
}

static void release(PyObject *capsule) {
    kiln_upscaler *upscaler = PyCapsule_GetPointer(capsule, UPSCALER_CAPSULE);
    WITHOUT_GIL(kiln_upscaler_release(upscaler));
}

/* From a tuple of capsules. The result is released with PyMem_Free(). */
static const kiln_model **to_models(PyObject *capsules) {
    const kiln_model **models = PyMem_Calloc((size_t)PyTuple_Size(capsules) + 1, sizeof(kiln_model *));
    for (Py_ssize_t i = 0; models && !PyErr_Occurred() && i < PyTuple_Size(capsules); i++)
        models[i] = PyCapsule_GetPointer(PyTuple_GetItem(capsules, i), MODEL_CAPSULE);
    return models;
}

/* From a tuple of (bytes, float), which must outlive the result. That is released with PyMem_Free(). */
static kiln_input_value *to_input_values(PyObject *pairs) {
    kiln_input_value *values = PyMem_Calloc((size_t)PyTuple_Size(pairs) + 1, sizeof *values);
    for (Py_ssize_t i = 0; values && !PyErr_Occurred() && i < PyTuple_Size(pairs); i++)
        PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "yd", &values[i].name, &values[i].value);
    return values;
}

static PyObject *create_from(const kiln_model *model, const kiln_upscaler_options *options) {
    kiln_upscaler *upscaler;
    kiln_error err;
    WITHOUT_GIL(kiln_upscaler_create(model, options, &upscaler, &err));
    if (!upscaler) return py_raise(&err);
    PyObject *capsule = PyCapsule_New(upscaler, UPSCALER_CAPSULE, release);
    if (!capsule) WITHOUT_GIL(kiln_upscaler_release(upscaler));
    return capsule;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsules, *ids, *pairs;
    kiln_upscaler_options o = {0};
    int force_fp32, augment, wrap, separate_alpha;
    if (!PyArg_ParseTuple(args, "O!OO&pidLLpippO!(dd)", &PyTuple_Type, &capsules, &ids, py_to_options, &o.session,
                          &force_fp32, &o.tile, &o.scale, &o.width, &o.height, &augment, &o.overlap, &wrap,
                          &separate_alpha, &PyTuple_Type, &pairs, &o.adaptation.black, &o.adaptation.white))
        return NULL;
    const kiln_model **models = to_models(capsules);
    kiln_input_value *inputs = to_input_values(pairs);
    if (!models || !inputs) PyErr_NoMemory();
    const char **devices = PyErr_Occurred() ? NULL : py_to_texts(ids);
    o.devices = devices;
    o.device_count = devices ? (size_t)PyTuple_Size(ids) : 0;
    o.force_fp32 = force_fp32;
    o.augment = augment;
    o.wrap = wrap;
    o.separate_alpha = separate_alpha;
    o.first_models = models;
    o.first_model_count = PyTuple_Size(capsules) ? (size_t)PyTuple_Size(capsules) - 1 : 0;
    o.adaptation.inputs = inputs;
    o.adaptation.input_count = (size_t)PyTuple_Size(pairs);
    PyObject *upscaler = devices && models ? create_from(models[o.first_model_count], &o) : NULL;
    PyMem_Free(devices);
    PyMem_Free(inputs);
    PyMem_Free(models);
    return upscaler;
}

static PyObject *output_size(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_upscaler *upscaler;
    int64_t height, width;
    kiln_error err;
    if (!PyArg_ParseTuple(args, "O&LL", to_upscaler, &upscaler, &height, &width)) return NULL;
    if (kiln_upscaler_output_size(upscaler, &width, &height, &err)) return py_raise(&err);
    return Py_BuildValue("LL", height, width);
}

/* From a Tensor of height x width x channels. */
static int to_pixels(PyObject *object, void *pixels) {
    kiln_tensor *tensor;
    if (!py_to_tensor(object, &tensor)) return 0;
    if (kiln_tensor_rank(tensor) != 3) return PyErr_BadArgument();
    const int64_t *shape = kiln_tensor_shape(tensor);
    kiln_pixels *p = pixels;
    *p = (kiln_pixels){NULL, shape[1], shape[0], (int)shape[2], kiln_tensor_type(tensor)};
    kiln_error err;
    if (!kiln_tensor_map(tensor, KILN_READ, &p->data, &err) && !kiln_tensor_unmap(tensor, &err)) return 1;
    py_raise(&err);
    return 0;
}

static void interrupt(void *upscaler) { kiln_upscaler_cancel(upscaler); }

static PyObject *upscale_pixels(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_upscaler *upscaler;
    kiln_pixels input, output;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_upscaler, &upscaler, to_pixels, &input, to_pixels, &output)) return NULL;
    kiln_error err;
    kiln_status status;
    INTERRUPTIBLY(interrupt, upscaler, status = kiln_upscale_pixels(upscaler, &input, &output, &err));
    if (PyErr_Occurred()) kiln_upscaler_uncancel(upscaler);
    return py_result(status, &err);
}

static void report(void *function, const kiln_upscale_event *e) {
    py_call_back(function, "(iyyynnd)", (int)e->kind, e->input, e->output, e->message, (Py_ssize_t)e->finished,
                 (Py_ssize_t)e->total, e->share);
}

static PyObject *upscale_files(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_upscaler *upscaler;
    kiln_upscale_job job = {.report = report};
    int resume, overwrite, force, strip, videos, deinterlace;
    if (!PyArg_ParseTuple(args, "O&yyzippppppzO", to_upscaler, &upscaler, &job.input, &job.output, &job.format,
                          &job.compression, &resume, &overwrite, &force, &strip, &videos, &deinterlace,
                          &job.encoder_options, &job.user))
        return NULL;
    job.resume = resume;
    job.overwrite = overwrite;
    job.force = force;
    job.strip = strip;
    job.videos = videos;
    job.deinterlace = deinterlace;
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status = kiln_upscale_files(upscaler, &job, &err));
    return py_result(status, &err);
}

static void report_pair(void *function, const char *input, const char *output) {
    py_call_back(function, "(yy)", input, output);
}

static PyObject *list_pictures(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_upscale_job job = {0};
    PyObject *visit;
    if (!PyArg_ParseTuple(args, "yyzO", &job.input, &job.output, &job.format, &visit)) return NULL;
    kiln_error err;
    kiln_status status;
    WITHOUT_GIL(status = kiln_upscale_list(&job, report_pair, visit, &err));
    return py_result(status, &err);
}

static PyObject *set_cancelled(PyObject *Py_UNUSED(module), PyObject *args) {
    kiln_upscaler *upscaler;
    int cancelled;
    if (!PyArg_ParseTuple(args, "O&p", to_upscaler, &upscaler, &cancelled)) return NULL;
    (cancelled ? kiln_upscaler_cancel : kiln_upscaler_uncancel)(upscaler);
    Py_RETURN_NONE;
}

static PyObject *figures(PyObject *Py_UNUSED(module), PyObject *capsule) {
    kiln_upscaler *upscaler;
    kiln_session_figures sums;
    if (!to_upscaler(capsule, &upscaler)) return NULL;
    WITHOUT_GIL(sums = kiln_upscaler_get_figures(upscaler));
    return py_figures(sums);
}

PyMethodDef py_upscale_functions[] = {{"create_upscaler", create, METH_VARARGS},
                                      {"output_size", output_size, METH_VARARGS},
                                      {"upscale_pixels", upscale_pixels, METH_VARARGS},
                                      {"upscale_files", upscale_files, METH_VARARGS},
                                      {"list_pictures", list_pictures, METH_VARARGS},
                                      {"set_cancelled", set_cancelled, METH_VARARGS},
                                      {"upscaler_figures", figures, METH_O},
                                      {0}};
