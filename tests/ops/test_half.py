"""In an fp16 model, only a Cast and the tensors that are stored round, or overflow."""

import numpy as np
import onnx
import pytest
from cases import Fixed, floats, i64, network, runtime

X = floats(1, 4, 6, 16)
X[..., 3] = 800  # its square is past fp16's range
CONSTANTS = {"two": 2, "epsilon": 1e-5, "half": 0.5, "ones": np.full((4, 4, 1, 1), 0.25), "x0": X}
ROOT = "e = Add(v, epsilon)\nr = Sqrt(e)\ny = Div(x, r)"
NORMS = {
    "layer_norm": "m = ReduceMean<axes=[-1]>(x)\nd = Sub(x, m)\ns = Pow(d, two)\nv = ReduceMean<axes=[-1]>(s)\n"
    "e = Add(v, epsilon)\nr = Sqrt(e)\ny = Div(d, r)",
    "across_channels": f"s = Pow(x, two)\nv = ReduceMean<axes=[1]>(s)\n{ROOT}",
    "by_sum": f"s = Mul(x, x)\nv = ReduceSum(s, last)\n{ROOT}",
    "sum_of_squares": f"v = ReduceSumSquare<axes=[-1]>(x)\n{ROOT}",
    "root_by_power": "s = Pow(x, two)\nv = ReduceMean<axes=[2]>(s)\nr = Pow(v, half)\ny = Div(x, r)",
    "by_pooling": f"s = Mul(x, x)\nv = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(s)\n{ROOT}",
    "by_convolution": f"s = Mul(x, x)\nv = Conv(s, ones)\n{ROOT}",
    "of_weights": "s = Pow(x0, two)\nv = ReduceMean<axes=[-1]>(s)\nr = Sqrt(v)\ny = Div(x, r)",
}


def model(text, dtype):
    nodes = [onnx.parser.parse_node(line) for line in text.split("\n")]
    values = {name: Fixed(np.float16(value).astype(dtype)) for name, value in CONSTANTS.items()}
    return network(nodes, values | {"last": Fixed(i64(-1)), "x": np.float16(X).astype(dtype)}, ["y"], 17)


@pytest.mark.parametrize("name", NORMS)
def test_a_spelled_out_norm_has_the_range_of_fp32(check, name):
    expected = runtime(model(NORMS[name], np.float32))[0]
    check(model(NORMS[name], np.float16), [expected.astype(np.float16)], rtol=4e-3, atol=1e-4)


def test_the_models_own_cast_rounds(check):
    text = "w = Cast<to=1>(x)\ns = Mul(w, w)\nh = Cast<to=10>(s)\ny = Cast<to=1>(h)"
    with np.errstate(over="ignore"):
        check(model(text, np.float16), [np.float32(np.float16(np.float32(np.float16(X)) ** 2))], rtol=0, atol=0)
