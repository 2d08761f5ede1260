"""Between Python's values and kiln's tensors."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._errors import InvalidArgumentError

# By kiln_type. Those from bfloat16 on are ml_dtypes' names.
TYPE_NAMES = dict(enumerate(("", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool")))
TYPE_NAMES |= enumerate(("float16", "float64", "uint32", "uint64"), 10)
TYPE_NAMES |= enumerate(("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"), 16)
TYPE_NAMES |= enumerate(("uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"), 21)
TYPE_NUMBERS = {name: number for number, name in TYPE_NAMES.items()}
_STRING = TYPE_NUMBERS["string"]
_SIGN_EXTENDED = (TYPE_NUMBERS["int4"], TYPE_NUMBERS["int2"])  # in kiln, but not in ml_dtypes


def numpy_type(name: str) -> np.dtype[Any]:
    if TYPE_NUMBERS[name] >= TYPE_NUMBERS["bfloat16"]:
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(object if name == "string" else name)


def _ml_dtypes_array(shape: tuple[int, ...], number: int, elements: Any) -> NDArray[Any]:
    dtype = numpy_type(TYPE_NAMES[number])
    if number in _SIGN_EXTENDED:
        return np.ndarray(shape, np.int8, elements).astype(dtype)
    return np.ndarray(shape, dtype, elements)


DLPACK_CUDA, DLPACK_MANAGED = 2, 13
_DLPACK_DEVICES = {"cuda": DLPACK_CUDA, "opencl": 4, "vulkan": 7}
_DLPACK_OTHER, _LEGACY_STREAM, _NO_STREAM = 12, 1, -1


class DeviceArray:
    """An array in a GPU's memory. Sessions take it as an input, and on CUDA so does any library with DLPack."""

    def __init__(self, tensor: _core.Tensor, shape: tuple[int, ...], number: int, device: str, stream: int) -> None:
        self.shape, self.device = shape, device
        self._tensor, self._type, self._stream = tensor, number, stream

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_type(TYPE_NAMES[self._type])

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={TYPE_NAMES[self._type]}, device={self.device!r})"

    def numpy(self) -> NDArray[Any]:
        """A copy in the host's memory."""
        array: NDArray[Any] = _core.download(self._tensor)
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(f"an array on {self.device} has to be copied to the host")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        backend, _, index = self.device.rpartition(":")
        return _DLPACK_DEVICES.get(backend, _DLPACK_OTHER), int(index)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """`stream` is the consumer's, which is made to wait for the array's contents."""
        if dl_device == (1, 0) and copy is not False:
            return self.numpy().__dlpack__(max_version=max_version) if max_version else self.numpy().__dlpack__()
        if not self._stream or copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"an array on {self.device} cannot be exported so; numpy() copies it to the host")
        waiting = _LEGACY_STREAM if stream is None else self._stream if stream == _NO_STREAM else stream
        return _core.to_cuda(self._tensor, waiting)


_PLAIN_TYPES = {numpy_type(TYPE_NAMES[number]): number for number in range(1, TYPE_NUMBERS["uint64"] + 1)}
_core.register_numpy_types(np.ndarray, (None, *_PLAIN_TYPES), _PLAIN_TYPES, _ml_dtypes_array, DeviceArray)


def as_array(value: Any, type_name: str = "") -> NDArray[Any]:
    """Shares the value's memory if it can. Python's own numbers and lists take the named type."""
    if isinstance(value, np.ndarray | np.generic | DeviceArray):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    array = np.asarray(value)
    if not type_name or not isinstance(value, list | tuple | int | float) or array.dtype.kind in "OSU":
        return array
    dtype = numpy_type(type_name)
    truncates = array.size and array.dtype.kind == "f" and dtype.kind in "biu"
    return array if truncates else np.asarray(value, dtype)


def _encode(text: object) -> bytes:
    if not isinstance(text, str | bytes):
        raise InvalidArgumentError(f"an array of objects holds strings, not {type(text).__name__}")
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def to_tensor(value: Any, type_name: str = "") -> _core.Tensor:
    array = value if type(value) is np.ndarray else as_array(value, type_name)
    if array.dtype.kind in "OSTU":
        texts = np.require(array, object, "C")
        try:
            return _core.wrap(texts, _STRING)
        except (TypeError, UnicodeError):  # other objects, or escaped bytes
            return _core.wrap(np.fromiter(map(_encode, texts.flat), object).reshape(texts.shape), _STRING)
    if (number := _PLAIN_TYPES.get(array.dtype)) and array.flags.carray:
        return _core.wrap(array, number)
    if not (number := TYPE_NUMBERS.get(array.dtype.name)):
        raise InvalidArgumentError(f"kiln has no type {array.dtype}")
    dtype = np.int8 if number in _SIGN_EXTENDED else numpy_type(array.dtype.name)
    return _core.wrap(np.require(array, dtype, ("C", "A")), number)


def to_sequence(values: Any, type_name: str) -> _core.Tensor:
    return _core.sequence([to_tensor(value, type_name) for value in values], TYPE_NUMBERS[type_name])


def to_shared_tensor(value: Any, writable: bool) -> _core.Tensor:
    """A tensor over the value's own memory, never over a copy."""
    array = as_array(value) if hasattr(value, "__dlpack__") else None
    if array is None or array.dtype.kind in "OSTU" or TYPE_NUMBERS.get(array.dtype.name) in _SIGN_EXTENDED:
        raise InvalidArgumentError("only an array of numbers can be bound")
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        raise InvalidArgumentError("a bound array must be C-contiguous, aligned and in native byte order")
    if writable and not array.flags.writeable:
        raise InvalidArgumentError("a bound output must be writable")
    return to_tensor(array)
