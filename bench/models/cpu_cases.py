"""The models that cpu.py times, and their conversion for the peers."""

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from cpu_peers import Array, Inputs
from onnx import numpy_helper
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("KILN_TEST_DATA", ROOT.parent / "shared"))
PUBLISHED_COMPACT = DATA / "models/upscalers/realesr-animevideov3-x4.onnx"
GROUPS = {
    "upscalers": "compact:1x3x256x256 compact:1x3x203x317 rrdb:1x3x64x64",
    "convolutional": "mobilenetv2 mobilenetv3 squeezenet shufflenetv2 efficientnet_b0 resnet18 resnet50"
    " espcn_x3 mnist_cntk ppocr_v3_det squeezenet_fp16 ultraface_slim320 yunet_n",
    "mixed": "yolov8n deeplab convnext ocr",
    "batches": "mobilenetv2@8 resnet18@8 minilm@8",
    "large": "mobilenetv3:1x3x1080x1920 efficientnet_b0:1x3x720x1280",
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
    folder: Path  # holds model.onnx with fixed shapes, the inputs, the reference output, and what is converted
    outputs: list[str]
    quantised: bool
    flops: int  # as for direct convolution, so Winograd's method can pass the peak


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


def make_input(shape: list[int]) -> Array:
    """A photo, mirrored until it is large enough; or noise, for a shape that is no picture's."""
    if len(shape) != 4 or shape[1] != 3:
        return np.random.default_rng(0).random(shape, np.float32)
    photo = np.asarray(Image.open(ROOT / "samples/cat.png").convert("RGB"), np.float32).transpose(2, 0, 1) / 255
    large = np.pad(photo, [(0, 0), (0, shape[2]), (0, shape[3])], mode="reflect")
    return large[None, :, : shape[2], : shape[3]].repeat(shape[0], 0)


def read_inputs(path: Path, names: list[str], shape: str, batch: int) -> Inputs:
    """The model's own test data, but for the first input if that is given a shape."""
    inputs: Inputs = {}
    for index, name in enumerate(names):
        if shape and index == 0:
            array = make_input([int(size) for size in shape.split("x")])
        else:
            array = numpy_helper.to_array(onnx.load_tensor(path.parent / f"test_data_set_0/input_{index}.pb"))
        inputs[name] = array.repeat(batch, 0) if batch > 1 else array
    return inputs


def write_case(path: Path, shape: str, batch: int, folder: Path, build: Path) -> dict[str, Any]:
    """Fills the folder, and returns the rest of a Case."""
    import onnxruntime

    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name not in weights]
    inputs = read_inputs(path, [port.name for port in ports], shape, batch)
    # ONNX Runtime would check the branch that is not taken against fixed sizes too.
    if not any(node.op_type == "If" for node in model.graph.node):
        for port in ports:
            for dimension, size in zip(port.type.tensor_type.shape.dim, inputs[port.name].shape, strict=False):
                dimension.dim_value = size
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
    outputs = [port.name for port in model.graph.output]
    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    np.save(folder / "reference.npy", session.run(outputs, inputs)[0])
    command: list[str | Path] = [build / "kiln", "bench", "model.onnx", "--device=cpu", "--cache=none", "--runs=1"]
    for index, array in enumerate(inputs.values()):
        np.save(folder / f"input_{index}.npy", array)
        command += ["-i", f"input_{index}.npy"]
    return {
        "outputs": outputs,
        "quantised": any(node.op_type.endswith("QuantizeLinear") for node in model.graph.node),
        "flops": json.loads(execute([*command, "--json"], folder))["flops"],
    }


def make_case(spec: str, large: Path, build: Path) -> Case:
    """NAME[:SHAPE][@BATCH]. Its folder is kept in `large`, for as long as the model stays the same."""
    sized, _, batch = spec.partition("@")
    name, _, shape = sized.partition(":")
    path = find_model(name, large).resolve()
    title = " ".join(filter(None, [Path(name).name, shape, batch and f"batch {batch}"]))
    version = hashlib.sha256(f"{path} {path.stat().st_mtime_ns}".encode()).hexdigest()[:8]
    folder = large / "cases" / f"{title} {version}".replace(" ", "-")
    facts = folder / "case.json"
    if not facts.exists():
        folder.mkdir(parents=True, exist_ok=True)
        facts.write_text(json.dumps(write_case(path, shape, int(batch or 1), folder, build)))
    return Case(title, folder, **json.loads(facts.read_text()))


def run_converter(engine: str, folder: Path) -> None:
    if engine == "MNN":
        # The mnnconvert command is this call and a usage report to its makers.
        program = "import sys, _tools; _tools.mnnconvert(sys.argv)"
        arguments = ["-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", CONVERTED[engine]]
        execute([sys.executable, "-c", program, *arguments], folder)
    else:
        # On some graphs, RRDB among them, its memory keeps growing; with a limit it fails and spares the machine.
        limit = 2**31 + 8 * (folder / "model.onnx").stat().st_size
        pnnx = Path(find_package("pnnx")).with_name("pnnx")
        execute(["prlimit", f"--as={limit}", pnnx, "model.onnx", "fp16=0"], folder)
        for unused in [*folder.glob("model.pnnx*"), *folder.glob("model_*.py")]:
            unused.unlink()


def find_package(name: str) -> str:
    package = importlib.util.find_spec(name)
    if not package or not package.origin:
        raise FileNotFoundError(f"{name} is not installed")
    return package.origin


def convert(engine: str, case: Case) -> Path:
    """The model's file in the engine's format, made by its own converter. A failure is kept as well."""
    if engine not in CONVERTED:
        return case.folder / "model.onnx"
    outcome = case.folder / f"{engine}-failure.txt"
    if not outcome.exists():
        find_package(engine)
        try:
            run_converter(engine, case.folder)
            outcome.write_text("")
        except EngineError as error:
            outcome.write_text(str(error))
    if failure := outcome.read_text():
        raise EngineError(failure)
    return case.folder / CONVERTED[engine]
