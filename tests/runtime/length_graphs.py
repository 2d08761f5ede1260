"""Random graphs whose sizes follow from a batch and a length, with the shape arithmetic that exporters write."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8
END = 2**63 - 1


class Graph:
    """Each layer takes [batch, some length, WIDTH] and gives the same, with a length of its own."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], []

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def noise(self, *shape):
        return self.random.standard_normal(shape) / 2

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self, x, axis=1):
        return self.op("Gather", self.op("Shape", x), axis)

    def sizes(self, *sizes):
        return self.op("Concat", *(self.op("Unsqueeze", s, [0]) if isinstance(s, str) else [s] for s in sizes), axis=0)

    def real(self, x):
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def positions(self, x):
        return self.op("Range", 0, self.size(x), 1)

    def channels_first(self, x, kind, *inputs, **attributes):
        y = self.op(kind, self.op("Transpose", x, perm=[0, 2, 1]), *inputs, **attributes)
        return self.op("Transpose", y, perm=[0, 2, 1])

    def model(self, *outputs):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "n", WIDTH])
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", [x], results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9).SerializeToString()


def dense(g, x):
    return g.op("Tanh", g.op("Add", g.op("MatMul", x, g.noise(WIDTH, WIDTH)), g.noise(WIDTH)))


def causal_attention(g, x):
    heads = g.op("Transpose", g.op("Reshape", x, g.sizes(g.size(x, 0), g.size(x), 2, -1)), perm=[0, 2, 1, 3])
    scores = g.op("MatMul", heads, g.op("Transpose", heads, perm=[0, 1, 3, 2]))
    hidden = g.op("ConstantOfShape", g.sizes(g.size(x), g.size(x)), value=helper.make_tensor("", 1, [1], [-1e4]))
    weights = g.op("Softmax", g.op("Add", g.op("Mul", scores, 0.1), g.op("Trilu", hidden, 1)), axis=-1)
    return g.op("Reshape", g.op("Transpose", g.op("MatMul", weights, heads), perm=[0, 2, 1, 3]), [0, 0, WIDTH])


def position_table(g, x):
    return g.op("Add", x, g.op("Slice", g.noise(1, 5000, WIDTH), [0], g.sizes(g.size(x)), [1]))


def last_position(g, x):
    return g.op("Add", x, g.op("Gather", g.noise(5000, WIDTH), g.size(x)))


def waves(g, x):
    return g.op("Add", x, g.op("Unsqueeze", g.op("Sin", g.op("Mul", g.real(g.positions(x)), 0.01)), [1]))


def scale_by_length(g, x):
    return g.op("Add", x, g.op("Reciprocal", g.op("Sqrt", g.real(g.size(x)))))


def scale_by_remainder(g, x):
    return g.op("Add", x, g.real(g.op("Mod", g.size(x), g.pick(2, 3, 37))))


def branch_on_length(g, x):
    def branch(kind):
        name = f"{kind}{len(g.nodes)}"
        return helper.make_graph([helper.make_node(kind, [x], [name])], name, [], [onnx.ValueInfoProto(name=name)])

    test = g.op(g.pick("Less", "Equal"), g.size(x), g.pick(12, 23, 40))
    return g.op("If", test, then_branch=branch("Neg"), else_branch=branch("Relu"))


def select_on_length(g, x):
    return g.op("Where", g.op(g.pick("Greater", "Equal"), g.size(x), g.pick(12, 23, 40)), x, g.op("Neg", x))


def crop(g, x):
    start, end, step = g.pick(
        (0, 20, 1), (1, END, 1), (-9, END, 1), (0, -1, 1), (0, END, 2), (-1, -END, -1), (2, 30, 3)
    )
    return g.op("Concat", g.op("Slice", x, [start], [end], [1], [step]), g.op("Slice", x, [0], [1], [1]), axis=1)


def first_half(g, x):
    return g.op("Slice", x, [0], g.sizes(g.op("Div", g.op("Add", g.size(x), 1), 2)), [1])


def pad(g, x):
    return g.op("Pad", x, [0, g.pick(0, 3), 0, 0, 2, 0], mode=g.pick("constant", "edge"))


def pad_to_least(g, x):
    missing = g.op("Max", g.op("Sub", 16, g.size(x)), 0)
    return g.op("Pad", x, g.sizes(0, 0, 0, 0, missing, 0))


def double(g, x):
    return g.op("Tile", x, [1, 2, 1]) if g.pick(0, 1) else g.op("Concat", x, g.op("Neg", x), axis=1)


def centre(g, x):
    return g.op("Sub", x, g.op(g.pick("ReduceMean", "ReduceMax"), x, [g.pick(0, 1, 2)]))


def running_sum(g, x):
    return g.op("Mul", g.op("CumSum", x, 1), 0.05)


def flat(g, x):
    rows = g.op("Gemm", g.op("Flatten", x, axis=2), g.noise(WIDTH, WIDTH))
    return g.op("Reshape", rows, g.sizes(g.size(x, 0), -1, WIDTH))


def regroup(g, x):
    return g.op("Reshape", g.op("Transpose", x, perm=[0, 2, 1]), g.op("Shape", x))


def convolve(g, x):
    settings = g.pick({"pads": [2, 2]}, {"pads": [2, 2], "strides": [2]}, {"pads": [18, 18], "dilations": [9]})
    return g.channels_first(x, "Conv", g.noise(WIDTH, WIDTH, 5) / 3, **settings)


def stretch(g, x):
    if g.pick(0, 1):
        return g.channels_first(x, "Resize", "", [1.0, 1.0, 2.0])
    return g.channels_first(x, "ConvTranspose", g.noise(WIDTH, WIDTH, 4) / 3, strides=[2], pads=[1, 1])


def pool(g, x):
    return g.channels_first(x, "MaxPool", kernel_shape=[3], pads=[1, 1], strides=[g.pick(1, 2)], ceil_mode=g.pick(0, 1))


def interpolate(g, x):
    where = g.pick("half_pixel", "pytorch_half_pixel", "asymmetric")
    longer = g.channels_first(x, "Resize", "", [1.0, 1.0, 6.0], mode="linear", coordinate_transformation_mode=where)
    return g.channels_first(
        longer, "Resize", "", [1.0, 1.0, 1 / 3], mode="linear", coordinate_transformation_mode=where
    )


def spectrum(g, x):
    """As a vocoder does: samples from frames, and frames from those."""
    samples = g.channels_first(g.op("ReduceMean", x, [2]), "Resize", "", [1.0, 1.0, 4.0])
    frames = g.op("STFT", g.op("Pad", samples, [0, 3, 0, 0, 3, 0], mode="reflect"), 2, g.noise(6), 6)
    return g.op("Reshape", frames, [0, 0, WIDTH])


def keep_by_table(g, x):
    chosen = g.op("NonZero", g.op("Greater", g.op("Slice", g.noise(5000), [0], g.sizes(g.size(x))), -1.0))
    return g.op("Gather", x, g.op("Squeeze", chosen, [0]), axis=1)


def swap_halves(g, x):
    left, right = g.op("Split", x, outputs=2, axis=2, num_outputs=2)
    return g.op("LayerNormalization", g.op("Concat", right, left, axis=2), g.noise(WIDTH), epsilon=0.1)


# Their lengths are polynomials in the input's, and so are all that they compute from them.
UNIFORM = [dense, causal_attention, position_table, last_position, waves, scale_by_length, double, centre]
UNIFORM += [running_sum, flat, swap_halves, interpolate, spectrum]
LAYERS = [*UNIFORM, scale_by_remainder, branch_on_length, select_on_length, crop, first_half, pad, pad_to_least]
LAYERS += [regroup, convolve, stretch, pool]


def build(layers, seed=0):
    g, y = Graph(seed), "x"
    for layer in layers:
        y = layer(g, y)
    return g.model(y)


def random_model(seed):
    return build(np.random.default_rng(seed).choice(LAYERS, 1 + seed % 4), seed)


def reference(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def sample(batch, length):
    return {"x": np.random.default_rng(length).standard_normal((batch, length, WIDTH), np.float32)}
