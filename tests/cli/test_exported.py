"""Well-known networks as PyTorch's two exporters write them, each at two shapes.

KILN_TORCH_PYTHON  a Python that has tools/models/requirements-torch.txt (this one)
KILN_TEST_EXPORTS  where the exports are kept between runs (test-models, beside the program)
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

EXPORT = Path(__file__).parents[2] / "tools/models/export_torch.py"
PYTHON = os.environ.get("KILN_TORCH_PYTHON") or sys.executable
ATTENTION_LAYERS = {
    "resnet50": 0, "span": 0, "swinir": 24, "minilm": 6, "vit": 12, "detr": 17, "whisper_encoder": 4, "gpt2": 12,
}  # fmt: skip

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("exporter", ["legacy", "dynamo"]),
    pytest.mark.parametrize("network", ATTENTION_LAYERS),
]


@pytest.fixture
def folder(program, network, exporter):
    store = Path(os.environ.get("KILN_TEST_EXPORTS") or program.parent / "test-models")
    case = store / f"{network}_{exporter}"
    if not case.exists():
        if subprocess.run([PYTHON, "-c", "import torch, transformers"], capture_output=True, check=False).returncode:
            pytest.skip(f"for want of PyTorch and transformers in {PYTHON}: set KILN_TORCH_PYTHON")
        subprocess.run([PYTHON, EXPORT, store, case.name], check=True)
    return case


def test_matches_without_host_steps(kiln, device, folder):
    result = kiln("check", folder, "--device", device, "--max-error", 1e-3, "--json")
    assert json.loads(result.stdout)["cases"][0]["host_steps"] == 0


def test_attention_is_fused(kiln, folder, network):
    shapes = []
    for i, port in enumerate(json.loads(kiln("info", folder / "model.onnx", "--json").stdout)["inputs"]):
        sizes = onnx.load_tensor(folder / f"test_data_set_0/input_{i}.pb").dims
        shapes += ["--shape", f"{port['name']}={'x'.join(map(str, sizes))}"]
    options = "--device", "cpu", "--tune", "off", "--runs", 1, "--profile", "--json"
    steps = json.loads(kiln("bench", folder / "model.onnx", *shapes, *options).stdout)["profile"]
    assert sum(step["kernel"].startswith("attention") for step in steps) == ATTENTION_LAYERS[network]
