"""Seeded random graphs against ONNX Runtime. KILN_TEST_SEEDS=FIRST:END tries others; a case is named by its seed."""

import os

import cases
import pytest
from recipes import random_graph
from sketch import TOLERANCE

SEEDS = os.environ.get("KILN_TEST_SEEDS")


@pytest.fixture(scope="session")
def graphs(tmp_path_factory, everything):
    root = tmp_path_factory.mktemp("graphs")
    for seed in range(*map(int, SEEDS.split(":"))) if SEEDS else range(1000 if everything else 200):
        sketch = random_graph(seed)
        cases.save(root / sketch.precision / f"{seed:06}", *sketch.finish())
    return root


@pytest.mark.parametrize("level", ["all", "no-fusion", "none"])
def test_random_graphs_match(kiln, graphs, device, sample, level):
    shard = "1/1" if SEEDS else sample
    for folder in graphs.iterdir():
        tolerance = TOLERANCE[folder.name]
        kiln("check", folder, "--device", device, "--optimize", level, "--max-error", tolerance, "--shard", shard)
