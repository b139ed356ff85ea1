"""A sampling profiler for `--profile`. Tracing every call would swamp a short mapper."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

from spillmr.job.base import Job
from spillmr.reuse.code import is_local_file

ENGINE = "engine: "
_INTERVAL = 0.002


@contextlib.contextmanager
def profiling(seconds: dict[str, float]) -> Iterator[None]:
    """Add CPU time to the innermost function of the user's that was running, else to the engine."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Only the main thread gets signals.
        return
    last = time.process_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        name, now = _blame(frame), time.process_time()
        seconds[name] = seconds.get(name, 0.0) + now - last
        last = now

    before = signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, _INTERVAL, _INTERVAL)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def _blame(frame: FrameType | None) -> str:
    while frame is not None:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if module.startswith("spillmr.") and not module.startswith("spillmr.codec"):
            return ENGINE + module.removeprefix("spillmr.")
        local = is_local_file(code.co_filename) and not module.startswith("namedtuple_")
        # A job may also be installed in a package.
        if local or isinstance(frame.f_locals.get("self"), Job):
            place = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
            return f"{code.co_qualname} ({place})"
        frame = frame.f_back
    return ENGINE + "other"
