"""Prints what each GPU's compiler makes of the kernels that it gets by default, and fails on a regression.

    report.py [--all] [--gpu NAME,...] [--network NAME,...]

.ci/compilers fetches the compilers and runs this. Sources and assembly are left in build/compilers/kernels.
"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import networks
from toolchains import BUILD, GPUS, WAIT, WORK, Phone


@dataclass(frozen=True)
class Demand:
    """What the main layers of an upscaler in fp16 must keep to."""

    family: str  # the start of its name
    share: float = 0  # of the main loop's instructions that multiply
    resident: int = 0


DEMANDS = {
    "sm_75": Demand("conv_mma_halo", share=0.5, resident=8),
    "sm_86": Demand("conv_mma_halo", share=0.5, resident=8),
    "sm_89": Demand("conv_mma_halo", share=0.5, resident=8),
    "sm_90": Demand("conv_tma"),
    "sm_120": Demand("conv_mma_halo", share=0.5, resident=8),
    "navi21": Demand("conv", share=0.7),
    "navi31": Demand("conv_cooperative_halo", share=0.2),
    "tgl": Demand("conv", share=0.7),
    "adreno740": Demand("conv", share=0.7),
}

# A network's precision is its default: fp16 in `kiln upscale`, and else the model's own.
DEFAULT_CASES = [("compact", "fp16"), ("span", "fp16"), ("rrdb", "fp16"), ("mobilenetv2", "fp32")]
OTHER_CASES = [("compact", "fp32"), ("span", "fp32"), ("rrdb", "fp32"), ("mobilenetv2", "fp16")]


def size_for(gpu, network):
    if network not in networks.UPSCALERS:
        return 224, 224
    if isinstance(GPUS[gpu], Phone):
        return 180, 320
    return (540, 960) if network == "rrdb" else (1080, 1920)


def examine(gpu, launch):
    """The compiler's output is kept, under the hash of the source."""
    stem = WORK / "kernels" / gpu / launch.source
    kept = stem.with_suffix(".txt")
    if not kept.exists():
        kept.write_text(GPUS[gpu].compile(stem, launch))
    return GPUS[gpu].read(kept.read_text(), launch)


def find_faults(launch, statistics, demand):
    if statistics.spills:
        yield "spills"
    if demand and not launch.family.startswith(demand.family):
        yield f"is not {demand.family}"
    if demand and statistics.share < demand.share:
        yield f"multiplies in under {demand.share:.0%} of its loop"
    if demand and statistics.resident < demand.resident:
        yield f"has under {demand.resident} warps resident"


def describe(launch, statistics):
    figures = f"{statistics.registers:9} {statistics.spills:6} {statistics.resident or '':8}"
    line = f"  {launch.kernel:32} {launch.shape:26} {figures}"
    if not launch.is_main or not statistics.loop:
        return line
    loop, waits = statistics.loop.copy(), statistics.loop[WAIT]
    del loop[WAIT]
    mix = ", ".join(f"{count} {name}" for name, count in loop.most_common(4))
    with_waits = f"; {statistics.multiplies / statistics.loop.total():.0%} with {waits} waits" if waits else ""
    return f"{line}  {statistics.share:.0%} of {loop.total()}: {mix}{with_waits}"


def report(pool, gpu, network, precision):
    """Returns the number of faults."""
    folder = WORK / "kernels" / gpu
    folder.mkdir(parents=True, exist_ok=True)
    model = networks.save(network, *size_for(gpu, network), WORK)
    arguments = BUILD / "default_kernels", GPUS[gpu].device, model, precision, folder
    launches = networks.default_launches(*arguments, env=GPUS[gpu].environment)
    assert launches, f"nothing runs on {gpu}"
    distinct = {launch.source: launch for launch in sorted(launches, key=lambda launch: launch.is_main)}.values()
    print(f"{f'{gpu}: {network} in {precision}':61} registers spills resident  multiply-adds in the main loop")
    count = 0
    for launch, statistics in zip(distinct, pool.map(lambda launch: examine(gpu, launch), distinct), strict=True):
        held = launch.is_main and precision == "fp16" and network in networks.UPSCALERS
        print(describe(launch, statistics), flush=True)
        for fault in find_faults(launch, statistics, DEMANDS.get(gpu) if held else None):
            print(f"FAILED: on {gpu}, {launch.kernel} {fault}; see {folder / launch.source}.*")
            count += 1
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--all", action="store_true", help="in both precisions; KILN_TEST_ALL=1 does the same")
    parser.add_argument("--gpu", default=",".join(GPUS))
    parser.add_argument("--network", default=",".join(name for name, _ in DEFAULT_CASES))
    options = parser.parse_args()
    cases = DEFAULT_CASES + (OTHER_CASES if options.all or os.environ.get("KILN_TEST_ALL") == "1" else [])
    cases = [case for case in cases if case[0] in options.network.split(",")]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        faults = sum(report(pool, gpu, *case) for gpu in options.gpu.split(",") for case in cases)
    print(f"{faults} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
