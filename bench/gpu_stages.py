"""The stages of bench/gpu. Each adds the measurements that the record lacks, until its budget is spent."""

import argparse
import functools
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import gpu_sweep
from gpu_bundle import device_environment, python_environment
from gpu_cases import FULL, ROOT, SMALL, Case
from gpu_process import BudgetSpent, Command, Outcome, Result, Runner
from gpu_record import Record

BACK_ENDS = ("cuda", "vulkan", "opencl")
SANITIZERS = ("memcheck", "racecheck", "synccheck")


class Bench:
    def __init__(self, args: argparse.Namespace, record: Record) -> None:
        self.args, self.record = args, record
        self.work: Path = args.work
        self.kiln: Path = args.programs / "kiln"
        self.cases = [case for case in (SMALL if args.small else FULL) if case.model in args.models]
        self.python = python_environment(self.work)
        self.native = device_environment(self.python)
        self.runner = Runner(args.budget)
        self.devices: list[str] = []

    def run_stage(self, name: str) -> None:
        self.runner = Runner(self.args.budget)
        STAGES[name](self)
        self.record.stage_ended(name, self.args.budget - self.runner.left(), self.runner.left() <= 0)

    def measure(self, stage: str, key: str, take: Callable[[], Result]) -> None:
        if self.record.get(stage, key) is not None and not self.args.again:
            return
        start = time.monotonic()
        try:
            result = take() | {"seconds": time.monotonic() - start}
        except BudgetSpent:
            return
        print(f"{stage}: {key}: {result.get('error', 'done')} ({result['seconds']:.1f} s)", flush=True)
        self.record.put(stage, key, result)

    def run(self, command: Command, patience: float = 1) -> Outcome:
        return self.runner.run(command, patience * self.args.limit, self.native)

    def script(self, name: str, case: Case, *words: str | Path, patience: float = 1) -> Result:
        """PyTorch keeps the host's own packages and libraries."""
        environment = self.native if "ncnn" in words else self.python if name == "gpu_models.py" else os.environ
        command = [sys.executable, ROOT / "bench" / name, self.work, case.model, case.size, *words]
        return self.runner.run(command, patience * self.args.limit, environment).result()

    def cache(self, device: str) -> Path:
        return self.work / f"kernels-{device.replace(':', '')}.cache"

    def engine(
        self, verb: str, case: Case, device: str, precision: str = "fp16", tune: str = "off"
    ) -> list[str | Path]:
        """Only the stage `tune` tunes, so the kernels that are checked are those that are timed."""
        inputs = [word for name in case.inputs for word in ("-i", f"{name}={case.folder(self.work) / name}.npy")]
        options = ["--device", device, "--precision", precision, "--tune", tune]
        cache = self.cache(device)
        return [self.kiln, verb, case.model_folder(self.work) / "model.onnx", *inputs, *options, "--cache", cache]

    def find_devices(self) -> None:
        """Takes a device of each back end, and a software one only with --small or by name."""
        listing = self.run([self.kiln, "devices", "--json"])
        found = listing.result("[")
        usable = sorted(found.get("items", []), key=lambda device: device["software"])
        chosen, notes = [], [found.get("error", ""), *listing.stderr.splitlines()]
        for wanted in self.args.devices or BACK_ENDS:
            matches = [device for device in usable if wanted in (device["id"], device["id"].split(":")[0])]
            if matches and (self.args.small or self.args.devices or not matches[0]["software"]):
                chosen.append(matches[0])
            else:
                notes.append(f"{wanted} was left out: it has {'only a software' if matches else 'no'} device")
        self.devices = [device["id"] for device in chosen]
        for device in self.devices:
            if not self.cache(device).exists():  # the report was brought here without it
                for case in FULL + SMALL:
                    self.record.drop("tune", f"{case.name} {device}")
        card = self.run(["nvidia-smi", "--query-gpu=name,driver_version,power.limit,clocks.max.sm", "--format=csv"])
        self.record.describe(chosen, [note for note in notes if note], "" if card.failure else card.stdout.strip())

    def prepare(self, case: Case) -> Result:
        built = self.script("gpu_models.py", case, patience=2)
        if "error" in built:
            return built
        return self.run([*self.engine("run", case, "cpu", "fp32"), "-o", case.folder(self.work)], patience=3).result()

    def ready(self, again: bool = False) -> list[Case]:
        """Builds what is missing, so that any stage can be the first."""
        for case in self.cases:
            if self.record.passed("models", case.name) and not (case.folder(self.work) / "output_0.npy").exists():
                self.record.drop("models", case.name)
            if again or self.record.get("models", case.name) is None:
                self.measure("models", case.name, functools.partial(self.prepare, case))
        return [case for case in self.cases if self.record.passed("models", case.name)]

    def tune(self) -> None:
        def take(case: Case, device: str) -> Result:
            for stage in ("check", "time"):
                self.record.drop(stage, f"{case.name} {device}")
            return self.run(self.engine("tune", case, device, tune=self.args.tune), patience=2).result()

        cases = self.ready()
        for device in self.devices:
            for case in cases:
                self.measure("tune", f"{case.name} {device}", functools.partial(take, case, device))

    def compare(self, case: Case, device: str, precision: str) -> Result:
        output = self.work / "output"
        shutil.rmtree(output, ignore_errors=True)
        ran = self.run([*self.engine("run", case, device, precision), "-o", output]).result()
        return ran if "error" in ran else self.script("gpu_peers.py", case, "compare", output / "output_0.npy")

    def check(self) -> None:
        cases = self.ready()
        for precision, suffix, chosen in (("fp16", "", cases), ("fp32", " fp32", smallest(cases))):
            for device in self.devices:
                for case in chosen:
                    take = functools.partial(self.compare, case, device, precision)
                    self.measure("check", f"{case.name} {device}{suffix}", take)

    def time_kiln(self, case: Case, device: str) -> Result:
        runs = ["--runs", "3"] if self.args.small else []
        return self.run([*self.engine("bench", case, device), *runs, "--profile", "--json"]).result()

    def time_peer(self, case: Case, peer: str, *words: str) -> None:
        seconds = "0" if self.args.small else "2"
        patience = 5 if peer == "compile" else 1

        def take() -> Result:
            return self.script("gpu_peers.py", case, peer, seconds, *words, patience=patience)

        self.measure("compile" if peer == "compile" else "time", f"{case.name} {peer}", take)

    def time(self) -> None:
        """A peer runs straight after the figure of kiln's that it is set beside."""
        cases = self.ready()
        for device in self.devices:
            for case in cases:
                self.measure("time", f"{case.name} {device}", functools.partial(self.time_kiln, case, device))
                if device == self.devices[0]:
                    self.time_peer(case, "eager")
                if device.startswith("vulkan") and case.model == "compact":
                    self.time_peer(case, "ncnn", self.record.devices[device]["name"])

    def compile(self) -> None:
        for case in sorted(self.ready(), key=lambda case: case.model == "rrdb"):  # the longest to compile
            self.time_peer(case, "compile")

    def sweep(self, stage: str, device: str, tool: str, first_round: bool) -> None:
        """The first round has each variant on one row; with --small, each family."""
        program = self.args.programs / "gpu_kernels"
        environment = self.native | {"KILN_TEST_DEVICES": device, "KILN_TEST_REQUIRE": device}
        key = f"{device} {tool}".strip()
        if not self.record.passed(stage, key) or (self.args.again and first_round):
            listing = self.runner.run([program], self.args.limit, environment)
            if listing.interrupted:
                return
            self.record.put(stage, key, listing.result() | {"trials": gpu_sweep.parse_trials(listing.stdout)})
        entry = self.record.results[stage][key]
        rounds = gpu_sweep.rounds(entry["trials"], gpu_sweep.family if self.args.small else lambda trial: trial[1])
        numbers = [number for one in (rounds[:1] if first_round else rounds[1:]) for number in one]
        numbers = [number for number in numbers if self.args.kernels in entry["trials"][number][1]]

        def launch(batch: list[int]) -> Outcome:
            command = [*sanitizer(tool), program, str(round(self.args.limit) or 1), *map(str, batch)]
            return self.runner.run(command, (len(batch) + 1) * self.args.limit, environment)

        gpu_sweep.sweep(numbers, launch, entry.setdefault("verdicts", {}), self.args.jobs)
        print(f"{stage}: {key}: {len(entry['verdicts'])} of {len(entry['trials'])} trials have run", flush=True)
        self.record.save()

    def kernels(self) -> None:
        for first_round in (True,) if self.args.small else (True, False):
            for device in self.devices:
                self.sweep("kernels", device, "", first_round)

    def sanitize(self) -> None:
        devices = [device for device in self.devices if device.startswith("cuda")]
        if not devices:
            print("sanitize: skipped, for want of a CUDA device")
        for device in devices:
            for tool in SANITIZERS:
                self.sweep("sanitize", device, tool, first_round=True)
            for case in smallest(self.ready()):
                command = [*sanitizer("memcheck"), *self.engine("run", case, device), "-o", self.work / "output"]
                self.measure("sanitize", f"{case.name} {device}", functools.partial(self.verdict, command))

    def verdict(self, command: Command) -> Result:
        return self.run(command, patience=2).result()


def smallest(cases: list[Case]) -> list[Case]:
    """One case of each model."""
    ordered = sorted(cases, key=lambda case: -int(case.size.split("x")[0]))
    return list({case.model: case for case in ordered}.values())


def sanitizer(tool: str) -> list[str]:
    program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    return [program, "--tool", tool, "--error-exitcode", "70", "--print-limit", "3"] if tool else []


STAGES: dict[str, Callable[[Bench], object]] = {
    "models": lambda bench: bench.ready(bench.args.again),
    "kernels": Bench.kernels,
    "tune": Bench.tune,
    "check": Bench.check,
    "time": Bench.time,
    "compile": Bench.compile,
    "sanitize": Bench.sanitize,
}
