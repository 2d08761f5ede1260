"""Looks after cache files. With no `path`, each function takes the file that a session would use."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from . import _core
from ._options import StrPath, encode_path, not_negative

_KINDS = dict(enumerate(("code", "choice", "wrong", "attempt"), 1))


class Item(NamedTuple):
    kind: str  # "code", "choice", "wrong" or "attempt"
    device: str
    driver: str
    problem: str
    kernel: str
    gain: float
    size: int
    last_used: int  # in seconds since 1970


def locate(path: StrPath | None = None) -> Path:
    return Path(_core.cache_locate(encode_path(path)))


def items(path: StrPath | None = None) -> list[Item]:
    rows: list[tuple[Any, ...]] = []
    _core.cache_list(encode_path(path), lambda *row: rows.append(row))
    return [Item._make((_KINDS[row[0]], *map(os.fsdecode, row[1:5]), *row[5:])) for row in rows]


def verify(path: StrPath | None = None) -> int:
    """Counts the items. Damage raises InvalidFileError."""
    return _core.cache_verify(encode_path(path))


def merge(sources: Iterable[StrPath], path: StrPath | None = None) -> None:
    """Adds all that the sources hold to `path`."""
    _core.cache_merge(encode_path(path), tuple(map(os.fsencode, sources)))


def prune(path: StrPath | None = None, *, max_bytes: int = 0, max_idle_seconds: int = 0) -> None:
    """Repairs damage, and removes the least recently used items. A limit of 0 is none."""
    limits = not_negative("max_bytes", max_bytes), not_negative("max_idle_seconds", max_idle_seconds)
    _core.cache_prune(encode_path(path), *limits)


def clear(path: StrPath | None = None) -> None:
    _core.cache_clear(encode_path(path))
