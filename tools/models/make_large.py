"""Build the large test and benchmark models, with seeded random weights and reference outputs."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import calibrated_graph
import classifiers
import dense_predictors
import encoders
import numpy as np
import onnx
import onnx_cases
from calibrated_graph import Graph, Value
from onnx_cases import Array

SEED = 1
CALIBRATION_BATCH = 4
Shape = tuple[int | str, ...]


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


@dataclass(frozen=True)
class Recipe:
    model: Callable[[np.random.Generator], onnx.ModelProto]
    inputs: Callable[[np.random.Generator, int], dict[str, Array]]  # for a batch of that size


def pictures(height: int, width: int) -> Callable[[np.random.Generator, int], dict[str, Array]]:
    return lambda rng, batch: {"input": onnx_cases.random_pictures(rng, batch, height, width)}


def calibrated(network: Callable[[Graph, Value], Value], size: tuple[int, int], *shapes: Shape) -> Recipe:
    """A network whose weights are scaled on pictures of `size`. `shapes` are those of its input and output."""

    def model(rng: np.random.Generator) -> onnx.ModelProto:
        samples = onnx_cases.random_pictures(rng, CALIBRATION_BATCH, *size)
        graph = Graph(rng)
        outputs = network(graph, Value("input", samples)).samples
        onnx_cases.require_variation("the change from one input to another", outputs[0] - outputs[1], outputs)
        return graph.finish(*shapes)

    return Recipe(model, pictures(*size))


UPSCALER = (19, 23), ("batch", 3, "height", "width"), ("batch", 3, "output_height", "output_width")
CLASSIFIER = (224, 224), ("batch", 3, 224, 224), ("batch", classifiers.CLASSES)
MODELS = {
    **{network.__name__: calibrated(network, *UPSCALER) for network in (rrdb, compact)},
    **{network.__name__: calibrated(network, *CLASSIFIER) for network in classifiers.NETWORKS},
    "yolov8n": calibrated(dense_predictors.yolov8n, (640, 640), ("batch", 3, 640, 640), ("batch", 84, 8400)),
    "deeplab": calibrated(dense_predictors.deeplab, (384, 384), ("batch", 3, 384, 384), ("batch", 21, 384, 384)),
    "ocr": calibrated(dense_predictors.ocr, (48, 320), ("batch", 3, 48, 320), ("batch", 40, 6625)),
    "convnext": Recipe(encoders.convnext, pictures(224, 224)),
    "vit": Recipe(encoders.vit, pictures(224, 224)),
    "minilm": Recipe(encoders.minilm, encoders.random_sentences),
}


def make_model(name: str) -> onnx.ModelProto:
    return MODELS[name].model(np.random.default_rng(SEED))


def build(name: str, folder: Path) -> None:
    onnx.save(make_model(name), folder / onnx_cases.MODEL)
    session = onnx_cases.open_session(folder / onnx_cases.MODEL)
    onnx_cases.write_data_set(folder, 0, session, MODELS[name].inputs(np.random.default_rng(SEED + 1), 1))


if __name__ == "__main__":
    sources = [__file__, calibrated_graph.__file__, classifiers.__file__, dense_predictors.__file__, encoders.__file__]
    sys.exit(onnx_cases.run_command(__doc__, list(MODELS), sources, build))
