"""A line to a task in a process that is not ours: an executor's, or a Dask worker's.

Neither can interrupt a running task or say how it fares, so a thread beside the task does both,
through two small files in scratch: the task's status, and a request to stop.
"""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator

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


class Tether(msgspec.Struct, frozen=True):
    path: str

    def status(self) -> Status | None:
        """None unless the task is running, or was when its process died."""
        with contextlib.suppress(OSError, msgspec.DecodeError), open(self.path, "rb") as file:
            return msgspec.msgpack.decode(file.read(), type=Status)
        return None

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError), open(self.path + ".stop", "wb"):
            pass

    def _must_stop(self) -> bool:
        return os.path.exists(self.path + ".stop") or not os.path.isdir(os.path.dirname(self.path))

    def _tell(self, status: Status) -> None:
        with contextlib.suppress(OSError, UnicodeError):
            with open(self.path + ".new", "wb") as file:
                file.write(msgspec.msgpack.encode(status))
            os.rename(self.path + ".new", self.path)

    @contextlib.contextmanager
    def held(self, is_cancelled: Callable[[], bool]) -> Iterator[Status]:
        """The task's end of the line. It keeps the status's `fraction` up to date."""
        earlier, thread = self.status(), threading.get_ident()
        status = Status(earlier.attempt + 1 if earlier else 1)
        done, interrupting = threading.Event(), threading.Lock()

        def keep_in_touch() -> None:
            while not done.wait(BEAT_SECONDS):
                status.stack = stack_of(sys._current_frames().get(thread))
                self._tell(status)
                if self._must_stop() or is_cancelled():
                    with interrupting:
                        if not done.is_set():
                            _raise_in(thread, _Stopped)
                    # Again, should the job swallow it; but leave time for its clean-up.
                    done.wait(4 * BEAT_SECONDS)

        self._tell(status)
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
            fs.remove(self.path)


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    """Raise it when the thread next runs Python code. None withdraws one that is waiting."""
    pending = None if error is None else ctypes.py_object(error)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), pending)
