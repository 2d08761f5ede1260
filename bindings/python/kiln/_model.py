"""Models and devices."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from . import _core
from ._arrays import TYPE_NAMES
from ._options import StrPath, encode_path


class Device(NamedTuple):
    id: str
    name: str
    driver: str
    absent: str  # why a back end has no device; empty for a usable one
    software: bool
    fast_fp16: bool
    memory_bytes: int
    max_tensor_bytes: int


def devices(*, absent: bool = False) -> list[Device]:
    """The usable devices. With `absent`, also an entry for each back end that has none."""
    return [device for device in map(Device._make, _core.devices()) if absent or not device.absent]


class Port(NamedTuple):
    """An input or output. A dimension is a size, a name such as "4*height", or None if unknown."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    sequence: bool
    optional: bool


def make_port(name: str, number: int, shape: Any, sequence: bool, optional: bool) -> Port:
    return Port(name, TYPE_NAMES.get(number, ""), None if shape is None else tuple(shape), sequence, optional)


def pull(
    source: str,
    *,
    folder: StrPath | None = None,
    sha256: str | None = None,
    progress: Callable[[str, int, int], object] | None = None,
) -> Path:
    """The path of a well-known model, or of one at an https:// or hf:// address, which is downloaded unless stored.

    `progress` gets the file, the bytes that have arrived, and their total, or 0 if that is unknown.
    """
    return Path(_core.pull(os.fsencode(source), encode_path(folder), sha256, progress))


class Model:
    """A model from a file, from what `pull` takes, or from ONNX or MNN bytes. Sessions and threads may share one."""

    def __init__(self, source: StrPath | bytes) -> None:
        if isinstance(source, str) and _core.is_source(os.fsencode(source)):
            source = pull(source)
        self._source = source if isinstance(source, bytes) else Path(source).absolute()
        self._adopt(_core.load(None, source) if isinstance(source, bytes) else _core.load(os.fsencode(source)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's bytes, or the absolute path of its file."""
        return type(self), (self._source,)

    def _adopt(self, handle: object) -> None:
        self._handle = handle
        inputs, self._output_names, metadata = _core.describe(self._handle)
        self.inputs = tuple(make_port(*row) for row in inputs)
        self.metadata = dict(metadata)

    @functools.cached_property
    def outputs(self) -> tuple[Port, ...]:
        """Their dimensions take milliseconds to work out, which most programs are spared."""
        return tuple(make_port(*row) for row in _core.describe_outputs(self._handle))

    @functools.cached_property
    def defaults(self) -> tuple[Port, ...]:
        """The inputs that have a default. They are constants, except in a run that feeds them."""
        return tuple(make_port(*row) for row in _core.describe_defaults(self._handle))

    def _override(self, names: tuple[str, ...]) -> "Model":
        model = Model.__new__(Model)
        model._adopt(_core.override(self._handle, tuple(map(os.fsencode, names))))
        return model


ModelSource = Model | StrPath | bytes


def as_model(source: ModelSource) -> Model:
    return source if isinstance(source, Model) else Model(source)
