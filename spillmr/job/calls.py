"""Calling a job's own code, so that its mistakes are reported as its own."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, Generic, NamedTuple, TypeVar

from spillmr.errors import JobError, UsageError, brief, user_failure
from spillmr.job.base import Input, Job

T = TypeVar("T")

MAP_FORMS = ("mapper", "map_batch", "map_stream")
REDUCE_FORMS = ("reducer", "reduce_batch", "reduce_stream")
ON_PAIRS = (*MAP_FORMS, *REDUCE_FORMS, "combiner", "finish_batch", "sort_values")
"""The members that say what is done with a step's pairs."""
_MANY_ITEMS = frozenset({list, GeneratorType, zip, map})
"""What is usually returned. Asking in full takes longer than a light mapper does."""


@contextlib.contextmanager
def running(what: str | Callable[[], str]) -> Iterator[None]:
    """Report what the job raises, `sys.exit` included, as a failure of `what`."""
    try:
        yield
    except GeneratorExit:
        raise
    except BaseException as error:
        raise user_failure(error, what if isinstance(what, str) else what()) from None


def as_generator(function: Callable[..., Any], name: str) -> Callable[..., Iterable[Any]]:
    """A generator function, since only in one is `StopIteration` an error and not the end."""
    if inspect.isgeneratorfunction(function):
        return function

    def generate(*arguments: Any) -> Iterator[Any]:
        result = function(*arguments)
        if result is None and name != "combiner":
            return
        if type(result) not in _MANY_ITEMS and _is_one_item(result):
            raise JobError(f"the {name} returned {brief(result)}; use `yield`, not `return`")
        yield from result

    return generate


def _is_one_item(returned: Any) -> bool:
    """Whether a function returned what it should have yielded, and not an iterable of such."""
    if isinstance(returned, tuple):  # Two tuples may as well be a key and a value as two pairs.
        return len(returned) == 2 or not all(isinstance(item, tuple) for item in returned)
    return not isinstance(returned, Iterable) or isinstance(returned, str | bytes | dict | set)


class Guarded(Generic[T]):
    """An iterator of the engine's that is handed to the job, which may swallow its error."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items = items
        self._failure: BaseException | None = None

    def __iter__(self) -> "Guarded[T]":
        return self

    def __next__(self) -> T:
        try:
            return next(self._items)
        except StopIteration:
            raise
        except BaseException as error:
            self._failure = error
            raise

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure


class Member(NamedTuple):
    form: str
    function: Callable[..., Any]


@dataclass
class Mapper:
    """How one input is mapped."""

    form: str
    """The job's member: mapper, map_batch or map_stream."""
    call: Callable[..., Iterable[Any]]

    @property
    def columnar(self) -> bool:
        return self.form != "mapper"


def inputs_of(job: Job) -> dict[str, Input]:
    return dict(job.inputs) if job.inputs else {"": Input(job.input_format)}


def map_function(job: Job, input_name: str) -> Member:
    """The input's own mapper, else the job's. With neither, pairs pass through."""
    spec = inputs_of(job).get(input_name, Input())
    for owner in (spec, job):
        for form in MAP_FORMS:
            if (member := getattr(owner, form, None)) is not None:
                return Member(form, _bound(job, member))
    return Member("mapper", pass_through)


def pass_through(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, value


def _bound(job: Job, member: Any) -> Callable[..., Any]:
    if isinstance(member, str):
        member = getattr(job, member, member)
    if not callable(member):
        raise UsageError(f"{type(job).__name__}'s mapper {member!r} is not a method or function")
    if inspect.isfunction(member) and _required_arguments(member) == 3:
        return member.__get__(job)  # Its first argument is `self`.
    return member


def _required_arguments(function: Callable[..., Any]) -> int:
    return sum(
        each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        for each in inspect.signature(function).parameters.values()
    )
