"""A NaN, an infinity or a huge value changes only the outputs of a convolution whose windows hold it."""

import numpy as np
import pytest
from cases import Fixed, floats, network
from onnx import helper

kiln = pytest.importorskip("kiln")

LAYERS = {  # the input's shape, the weights' shape, and attributes
    "few_tiles": ((2, 24, 13, 11), (19, 24, 3, 3), {"pads": [1, 1, 1, 1]}),
    "many_tiles": ((1, 32, 131, 113), (32, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
    "wide": ((1, 80, 50, 55), (72, 80, 3, 3), {}),
    "dilated": ((1, 32, 41, 37), (32, 32, 3, 3), {"dilations": [2, 2], "pads": [2, 2, 2, 2]}),
    "5x5": ((1, 32, 33, 47), (32, 32, 5, 5), {"pads": [2, 2, 2, 2]}),
    "1x7": ((1, 64, 17, 35), (64, 64, 1, 7), {"pads": [0, 3, 0, 3]}),
    "sound": ((1, 64, 1, 1201), (64, 64, 1, 3), {"pads": [0, 3, 0, 3], "dilations": [1, 3]}),
}


def convolve(x, w, pads=(0, 0, 0, 0), dilations=(1, 1)):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), pads[0::2], pads[1::2]])
    height, width = (x.shape[2 + i] - (w.shape[2 + i] - 1) * dilations[i] for i in range(2))
    total = 0
    for i, j in np.ndindex(w.shape[2:]):
        under = x[:, :, i * dilations[0] :, j * dilations[1] :][:, :, :height, :width]
        total = total + np.tensordot(w[:, :, i, j], under, (1, 1)).swapaxes(0, 1)
    return total


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e10, 1e6, 1e30])
@pytest.mark.parametrize("layer", LAYERS)
def test_outliers_stay_in_their_windows(layer, value):
    shape, weights_shape, attributes = LAYERS[layer]
    x, w, bias = floats(*shape), floats(*weights_shape) / 16, floats(weights_shape[0])
    rng = np.random.default_rng(1)
    for _ in range(5):
        x[tuple(rng.integers(shape))] = value
    x[0, 3, 0, 0] = x[-1, -1, -1, -1] = value
    x[0, 1, : shape[2] // 3 + 1, -shape[3] // 4 :] = value  # a region with no data
    nodes = [helper.make_node("Conv", ["x", "w", "b"], ["c"], **attributes), helper.make_node("Neg", ["c"], ["y"])]
    case = network(nodes, {"x": x, "w": Fixed(w), "b": Fixed(bias)}, ["y"])

    session = kiln.Session(case.model.SerializeToString(), device="cpu", tune="off", cache="none")
    got = session.run(case.inputs)["y"]

    with np.errstate(invalid="ignore"):
        want = -convolve(x, w, **attributes) - bias[:, None, None]
        typical = np.full(w.shape, w.var())
        scale = np.sqrt(convolve(x.astype(np.float64) ** 2, typical, **attributes)) + 1  # of each window's own inputs
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert finite.mean() > 0.1
    assert (np.abs(got[finite] - want[finite]) / scale[finite]).max() < 1e-4
