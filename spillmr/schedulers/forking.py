"""Starting many workers at once.

A fork takes milliseconds, and so would hold up the main process for a quarter of a second in each
phase of 64 workers. Instead a few *starters* fork a group each, side by side, and exit. Linux then
gives their children to the main process, which waits for them and ends them like any of its own.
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
        self.pid = pid
        self.exitcode: int | None = None

    def _reap(self, flags: int) -> None:
        if self.exitcode is None:
            pid, status = os.waitpid(self.pid, flags)
            self.exitcode = os.waitstatus_to_exitcode(status) if pid else None

    def is_alive(self) -> bool:
        self._reap(os.WNOHANG)
        return self.exitcode is None

    def join(self, timeout: float = math.inf) -> None:
        if timeout == math.inf:
            self._reap(0)
        deadline = time.monotonic() + timeout
        while self.is_alive() and time.monotonic() < deadline:
            time.sleep(_MOMENT)

    def kill(self) -> None:
        if self.exitcode is None:  # Once reaped, the id may be another process's.
            os.kill(self.pid, signal.SIGKILL)


def fork_many(count: int, serve: Serve) -> list[tuple[Adopted, Connection]]:
    """Processes that each call `serve` with their end of a pipe. Fewer, if the system refuses."""
    context = multiprocessing.get_context("fork")
    starters, ours = [], []
    with _adopting() as can_adopt:
        with contextlib.suppress(OSError):
            for first in range(0, count if can_adopt else 0, _GROUP):
                with contextlib.ExitStack() as closing:
                    theirs = []
                    for _ in range(min(_GROUP, count - first)):
                        near, far = context.Pipe()
                        ours.append(near)
                        theirs.append(closing.enter_context(far))
                    starter = context.Process(target=_start_group, args=(theirs, serve))
                    starter.start()
                    starters.append(starter)
        for starter in starters:
            starter.join()
            starter.close()
    started = []
    for connection in ours:
        with contextlib.suppress(EOFError, OSError):
            started.append((Adopted(connection.recv()), connection))
            continue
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


def _start_group(connections: list[Connection], serve: Serve) -> None:
    context, starter = multiprocessing.get_context("fork"), os.getpid()

    def once_adopted(own: Connection) -> None:
        for other in connections:
            if other is not own:
                other.close()
        own.send(os.getpid())
        while os.getppid() == starter:
            time.sleep(_MOMENT)
        serve(own)

    try:
        for connection in connections:
            context.Process(target=once_adopted, args=(connection,)).start()
    finally:
        os._exit(0)  # An orderly exit would wait for the children.
