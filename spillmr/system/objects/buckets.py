"""The requests to an object store, made in this process. obstore retries each of them."""

import contextlib
import errno
import inspect
import os
import queue
import threading
from collections.abc import Generator, Iterator
from typing import Any

from spillmr.system import tuning
from spillmr.system.objects import urls
from spillmr.system.objects.clients import client_of
from spillmr.system.objects.failures import UnsatisfiableRangeError, retold
from spillmr.system.objects.info import ObjectInfo, changed
from spillmr.system.objects.retrying import retried

_PAGE = 1000
_UNORDERED = "--x-s3"
"""Ends the name of an S3 Express bucket, whose listing cannot go on from a key."""
_NOTE, _WRITER = "spillmr", "spillmrwriter"
"""Names in an object's metadata."""


def _locate(url: str) -> tuple[Any, str]:
    bucket, key = urls.split(url)
    return client_of(bucket), key


def _info(url: str, meta: Any) -> ObjectInfo:
    """`url` is any in the same bucket."""
    etag = (meta["e_tag"] or "").strip('"')  # Azure quotes it in a reply, but not in a listing.
    whole = f"{urls.split(url)[0]}/{meta['path']}"
    return ObjectInfo(whole, meta["size"], etag, meta["last_modified"].timestamp())


@retold
def head(url: str) -> ObjectInfo:
    client, key = _locate(url)
    if not key:
        raise FileNotFoundError(errno.ENOENT, "a bucket is not an object", url)
    return _info(url, client.head(key))


@retold
def _metadata(url: str) -> dict[str, str]:
    client, key = _locate(url)
    return client.get(key, options={"head": True}).attributes


def note(url: str) -> str:
    return _metadata(url).get(_NOTE, "")


@retried
@retold
def _get(url: str, /, etag: str | None, **options: Any) -> tuple[bytes, str]:
    client, key = _locate(url)
    reply = client.get(key, options=options | ({"if_match": f'"{etag}"'} if etag else {}))
    if etag and _info(url, reply.meta).etag not in (etag, ""):  # Some servers ignore `If-Match`.
        raise changed(url)
    note = reply.attributes.get(_NOTE, "")
    return b"" if "head" in options else bytes(reply.bytes()), note


def beginning(url: str, size: int, etag: str) -> tuple[bytes, str]:
    """An object's first bytes, if any are wanted, and its note."""
    return _get(url, etag, range=(0, size)) if size else _get(url, etag, head=True)


def read(url: str, offset: int, size: int | None, etag: str | None) -> bytes:
    options: dict[str, Any] = {}
    if size is not None:
        options["range"] = (offset, offset + size)
    elif offset:
        options["range"] = {"offset": offset}
    try:
        return b"" if size == 0 else _get(url, etag, **options)[0]
    except UnsatisfiableRangeError:
        return b""


@retold
def _put(url: str, /, data: Any, **options: Any) -> None:
    client, key = _locate(url)
    client.put(key, data, **options)


def put(url: str, data: Any, note: str = "") -> None:
    _put(url, data, use_multipart=False, attributes={_NOTE: note} if note else None)


@retried
def _create(url: str, data: bytes, mark: str) -> None:
    _put(url, data, mode="create", attributes={_WRITER: mark})


def create(url: str, data: bytes) -> None:
    """If a reply is lost, the retry finds the object there, with this call's own mark on it."""
    mark = os.urandom(16).hex()
    for retries_left in reversed(range(tuning.REQUEST_RETRIES)):
        try:
            return _create(url, data, mark)
        except FileExistsError:
            try:
                if _metadata(url).get(_WRITER) == mark:
                    return None
            except FileNotFoundError:
                # S3 also refuses while a rival's write is under way, and may fail.
                if retries_left:
                    continue
            raise
    return None


@retried
def _put_parts(url: str, parts: Generator[bytes, None, None], part_size: int, note: str) -> None:
    """If `parts` raises, the upload is abandoned."""
    mark = os.urandom(16).hex()
    options = {"chunk_size": part_size, "max_concurrency": tuning.PARTS_IN_FLIGHT}
    attributes = {_WRITER: mark} | ({_NOTE: note} if note else {})
    try:
        _put(url, parts, use_multipart=True, attributes=attributes, **options)
    except (FileNotFoundError, ConnectionResetError) as error:
        if inspect.getgeneratorstate(parts) == inspect.GEN_CREATED:
            raise
        # The last request may have succeeded, and only its reply been lost.
        if _metadata(url).get(_WRITER) != mark:
            raise OSError(errno.EIO, error.strerror, url) from None


def upload(url: str, part_size: int, note: str) -> Generator[None, bytes | None, None]:
    """Send it each part, and then None. obstore pulls the parts, so it needs a thread."""
    offers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    replies: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def parts() -> Generator[bytes, None, None]:
        while part := offers.get():
            replies.put(None)
            yield part
        if part is not None:
            raise ValueError("the upload was abandoned")

    def send() -> None:
        try:
            _put_parts(url, parts(), part_size, note)
            replies.put(None)
        except BaseException as error:
            replies.put(error)

    thread = threading.Thread(target=send, daemon=True)
    thread.start()
    try:
        while True:
            offers.put((yield))
            if failure := replies.get():
                raise failure
    finally:
        offers.put(b"")
        thread.join()


def listing(url: str) -> Generator[list[ObjectInfo], None, None]:
    pages: Iterator[Any] | None = None
    highest = ""

    @retried
    @retold
    def next_page(url: str) -> list[Any]:
        nonlocal pages
        client, key = _locate(url)
        if pages is None and highest and urls.split(url)[0].endswith(_UNORDERED):
            raise OSError(errno.EIO, "the listing broke off", url)
        going = pages or client.list(key or None, offset=highest or None, chunk_size=_PAGE)
        pages = None
        page: list[Any] = next(going, [])
        pages = going
        return page

    while page := next_page(url):
        highest = max(highest, *(meta["path"] for meta in page))
        yield [_info(url, meta) for meta in page]


@retried
@retold
def children(url: str) -> tuple[list[ObjectInfo], list[str]]:
    client, key = _locate(url)
    found = client.list_with_delimiter(key or None)
    objects = [_info(url, meta) for meta in found["objects"] if meta["path"] != key]
    return objects, [f"{urls.split(url)[0]}/{prefix}" for prefix in found["common_prefixes"]]


def contents(url: str, is_deep: bool) -> tuple[list[ObjectInfo], list[str] | None]:
    """Every object below a folder, or else as `children` if they are many and not all wanted.

    One level alone is listed only where that saves requests, since it cannot be resumed.
    """
    objects: list[ObjectInfo] = []
    nested, start = 0, len(url.rstrip("/")) + 1
    for page in listing(url):
        objects += page
        nested += sum("/" in each.url[start:] for each in page)
        if nested >= _PAGE // 2 and not is_deep:
            return children(url)
    return objects, None


@retried
@retold
def _delete(bucket: str, keys: list[str]) -> None:
    client_of(bucket).delete(keys)


def delete(bucket: str, keys: list[str]) -> None:
    try:
        _delete(bucket, keys)
    except FileNotFoundError:  # Only S3 passes over a missing object.
        if len(keys) > 1:
            delete(bucket, keys[: len(keys) // 2])
            delete(bucket, keys[len(keys) // 2 :])


def repeat_put(url: str, data: bytes, seconds: float) -> Generator[None, None, None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            with contextlib.suppress(OSError):
                put(url, data)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
