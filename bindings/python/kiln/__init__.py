"""kiln: a small, fast inference engine and picture upscaler."""

from . import _core, _onnxruntime, cache
from ._arrays import DeviceArray
from ._errors import (
    CancelledError,
    DeviceError,
    Error,
    FileError,
    InvalidArgumentError,
    InvalidFileError,
    OutOfMemoryError,
    UnavailableError,
    UnsupportedError,
)
from ._model import Device, Model, Port, devices, pull
from ._onnxruntime import *  # noqa: F403
from ._onnxruntime.modules import capi, replace_onnxruntime
from ._options import Options
from ._session import Figures, Operator, Session, Step
from ._upscaler import Event, Upscaler

__version__ = _core.version
__all__ = [
    "CancelledError",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Error",
    "Event",
    "Figures",
    "FileError",
    "InvalidArgumentError",
    "InvalidFileError",
    "Model",
    "Operator",
    "Options",
    "OutOfMemoryError",
    "Port",
    "Session",
    "Step",
    "UnavailableError",
    "UnsupportedError",
    "Upscaler",
    "cache",
    "capi",
    "devices",
    "pull",
    "replace_onnxruntime",
]
__all__ += _onnxruntime.__all__
