"""An exception for each kiln_status."""

from typing import NoReturn


class Error(RuntimeError):
    """Any failure that kiln reports. The message names the cause."""


class InvalidArgumentError(Error, ValueError):
    """A call's arguments, or a run's inputs, are wrong."""


class InvalidFileError(Error, ValueError):
    """A model, picture or cache is damaged."""


class UnsupportedError(Error):
    """Valid, but beyond what kiln or this device does."""


class UnavailableError(Error):
    """The device, its driver or its module is absent."""


class OutOfMemoryError(Error, MemoryError):
    """On the host or the device."""


class FileError(Error, OSError):
    """Reading, writing or downloading failed."""


class DeviceError(Error):
    """A driver call or a kernel's compilation failed."""


class CancelledError(Error):
    """The work was stopped on request."""


_BY_STATUS = {
    1: InvalidArgumentError,
    2: InvalidFileError,
    3: UnsupportedError,
    4: UnavailableError,
    5: OutOfMemoryError,
    6: FileError,
    7: DeviceError,
    8: CancelledError,
}


def fail(status: int, message: bytes) -> NoReturn:
    raise _BY_STATUS.get(status, Error)(message.decode(errors="replace"))
