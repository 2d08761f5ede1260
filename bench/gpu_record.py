"""The measurements so far, which are kept in report.json and shown in report.md."""

import json
import time
from pathlib import Path

from gpu_process import Result
from gpu_report import PEERS, Results, render


class Record:
    def __init__(self, work: Path, build: str) -> None:
        """`build` identifies kiln's binaries: what another build measured is dropped, but for models and peers."""
        self.path = work / "report.json"
        self.data: Result = json.loads(self.path.read_text()) if self.path.exists() else {}
        self.results: Results = self.data.setdefault("results", {})
        self.devices: dict[str, Result] = self.data.setdefault("devices", {})
        if self.data.get("build") != build:
            for stage, entries in self.results.items():
                self.results[stage] = {
                    key: entry for key, entry in entries.items() if stage == "models" or key.endswith(PEERS)
                }
            for cache in work.glob("kernels-*.cache*"):
                cache.unlink()
            self.data |= {"build": build, "stages": {}}

    def get(self, stage: str, key: str) -> Result | None:
        return self.results.get(stage, {}).get(key)

    def passed(self, stage: str, key: str) -> bool:
        entry = self.get(stage, key)
        return entry is not None and "error" not in entry

    def put(self, stage: str, key: str, result: Result) -> None:
        self.results.setdefault(stage, {})[key] = result
        self.save()

    def drop(self, stage: str, key: str) -> None:
        self.results.get(stage, {}).pop(key, None)

    def describe(self, devices: list[Result], notes: list[str], card: str) -> None:
        self.devices |= {device["id"]: device for device in devices}
        self.data |= {"notes": notes, "card": card}
        self.save()

    def stage_ended(self, name: str, seconds: float, spent: bool) -> None:
        before = self.data["stages"].get(name, {}).get("seconds", 0)
        self.data["stages"][name] = {"seconds": before + seconds, "budget_spent": spent}
        if spent:
            print(f"{name}: the budget is spent; run the stage again to go on")
        self.save()

    def save(self) -> None:
        self.data["date"] = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps(self.data))
        partial.replace(self.path)
        self.path.with_suffix(".md").write_text(render(self.data))
