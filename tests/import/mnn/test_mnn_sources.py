"""Models that MNN's converter makes from TensorFlow, TFLite, Caffe, and ONNX's recurrent and 3-D layers."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

pytest.importorskip("MNN", reason="for want of the MNN package")
import mnn_peer
from mnn_compare import agrees, compare, picture, run_kiln
from mnn_sources import Caffe, TensorFlow, TFLite

STORAGE = pytest.mark.parametrize("storage", ["", "--fp16", "--weightQuantBits 8", "--weightQuantBits 4"])
NHWC, NCHW = (1, 9, 12, 8), (1, 8, 9, 12)


def weights(*shape):
    return picture(*shape) - 0.5


# ---- TensorFlow ----


def window(step=1, padding="SAME"):
    return {"strides": [1, step, step, 1], "padding": padding}


@STORAGE
def test_tensorflow_classifier(kiln, tmp_path, storage):
    g = TensorFlow(NHWC)
    x = g("Relu6", g("BiasAdd", g("Conv2D", "x", weights(3, 3, 8, 16), **window(2)), weights(16)))
    y = g("DepthwiseConv2dNative", x, weights(3, 3, 16, 1), **window())
    y = g("FusedBatchNorm", y, picture(16), weights(16), weights(16), picture(16) + 1, epsilon=1e-3, is_training=False)
    x = g("AvgPool", g("AddV2", x, y), ksize=[1, 3, 2, 1], **window())
    x = g("MaxPool", g("ConcatV2", x, y, 3, N=2), ksize=[1, 3, 3, 1], **window(2))
    g(
        "Softmax",
        g("MatMul", g("Mean", x, [1, 2], keep_dims=False), weights(32, 7), transpose_a=False, transpose_b=False),
    )
    compare(kiln, g.convert(tmp_path, *storage.split()), {"x": picture(*NHWC)}, tmp_path)


def dilated(g, x):
    x = g("Conv2D", g("SpaceToBatchND", x, [3, 3], [[0, 0], [0, 0]]), weights(2, 2, 8, 4), **window(padding="VALID"))
    return g("BatchToSpaceND", g("Tanh", x), [3, 3], [[0, 0], [0, 0]])


def suppressed(g, x):
    boxes = g("Reshape", x, [-1, 4])
    return g("NonMaxSuppressionV3", boxes, g("Mean", boxes, [1], keep_dims=False), 7, 0.1, 0.4)


TENSORFLOW = {
    "depth_multiplier": lambda g, x: g("DepthwiseConv2dNative", x, weights(3, 3, 8, 2), **window()),
    "dilated": dilated,
    "transposed": lambda g, x: g("Conv2DBackpropInput", [1, 18, 24, 3], weights(3, 3, 3, 8), x, **window(2)),
    "resize": lambda g, x: g("ResizeBilinear", x, [17, 7], align_corners=False, half_pixel_centers=True),
    "nearest": lambda g, x: g("ResizeNearestNeighbor", x, [17, 7], align_corners=True),
    "symmetric": lambda g, x: g("MirrorPad", x, [[0, 0], [2, 1], [0, 3], [0, 0]], mode="SYMMETRIC"),
    "band": lambda g, x: g("MatrixBandPart", g("MatrixBandPart", x, -1, 3), 2, -1),
    "angle": lambda g, x: g("Atan2", g("Sub", x, 0.5), weights(8)),
    "lrn": lambda g, x: g("LRN", x, depth_radius=2, bias=1.5, alpha=0.3, beta=0.75),
    "suppression": suppressed,
}


@pytest.mark.parametrize("name", TENSORFLOW)
def test_tensorflow_operator(kiln, tmp_path, name):
    g = TensorFlow(NHWC)
    TENSORFLOW[name](g, "x")
    compare(kiln, g.convert(tmp_path), {"x": picture(*NHWC)}, tmp_path)


def test_space_to_batch_and_back(kiln, tmp_path):
    """MNN leaves the padding unwritten, so the reference is TensorFlow's definition."""
    g, x, pads = TensorFlow((2, 9, 12, 8)), picture(2, 9, 12, 8), [[1, 0], [2, 1]]
    y = g("SpaceToBatchND", "x", [2, 3], pads)
    padded = np.pad(x, [[0, 0], *pads, [0, 0]])
    wanted = np.concatenate([padded[:, i::2, j::3] for i in range(2) for j in range(3)])
    assert agrees(*run_kiln(kiln, g.convert(tmp_path), {"x": x}, tmp_path), wanted, 0)
    g("BatchToSpaceND", g("Neg", y), [2, 3], pads)
    assert agrees(*run_kiln(kiln, g.convert(tmp_path), {"x": x}, tmp_path), -x, 0)


# ---- TFLite ----

ADD, AVERAGE_POOL, CONV, DEPTHWISE, DEQUANTIZE, DENSE, LOGISTIC, RESHAPE, SOFTMAX, CUSTOM = (
    0,
    1,
    3,
    4,
    6,
    9,
    14,
    22,
    25,
    32,
)
TRANSPOSE_CONV, RESIZE_NEAREST, MIRROR_PAD = 67, 97, 100
SAME, VALID, RELU6 = np.int8(0), np.int8(1), np.int8(3)


def tflite_features(g, x, layer, result):
    """`layer` gives weights and a bias, and `result` a tensor, in the model's types."""
    x = g(CONV, [x, *layer((16, 3, 3, 8), 0)], result(1, 5, 6, 16), 1, {0: SAME, 1: 2, 2: 2, 3: RELU6})
    y = g(DEPTHWISE, [x, *layer((1, 3, 3, 16), 3)], result(1, 5, 6, 16), 2, {0: SAME, 1: 1, 2: 1, 3: 1})
    x = g(ADD, [x, y], result(1, 5, 6, 16), 11, {})
    return g(AVERAGE_POOL, [x], result(1, 2, 3, 16), 5, {0: VALID, 1: 2, 2: 2, 3: 2, 4: 2})


@STORAGE
@pytest.mark.parametrize("kind", ["float32", "float16"])
def test_tflite_classifier(kiln, tmp_path, kind, storage):
    def layer(shape, axis):
        stored = [g.constant(weights(*sizes).astype(kind)) for sizes in (shape, [shape[axis]])]
        return stored if kind == "float32" else [g(DEQUANTIZE, [w], g.tensor(g.tensors[w][0])) for w in stored]

    g = TFLite()
    x = tflite_features(g, g.tensor(NHWC), layer, lambda *shape: g.tensor(shape))
    x = g(RESHAPE, [x, g.constant(np.int32([1, 96]))], g.tensor((1, 96)))
    x = g(DENSE, [x, *layer((7, 96), 0)], g.tensor((1, 7)), 8, {})
    y = g(SOFTMAX, [x], g.tensor((1, 7)), 9, {0: 1.0})
    compare(kiln, g.convert(tmp_path, y, *storage.split()), {"t0": picture(*NHWC)}, tmp_path)


def test_tflite_int8(kiln, tmp_path):
    scale = 0.03

    def layer(shape, axis):
        scales = (picture(shape[axis]) + 1) / 500
        levels, bias = np.int8(weights(*shape) * 250), np.int32(weights(shape[axis]) * 5000)
        return g.constant(levels, scales), g.constant(bias, scales * scale)

    def result(*shape):
        return g.tensor(shape, "int8", scale, -20)

    g = TFLite()
    x = g(114, [g.tensor(NHWC)], result(*NHWC))
    y = g(DEQUANTIZE, [tflite_features(g, x, layer, result)], g.tensor((1, 2, 3, 16)))
    model, feeds = g.convert(tmp_path, y), {"t0": picture(*NHWC)}
    (got,), (wanted,) = run_kiln(kiln, model, feeds, tmp_path), mnn_peer.run(model, feeds).values()
    assert wanted.std() > 10 * scale
    assert np.abs(got - wanted).max() <= 1.01 * scale  # MNN rounds the averages too


@pytest.mark.parametrize("least_score", [0.2, 0.97, 2.0], ids=["full", "few", "none"])
def test_tflite_detector(kiln, tmp_path, least_score):
    g = TFLite()
    x, outputs = g.tensor((1, 50, 4)), [g.tensor(shape) for shape in ((1, 10, 4), (1, 10), (1, 10), (1,))]
    settings = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 3, "nms_iou_threshold": 0.3}
    settings |= {"nms_score_threshold": least_score, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    g(CUSTOM, [x, x, g.constant(picture(50, 4))], outputs, options=settings, custom="TFLite_Detection_PostProcess")
    model, feeds = g.convert(tmp_path, outputs), {"t0": picture(1, 50, 4)}
    names = [port["name"] for port in json.loads(kiln("info", model, "--json").stdout)["outputs"]]
    got, wanted = dict(zip(names, run_kiln(kiln, model, feeds, tmp_path), strict=True)), mnn_peer.run(model, feeds)
    count = int(wanted["t4"][0])
    assert got["t4"] == [count]
    for name in ("t1", "t2", "t3"):  # MNN leaves the rest unwritten
        assert agrees(got[name][:, :count], wanted[name][:, :count], 1e-5)
        assert got[name].shape == wanted[name].shape
        assert not got[name][:, count:].any()


@pytest.mark.parametrize(("corners", "half_pixel"), [(0, 0), (0, 1), (1, 0)])
def test_tflite_nearest_rounds_as_tflite_does(kiln, tmp_path, corners, half_pixel):
    g, x, sizes = TFLite(), picture(*NHWC), (17, 7)
    options = {0: np.int8(corners), 1: np.int8(half_pixel)}
    y = g(RESIZE_NEAREST, [g.tensor(NHWC), g.constant(np.int32(sizes))], g.tensor((1, *sizes, 8)), 74, options)
    wanted = x
    for axis, size in enumerate(sizes, 1):
        places = (np.arange(size) + half_pixel / 2) * (x.shape[axis] - corners) / (size - corners)
        wanted = wanted.take(np.floor(places + corners / 2).astype(int), axis)
    assert agrees(*run_kiln(kiln, g.convert(tmp_path, y), {"t0": x}, tmp_path), wanted, 0)


def test_tflite_operators_that_the_converter_spoils_are_refused(kiln, tmp_path):
    g = TFLite()
    inputs = [g.tensor((1, 4, 4, 2)), g.constant(np.int32([[0, 0], [1, 1], [1, 1], [0, 0]]))]
    x = g(MIRROR_PAD, inputs, g.tensor((1, 6, 6, 2), name="net/pad/MirrorPad"), 77, {0: np.int8(0)})
    inputs = [g.constant(np.int32([1, 12, 12, 2])), g.constant(weights(2, 2, 2, 2)), x, g.constant(weights(2))]
    y = g(TRANSPOSE_CONV, inputs, g.tensor((1, 12, 12, 2), name="net/up/BiasAdd"), 49, {0: SAME, 1: 2, 2: 2})
    message = run_kiln(kiln, g.convert(tmp_path, y), {"t0": picture(1, 4, 4, 2)}, tmp_path, status=1)
    assert "whose mode the converter has lost" in message
    assert "a bias that the converter has lost" in message


# ---- Caffe ----


def caffe_convolution(g, x, inputs, outputs, settings="", kind="Convolution", groups=1):
    shape = (outputs, inputs // groups) if kind == "Convolution" else (inputs, outputs // groups)
    settings = f"convolution_param {{ num_output: {outputs} kernel_size: 3 group: {groups} {settings} }}"
    return g(kind, x, settings, weights(*shape, 3, 3), weights(outputs))


@STORAGE
def test_caffe_classifier(kiln, tmp_path, storage):
    g = Caffe(NCHW)
    x = g("BatchNorm", caffe_convolution(g, "x", 8, 16, "pad: 1", groups=2), "", weights(16), picture(16), picture(1))
    x = g("ReLU", g("Scale", x, "scale_param { bias_term: true }", picture(16), weights(16)))
    x = g(
        "Pooling", g("LRN", x, "lrn_param { local_size: 3 alpha: 0.1 }"), "pooling_param { kernel_size: 3 stride: 2 }"
    )
    y = g("PReLU", caffe_convolution(g, x, 16, 16, "pad: 2 dilation: 2", groups=16), "", weights(16))
    x = g("Concat", f"{g('Eltwise', f'{x} {y}')} {y}")
    x = g("Pooling", x, "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }")
    x = g("InnerProduct", x, "inner_product_param { num_output: 7 }", weights(7, 32 * 3 * 4) / 20, weights(7))
    g("Softmax", x)
    compare(kiln, g.convert(tmp_path, *storage.split()), {"x": picture(*NCHW)}, tmp_path)


CAFFE = {
    "crop": lambda g: g(
        "Crop", caffe_convolution(g, "x", 8, 4, "stride: 2", "Deconvolution") + " x", "crop_param { offset: 2 }"
    ),
    "slice": lambda g: g(
        "Eltwise", g("Slice", "x", "slice_param { slice_point: 4 }", tops=2), "eltwise_param { operation: MAX }"
    ),
    "factors": lambda g: g("Eltwise", "x " + g("TanH", "x"), "eltwise_param { coeff: 1 coeff: -1 }"),
    "shuffle": lambda g: g("ShuffleChannel", "x", "shuffle_channel_param { group: 2 }"),
    "lrn_within": lambda g: g("LRN", "x", "lrn_param { local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL }"),
    "normalize": lambda g: g(
        "Normalize", "x", "norm_param { across_spatial: false channel_shared: false }", picture(8)
    ),
    "power": lambda g: g("Power", g("BNLL", "x"), "power_param { power: 1.5 scale: 2 shift: 1 }"),
    "mvn": lambda g: g("MVN", "x"),
    "reshape": lambda g: g("Softmax", g("Reshape", "x", "reshape_param { shape { dim: 0 dim: 2 dim: -1 dim: 0 } }")),
    "global": lambda g: g("Flatten", g("Pooling", "x", "pooling_param { pool: AVE global_pooling: true }")),
    "interp": lambda g: g("Interp", "x", "interp_param { height: 13 width: 20 }"),
}


@pytest.mark.parametrize("name", CAFFE)
def test_caffe_layer(kiln, tmp_path, name):
    g = Caffe(NCHW)
    CAFFE[name](g)
    compare(kiln, g.convert(tmp_path), {"x": picture(*NCHW)}, tmp_path)


@pytest.mark.parametrize("least_score", [0.3, 2], ids=["full", "none"])
def test_caffe_detector(kiln, tmp_path, least_score):
    def head(channels):
        y = g("Permute", caffe_convolution(g, x, 8, channels, "pad: 1"), "permute_param { order: [0, 2, 3, 1] }")
        return g("Flatten", y)

    g = Caffe(NCHW)
    x = caffe_convolution(g, "x", 8, 8, "stride: 2")
    sizes = "min_size: 3 max_size: 5 aspect_ratio: [2, 0.5, 3] flip: true clip: true variance: [0.1, 0.1, 0.2, 0.2]"
    priors = g("PriorBox", f"{x} x", f"prior_box_param {{ {sizes} }}")
    scores = g("Reshape", head(6 * 3), "reshape_param { shape { dim: [0, -1, 3] } }")
    scores = g("Flatten", g("Softmax", scores, "softmax_param { axis: 2 }"))
    settings = f"num_classes: 3 nms_param {{ nms_threshold: 0.4 }} keep_top_k: 12 confidence_threshold: {least_score}"
    g("DetectionOutput", f"{head(6 * 4)} {scores} {priors}", f"detection_output_param {{ {settings} }}")
    model, feeds = g.convert(tmp_path), {"x": weights(*NCHW)}
    if least_score < 1:
        compare(kiln, model, feeds, tmp_path)
    else:
        assert run_kiln(kiln, model, feeds, tmp_path)[0].shape == (1, 1, 0, 6)


# ---- ONNX ----


def check_node(kiln, folder, op, x, constants, outputs=1, options=(), **attributes):
    """Compares one converted node with ONNX Runtime. A constant that is None is left out."""
    names, results = ["" if c is None else f"c{i}" for i, c in enumerate(constants)], [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], results, **attributes)],
        "test",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(c, name) for name, c in zip(names, constants, strict=True) if name],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "m.onnx")
    assert mnn_peer.convert(folder / "m.onnx", folder / "m.mnn", *options)
    wanted = onnxruntime.InferenceSession(folder / "m.onnx").run(None, {"x": x})
    for got, expected in zip(run_kiln(kiln, folder / "m.mnn", {"x": x}, folder), wanted, strict=True):
        assert agrees(got, expected, 1e-4)


@pytest.mark.parametrize("options", [[], ["--useOriginRNNImpl"]], ids=["loop", "layer"])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize(("op", "gates", "states"), [("LSTM", 4, 2), ("GRU", 3, 1), ("RNN", 1, 1)])
def test_recurrent_layer(kiln, tmp_path, op, gates, states, direction, options):
    count, units = 1 if direction == "forward" else 2, 5
    layer = [weights(count, gates * units, 6), weights(count, gates * units, units), weights(count, 2 * gates * units)]
    first = [weights(count, 3, units) * (i + 1) for i in range(states)]
    attributes = {"hidden_size": units, "direction": direction} | ({"linear_before_reset": 1} if op == "GRU" else {})
    check_node(kiln, tmp_path, op, weights(4, 3, 6), [*layer, None, *first], 1 + states, options, **attributes)


VOLUME = picture(2, 4, 5, 6, 7)
BOXES = np.float32([[0.5, 1, 7, 6], [2, 2, 11, 8]])
ONNX = {
    "conv_3d": (
        "Conv",
        VOLUME,
        [weights(6, 4, 3, 2, 3), weights(6)],
        {"kernel_shape": [3, 2, 3], "strides": [2, 1, 2], "pads": [1, 0, 1, 1, 1, 0]},
    ),
    "transposed_3d": (
        "ConvTranspose",
        VOLUME,
        [weights(4, 3, 3, 2, 2)],
        {"kernel_shape": [3, 2, 2], "strides": [2, 1, 2]},
    ),
    "transposed_3d_with_bias": (
        "ConvTranspose",
        VOLUME,
        [weights(4, 3, 3, 2, 2), weights(3) + 1],
        {"kernel_shape": [3, 2, 2], "strides": [2, 1, 2]},
    ),
    "pool_3d": ("AveragePool", VOLUME, [], {"kernel_shape": [2, 3, 2], "strides": [2, 2, 1]}),
    "resize_3d": (
        "Resize",
        VOLUME,
        [None, np.float32([1, 1, 2, 2, 3])],
        {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"},
    ),
    "stft": ("STFT", weights(2, 64, 1), [np.array(8), picture(16)], {}),
    "roi_align": (
        "RoiAlign",
        picture(*NCHW),
        [BOXES, np.int64([0, 0])],
        {"output_height": 3, "output_width": 2, "sampling_ratio": 2},
    ),
}


@pytest.mark.parametrize("name", ONNX)
def test_onnx_operator(kiln, tmp_path, name):
    op, x, constants, attributes = ONNX[name]
    check_node(kiln, tmp_path, op, x, constants, **attributes)


@pytest.mark.parametrize("kind", ["Convolution3D", "ConvTranspose3D"])
def test_older_files_3d_convolution(kiln, tmp_path, kind):
    """Today's converter replaces these operators, so the model is written as JSON."""
    common = {"dilates": [1, 1, 1], "strides": [2, 1, 2], "kernels": [3, 2, 3], "pads": [1, 0, 1], "relu": True}
    layer = {"common": common | {"inputCount": 4, "outputCount": 3}}
    layer |= {"weight": weights(4 * 3 * 18).tolist(), "bias": weights(3).tolist()}
    ops = [
        {"type": "Input", "main_type": "Input", "main": {"dims": VOLUME.shape}, "outputIndexes": [0]},
        {"type": kind, "main_type": "Convolution3D", "main": layer, "inputIndexes": [0], "outputIndexes": [1]},
    ]
    (tmp_path / "m.json").write_text(json.dumps({"oplists": ops, "tensorName": ["x", "y"], "outputName": ["y"]}))
    assert mnn_peer.convert(tmp_path / "m.json", tmp_path / "m.mnn", kind="JSON")
    compare(kiln, tmp_path / "m.mnn", {"x": VOLUME}, tmp_path)
