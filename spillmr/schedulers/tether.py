"""A line to a task in a process that is not ours: an executor's, or a Dask worker's.

Neither can interrupt a running task or say how it fares, so a thread beside the task does both.
"""

import contextlib
import ctypes
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import count

import msgspec

from spillmr.errors import WorkerError
from spillmr.schedulers.watchdog import Stack, stack_of
from spillmr.system import fs

BEAT_SECONDS = 0.25


class Status(msgspec.Struct):
    attempt: int
    fraction: float = 0.0
    stack: Stack = []


class _Stopped(KeyboardInterrupt):
    pass


class Tether(ABC):
    """The main process has one end, and the task has the other, maybe as a copy."""

    beat = BEAT_SECONDS
    """Between two statuses."""

    @abstractmethod
    def status(self) -> Status | None:
        """None unless the task is running, or was when its process died."""

    @abstractmethod
    def ask_to_stop(self) -> None: ...

    @abstractmethod
    def _begin(self) -> Status: ...

    @abstractmethod
    def _tell(self, status: Status) -> None: ...

    @abstractmethod
    def _must_stop(self) -> bool: ...

    @abstractmethod
    def _end(self) -> None: ...

    @contextlib.contextmanager
    def held(self) -> Iterator[Status]:
        """The task's end of the line. It keeps the status's `fraction` up to date."""
        status, thread = self._begin(), threading.get_ident()
        done, interrupting = threading.Event(), threading.Lock()

        def keep_in_touch() -> None:
            for beats in count(1):
                if done.wait(BEAT_SECONDS):
                    return
                if beats % round(self.beat / BEAT_SECONDS) == 0:
                    status.stack = stack_of(sys._current_frames().get(thread))
                    self._tell(status)
                if self._must_stop():
                    with interrupting:
                        if not done.is_set():
                            _raise_in(thread, _Stopped)
                    # Again, should the job swallow it; but leave time for its clean-up.
                    done.wait(4 * BEAT_SECONDS)

        companion = threading.Thread(target=keep_in_touch, daemon=True)
        try:
            try:
                companion.start()
                yield status
            finally:
                with interrupting:
                    done.set()
                    _raise_in(thread, None)
        except _Stopped:
            # Dask would take any KeyboardInterrupt for a request to shut its worker down.
            raise WorkerError("the task was stopped, because its run had ended") from None
        finally:
            done.set()
            companion.join()
            self._end()


class FileTether(Tether):
    """Two small files in scratch: the task's status, and a request to stop."""

    def __init__(self, directory: str) -> None:
        self._path = os.path.join(directory, fs.unique_name("task"))

    def status(self) -> Status | None:
        with contextlib.suppress(OSError, msgspec.DecodeError), open(self._path, "rb") as file:
            return msgspec.msgpack.decode(file.read(), type=Status)
        return None

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError), open(self._path + ".stop", "wb"):
            pass

    def _begin(self) -> Status:
        earlier = self.status()
        self._tell(status := Status(earlier.attempt + 1 if earlier else 1))
        return status

    def _tell(self, status: Status) -> None:
        with contextlib.suppress(OSError, UnicodeError):
            with open(self._path + ".new", "wb") as file:
                file.write(msgspec.msgpack.encode(status))
            os.rename(self._path + ".new", self._path)

    def _must_stop(self) -> bool:
        is_gone = not os.path.isdir(os.path.dirname(self._path))
        return is_gone or os.path.exists(self._path + ".stop")

    def _end(self) -> None:
        fs.remove(self._path)


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    """Raise it when the thread next runs Python code. None withdraws one that is waiting."""
    pending = None if error is None else ctypes.py_object(error)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), pending)
