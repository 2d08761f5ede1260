"""Enlarging pictures."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple, Unpack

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
    """Enlarges pictures with a picture-to-picture model, by default the built-in one. Threads may share one.

    A list of models runs in order, with no rounding in between. The options are those of `kiln upscale`.
    """

    def __init__(
        self,
        model: ModelSource | list[ModelSource] | tuple[ModelSource, ...] | None = None,
        device: str | Sequence[str] = "auto",
        *,
        scale: float = 0,
        width: int = 0,
        height: int = 0,
        tile: int = 0,
        augment: bool = False,
        overlap: int | None = None,
        wrap: bool = False,
        alpha: Literal["opacity", "separate"] = "opacity",
        model_inputs: Mapping[str, float] | None = None,
        range: tuple[float, float] | None = None,
        **options: Unpack[Options],
    ) -> None:
        packed = pack(options)
        ids = () if device == "auto" else device.split(",") if isinstance(device, str) else device
        if alpha not in ("opacity", "separate"):
            raise InvalidArgumentError(f'alpha is "opacity" or "separate", not {alpha!r}')
        if (overlap or 0) < 0 or (range is not None and not range[0] < range[1]):
            raise InvalidArgumentError("an overlap cannot be negative, and a range goes from low to high")
        models = () if model is None else model if isinstance(model, list | tuple) else (model,)
        loaded = [as_model(each) for each in models]
        self._handle = _core.create_upscaler(
            tuple(each._handle for each in loaded),
            tuple(map(str.encode, ids)),
            packed,
            options.get("precision") == "fp32",
            tile,
            scale,
            width,
            height,
            augment,
            0 if overlap is None else overlap or -1,
            wrap,
            alpha == "separate",
            tuple((name.encode(), value) for name, value in (model_inputs or {}).items()),
            range or (0, 0),
        )
        self._options = packed
        keywords = {"scale": scale, "width": width, "height": height, "tile": tile, "augment": augment}
        combining = {"overlap": overlap, "wrap": wrap, "alpha": alpha, "model_inputs": model_inputs, "range": range}
        self._recipe = recipe(type(self), loaded, device, **keywords, **combining, **options)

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
        force: bool = False,
        strip: bool = False,
        videos: bool = False,
        deinterlace: bool = False,
        encoder_options: str | None = None,
        report: Callable[[Event], object] | None = None,
    ) -> None:
        """Upscales a file or a folder, as `kiln upscale` does.

        Ctrl-C, or an exception from `report`, cancels all that this upscaler is doing.
        """
        events: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        flags = resume, overwrite, force, strip, videos, deinterlace
        job = os.fsencode(input), os.fsencode(output), format, compression, *flags, encoder_options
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
