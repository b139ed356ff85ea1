"""Who runs a phase's tasks: worker processes, or this one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from spillmr.job.base import take_counters
from spillmr.schedulers.events import Listener
from spillmr.schedulers.pool import TEARDOWN, ProcessPool, start_method
from spillmr.schedulers.watchdog import Watch, Watchdog
from spillmr.system import tuning
from spillmr.system.budget import Budget
from spillmr.system.machine import usable_cores
from spillmr.tasks.task import Task, Work

A = TypeVar("A")
T = TypeVar("T")


class Scheduler:
    """The default, `cpu_parallel`."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog

    def workers(self, asked: int | None) -> int:
        return asked or usable_cores()

    def budget(self, memory: int, workers: int, files: int, held: int) -> Budget:
        overhead = tuning.FORKED_WORKER if start_method() == "fork" else tuning.SPAWNED_WORKER
        return Budget.divide(memory, workers, overhead, files, held)

    def check_sees(self, scratch: list[str], inputs: list[str]) -> None:
        """Fail now if a worker could not reach these paths."""

    def everywhere(self, function: Callable[[A], T], argument: A) -> list[T]:
        """What a quick function gives in each place where tasks run."""
        return [function(argument)]

    def run(self, work: Work, tasks: Iterator[Task], listener: Listener) -> None:
        def counting() -> Iterator[Task]:
            for task in tasks:
                listener.counted(take_counters(work.job))
                yield task

        # `prepare` and `source` count in this process; a worker must not inherit their counts.
        listener.counted(take_counters(work.job))
        self._run(work, counting(), listener)
        listener.counted(take_counters(work.job))

    def _run(self, work: Work, tasks: Iterator[Task], listener: Listener) -> None:
        ProcessPool(work, tasks, listener, self._watchdog).run()

    def close(self) -> None:
        pass


class Sequential(Scheduler):
    def budget(self, memory: int, workers: int, files: int, held: int) -> Budget:
        return Budget.divide(memory, 1, tuning.FORKED_WORKER, files, held)

    def _run(self, work: Work, tasks: Iterator[Task], listener: Listener) -> None:
        started = False
        for task in tasks:
            with self._watchdog.watch_here(task.name) as watch:
                if not started:
                    work.start()
                    started = True
                report = work.attempt(task, partial(self._progress, listener, task, watch))
            listener.finished(task, report)
        if started:
            with self._watchdog.watch_here(TEARDOWN):
                listener.counted(work.finish())

    def _progress(self, listener: Listener, task: Task, watch: Watch, fraction: float) -> None:
        watch.progressed()
        listener.progressed(task, fraction)
        listener.tick({})
        self._watchdog.check()
