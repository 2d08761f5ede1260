"""The com.microsoft layers, alone and as ONNX Runtime's optimiser saves them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from cases import Case, Fixed, floats, i64, integers, label, network, runtime, single
from onnx import helper

TOKENS, SKIP, GAIN = floats(2, 3, 16), floats(2, 3, 16, seed=1), floats(16)
KEYS, VALUES = floats(2, 5, 16), floats(2, 5, 8)
PAST = floats(2, 2, 2, 4, 8)
ANGLES = floats(16, 8)
TABLES = np.cos(ANGLES), np.sin(ANGLES)


def i32(*values):
    return np.array(values, np.int32)


def microsoft(op, *arrays, **attributes):
    return single(op, *arrays, domain="com.microsoft", **attributes)


def attention(*optional, columns=48, **attributes):
    weights = Fixed(floats(16, columns) / 4), Fixed(floats(columns))
    return microsoft("Attention", TOKENS, *weights, *optional, num_heads=2, **attributes)


def quantized(columns):
    """The two layers, with one scale for the weights or with one for each column."""
    quantized, zero = integers(0, 256, 2, 3, 16, dtype=np.uint8), np.zeros(columns, np.int8)
    weights, scale = integers(-60, 60, 16, 48, dtype=np.int8), np.abs(floats(*columns)) / 100
    inputs = quantized, weights, floats(48), np.float32(0.01), scale, i32(3, 2), np.uint8(120), zero, PAST
    yield microsoft("QAttention", *inputs, outputs=2, num_heads=2, unidirectional=1)
    quantizers = [Fixed(scale[None]), Fixed(zero[None])] * 2
    inputs = TOKENS, Fixed(weights[None]), Fixed(weights[None, :12]), floats(1, 96), *[None] * 4, *quantizers
    yield microsoft("DynamicQuantizeLSTM", *inputs, outputs=3, hidden_size=12)


def grouped(lengths, tokens, held, *optional, packed=False, **attributes):
    batch = len(lengths)
    parts = [floats(batch, tokens, width, seed=i) for i, width in enumerate((64, 32, 32))]
    parts = [np.concatenate(parts, -1), None, None] if packed else parts
    past = [floats(batch, 2, held, 16, seed=i) if held else None for i in range(2)]
    for cache in past if held else []:
        for sample, length in zip(cache, lengths, strict=True):
            sample[:, max(length - tokens, 0) :] = 0  # what lies beyond the length is unspecified
    inputs = *parts, *past, i32(*lengths) - 1, np.int32(max(lengths)), *optional
    return microsoft("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize(
    "case",
    [
        microsoft("Gelu", TOKENS),
        microsoft("BiasGelu", TOKENS, GAIN),
        microsoft("FastGelu", TOKENS, GAIN),
        microsoft("QuickGelu", TOKENS, alpha=1.0),
        microsoft(
            "FusedConv", floats(1, 2, 5, 5), floats(3, 2, 3, 3), floats(3), floats(1, 3, 3, 3), activation="Relu"
        ),
        microsoft(
            "FusedMatMul", floats(4, 2, 3), floats(5, 2, 4), transA=1, transBatchA=1, transB=1, transBatchB=1, alpha=0.5
        ),
        microsoft("SkipLayerNormalization", TOKENS, SKIP[0], GAIN, -GAIN, GAIN**2, epsilon=0.1),
        microsoft("SkipSimplifiedLayerNormalization", TOKENS, SKIP, GAIN, GAIN**2),
        microsoft(
            "EmbedLayerNormalization",
            integers(0, 9, 2, 3, dtype=np.int32),
            i32(0, 0, 1, 0, 1, 1).reshape(2, 3),
            floats(9, 16),
            floats(5, 16),
            floats(2, 16),
            GAIN,
            -GAIN,
            i32(1, 1, 1, 1, 1, 0).reshape(2, 3),
            outputs=3,
        ),
        attention(),
        attention(i32(3, 2)),
        attention(i32(3, 2, 1, 0)),
        attention(i32(1, 0, 1, 1, 1, 0).reshape(2, 3), None, floats(1, 2, 3, 3), scale=0.2),
        attention(integers(0, 2, 2, 3, 3, dtype=np.int32) | np.eye(3, dtype=np.int32), mask_filter_value=-2.0),
        attention(None, PAST, outputs=2, unidirectional=1),
        attention(columns=40, qkv_hidden_sizes=[16, 16, 8]),
        microsoft("MultiHeadAttention", TOKENS, KEYS, VALUES, floats(40), i32(5, 2), num_heads=2),
        microsoft("MultiHeadAttention", TOKENS, PAST[0], PAST[1], num_heads=2),
        microsoft(
            "MultiHeadAttention",
            TOKENS,
            SKIP,
            -SKIP,
            None,
            None,
            floats(2, 1, 3, 7),
            *PAST,
            outputs=3,
            num_heads=2,
            unidirectional=1,
        ),
        microsoft("RotaryEmbedding", TOKENS, i64(4), *TABLES, interleaved=1),
        microsoft(
            "RotaryEmbedding", floats(2, 3, 40), integers(0, 16, 2, 3), *TABLES, num_heads=2, rotary_embedding_dim=16
        ),
        *quantized(()),
        *quantized((48,)),
        grouped([4, 4], 4, 0),
        grouped([6, 3], 1, 5, *TABLES, do_rotary=1),
        grouped([7], 3, 4, *TABLES, packed=True, do_rotary=1, rotary_interleaved=1, local_window_size=3),
        grouped([5], 1, 9, softcap=1.5),
        grouped([5], 2, 3, None, None, None, floats(1, 1, 2, 5), floats(4)),
        grouped([3], 3, 0, smooth_softmax=1),
    ],
    ids=label,
)
def test_like_onnx_runtime(check, case):
    check(case, atol=2e-5)


def test_packed_projections_are_like_separate_ones(check):
    parts = TOKENS, SKIP, -SKIP
    expected = runtime(microsoft("MultiHeadAttention", *parts, num_heads=2))
    heads = [part.reshape(2, 3, 2, 8) for part in parts]
    check(microsoft("MultiHeadAttention", np.stack(heads, 3), num_heads=2), expected, atol=2e-5)
    check(microsoft("MultiHeadAttention", TOKENS, np.stack(heads[1:], 3), num_heads=2), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("op", "attributes"), [("Relu", {}), ("LeakyRelu", {"alpha": 0.3}), ("HardSigmoid", {"beta": 0.3}), ("Clip", {})]
)
def test_activations_that_the_optimiser_fuses(check, tmp_path, op, attributes):
    bounds = ["low", "high"] if op == "Clip" else []
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node(op, ["c", *bounds], ["y"], **attributes),
        helper.make_node("Gemm", ["rows", "matrix"], ["g"]),
        helper.make_node(op, ["g", *bounds], ["z"], **attributes),
    ]
    values = {
        "x": floats(1, 2, 5, 5),
        "rows": floats(3, 4),
        "w": Fixed(floats(3, 2, 3, 3)),
        "matrix": Fixed(floats(4, 5)),
    }
    case = network(nodes, values | {"low": Fixed(np.float32(-1)), "high": Fixed(np.float32(2))}, ["y", "z"])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(case.model.SerializeToString(), options)
    saved = onnx.load(options.optimized_model_filepath)
    assert "FusedConv" in {node.op_type for node in saved.graph.node}
    check(Case(saved, case.inputs), runtime(case), atol=2e-5)
