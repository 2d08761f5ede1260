"""Small models and their seeded data, from which operator_cases.py makes its table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]


@dataclass
class Data:
    """An array that is made only if its case is run. Each use gets other numbers."""

    make: Callable[[np.random.Generator], Array]
    constant: bool = False


@cache
def noise() -> Array:
    return np.random.default_rng(0).standard_normal(1_000_003, np.float32)


def normal(*shape: int, dtype: DTypeLike = np.float32, scale: float = 1, shift: float = 0) -> Data:
    def make(random: np.random.Generator) -> Array:
        start, count = random.integers(noise().size // 2), prod(shape)
        numbers = noise()[start : start + count] if count < noise().size // 2 else np.roll(noise(), start)
        return np.asarray(np.resize(numbers, shape) * scale + shift, dtype)

    return Data(make)


def uniform(low: float, high: float, *shape: int) -> Data:
    return Data(lambda random: random.random(shape, np.float32) * (high - low) + low)


def integers(end: int, *shape: int, dtype: DTypeLike = np.int64) -> Data:
    return Data(lambda random: random.integers(0, end, shape, np.int32).astype(dtype))


def distinct(end: int, *shape: int) -> Data:
    """Indices that do not repeat along the first axis."""
    return Data(
        lambda random: (random.permutation(end)[: shape[0]] + random.integers(0, end, shape[:0:-1] + (1,))).T % end
    )


def words(vocabulary: int, *shape: int, each: int = 1) -> Data:
    def make(random: np.random.Generator) -> Array:
        numbers = random.integers(0, vocabulary, (prod(shape), each)).tolist()
        return np.array([" ".join(f"Word{n}" for n in row) for row in numbers], object).reshape(shape)

    return Data(make)


def boxes(extent: float, *shape: int) -> Data:
    def make(random: np.random.Generator) -> Array:
        corner, size = random.random((2, *shape, 2), np.float32) * extent
        return np.concatenate([0.75 * corner, 0.75 * corner + 0.25 * size], -1)

    return Data(make)


def given(values: object, dtype: DTypeLike = np.int64) -> Data:
    return Data(lambda _: np.array(values, dtype))


def fixed(data: Data) -> Data:
    return Data(data.make, constant=True)


def ints(*values: int) -> Data:
    return fixed(given(values))


def number(value: float, dtype: DTypeLike = np.float32) -> Data:
    return fixed(given(value, dtype))


def weights(*shape: int, terms: int = 0) -> Data:
    """Scaled so that a sum of `terms` products, by default one for each element of a row, is about 1."""
    return fixed(normal(*shape, scale=(terms or prod(shape[1:])) ** -0.5))


Attributes = Callable[[np.random.Generator], dict[str, Any]]


def forest(trees: int, depth: int, features: int, classes: int = 0, leaf_chance: float = 0) -> Attributes:
    """A regressor's trees, or with `classes` a classifier's. A branch ends early with `leaf_chance`."""

    def make(random: np.random.Generator) -> dict[str, Any]:
        rows = []
        for tree in range(trees):
            levels = [0]
            for node, level in enumerate(levels):
                leaf = level == depth or (level > 2 and random.random() < leaf_chance)
                rows.append((tree, node, leaf, 0 if leaf else len(levels), 0 if leaf else len(levels) + 1))
                levels += [] if leaf else [level + 1] * 2
        tree_ids, node_ids, leaves, if_true, if_false = np.array(rows).T
        votes, prefix = np.flatnonzero(leaves).repeat(classes or 1), "class" if classes else "target"
        return {
            "nodes_treeids": tree_ids.tolist(),
            "nodes_nodeids": node_ids.tolist(),
            "nodes_modes": ["LEAF" if leaf else "BRANCH_LEQ" for leaf in leaves],
            "nodes_featureids": random.integers(0, features, len(rows)).tolist(),
            "nodes_values": (0.5 * random.standard_normal(len(rows))).tolist(),
            "nodes_truenodeids": if_true.tolist(),
            "nodes_falsenodeids": if_false.tolist(),
            f"{prefix}_treeids": tree_ids[votes].tolist(),
            f"{prefix}_nodeids": node_ids[votes].tolist(),
            f"{prefix}_ids": (np.arange(len(votes)) % (classes or 1)).tolist(),
            f"{prefix}_weights": random.random(len(votes)).tolist(),
        } | ({"classlabels_int64s": list(range(classes))} if classes else {"n_targets": 1})

    return make


def coefficients(**counts: int) -> Attributes:
    return lambda random: {name: (0.2 * random.standard_normal(count)).tolist() for name, count in counts.items()}


@dataclass
class Case:
    name: str  # family/case
    nodes: str  # in ONNX's text format; the values whose names begin with y are the outputs
    data: dict[str, Data]
    attributes: Attributes | None = None  # of the first node, if they are too long to spell
    tolerance: float = 1e-3  # as a share of the largest result

    varying: bool = False  # the outputs' sizes depend on the data, so they cannot be allocated beforehand

    def build(self) -> tuple[bytes, dict[str, Array]]:
        """The model and its inputs."""
        random = np.random.default_rng(1)
        arrays = {name: np.array(data.make(random), order="C", copy=None) for name, data in self.data.items()}
        graph = onnx.parser.parse_graph(f"sweep () => () {{ {self.nodes} }}")
        feeds = {name: array for name, array in arrays.items() if not self.data[name].constant}
        for name, array in arrays.items():
            if name in feeds:
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
            else:
                graph.initializer.append(numpy_helper.from_array(array, name))
        for name, value in self.attributes(random).items() if self.attributes else ():
            graph.node[0].attribute.append(helper.make_attribute(name, value))
        graph.output.extend(onnx.ValueInfoProto(name=y) for node in graph.node for y in node.output if y[:1] == "y")
        older = all(onnx.defs.has(node.op_type, 21, node.domain) for node in graph.node)  # the peer lacks some of 22
        opsets = [helper.make_opsetid("", 21 if older else 23), helper.make_opsetid("ai.onnx.ml", 3)]
        opsets.append(helper.make_opsetid("com.microsoft", 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feeds


def case(name: str, nodes: str, attributes: Attributes | None = None, /, **data: Data) -> Case:
    return Case(name, nodes, data, attributes)


def varying(fixed_size: Case) -> Case:
    fixed_size.varying = True
    return fixed_size


def rough(exact: Case) -> Case:
    """For results that may differ by more than float32's rounding, such as by a step of quantisation."""
    exact.tolerance = 1e-2
    return exact
