"""Open devices, and the arrays that lie in their memory."""

import os
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from . import _core
from ._arrays import DLPACK_CUDA, DLPACK_MANAGED, DeviceArray, to_tensor
from ._errors import Error, InvalidArgumentError


class OpenDevice:
    def __init__(self, name: str) -> None:
        self.handle, self.id, self.stream = _core.open_device(name)

    def upload(self, value: Any) -> Any:
        if np.asarray(value).dtype.kind in "OSTU":
            raise InvalidArgumentError("only an array of numbers can be put on a device")
        return _core.upload(self.handle, to_tensor(value))

    def works(self) -> bool:
        try:
            np.asarray(self.upload(np.zeros(1, np.float32)))
        except Error:
            return False
        return True

    def tensor_over(self, value: Any) -> _core.Tensor | None:
        """None unless the value is in a GPU's memory. A producer's pending work comes before this device's."""
        if type(value) is np.ndarray or not hasattr(value, "__dlpack_device__"):
            return None
        if type(value) is DeviceArray and (value._stream == self.stream or value.device != self.id):
            return value._tensor
        where = value.__dlpack_device__()[0]
        if self.stream and where in (DLPACK_CUDA, DLPACK_MANAGED):
            return _core.from_cuda(self.handle, value.__dlpack__(stream=self.stream))
        if where == DLPACK_CUDA:
            raise InvalidArgumentError(f"it is in CUDA's memory, but the session runs on {self.id}")
        return None

    def is_foreign(self, value: Any) -> bool:
        """Whether the value is in this device's memory, and another stream writes it."""
        if not self.stream or type(value) is np.ndarray or not hasattr(value, "__dlpack_device__"):
            return False
        if type(value) is DeviceArray:
            return value.device == self.id and value._stream != self.stream
        return value.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_MANAGED)


_OPEN: WeakValueDictionary[Hashable, OpenDevice] = WeakValueDictionary()


def open_for(model: Hashable, name: str) -> OpenDevice:
    """A model's sessions use one opening of a GPU, since that is what holds their weights."""
    key = os.getpid(), model, name
    device = _OPEN.get(key)
    if device is None or not device.works():
        device = OpenDevice(name)
        if device.id != "cpu":
            _OPEN[key] = device
    return device
