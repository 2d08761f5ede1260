"""An output's reported dimension holds at every size, or is unknown."""

import length_graphs as graphs
import onnx
import pytest

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")


def shape_of(model):
    return kiln.Model(model).outputs[0].shape


def test_random_graphs():
    derived = 0
    for seed in range(150):
        model = graphs.random_model(seed)
        reported, peer = shape_of(model), graphs.reference(model)
        derived += None not in (reported or [None])
        for batch, n in [(1, 1), (1, 2), (2, 3), (1, 12), (3, 23), (1, 45), (1, 300)]:
            actual = peer.run(None, graphs.sample(batch, n))[0].shape
            for claim, size in zip(reported or actual, actual, strict=True):
                assert claim is None or eval(str(claim).replace("/", "//"), {"batch": batch, "n": n}) == size, seed
    assert derived > 80


@pytest.mark.parametrize("declared", ["1, n", "1, 512", "1, m"])
def test_a_slice_that_may_be_cut_short_is_unknown(declared):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[1, n] x) => (float[{declared}] y)
        <int64[1] start = {{0}}, int64[1] end = {{512}}, int64[1] axis = {{1}}>
        {{ y = Slice(x, start, end, axis) }}""")
    assert shape_of(model.SerializeToString()) == (1, "m" if "m" in declared else None)


def test_shape_arithmetic_is_followed():
    assert shape_of(graphs.build(graphs.UNIFORM)) == ("batch", "8*n+1", graphs.WIDTH)
