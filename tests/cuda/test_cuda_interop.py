"""CUDA arrays of another library, and recordings that are reused, on the stand-in driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")


def test_on_the_stand_in(tmp_path):
    """A process finds its driver only once, so the cases run in one of their own."""
    build, folder = Path(kiln.__file__).parents[2], Path(__file__).parent
    stand_in = build / "tests/cuda_stand_in"  # not that of $KILN_PROGRAM, which may need a sanitizer's library
    if not (stand_in / "libcuda.so.1").exists():
        pytest.skip("the CUDA stand-in is not built")
    paths = os.pathsep.join(map(str, (build / "python", folder.parent / "runtime")))
    settings = {"KILN_BACKEND_PATH": str(stand_in), "PYTHONPATH": paths, "KILN_CACHE": str(tmp_path / "cache")}
    subprocess.run([sys.executable, folder / "interop_cases.py"], env=os.environ | settings, check=True)
