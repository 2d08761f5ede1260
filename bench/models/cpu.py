"""Times kiln on the CPU beside ONNX Runtime, OpenVINO, ncnn and MNN.

    pip install -r bench/requirements.txt
    pip install --no-deps openvino ncnn pnnx MNN
    python bench/models/cpu.py [--models int8 resnet50 compact:1x3x97x131 path/to/case] [--peers MNN] [--plot cpu.svg]

Each engine is called from Python, in a process of its own, on the same inputs and number of threads, in fp32 unless
the model is quantised. They take turns while the others are stopped, and a figure is the median of its turns. "First
result" runs from opening the model to its first output, with no cache file. "Memory" is the process's peak, less what
Python and NumPy had taken. An engine whose output differs from ONNX Runtime's is not ranked.
"""

import argparse
import contextlib
import json
import os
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
from cpu_peers import PEERS
from cpu_report import Figures, Row

REFERENCE = "onnxruntime"
# The engines only have to be computing the same thing: it is the tests that hold kiln to its tolerances.
TOLERANCE, QUANTISED_TOLERANCE = 0.01, 0.15


class Worker:
    """An engine's process. It is stopped between its turns, since some engines' idle threads spin."""

    def __init__(self, engine: str, case: Case, threads: int, build: Path) -> None:
        self.log = case.folder / f"{engine}.log"
        command = [sys.executable, str(ROOT / "bench/models/cpu_peers.py"), engine, convert(engine, case)]
        command += ["--inputs=inputs.npz", f"--outputs={json.dumps(case.outputs)}"]
        command += [f"--result={engine}.npy", f"--threads={threads}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=case.folder,
                env=os.environ | {"PYTHONPATH": str(build / "python"), "OPENBLAS_NUM_THREADS": "1"},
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


def check_output(engine: str, case: Case) -> None:
    if not (case.folder / f"{REFERENCE}.npy").exists():
        raise EngineError("ONNX Runtime gave no output to compare with")
    found, wanted = (np.load(case.folder / f"{e}.npy").ravel().astype(float) for e in (engine, REFERENCE))
    allowed = (QUANTISED_TOLERANCE if case.quantised else TOLERANCE) * np.linalg.norm(wanted)
    if found.size != wanted.size or not np.linalg.norm(found - wanted) <= allowed:
        raise EngineError("its output differs from ONNX Runtime's")


def compare(case: Case, threads: int, failures: dict[str, str], args: argparse.Namespace) -> dict[str, Figures]:
    """The figures of the engines that work. The others are added to `failures`, with the reason."""
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.starts):
        with contextlib.ExitStack() as stack:
            workers: dict[str, Worker] = {}
            for turn in range(1 + args.rounds):
                for engine in [e for e in dict.fromkeys([REFERENCE, "kiln", *args.peers]) if e not in failures]:
                    try:
                        if turn:
                            figures = workers[engine].turn(args.seconds)
                        else:
                            workers[engine] = Worker(engine, case, threads, args.build)
                            stack.callback(workers[engine].close)
                            figures = workers[engine].answer()
                            check_output(engine, case)
                        for name, value in figures.items():
                            samples[engine][name].append(value)
                    except (EngineError, OSError) as error:
                        failures[engine] = str(error)
    return {
        engine: {name: statistics.median(values) for name, values in found.items()}
        for engine, found in samples.items()
        if engine not in failures
    }


def count_flops(case: Case, build: Path) -> int:
    """As for direct convolution, so Winograd's method can pass the peak."""
    command: list[str | Path] = [build / "kiln", "bench", "model.onnx", "--device=cpu", "--cache=none", "--runs=1"]
    for index, array in enumerate(case.inputs.values()):
        np.save(case.folder / f"input_{index}.npy", array)
        command += ["-i", f"input_{index}.npy"]
    return int(json.loads(execute([*command, "--json"], case.folder))["flops"])


def core_peak_gflops(folder: Path) -> float:
    execute(["cc", "-O2", "-march=native", "-ffp-contract=fast", ROOT / "bench/models/peak.c", "-o", "peak"], folder)
    return float(execute(["./peak"], folder))


def parse_arguments() -> argparse.Namespace:
    def absolute(path: str) -> Path:
        return Path(path).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--models", nargs="+", default=list(GROUPS), help=f"NAME[:SHAPE], a path, or a group: {' '.join(GROUPS)}"
    )
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--starts", type=int, default=2, help="how many times each engine is started")
    parser.add_argument("--rounds", type=int, default=4, help="turns after each start")
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of a turn")
    parser.add_argument("--plot", type=Path, help="a picture to write, such as cpu.svg")
    parser.add_argument("--build", type=absolute, default=ROOT / "build", help="kiln's build folder")
    parser.add_argument("--large", type=absolute, default=ROOT / "build/large", help="where generated models are kept")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    rows: list[Row] = []
    for group, spec in [(name, spec) for name in args.models for spec in GROUPS.get(name, name).split()]:
        with tempfile.TemporaryDirectory() as folder:
            case = make_case(spec, args.large, Path(folder))
            peak = core_peak_gflops(case.folder)
            flops = count_flops(case, args.build)
            failures: dict[str, str] = {}
            for threads in args.threads:
                results = compare(case, threads, failures, args)
                rows.append(Row(group, case.name, threads, flops / (peak * threads * 1e6), results, failures))
                print(cpu_report.progress(rows[-1]), file=sys.stderr, flush=True)
    print(cpu_report.tables(rows))
    if args.plot:
        cpu_report.plot(rows, args.plot)
    return int(any("kiln" in row.failures for row in rows))


if __name__ == "__main__":
    sys.exit(main())
