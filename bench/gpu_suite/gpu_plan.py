"""The steps of bench/gpu, the most valuable first, since the deadline may come at any one of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from gpu_cases import UPSCALERS, Case, Job
from gpu_measure import Bench
from gpu_process import Result

STAGES = ("models", "tune", "check", "time", "kernels", "jobs", "compile", "sanitize")
SANITIZERS = ("memcheck", "racecheck", "synccheck")


@dataclass(frozen=True)
class Step:
    stage: str
    key: str
    take: Callable[[], Result]
    case: Case | None = None  # whose model and reference it needs
    device: str = ""  # whose kernels it runs


def kiln_steps(bench: Bench, case: Case, device: str) -> Iterator[Step]:
    key = f"{case.name} {device}"
    yield Step("tune", key, partial(bench.tune, case, device), case, device)
    yield Step("check", key, partial(bench.compare, case, device, "fp16"), case, device)
    yield Step("time", key, partial(bench.time_kiln, case, device), case, device)


def peer_step(bench: Bench, case: Case, peer: str, *words: str) -> Step:
    stage = "compile" if peer == "compile" else "time"
    return Step(stage, f"{case.name} {peer}", partial(bench.time_peer, case, peer, *words), case)


def case_steps(bench: Bench, case: Case, device: str) -> Iterator[Step]:
    """A peer runs straight after the figure of kiln's that it is set beside."""
    yield from kiln_steps(bench, case, device)
    if device == bench.devices[0]:
        yield peer_step(bench, case, "eager")
    if device.startswith("vulkan") and case.model == "compact":
        yield peer_step(bench, case, "ncnn", bench.name_of(device))


def selftest_step(bench: Bench, device: str) -> Step:
    return Step("kernels", device, partial(bench.selftest, device))


def job_steps(bench: Bench, job: Job) -> Iterator[Step]:
    first, vulkan = bench.devices[0], [device for device in bench.devices if device.startswith("vulkan")]
    for device in dict.fromkeys([first, *vulkan]):
        yield Step("jobs", f"{job.name} {device}", partial(bench.kiln_job, job, device), device=device)
        if device == first:
            yield Step("jobs", f"{job.name} eager", partial(bench.peer_job, job, "eager"))
        if device in vulkan:
            yield Step("jobs", f"{job.name} ncnn", partial(bench.peer_job, job, "ncnn", bench.name_of(device)))


def smallest(cases: list[Case]) -> list[Case]:
    """One case of each model."""
    ordered = sorted(cases, key=lambda case: -int(case.size.split("x")[0]))
    return list({case.model: case for case in ordered}.values())


def all_steps(bench: Bench) -> Iterator[Step]:
    """A step may come twice. Its first place counts."""
    cases, devices = bench.cases, bench.devices
    headline = [
        next(case for case in cases if case.model == model) for model in UPSCALERS if model in bench.args.models
    ]
    for case in headline:
        for device in devices[:1]:
            yield from case_steps(bench, case, device)
    for case in headline[:1]:
        for device in devices:
            if device.startswith("vulkan"):
                yield from case_steps(bench, case, device)
    yield from (selftest_step(bench, device) for device in devices[:1])
    for job in bench.jobs if devices else []:
        yield from job_steps(bench, job)
    yield from (peer_step(bench, case, "compile") for case in headline[:1] if not bench.args.small)
    for device in devices:
        yield selftest_step(bench, device)
        for case in cases:
            yield from case_steps(bench, case, device)
        for case in smallest(cases):
            yield Step(
                "check", f"{case.name} {device} fp32", partial(bench.compare, case, device, "fp32"), case, device
            )
    for case in sorted(cases, key=lambda case: case.model == "rrdb"):  # the longest to compile
        yield peer_step(bench, case, "compile")
    for device in devices if not bench.args.small else []:
        yield Step("kernels", f"{device} every variant", partial(bench.selftest, device, thorough=True))
    for device in (device for device in devices if device.startswith("cuda")):
        for tool in SANITIZERS:
            yield Step("sanitize", f"{device} {tool}", partial(bench.selftest, device, tool=tool))
        for case in smallest(cases):
            yield Step("sanitize", f"{case.name} {device}", partial(bench.sanitize, case, device), case)
    yield from (Step("models", case.name, partial(bench.prepare, case)) for case in cases)


def plan(bench: Bench, stages: list[str]) -> list[Step]:
    steps: dict[tuple[str, str], Step] = {}
    for step in all_steps(bench):
        if step.stage in stages:
            steps.setdefault((step.stage, step.key), step)
    return list(steps.values())
