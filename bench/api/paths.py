"""Times each way of using kiln at a small, a usual and ten times the usual size.

    PYTHONPATH=build/python python bench/api/paths.py [--device vulkan] [NAME ...]

ONNX Runtime does the same on the CPU, in alternating rounds. The floor is the time to copy the bytes that are involved.
"""

import argparse
import ctypes
import itertools
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kiln
import numpy as np
import onnx
import onnxruntime
from c_api import BUILD, call, library, make
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
Action = Callable[[], object]
UPSCALER = BUILD.parent / "models/builtin-x4.onnx"
READ, WRITE = 1, 2
PEER_SCRIPT = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
numpy.save("peer.npy", session.run(None, {"x": numpy.load("x.npy")})[0])
"""


@dataclass
class Setting:
    device: str
    threads: int
    folder: Path

    def kiln(self, model: Path | bytes) -> kiln.Session:
        return kiln.Session(model, self.device, threads=self.threads, cache=self.folder / "cache.db")

    def peer(self, model: Path | bytes) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def save(self, nodes: list[onnx.NodeProto], shape: list[Any], **weights: Array) -> Path:
        """A model from "x" to its last node's output."""
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        y = helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(w, n) for n, w in weights.items()])
        path = self.folder / "model.onnx"
        path.unlink(missing_ok=True)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
        return path


@dataclass
class Trial:
    kiln: Action
    peer: Action | None = None
    bytes_moved: int = 0


def random(*shape: int) -> Array:
    return np.random.default_rng(0).random(shape, np.float32)


def first_result(setting: Setting, model: Path | bytes, x: Array, bytes_moved: int = 0) -> Trial:
    return Trial(
        lambda: setting.kiln(model).run({"x": x}), lambda: setting.peer(model).run(None, {"x": x}), bytes_moved
    )


def perceptron(setting: Setting, layers: int, width: int, distinct: bool = True) -> Path:
    names = ["x", *(f"t{i}" for i in range(3 * layers))]
    weights = {f"w{i}": random(width, width) / width for i in range(layers if distinct else 1)}
    nodes = []
    for i in range(layers):
        x, product, added, y = names[3 * i : 3 * i + 4]
        nodes.append(helper.make_node("MatMul", [x, f"w{i % len(weights)}"], [product]))
        nodes += [helper.make_node("Add", [product, x], [added]), helper.make_node("Tanh", [added], [y])]
    return setting.save(nodes, ["rows", width], **weights)


def load_nodes(setting: Setting, nodes: int) -> Trial:
    return first_result(setting, perceptron(setting, nodes // 3, 13, distinct=False), random(3, 13))


def load_megabytes(setting: Setting, megabytes: int) -> Trial:
    return first_result(setting, perceptron(setting, megabytes, 511), random(3, 511), megabytes << 20)


def load_megabytes_from_memory(setting: Setting, megabytes: int) -> Trial:
    return first_result(setting, perceptron(setting, megabytes, 511).read_bytes(), random(3, 511), megabytes << 20)


def new_shape_every_run(setting: Setting, model: Path, x: Callable[[int], Array]) -> Trial:
    ours, theirs = setting.kiln(model), setting.peer(model)
    name = ours.inputs[0].name
    a, b = (itertools.cycle([{name: x(i)} for i in range(100)]) for _ in range(2))
    return Trial(lambda: ours.run(next(a)), lambda: theirs.run(None, next(b)))


def resize_nodes(setting: Setting, nodes: int) -> Trial:
    return new_shape_every_run(setting, perceptron(setting, nodes // 3, 197), lambda i: random(1 + i, 197))


def resize_picture(setting: Setting, side: int) -> Trial:
    return new_shape_every_run(setting, UPSCALER, lambda i: random(1, 3, side + i // 10, side + i % 10))


def negation(setting: Setting) -> Path:
    return setting.save([helper.make_node("Neg", ["x"], ["y"])], ["rows", "columns"])


def run_on(setting: Setting, x: Array) -> Trial:
    ours, theirs = setting.kiln(negation(setting)), setting.peer(negation(setting))
    return Trial(lambda: ours.run({"x": x}), lambda: theirs.run(None, {"x": x}), x.nbytes)


def run_kilobytes(setting: Setting, kilobytes: int) -> Trial:
    return run_on(setting, random(kilobytes, 255))


def run_transposed_kilobytes(setting: Setting, kilobytes: int) -> Trial:
    return run_on(setting, random(255, kilobytes).T)


def map_kilobytes(setting: Setting, kilobytes: int) -> Trial:
    """Writes a device's tensor through a mapping, and reads it back."""
    x = random(kilobytes, 255)
    device = make("device_open", setting.device.encode())
    tensor = make("tensor_create", device, onnx.TensorProto.FLOAT, x.ndim, x.ctypes.shape)
    library.kiln_device_release(device)
    host = x.ctypes.data

    def there_and_back() -> None:
        ctypes.memmove(make("tensor_map", tensor, WRITE), host, x.nbytes)
        call("tensor_unmap", tensor)
        ctypes.memmove(host, make("tensor_map", tensor, READ), x.nbytes)
        call("tensor_unmap", tensor)

    return Trial(there_and_back, None, 2 * x.nbytes)


def command_kilobytes(setting: Setting, kilobytes: int) -> Trial:
    """`kiln run` from one .npy file to another."""
    np.save(setting.folder / "x.npy", random(kilobytes, 255))
    ours = [str(BUILD / "kiln"), "run", str(negation(setting)), "-i", "x.npy", "-o", "out", "--device", setting.device]

    def execute(*command: str) -> Action:
        return lambda: subprocess.run(command, cwd=setting.folder, check=True, capture_output=True)

    return Trial(execute(*ours, "--cache", "cache.db"), execute(sys.executable, "-c", PEER_SCRIPT), 3 * kilobytes << 10)


def upscale_side(setting: Setting, side: int) -> Trial:
    """From 8-bit pixels to 8-bit pixels, with the built-in model."""
    pixels = (random(side, side + 7, 3) * 255).astype(np.uint8)
    ours = kiln.Upscaler(device=setting.device, threads=setting.threads, cache=setting.folder / "cache.db")
    theirs = setting.peer(UPSCALER)

    def peer() -> Array:
        planes = pixels.transpose(2, 0, 1)[None] / np.float32(255)
        large = theirs.run(None, {theirs.get_inputs()[0].name: planes})[0][0]
        return np.asarray((large * 255 + 0.5).clip(0, 255).transpose(1, 2, 0), np.uint8, order="C")

    return Trial(lambda: ours(pixels), peer, 17 * pixels.nbytes)


KILOBYTES = (1, 4001, 40009)
PATHS: dict[Callable[[Setting, int], Trial], tuple[int, int, int]] = {
    load_nodes: (30, 999, 9999),
    load_megabytes: (1, 47, 470),
    load_megabytes_from_memory: (1, 47, 470),
    resize_nodes: (6, 150, 1500),
    resize_picture: (9, 97, 307),
    run_kilobytes: KILOBYTES,
    run_transposed_kilobytes: KILOBYTES,
    map_kilobytes: KILOBYTES,
    command_kilobytes: KILOBYTES,
    upscale_side: (17, 301, 951),
}


def milliseconds(actions: list[Action], rounds: int) -> list[float]:
    repeats = [max(1, int(0.02 / timeit.timeit(action, number=1))) for action in actions]
    times = [[timeit.timeit(a, number=n) / n for a, n in zip(actions, repeats, strict=True)] for _ in range(rounds)]
    return [1e3 * statistics.median(column) for column in zip(*times, strict=True)]


def report(name: str, trial: Trial, rounds: int) -> None:
    source = np.ones(trial.bytes_moved, np.uint8)
    target = source.copy()
    ours, theirs, floor = milliseconds([trial.kiln, trial.peer or int, lambda: np.copyto(target, source)], rounds)
    peer = f"{theirs:.4g} | {theirs / ours:.2f}" if trial.peer else " | "
    print(f"| {name} | {ours:.4g} | {peer} | {f'{floor:.4g}' if trial.bytes_moved else ''} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""], help="only paths whose names contain one of these")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sizes", type=int, default=3, choices=[1, 2, 3], help="how many of the three, smallest first")
    args = parser.parse_args()
    print("| Path and size | kiln, ms | ONNX Runtime | Over kiln | Floor |\n|---|--:|--:|--:|--:|")
    for path, sizes in PATHS.items():
        for size in sizes[: args.sizes] if any(name in path.__name__ for name in args.names) else ():
            with tempfile.TemporaryDirectory() as folder:
                trial = path(Setting(args.device, args.threads, Path(folder)), size)
                report(f"{path.__name__.replace('_', ' ')} {size}", trial, args.rounds)


if __name__ == "__main__":
    main()
