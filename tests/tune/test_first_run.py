"""A first picture, from an empty cache, runs on the fastest kernels, and only on ones that were found right."""

import json
import math
import os
import sqlite3
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools/models"))
import make_large  # noqa: E402
from onnx_cases import random_pictures  # noqa: E402

TENSOR_CORES = ("mma", "tma", "cooperative")


def short_compact(graph, picture):
    x = picture
    for _ in range(4):
        x = graph.prelu(graph.conv(x, 64))
    return graph.add(graph.pixel_shuffle(graph.conv(x, 48, spread=0.2), 4), graph.enlarge(picture, 4))


def short_rrdb(graph, picture):
    x = make_large.dense_block(graph, graph.conv(picture, 64, spread=0.7))
    return graph.conv(graph.leaky_relu(graph.conv(graph.enlarge(x, 2), 64)), 3, spread=0.2, mean=0.5)


NETWORKS = {"compact": short_compact, "rrdb": short_rrdb, "whole compact": make_large.compact}


class Job:
    def __init__(self, kiln, folder, network):
        self.kiln, self.folder, self.cache = kiln, folder, folder / "kiln.cache"
        rng = np.random.default_rng(1)
        onnx.save(make_large.calibrated(NETWORKS[network], *make_large.UPSCALER).model(rng), folder / "model.onnx")
        pixels = (random_pictures(rng, 1, 20, 24)[0].transpose(1, 2, 0) * 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / "crop.png")
        self.upscale("reference", "--device", "cpu", "--cache", "none")

    def upscale(self, name, *options, env=None):
        files = ["-m", self.folder / "model.onnx", "-i", self.folder / "crop.png", "-o", self.folder / f"{name}.png"]
        return self.kiln("upscale", *files, *options, "--json", env={"KILN_CACHE": self.cache, **(env or {})})

    def psnr(self, name):
        found, wanted = (np.asarray(Image.open(self.folder / f"{n}.png"), float) for n in (name, "reference"))
        assert wanted.std() > 10
        return 10 * math.log10(255**2 / max(np.square(found - wanted).mean(), 1e-9))

    def stored(self):
        return json.loads(self.kiln("cache", "list", self.cache, "--json").stdout)["devices"][0]

    def expect_tensor_cores(self, device, env):
        options = ["--device", device, "--precision", "fp16"]
        first = self.upscale("first", *options, env=env)
        assert "kernel" not in first.stderr
        assert json.loads(first.stdout)["kernels_checked"] > 0
        assert self.psnr("first") >= 50
        # The main layers are those with 64 input channels or more, and 32 outputs or more.
        layers = [(choice["problem"].split(", ")[-1].split("x"), choice) for choice in self.stored()["choices"]]
        main = [c for w, c in layers if c["problem"].startswith("conv") and int(w[0]) >= 32 and int(w[-1]) >= 64]
        assert len(main) >= 2
        assert [c for c in main if not any(word in c["kernel"] for word in TENSOR_CORES)] == []
        second = json.loads(self.upscale("second", *options, env=env).stdout)
        assert (second["kernels_compiled"], second["kernels_checked"], second["tuning_trials"]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("network", "architecture"),
    [
        ("compact", 90),
        ("rrdb", 86),
        pytest.param("whole compact", 86, marks=pytest.mark.slow),
        pytest.param("rrdb", 90, marks=pytest.mark.slow),
    ],
)
def test_the_first_picture_runs_on_tensor_cores(kiln, stand_in, tmp_path, network, architecture):
    Job(kiln, tmp_path, network).expect_tensor_cores("cuda", stand_in(architecture))


@pytest.mark.parametrize("network", ["compact", pytest.param("rrdb", marks=pytest.mark.slow)])
def test_the_first_picture_runs_on_cooperative_matrices(kiln, need_device, tmp_path, network):
    """.ci/cooperative runs this on lavapipe 26."""
    device = need_device("vulkan")
    if not os.environ.get("KILN_TEST_COOPERATIVE"):
        pytest.skip("KILN_TEST_COOPERATIVE=1 says that Vulkan has cooperative matrices")
    Job(kiln, tmp_path, network).expect_tensor_cores(device, {})


def bench(kiln, job, env, *options):
    arguments = ["--shape", "1x3x20x24", "--runs", 1, "--profile", "--json", "--cache", job.cache, *options]
    return json.loads(kiln("bench", job.folder / "model.onnx", *arguments, env=env).stdout)


def test_untuned_benchmarks_get_tensor_cores_too_unless_those_are_disabled(kiln, stand_in, tmp_path):
    job, options = Job(kiln, tmp_path, "compact"), ["--device", "cuda", "--precision", "fp16", "--tune", "off"]
    figures = bench(kiln, job, stand_in(86), *options)
    family = max(figures["profile"], key=lambda step: step["flops"])["kernel"].split()[0]
    assert any(word in family for word in TENSOR_CORES)
    assert figures["kernels_checked"] > 0
    without = bench(kiln, job, stand_in(86) | {"KILN_DISABLE_KERNELS": f"no_such, {family}"}, *options)
    assert family not in [step["kernel"].split()[0] for step in without["profile"]]
    again = bench(kiln, job, stand_in(86), *options)
    assert [step["kernel"] for step in again["profile"]] == [step["kernel"] for step in figures["profile"]]
    assert (again["kernels_compiled"], again["kernels_checked"]) == (0, 0)


def test_a_wrong_kernel_is_caught_on_the_first_run(kiln, stand_in, tmp_path):
    job, options = Job(kiln, tmp_path, "compact"), ["--device", "faulty", "--precision", "fp16"]
    env = stand_in(86) | {"FAULT_faulty": "wrong", "FAULTY_SOURCE": "mma.sync", "FAULTY_ONCE": tmp_path / "broken"}
    assert job.upscale("first", *options, env=env).stderr.count("gives wrong output") == 1
    assert job.psnr("first") >= 50
    assert [fault["fault"] for fault in job.stored()["faults"]] == ["wrong"]
    second = job.upscale("second", *options, env=env)
    assert "kernel" not in second.stderr
    assert json.loads(second.stdout)["kernels_checked"] == 0
    assert job.psnr("second") >= 50


def test_a_cache_of_the_first_release_opens_whole(kiln, faulty_vulkan, tmp_path):
    job = Job(kiln, tmp_path, "compact")
    with sqlite3.connect(job.cache) as database:
        database.executescript((ROOT / "tests/cache/tuned-by-0.1.0.sql").read_text())
    database.close()
    before = job.stored()["choices"]
    timed = {choice["kernel"] for choice in before if choice["gain"] and "64x1x3x3x64" in choice["problem"]}
    assert timed
    figures = bench(kiln, job, faulty_vulkan, "--device", "faulty")
    # Only the first layer is a new problem, since its channels are padded.
    added = {choice["problem"] for choice in job.stored()["choices"] if choice not in before}
    assert added == {"map float32 1x1x20x24x4", "conv float32 1x1x20x24x4, 64x1x3x3x4"}
    assert timed <= {step["kernel"] for step in figures["profile"]}
    assert all(choice in job.stored()["choices"] for choice in before if choice["gain"])
    kiln("cache", "verify", job.cache)
