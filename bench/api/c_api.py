"""The C API of build/libkiln.so, for benchmarks of what the Python package does not expose."""

import ctypes
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
library = ctypes.CDLL(str(BUILD / "libkiln.so"))
error = ctypes.create_string_buffer(4096)


def call(name: str, *arguments: object) -> None:
    if getattr(library, f"kiln_{name}")(*arguments, error):
        raise RuntimeError(error.raw[4:].partition(b"\0")[0].decode())


def make(name: str, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    call(name, *arguments, ctypes.byref(handle))
    return handle
