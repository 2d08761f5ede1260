"""What bench/gpu measures, and where it keeps the files."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCALE = 4
UPSCALERS = ("compact", "rrdb")
NETWORKS = ("resnet50", "mobilenetv2", "vit", "minilm")


@dataclass(frozen=True)
class Case:
    model: str
    size: str  # WIDTHxHEIGHT for an upscaler, else the batch
    goal_ratio: float = 0  # over the fastest PyTorch mode
    goal_tflops: float = 0

    @property
    def name(self) -> str:
        return f"{self.model}-{self.size}"

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("input_ids", "attention_mask") if self.model == "minilm" else ("input",)

    def model_folder(self, work: Path) -> Path:
        """Holds model.onnx, and weights.npz with the same weights in the order of use."""
        return work / "models" / self.model

    def folder(self, work: Path) -> Path:
        """Holds an .npy file for each input, and the CPU's result as output_0.npy."""
        return work / "cases" / self.name


@dataclass(frozen=True)
class Job:
    """What a user really does: Compact on files or on a stream of frames, as one process."""

    kind: str  # photo, folder or video
    size: str  # WIDTHxHEIGHT
    count: int
    goal_ratio: float = 0  # over the faster peer

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.count}x{self.size}"

    @property
    def is_video(self) -> bool:
        return self.kind == "video"

    @property
    def dimensions(self) -> tuple[int, int]:
        width, height = map(int, self.size.split("x"))
        return width, height

    def first_picture(self, work: Path) -> Path:
        return work / "jobs" / self.name / "in/000.png"

    def input(self, work: Path) -> Path:
        folder = self.first_picture(work).parent
        return folder / "frames.rgb" if self.is_video else folder

    def output(self, work: Path) -> Path:
        return work / "jobs" / self.name / "out"

    def reference(self, work: Path) -> Path:
        """The CPU's result for the first picture."""
        return work / "jobs" / self.name / "reference.png"

    def piped(self, work: Path, command: list[str | Path]) -> list[str | Path]:
        """Feeds a command the frames. Of its output, which is 30 GB, the first frame is kept and the rest counted."""
        frame = 3 * SCALE**2 * self.dimensions[0] * self.dimensions[1]
        keep = f'dd of="$0/first.rgb" bs={frame} count=1 iflag=fullblock status=none; wc -c >"$0/rest"'
        script = f'set -o pipefail; exec 3>&1; "${{@:2}}" <"$1" | {{ {keep}; }}'
        return ["bash", "-c", script, self.output(work), self.input(work), *command]


# The most telling come first.
FULL = [
    Case("compact", "1920x1080", 2, 550),
    Case("rrdb", "1280x720", 2, 400),
    *(Case(model, "1", 2) for model in NETWORKS),
    *(Case(model, "32", 1) for model in NETWORKS),
    *(Case(model, size, 1.5) for size in ("203x201", "853x479") for model in UPSCALERS),
]
SMALL = [*(Case(model, "23x19") for model in UPSCALERS), *(Case(model, "1") for model in NETWORKS)]
FULL_JOBS = [Job("photo", "1280x720", 1), Job("folder", "640x480", 200, 2), Job("video", "1920x1080", 300)]
SMALL_JOBS = [Job("photo", "24x18", 1), Job("folder", "24x18", 4), Job("video", "24x18", 4)]
