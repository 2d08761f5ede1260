"""Runs a model in kiln, and compares that with MNN's own result."""

import json

import mnn_peer
import numpy as np


def picture(*shape):
    return np.random.default_rng(shape).uniform(0, 1, shape).astype(np.float32)


def run_kiln(kiln, model, feeds, folder, device="cpu", status=0):
    """The outputs in order, or the message of a failure."""
    files = []
    for i, (name, array) in enumerate(feeds.items()):
        np.save(folder / f"in{i}.npy", array)
        files += ["-i", f"{name}={folder}/in{i}.npy" if name else folder / f"in{i}.npy"]
    out = folder / f"out{model.suffix}"
    result = kiln("run", model, *files, "-o", out, "--tune", "off", "--device", device, status=status)
    if result.returncode:
        return result.stderr
    return [np.load(out / f"output_{i}.npy") for i in range(len(list(out.iterdir())))]


def agrees(got, wanted, tolerance):
    if got.shape != wanted.shape:
        return False
    wanted = wanted.astype(np.float64)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(got, wanted, rtol=0, atol=tolerance * largest + 1e-6, equal_nan=True)


def compare(kiln, model, feeds, folder, tolerance=1e-3):
    names = [port["name"] for port in json.loads(kiln("info", model, "--json").stdout)["outputs"]]
    wanted = mnn_peer.run(model, feeds)
    assert sorted(names) == sorted(wanted)
    for name, got in zip(names, run_kiln(kiln, model, feeds, folder), strict=True):
        assert agrees(got, wanted[name], tolerance), f"{name}: {np.abs(got - wanted[name]).max()}"
