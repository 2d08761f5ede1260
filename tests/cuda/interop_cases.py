"""What test_cuda_interop.py runs. The stand-in does a stream's work only when something waits for it, so a missing
wait shows as old contents."""

import ctypes as c
import os
from pathlib import Path

import decoders
import kiln
import numpy as np
import onnx
import pytest
from length_graphs import reference

driver = c.CDLL(str(Path(os.environ["KILN_BACKEND_PATH"]) / "libcuda.so.1"))
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
open_capsule = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
NAME = b"dltensor"
Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Managed(c.Structure):
    _fields_ = (
        *(("data", c.c_void_p), ("device_type", c.c_int), ("device_id", c.c_int), ("ndim", c.c_int)),
        *(("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)),
        *(("shape", c.c_void_p), ("strides", c.c_void_p), ("byte_offset", c.c_uint64)),
        *(("context", c.c_void_p), ("deleter", Deleter)),
    )


def cuda(name, *arguments):
    """Calls the driver in the primary context. Numbers are passed as pointers are."""
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert getattr(driver, name)(*(c.c_void_p(x) if isinstance(x, int) else x for x in arguments)) == 0
    driver.cuCtxPopCurrent_v2(c.byref(c.c_void_p()))


def make(name, *arguments):
    made = c.c_void_p()
    cuda(name, c.byref(made), *arguments)
    return made.value


context = c.c_void_p()
driver.cuDevicePrimaryCtxRetain(c.byref(context), 0)
STREAM, EVENT = make("cuStreamCreate", 1), make("cuEventCreate", 2)
lent = {}
give_back = Deleter(lent.pop)


def floats_at(address, count):
    return np.ctypeslib.as_array(c.cast(address, c.POINTER(c.c_float)), (count,))


def allocate(count):
    """NaNs on the device, which on the stand-in the host can see."""
    return floats_at(make("cuMemAlloc_v2", 4 * count), count)


def write_later(array, values):
    source = allocate(array.size)
    source[:] = np.ravel(values)
    cuda("cuMemcpyAsync", array.ctypes.data, source.ctypes.data, array.nbytes, STREAM)


class Foreign:
    """A view of such memory, as a library that works on STREAM offers it."""

    def __init__(self, array, index=0):
        self.array, self.index = array, index

    def __dlpack_device__(self):
        return 2, self.index

    def __dlpack__(self, stream):
        cuda("cuEventRecord", EVENT, STREAM)
        cuda("cuStreamWaitEvent", stream, EVENT, 0)
        x = self.array
        sizes = np.array([x.shape, np.array(x.strides) // 4], np.int64)
        managed = Managed(x.ctypes.data, 2, self.index, x.ndim, 2, 32, 1, sizes[0].ctypes.data, sizes[1].ctypes.data)
        managed.deleter = give_back
        lent[c.addressof(managed)] = managed, sizes
        return new_capsule(c.addressof(managed), NAME, None)


def work():
    return np.array([driver.stand_in_graphs_made(), driver.stand_in_allocations(), driver.stand_in_bytes_copied()])


DOUBLE = kiln.Model(
    onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[3, 7] x) => (float[3, 7] y) { y = Add(x, x) }""").SerializeToString()
)
RAMP = np.arange(21, dtype=np.float32).reshape(3, 7)


def open_session(model=DOUBLE, **options):
    return kiln.Session(model, "cuda", threads=1, tune="off", **options)


def new_arrays_are_bound_with_no_copy_and_no_recording():
    session = open_session()
    for run in range(4):
        x, y = allocate(21).reshape(3, 7), allocate(24)
        write_later(x, RAMP + run)
        before = work()
        session.run({"x": Foreign(x)}, into={"y": Foreign(y[:21].reshape(3, 7))})
        assert not run or not (work() - before).any()
        np.testing.assert_array_equal(y, [*(2 * (RAMP + run)).flat, np.nan, np.nan, np.nan])
    assert not lent


def any_layout_is_taken_and_neighbours_are_kept():
    session = open_session()
    for view in (lambda a: a[1:22].reshape(3, 7), lambda a: a[:21].reshape(7, 3).T, lambda a: a[41::-2].reshape(3, 7)):
        x, y = allocate(64), allocate(64)
        view(x)[:] = RAMP
        session.run({"x": Foreign(view(x))}, into={"y": Foreign(view(y))})
        np.testing.assert_array_equal(y, 2 * x)


def an_output_may_overlap_an_input():
    memory = allocate(32)
    memory[:21] = RAMP.flat
    open_session().run({"x": Foreign(memory[:21].reshape(3, 7))}, into={"y": Foreign(memory[4:25].reshape(3, 7))})
    np.testing.assert_array_equal(memory[4:25], 2 * RAMP.ravel())


def bound_arrays_are_waited_for_on_each_run():
    session, x = open_session(), allocate(21).reshape(3, 7)
    session.bind({"x": Foreign(x)})
    for run in range(2):
        write_later(x, RAMP + run)
        np.testing.assert_array_equal(session.run_bound()["y"], 2 * (RAMP + run))
    lent_before = len(lent)
    del session
    assert len(lent) == lent_before - 1


def read_on_stream(array):
    capsule = array.__dlpack__(stream=STREAM)
    managed, copy = Managed.from_address(open_capsule(capsule, NAME)), allocate(21)
    assert (managed.device_type, managed.device_id, managed.ndim, managed.code, managed.bits) == (2, 0, 2, 2, 32)
    cuda("cuMemcpyAsync", copy.ctypes.data, managed.data, copy.nbytes, STREAM)
    return copy.reshape(3, 7)


def results_stay_on_the_device():
    session = open_session(outputs_on_device=True)
    uploaded = session.to_device(RAMP)  # that copy is still pending
    copy = read_on_stream(uploaded)
    cuda("cuStreamSynchronize", STREAM)
    np.testing.assert_array_equal(copy, RAMP)

    y = session.run({"x": uploaded})["y"]
    assert (y.shape, y.dtype, y.__dlpack_device__()) == ((3, 7), np.float32, (2, 0))
    other = open_session(DOUBLE._source + b"\x32\x00")  # another model has another stream
    np.testing.assert_array_equal(other.run({"x": y})["y"], 4 * RAMP)
    copy = read_on_stream(y)
    del y  # the consumer has yet to read it, so the next result must lie elsewhere
    np.testing.assert_array_equal(session.run({"x": RAMP + 1})["y"], 2 * RAMP + 2)
    cuda("cuStreamSynchronize", STREAM)
    np.testing.assert_array_equal(copy, 2 * RAMP)


def a_stream_can_be_waited_for_from_c():
    library = c.CDLL(str(Path(kiln.__file__).parents[2] / "libkiln.so"))
    device, tensor, data, x = c.c_void_p(), c.c_void_p(), c.c_void_p(), allocate(21).reshape(3, 7)
    assert library.kiln_device_open(b"cuda", c.byref(device), None) == 0
    managed = c.c_void_p(open_capsule(Foreign(x).__dlpack__(stream=STREAM), NAME))
    write_later(x, RAMP)
    assert library.kiln_tensor_from_dlpack_cuda(device, managed, c.c_void_p(STREAM), c.byref(tensor), None) == 0
    for values in (RAMP, -RAMP):
        assert library.kiln_tensor_map(tensor, 1, c.byref(data), None) == 0
        np.testing.assert_array_equal(floats_at(data, 21), values.ravel())
        assert library.kiln_tensor_unmap(tensor, None) == 0
        write_later(x, -RAMP)
        assert library.kiln_device_wait_for_stream(device, c.c_void_p(STREAM), None) == 0
    library.kiln_tensor_release(tensor)
    library.kiln_device_release(device)
    assert managed.value not in lent


def arrays_of_another_device_are_refused():
    x = allocate(21).reshape(3, 7)
    with pytest.raises(kiln.InvalidArgumentError, match=r'input "x": .*on cuda:1, and not on cuda:0'):
        open_session().run({"x": Foreign(x, 1)})
    with pytest.raises(kiln.InvalidArgumentError, match="in CUDA's memory, but the session runs on cpu"):
        kiln.Session(DOUBLE, "cpu").run({"x": Foreign(x)})


def two_hundred_tokens_reuse_the_graph_and_the_callers_cache():
    model = decoders.build("grouped")
    session, peer, want_cache = open_session(model), reference(model), decoders.empty_cache()
    cache = {name: allocate(x.size).reshape(x.shape) for name, x in decoders.empty_cache(256).items()}
    history, figures = [], []
    for past in [0, *range(7, 207)]:
        feeds = decoders.step("grouped", past, 1 if past else 7)
        want, *presents = peer.run(None, feeds | want_cache)
        want_cache = dict(zip(decoders.CACHES, presents, strict=True))
        pasts = {name: Foreign(array) for name, array in cache.items()}
        results = session.run(feeds | pasts, into={f"present_{name}": pasts[name] for name in cache})
        np.testing.assert_allclose(results[f"x{decoders.LAYERS}"], want, atol=2e-4)
        history.append(work())
        figures.append(session.figures[3:7])
    graphs, allocations, copied = np.diff(history[2:], axis=0).T
    assert np.count_nonzero(graphs) <= 6 and np.count_nonzero(allocations) <= 6  # only as the length doubles
    assert copied.max() < cache["k0"].nbytes / 8
    assert figures[-1] == figures[1] and not session.figures.host_steps


for case in (
    new_arrays_are_bound_with_no_copy_and_no_recording,
    any_layout_is_taken_and_neighbours_are_kept,
    an_output_may_overlap_an_input,
    bound_arrays_are_waited_for_on_each_run,
    results_stay_on_the_device,
    a_stream_can_be_waited_for_from_c,
    arrays_of_another_device_are_refused,
    two_hundred_tokens_reuse_the_graph_and_the_callers_cache,
):
    case()
