"""Modules as the program loads them: the example, built outside the tree, CUDA's stand-in, and the compilers."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "models" / "builtin-x4.onnx"


def succeed(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def example(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    succeed("cmake", "--install", program.parent, "--prefix", folder / "prefix")
    source = shutil.copytree(ROOT / "examples" / "backend", folder / "source")
    succeed("cmake", "-S", source, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}")
    succeed("cmake", "--build", folder / "build")
    return folder / "build"


@pytest.fixture
def case(tmp_path):
    """The built-in model in ONNX's test-data layout, with ONNX Runtime's result."""
    picture = np.random.default_rng(1).random((1, 3, 9, 11), dtype=np.float32)
    session = onnxruntime.InferenceSession(shutil.copy(MODEL, tmp_path / "model.onnx"))
    (result,) = session.run(None, {session.get_inputs()[0].name: picture})
    (tmp_path / "test_data_set_0").mkdir()
    for name, array in (("input_0", picture), ("output_0", result)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), tmp_path / "test_data_set_0" / f"{name}.pb")
    return tmp_path


def check_on(kiln, device, folder, case):
    settings = {"KILN_BACKEND_PATH": folder}
    listed = {entry["id"]: entry for entry in json.loads(kiln("devices", "--json", env=settings).stdout)}
    assert listed[f"{device}:0"]["software"]
    options = ("--device", device, "--tune", "off")
    assert "1 passed, 0 failed" in kiln("check", case, *options, env=settings).stdout
    settings["LD_DEBUG"] = "files"
    warm = kiln("bench", MODEL, "--shape", "1x3x9x11", "--runs", 1, "--json", *options, env=settings)
    assert f"kiln_{device}.so" in warm.stderr
    assert "libnvrtc" not in warm.stderr
    figures = json.loads(warm.stdout)
    assert (figures["host_steps"], figures["kernels_compiled"]) == (0, 0)
    assert figures["cache_hits"] > 0


def test_the_example_conforms_and_runs_a_model(kiln, program, example, case):
    only = {"KILN_TEST_DEVICES": "example", "KILN_TEST_REQUIRE": "example"}
    succeed(program.parent / "test_backends_conformance", KILN_BACKEND_PATH=str(example), **only)
    check_on(kiln, "example", example, case)


def test_the_cuda_stand_in_runs_a_model(kiln, program, case):
    folder = program.parent / "tests" / "cuda_stand_in"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("for want of the CUDA stand-in")
    check_on(kiln, "cuda", folder, case)


def test_a_warm_start_on_vulkan_loads_no_compiler(kiln, need_device, case):
    options = ("--device", need_device("vulkan"), "--tune", "off", "--cache", case / "cache")
    cold, warm = (kiln("check", case, *options, env={"LD_DEBUG": "files"}).stderr for _ in range(2))
    assert "kiln-glsl.so" in cold
    assert "kiln-glsl.so" not in warm
