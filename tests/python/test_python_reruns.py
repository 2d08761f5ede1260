"""Operators that keep plans or tables from one run to the next, on inputs that change."""

import numpy as np
import onnx
import onnxruntime
import pytest

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")
RANDOM = np.random.default_rng(2)

HALVING = """(float[n] x, bool start) => (float[] y, float[] rows) {
    y, rows = Loop ("", start, x) <body = body (int64 i, bool c, float[n] p) => (bool go, float[n] r, float[1] top) {
        half = Constant <value_float = 0.5> () r = Mul(p, half) top = ReduceMax(r) go = Less(half, top)
    }>
}"""
ENCODING = """(string[n] x) => (int64[] y, float[] hot, float[] counts) {
    y = ai.onnx.ml.LabelEncoder <keys_strings = ["a", "b", "é"], values_int64s = [5, 6, 7]> (x)
    hot = ai.onnx.ml.OneHotEncoder <cats_strings = ["é", "a"]> (x)
    counts = TfIdfVectorizer <mode = "TF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 1,
        pool_strings = ["a", "b", "a", "b", "é", "a"], ngram_counts = [0, 2], ngram_indexes = [3, 1, 0, 2]> (x)
}"""
SELECTING = """(float[n, 37] x) => (int64[] at, float[] kinds, int64[] firsts, int64[] groups) {
    at = NonZero(x) kinds, firsts, groups = Unique(x)
}"""


@pytest.mark.parametrize(
    ("graph", "feeds"),
    [
        (HALVING, lambda n: {"x": RANDOM.random(n, np.float32) * 10**n, "start": np.array(n != 2)}),
        (ENCODING, lambda n: {"x": RANDOM.choice(["a", "b", "é", "other"], 9 * n).astype(object)}),
        (SELECTING, lambda n: {"x": (RANDOM.standard_normal((n, 37)) * n / 4).round().astype(np.float32) + 0}),
    ],
    ids=["loop", "encoders", "selection"],
)
def test_earlier_results_stay_and_later_ones_are_right(device, graph, feeds):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> g' + graph)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    session = kiln.Session(model.SerializeToString(), device, cache="none", tune="off")
    runs = [(given, session.run(given)) for given in map(feeds, (3, 3, 5, 2, 3))]
    del session
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    for given, results in runs:
        for ours, theirs in zip(results.values(), peer.run(None, given), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "axis"), [((3, 4500), 1), ((70, 37), 0), ((301, 5), 1)])
def test_the_cpu_takes_the_first_nan_as_the_best(dtype, shape, axis):
    x = np.where(RANDOM.random(shape) < 1 / shape[axis], np.nan, RANDOM.standard_normal(shape)).astype(dtype)
    kind = "float" if dtype == np.float32 else "double"
    nodes = f"y = ArgMax <axis = {axis}> (x) z = ArgMin <axis = {axis}> (x)"
    text = (
        f'<ir_version: 10, opset_import: ["": 21]> g ({kind}[m, n] x) => (int64[?, ?] y, int64[?, ?] z) {{ {nodes} }}'
    )
    results = kiln.Session(onnx.parser.parse_model(text).SerializeToString(), "cpu", cache="none").run({"x": x})
    np.testing.assert_array_equal(results["y"], x.argmax(axis, keepdims=True))
    np.testing.assert_array_equal(results["z"], x.argmin(axis, keepdims=True))


def open_graph(graph, device):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g' + graph)
    return kiln.Session(model.SerializeToString(), device, cache="none", tune="off")


@pytest.mark.parametrize("shape", [(0,), (0, 3), (1,), (5000,), (7, 1, 45)])
def test_nonzero_needs_no_host_step(device, shape):
    sizes = ",".join("abc"[: len(shape)])
    session = open_graph(f"(float[{sizes}] x) => (int64[?,?] at) {{ y = Neg(x) at = NonZero(y) }}", device)
    for share in (0.5, 0.3, 0.7, 0, 1, 0.4):
        x = np.where(RANDOM.random(shape) < share, RANDOM.choice([np.nan, -2, 1e-30], shape), 0).astype(np.float32)
        np.testing.assert_array_equal(session.run({"x": x})["at"], np.nonzero(x), strict=True)
        assert session.figures.host_steps == 0


@pytest.mark.parametrize(
    "node",
    [
        "RandomUniform <seed = 3.0, shape = [4, 50]> ()",
        "RandomNormalLike <seed = 3.0> (x)",
        "Bernoulli <seed = 3.0> (x)",
        "Multinomial <seed = 3.0, sample_size = 20> (x)",
    ],
    ids=lambda node: node.split()[0],
)
def test_a_seed_gives_one_sequence_on_every_device(device, node):
    graph = f"(float[4, n] x) => (float[?,?] y) {{ drawn = {node} y = Cast <to = 1> (drawn) }}"
    feeds = [{"x": np.full((4, n), 0.5, np.float32)} for n in (50, 50, 31, 44, 37)]
    on_cpu, on_device = open_graph(graph, "cpu"), open_graph(graph, device)
    expected = [on_cpu.run(feed)["y"] for feed in feeds]
    assert not np.array_equal(expected[0], expected[1])
    for feed, numbers in zip(feeds, expected, strict=True):
        np.testing.assert_allclose(on_device.run(feed)["y"], numbers, atol=1e-3)
        assert on_device.figures.host_steps == 0
