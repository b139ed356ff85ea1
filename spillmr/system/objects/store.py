"""Reading, writing and listing objects, by their whole URLs.

Any thread of any process may call these. Throttling and dropped connections are retried. A failure
is an `OSError` whose `filename` is the URL, and which holds no secret.
"""

import contextlib
import itertools
import os
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Self

from spillmr.errors import UsageError
from spillmr.system import tuning
from spillmr.system.objects import helper, urls
from spillmr.system.objects.helper import Pending, each, in_turn
from spillmr.system.objects.info import ObjectChangedError, ObjectInfo

try:
    from spillmr.system.objects import buckets, clients
except ModuleNotFoundError as error:
    raise UsageError(
        f"a URL needs {error.name}, which is not installed: pip install 'spillmr[cloud]'"
    ) from None

__all__ = ["ObjectChangedError", "ObjectInfo", "buckets", "clients", "each", "in_turn"]

_DELETED_AT_ONCE = 1000
_MOST_PARTS = 10_000


def head(url: str) -> ObjectInfo:
    return helper.call(buckets.head, url)


def note(url: str) -> str:
    """What the object was written with, if anything."""
    return helper.call(buckets.note, url)


def read(url: str, offset: int = 0, size: int | None = None, etag: str | None = None) -> bytes:
    """Fewer bytes only at the end. With an ETag, it may raise `ObjectChangedError`."""
    return helper.call(buckets.read, url, offset, size, etag)


def start_read(
    url: str, offset: int = 0, size: int | None = None, etag: str | None = None
) -> Pending[bytes]:
    """As `read`, without waiting. Take its `result()` once, or else `cancel()` it."""
    return _Read(url, offset, size, etag)


class _Read:
    """A forked child asks again, since the reply goes to its parent."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments, self._process = arguments, os.getpid()
        self._pending = helper.start(buckets.read, *arguments)

    def result(self) -> bytes:
        return self._pending.result() if self._process == os.getpid() else read(*self._arguments)

    def cancel(self) -> None:
        self._pending.cancel()


def put(url: str, data: Any, note: str = "") -> None:
    """`note` is up to 1 KiB of ASCII."""
    helper.call(buckets.put, url, bytes(data), note)


def create(url: str, data: Any) -> None:
    """Raises `FileExistsError`, unless this very call made the object."""
    helper.call(buckets.create, url, bytes(data))


@contextlib.contextmanager
def repeating_put(url: str, data: bytes, seconds: float) -> Iterator[None]:
    """Put it after every so many seconds, however busy this process is. Failures are ignored."""
    with contextlib.closing(helper.converse(buckets.repeat_put, url, data, seconds)) as repeating:
        next(repeating)
        yield


class Upload:
    """An object being written, which appears only when it is closed without a failure.

    It holds `tuning.PARTS_IN_FLIGHT` + 2 parts at most. A store takes 10,000 parts, so give
    `most_bytes` if the object may be larger than that many of the smallest.
    """

    def __init__(self, url: str, note: str = "", most_bytes: int = 0) -> None:
        self._url, self._note = url, note
        self._part_size = max(tuning.UPLOAD_PART, most_bytes // _MOST_PARTS + 1)
        self._part = bytearray()
        self._parts: Generator[None, Any, None] | None = None

    def write(self, data: Any) -> None:
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        while view:
            room = self._part_size - len(self._part)
            self._part += view[:room]
            view = view[room:]
            if len(self._part) == self._part_size:
                self._send_part()

    def _send_part(self) -> None:
        if self._parts is None:
            self._parts = helper.converse(buckets.upload, self._url, self._part_size, self._note)
            next(self._parts)
        part, self._part = self._part, bytearray()
        if part:
            self._parts.send(part)

    def close(self) -> None:
        try:
            if self._parts is None:
                put(self._url, self._part, self._note)
            else:
                self._send_part()
                self._parts.send(None)
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._part = bytearray()
        if self._parts is not None:
            self._parts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.abandon() if failure else self.close()


def listing(prefix: str) -> Iterator[ObjectInfo]:
    """Every object below a folder: `s3://b/logs` has `s3://b/logs/a`, but not `s3://b/logs2`.

    A *marker*, which some tools write as `name/` to show a folder, comes as an empty `name`.
    """
    return itertools.chain.from_iterable(helper.converse(buckets.listing, prefix))


def children(prefix: str) -> tuple[list[ObjectInfo], list[str]]:
    """A folder's own objects, and the URLs of its folders, with no slash at their ends."""
    return helper.call(buckets.children, prefix)


def delete(doomed: Iterable[str]) -> None:
    """A missing object is no error."""
    for bucket, pairs in itertools.groupby(map(urls.split, doomed), key=lambda pair: pair[0]):
        while keys := [key for _, key in itertools.islice(pairs, _DELETED_AT_ONCE)]:
            helper.call(buckets.delete, bucket, keys)
