"""What a job's `bind` reads of its inputs in other processes."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from itertools import chain
from typing import Any, Protocol, TypeAlias, TypeVar

import pyarrow as pa

from spillmr.engine.splitting import weight_of
from spillmr.errors import UsageError
from spillmr.inputs.reading import InputFile
from spillmr.inputs.schema import Head, InputInfo
from spillmr.job.base import Input
from spillmr.system import tuning
from spillmr.system.objects.urls import is_url

T = TypeVar("T")
Function: TypeAlias = Callable[[Iterator[pa.RecordBatch]], T]


class Help(Protocol):
    def in_tasks(self, files: list[InputFile], function: Function[Any], most: int) -> list[Any]: ...

    def in_forks(self, function: Callable[[range], T], files: int) -> list[T]: ...


at_hand: ContextVar[Help | None] = ContextVar("at_hand", default=None)
"""Set while a run's jobs are bound. An `InputInfo` cannot hold it, as a job may take one along."""


def scan(files: Sequence[InputInfo], spec: Input, function: Function[T], most: int = 1) -> list[T]:
    """In `bind`: what the function makes of the batches of each of at `most` so many shares."""
    if most < 1:
        raise UsageError(f"scan() needs at least one share, and not most={most}")
    stored = [file._stored_as(spec) for file in files]
    worth = sum(map(weight_of, stored)) // tuning.LEAST_SCAN_TASK
    if worth and (helpers := at_hand.get()):
        return helpers.in_tasks(stored, function, min(most, worth))
    return [function(chain.from_iterable(file.batches(spec) for file in files))]


def distinct_heads(files: Sequence[InputInfo], spec: Input) -> list[tuple[InputInfo, Head]]:
    """The first file of each layout, with its head less the sample. Empty files have no layout."""

    def firsts_among(numbers: range) -> dict[Any, tuple[int, Head]]:
        found: dict[Any, tuple[int, Head]] = {}
        for at in numbers:
            if (head := (file := files[at]).head(spec)).schema:
                layout = file.kind, file.format, head.delimiter, *head.schema.items()
                found.setdefault(layout, (at, head._replace(sample=b"")))
        return found

    # A pipe, a Parquet footer and an object's start are kept where they were read.
    are_plain = all(
        f.kind == "file" and f.format != "parquet" and not is_url(f.path) for f in files
    )
    helpers, firsts = at_hand.get() if are_plain else None, dict[Any, tuple[int, Head]]()
    count = len(files)
    for found in helpers.in_forks(firsts_among, count) if helpers else [firsts_among(range(count))]:
        firsts |= {layout: first for layout, first in found.items() if layout not in firsts}
    return [(files[at], head) for at, head in firsts.values()]
