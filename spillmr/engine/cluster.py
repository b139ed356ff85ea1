"""The same tasks on Dask distributed, with input, scratch and output on a shared directory."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import spillmr
from spillmr.engine import shipping
from spillmr.engine.budget import FORKED_WORKER, Budget
from spillmr.engine.schedulers import OnExecutor, run_packed
from spillmr.engine.tasks import Report, Task, Work
from spillmr.errors import UsageError, WorkerError
from spillmr.job import Job, parameters

_CONNECT_SECONDS = 10
_SECONDS_WITHOUT_WORKERS = 60
_DASK_WORKER = 64 << 20


class OnCluster(OnExecutor):
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError(
                "a Dask address needs the `cluster` extra: dask[distributed]"
            ) from None
        # Dask logs tracebacks for failures that reach us as exceptions anyway.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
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
        super().__init__(self._client.get_executor(pure=False))

    def workers(self, asked: int | None) -> int:
        return asked or sum(self._threads)

    def budget(self, memory: int, workers: int, files: int, held: int) -> Budget:
        """`--memory` is for each Dask worker, whose threads divide it."""
        one = Budget.divide(memory, 1, FORKED_WORKER, 0, 0)
        per_task = max(one.usable - _DASK_WORKER, 0) // max(self._threads)
        return replace(one, usable=per_task * workers, workers=workers, can_pool=False)

    def check_sees(self, scratch: list[str], inputs: list[str]) -> None:
        version = spillmr.__version__

        # Nested, so that it is sent whole to a worker that may not have spillmr.
        def problem() -> str | None:
            import importlib.util
            import os

            if importlib.util.find_spec("spillmr") is None:
                return "does not have spillmr installed"
            if (theirs := importlib.import_module("spillmr").__version__) != version:
                return f"has spillmr {theirs}, not {version}"
            unseen = [path for path in scratch if not os.access(path, os.W_OK)]
            unseen += [path for path in inputs if not os.access(path, os.R_OK)]
            if unseen:
                return (
                    f"cannot see {unseen[0]}; input, scratch and output must be on a directory "
                    "that every worker shares, at the same path and as the same user"
                )
            return None

        answers: dict[str, Any] = self._client.run(problem, on_error="ignore")
        for address, answer in answers.items():
            if answer:
                raise WorkerError(f"the Dask worker at {address} {answer}")

    def _runner(self, work: Work) -> Callable[[Task], Report]:
        _make_paths_absolute(work.job)
        return partial(run_packed, shipping.pack(work, shipping.local_modules()))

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

    def close(self) -> None:
        self._client.close()


def _make_paths_absolute(job: Job) -> None:
    """Workers have their own current directories."""
    for field in parameters(job):
        if field.type is Path and (value := getattr(job, field.name)):
            paths = [Path(each).absolute() for each in (value if field.is_list else [value])]
            vars(job)[field.name] = paths if field.is_list else paths[0]
