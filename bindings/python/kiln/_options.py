"""The options that sessions and upscalers share."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict

from ._errors import InvalidArgumentError

StrPath = str | os.PathLike[str]

_LOG = logging.getLogger("kiln")
_LEVELS = (logging.WARNING, logging.INFO, logging.DEBUG)


class Options(TypedDict, total=False):
    precision: Literal["fp32", "fp16"] | None
    threads: int | None  # by default, the cores that the process may use
    tune: Literal["off", "fast", "full"] | None
    cache: StrPath | None  # a file, or "none"
    shipped_cache: StrPath | bytes | None  # a cache that is only read, or its contents
    expected_runs: int | None  # of each shape; tuning sets its budget by it
    tuning_progress: Callable[[float], object] | None


def encode_path(path: StrPath | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


def _write_log(level: int, message: bytes) -> None:
    _LOG.log(_LEVELS[level], "%s", message.decode(errors="replace"))


def _choice(name: str, value: str | None, choices: Sequence[str]) -> int:
    if value is not None and value not in choices:
        raise InvalidArgumentError(f"{name} is one of {', '.join(choices)}, not {value!r}")
    return choices.index(value) if value else 0


def not_negative(name: str, value: int | None) -> int:
    if value is not None and value < 0:
        raise InvalidArgumentError(f"{name} cannot be {value}")
    return value or 0


def pack(options: Options, debug: bool = False) -> tuple[object, ...]:
    """The options as the C side reads them. It borrows from the tuple, which must outlive the handle."""
    for name in options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {name!r}")
    shipped = options.get("shipped_cache")
    return (
        _choice("precision", options.get("precision"), ("fp32", "fp16")),
        _choice("tune", options.get("tune"), ("fast", "off", "full")),
        not_negative("threads", options.get("threads")),
        debug,
        encode_path(options.get("cache")),
        *((None, shipped) if isinstance(shipped, bytes) else (encode_path(shipped), None)),
        not_negative("expected_runs", options.get("expected_runs")),
        options.get("tuning_progress"),
        _write_log,
        sum(map(_LOG.isEnabledFor, _LEVELS[1:])),
    )


def recipe(kind: type, *arguments: object, **keywords: object) -> tuple[Any, ...]:
    """What pickle needs to make an object anew from its arguments. A function that reports progress stays behind."""
    keywords.pop("tuning_progress", None)
    return functools.partial(kind, **keywords), arguments
