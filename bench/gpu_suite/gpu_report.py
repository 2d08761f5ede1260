"""Judges the measurements of bench/gpu, and writes them as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpu_cases import FULL, FULL_JOBS, SMALL, SMALL_JOBS, Case
from gpu_process import Result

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


def failed_families(selftest: Result) -> list[Result]:
    return [family for family in selftest.get("results", []) if family["status"] != "ok"]


def broken_families(results: Results, device: str) -> list[str]:
    entries = [entry for key, entry in results.get("kernels", {}).items() if key.split()[0] == device]
    names = {family["name"] for entry in entries for family in failed_families(entry)}
    return sorted(names - {"built-in model"})


def failures(results: Results) -> Iterator[tuple[str, str, str]]:
    """What failed, why, and its log."""
    for stage, entries in results.items():
        for key, entry in entries.items():
            if fault(key, entry):
                yield f"{stage}: {key}", fault(key, entry), entry.get("log", "")
            for family in failed_families(entry):
                where = ", ".join(filter(None, [family.get("kernel"), family.get("problem")]))
                yield f"{stage}: {key}: {family['name']}", f"{family['status']}: {where}", family.get("error") or ""


class Report:
    def __init__(self, data: Result) -> None:
        self.data = data
        self.results: Results = defaultdict(dict, data["results"])
        self.pairs = [(case, device) for device in data["devices"] for case in self.cases()]

    def cases(self) -> list[Case]:
        return SMALL if self.data.get("small") else FULL

    def good(self, stage: str, key: str) -> Result | None:
        entry = self.results[stage].get(key)
        return None if entry is None or "absent" in entry or fault(key, entry) else entry

    def cell(self, stage: str, key: str, field: str = "") -> str:
        """A time, or with no `field` an accuracy."""
        entry = self.results[stage].get(key)
        if entry is None or fault(key, entry):
            return "not run" if entry is None else f"**{fault(key, entry)}**"
        if "absent" in entry:
            return str(entry["absent"])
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

    def jobs(self) -> Iterator[list[str]]:
        for job in SMALL_JOBS if self.data.get("small") else FULL_JOBS:
            peers = [f"{job.name} eager", f"{job.name} ncnn"]
            for device in self.data["devices"]:
                key = f"{job.name} {device}"
                if key not in self.results["jobs"]:
                    continue
                kiln = self.good("jobs", key) or {}
                times = [entry["job_seconds"] for peer in peers if (entry := self.good("jobs", peer))]
                ratio = f"{min(times) / kiln['job_seconds']:.3g}x" if kiln and times else ""
                has_goal = job.goal_ratio and not self.data["devices"][device]["software"]
                yield [
                    job.name,
                    self.device(device),
                    self.cell("jobs", key, "job_seconds"),
                    f"{kiln['warm_seconds']:.4g}" if "warm_seconds" in kiln else "",
                    *(self.cell("jobs", peer, "job_seconds") for peer in peers),
                    ratio + (f" (goal: {job.goal_ratio:g}x)" if has_goal else ""),
                    self.cell("jobs", key),
                ]

    def families(self) -> Iterator[list[object]]:
        for key, entry in self.results["kernels"].items():
            device, _, which = key.partition(" ")
            for family in entry.get("results", []):
                speed = [f"{family['gflops'] / 1e3:.3g}", family["problem"]] if "gflops" in family else ["", ""]
                yield [
                    f"{self.device(device)} {which}".strip(),
                    family["name"],
                    family["status"],
                    family["checked"],
                    *speed,
                ]

    def sanitizers(self) -> Iterator[list[str]]:
        for key, entry in self.results["sanitize"].items():
            failed = ", ".join(family["name"] for family in failed_families(entry))
            yield [key, entry.get("absent") or fault(key, entry) or failed or "clean"]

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
        for device in devices:
            if broken := broken_families(self.results, device):
                yield f"- **Left out on {device}, as broken:** {', '.join(broken)}"
        if pending := data["pending"]:
            yield f"- **Unfinished:** {len(pending)} steps are left, from `{pending[0]}`. Run it again to go on."
        yield ""


def render(data: Result) -> str:
    report, failed = Report(data), list(failures(data["results"]))
    lines = [
        *report.heading(),
        "## Beside PyTorch\n\nMedians in ms, in fp16, with the data on the device. The ratio is to the faster mode.\n",
        *table(
            "Case | Device | kiln | TFLOP/s | Eager | Compiled | Ratio | Goal | kiln's output | Tuned",
            report.beside_torch(),
        ),
        "## Beside ncnn\n\nMedians in ms, from host memory to host memory.\n",
        *table("Case | Device | kiln | ncnn | Ratio | Goal", report.beside_ncnn()),
        "## Whole jobs\n\nSeconds for the whole process, with default options and an empty cache.\n",
        *table("Job | Device | kiln | kiln, warm cache | PyTorch | ncnn | Ratio | kiln's output", report.jobs()),
        "## Failures\n",
        *(table("What | Why", (failure[:2] for failure in failed)) if failed else ["None in what has run.\n"]),
        "## Outputs\n\nAgainst kiln's CPU in fp32: PSNR, or the largest error as a share of the largest value.\n",
        *table("Case | Engine | Difference", report.outputs()),
        "## Kernels\n\nFrom `kiln selftest`.\n",
        *table("Device | Family | Result | Checks | TFLOP/s | On", report.families()),
        "## compute-sanitizer\n",
        *table("What | Result", report.sanitizers()),
        "## Profiles\n\nLike steps are added up, and the costliest shown. report.json has every step.\n",
        *report.profiles(),
        *(f"## Log of {what}\n\n````\n{log}\n````\n" for what, _, log in failed[:LOGS] if log),
    ]
    return "\n".join(lines)
