import cases
import numpy as np
import pytest

# Each case compiles its own kernels on a GPU, which takes minutes in all.
DEVICES = ["cpu", *(pytest.param(name, marks=pytest.mark.slow) for name in ("vulkan", "opencl", "cuda"))]


@pytest.fixture(params=DEVICES)
def run_check(request, kiln, need_device, tmp_path):
    device = need_device(request.param)

    def run(case, expected, *options, status=0):
        cases.save(tmp_path, case, expected)
        return kiln("check", tmp_path, "--device", device, *options, status=status)

    return run


@pytest.fixture
def check(run_check):
    """Compares kiln's outputs with a list of arrays, or with what an oracle makes of the case."""

    def compare(case, expected=cases.runtime, rtol=1e-4, atol=1e-6, precision="fp32"):
        arrays = expected(case) if callable(expected) else expected
        run_check(case, arrays, "--rtol", rtol, "--atol", atol, "--precision", precision)

    return compare


@pytest.fixture
def refused(run_check):
    def expect(case, message):
        result = run_check(case, [np.float32(0)] * len(case.model.graph.output), status=1)
        assert message in result.stdout + result.stderr

    return expect
