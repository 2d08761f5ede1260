"""Decoding with a key-value cache, beside ONNX Runtime."""

import decoders
import numpy as np
import onnx
import pytest
from length_graphs import reference

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")
PROMPT = 7
RESULT = f"x{decoders.LAYERS}"


def expected_steps(form, tokens, batch=1):
    """Yields each step's inputs but the cache, and the peer's outputs."""
    peer, cache = reference(decoders.build(form)), decoders.empty_cache(batch=batch)
    for past in [0, *range(PROMPT, PROMPT + tokens)]:
        feeds = decoders.step(form, past, 1 if past else PROMPT, batch)
        result, *presents = peer.run(None, feeds | cache)
        cache = dict(zip(decoders.CACHES, presents, strict=True))
        yield feeds, result, cache


def open_session(form, device, **options):
    return kiln.Session(decoders.build(form), device, threads=1, cache="none", tune="off", **options)


def work(session):
    figures = session.figures
    return figures.steps_planned, figures.kernels_compiled, figures.tuning_trials, figures.host_steps


@pytest.mark.parametrize("form", ["plain", "grouped", "given"])
def test_outputs_fed_back(device, form):
    session, cache, done = open_session(form, device), decoders.empty_cache(), []
    for feeds, want, want_cache in expected_steps(form, 200 if device == "cpu" else 70):
        before = {name: array.copy() for name, array in cache.items()}
        results = session.run(feeds | cache)
        np.testing.assert_allclose(results[RESULT], want, atol=2e-4)
        for name in cache:
            np.testing.assert_allclose(results[f"present_{name}"], want_cache[name], atol=2e-4, strict=True)
            np.testing.assert_array_equal(cache[name], before[name])
        cache = {name: results[f"present_{name}"] for name in cache}
        done.append(work(session))
    assert done[-1] == done[1]
    assert session.figures.host_steps == 0


@pytest.mark.parametrize(("form", "batch"), [("grouped", 1), ("given", 1), ("grouped", 3)])
def test_one_buffer_for_past_and_present(device, form, batch):
    fill = np.nan if device == "cpu" else 0  # a GPU works on a copy of the host's buffer, and clears the rest of it
    session, cache, done = open_session(form, device), decoders.empty_cache(64, batch, fill), []
    for feeds, want, want_cache in expected_steps(form, 64 - PROMPT, batch):
        session.bind(feeds | cache, {f"present_{name}": array for name, array in cache.items()})
        np.testing.assert_allclose(session.run_bound()[RESULT], want, atol=2e-4)
        for name, array in cache.items():
            used = want_cache[name].shape[2]
            np.testing.assert_allclose(array[:, :, :used], want_cache[name], atol=2e-4)
            np.testing.assert_array_equal(array[:, :, used:], fill)
        done.append(work(session))
    assert done[-2] == done[1]


@pytest.mark.parametrize(("form", "capacity"), [("plain", 0), ("grouped", 0), ("grouped", 256)])
def test_the_cache_stays_on_the_device(device, form, capacity):
    session, done, kept = open_session(form, device, outputs_on_device=True), [], []
    cache = {name: session.to_device(array) for name, array in decoders.empty_cache(capacity).items()}
    for feeds, want, want_cache in expected_steps(form, 200):
        results = session.run(feeds | cache, into={f"present_{name}": cache[name] for name in cache if capacity})
        np.testing.assert_allclose(results[RESULT], want, atol=2e-4)
        cache = {name: results[f"present_{name}"] for name in cache}
        done.append(work(session))
        if len(done) % 50 == 1:
            kept.append((cache["k0"], want_cache["k0"]))
    for array, want in kept:
        assert isinstance(array, np.ndarray if device == "cpu" else kiln.DeviceArray)
        np.testing.assert_allclose(np.asarray(array)[:, :, : want.shape[2]], want, atol=2e-4)
    assert done[-1] == done[1]
    assert session.figures.host_steps == 0


def test_the_work_follows_the_tokens_and_not_the_capacity():
    flops = []
    for capacity in (32, 1024):
        session, cache = open_session("grouped", "cpu"), decoders.empty_cache(capacity)
        session.bind(decoders.step("grouped", 20, 1) | cache, {f"present_{name}": cache[name] for name in cache})
        session.run_bound()
        flops.append(session.figures.flops)
    assert flops[0] == flops[1]


def test_a_full_buffer_is_an_error():
    session, cache = open_session("given", "cpu"), decoders.empty_cache(16)
    feeds = decoders.step("given", 10, 1) | {"seqlens": np.array([16], np.int32)}
    session.bind(feeds | cache, {f"present_{name}": cache[name] for name in cache})
    with pytest.raises(kiln.InvalidArgumentError, match="out of range"):
        session.run_bound()


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("hidden", [slice(0), slice(0, 290), slice(100, 400), slice(None)])
def test_one_query_is_split_over_the_keys(threads, hidden):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[3, 1, 32] q, float[3, 32, 401] k, float[3, 401, 20] v, float[401] mask) => (float[3, 1, 20] y)
        { scores = MatMul(q, k) masked = Add(scores, mask) weights = Softmax(masked) y = MatMul(weights, v) }""")
    random = np.random.default_rng(1)
    shapes = {"q": (3, 1, 32), "k": (3, 32, 401), "v": (3, 401, 20), "mask": (401,)}
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    feeds["mask"][hidden] = -np.inf
    feeds["k"][1, 0, 300] = np.nan if hidden == slice(0) else 0
    with np.errstate(invalid="ignore"):
        weights = np.exp((feeds["q"] @ feeds["k"] + feeds["mask"]).astype(float))
        want = weights / weights.sum(-1, keepdims=True) @ feeds["v"]
    session = kiln.Session(model.SerializeToString(), "cpu", threads=threads, cache="none", tune="off")
    np.testing.assert_allclose(session.run(feeds)["y"], want, atol=1e-4)
