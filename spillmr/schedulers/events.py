"""What a run tells whoever is watching it."""

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from spillmr.tasks.task import Report, Task


class Reporter:
    """Hears of a run's progress. This one stays silent."""

    def phase(self, name: str, total: int | None, in_bytes: bool) -> None:
        """A phase begins. Its `total` is in bytes or in records, and is unknown for a pipe."""

    def advance(self, done: float, spilled: int) -> None:
        pass

    def stop(self) -> None:
        """No more progress: results or the summary may be about to use the terminal."""

    def log(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass

    def show(self, text: str) -> None:
        """Text for standard output."""

    def sampled(self, stage: str, pairs: list[tuple[Any, Any]]) -> None:
        pass


class Listener(Protocol):
    """What a scheduler tells the phase that it runs."""

    tasks_left: int | None
    """Those that run or have yet to; None if they are made as the input is read."""

    def progressed(self, task: "Task", fraction: float) -> None: ...

    def finished(self, task: "Task", report: "Report") -> None: ...

    def retried(self, task: "Task", cause: str) -> None: ...

    def counted(self, counters: dict[str, int]) -> None: ...

    def tick(self, workers: dict[int, "Task | None"]) -> None:
        """Called often, with each local worker's process id and task."""
