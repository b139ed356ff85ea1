"""spillmr's own files: durable writes, atomic swaps and locks.

What writes, reads or removes a whole file also takes a URL; the cloud code is imported only then.
"""

import contextlib
import ctypes
import errno
import fcntl
import io
import os
import re
import shutil
import sys
from collections.abc import Container, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

import xxhash

from spillmr.errors import DamagedError, OutputError, UsageError
from spillmr.system import tuning
from spillmr.system.objects.urls import is_url, shown
from spillmr.system.units import MIB

if TYPE_CHECKING:
    from spillmr.system.objects.store import Upload

libc = ctypes.CDLL(None, use_errno=True)

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SYNC_FILE_RANGE_WRITE = 2
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # Linux's flag; macOS's RENAME_SWAP has the same value.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:_-]+:/")  # One slash is all that pathlib leaves.


def refuse_url(path: str, advice: str) -> None:
    """To the system, `s3://bucket` is a folder inside one named `s3:`."""
    if _URL.match(path):
        raise UsageError(f"{shown(path)} is a URL that spillmr cannot use here; {advice}")


def unique_name(prefix: str) -> str:
    """A name that no other attempt at the same task will use."""
    return f"{prefix}-{os.urandom(8).hex()}"


@contextlib.contextmanager
def writing_in(directory: str) -> Iterator[None]:
    """Report a failure to write as an `OutputError` that names the directory."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror or str(error)
        if error.errno in _OUT_OF_SPACE:
            raise OutputError(
                f"the disk is full under {directory} ({cause}); "
                "free some space, or choose another place with --scratch or -o"
            ) from None
        raise OutputError(f"cannot write in {directory}: {cause}") from None


@contextlib.contextmanager
def reading(url: str) -> Iterator[None]:
    """A store that does not answer has damaged nothing, so what is kept there stays."""
    try:
        yield
    except OSError as error:
        kind = DamagedError if isinstance(error, FileNotFoundError) else OutputError
        raise kind(f"cannot read {url}: {error.strerror or error}") from None


def write_all(descriptor: int, data: Any) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


class NewFile:
    """A file being written. If `durable`, it is on the disk once closed.

    An object appears only when it is closed without a failure, and carries the `note`.
    With `at`, the local file exists and is written from that offset, beside other writers.
    """

    def __init__(
        self, path: str, durable: bool = False, note: str = "", at: int | None = None
    ) -> None:
        self.size = at or 0
        self._directory = os.path.dirname(path)
        self._durable = durable
        self._flushed = self.size
        self._held = bytearray()
        self._upload: Upload | None = None
        if is_url(path):
            from spillmr.system.objects import store

            self._upload = store.Upload(path, note)
            return
        with writing_in(self._directory):
            flags = os.O_WRONLY | (os.O_CREAT | os.O_EXCL if at is None else 0)
            self._descriptor = os.open(path, flags, 0o666)
            if at:
                os.lseek(self._descriptor, at, os.SEEK_SET)

    def write(self, data: Any) -> None:
        self.size += len(data)
        if self._upload:
            with writing_in(self._directory):
                self._upload.write(data)
            return
        if len(self._held) + len(data) < tuning.GATHERED_WRITES:
            self._held += memoryview(data)
            return
        with writing_in(self._directory):
            write_all(self._descriptor, self._held)
            write_all(self._descriptor, data)
        self._held = bytearray()
        if self._durable and self.size - self._flushed >= tuning.WRITE_BACK_BYTES:
            self._start_write_back()

    def _start_write_back(self) -> None:
        """Let the disk work while we compute, so that little is left for fsync."""
        if sys.platform == "linux":
            span = ctypes.c_int64(self._flushed), ctypes.c_int64(self.size - self._flushed)
            libc.sync_file_range(self._descriptor, *span, _SYNC_FILE_RANGE_WRITE)
            # A large result would push the runs, and everyone else's files, out of the page cache.
            if (done := self._flushed - tuning.CACHED_WRITTEN_BYTES) > 0:
                os.posix_fadvise(self._descriptor, 0, done, os.POSIX_FADV_DONTNEED)
        self._flushed = self.size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with writing_in(self._directory):
            if self._upload:
                self._upload.__exit__(failure)
                return
            try:
                if failure is None:
                    write_all(self._descriptor, self._held)
                    if self._durable:
                        os.fsync(self._descriptor)
            finally:
                os.close(self._descriptor)


def write_file(path: str, chunks: Iterable[Any], durable: bool = False) -> None:
    with NewFile(path, durable) as file:
        for chunk in chunks:
            file.write(chunk)


def read_range(path: str, offset: int, size: int) -> bytes:
    """Bytes of a file that spillmr wrote. No descriptor stays open, so fan-in needs none."""
    if is_url(path):
        from spillmr.system.objects import store

        with reading(path):
            if min(offset, size) >= 0 and len(data := store.read(path, offset, size)) == size:
                return data
        raise DamagedError(f"{path} is truncated")
    try:
        with open(path, "rb", buffering=0) as file:
            inside = offset >= 0 and 0 <= size <= os.fstat(file.fileno()).st_size - offset
            if inside and len(data := os.pread(file.fileno(), size, offset)) == size:
                return data
    except OSError as error:
        raise DamagedError(f"cannot read {path}: {error.strerror}") from None
    raise DamagedError(f"{path} is truncated")


class _Download(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self._url, self._position, self._has_ended = url, 0, False

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        from spillmr.system.objects import store

        with reading(self._url):
            data = b"" if self._has_ended else store.read(self._url, self._position, len(buffer))
        buffer[: len(data)] = data
        self._position, self._has_ended = self._position + len(data), len(data) < len(buffer)
        return len(data)


def reader(path: str) -> io.BufferedReader:
    """For reading from start to end."""
    if is_url(path):
        return io.BufferedReader(_Download(path), tuning.DOWNLOADED_AT_ONCE)
    return open(path, "rb")


def sync_all(paths: list[str]) -> None:
    """Flush files and directories of one file system; all of it at once, if they are many."""
    if sys.platform != "linux" or len(paths) <= tuning.FLUSHED_ONE_BY_ONE:
        for path in paths:
            sync(path)
        return
    descriptor = os.open(paths[0], os.O_RDONLY)
    try:
        if libc.syncfs(descriptor):
            raise OSError(number := ctypes.get_errno(), os.strerror(number))
    finally:
        os.close(descriptor)


def sync(path: str) -> None:
    """Flush a file, or a directory's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a directory, and have no need to.
        if error.errno != errno.EINVAL or not os.path.isdir(path):
            raise
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    if is_url(path):
        remove_all([path])
        return
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def remove_all(paths: Iterable[str]) -> None:
    """Objects go a thousand to a request."""
    urls = []
    for path in paths:
        urls.append(path) if is_url(path) else remove(path)
    if urls:
        from spillmr.system.objects import store

        with writing_in(os.path.dirname(urls[0])):
            store.delete(urls)


def files_in(directory: str) -> list[str]:
    """The paths of what a directory holds; or of all the objects below a URL."""
    if not is_url(directory):
        return [os.path.join(directory, name) for name in os.listdir(directory)]
    from spillmr.system.objects import store

    with reading(directory):
        return [each.url for each in store.listing(directory)]


def remove_tree(path: str) -> None:
    if is_url(path):
        remove_all([path, *files_in(path)])
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        remove(path)


def clear(directory: str, spared: Container[str]) -> None:
    """Remove all that one of spillmr's own directories holds, but for the names given."""
    if is_url(directory):
        start = len(directory.rstrip("/")) + 1
        remove_all(url for url in files_in(directory) if url[start:].split("/")[0] not in spared)
        return
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(directory):
            if name not in spared:
                remove_tree(os.path.join(directory, name))


def link_or_move(path: str, new_path: str) -> None:
    """Give a file a second name or, where the file system has no hard links, a new one."""
    try:
        os.link(path, new_path)
    except OSError:
        os.rename(path, new_path)


def checksum(path: str) -> str | None:
    """Of a whole file; None if it cannot be read. An object's ETag, which a listing gives too."""
    if is_url(path):
        from spillmr.system.objects import store

        with reading(path), contextlib.suppress(FileNotFoundError):
            return store.head(path).etag
        return None
    hasher = xxhash.xxh3_128()
    try:
        with open(path, "rb", buffering=0) as file:
            while data := file.read(MIB):
                hasher.update(data)
    except OSError:
        return None
    return hasher.hexdigest()


def exchange(first: str, second: str) -> bool:
    """Swap two paths in one step. False if this system or file system cannot."""
    old, new = os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        status = libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _RENAME_EXCHANGE)
    elif hasattr(libc, "renamex_np"):
        status = libc.renamex_np(old, new, _RENAME_EXCHANGE)
    else:
        return False
    code = ctypes.get_errno()
    if status != 0 and code not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), second)
    return status == 0


def is_inside(path: str, directory: str) -> bool:
    """Whether a resolved path is the resolved directory or lies under it."""
    return path == directory or path.startswith(directory.rstrip(os.sep) + os.sep)


def is_at(descriptor: int, path: str) -> bool:
    """Whether the path still leads to what was opened."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


class Lock:
    """An exclusive lock on a file, which dies with the process that took it."""

    _held: set["Lock"] = set()

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._held.add(self)

    @classmethod
    def try_to_take(cls, path: str) -> Self | None:
        lock = cls(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600))
        try:
            fcntl.flock(lock._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have removed the file between our open and our lock.
            if is_at(lock._descriptor, path):
                return lock
        except BlockingIOError:
            pass
        except OSError:
            lock.release()
            raise
        lock.release()
        return None

    @property
    def held(self) -> bool:
        return self in self._held

    def release(self) -> None:
        # Close, never unlock: in a forked child, unlocking would free the parent's lock.
        if self.held:
            self._held.remove(self)
            os.close(self._descriptor)

    @classmethod
    def release_all(cls) -> None:
        for lock in list(cls._held):
            lock.release()


os.register_at_fork(after_in_child=Lock.release_all)
