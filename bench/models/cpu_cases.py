"""The models that cpu.py times, and their conversion for the peers."""

import importlib.util
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from cpu_peers import Array, Inputs
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("KILN_TEST_DATA", ROOT.parent / "shared"))
PUBLISHED_COMPACT = DATA / "models/upscalers/realesr-animevideov3-x4.onnx"
GROUPS = {
    "upscalers": "compact:1x3x256x256 compact:1x3x203x317 rrdb:1x3x64x64",
    "convolutional": "mobilenetv2 mobilenetv3 squeezenet shufflenetv2 efficientnet_b0 resnet18 resnet50"
    " espcn_x3 mnist_cntk ppocr_v3_det squeezenet_fp16 ultraface_slim320 yunet_n",
    "transformers": "vit minilm",
    "streaming": "gtcrn_stream silero_vad swift_f0 magika_v3_3",
    "int8": "stdc_int8_qdq mobilenetv2_int8 resnet50_int8 minilm_int8",
    "tiny": "sklearn_linear go_0_dim_output go_multitype",  # no peer gives go_float16's bfloat16 to Python
}
CONVERTED = {"MNN": "model.mnn", "ncnn": "model.ncnn.param"}


class EngineError(Exception):
    """An engine cannot convert or run a model, or gives the wrong result."""


@dataclass
class Case:
    name: str
    folder: Path  # holds model.onnx with fixed shapes, the inputs, and what is converted from them
    inputs: Inputs
    outputs: list[str]
    quantised: bool


def execute(command: list[str | Path], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise EngineError(lines[-1][:100])
    return done.stdout


def find_model(name: str, large: Path) -> Path:
    """An .onnx file, a folder that holds model.onnx, one of the test data's models, or one that tools/models builds."""
    if name == "compact" and PUBLISHED_COMPACT.exists():
        return PUBLISHED_COMPACT
    for path in (Path(name), DATA / "models/onnx" / name, large / name):
        if path.exists():
            return path / "model.onnx" if path.is_dir() else path
    maker = "make_large.py"
    if name.endswith(("_int8", "_qlinear")):
        find_model(name.rpartition("_")[0], large)
        maker = "make_quantized.py"
    execute([sys.executable, ROOT / "tools/models" / maker, large, name], ROOT)
    return large / name / "model.onnx"


def make_case(spec: str, large: Path, folder: Path) -> Case:
    """The first input is random for NAME:SHAPE. Others are the model's own test data."""
    name, _, shape = spec.partition(":")
    path = find_model(name, large)
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    branches = any(node.op_type == "If" for node in model.graph.node)
    inputs: Inputs = {}
    for index, port in enumerate(port for port in model.graph.input if port.name not in weights):
        if shape and index == 0:
            array: Array = np.random.default_rng(0).random([int(size) for size in shape.split("x")], np.float32)
        else:
            array = numpy_helper.to_array(onnx.load_tensor(path.parent / f"test_data_set_0/input_{index}.pb"))
        for dimension, size in zip(port.type.tensor_type.shape.dim, array.shape, strict=False):
            if not branches:  # ONNX Runtime would check the branch that is not taken against these sizes too
                dimension.dim_value = size
        inputs[port.name] = array
    np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
    onnx.save(model, folder / "model.onnx")
    quantised = any(node.op_type.endswith("QuantizeLinear") for node in model.graph.node)
    outputs = [port.name for port in model.graph.output]
    return Case(f"{Path(name).name} {shape}".strip(), folder, inputs, outputs, quantised)


def convert(engine: str, case: Case) -> str:
    """The model's file in the engine's format, made by its own converter."""
    converted = CONVERTED.get(engine, "model.onnx")
    if (case.folder / converted).exists():
        return converted
    if engine == "MNN":
        # The mnnconvert command is this call and a usage report to its makers.
        program = "import sys, _tools; _tools.mnnconvert(sys.argv)"
        arguments = ["-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", converted]
        execute([sys.executable, "-c", program, *arguments], case.folder)
    else:
        package = importlib.util.find_spec("pnnx")
        if not package or not package.origin:
            raise EngineError("pnnx is not installed")
        # On some graphs, RRDB among them, its memory keeps growing; with a limit it fails and spares the machine.
        limit = 2**31 + 8 * (case.folder / "model.onnx").stat().st_size
        pnnx = Path(package.origin).with_name("pnnx")
        execute(["prlimit", f"--as={limit}", pnnx, "model.onnx", "fp16=0"], case.folder)
    return converted
