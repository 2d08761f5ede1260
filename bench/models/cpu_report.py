"""The tables and the plot of cpu.py."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

Figures = dict[str, float]  # run_ms, first_ms, peak_mib, error and psnr
HALF = "-16"  # ends the name of an engine that may use 16-bit arithmetic
HALF_SPEEDUP = 2  # a 16-bit multiply instruction has twice the lanes of an fp32 one
TITLES = {"kiln": "kiln", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn", "MNN": "MNN"}
PEERS = [engine for engine in TITLES if engine != "kiln"]
ALL_PEERS = [engine + suffix for engine in PEERS for suffix in ("", HALF)]


@dataclass
class Row:
    group: str
    model: str
    threads: int
    peak_ms: float  # the time of the model's products at the machine's fp32 peak
    results: dict[str, Figures]
    failures: dict[str, str]

    def best(self, engines: Sequence[str], figure: str = "run_ms") -> float:
        """NaN if none of them ran."""
        return min((self.results[engine][figure] for engine in engines if engine in self.results), default=math.nan)

    def ratio(self, figure: str = "run_ms") -> float:
        return self.best(PEERS, figure) / self.best(["kiln"], figure)

    def openvino_ratio(self) -> float:
        return self.best(["openvino"]) / self.best(["kiln"])

    def half_ratio(self) -> float:
        """Against every setting of every peer, as 16 bits are not always the faster."""
        return self.best(ALL_PEERS) / self.best([f"kiln{HALF}"])


def number(value: float, form: str = "") -> str:
    return "" if math.isnan(value) else format(value, form or (".0f" if value >= 100 else ".3g"))


def progress(row: Row) -> str:
    times = ", ".join(f"{engine} {number(found['run_ms'])}" for engine, found in row.results.items())
    return f"{row.model}, {row.threads} thread(s), ms: {times}"


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    cells = ["| " + " | ".join(line) + " |" for line in (header, *lines)]
    return "\n".join([cells[0], "|---|" + "--:|" * (len(header) - 1), *cells[1:]])


def fp32_table(rows: list[Row]) -> str:
    def line(row: Row) -> list[str]:
        times = [number(row.best([engine])) for engine in TITLES]
        return [row.model, *times, number(row.ratio(), ".2f"), number(row.peak_ms / row.best(["kiln"]), ".0%")]

    header = [f"fp32, {rows[0].threads} thread(s), ms", *TITLES.values(), "Best peer over kiln", "kiln's share of peak"]
    return table(header, map(line, rows))


def half_table(rows: list[Row]) -> str:
    def cell(row: Row, engine: str) -> str:
        if not (found := row.results.get(engine + HALF)):
            return ""
        is_picture = row.model.startswith(("compact", "rrdb"))
        error = f"{found['psnr']:.0f} dB" if is_picture else f"{found['error']:.0e}".replace("e-0", "e-")
        return f"{number(found['run_ms'])} ({error})"

    engines = [engine for engine in TITLES if any(engine + HALF in row.results for row in rows)]
    header = [f"16 bits, {rows[0].threads} thread(s), ms (error)", *(TITLES[engine] for engine in engines)]
    header += ["Best peer at any setting over kiln", "kiln's share of peak"]

    def line(row: Row) -> list[str]:
        share = row.peak_ms / HALF_SPEEDUP / row.best([f"kiln{HALF}"])
        cells = [cell(row, engine) for engine in engines]
        return [row.model, *cells, number(row.half_ratio(), ".2f"), number(share, ".0%")]

    return table(header, map(line, rows)) if engines else ""


def means_table(rows: list[Row]) -> str:
    def cell(group: str, ratio: Callable[[Row], float]) -> str:
        ratios = [ratio(row) for row in rows if row.group == group and not math.isnan(ratio(row))]
        return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else ""

    ratios = {"fp32: best peer": Row.ratio, "fp32: OpenVINO": Row.openvino_ratio, "16 bits: best peer": Row.half_ratio}
    groups = [group for group, count in Counter(row.group for row in rows).items() if count > 1]
    lines = [[group, *(cell(group, ratio) for ratio in ratios.values())] for group in groups]
    return table(["Time over kiln's: geometric mean (least)", *ratios], lines) if lines else ""


def start_table(rows: list[Row]) -> str:
    def pair(row: Row, figure: str) -> list[str]:
        return [number(row.best(["kiln"], figure)), number(row.best(PEERS, figure))]

    header = ["Model", "First result, ms: kiln", "best peer", "Peak memory, MiB: kiln", "best peer"]
    return table(header, ([row.model, *pair(row, "first_ms"), *pair(row, "peak_mib")] for row in rows))


def by_threads(rows: list[Row]) -> list[list[Row]]:
    return [[row for row in rows if row.threads == count] for count in sorted({row.threads for row in rows})]


def tables(rows: list[Row]) -> str:
    """Starts are given for the most threads."""
    sets = by_threads(rows)
    parts = [make(members) for members in sets for make in (fp32_table, half_table, means_table)]
    reasons = {f"- {row.model}, {engine}: {why}" for row in rows for engine, why in row.failures.items()}
    unranked = ["Not ranked:", "\n".join(sorted(reasons))] if reasons else []
    return "\n\n".join(filter(None, [*parts, start_table(sets[-1]), *unranked]))


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    sets = by_threads(rows)
    models = [row.model for row in sets[0]]
    figure = Figure(figsize=(12, 1.2 + 0.24 * len(models)), layout="constrained")
    panels: dict[str, Callable[[Row], float]] = {
        "Run time, fp32": Row.ratio,
        "Run time, 16 bits": Row.half_ratio,
        "First result": lambda row: row.ratio("first_ms"),
        "Peak memory": lambda row: row.ratio("peak_mib"),
    }
    for axes, (title, ratio) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        for members, marker in zip(sets, "os^vD", strict=False):
            label = f"threads: {members[0].threads}"
            axes.scatter([ratio(row) for row in members], range(len(models)), s=18, marker=marker, label=label)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xscale="log", ylim=(len(models), -1))
        axes.set_xticks([0.5, 1, 2, 4], ["0.5", "1", "2", "4"])
        axes.set_xticks([], minor=True)
        axes.set_yticks(range(len(models)), models)
        axes.grid(alpha=0.3)
    figure.axes[0].legend(loc="lower right")
    figure.supxlabel("The best peer's figure over kiln's: kiln is ahead to the right of the line")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
