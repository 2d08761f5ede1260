"""Models of one ncnn layer, for the tests and as the fuzzer's seeds."""

import struct

import numpy as np

FP16_TAG, INT8_TAG = 0x01306B47, 0x000D4B38


def random(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def tagged(count):
    return struct.pack("<I", 0) + random(count).tobytes()


def halves(count):
    return struct.pack("<I", FP16_TAG) + random(count).astype(np.float16).tobytes() + bytes(count % 2 * 2)


def tabled(count):
    indices = np.random.default_rng(1).integers(0, 256, count, np.uint8)
    return struct.pack("<I", 1) + random(256).tobytes() + indices.tobytes() + bytes(-count % 4)


def plain(count):
    return (random(count) + 1.5).tobytes()


def int8s(count):
    values = np.random.default_rng(count).integers(-127, 128, count, np.int8)
    return struct.pack("<I", INT8_TAG) + values.tobytes() + bytes(-count % 4)


def packed(count):
    return int8s(count)[4:]


def scales(count):
    return (random(count) * 20 + 100).tobytes()


def array(id, *values):
    return f"{-23300 - id}={len(values)}," + ",".join(map(str, values))


def input_arrays(inputs):
    """Each input is an array, or the shape of a random one."""
    return [x if isinstance(x, np.ndarray) else np.roll(random(*x), i) for i, x in enumerate(inputs)]


def write_lines(folder, lines, weights=b""):
    blobs = sum(int(line.split()[3]) for line in lines)
    (folder / "m.param").write_text(f"7767517\n{len(lines)} {blobs}\n" + "\n".join(lines) + "\n")
    (folder / "m.bin").write_bytes(weights)
    return folder / "m.param"


def write_model(folder, layer, inputs, weights=b"", outputs=1, sized=True):
    """One layer, as "Type parameters...", on these inputs. As from pnnx, the Input lines may have no sizes."""
    shapes = [x.shape for x in input_arrays(inputs)]
    kind, _, parameters = layer.partition(" ")
    lines = []
    for i, shape in enumerate(shapes):
        ids = {1: [0], 2: [1, 0], 3: [2, 1, 0], 4: [2, 11, 1, 0]}[len(shape)]
        sizes = " ".join(f"{id}={size}" for id, size in zip(ids, shape, strict=True))
        lines.append(f"Input in{i} 0 1 in{i} {sizes if sized else ''}")
    blobs = [f"in{i}" for i in range(len(shapes))] + [f"out{i}" for i in range(outputs)]
    lines.append(f"{kind} layer {len(shapes)} {outputs} {' '.join(blobs)} {parameters}")
    return write_lines(folder, lines, weights)


X, MATRIX, VECTOR, VOLUME = (6, 10, 11), (5, 7), (6,), (2, 3, 4, 5)
CONV = "0=4 1=3 5=1 6=216"
CONV_WEIGHTS = tagged(216) + plain(4)
ACTIVATIONS = ["9=1", "9=2 -23310=1,0.2", "9=3 10=-0.5,1.0", "9=4", "9=5", "9=6 -23310=2,0.16,0.5"]
LAYERS = [
    *[(f"Convolution {CONV} {extra}", [X], CONV_WEIGHTS) for extra in ACTIVATIONS],
    *[
        (f"Convolution {CONV} {extra}", [X], CONV_WEIGHTS)
        for extra in ("2=2 12=1 3=1 13=2", "4=1 15=2 14=0 16=1", "4=1 18=0.7", "3=2 4=-233", "3=2 4=-234")
    ],
    ("Convolution 0=1 1=3 11=1 5=1 6=9", [(3, 5, 5)], halves(9) + plain(1)),
    ("Convolution 0=1 1=3 11=1 5=1 6=9 4=1", [(3, 5, 5)], tabled(9) + plain(1)),
    ("Convolution 0=4 1=1 6=24", [VECTOR], tagged(24)),
    ("ConvolutionDepthWise 0=6 1=3 4=1 6=54 7=6", [X], tagged(54)),
    ("ConvolutionDepthWise 0=4 1=3 5=1 6=108 7=2", [X], tagged(108) + plain(4)),
    *[
        (f"Deconvolution {CONV} {extra}", [X], CONV_WEIGHTS)
        for extra in ("3=2 4=1 18=1 19=0 9=1", "2=2 3=3 13=1", "3=2 4=-233 20=22 21=20", "3=2 4=-234 20=22 21=20")
    ],
    ("DeconvolutionDepthWise 0=4 1=2 3=2 6=48 7=2", [X], tagged(48)),
    *[
        (f"Pooling 0={kind} 1=3 2=2 3={int(mode < 2)} 5={mode} 6={counted}", [X])
        for kind, counted in ((0, 0), (1, 0), (1, 1))
        for mode in range(4)
    ],
    *[(f"Pooling {p}", [X]) for p in ("0=0 4=1", "0=1 4=1", "0=1 7=1 8=1", "0=1 7=1 8=4 18=3", "0=0 1=2 2=2")],
    *[
        (f"Interp 0={kind} {size}", [X])
        for kind in (1, 2, 3)
        for size in ("1=2.0 2=3.0", "1=0.5 2=0.5", "3=13 4=7", "1=1.5 2=1.5 6=1")
    ],
    ("Interp 0=2 5=1", [X, (1, 4, 23)]),
    ('Interp 0=1 9="*(1w,2),+(0h,3)"', [X, (1, 4, 5)]),
    ("Interp 0=1 3=3 4=2", [VECTOR]),
    *[(f"Padding 0=1 1=2 2=3 3=0 4={kind} 5=0.5", [X]) for kind in range(3)],
    ("Padding 0=1 1=1 7=2 8=1", [X]),
    ("Padding 0=1 3=2 6=6", [X], plain(6)),
    ("Crop 0=1 1=2 2=1 3=5 4=-233 5=3 7=1", [X]),
    ("Crop -23309=2,4,1 -23310=2,-4,0 -23311=2,-2,-1", [X]),
    ("Crop -23309=1,2 -23310=1,-233 -23311=1,0", [X]),
    ("Crop 0=2 1=3", [X, (6, 4, 5)]),
    ('Crop 19="1,//(0w,2)" 20="1h,-(0w,1)" 21="1,2"', [X, (6, 4, 5)]),
    *[(f"Permute 0={order}", [X]) for order in range(1, 6)],
    *[(f"Permute 0={order}", [VOLUME]) for order in (3, 8, 13, 18, 23)],
    ("Permute 0=1", [MATRIX]),
    *[(f"Reshape {p}", [X]) for p in ("0=-1", "0=0 1=-1", "0=5 1=-1 2=0", "0=11 1=5 11=2 2=-1", '6="-1,*(0c,2)"')],
    ("Flatten", [X]),
    ("Squeeze -23303=1,1", [(3, 1, 4)]),
    ("Squeeze 0=1 1=1", [(3, 1, 1)]),
    ("ExpandDims -23303=2,0,-1", [MATRIX]),
    *[(f"Concat 0={axis}", [X, X]) for axis in (0, -1)],
    ("Slice -23300=3,2,-233,-233 1=2", [X], b"", 3),
    ("Slice -23302=2,1,-2", [X], b"", 3),
    *[(f"PixelShuffle 0=2 1={mode}", [(8, 3, 5)]) for mode in (0, 1)],
    *[(f"Reorg 0=2 1={mode}", [(3, 4, 6)]) for mode in (0, 1)],
    *[(f"ShuffleChannel 0=2 1={reverse}", [X]) for reverse in (0, 1)],
    *[(f"BinaryOp 0={kind}", [X, X]) for kind in (0, 1, 2, 3, 4, 5, 7, 8)],
    *[("BinaryOp 0=1", shapes) for shapes in ([X, VECTOR], [(11,), X], [X, (6, 10)], [X, (6, 1, 1)], [MATRIX, (7,)])],
    ("BinaryOp 0=9 1=1 2=2.5", [X]),
    *[(f"UnaryOp 0={kind}", [X]) for kind in (0, 1, 2, 3, 4, 7, 9, 10, 11, 12, 13, 14, 15, 16, 18)],
    *[(f"Eltwise {p}", [X, X, X]) for p in ("0=0", "0=2", "0=1 -23301=3,0.2,1.0,-2.0")],
    ("Scale 0=6 1=1", [X], plain(6) + plain(6)),
    ("Scale 0=-233", [X, VECTOR]),
    ("Bias 0=6", [X], plain(6)),
    ("BatchNorm 0=6 1=0.01", [X], plain(24)),
    ("InstanceNorm 0=6", [X], plain(12)),
    ("GroupNorm 0=2 1=6", [X], plain(12)),
    ("LayerNorm 0=11", [X], plain(22)),
    ("LayerNorm 0=110 2=0", [X]),
    ("LRN 1=3", [X]),
    ("PReLU 0=6", [X], plain(6)),
    ("PReLU 0=1", [MATRIX], plain(1)),
    *[(layer, [X]) for layer in ("AbsVal", "Clip 0=-0.2 1=0.3", "Dropout 0=0.5", "ELU", "Erf", "GELU", "GELU 0=1")],
    *[(layer, [X]) for layer in ("HardSigmoid", "HardSwish 0=0.9", "Mish", "Noop", "Power 0=2.0 1=0.5 2=1.0", "ReLU")],
    *[(layer, [X]) for layer in ("ReLU 0=0.1", "SELU", "Sigmoid", "Softplus", "Swish", "TanH")],
    *[(f"Softmax 0={axis} 1=1", [X]) for axis in (0, 1, -1)],
    *[(f"Reduction 0={kind} 1=0 -23303=2,1,2 4={kind % 2} 5=1", [X]) for kind in (0, 1, 2, 3, 4, 5, 8, 10)],
    ("Reduction 0=4 2=0.5", [X]),
    ("InnerProduct 0=2 1=1 2=1320 9=1", [X], tagged(1320) + plain(2)),
    ("InnerProduct 0=3 2=21", [MATRIX], tagged(21)),
    ("MatMul 0=1", [X, X]),
    ("Gemm 0=0.5 1=2.0 3=1 5=1 6=1 8=3 9=7 10=4", [MATRIX], tagged(21) + tagged(3)),
]

LINE, CUBE = (4, 13), (4, 5, 6, 7)
POSITIVE = random(*X) + 2.5
LAYERS += [
    *[(f"UnaryOp 0={kind}", [X]) for kind in (19, 20, 21, 22, 23, 24, 26, 27)],
    *[(f"UnaryOp 0={kind}", [POSITIVE]) for kind in (5, 6, 8, 17, 25)],
    *[(f"BinaryOp 0={kind}", [X, X]) for kind in range(10, 19)],
    *[(layer, [X]) for layer in ("BNLL", "CELU 0=0.7", "Exp 1=0.5 2=1.0", "Exp 0=2.0", "Threshold 0=0.1", "Packing")],
    *[(layer, [POSITIVE]) for layer in ("Log 1=2.0 2=0.5", "Log 0=10.0")],
    ("Shrink 0=0.1 1=0.3", [X]),
    *[(f"GLU 0={axis}", [X]) for axis in (0, -2)],
    *[(f"CumulativeSum 0={axis}", [VOLUME]) for axis in (0, -1)],
    *[(f"MVN {p}", [X]) for p in ("0=0", "0=1", "0=1 1=1 2=0.1")],
    *[(f"Normalize 0={s} 4={c} 2=0.5 9={s + 2 * c - 1} 3=6", [X], plain(6)) for s, c in ((0, 1), (1, 0), (1, 1))],
    ("Normalize 0=1 1=1 3=1", [VECTOR], plain(1)),
    *[(f"StatisticsPooling 0={deviation}", [X]) for deviation in (0, 1)],
    ("RMSNorm 0=11 1=0.01", [X], plain(11)),
    ("RMSNorm 0=110 2=0", [X]),
    ("LRN 0=1 1=3", [X]),
    *[(f"Tile {p}", [shape]) for p in ("0=1 1=3", array(2, 2, 3), array(2, 2, 1, 2, 1)) for shape in (MATRIX, X)],
    (f"Flip {array(0, 0, -1)}", [VOLUME]),
    *[(f"Diag 0={offset}", [shape]) for offset in (-1, 0, 3) for shape in (VECTOR, MATRIX)],
    ("CopyTo 0=2 1=3 2=1", [X, (2, 4, 5)]),
    (f"CopyTo {array(9, -5, 1)} {array(11, -1, 0)}", [X, (2, 10, 3)]),
    ("Squeeze 0=1 1=1 11=1 2=1", [(1, 3, 1, 4)]),
    ("Squeeze 0=1 1=1", [(1, 1)]),
    ('Reshape 6="round(/(0w,2.2)),lshift(xor(3,2),1),-1"', [(6, 10, 10)]),
    ('Reshape 6="-1,ceil(sqrt(square(0h))),remainder(-4,7)"', [X]),
    ("Reshape 0=11 1=1 2=-1 12=0 13=1", [X]),
    ("Reshape 0=-1 1=10 12=1", [X]),
    ("Embed 0=5 1=9 2=1 3=45", [np.int32([3, 0, 8, 20, -2])], tagged(45) + plain(5)),
    ("Embed 0=5 1=9 3=45 18=2", [np.int32([3, 7])], int8s(45) + scales(1)),
    *[(f"Interp 0={kind} {size}", [MATRIX]) for kind in (1, 2, 3) for size in ("2=2.0", "3=1 4=10")],
    *[(f"Interp 0={kind} 1=1.3 2=0.7", [X]) for kind in (1, 2, 3)],
    *[(f"Pooling 0={kind} 7=1 8=4 18={rows}", [X]) for kind in (0, 1) for rows in (13, -233)],
    *[
        (f"Pooling{name} 0={kind} {p}", [shape])
        for name, shape, own in (("1D", LINE, "3=1 14=0"), ("3D", CUBE, "21=2 22=1 23=0 16=1 13=1"))
        for kind in (0, 1)
        for p in ("4=1", "7=1 8=3", f"1=3 2=2 {own}", f"1=3 2=2 5=1 6=1 {own}", "1=2 5=2", "1=2 5=3")
    ],
    ("Convolution 0=4 1=3 3=2 4=-234 18=0.5 6=216", [X], tagged(216)),
    *[
        (f"{kind}{form}1D 0=4 1=3 5=1 6={size} 7=2 {p}", [LINE], tagged(size) + plain(4))
        for form, size in (("", 48), ("DepthWise", 24))
        for kind, forms in (("Convolution", ("2=2 4=1 15=2 9=1", "3=2 4=-233")), ("Deconvolution", ("3=2 4=1 18=1",)))
        for p in forms
    ],
    *[
        (f"{kind}{form}3D 0=4 1=3 11=1 21=2 5=1 6={size} 7=2 {p}", [CUBE], tagged(size) + plain(4))
        for form, size in (("", 96), ("DepthWise", 48))
        for kind, forms in (
            ("Convolution", ("2=2 22=1 4=1 24=0 17=1 23=2", "4=-233", "4=-234")),
            ("Deconvolution", ("3=2 4=1 14=0 18=1 20=0", "3=2 4=-233 25=14 26=11 27=9")),
        )
        for p in forms
    ],
    ("Convolution 0=4 1=3 4=1 5=1 19=1", [X, (4, 6, 3, 3), (4,)]),
    ("ConvolutionDepthWise1D 0=4 1=3 7=2 19=1", [LINE, (4, 2, 3)]),
    ("Deconvolution 0=4 1=3 3=2 5=1 28=1", [X, (6, 4, 3, 3), (4,)]),
    ("DeconvolutionDepthWise 0=4 1=3 7=2 28=1", [X, (6, 2, 3, 3)]),
    (f"DeformableConv2D {CONV} 4=1", [X, (18, 10, 11), (9, 10, 11)], CONV_WEIGHTS),
    (f"DeformableConv2D {CONV} 3=2 9=1", [X, (18, 4, 5)], CONV_WEIGHTS),
    *[(f"Unfold 1=3 11=2 {p}", [X]) for p in ("2=2 3=2 13=1 4=1 18=0.5", "3=2 4=-233")],
    ("Fold 1=3 11=2 3=2 4=1 20=7 21=6", [(12, 16)]),
    *[
        (f"GridSample 0={mode} 1={border} 2={(mode + border) % 2}", [X, random(4, 5, 2) * 1.2])
        for mode in (1, 2, 3)
        for border in (1, 2, 3)
    ],
    ("GridSample 3=1", [X, (2, 4, 5)]),
    ("GridSample 3=1", [CUBE, (3, 2, 4, 5)]),
    ("InnerProduct 0=2 2=70", [MATRIX], tagged(70)),
    *[
        ("MatMul", shapes)
        for shapes in ([(7,), (7,)], [(5,), MATRIX], [X, (11,)], [(4,), VOLUME], [X, (11, 3)], [(3, 2, 4), VOLUME])
    ],
    *[("Gemm 0=0.5 1=2.0 3=1", [MATRIX, (3, 7), shape]) for shape in ((1,), (5,), (3,), (5, 1), (1, 3), (5, 3))],
    *[
        (f"Gemm 2=1 4=1 6=1 7=3 8=7 9=5 10={form} 14={form % 2}", [MATRIX], tagged(15) + tagged(size))
        for form, size in enumerate((1, 3, 3, 21, 7))
    ],
    ("Gemm 5=1 8=3 9=7 11=1", [(5, 1, 7)], tagged(21)),
    *[
        (f"Einsum {array(0, *equation.encode())}", shapes)
        for equation, shapes in (("imjk,lim->ijkl", [VOLUME, (6, 2, 3)]), ("ii", [(4, 4)]), ("ij->i", [MATRIX]))
    ],
    ("SDPA", [(4, 5, 8), (2, 7, 8), (2, 7, 6)]),
    ("SDPA 5=1 6=0.5", [(4, 5, 8), (4, 7, 8), (4, 7, 8), MATRIX]),
    *[(f"RotaryEmbed 0={interleaved}", [(2, 5, 8), (6, w), (6, w)]) for interleaved in (0, 1) for w in (4, 8)],
    *[(f"Spectrogram 0=16 {p}", [(70,)]) for p in ("4=1", "1=1 2=5 3=11 4=2 6=0 7=1", "1=2 5=0 7=2 8=0", "6=1 8=0")],
    ("InverseSpectrogram 0=16 1=1 4=1", [(9, 7, 2)]),
    ("InverseSpectrogram 0=16 2=5 3=11 4=2 5=0 7=2", [(16, 7, 2)]),
    ("InverseSpectrogram 0=15 1=2 7=1", [(15, 7, 2)]),
    ("Quantize 0=6", [X], scales(6)),
    ("Dequantize 0=6 1=1", [np.int32(random(*X) * 999)], plain(6) + plain(1)),
    ("Requantize 0=1 1=6 2=6 3=1", [np.int32(random(*X) * 50)], plain(1) + plain(6) + plain(6)),
    (f"Convolution {CONV} 4=1 8=2 9=1", [X], int8s(216) + plain(4) + scales(4) + scales(1)),
    (f"Convolution {CONV} 8=2", [X], CONV_WEIGHTS + scales(4) + scales(1)),
    ("ConvolutionDepthWise 0=6 1=3 6=54 7=6 8=1", [X], int8s(54) + scales(6) + scales(1)),
    ("ConvolutionDepthWise 0=4 1=3 6=108 7=2 8=1", [X], int8s(108) + scales(2) + scales(1)),
    ("ConvolutionDepthWise 0=6 1=3 6=54 7=6 8=2", [X], int8s(54) + scales(1) + scales(1)),
    *[("InnerProduct 0=3 1=1 2=21 8=2", [x], int8s(21) + plain(3) + scales(3) + scales(1)) for x in ((7,), MATRIX)],
    ("Gemm 3=1 5=1 6=1 8=3 9=7 10=4 18=2", [MATRIX], int8s(21) + tagged(3) + scales(1)),
    ("Gemm 4=1 7=3 9=5 18=2", [MATRIX], int8s(15) + scales(3)),
]


def projections(weights, sizes=(8, 8, 8, 8)):
    return b"".join(weights(8 * size) + random(8).tobytes() for size in sizes)


ATTENTION = "MultiHeadAttention 0=8 1=2 2=64"
LAYERS += [
    (ATTENTION, [(5, 8)], projections(tagged)),
    (f"{ATTENTION} 5=1 6=0.3", [(5, 8), (7, 8), MATRIX], projections(halves)),
    (f"{ATTENTION} 3=3 4=4 5=1", [(5, 8), (7, 3), (7, 4), (2, 5, 7)], projections(tagged, (8, 3, 4, 8))),
]


def recurrent(kind, direction, stateful, outputs=4, weights=tagged):
    """With 4 units, on 5 steps of 7 features."""
    gates, biases, states = {"RNN": (1, 1, 1), "GRU": (3, 4, 1), "LSTM": (4, 4, 2)}[kind]
    directions = 1 + (direction == 2)
    rows = directions * gates * 4
    stored = weights(rows * 7) + tagged(directions * biases * 4) + weights(rows * outputs)
    stored += tagged(directions * outputs * 4) if outputs != 4 else b""
    stored += scales(rows) * 2 if weights is int8s else b""
    inputs = [MATRIX, (directions, outputs), (directions, 4)][: 1 + states * stateful]
    return f"{kind} 0={outputs} 1={rows * 7} 2={direction} 3=4 8={2 * (weights is int8s)}", inputs, stored, len(inputs)


LAYERS += [
    *[recurrent(kind, direction, direction > 0) for kind in ("RNN", "GRU", "LSTM") for direction in range(3)],
    *[recurrent("LSTM", 2, stateful, outputs=3) for stateful in (False, True)],
]

# ncnn also rounds these layers' activations to 8 bits, and kiln does not.
ROUNDED_LAYERS = [
    *[recurrent(kind, 2, False, weights=int8s) for kind in ("RNN", "GRU", "LSTM")],
    (f"{ATTENTION} 18=2", [(5, 8)], projections(int8s) + scales(8) * 3 + scales(1)),
    ("SDPA 18=2", [(4, 5, 8), (2, 7, 8), (2, 7, 6)]),
    *[
        (f"Gemm 3=1 5=1 8=3 9=40 18={term}", [(5, 40)], packed(15 * (term // 100)) + scales(3 * blocks) + extra)
        for term, blocks, extra in ((400, 2, b""), (601, 1, b""), (810, 2, plain(40)))
    ],
    (f"{ATTENTION} 18=410", [(5, 8)], projections(lambda n: packed(n // 2)) + (plain(8) * 4) * 2),
]


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


CORNERS = random(60, 2) * 0.3 + 0.4
PRIORS = np.hstack([CORNERS, CORNERS + 0.3])
PRIORS_AND_VARIANCES = np.stack([PRIORS.ravel(), np.tile(np.float32([0.1, 0.1, 0.2, 0.2]), 60)])
SCORES = softmax(random(60, 4) * 3, 1)
SIZES = f"{array(0, 3.0, 5.0)} {array(2, 2.0, 3.0)}"
ANCHORS = array(4, 10.0, 14.0, 23.0, 27.0, 37.0, 58.0, 81.0, 82.0)
BOXES = [np.float32([2.2, 3.1, 15.5, 12.9]), np.float32([-4.0, 9.0, 13.5, 19.0])]
LAYERS += [
    (f"PriorBox {SIZES} {array(1, 6.0, 9.0)} 9=-233 10=-233 13=0.5", [X, (3, 40, 50)]),
    (f"PriorBox {SIZES} 3=0.3 7=0 8=1 9=30 10=20 11=4.0 13=0.5 14=1 15=1", [X, (3, 40, 50)]),
    (f"PriorBox {array(0, 0.2, 0.3)} {array(2, 1.0, 2.0, 0.5)} 9=-233 10=-233 13=0.5", [X]),
    *[
        (f"DetectionOutput 0=4 1=0.45 {p}", [(240,), SCORES.ravel(), PRIORS_AND_VARIANCES])
        for p in ("4=0.2", "2=5 4=0.1", "3=7 4=0.1")
    ],
    ("DetectionOutput 0=-233 1=0.45 4=0.3 5=0.2", [(240,), SCORES.T.copy(), PRIORS]),
    (f"YoloDetectionOutput 0=3 1=2 2=0.25 {array(4, 1.0, 1.5, 3.0, 2.0)}", [(16, 4, 5), (16, 3, 2)]),
    *[
        (f"Yolov3DetectionOutput 0=3 1=2 2=0.45 {ANCHORS} {mask} {array(6, 32.0, 16.0)}", [(16, 3, 2), (16, 6, 4)])
        # ncnnoptimize writes the floats' bits.
        for mask in (array(5, 2.0, 3.0, 0.0, 1.0), array(5, *np.float32([2, 3, 0, 1]).view(np.int32)))
    ],
    ("Proposal 2=200 3=20 5=60", [(18, 6, 7), random(36, 6, 7) / 2, np.float32([300, 400, 1.5])], b"", 2),
    # No bin ends on a whole pixel, where ncnn's approximate division may fall to either side.
    *[("ROIPooling 0=3 1=2 2=0.5", [X, box]) for box in (BOXES[0], np.float32([-4, 9, 13.5, 21]))],
    *[("PSROIPooling 0=3 1=2 2=0.5 3=2", [(12, 10, 11), box]) for box in BOXES],
    *[
        (f"ROIAlign 0=3 1=2 2=0.5 3={samples} 4={samples // 2} 5={version}", [X, box])
        for version in (0, 1)
        for samples in (0, 2)
        for box in BOXES
    ],
]
