"""Runs kernel trials through gpu_kernels, many processes at once, and goes on past a trial that fails or hangs."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gpu_process import Outcome, Result

BATCH = 16  # trials for each process, over which opening the device is spread
Trial = tuple[str, str]  # a row of the kernel tests, and a variant
Launch = Callable[[list[int]], Outcome]


def parse_trials(listing: str) -> list[Trial]:
    lines = (line.split("\t") for line in listing.splitlines() if line.startswith("trial\t"))
    return [(row, variant) for _, row, variant in lines]


def family(trial: Trial) -> str:
    return trial[1].split()[0]


def rounds(trials: list[Trial], key: Callable[[Trial], str]) -> list[list[int]]:
    """The trials' numbers, in rounds that each hold one trial for every key."""
    groups = defaultdict(list)
    for number, trial in enumerate(trials):
        groups[key(trial)].append(number)
    # A primitive's first rows are its simplest, so begin in the middle.
    turned = [numbers[len(numbers) // 2 :] + numbers[: len(numbers) // 2] for numbers in groups.values()]
    return [sorted(n for n in numbers if n is not None) for numbers in itertools.zip_longest(*turned)]


def run_batch(numbers: list[int], launch: Launch, verdicts: dict[str, Result]) -> None:
    while numbers:
        outcome = launch(numbers)
        lines = set(outcome.stdout.splitlines())
        count = sum(f"passed {number}" in lines for number in numbers)
        if outcome.interrupted:
            return
        if count == len(numbers) and not outcome.failure:
            verdicts.update({str(number): {} for number in numbers})
            return
        if len(numbers) == 1:
            verdicts[str(numbers[0])] = outcome.result() if outcome.failure else {"error": "it was not run"}
            return
        if count == len(numbers):  # a sanitizer's finding shows only at the end
            count = len(numbers) // 2
            run_batch(numbers[:count], launch, verdicts)
            numbers = numbers[count:]
            continue
        # The trials before the failure run again, so that a pass always comes from a process that ended well.
        verdicts[str(numbers[count])] = outcome.result() if outcome.failure else {"error": "it was not run"}
        numbers = numbers[:count] + numbers[count + 1 :]


def sweep(numbers: list[int], launch: Launch, verdicts: dict[str, Result], jobs: int) -> None:
    """Gives a verdict, under its number, to each trial that has none, until the budget ends."""
    pending = [number for number in numbers if str(number) not in verdicts]
    batches = [sorted(pending[at : at + BATCH]) for at in range(0, len(pending), BATCH)]
    pool = ThreadPoolExecutor(jobs)
    try:
        list(pool.map(lambda batch: run_batch(batch, launch, verdicts), batches))
    finally:
        pool.shutdown(cancel_futures=True)
