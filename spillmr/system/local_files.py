"""The local form of the file system that `files` describes.

A snapshot holds one descriptor, of its folder, and opens each file relative to that for as long as
one read takes. So a swap cannot redirect it, and 10,000 parts need no more descriptors than one.
Its shared lock on that descriptor defers the removal: `--overwrite` *retires* a locked result to
`.spillmr/retired-INODE`, where the last reader, or else the next run to publish, removes it.
"""

import contextlib
import fcntl
import os
import re
import resource
import signal
import stat
import sys
import time
import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from spillmr.system import fs
from spillmr.system.workspace import ROOT_NAME

if TYPE_CHECKING:
    from spillmr.system.files import Change, Kind, Version

_KINDS: dict[int, "Kind"] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}
_FIELD_BITS = 64
_FIELD_MASK = (1 << _FIELD_BITS) - 1
_QUIET_SECONDS = 2.0
"""How long a writer may pause in the middle of a line."""
_RETIRED = re.compile(r"retired-[0-9]+")
_MOST_HELD = 256
_ATTEMPTS = 25
_held: set[int] = set()


class LocalStatus:
    """A version is the time of modification, size, inode and time of change, from high bits to low.

    One number takes less memory than four, and a run may list a million files.
    """

    __slots__ = ("_status", "size")

    def __init__(self, status: os.stat_result) -> None:
        self._status, self.size = status, status.st_size

    @property
    def kind(self) -> "Kind":
        return _KINDS.get(stat.S_IFMT(self._status.st_mode), "other")

    @property
    def identity(self) -> tuple[int, int]:
        return self._status.st_dev, self._status.st_ino

    @property
    def content_version(self) -> "Version":
        status = self._status
        return (status.st_mtime_ns << _FIELD_BITS | self.size) << _FIELD_BITS | status.st_ino

    @property
    def version(self) -> "Version":
        return self.content_version << _FIELD_BITS | self._status.st_ctime_ns & _FIELD_MASK

    def change_since(self, version: "Version") -> "Change | None":
        content_version = version >> _FIELD_BITS
        if content_version == self.content_version:
            return None if version == self.version else "relabelled"
        return "written" if content_version & _FIELD_MASK == self._status.st_ino else "replaced"


class _File:
    __slots__ = ("_descriptor", "local_path")

    def __init__(self, descriptor: int, local_path: str | None = None) -> None:
        self._descriptor, self.local_path = descriptor, local_path

    def read_at(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)

    def status(self) -> LocalStatus:
        return LocalStatus(os.fstat(self._descriptor))

    def will_read(self, ranges: object, room: int) -> None:
        """The kernel reads ahead by itself."""

    def is_being_written(self, version: "Version") -> bool:
        modified = (version >> 3 * _FIELD_BITS) / 1e9
        return abs(time.time() - modified) < _QUIET_SECONDS and self._may_have_a_writer()

    def _may_have_a_writer(self) -> bool:
        """Linux grants a file's owner a read lease only if nobody has it open for writing."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                # A writer that came in this instant would raise SIGIO, which kills; not so SIGURG.
                fcntl.fcntl(self._descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
                return False
        return True

    def close(self) -> None:
        os.close(self._descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


class _Pipe(_File):
    def read_at(self, offset: int, size: int) -> bytes:
        return os.read(self._descriptor, size)


class LocalFiles:
    def status(self, path: str) -> LocalStatus:
        return LocalStatus(os.stat(path))

    def entries(self, path: str) -> Iterator[tuple[str, "Kind"]]:
        return _entries(path)

    def open(self, path: str) -> _File:
        return _File(os.open(path, os.O_RDONLY), path)

    def open_pipe(self, path: str) -> _File:
        return _Pipe(os.dup(0) if path == "-" else os.open(path, os.O_RDONLY))

    def will_list(self, paths: object, is_deep: bool) -> None:
        pass

    def snapshot(self, path: str) -> "_Snapshot":
        return _Snapshot(path)

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def link_target(self, path: str) -> str | None:
        return os.readlink(path) if os.path.islink(path) else None


def _entries(folder: str | int) -> Iterator[tuple[str, "Kind"]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield entry.name, "link"
            elif entry.is_file():
                yield entry.name, "file"
            else:
                yield entry.name, "folder" if entry.is_dir() else "other"


class _Snapshot:
    """Where the folder cannot be held it is read by path, and checksums show a replacement."""

    def __init__(self, directory: str) -> None:
        self._path = os.path.realpath(directory)
        self._descriptor = self._hold(self._path)
        self._inode = None if self._descriptor is None else os.fstat(self._descriptor).st_ino

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_descriptor"}

    @cached_property
    def _descriptor(self) -> int | None:
        """A copy in another process finds the directory again, which the original keeps there."""
        root = _root_beside(self._path)
        for _ in range(_ATTEMPTS if self._inode and _can_hold_more() else 0):
            for path in (self._path, _retired_path(root, self._inode)):
                if (descriptor := self._hold(path, self._inode)) is not None:
                    return descriptor
            if not os.path.isdir(root):
                break
            time.sleep(0.02)  # It may be on its way from the one place to the other.
        return None

    def _hold(self, path: str, inode: int | None = None) -> int | None:
        while _can_hold_more():
            try:
                descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            except OSError:
                break
            with contextlib.suppress(OSError):  # Not every file system has locks.
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            is_wanted = inode in (None, os.fstat(descriptor).st_ino)
            # A swap between the open and the lock did not see the lock.
            if is_wanted and fs.is_at(descriptor, path):
                _held.add(descriptor)
                weakref.finalize(self, _release, descriptor, self._path)
                return descriptor
            os.close(descriptor)
            if not is_wanted:
                break
        return None

    def _located(self, path: str) -> str:
        return os.path.join(self._path, path) if self._descriptor is None else path

    def _open(self, path: str, flags: int) -> int:
        # The event that `os.open` raises lacks the directory, so a hook could not tell the file.
        sys.audit("open", os.path.join(self._path, path), None, flags)
        return os.open(self._located(path), flags, dir_fd=self._descriptor)

    def status(self, path: str) -> LocalStatus:
        return LocalStatus(os.stat(self._located(path), dir_fd=self._descriptor))

    def entries(self, path: str) -> Iterator[tuple[str, "Kind"]]:
        descriptor = self._open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield from _entries(descriptor)
        finally:
            os.close(descriptor)

    def open(self, path: str) -> _File:
        return _File(self._open(path, os.O_RDONLY))


def _can_hold_more() -> bool:
    """A program that opens thousands of results must be left descriptors for other uses."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return len(_held) < (min(limit // 4, _MOST_HELD) if limit > 0 else _MOST_HELD)


def _release(descriptor: int, path: str) -> None:
    _held.discard(descriptor)
    with contextlib.suppress(OSError):
        os.close(descriptor)
        if _remove_retired(root := _root_beside(path)):
            os.rmdir(root)


def _root_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), ROOT_NAME)


def _retired_path(root: str, inode: int | None) -> str:
    return os.path.join(root, f"retired-{inode}")


def _has_reader(directory: str) -> bool:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def retire(old: str, output: str) -> None:
    """If the result that `output` held has a reader, move it out of its doomed place at `old`."""
    root = _root_beside(output)
    with contextlib.suppress(OSError):
        if _has_reader(old):
            os.rename(old, _retired_path(root, os.stat(old).st_ino))
    _remove_retired(root)  # Afterwards, since its reader may have just left.


def _remove_retired(root: str) -> bool:
    """Remove those that nobody reads. True if there was any."""
    found = False
    with contextlib.suppress(OSError):
        for name in filter(_RETIRED.fullmatch, os.listdir(root)):
            with contextlib.suppress(OSError):
                if not _has_reader(path := os.path.join(root, name)):
                    fs.remove_tree(path)
                    found = True
    return found
