"""Builds an ONNX graph while running sample inputs through it, to scale each layer's random weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from onnx_cases import Array

OPSET = 17
IR_VERSION = 8
ACTIVATION_RANGE = (0.05, 10.0)  # root mean square, for every tensor
Stride = int | tuple[int, int]


@dataclass(frozen=True)
class Value:
    """A tensor of the graph and what it holds for the samples."""

    name: str
    samples: Array

    @property
    def channels(self) -> int:
        return int(self.samples.shape[1])


def rms(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array))))


def pair(stride: Stride) -> tuple[int, int]:
    return stride if isinstance(stride, tuple) else (stride, stride)


def windows(batch: Array, kernel: int, stride: Stride, fill: float = 0, dilation: int = 1) -> Array:
    """A view of every padded window: batch x channels x height x width x kernel x kernel."""
    pad, span, (down, along) = pair(kernel // 2 * dilation), pair((kernel - 1) * dilation + 1), pair(stride)
    padded = np.pad(batch, ((0, 0), (0, 0), pad, pad), constant_values=fill)
    return sliding_window_view(padded, span, axis=(2, 3))[:, :, ::down, ::along, ::dilation, ::dilation]


def convolve(batch: Array, weight: Array, stride: Stride, groups: int, dilation: int) -> Array:
    patches = windows(batch, weight.shape[-1], stride, dilation=dilation)
    count, _, height, width = patches.shape[:4]
    columns = patches.transpose(0, 1, 4, 5, 2, 3).reshape(count, groups, -1, height * width)
    product: Array = weight.reshape(groups, len(weight) // groups, -1) @ columns
    return product.reshape(count, len(weight), height, width)


def window_attributes(kernel: int, stride: Stride, dilation: int = 1) -> dict[str, Any]:
    pads = [kernel // 2 * dilation] * 4
    return {"dilations": pair(dilation), "kernel_shape": pair(kernel), "pads": pads, "strides": pair(stride)}


class Graph:
    """Emits the nodes that PyTorch's exporter writes for each layer."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def node(self, op: str, inputs: Sequence[str], samples: Array, **attributes: Any) -> Value:  # noqa: ANN401
        name = f"{op}_{len(self.nodes)}"
        low, high = ACTIVATION_RANGE
        assert op == "Constant" or low < rms(samples) < high, f"{name} has magnitude {rms(samples)}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_output"], name, **attributes))
        return Value(f"{name}_output", samples)

    def parameter(self, role: str, array: Array) -> str:
        name = f"{role}_{len(self.nodes)}"
        self.initializers.append(onnx.numpy_helper.from_array(array, name))
        return name

    def constant(self, value: float | Sequence[float], dtype: type[np.generic] = np.float32) -> str:
        array = np.array(value, dtype)
        return self.node("Constant", [], array, value=onnx.numpy_helper.from_array(array)).name

    def normal(self, *shape: int) -> Array:
        return self.rng.standard_normal(shape, np.float32)

    def conv(
        self,
        x: Value,
        channels: int,
        kernel: int = 3,
        *,
        stride: Stride = 1,
        dilation: int = 1,
        groups: int = 1,
        spread: float = 1.0,
        mean: float = 0.0,
        identity: float = 0.0,
    ) -> Value:
        """Each output channel gets about this spread and mean, as from a folded batch norm.

        `identity` times the first input channels is added on top.
        """
        weight = self.normal(channels, x.channels // groups, kernel, kernel)
        y = convolve(x.samples, weight, stride, groups, dilation)
        centre, deviation = y.mean((0, 2, 3)), y.std((0, 2, 3))
        gain = spread / np.maximum(deviation, 0.5 * deviation.mean())  # a quiet channel would amplify rounding
        bias = mean + 0.2 * spread * self.normal(channels) - centre * gain
        weight *= gain[:, None, None, None]
        y = y * gain[:, None, None] + bias[:, None, None]
        if identity:
            weight[range(channels), np.arange(channels) % weight.shape[1], kernel // 2, kernel // 2] += identity
            y += identity * x.samples[:, :channels]
        inputs = [x.name, self.parameter("weight", weight), self.parameter("bias", bias)]
        return self.node("Conv", inputs, y, group=groups, **window_attributes(kernel, stride, dilation))

    def linear(self, x: Value, features: int) -> Value:
        weight, bias = self.normal(features, x.channels), 0.1 * self.normal(features)
        weight /= rms(x.samples @ weight.T)
        inputs = [x.name, self.parameter("weight", weight), self.parameter("bias", bias)]
        return self.node("Gemm", inputs, x.samples @ weight.T + bias, alpha=1.0, beta=1.0, transB=1)

    def relu(self, x: Value) -> Value:
        return self.node("Relu", [x.name], np.maximum(x.samples, 0))

    def relu6(self, x: Value) -> Value:
        return self.node("Clip", [x.name, self.constant(0), self.constant(6)], x.samples.clip(0, 6))

    def leaky_relu(self, x: Value, slope: float = 0.2) -> Value:
        return self.node("LeakyRelu", [x.name], np.maximum(x.samples, slope * x.samples), alpha=slope)

    def prelu(self, x: Value) -> Value:
        slope = 0.25 + 0.25 * self.normal(x.channels, 1, 1)
        y = np.where(x.samples < 0, slope * x.samples, x.samples)
        return self.node("PRelu", [x.name, self.parameter("slope", slope)], y)

    def sigmoid(self, x: Value) -> Value:
        return self.node("Sigmoid", [x.name], 1 / (1 + np.exp(-x.samples)))

    def silu(self, x: Value) -> Value:
        return self.multiply(x, self.sigmoid(x))

    def hard_sigmoid(self, x: Value) -> Value:
        return self.node("HardSigmoid", [x.name], (x.samples / 6 + 0.5).clip(0, 1), alpha=1 / 6, beta=0.5)

    def hard_swish(self, x: Value) -> Value:
        return self.node("HardSwish", [x.name], x.samples * (x.samples / 6 + 0.5).clip(0, 1))

    def multiply(self, a: Value, b: Value) -> Value:
        return self.node("Mul", [a.name, b.name], a.samples * b.samples)

    def add(self, a: Value, b: Value) -> Value:
        return self.node("Add", [a.name, b.name], a.samples + b.samples)

    def scale(self, x: Value, factor: float) -> Value:
        return self.node("Mul", [x.name, self.constant(factor)], x.samples * factor)

    def concat(self, parts: Sequence[Value]) -> Value:
        joined = np.concatenate([part.samples for part in parts], axis=1)
        return self.node("Concat", [part.name for part in parts], joined, axis=1)

    def channel_range(self, x: Value, start: int, end: int) -> Value:
        bounds = [self.constant([number], np.int64) for number in (start, end, 1)]
        return self.node("Slice", [x.name, *bounds], x.samples[:, start:end])

    def reshape(self, x: Value, *shape: int) -> Value:
        """Keeps the batch."""
        target = self.constant([-1, *shape], np.int64)
        return self.node("Reshape", [x.name, target], x.samples.reshape(-1, *shape))

    def shuffle_channels(self, x: Value, groups: int) -> Value:
        split = self.reshape(x, groups, x.channels // groups, *x.samples.shape[2:])
        swapped = self.node("Transpose", [split.name], split.samples.swapaxes(1, 2), perm=[0, 2, 1, 3, 4])
        return self.reshape(swapped, *x.samples.shape[1:])

    def enlarge(self, x: Value, factor: int) -> Value:
        return self.node(
            "Resize",
            [x.name, "", self.constant([1, 1, factor, factor])],
            x.samples.repeat(factor, 2).repeat(factor, 3),
            coordinate_transformation_mode="asymmetric",
            cubic_coeff_a=-0.75,
            mode="nearest",
            nearest_mode="floor",
        )

    def interpolate(self, x: Value, factor: int) -> Value:
        """Bilinear. The nearest pixels are close enough to scale the next layer by."""
        inputs = [x.name, "", self.constant([1, 1, factor, factor])]
        y = x.samples.repeat(factor, 2).repeat(factor, 3)
        return self.node("Resize", inputs, y, coordinate_transformation_mode="half_pixel", mode="linear")

    def pixel_shuffle(self, x: Value, factor: int) -> Value:
        count, _, height, width = x.samples.shape
        blocks = x.samples.reshape(count, -1, factor, factor, height, width).transpose(0, 1, 4, 2, 5, 3)
        y = blocks.reshape(count, -1, height * factor, width * factor)
        return self.node("DepthToSpace", [x.name], y, blocksize=factor, mode="CRD")

    def max_pool(self, x: Value, kernel: int, stride: int) -> Value:
        y = windows(x.samples, kernel, stride, -np.inf).max((4, 5))
        return self.node("MaxPool", [x.name], y, ceil_mode=0, **window_attributes(kernel, stride))

    def channel_means(self, x: Value) -> Value:
        return self.node("GlobalAveragePool", [x.name], x.samples.mean((2, 3), keepdims=True))

    def global_average(self, x: Value) -> Value:
        pooled = self.channel_means(x)
        return self.node("Flatten", [pooled.name], pooled.samples[:, :, 0, 0], axis=1)

    def finish(self, input_shape: Sequence[int | str], output_shape: Sequence[int | str]) -> onnx.ModelProto:
        """The model from the value named "input" to the last node."""
        self.nodes[-1].output[0] = "output"
        inputs = [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, input_shape)]
        outputs = [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, output_shape)]
        graph = helper.make_graph(self.nodes, "main_graph", inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="kiln")
