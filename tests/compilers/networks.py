"""The networks whose kernels are examined. Their weights are zeros, since nothing is executed."""

import math
import subprocess
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Builder:
    """Values are (name, channels)."""

    def __init__(self):
        self.nodes, self.weights = [], []

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def floats(self, *shape, value=0.0):
        return self.constant(np.full(shape, value, np.float32))

    def apply(self, op, x, *others, channels=None, **attributes):
        name = f"v{len(self.nodes)}"
        inputs = [other if isinstance(other, str) else other[0] for other in (x, *others)]
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name, channels or x[1]

    def conv(self, x, channels, size=3, stride=1, group=1):
        weights, bias = self.floats(channels, x[1] // group, size, size), self.floats(channels, value=0.1)
        geometry = {"pads": [size // 2] * 4, "strides": [stride] * 2, "group": group}
        return self.apply("Conv", x, weights, bias, channels=channels, **geometry)

    def leaky(self, x):
        return self.apply("LeakyRelu", x, alpha=0.2)

    def concat(self, values):
        return self.apply("Concat", *values, axis=1, channels=sum(channels for _, channels in values))

    def scaled_sum(self, branch, skip):
        return self.apply("Add", self.apply("Mul", branch, self.floats(value=0.2)), skip)

    def enlarge(self, x, scale):
        return self.apply("Resize", x, "", self.constant(np.float32([1, 1, scale, scale])), mode="nearest")

    def shuffle(self, x):
        return self.apply("DepthToSpace", x, blocksize=4, mode="CRD", channels=3)


def compact(b, picture):
    x = picture
    for _ in range(17):
        x = b.apply("PRelu", b.conv(x, 64), b.floats(64, 1, 1, value=0.1))
    return b.apply("Add", b.shuffle(b.conv(x, 48)), b.enlarge(picture, 4))


def rrdb(b, picture):
    """With one of its 23 blocks, which are alike."""
    x = first = b.conv(picture, 64)
    for _ in range(3):
        features = [x]
        for _ in range(4):
            features.append(b.leaky(b.conv(b.concat(features) if features[1:] else x, 32)))
        x = b.scaled_sum(b.conv(b.concat(features), 64), x)
    x = b.apply("Add", first, b.conv(b.scaled_sum(x, first), 64))
    for _ in range(2):
        x = b.leaky(b.conv(b.enlarge(x, 2), 64))
    return b.conv(b.leaky(b.conv(x, 64)), 3)


def span(b, picture):
    """With two of its six blocks."""
    x = first = b.conv(picture, 48)
    kept = [first]
    for _ in range(2):
        branch = x
        for _ in range(2):
            branch = b.conv(branch, 48)
            branch = b.apply("Mul", branch, b.apply("Sigmoid", branch))
        branch = b.conv(branch, 48)
        gate = b.apply("Sub", b.apply("Sigmoid", branch), b.floats(value=0.5))
        x = b.apply("Mul", b.apply("Add", branch, x), gate)
        kept.append(x)
    return b.shuffle(b.conv(b.conv(b.concat([*kept, b.conv(x, 48)]), 48, size=1), 48))


def mobilenetv2(b, picture):
    def relu6(x):
        return b.apply("Clip", x, b.floats(), b.floats(value=6))

    x = b.conv(relu6(b.conv(relu6(b.conv(picture, 32, stride=2)), 32, group=32)), 16, size=1)
    for channels, blocks, stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        for block in range(blocks):
            wide = relu6(b.conv(x, 6 * x[1], size=1))
            branch = b.conv(
                relu6(b.conv(wide, wide[1], stride=1 if block else stride, group=wide[1])), channels, size=1
            )
            x = b.apply("Add", branch, x) if block else branch
    x = b.apply("Flatten", b.apply("GlobalAveragePool", relu6(b.conv(x, 1280, size=1))))
    return b.apply("Gemm", x, b.floats(1000, 1280), b.floats(1000), transB=1)


UPSCALERS = {"compact": compact, "span": span, "rrdb": rrdb}


def save(name, height, width, folder):
    """An upscaler takes and gives 8-bit pixels, as it does in `kiln upscale`."""
    path = folder / f"{name}-{height}x{width}.onnx"
    b = Builder()
    if name in UPSCALERS:
        given = helper.make_tensor_value_info("input", TensorProto.UINT8, [1, height, width, 3])
        x = b.apply("Transpose", b.apply("Cast", ("input", 3), to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
        x = UPSCALERS[name](b, b.apply("Mul", x, b.floats(value=1 / 255)))
        x = b.apply("Clip", b.apply("Round", b.apply("Mul", x, b.floats(value=255))), b.floats(), b.floats(value=255))
        y = b.apply("Cast", b.apply("Transpose", x, perm=[0, 2, 3, 1]), to=TensorProto.UINT8)
    else:
        given = helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, height, width])
        y = mobilenetv2(b, ("input", 3))
    graph = helper.make_graph(b.nodes, name, [given], [helper.make_empty_tensor_value_info(y[0])], b.weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@dataclass(frozen=True)
class Launch:
    kernel: str
    shape: str
    flops: int
    dynamic_shared_bytes: int
    subgroup_size: int
    source: str  # a hash

    @property
    def family(self):
        return self.kernel.split()[0]

    @property
    def is_main(self):
        """Whether it belongs to a 3x3 convolution with 32 channels or more on either side."""
        sizes = [int(size) for size in self.shape.strip("[]").replace("x", ",").split(",")]
        return (
            self.family.startswith("conv")
            and len(sizes) == 5
            and sizes[4] >= 32
            and self.flops >= 2 * 9 * 32 * math.prod(sizes)
        )


def default_launches(program, *arguments, env=None):
    """Runs default_kernels.c's program."""
    result = subprocess.run([program, *arguments], env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    rows = (line.split("\t") for line in result.stdout.splitlines() if "\t" in line)
    return [Launch(kernel, shape, *map(int, numbers), source) for kernel, shape, *numbers, source in rows]
