"""The measurements that bench/gpu can take. Each is one or two processes, and gives a result for the record."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from gpu_bundle import device_environment, python_environment
from gpu_cases import FULL, FULL_JOBS, SMALL, SMALL_JOBS, Case, Job
from gpu_process import Command, Outcome, Result, Runner
from gpu_record import Record

BACK_ENDS = ("cuda", "vulkan", "opencl")


def sanitizer(tool: str) -> list[str]:
    program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    return [program, "--tool", tool, "--target-processes", "all", "--error-exitcode", "70", "--print-limit", "3"]


class Bench:
    def __init__(self, args: argparse.Namespace, record: Record, runner: Runner) -> None:
        self.args, self.record, self.runner = args, record, runner
        self.work: Path = args.work
        self.kiln: Path = args.programs / "kiln"
        self.cases = [case for case in (SMALL if args.small else FULL) if case.model in args.models]
        self.jobs = (SMALL_JOBS if args.small else FULL_JOBS) if "compact" in args.models else []
        self.python = python_environment(self.work)
        self.native = device_environment(self.python)
        self.devices: list[str] = []

    def run(self, command: Command, patience: float = 1, device: str = "") -> Outcome:
        """With a `device`, the families that were found broken on it are left out."""
        disabled = ",".join(filter(None, [os.environ.get("KILN_DISABLE_KERNELS"), *self.record.broken(device)]))
        return self.runner.run(command, patience * self.args.limit, self.native | {"KILN_DISABLE_KERNELS": disabled})

    def script(self, name: str, *words: str | Path, patience: float = 1) -> Outcome:
        """PyTorch keeps the host's own packages and libraries."""
        environment = self.native if "ncnn" in words else self.python if name == "gpu_models.py" else os.environ
        command = [sys.executable, Path(__file__).with_name(name), self.work, *words]
        return self.runner.run(command, patience * self.args.limit, environment)

    def engine(
        self, verb: str, case: Case, device: str, precision: str = "fp16", tune: str = "off"
    ) -> list[str | Path]:
        """Only the stage `tune` tunes, so the kernels that are checked are those that are timed."""
        inputs = [word for name in case.inputs for word in ("-i", f"{name}={case.folder(self.work) / name}.npy")]
        options = ["--device", device, "--precision", precision, "--tune", tune, "--cache", str(self.record.cache)]
        return [self.kiln, verb, case.model_folder(self.work) / "model.onnx", *inputs, *options]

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
        card = self.run(["nvidia-smi", "--query-gpu=name,driver_version,power.limit,clocks.max.sm", "--format=csv"])
        self.record.describe(chosen, [note for note in notes if note], "" if card.failure else card.stdout.strip())

    def name_of(self, device: str) -> str:
        return str(self.record.devices[device]["name"])

    def is_prepared(self, case: Case) -> bool:
        return self.record.passed("models", case.name) and (case.folder(self.work) / "output_0.npy").exists()

    def prepare(self, case: Case) -> Result:
        built = self.script("gpu_models.py", case.model, case.size, patience=2).result()
        if "error" in built:
            return built
        return self.run([*self.engine("run", case, "cpu", "fp32"), "-o", case.folder(self.work)], patience=5).result()

    def tune(self, case: Case, device: str) -> Result:
        for stage in ("check", "time"):
            self.record.drop(stage, f"{case.name} {device}")
        return self.run(self.engine("tune", case, device, tune=self.args.tune), 2, device).result()

    def compare(self, case: Case, device: str, precision: str) -> Result:
        output = self.work / "output"
        shutil.rmtree(output, ignore_errors=True)
        ran = self.run([*self.engine("run", case, device, precision), "-o", output], device=device).result()
        if "error" in ran:
            return ran
        return self.script("gpu_peers.py", case.model, case.size, "compare", output / "output_0.npy").result()

    def time_kiln(self, case: Case, device: str) -> Result:
        runs = ["--runs", "3"] if self.args.small else []
        return self.run([*self.engine("bench", case, device), *runs, "--profile", "--json"], device=device).result()

    def time_peer(self, case: Case, peer: str, *words: str) -> Result:
        seconds, patience = "0" if self.args.small else "2", 5 if peer == "compile" else 1
        return self.script("gpu_peers.py", case.model, case.size, peer, seconds, *words, patience=patience).result()

    def selftest(self, device: str, thorough: bool = False, tool: str = "") -> Result:
        if tool and not Path(sanitizer(tool)[0]).exists():
            return {"absent": "compute-sanitizer is not installed"}
        limit = self.args.limit * (2 if tool else 0.5)
        options = ["--device", device, "--only", self.args.kernels, "--limit", str(limit), *["--all"] * thorough]
        outcome = self.run([*(sanitizer(tool) if tool else []), self.kiln, "selftest", "--json", *options], patience=60)
        figures = outcome.figures()
        # Its own failures are in its results. Any other is the sanitizer's finding, or the end of the device.
        return figures if figures.get("failed") and outcome.failure == "exit status 1" else figures | outcome.result()

    def sanitize(self, case: Case, device: str) -> Result:
        if not Path(sanitizer("memcheck")[0]).exists():
            return {"absent": "compute-sanitizer is not installed"}
        command = [*sanitizer("memcheck"), *self.engine("run", case, device), "-o", self.work / "output"]
        return self.run(command, 2, device).result()

    def finish_job(self, job: Job, outcome: Outcome) -> Result:
        """The time is the whole process's. The first picture is compared with the CPU's."""
        result = outcome.result()
        if "error" in result or "absent" in result:
            return result
        compared = self.script("gpu_jobs.py", job.name, "compare").result()
        shutil.rmtree(job.output(self.work), ignore_errors=True)
        return result | compared | {"job_seconds": outcome.seconds}

    def prepare_job(self, job: Job) -> Result:
        shutil.rmtree(job.output(self.work), ignore_errors=True)
        job.output(self.work).mkdir(parents=True)
        if job.reference(self.work).exists():
            return {}
        made = self.script("gpu_models.py", "compact", "16x16", patience=2).result()
        made = made or self.script("gpu_jobs.py", job.name, "make", patience=2).result()
        command = [*self.upscale("cpu", "none"), "-i", job.first_picture(self.work), "-o", job.reference(self.work)]
        return made or self.run(command, patience=2).result()

    def upscale(self, device: str, cache: str | Path) -> list[str | Path]:
        model = Case("compact", "").model_folder(self.work) / "model.onnx"
        return [self.kiln, "upscale", "-m", model, "--device", device, "--cache", cache]

    def kiln_job(self, job: Job, device: str) -> Result:
        """With default options and an empty cache. One photo is then done again with the cache that this left."""
        if problem := self.prepare_job(job):
            return problem
        cache = self.work / "job.cache"
        cache.unlink(missing_ok=True)
        if job.is_video:
            streams = ["-i", "-", "-o", "-", "--size", job.size]
            command = job.piped(self.work, [*self.upscale(device, cache), *streams])
        else:
            command = [*self.upscale(device, cache), "-i", job.input(self.work), "-o", job.output(self.work)]
        result = self.finish_job(job, self.run(command, 5, device))
        if job.count > 1 or "error" in result:
            return result
        job.output(self.work).mkdir()
        warm = self.run(command, device=device)
        return result | (warm.result() or {"warm_seconds": warm.seconds})

    def peer_job(self, job: Job, peer: str, *words: str) -> Result:
        if problem := self.prepare_job(job):
            return problem
        command: list[str | Path] = [sys.executable, Path(__file__).with_name("gpu_jobs.py"), self.work, job.name, peer]
        command = job.piped(self.work, [*command, *words]) if job.is_video else [*command, *words]
        environment = self.native if peer == "ncnn" else os.environ
        return self.finish_job(job, self.runner.run(command, 10 * self.args.limit, environment))
