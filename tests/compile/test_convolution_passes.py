"""On a GPU, convolutions of one input are stacked, and a first layer's channels are padded."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

# a, b and c are alike but for their widths. d has another activation, and e is flattened, which no slice could serve.
BRANCHES = """g(float[2,8,9,11] x) => (y, flat) {
    a0 = Conv<pads=[1,1,1,1]>(x, ka, ba)
    a = Relu(a0)
    d0 = Conv<pads=[1,1,1,1]>(x, kd, bd)
    d = Tanh(d0)
    b0 = Conv<pads=[1,1,1,1]>(x, kb, bb)
    b = Relu(b0)
    narrowed = Conv(b, kn)
    c0 = Conv<pads=[1,1,1,1]>(x, kc, bc)
    c = Relu(c0)
    e0 = Conv<pads=[1,1,1,1]>(x, ke, be)
    e = Relu(e0)
    last = Transpose<perm=[0,2,3,1]>(e)
    rows = Flatten(last)
    flat = Softmax(rows)
    pooled = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)
    mixed = Conv(c, km)
    y = Sum(pooled, narrowed, mixed, d)
}"""
WIDTHS = {"a": 8, "b": 16, "c": 24, "d": 8, "e": 8}
BRANCH_WEIGHTS = {
    **{f"k{name}": (width, 8, 3, 3) for name, width in WIDTHS.items()},
    **{f"b{name}": (width,) for name, width in WIDTHS.items()},
    "kn": (8, 16, 1, 1),
    "km": (8, 24, 1, 1),
}

# The first's input is normalised for it alone. The second's is the model's own, and is added to the result too.
FIRST_LAYERS = """g(float[2,3,13,10] x, float[1,9,7,5] pixels) => (y, z) {
    centred = Sub(x, mean)
    y = Conv<pads=[1,1,1,1], strides=[2,2]>(centred, k0)
    planes = Transpose<perm=[0,3,1,2]>(pixels)
    detail = Conv<pads=[1,1,1,1]>(planes, k1)
    z = Add(detail, planes)
}"""
FIRST_WEIGHTS = {"mean": (3, 1, 1), "k0": (10, 3, 3, 3), "k1": (5, 5, 3, 3)}


def save(graph, weights, folder):
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    for name, shape in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 8, name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("backend", ["vulkan", pytest.param("opencl", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
@pytest.mark.parametrize("case", [(BRANCHES, BRANCH_WEIGHTS), (FIRST_LAYERS, FIRST_WEIGHTS)], ids=["stack", "pad"])
def test_results_are_unchanged(kiln, need_device, tmp_path, backend, precision, tolerance, case):
    model = save(*case, tmp_path)
    reference, rng, inputs = onnxruntime.InferenceSession(model), np.random.default_rng(1), {}
    options = ["--device", need_device(backend), "--precision", precision, "--tune", "off", "-o", tmp_path / "out"]
    for port in reference.get_inputs():
        inputs[port.name] = rng.standard_normal(port.shape, np.float32)
        if case[0] is FIRST_LAYERS:  # a zero weight would make NaN of it
            inputs[port.name][0, 2, 4, 4] = np.inf
        np.save(tmp_path / f"{port.name}.npy", inputs[port.name])
        options += ["-i", tmp_path / f"{port.name}.npy"]
    kiln("run", model, *options)
    for index, wanted in enumerate(reference.run(None, inputs)):
        np.testing.assert_allclose(np.load(tmp_path / f"out/output_{index}.npy"), wanted, atol=tolerance)


@pytest.fixture
def shapes_on(program):
    """The output's shape, for each launch of a family."""
    lister = program.with_name("default_kernels")
    if not lister.exists():
        pytest.skip("default_kernels is built with the tests and the Vulkan back end")

    def find(card, model, family):
        listing = subprocess.run([lister, card, model, "fp16"], capture_output=True, text=True, check=True).stdout
        return [line.split("\t")[1] for line in listing.splitlines() if line.startswith(family)]

    return find


def test_only_like_branches_are_stacked(shapes_on, tmp_path):
    shapes = shapes_on("sm_89", save(BRANCHES, BRANCH_WEIGHTS, tmp_path), "conv")
    assert [int(shape.split("x")[-1]) for shape in shapes] == [48, 8, 8, 8, 8]


@pytest.mark.parametrize(("card", "channels"), [("sm_89", 8), ("rx6800", 4)])
def test_one_map_pads_to_what_the_kernels_load(shapes_on, tmp_path, card, channels):
    shapes = shapes_on(card, save(FIRST_LAYERS, FIRST_WEIGHTS, tmp_path), "map")
    assert shapes == [f"2x1x13x10x{channels}", "1x1x9x7x8"]
