"""Networks with a result for each place in a picture: a detector, a segmenter and a text recogniser."""

import numpy as np
from calibrated_graph import Graph, Stride, Value
from classifiers import BRANCH_SPREAD, RECTIFIER_MEAN, excite, project
from encoders import Transformer

BINS = 16  # of the distribution over a box's distance to each side


def decode_boxes(graph: Graph, logits: Value, grids: list[int]) -> Value:
    """Centres and sizes, as fractions of the picture, from the distributions of distances to the cells' centres."""
    split = graph.reshape(logits, 4, BINS, logits.samples.shape[2])
    bins = graph.node("Transpose", [split.name], split.samples.swapaxes(1, 2), perm=[0, 2, 1, 3])
    powers = np.exp(bins.samples)
    shares = graph.node("Softmax", [bins.name], powers / powers.sum(1, keepdims=True), axis=1)
    weight = np.arange(BINS, dtype=np.float32).reshape(1, BINS, 1, 1)
    expected = (shares.samples * weight).sum(1, keepdims=True)
    mean = graph.node("Conv", [shares.name, graph.parameter("weight", weight)], expected, kernel_shape=[1, 1])
    distances = graph.reshape(mean, 4, logits.samples.shape[2])
    cells = np.concatenate([np.full(side * side, 1 / side, np.float32) for side in grids])
    sides = graph.node("Mul", [distances.name, graph.parameter("cells", cells)], distances.samples * cells)
    places = np.concatenate([np.indices((side, side), np.float32)[::-1].reshape(1, 2, -1) for side in grids], axis=2)
    centres = (places + 0.5) * cells
    before, after = graph.channel_range(sides, 0, 2), graph.channel_range(sides, 2, 4)
    low = graph.node("Sub", [graph.parameter("centres", centres), before.name], centres - before.samples)
    high = graph.node("Add", [graph.parameter("centres", centres), after.name], centres + after.samples)
    size = graph.node("Sub", [high.name, low.name], high.samples - low.samples)
    return graph.concat([graph.scale(graph.add(low, high), 0.5), size])


def yolov8n(graph: Graph, picture: Value) -> Value:
    """For square pictures and 80 classes."""

    def conv(x: Value, channels: int, kernel: int = 3, stride: int = 1, spread: float = 1) -> Value:
        return graph.silu(graph.conv(x, channels, kernel, stride=stride, spread=spread, mean=RECTIFIER_MEAN * spread))

    def cross_stage(x: Value, channels: int, blocks: int = 1, residual: bool = False) -> Value:
        half, x = channels // 2, conv(x, channels, 1)
        parts = [graph.channel_range(x, 0, half), graph.channel_range(x, half, channels)]
        for _ in range(blocks):
            branch = conv(conv(parts[-1], half), half, spread=BRANCH_SPREAD if residual else 1)
            parts.append(graph.add(parts[-1], branch) if residual else branch)
        return conv(graph.concat(parts), channels, 1)

    def head(x: Value, width: int, channels: int) -> Value:
        return graph.conv(conv(conv(x, width), width), channels, 1)

    stages = [conv(picture, 16, stride=2)]
    for channels, blocks in [(32, 1), (64, 2), (128, 2), (256, 1)]:
        stages.append(cross_stage(conv(stages[-1], channels, stride=2), channels, blocks, residual=True))
    pooled = [conv(stages[4], 128, 1)]
    for _ in range(3):
        pooled.append(graph.max_pool(pooled[-1], 5, 1))
    top = conv(graph.concat(pooled), 256, 1)
    middle = cross_stage(graph.concat([graph.enlarge(top, 2), stages[3]]), 128)
    levels = [cross_stage(graph.concat([graph.enlarge(middle, 2), stages[2]]), 64)]
    for side in (middle, top):
        levels.append(cross_stage(graph.concat([conv(levels[-1], levels[-1].channels, stride=2), side]), side.channels))
    grids = [x.samples.shape[2] for x in levels]
    maps = [graph.concat([head(x, 64, 4 * BINS), head(x, 80, 80)]) for x in levels]
    rows = [graph.reshape(x, x.channels, side * side) for x, side in zip(maps, grids, strict=True)]
    joined = graph.node("Concat", [x.name for x in rows], np.concatenate([x.samples for x in rows], axis=2), axis=2)
    boxes = decode_boxes(graph, graph.channel_range(joined, 0, 4 * BINS), grids)
    return graph.concat([boxes, graph.sigmoid(graph.channel_range(joined, 4 * BINS, joined.channels))])


def deeplab(graph: Graph, picture: Value) -> Value:
    """DeepLabv3+ on MobileNetV2, at an output stride of 16, for square pictures and 21 classes."""

    def conv(x: Value, channels: int, kernel: int = 1, stride: int = 1) -> Value:
        return graph.relu6(graph.conv(x, channels, kernel, stride=stride, mean=RECTIFIER_MEAN))

    def depthwise(x: Value, stride: int = 1, dilation: int = 1) -> Value:
        y = graph.conv(x, x.channels, stride=stride, dilation=dilation, groups=x.channels, mean=RECTIFIER_MEAN)
        return graph.relu6(y)

    x = conv(picture, 32, 3, 2)
    stages = [x := project(graph, depthwise(x), x, 16)]
    for channels, blocks, stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 1), (320, 1, 1)]:
        for _ in range(blocks):
            first, dilation = x.channels != channels, 2 if x.channels >= 160 else 1
            x = project(graph, depthwise(conv(x, 6 * x.channels), stride if first else 1, dilation), x, channels)
        stages.append(x)
    whole = graph.relu(graph.conv(graph.channel_means(x), 256, 1, spread=0.2, mean=RECTIFIER_MEAN))
    pyramid = [conv(x, 256), *(conv(depthwise(x, dilation=rate), 256) for rate in (6, 12, 18))]
    x = conv(graph.concat([*pyramid, graph.interpolate(whole, x.samples.shape[2])]), 256)
    x = graph.concat([graph.interpolate(x, 4), conv(stages[1], 48)])
    for _ in range(2):
        x = conv(depthwise(x), 256)
    return graph.interpolate(graph.conv(x, 21, 1), 4)


def ocr(graph: Graph, picture: Value) -> Value:
    """A recogniser of PP-OCR's kind, for lines 48 pixels high: separable convolutions, then attention along the line.

    It gives the logits of 6,625 characters. The samples that it returns are those from before the attention.
    """

    def conv(x: Value, channels: int, kernel: int = 1, stride: Stride = 1, groups: int = 1) -> Value:
        if groups > 1 and stride == 1:  # trained with a skip, which is then folded into the filter
            return graph.hard_swish(graph.conv(x, channels, kernel, groups=groups, spread=BRANCH_SPREAD, identity=1))
        y = graph.conv(x, channels, kernel, stride=stride, groups=groups, spread=2, mean=2 * RECTIFIER_MEAN)
        return graph.hard_swish(y)

    x = conv(picture, 16, 3, 2)
    layers: list[tuple[int, int, Stride]] = [(3, 32, 1), (3, 64, 1), (3, 64, 1), (3, 128, (2, 1)), (3, 128, 1)]
    layers += [(3, 240, (1, 2)), *[(5, 240, 1)] * 4, (5, 480, (2, 1)), (5, 480, 1), (5, 480, (2, 1)), (5, 480, 1)]
    for index, (kernel, channels, stride) in enumerate(layers):
        x = conv(x, x.channels, kernel, stride, x.channels)
        if index in (10, 11):
            x = excite(graph, x, x.channels // 4, graph.relu, graph.hard_sigmoid)
        x = conv(x, channels)
    pooled = x.samples.reshape(*x.samples.shape[:2], 1, 3, -1, 2).mean((3, 5))
    x = graph.node("AveragePool", [x.name], pooled, kernel_shape=[3, 2], strides=[3, 2])
    x = graph.silu(graph.conv(graph.silu(graph.conv(x, 60, mean=RECTIFIER_MEAN)), 120, 1))
    line = graph.reshape(x, x.channels, x.samples.shape[3])

    t = Transformer(graph.rng, line.channels, 8, 1e-5)
    t.nodes, t.weights = graph.nodes, graph.initializers
    tokens = t.node("Transpose", line.name, perm=[0, 2, 1])
    for _ in range(2):
        tokens = t.node("Add", tokens, t.attention(t.norm(tokens)))
        tokens = t.node("Add", tokens, t.perceptron(t.norm(tokens)))
    return Value(t.linear(t.norm(tokens), t.width, 6625), line.samples)
