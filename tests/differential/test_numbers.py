"""Cases that other engines have got wrong, with results worked out from the specification."""

import cases
import numpy as np
import pytest
from cases import Fixed, i64
from onnx import helper


def nearest_resize():
    row = np.arange(20, dtype=np.float32)
    case = cases.single("Resize", row, None, None, Fixed(i64(6)), mode="nearest", nearest_mode="round_prefer_ceil")
    return case, np.array([1, 5, 8, 11, 15, 18], np.float32)


def mean_pool_past_the_padding():
    x = np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1}
    sums, taps = np.array([[14, 30, 12], [57, 99, 36], [27, 45, 16]]), np.outer([3, 3, 2], [3, 3, 2])
    return cases.single("AveragePool", x, **window), (sums / taps).astype(np.float32).reshape(1, 1, 3, 3)


def zero_pad_before_max_pool():
    nodes = [
        helper.make_node("Pad", ["x", "pads"], ["padded"]),
        helper.make_node("MaxPool", ["padded"], ["y"], kernel_shape=[3, 3], strides=[3, 3]),
    ]
    values = {"x": -np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4), "pads": Fixed(i64(0, 0, 1, 1, 0, 0, 1, 1))}
    return cases.network(nodes, values, ["y"]), np.zeros((1, 1, 2, 2), np.float32)


def half_instance_norm():
    signs = (np.indices((1, 2, 32, 32)).sum(0) % 2 * 2 - 1).astype(np.float16)
    scale, bias = np.ones(2, np.float16), np.zeros(2, np.float16)
    return cases.single("InstanceNormalization", signs * 512, Fixed(scale), Fixed(bias)), signs


def integer_convolution_of_extremes():
    x, weights = np.full((1, 64, 5, 5), 255, np.uint8), np.full((2, 64, 3, 3), 127, np.int8)
    weights[1] = -128
    expected = np.array([127, -128], np.int32).reshape(1, 2, 1, 1) * 255 * 64 * 9
    return cases.single("ConvInteger", x, Fixed(weights)), np.tile(expected, (3, 3))


@pytest.mark.parametrize(
    "make",
    [
        nearest_resize,
        mean_pool_past_the_padding,
        zero_pad_before_max_pool,
        half_instance_norm,
        integer_convolution_of_extremes,
    ],
)
def test_result(kiln, device, tmp_path, make):
    case, expected = make()
    cases.save(tmp_path, case, [expected])
    kiln("check", tmp_path, "--device", device, "--rtol", 1e-6, "--atol", 0)
