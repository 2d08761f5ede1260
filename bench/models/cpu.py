"""Times kiln on the CPU beside ONNX Runtime, OpenVINO, ncnn and MNN, in fp32 and in 16 bits.

    pip install -r bench/requirements.txt
    pip install --no-deps openvino ncnn pnnx MNN
    python bench/models/cpu.py [--avx2] [--plot cpu.svg]
    python bench/models/cpu.py --models int8 resnet50@8 compact:1x3x97x131 path/to/case --engines kiln-16 openvino-16

Each engine is called from Python, in a process of its own, on the same inputs and number of threads. Under its plain
name it keeps the model's types. With "-16" it may use 16-bit arithmetic: that is OpenVINO's default, kiln's precision
fp16, ncnn's fp16 and bf16 options, and MNN's low precision. ONNX Runtime has such a setting only on Arm.

The engines take turns while the others are stopped, and a figure is the median of its turns. "First result" runs from
opening the model to its first output, with no cache file. "Memory" is the process's peak, less what Python and NumPy
had taken. Errors are against ONNX Runtime's fp32 output, and an engine that is far from it is not ranked.
"""

import argparse
import contextlib
import json
import math
import os
import platform
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import cpu_report
import numpy as np
from cpu_cases import GROUPS, ROOT, Case, EngineError, convert, execute, make_case
from cpu_peers import ENGINES
from cpu_report import HALF, Figures, Row

SETTINGS = [engine + suffix for engine in ENGINES for suffix in ("", HALF)]
# The engines only have to be computing the same thing: it is the tests that hold kiln to its tolerances.
TOLERANCE, ROUGH_TOLERANCE = 0.01, 0.25


class Worker:
    """An engine's process. It is stopped between its turns, since some engines' idle threads spin."""

    def __init__(self, engine: str, case: Case, threads: int, args: argparse.Namespace) -> None:
        self.log, self.result = args.scratch / f"{engine}.log", args.scratch / f"{engine}.npy"
        library = engine.removesuffix(HALF)
        command = [sys.executable, str(ROOT / "bench/models/cpu_peers.py"), library, str(convert(library, case))]
        command += [f"--inputs={case.folder}/inputs.npz", f"--outputs={json.dumps(case.outputs)}"]
        command += [f"--result={self.result}", f"--threads={threads}"]
        command += ["--half"] * (library != engine) + ["--avx2-only=./avx2_only.so"] * args.avx2
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=args.scratch,
                env=os.environ | {"PYTHONPATH": str(args.build / "python"), "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def answer(self) -> Figures:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            lines = self.log.read_text(errors="replace").strip().splitlines()
            raise EngineError(lines[-1][:100] if lines else f"exit status {self.process.wait()}")
        self.process.send_signal(signal.SIGSTOP)
        return dict(json.loads(line))

    def turn(self, seconds: float) -> Figures:
        self.process.send_signal(signal.SIGCONT)
        print(seconds, file=self.process.stdin, flush=True)
        return self.answer()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


def measure_errors(result: Path, case: Case, half: bool) -> Figures:
    """The largest error over the output's largest magnitude, and the PSNR of a picture with values from 0 to 1."""
    found, wanted = (np.load(path).ravel().astype(float) for path in (result, case.folder / "reference.npy"))
    allowed = (ROUGH_TOLERANCE if case.quantised or half else TOLERANCE) * np.linalg.norm(wanted)
    if found.size != wanted.size or not np.linalg.norm(found - wanted) <= allowed:
        raise EngineError("its output differs from ONNX Runtime's")
    if not (found - wanted).any():
        return {"error": 0, "psnr": math.inf}
    error = np.abs(found - wanted).max() / np.abs(wanted).max()
    return {"error": error, "psnr": -10 * math.log10(np.mean(np.square(found - wanted)))}


def compare(case: Case, threads: int, failures: dict[str, str], args: argparse.Namespace) -> dict[str, Figures]:
    """The figures of the engines that work. The others are added to `failures`, with the reason."""
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.starts):
        with contextlib.ExitStack() as stack:
            workers: dict[str, Worker] = {}
            for turn in range(1 + args.rounds):
                for engine in [e for e in args.engines if e not in failures]:
                    try:
                        if turn:
                            figures = workers[engine].turn(args.seconds)
                        else:
                            worker = workers[engine] = Worker(engine, case, threads, args)
                            stack.callback(worker.close)
                            figures = worker.answer() | measure_errors(worker.result, case, engine.endswith(HALF))
                        for name, value in figures.items():
                            samples[engine][name].append(value)
                    except (EngineError, OSError) as error:
                        failures[engine] = str(error)
    return {
        engine: {name: statistics.median(values) for name, values in found.items()}
        for engine, found in samples.items()
        if engine not in failures
    }


def core_peak_gflops(folder: Path, avx2: bool) -> float:
    target = "-march=haswell" if avx2 else "-march=native"
    execute(["cc", "-O2", target, "-ffp-contract=fast", ROOT / "bench/models/peak.c", "-o", "peak"], folder)
    return float(execute(["./peak"], folder))


def parse_arguments() -> argparse.Namespace:
    def absolute(path: str) -> Path:
        return Path(path).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--models",
        nargs="+",
        default=list(GROUPS),
        help=f"NAME[:SHAPE][@BATCH], a path, or a group: {' '.join(GROUPS)}",
    )
    usual = [name for name in SETTINGS if name != f"onnxruntime{HALF}" or platform.machine() == "aarch64"]
    parser.add_argument("--engines", nargs="+", default=usual, choices=SETTINGS)
    parser.add_argument("--avx2", action="store_true", help="hide AVX-512, VNNI and AMX from every engine")
    parser.add_argument("--threads", nargs="+", type=int, default=[2])
    parser.add_argument("--starts", type=int, default=1, help="how many times each engine is started")
    parser.add_argument("--rounds", type=int, default=4, help="turns after each start")
    parser.add_argument("--seconds", type=float, default=0.05, help="the length of a turn")
    parser.add_argument("--plot", type=Path, help="a picture to write, such as cpu.svg")
    parser.add_argument("--build", type=absolute, default=ROOT / "build", help="kiln's build folder")
    parser.add_argument("--large", type=absolute, default=ROOT / "build/large", help="where to keep the models")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = Path(scratch)
        peak = core_peak_gflops(args.scratch, args.avx2)
        if args.avx2:
            execute(["cc", "-shared", "-fPIC", ROOT / "bench/models/avx2_only.c", "-o", "avx2_only.so"], args.scratch)
        for group, spec in [(name, spec) for name in args.models for spec in GROUPS.get(name, name).split()]:
            case = make_case(spec, args.large, args.build)
            failures: dict[str, str] = {}
            for threads in args.threads:
                results = compare(case, threads, failures, args)
                rows.append(Row(group, case.name, threads, case.flops / (peak * threads * 1e6), results, failures))
                print(cpu_report.progress(rows[-1]), file=sys.stderr, flush=True)
    print(cpu_report.tables(rows))
    if args.plot:
        cpu_report.plot(rows, args.plot)
    return int(any(engine.startswith("kiln") for row in rows for engine in row.failures))


if __name__ == "__main__":
    sys.exit(main())
