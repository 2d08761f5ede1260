"""Quantised operators, alone and in the models that ONNX Runtime's quantiser writes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from cases import Case, Fixed, floats, i64, integers, label, network, reference, runtime, single
from onnx import TensorProto
from onnx.helper import make_node
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

MICROSOFT = "com.microsoft"


def quantized(*shape, dtype=np.uint8, seed=0):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype, seed=seed)


def scales(*shape):
    return np.asarray(np.abs(floats(*shape)) / 50 + 0.01, np.float32)


def nbits(bits, zeros=None, order=None, k=40):
    weights = Fixed(quantized(6, 3, 2 * bits))
    attributes = {"K": k, "N": 6, "bits": bits, "block_size": 16, "domain": MICROSOFT}
    return single("MatMulNBits", floats(2, 3, k), weights, Fixed(scales(6, 3)), zeros, order, floats(6), **attributes)


WEIGHTS = quantized(9, 4, dtype=np.int8)

LIKE_RUNTIME = [
    single("QuantizeLinear", np.float32([-1e9, -2.5, -1.5, 0.5, 1.5, 126.5, 1e9]), np.float32(1), np.int8(1), opset=10),
    single("QuantizeLinear", floats(3, 7), scales(3, 3), quantized(3, 3), axis=-1, block_size=3),
    single("QuantizeLinear", floats(0, 2), scales(2), quantized(2)),
    single("DequantizeLinear", quantized(5, 2, dtype=np.int16), scales(3, 2), axis=0, block_size=2),
    single("DequantizeLinear", integers(-(2**30), 2**30, 4, dtype=np.int32), scales(4), axis=0, opset=13),
    single("DequantizeLinear", quantized(2, 3), scales(1), quantized(1), domain=MICROSOFT),
    single("DynamicQuantizeLinear", np.zeros(3, np.float32), outputs=3),
    single("MatMulInteger", quantized(2, 3, 9), quantized(9, 4), np.uint8(7), quantized(4)),
    single(
        "ConvInteger",
        quantized(1, 4, 5, 5),
        quantized(6, 2, 3, 3),
        np.uint8(99),
        np.uint8(3),
        group=2,
        pads=[1, 2, 0, 1],
    ),
    single(
        "DynamicQuantizeMatMul", floats(3, 9), quantized(9, 4), scales(4), quantized(4), floats(4), domain=MICROSOFT
    ),
    single(
        "MatMulIntegerToFloat", quantized(3, 9), quantized(9, 4), scales(1), scales(4), quantized(1), domain=MICROSOFT
    ),
    single(
        "QGemm",
        quantized(9, 3),
        scales(),
        quantized(),
        quantized(4, 9),
        scales(4),
        quantized(4),
        transA=1,
        transB=1,
        alpha=0.5,
        domain=MICROSOFT,
    ),
    nbits(4),
    nbits(4, Fixed(quantized(6, 2))),
    nbits(4, Fixed(floats(6, 3))),
    nbits(4, None, Fixed(integers(0, 3, 48, dtype=np.int32)), k=48),
    nbits(8, Fixed(quantized(6, 3))),
    nbits(2),
    single(
        "GatherBlockQuantized",
        Fixed(quantized(5, 24)),
        i64(4, -2),
        Fixed(scales(5, 3)),
        Fixed(quantized(5, 2)),
        block_size=16,
        domain=MICROSOFT,
    ),
    single(
        "GatherBlockQuantized",
        Fixed(integers(-8, 8, 20, 3).astype(ml_dtypes.int4)),
        i64(17, 2),
        Fixed(scales(2, 3)),
        block_size=16,
        quantize_axis=0,
        domain=MICROSOFT,
    ),
]


@pytest.mark.parametrize("case", LIKE_RUNTIME, ids=label)
def test_like_onnx_runtime(check, case):
    check(case, atol=1e-4)


def test_large_sums_are_exact(check):
    """Pairs of these products pass 16 bits, and their sum passes the 24 of a float."""
    x, w = np.full((1, 128, 3, 3), 255, np.uint8), np.full((2, 128, 3, 3), 127, np.int8)
    w[1] = -128
    w[0, 0, 0, 0] = 126
    expected = np.int32([255 * (127 * 1152 - 1), -255 * 128 * 1152])
    check(single("ConvInteger", x, Fixed(w)), [expected.reshape(1, 2, 1, 1)], rtol=0, atol=0)
    check(single("MatMulInteger", x.reshape(1, -1), Fixed(w.reshape(2, -1).T)), [expected[None]], rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("stored", [Fixed, np.asarray])
@pytest.mark.parametrize("groups", [1, 2])
def test_deep_convolutions_are_exact(check, groups, stored, precision):
    x, w = quantized(1, 301 * groups, 13, 12) | 128, quantized(32, 301, 3, 3) | 64
    case = single("ConvInteger", x, stored(w), np.uint8(3), pads=[1, 1, 1, 1], group=groups)
    check(case, rtol=0, atol=0, precision=precision)


def test_zero_points_for_each_row(check):
    x, zeros = quantized(3, 9), quantized(3)
    check(single("MatMulInteger", x, WEIGHTS, zeros), [(x.astype(np.int32) - zeros[:, None]) @ WEIGHTS], rtol=0)


@pytest.mark.parametrize("count", [16385, 16384 + 17, 3 * 16384, 50001])
@pytest.mark.parametrize("at", [0, 3, -1])
def test_range_of_many_numbers(check, count, at):
    x = floats(count)
    x[at], x[count // 2] = -77, 50.5
    check(single("DynamicQuantizeLinear", x, outputs=3))
    check(single("DynamicQuantizeLinear", -x, outputs=3))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_codes_between_layers(check, dtype):
    """Pooling, joining and a change of scale, which the CPU does on the quantised values."""
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 1, 1, 0], "dilations": [1, 2]}
    nodes = [
        make_node("MaxPool", ["x"], ["largest"], **window),
        make_node("DequantizeLinear", ["x", "s", "z"], ["real"]),
        make_node("MaxPool", ["real"], ["pooled"], **window),
        make_node("DequantizeLinear", ["largest", "t", "z"], ["other"]),
        make_node("Concat", ["pooled", "other", "pooled"], ["joined"], axis=1),
        make_node("QuantizeLinear", ["joined", "s", "z"], ["y"]),
    ]
    constants = {"s": np.float32(0.25), "t": np.float32(0.375), "z": dtype(9)}
    values = {"x": quantized(2, 35, 9, 8, dtype=dtype), **{name: Fixed(value) for name, value in constants.items()}}
    check(network(nodes, values, ["largest", "pooled", "y"]), rtol=0, atol=0)


def requantized(name, scale, zero):
    """Rounds `name` to 8 bits, as `name`_q, and takes those back to `name`_d."""
    arguments = [f"{scale}_scale", zero]
    return [
        make_node("QuantizeLinear", [name, *arguments], [f"{name}_q"]),
        make_node("DequantizeLinear", [f"{name}_q", *arguments], [f"{name}_d"]),
    ]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("source", ["matmul", "quantized", "rows", "floats"])
@pytest.mark.parametrize(("residual", "output"), [(False, "y"), (True, "y"), (True, "sum")])
def test_functions_of_one_code(check, dtype, source, residual, output):
    """The CPU makes a table of x * clip(x / 4 + 1 / 2), with its roundings. Every number here is exact."""
    first = {
        "matmul": [
            make_node("DequantizeLinear", ["w", "fine_scale", "z"], ["weights"]),
            make_node("MatMul", ["real", "weights"], ["a"]),
        ],
        "quantized": [make_node("Identity", ["real"], ["a"])],
        "rows": [
            make_node("DequantizeLinear", ["w", "coarse_scale", "z"], ["table"]),
            make_node("Gather", ["table", "i"], ["a"]),
        ],
        "floats": [make_node("Identity", ["f"], ["a"])],
    }
    nodes = [
        make_node("DequantizeLinear", ["x", "coarse_scale", "z"], ["real"]),
        *first[source],
        *requantized("a", "coarse", "z"),
        make_node("HardSigmoid", ["a_d"], ["gate"], alpha=0.25, beta=0.5),
        *requantized("gate", "fine", "z"),
        make_node("Mul", ["a_d", "gate_d"], ["b"]),
        *requantized("b", "coarse", "z"),
        make_node("Add", ["b_d", "real"], ["sum"]) if residual else make_node("Neg", ["b_d"], ["sum"]),
        make_node("QuantizeLinear", ["sum", "coarse_scale", "z"], ["y"]),
    ]
    middle = 128 if dtype == np.uint8 else 0
    constants = {"coarse_scale": np.float32(2**-4), "fine_scale": np.float32(2**-6), "z": dtype(middle + 3)}
    constants["w"] = integers(middle - 7, middle + 14, 85, 85, dtype=dtype)
    values = {"x": quantized(37, 85, dtype=dtype), "i": integers(0, 85, 37), "f": 4 * floats(37, 85)}
    check(network(nodes, values | {name: Fixed(value) for name, value in constants.items()}, [output]), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("node", "axis", "shape"),
    [
        (make_node("Gemm", ["a", "b"], ["y"], transB=1), 0, (6, 6)),
        (make_node("Gemm", ["a", "b"], ["y"], transB=1), 1, (6, 6)),
        (make_node("Gemm", ["a", "b"], ["y"], transA=1), 1, (6, 6)),
        (make_node("MatMul", ["a", "b"], ["y"]), 0, (6, 6, 6)),
        (make_node("MatMul", ["a", "b"], ["y"]), 2, (6, 6, 6)),
        (make_node("MatMul", ["a", "b"], ["y"]), 0, (6,)),
        (make_node("MatMul", ["b", "a"], ["y"]), 0, (6, 6)),
    ],
)
def test_scales_along_each_axis(check, node, axis, shape):
    """Only scales along the result's columns can be applied to the sums."""
    nodes = [
        make_node("DequantizeLinear", ["x", "s", "z"], ["whole"]),
        make_node("Slice", ["whole", "start", "end"], ["a"]),
        make_node("DequantizeLinear", ["w", "scales", "zeros"], ["b"], axis=axis),
        node,
    ]
    constants = {"s": scales(), "z": quantized(), "w": quantized(*shape), "scales": scales(6), "zeros": quantized(6)}
    constants |= {"start": i64(1, 2), "end": i64(7, 8)}
    values = {"x": quantized(8, 9), **{name: Fixed(value) for name, value in constants.items()}}
    check(network(nodes, values, ["y"]), atol=1e-4)


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    "packing",
    [{"bits": bits} for bits in (1, 3, 4, 6, 8)]
    + [{"radix": radix, "group_size": size} for radix, size in ((3, 5), (5, 3), (256, 4), (3, 39), (7, 1))],
    ids=str,
)
def test_packing(check, packing, word):
    x = integers(0, packing.get("radix") or 2 ** packing["bits"], 43, 2, dtype=np.uint8)
    nodes = [
        make_node("Pack", ["x"], ["packed"], axis=0, output_type=word, **packing),
        make_node("Unpack", ["packed", "count"], ["y"], axis=0, **packing),
    ]
    check(network(nodes, {"x": x, "count": np.int64(43)}, ["packed", "y"], opset=29), reference, rtol=0, atol=0)


def classifier():
    """A network with each operator that has a quantised form."""
    nodes = [
        make_node("Conv", ["x", "w1", "b1"], ["conv"], pads=[1, 1, 1, 1]),
        make_node("LeakyRelu", ["conv"], ["leaky"], alpha=0.2),
        make_node("Conv", ["leaky", "w2"], ["depthwise"], group=8, pads=[1, 1, 1, 1]),
        make_node("Sigmoid", ["depthwise"], ["gate"]),
        make_node("Mul", ["gate", "leaky"], ["gated"]),
        make_node("Add", ["gated", "conv"], ["sum"]),
        make_node("Where", ["mask", "sum", "gated"], ["chosen"]),
        make_node("Concat", ["chosen", "leaky"], ["joined"], axis=1),
        make_node("MaxPool", ["joined"], ["largest"], kernel_shape=[2, 2]),
        make_node("AveragePool", ["largest"], ["pooled"], kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
        make_node("GlobalAveragePool", ["pooled"], ["means"]),
        make_node("Flatten", ["means"], ["features"]),
        make_node("Gemm", ["features", "w3", "b3"], ["hidden"], transB=1),
        make_node("MatMul", ["hidden", "w4"], ["scores"]),
        make_node("Softmax", ["scores"], ["y"]),
    ]
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (32, 16), "b3": (32,), "w4": (32, 5)}
    values = {name: Fixed(floats(*shape) / 4) for name, shape in shapes.items()}
    case = network(nodes, {"x": floats(4, 3, 9, 9), "mask": Fixed(floats(9) > 0), **values}, ["pooled", "scores", "y"])
    del case.model.opset_import[1:]
    return Case(onnx.shape_inference.infer_shapes(case.model), case.inputs)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.batches = iter([inputs])

    def get_next(self):
        return next(self.batches, None)


def check_quantised(check, path, inputs, operators):
    case = Case(onnx.load(path), inputs)
    assert operators <= {node.op_type for node in case.model.graph.node}
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in case.model.graph.initializer}
    steps = {n.output[0]: stored[n.input[1]] for n in case.model.graph.node if n.op_type == "DequantizeLinear"}
    expected = runtime(case)
    for output, values in zip(list(case.model.graph.output), expected, strict=True):
        del case.model.graph.output[:]
        case.model.graph.output.append(output)
        step = steps.get(output.name, np.abs(values).max() / 255)
        check(case, [values], rtol=0, atol=2.1 * step)


QLINEAR = {"QGemm"} | {
    f"QLinear{op}"
    for op in (
        "Conv",
        "LeakyRelu",
        "Sigmoid",
        "Mul",
        "Add",
        "Concat",
        "AveragePool",
        "GlobalAveragePool",
        "MatMul",
        "Softmax",
        "Where",
    )
}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize(
    ("form", "operators"), [(QuantFormat.QOperator, QLINEAR), (QuantFormat.QDQ, {"QuantizeLinear"})]
)
def test_static_quantiser(check, tmp_path, form, operators, activations, per_channel):
    case, path = classifier(), tmp_path / "quantised.onnx"
    # Weights of 7 bits, since ONNX Runtime's own products saturate on some processors.
    options = {"activation_type": activations, "per_channel": per_channel, "reduce_range": True}
    quantization.quantize_static(
        case.model, path, Calibration(case.inputs), form, extra_options={"ForceQuantizeNoInputCheck": True}, **options
    )
    check_quantised(check, path, case.inputs, operators)


def test_dynamic_quantiser(check, tmp_path):
    case, path = classifier(), tmp_path / "quantised.onnx"
    quantization.quantize_dynamic(case.model, path, weight_type=QuantType.QUInt8)
    check_quantised(check, path, case.inputs, {"DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"})


REFUSALS = [
    (single("QuantizeLinear", floats(2, 3), scales(2)), "per-axis scale"),
    (single("QuantizeLinear", floats(2, 8), scales(2, 3), block_size=4), "blocked scale"),
    (single("QuantizeLinear", floats(2, 8), scales(2, 3), block_size=-1), "block_size is -1"),
    (
        single("QuantizeLinear", floats(2), scales(), quantized(), output_dtype=TensorProto.INT8),
        "the zero point is uint8",
    ),
    (single("Unpack", quantized(3), np.int64(2**62), opset=29, bits=4), "overflows"),
    (single("Unpack", quantized(3), np.int64(7), opset=29, bits=4), "7 values do not pack into 3 words"),
    (single("Pack", quantized(3), opset=29, radix=3, group_size=2**40), "overflows"),
    (nbits(4, Fixed(quantized(6, 1))), "cannot be reshaped"),
]


@pytest.mark.parametrize(("case", "message"), REFUSALS, ids=label)
def test_refusals(refused, case, message):
    refused(case, message)
