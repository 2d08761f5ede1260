"""Random graphs. Each recipe adds a node, or a pattern of a few, that reads `x`."""

import contextlib
import math

import numpy as np
from onnx import TensorProto, helper
from sketch import Refused, Sketch

RECIPES = []


def recipe(weight, least_rank=0, floats=False):
    def register(function):
        def guarded(g, x):
            need(x.rank >= least_rank and (x.dtype.kind == "f" or not floats))
            function(g, x)

        RECIPES.extend([guarded] * weight)
        return function

    return register


def need(condition):
    if not condition:
        raise Refused


def any_axis(g, x):
    return g.between(-x.rank, x.rank - 1)


def some_axes(g, x):
    axes = g.rng.permutation(x.rank)[: g.between(1, x.rank)]
    return [int(axis) - g.choose(0, x.rank) for axis in axes]


def earlier(g, x, fits):
    """Another value of x's type, which closes a diamond; or None."""
    found = [value for value in g.values if value.dtype == x.dtype and fits(value.shape)]
    return g.choose(*found) if found and g.chance(0.7) else None


def partner(g, x):
    """A value that broadcasts to x."""

    def fits(shape):
        return len(shape) <= x.rank and all(a in (1, b) for a, b in zip(shape[::-1], x.shape[::-1], strict=False))

    shape = [g.choose(size, 1) for size in x.shape[g.choose(0, g.between(0, x.rank)) :]]
    return earlier(g, x, fits) or g.random(shape, x.dtype)


def per_channel(g, x, count=None):
    return g.random([count or x.shape[1]], x.dtype, fixed=0.9)


# ---- Elementwise ----


@recipe(6)
def unary(g, x):
    smooth = ("Sigmoid", "Tanh", "Erf", "Softplus", "Softsign", "HardSigmoid", "Elu", "Selu", "Sin", "Exp", "Gelu")
    g.add(g.choose("Relu", "Relu", "Neg", "Abs", "Identity", "HardSwish", "Floor", "Sign", "Sqrt", *smooth), x)


@recipe(3, floats=True)
def activation(g, x):
    g.choose(
        lambda: g.add("LeakyRelu", x, alpha=g.choose(0.2, 1.5, -0.5)),
        lambda: g.add("PRelu", x, partner(g, x)),
        lambda: g.add("Clip", x, g.choose(None, g.number(-0.5, x.dtype)), g.number(g.choose(0.5, 6), x.dtype)),
        lambda: g.add("Mul", x, g.add("Sigmoid", x)),
    )()


@recipe(9)
def binary(g, x):
    pair = [x, partner(g, x)][:: g.choose(1, -1)]
    g.add(g.choose("Add", "Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "Mean"), *pair)


@recipe(1)
def divide(g, x):
    g.add("Div", x, g.add("Add", g.add("Abs", partner(g, x)), g.number(1, x.dtype)))


@recipe(1)
def where(g, x):
    g.add("Where", g.add(g.choose("Less", "GreaterOrEqual", "Equal"), x, partner(g, x)), partner(g, x), x)


@recipe(2)
def cast(g, x):
    types = [np.float32, np.float32, np.float64, np.int32, np.int64, np.int8, np.bool_]
    target = np.dtype(g.choose(*types, *[np.float16] * 3 * (g.precision == "half")))
    need(target != np.int8 or x.dtype.kind != "f" or np.abs(x.array).max(initial=0) < 127)  # else it is undefined
    g.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(target))


@recipe(1, floats=True)
def quantize(g, x):
    scale, zero = g.number(g.choose(0.05, 0.25), x.dtype), g.number(g.between(0, 99), g.choose(np.int8, np.uint8))
    g.add("DequantizeLinear", g.add("QuantizeLinear", x, scale, zero), scale, zero)


# ---- Movement ----


@recipe(4, 2)
def transpose(g, x):
    g.add("Transpose", x, perm=g.rng.permutation(x.rank).tolist())


@recipe(4, 1)
def reshape(g, x):
    need(x.array.size)
    shape, axis = list(x.shape), g.between(0, x.rank - 1)
    for _ in range(g.between(1, 2)):  # join two neighbours, split an axis, or both
        size = math.prod(shape[axis : axis + (joined := g.between(1, 2))])
        factor = g.choose(*[n for n in range(1, min(size, 64) + 1) if size % n == 0])
        shape[axis : axis + joined] = g.choose([size], [factor, size // factor])
    shape[axis] = g.choose(shape[axis], -1)
    g.add("Reshape", x, g.ints(shape))


@recipe(2)
def change_rank(g, x):
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    g.choose(
        lambda: g.add("Unsqueeze", x, g.ints([g.between(-x.rank - 1, x.rank)])),
        lambda: g.add("Squeeze", x, g.ints(ones[:1] or [0])),
        lambda: g.add("Flatten", x, axis=g.between(0, x.rank)),
    )()


@recipe(4, 1)
def slice_(g, x):
    axes = some_axes(g, x)[:2]
    steps = [g.choose(1, 1, 1, 2, 3, -1, -2) for _ in axes]
    ends = [(g.between(0, x.shape[axis] // 2), g.choose(x.shape[axis] // 2 + g.between(0, 20), -1)) for axis in axes]
    starts, stops = zip(
        *(pair if step > 0 else pair[::-1] for pair, step in zip(ends, steps, strict=True)), strict=True
    )
    g.add("Slice", x, g.ints(starts), g.ints(stops), g.ints(axes), g.ints(steps))


@recipe(2, 1)
def split(g, x):
    axis = any_axis(g, x)
    need(x.shape[axis] > 1)
    first = g.choose(x.shape[axis] // 2, g.between(1, x.shape[axis] - 1))
    g.add("Split", x, g.ints([first, x.shape[axis] - first]), axis=axis, outputs=2)


@recipe(5, 1)
def concat(g, x):
    axis = g.choose(min(1, x.rank - 1), any_axis(g, x)) % x.rank

    def resized(shape, size):
        return (*shape[:axis], size, *shape[axis + 1 :])

    def fits(shape):
        return len(shape) == x.rank and resized(shape, 0) == resized(x.shape, 0)

    pieces = [
        earlier(g, x, fits) or g.random(resized(x.shape, g.between(1, 4)), x.dtype) for _ in range(g.between(1, 3))
    ]
    pieces.insert(g.between(0, len(pieces)), x)
    g.add("Concat", *pieces, axis=axis)


@recipe(2, 1)
def repeat(g, x):
    g.choose(
        lambda: g.add("Expand", x, g.ints([g.between(1, 3) if size == 1 else 1 for size in x.shape])),
        lambda: g.add("Expand", partner(g, x), g.add("Shape", x)),
        lambda: g.add("Tile", x, g.ints([g.choose(1, 1, 2) for _ in x.shape])),
    )()


@recipe(3, 1)
def pad(g, x):
    mode = g.choose("constant", "constant", "reflect", "edge", "wrap" if g.opset >= 19 else "edge")
    first = g.choose(0, min(2, x.rank - 1))
    least = -1 if mode == "constant" and min(x.shape) > 2 and g.chance(0.3) else 0
    widths = [g.between(least, max(0, min(2, size - 1))) * (i >= first) for _ in "ab" for i, size in enumerate(x.shape)]
    fill = g.number(g.choose(0, 1), x.dtype) if mode == "constant" and g.chance(0.5) else None
    g.add("Pad", x, g.ints(widths), fill, mode=mode)


@recipe(3, 4)
def shuffle(g, x):
    block = g.choose(2, 2, 3)
    if x.shape[1] % block**2 and g.chance(0.7):
        x = g.add("Conv", x, weights(g, x, [block**2 * g.between(1, 3), x.shape[1], 3, 3]), pads=[1] * 4)
    if x.shape[1] % block**2:
        g.add("SpaceToDepth", x, blocksize=block)
    else:
        g.add("DepthToSpace", x, blocksize=block, mode=g.choose("DCR", "CRD"))


@recipe(3, 1)
def index(g, x):
    axis = any_axis(g, x)
    size = x.shape[axis]
    need(x.array.size)
    listed = g.rng.integers(-size, size, g.several(g.between(0, 2), 1, 3))
    distinct = np.argsort(g.rng.random(x.shape), axis).take(range(g.between(1, size)), axis)
    g.choose(
        lambda: g.add("Gather", x, g.source(listed, g.chance(0.6)), axis=axis),
        lambda: g.add("GatherElements", x, g.source(distinct, g.chance(0.5)), axis=axis),
        lambda: g.add("ScatterElements", x, g.source(distinct, True), g.random(distinct.shape, x.dtype), axis=axis),
    )()


# ---- Windows ----


def weights(g, x, shape):
    return g.random(shape, x.dtype, 1 / math.sqrt(max(1, math.prod(shape[1:]))), fixed=0.9)


def window(g, x):
    count = x.rank - 2
    need(count <= 3 and x.array.size)
    if g.chance(0.5):
        size = g.choose(1, 3, 3)
        return {"kernel_shape": [size] * count, "pads": [size // 2] * 2 * count, "strides": [g.choose(1, 1, 2)] * count}
    kernel = g.several(count, 1, 4)
    attributes = {"kernel_shape": kernel, "strides": [g.choose(1, 1, 2, 3) for _ in kernel]}
    # ONNX Runtime lets automatic padding go negative when a stride exceeds the kernel.
    if g.chance(0.2) and all(stride <= size for stride, size in zip(attributes["strides"], kernel, strict=True)):
        return {**attributes, "auto_pad": g.choose("SAME_UPPER", "SAME_LOWER", "VALID")}
    pads = [g.between(0, size - 1) for size in kernel * 2]
    return {**attributes, "pads": pads, "dilations": g.several(count, 1, 2) if g.chance(0.3) else None}


def groups_and_outputs(g, x):
    channels = x.shape[1]
    groups = g.choose(1, 1, 1, channels, g.choose(*[n for n in range(1, channels + 1) if channels % n == 0]))
    return groups, g.choose(channels // groups, g.between(1, 3), g.choose(4, 8, 16, 17, 32, 40) if groups == 1 else 1)


@recipe(12, 3, floats=True)
def convolution(g, x):
    attributes = window(g, x)
    groups, outputs = groups_and_outputs(g, x)
    kernel = weights(g, x, [groups * outputs, x.shape[1] // groups, *attributes["kernel_shape"]])
    g.add("Conv", x, kernel, g.choose(None, per_channel(g, x, groups * outputs)), group=groups, **attributes)


@recipe(2, 3, floats=True)
def transposed_convolution(g, x):
    attributes = window(g, x)
    groups, outputs = groups_and_outputs(g, x)
    kernel = weights(g, x, [x.shape[1], outputs, *attributes["kernel_shape"]])
    extra = None if "auto_pad" in attributes else [g.between(0, stride - 1) for stride in attributes["strides"]]
    bias = g.choose(None, per_channel(g, x, groups * outputs))
    g.add("ConvTranspose", x, kernel, bias, group=groups, output_padding=extra, **attributes)


@recipe(4, 3)
def pool(g, x):
    attributes = window(g, x)
    spans = zip(x.shape[2:], attributes["kernel_shape"], attributes.get("dilations") or [1] * 3, strict=False)
    need(all(size > (kernel - 1) * dilation for size, kernel, dilation in spans))  # no window is all padding
    attributes["ceil_mode"] = int("auto_pad" not in attributes and g.chance(0.3))
    g.choose(
        lambda: g.add("MaxPool", x, **attributes),
        lambda: g.add("AveragePool", x, count_include_pad=g.between(0, 1), **attributes),
        lambda: g.add(g.choose("GlobalAveragePool", "GlobalMaxPool"), x),
    )()


@recipe(3, 4, floats=True)
def resize(g, x):
    need(x.rank == 4 and x.array.size)
    attributes = {
        "mode": g.choose("nearest", "nearest", "linear", "cubic"),
        "coordinate_transformation_mode": g.choose("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
        "nearest_mode": g.choose("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    }
    nearest = attributes["mode"] == "nearest"
    if nearest and attributes["coordinate_transformation_mode"] == "align_corners":
        attributes["coordinate_transformation_mode"] = "asymmetric"
    # A nearest position often lies on a tie, which only a scale that floats hold exactly leaves in no doubt.
    if nearest or g.chance(0.5):
        scales = np.array(
            [1, 1, g.choose(1, 2, 2, 4), g.choose(2, 2, 4, 0.5 if x.shape[3] % 2 == 0 else 1)], np.float32
        )
        g.add("Resize", x, None, g.source(scales, True), **attributes)
    else:
        g.add("Resize", x, None, None, g.ints([*x.shape[:2], *g.several(2, 2, 17)]), **attributes)


# ---- Norms, reductions and matmuls ----


@recipe(3, 2, floats=True)
def normalize(g, x):
    need(x.array.size)
    axis = g.choose(-1, any_axis(g, x))
    variance = g.source(g.rng.uniform(0.5, 2, x.shape[1]).astype(x.dtype), True)
    trailing = [g.random(x.shape[axis:], x.dtype) for _ in range(g.between(1, 2))]
    g.choose(
        lambda: g.add("BatchNormalization", x, per_channel(g, x), per_channel(g, x), per_channel(g, x), variance),
        lambda: g.add("InstanceNormalization", x, per_channel(g, x), per_channel(g, x)),
        lambda: g.add("LayerNormalization", x, *trailing, axis=axis),
        lambda: g.add(g.choose("Softmax", "LogSoftmax"), x, axis=axis),
    )()


def reduced(g, op, x, axes, keep):
    if g.opset >= 18 or op == "ReduceSum":
        return g.add(op, x, g.ints(axes), keepdims=keep)
    return g.add(op, x, axes=axes, keepdims=keep)


@recipe(1, 2, floats=True)
def spelled_out_norm(g, x):
    need(x.array.size)
    axes = g.choose([-1], [-1], some_axes(g, x))
    centred = g.add("Sub", x, reduced(g, "ReduceMean", x, axes, 1)) if g.chance(0.7) else x
    squares = g.add("Pow", centred, g.number(2, x.dtype)) if g.chance(0.5) else g.add("Mul", centred, centred)
    variance = reduced(g, "ReduceMean", squares, g.choose(axes, axes, axes, [0]), 1)
    g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, g.number(g.choose(1e-5, 0.1), x.dtype))))


@recipe(3, 1)
def reduce(g, x):
    need(x.array.size)
    op = g.choose("ReduceSum", "ReduceMax", "ReduceMin", *["ReduceMean", "ReduceL2"] * (x.dtype.kind == "f"))
    axis = any_axis(g, x)
    g.choose(
        lambda: reduced(g, op, x, some_axes(g, x), g.between(0, 1)),
        lambda: reduced(g, op, x, [axis], 1),
        lambda: g.add("CumSum", x, g.ints(axis), reverse=g.between(0, 1), exclusive=g.between(0, 1)),
        lambda: g.add("Cast", g.add(g.choose("ArgMax", "ArgMin"), x, axis=axis), to=TensorProto.FLOAT),
        lambda: g.add("TopK", x, g.ints([g.between(1, x.shape[axis])]), axis=axis, largest=g.between(0, 1), outputs=2),
    )()


@recipe(5, 1)
def matmul(g, x):
    need(x.array.size)
    size, columns = x.shape[-1], g.choose(1, 3, 8, 16, 33, x.shape[-1])
    batch = [g.choose(n, 1) for n in x.shape[:-2]] if g.chance(0.3) else []
    matrix = g.random([*batch, size, columns], x.dtype, size**-0.5)
    g.choose(
        lambda: g.add("MatMul", x, matrix),
        lambda: g.add("MatMul", x, earlier(g, x, lambda shape: shape[-2:][:1] == (size,)) or matrix),
        lambda: g.add("MatMul", g.random([columns, x.shape[-2:][0]], x.dtype, 0.3), x),
        lambda: g.add("Gemm", x, weights(g, x, [columns, size]), per_channel(g, x, columns), transB=1, beta=0.5),
    )()


@recipe(2, 2, floats=True)
def attention(g, x):
    need(x.array.size)
    keys = earlier(g, x, lambda shape: shape == x.shape) or g.random(x.shape, x.dtype, fixed=0.1)
    scores = g.add("MatMul", x, g.add("Transpose", keys, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    scores = g.add("Mul", scores, g.number(g.choose(1, 1, -1) * x.shape[-1] ** -0.5, x.dtype))
    if g.chance(0.5):
        scores = g.add("Add", scores, partner(g, scores))
    values = g.choose(x, keys)
    if g.chance(0.5):
        shown = g.rng.random(scores.shape[-g.between(1, 2) :]) < 0.5
        shown[..., -1] = True
        fill = g.number(g.choose(-np.inf, np.finfo(x.dtype).min), x.dtype)
        scores = g.add("Where", g.source(shown, g.chance(0.5)), scores, fill, masks=True)
        values = g.random(x.shape, x.dtype)
    g.add("MatMul", g.add("Softmax", scores, axis=g.choose(-1, -1, -1, -2)), values)


def first_input(g):
    shape = g.several(g.between(1, 5), 1, 7)
    if g.chance(0.7):
        shape = [g.choose(1, 1, 2), g.choose(1, 3, 4, 8, 16, 20, 32), *g.several(2, 2, g.choose(8, 14, 36))]
    usual = np.float16 if g.precision == "half" else np.float32
    return g.random(shape, g.choose(*[usual] * 12, np.float64, np.int32, np.int64, np.uint8), fixed=0)


def random_graph(seed):
    g = Sketch(seed)
    g.values.append(first_input(g))
    wanted = g.between(2, 14)
    for _ in range(20 * wanted):
        x = g.values[-1] if g.chance(0.7) else g.choose(*g.values)
        with contextlib.suppress(Refused):
            g.choose(*RECIPES)(g, x)
        if len(g.nodes) >= wanted:
            break
    return g
