"""Starting many workers at once.

A fork takes milliseconds, and so would hold up the main process for a quarter of a second in each
phase of 64 workers. Instead it forks one *starter*, which forks a few more, and those a group of
workers each, side by side. As they exit, Linux gives the workers to the main process, which waits
for them and ends them like any of its own.
"""

import contextlib
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from spillmr.system.fs import libc

_PR_SET_CHILD_SUBREAPER = 36
_GROUP = 16
_MOMENT = 0.002

Serve = Callable[[Connection], None]


class Adopted:
    """What the pool needs of a `multiprocessing.Process`, for one that a starter forked."""

    def __init__(self, pid: int) -> None:
        self.pid, self._has_ended = pid, False
        self.exitcode: int | None = None

    def _reap(self, flags: int) -> None:
        try:
            if not self._has_ended and (ended := os.waitpid(self.pid, flags))[0]:
                self._has_ended, self.exitcode = True, os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:  # The job ignores SIGCHLD, or reaps children itself.
            self._has_ended = True

    def is_alive(self) -> bool:
        self._reap(os.WNOHANG)
        return not self._has_ended

    def join(self, timeout: float = math.inf) -> None:
        if timeout == math.inf:
            self._reap(0)
        deadline = time.monotonic() + timeout
        while self.is_alive() and time.monotonic() < deadline:
            time.sleep(_MOMENT)

    def kill(self) -> None:
        if self.is_alive():  # Once reaped, the id may be another process's.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def fork_many(count: int, serve: Serve) -> list[tuple[Adopted, Connection]]:
    """Processes that each call `serve` with their end of a pipe. Fewer, if the system refuses."""
    context = multiprocessing.get_context("fork")
    ours, theirs, started = [], [], []
    with _adopting() as can_adopt:
        with contextlib.suppress(OSError), contextlib.ExitStack() as closing:
            for _ in range(count * can_adopt):
                near, far = context.Pipe()
                ours.append(near)
                theirs.append(closing.enter_context(far))
            if theirs:
                starter = context.Process(target=_start, args=(theirs, serve))
                starter.start()
                starter.join()
        for connection in ours:
            try:
                started.append((Adopted(connection.recv()), connection))
            except (EOFError, OSError):
                connection.close()
    return started


@contextlib.contextmanager
def _adopting() -> Iterator[bool]:
    can_adopt = hasattr(libc, "prctl") and libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield can_adopt
    finally:
        if can_adopt:
            libc.prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _start(connections: list[Connection], serve: Serve) -> None:
    """A starter's life: it forks a worker for each connection, or a starter for each group."""
    context, starter = multiprocessing.get_context("fork"), os.getpid()
    size = _GROUP if len(connections) > _GROUP else 1

    def with_only(own: list[Connection]) -> None:
        for other in set(connections).difference(own):
            other.close()
        if size > 1:
            _start(own, serve)
        while os.getppid() == starter:
            time.sleep(_MOMENT)
        own[0].send(os.getpid())  # Only now may the main process stop adopting.
        serve(own[0])

    try:
        shares = (connections[at : at + size] for at in range(0, len(connections), size))
        children = [context.Process(target=with_only, args=(share,)) for share in shares]
        for child in children:
            child.start()
        for child in children if size > 1 else ():
            child.join()
    finally:
        os._exit(0)  # An orderly exit would wait for the workers.
