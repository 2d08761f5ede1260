"""CUDA arrays of another library, and recordings that are reused, on the stand-in driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")


def test_on_the_stand_in(program, tmp_path):
    """A process finds its driver only once, so the cases run in one of their own."""
    stand_in, folder = program.parent / "tests/cuda_stand_in", Path(__file__).parent
    if not (stand_in / "libcuda.so.1").exists():
        pytest.skip("the CUDA stand-in is not built")
    paths = os.pathsep.join(map(str, (Path(kiln.__file__).parents[1], folder.parent / "runtime")))
    settings = {"KILN_BACKEND_PATH": str(stand_in), "PYTHONPATH": paths, "KILN_CACHE": str(tmp_path / "cache")}
    subprocess.run([sys.executable, folder / "interop_cases.py"], env=os.environ | settings, check=True)
