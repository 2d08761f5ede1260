"""The kernels and the OpenCL back end on Oclgrind, which reports stray accesses, races and misuse of the API."""

import os
import random
import subprocess
from pathlib import Path

import pytest

DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
pytestmark = [
    pytest.mark.skipif(not DRIVER.exists(), reason="for want of oclgrind"),
    pytest.mark.skipif("LSAN_OPTIONS" in os.environ, reason="it checks kernels, which sanitizers do not change"),
]

UNOPTIMISED = {"OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable -Dalways_inline=noinline"}
# Its check of uninitialised values takes only unoptimised code. It also loses track of a buffer that is written in
# parts or reuses another's place, so each kernel that has shared or scratch memory gets a process of its own.
# It reports any kernel that loads single bytes, even a plain map, so the rows here load none.
UNINITIALISED = {"OCLGRIND_UNINITIALIZED": "1", **UNOPTIMISED}
QUICK_TURNS = [("matmul/heads", "matmul_tiled 4 1"), ("normalize/far_from_zero", "normalize_team 8 1")]
SLOW_TURNS = [
    ("map/transposed_store", "map_transpose"),
    ("reduce/negative_max", "reduce_team 32"),
    ("reduce/negative_max", "reduce_team 8 1"),
    ("reduce/argmin_reversed", "reduce_team 8"),
    ("normalize/masked", "normalize_team 32"),
    ("scan/reversed", "scan_team 8"),
    ("scan/tall", "scan_team 8 1"),
    ("reduce/argmin_late_nan", "reduce_team 8 1"),
    ("scatter/bad_longs", "scatter_lists"),
    ("matmul/dots", "matmul_team 8 1"),
    ("call/int8", "matmul_packed_tiled 4 4 16"),
    ("attention/blank_rows", "attention_tiled 1 1"),
    ("sort/few_ties", "sort_team 8 1"),
    ("sort/nan_descending", "sort_merge 4"),
    ("conv/3x3_shuffle_planes", "conv_direct 4 1 1"),
    ("conv/3x3_split_in_two", "conv_tiled 4 2 8 128 1"),
    ("conv/3x3_transposed", "conv_winograd 4 2 4 64 2"),
    ("conv/3x3_transposed", "conv_winograd_fused 4 2 4"),
    ("conv/3x3_transposed", "conv_halo 4 1 4 128 8"),
    ("conv/depthwise_dilated", "conv_depthwise 4"),
    ("attention/zeroed_rows", "attention_tiled 1"),
]


@pytest.fixture
def simulate(need_device, tmp_path):
    need_device("opencl")
    log = tmp_path / "oclgrind.log"
    environment = {
        **os.environ,
        "KILN_CACHE": "none",
        "KILN_TEST_DEVICES": "opencl",
        "KILN_TEST_REQUIRE": "opencl",
        "OCL_ICD_VENDORS": str(DRIVER),
        "OCLGRIND_CHECK_API": "1",
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_UNIFORM_WRITES": "1",
        "OCLGRIND_LOG": str(log),
    }

    def run(*command, **settings):
        core = str(random.choice(list(os.sched_getaffinity(0))))  # its compiler crashes if two threads use it
        command = "taskset", "--cpu-list", core, *command
        done = subprocess.run(command, env=environment | settings, capture_output=True, text=True, check=False)
        assert log.read_text()[:4000] + done.stderr.partition("Oclgrind -")[2] == ""
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_kernels(simulate, program, everything):
    # It is so slow that even the full run leaves out the large rows.
    limits = {"KILN_TEST_SECONDS": "5e-5"} if everything else {"KILN_TEST_SECONDS": "2e-5", "KILN_TEST_SAMPLE": "1"}
    # Its optimiser makes some of LLVM's intrinsics that it cannot run, such as llvm.abs.
    assert "conv_image" in simulate(program.parent / "test_kernels_rows", **limits, **UNOPTIMISED)


@pytest.mark.parametrize(
    ("row", "kernel"), [*QUICK_TURNS, *(pytest.param(*t, marks=pytest.mark.slow) for t in SLOW_TURNS)]
)
def test_no_uninitialised_value_is_used(simulate, program, row, kernel):
    simulate(program.parent / "test_kernels_rows", row, kernel, KILN_TEST_SAMPLE="1", **UNINITIALISED)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"KILN_DEVICE_BINDING_BYTES": "8192"}], ids=["whole", "bands"])
def test_a_model(simulate, program, data, settings):
    simulate(program, "check", data("models/onnx/mnist_cntk"), "--device", "opencl", "--max-error", "1e-3", **settings)
