"""Times a bound run of a one-node model on the CPU, beside ONNX Runtime's run with an I/O binding.

    tools/setup/python bench/requirements.txt && .venv/bin/python bench/api/call.py

Both are called from Python, in alternating rounds, so each time includes the cost of one foreign call.
"""

import ctypes
import statistics
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
from c_api import call, library, make
from numpy.typing import NDArray
from onnx import TensorProto, helper

ROUNDS = 9
CALLS = 20_000
LENGTH = 16
Vector = NDArray[np.float32]


def one_node_model() -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [LENGTH]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def bind_kiln(model: bytes, x: Vector, y: Vector) -> Callable[[], object]:
    zero = ctypes.c_size_t(0)
    loaded = make("model_load_memory", model, ctypes.c_size_t(len(model)), None, zero)
    session = make("session_create", loaded, make("device_open", b"cpu"), None)
    for side, array in (("input", x), ("output", y)):
        tensor = make("tensor_wrap", array.ctypes.data_as(ctypes.c_void_p), TensorProto.FLOAT, 1, array.ctypes.shape)
        call(f"session_bind_{side}", session, zero, tensor)
    call("session_resize", session, 0)
    return partial(library.kiln_session_run_bound, session, None)


def bind_onnxruntime(model: bytes, x: Vector, y: Vector) -> Callable[[], object]:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    return partial(session._sess.run_with_iobinding, binding._iobinding, None)  # without its Python wrapper


def main() -> None:
    x = np.linspace(-1, 1, LENGTH, dtype=np.float32)
    outputs = {"kiln": np.empty_like(x), "onnxruntime": np.empty_like(x)}
    runs = {
        "kiln": bind_kiln(one_node_model(), x, outputs["kiln"]),
        "onnxruntime": bind_onnxruntime(one_node_model(), x, outputs["onnxruntime"]),
    }
    rounds = [{name: timeit.timeit(run, number=CALLS) for name, run in runs.items()} for _ in range(ROUNDS)]
    for name in runs:
        np.testing.assert_array_equal(outputs[name], np.maximum(x, 0))
        print(f"{name:12} {statistics.median(seconds[name] for seconds in rounds) / CALLS * 1e6:.2f} us a run")


if __name__ == "__main__":
    main()
