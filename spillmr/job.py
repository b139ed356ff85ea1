"""What a user writes: a `Job`, its `Input`s, and `Pipeline`s of jobs."""

import copy
import datetime
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, dataclass_transform

from spillmr.aggregates import By
from spillmr.errors import UsageError

_OPTION_TYPES = (int, float, str, bool, datetime.date, Path)


@dataclass(frozen=True)
class Input:
    """One named input of a job: how it is read and what maps it.

    `mapper` and `map_batch` are a method, a method's name, or a plain function without `self`.
    The rest shape the batches that `map_batch` gets.
    """

    format: str = "lines"
    mapper: Callable[..., Any] | str | None = None
    map_batch: Callable[..., Any] | str | None = None
    columns: Sequence[str] | None = None
    """Read only these columns, matched in each file regardless of case and outer spaces."""
    as_text: bool = False
    """Give JSON Lines cells as the text they were written as."""
    keep_record: bool = False
    """Add a last column that holds each CSV record verbatim."""
    share_batches: bool = False
    """Let small files of lines share a batch; `path` is then the first one's."""


@dataclass(frozen=True)
class TaskContext:
    """What the running task offers to the job, as `self.context`."""

    number: int
    """The map task's number, or the reducer's partition."""
    memory: int
    """Bytes that the job's own code may hold without passing `--memory`."""
    scratch: str
    """A private directory for temporary files."""
    combine: bool
    """False under `--no-combiner`."""


@dataclass(frozen=True)
class Parameter:
    """A typed field of a job, and so one of its command-line options."""

    name: str
    type: type
    is_list: bool
    required: bool
    help: str


@dataclass_transform(kw_only_default=True, eq_default=False)
class Job:
    """A MapReduce job. Subclass it and define `mapper` and, usually, `reducer`.

    Annotated class attributes are the job's parameters: keyword arguments in Python, options on
    the command line.
    """

    mapper: Any = None
    combiner: Any = None
    reducer: Any = None
    source: Any = None
    map_batch: Any = None
    reduce_batch: Any = None
    map_stream: Any = None
    reduce_stream: Any = None
    finish_batch: Any = None

    sort_values: bool | By = False
    input_format: str = "lines"
    output_format: str = "tsv"
    inputs: Mapping[str, Input] | None = None
    partitioner: Any = "hash"
    reducers: int | None = None
    columns: Sequence[str] | None = None
    depends_on: Iterable[str | Path] = ()

    context: TaskContext
    _counters: dict[str, int]
    _given: Sequence[str] = ()
    """Fields in the order that they were given, with a list's name once for each item."""

    def __init__(self, **values: Any) -> None:
        known = _annotations(type(self))
        if unknown := [name for name in values if name not in known]:
            raise UsageError(
                f"{type(self).__name__} has no field {unknown[0]!r}; "
                f"its fields are: {', '.join(known) or 'none'}"
            )
        vars(self).update(values)
        self._given = list(values)

    def setup(self) -> None:
        """Called once per worker and phase, before its first task."""

    def teardown(self) -> None:
        """Called once per worker and phase, after its last task."""

    def count(self, name: str, n: int = 1) -> None:
        """Add `n` to a counter that the statistics report."""
        try:
            self._counters[name] += n
        except (KeyError, AttributeError):
            vars(self).setdefault("_counters", {})[name] = n

    def prepare(self, files: list[Any], options: Any) -> None:
        """Called once in the main process, before any task, with the input files in order."""

    def steps(self) -> list["Job"]:
        """The jobs that run, one after the other, when this one is run."""
        return [self]

    def deliver(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        """Define this to be given the results in the main process, instead of standard output."""


class Pipeline(Job):
    """Jobs run in turn: each maps the pairs that the one before it yields."""

    def __init__(self, *jobs: Job | type[Job]) -> None:
        self._jobs = [step for job in jobs for step in as_job(job).steps()]
        if not self._jobs:
            raise UsageError("a Pipeline needs at least one job")

    def steps(self) -> list[Job]:
        return self._jobs

    def __copy__(self) -> "Pipeline":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _jobs=[copy.copy(job) for job in self._jobs])
        return twin


def as_job(job: object) -> Job:
    if isinstance(job, type) and issubclass(job, Job):
        return job()
    if not isinstance(job, Job):
        raise UsageError(f"expected a spillmr.Job, not {type(job).__name__}")
    return job


def take_counters(job: Job) -> dict[str, int]:
    """The job's counters, which start again from nothing."""
    return vars(job).pop("_counters", {})


def parameters(job: Job) -> list[Parameter]:
    """The job's fields whose types can be typed on a command line."""
    found = []
    for name, hint in _annotations(type(job)).items():
        notes = []
        if typing.get_origin(hint) is typing.Annotated:
            hint, *notes = typing.get_args(hint)
        if typing.get_origin(hint) in (typing.Union, types.UnionType):
            choices = [choice for choice in typing.get_args(hint) if choice is not type(None)]
            hint = choices[0] if len(choices) == 1 else None
        is_list = hint is list or typing.get_origin(hint) is list
        if is_list:
            hint = next(iter(typing.get_args(hint)), str)
        if hint in _OPTION_TYPES:
            text = " ".join(note for note in notes if isinstance(note, str))
            declared = [owner for owner in (job, *type(job).__mro__) if owner is not Job]
            has_value = any(name in vars(owner) for owner in declared)
            found.append(Parameter(name, hint, is_list, not has_value, text))
    return found


def _annotations(job_class: type) -> dict[str, Any]:
    """Public annotated attributes of a job's own classes, base classes first."""
    hints = {}
    for owner in reversed(job_class.__mro__):
        if owner in (Job, Pipeline):
            continue
        for name, hint in inspect.get_annotations(owner).items():
            if not name.startswith("_"):
                hints[name] = _resolve(hint, owner) if isinstance(hint, str) else hint
    return hints


def _resolve(hint: str, owner: type) -> Any:
    """A postponed annotation's type, or None: it may name what only a type checker imports."""
    names = {"Path": Path, "date": datetime.date, "datetime": datetime}
    try:
        return eval(hint, names | getattr(inspect.getmodule(owner), "__dict__", {}))
    except (NameError, AttributeError):
        return None
