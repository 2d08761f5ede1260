"""Sessions share a model's plans and packed weights."""

import subprocess
import sys
import time
from pathlib import Path

import length_graphs as graphs
import numpy as np
import onnx
import pytest

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")
SIZE = 2048

MEASURE = f"""
import re, sys, numpy, kiln
def private_bytes(): return 1024 * int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])
source = kiln.Model(sys.argv[1]) if sys.argv[2] == "model" else sys.argv[1]
sessions, results, used = [], [], []
for _ in range(2):
    sessions.append(kiln.Session(source, "cpu", threads=1, cache="none", tune="off"))
    results.append(sessions[-1].run({{"x": numpy.ones((8, {SIZE}), "f")}})["y"])
    used.append(private_bytes())
del sessions[0]
assert (sessions[0].run({{"x": numpy.ones((8, {SIZE}), "f")}})["y"] == results[0]).all()
print(used[1] - used[0], sessions[0].figures.memory_bytes)
"""


def save(path, value):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[n, {SIZE}] x) => (float[n, {SIZE}] y) {{ y = MatMul(x, w) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((SIZE, SIZE), value, "f"), "w"))
    onnx.save(model, path)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads Linux's count of memory")
@pytest.mark.parametrize("source", ["model", "path"])
def test_a_second_session_adds_little_memory(tmp_path, source):
    save(tmp_path / "m.onnx", 0.1)  # which 16 bits cannot hold
    time.sleep(4 if source == "path" else 0)  # a file that was written just now is not taken to be the same
    environment = {"PYTHONPATH": str(Path(kiln.__file__).parents[1])}
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path / "m.onnx", source], env=environment)
    added, counted = map(int, printed.split())
    assert added < 0.1 * 4 * SIZE * SIZE <= 0.1 * counted


def test_a_file_that_was_written_again_is_not_shared(tmp_path):
    sessions = []
    for value in (1, 2):
        save(tmp_path / "m.onnx", value)
        sessions.append(kiln.Session(tmp_path / "m.onnx", "cpu", threads=1, cache="none", tune="off"))
        assert (sessions[-1].run({"x": np.ones((8, SIZE), "f")})["y"] == value * SIZE).all()


def test_a_second_session_plans_nothing(device, tmp_path):
    source = graphs.build([graphs.dense, graphs.waves, graphs.causal_attention, graphs.scale_by_length, graphs.dense])
    model, peer = kiln.Model(source), graphs.reference(source)

    def check(session, length):
        feeds = graphs.sample(1, length)
        (got,) = session.run(feeds).values()
        np.testing.assert_allclose(got, peer.run(None, feeds)[0], rtol=1e-3, atol=1e-3, strict=True)

    first, second, other = (
        kiln.Session(model, device, threads=n, cache=tmp_path / "cache", tune="off") for n in (1, 1, 2)
    )
    for length in (20, 24):
        check(first, length)
    for length in (20, 31, 9):  # each keeps its own lengths
        check(second, length)
        check(first, length + 5)
    del first
    check(second, 40)
    assert second.figures.steps_planned == 0
    if device == "cpu":
        check(other, 31)
        assert other.figures.steps_planned > 0
