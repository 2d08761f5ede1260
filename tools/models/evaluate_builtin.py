"""Compare an x4 upscaler with Pillow's bicubic on pictures that it was not trained on.

Prints a Markdown table. Exits with status 1 if the model misses one of the limits below.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pictures
from onnx_cases import Array, open_session
from pictures import SCALE
from PIL import Image

SEED = 2  # training uses another
REDUCTIONS = {
    "Bicubic": ("bicubic", None),
    "Box": ("box", None),
    "Lanczos": ("lanczos", None),
    "JPEG 75": ("bicubic", 75),
    "JPEG 35": ("bicubic", 35),
}
MIN_MEAN_GAINS = {"Bicubic": 1.0, "JPEG 75": 0.5, "JPEG 35": 0.25}  # dB, over the photos; no other may be a loss
MAX_BORDER_SHIFT = 1.0  # levels of 255
MAX_FLAT_ERROR = 2


@dataclass(frozen=True)
class Score:
    bicubic: float
    gain: float
    border_gain: float
    border_shift: float  # positive when the border is too bright


def upscale(session: onnxruntime.InferenceSession, picture: Image.Image) -> Array:
    planes = np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255
    (output,) = session.run(None, {"input": planes})
    return np.asarray(np.rint(output[0].transpose(1, 2, 0).clip(0, 1) * 255))


def psnr(error: Array) -> float:
    return float(10 * np.log10(255**2 / np.mean(np.square(error))))


def score(session: onnxruntime.InferenceSession, group: list[Image.Image], reduction: str) -> Score:
    """The mean over a group, on all pixels and on the band that the outermost input pixels become."""
    rows = []
    for picture in group:
        picture = picture.crop((0, 0, picture.width // SCALE * SCALE, picture.height // SCALE * SCALE))
        small = pictures.reduce(picture, *REDUCTIONS[reduction])
        truth = np.asarray(picture, np.float32)
        ours = upscale(session, small) - truth
        bicubic = np.asarray(small.resize(picture.size, Image.Resampling.BICUBIC)) - truth
        border = np.ones(truth.shape, bool)
        border[SCALE:-SCALE, SCALE:-SCALE] = False
        border_gain = psnr(ours[border]) - psnr(bicubic[border])
        rows.append((psnr(bicubic), psnr(ours) - psnr(bicubic), border_gain, ours[border].mean()))
    return Score(*np.mean(rows, axis=0))


def flat_error(session: onnxruntime.InferenceSession) -> int:
    """The largest error on plain colours, where a frame or a grid would show most."""
    colours = np.stack(np.meshgrid(*[[0, 64, 128, 192, 255]] * 3), axis=-1).reshape(-1, 3)
    errors = [upscale(session, Image.new("RGB", (24, 24), tuple(colour))) - colour for colour in colours]
    return int(np.abs(errors).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    arguments = parser.parse_args()
    session = open_session(arguments.model)
    rng = np.random.default_rng(SEED)
    groups = {path.name: [Image.open(path).convert("RGB")] for path in arguments.photos}
    photo_names = list(groups)
    groups["20 of shapes"] = [pictures.shapes(rng, 256) for _ in range(20)]
    groups["20 of text"] = [pictures.text(rng, 256) for _ in range(20)]
    scores = {name: [score(session, group, reduction) for reduction in REDUCTIONS] for name, group in groups.items()}

    headings = ["Picture", "Bicubic's PSNR", *REDUCTIONS, "Border gain", "Border shift"]
    print("| " + " | ".join(headings) + " |\n|---" + "|--:" * (len(headings) - 1) + "|")
    for name, row in scores.items():
        figures = [entry.gain for entry in row] + [row[0].border_gain, row[0].border_shift]
        print(f"| {name} | {row[0].bicubic:.2f} | " + " | ".join(f"{figure:+.2f}" for figure in figures) + " |")
    means = {
        reduction: np.mean([scores[name][i].gain for name in photo_names]) for i, reduction in enumerate(REDUCTIONS)
    }
    flat = flat_error(session)
    print("| Mean of the photos | | " + " | ".join(f"{mean:+.2f}" for mean in means.values()) + " | | |")
    print(f"\nLargest error on plain colours: {flat} of 255.")

    faults = {
        **{f"gains under {least} dB at {name}": means[name] < least for name, least in MIN_MEAN_GAINS.items()},
        "loses to bicubic": any(entry.gain < 0 for row in scores.values() for entry in row),
        "has a dark or bright border": any(abs(row[0].border_shift) > MAX_BORDER_SHIFT for row in scores.values()),
        "does not keep plain colours plain": flat > MAX_FLAT_ERROR,
    }
    for fault, found in faults.items():
        if found:
            print(f"{arguments.model} {fault}", file=sys.stderr)
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
