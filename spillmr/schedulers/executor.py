"""Tasks on a `concurrent.futures.Executor`."""

import concurrent.futures
import contextlib
import copy
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from spillmr.errors import SpillmrError, WorkerError
from spillmr.schedulers import shipping
from spillmr.schedulers.carried import Receiver
from spillmr.schedulers.events import Listener
from spillmr.schedulers.local import A, Scheduler, T
from spillmr.schedulers.pool import TICK_SECONDS
from spillmr.schedulers.tether import BEAT_SECONDS, FileTether, Status, Tether
from spillmr.schedulers.watchdog import Watchdog
from spillmr.shuffle.runs import Storage
from spillmr.system import process, tuning
from spillmr.system.budget import Budget
from spillmr.system.machine import usable_cores
from spillmr.tasks.task import Report, Task, Work

Runner = Callable[[Task, Tether], Report]

_SECONDS_TO_STOP = 3.0


@dataclass
class Submitted:
    task: Task
    tether: Tether
    status: Status | None = None
    """None until the task is seen to have left the executor's queue."""


class OnExecutor(Scheduler):
    def __init__(self, executor: Executor, watchdog: Watchdog) -> None:
        super().__init__(watchdog)
        self._executor = executor

    def workers(self, asked: int | None) -> int:
        return asked or getattr(self._executor, "_max_workers", None) or usable_cores()

    def budget(self, memory: int, workers: int, files: int, held: int) -> Budget:
        return Budget.divide(memory, workers, tuning.FORKED_WORKER, files, 0)

    def everywhere(self, function: Callable[[A], T], argument: A) -> list[T]:
        name = "the check of kept work"
        return [self._result_of(self._submit(name, function, argument), name)]

    def _runner(self, work: Work) -> Runner:
        return _Portable(work)

    def _tether(self, work: Work) -> Tether:
        return FileTether(work.storage.scratch)

    def _completed(self, report: Report, tether: Tether) -> None:
        """Add what the task itself could not know."""

    def _idle(self) -> None:
        """Called while waiting."""

    def _submit(self, name: str, function: Callable[..., T], *arguments: Any) -> Future[T]:
        try:
            return self._executor.submit(function, *arguments)
        except Exception as error:
            raise WorkerError(f"the scheduler refused {name}: {error}") from None

    def _run(self, work: Work, tasks: Iterator[Task], listener: Listener) -> None:
        runner, looked = self._runner(work), time.monotonic()
        running: dict[Future[Report], Submitted] = {}
        try:
            while True:
                for task in islice(tasks, work.budget.workers - len(running)):
                    tether = self._tether(work)
                    running[self._submit(task.name, runner, task, tether)] = Submitted(task, tether)
                if not running:
                    return
                done, _ = concurrent.futures.wait(running, TICK_SECONDS, FIRST_COMPLETED)
                for future in sorted(done, key=lambda each: running[each].task.number):
                    self._collect(future, running.pop(future), listener)
                if time.monotonic() - looked >= BEAT_SECONDS:
                    looked = time.monotonic()
                    for each in running.values():
                        self._look_at(each, listener)
                listener.tick({})
                self._watchdog.check()
                self._idle()
        except BaseException:
            with process.signals_deferred():
                self._stop(running)
            raise

    def _collect(self, future: Future[Report], submitted: Submitted, listener: Listener) -> None:
        self._watchdog.unwatch(submitted.tether)
        report = self._result_of(future, submitted.task.name)
        self._completed(report, submitted.tether)
        for _ in range(report.retries):
            listener.retried(submitted.task, "died")
        listener.finished(submitted.task, report)

    def _look_at(self, submitted: Submitted, listener: Listener) -> None:
        task, tether, before = submitted.task, submitted.tether, submitted.status
        if (now := tether.status()) is None:
            return
        submitted.status = now
        if before is None or before.attempt != now.attempt:
            self._watchdog.watch(tether, task.name, lambda: (tether.status() or now).stack)
        elif now.fraction != before.fraction:
            self._watchdog.watches[tether].progressed()
            listener.progressed(task, now.fraction)
        self._watchdog.watches[tether].check()

    def _stop(self, running: dict[Future[Report], Submitted]) -> None:
        """End the tasks, which write in scratch, before that goes."""
        started = [future for future in running if not future.cancel()]
        left = list(running.values())
        for each in left:
            each.tether.ask_to_stop()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        concurrent.futures.wait(started, _SECONDS_TO_STOP)
        # Dask lets a future be cancelled while its task goes on.
        while left := [each for each in left if each.tether.status()]:
            if time.monotonic() >= deadline:
                self._give_up_on(left)
                return
            time.sleep(0.02)

    def _give_up_on(self, stuck: list[Submitted]) -> None:
        for each in stuck:
            self._watchdog.reporter.warn(
                f"{each.task.name} is inside a call that cannot be interrupted; "
                "it will end when that returns"
            )

    def _result_of(self, future: Future[T], name: str) -> T:
        try:
            return future.result()
        except SpillmrError as error:
            raise type(error)(*error.args) from None
        except concurrent.futures.CancelledError:
            raise WorkerError(f"{name} was cancelled; has the scheduler stopped?") from None
        except Exception as error:
            raise WorkerError(f"the scheduler could not run {name}: {error!r}") from None


class _Portable:
    """Runs a phase's tasks, and is packed only if the executor sends it to another process.

    Unpickling a class in the process that it came from would rewrite the caller's methods.
    """

    def __init__(self, work: Work) -> None:
        self._work = _copy_of(work)  # `source` goes on using the original meanwhile.

    def __call__(self, task: Task, tether: Tether) -> Report:
        return _run_on_copy(self._work, task, tether, None)

    @cached_property
    def _packed(self) -> bytes:
        stage = self._work.stage
        return shipping.pack(self._work, shipping.modules_defining([stage.job, stage.partitioning]))

    def __reduce__(self) -> Any:
        return partial, (run_packed, self._packed)


def _copy_of(work: Work) -> Work:
    with shipping.sending():
        return copy.deepcopy(work, {id(work.storage): work.storage})


_unpacking = threading.Lock()
_unpacked: dict[bytes, tuple[Work, Receiver]] = {}


def run_packed(packed: bytes, task: Task, tether: Tether, disk: str | None = None) -> Report:
    """Unpack once for a phase: doing it again would rewrite classes under other threads' tasks."""
    with _unpacking:
        if packed not in _unpacked:
            _unpacked.clear()
            receiver = Receiver(disk)
            _unpacked[packed] = shipping.unpack_in_worker(packed, receiver.path_of), receiver
        work, receiver = _unpacked[packed]  # Its files must outlast the task.
    return _run_on_copy(work, task, tether, disk)


def _run_on_copy(shared: Work, task: Task, tether: Tether, disk: str | None) -> Report:
    """An executor has no notion of a worker's life, so each task has its own setup and teardown."""
    with tether.held() as status, _with_local_scratch(_copy_of(shared), disk) as work:
        work.start()
        report = work.attempt(task, partial(setattr, status, "fraction"))
        for name, n in work.finish().items():
            report.counters[name] = report.counters.get(name, 0) + n
    report.peak_memory = 0  # The process is the executor's, and so is its memory.
    report.retries = status.attempt - 1
    return report


@contextlib.contextmanager
def _with_local_scratch(work: Work, disk: str | None) -> Iterator[Work]:
    """If the run shares only an object store, its own directory is on another machine."""
    if not (disk and work.storage.prefix):
        yield work
        return
    if work.observer:
        work.observer.ignore(disk)
    with tempfile.TemporaryDirectory(
        prefix="spillmr-", dir=disk, ignore_cleanup_errors=True
    ) as own:
        for name, storage in list(vars(work).items()):
            if isinstance(storage, Storage):
                setattr(work, name, replace(storage, scratch=own))
        yield work
