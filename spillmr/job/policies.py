"""The parts of the engine that a program can replace.

The fourth policy, the scheduler, is the standard `concurrent.futures.Executor`.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable


class Source(Protocol):
    """A job's `source` method: records that do not come from files."""

    def __call__(self) -> Mapping[Any, Any] | Iterable[tuple[Any, Any]]: ...


class Partitioner(Protocol):
    """A job's `partitioner` method. Equal keys must get one answer, in every process."""

    def __call__(self, key: Any, reducers: int, /) -> int: ...


@runtime_checkable
class Store(Protocol):
    """Where spills live between map and reduce. A store and its handles must be picklable."""

    def put(self, chunks: Iterable[memoryview], scratch: str) -> Any:
        """Keep the chunks as one sequence of bytes, and return a handle to it."""

    def get(self, handle: Any, offset: int, size: int) -> bytes:
        """Read `size` bytes from `offset`."""

    def delete(self, handle: Any) -> None:
        """Forget the bytes."""
