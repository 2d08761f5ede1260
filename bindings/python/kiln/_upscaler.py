"""Enlarging pictures."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import as_array, to_tensor
from ._errors import InvalidArgumentError
from ._model import ModelSource, as_model
from ._options import Options, StrPath, pack, recipe
from ._session import Figures

_KINDS = ("progress", "done", "up_to_date", "ignored", "failed")


class Event(NamedTuple):
    kind: str  # "progress", "done", "up_to_date", "ignored" or "failed"
    input: str
    output: str
    message: str
    finished: int
    total: int
    share: float


class Upscaler:
    """Enlarges pictures with a picture-to-picture model, by default the built-in one. Threads may share one."""

    def __init__(
        self,
        model: ModelSource | None = None,
        device: str | Sequence[str] = "auto",
        *,
        scale: float = 0,
        width: int = 0,
        height: int = 0,
        tile: int = 0,
        augment: bool = False,
        **options: Unpack[Options],
    ) -> None:
        packed = pack(options)
        ids = () if device == "auto" else device.split(",") if isinstance(device, str) else device
        loaded = None if model is None else as_model(model)
        handle = loaded._handle if loaded else None
        force_fp32 = options.get("precision") == "fp32"
        self._handle = _core.create_upscaler(
            handle, tuple(map(str.encode, ids)), packed, force_fp32, tile, scale, width, height, augment
        )
        self._options = packed
        keywords = {"scale": scale, "width": width, "height": height, "tile": tile, "augment": augment}
        self._recipe = recipe(type(self), loaded, device, **keywords, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __call__(self, pixels: Any) -> NDArray[Any]:
        """Takes and gives height x width x channels, or height x width, of uint8 or uint16."""
        array = as_array(pixels)
        if array.dtype.name not in ("uint8", "uint16") or array.ndim not in (2, 3):
            raise InvalidArgumentError(
                f"expected height x width x channels of uint8 or uint16, but got {array.dtype} {array.shape}"
            )
        if array.ndim == 3 and not 1 <= array.shape[2] <= 4:
            raise InvalidArgumentError(f"expected 1 to 4 channels on the last axis, but got {array.shape}")
        result = np.empty(_core.output_size(self._handle, *array.shape[:2]) + array.shape[2:], array.dtype.name)
        _core.upscale_pixels(self._handle, to_tensor(np.atleast_3d(array)), to_tensor(np.atleast_3d(result)))
        return result

    def files(
        self,
        input: StrPath,
        output: StrPath,
        *,
        format: str | None = None,
        compression: int = 0,
        resume: bool = False,
        overwrite: bool = False,
        report: Callable[[Event], object] | None = None,
    ) -> None:
        """Upscales a file or a folder, as `kiln upscale` does.

        Ctrl-C, or an exception from `report`, cancels all that this upscaler is doing.
        """
        events: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        job = os.fsencode(input), os.fsencode(output), format, compression, resume, overwrite
        with ThreadPoolExecutor(1) as pool:  # this thread stays in Python, where signals are handled
            work = pool.submit(_core.upscale_files, self._handle, *job, lambda *row: events.put(row))
            work.add_done_callback(lambda _: events.put(()))
            try:
                while row := events.get():
                    if report:
                        report(Event._make((_KINDS[row[0]], *(os.fsdecode(t or b"") for t in row[1:4]), *row[4:])))
            except BaseException:
                _core.set_cancelled(self._handle, True)
                pool.shutdown()
                _core.set_cancelled(self._handle, False)
                raise
        work.result()

    @property
    def figures(self) -> Figures:
        return Figures(*_core.upscaler_figures(self._handle))
