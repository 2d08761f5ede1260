"""kiln: a small, fast inference engine and picture upscaler."""

from . import _core, cache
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
from ._onnxruntime import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    NodeArg,
    SessionOptions,
    disable_telemetry_events,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._options import Options
from ._session import Figures, Operator, Session, Step
from ._upscaler import Event, Upscaler

__version__ = _core.version
__all__ = [
    "CancelledError",
    "Device",
    "DeviceError",
    "Error",
    "Event",
    "ExecutionMode",
    "Figures",
    "FileError",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgumentError",
    "InvalidFileError",
    "Model",
    "NodeArg",
    "Operator",
    "Options",
    "OutOfMemoryError",
    "Port",
    "Session",
    "SessionOptions",
    "Step",
    "UnavailableError",
    "UnsupportedError",
    "Upscaler",
    "cache",
    "devices",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "pull",
    "set_default_logger_severity",
]
