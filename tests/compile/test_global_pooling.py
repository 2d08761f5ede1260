"""On the CPU, global pooling sums lines first, and in fp16 a large picture waits for its result in 16 bits."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

EXCITE = """
    mean = GlobalAveragePool(t)
    gate = Sigmoid(mean)
    u = Mul(t, gate)
    y = Conv(u, last)"""
NETWORKS = {
    "excite": "t = Conv<pads=[1,1,1,1]>(x, first)" + EXCITE,
    "gated": "a = Conv<pads=[1,1,1,1]>(x, twice)\nb, c = Split<axis=1, num_outputs=2>(a)\nt = Mul(b, c)" + EXCITE,
    "instance_norm": """
        t = Conv<pads=[1,1,1,1]>(x, first)
        n = InstanceNormalization(t, scale, bias)
        u = Relu(n)
        y = Conv<pads=[1,1,1,1]>(u, wide)""",
}
CHANNELS = 37
WEIGHTS = {
    "first": (CHANNELS, 3, 3, 3),
    "twice": (2 * CHANNELS, 3, 3, 3),
    "last": (9, CHANNELS, 1, 1),
    "wide": (9, CHANNELS, 3, 3),
    "scale": (CHANNELS,),
    "bias": (CHANNELS,),
}
LARGE, SMALL = (1, 3, 331, 347), (3, 3, 29, 31)
TOLERANCES = {"fp32": 1e-4, "fp16": 5e-3}


def prepare(name, x, folder):
    """Saves the model and its input, and returns ONNX Runtime's result."""
    shape = ",".join(map(str, x.shape))
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g(float[{shape}] x) => (float[n,c,h,w] y) {{{NETWORKS[name]}}}'
    )
    rng = np.random.default_rng(0)
    for key, size in WEIGHTS.items():
        if key in NETWORKS[name]:
            model.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(size, np.float32) / 4, key))
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", x)
    return onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"x": x})[0]


def run(kiln, folder, *options):
    """The result, and the profile."""
    common = ["model.onnx", "-i", "x.npy", "--device=cpu", "--cache=none", "--tune=off", *options]
    kiln("run", *common, "-o", "out", cwd=folder)
    profile = kiln("bench", *common, "--runs=1", "--profile", cwd=folder).stdout
    return np.load(folder / "out/output_0.npy"), profile


@pytest.mark.parametrize(
    ("shape", "precision", "threads"), [(LARGE, "fp16", 1), (LARGE, "fp16", 3), (LARGE, "fp32", 2), (SMALL, "fp16", 2)]
)
@pytest.mark.parametrize("name", NETWORKS)
def test_results(kiln, tmp_path, name, shape, precision, threads):
    want = prepare(name, np.random.default_rng(1).standard_normal(shape, np.float32), tmp_path)
    got, profile = run(kiln, tmp_path, f"--precision={precision}", f"--threads={threads}")
    assert np.abs(got - want).max() <= TOLERANCES[precision] * np.abs(want).max()
    assert profile.count("narrow_half") == (shape == LARGE and precision == "fp16")


@pytest.mark.parametrize("value", [1e6, -1e20])
def test_an_outlier_spoils_no_neighbour(kiln, tmp_path, value):
    x = np.random.default_rng(1).standard_normal(LARGE, np.float32)
    x[0, 1, 100, 200] = value
    want = prepare("excite", x, tmp_path)
    got, profile = run(kiln, tmp_path, "--precision=fp16")
    assert "narrow_half" in profile
    assert (np.abs(got - want) <= 2e-2 * np.abs(want).max(1, keepdims=True)).all()
