"""OrtValue."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import TYPE_NAMES, TYPE_NUMBERS, as_array, numpy_type
from .._errors import InvalidArgumentError, UnsupportedError
from .ports import tensor_type


def require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(f'kiln has no OrtValue in "{device_type}" memory; use "cpu"')


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From NumPy's type, or ONNX's number for one."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if not TYPE_NAMES.get(element_type):
        raise InvalidArgumentError(f"kiln has no element type {element_type}")
    return numpy_type(TYPE_NAMES[element_type])


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    """An array over the caller's memory."""
    dtype = _dtype(element_type)
    if dtype.hasobject or any(word in dtype.name for word in ("int2", "int4", "float4")):
        raise UnsupportedError(f"an array of {dtype} cannot be bound by its address")
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise InvalidArgumentError("the address to bind is 0")
    return np.ndarray(tuple(shape), dtype, memoryview((ctypes.c_char * size).from_address(address)) if size else None)


class OrtValue:
    """A NumPy array; or a list, for a sequence; or None, for an absent optional."""

    def __init__(self, contents: Any) -> None:
        self._contents = contents

    @classmethod
    def ortvalue_from_numpy(cls, array: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """It shares the array's memory, if that is contiguous."""
        require_host(device_type)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, array: NDArray[Any], onnx_element_type: int) -> "OrtValue":
        return cls(np.asarray(array, order="C").view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        require_host(device_type)
        return cls(np.zeros(tuple(shape), _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        return cls(as_array(data))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._contents, np.ndarray):
            raise InvalidArgumentError("the value is not a tensor")
        return self._contents

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        source, target = np.asarray(data), self.numpy()
        if source.dtype != target.dtype or source.size != target.size:
            raise InvalidArgumentError(f"expected {target.size} of {target.dtype}, not {source.size} of {source.dtype}")
        target[...] = source.reshape(target.shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        dtype = self.numpy().dtype
        return TYPE_NUMBERS["string" if dtype.kind in "OSTU" else dtype.name]

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._contents:
            return f"seq({OrtValue(self._contents[0]).data_type()})"
        return tensor_type(TYPE_NAMES[self.element_type()])

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self._contents, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._contents, list) and all(isinstance(item, np.ndarray) for item in self._contents)

    def is_sparse_tensor(self) -> bool:
        return False
