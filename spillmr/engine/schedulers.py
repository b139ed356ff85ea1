"""Who runs a phase's tasks: worker processes, this process, or an `Executor`."""

import concurrent.futures
import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future
from functools import cached_property, partial
from itertools import islice
from typing import Any

from spillmr.engine import shipping
from spillmr.engine.budget import FORKED_WORKER, SPAWNED_WORKER, Budget
from spillmr.engine.events import Listener
from spillmr.engine.machine import usable_cores
from spillmr.engine.pool import TICK_SECONDS, ProcessPool, start_method
from spillmr.engine.tasks import Report, Task, Work
from spillmr.errors import SpillmrError, UsageError, WorkerError
from spillmr.job import take_counters


class Scheduler:
    """The default, `cpu_parallel`."""

    def workers(self, asked: int | None) -> int:
        return asked or usable_cores()

    def budget(self, memory: int, workers: int, files: int, held: int) -> Budget:
        overhead = FORKED_WORKER if start_method() == "fork" else SPAWNED_WORKER
        return Budget.divide(memory, workers, overhead, files, held)

    def check_sees(self, scratch: list[str], inputs: list[str]) -> None:
        """Fail now if a worker could not reach these paths."""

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
        ProcessPool(work, tasks, listener).run()

    def close(self) -> None:
        pass


class Sequential(Scheduler):
    def budget(self, memory: int, workers: int, files: int, held: int) -> Budget:
        return Budget.divide(memory, 1, FORKED_WORKER, files, held)

    def _run(self, work: Work, tasks: Iterator[Task], listener: Listener) -> None:
        started = False
        for task in tasks:
            if not started:
                work.start()
                started = True
            listener.finished(task, work.attempt(task, partial(self._progress, listener, task)))
        if started:
            listener.counted(work.finish())

    def _progress(self, listener: Listener, task: Task, fraction: float) -> None:
        listener.progressed(task, fraction)
        listener.tick({})


class OnExecutor(Scheduler):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def workers(self, asked: int | None) -> int:
        return asked or getattr(self._executor, "_max_workers", None) or usable_cores()

    def budget(self, memory: int, workers: int, files: int, held: int) -> Budget:
        return Budget.divide(memory, workers, FORKED_WORKER, files, 0)

    def _runner(self, work: Work) -> Callable[[Task], Report]:
        return _Portable(work)

    def _idle(self) -> None:
        """Called while waiting."""

    def _submit(self, runner: Callable[[Task], Report], task: Task) -> Future[Report]:
        try:
            return self._executor.submit(runner, task)
        except Exception as error:
            raise WorkerError(f"the scheduler refused {task.name}: {error}") from None

    def _run(self, work: Work, tasks: Iterator[Task], listener: Listener) -> None:
        runner = self._runner(work)
        running: dict[Future[Any], Task] = {}
        try:
            while True:
                for task in islice(tasks, work.budget.workers - len(running)):
                    running[self._submit(runner, task)] = task
                if not running:
                    return
                done, _ = concurrent.futures.wait(running, TICK_SECONDS, FIRST_COMPLETED)
                for future in sorted(done, key=lambda each: running[each].number):
                    task = running.pop(future)
                    listener.finished(task, _report_of(future, task))
                listener.tick({})
                self._idle()
        except BaseException as error:
            started = [future for future in running if not future.cancel()]
            if not isinstance(error, KeyboardInterrupt):
                concurrent.futures.wait(started)  # They write in scratch, which is about to go.
            raise


def _report_of(future: Future[Report], task: Task) -> Report:
    try:
        return future.result()
    except SpillmrError as error:
        raise type(error)(*error.args) from None
    except concurrent.futures.CancelledError:
        raise WorkerError(f"{task.name} was cancelled; has the scheduler stopped?") from None
    except Exception as error:
        raise WorkerError(f"the scheduler could not run {task.name}: {error!r}") from None


class _Portable:
    """Runs a phase's tasks, and is packed only if the executor sends it to another process.

    Unpickling a class in the process that it came from would rewrite the caller's methods.
    """

    def __init__(self, work: Work) -> None:
        self._work = _copy_of(work)  # `source` goes on using the original meanwhile.

    def __call__(self, task: Task) -> Report:
        return _run_on_copy(self._work, task)

    @cached_property
    def _packed(self) -> bytes:
        return shipping.pack(self._work, shipping.modules_defining([self._work.job]))

    def __reduce__(self) -> Any:
        return partial, (run_packed, self._packed)


def _copy_of(work: Work) -> Work:
    with shipping.sending():
        return copy.deepcopy(work, {id(work.storage): work.storage})


_unpacking = threading.Lock()
_unpacked: dict[bytes, Work] = {}


def run_packed(packed: bytes, task: Task) -> Report:
    """Unpack once for a phase: doing it again would rewrite classes under other threads' tasks."""
    with _unpacking:
        if packed not in _unpacked:
            _unpacked.clear()
            _unpacked[packed] = shipping.unpack_in_worker(packed)
        work = _unpacked[packed]
    return _run_on_copy(work, task)


def _run_on_copy(shared: Work, task: Task) -> Report:
    """An executor has no notion of a worker's life, so each task has its own setup and teardown."""
    work = _copy_of(shared)
    work.start()
    report = work.attempt(task, lambda _: None)
    for name, n in work.finish().items():
        report.counters[name] = report.counters.get(name, 0) + n
    report.peak_memory = 0  # The process is the executor's, and so is its memory.
    return report


@contextlib.contextmanager
def open_scheduler(choice: Any) -> Iterator[Scheduler]:
    if isinstance(choice, Executor):
        scheduler: Scheduler = OnExecutor(choice)
    elif choice in ("cpu_parallel", "sequential"):
        scheduler = Sequential() if choice == "sequential" else Scheduler()
    elif isinstance(choice, str) and "://" in choice:
        from spillmr.engine.cluster import OnCluster

        scheduler = OnCluster(choice)
    else:
        raise UsageError(
            "--scheduler is cpu_parallel, sequential or a Dask address such as tcp://host:8786 "
            f"(from Python, also an Executor), not {choice!r}"
        )
    try:
        yield scheduler
    finally:
        scheduler.close()
