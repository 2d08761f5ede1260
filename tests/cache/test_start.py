"""Starts of the `kiln` program after things have happened to its cache, and the commands that look after one."""

import json
import random
import resource
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

SIDE = 40


@dataclass
class Case:
    model: Path
    input: Path
    expected: np.ndarray


def make_case(folder, channels=24, seed=0):
    """One 3x3 convolution. Every such model has the same names."""
    folder.mkdir(exist_ok=True)
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((1, channels, SIDE, SIDE), np.float32)
    w = generator.standard_normal((64, channels, 3, 3), np.float32) / 16
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["y"], name="conv")],
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, channels, "height", "width"])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 64, None, None])],
        [numpy_helper.from_array(w, "w")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx")
    np.save(folder / "x.npy", x)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    return Case(folder / "model.onnx", folder / "x.npy", np.einsum("nchwij,mcij->nmhw", windows, w, optimize=True))


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return make_case(tmp_path_factory.mktemp("case"))


@pytest.fixture(params=["vulkan", pytest.param("opencl", marks=pytest.mark.slow), "cuda"])
def gpu(request, need_device):
    return need_device(request.param)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "kiln.cache"


def run_arguments(case, device, cache, output):
    return ["run", case.model, "-i", case.input, "-o", output, "--device", device, "--cache", cache]


def expect_right(case, output):
    result = np.load(output / "output_0.npy")
    np.testing.assert_allclose(result, case.expected, atol=1e-3)
    return result


def expect_right_then_warm(kiln, case, device, cache):
    output = cache.parent / "output"
    assert kiln(*run_arguments(case, device, cache, output)).stderr == ""
    first = expect_right(case, output)
    assert "cache miss" not in kiln(*run_arguments(case, device, cache, output), "-vv").stderr
    assert expect_right(case, output).tobytes() == first.tobytes()


def bench(kiln, case, device, cache, *more):
    result = kiln(
        "bench", case.model, "-i", case.input, "--device", device, "--cache", cache, "--runs", 1, "--json", *more
    )
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", ["cpu", "vulkan", pytest.param("opencl", marks=pytest.mark.slow), "cuda"])
def test_a_second_process_compiles_and_times_nothing(kiln, need_device, case, cache, name):
    first = bench(kiln, case, need_device(name), cache, "--tune", "full" if name == "cpu" else "fast")
    assert first["tuning_trials"] + first["kernels_compiled"] > 0
    second = bench(kiln, case, name, cache)
    assert (second["kernels_compiled"], second["tuning_trials"], second["cache_misses"]) == (0, 0, 0)
    assert second["cache_hits"] > 0
    expect_right_then_warm(kiln, case, name, cache)


def test_a_warm_start_loads_no_compiler(kiln, need_device, case, cache, tmp_path):
    arguments = run_arguments(case, need_device("vulkan"), cache, tmp_path)
    assert "kiln-glsl" in kiln(*arguments, env={"LD_DEBUG": "files"}).stderr
    assert "kiln-glsl" not in kiln(*arguments, env={"LD_DEBUG": "files"}).stderr


def test_damage_heals(kiln, case, gpu, cache):
    expect_right_then_warm(kiln, case, gpu, cache)
    whole = cache.read_bytes()
    cache.write_bytes(whole[: len(whole) * 2 // 3])
    expect_right_then_warm(kiln, case, gpu, cache)
    flipped = bytearray(whole)
    generator = random.Random(1)
    for _ in range(20):
        flipped[generator.randrange(len(flipped))] ^= 1 << generator.randrange(8)
    cache.write_bytes(flipped)
    assert "damaged" in kiln("cache", "verify", cache, status=1).stderr
    expect_right_then_warm(kiln, case, gpu, cache)


def test_kills_at_random_moments(kiln, program, everything, case, gpu, cache):
    generator = random.Random(2)
    for _ in range(30 if everything else 4):
        command = [program, "tune", case.model, "-i", case.input, "--device", gpu, "--cache", cache]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            time.sleep(generator.uniform(0, 0.8))
            process.send_signal(signal.SIGKILL)
    expect_right_then_warm(kiln, case, gpu, cache)
    kiln("cache", "verify", cache)


def test_sixteen_processes_at_once(kiln, program, case, gpu, cache, tmp_path):
    outputs = [tmp_path / str(i) for i in range(16)]
    processes = [
        subprocess.Popen([program, *run_arguments(case, gpu, cache, output)], stdout=subprocess.DEVNULL)
        for output in outputs
    ]
    assert [process.wait(600) for process in processes] == [0] * 16
    for output in outputs:
        expect_right(case, output)
    assert "cache miss" not in kiln(*run_arguments(case, gpu, cache, tmp_path), "-vv").stderr
    kiln("cache", "verify", cache)


def test_models_with_the_same_names_share_a_cache(kiln, case, gpu, cache, tmp_path):
    for each in case, make_case(tmp_path / "weights", seed=1), make_case(tmp_path / "shapes", channels=5), case:
        kiln(*run_arguments(each, gpu, cache, tmp_path))
        expect_right(each, tmp_path)


def test_a_file_that_is_no_cache_is_kept(kiln, case, cache):
    cache.write_text("my notes\n")
    result = kiln("bench", case.model, "-i", case.input, "--device", "cpu", "--cache", cache, "--runs", 1)
    assert result.stderr.count("warning") == 1
    assert "not a kiln cache" in result.stderr
    for command in ["tune", case.model], ["cache", "clear"], ["cache", "prune"], ["cache", "list"]:
        assert "not a kiln cache" in kiln(*command, "--cache", cache, status=1).stderr
    assert cache.read_text() == "my notes\n"


def test_tune_fails_on_a_full_disk(kiln, need_device, case, cache):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (18000, 18000))

    gpu = need_device("vulkan")
    arguments = ["tune", case.model, "-i", case.input, "--device", gpu, "--tune", "off", "--cache", cache]
    result = kiln(*arguments, status=1, preexec_fn=limit_files, env={"MESA_SHADER_CACHE_DISABLE": "true"})
    assert result.stderr.count("warning") == 1
    assert "did not all reach" in result.stderr


def test_tune_merge_list_prune_and_clear(kiln, case, cache, tmp_path):
    parts = [tmp_path / "one", tmp_path / "two"]
    for threads, part in enumerate(parts, 1):
        shapes = ["--shape", "x=1x24x20x20", "--shape", f"x=1x24x{SIDE}x{SIDE}"]
        result = kiln("tune", case.model, *shapes, "--device", "cpu", "--threads", threads, "--cache", part)
        assert result.stdout.count("trials") == 2
        assert "tuning kernels: 100%" in result.stderr
    kiln("cache", "merge", *parts, "--cache", cache)
    assert bench(kiln, case, "cpu", cache, "--threads", 2, "--tune", "full")["tuning_trials"] == 0

    devices = json.loads(kiln("cache", "list", cache, "--json").stdout)["devices"]
    assert len(devices) == 2
    for device in devices:
        gains = [choice["gain"] for choice in device["choices"] if choice["problem"].startswith("conv")]
        assert len(gains) == 2
        assert min(gains) >= 1
    assert "x  conv_" in kiln("cache", "list", env={"KILN_CACHE": cache}).stdout

    def items(*arguments):
        return json.loads(kiln("cache", *arguments, cache, "--json").stdout)["items"]

    assert items("prune") == items("verify") >= 4
    assert items("clear") == 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["cache"], 2, "usage"),
        (["cache", "tidy"], 2, "tidy"),
        (["cache", "merge"], 2, "files"),
        (["cache", "list", "a", "b"], 2, "one file"),
        (["cache", "verify", "absent.cache"], 1, "absent.cache"),
        (["cache", "merge", "absent.cache"], 1, "absent.cache"),
        (["tune", "model.onnx", "--cache", "none"], 1, "none"),
    ],
)
def test_mistakes_are_named(kiln, arguments, status, words):
    assert words in kiln(*arguments, status=status).stderr
