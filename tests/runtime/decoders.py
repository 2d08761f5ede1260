"""Small decoders with a key-value cache, in the two forms that exporters write."""

import numpy as np
import onnx
from onnx import numpy_helper

HEADS, KEY_HEADS, HEAD_SIZE, LAYERS = 4, 2, 16, 2
WIDTH = HEADS * HEAD_SIZE
CACHES = [f"{kind}{layer}" for layer in range(LAYERS) for kind in "kv"]

GROUPED_START = """
    used = ReduceSum(mask, one) last = Sub(used, one) seqlens = Cast<to = 6>(last)
    mask_shape = Shape(mask) total64 = Gather(mask_shape, second) total = Cast<to = 6>(total64)"""
GROUPED = """
    a#, present_k#, present_v# = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>(
        q#, new_k#, new_v#, k#, v#, seqlens, total, cosines, sines)"""
PLAIN_START = """
    mask_shape = Shape(mask) total = Gather(mask_shape, second) past_shape = Shape(k0) past = Gather(past_shape, third)
    keys = Range(first, total, second) queries = Range(past, total, second) column = Unsqueeze(queries, one)
    seen = LessOrEqual(keys, column) bias = Where(seen, nothing, hidden)"""
PLAIN = """
    q5# = Reshape(q#, query_shape) qt# = Transpose<perm = [0, 2, 3, 1, 4]>(q5#)
    k4# = Reshape(new_k#, key_shape) kt# = Transpose<perm = [0, 2, 1, 3]>(k4#) present_k# = Concat<axis = 2>(k#, kt#)
    v4# = Reshape(new_v#, key_shape) vt# = Transpose<perm = [0, 2, 1, 3]>(v4#) present_v# = Concat<axis = 2>(v#, vt#)
    k5# = Unsqueeze(present_k#, two) k5t# = Transpose<perm = [0, 1, 2, 4, 3]>(k5#) v5# = Unsqueeze(present_v#, two)
    scores# = MatMul(qt#, k5t#) masked# = Add(scores#, bias) weights# = Softmax(masked#) mixed# = MatMul(weights#, v5#)
    mt# = Transpose<perm = [0, 3, 1, 2, 4]>(mixed#) a# = Reshape(mt#, joined_shape)"""


def build(form):
    """`form` is "plain", "grouped", or "given": grouped, with the lengths as inputs."""
    random = np.random.default_rng(1)
    angles = np.outer(np.arange(1024), 0.5 ** np.arange(HEAD_SIZE // 2))
    weights = {"cosines": np.cos(angles), "sines": np.sin(angles), "nothing": 0.0, "hidden": -1e9}
    weights |= {"first": 0, "second": 1, "third": 2, "one": [1], "two": [2], "joined_shape": [0, 0, -1]}
    weights |= {"query_shape": [0, 0, KEY_HEADS, -1, HEAD_SIZE], "key_shape": [0, 0, -1, HEAD_SIZE]}
    body = {"plain": PLAIN_START, "grouped": GROUPED_START, "given": ""}[form]
    for i in range(LAYERS):
        for name, heads in ("q", HEADS), ("k", KEY_HEADS), ("v", KEY_HEADS):
            weights[f"w{name}{i}"] = random.standard_normal((WIDTH, heads * HEAD_SIZE)) / 12
        layer = " q# = MatMul(x#, wq#) new_k# = MatMul(x#, wk#) new_v# = MatMul(x#, wv#)"
        layer += PLAIN if form == "plain" else GROUPED
        body += f"{layer} x{i + 1} = Add(x#, a#)".replace("#", str(i))
    lengths = "int32[batch] seqlens, int32 total" if form == "given" else "int64[batch, all] mask"
    pasts = ", ".join(f"float[batch, {KEY_HEADS}, room, {HEAD_SIZE}] {name}" for name in CACHES)
    presents = ", ".join(f"float[batch, {KEY_HEADS}, after, {HEAD_SIZE}] present_{name}" for name in CACHES)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[batch, n, {WIDTH}] x0, {lengths}, {pasts})
        => (float[batch, n, {WIDTH}] x{LAYERS}, {presents}) {{{body}}}""")
    for name, value in weights.items():
        array = np.asarray(value)
        model.graph.initializer.append(
            numpy_helper.from_array(array.astype("f") if array.dtype.kind == "f" else array, name)
        )
    return model.SerializeToString()


def empty_cache(capacity=0, batch=1, fill=0.0):
    return {name: np.full((batch, KEY_HEADS, capacity, HEAD_SIZE), fill, np.float32) for name in CACHES}


def step(form, past, tokens, batch=1):
    feeds = {"x0": np.random.default_rng(past).standard_normal((batch, tokens, WIDTH), np.float32)}
    if form == "given":
        return feeds | {
            "seqlens": np.full(batch, past + tokens - 1, np.int32),
            "total": np.array(past + tokens, np.int32),
        }
    return feeds | {"mask": np.ones((batch, past + tokens), np.int64)}
