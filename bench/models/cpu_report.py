"""The tables and the plot of cpu.py."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

Figures = dict[str, float]  # run_ms, first_ms and peak_mib
TITLES = {"kiln": "kiln", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn", "MNN": "MNN"}


@dataclass
class Row:
    group: str
    model: str
    threads: int
    peak_ms: float  # the time of the model's products at the machine's fp32 peak
    results: dict[str, Figures]
    failures: dict[str, str]

    def best_peer(self, figure: str) -> float:
        return min(found[figure] for engine, found in self.results.items() if engine != "kiln")

    def ratio(self, figure: str = "run_ms") -> float:
        return self.best_peer(figure) / self.results["kiln"][figure]

    @property
    def ranked(self) -> bool:
        return "kiln" in self.results and len(self.results) > 1


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def progress(row: Row) -> str:
    times = ", ".join(f"{engine} {number(found['run_ms'])}" for engine, found in row.results.items())
    return f"{row.model}, {row.threads} thread(s), ms: {times}"


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    cells = ["| " + " | ".join(line) + " |" for line in (header, *lines)]
    return "\n".join([cells[0], "|---|" + "--:|" * (len(header) - 1), *cells[1:]])


def run_table(rows: list[Row]) -> str:
    lines = []
    for group in dict.fromkeys(row.group for row in rows):
        members = [row for row in rows if row.group == group]
        for row in members:
            times = [number(row.results[engine]["run_ms"]) if engine in row.results else "" for engine in TITLES]
            share = row.peak_ms / row.results["kiln"]["run_ms"]
            lines.append([row.model, *times, f"{row.ratio():.2f}", f"{share:.0%}"])
        if len(members) > 1:
            mean = statistics.geometric_mean(row.ratio() for row in members)
            lines.append([f"**{group}**, geometric mean", *[""] * len(TITLES), f"**{mean:.2f}**", ""])
    title = f"Run on {rows[0].threads} thread{'s' * (rows[0].threads > 1)}, ms"
    return table([title, *TITLES.values(), "Best peer over kiln", "kiln's share of peak"], lines)


def start_table(rows: list[Row]) -> str:
    def pair(row: Row, figure: str) -> list[str]:
        return [number(row.results["kiln"][figure]), number(row.best_peer(figure))]

    header = ["Model", "First result, ms: kiln", "best peer", "Peak memory, MiB: kiln", "best peer"]
    return table(header, ([row.model, *pair(row, "first_ms"), *pair(row, "peak_mib")] for row in rows))


def by_threads(rows: list[Row]) -> list[list[Row]]:
    ranked = [row for row in rows if row.ranked]
    return [[row for row in ranked if row.threads == count] for count in sorted({row.threads for row in ranked})]


def tables(rows: list[Row]) -> str:
    """Starts are given for the most threads."""
    sets = by_threads(rows)
    reasons = {f"- {row.model}, {TITLES[engine]}: {why}" for row in rows for engine, why in row.failures.items()}
    unranked = ["Not ranked:", "\n".join(sorted(reasons))] if reasons else []
    return "\n\n".join([*map(run_table, sets), *map(start_table, sets[-1:]), *unranked])


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    sets = by_threads(rows)
    models = list(dict.fromkeys(row.model for members in sets for row in members))
    figure = Figure(figsize=(10, 1.2 + 0.24 * len(models)), layout="constrained")
    titles = {"run_ms": "Run time", "first_ms": "First result", "peak_mib": "Peak memory"}
    for axes, (name, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        for members, marker in zip(sets, "os^vD", strict=False):
            places = [models.index(row.model) for row in members]
            label = f"threads: {members[0].threads}"
            axes.scatter([row.ratio(name) for row in members], places, s=18, marker=marker, label=label)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xscale="log", ylim=(len(models), -1))
        axes.set_xticks([0.5, 1, 2, 4], ["0.5", "1", "2", "4"])
        axes.set_xticks([], minor=True)
        axes.set_yticks(range(len(models)), models)
        axes.grid(alpha=0.3)
    figure.axes[0].legend(loc="lower right")
    figure.supxlabel("The best peer's figure over kiln's: kiln is ahead to the right of the line")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
