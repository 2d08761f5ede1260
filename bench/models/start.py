"""Measures cold and warm starts on GPUs, and what the cache and the tuner cost.

    python bench/models/start.py [--devices vulkan opencl] [--models compact:1x3x64x64 mobilenetv2] [--no-full] [--json]

Each start is a new process, and runs from opening the model to its first output. The drivers' own caches are off,
except where a figure says that they are on. The full search takes most of the time.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpu_cases import ROOT, find_model

DRIVER_CACHES_OFF = {"POCL_KERNEL_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true", "CUDA_CACHE_DISABLE": "1"}
ROUNDS = 3
NEARBY_SHAPES = 100

Figures = dict[str, float]


@dataclass
class Subject:
    """A model on a device."""

    program: Path
    model: Path
    shape: str
    device: str
    folder: Path

    def call(self, command: str, cache: str, *more: str, driver_caches: bool = False) -> str:
        own = str(self.folder / "drivers")
        settings = {"POCL_CACHE_DIR": own, "MESA_SHADER_CACHE_DIR": own, "CUDA_CACHE_PATH": own}
        if driver_caches:
            inherited = {name: value for name, value in os.environ.items() if name not in DRIVER_CACHES_OFF}
            settings = {**inherited, **settings}
        else:
            settings = {**os.environ, **settings, **DRIVER_CACHES_OFF}
        shape = ["--shape", self.shape] if self.shape else []
        arguments = [command, str(self.model), "--device", self.device, "--cache", str(self.folder / cache)]
        done = subprocess.run(
            [self.program, *arguments, *shape, *more], env=settings, capture_output=True, text=True, check=False
        )
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    def bench(self, cache: str, runs: int = 1, *, driver_caches: bool = False) -> Figures:
        figures: Figures = json.loads(
            self.call("bench", cache, "--json", f"--runs={runs}", driver_caches=driver_caches)
        )
        return figures

    def work_for_shapes(self, cache: str, shapes: list[str], tuning: str) -> list[int]:
        """The trials and compilations that each shape causes, after the subject's own, which comes first."""
        output = self.call("tune", cache, f"--tune={tuning}", *(f"--shape={shape}" for shape in shapes))
        return [int(trials) + int(kernels) for trials, kernels in re.findall(r"(\d+) trials and (\d+) kernels", output)]


def median_of(rounds: list[Figures], name: str) -> float:
    return statistics.median(figures[name] for figures in rounds)


def measure_starts(subject: Subject) -> Figures:
    cold = subject.bench("fast")
    bare = [subject.bench("fast") for _ in range(ROUNDS)]
    warm = [subject.bench("fast", 3, driver_caches=True) for _ in range(ROUNDS + 1)][1:]
    return {
        "cold start, s": cold["first_result_ms"] / 1e3,
        "cold trials and compilations": cold["tuning_trials"] + cold["kernels_compiled"],
        "file, MB": (subject.folder / "fast").stat().st_size / 1e6,
        "warm trials and compilations": max(f["tuning_trials"] + f["kernels_compiled"] for f in bare + warm),
        "warm start less one run, ms": median_of(bare, "first_result_ms") - median_of(bare, "median_ms"),
        "the same with drivers' caches, ms": median_of(warm, "first_result_ms") - median_of(warm, "median_ms"),
        "one run, ms": median_of(warm, "median_ms"),
    }


def measure_nearby(subject: Subject) -> Figures:
    """Heights and widths within a quarter of the first shape's."""
    *outer, height, width = map(int, subject.shape.split("x"))
    pool = [(h, w) for h in range(height * 3 // 4, height * 5 // 4) for w in range(width * 3 // 4, width * 5 // 4)]
    sizes = random.Random(0).sample(pool, min(NEARBY_SHAPES, len(pool)))
    shapes = ["x".join(map(str, [*outer, *size])) for size in sizes]
    return {
        f"trials and compilations for {len(shapes)} nearby shapes": sum(
            subject.work_for_shapes("nearby", shapes, "fast")
        )
    }


def measure_against_full(subject: Subject) -> Figures:
    subject.work_for_shapes("full", [], "full")
    rounds = [[subject.bench(cache, 5, driver_caches=True) for cache in ("fast", "full")] for _ in range(2 * ROUNDS)]
    fast, full = (min(pair[side]["min_ms"] for pair in rounds) for side in (0, 1))
    return {"a run after fast, over one after full": fast / full}


def measure(subject: Subject, *, with_full: bool) -> Figures:
    figures = measure_starts(subject)
    for copy in "nearby", "full":
        (subject.folder / copy).write_bytes((subject.folder / "fast").read_bytes())
    if subject.shape:
        figures |= measure_nearby(subject)
    if with_full:
        figures |= measure_against_full(subject)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--devices", nargs="+", default=["vulkan", "opencl"])
    parser.add_argument("--models", nargs="+", default=["compact:1x3x64x64", "mobilenetv2"], metavar="MODEL[:SHAPE]")
    parser.add_argument("--no-full", action="store_true", help="leave out the comparison with a full search")
    parser.add_argument("--program", type=Path, default=ROOT / "build/kiln")
    parser.add_argument("--large", type=Path, default=ROOT / "build/large", help="where built models are kept")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    results: list[dict[str, Any]] = []
    for model in arguments.models:
        name, _, shape = model.partition(":")
        for device in arguments.devices:
            with tempfile.TemporaryDirectory() as folder:
                subject = Subject(arguments.program, find_model(name, arguments.large), shape, device, Path(folder))
                figures = measure(subject, with_full=not arguments.no_full)
            results.append({"model": model, "device": device, **figures})
            if not arguments.json:
                lines = [f"  {label:<48}{value:>10.4g}" for label, value in figures.items()]
                print(f"{model} on {device}", *lines, sep="\n", flush=True)
    if arguments.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
