"""The options of sessions and runs."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from .. import _core
from .._errors import InvalidArgumentError, UnsupportedError
from .._options import not_negative


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgumentError(f'the options have no entry "{key}"')
    return entries[key]


def _refuse(name: str) -> NoReturn:
    raise UnsupportedError(f"{name} is not implemented by kiln")


@dataclass
class SessionOptions:
    intra_op_num_threads: int = 0
    # These only tune ONNX Runtime, and have no effect.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = -1
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    log_verbosity_level: int = 0
    logid: str = ""
    use_per_session_threads: bool = True
    # These are honoured.
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = not_negative("a size", size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = not_negative("a size", size)

    def add_initializer(self, *arguments: object) -> NoReturn:
        _refuse("add_initializer")

    def add_external_initializers(self, *arguments: object) -> NoReturn:
        _refuse("add_external_initializers")

    def register_custom_ops_library(self, *arguments: object) -> NoReturn:
        _refuse("register_custom_ops_library")


class RunOptions:
    """Setting `terminate`, from any thread, cancels the runs that use these options, until it is cleared."""

    def __init__(self) -> None:
        self._terminate = False
        self._cancellation = _core.create_cancellation()
        # These only tune ONNX Runtime, and have no effect.
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._terminate = terminate
        _core.set_cancellation(self._cancellation, terminate)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def disable_telemetry_events() -> None:
    """kiln has none."""


def enable_telemetry_events() -> None:
    """kiln has none."""


def set_default_logger_severity(severity: int) -> None:
    """Ignored: kiln's messages go to the `logging` logger "kiln"."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Ignored, as the severity is."""


def preload_dlls(*arguments: object, **keywords: object) -> None:
    """There is nothing to do: kiln finds CUDA's libraries when it opens a device."""
