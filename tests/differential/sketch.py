"""A graph under construction, in which ONNX Runtime computes each node as it is added.

Beside its array, a value has two shadows, computed with a little noise of opposite signs after every node. A node
whose shadows stray from its result magnifies rounding errors, so that no answer could be called wrong: it is refused.
"""

from dataclasses import dataclass

import cases
import numpy as np
from onnx import helper

TOLERANCE = {"single": 1e-3, "half": 2e-2}  # as a share of an output's largest magnitude
NOISE = {np.float16: 1e-3, np.float32: 4e-6, np.float64: 4e-6}
MAX_ELEMENTS = 200_000
MAX_MAGNITUDE = 1e4


class Refused(Exception):
    """The node is invalid, too large, ill-conditioned, or beyond ONNX Runtime."""


@dataclass(eq=False)
class Value:
    name: str
    versions: tuple  # the array and its shadows

    @property
    def array(self):
        return self.versions[0]

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim

    @property
    def dtype(self):
        return self.array.dtype


def open_runtime(node, inputs, opset):
    case = cases.network([node], {value.name: value.array for value in inputs}, list(node.output), opset)
    return cases.open_runtime(case)


class Sketch:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.choose(13, 17, 18, 19, 21, 21)
        self.precision = self.choose("single", "single", "single", "single", "half")
        self.nodes = []
        self.sources = {}  # inputs and constants, as cases.network() takes them
        self.values = []  # what a new node may read

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def several(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def chance(self, probability):
        return self.rng.random() < probability

    def source(self, array, fixed):
        array = np.asarray(array)
        name = f"s{len(self.sources)}"
        self.sources[name] = cases.Fixed(array) if fixed else array
        return Value(name, (array,) * 3)

    def random(self, shape, dtype, scale=1.0, fixed=0.7):
        """A constant, or with a chance of 1 - `fixed`, an input."""
        array = self.rng.standard_normal(shape) * scale
        if np.dtype(dtype).kind != "f":
            array = self.rng.integers(0 if np.dtype(dtype).kind in "ub" else -5, 6, shape)
        return self.source(np.asarray(array).astype(dtype), self.chance(fixed))

    def ints(self, values):
        """Shapes and axes, which a few models take as inputs."""
        return self.source(np.array(values, np.int64), self.chance(0.95))

    def number(self, value, dtype):
        return self.source(np.array(value).astype(dtype), True)

    def disturbed(self, name, array, shadows):
        if array.size > MAX_ELEMENTS or array.ndim > 6 or any(shadow.shape != array.shape for shadow in shadows):
            raise Refused
        largest = np.abs(array.astype(np.float64)).max(initial=0)
        allowed = TOLERANCE[self.precision] / 4 * largest if array.dtype.kind == "f" else 0
        strayed = max(np.abs(shadow.astype(np.float64) - array).max(initial=0) for shadow in shadows)
        if not (largest < MAX_MAGNITUDE and strayed <= allowed) or 0 < largest < 1e-3:
            raise Refused
        if array.dtype.kind != "f":
            return Value(name, (array,) * 3)
        noise = self.rng.choice([-1, 1], array.shape) * NOISE[array.dtype.type] * (np.abs(array) + 0.4 * largest)
        noisy = [np.asarray(shadow + sign * noise, array.dtype) for shadow, sign in zip(shadows, (1, -1), strict=True)]
        return Value(name, (array, *noisy))

    def add(self, op, *inputs, outputs=1, masks=False, **attributes):
        """Adds a node and gives its first output. An input or attribute of None is left out.

        The result of a node that `masks` is hugely negative in places, so it is only for the next node to read.
        """
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        node = helper.make_node(op, [value.name if value else "" for value in inputs], names, **attributes)
        given = [value for value in inputs if value]
        try:
            runtime = open_runtime(node, given, self.opset)
            runs = [runtime.run(None, {value.name: value.versions[i] for value in given}) for i in range(3)]
        except Exception as error:  # its exceptions have no common base of their own
            raise Refused from error
        if masks:
            self.nodes.append(node)
            return Value(names[0], tuple(run[0] for run in runs))
        with np.errstate(all="ignore"):
            results = [self.disturbed(name, a, shadows) for name, a, *shadows in zip(names, *runs, strict=True)]
        self.nodes.append(node)
        self.values += results
        return results[0]

    def finish(self):
        """The case and its expected outputs: every result that nothing reads, and a few that something does."""
        known = {value.name for value in self.values} | {name for node in self.nodes for name in node.input}
        self.nodes = [node for node in self.nodes if node.output[0] in known]  # a mask whose reader was refused
        read = {name for node in self.nodes for name in node.input}
        computed = [value for value in self.values if value.name not in self.sources]
        outputs = [value for value in computed if value.name not in read or self.chance(0.1)]
        sources = {name: source for name, source in self.sources.items() if name in read}
        case = cases.network(self.nodes, sources, [value.name for value in outputs], self.opset)
        return case, [value.array for value in outputs]
