"""Checks and times kiln on a GPU, beside PyTorch and ncnn, and writes report.md and report.json in --work.

    bench/gpu bundle       where kiln is built: makes a folder to copy to the GPU's host
    bench/gpu [STAGE ...]  there: runs these stages, or all

A stage adds what the report lacks, so running it again goes on where it stopped. The exit status is 1 if the report
holds a failure, or if a stage ran out of time.
"""

import argparse
import hashlib
import os
import sys
from pathlib import Path

from gpu_bundle import BUNDLED, make_bundle
from gpu_cases import NETWORKS, ROOT, UPSCALERS
from gpu_record import Record
from gpu_report import failures
from gpu_stages import STAGES, Bench


def parse_arguments() -> argparse.Namespace:
    def folder(text: str) -> Path:
        return Path(text).resolve()

    def words(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser("bench/gpu", None, __doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    add("--small", action="store_true", help="tiny sizes and few kernels, on software devices too")
    add("--devices", type=words, metavar="A,B", help="default: a real device of each of cuda, vulkan and opencl")
    add("--models", type=words, metavar="A,B", help=f"default: {','.join(UPSCALERS + NETWORKS)}; --small: compact")
    add("--kernels", default="", metavar="WORD", help="check only the variants whose names hold this")
    add("--tune", default="fast", choices=["fast", "full"])
    add("--again", action="store_true", help="repeat measurements that the report already has")
    add("--budget", type=float, default=450, metavar="SECONDS", help="for each stage (450)")
    add("--limit", type=float, default=60, metavar="SECONDS", help="for a measurement (60); more to tune or compile")
    add("--jobs", type=int, default=min(16, len(os.sched_getaffinity(0))), help="kernel checks that run at once")
    add("--work", type=folder, help="for the models, caches and report (build/gpu, or build/gpu-small)")
    add("--build", type=folder, default=ROOT / "build", help="kiln's build folder, outside a bundle")
    add("--bundle", type=folder, default=ROOT / "build/gpu-bundle", help="the folder that `bundle` makes")
    add("--python", default="{}.{}".format(*sys.version_info), metavar="X.Y", help="the host's version, for `bundle`")
    args = parser.parse_intermixed_args()
    args.models = args.models or (["compact"] if args.small else UPSCALERS + NETWORKS)
    args.work = args.work or ROOT / ("build/gpu-small" if args.small else "build/gpu")
    args.programs = ROOT / "bin" if BUNDLED else args.build
    if args.stages != ["bundle"] and (unknown := set(args.stages) - set(STAGES)):
        parser.error(f"no stage {', '.join(unknown)}; `bundle` runs alone, and the stages are {', '.join(STAGES)}")
    if unknown := set(args.models) - set(UPSCALERS + NETWORKS):
        parser.error(f"no model {', '.join(unknown)}")
    if min(args.budget, args.limit, args.jobs) <= 0:
        parser.error("--budget, --limit and --jobs must be positive")
    if not (args.programs / "kiln").exists():
        parser.error(f"{args.programs} has no kiln: build it first")
    return args


def identify(programs: Path) -> str:
    libraries = sorted((ROOT / "lib" if BUNDLED else programs).glob("*kiln*.so*"))
    files = [*libraries, *programs.glob("kiln"), *programs.glob("gpu_kernels")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def main() -> int:
    args = parse_arguments()
    if args.stages == ["bundle"]:
        make_bundle(args.build, args.bundle, args.python)
        return 0
    args.work.mkdir(parents=True, exist_ok=True)
    record = Record(args.work, identify(args.programs))
    if record.data.setdefault("small", args.small) != args.small:
        raise SystemExit(f"the report in {args.work} was made with{'out' * args.small} --small: name another --work")
    bench = Bench(args, record)
    bench.find_devices()
    stages = args.stages or list(STAGES)
    if not bench.devices and set(stages) - {"models", "compile"}:
        raise SystemExit("\n".join([*record.data["notes"], "there is no GPU to measure; --small takes software ones"]))
    for stage in stages:
        bench.run_stage(stage)
    failed = len(list(failures(record.results)))
    print(f"{args.work / 'report.md'}: {failed} failed")
    return int(failed > 0 or any(record.data["stages"][stage]["budget_spent"] for stage in stages))
