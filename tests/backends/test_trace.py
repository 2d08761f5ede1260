"""One picture's read-back runs beside another's kernels, as KILN_TRACE shows."""

import json

import numpy as np
import pytest
from PIL import Image


@pytest.mark.parametrize("backend", ["vulkan", pytest.param("opencl", marks=pytest.mark.slow)])
def test_a_read_back_overlaps_the_next_kernels(kiln, need_device, tmp_path, backend):
    (tmp_path / "in").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (24, 24, 32, 3), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"in/{number}.png")
    # A real GPU is opened twice by itself; a software one only on request.
    devices = ["--device", f"{need_device(backend)},{backend}", "--tune", "off"]
    kiln("upscale", "-i", tmp_path / "in", "-o", tmp_path / "out", *devices, env={"KILN_TRACE": tmp_path / "trace"})
    spans = json.loads((tmp_path / "trace").read_text() + "]")
    reads, kernels = ([span for span in spans if span["name"] == name] for name in ("read back", "kernels"))
    assert any(r["tid"] != k["tid"] and k["ts"] < r["ts"] < k["ts"] + k["dur"] for r in reads for k in kernels)
