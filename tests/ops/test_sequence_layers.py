"""Recurrences, attention, products and signals, on the arguments that the conformance suite leaves out."""

import numpy as np
import pytest
from cases import Fixed, floats, graph, i64, integers, label, reference, runtime, single
from onnx import helper

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LENGTHS = np.int32([5, 2, 3])
Q, K, V = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6)
PAST = floats(2, 2, 4, 8), floats(2, 2, 4, 6)
HOLES = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 0, 1]], bool)


def recurrent(op, direction, lengths=None, **attributes):
    ways, rows = 1 + (direction == "bidirectional"), 4 * GATES[op]
    weights = [Fixed(floats(ways, *shape) / 2) for shape in ((rows, 6), (rows, 4), (2 * rows,))]
    states = [floats(ways, 3, 4), floats(ways, 3, 4, seed=1), floats(ways, 12)][: 3 if op == "LSTM" else 1]
    inputs = [floats(5, 3, 6), *weights, lengths, *states]
    return single(op, *inputs, outputs=2 + (op == "LSTM"), hidden_size=4, direction=direction, **attributes)


@pytest.mark.parametrize(
    "case",
    [
        *(recurrent(op, "reverse") for op in GATES),
        *(recurrent(op, "bidirectional", LENGTHS) for op in GATES),
        *(recurrent(op, "forward", clip=0.7) for op in GATES),
        recurrent("GRU", "bidirectional", linear_before_reset=1),
        recurrent("LSTM", "forward", input_forget=1),
        recurrent(
            "LSTM",
            "forward",
            activations=["HardSigmoid", "Softsign", "ScaledTanh"],
            activation_alpha=[0.3, 2.0],
            activation_beta=[0.4, 0.5],
        ),
        single("Attention", Q, K, V, HOLES, opset=23),
        single("Attention", Q, K, V, floats(2, 1, 3, 5), opset=23, softcap=1.5),
        single("NonMaxSuppression", floats(2, 200, 4), floats(2, 3, 200), i64(20), np.float32([0.2]), np.float32([0])),
        single("NonMaxSuppression", floats(1, 0, 4), floats(1, 3, 0), i64(20)),
        single("STFT", floats(2, 300), np.int64(40), floats(64)),
        single("Gemm", floats(3, 0), floats(0, 4), floats(4), beta=2.0),
    ],
    ids=label,
)
def test_like_onnx_runtime(check, case):
    check(case, runtime, atol=2e-5)


def linear_attention(rule, heads, value_heads, decay_width, **attributes):
    decay = -np.abs(floats(2, 3, value_heads * decay_width)) if "gated" in rule else None
    rate = np.abs(floats(2, 3, 1 if decay_width == 1 else value_heads)) if "delta" in rule else None
    inputs = floats(2, 3, heads * 4), floats(2, 3, 8, seed=1) / 2, floats(2, 3, value_heads * 5)
    state = floats(2, value_heads, 4, 5)
    attributes |= {"q_num_heads": heads, "kv_num_heads": 2, "update_rule": rule}
    return single("LinearAttention", *inputs, state, decay, rate, opset=29, outputs=3, **attributes)


@pytest.mark.parametrize(
    "case",
    [
        single("Attention", Q, K, V, None, *PAST, opset=24, outputs=3, is_causal=1),
        single("Attention", Q, K, V, floats(3, 4), None, None, i64(4, 2), opset=24, is_causal=1),
        single("Attention", Q, K, V, opset=25, left_window_size=1, right_window_size=2),
        *(
            single("Attention", Q, K, V, HOLES, opset=25, outputs=4, qk_matmul_output_mode=mode, softcap=2.0)
            for mode in (1, 2, 3)
        ),
        *(linear_attention(rule, 4, 2, 4) for rule in ("linear", "gated", "delta", "gated_delta")),
        linear_attention("gated_delta", 2, 6, 1, v_num_heads=6),
        single(
            "CausalConvWithState", floats(2, 3, 5), floats(3, 1, 4), floats(3), opset=27, outputs=2, activation="silu"
        ),
        single(
            "CausalConvWithState",
            floats(2, 3, 1),
            floats(3, 1, 3),
            None,
            floats(2, 3, 4),
            opset=29,
            outputs=2,
            dilation=2,
        ),
        *(
            single(
                "GroupedMatMul",
                floats(rows, 5),
                floats(4, 6, 5),
                integers(0, 4, rows, 2),
                floats(4, 6),
                opset=29,
                transB=1,
            )
            for rows in (1, 7)
        ),
        single("Gemm", floats(2, 5, 3), floats(5, 4), floats(4), opset=29, transA=1),
        single("HammingWindow", np.int64(9), opset=29, alpha=0.6),
        single("Det", floats(3, 7, 7)),
        single("Det", np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 6]])),
    ],
    ids=label,
)
def test_like_the_reference(check, case):
    check(case, reference, atol=2e-5)


def test_flex_attention_applies_its_modifiers(check):
    double = graph([helper.make_node("Add", ["s", "s"], ["t"])], ["s"], ["t"])
    case = single("FlexAttention", Q, K, V, domain="ai.onnx.preview", scale=0.25, score_mod=double)
    case.model.opset_import.append(helper.make_opsetid("ai.onnx.preview", 1))
    check(case, reference(single("Attention", Q, K, V, opset=23, scale=0.5)), atol=2e-5)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("abcd,dcx->xba", [(2, 3, 4, 5), (5, 4, 6)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iji,j", [(3, 4, 3), (4,)]),
        ("iiji->ji", [(3, 3, 2, 3)]),
        ("bA,c", [(2, 3), (4,)]),
        ("ij,ij->j", [(1, 3), (4, 3)]),
        (",a->", [(), (3,)]),
        ("ab,bc", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(check, equation, shapes):
    arrays = [floats(*shape) for shape in shapes]
    check(single("Einsum", *arrays, equation=equation), [np.einsum(equation, *arrays)], atol=2e-5)


def parts(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@pytest.mark.parametrize("length", [1, 7, 400, 1000, 1021, 2 * 523, 4096])
def test_fourier_transforms(check, length):
    x = floats(2, 900, 2) / 30
    z, size = x[..., 0] + 1j * x[..., 1], np.int64(length)
    check(single("DFT", x, size), [parts(np.fft.fft(z, length))], atol=2e-5)
    check(single("DFT", x, size, inverse=1), [parts(np.fft.ifft(z, length))])
    check(single("DFT", x[..., :1], size, onesided=1), [parts(np.fft.rfft(z.real, length))], atol=2e-5)
    check(single("DFT", x, size, onesided=1, inverse=1), [parts(np.fft.irfft(z, length))[..., :1]])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (recurrent("GRU", "forward", np.int32([1, 2])), "sequence_lens has shape 2"),
        (recurrent("LSTM", "forward", activations=["Tanh"]), "must name 3 functions"),
        (single("Attention", Q[:, :3], K, V, opset=23), "3 heads cannot share 2"),
        (single("Attention", Q, K, V, floats(4, 5), opset=23), "does not broadcast"),
        (single("Einsum", floats(2, 3), floats(4), equation="ij,j"), "sizes 3 and 4"),
        (single("Einsum", floats(2, 3), equation="ij,j"), "more terms"),
        (single("Einsum", floats(2, 3), floats(3), equation="ij"), "fewer terms"),
        (single("Einsum", floats(2, 3), equation="ij->k"), "no input has"),
        (single("Einsum", floats(2, 3), equation="i.j"), "stray character"),
        (single("DFT", floats(1, 4, 1), np.int64(2**40)), "dft_length"),
        (single("STFT", floats(1, 4, 1), np.int64(0)), "frame_step = 0"),
        (single("Det", floats(2, 3)), "square"),
        (single("NegativeLogLikelihoodLoss", floats(2, 3), i64(0, 3)), "out of range"),
    ],
    ids=label,
)
def test_refused(refused, case, message):
    refused(case, message)
