"""The random graphs, with NaN, infinities and outliers in a few elements of their inputs.

Runtimes differ in what they make of such values, as in a maximum or a cast. They agree on two things. A result that is
the same in ONNX Runtime whatever those elements hold does not depend on them, so it must not change. And a result that
does depend on them, and that ONNX Runtime makes NaN of, must not pass for a number.
"""

import os

import cases
import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from recipes import random_graph
from sketch import TOLERANCE

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")
SEEDS = os.environ.get("KILN_TEST_SEEDS")
HARD = [np.nan, np.inf, -np.inf, 1e10, -1e10]


def after_ordering(graph):
    """The values that follow from a maximum or the like, which may drop a NaN in ONNX Runtime, and never does here."""
    names = set()
    for node in graph.node:
        if any(word in node.op_type for word in ("Max", "Min", "TopK")) or names.intersection(node.input):
            names.update(node.output)
    return names


def spoil(case, value, seed):
    rng, spoiled = np.random.default_rng(seed), dict(case.inputs)
    weights = {node.input[1] for node in case.model.graph.node if "Conv" in node.op_type}  # these meet the padding
    for name, array in case.inputs.items():
        if array.dtype.kind == "f" and array.size and name not in weights and rng.random() < 0.7:
            spoiled[name] = array.copy()
            with np.errstate(over="ignore"):
                spoiled[name].flat[[rng.integers(array.size), rng.choice([0, -1])]] = value
    return spoiled


def faults(seed, device):
    sketch = random_graph(seed)
    case, _ = sketch.finish()
    try:
        runtime = cases.open_runtime(case)
    except Fail:  # in a few graphs, ONNX's shape inference contradicts ONNX Runtime's kernels
        return
    clean = runtime.run(None, case.inputs)
    feeds = [spoil(case, value, seed) for value in HARD]
    theirs = [runtime.run(None, feed) for feed in feeds]
    session = kiln.Session(case.model.SerializeToString(), device, cache="none", tune="off", threads=1)
    ours = [list(session.run(feed).values()) for feed in feeds]
    for index, expected in enumerate(clean):
        if expected.dtype.kind != "f":
            continue
        same = [run[index] == expected for run in theirs]
        unrelated = np.all(same, axis=0)
        allowed = TOLERANCE[sketch.precision] * np.abs(expected).max(initial=0)
        for value, run in zip(HARD, ours, strict=True):
            if not np.isfinite(value) and case.model.graph.output[index].name in after_ordering(case.model.graph):
                continue
            if not np.allclose(run[index][unrelated], expected[unrelated], rtol=0, atol=allowed):
                yield f"seed {seed}: {value} spreads in output {index}"
        large = [run[index] for run in theirs[-2:]]
        related = np.isfinite(large).all(axis=0) & ~np.all(same[-2:], axis=0)
        if np.isfinite(ours[0][index][related & np.isnan(theirs[0][index])]).any():
            yield f"seed {seed}: NaN is lost in output {index}"


def test_hard_data_stays_in_its_place(device, everything):
    count = 1000 if everything else 150
    seeds = range(*map(int, SEEDS.split(":"))) if SEEDS else range(count if device == "cpu" else count // 50)
    found = [fault for seed in seeds for fault in faults(seed, device)]
    assert not found, "\n".join(found)
