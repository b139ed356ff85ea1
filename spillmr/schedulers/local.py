"""Who runs a phase's tasks: worker processes, or this one."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import TypeVar

from spillmr.job.aggregates import Fold
from spillmr.job.base import take_counters
from spillmr.schedulers.events import Listener
from spillmr.schedulers.pool import TEARDOWN, ProcessPool, start_method
from spillmr.schedulers.watchdog import Watch, Watchdog
from spillmr.shuffle.stores import InMemory, LocalDisk
from spillmr.system import tuning
from spillmr.system.budget import Budget
from spillmr.system.machine import usable_cores
from spillmr.system.units import MIB
from spillmr.tasks.reduce import ReduceWork
from spillmr.tasks.stage import is_built_in
from spillmr.tasks.task import Task, Work

A = TypeVar("A")
T = TypeVar("T")

SLIGHT_ROWS, SLIGHT_BYTES = 32_768, 2 * MIB
"""Measured: a phase's two workers cost 60 ms of CPU, and reducing this much takes less."""


class Scheduler:
    """The default, `cpu_parallel`."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog

    @property
    def has_own_workers(self) -> bool:
        """Whether tasks run in this process's children, which share its disk and die with it."""
        return type(self) is Scheduler

    @property
    def forks(self) -> bool:
        return self.has_own_workers and start_method() == "fork"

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
        if _is_slight(work):
            self._run_here(work, tasks, listener)
        else:
            ProcessPool(work, tasks, listener, self._watchdog).run()

    def _run_here(self, work: Work, tasks: Iterator[Task], listener: Listener) -> None:
        started = False
        for task in tasks:
            listener.tick({os.getpid(): task})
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
        listener.tick({os.getpid(): task})
        self._watchdog.check()

    def close(self) -> None:
        pass


class Sequential(Scheduler):
    def budget(self, memory: int, workers: int, files: int, held: int) -> Budget:
        return Budget.divide(memory, 1, tuning.FORKED_WORKER, files, held)

    def _run(self, work: Work, tasks: Iterator[Task], listener: Listener) -> None:
        self._run_here(work, tasks, listener)


def _is_slight(work: Work) -> bool:
    """Whether it is done sooner than workers start, and runs nothing that they would contain."""
    if not isinstance(work, ReduceWork) or work.partitioning.count > work.budget.workers:
        return False
    stage, reducer = work.stage, work.stage.reducer
    folds = reducer.function if isinstance(reducer.function, tuple) else [reducer.function]
    is_ours = (
        (reducer.form is None or (reducer.gets_states and all(map(_is_our_fold, folds))))
        and (reducer.finish is None or is_built_in(reducer.finish))
        and not (stage.setup or stage.teardown or work.partitioning.function)
        and type(work.storage.store) in (LocalDisk, InMemory)
    )
    rows, size = (sum(map(attrgetter(name), work.spills)) for name in ("rows", "raw_size"))
    return is_ours and rows <= SLIGHT_ROWS and size <= SLIGHT_BYTES


def _is_our_fold(fold: object) -> bool:
    return type(fold).__module__ == Fold.__module__ or is_built_in(fold)
