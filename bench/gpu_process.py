"""Runs measurements in processes of their own, within a stage's budget."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]
Result = dict[str, Any]  # figures, or an "error"


class BudgetSpent(Exception):
    """The stage's time ran out, which is no fault of the measurement."""


@dataclass(frozen=True)
class Outcome:
    stdout: str
    stderr: str
    failure: str  # empty after a success
    interrupted: bool  # by the end of the budget

    def result(self, opening: str = "{") -> Result:
        """The figures are the last JSON value that begins a line with `opening`. A list is given as "items"."""
        if self.interrupted:
            raise BudgetSpent
        if self.failure:
            return {"error": self.failure, "log": (self.stdout[-1000:] + self.stderr[-1500:]).strip()}
        start = f"\n{self.stdout}".rfind(f"\n{opening}")
        try:
            value = json.JSONDecoder().raw_decode(self.stdout, start)[0] if start >= 0 else {}
            return value if isinstance(value, dict) else {"items": value}
        except ValueError as error:
            return {"error": f"unreadable figures: {error}", "log": self.stdout[-1000:]}


def describe_status(status: int) -> str:
    if status == -signal.SIGALRM:
        return "hung"
    return f"ended by signal {-status}" if status < 0 else f"exit status {status}" if status else ""


class Runner:
    def __init__(self, budget: float) -> None:
        self.deadline = time.monotonic() + budget

    def left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, command: Command, limit: float, environment: Mapping[str, str]) -> Outcome:
        allowed = min(limit, self.left())
        if allowed <= 0:
            return Outcome("", "", "", interrupted=True)
        # Files, since a stuck process or its children could hold a pipe open for ever.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            try:
                process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment, start_new_session=True
                )
            except OSError as error:
                return Outcome("", "", str(error), interrupted=False)
            try:
                failure, interrupted = describe_status(process.wait(allowed)), False
            except subprocess.TimeoutExpired:
                failure, interrupted = f"no result in {limit:g} s", allowed < limit
            finally:
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(5)  # one that is stuck in the driver may never end
            stdout, stderr = (os.pread(f.fileno(), 1 << 26, 0).decode(errors="replace") for f in (out, err))
        return Outcome(stdout, stderr, failure, interrupted)
