"""What a call from Python costs beside ONNX Runtime's, and how much faster two threads are than one.

PYTHONPATH=build/python python bench/api/python_calls.py
"""

import statistics
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import kiln
import numpy as np
import onnx
import onnxruntime

ROUNDS = 9
UPSCALER = Path(__file__).parents[2] / "models/builtin-x4.onnx"


def peer(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def cost_of_a_call(ports: int) -> None:
    """The model has one Relu of four numbers for each port, so its own work is next to nothing."""
    inputs, outputs = (", ".join(f"float[1, 4] {name}{i}" for i in range(ports)) for name in "xy")
    nodes = " ".join(f"y{i} = Relu(x{i})" for i in range(ports))
    text = f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => ({outputs}) {{ {nodes} }}'
    model = onnx.parser.parse_model(text).SerializeToString()
    feeds = {f"x{i}": np.ones((1, 4), np.float32) for i in range(ports)}
    session, bound = (kiln.Session(model, "cpu", threads=1) for _ in range(2))
    bound.bind(feeds, session.run(feeds))
    drop_in = kiln.InferenceSession(model, kiln.SessionOptions(1), ["CPUExecutionProvider"])
    calls: dict[str, partial[Any]] = {
        "ONNX Runtime": partial(peer(model).run, None, feeds),
        "Session.run": partial(session.run, feeds),
        "InferenceSession.run": partial(drop_in.run, None, feeds),
        "Session.run_bound": partial(bound.run_bound),
    }
    rounds = [{name: timeit.timeit(call, number=2000) / 2000 for name, call in calls.items()} for _ in range(ROUNDS)]
    print(f"Microseconds a call, with {ports} input(s) and output(s):")
    for name in calls:
        print(f"  {name:22}{statistics.median(times[name] for times in rounds) * 1e6:6.2f}")


def gain_of_two_threads() -> None:
    sessions = [kiln.Session(UPSCALER, "cpu", threads=1) for _ in range(2)]
    feeds = {sessions[0].inputs[0].name: np.random.default_rng(0).random((1, 3, 64, 64), np.float32)}

    def seconds(threads: int, runs: int = 60) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            list(
                pool.map(lambda session: [len(session.run(feeds)) for _ in range(runs // threads)], sessions[:threads])
            )
        return time.perf_counter() - start

    seconds(2)
    gains = [seconds(1) / seconds(2) for _ in range(ROUNDS)]
    print(f"Two threads over one: {statistics.median(gains):.2f}x (from {min(gains):.2f} to {max(gains):.2f})")


if __name__ == "__main__":
    print(f"kiln {kiln.__version__}, ONNX Runtime {onnxruntime.__version__}; one thread a session, medians of {ROUNDS}")
    for count in (1, 8):
        cost_of_a_call(count)
    gain_of_two_threads()
