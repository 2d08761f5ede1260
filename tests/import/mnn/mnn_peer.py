"""MNN's converter and runtime, each call in a process of its own, because some models crash them.

MNN.tools is never imported: it installs a logging package and reports each use to a remote host. `_tools` is the native
converter behind it, and does neither.
"""

import faulthandler
import json
import multiprocessing
import os
import resource
import tempfile

import _tools
import MNN
import numpy as np

TYPES = {MNN.expr.float: np.float32, MNN.expr.int: np.int32, MNN.expr.uint8: np.uint8, MNN.expr.int8: np.int8}
MOST_BYTES = 6 << 30  # some converted models make MNN ask for all the memory there is
CONTEXT = multiprocessing.get_context("fork")


def apart(function, *arguments):
    """The function's result, or None if it failed. It runs in a scratch folder: a failed conversion leaves a file."""
    reader, writer = CONTEXT.Pipe(duplex=False)

    def work(folder):
        os.chdir(folder)
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        writer.send(function(*arguments))

    with tempfile.TemporaryDirectory() as folder:
        child = CONTEXT.Process(target=work, args=(folder,))
        child.start()
        writer.close()
        try:
            return reader.recv() if reader.poll(300) else None
        except EOFError:
            return None
        finally:
            child.kill()
            child.join()


def convert(source, target, *options, kind="ONNX"):
    """Whether the converter wrote the target. Here and below, paths are absolute."""
    arguments = ["", "-f", kind, "--modelFile", str(source), "--MNNModel", str(target), *options]
    return bool(apart(_tools.mnnconvert, arguments)) and target.exists()


def to_json(model, target):
    apart(_tools.mnnconvert, ["", "-f", "MNN", "--modelFile", str(model), "--JsonFile", str(target)])


def calibrate(source, target, settings):
    target.with_suffix(".json").write_text(json.dumps(settings))
    apart(_tools.mnnquant, ["", str(source), str(target), str(target.with_suffix(".json"))])
    return target


def load(model):
    runtime = MNN.nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": 1},))
    return MNN.nn.load_module_from_file(str(model), [], [], runtime_manager=runtime)


def run(model, feeds):
    """The outputs by name, or None."""

    def unpacked(layout):
        return MNN.expr.NCHW if layout == MNN.expr.NC4HW4 else layout

    def variable(array, like):
        x = MNN.expr.const(array if array.size else [], list(array.shape), unpacked(like.data_format), like.dtype)
        return MNN.expr.convert(x, like.data_format)

    def array(y):
        y = MNN.expr.convert(y, unpacked(y.data_format))
        return np.array(y.read()).reshape(y.shape) if all(y.shape) else np.zeros(y.shape, TYPES[y.dtype])

    def work():
        module = load(model)
        info = module.get_info()
        inputs = [variable(feeds[name], x) for name, x in zip(info["inputNames"], info["inputs"], strict=True)]
        return dict(zip(info["outputNames"], map(array, module.forward(inputs)), strict=True))

    return apart(work)
