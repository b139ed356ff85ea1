"""What runs inside a Dask worker: the checks before a run, and its tasks."""

import asyncio
import contextlib
import os
import pickle
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import msgspec

from spillmr.errors import SpillmrError
from spillmr.reuse.code import LongLivedImports
from spillmr.schedulers.executor import run_packed
from spillmr.schedulers.late_imports import LateImports
from spillmr.schedulers.tether import Status, Tether
from spillmr.system.objects.urls import WEB, is_url, shown
from spillmr.tasks.task import Report, Task

TOPIC = "spillmr"
"""One for all runs, since the scheduler remembers a topic for ever."""
_OWN_CREDENTIALS = "a worker takes its credentials and endpoint from its own environment"
_SHARING = "at the same path and as the same user"


class Needs(NamedTuple):
    """What every worker must be able to reach."""

    scratch: list[str]
    """Directories, or else objects that the starting process wrote, to be read and copied."""
    inputs: list[str]

    def problem(self) -> str | None:
        for path in self.scratch:
            if is_url(path):
                if cause := _failure(_read_and_write, path):
                    return f"cannot use {os.path.dirname(path)} ({cause}); {_OWN_CREDENTIALS}"
            elif not os.access(path, os.W_OK):
                return (
                    f"cannot see {path}; pass --scratch s3://..., or put the scratch and the "
                    f"output on a directory that every worker shares, {_SHARING}"
                )
        for path in self.inputs:
            if is_url(path):
                if cause := _failure(_read, path):
                    advice = "" if path.startswith(WEB) else f"; {_OWN_CREDENTIALS}"
                    return f"cannot read the input {shown(path)} ({cause}){advice}"
            elif not os.access(path, os.R_OK):
                return (
                    f"cannot see the input {path}; copy it to an object store, pipe it in as -, "
                    f"or put it on a directory that every worker shares, {_SHARING}"
                )
        return None


def _read_and_write(url: str) -> None:
    from spillmr.system.objects import store

    store.put(f"{url}-{os.urandom(8).hex()}", store.read(url))


def _read(url: str) -> None:
    from spillmr.system.objects import store, web

    if url.startswith(WEB):
        web.facts_of(url)
    else:
        store.head(url)


def _failure(attempt: Callable[[str], object], url: str) -> str | None:
    try:
        attempt(url)
    except (OSError, SpillmrError) as error:
        return str(getattr(error, "strerror", None) or error)
    return None


async def problem_with(needs: Needs) -> str | None:
    """In a thread, so that a slow store does not silence the worker."""
    return await asyncio.to_thread(needs.problem) or _stale_import()


@cache
def _imports() -> LongLivedImports:
    import psutil

    return LongLivedImports(psutil.Process().create_time())


def _stale_import() -> str | None:
    """The worker may have imported the job's modules long ago."""
    stuck = _imports().refresh()
    return f"holds an older {stuck[0]} than the one on its disk; restart it" if stuck else None


def pickled_answer(function: Callable[[Any], Any], argument: Any) -> bytes:
    """Dask would send a named tuple as a plain one."""
    return pickle.dumps(function(argument))


class Event(msgspec.Struct, array_like=True):
    tether: str
    status: Status | None
    """None once the task has ended."""
    begins: bool = False


_running_here: set[str] = set()
"""The tethers of this worker's tasks."""


class DaskTether(Tether):
    """Statuses travel as the scheduler's events. To cancel the future is to ask it to stop."""

    def __init__(self, name: str, beat: float) -> None:
        self.name, self.beat = name, beat
        self.attempts = 0
        self._heard: Status | None = None

    def __reduce__(self) -> Any:
        return DaskTether, (self.name, self.beat)

    def hear(self, event: Event) -> None:
        self.attempts += event.begins
        self._heard = event.status and msgspec.structs.replace(event.status, attempt=self.attempts)

    def status(self) -> Status | None:
        return self._heard

    def ask_to_stop(self) -> None:
        pass

    def _begin(self) -> Status:
        from distributed import get_worker
        from distributed.utils import sync

        self._worker = worker = get_worker()
        self._state = worker.state.tasks[worker.get_current_task()]
        # Not in a batch, as the others are: the attempt counts even if it kills the worker at once.
        message = msgspec.msgpack.encode(Event(self.name, status := Status(1), begins=True))
        with contextlib.suppress(OSError):
            sync(worker.loop, worker.scheduler.log_event, topic=TOPIC, msg=message)
        _running_here.add(self.name)
        return status

    def _tell(self, status: Status | None) -> None:
        with contextlib.suppress(UnicodeError):
            self._worker.log_event(TOPIC, msgspec.msgpack.encode(Event(self.name, status)))

    def _must_stop(self) -> bool:
        """Dask marks the task so when its client has gone too, as after a SIGKILL."""
        return bool(self._state.state == "cancelled")

    def _end(self) -> None:
        _running_here.discard(self.name)
        self._tell(None)


def run_on_worker(packed: bytes | str, late: LateImports, task: Task, tether: Tether) -> Report:
    """What is large is not sent with each task: `packed` is then its name at the scheduler."""
    from distributed import get_worker

    with late.importable():
        packed = _from_the_scheduler(packed) if isinstance(packed, str) else packed
        return run_packed(packed, task, tether, get_worker().local_directory)


@lru_cache(maxsize=1)
def _from_the_scheduler(name: str) -> bytes:
    from distributed import get_worker
    from distributed.utils import sync

    worker = get_worker()
    return bytes(sync(worker.loop, worker.scheduler.get_metadata, keys=[TOPIC, name]))


def held_by_a_nannys_worker(names: set[str], dask_worker: Any) -> set[str]:
    return names & _running_here if dask_worker.nanny else set()
