"""Runs one engine on one model, in a process of its own, for cpu.py.

It answers with a line of JSON after its first result, and after each line on standard input: the seconds to run for.
"""

import argparse
import ctypes
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Inputs = dict[str, Array]
Run = Callable[[], Array]  # computes the outputs from inputs on the host, and gives the first on the host


@dataclass
class Job:
    model: Path
    inputs: Inputs
    outputs: list[str]
    threads: int
    half: bool  # whether 16-bit arithmetic is allowed


def open_kiln(kiln: Any, job: Job) -> Run:  # noqa: ANN401
    session = kiln.Session(
        job.model, device="cpu", threads=job.threads, cache="none", precision="fp16" if job.half else None
    )
    return lambda: np.asarray(session.run(job.inputs, job.outputs)[job.outputs[0]])


def open_onnxruntime(ort: Any, job: Job) -> Run:  # noqa: ANN401
    options = ort.SessionOptions()
    options.intra_op_num_threads = job.threads
    if job.half:
        options.add_session_config_entry("mlas.enable_gemm_fastmath_arm64_bfloat16", "1")
    session = ort.InferenceSession(job.model, options, providers=["CPUExecutionProvider"])
    return lambda: np.asarray(session.run(job.outputs, job.inputs)[0])


def open_openvino(ov: Any, job: Job) -> Run:  # noqa: ANN401
    config = {"INFERENCE_NUM_THREADS": job.threads, "PERFORMANCE_HINT": "LATENCY"}
    if not job.half:  # its default is bf16 or fp16, where the processor has them
        config["INFERENCE_PRECISION_HINT"] = "f32"
    request = ov.Core().compile_model(job.model, "CPU", config).create_infer_request()
    return lambda: np.asarray(request.infer(job.inputs, share_inputs=True, share_outputs=True)[job.outputs[0]])


def open_ncnn(ncnn: Any, job: Job) -> Run:  # noqa: ANN401
    net = ncnn.Net()
    net.opt.num_threads = job.threads
    net.opt.use_vulkan_compute = False
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", job.half)
    if net.load_param(str(job.model)) or net.load_model(str(job.model.with_suffix(".bin"))):
        raise RuntimeError("ncnn cannot load the model")

    def run(sample: int) -> Array:
        extractor = net.create_extractor()
        for index, array in enumerate(job.inputs.values()):
            extractor.input(f"in{index}", ncnn.Mat(array[sample]).clone())
        result = extractor.extract("out0")[1]
        return np.asarray(result)

    batch = len(next(iter(job.inputs.values())))  # it takes one sample at a time
    return lambda: run(0) if batch == 1 else np.stack([run(sample) for sample in range(batch)])


def open_mnn(mnn: Any, job: Job) -> Run:  # noqa: ANN401
    config = {"backend": "CPU", "precision": "low" if job.half else "high", "numThread": job.threads}
    runtime = mnn.nn.create_runtime_manager((config,))
    module = mnn.nn.load_module_from_file(str(job.model), list(job.inputs), job.outputs, runtime_manager=runtime)
    arrays = [
        array.astype(np.float32 if array.dtype.kind == "f" else np.int32, copy=False) for array in job.inputs.values()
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
ENGINES = {
    "kiln": open_kiln,
    "onnxruntime": open_onnxruntime,
    "openvino": open_openvino,
    "ncnn": open_ncnn,
    "MNN": open_mnn,
}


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
    parser.add_argument("--half", action="store_true", help="allow 16-bit arithmetic")
    parser.add_argument("--avx2-only", help="the library that was built from avx2_only.c")
    args = parser.parse_args()

    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some engines print
    inputs = dict(np.load(args.inputs))
    python_bytes = status_bytes("VmRSS")
    if args.avx2_only and ctypes.CDLL(args.avx2_only).avx2_only():
        sys.exit("this processor cannot be held to AVX2")
    library = importlib.import_module(args.engine)
    start = time.perf_counter()
    run = ENGINES[args.engine](library, Job(args.model, inputs, args.outputs, args.threads, args.half))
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
