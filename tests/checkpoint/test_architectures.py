"""Every architecture and variant gives spandrel's result."""

import json

import numpy as np
import pytest
from checkpoints import assert_matches, references
from configurations import CONFIGURATIONS

# A software GPU takes seconds to compile each network's kernels.
USUALLY_ON_GPUS = {"vulkan": ("dysample_x2", "swinir"), "opencl": (), "cuda": ()}


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_matches_spandrel(kiln, store, tmp_path, name):
    for index in range(len(CONFIGURATIONS[name][2])):
        assert_matches(kiln, references(store) / f"{name}.pth", index, tmp_path, "--device", "cpu")


@pytest.mark.parametrize(
    ("gpu", "name"),
    [
        pytest.param(gpu, name, marks=() if name in usual else pytest.mark.slow)
        for gpu, usual in USUALLY_ON_GPUS.items()
        for name in ("esrgan_basicsr_x2", "compact", "span", "dysample_x2", "swinir", "hat", "dat", "omnisr")
    ],
)
def test_on_a_gpu_with_no_host_step(kiln, need_device, store, tmp_path, gpu, name):
    checkpoint, device = references(store) / f"{name}.pth", ("--device", need_device(gpu))
    assert_matches(kiln, checkpoint, 0, tmp_path, *device)
    shape = "x".join(map(str, np.load(tmp_path / "x.npy").shape))
    said = kiln("bench", checkpoint, *device, "--shape", f"input={shape}", "--tune", "off", "--runs", 1, "--json")
    assert json.loads(said.stdout)["host_steps"] == 0


def test_info(kiln, store):
    info = json.loads(kiln("info", references(store) / "hat.pth", "--json").stdout)
    assert info["metadata"] == {"architecture": "HAT", "value_range": "0,1", "tile_alignment": "8"}
    assert info["inputs"][0]["shape"] == ["batch", 3, "height", "width"]
    assert info["outputs"][0]["shape"] == ["batch", 3, "2*height", "2*width"]
