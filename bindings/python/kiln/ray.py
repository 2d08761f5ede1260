"""kiln on Ray Data. Each actor has one session, and a copy of the cache that was tuned here; no actor tunes."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray

from . import _core, cache
from ._errors import Error, FileError, InvalidFileError, UnsupportedError
from ._options import StrPath
from ._session import Feeds, Session
from ._upscaler import Event, Upscaler

Actors = int | tuple[int, int] | None
_MOST_BLOCKS = 10_000  # a block is what an actor takes at a time, and what is done again if it dies
_Batch = dict[str, Any]
_Settings = dict[str, Any]


class Outcome(NamedTuple):
    """What became of a picture, and where."""

    input: str
    output: str
    kind: str  # "done", "up_to_date" or "failed"
    message: str
    node: str
    process: int
    tuning_trials: int  # of that actor so far
    cache_hits: int


def _settings(model: StrPath | bytes | None, num_cpus: float, options: _Settings) -> _Settings:
    if model is not None and not isinstance(model, bytes) and os.path.exists(model):
        model = os.path.abspath(model)
    return {"model": model, "threads": max(1, int(num_cpus)), **options}


def _hand_over(settings: _Settings, warm_up: Callable[[_Settings], object]) -> _Settings:
    """Tunes here, unless tuning is off, and gives the actors' settings, with all that the caches then hold."""
    with tempfile.TemporaryDirectory() as folder:
        scratch, given, merged = (Path(folder, name) for name in ("scratch", "given", "merged"))
        is_off = (settings.get("cache") or os.environ.get("KILN_CACHE")) == "none"
        own = scratch if is_off else cache.locate(settings.get("cache"))
        if settings.get("tune") != "off":
            warm_up({**settings, "cache": own})
        shipped = settings.get("shipped_cache")
        if isinstance(shipped, bytes):
            given.write_bytes(shipped)
            shipped = given
        if sources := [path for path in (own, shipped) if path and os.path.exists(path)]:
            cache.merge(sources, merged)
        contents = merged.read_bytes() if sources else None
    return {**settings, "tune": "off", "cache": "none", "shipped_cache": contents, "tuning_progress": None}


def _pool(actors: Actors) -> Any:
    least, most = actors if isinstance(actors, tuple) else (actors or 1, actors)
    return ray.data.ActorPoolStrategy(min_size=least, max_size=most)


def _feeds(session: Session, batch: _Batch, columns: Mapping[str, str]) -> Feeds:
    names = {port.name: columns.get(port.name, port.name) for port in session.inputs}
    return {name: batch[column] for name, column in names.items() if column in batch}


class _Inference:
    def __init__(self, settings: Any, columns: Mapping[str, str]) -> None:
        self.session, self.columns = Session(**ray.get(settings[0])), columns

    def __call__(self, batch: _Batch) -> _Batch:
        return {**batch, **self.session.run(_feeds(self.session, batch, self.columns))}


def infer(
    dataset: "ray.data.Dataset",
    model: StrPath | bytes,
    *,
    batch_size: int = 32,
    columns: Mapping[str, str] | None = None,
    actors: Actors = None,
    num_cpus: float = 1,
    num_gpus: float = 0,
    **options: Any,
) -> "ray.data.Dataset":
    """Adds a column for each of the model's outputs. Inputs come from the columns of their names, or as `columns` says.

    `actors` is a number, or the least and the most. Other options are those of Session.
    """
    columns = dict(columns or {})

    def warm_up(settings: _Settings) -> None:
        session = Session(**settings)
        for batch in dataset.limit(batch_size).iter_batches(batch_size=batch_size):
            session.run(_feeds(session, batch, columns))
        session.save_cache()

    settings = _hand_over(_settings(model, num_cpus, options), warm_up)
    return dataset.map_batches(
        _Inference,
        fn_constructor_args=([ray.put(settings)], columns),  # in a list, so that Ray passes the reference on
        batch_size=batch_size,
        compute=_pool(actors),
        num_cpus=num_cpus,
        num_gpus=num_gpus,
    )


class _Upscaling:
    def __init__(self, settings: Any, pairs: Any, job: _Settings) -> None:
        self.upscaler, self.pairs, self.job = Upscaler(**ray.get(settings[0])), ray.get(pairs[0]), job

    def __call__(self, row: _Batch) -> _Batch:
        events: list[Event] = []
        try:
            self.upscaler.files(*self.pairs[row["id"]], resume=True, report=events.append, **self.job)
            kind, message = events[-1].kind, ""
        except Error as error:
            kind, message = "failed", str(error)
        figures = self.upscaler.figures
        return {
            "id": row["id"],
            "kind": kind,
            "message": message,
            "node": ray.get_runtime_context().get_node_id(),
            "process": os.getpid(),
            "tuning_trials": figures.tuning_trials,
            "cache_hits": figures.cache_hits,
        }


def upscale_folder(
    input: StrPath,
    output: StrPath,
    model: StrPath | bytes | None = None,
    *,
    format: str | None = None,
    compression: int = 0,
    overwrite: bool = False,
    report: Callable[[Outcome], object] | None = None,
    actors: Actors = None,
    num_cpus: float = 1,
    num_gpus: float = 0,
    **options: Any,
) -> list[Outcome]:
    """Does what `kiln upscale` does, on folders that all nodes see. Other options are those of Upscaler.

    A bad picture does not stop the rest; Error is raised for it at the end.
    """
    pairs: list[tuple[str, str]] = []
    source, target = (os.fsencode(Path(folder).absolute()) for folder in (input, output))
    _core.list_pictures(source, target, format, lambda a, b: pairs.append((os.fsdecode(a), os.fsdecode(b))))
    if not pairs:
        return []

    def warm_up(settings: _Settings) -> None:
        upscaler = Upscaler(**{"expected_runs": len(pairs), **settings})
        with tempfile.TemporaryDirectory() as folder:
            for picture, _ in pairs:
                with suppress(InvalidFileError, UnsupportedError, FileError):  # its actor will report it
                    return upscaler.files(picture, Path(folder, "first.png"))

    settings = _hand_over(_settings(model, num_cpus, options), warm_up)
    job = {"compression": compression, "overwrite": overwrite}
    # Ready-made blocks need no task to read them, so actors may hold every core.
    ids = [{"id": i} for i in range(len(pairs))]
    rows = ray.data.from_items(ids, override_num_blocks=min(len(ids), _MOST_BLOCKS)).map(
        _Upscaling,
        fn_constructor_args=([ray.put(settings)], [ray.put(pairs)], job),
        compute=_pool(actors),
        num_cpus=num_cpus,
        num_gpus=num_gpus,
    )
    outcomes = []
    for row in rows.iter_rows():
        outcomes.append(Outcome(*pairs[row.pop("id")], **row))
        if report:
            report(outcomes[-1])
    if failed := [outcome for outcome in outcomes if outcome.kind == "failed"]:
        raise Error(f"{len(failed)} of {len(pairs)} pictures failed, such as: {failed[0].message}")
    return sorted(outcomes)
