"""Spelled-out normalisations and attention become one step each, and their near misses are left alone."""

import json

import numpy as np
import onnx
import pytest
from cases import Fixed, floats, i64, network

X = floats(2, 5, 12)
HEADS = {name: floats(2, 3, 6, 4, seed=seed) for seed, name in enumerate("qkv")}
CAUSAL = np.tri(6, dtype=bool)
BLIND_ROW = np.where(CAUSAL & (np.arange(6) != 2)[:, None], 0, -np.inf).astype(np.float32)


def parsed(text, outputs="y", **values):
    """A model from nodes in ONNX's text syntax. Numbers and tuples among the values are constants."""
    nodes = [onnx.parser.parse_node(line.strip()) for line in text.strip().split("\n")]
    constants = {float: lambda v: Fixed(np.float32(v)), tuple: lambda v: Fixed(i64(*v))}
    return network(
        nodes, {name: constants.get(type(v), lambda v: v)(v) for name, v in values.items()}, outputs.split(), 17
    )


def norm(squared="d", divided="y = Div(d, s)", mean_axes="-1", axes="-1", centre="d = Sub(x, m)", **values):
    text = f"""m = ReduceMean<axes=[{mean_axes}]>(x)
        {centre}
        again = Sub(x, m)
        p = Pow({squared}, power)
        v = ReduceMean<axes=[{axes}]>(p)
        e = Add(v, epsilon)
        s = Sqrt(e)
        {divided}"""
    return parsed(text, **{"x": X, "power": 2.0, "epsilon": 0.1} | values)


def attention(scores="s = Mul(p, c)", weights="w = Softmax(s)", keys="t = Transpose<perm=[0,1,3,2]>(k)", **values):
    text = f"""{keys}
        p = MatMul(q, t)
        {scores}
        {weights}
        y = MatMul(w, v)"""
    return parsed(text, **HEADS | {"c": 0.5, "zero": 0.0} | values)


MASKED = "d = Div(p, c)\ns = Add(mask, d)"
GUARDED = "u = Softmax(s)\nbad = IsNaN(u)\nw = Where(bad, zero, u)"
WINDOWS = "a = Add(p, bias)\nr = Reshape(a, split)\nb = Add(r, shift)\ns = Reshape(b, joined)"
PROJECTED_KEYS = """f = MatMul(x, weight)
    g = Add(f, bias)
    h = Reshape(g, split)
    i = Transpose<perm=[0,2,1,3]>(h)
    j = Reshape(i, flat)
    l = Transpose<perm=[0,2,1]>(j)
    m = Reshape(l, unflat)
    t = Mul(m, c)"""
WINDOW_HEADS = {name: floats(4, 3, 6, 4, seed=seed) for seed, name in enumerate("qkv")}


def hiding(value, queries=6, low=-np.inf, scores="s = Where(mask, p, low)"):
    """Attention in which `value` lies in keys that Where hides."""
    keys, mask = floats(2, 3, 6, 4), np.array([1, 0, 1, 1, 1, 0], bool)
    keys[:, :, ~mask, 1] = value
    return attention(scores, q=floats(2, 3, queries, 4), k=keys, mask=mask, low=float(low))


# A case, then the primitives that it must come to.
FUSED = {
    "layer_norm": (norm(), "normalize"),
    "two_axes": (norm(mean_axes="1,2", axes="1,2"), "normalize"),
    "centred_twice": (norm(squared="again"), "normalize"),
    "affine": (norm(divided="n = Div(d, s)\na = Mul(n, g)\ny = Add(a, g)", g=Fixed(floats(12))), "normalize"),
    "rms": (norm(squared="x", divided="r = Reciprocal(s)\ny = Mul(r, x)"), "normalize"),
    "rms_of_another_mean": (norm(mean_axes="1"), "reduce map normalize"),
    "scaled": (attention(), "attention"),
    "plain": (attention(scores="s = Identity(p)"), "attention"),
    "masked": (attention(MASKED, mask=floats(2, 1, 1, 6)), "attention"),
    "guarded": (attention(MASKED, GUARDED, mask=BLIND_ROW), "attention"),
    "unguarded": (attention(MASKED, mask=BLIND_ROW), "attention"),
    "mask_then_scale": (attention("a = Add(p, mask)\ns = Mul(a, c)", mask=floats(6, 6)), "map attention"),
    "where": (attention("s = Where(mask, p, low)", mask=CAUSAL, low=-3e38), "map attention"),
    "hidden_nan": (hiding(np.nan, 19), "map attention"),
    "hidden_nan_for_one_query": (hiding(np.nan, 1, low=-3e38), "map attention"),
    "hidden_infinity": (hiding(np.inf, scores="h = Where(mask, p, low)\ns = Mul(h, c)"), "map attention"),
    "hidden_outlier": (hiding(1e35, low=-1e30), "map attention"),
    "shared_keys": (attention(k=floats(2, 1, 6, 4), v=floats(2, 1, 6, 5)), "attention"),
    "one_query": (attention(q=floats(2, 3, 1, 4)), "attention"),
    "scaled_keys": (attention("s = Identity(p)", keys="u = Transpose<perm=[0,1,3,2]>(k)\nt = Mul(u, c)"), "attention"),
    "projected_keys": (
        attention(
            keys=PROJECTED_KEYS,
            x=floats(2, 6, 12),
            weight=Fixed(floats(12, 12) / 3),
            bias=Fixed(floats(12)),
            split=(2, 6, 3, 4),
            flat=(6, 6, 4),
            unflat=(2, 3, 4, 6),
        ),
        "matmul attention",
    ),
    "windows": (
        attention(
            WINDOWS,
            **WINDOW_HEADS,
            bias=floats(3, 6, 6),
            shift=floats(2, 1, 6, 6),
            split=(2, 2, 3, 6, 6),
            joined=(4, 3, 6, 6),
        ),
        "map attention",
    ),
}

NEAR_MISSES = {
    "fourth_power": norm(power=4.0),
    "other_axis": norm(mean_axes="1", axes="1"),
    "other_dividend": norm(divided="y = Div(x, s)"),
    "inverted": norm(divided="y = Div(s, d)"),
    "twice_the_inverse": norm(divided="r = Div(power, s)\ny = Mul(d, r)"),
    "transposed_deviation": norm(x=floats(5, 5), divided="t = Transpose(s)\ny = Div(d, t)"),
    "epsilon_for_each_row": norm(epsilon=floats(5, 1) ** 2),
    "softmax_of_columns": attention(weights="w = Softmax<axis=2>(s)"),
    "transposed_weights": attention(weights="u = Softmax(s)\nw = Transpose<perm=[0,1,3,2]>(u)"),
    "log_softmax": attention(weights="w = LogSoftmax(s)"),
    "weights_are_an_output": attention(outputs="y w"),
    "capped": attention("s = Tanh(p)"),
    "squared": attention("s = Mul(p, p)"),
    "scale_for_each_head": attention(c=floats(3, 1, 1)),
    "mild_where": attention("s = Where(mask, p, low)", mask=CAUSAL, low=-2.0),
    "where_made_mild": hiding(1e35, low=-1e30, scores="h = Where(mask, p, low)\ns = Mul(h, c)"),
    "guard_of_one": attention(MASKED, GUARDED, mask=BLIND_ROW, zero=1.0),
    "symmetrised": attention("u = Transpose<perm=[0,1,3,2]>(p)\ns = Add(p, u)"),
    "heads_mixed_with_keys": attention("s = Transpose<perm=[0,3,2,1]>(p)", v=floats(2, 6, 3, 4)),
}


@pytest.fixture
def primitives(kiln, tmp_path):
    def profile(case):
        onnx.save(case.model, tmp_path / "profiled.onnx")
        options = "--device", "cpu", "--tune", "off", "--runs", 1, "--profile", "--json"
        report = json.loads(kiln("bench", tmp_path / "profiled.onnx", *options).stdout)
        return [step["kernel"].split("_")[0] for step in report["profile"]]

    return profile


@pytest.mark.parametrize("name", FUSED)
def test_fused(check, primitives, name):
    case, expected = FUSED[name]
    check(case, atol=2e-5)
    assert primitives(case) == expected.split()


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss(check, primitives, name):
    case = NEAR_MISSES[name]
    check(case, atol=2e-5)
    assert ("attention" if "q" in case.inputs else "normalize") not in primitives(case)
