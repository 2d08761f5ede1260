"""In 16 bits, the CPU keeps fp16's tolerance on data that one scale for a row cannot hold."""

import numpy as np
import pytest
from cases import Fixed, floats, network
from onnx import helper
from test_outliers import convolve

kiln = pytest.importorskip("kiln")

TOLERANCE = 2e-2


def run(nodes, tensors):
    case = network(nodes, tensors, ["y"])
    model = case.model.SerializeToString()
    exact, half = (
        kiln.Session(model, device="cpu", precision=precision, tune="off", cache="none").run(case.inputs)["y"]
        for precision in ("fp32", "fp16")
    )
    return exact, half


@pytest.fixture(scope="module", autouse=True)
def needs_16_bits():
    exact, half = run(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": floats(64, 256), "w": Fixed(floats(256, 256))}
    )
    if np.array_equal(exact, half):
        pytest.skip("this processor has no 16-bit arithmetic")


def expect_close_along(axis, got, want):
    """Each pixel or row is held to its own magnitude, so that an outlier elsewhere excuses nothing."""
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    got, want = np.where(finite, got, 0), np.where(finite, want, 0)
    assert (np.abs(got - want) <= TOLERANCE * np.abs(want).max(axis, keepdims=True)).all()


CONVOLUTIONS = {  # the input's shape, the weights' shape, and attributes
    "winograd": ((1, 64, 61, 53), (64, 64, 3, 3), {"pads": [1, 1, 1, 1]}),
    "winograd_many_tiles": ((1, 72, 131, 113), (80, 72, 3, 3), {"pads": [1, 1, 1, 1]}),
    "pointwise": ((2, 96, 19, 23), (136, 96, 1, 1), {}),
    "im2col": ((1, 40, 23, 19), (72, 40, 2, 2), {}),
}


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e10, 1e30, 30000, 1000])
@pytest.mark.parametrize("layer", CONVOLUTIONS)
def test_outliers_stay_in_their_windows(layer, value):
    shape, weights_shape, attributes = CONVOLUTIONS[layer]
    x, w = floats(*shape), floats(*weights_shape) / 16
    rng = np.random.default_rng(1)
    for _ in range(9):
        x[tuple(rng.integers(shape))] = value
    exact, half = run([helper.make_node("Conv", ["x", "w"], ["y"], **attributes)], {"x": x, "w": Fixed(w)})
    assert not np.array_equal(exact, half, equal_nan=True)
    with np.errstate(invalid="ignore"):
        expect_close_along(1, half, convolve(x, w, **attributes))


@pytest.mark.parametrize("decades", [1, 2, 3, 4, 6, 12])
@pytest.mark.parametrize("layer", CONVOLUTIONS)
def test_channels_of_unlike_sizes(layer, decades):
    shape, weights_shape, attributes = CONVOLUTIONS[layer]
    sizes = np.logspace(-decades / 2, decades / 2, shape[1], dtype=np.float32)[:, None, None]
    x, w = floats(*shape) * sizes, floats(*weights_shape) / sizes
    _, half = run([helper.make_node("Conv", ["x", "w"], ["y"], **attributes)], {"x": x, "w": Fixed(w)})
    expect_close_along(None, half, convolve(x, w, **attributes))


@pytest.mark.parametrize("depth", [70, 2000])
def test_rows_of_a_matmul_are_independent(depth):
    x, w = floats(3, 45, depth), floats(3, depth, 150)
    w[:, 5] = 0
    x[0, 0], x[0, 1], x[0, 2] = 0, x[0, 1] * 1e-9, x[0, 2] * 1e12
    x[1, 7, 3], x[1, 8, -1], x[2, 44, 5], x[2, 20, 9] = np.nan, -np.inf, 1e10, 1e30
    _, half = run([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": x, "w": Fixed(w)})
    with np.errstate(invalid="ignore"):
        expect_close_along(-1, half, x.astype(np.float64) @ w)


@pytest.mark.parametrize("value", [0, np.nan, 1e10, 300])
@pytest.mark.parametrize("spoiled", ["k", "v"])
def test_a_key_reaches_only_the_queries_that_see_it(spoiled, value):
    tensors = {"q": floats(1, 3, 101, 40), "k": floats(1, 3, 101, 40), "v": floats(1, 3, 101, 24)}
    tensors[spoiled][0, 1, 37, 2] = value
    tensors["mask"] = Fixed(np.tri(101, dtype=bool) & ~np.tri(101, k=-45, dtype=bool))
    tensors |= {"lowest": Fixed(np.float32([-np.inf])), "scale": Fixed(np.float32([40**-0.5]))}
    nodes = [
        helper.make_node("Transpose", ["k"], ["kt"], perm=[0, 1, 3, 2]),
        helper.make_node("MatMul", ["q", "kt"], ["products"]),
        helper.make_node("Mul", ["products", "scale"], ["scores"]),
        helper.make_node("Where", ["mask", "scores", "lowest"], ["masked"]),
        helper.make_node("Softmax", ["masked"], ["weights"], axis=-1),
        helper.make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    exact, half = run(nodes, tensors)
    assert not np.array_equal(exact, half, equal_nan=True)
    expect_close_along(-1, half, exact)
