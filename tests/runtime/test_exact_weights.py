"""f32 weights that came from 16 bits take half the memory, and lose nothing."""

import numpy as np
import onnx
import pytest

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")
DEPTH, COLUMNS = 401, 275


def weights_from(source):
    """Of every size that f16 has, subnormal numbers and zeros among them."""
    random = np.random.default_rng(0)
    exact = random.standard_normal((DEPTH, COLUMNS), "f") * 2.0 ** random.integers(-27, 13, (DEPTH, COLUMNS))
    halves = exact.astype(np.float16).astype("f")
    if source == "bf16":
        return (exact.astype("f").view(np.uint32) & 0xFFFF0000).view("f")
    halves[-1, -1] = {"f16": 65504, "too_large": 65536, "too_small": 2.0**-25, "too_fine": 1 + 2.0**-11}[source]
    return halves


@pytest.mark.parametrize("isa", ["", "avx2", "baseline"])
@pytest.mark.parametrize("source", ["f16", "bf16", "too_large", "too_small", "too_fine"])
def test_every_weight_is_kept(source, isa, monkeypatch):
    monkeypatch.setenv("KILN_CPU_ISA", isa)
    weights, bias = weights_from(source), np.arange(COLUMNS, dtype="f") % 2
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[n, {DEPTH}] x, float[{COLUMNS}] bias) => (float[n, {COLUMNS}] y)
        {{ product = MatMul(x, w) y = Add(product, bias) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    try:
        session = kiln.Session(model.SerializeToString(), "cpu", threads=2, cache="none", tune="off")
    except kiln.InvalidArgumentError:
        pytest.skip(f"this kind of processor has no {isa}")
    for rows in (1, 3, 5, DEPTH):
        picks = np.eye(DEPTH, dtype="f")[-rows:]
        np.testing.assert_array_equal(session.run({"x": picks, "bias": bias})["y"], weights[-rows:] + bias)
        if rows == 1:
            assert (session.figures.memory_bytes < 0.6 * weights.nbytes) == (source in ("f16", "bf16"))
    x = np.random.default_rng(1).standard_normal((2, DEPTH), "f")
    want = x.astype(float) @ weights + bias
    np.testing.assert_allclose(session.run({"x": x, "bias": bias})["y"], want, atol=1e-5 * np.abs(want).max())
