"""Reading whole inputs for a job's `bind`, in tasks."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa

from spillmr.engine.splitting import weight_of
from spillmr.errors import UsageError
from spillmr.inputs.reading import InputFile
from spillmr.inputs.schema import InputInfo
from spillmr.job.base import Input
from spillmr.system import tuning

T = TypeVar("T")
Function: TypeAlias = Callable[[Iterator[pa.RecordBatch]], T]
InTasks: TypeAlias = Callable[[list[InputFile], Function[Any], int], list[Any]]

in_tasks: ContextVar[InTasks | None] = ContextVar("in_tasks", default=None)
"""Set while a run's jobs are bound. An `InputInfo` cannot hold it, as a job may take one along."""


def scan(files: Sequence[InputInfo], spec: Input, function: Function[T], most: int = 1) -> list[T]:
    """In `bind`: what the function makes of the batches of each of at `most` so many shares."""
    if most < 1:
        raise UsageError(f"scan() needs at least one share, and not most={most}")
    stored = [file._stored_as(spec) for file in files]
    worth = sum(map(weight_of, stored)) // tuning.LEAST_SCAN_TASK
    if worth and (run := in_tasks.get()):
        return run(stored, function, min(most, worth))
    return [function(chain.from_iterable(file.batches(spec) for file in files))]
