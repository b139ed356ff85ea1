"""The `cpu_parallel` scheduler: worker processes that may die without taking the job along.

Each phase has fresh workers, which inherit its work by forking and return their memory by exiting.
"""

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import re
import selectors
import signal
import sys
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import msgspec

from spillmr.errors import SpillmrError, WorkerError, describe_exit
from spillmr.schedulers import shipping
from spillmr.schedulers.events import Listener
from spillmr.schedulers.forking import fork_many
from spillmr.schedulers.watchdog import Stack, Watchdog
from spillmr.system import fs, orphans, process
from spillmr.system.machine import heap_memory, spare_descriptors
from spillmr.system.units import clamp
from spillmr.tasks.task import Task, Work

ATTEMPTS = 3
TICK_SECONDS = 0.1
TEARDOWN = "teardown()"
_GRACE_SECONDS = 2.0
_SHOW_STACK = signal.SIGURG
"""Ignored by a worker that is not yet ready for it, and of no use to a job."""
_DESCRIPTORS_PER_WORKER = 3
_DESCRIPTORS_FOR_A_TASK = 24
"""A forked worker inherits those of the workers before it, and must still open files."""
_FEW_WORKERS = 4
"""So many are started one by one, and each may tell of its progress at every tick."""


def start_method() -> str:
    """Forking after system frameworks have loaded is unsafe on macOS."""
    return os.environ.get("SPILLMR_START_METHOD") or (
        "fork" if sys.platform == "linux" else "spawn"
    )


class _Worker(msgspec.Struct, eq=False):
    process: Any
    connection: Connection
    task: Task | None = None

    def receive(self, is_ready: bool) -> tuple[str, Any]:
        with contextlib.suppress(EOFError, OSError):
            if is_ready or self.connection.poll():
                return self.connection.recv()
        return "died", None

    def cause_of_death(self) -> str:
        self.process.join(1)
        return describe_exit(self.process.exitcode)


class ProcessPool:
    def __init__(
        self, work: Work, tasks: Iterator[Task], listener: Listener, watchdog: Watchdog
    ) -> None:
        self._work, self._tasks, self._listener, self._watchdog = work, tasks, listener, watchdog
        self._context: Any = multiprocessing.get_context(start_method())
        self._stacks, self._their_stacks = self._context.Pipe(duplex=False)
        self._workers: list[_Worker] = []
        self._selector = selectors.PollSelector()
        self._next_tick = self._next_look = 0.0
        self._tick = max(TICK_SECONDS, _patience(work) / _FEW_WORKERS)
        self._ready: deque[Task] = deque()
        self._exhausted = False
        self._deaths: Counter[int] = Counter()
        room = (spare_descriptors() - _DESCRIPTORS_FOR_A_TASK) // _DESCRIPTORS_PER_WORKER
        self._most_workers = clamp(room, 1, work.budget.workers)

    def run(self) -> None:
        try:
            while self._dispatch():
                if failure := self._listen(0 if self._can_prepare() else self._tick):
                    raise self._earliest(*failure)
            self._retire()
        finally:
            with process.signals_deferred():
                for worker in list(self._workers):
                    self._end(worker)
                orphans.end_those_of_workers()
                self._stacks.close()
                self._their_stacks.close()

    def _can_prepare(self) -> bool:
        return not self._exhausted and len(self._ready) < 2

    def _dispatch(self) -> bool:
        """Give out tasks, and say whether any remain. A stream's next chunk is read ahead here."""
        if self._can_prepare():
            task = next(self._tasks, None)
            self._exhausted = task is None
            self._ready.extend([task] if task else [])
        while self._ready:
            worker = next((worker for worker in self._workers if worker.task is None), None)
            if worker:
                self._assign(worker, self._ready.popleft())
            elif len(self._workers) < self._most_workers:
                self._start_some()
            else:
                break
        return not self._exhausted or any(worker.task for worker in self._workers)

    def _assign(self, worker: _Worker, task: Task | None) -> None:
        """None asks it to tear down and exit."""
        worker.task = task
        stack = partial(self._stack_of, worker.process.pid)
        self._watchdog.watch(worker, task.name if task else TEARDOWN, stack)
        with contextlib.suppress(OSError):  # If it has died, listening finds out.
            worker.connection.send(task)

    def _stack_of(self, pid: int) -> Stack:
        """`faulthandler` answers even from inside a call that holds the interpreter's lock."""
        dump = b""
        with contextlib.suppress(OSError):
            os.kill(pid, _SHOW_STACK)
            while self._stacks.poll(TICK_SECONDS if dump else _GRACE_SECONDS):
                dump += os.read(self._stacks.fileno(), 1 << 16)
        calls = re.findall(r'File "(.*)", line (\d+) in (.*)', dump.decode("unicode_escape"))
        return [(file, int(line), function) for file, line, function in reversed(calls)]

    def _check_times(self) -> None:
        self._watchdog.check()
        for worker in self._workers:
            # Its report may be waiting, if this process was held up by a slow pipe.
            watch = self._watchdog.watches.get(worker)
            if watch and watch.due <= time.monotonic() and not worker.connection.poll():
                watch.check()

    def _start_some(self) -> None:
        """One for each task. If nobody knows how many will come, more and more at a time."""
        have, tasks = len(self._workers), self._listener.tasks_left
        wanted = (4 * have if have >= _FEW_WORKERS else 0) if tasks is None else tasks
        count = min(wanted, self._most_workers) - have
        forks = self._context.get_start_method() == "fork"
        work = self._work if forks else shipping.pack(self._work, shipping.local_modules())
        serve = partial(_serve, work, self._their_stacks, os.getpid())
        gc.freeze()  # Collecting would touch, and so copy, every object that a child inherits.
        with process.signals_deferred():
            many = fork_many(count, serve) if forks and count > _FEW_WORKERS else []
            for child, connection in many or [self._start_one(serve)]:
                self._workers.append(worker := _Worker(child, connection))
                self._selector.register(connection, selectors.EVENT_READ, worker)
        self._next_tick = 0.0

    def _start_one(self, serve: Callable[[Connection], None]) -> tuple[Any, Connection]:
        try:
            ours, theirs = self._context.Pipe()
            with theirs:
                child = self._context.Process(target=serve, args=(theirs,))
                child.start()
        except OSError as error:
            raise WorkerError(f"cannot start a worker: {error}; try fewer --workers") from None
        return child, ours

    def _receive(self, timeout: float) -> Iterator[tuple[_Worker, str, Any]]:
        """What concerns every worker is done once a tick, and not for each message."""
        process.check_for_stop()
        if (now := time.monotonic()) >= self._next_tick:
            self._next_tick = now + self._tick
            self._listener.tick({worker.process.pid: worker.task for worker in self._workers})
            self._check_times()
        if looks := now >= self._next_look:
            self._next_look = now + _patience(self._work)
        ready = {key.data for key, _ in self._selector.select(timeout)}
        for worker in list(self._workers):
            # A process that the job started may keep a dead worker's pipe open.
            if worker in ready or (looks and not worker.process.is_alive()):
                yield worker, *worker.receive(worker in ready)

    def _listen(self, timeout: float) -> tuple[Task, SpillmrError] | None:
        """Returns a task that has failed, with its error."""
        for worker, kind, payload in self._receive(timeout):
            task = worker.task
            if kind == "died":
                cause = worker.cause_of_death()
                self._end(worker)
                if task and (error := self._try_again(task, cause)):
                    return task, error
            elif task and kind == "progress":
                self._watchdog.watches[worker].progressed()
                self._listener.progressed(task, payload)
            elif task:
                worker.task = None
                self._watchdog.unwatch(worker)
                if kind == "failed":
                    return task, payload
                self._listener.finished(task, payload)
        return None

    def _try_again(self, task: Task, cause: str) -> WorkerError | None:
        self._deaths[task.number] += 1
        if self._deaths[task.number] >= ATTEMPTS:
            return WorkerError(f"{task.name} was tried {ATTEMPTS} times; its worker {cause}")
        self._listener.retried(task, cause)
        self._ready.appendleft(task)
        return None

    def _earliest(self, task: Task, error: SpillmrError) -> SpillmrError:
        """Let earlier tasks run a moment longer: the first fault in the input is the one to fix."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline and any(
            worker.task and worker.task.number < task.number for worker in self._workers
        ):
            failure = self._listen(TICK_SECONDS)
            if failure and failure[0].number < task.number:
                task, error = failure
        return error

    def _retire(self) -> None:
        for worker in self._workers:
            self._assign(worker, None)
        while self._workers:
            for worker, kind, payload in self._receive(TICK_SECONDS):
                if kind == "failed":
                    raise payload
                if kind == "died" and self._work.stage.teardown:
                    cause = worker.cause_of_death()
                    raise WorkerError(f"teardown() did not finish: its worker {cause}")
                if kind == "retired":
                    self._listener.counted(payload)
                worker.process.join(_GRACE_SECONDS)
                self._end(worker)

    def _end(self, worker: _Worker) -> None:
        self._watchdog.unwatch(worker)
        worker.process.kill()
        worker.process.join()
        self._selector.unregister(worker.connection)
        worker.connection.close()
        self._workers.remove(worker)


def _serve(given: Work | bytes, stacks: Connection, parent: int, connection: Connection) -> None:
    process.become_worker(parent)
    faulthandler.register(_SHOW_STACK, stacks.fileno(), all_threads=False)
    # A process that the job forks must not hide this one's death in the middle of a message.
    os.register_at_fork(after_in_child=connection.close)
    reported = tidied = time.monotonic()

    def progress(fraction: float) -> None:
        nonlocal reported, tidied
        if (now := time.monotonic()) - reported > patience:
            reported = now
            connection.send(("progress", fraction))
        if now - tidied > TICK_SECONDS:
            tidied = now
            gc.collect(1)  # The collector counts objects, but one cycle may hold a whole batch.
            if heap_memory() > crowded:  # Freed holes in the heap stay resident until then.
                process.release_freed_memory()

    try:
        work = given
        if isinstance(work, bytes):
            process.before_imports()
            work = shipping.unpack_in_worker(work)
            process.after_imports()
        patience = _patience(work)
        process.reuse_freed_memory(work.budget.share)
        if is_needed := (task := connection.recv()) is not None:
            work.start()
        crowded = heap_memory() + work.budget.share * 3 // 4
        gc.freeze()  # So that collecting never walks what setup() loaded.
        while task is not None:
            report = work.attempt(task, progress)
            _flush_prints()
            connection.send(("finished", report))
            if not report.too_large:
                _remove_chunks(task)
            del task, report  # They may hold spills, which an idle worker must not keep.
            gc.collect()
            task = connection.recv()
        connection.send(("retired", work.finish() if is_needed else {}))
    except BaseException as error:
        _flush_prints()
        with contextlib.suppress(OSError):
            connection.send(("failed", as_reported(error)))
    connection.close()  # The job's threads may delay the exit while a task is being sent to us.


def _remove_chunks(task: Task) -> None:
    """Once it has reported, and so will not run again. Freeing their pages takes a while."""
    with contextlib.suppress(OSError, SpillmrError):  # They would go with the scratch.
        fs.remove_all(split.chunk.path for split in task.splits if split.chunk)


def _patience(work: Work) -> float:
    """How often each worker is heard from or looked at, so that many cost no more than a few."""
    return min(TICK_SECONDS * max(work.budget.workers / _FEW_WORKERS, 1), _GRACE_SECONDS)


def as_reported(error: BaseException) -> SpillmrError:
    """For the main process to raise."""
    if isinstance(error, SpillmrError):
        return error
    trace = "".join(traceback.format_exception(error)).rstrip()
    return WorkerError(f"a worker failed unexpectedly\n{trace}")


def _flush_prints() -> None:
    """A worker may be killed at any moment after it reports."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
