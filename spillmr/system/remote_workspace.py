"""Scratch in an object store: as a `Workspace`, but a prefix, whose lock expires with its run.

A bucket has no private folders, so only objects with the names that spillmr makes are deleted.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable, Container, Iterable
from typing import Self

from spillmr.errors import OutputBusyError, SpillmrError, UsageError
from spillmr.system import fs, tuning
from spillmr.system.objects import store
from spillmr.system.objects.lock import Lock, holder_of
from spillmr.system.objects.store import ObjectInfo
from spillmr.system.objects.urls import shown
from spillmr.system.workspace import KEEP_SECONDS, NAME, WorkspaceInfo, name_for

_LOCK, _HOLDER, _KEEP = "lock", "holder", "keep"
_OURS = re.compile(r"(holder|keep|[a-z0-9-]+/[a-z_]+-[0-9a-f]{16}([./-].*)?)", re.DOTALL)


class RemoteWorkspace:
    """A locked prefix under `root`, emptied on exit unless `keep` was called."""

    def __init__(self, root: str, output: str | None = None, job: str = "") -> None:
        self.root = _checked(root)
        self.path = f"{self.root}/{name_for(output)}"
        self._process = os.getpid()
        with fs.writing_in(self.root):
            self._lock = self._claim(output or self.path)
            try:
                store.put(f"{self.path}/{_HOLDER}", os.fsencode(f"{job}\0{output or ''}"))
                self.is_kept = self._sweep()
            except BaseException:
                self._lock.__exit__()
                raise

    def _claim(self, name: str) -> Lock:
        """Only a run has a `holder`. Whoever else has the lock is sweeping, and soon done."""
        deadline = time.monotonic() + tuning.LOCK_EXPIRY_SECONDS
        while True:
            try:
                return Lock(f"{self.path}/{_LOCK}", name)
            except OutputBusyError:
                if fs.checksum(f"{self.path}/{_HOLDER}") or time.monotonic() > deadline:
                    raise
            time.sleep(0.5)

    def _sweep(self) -> bool:
        """Remove dead runs' workspaces, and tell whether this one was kept."""
        paths = _paths_under(self.root)
        listed = store.each(store.children, ((path,) for path in paths))
        kept = {path for path, (own, _) in zip(paths, listed, strict=True) if _is_kept(path, own)}
        for path in set(paths) - kept - {self.path}:
            with contextlib.suppress(OSError, SpillmrError):
                _remove_if_free(path, even_if_kept=False)
        return self.path in kept

    def directory(self, name: str) -> str:
        return f"{self.path}/{name}"

    def clear(self, *spared: str) -> None:
        """Remove what runs have put here, but for the names given."""
        spared = *spared, _HOLDER, *[_KEEP] * self.is_kept
        self._delete(self.path, lambda name: name.split("/")[0] not in spared)

    def confirm(self) -> None:
        """Raise if another run has taken over, and so may be using what is kept here."""
        with fs.writing_in(self.path):
            self._lock.confirm()

    def clear_in(self, directory: str, spared: Container[str]) -> None:
        self._delete(self.directory(directory), lambda name: name.split("/")[1] not in spared)

    def _delete(self, prefix: str, is_unwanted: Callable[[str], bool]) -> None:
        with fs.writing_in(self.path):
            _delete(self.path, prefix, self._lock, is_unwanted)

    def keep(self, wanted: bool = True) -> None:
        """Whether this workspace outlives its run. `clear` and `close` remove the marker."""
        if wanted:
            with fs.writing_in(self.path):
                store.put(f"{self.path}/{_KEEP}", b"")
        self.is_kept = wanted

    @property
    def size(self) -> int:
        return _size_of(self.path)

    def close(self) -> None:
        """What a failing store does not let go is swept by a later run."""
        if os.getpid() == self._process and self._lock.is_held:
            with contextlib.suppress(OSError, SpillmrError), self._lock:
                if not self.is_kept:
                    _empty(self.path, self._lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def workspaces_under(root: str) -> list[WorkspaceInfo]:
    """The most recently used first."""
    found = []
    for path in _paths_under(_checked(root)):
        own, folders = store.children(path)
        signed = {each.url: each.modified for each in own}.get(holder := f"{path}/{_HOLDER}")
        job = output = ""
        with contextlib.suppress(FileNotFoundError):  # Its run has just ended.
            job, _, output = os.fsdecode(store.read(holder) if signed else b"").partition("\0")
        is_held = f"{path}/{_LOCK}" in folders and holder_of(f"{path}/{_LOCK}") is not None
        used, is_kept = signed or time.time(), _is_kept(path, own)
        if (size := _size_of(path)) or signed or is_held:
            found.append(WorkspaceInfo(path, job, output, size, used, is_held, is_kept))
    return sorted(found, key=lambda each: -each.used)


def remove_workspace(path: str) -> bool:
    """Remove one that `workspaces_under` listed, kept or not. False if a run holds it."""
    return _remove_if_free(path, even_if_kept=True)


def _remove_if_free(path: str, even_if_kept: bool) -> bool:
    try:
        with Lock(f"{path}/{_LOCK}", path) as lock:
            # A whole run may have come and gone since the caller looked.
            if even_if_kept or not _is_kept(path, store.children(path)[0]):
                _empty(path, lock)
    except OutputBusyError:
        return False
    return True


def _checked(root: str) -> str:
    """A listing must give back the very names that were written."""
    bucket, *folders = root.partition("://")[2].removesuffix("/").split("/")
    if not bucket or "@" in bucket or {"", ".", ".."}.intersection(folders):
        raise UsageError(
            f"scratch is a bucket and a plain prefix, as s3://bucket/tmp; not {shown(root)}"
        )
    return root.removesuffix("/")


def _paths_under(root: str) -> list[str]:
    """The root may be one workspace itself."""
    paths = [root] if NAME.fullmatch(os.path.basename(root)) else store.children(root)[1]
    return [path for path in paths if NAME.fullmatch(os.path.basename(path))]


def _is_kept(path: str, own: Iterable[ObjectInfo]) -> bool:
    """Over so many days, it does not matter whose clock it is."""
    marker = f"{path}/{_KEEP}"
    return any(each.url == marker and time.time() - each.modified < KEEP_SECONDS for each in own)


def _is_ours(name: str) -> bool:
    return bool(_OURS.fullmatch(name)) and not name.startswith(f"{_LOCK}/")


def _size_of(path: str) -> int:
    return sum(each.size for each in store.listing(path) if _is_ours(each.url[len(path) + 1 :]))


def _delete(path: str, prefix: str, lock: Lock, is_unwanted: Callable[[str], bool]) -> None:
    """Listed before the lock is confirmed, so none of them can be a later holder's."""
    names = (each.url[len(path) + 1 :] for each in store.listing(prefix))
    if doomed := sorted(filter(is_unwanted, filter(_is_ours, names)), key=lambda name: "/" in name):
        lock.confirm()
        store.delete(f"{path}/{name}" for name in doomed)


def _empty(path: str, lock: Lock) -> None:
    _delete(path, path, lock, lambda name: True)
    lock.release(erase=True)
