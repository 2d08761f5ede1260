"""Times kiln on the CPU beside ONNX Runtime, OpenVINO, ncnn and MNN, in fp32.

    pip install numpy onnx onnxruntime
    pip install --no-deps openvino ncnn pnnx MNN
    python bench/cpu.py [--quick] [--models resnet50 compact:1x3x97x131 path/to/case] [--peers ncnn MNN]

The engines take turns, each in a new process, on the same inputs and number of threads. A figure is the median over the
rounds. "First result" runs from opening the model to its first output, with no cache file. "Memory" is the process's
peak, less Python's own share for a peer. An engine whose output differs from ONNX Runtime's is not ranked.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from cpu_peers import PEERS, Array, Inputs
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("KILN_TEST_DATA", ROOT.parent / "shared"))
PUBLISHED_COMPACT = DATA / "models/upscalers/realesr-animevideov3-x4.onnx"
DEFAULT_MODELS = ["compact:1x3x256x256", "compact:1x3x203x317", "rrdb:1x3x64x64", "resnet50", "mobilenetv2"]
REFERENCE = "onnxruntime"
# Of the output's largest magnitude. A peer's is loose: it only has to be computing the same thing.
TOLERANCE, PEER_TOLERANCE = 1e-3, 1e-2

Figures = dict[str, float]


class EngineError(Exception):
    """An engine cannot convert or run a model, or gives the wrong result."""


@dataclass
class Case:
    name: str
    folder: Path  # holds model.onnx with fixed shapes, the inputs, and what is converted from them
    inputs: Inputs
    output: str


def execute(command: list[str | Path], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise EngineError(lines[-1][:100])
    return done.stdout


def find_model(name: str, large: Path) -> Path:
    """An .onnx file, a folder that holds model.onnx, or a model that make_large.py builds."""
    if Path(name).exists():
        return Path(name) / "model.onnx" if Path(name).is_dir() else Path(name)
    if name == "compact" and PUBLISHED_COMPACT.exists():
        return PUBLISHED_COMPACT
    if not (large / name).exists():
        subprocess.run([sys.executable, ROOT / "tools/models/make_large.py", large, name], check=True)
    return large / name / "model.onnx"


def make_case(spec: str, large: Path, folder: Path) -> Case:
    """The inputs are random for NAME:SHAPE, and else the model's own test data."""
    name, _, shape = spec.partition(":")
    path = find_model(name, large)
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs: Inputs = {}
    for index, port in enumerate(port for port in model.graph.input if port.name not in weights):
        if shape and index == 0:
            array: Array = np.random.default_rng(0).random([int(size) for size in shape.split("x")], np.float32)
        else:
            array = numpy_helper.to_array(onnx.load_tensor(path.parent / f"test_data_set_0/input_{index}.pb"))
        for dimension, size in zip(port.type.tensor_type.shape.dim, array.shape, strict=False):
            dimension.dim_value = size
        np.save(folder / f"input_{index}.npy", array)
        inputs[port.name] = array
    np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
    onnx.save(model, folder / "model.onnx")
    return Case(f"{Path(name).name} {shape}".strip(), folder, inputs, model.graph.output[0].name)


def convert(engine: str, case: Case) -> str:
    """The model's file in the engine's format, made by its own converter."""
    if engine == "MNN":
        # The mnnconvert command is this call and a usage report to its makers.
        program = "import sys, _tools; _tools.mnnconvert(sys.argv)"
        arguments = ["-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn"]
        execute([sys.executable, "-c", program, *arguments], case.folder)
        return "model.mnn"
    if engine == "ncnn":
        package = importlib.util.find_spec("pnnx")
        if not package or not package.origin:
            raise EngineError("pnnx is not installed")
        # On some graphs, RRDB among them, its memory keeps growing; with a limit it fails and spares the machine.
        limit = 2**31 + 8 * (case.folder / "model.onnx").stat().st_size
        pnnx = Path(package.origin).with_name("pnnx")
        execute(["prlimit", f"--as={limit}", pnnx, "model.onnx", "fp16=0"], case.folder)
        return "model.ncnn.param"
    return "model.onnx"


def measure(engine: str, model: str, case: Case, runs: int, args: argparse.Namespace) -> Figures:
    """Also leaves the first output in <engine>/output_0.npy."""
    (case.folder / engine).mkdir(exist_ok=True)
    common = [model, "--threads", str(args.threads)]
    if engine == "kiln":
        common += ["--device", "cpu", "--cache", "none", "--tune", args.tune]
        common += [word for index in range(len(case.inputs)) for word in ("-i", f"input_{index}.npy")]
        if not (case.folder / "kiln/output_0.npy").exists():
            execute([args.kiln, "run", *common, "-o", engine], case.folder)
        text = execute([args.kiln, "bench", *common, "--runs", str(runs), "--json"], case.folder)
    else:
        common += ["--inputs", "inputs.npz", "--output", case.output, "--result", f"{engine}/output_0.npy"]
        printed = execute([sys.executable, ROOT / "bench/cpu_peers.py", engine, *common, f"--runs={runs}"], case.folder)
        text = next(line for line in printed.splitlines() if line.startswith('{"first_result_ms"'))
    figures = json.loads(text)
    return {key: figures[key] for key in ("median_ms", "first_result_ms", "peak_resident_bytes")}


def check_output(engine: str, case: Case) -> None:
    found, wanted = (np.load(case.folder / e / "output_0.npy").ravel().astype(float) for e in (engine, REFERENCE))
    allowed = (TOLERANCE if engine == "kiln" else PEER_TOLERANCE) * np.abs(wanted).max()
    if found.size != wanted.size or not np.abs(found - wanted).max() <= allowed:
        raise EngineError("its output differs from ONNX Runtime's")


def compare(case: Case, args: argparse.Namespace) -> dict[str, Figures | str]:
    """Each engine's figures, or the reason why it has none."""
    reference_ms = measure(REFERENCE, "model.onnx", case, 1, args)["median_ms"]
    runs = max(3, min(2000, math.ceil(args.seconds * 1e3 / reference_ms)))
    rounds: dict[str, list[Figures]] = {engine: [] for engine in ["kiln", *args.peers]}
    models: dict[str, str] = {}
    failures: dict[str, str] = {}
    for _ in range(args.rounds):
        for engine in [engine for engine in rounds if engine not in failures]:
            try:
                models[engine] = models.get(engine) or convert(engine, case)
                rounds[engine].append(measure(engine, models[engine], case, runs, args))
                check_output(engine, case)
            except EngineError as error:
                failures[engine] = str(error)
    return {
        engine: failures.get(engine) or {key: statistics.median(one[key] for one in found) for key in found[0]}
        for engine, found in rounds.items()
    }


def print_rows(name: str, results: dict[str, Figures | str]) -> None:
    kiln = results["kiln"]
    for engine, result in results.items():
        if isinstance(result, str):
            print(f"| {name} | {engine} | not ranked: {result} | | | |", flush=True)
            continue
        ratio = "" if engine == "kiln" or isinstance(kiln, str) else f"{result['median_ms'] / kiln['median_ms']:.2f}x"
        print(
            f"| {name} | {engine} | {result['median_ms']:.4g} | {ratio} | {result['first_result_ms']:.0f}"
            f" | {result['peak_resident_bytes'] / 2**20:.0f} |",
            flush=True,
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=DEFAULT_MODELS, metavar="NAME_OR_PATH[:SHAPE]")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="how long ONNX Runtime's turn in a round lasts")
    parser.add_argument("--quick", action="store_true", help="one short round")
    parser.add_argument("--tune", default="fast", choices=["off", "fast", "full"])
    parser.add_argument("--kiln", type=lambda path: Path(path).resolve(), default=ROOT / "build/kiln")
    parser.add_argument("--large", type=Path, default=ROOT / "build/large", help="where generated models are kept")
    args = parser.parse_args()
    if args.quick:
        args.rounds, args.seconds = 1, 0.5
    return args


def main() -> int:
    args = parse_arguments()
    print("| Model | Engine | Run, ms | kiln's speed-up | First result, ms | Memory, MiB |")
    print("|---|---|--:|--:|--:|--:|")
    failed = False
    for spec in args.models:
        with tempfile.TemporaryDirectory() as folder:
            case = make_case(spec, args.large, Path(folder))
            results = compare(case, args)
        print_rows(case.name, results)
        failed |= isinstance(results["kiln"], str)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
