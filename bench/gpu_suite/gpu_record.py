"""The measurements so far. The folder --out holds all that a later run needs: the report, the cache and the log."""

import json
import time
from pathlib import Path

from gpu_process import Result
from gpu_report import PEERS, Results, broken_families, render


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name("partial")
    partial.write_text(text)
    partial.replace(path)


class Record:
    def __init__(self, out: Path, build: str) -> None:
        """`build` identifies kiln's binaries: what another build measured is dropped, but for models and peers."""
        self.path, self.cache, self.log = out / "report.json", out / "kernels.cache", out / "log.txt"
        self.data: Result = json.loads(self.path.read_text()) if self.path.exists() else {}
        self.results: Results = self.data.setdefault("results", {})
        self.devices: dict[str, Result] = self.data.setdefault("devices", {})
        same_build = self.data.get("build") == build
        for stage, entries in self.results.items():
            self.results[stage] = {
                key: entry
                for key, entry in entries.items()
                if "absent" not in entry and (same_build or stage == "models" or key.endswith(PEERS))
            }
        if not same_build:
            for file in out.glob(f"{self.cache.name}*"):
                file.unlink()
        if not self.cache.exists():  # the report was brought here without it
            self.results.pop("tune", None)
        self.data["build"] = build

    def get(self, stage: str, key: str) -> Result | None:
        return self.results.get(stage, {}).get(key)

    def passed(self, stage: str, key: str) -> bool:
        entry = self.get(stage, key)
        return entry is not None and "error" not in entry

    def put(self, stage: str, key: str, result: Result) -> None:
        self.results.setdefault(stage, {})[key] = result

    def drop(self, stage: str, key: str) -> None:
        self.results.get(stage, {}).pop(key, None)

    def broken(self, device: str) -> list[str]:
        return broken_families(self.results, device)

    def drop_timings(self, device: str) -> None:
        for stage in ("tune", "check", "time", "jobs"):
            for key in [key for key in self.results.get(stage, {}) if device in key.split()]:
                self.drop(stage, key)

    def describe(self, devices: list[Result], notes: list[str], card: str) -> None:
        self.devices |= {device["id"]: device for device in devices}
        self.data |= {"notes": notes, "card": card}

    def save(self, pending: list[str]) -> None:
        self.data |= {"date": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()), "pending": pending}
        write_whole(self.path, json.dumps(self.data))
        write_whole(self.path.with_suffix(".md"), render(self.data))
