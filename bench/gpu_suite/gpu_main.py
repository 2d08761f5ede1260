"""Checks and times kiln on a GPU, beside PyTorch and ncnn, and writes report.md and report.json in --out.

    bench/gpu bundle       where kiln is built: makes a folder to copy to the GPU's host
    bench/gpu [STAGE ...]  there: runs these stages, or all

The most valuable measurements come first, and the report is written after each. A run adds what the report lacks, so
another with the same --out goes on where this one stopped. The exit status is 1 if the report holds a failure.
"""

import argparse
import hashlib
import math
import signal
import sys
import time
from functools import partial
from pathlib import Path

from gpu_bundle import BUNDLED, PYTHONS, make_bundle
from gpu_cases import NETWORKS, ROOT, UPSCALERS
from gpu_measure import Bench
from gpu_plan import STAGES, Step, plan, selftest_step
from gpu_process import DeadlineReached, Runner
from gpu_record import Record
from gpu_report import failures, fault

CLOSING_SECONDS = 2  # kept back from the deadline


def parse_arguments() -> argparse.Namespace:
    def folder(text: str) -> Path:
        return Path(text).resolve()

    def words(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser("bench/gpu", None, __doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    add("--small", action="store_true", help="tiny sizes, on software devices too")
    add("--devices", type=words, metavar="A,B", help="default: a real device of each of cuda, vulkan and opencl")
    add("--models", type=words, metavar="A,B", help=f"default: {','.join(UPSCALERS + NETWORKS)}; --small: compact")
    add("--kernels", default="", metavar="WORD", help="check only the families whose names hold this")
    add("--tune", default="fast", choices=["fast", "full"])
    add("--again", action="store_true", help="repeat measurements that the report already has")
    add("--deadline", "--budget", type=float, default=math.inf, metavar="SECONDS", help="for the whole run")
    add("--limit", type=float, default=60, metavar="SECONDS", help="for a measurement (60); more to tune or compile")
    add("--out", type=folder, help="for the report, cache and log, from which a later run resumes (--work)")
    add(
        "--work", type=folder, help="for models and pictures, which are made again if lost (build/gpu, build/gpu-small)"
    )
    add("--build", type=folder, default=ROOT / "build", help="kiln's build folder, outside a bundle")
    add("--bundle", type=folder, default=ROOT / "build/gpu-bundle", help="the folder that `bundle` makes")
    add("--python", type=words, default=PYTHONS, metavar="X.Y,...", help="the versions that `bundle` provides for")
    args = parser.parse_intermixed_args()
    args.models = args.models or (["compact"] if args.small else UPSCALERS + NETWORKS)
    args.work = args.work or ROOT / ("build/gpu-small" if args.small else "build/gpu")
    args.out = args.out or args.work
    args.programs = ROOT / "bin" if BUNDLED else args.build
    if args.stages != ["bundle"] and (unknown := set(args.stages) - set(STAGES)):
        parser.error(f"no stage {', '.join(unknown)}; `bundle` runs alone, and the stages are {', '.join(STAGES)}")
    if unknown := set(args.models) - set(UPSCALERS + NETWORKS):
        parser.error(f"no model {', '.join(unknown)}")
    if min(args.deadline, args.limit) <= 0:
        parser.error("--deadline and --limit must be positive")
    if not (args.programs / "kiln").exists():
        parser.error(f"{args.programs} has no kiln: build it first")
    return args


def identify(programs: Path) -> str:
    libraries = sorted((ROOT / "lib" if BUNDLED else programs).glob("*kiln*.so*"))
    files = [*libraries, *programs.glob("kiln")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def take(record: Record, step: Step) -> bool:
    """Returns whether it passed."""
    start = time.monotonic()
    result = step.take() | {"seconds": time.monotonic() - start}
    broken = record.broken(step.key.split()[0])
    record.put(step.stage, step.key, result)
    if step.stage == "kernels" and record.broken(step.key.split()[0]) != broken:
        record.drop_timings(step.key.split()[0])  # they are taken again without those families
    verdict = fault(step.key, result) or result.get("absent") or ("families failed" if result.get("failed") else "done")
    print(f"{step.stage}: {step.key}: {verdict} ({result['seconds']:.1f} s)", flush=True)
    return not fault(step.key, result)


def run_steps(bench: Bench, steps: list[Step]) -> None:
    record, unprepared = bench.record, set()
    while True:
        pending = [step for step in steps if record.get(step.stage, step.key) is None and step.case not in unprepared]
        record.save([f"{step.stage}: {step.key}" for step in pending])
        if not pending:
            return
        step = pending[0]
        if step.case and not bench.is_prepared(step.case):
            if not take(record, Step("models", step.case.name, partial(bench.prepare, step.case))):
                unprepared.add(step.case)
        elif not take(record, step) and step.device and record.get("kernels", step.device) is None:
            steps.insert(0, selftest_step(bench, step.device))  # which may find the family that is to blame


def main() -> int:
    started = time.monotonic()
    args = parse_arguments()
    if args.stages == ["bundle"]:
        make_bundle(args.build, args.bundle, args.python)
        return 0
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    for folder in (args.work, args.out):
        folder.mkdir(parents=True, exist_ok=True)
    record = Record(args.out, identify(args.programs))
    if record.data.setdefault("small", args.small) != args.small:
        raise SystemExit(f"the report in {args.out} was made with{'out' * args.small} --small: name another --out")
    record.save(record.data.get("pending", ["all"]))
    stages = args.stages or list(STAGES)
    try:
        bench = Bench(args, record, Runner(started + args.deadline - CLOSING_SECONDS, record.log))
        bench.find_devices()
        if not bench.devices and set(stages) - {"models", "compile"}:
            record.save(["all"])
            raise SystemExit("\n".join([*record.data["notes"], "there is no GPU; --small takes software ones"]))
        steps = plan(bench, stages)
        for step in steps if args.again else []:
            record.drop(step.stage, step.key)
        run_steps(bench, steps)
    except DeadlineReached:
        print("the deadline has come; run this again with the same --out to go on")
    failed = len(list(failures(record.results)))
    print(f"{args.out / 'report.md'}: {failed} failed, {len(record.data['pending'])} steps left")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
