"""Programs that use the package: the examples, and one that was written for ONNX Runtime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def python(tmp_path):
    package = pytest.importorskip("kiln")
    settings = {"PYTHONPATH": str(Path(package.__file__).parents[1]), "KILN_CACHE": str(tmp_path / "cache")}

    def run(*arguments, **options):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, env=os.environ | settings, timeout=600, **options).decode()

    return run


def test_stream_voice(python, data):
    model, time = data("models/onnx/silero_vad/model.onnx"), np.arange(512 * 30) / 16000
    hum = sum(np.sin(2 * np.pi * k * (120 + 30 * time) * time) / (1 + abs(k - 5)) for k in range(1, 25))
    audio = (hum * np.sin(9 * time) ** 2 * 3000).astype("<i2")
    lines = python(ROOT / "examples/python/stream_voice.py", model, input=audio.tobytes()).splitlines()

    peer, state, expected = onnxruntime.InferenceSession(model), np.zeros((2, 1, 128), np.float32), []
    padded = np.pad(audio, (64, 0)).astype(np.float32)[None] / 32768
    for start in range(0, len(audio), 512):
        chance, state = peer.run(None, {"input": padded[:, start : start + 576], "state": state, "sr": np.array(16000)})
        expected.append(chance.item())
    assert np.ptp(expected) > 0.05
    np.testing.assert_allclose([float(line.split()[1]) for line in lines], expected, atol=1e-4)


@pytest.mark.slow
def test_embed_sentences(python, tmp_path, monkeypatch):
    pytest.importorskip("tokenizers")
    monkeypatch.setenv("KILN_MODELS", str(tmp_path / "models"))
    sentences = ["A cat sits on the mat.", "Stocks fell sharply on Monday morning.", "A kitten rests on a rug."]
    near, far = (
        line.split(" ", 1) for line in python(ROOT / "examples/python/embed_sentences.py", *sentences).splitlines()
    )
    assert near[1] == sentences[2] and float(near[0]) > 0.5 and float(far[0]) < 0.2


MAGIKA = """
import importlib, json, sys
runtime = sys.modules["onnxruntime"] = importlib.import_module(sys.argv[1])
from magika import Magika
magika = Magika()
assert type(magika._onnx_session) is runtime.InferenceSession
print(json.dumps([(result.output.label, result.score) for result in magika.identify_paths(sys.argv[2:])]))
"""


@pytest.mark.slow
def test_magika_gives_its_usual_results(python):
    pytest.importorskip("magika")
    files = [ROOT / name for name in ("samples/cat.png", "README.md", "tools/cli/main.c", "tools/build", __file__)]
    files += sorted(ROOT.glob("cmake/*")) + sorted(ROOT.glob("docs/*.md"))
    ours, theirs = (json.loads(python("-c", MAGIKA, runtime, *files)) for runtime in ("kiln", "onnxruntime"))
    assert [label for label, _ in ours[:5]] == ["png", "markdown", "c", "shell", "python"]
    # In float32 this model is noisy: the scores of ONNX Runtime itself are up to 2e-4 from those in float64.
    assert ours == [[label, pytest.approx(score, abs=5e-4)] for label, score in theirs]
