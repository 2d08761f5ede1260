"""Checkpoints, and models in a row, through the Python package."""

import pickle

import numpy as np
import pytest
from checkpoints import compact, safetensors, zipped

kiln = pytest.importorskip("kiln")


def test_session_takes_a_path_or_bytes(tmp_path):
    (tmp_path / "m.pth").write_bytes(zipped(compact()))
    feed = {"input": np.random.default_rng(0).random((2, 3, 4, 5), np.float32)}
    first, second = (kiln.Session(model, "cpu").run(feed) for model in (tmp_path / "m.pth", safetensors(compact())))
    assert first["output"].shape == (2, 3, 8, 10)
    assert np.array_equal(first["output"], second["output"])


def test_upscaler_takes_models_in_a_row():
    models = [safetensors(compact(scale=scale, seed=scale)) for scale in (1, 3)]
    pixels = np.random.default_rng(0).integers(0, 65536, (6, 7, 3), np.uint16)
    planes = np.tile(pixels, (3, 3, 1)).transpose(2, 0, 1)[None].astype(np.float32) / 65535
    for model in models:
        planes = kiln.Session(model, "cpu").run({"input": planes})["output"]
    upscaler = pickle.loads(pickle.dumps(kiln.Upscaler(models, "cpu", wrap=True)))
    assert np.abs(upscaler(pixels) - planes[0, :, 18:36, 21:42].transpose(1, 2, 0) * 65535).max() < 0.6
