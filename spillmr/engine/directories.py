"""The directories of one run, and what is left of them when it ends."""

import contextlib
import os
import shlex
from typing import Self

from spillmr.errors import UsageError
from spillmr.results.publishing.destination import Destination
from spillmr.reuse import journal
from spillmr.system import fs, process
from spillmr.system.units import format_size
from spillmr.system.workspace import ROOT_NAME, Workspace, cache_root, size_of

_RUNS, _PARTS, _STAGED = "runs", "parts", "staged"


class Directories:
    """`home` holds the output's lock and what will be renamed into place, so it lies beside the
    output. `scratch` holds the runs and the journal. Without `--scratch` they are one workspace.
    """

    def __init__(self, destination: Destination | None, scratch_root: str | None, job: str) -> None:
        with contextlib.ExitStack() as stack:
            if destination is None:
                self.home = stack.enter_context(Workspace(scratch_root or cache_root(), job=job))
                self.scratch = self.home
            else:
                beside = os.path.join(os.path.dirname(destination.path), ROOT_NAME)
                elsewhere = os.path.realpath(scratch_root or beside)
                if fs.is_inside(elsewhere, destination.path):
                    raise UsageError(f"--scratch cannot lie inside the output, {destination.name}")
                self.home = stack.enter_context(Workspace(beside, destination.path, job))
                self.scratch = self.home
                if elsewhere != os.path.realpath(beside):
                    self.scratch = stack.enter_context(Workspace(elsewhere, destination.path, job))
            self._stack = stack.pop_all()
        self.runs = os.path.join(self.scratch.path, _RUNS)
        self.parts = os.path.join(self.home.path, _PARTS)
        self.staged = os.path.join(self.home.path, _STAGED)

    @property
    def workspaces(self) -> set[Workspace]:
        return {self.home, self.scratch}

    def prepare(self, keep: bool) -> None:
        """Clear what earlier runs left, or with `keep` only what no run can go on from."""
        for workspace in self.workspaces:
            workspace.keep(keep)
            workspace.clear(*((journal.FILE_NAME, _RUNS, _PARTS) if keep else ()))
        self.scratch.directory(_RUNS)
        self.home.directory(_PARTS)

    def keep_only(self, wanted: set[str]) -> None:
        """Remove every run and part but these, and anything that was staged."""
        for workspace in self.workspaces:
            workspace.clear(journal.FILE_NAME, _RUNS, _PARTS)
        names = set(map(os.path.basename, wanted))
        fs.clear(self.runs, names)
        fs.clear(self.parts, names)

    def describe_kept(self) -> str:
        kept = sorted(workspace.path for workspace in self.workspaces if workspace.is_kept)
        if not kept:
            return ""
        size = sum(map(size_of, kept))
        return (
            f"{format_size(size)} of finished work is kept, and the same command goes on from it. "
            f"To free that space instead: rm -r {shlex.join(kept)}"
        )

    def keep_nothing(self) -> None:
        for workspace in self.workspaces:
            workspace.keep(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with process.signals_deferred():
            self._stack.close()
