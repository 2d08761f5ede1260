"""Runs one engine on one model, in a process of its own, for cpu.py.

It answers with a line of JSON after its first result, and after each line on standard input: the seconds to run for.
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Inputs = dict[str, Array]
Outputs = list[str]
Run = Callable[[], Array]  # computes the outputs from inputs on the host, and gives the first on the host


def open_kiln(kiln: Any, model: Path, inputs: Inputs, outputs: Outputs, threads: int) -> Run:  # noqa: ANN401
    session = kiln.Session(model, device="cpu", threads=threads, cache="none")
    return lambda: np.asarray(session.run(inputs, outputs)[outputs[0]])


def open_onnxruntime(ort: Any, model: Path, inputs: Inputs, outputs: Outputs, threads: int) -> Run:  # noqa: ANN401
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: np.asarray(session.run(outputs, inputs)[0])


def open_openvino(ov: Any, model: Path, inputs: Inputs, outputs: Outputs, threads: int) -> Run:  # noqa: ANN401
    # Where the processor has bf16, OpenVINO uses it unless it is told not to.
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = ov.Core().compile_model(model, "CPU", config).create_infer_request()
    return lambda: np.asarray(request.infer(inputs, share_inputs=True, share_outputs=True)[outputs[0]])


def open_ncnn(ncnn: Any, model: Path, inputs: Inputs, outputs: Outputs, threads: int) -> Run:  # noqa: ANN401
    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in ("vulkan_compute", "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(model)) or net.load_model(str(model.with_suffix(".bin"))):
        raise RuntimeError("ncnn cannot load the model")

    def run() -> Array:
        extractor = net.create_extractor()
        for index, array in enumerate(inputs.values()):
            extractor.input(f"in{index}", ncnn.Mat(array[0]).clone())
        result = extractor.extract("out0")[1]
        return np.asarray(result)

    return run


def open_mnn(mnn: Any, model: Path, inputs: Inputs, outputs: Outputs, threads: int) -> Run:  # noqa: ANN401
    runtime = mnn.nn.create_runtime_manager(({"backend": "CPU", "precision": "high", "numThread": threads},))
    module = mnn.nn.load_module_from_file(str(model), list(inputs), outputs, runtime_manager=runtime)
    arrays = [
        array.astype(np.float32 if array.dtype.kind == "f" else np.int32, copy=False) for array in inputs.values()
    ]
    variables = [
        mnn.expr.const(a, list(a.shape), mnn.expr.NCHW, mnn.expr.float if a.dtype.kind == "f" else mnn.expr.int)
        for a in arrays
    ]
    held: list[Any] = [runtime, None]  # read() borrows the variable's memory

    def run() -> Array:
        held[1] = mnn.expr.convert(module.forward(variables)[0], mnn.expr.NCHW)
        return np.asarray(held[1].read())

    return run


# Each is named as its Python module is.
PEERS = {"onnxruntime": open_onnxruntime, "openvino": open_openvino, "ncnn": open_ncnn, "MNN": open_mnn}
ENGINES = {"kiln": open_kiln, **PEERS}


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def milliseconds(run: Run) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("model", type=Path)
    parser.add_argument("--inputs", type=Path, required=True, help="an .npz file")
    parser.add_argument("--outputs", type=json.loads, required=True, help="a list of their names, as JSON")
    parser.add_argument("--result", type=Path, required=True, help="the .npy file to write the first to")
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()

    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some engines print
    inputs = dict(np.load(args.inputs))
    python_bytes = status_bytes("VmRSS")
    library = importlib.import_module(args.engine)
    start = time.perf_counter()
    run = ENGINES[args.engine](library, args.model, inputs, args.outputs, args.threads)
    result = run()
    first_ms = (time.perf_counter() - start) * 1e3
    np.save(args.result, result)
    del result
    print(json.dumps({"first_ms": first_ms}), file=answers)
    for line in sys.stdin:
        end = time.perf_counter() + float(line)
        times = [milliseconds(run)]
        while time.perf_counter() < end:
            times.append(milliseconds(run))
        peak_mib = (status_bytes("VmHWM") - python_bytes) / 2**20
        print(json.dumps({"run_ms": statistics.median(times), "peak_mib": peak_mib}), file=answers)


if __name__ == "__main__":
    main()
