"""Two openings of a device compile and run the same kernels at once. A driver may share their code between the two."""

import numpy as np
import pytest
from PIL import Image

ATTEMPTS = 40  # it is a race, which PoCL 3.1 loses in about one process in ten unless the openings take turns


@pytest.mark.slow
def test_both_compile_at_once(kiln, need_device, tmp_path):
    (tmp_path / "in").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 64, 96, 3), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"in/{number}.png")

    def upscale(output, devices):
        options = "--device", devices, "--tune", "off", "--cache", "none"
        kiln("upscale", "-i", "in", "-o", output, *options, cwd=tmp_path)
        return np.stack([np.asarray(Image.open(path)) for path in sorted((tmp_path / output).glob("*.png"))])

    alone = upscale("alone", need_device("opencl"))
    for attempt in range(ATTEMPTS):
        np.testing.assert_array_equal(upscale(f"both_{attempt}", "opencl,opencl"), alone)
