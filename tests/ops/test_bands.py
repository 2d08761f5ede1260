"""Tensors beyond what a GPU's kernel can reach at once, which KILN_DEVICE_BINDING_BYTES makes little."""

import json

import cases
import numpy as np
import pytest
from cases import Fixed, floats, i64, integers, network, single
from onnx.helper import make_node as node

LIMIT = 16384
PICTURE = floats(1, 16, 37, 29)


def weights(*shape):
    return Fixed(floats(*shape) / np.float32(np.sqrt(np.prod(shape[1:]))))


def dense_block():
    """Its input and output are in planes, and its second layer reads the block that the first one writes."""
    nodes = [
        node("Conv", ["x", "w1"], ["a"], pads=[1] * 4),
        node("Concat", ["x", "a"], ["both"], axis=1),
        node("Conv", ["both", "w2"], ["b"], pads=[1] * 4),
        node("Add", ["b", "x"], ["c"]),
        node("DepthToSpace", ["c"], ["y"], blocksize=2, mode="CRD"),
    ]
    return network(nodes, {"x": PICTURE, "w1": weights(8, 16, 3, 3), "w2": weights(16, 24, 3, 3)}, ["y"])


def after_convolution(op, *constants, **attributes):
    """So that the operator sees channels last."""
    values = {f"c{i}": Fixed(array) for i, array in enumerate(constants) if array is not None}
    names = ["" if array is None else f"c{i}" for i, array in enumerate(constants)]
    nodes = [node("Conv", ["x", "w"], ["a"]), node(op, ["a", *names], ["y"], **attributes)]
    return network(nodes, {"x": PICTURE, "w": weights(16, 16, 1, 1), **values}, ["y"])


def halves_of_one_block():
    nodes = [node("Split", ["x"], ["a", "b"], num_outputs=2), node("Mul", ["a", "b"], ["y"])]
    return network(nodes, {"x": floats(2, 9001)}, ["y"])


def attention():
    nodes = [
        node("MatMul", ["q", "k"], ["s"]),
        node("Add", ["s", "mask"], ["t"]),
        node("Softmax", ["t"], ["p"]),
        node("MatMul", ["p", "v"], ["y"]),
    ]
    values = {"q": floats(3, 300, 16), "k": floats(3, 16, 70), "v": floats(3, 70, 16), "mask": floats(300, 70)}
    return network(nodes, values, ["y"])


REPEATED = integers(0, 7, 3000, 2)
QUICK = {
    "dense block": dense_block(),
    "pooling": after_convolution("AveragePool", kernel_shape=[3, 3], strides=[2, 1], pads=[1] * 4),
    "gather": single("Gather", floats(900, 24), integers(-900, 900, 700)),
    "scatter": single("ScatterND", floats(400, 40), np.arange(399, 0, -2)[:, None], floats(200, 40)),
    "halves of one block": halves_of_one_block(),
}
SLOW = {
    "wide padding": single(
        "Conv", PICTURE, weights(8, 16, 3, 3), pads=[40, 1, 40, 1], strides=[2, 1], dilations=[2, 1]
    ),
    "depthwise": single("Conv", floats(2, 12, 30, 31), weights(12, 1, 5, 5), pads=[2] * 4, group=12),
    "volume": single("Conv", floats(1, 8, 11, 12, 13), weights(8, 8, 3, 3, 3), pads=[1] * 6),
    "counted padding": after_convolution("AveragePool", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
    "global pooling": after_convolution("GlobalAveragePool"),
    "instance norm": after_convolution("InstanceNormalization", floats(16), floats(16, seed=1)),
    "resize": after_convolution("Resize", None, np.float32([1, 1, 2, 2]), mode="linear"),
    "softmax of planes": single("Softmax", PICTURE, axis=1),
    "matmul": single("MatMul", floats(2, 700, 24), weights(24, 40)),
    "attention": attention(),
    "scan": single("CumSum", floats(300, 70), Fixed(i64(0)[0]), reverse=1),
    "top k": single("TopK", floats(300, 70), Fixed(i64(3)), outputs=2),
    "updates in order": single("ScatterElements", floats(7, 2), REPEATED, floats(3000, 2)),
    "bytes": single("Transpose", integers(0, 255, 333, 211, dtype=np.uint8)),
    "large constant": single("Add", floats(101, 203), Fixed(floats(101, 203, seed=1))),
    "small part": single("Slice", floats(30001), Fixed(i64(29000)), Fixed(i64(7)), Fixed(i64(0)), Fixed(i64(-1000))),
}


@pytest.fixture(params=["vulkan", *(pytest.param(name, marks=pytest.mark.slow) for name in ("opencl", "cuda"))])
def host_steps(request, kiln, need_device, tmp_path):
    """Checks a case's outputs, and gives the number of its steps that were left to the host."""

    def run(case, error=1e-5, precision="fp32", limit=LIMIT):
        cases.save(tmp_path, case, cases.runtime(case))
        options = "--device", need_device(request.param), "--max-error", error, "--precision", precision, "--json"
        result = kiln("check", tmp_path, *options, env={"KILN_DEVICE_BINDING_BYTES": limit})
        return json.loads(result.stdout)["cases"][0]["host_steps"]

    return run


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_large_tensors_stay_on_the_device(host_steps, name):
    assert host_steps((QUICK | SLOW)[name]) == 0


@pytest.mark.slow
def test_so_do_halves(host_steps):
    assert host_steps(dense_block(), 2e-3, "fp16") == 0


def test_one_row_that_is_too_long_goes_to_the_host(host_steps):
    assert host_steps(single("Softmax", floats(2, 9001))) == 1


@pytest.mark.slow
def test_a_full_hd_activation(host_steps):
    nodes = [
        node("Conv", ["x", "w1"], ["a"]),
        node("Relu", ["a"], ["b"]),
        node("Conv", ["b", "w2"], ["y"], pads=[1, 0] * 2),
    ]
    values = {"x": floats(1, 1, 1080, 1920), "w1": weights(64, 1, 1, 1), "w2": weights(1, 64, 3, 1)}
    assert host_steps(network(nodes, values, ["y"]), 2e-3, "fp16", 128 << 20) == 0
