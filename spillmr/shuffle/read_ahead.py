"""Reading runs where every request is slow: in large ranges, and before they are due."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from spillmr.shuffle.rows import Rows
from spillmr.system import tuning
from spillmr.system.units import clamp

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

A = TypeVar("A")
T = TypeVar("T")
Fetch: TypeAlias = Callable[[], Iterator[Rows]]
"""Makes one request. What it returns decodes the blocks of that range, as they are asked for."""
Plan: TypeAlias = Callable[[int], Iterable[Fetch]]
"""Reads a run's index, and cuts the run into ranges of at most so many bytes."""


class DistantRun(Iterator[Rows]):
    """It holds `room` bytes at most, or what `begin_together` gives it."""

    def __init__(self, plan: Plan, room: int) -> None:
        self._plan, self._room = plan, room
        self._rows: Iterator[Rows] | None = None

    def begin(self, threads: "Executor", room: int) -> Iterator[Rows]:
        size = range_for(room)
        ahead = clamp(room // max(size, 1) - 1, 1, tuning.RANGES_AHEAD)
        self._rows = _in_order(threads, threads.submit(_first, self._plan, size), ahead)
        return self._rows

    def __next__(self) -> Rows:
        return next(self._rows or self.begin(_threads(), self._room))


def range_for(room: int) -> int:
    """The bytes of one request, for a run that may hold so many."""
    return min(clamp(room // 4, *tuning.RUN_RANGE_BYTES), room // 2)


def begin_together(runs: list[Iterator[Rows]], room: int) -> None:
    """Ask for the start of each run of a merge. The threads end when the runs are dropped."""
    if distant := [run for run in runs if isinstance(run, DistantRun)]:
        threads = _threads()
        for run in distant:
            run.begin(threads, room // len(distant))


def at_once(function: Callable[[A], T], items: list[A]) -> Iterator[T]:
    """`map`, for a function that mostly waits."""
    with _threads() as threads:
        for start in range(0, len(items), tuning.REQUESTS_AT_ONCE):
            yield from threads.map(function, items[start : start + tuning.REQUESTS_AT_ONCE])


def _threads() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(tuning.REQUESTS_AT_ONCE)


def _first(plan: Plan, size: int) -> tuple[Iterator[Rows], Iterator[Fetch]]:
    fetches = iter(plan(size))
    return next(fetches, lambda: iter(()))(), fetches


def _in_order(
    threads: "Executor", first: "Future[tuple[Iterator[Rows], Iterator[Fetch]]]", ahead: int
) -> Iterator[Rows]:
    rows, fetches = first.result()
    del first
    coming = deque(map(threads.submit, islice(fetches, ahead)))
    while True:
        yield from rows
        if not coming:
            return
        rows = coming.popleft().result()
        coming += map(threads.submit, islice(fetches, 1))
