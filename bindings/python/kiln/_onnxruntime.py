"""ONNX Runtime's usual calls, so that a script moves by changing its import."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from ._model import ModelSource, Port, devices
from ._session import Feeds, Session

_CPU = "CPUExecutionProvider"
_PROVIDERS = {"cuda": "CUDAExecutionProvider", "vulkan": "VulkanExecutionProvider", "opencl": "OpenCLExecutionProvider"}

Provider = str | tuple[str, dict[str, Any]]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Only the thread count has an effect. ONNX Runtime's other settings may be set, and are ignored."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = 2
    enable_cpu_mem_arena: bool = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Ignored."""


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    custom_metadata_map: dict[str, str]


def _node_arg(port: Port) -> NodeArg:
    element = {"float32": "float", "float64": "double"}.get(port.dtype, port.dtype.replace("_", ""))
    kind = f"seq(tensor({element}))" if port.sequence else f"tensor({element})"
    return NodeArg(port.name, f"optional({kind})" if port.optional else kind, list(port.shape or ()))


def _providers_of(ids: Sequence[str]) -> list[str]:
    return [provider for name, provider in _PROVIDERS.items() if any(id.startswith(name) for id in ids)] + [_CPU]


def _choose_device(providers: Sequence[Provider] | None, settings: Sequence[dict[str, Any]] | None) -> str:
    """The first provider decides. One that kiln or this machine lacks stands for the best device that there is."""
    if not providers:
        return "auto"
    first = providers[0]
    provider, options = (first, settings[0] if settings else {}) if isinstance(first, str) else first
    if provider == _CPU:
        return "cpu"
    name = next((name for name in _PROVIDERS if _PROVIDERS[name] == provider), None)
    return f"{name}:{options.get('device_id', 0)}" if provider in get_available_providers() else "auto"


def get_available_providers() -> list[str]:
    return _providers_of([device.id for device in devices() if not device.software])


def get_device() -> str:
    return "CPU" if get_available_providers() == [_CPU] else "GPU"


def disable_telemetry_events() -> None:
    """kiln has none."""


def set_default_logger_severity(severity: int) -> None:
    """Ignored: kiln's messages go to the `logging` logger "kiln"."""


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[dict[str, Any]] | None = None,
        **ignored: object,
    ) -> None:
        self._options = sess_options or SessionOptions()
        device = _choose_device(providers, provider_options)
        self.session = Session(path_or_bytes, device, threads=max(self._options.intra_op_num_threads, 0))

    def run(self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: object = None) -> list[Any]:
        results = self.session.run(input_feed, output_names or None)
        return [results[name] for name in output_names or self.session._output_names]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self.session.inputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_node_arg, self.session.model.defaults))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self.session.outputs))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self.session.model.metadata))

    def get_providers(self) -> list[str]:
        return _providers_of([self.session.device])

    def get_session_options(self) -> SessionOptions:
        return self._options
