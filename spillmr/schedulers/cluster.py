"""The same tasks on Dask distributed, whose workers share a directory or an object store."""

import contextlib
import logging
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import Any
from weakref import WeakValueDictionary

import msgspec

import spillmr
from spillmr.errors import UsageError, WorkerError
from spillmr.schedulers import carried, dask_worker, shipping
from spillmr.schedulers.dask_worker import DaskTether
from spillmr.schedulers.executor import OnExecutor, Runner, Submitted
from spillmr.schedulers.late_imports import LateImports
from spillmr.schedulers.local import A, T
from spillmr.schedulers.tether import BEAT_SECONDS, Tether
from spillmr.schedulers.watchdog import Watchdog
from spillmr.system import fs, tuning
from spillmr.system.budget import Budget
from spillmr.system.objects.urls import is_url
from spillmr.system.units import KIB
from spillmr.tasks.task import Report, Work

_CONNECT_SECONDS = 10
_SECONDS_WITHOUT_WORKERS = 60
_STATUSES_A_SECOND = 400
"""From all the tasks together, since each passes through the scheduler."""
_URLS_CHECKED = 8
_SENT_WITH_EACH_TASK = 256 * KIB


class OnCluster(OnExecutor):
    _deposit: str | None = None
    """The name under which the scheduler holds this phase's work, if that is large."""

    def __init__(self, address: str, watchdog: Watchdog) -> None:
        try:
            from distributed import Client
            from distributed.versions import VersionMismatchWarning
        except ImportError:
            raise UsageError(
                "a Dask address needs the `cluster` extra: dask[distributed]"
            ) from None
        # Dask logs tracebacks for failures that reach us as exceptions anyway.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        warnings.simplefilter("ignore", VersionMismatchWarning)  # `check_sees` says it briefly.
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise WorkerError(f"cannot reach the Dask scheduler at {address}: {error}") from None
        try:
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            self.close()
            raise WorkerError(f"the Dask scheduler at {address} has no workers") from None
        self._threads: list[int] = list(self._client.nthreads().values())
        self._checked = self._last_saw_workers = time.monotonic()
        self._tethers: WeakValueDictionary[str, DaskTether] = WeakValueDictionary()
        self._sender = carried.Sender(
            lambda paths: set().union(*self.everywhere(carried.unreadable, paths))
        )
        self._client.subscribe_topic(dask_worker.TOPIC, self._hear)
        super().__init__(self._client.get_executor(pure=False), watchdog)

    def workers(self, asked: int | None) -> int:
        return asked or sum(self._threads)

    def budget(self, memory: int, workers: int, files: int, held: int) -> Budget:
        """`--memory` is for each Dask worker, whose threads divide it."""
        one = Budget.divide(memory, 1, tuning.FORKED_WORKER, 0, 0)
        per_task = max(one.usable - tuning.DASK_WORKER, 0) // max(self._threads)
        return replace(one, usable=per_task * workers, workers=workers, can_pool=False)

    def _check_pythons(self) -> None:
        """First, and without sending a function: another version's bytecode can crash a worker."""
        ours = "{}.{}".format(*sys.version_info)
        # `eval` travels by name, and its argument as text.
        asked = "'{}.{}'.format(*__import__('sys').version_info)"
        for address, theirs in self._client.run(eval, asked, on_error="ignore").items():
            if theirs != ours:
                raise WorkerError(
                    f"the Dask worker at {address} runs Python {theirs}, not {ours}; "
                    "a job's code can be sent only between the same versions"
                )

    def check_sees(self, scratch: list[str], inputs: list[str]) -> None:
        self._check_pythons()
        version = spillmr.__version__

        # Nested, so that it is sent whole to a worker that may not have spillmr.
        def wrong_version() -> str | None:
            import importlib.util

            if importlib.util.find_spec("spillmr") is None:
                return "does not have spillmr installed"
            theirs = importlib.import_module("spillmr").__version__
            return None if theirs == version else f"has spillmr {theirs}, not {version}"

        self._check(wrong_version)
        with _probed(scratch) as probes:
            self._check(dask_worker.problem_with, dask_worker.Needs(probes, _a_few_urls(inputs)))

    def _check(self, problem: Callable[..., Any], *arguments: Any) -> None:
        for address, answer in self._client.run(problem, *arguments, on_error="ignore").items():
            if answer:
                raise WorkerError(f"the Dask worker at {address} {answer}")

    def everywhere(self, function: Callable[[A], T], argument: A) -> list[T]:
        answers = self._client.run(dask_worker.pickled_answer, function, argument)
        return list(map(pickle.loads, answers.values()))

    def _runner(self, work: Work) -> Runner:
        named, prefix = carried.make_paths_absolute(work.job), work.storage.prefix
        parcels = self._sender.parcels(named, prefix) if prefix else {}
        late = LateImports()
        packed = shipping.pack(work, shipping.local_modules(), late.follow, parcels)
        self._shipped = late.uses() if work.observer else {}
        self._withdraw()
        if len(packed) > _SENT_WITH_EACH_TASK:
            # Not through scratch, since it may hold the environment, or a signed URL.
            self._deposit = fs.unique_name("work")
            self._client.set_metadata([dask_worker.TOPIC, self._deposit], packed)
        return partial(dask_worker.run_on_worker, self._deposit or packed, late)

    def _withdraw(self) -> None:
        if name := self._deposit:
            self._deposit = None
            self._client.set_metadata([dask_worker.TOPIC, name], None)

    def _tether(self, work: Work) -> Tether:
        beat = max(BEAT_SECONDS, work.budget.workers / _STATUSES_A_SECOND)
        tether = DaskTether(fs.unique_name("task"), beat)
        self._tethers[tether.name] = tether
        return tether

    def _hear(self, logged: tuple[float, bytes]) -> None:
        """In the client's thread. Other runs' tasks are heard too."""
        with contextlib.suppress(msgspec.DecodeError, TypeError):
            event = msgspec.msgpack.decode(logged[1], type=dask_worker.Event)
            if tether := self._tethers.get(event.tether):
                tether.hear(event)

    def _completed(self, report: Report, tether: Tether) -> None:
        assert isinstance(tether, DaskTether)
        report.retries = max(tether.attempts - 1, 0)
        report.uses = report.uses | self._shipped

    def _idle(self) -> None:
        """Dask would wait for ever for a worker to come back."""
        now = time.monotonic()
        if now - self._checked < 2:
            return
        self._checked = now
        try:
            if self._client.nthreads():
                self._last_saw_workers = now
        except Exception as error:
            raise WorkerError(f"lost the Dask scheduler: {error}") from None
        if now - self._last_saw_workers > _SECONDS_WITHOUT_WORKERS:
            raise WorkerError("the Dask cluster has no workers left")

    def _result_of(self, future: Future[T], name: str) -> T:
        from distributed import KilledWorker

        if not future.cancelled() and isinstance(killed := future.exception(), KilledWorker):
            tries = killed.allowed_failures + 1
            raise WorkerError(f"{name} was tried {tries} times; its Dask worker died each time")
        return super()._result_of(future, name)

    def _give_up_on(self, stuck: list[Submitted]) -> None:
        """Only ending its process ends a blocked thread. A nanny then starts another worker."""
        names = {each.tether.name: each for each in stuck if isinstance(each.tether, DaskTether)}
        with contextlib.suppress(Exception):  # The run has failed already, for a better reason.
            holding = self._client.run(
                dask_worker.held_by_a_nannys_worker, set(names), on_error="ignore"
            )
            if addresses := [address for address, held in holding.items() if held]:
                self._client.restart_workers(addresses, timeout=_SECONDS_WITHOUT_WORKERS)
                stuck = [names[name] for name in set(names).difference(*holding.values())]
        super()._give_up_on(stuck)

    def close(self) -> None:
        with contextlib.suppress(Exception):  # The scheduler may be what failed.
            self._withdraw()
        self._client.close()


@contextlib.contextmanager
def _probed(places: list[str]) -> Iterator[list[str]]:
    """With an object in place of each prefix: a worker may have another store of the same name."""
    prefixes = list(filter(is_url, places))
    probe = fs.unique_name("probe")
    try:
        for prefix in prefixes:
            fs.write_file(f"{prefix}/{probe}/{probe}", [])
        yield [f"{place}/{probe}/{probe}" if is_url(place) else place for place in places]
    finally:
        for prefix in prefixes:
            fs.clear(f"{prefix}/{probe}", ())


def _a_few_urls(paths: list[str]) -> list[str]:
    """And all the local paths. Each URL is a request from every worker; so one for a bucket."""
    by_bucket = {tuple(path.split("/")[:3]): path for path in filter(is_url, paths)}
    return [*filterfalse(is_url, paths), *list(by_bucket.values())[:_URLS_CHECKED]]
