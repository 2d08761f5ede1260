"""Judges the measurements of bench/gpu, and writes them as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpu_cases import FULL, SMALL, Case
from gpu_process import Result
from gpu_sweep import family

Results = dict[str, dict[str, Result]]  # by stage, then by case and device or peer
PEERS = ("eager", "compile", "ncnn")
# The least PSNR for a picture, or else the largest error. A peer need only show that it runs the same network.
BARS = {"fp32": (None, 1e-3), "fp16": (50, 2e-2), "peer": (30, 1e-1)}
NCNN_GOAL = 2
PROFILE_ROWS = 12
LOGS = 30


def table(header: str, rows: Iterable[Iterable[object]]) -> list[str]:
    lines = ["| " + " | ".join(str(cell).replace("|", "/") for cell in row) + " |" for row in rows]
    return [f"| {header} |", "|---" * (header.count("|") + 1) + "|", *lines, ""] if lines else ["Not run.", ""]


def accuracy(entry: Result) -> str:
    return f"{entry['psnr']:.1f} dB" if "psnr" in entry else f"{entry['max_error']:.1e}"


def fault(key: str, entry: Result) -> str:
    """Why a measurement does not count, if it does not."""
    if "error" in entry or "max_error" not in entry:
        return str(entry.get("error", ""))
    psnr, error = BARS["peer" if key.endswith(PEERS) else "fp32" if key.endswith("fp32") else "fp16"]
    close = entry["psnr"] >= psnr if psnr and "psnr" in entry else entry["max_error"] <= error
    return "" if close else f"wrong output: {accuracy(entry)}"


def failures(results: Results) -> Iterator[tuple[str, str, str]]:
    """What failed, why, and its log."""
    for stage, entries in results.items():
        for key, entry in entries.items():
            if fault(key, entry):
                yield f"{stage}: {key}", fault(key, entry), entry.get("log", "")
            for number, verdict in entry.get("verdicts", {}).items():
                if verdict:
                    row, variant = entry["trials"][int(number)]
                    yield (
                        f"{stage}: {key}: {variant} on {row} (trial {number})",
                        verdict["error"],
                        verdict.get("log", ""),
                    )


class Report:
    def __init__(self, data: Result) -> None:
        self.data = data
        self.results: Results = defaultdict(dict, data["results"])
        self.pairs = [(case, device) for device in data["devices"] for case in self.cases()]

    def cases(self) -> list[Case]:
        return SMALL if self.data.get("small") else FULL

    def good(self, stage: str, key: str) -> Result | None:
        entry = self.results[stage].get(key)
        return None if entry is None or fault(key, entry) else entry

    def cell(self, stage: str, key: str, field: str = "") -> str:
        """A time, or with no `field` an accuracy."""
        entry = self.results[stage].get(key)
        if entry is None or fault(key, entry):
            return "not run" if entry is None else f"**{fault(key, entry)}**"
        return f"{entry[field]:.4g}{' (CPU)' * entry.get('software', False)}" if field else accuracy(entry)

    def device(self, name: str) -> str:
        return f"{name} (software)" if self.data["devices"].get(name, {}).get("software") else name

    def goal(self, key: str, wanted: str, met: bool, peers: list[Result | None]) -> str:
        """A goal is met only by a checked output on real hardware, beside every peer."""
        if self.data["devices"][key.split()[1]]["software"] or any(peer and peer.get("software") for peer in peers):
            return "none: not a GPU"
        if not met or (key in self.results["check"] and not self.good("check", key)):
            return f"{wanted}: **missed**"
        return f"{wanted}: {'met' if self.good('check', key) and all(peers) else 'open'}"

    def beside_torch(self) -> Iterator[list[str]]:
        for case, device in self.pairs:
            key, modes = f"{case.name} {device}", [("time", f"{case.name} eager"), ("compile", f"{case.name} compile")]
            if key not in self.results["time"] and not any(name in self.results[stage] for stage, name in modes):
                continue
            row = [case.name, self.device(device), self.cell("time", key, "device_median_ms")]
            kiln, peers, verdict = self.good("time", key), [self.good(*mode) for mode in modes], ["", ""]
            tflops = kiln["flops"] / kiln["device_median_ms"] / 1e9 if kiln else 0
            if kiln and any(peers):
                ratio = min(peer["median_ms"] for peer in peers if peer) / kiln["device_median_ms"]
                wanted = f"{case.goal_ratio:g}x" + (f", {case.goal_tflops:g} TFLOP/s" if case.goal_tflops else "")
                met = ratio >= case.goal_ratio and tflops >= case.goal_tflops
                has_goal = case.goal_ratio and device.startswith("cuda")
                verdict = [f"{ratio:.3g}x", self.goal(key, wanted, met, peers) if has_goal else ""]
            row += [f"{tflops:.3g}" if kiln else "", *(self.cell(*mode, "median_ms") for mode in modes), *verdict]
            yield [*row, self.cell("check", key), "yes" if self.good("tune", key) else "**no**"]

    def beside_ncnn(self) -> Iterator[list[str]]:
        for case, device in self.pairs:
            keys = f"{case.name} {device}", f"{case.name} ncnn"
            if device.startswith("vulkan") and keys[1] in self.results["time"]:
                row = [case.name, self.device(device), *(self.cell("time", key, "median_ms") for key in keys)]
                kiln, ncnn = (self.good("time", key) for key in keys)
                ratio = ncnn["median_ms"] / kiln["median_ms"] if kiln and ncnn else 0
                goal = self.goal(keys[0], f"{NCNN_GOAL}x", ratio >= NCNN_GOAL, [ncnn])
                yield [*row, *([f"{ratio:.3g}x", goal] if ratio else ["", ""])]

    def outputs(self) -> Iterator[list[str]]:
        for stage in ("check", "time", "compile"):
            for key in self.results[stage]:
                if stage == "check" or key.endswith(PEERS):
                    case, engine, *precision = key.split()
                    yield [case, " ".join([self.device(engine), *precision]), self.cell(stage, key)]

    def sweeps(self, stage: str) -> Iterator[list[object]]:
        for key, entry in self.results[stage].items():
            if "trials" not in entry:
                yield [key, "the whole model", "", "", fault(key, entry) or 0]
            families, verdicts = defaultdict(list), entry.get("verdicts", {})
            for number, trial in enumerate(entry.get("trials", [])):
                families[family(trial)].append((trial[1], verdicts.get(str(number))))
            device, _, tool = key.partition(" ")
            for name, trials in sorted(families.items()):
                ran = [(variant, verdict) for variant, verdict in trials if verdict is not None]
                variants = f"{len(dict(ran))} of {len(dict(trials))}"
                failed = sum(bool(verdict) for _, verdict in ran)
                yield [f"{self.device(device)} {tool}".strip(), name, variants, f"{len(ran)} of {len(trials)}", failed]

    def profiles(self) -> Iterator[str]:
        for case, device in self.pairs:
            if not (entry := self.good("time", f"{case.name} {device}")):
                continue
            groups = defaultdict(list)
            for step in entry["profile"]:
                groups[step["op"], step["shape"], step["kernel"] + " (on the host)" * step["on_host"]].append(step)
            sums = [(sum(s["ms"] for s in steps), names, steps) for names, steps in groups.items()]
            total = sum(ms for ms, _, _ in sums) or 1
            rows = [
                [
                    *names,
                    len(steps),
                    f"{ms:.4g}",
                    f"{ms / total:.0%}",
                    f"{sum(s['flops'] for s in steps) / ms / 1e9:.3g}",
                ]
                for ms, names, steps in sorted(sums, key=lambda group: -group[0])[:PROFILE_ROWS]
                if ms > 0
            ]
            yield f"### {case.name} on {self.device(device)}\n"
            yield f"{entry['steps']} steps, {entry['host_steps']} on the host; {total:.4g} ms, each timed alone.\n"
            yield from table("Operator | Shape | Kernel | Steps | ms | Share | TFLOP/s", rows)

    def heading(self) -> Iterator[str]:
        data, devices = self.data, self.data["devices"]
        yield f"# kiln on the GPU\n\n{data['date']}, build {data['build']}{', with --small' * data['small']}.\n"
        if any(device["software"] for device in devices.values()):
            yield "**A device marked as software runs on the CPU. Its times say nothing of a GPU's.**\n"
        yield from table(
            "Device | Name | Driver", ([self.device(i), d["name"], d["driver"]] for i, d in devices.items())
        )
        peers = {
            entry["peer"] for stage in ("time", "compile") for entry in self.results[stage].values() if "peer" in entry
        }
        card = data.get("card", "").splitlines()
        yield from (
            f"- {note}" for note in [*([": ".join(card)] if card else []), *sorted(peers), *data.get("notes", [])]
        )
        yield ""
        ends = {True: "**unfinished**: run it again", False: "finished"}
        stages = ([name, f"{s['seconds']:.0f}", ends[s["budget_spent"]]] for name, s in data["stages"].items())
        yield from table("Stage | Seconds | Last run", stages)


def render(data: Result) -> str:
    report, failed = Report(data), list(failures(data["results"]))
    coverage = "Device | Family | Variants run | Trials run | Failed"
    lines = [
        *report.heading(),
        "## Beside PyTorch\n\nMedians in ms, in fp16, with the data on the device. The ratio is to the faster mode.\n",
        *table(
            "Case | Device | kiln | TFLOP/s | Eager | Compiled | Ratio | Goal | kiln's output | Tuned",
            report.beside_torch(),
        ),
        "## Beside ncnn\n\nMedians in ms, from host memory to host memory.\n",
        *table("Case | Device | kiln | ncnn | Ratio | Goal", report.beside_ncnn()),
        "## Failures\n",
        *(table("What | Why", (failure[:2] for failure in failed)) if failed else ["None in what has run.\n"]),
        "## Outputs\n\nAgainst kiln's CPU in fp32: PSNR, or the largest error as a share of the largest value.\n",
        *table("Case | Engine | Difference", report.outputs()),
        "## Kernels\n\nA trial is one variant on one row of the kernel tests.\n",
        *table(coverage, report.sweeps("kernels")),
        "## compute-sanitizer\n",
        *table(coverage, report.sweeps("sanitize")),
        "## Profiles\n\nLike steps are added up, and the costliest shown. report.json has every step.\n",
        *report.profiles(),
        *(f"## Log of {what}\n\n````\n{log}\n````\n" for what, _, log in failed[:LOGS] if log),
    ]
    return "\n".join(lines)
