"""The modules `onnxruntime` and `onnxruntime.capi`, made of kiln's names."""

import importlib
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from .. import _errors, _onnxruntime

# The release whose API this follows. Packages compare it with what they need.
_VERSION = "1.32.0"
_CAPI_PARTS = ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection")

_EXCEPTIONS: dict[str, type[Exception]] = {
    "Fail": _errors.Error,
    "RuntimeException": _errors.Error,
    "InvalidArgument": _errors.InvalidArgumentError,
    "InvalidGraph": _errors.InvalidFileError,
    "InvalidProtobuf": _errors.InvalidFileError,
    "NoSuchFile": _errors.FileError,
    "NotImplemented": _errors.UnsupportedError,
    "EPFail": _errors.DeviceError,
}
_NEVER_RAISED = "DeviceReset EngineError ModelLoadCanceled ModelLoaded ModelRequiresCompilation NoModel NotFound"
_EXCEPTIONS |= {name: type(name, (_errors.Error,), {}) for name in _NEVER_RAISED.split()}


def _module(name: str, contents: dict[str, object], folders: list[str] | None = None) -> ModuleType:
    spec = ModuleSpec(name, None, origin="kiln")
    spec.submodule_search_locations = folders
    module = ModuleType(name, __doc__)
    vars(module).update(contents, __spec__=spec, **({} if folders is None else {"__path__": folders}))
    return module


_state = {name: getattr(_onnxruntime, name) for name in _onnxruntime.__all__} | _EXCEPTIONS
capi = _module("onnxruntime.capi", {name: _module(f"onnxruntime.capi.{name}", _state) for name in _CAPI_PARTS}, [])


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` give kiln in this process. Call it before importing the packages that use that."""
    if old := sys.modules.get("onnxruntime"):
        if getattr(old, "capi", None) is capi:
            return
        warnings.warn("onnxruntime was imported already, and the modules that did so will go on using it", stacklevel=2)
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    # Tools such as onnxruntime.quantization are plain Python, and come from the real package if that is installed.
    real = PathFinder.find_spec("onnxruntime")
    folders = list(real.submodule_search_locations or ()) if real else []
    kiln = importlib.import_module("kiln")
    contents = {name: getattr(kiln, name) for name in kiln.__all__}
    contents |= {"__version__": _VERSION, "__file__": kiln.__file__, "get_version_string": lambda: _VERSION}
    for module in (_module("onnxruntime", contents, folders), capi, *(getattr(capi, name) for name in _CAPI_PARTS)):
        sys.modules[module.__name__] = module
