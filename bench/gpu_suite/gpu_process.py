"""Runs measurements in processes of their own, within the deadline."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]
Result = dict[str, Any]  # figures, or an "error", or why a peer is "absent"


class DeadlineReached(Exception):
    """The run's time is over, which is no fault of the measurement."""


@dataclass(frozen=True)
class Outcome:
    stdout: str
    stderr: str
    failure: str  # empty after a success
    seconds: float = 0

    def figures(self, opening: str = "{") -> Result:
        """The last JSON value that begins a line with `opening`. A list is given as "items"."""
        start = f"\n{self.stdout}".rfind(f"\n{opening}")
        try:
            value = json.JSONDecoder().raw_decode(self.stdout, start)[0] if start >= 0 else {}
            return value if isinstance(value, dict) else {"items": value}
        except ValueError as error:
            return {"error": f"unreadable figures: {error}", "log": self.stdout[-1000:]}

    def result(self, opening: str = "{") -> Result:
        if self.failure:
            return {"error": self.failure, "log": (self.stdout[-1000:] + self.stderr[-1500:]).strip()}
        return self.figures(opening)


def describe_status(status: int) -> str:
    return f"ended by signal {-status}" if status < 0 else f"exit status {status}" if status else ""


@contextlib.contextmanager
def process_group() -> Iterator[int]:
    """A group whose leader kills it when a pipe from this process closes, as it does even after SIGKILL."""
    with subprocess.Popen(["sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, preexec_fn=os.setpgrp) as leader:
        try:
            yield leader.pid
        finally:
            os.killpg(leader.pid, signal.SIGKILL)


class Runner:
    def __init__(self, deadline: float, log: Path) -> None:
        """`deadline` is a time of time.monotonic()."""
        self.deadline, self.log = deadline, log

    def note(self, text: str) -> None:
        with self.log.open("a") as file:
            print(text, file=file)

    def run(self, command: Command, limit: float, environment: Mapping[str, str]) -> Outcome:
        start = time.monotonic()
        allowed = min(limit, self.deadline - start)
        if allowed <= 0:
            raise DeadlineReached
        self.note(f"[{time.strftime('%H:%M:%S')}] {shlex.join(map(str, command))}")
        # Files, since a stuck process or its children could hold a pipe open for ever.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err, process_group() as group:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    env=environment,
                    preexec_fn=lambda: os.setpgid(0, group),
                )
            except OSError as error:
                return Outcome("", "", str(error))
            try:
                failure = describe_status(process.wait(allowed))
            except subprocess.TimeoutExpired:
                failure = f"no result in {allowed:.0f} s"
            seconds = time.monotonic() - start
            stdout, stderr = (os.pread(f.fileno(), 1 << 26, 0).decode(errors="replace") for f in (out, err))
        self.note(f"{stderr[-4000:]}{failure or 'done'} after {seconds:.1f} s\n")
        if process.returncode is None and allowed < limit:
            raise DeadlineReached
        return Outcome(stdout, stderr, failure, seconds)
