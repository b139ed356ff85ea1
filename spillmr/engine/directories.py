"""The directories of one run, and what is left of them when it ends."""

import contextlib
import os
import shlex
from itertools import filterfalse
from typing import TYPE_CHECKING, Self, TypeAlias

from spillmr.errors import UsageError
from spillmr.job.options import Options
from spillmr.job.policies import Store
from spillmr.results.publishing.destination import Destination
from spillmr.reuse import journal
from spillmr.shuffle.runs import Storage
from spillmr.system import fs, process
from spillmr.system.budget import Budget
from spillmr.system.objects.urls import is_url
from spillmr.system.units import format_size
from spillmr.system.workspace import ROOT_NAME, Workspace, local_root

if TYPE_CHECKING:
    from spillmr.system.remote_workspace import RemoteWorkspace

AnyWorkspace: TypeAlias = "Workspace | RemoteWorkspace"
_RUNS, _PARTS, _STAGED, _OWN = "runs", "parts", "staged", "own"
_GLIMPSES = "glimpses"


def _workspace_in(root: str, output: str | None, job: str) -> AnyWorkspace:
    if not is_url(root):
        return Workspace(root, output, job)
    from spillmr.system.remote_workspace import RemoteWorkspace

    return RemoteWorkspace(root, output, job)


class Directories:
    """`home` is on a disk. It holds what will be renamed into place, and a local output's lock, so
    it lies beside such an output. `scratch` holds the runs and the journal, and may be in an object
    store. Without `--scratch` they are one workspace.
    """

    def __init__(self, destination: Destination | None, options: Options, job: str) -> None:
        scratch_root = options.scratch
        output, is_remote = destination.path if destination else None, is_url(scratch_root or "")
        root = local_root(scratch_root)
        if destination and not is_url(destination.path):
            root = os.path.join(os.path.dirname(destination.path), ROOT_NAME)
        elsewhere = (
            scratch_root if scratch_root and is_remote else os.path.realpath(scratch_root or root)
        )
        if destination and fs.is_inside(elsewhere.rstrip("/"), destination.path):
            raise UsageError(f"--scratch cannot lie inside the output, {destination.name}")
        with contextlib.ExitStack() as stack:
            self.home = stack.enter_context(Workspace(root, output, job))
            self.scratch: AnyWorkspace = self.home
            if elsewhere != os.path.realpath(root):
                self.scratch = _workspace_in(elsewhere, output, job)
                stack.callback(self.scratch.close)
            self._stack = stack.pop_all()
        self._with_parts = self.scratch if is_remote and options.on_cluster else self.home
        self.runs = os.path.join(self.scratch.path, _RUNS)
        self.own = os.path.join(self.home.path, _OWN) if is_remote else self.runs
        """For files that only one process on this machine reads."""
        self.parts = os.path.join(self._with_parts.path, _PARTS)
        self.glimpses = os.path.join(self.home.path, _GLIMPSES)
        self.staged = os.path.join(self.home.path, _STAGED)

    @property
    def workspaces(self) -> set[AnyWorkspace]:
        return {self.home, self.scratch}

    def storage(self, store: Store, budget: Budget) -> Storage:
        prefix = self.runs if is_url(self.runs) else None
        return Storage(store, self.own, budget.run_block, True, prefix, budget.read_ahead)

    def prepare(self, keep: bool) -> None:
        """Clear what earlier runs left, or with `keep` only what no run can go on from."""
        for workspace in self.workspaces:
            workspace.keep(keep)
            workspace.clear(*((journal.FILE_NAME, _RUNS, _PARTS, _GLIMPSES) if keep else ()))
        self.scratch.directory(_RUNS)
        self._with_parts.directory(_PARTS)
        if self.own != self.runs:
            self.home.directory(_OWN)

    def keep_only(self, wanted: set[str]) -> None:
        """Remove every run and part but these, and anything that was staged."""
        names = set(map(os.path.basename, wanted))
        self.scratch.clear_in(_RUNS, names)
        for workspace in self.workspaces:
            workspace.clear(journal.FILE_NAME, _RUNS, _PARTS, _OWN, _GLIMPSES)
            workspace.clear_in(_PARTS, names)

    def describe_kept(self) -> str:
        kept = [workspace for workspace in self.workspaces if workspace.is_kept]
        if not kept:
            return ""
        try:
            size = f"{format_size(sum(workspace.size for workspace in kept))} of"
        except OSError:  # The store may be what failed.
            size = "The"
        paths = sorted(workspace.path for workspace in kept)
        freeing = [f"rm -r {shlex.join(filterfalse(is_url, paths))}"] * (
            not all(map(is_url, paths))
        )
        freeing += (f"spillmr scratch --clean {shlex.quote(url)}" for url in filter(is_url, paths))
        return (
            f"{size} finished work is kept, and the same command goes on from it. "
            f"To free that space instead: {'; '.join(freeing)}"
        )

    def keep_nothing(self) -> None:
        for workspace in self.workspaces:
            workspace.keep(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with process.signals_deferred():
            self._stack.close()
