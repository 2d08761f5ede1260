"""The wheel, and an installation from git, each in a clean environment outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]

UPSCALE = """
import sys, kiln, numpy
assert kiln.__file__.startswith(sys.prefix)
numpy.save("out.npy", kiln.Upscaler(device=sys.argv[1], precision="fp32")(numpy.load("in.npy")))
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_upscales_once_installed(source, tmp_path, kiln, need_device):
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "KILN_BACKEND_PATH")}

    def run(*command, **settings):
        return subprocess.check_output(command, cwd=tmp_path, env=clean | {"KILN_CACHE": "none"} | settings, text=True)

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pytest.importorskip("auditwheel")
        run(ROOT / "tools/wheel", "dist", PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        (requirement,) = tmp_path.glob("dist/kiln-*-abi3-manylinux*.whl")
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--quiet", requirement)
    if source == "wheel":
        (core,) = tmp_path.glob("env/lib/*/site-packages/kiln/_core*.so")
        carried = [line for line in run("ldd", core).splitlines() if any(n in line for n in ("png", "sqlite", "kiln"))]
        assert carried and all(str(tmp_path) in line for line in carried)
        assert "libtiff" in (core.parent / "share/doc/kiln/licences/CARRIED.txt").read_text()
        assert not list(tmp_path.glob("env/**/*jbig*"))
    (library,) = tmp_path.glob("env/lib/*/site-packages/kiln/lib/kiln/onnxruntime/libonnxruntime.so")
    run("env/bin/python", "-c", f"import ctypes; ctypes.CDLL({str(library)!r}).OrtGetApiBase")

    picture = Image.open(ROOT / "samples/cat.png").resize((40, 30))
    picture.save(tmp_path / "in.png")
    np.save(tmp_path / "in.npy", picture)
    kiln("upscale", "-i", tmp_path / "in.png", "-o", tmp_path / "expected.png", "--device", "cpu")
    expected = np.asarray(Image.open(tmp_path / "expected.png"))
    for device in map(need_device, ("cpu", "vulkan")):
        run("env/bin/kiln", "upscale", "-i", "in.png", "-o", "out.png", "--device", device, "--precision", "fp32")
        run("env/bin/python", "-c", UPSCALE, device)
        np.testing.assert_allclose(Image.open(tmp_path / "out.png"), expected, atol=1)
        np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1)
