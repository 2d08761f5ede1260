import os
import subprocess

import cases
import numpy as np
import pytest


@pytest.fixture
def run_check(tmp_path):
    def run(case, expected, *options):
        cases.save(tmp_path, case, expected)
        command = [
            os.environ.get("KILN", "build/kiln"),
            "check",
            tmp_path,
            "--device",
            os.environ.get("DEV", "cpu"),
            "--cache",
            "none",
            *options,
        ]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    return run


@pytest.fixture
def check(run_check):
    """Compares kiln's outputs with a list of arrays, or with what an oracle makes of the case."""

    def compare(case, expected=cases.runtime, rtol=1e-4, atol=1e-6, precision="fp32"):
        arrays = expected(case) if callable(expected) else expected
        result = run_check(case, arrays, "--rtol", str(rtol), "--atol", str(atol), "--precision", precision)
        assert result.returncode == 0, result.stdout + result.stderr

    return compare


@pytest.fixture
def refused(run_check):
    def expect(case, message):
        result = run_check(case, [np.float32(0)] * len(case.model.graph.output))
        assert result.returncode == 1, result.stdout + result.stderr
        assert message in result.stdout + result.stderr

    return expect
