"""What bench/gpu measures, and where it keeps the files."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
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


# The most telling come first, since a stage stops when its time is spent.
FULL = [
    Case("compact", "1920x1080", 2, 450),
    Case("rrdb", "1280x720", 2, 250),
    *(Case(model, "1", 2) for model in NETWORKS),
    *(Case(model, "32", 1) for model in NETWORKS),
    *(Case(model, size, 1.5) for size in ("203x201", "853x479") for model in UPSCALERS),
]
SMALL = [*(Case(model, "23x19") for model in UPSCALERS), *(Case(model, "1") for model in NETWORKS)]
