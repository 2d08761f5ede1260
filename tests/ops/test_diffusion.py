"""The layers that ONNX Runtime's optimiser leaves in diffusion models. It runs them only on GPUs, so NumPy checks."""

import math

import numpy as np
import pytest
from cases import Fixed, floats, runtime, single

X, GAMMA, BETA, BIAS = floats(2, 5, 3, 12), floats(12), floats(12, seed=1), floats(12, seed=2)


def microsoft(op, *arrays, **attributes):
    return single(op, *arrays, domain="com.microsoft", **attributes)


def group_norm(x, activation):
    groups = x.astype(np.float64).reshape(2, -1, 3, 4)
    y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    y = y.reshape(x.shape) * GAMMA + BETA
    return (y / (1 + np.exp(-y)) if activation else y).astype(x.dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
@pytest.mark.parametrize(("channels_last", "activation"), [(1, 1), (0, 0)])
def test_group_norm(check, dtype, tolerance, channels_last, activation):
    x, order = (300 * X).astype(dtype), (0, 1, 2, 3) if channels_last else (0, 3, 1, 2)
    attributes = {"groups": 3, "activation": activation, "channels_last": channels_last}
    case = microsoft("GroupNorm", x.transpose(order), Fixed(GAMMA), Fixed(BETA), **attributes)
    check(case, [group_norm(x, activation).transpose(order)], atol=tolerance)


@pytest.mark.parametrize("shape", [X.shape, (2, 1, 1, 12), (2, 12)])
def test_skip_group_norm(check, shape):
    skip = floats(*shape, seed=3)
    total = X + BIAS + (skip if skip.ndim == 4 else skip[:, None, None])
    case = microsoft(
        "SkipGroupNorm", X, Fixed(GAMMA), Fixed(BETA), skip, Fixed(BIAS), groups=3, activation=1, outputs=2
    )
    check(case, [group_norm(total, 1), total], atol=1e-5)


def test_bias_split_gelu(check):
    value, gate = np.split(X[0] + BIAS, 2, -1)
    expected = value * gate * (1 + np.vectorize(math.erf)(gate / math.sqrt(2))) / 2
    check(microsoft("BiasSplitGelu", X[0], Fixed(BIAS)), [np.float32(expected)], atol=1e-5)


def test_bias_add(check):
    check(microsoft("BiasAdd", X[0], Fixed(BIAS), X[1]), [X[0] + BIAS + X[1]])


def test_gemm_fast_gelu(check):
    weights = floats(12, 12)
    expected = runtime(microsoft("FastGelu", X[0] @ weights, BIAS))
    check(microsoft("GemmFastGelu", X[0], Fixed(weights), Fixed(BIAS)), expected, atol=1e-5)


def test_nhwc_conv(check):
    weights, attributes = floats(12, 3, 2, 6), {"group": 2, "strides": [2, 1], "pads": [1, 0, 1, 1]}
    (expected,) = runtime(single("Conv", X.transpose(0, 3, 1, 2), weights.transpose(0, 3, 1, 2), BIAS, **attributes))
    case = microsoft("NhwcConv", X, Fixed(weights), Fixed(BIAS), **attributes)
    check(case, [expected.transpose(0, 2, 3, 1)], atol=1e-5)
