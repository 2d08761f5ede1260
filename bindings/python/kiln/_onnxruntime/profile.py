"""A profile in ONNX Runtime's form: a JSON list of Chrome's trace events, in microseconds from its beginning."""

import json
import os
import time
from pathlib import Path

from .._session import Step


class Profile:
    def __init__(self, prefix: str) -> None:
        self.began = time.time_ns()
        self._path = Path(f"{prefix}_{self.began}.json").absolute()
        self._events: list[dict[str, object]] = []

    def _add(self, category: str, name: str, start: float, duration: float, **details: str) -> None:
        event = {"cat": category, "name": name, "ph": "X", "pid": os.getpid(), "tid": 0, "args": details}
        self._events.append(event | {"ts": int(start), "dur": int(duration)})

    def add_run(self, began: int, steps: list[Step]) -> None:
        """The run began at this time.time_ns(), and has just ended."""
        start = now = (began - self.began) / 1e3
        for step in steps:
            duration = step.milliseconds * 1e3
            self._add("Node", f"{step.node}_kernel_time", now, duration, op_name=step.op, kernel=step.kernel)
            now += duration
        self._add("Session", "model_run", start, (time.time_ns() - began) / 1e3)

    def write(self) -> str:
        self._path.write_text(json.dumps(self._events))
        return str(self._path)
