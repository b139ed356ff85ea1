"""The last runs of a result directory, those that published nothing included.

A manifest lists the runs before its own. A run that leaves the result as it is must not touch its
files, so it signs an extended attribute of the directory, and the next manifest takes that over.
In an object store it signs the state of the output's lock.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import msgspec

from spillmr.errors import DamagedError, SpillmrError
from spillmr.results.manifest import Count, Manifest, read_manifest
from spillmr.results.remote import Published
from spillmr.system.objects import urls

KEPT_RUNS = 30
_LATER_RUNS = "user.spillmr.runs"

Outcome = Literal["published", "unchanged", "failed", "unfinished"]


class Run(msgspec.Struct, omit_defaults=True):
    """Only one that published has the figures after `seconds`."""

    time: str
    """When it ended, in UTC; or when it began, if it is unfinished."""
    outcome: Outcome
    seconds: float | None = None
    bytes: Count = 0
    bytes_reused: Count = 0
    peak_memory: Count = 0
    skipped: Count = 0
    records: Count = 0

    @classmethod
    def now(cls, outcome: Outcome, seconds: float | None = None) -> "Run":
        return cls(time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime()), outcome, seconds)


def history_of(directory: str, later: list[Run] | None = None) -> list[Run]:
    """Oldest first."""
    manifest = read_manifest(directory)
    later = _later_runs(directory) if later is None else later
    try:
        earlier = msgspec.convert(manifest.statistics.get("history", []), list[Run])
        return [*earlier, _run_of(manifest), *later][-KEPT_RUNS:]
    except (msgspec.ValidationError, LookupError, TypeError) as error:
        raise DamagedError(f"the statistics in {directory} are damaged: {error!r}") from None


def _run_of(manifest: Manifest) -> Run:
    statistics, mapped = manifest.statistics, manifest.statistics["map"]
    figures = {name: statistics[name] for name in ("seconds", "peak_memory")}
    figures |= {name: mapped[name] for name in ("bytes", "bytes_reused")}
    figures |= {"skipped": mapped["keys_failed"], "records": statistics["result"]["records"]}
    return msgspec.convert({"time": manifest.created, "outcome": "published", **figures}, Run)


def _later_runs(directory: str) -> list[Run]:
    with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if urls.is_url(directory):
            return runs_in(Published.at(directory.rstrip("/")))
        if sys.platform == "linux":
            return msgspec.json.decode(os.getxattr(directory, _LATER_RUNS), type=list[Run])
    return []


def runs_in(state: Published) -> list[Run]:
    with contextlib.suppress(msgspec.ValidationError):
        return msgspec.convert(state.runs, list[Run])
    return []


def _note_later_runs(directory: str | None, runs: list[Run]) -> None:
    if directory and sys.platform == "linux":
        os.setxattr(directory, _LATER_RUNS, msgspec.json.encode(runs))


class Attempt:
    """A run that holds an output's lock, and means to replace the result there if there is one."""

    def __init__(
        self,
        directory: str | None,
        later: list[Run] | None = None,
        note: Callable[[list[Run]], None] | None = None,
    ) -> None:
        """If no attribute holds the runs since the result's, they are `later`, and go to `note`."""
        self._note = note or partial(_note_later_runs, directory)
        self.earlier: list[Run] = []
        self._directory, self._began = directory, time.perf_counter()
        if directory:
            self._later = (_later_runs(directory) if later is None else later)[1 - KEPT_RUNS :]
            with contextlib.suppress(SpillmrError):  # Checking the output will say what is wrong.
                self.earlier = history_of(directory, self._later)[1 - KEPT_RUNS :]

    @contextlib.contextmanager
    def recorded(self) -> Iterator[None]:
        """Until it ends the run is on record as unfinished, which is how a kill leaves it."""
        self._sign("unfinished", None)
        try:
            yield
        except BaseException:
            self.end("failed")
            raise

    def end(self, outcome: Outcome) -> None:
        if outcome != "published":
            self._sign(outcome, round(time.perf_counter() - self._began, 2))
        self._directory = None

    def _sign(self, outcome: Outcome, seconds: float | None) -> None:
        if self._directory and self.earlier:
            # Where the file system has no such attributes, only runs that publish are listed.
            with contextlib.suppress(OSError):
                self._note([*self._later, Run.now(outcome, seconds)])
