"""What a session tells about its model."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._errors import InvalidArgumentError
from .._model import Model, Port, make_port
from .options import SessionOptions

Shape = list[int | str | None]


class ModelMetadata(NamedTuple):
    custom_metadata_map: dict[str, str]
    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int


class NodeArg:
    """An input or output. An output's shape takes milliseconds to work out, so that waits until it is read."""

    def __init__(self, name: str, type: str, find_shape: Callable[[], Shape]) -> None:
        self.name, self.type, self._find_shape = name, type, find_shape

    @property
    def shape(self) -> Shape:
        return self._find_shape()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeArg) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def tensor_type(dtype: str) -> str:
    """ONNX's name for a tensor of one of kiln's types."""
    names = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}
    return f"tensor({names.get(dtype, dtype.replace('_', ''))})"


def _type_of(port: Port) -> str:
    kind = f"seq({tensor_type(port.dtype)})" if port.sequence else tensor_type(port.dtype)
    return f"optional({kind})" if port.optional else kind


class Ports:
    """A model's inputs and outputs as ONNX Runtime shows them, with the free dimensions that the options fix."""

    def __init__(self, model: Model, options: SessionOptions) -> None:
        self._model = model
        self._by_name, self._by_denotation = dict(options._sizes_by_name), dict(options._sizes_by_denotation)
        self.has_overrides = bool(self._by_name or self._by_denotation)
        labels = zip(model._output_names, _core.output_labels(model._handle), strict=True)
        self.labels: dict[str, list[Any]] = {name: each.tolist() for name, each in labels if each is not None}

    def _size(self, port: Port, axis: int, size: int | str | None) -> int | str | None:
        if isinstance(size, int) or not self.has_overrides:
            return size
        if size in self._by_name:
            return self._by_name[size]
        return self._by_denotation.get(_core.denotation(self._model._handle, port.name, axis).lower(), size)

    def _shape(self, port: Port) -> Shape:
        return [self._size(port, axis, size) for axis, size in enumerate(port.shape or ())]

    def _output_shape(self, index: int, declared: Port) -> Shape:
        """A dimension has the file's name for it unless its size is known."""
        own, inferred = self._shape(declared), self._shape(self._model.outputs[index])
        if len(own) != len(inferred):
            return inferred
        return [b if isinstance(b, int) and not isinstance(a, int) else a for a, b in zip(own, inferred, strict=True)]

    def _output(self, index: int, declared: Port) -> NodeArg:
        if labels := self.labels.get(declared.name):
            key = "string" if isinstance(labels[0], str) else "int64"
            return NodeArg(declared.name, f"seq(map({key},tensor(float)))", list)
        typed = declared if declared.dtype else self._model.outputs[index]
        return NodeArg(declared.name, _type_of(typed), functools.partial(self._output_shape, index, declared))

    def describe(self, ports: tuple[Port, ...]) -> list[NodeArg]:
        return [NodeArg(port.name, _type_of(port), functools.partial(self._shape, port)) for port in ports]

    @functools.cached_property
    def inputs(self) -> list[NodeArg]:
        return self.describe(self._model.inputs)

    @functools.cached_property
    def outputs(self) -> list[NodeArg]:
        rows = _core.describe_declared_outputs(self._model._handle)
        return [self._output(index, make_port(*row)) for index, row in enumerate(rows)]

    def check_overridden_sizes(self, feeds: Mapping[str, Any]) -> None:
        for port in self._model.inputs:
            if port.sequence or feeds.get(port.name) is None:
                continue
            for axis, (wanted, size) in enumerate(zip(self._shape(port), np.shape(feeds[port.name]), strict=False)):
                if isinstance(wanted, int) and wanted != size:
                    raise InvalidArgumentError(f'input "{port.name}": axis {axis} has the size {size}, not {wanted}')
