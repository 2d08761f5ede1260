"""Builds one case's model, unless it is there, and its inputs:  gpu_models.py WORK MODEL SIZE"""

import sys
from pathlib import Path

import make_large
import numpy as np
from gpu_cases import UPSCALERS, Case
from onnx import numpy_helper
from onnx_cases import Array, random_pictures


def make_inputs(case: Case) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    if case.model in UPSCALERS:
        width, height = map(int, case.size.split("x"))
        return {"input": random_pictures(rng, 1, height, width)}
    return make_large.MODELS[case.model].inputs(rng, int(case.size))


def main() -> None:
    work, case = Path(sys.argv[1]), Case(sys.argv[2], sys.argv[3])
    folder = case.model_folder(work)
    if not (folder / "model.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        model = make_large.make_model(case.model)
        np.savez(folder / "weights.npz", *map(numpy_helper.to_array, model.graph.initializer))
        (folder / "partial").write_bytes(model.SerializeToString())
        (folder / "partial").rename(folder / "model.onnx")
    case.folder(work).mkdir(parents=True, exist_ok=True)
    for name, array in make_inputs(case).items():
        np.save(case.folder(work) / f"{name}.npy", np.ascontiguousarray(array))


if __name__ == "__main__":
    main()
