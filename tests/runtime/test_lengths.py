"""One plan serves a range of lengths, and never one that it is wrong for."""

import length_graphs as graphs
import numpy as np
import pytest

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")

# The graphs' own thresholds, their neighbours, and lengths that equal a fixed size.
SHAPES = [(1, n) for n in (17, 30, 12, 23, 40, 11, 5, 8, 16, 21, 41, 20, 74, 9, 2, 1, 3, 130, 6)]
SHAPES += [(2, 13), (3, 22), (5, 12), (2, 40), (8, 8), (7, 33)]


def open_session(model, device):
    return kiln.Session(model, device, threads=1, cache="none", tune="off")


def compare(model, device, shapes):
    """Gives the number of shapes that needed a plan."""
    session, peer, plans = open_session(model, device), graphs.reference(model), 0
    for shape in shapes:
        feeds, before = graphs.sample(*shape), session.figures.steps_planned
        (got,) = session.run(feeds).values()
        want = peer.run(None, feeds)[0]
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3, strict=True, err_msg=f"at {shape}")
        plans += session.figures.steps_planned > before
    return plans


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(device, seed, everything):
    count = (25 if device == "cpu" else seed % 4 == 0) * (10 if everything else 1)
    if not count:
        pytest.skip("a GPU compiles kernels for each graph, so it takes only some")
    for model in range(1000 * seed + 2, 1000 * seed + 2 + count):
        compare(graphs.random_model(model), device, SHAPES if device == "cpu" else SHAPES[:8])


@pytest.mark.parametrize("layer", graphs.UNIFORM, ids=lambda layer: layer.__name__)
def test_a_new_length_needs_no_plan(layer):
    model = graphs.build([graphs.dense, layer, graphs.dense])
    assert compare(model, "cpu", [(1, n) for n in (17, 30, 9, 64, 10, 300, 31)]) == 2
    assert compare(model, "cpu", [(6, 17), (9, 30), (7, 10), (12, 41), (5, 5)]) == 2


def test_positions_that_follow_from_a_length_need_no_plan():
    lengths = [(1, n) for n in (17, 30, 20, 64, 22, 300, 31, 40, 50, 33, 500)]
    model = graphs.build([graphs.dense, graphs.keep_by_table, graphs.dense])
    assert compare(model, "cpu", lengths) == compare(model, "cpu", lengths[:4])


def test_a_new_length_gives_what_a_plan_of_its_own_does(device):
    model = graphs.build([graphs.dense, graphs.waves, graphs.causal_attention, graphs.scale_by_length, graphs.double])
    session = open_session(model, device)
    for n in (20, 24, 7, 61):
        feeds = graphs.sample(1, n)
        for got, want in zip(session.run(feeds).values(), open_session(model, device).run(feeds).values(), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


def test_a_length_that_the_model_refuses_is_still_refused():
    session = open_session(graphs.build([graphs.position_table]), "cpu")
    for n in (20, 24, 5000):
        session.run(graphs.sample(1, n))
    with pytest.raises(kiln.InvalidArgumentError, match="do not broadcast"):
        session.run(graphs.sample(1, 5001))
