"""Well-known transformer encoders, with seeded random weights."""

import math
from typing import Any

import numpy as np
import onnx
from calibrated_graph import IR_VERSION, OPSET
from classifiers import BRANCH_SPREAD, CLASSES
from onnx import helper, numpy_helper
from onnx_cases import Array

TOKENS = 128
VOCABULARY = 30522


class Transformer:
    """Emits a transformer's nodes. Its norms keep the activations in range, so the weights need no calibration."""

    def __init__(self, rng: np.random.Generator, width: int, heads: int, epsilon: float) -> None:
        self.rng, self.width, self.heads, self.epsilon = rng, width, heads, epsilon
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:  # noqa: ANN401
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, value: float | list[int]) -> str:
        array = np.array(value, np.int64 if isinstance(value, list) else np.float32)
        return self.node("Constant", value=numpy_helper.from_array(array))

    def weight(self, *shape: int, spread: float, mean: float = 0) -> str:
        array = mean + spread * self.rng.standard_normal(shape, np.float32)
        self.weights.append(numpy_helper.from_array(array, f"parameter_{len(self.weights)}"))
        return self.weights[-1].name

    def linear(self, x: str, inputs: int, outputs: int, gain: float = 1) -> str:
        weight = self.weight(inputs, outputs, spread=gain / math.sqrt(inputs))
        return self.node("Add", self.node("MatMul", x, weight), self.weight(outputs, spread=0.1))

    def norm(self, x: str) -> str:
        scale, bias = self.weight(self.width, spread=0.1, mean=1), self.weight(self.width, spread=0.1)
        return self.node("LayerNormalization", x, scale, bias, axis=-1, epsilon=self.epsilon)

    def attention(self, x: str, mask: str = "") -> str:
        size = self.width // self.heads
        packed = self.linear(x, self.width, 3 * self.width)

        def part(index: int, order: list[int]) -> str:
            bounds = (self.constant([at]) for at in (index * self.width, (index + 1) * self.width, 2))
            heads = self.node("Reshape", self.node("Slice", packed, *bounds), self.constant([0, 0, self.heads, size]))
            return self.node("Transpose", heads, perm=order)

        scores = self.node("MatMul", part(0, [0, 2, 1, 3]), part(1, [0, 2, 3, 1]))
        scores = self.node("Mul", scores, self.constant(size**-0.5))
        shares = self.node("Softmax", self.node("Add", scores, mask) if mask else scores, axis=-1)
        mixed = self.node("Transpose", self.node("MatMul", shares, part(2, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        joined = self.node("Reshape", mixed, self.constant([0, 0, self.width]))
        return self.linear(joined, self.width, self.width, BRANCH_SPREAD)

    def perceptron(self, x: str) -> str:
        x = self.linear(x, self.width, 4 * self.width)
        gate = self.node("Add", self.node("Erf", self.node("Div", x, self.constant(math.sqrt(2)))), self.constant(1))
        gelu = self.node("Mul", self.node("Mul", x, gate), self.constant(0.5))
        return self.linear(gelu, 4 * self.width, self.width, BRANCH_SPREAD)

    def finish(self, inputs: list[onnx.ValueInfoProto], output_shape: list[int | str]) -> onnx.ModelProto:
        output = helper.make_tensor_value_info(self.nodes[-1].output[0], onnx.TensorProto.FLOAT, output_shape)
        graph = helper.make_graph(self.nodes, "main_graph", inputs, [output], self.weights)
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])


def vit(rng: np.random.Generator) -> onnx.ModelProto:
    """ViT-B/16 at 224x224."""
    t = Transformer(rng, 768, 12, 1e-6)
    token, positions = t.weight(1, 1, 768, spread=0.5), t.weight(1, 197, 768, spread=0.5)
    filters = t.weight(768, 3, 16, 16, spread=768**-0.5), t.weight(768, spread=0.1)
    patches = t.node("Conv", "input", *filters, kernel_shape=[16, 16], strides=[16, 16])
    x = t.node("Transpose", t.node("Reshape", patches, t.constant([0, 768, -1])), perm=[0, 2, 1])
    tokens = t.node("Expand", token, t.node("Concat", t.node("Shape", x, end=1), t.constant([1, 768]), axis=0))
    x = t.node("Add", t.node("Concat", tokens, x, axis=1), positions)
    for _ in range(12):
        x = t.node("Add", x, t.attention(t.norm(x)))
        x = t.node("Add", x, t.perceptron(t.norm(x)))
    first = t.node("Flatten", t.node("Gather", x, t.constant([0]), axis=1))
    t.linear(t.norm(first), 768, CLASSES)
    picture = helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    return t.finish([picture], ["batch", CLASSES])


def convnext(rng: np.random.Generator) -> onnx.ModelProto:
    """ConvNeXt-T at 224x224: a transformer's blocks, with a depthwise convolution in place of attention."""
    t = Transformer(rng, 96, 0, 1e-6)

    def conv(x: str, inputs: int, outputs: int, kernel: int, **attributes: Any) -> str:  # noqa: ANN401
        weight = t.weight(outputs, inputs, kernel, kernel, spread=1 / math.sqrt(inputs) / kernel)
        return t.node("Conv", x, weight, t.weight(outputs, spread=0.1), kernel_shape=[kernel] * 2, **attributes)

    def norm(x: str) -> str:
        return t.norm(t.node("Transpose", x, perm=[0, 2, 3, 1]))

    def planes(x: str) -> str:
        return t.node("Transpose", x, perm=[0, 3, 1, 2])

    x = planes(norm(conv("input", 3, t.width, 4, strides=[4, 4])))
    for stage, blocks in enumerate((3, 3, 9, 3)):
        if stage:
            x = conv(planes(norm(x)), t.width, 2 * t.width, 2, strides=[2, 2])
            t.width *= 2
        for _ in range(blocks):
            branch = t.perceptron(norm(conv(x, 1, t.width, 7, group=t.width, pads=[3] * 4)))
            x = t.node("Add", planes(t.node("Mul", t.weight(t.width, spread=0.1, mean=1), branch)), x)
    t.linear(t.norm(t.node("ReduceMean", x, axes=[2, 3], keepdims=0)), t.width, CLASSES)
    picture = helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    return t.finish([picture], ["batch", CLASSES])


def minilm(rng: np.random.Generator) -> onnx.ModelProto:
    """The encoder of MiniLM-L6-H384, with a padding mask."""
    t = Transformer(rng, 384, 12, 1e-12)
    positions, words = t.weight(TOKENS, 384, spread=0.5), t.weight(VOCABULARY, 384, spread=1)
    x = t.norm(t.node("Add", t.node("Gather", words, "input_ids"), positions))
    kept = t.node("Cast", t.node("Unsqueeze", "attention_mask", t.constant([1, 2])), to=onnx.TensorProto.FLOAT)
    mask = t.node("Mul", t.node("Sub", t.constant(1), kept), t.constant(-10000))
    for _ in range(6):
        x = t.norm(t.node("Add", x, t.attention(x, mask)))
        x = t.norm(t.node("Add", x, t.perceptron(x)))
    names = ("input_ids", "attention_mask")
    inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["batch", TOKENS]) for name in names]
    return t.finish(inputs, ["batch", TOKENS, 384])


def random_sentences(rng: np.random.Generator, batch: int) -> dict[str, Array]:
    """Inputs for minilm, padded to different lengths."""
    mask: Array = np.arange(TOKENS) < rng.integers(TOKENS // 2, TOKENS, (batch, 1))
    return {"input_ids": rng.integers(0, VOCABULARY, (batch, TOKENS)), "attention_mask": mask.astype(np.int64)}
