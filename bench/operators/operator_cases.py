"""The cases of operators.py. Each function gives a few families at one size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from operator_models import (
    Case,
    Data,
    boxes,
    case,
    coefficients,
    distinct,
    fixed,
    forest,
    given,
    integers,
    ints,
    normal,
    number,
    rough,
    uniform,
    varying,
    weights,
    words,
)

SIZES = ("small", "usual", "large")
WIDTH = 771


@dataclass
class Size:
    name: str

    def __call__(self, small: int, usual: int) -> int:
        """The length of the one axis that grows."""
        return {"small": small, "usual": usual, "large": 10 * usual + 1}[self.name]


def elementwise(n: Size) -> Iterator[Case]:
    shape = n(3, 211), WIDTH
    x = normal(*shape)
    for op in ("Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Gelu", "Softplus", "Elu", "HardSwish", "Sin", "Atan", "Round"):
        yield case(f"unary/{op}", f"y = {op}(x)", x=x)
    for op in ("Log", "Sqrt", "Asin"):
        yield case(f"unary/{op}", f"y = {op}(x)", x=uniform(0.1, 1, *shape))
    yield case("unary/Sqrt f64", "y = Sqrt(x)", x=normal(*shape, dtype=np.float64, shift=9))
    for op in ("Tanh", "Exp", "Log"):
        yield case(f"unary/{op} f64", f"y = {op}(x)", x=normal(*shape, dtype=np.float64, scale=0.1, shift=1))
    for kind in ("float32", "float64", "float16", "int32", "int64", "uint8"):
        z = normal(*shape, dtype=kind, scale=9, shift=60)
        yield case(f"binary/Add {kind}", "y = Add(a, b)", a=z, b=z)
    for kind in ("float32", "int64"):
        z = normal(*shape, dtype=kind, scale=9, shift=60)
        for op in ("Div", "Max", "Less", "Mod <fmod = 1>" if kind == "float32" else "Mod"):
            yield case(f"binary/{op[:4].strip()} {kind}", f"y = {op}(a, b)", a=z, b=z)
    truth = integers(2, *shape, dtype=bool)
    yield case("binary/And", "y = And(a, b)", a=truth, b=truth)
    yield case("binary/Pow", "y = Pow(a, b)", a=uniform(0.1, 2, *shape), b=x)
    yield case("binary/Where", "y = Where(c, a, b)", c=truth, a=x, b=x)
    casts = "float32 float16,float16 float32,float32 int64,int64 float32,uint8 float32,float32 float64,float32 bool"
    for source, target in map(str.split, (casts + ",float64 float32,bool float32,int64 int32,int64 bool").split(",")):
        to = {"float32": 1, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "float64": 11}[target]
        z = normal(*shape, dtype=source, scale=9, shift=60)
        yield case(f"cast/{source} to {target}", f"y = Cast <to = {to}> (x)", x=z)
    rows = shape[0]
    for name, a, b in (
        ("row", shape, (WIDTH,)),
        ("column", shape, (rows, 1)),
        ("outer", (rows, 1), (WIDTH,)),
        ("channel", (rows, 19, 5, 7), (19, 1, 1)),
        ("narrow", (rows * 257, 3), (3,)),
        ("middle", (rows, 37, 21), (rows, 1, 21)),
    ):
        yield case(f"broadcast/{name}", "y = Mul(a, b)", a=normal(*a), b=normal(*b))


def along_axes(n: Size) -> Iterator[Case]:
    rows = n(3, 211)
    x = normal(rows, WIDTH)
    kinds = {
        "last": ((rows, WIDTH), (1,)),
        "first": ((rows, WIDTH), (0,)),
        "middle": ((rows, 37, 21), (1,)),
        "short": ((rows * 151, 5), (1,)),
        "tall": ((rows * 151, 5), (0,)),
        "all": ((rows * WIDTH,), (0,)),
        "outer two": ((rows, 19, 41), (0, 2)),
    }
    for name, (shape, axes) in kinds.items():
        z, axis = normal(*shape), axes[0]
        yield case(f"reduce/Sum {name}", "y = ReduceSum(x, axes)", x=normal(*shape, shift=1), axes=ints(*axes))
        yield case(f"reduce/Max {name}", "y = ReduceMax(x, axes)", x=z, axes=ints(*axes))
        if len(axes) == 1:
            yield case(f"argmax/{name}", f"y = ArgMax <axis = {axis}> (x)", x=z)
            yield case(f"cumsum/{name}", "y = CumSum(x, axis)", x=z, axis=number(axis, np.int64))
            yield case(f"softmax/{name}", f"y = Softmax <axis = {axis}> (x)", x=z)
    for op in ("Mean", "L2", "LogSumExp", "Prod"):
        yield case(f"reduce/{op}", f"y = Reduce{op}(x, axes)", x=normal(rows, WIDTH, scale=0.01, shift=1), axes=ints(1))
    for kind in ("int32", "int64", "float64"):
        z = normal(rows, WIDTH, dtype=kind, scale=999)
        yield case(f"reduce/Sum last {kind}", "y = ReduceSum(x, axes)", x=z, axes=ints(1))
        yield case(f"reduce/Max first {kind}", "y = ReduceMax(x, axes)", x=z, axes=ints(0))
        yield case(f"argmax/{kind}", "y = ArgMin <axis = 1> (x)", x=z)
        yield case(f"cumsum/{kind}", "y = CumSum(x, axis)", x=z, axis=number(1, np.int64))
    yield case("softmax/log", "y = LogSoftmax(x)", x=x)
    yield case("softmax/float64", "y = Softmax(x)", x=normal(rows, WIDTH, dtype=np.float64))
    row, channel, picture = fixed(normal(WIDTH)), fixed(uniform(1, 2, 24)), normal(1, 24, rows, 33)
    yield case("norm/layer", "y = LayerNormalization(x, s, s)", x=x, s=row)
    yield case("norm/rms", "y = RMSNormalization(x, s)", x=x, s=row)
    yield case("norm/lp", "y = LpNormalization(x)", x=x)
    yield case("norm/instance", "y = InstanceNormalization(x, s, s)", x=picture, s=channel)
    yield case("norm/group", "y = GroupNormalization <num_groups = 3> (x, s, s)", x=picture, s=channel)
    yield case("norm/batch", "y = BatchNormalization(x, s, s, s, s)", x=picture, s=channel)
    yield case("norm/lrn", "y = LRN <size = 5> (x)", x=picture)
    for name, z, k, axis in (
        ("1", x, 1, 1),
        ("5", x, 5, 1),
        ("300 of one row", normal(1, rows * WIDTH), 300, 1),
        ("first axis", x, 2, 0),
        ("short rows", normal(rows * 31, 9), 2, 1),
        ("int64", integers(1 << 30, rows, WIDTH), 9, 1),
        ("whole rows", normal(n(1, 31), WIDTH), WIDTH, 1),
        ("whole vector", normal(1, rows * 101), rows * 101, 1),
    ):
        yield case(f"topk/{name}", f"y, y2 = TopK <axis = {axis}> (x, k)", x=z, k=ints(k))


def indexing(n: Size) -> Iterator[Case]:
    rows = n(3, 211)
    x, count = normal(rows, WIDTH), rows * 101
    yield case("gather/rows", "y = Gather(x, i)", x=fixed(normal(3001, 387)), i=integers(3001, rows))
    yield case("gather/short rows", "y = Gather(x, i)", x=normal(3001, 3), i=integers(3001, count))
    yield case("gather/elements of a vector", "y = Gather(x, i)", x=normal(3001), i=integers(3001, count))
    yield case("gather/columns", "y = Gather <axis = 1> (x, i)", x=x, i=integers(WIDTH, 301))
    for axis, end in enumerate((rows, WIDTH)):
        yield case(
            f"gather/Elements {axis}", f"y = GatherElements <axis = {axis}> (x, i)", x=x, i=integers(end, rows, 301)
        )
    yield case("gather/ND points", "y = GatherND(x, i)", x=normal(61, 61), i=integers(61, count, 2))
    yield case("gather/ND slices", "y = GatherND(x, i)", x=normal(31, 31, 67), i=integers(31, rows * 11, 2))
    yield case("gather/OneHot", "y = OneHot(i, d, v)", i=integers(77, rows * 9), d=ints(77), v=fixed(normal(2)))
    some = rows // 2
    yield case(
        "scatter/Elements", "y = ScatterElements(x, i, u)", x=x, i=distinct(rows, some, WIDTH), u=normal(some, WIDTH)
    )
    add = 'y = ScatterElements <axis = 1, reduction = "add"> (x, i, u)'
    yield case("scatter/Elements add", add, x=x, i=integers(WIDTH, rows, 301), u=normal(rows, 301))
    yield case("scatter/ND rows", "y = ScatterND(x, i, u)", x=x, i=distinct(rows, some, 1), u=normal(some, WIDTH))
    add = 'y = ScatterND <reduction = "add"> (x, i, u)'
    yield case(
        "scatter/ND add rows", add, x=normal(count, 67), i=distinct(count, rows * 11, 1), u=normal(rows * 11, 67)
    )
    yield case(
        "scatter/ND points", "y = ScatterND(x, i, u)", x=normal(count), i=distinct(count, count, 1), u=normal(count)
    )


def movement(n: Size) -> Iterator[Case]:
    rows = n(3, 211)
    x, picture = normal(rows, WIDTH), normal(1, 12, 2 * rows, 34)
    for name, z, order in (
        ("matrix", x, [1, 0]),
        ("heads", normal(1, rows, 12, 66), [0, 2, 1, 3]),
        ("to channels last", normal(1, 19, rows, 41), [0, 2, 3, 1]),
        ("to planes", normal(1, rows, 257, 3), [0, 3, 1, 2]),
        ("uint8 to planes", integers(255, 1, rows, 257, 3, dtype=np.uint8), [0, 3, 1, 2]),
        ("uint8", integers(255, rows, WIDTH, dtype=np.uint8), [1, 0]),
        ("int64", integers(255, rows, WIDTH), [1, 0]),
        ("five axes", normal(rows, 3, 5, 7, 9), [3, 0, 4, 2, 1]),
    ):
        yield case(f"transpose/{name}", f"y = Transpose <perm = {order}> (x)", x=z)
    yield case("transpose/DepthToSpace", 'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)', x=picture)
    yield case("transpose/SpaceToDepth", "y = SpaceToDepth <blocksize = 2> (x)", x=picture)
    thin = normal(rows * 101, 2)
    for name, z, axis in (("first", x, 0), ("last", x, 1), ("narrow", thin, 1)):
        yield case(f"copy/Concat {name}", f"y = Concat <axis = {axis}> (a, b)", a=z, b=z)
        yield case(f"copy/Split {name}", f"y, y2 = Split <axis = {axis}, num_outputs = 2> (x)", x=z)
    for name, start, end, step in (("inside", 5, -7, 1), ("every other", 0, WIDTH, 2), ("reversed", -1, -9999, -1)):
        yield case(
            f"copy/Slice {name}", "y = Slice(x, s, e, a, t)", x=x, s=ints(start), e=ints(end), a=ints(1), t=ints(step)
        )
    for mode in ("constant", "reflect", "edge"):
        yield case(f"copy/Pad {mode}", f'y = Pad <mode = "{mode}"> (x, p)', x=picture, p=ints(0, 0, 1, 2, 0, 0, 2, 1))
    yield case("copy/Tile", "y = Tile(x, r)", x=normal(rows, 67), r=ints(3, 5))
    yield case("copy/Expand", "y = Expand(x, s)", x=normal(rows, 1), s=ints(rows, WIDTH))
    yield case("copy/Trilu", "y = Trilu(x)", x=x)


def pictures(n: Size) -> Iterator[Case]:
    height = n(5, 53)
    x, photo = normal(1, 40, height, 59), normal(1, 3, 4 * height, 301)
    for op in ("MaxPool", "AveragePool"):
        yield case(f"pool/{op} 3x3", f"y = {op} <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)", x=x)
        yield case(f"pool/{op} 2x2 of a photo", f"y = {op} <kernel_shape = [2, 2], strides = [2, 2]> (x)", x=photo)
        yield case(f"pool/Global{op}", f"y = Global{op}(x)", x=x)
    yield case("pool/1-D", "y = MaxPool <kernel_shape = [3], strides = [2]> (x)", x=normal(1, 40, height * 59))
    yield case("pool/3-D", "y = AveragePool <kernel_shape = [2, 3, 3]> (x)", x=normal(1, 12, height, 13, 15))
    yield case("pool/with indices", "y, y2 = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)", x=x)
    for mode in ("nearest", "linear", "cubic"):
        for name, z, scale in (("up", x, 2), ("photo down", photo, 0.61), ("photo up", photo, 1.7)):
            scales = fixed(given([1, 1, scale, scale], np.float32))
            yield case(f"resize/{mode} {name}", f'y = Resize <mode = "{mode}"> (x, "", s)', x=z, s=scales)
        grid = uniform(-1.1, 1.1, 1, height, 47, 2)
        yield case(f"gridsample/{mode}", f'y = GridSample <mode = "{mode}"> (x, g)', x=normal(1, 24, 37, 41), g=grid)
    smaller = fixed(given([1, 1, 0.37, 0.37], np.float32))
    yield case("resize/antialias", 'y = Resize <mode = "linear", antialias = 1> (x, "", s)', x=photo, s=smaller)
    yield case("gridsample/photo", "y = GridSample(x, g)", x=photo, g=uniform(-1, 1, 1, height, 301, 2))
    count = n(2, 31)
    for samples in (2, 0):
        align = f"y = RoiAlign <output_height = 7, output_width = 7, sampling_ratio = {samples}> (x, r, i)"
        yield case(
            f"roialign/{samples} samples", align, x=normal(1, 72, 51, 67), r=boxes(50, count), i=integers(1, count)
        )


def products(n: Size) -> Iterator[Case]:
    height = n(3, 29)
    x, pads = normal(1, 40, height, 31), "pads = [1, 1, 1, 1]"
    for name, attributes, z, w in (
        ("1-D", "pads = [2, 2]", normal(1, 40, height * 31), (56, 40, 5)),
        ("3x3", pads, x, (56, 40, 3, 3)),
        ("1x1", "group = 1", x, (88, 40, 1, 1)),
        ("7x7 of a photo", "strides = [2, 2], pads = [3, 3, 3, 3]", normal(1, 3, 3 * height, 101), (24, 3, 7, 7)),
        ("3-D", "pads = [1, 1, 1, 1, 1, 1]", normal(1, 12, height, 9, 11), (20, 12, 3, 3, 3)),
        ("grouped", f"group = 5, {pads}", x, (60, 8, 3, 3)),
        ("depthwise", f"group = 40, {pads}", x, (40, 1, 3, 3)),
        ("dilated", "dilations = [3, 3], pads = [3, 3, 3, 3]", x, (56, 40, 3, 3)),
    ):
        yield case(f"conv/{name}", f"y = Conv <{attributes}> (x, w, b)", x=z, w=weights(*w), b=weights(w[0]))
    for name, attributes, z, w in (
        ("2-D", f"strides = [2, 2], {pads}", x, (40, 24, 4, 4)),
        ("1-D", "strides = [5]", normal(1, 40, height * 11), (40, 24, 11)),
        ("depthwise", "strides = [2, 2], group = 40", x, (40, 1, 3, 3)),
    ):
        yield case(f"convtranspose/{name}", f"y = ConvTranspose <{attributes}> (x, w)", x=z, w=weights(*w))
    rows = n(3, 67)
    a = normal(rows, 389)
    yield case("matmul/weights", "y = MatMul(a, b)", a=a, b=weights(389, 263))
    yield case("matmul/two inputs", "y = MatMul(a, b)", a=a, b=normal(389, 263))
    yield case("matmul/vector", "y = MatMul(a, b)", a=normal(1, 389), b=weights(389, rows * 9))
    yield case("matmul/one column", "y = MatMul(a, b)", a=normal(rows * 9, 389), b=normal(389, 1))
    yield case("matmul/many small", "y = MatMul(a, b)", a=normal(rows * 9, 5, 7), b=normal(rows * 9, 7, 3))
    yield case("matmul/Gemm", "y = Gemm <transB = 1> (a, b, c)", a=a, b=weights(263, 389), c=weights(263))
    for kind in ("float64", "int32"):
        z = normal(389, 63, dtype=kind, scale=9)
        yield case(f"matmul/{kind}", "y = MatMul(a, b)", a=normal(rows, 389, dtype=kind, scale=9), b=fixed(z))
    for equation, left, right in (
        ("bhid,bhjd->bhij", (rows, 3, 19, 23), (rows, 3, 17, 23)),
        ("ij,ij->i", (rows, 389), (rows, 389)),
    ):
        yield case(
            f"einsum/{equation}", f'y = Einsum <equation = "{equation}"> (a, b)', a=normal(*left), b=normal(*right)
        )


def sequences(n: Size) -> Iterator[Case]:
    q, keys = normal(1, 6, n(5, 77), 40), normal(1, 6, 131, 40)
    yield case("attention/plain", "y = Attention(q, k, v)", q=q, k=keys, v=keys)
    z = normal(n(1, 2), 6, 67, 40)
    yield case("attention/causal", "y = Attention <is_causal = 1> (q, k, v)", q=z, k=z, v=z)
    keys = normal(1, 2, n(9, 517), 72)
    yield case("attention/one query", "y = Attention(q, k, v)", q=normal(1, 6, 1, 72), k=keys, v=keys)
    steps = n(3, 41)
    for op, gates, batch in (("LSTM", 4, 1), ("LSTM", 4, 9), ("GRU", 3, 1), ("RNN", 1, 3)):
        w, r = weights(1, gates * 72, 53, terms=53), weights(1, gates * 72, 72, terms=300)
        yield case(
            f"recurrent/{op} of {batch}", f"y = {op} <hidden_size = 72> (x, w, r)", x=normal(steps, batch, 53), w=w, r=r
        )


def quantized(n: Size) -> Iterator[Case]:
    rows, scales = n(3, 211), {"s": number(0.02), "z": number(128, np.uint8)}
    yield rough(case("quantize/Quantize", "y = QuantizeLinear(x, s, z)", x=normal(rows, WIDTH), **scales))
    x = integers(256, rows, WIDTH, dtype=np.uint8)
    yield case("quantize/Dequantize", "y = DequantizeLinear(x, s, z)", x=x, **scales)
    yield rough(case("quantize/Dynamic", "y, y2, y3 = DynamicQuantizeLinear(x)", x=normal(rows, WIDTH)))
    a, b = integers(256, n(3, 67), 389, dtype=np.uint8), fixed(normal(389, 263, dtype=np.int8, scale=9))
    yield case("quantize/MatMulInteger", "y = MatMulInteger(a, b, z)", a=a, b=b, z=scales["z"])
    nibbles = "y = com.microsoft.MatMulNBits <K = 416, N = 1263, bits = 4, block_size = 32> (x, w, s)"
    w, s = fixed(integers(256, 1263, 13, 16, dtype=np.uint8)), fixed(uniform(0.01, 0.02, 1263, 13))
    yield case("quantize/MatMulNBits", nibbles, x=normal(n(1, 13), 416), w=w, s=s)
    scales |= {"zw": number(0, np.int8), "sy": number(0.3)}
    yield rough(case("quantize/QLinearMatMul", "y = QLinearMatMul(a, s, z, b, s, zw, sy, z)", a=a, b=b, **scales))
    x, w = integers(256, 1, 40, n(3, 29), 31, dtype=np.uint8), fixed(normal(56, 40, 3, 3, dtype=np.int8, scale=9))
    yield rough(case("quantize/QLinearConv", "y = QLinearConv(x, s, z, w, s, zw, sy, z)", x=x, w=w, **scales))


def signals(n: Size) -> Iterator[Case]:
    for length in (64, 400, 512, 2048):
        yield case(f"fourier/DFT {length}", "y = DFT(x)", x=normal(n(1, 13), length, 2))
    yield rough(case("fourier/DFT of one signal", "y = DFT(x)", x=normal(1, n(31, 2003), 1)))  # the peer's error
    yield case("fourier/DFT of 2^n", "y = DFT(x)", x=normal(1, 1 << n(200, 8000).bit_length(), 2))
    for length in (400, 1024):
        x, window = normal(1, n(1100, 8003), 1), fixed(uniform(0, 1, length))
        yield case(f"fourier/STFT {length}", "y = STFT(x, s, w)", x=x, s=number(160, np.int64), w=window)


def selection(n: Size) -> Iterator[Case]:
    count, rows = n(53, 2003), n(3, 211)
    for name, classes, most, least in (("one class", 1, 300, 0.1), ("many classes", 21, 50, 0.9)):
        limits = {"m": ints(most), "o": fixed(given([0.45], np.float32)), "t": fixed(given([least], np.float32))}
        scores = uniform(0, 1, 1, classes, count)
        yield case(f"nms/{name}", "y = NonMaxSuppression(b, s, m, o, t)", b=boxes(99, 1, count), s=scores, **limits)
    yield case("select/NonZero", "y = NonZero(x)", x=integers(2, rows, 301, dtype=bool))
    rare = Data(lambda random: (random.random((rows, WIDTH)) < 0.01).astype(np.float32))
    yield case("select/NonZero rare", "y = NonZero(x)", x=rare)
    yield case("select/Compress", "y = Compress(x, c)", x=normal(rows * 301), c=integers(2, rows * 301, dtype=bool))
    yield case(
        "select/Compress rows",
        "y = Compress <axis = 0> (x, c)",
        x=normal(rows, WIDTH),
        c=given(np.arange(rows) % 3, bool),
    )
    yield case("select/Unique few", "y, y2, y3, y4 = Unique(x)", x=integers(97, rows * 51))
    yield case("select/Unique many", "y = Unique(x)", x=normal(rows * 51))


def control(n: Size) -> Iterator[Case]:
    trips, h, w = n(3, 101), normal(1, 72), weights(72, 72, terms=300)
    step = "p = MatMul(g, w) q = Add(p, h) next = Tanh(q)"
    body = "body = b (int64 i, bool c, float[1, 72] g) => (bool go, float[1, 72] next)"
    counted = f'y = Loop (m, "", h) <{body} {{ {step} go = Identity(c) }}>'
    yield case("control/Loop counted", counted, m=number(trips, np.int64), h=h, w=w)
    body = "body = b (int64 i, bool c, float[1, 72] g, float t) => (bool go, float[1, 72] next, float u)"
    until = "top = ReduceMax <keepdims = 0> (next) u = Add(t, top) go = Less(u, end)"
    loop = f'y, y2 = Loop ("", yes, h, start) <{body} {{ {step} {until} }}>'
    limits = {"yes": number(1, bool), "start": number(0), "end": number(trips)}
    yield case("control/Loop until", loop, h=h, w=w, **limits)
    yield case("control/Loop until, wide", loop.replace("[1, 72]", "[67, 72]"), h=normal(67, 72), w=w, **limits)
    body = "body = b (float[1, 72] g, float[1, 72] h) => (float[1, 72] next, float[1, 72] out)"
    scan = f"y, y2 = Scan (s, x) <num_scan_inputs = 1, {body} {{ {step} out = Identity(next) }}>"
    yield case("control/Scan", scan, s=h, x=normal(trips, 1, 72), w=w)
    branches = (
        "then_branch = t () => (float[?, ?] a) { a = Relu(x) }, else_branch = e () => (float[?, ?] b) { b = Neg(x) }"
    )
    x = normal(n(3, 211), WIDTH)
    yield case("control/If", f"top = ReduceMax(x) c = Greater(top, z) y = If (c) <{branches}>", x=x, z=number(0))
    yield case("control/sequence", "s = SplitToSequence(x) y = ConcatFromSequence <axis = 1> (s)", x=x)


def strings(n: Size) -> Iterator[Case]:
    count = n(7, 1009)
    x, known = words(999, count), [f"Word{i}" for i in range(701)]
    yield case("strings/Concat", "y = StringConcat(a, b)", a=x, b=x)
    yield case("strings/Split", "y, y2 = StringSplit(x)", x=words(999, count, each=5))
    yield case("strings/Equal", "y = Equal(a, b)", a=x, b=x)
    yield case("strings/Regex", 'y = RegexFullMatch <pattern = "W[a-z]+1.*"> (x)', x=x)
    lower = 'y = StringNormalizer <case_change_action = "LOWER", locale = "C.UTF-8"> (x)'
    yield case("strings/Normalizer", lower, lambda _: {"stopwords": known[:50]}, x=x)
    labels = {"keys_strings": known, "values_int64s": list(range(701))}
    yield case("strings/LabelEncoder", "y = ai.onnx.ml.LabelEncoder(x)", lambda _: labels, x=x)
    yield case("strings/OneHotEncoder", "y = ai.onnx.ml.OneHotEncoder(x)", lambda _: {"cats_strings": known[:31]}, x=x)
    grams = {"pool_strings": known + known[:700], "ngram_counts": [0, 701], "ngram_indexes": list(range(1051))}
    count_grams = 'y = TfIdfVectorizer <mode = "TF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 0> (x)'
    yield case("strings/TfIdf", count_grams, lambda _: grams, x=x)


def learned(n: Size) -> Iterator[Case]:
    x, ml = normal(n(1, 1009), 29), "ai.onnx.ml"
    yield case("trees/boosted", f"y = {ml}.TreeEnsembleRegressor(x)", forest(101, 6, 29), x=x)
    yield case("trees/forest", f"y, y2 = {ml}.TreeEnsembleClassifier(x)", forest(31, 14, 29, 3, 0.3), x=x)
    yield case("trees/one", f"y = {ml}.TreeEnsembleRegressor(x)", forest(1, 12, 29, 0, 0.2), x=x)
    yield case("linear/regressor", f"y = {ml}.LinearRegressor(x)", coefficients(coefficients=29, intercepts=1), x=x)
    classes = "classlabels_ints = [0, 1, 2, 3, 4]"
    classify = f'y, y2 = {ml}.LinearClassifier <{classes}, post_transform = "SOFTMAX"> (x)'
    yield case("linear/classifier", classify, coefficients(coefficients=145, intercepts=5), x=x)
    yield case("linear/Scaler", f"y = {ml}.Scaler(x)", coefficients(offset=29, scale=29), x=x)
    yield case("linear/Normalizer", f'y = {ml}.Normalizer <norm = "L2"> (x)', x=x)
    kernel = 'kernel_type = "RBF", kernel_params = [0.03, 0.0, 3.0]'
    counts = {"support_vectors": 29 * 155, "coefficients": 155, "rho": 1}
    yield case("svm/regressor", f"y = {ml}.SVMRegressor <{kernel}, n_supports = 155> (x)", coefficients(**counts), x=x)
    classify = f"y, y2 = {ml}.SVMClassifier <{kernel}, {classes}, vectors_per_class = [31, 31, 31, 31, 31]> (x)"
    counts |= {"coefficients": 4 * 155, "rho": 10}
    yield case("svm/classifier", classify, coefficients(**counts), x=x)
    yield case("svm/probabilities", classify, coefficients(**counts, prob_a=10, prob_b=10), x=x)


def cases(size: str) -> Iterator[Case]:
    layers = (elementwise, along_axes, indexing, movement, pictures, products, sequences, quantized)
    for group in (*layers, signals, control, strings, learned):
        yield from group(Size(size))
    yield from map(varying, selection(Size(size)))
