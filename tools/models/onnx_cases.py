"""Folders in the ONNX test-data layout, with ONNX Runtime's outputs as the reference."""

import argparse
import fcntl
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from numpy.typing import NDArray

if TYPE_CHECKING:
    import onnxruntime

Array = NDArray[Any]
MODEL = "model.onnx"
STAMP = "version.txt"
MIN_VARIATION = 0.01  # of the largest magnitude: ten times the tolerance of an fp32 check


class CaseError(Exception):
    """A case cannot be written, or would prove nothing."""


def open_session(model: Path) -> "onnxruntime.InferenceSession":
    import onnxruntime  # only here, so that models can be built where it is absent

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def require_variation(what: str, variation: Array, output: Array) -> None:
    """Any answer passes against a reference that is nearly constant or nearly zero."""
    largest, spread = float(np.abs(output).max()), float(variation.std())
    if not np.isfinite(largest) or spread < MIN_VARIATION * max(largest, 0.1):
        raise CaseError(f"{what} is nearly constant or not finite: spread {spread:.3g}, largest {largest:.3g}")


def write_data_set(
    folder: Path, index: int, session: "onnxruntime.InferenceSession", feeds: Mapping[str, Array]
) -> list[Array]:
    """Write test_data_set_INDEX and return its outputs."""
    inputs = {entry.name: feeds[entry.name] for entry in session.get_inputs()}
    names = [entry.name for entry in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, inputs), strict=True))
    for name, output in outputs.items():
        require_variation(f'output "{name}"', output, output)
    data_set = folder / f"test_data_set_{index}"
    data_set.mkdir()
    for role, tensors in (("input", inputs), ("output", outputs)):
        for position, (name, array) in enumerate(tensors.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(array, name), data_set / f"{role}_{position}.pb")
    return list(outputs.values())


def publish(target: Path, version: str, build: Callable[[str, Path], None]) -> str:
    """Build beside `target` and rename, so that no reader sees half a case."""
    stamp = target / STAMP
    if target.exists() and not stamp.exists():
        raise CaseError(f"{target} exists and was not made by this script")
    if (target / MODEL).exists() and stamp.read_text() == version:
        return "up to date"
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix=".building-", dir=target.parent) as scratch:
        staged = Path(scratch, "new")
        staged.mkdir()
        build(target.name, staged)
        (staged / STAMP).write_text(version)
        if target.exists():
            target.rename(Path(scratch, "old"))
        staged.rename(target)
    return f"built in {time.monotonic() - started:.1f} s"


def run_command(
    description: str | None, names: Sequence[str], sources: Sequence[str], build: Callable[[str, Path], None]
) -> int:
    """The command line `OUT_DIR [NAME ...]`. A case is rebuilt when one of `sources` has changed."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out_dir", metavar="OUT_DIR", type=Path)
    parser.add_argument("names", metavar="NAME", nargs="*", default=names, help=f"default: {' '.join(names)}")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in names]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(names)}")
    version = hashlib.sha256(b"".join(Path(source).read_bytes() for source in [__file__, *sources])).hexdigest()
    try:
        arguments.out_dir.mkdir(parents=True, exist_ok=True)
        # Parallel tests may ask for the same model. The lock lasts until the process ends.
        fcntl.flock(os.open(arguments.out_dir, os.O_RDONLY), fcntl.LOCK_EX)
    except OSError as error:
        parser.exit(1, f"{error}\n")
    status = 0
    for name in arguments.names:
        try:
            print(f"{name}: {publish(arguments.out_dir / name, version, build)}", flush=True)
        except (CaseError, OSError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
    return status


def random_pictures(rng: np.random.Generator, batch: int, height: int, width: int) -> Array:
    """Noise at every scale, in 0..1. White noise alone would pool to the same features in every picture."""
    total = np.zeros((batch, 3, height, width))
    cells = [2**level for level in range(max(height, width).bit_length() + 1)]
    for cell in cells:
        coarse = rng.standard_normal((batch, 3, height // cell + 1, width // cell + 1))
        total += coarse[:, :, np.arange(height) // cell][..., np.arange(width) // cell]
    return np.asarray(0.5 + 0.5 * np.tanh(0.6 * total / np.sqrt(len(cells))), np.float32)
