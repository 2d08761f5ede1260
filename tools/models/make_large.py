"""Build the large test and benchmark models, with seeded random weights and reference outputs."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import calibrated_graph
import numpy as np
import onnx
import onnx_cases
from calibrated_graph import Graph, Value

SEED = 1
CALIBRATION_BATCH = 4
CLASSES = 1000
# A random network whose rectifiers cut half their inputs amplifies rounding errors at every layer,
# which a trained one does not. A positive mean and small residual branches keep fp16 meaningful.
RECTIFIER_MEAN = 0.7
BRANCH_SPREAD = 0.4


def dense_block(graph: Graph, x: Value) -> Value:
    features = [x, graph.leaky_relu(graph.conv(x, 32))]
    for _ in range(3):
        features.append(graph.leaky_relu(graph.conv(graph.concat(features), 32)))
    # Cancel half of the skip: nested skips alone would grow 1.2 times a block, 66 times in all.
    branch = graph.conv(graph.concat(features), x.channels, spread=2, identity=-2.5)
    return graph.add(graph.scale(branch, 0.2), x)


def rrdb(graph: Graph, picture: Value) -> Value:
    """Real-ESRGAN's x4 RRDBNet."""
    x = first = graph.conv(picture, 64, spread=0.7)
    for _ in range(23):
        branch = x
        for _ in range(3):
            branch = dense_block(graph, branch)
        x = graph.add(graph.scale(branch, 0.2), x)
    x = graph.add(first, graph.conv(x, 64))
    for _ in range(2):
        x = graph.leaky_relu(graph.conv(graph.enlarge(x, 2), 64))
    return graph.conv(graph.leaky_relu(graph.conv(x, 64)), 3, spread=0.2, mean=0.5)


def compact(graph: Graph, picture: Value) -> Value:
    """Real-ESRGAN's x4 SRVGGNetCompact, with 16 hidden convolutions of 64 channels."""
    x = picture
    for _ in range(1 + 16):
        x = graph.prelu(graph.conv(x, 64))
    detail = graph.pixel_shuffle(graph.conv(x, 3 * 4 * 4, spread=0.2), 4)
    return graph.add(detail, graph.enlarge(picture, 4))


def bottleneck(graph: Graph, x: Value, width: int, stride: int) -> Value:
    branch = graph.relu(graph.conv(x, width, 1, mean=RECTIFIER_MEAN))
    branch = graph.relu(graph.conv(branch, width, stride=stride, mean=RECTIFIER_MEAN))
    branch = graph.conv(branch, 4 * width, 1, spread=BRANCH_SPREAD)
    if x.channels != branch.channels:
        x = graph.conv(x, branch.channels, 1, stride=stride, mean=RECTIFIER_MEAN)
    return graph.relu(graph.add(branch, x))


def resnet50(graph: Graph, picture: Value) -> Value:
    x = graph.max_pool(graph.relu(graph.conv(picture, 64, 7, stride=2)), 3, 2)
    for width, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            x = bottleneck(graph, x, width, 1 if block else stride)
    return graph.linear(graph.global_average(x), CLASSES)


def inverted_residual(graph: Graph, x: Value, expansion: int, channels: int, stride: int) -> Value:
    branch, width = x, x.channels * expansion
    if expansion > 1:
        branch = graph.relu6(graph.conv(branch, width, 1, mean=RECTIFIER_MEAN))
    branch = graph.relu6(graph.conv(branch, width, stride=stride, groups=width, mean=RECTIFIER_MEAN))
    if stride == 1 and x.channels == channels:
        return graph.add(x, graph.conv(branch, channels, 1, spread=BRANCH_SPREAD))
    return graph.conv(branch, channels, 1)


def mobilenetv2(graph: Graph, picture: Value) -> Value:
    x = graph.relu6(graph.conv(picture, 32, stride=2, mean=RECTIFIER_MEAN))
    x = inverted_residual(graph, x, 1, 16, 1)
    for channels, blocks, stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        for block in range(blocks):
            x = inverted_residual(graph, x, 6, channels, 1 if block else stride)
    x = graph.relu6(graph.conv(x, 1280, 1, spread=2))  # wide enough to reach the upper bound
    return graph.linear(graph.global_average(x), CLASSES)


@dataclass(frozen=True)
class Signature:
    input_shape: tuple[int | str, ...]
    output_shape: tuple[int | str, ...]
    test_size: tuple[int, int]


UPSCALER = Signature(("batch", 3, "height", "width"), ("batch", 3, "output_height", "output_width"), (19, 23))
CLASSIFIER = Signature(("batch", 3, 224, 224), ("batch", CLASSES), (224, 224))
MODELS: dict[str, tuple[Callable[[Graph, Value], Value], Signature]] = {
    "rrdb": (rrdb, UPSCALER),
    "compact": (compact, UPSCALER),
    "resnet50": (resnet50, CLASSIFIER),
    "mobilenetv2": (mobilenetv2, CLASSIFIER),
}


def build(name: str, folder: Path) -> None:
    network, signature = MODELS[name]
    rng = np.random.default_rng(SEED)
    samples = onnx_cases.random_pictures(rng, CALIBRATION_BATCH, *signature.test_size)
    graph = Graph(rng)
    calibrated = network(graph, Value("input", samples)).samples
    onnx_cases.require_variation("the change from one input to another", calibrated[0] - calibrated[1], calibrated)
    onnx.save(graph.finish(signature.input_shape, signature.output_shape), folder / onnx_cases.MODEL)
    session = onnx_cases.open_session(folder / onnx_cases.MODEL)
    (output,) = onnx_cases.write_data_set(folder, 0, session, {"input": samples[:1]})
    if not np.allclose(output, calibrated[:1], atol=1e-3):
        raise onnx_cases.CaseError("ONNX Runtime's output differs from the one that the weights were scaled for")


if __name__ == "__main__":
    sys.exit(onnx_cases.run_command(__doc__, list(MODELS), [__file__, calibrated_graph.__file__], build))
