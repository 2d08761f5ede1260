"""Running models."""

import os
import struct
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from . import _core
from ._arrays import DeviceArray, to_sequence, to_shared_tensor, to_tensor
from ._errors import CancelledError, Error, InvalidArgumentError
from ._gpu import OpenDevice, open_for
from ._model import ModelSource, Port, as_model
from ._options import Options, pack, recipe

Feeds = Mapping[str, Any]


class Figures(NamedTuple):
    """The first four are of the latest run; the rest count from the start."""

    flops: int
    memory_bytes: int
    steps: int
    host_steps: int
    steps_planned: int
    kernels_compiled: int
    tuning_trials: int
    cache_hits: int
    cache_misses: int


class Step(NamedTuple):
    node: str
    op: str
    kernel: str
    shape: str
    on_host: bool
    flops: int
    milliseconds: float


class Operator(NamedTuple):
    """What a callback sees. The arrays are copies, and there are no outputs before the operator has run."""

    name: str
    op: str
    flops: int
    inputs: list[Any]
    outputs: list[Any]


def _text(text: bytes | None) -> str:
    return os.fsdecode(text or b"")


def _check_names(role: str, names: Iterable[str], known: Mapping[str, int]) -> None:
    for name in names:
        if name not in known:
            raise InvalidArgumentError(f'there is no {role} "{name}"; the model has: {", ".join(known)}')


def _input_tensor(device: OpenDevice, port: Port, value: Any, bound: bool = False) -> _core.Tensor:
    try:
        if value is None:
            if not port.optional:
                raise InvalidArgumentError("it is missing")
            return _core.absent()
        if tensor := device.tensor_over(value):
            return tensor
        if bound:
            return to_shared_tensor(value, writable=False)
        return to_sequence(value, port.dtype) if port.sequence else to_tensor(value, port.dtype)
    except (Error, ValueError, OverflowError, BufferError) as error:
        raise InvalidArgumentError(f'input "{port.name}": {error}') from None


class _Binding(NamedTuple):
    """What was bound, and how it looked then. The tensor keeps its memory alive."""

    array: Any  # None unless it is NumPy's or a DeviceArray
    shape: object
    dtype: object
    tensor: _core.Tensor

    @classmethod
    def of(cls, value: Any, tensor: _core.Tensor) -> "_Binding":
        known = type(value) in (np.ndarray, DeviceArray)
        return cls(value, value.shape, value.dtype, tensor) if known else cls(None, (), None, tensor)


def _is_bound(binding: _Binding | None, value: Any) -> bool:
    if binding is None or value is None or value is not binding.array:
        return False
    return value.dtype is binding.dtype and bool(value.shape == binding.shape)


def _destination(device: OpenDevice, value: Any) -> _core.Tensor:
    return device.tensor_over(value) or to_shared_tensor(value, writable=True)


def _add_step(steps: list[Step], *row: Any) -> None:
    steps.append(Step._make((*map(_text, row[:4]), bool(row[4]), *row[5:])))


class Session:
    """A model prepared for a device. Threads may call `run` at once; for the other methods they take turns."""

    def __init__(
        self,
        model: ModelSource,
        device: str = "auto",
        *,
        debug: bool = False,
        outputs_on_device: bool = False,
        **options: Unpack[Options],
    ) -> None:
        packed = pack(options, debug)
        self.model = as_model(model)
        self.inputs = self.model.inputs
        self._device = open_for(getattr(self.model, "_source", self.model), device)
        self.device = self._device.id
        self._handle = _core.create_session(self.model._handle, self._device.handle, packed, outputs_on_device)
        self._options = packed
        self._keywords: dict[str, Any] = {"debug": debug, "outputs_on_device": outputs_on_device, **options}
        self._asked_device = device
        self._overriding: dict[tuple[str, ...], Session] = {}  # a session for each set of defaults that has been fed
        self._latest: Session | None = None  # the one of those that took the latest call
        self._bound_to: Session | None = None  # and the one that the arrays are bound to
        self._lock = threading.RLock()  # for the calls that need the session to themselves
        self._debug = debug
        self._input_index = {port.name: i for i, port in enumerate(self.inputs)}
        self._array_names = tuple(None if port.sequence else port.name for port in self.inputs)
        self._output_names = tuple(self.model._output_names)
        self._output_index = {name: i for i, name in enumerate(self._output_names)}
        self._bound_inputs: dict[str, _Binding] = {}
        self._bound_destinations: dict[str, _Binding] = {}
        self._bound_outputs: dict[str, Any] | None = None  # all of them, with None for those that kiln makes
        self._unbound_outputs: list[str] = []
        self._bound_foreign: list[Any] = []  # CUDA arrays that other streams work on

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model and the options, but no bound arrays."""
        return recipe(type(self), self.model, self._asked_device, **self._keywords)

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.model.outputs

    def _delegate(self, feeds: Feeds) -> "Session | None":
        """The session in which the defaults that `feeds` replaces are inputs; None if it replaces none."""
        self._latest = None
        if feeds.keys() <= self._input_index.keys():
            return None
        if names := tuple(port.name for port in self.model.defaults if port.name in feeds):
            if names not in self._overriding:
                self._overriding[names] = Session(self.model._override(names), self.device, **self._keywords)
            self._latest = other = self._overriding[names]
            return other
        return None

    def _tensors(self, feeds: Feeds) -> list[_core.Tensor]:
        if not feeds.keys() <= self._input_index.keys():
            _check_names("input", feeds, self._input_index)
        return [_input_tensor(self._device, port, feeds.get(port.name)) for port in self.inputs]

    def run(self, feeds: Feeds, outputs: Sequence[str] | None = None, *, into: Feeds | None = None) -> dict[str, Any]:
        """All outputs in the model's order, or the named ones, which alone are then computed.

        Each is a new array, unless `into` has an array for it to be written into.
        """
        return self._run(feeds, outputs, into, None, None)

    def _run(
        self,
        feeds: Feeds,
        outputs: Sequence[str] | None,
        into: Feeds | None,
        cancellation: object,
        steps: list[Step] | None,
    ) -> dict[str, Any]:
        """With a list for `steps`, each step is timed alone and added to it."""
        tensors = _core.wrap_feeds(feeds, self._array_names)
        if (not tensors or self._latest) and (other := self._delegate(feeds)):
            return other._run(feeds, outputs, into, cancellation, steps)
        tensors = tensors or self._tensors(feeds)
        names, wanted, destinations = self._output_names, None, None
        if outputs is not None and (chosen := tuple(outputs)) != names:
            _check_names("output", chosen, self._output_index)
            names, wanted = chosen, struct.pack(f"{len(chosen)}N", *map(self._output_index.get, chosen))
        if into:
            _check_names("output", into, self._output_index)
            destinations = [_destination(self._device, into[name]) if name in into else None for name in names]
        profiler = None if steps is None else partial(_add_step, steps)
        arguments = self._handle, tensors, names, wanted, destinations, cancellation, profiler
        # A debug session's runs take turns, or another thread's `trace` would observe this one.
        results = None if self._debug else _core.run(*arguments)
        while results is None:
            with self._lock:
                results = _core.run(*arguments)
        if into:
            for name in into.keys() & results.keys():
                results[name] = into[name]
        return results

    def to_device(self, array: Any) -> Any:
        """A copy in the memory of the session's device: a DeviceArray, or on the CPU a NumPy array."""
        return self._device.upload(array)

    def prepare(self, feeds: Feeds) -> None:
        """Plans, tunes and compiles for inputs of these shapes, as the first run would."""
        if other := self._delegate(feeds):
            return other.prepare(feeds)
        with self._lock:
            _core.prepare(self._handle, self._tensors(feeds))

    def bind(self, inputs: Feeds, outputs: Feeds | None = None) -> None:
        """Attaches arrays for `run_bound`: all inputs, and any outputs. One array may be both, as a state is."""
        self._bound_to = self._delegate(inputs)
        if self._bound_to:
            return self._bound_to.bind(inputs, outputs)
        outputs = outputs or {}
        if not (inputs.keys() <= self._input_index.keys() and outputs.keys() <= self._output_index.keys()):
            _check_names("input", inputs, self._input_index)
            _check_names("output", outputs, self._output_index)
        with self._lock:
            # A decoder binds anew for each token, and changes only a few of its many arrays.
            new_inputs = {
                name: _Binding.of(
                    inputs.get(name), _input_tensor(self._device, self.inputs[index], inputs.get(name), bound=True)
                )
                for name, index in self._input_index.items()
                if not _is_bound(self._bound_inputs.get(name), inputs.get(name))
            }
            new_outputs = {
                name: _Binding.of(value, _destination(self._device, value))
                for name, value in outputs.items()
                if not _is_bound(self._bound_destinations.get(name), value)
            }
            self._bound_outputs = None
            for name in self._bound_destinations.keys() - outputs.keys():
                _core.bind(self._handle, True, self._output_index[name])
                del self._bound_destinations[name]
            for name, binding in new_inputs.items():
                _core.bind(self._handle, False, self._input_index[name], binding.tensor)
                self._bound_inputs[name] = binding
            for name, binding in new_outputs.items():
                _core.bind(self._handle, True, self._output_index[name], binding.tensor)
                self._bound_destinations[name] = binding
            if self._device.stream:
                self._bound_foreign = list(filter(self._device.is_foreign, (*inputs.values(), *outputs.values())))
            self._unbound_outputs = [name for name in self._output_index if name not in outputs]
            self._bound_outputs = dict.fromkeys(self._output_index) | dict(outputs)

    def run_bound(self) -> dict[str, Any]:
        """Runs on what the bound arrays hold now. The next bound run writes over the results."""
        self._latest = self._bound_to
        if self._bound_to:
            return self._bound_to.run_bound()
        with self._lock:
            if self._bound_outputs is None:
                raise InvalidArgumentError("no arrays are bound: call bind() first")
            for array in self._bound_foreign:
                array.__dlpack__(stream=self._device.stream)  # orders its pending work before this run
            _core.run_bound(self._handle)
            results = self._bound_outputs.copy()
            for name in self._unbound_outputs:
                results[name] = _core.bound_output(self._handle, self._output_index[name])
            return results

    def trace(
        self,
        feeds: Feeds,
        *,
        before: Callable[[Operator], bool | None] | None = None,
        after: Callable[[Operator], bool | None] | None = None,
    ) -> dict[str, Any]:
        """Runs a `debug` session with callbacks. False from `before` skips the operator, and from `after` cancels."""
        if other := self._delegate(feeds):
            return other.trace(feeds, before=before, after=after)
        raised: list[BaseException] = []

        def visit(is_after: int, name: bytes, op: bytes, flops: int, inputs: list[Any], outputs: list[Any]) -> bool:
            try:
                if (callback := after if is_after else before) and not raised:
                    call = Operator(_text(name), _text(op), flops, inputs, outputs)
                    return (answer := callback(call)) is None or bool(answer)
            except BaseException as error:
                raised.append(error)
            return not raised

        with self._lock:
            _core.observe(self._handle, visit)
            try:
                return self.run(feeds)
            except CancelledError as cancelled:
                raise (raised[0] if raised else cancelled) from None
            finally:
                _core.observe(self._handle)

    def profile(self, feeds: Feeds) -> list[Step]:
        """Runs once, timing each step alone."""
        steps: list[Step] = []
        self._run(feeds, None, None, None, steps)
        return steps

    def cancel(self) -> None:
        """From any thread: each run that is under way ends soon with CancelledError."""
        for session in (self, *self._overriding.values()):
            _core.cancel(session._handle)

    def save_cache(self) -> None:
        for other in tuple(self._overriding.values()):
            other.save_cache()
        with self._lock:
            _core.save_cache(self._handle)

    @property
    def figures(self) -> Figures:
        if self._latest:
            return self._latest.figures
        with self._lock:
            return Figures(*_core.figures(self._handle))
