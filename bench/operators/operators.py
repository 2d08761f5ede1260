"""Times every family of operators beside ONNX Runtime on the CPU, and prints the worst gaps first.

    export PYTHONPATH=build/python
    python bench/operators/operators.py [--device vulkan] [--threads 2] [--size usual] [PATTERN...]

Both engines write into arrays that they are given, unless there are strings or the sizes depend on the data. A time
is the best of several alternating rounds. "floor" is the time to copy as many bytes as the inputs and outputs have,
"memory" is that of kiln's plan over those bytes, and "growth" is kiln's time at the large size over that at the usual
one, which has a tenth of the work. Cases that a GPU left steps of to the host are listed at the end. The exit status is
1 if a case fails or its results disagree.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import kiln
import numpy as np
import onnxruntime
from operator_cases import SIZES, cases
from operator_models import Array, Case

ROUNDS, MOST_ROUNDS = 3, 9  # both get the further rounds while kiln is a little behind, to tell a gap from noise
ROUND_SECONDS, LONGEST_ROUND_SECONDS = (
    1e-3,
    6e-3,
)  # it takes a few runs for large arrays to settle in the last-level cache
SPIN_SECONDS = 1e-3  # how long ONNX Runtime's idle threads may hold a core, which by default would be into kiln's round
Run = Callable[[], object]


@dataclass
class Result:
    name: str
    size: str
    seconds: float
    peer_seconds: float
    floor_seconds: float
    memory: float
    kernel: str  # of the slowest step
    host_steps: int

    @property
    def ratio(self) -> float:
        return self.seconds / self.peer_seconds


def open_peer(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.spin_duration_us", str(round(SPIN_SECONDS * 1e6)))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def bind_peer(peer: onnxruntime.InferenceSession, feeds: dict[str, Array], outputs: dict[str, Array]) -> Run:
    binding = peer.io_binding()
    for bind, arrays in ((binding.bind_input, feeds), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return partial(peer.run_with_iobinding, binding)


def check_agreement(name: str, ours: Array, theirs: Array, tolerance: float) -> None:
    if ours.shape != theirs.shape:
        raise ValueError(f"{name} has shape {ours.shape}, and ONNX Runtime's has {theirs.shape}")
    if np.array_equal(ours, theirs):
        return
    if theirs.dtype.kind != "f" and theirs.itemsize > 1:
        raise ValueError(f"{name} differs from ONNX Runtime's in {np.count_nonzero(ours != theirs)} places")
    error = np.abs(np.subtract(ours, theirs, dtype=np.float32)).max() / np.abs(theirs).max()
    if not error <= tolerance:
        raise ValueError(f"{name} differs from ONNX Runtime's by {error:.2g} of its largest value")


def one_round(run: Run, seconds: float) -> float:
    """The quickest of as many runs as fit."""
    best, end = float("inf"), time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        run()
        now = time.perf_counter()
        best = min(best, now - start)
        if now > end:
            return best


@contextmanager
def core_of_our_own() -> Iterator[None]:
    """On a busy machine, the system may leave a worker on its caller's core for longer than a round takes."""
    cores = os.sched_getaffinity(0)
    ours = {min(cores)}
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, ours if thread == os.getpid() else cores - ours or ours)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@core_of_our_own()
def race(runs: list[Run], threads: int) -> list[float]:
    best = [one_round(run, 0) for run in runs]
    for done in range(MOST_ROUNDS):
        if done >= ROUNDS and not 1.1 < best[0] / best[1] < 8:
            break
        for i, run in enumerate(runs):
            if threads > 1:
                time.sleep(SPIN_SECONDS)
            best[i] = min(best[i], one_round(run, min(max(ROUND_SECONDS, 5 * best[i]), LONGEST_ROUND_SECONDS)))
    return best


def measure(case: Case, size: str, device: str, threads: int) -> Result:
    model, feeds = case.build()
    session, peer = kiln.Session(model, device, threads=threads, tune="off", cache="none"), open_peer(model, threads)
    ours = session.run(feeds)
    theirs = dict(zip(ours, peer.run(None, feeds), strict=True))
    for name in ours:
        check_agreement(name, ours[name], theirs[name], case.tolerance)
    arrays = [*feeds.values(), *theirs.values()]
    runs: list[Run] = [partial(session.run, feeds), partial(peer.run, None, feeds)]
    if not case.varying and not any(array.dtype.hasobject for array in arrays):
        session.bind(feeds, ours)
        runs = [session.run_bound, bind_peer(peer, feeds, theirs)]
    moved = sum(array.nbytes for array in arrays)
    copy = partial(np.copyto, np.empty(moved // 2, np.uint8), np.ones(moved // 2, np.uint8))
    seconds, peer_seconds, floor_seconds = *race(runs, threads), one_round(copy, 3 * ROUND_SECONDS)
    slowest = max(session.profile(feeds), key=lambda step: step.milliseconds, default=None)
    memory, kernel = session.figures.memory_bytes / moved, slowest.kernel if slowest else ""
    return Result(case.name, size, seconds, peer_seconds, floor_seconds, memory, kernel, session.figures.host_steps)


def report(results: list[Result], above: float) -> None:
    usual = {r.name: r.seconds for r in results if r.size == "usual"}
    results = sorted(results, key=lambda r: -r.ratio)
    print(
        f"{'case':34}{'size':6}{'ratio':>7}{'kiln us':>10}{'ORT us':>10}{'floor':>8}{'memory':>7}{'growth':>7}  kernel"
    )
    for r in (r for r in results if r.ratio > above):
        growth = f"{r.seconds / usual[r.name]:.0f}" if r.size == "large" and r.name in usual else ""
        times = f"{r.seconds * 1e6:10.1f}{r.peer_seconds * 1e6:10.1f}{r.floor_seconds * 1e6:8.1f}"
        print(f"{r.name:34}{r.size:6}{r.ratio:7.2f}{times}{r.memory:7.1f}{growth:>7}  {r.kernel}")
    worst: dict[str, float] = {}
    for r in results:
        worst.setdefault(r.name.partition("/")[0], r.ratio)
    print("\nThe worst ratio of each family:", ", ".join(f"{family} {ratio:.2f}" for family, ratio in worst.items()))
    if on_host := sorted(f"{r.name} ({r.size})" for r in results if r.host_steps):
        print("\nWith steps on the host:", ", ".join(on_host))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="run the cases whose family/name matches one")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--size", action="append", choices=SIZES, help="may be repeated; by default all")
    parser.add_argument("--above", type=float, default=0, help="list only the cases whose ratio is higher")
    args = parser.parse_args()
    results, failures = [], 0
    for size in args.size or SIZES:
        for case in (case for case in cases(size) if re.search("|".join(args.patterns), case.name)):
            try:
                results.append(measure(case, size, args.device, args.threads))
            except Exception as error:  # ONNX Runtime's have no other common base
                print(f"FAILED {case.name}, {size}: {str(error).splitlines()[0]}", flush=True)
                failures += 1
    print(f"kiln {kiln.__version__} on {args.device}, ONNX Runtime {onnxruntime.__version__}; {args.threads} thread(s)")
    report(results, args.above)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
