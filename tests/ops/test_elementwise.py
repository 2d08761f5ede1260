"""Arithmetic, activations and casts, on the values and versions that the conformance suite leaves out."""

import ml_dtypes
import numpy as np
import pytest
from cases import Fixed, floats, i64, integers, label, network, reference, single
from onnx import TensorProto, helper

MAGNITUDES = np.concatenate([np.geomspace(1e-20, 1e30, 201), np.linspace(0, 4, 257), [88.9, np.inf]])
WIDE_RANGE = np.concatenate([MAGNITUDES, -MAGNITUDES, [np.nan]])

FUNCTIONS = {
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


@pytest.mark.parametrize(("dtype", "rtol", "atol"), [("f2", 1e-3, 1e-7), ("f4", 2e-5, 1e-35), ("f8", 1e-11, 1e-300)])
@pytest.mark.parametrize("op", FUNCTIONS)
def test_composed_functions_keep_their_relative_accuracy(check, op, dtype, rtol, atol):
    with np.errstate(all="ignore"):
        x = WIDE_RANGE.astype(dtype)
        expected = FUNCTIONS[op](x.astype(np.float64)).astype(dtype)
    check(single(op, x, opset=29), [expected], rtol=rtol, atol=atol)


X = floats(2, 3, 5)
SPECIAL = np.float32([0, -0.0, 1, -1, 2.5, -2.5, 7, -7, np.inf, -np.inf, np.nan])
SMALL_INTEGERS = np.arange(-4, 5)

LIKE_RUNTIME = [
    single("Clip", X, opset=7, min=-0.5),
    single("Clip", X, None, np.float32(0.25), opset=11),
    single("Clip", X, np.float32(1), np.float32(-1)),
    single("Clip", integers(-99, 99, 9, dtype=np.int8), Fixed(np.int8(-5)), Fixed(np.int8(50))),
    single("PRelu", X, Fixed(floats(3, 1)), opset=9),
    single("Relu", integers(-9, 9, 20, dtype=np.int8)),
    single("Selu", X, alpha=2.0, gamma=0.5),
    single("Celu", X, alpha=0.3),
    single("Gelu", 4 * X, approximate="tanh"),
    single("Shrink", integers(-9, 9, 20, dtype=np.int32), bias=1.0, lambd=2.0),
    *(single(op, X, opset=8, alpha=0.5, beta=3.0) for op in ("Affine", "ParametricSoftplus", "ScaledTanh")),
    single("Scale", X, opset=8, scale=0.5),
    single("ImageScaler", floats(1, 3, 2, 2), opset=8, scale=0.5, bias=[1.0, 2.0, 3.0]),
    single("Mean", X, floats(5), floats(3, 1), opset=8),
    single("Max", SPECIAL, SPECIAL[:, None]),
    single("Mod", SMALL_INTEGERS[:, None], i64(-3, -1, 2, 5)),
    single("Mod", SMALL_INTEGERS[:, None], i64(-3, -1, 2, 5), fmod=1),
    single("Add", floats(0, 3), floats(1, 3)),
    single("Where", X > 0, np.float32(1), floats(5)),
    single("Where", np.array([True, False]), np.array(["a", "b"], object), np.array("c", object)),
    single("Pow", np.float32(3), Fixed(np.float32([[2]]))),
    single("Pow", X, i64(-2, -1, 0, 1, 3)),
    *(single("Pow", np.abs(X), Fixed(np.float32(e))) for e in (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 7)),
    single("Cast", np.array(["1", "-20", "9007199254740993"], object), to=TensorProto.INT64),
    single("Cast", np.array(["1e-3", "-INF", "nan", "+inf", "0.1"], object), to=TensorProto.FLOAT),
    single("Cast", i64(-(2**63), 0, 2**63 - 1), to=TensorProto.STRING),
    single("Cast", np.float32([0.1, 1000, -2.5, np.inf, np.nan]), to=TensorProto.STRING),
    single("Cast", SPECIAL, to=TensorProto.BOOL),
    single("Cast", i64(200, -129, 2**40 + 5), to=TensorProto.INT8),
]


@pytest.mark.parametrize("case", LIKE_RUNTIME, ids=label)
def test_like_onnx_runtime(check, case):
    check(case)


LIKE_REFERENCE = [
    single("Mod", SPECIAL[:, None], SPECIAL, opset=28),
    single("BitShift", np.int8([[-128], [-3], [77]]), np.int8([-1, 0, 1, 7, 8, 100]), opset=28, direction="RIGHT"),
    single("BitShift", np.int8([[-128], [-3], [77]]), np.int8([-1, 0, 1, 7, 8, 100]), opset=28, direction="LEFT"),
    single("SwiGLU", X, floats(2, 3, 5, seed=1), opset=28, alpha=1.7),
    single("GeGLU", X, floats(2, 3, 5, seed=1), opset=29),
    single("BitCast", integers(0, 255, 9, dtype=np.uint8), opset=26, to=TensorProto.INT8),
]


@pytest.mark.parametrize("case", LIKE_REFERENCE, ids=label)
def test_like_the_reference(check, case):
    check(case, reference)


def test_old_broadcasting_starts_at_the_axis(check):
    check(single("Sub", X, floats(3), opset=6, broadcast=1, axis=1), [X - floats(3)[:, None]])
    check(single("Greater", X, floats(2), opset=6, broadcast=1, axis=0), [floats(2)[:, None, None] < X])


def test_integer_powers_are_exact(check):
    check(single("Pow", i64(3, -3, 7, 2, 0), i64(39, 39, 22, 62, 0)), [i64(3**39, -(3**39), 7**22, 2**62, 1)], rtol=0)
    check(single("Pow", i64(1, -1, -1, 2, -1), i64(-5, -5, -4, -1, 1001)), [i64(1, -1, 1, 0, -1)])


def test_narrow_integers_wrap_between_operators(check):
    nodes = [helper.make_node("Add", ["x", "x"], ["sum"]), helper.make_node("Div", ["sum", "two"], ["y"])]
    check(network(nodes, {"x": np.uint8([200, 3]), "two": Fixed(np.uint8(2))}, ["y"]), [np.uint8([72, 3])])


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32])
def test_widened_integers_keep_their_sign(check, dtype):
    x = i64(3, 0, 1, -1, -7, -(2**31), 2**31 - 1).astype(dtype)
    wide = x.astype(np.int64)
    for op, others, expected in (
        ("Sign", [], np.sign(wide)),
        ("Abs", [], np.abs(wide)),
        ("PRelu", ["slope"], np.where(wide < 0, 3 * wide, wide)),
    ):
        nodes = [
            helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.INT64),
            helper.make_node(op, ["wide", *others], ["y"]),
        ]
        check(network(nodes, {"x": x, "slope": Fixed(i64(3))}, ["y"]), [expected], rtol=0)


SMALL_FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_every_half_rounds_to_a_small_float(check, name, saturate):
    dtype = np.dtype(getattr(ml_dtypes, name))
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)].astype(np.float32)
    largest = float(ml_dtypes.finfo(dtype).max) if saturate else np.inf
    nodes = [
        helper.make_node("Cast", ["x"], ["small"], to=helper.np_dtype_to_tensor_dtype(dtype), saturate=saturate),
        helper.make_node("Cast", ["small"], ["y"], to=TensorProto.FLOAT),
    ]
    expected = x.clip(-largest, largest).astype(dtype).astype(np.float32)
    check(network(nodes, {"x": x}, ["y"], opset=24), [expected], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("mode", "expected"), [("up", [2, 2, 2, 4]), ("nearest", [1, 2, 2, 2]), ("down", [1, 1, 2, 2])]
)
def test_exponent_rounding(check, mode, expected):
    case = single("Cast", np.float32([1.25, 1.5, 2, 2.01]), opset=24, to=TensorProto.FLOAT8E8M0, round_mode=mode)
    check(case, [np.array(expected, ml_dtypes.float8_e8m0fnu)])


REFUSALS = [
    (single("Add", floats(2, 3), floats(4)), "2x3 and 4 do not broadcast"),
    (single("Add", floats(2), i64(1, 2)), "float32 and int64"),
    (single("Sinh", i64(1)), "must hold floats"),
    (single("Clip", X, floats(2)), "min must have one element"),
    (single("Gelu", X, approximate="fast"), '"fast"'),
    (single("SwiGLU", X, floats(5), opset=28), "the gate has shape"),
    (single("Cast", np.array(["12 monkeys"], object), to=TensorProto.FLOAT), '"12 monkeys" is not a number'),
    (single("Cast", X, to=TensorProto.COMPLEX64), "element type 14"),
    (single("BitCast", X, opset=26, to=TensorProto.INT64), "cannot be read as int64"),
]


@pytest.mark.parametrize(("case", "message"), REFUSALS, ids=label)
def test_refusals(refused, case, message):
    refused(case, message)
