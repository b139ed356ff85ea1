"""Settings for processes that are spillmr's own. A program that calls `run` is never touched."""

import atexit
import contextlib
import ctypes
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import NoReturn

from spillmr.errors import Interrupted
from spillmr.system import objects, orphans, tuning, unneeded
from spillmr.system.fs import libc
from spillmr.system.units import MIB

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DEFERRED = (*STOP_SIGNALS, signal.SIGALRM)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_PR_SET_PDEATHSIG = 1

BEGAN = time.time_ns()
"""Before any of the job's modules was imported, in a process of our own."""

_FOR_LIBRARIES = {
    "OPENBLAS_NUM_THREADS": "1",
    "NUMPY_MADVISE_HUGEPAGE": "0",  # Huge pages would round memory up.
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # Its Parquet code ignores `set_memory_pool`.
    "TOKIO_WORKER_THREADS": "2",  # obstore's, which would be one for each core in every worker.
}

_ours: set[str] = set()
_received: list[int] = []


def before_imports() -> None:
    """Hold the libraries to one thread and one allocator. Call before numpy is imported."""
    _ours.update(_FOR_LIBRARIES.keys() - os.environ.keys())
    os.environ.update({name: _FOR_LIBRARIES[name] for name in _ours})
    # More than a batch's objects, so that collecting never walks a batch for nothing.
    gc.set_threshold(tuning.ALLOCATIONS_BETWEEN_COLLECTIONS)


@contextlib.contextmanager
def importing_the_engine() -> Iterator[None]:
    """What the imports make lives to the end, so it need be neither collected nor freed."""
    atexit.register(_tidy_only_the_job)
    gc.disable()
    try:
        with unneeded.no_arrow_docstrings():
            yield
    finally:
        gc.freeze()
        gc.enable()


def _tidy_only_the_job() -> None:
    """Python ends by clearing each module that is still alive, which flushes a job's open files.

    So keep them all alive, since the collector would pass over what is frozen; and hide the
    engine's and Python's own, which take 20 ms to clear, and which closing a file may need.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(sys.modules.values())))
    hidden = (sys.stdlib_module_names - {"sys", "builtins"}) | {"spillmr", "numpy", "pyarrow"}
    for name in [name for name in sys.modules if name.partition(".")[0] in hidden]:
        del sys.modules[name]


def users_environment() -> dict[str, str]:
    """As this process was given it, for the user's commands."""
    return {name: value for name, value in os.environ.items() if name not in _ours}


def after_imports() -> None:
    """Call once the job is loaded, before any worker starts."""
    import numpy
    import pyarrow

    pyarrow.set_memory_pool(pyarrow.system_memory_pool())
    pyarrow.enable_signal_handlers(False)
    # On first use Arrow imports `numpy.ma` and looks for pandas, which every worker would repeat.
    with unneeded.no_pandas():
        pyarrow.array([0]).to_numpy()
        pyarrow.array(numpy.zeros(1))


def reuse_freed_memory(share: int) -> None:
    """Fresh pages cost a fault each, so let malloc keep some that were freed."""
    if hasattr(libc, "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, min(share // 6, 32 * MIB))
        # Room for a spilled table. With a third, sorting 1 GB in 512M took twice the faults.
        libc.mallopt(_M_TRIM_THRESHOLD, min(share // 2, 512 * MIB))
        libc.mallopt(_M_ARENA_MAX, 1)  # Or each thread that makes requests would keep as much.


def release_freed_memory() -> None:
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)


def die_with(parent: int) -> None:
    """End this process when its parent ends, however that happens."""
    if sys.platform == "linux":
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def become_main() -> None:
    """Call before the job is loaded."""
    before_imports()
    objects.forking_process = os.getpid()
    _stop_on_signals()
    orphans.mark_this_process()


def _stop_on_signals() -> None:
    """Raise `Interrupted` on the first stop signal. Later ones must not cut the clean-up short."""

    def stop(number: int, _: FrameType | None) -> None:
        if _received:
            return
        _received.append(number)
        raise Interrupted(number)

    for number in STOP_SIGNALS:
        under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not under_nohup:
            signal.signal(number, stop)
    # If our parent ignored this one, so would we, and could not learn how a worker ended.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def check_for_stop() -> None:
    """Raise `Interrupted` again, in case a finalizer or the job's bare `except` swallowed it."""
    if _received:
        raise Interrupted(_received[0])


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _DEFERRED)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def become_worker(parent: int) -> None:
    die_with(parent)
    orphans.mark_as_worker()
    # Ctrl-C reaches the whole process group, but stopping workers is the main process's job.
    signal.signal(signal.SIGINT, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _DEFERRED)


def exit_now(code: int) -> NoReturn:
    """Skip the interpreter's tidying up, which is a tenth of a small job's time."""
    sys.stdout.flush()
    sys.stderr.flush()
    orphans.end_all()
    os._exit(code)
