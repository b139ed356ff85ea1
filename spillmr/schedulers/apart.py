"""Work of the main process's that is done in forks of it, but is no task."""

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Iterator
from itertools import chain, islice, pairwise
from multiprocessing.connection import Connection
from typing import Any, Generic, Self, TypeVar

from spillmr.errors import WorkerError, describe_exit
from spillmr.schedulers.pool import ATTEMPTS, as_reported
from spillmr.system import process
from spillmr.tasks.task import Task

T = TypeVar("T")


class Apart(Generic[T]):
    """An iterator that runs in a process of its own, one item ahead; never in this one.

    If it dies and there is a way to `discard` items, another makes them again from the start.
    While it lives, it is in `running` under its id.
    """

    def __init__(
        self,
        name: str,
        items: Iterator[T],
        discard: Callable[[T], None] | None,
        running: dict[int, Task],
    ) -> None:
        self._name, self._items, self._discard, self._running = name, items, discard, running
        self._taken = self._deaths = 0
        self._child: tuple[Any, Connection] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        child, connection = self._child or self.start()
        try:
            kind, payload = connection.recv()
        except (EOFError, OSError):
            child.join(1)
            cause = describe_exit(child.exitcode)
            self.close()
            self._deaths += 1
            if self._discard is None or self._deaths >= ATTEMPTS:
                raise WorkerError(f"{self._name} {cause}") from None
            return next(self)
        if kind != "item":
            self.close()
            raise payload
        self._taken += 1
        with contextlib.suppress(OSError):  # If it has died, the next call finds out.
            connection.send(None)
        return payload

    def start(self) -> tuple[Any, Connection]:
        context = multiprocessing.get_context("fork")
        with process.signals_deferred():
            try:
                ours, theirs = context.Pipe()
                with theirs:
                    child = context.Process(target=self._serve, args=(theirs, os.getpid()))
                    child.start()
            except OSError as error:
                raise WorkerError(f"cannot start {self._name}: {error}") from None
            self._child = child, ours
            self._running[child.pid or 0] = Task(0, self._name, 0)
        return self._child

    def _serve(self, connection: Connection, parent: int) -> None:
        process.become_worker(parent)
        try:
            for item in islice(self._items, self._taken):
                assert self._discard
                self._discard(item)
            for item in self._items:
                connection.send(("item", item))
                connection.recv()
            connection.send(("ended", StopIteration()))
        except BaseException as error:
            with contextlib.suppress(OSError):
                connection.send(("failed", as_reported(error)))

    def close(self) -> None:
        with process.signals_deferred():
            if self._child:
                (child, connection), self._child = self._child, None
                del self._running[child.pid]
                child.kill()
                child.join()
                connection.close()


def side_by_side(processes: int, function: Callable[[Any], T], items: list[Any]) -> list[T]:
    """`map`, for a function that may be called on an item again."""
    edges = [len(items) * number // processes for number in range(processes + 1)]
    with contextlib.ExitStack() as stack:
        forks: list[Apart[list[T]]] = []
        for start, stop in pairwise(edges):
            at_once = map(list, [map(function, items[start:stop])])
            forks.append(Apart("a helper process", at_once, lambda _: None, {}))
            stack.callback(forks[-1].close)
            forks[-1].start()
        return list(chain.from_iterable(next(fork) for fork in forks))
