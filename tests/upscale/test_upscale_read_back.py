"""The encoder reads a GPU's results where they are mapped, and each picture still gets its own pixels."""

import numpy as np
import pytest
from PIL import Image


@pytest.mark.parametrize("limits", ["", "minimum"], ids=["unified", "staged"])
def test_lent_results_are_not_overwritten(kiln, need_device, tmp_path, limits):
    # With tiles of 64: whole pictures, tiles that are their own bands, and tiles that are pasted into bands.
    rng = np.random.default_rng(0)
    (tmp_path / "in").mkdir()
    for number, size in enumerate([(20, 12)] * 4 + [(300, 12)] * 2 + [(12, 200)]):
        Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(tmp_path / f"in/{number}.png")
    for device in ("cpu", need_device("vulkan")):
        options = "--device", device, "--precision", "fp32", "--tune", "off", "--tile", "64"
        kiln("upscale", "-i", tmp_path / "in", "-o", tmp_path / device, *options, env={"KILN_DEVICE_LIMITS": limits})
    for picture in (tmp_path / "in").iterdir():
        made, wanted = (np.asarray(Image.open(tmp_path / device / picture.name), int) for device in ("vulkan", "cpu"))
        assert np.abs(made - wanted).max() <= 1
