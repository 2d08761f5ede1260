"""Execution providers, which stand for kiln's back ends."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

from .._model import devices

Provider = str | tuple[str, dict[str, Any]]

_CPU = "CPUExecutionProvider"
_GPUS = {"CUDAExecutionProvider": "cuda", "VulkanExecutionProvider": "vulkan", "OpenCLExecutionProvider": "opencl"}


def providers_of(ids: Sequence[str]) -> list[str]:
    return [provider for provider, backend in _GPUS.items() if any(id.startswith(backend) for id in ids)] + [_CPU]


def get_all_providers() -> list[str]:
    return [*_GPUS, _CPU]


def get_available_providers() -> list[str]:
    return providers_of([device.id for device in devices() if not device.software])


def get_device() -> str:
    return "CPU" if get_available_providers() == [_CPU] else "GPU"


def choose_device(providers: Sequence[Provider] | None, settings: Sequence[dict[str, Any] | None] | None) -> str:
    """$KILN_DEVICE decides, or else the first provider. With none, or one that is absent, it is the best device."""
    if forced := os.environ.get("KILN_DEVICE"):
        return forced
    if not providers:
        return "auto"
    first = providers[0]
    provider, options = (first, settings[0] if settings else None) if isinstance(first, str) else first
    if provider == _CPU:
        return "cpu"
    if provider in (available := get_available_providers()):
        return f"{_GPUS[provider]}:{(options or {}).get('device_id', 0)}"
    message = (
        f"{provider} is not available, so kiln takes the best device that it has; there are: {', '.join(available)}"
    )
    warnings.warn(message, stacklevel=4)
    return "auto"
