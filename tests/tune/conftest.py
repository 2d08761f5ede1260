"""Devices for the tests of a first run: the CUDA stand-in, and the back end that breaks kernels on purpose."""

import pytest


@pytest.fixture
def stand_in(program):
    """The settings that make `cuda` the stand-in with this compute capability, and `faulty` a wrapper of it."""
    build = program.parent
    if not (build / "tests/cuda_stand_in/libcuda.so.1").exists():
        pytest.skip("for want of the CUDA stand-in")
    return lambda architecture: {
        "KILN_BACKEND_PATH": f"{build}/tests/cuda_stand_in:{build}/tests/faulty",
        "FAULTY_BACKEND": "kiln_cuda.so",
        "CUDA_STAND_IN_ARCHITECTURE": architecture,
    }


@pytest.fixture
def faulty_vulkan(program, need_device):
    """The settings that make `faulty` a wrapper of Vulkan."""
    need_device("vulkan")
    return {"KILN_BACKEND_PATH": program.parent / "tests/faulty", "FAULTY_BACKEND": "kiln_vulkan.so"}
