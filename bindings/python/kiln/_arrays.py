"""Between Python's values and kiln's tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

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


_PLAIN_TYPES = {numpy_type(TYPE_NAMES[number]): number for number in range(1, TYPE_NUMBERS["uint64"] + 1)}
_core.register_numpy_types(np.ndarray, (None, *_PLAIN_TYPES), _PLAIN_TYPES, _ml_dtypes_array)


def as_array(value: Any, type_name: str = "") -> NDArray[Any]:
    """Shares the value's memory if it can. Python's own numbers and lists take the named type."""
    if isinstance(value, np.ndarray | np.generic):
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
