"""A result directory as it was when a reader opened it, whatever is published there later.

A reader holds one descriptor, of the directory, and opens each file relative to that for as long
as one read takes. So a swap cannot redirect it, and 10,000 parts need no more descriptors than one.
Its shared lock on that descriptor defers the removal: `--overwrite` *retires* a locked result to
`.spillmr/retired-INODE`, where the last reader, or else the next run to publish, removes it.
"""

import contextlib
import fcntl
import io
import os
import re
import resource
import sys
import time
import weakref
from functools import cached_property
from typing import Any

from spillmr.errors import DamagedError
from spillmr.system import fs
from spillmr.system.workspace import ROOT_NAME

_RETIRED = re.compile(r"retired-[0-9]+")
_MOST_HELD = 256
_ATTEMPTS = 25
_held: set[int] = set()


class Generation:
    """Where the directory cannot be held it is read by path, and checksums show a replacement."""

    def __init__(self, directory: str) -> None:
        self.name = directory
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
            if is_wanted and _is_at(descriptor, path):
                _held.add(descriptor)
                weakref.finalize(self, _release, descriptor, self._path)
                return descriptor
            os.close(descriptor)
            if not is_wanted:
                break
        return None

    def path_of(self, name: str) -> str:
        """For messages."""
        return os.path.join(self.name, name)

    def _located(self, name: str) -> str:
        return os.path.join(self._path, name) if self._descriptor is None else name

    def open(self, name: str, flags: int = 0) -> int:
        # The event that `os.open` raises lacks the directory, so a hook could not tell the file.
        sys.audit("open", os.path.join(self._path, name), None, os.O_RDONLY | flags)
        return os.open(self._located(name), os.O_RDONLY | flags, dir_fd=self._descriptor)

    def status(self, name: str) -> os.stat_result:
        return os.stat(self._located(name), dir_fd=self._descriptor)

    def size_of(self, name: str) -> int:
        try:
            return self.status(name).st_size
        except OSError as error:
            raise DamagedError(f"cannot read {self.path_of(name)}: {error.strerror}") from None

    def read(self, name: str, offset: int, size: int) -> bytes:
        return fs.read_range(self.path_of(name), offset, size, lambda: self.open(name))

    def entries(self, folder: str = os.curdir) -> dict[str, bool]:
        """The names in a folder, and whether each is a regular file."""
        descriptor = self.open(folder, os.O_DIRECTORY)
        try:
            with os.scandir(descriptor) as found:
                return {entry.name: entry.is_file(follow_symlinks=False) for entry in found}
        finally:
            os.close(descriptor)


class MemberFile(io.RawIOBase):
    """One of a generation's files, for a library that wants a file. It holds no descriptor."""

    def __init__(self, directory: Generation, name: str, size: int) -> None:
        self._directory, self._name, self._size = directory, name, size
        self._position = 0

    def __str__(self) -> str:
        return self._directory.path_of(self._name)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        data = self._directory.read(
            self._name, self._position, left if size < 0 else min(size, left)
        )
        self._position += len(data)
        return data


def _can_hold_more() -> bool:
    """A program that opens thousands of results must be left descriptors for other uses."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return len(_held) < (min(limit // 4, _MOST_HELD) if limit > 0 else _MOST_HELD)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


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
