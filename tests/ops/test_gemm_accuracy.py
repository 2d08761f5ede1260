"""In f32, a GEMM keeps its accuracy on data that is hard for kernels that scale rows and columns."""

import numpy as np
import pytest
from cases import Fixed, floats, network
from onnx import helper

kiln = pytest.importorskip("kiln")

SHAPES = [(45, 70, 150), (23, 1000, 97), (3, 400, 200), (70, 400, 200)]  # rows, depth and columns


@pytest.fixture(params=["", "matmul_packed"], ids=["default", "others"], autouse=True)
def kernels(request, monkeypatch):
    monkeypatch.setenv("KILN_DISABLE_KERNELS", request.param)


def multiply(x, w):
    case = network([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": x, "w": Fixed(w)}, ["y"])
    return kiln.Session(case.model.SerializeToString(), "cpu", tune="off", cache="none").run(case.inputs)["y"]


def expect_rows_close(x, w):
    """Each row is held to its own magnitude."""
    with np.errstate(invalid="ignore"):
        got, want = multiply(x, w), x.astype(np.float64) @ w
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    got, want = np.where(finite, got, 0), np.where(finite, want, 0)
    assert (np.abs(got - want) <= 5e-5 * np.abs(want).max(1, keepdims=True)).all()


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30, 1e10, 300])
@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
def test_outliers(rows, depth, columns, value):
    x, w = floats(rows, depth), floats(depth, columns)
    x[0], x[1] = 0, x[1] * 1e-20
    x[2, 3] = x[-1, -1] = value
    w[:, 5] = w[3] = 0
    expect_rows_close(x, w)


@pytest.mark.parametrize("decades", [1, 2, 3, 6, 12])
@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
def test_channels_of_unlike_sizes(rows, depth, columns, decades):
    sizes = np.logspace(-decades / 2, decades / 2, depth, dtype=np.float32)
    expect_rows_close(floats(rows, depth) * sizes, floats(depth, columns) / sizes[:, None])


@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
def test_selections_are_exact(rows, depth, columns):
    x, w, rng = floats(rows, depth), floats(depth, columns), np.random.default_rng(1)
    one_hot = np.eye(depth, dtype=np.float32)
    picked = rng.integers(depth, size=rows)
    np.testing.assert_array_equal(multiply(one_hot[picked], w), w[picked])
    picked = rng.integers(depth, size=columns)
    np.testing.assert_array_equal(multiply(x, one_hot[:, picked]), x[:, picked])


@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
def test_small_whole_numbers_are_exact(rows, depth, columns):
    rng = np.random.default_rng(2)
    x, w = rng.integers(256, size=(rows, depth)), rng.integers(-8, 9, (depth, columns))
    np.testing.assert_array_equal(multiply(x.astype(np.float32), w.astype(np.float32)), x @ w)
