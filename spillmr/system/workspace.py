"""Scratch directories: private, locked by their run, and swept once that run is dead.

A root such as `.spillmr/` holds one workspace per output, named after a hash of the output's
path, so the workspace's lock is the output's lock. Nothing else in a root is ever touched.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple, Self

import xxhash

from spillmr.errors import OutputBusyError, OutputError
from spillmr.system import fs
from spillmr.system.objects.urls import is_url
from spillmr.system.units import format_duration

ROOT_NAME = ".spillmr"
NAME = re.compile(r"spillmr-[0-9a-f]{16}")
KEEP_SECONDS = 35 * 24 * 3600  # Longer than the gap between runs of a monthly job.
_LOCK_ATTEMPTS = 20
_LOCK, _HOLDER, _KEEP = "lock", "holder", "keep"
_OUTPUT, _PREVIOUS = "output", "previous"
"""During a swap in two steps: a link to the output, and the result that it held."""


def cache_root() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("spillmr")


def local_root(scratch: str | None) -> str:
    """For what must be on a disk, and has no output to lie beside."""
    return scratch if scratch and not is_url(scratch) else cache_root()


def name_for(output: str | None) -> str:
    if output:
        return f"spillmr-{xxhash.xxh3_64_hexdigest(os.fsencode(output))}"
    return fs.unique_name("spillmr")


class Workspace:
    """A locked directory under `root`, removed on exit unless `keep` was called."""

    def __init__(self, root: str, output: str | None = None, job: str = "") -> None:
        self.root = os.path.abspath(root)
        self.path = os.path.join(self.root, name_for(output))
        with fs.writing_in(self.root):
            self._lock = self._claim(output)
            try:
                self._sign(job, output or "")
                _restore_previous(self.path)
                self._sweep()
            except BaseException:
                self._lock.release()
                raise

    def _claim(self, output: str | None) -> fs.Lock:
        # Retried because another run may be sweeping this name, or removing the empty root.
        for _ in range(_LOCK_ATTEMPTS):
            with contextlib.suppress(FileNotFoundError):
                if lock := self._try_to_claim():
                    return lock
            time.sleep(0.01)
        if lock := self._try_to_claim():
            return lock
        raise OutputBusyError(f"another run is writing {output or self.path}{self._holder()}")

    def _sign(self, job: str, output: str) -> None:
        """Say who holds the lock. A full disk must not stop the run that may free it."""
        process = f"process {os.getpid()} on {os.uname().nodename}"
        with contextlib.suppress(OSError):
            Path(self.path, _HOLDER).write_bytes(os.fsencode("\0".join([process, job, output])))

    def _holder(self) -> str:
        process, _, _, began = _signature(self.path)
        age = max(round(time.time() - began), 0)
        return f": {process}, started {format_duration(age)} ago" if process else ""

    def _try_to_claim(self) -> fs.Lock | None:
        self._make_root()
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.path, 0o700)
        if not _is_ours(self.path):
            raise OutputError(f"{self.path} belongs to another user")
        return _try_to_lock(self.path)

    def _make_root(self) -> None:
        parent = os.path.dirname(self.root)
        os.makedirs(parent, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.root)
            if os.path.basename(self.root) == ROOT_NAME:
                # Whoever may write results here must be able to lock them too.
                with contextlib.suppress(PermissionError):
                    os.chmod(self.root, stat.S_IMODE(os.stat(parent).st_mode))

    def _sweep(self) -> None:
        for name in filter(NAME.fullmatch, os.listdir(self.root)):
            path = os.path.join(self.root, name)
            with contextlib.suppress(OSError):
                may_be_dead = path != self.path and _is_ours(path) and not _is_kept(path)
                if may_be_dead and (lock := _try_to_lock(path)):
                    _vacate(path, lock)

    def directory(self, name: str) -> str:
        path = os.path.join(self.path, name)
        with fs.writing_in(self.path):
            os.makedirs(path, exist_ok=True)
        return path

    def clear(self, *spared: str) -> None:
        """Remove what runs have put here, but for the names given."""
        _restore_previous(self.path)
        fs.clear(self.path, {_LOCK, _HOLDER, _KEEP, *spared})

    def confirm(self) -> None:
        """Nothing can take an `flock` from its holder."""

    def clear_in(self, directory: str, spared: Container[str]) -> None:
        fs.clear(os.path.join(self.path, directory), spared)

    @property
    def size(self) -> int:
        return _size_of(self.path)

    @property
    def is_kept(self) -> bool:
        return _is_kept(self.path)

    def keep(self, wanted: bool = True) -> None:
        """Whether this workspace outlives its run, for `--resume` or `--incremental`."""
        marker = os.path.join(self.path, _KEEP)
        with fs.writing_in(self.path):
            if wanted:
                os.close(os.open(marker, os.O_WRONLY | os.O_CREAT, 0o600))
                os.utime(marker)
            else:
                fs.remove(marker)

    def replace_in_two_steps(self, staged: str, output: str) -> str:
        """Swap without `fs.exchange`, and say where the old result is.

        Whoever next locks this workspace undoes a half swap.
        """
        os.symlink(output, os.path.join(self.path, _OUTPUT))
        fs.sync(self.path)
        os.rename(output, previous := os.path.join(self.path, _PREVIOUS))
        os.rename(staged, output)
        os.unlink(os.path.join(self.path, _OUTPUT))
        return previous

    def close(self) -> None:
        if not self._lock.held:
            return
        _vacate(self.path, self._lock)
        if os.path.basename(self.root) == ROOT_NAME:
            with contextlib.suppress(OSError):
                os.rmdir(self.root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class WorkspaceInfo(NamedTuple):
    path: str
    job: str
    """That of its last run. Empty if that run could not write it down."""
    output: str
    """Empty too if that run had none."""
    size: int
    used: float
    """When its last run began, as `time.time` tells it."""
    is_held: bool
    is_kept: bool
    """If it is neither held nor kept, its run is dead, and the next one here will sweep it."""


def workspaces_under(root: str) -> list[WorkspaceInfo]:
    """This user's, the most recently used first. Raises `OSError` if `root` cannot be listed."""
    found = []
    for name in filter(NAME.fullmatch, os.listdir(root)):
        path = os.path.join(root, name)
        with contextlib.suppress(FileNotFoundError):  # Its run has just ended.
            if _is_ours(path):
                _, job, output, began = _signature(path)
                used = began or os.stat(path).st_mtime
                if lock := _try_to_lock(path):
                    lock.release()  # A run that starts in this instant tries again.
                size = _size_of(path)
                found.append(WorkspaceInfo(path, job, output, size, used, not lock, _is_kept(path)))
    return sorted(found, key=lambda each: -each.used)


def remove_workspace(path: str) -> bool:
    """Remove one that `workspaces_under` listed, kept or not. False if a run holds it."""
    with contextlib.suppress(FileNotFoundError):
        if not (NAME.fullmatch(os.path.basename(path)) and _is_ours(path)):
            raise OutputError(f"{path} is not one of this user's scratch directories")
        if not (lock := _try_to_lock(path)):
            return False
        _vacate(path, lock, even_if_kept=True)
    return True


def _size_of(path: str) -> int:
    """The bytes under a workspace, whose run may be removing some."""
    size = 0
    for folder, _, names in os.walk(path):
        for name in names:
            with contextlib.suppress(OSError):
                size += os.lstat(os.path.join(folder, name)).st_size
    return size


def _signature(path: str) -> tuple[str, str, str, float]:
    """The process, job and output of a workspace's last run, and when it began."""
    holder = Path(path, _HOLDER)
    try:
        process, job, output = os.fsdecode(holder.read_bytes()).split("\0")
        return process, job, output, holder.stat().st_mtime
    except (OSError, ValueError):
        return "", "", "", 0.0


def _is_ours(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def _is_kept(path: str) -> bool:
    try:
        return time.time() - os.stat(os.path.join(path, _KEEP)).st_mtime < KEEP_SECONDS
    except FileNotFoundError:
        return False


def _try_to_lock(path: str) -> fs.Lock | None:
    return fs.Lock.try_to_take(os.path.join(path, _LOCK))


def _vacate(path: str, lock: fs.Lock, even_if_kept: bool = False) -> None:
    """Unlock a workspace, which is first removed unless it is kept."""
    try:
        _restore_previous(path)
        if even_if_kept or not _is_kept(path):
            _discard(path)
    finally:
        lock.release()


def _restore_previous(path: str) -> None:
    link, previous = os.path.join(path, _OUTPUT), os.path.join(path, _PREVIOUS)
    if os.path.islink(link):
        output = os.readlink(link)
        # A script may well have made an empty directory there before it started this run.
        vacant = not os.listdir(output) if os.path.isdir(output) else not os.path.lexists(output)
        if vacant and os.path.isdir(previous):
            os.rename(previous, output)
        os.unlink(link)


def _discard(path: str) -> None:
    """Rename first, so that the output's next run need not wait for a large removal."""
    doomed = os.path.join(os.path.dirname(path), fs.unique_name("spillmr"))
    with contextlib.suppress(OSError):
        os.rename(path, doomed)
        path = doomed
    fs.remove_tree(path)
