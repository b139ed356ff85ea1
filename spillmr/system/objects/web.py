"""Files on web servers, by `urllib`: obstore cannot read a reply that has no length.

A whole URL may hold a signature or a password, so only its `Address` has it. No error of the
library's is quoted or chained, since it may quote the URL.
"""

import base64
import contextlib
import errno
import functools
import http.client
import os
import re
import ssl
import tempfile
import threading
import urllib.error
import urllib.request
import weakref
from collections.abc import Callable
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote_to_bytes, urlsplit

from xxhash import xxh3_128, xxh3_128_hexdigest

from spillmr.system import tuning
from spillmr.system.objects import urls
from spillmr.system.objects.info import changed, is_a_digest
from spillmr.system.objects.retrying import retried

T = TypeVar("T")

_PASSING = (408, 429, 500, 502, 503, 504)
_RANGE = re.compile(r"bytes ([0-9]+)-([0-9]+)/([0-9]+)")
_LEGAL = "%/:=&?~+!$,;'@()*[]|"
_SECONDS_OF_SILENCE = 60


class Facts(NamedTuple):
    """What a reply says of the whole file."""

    size: int | None
    validator: str
    """Its ETag, or else its time, or else nothing."""
    has_ranges: bool


@functools.cache
def _opener(is_secure: bool) -> urllib.request.OpenerDirector:
    """Loading the certificates takes longer than most requests."""
    context = ssl.create_default_context() if is_secure else None
    return urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))


def _request_for(whole: str, wanted: range | None) -> urllib.request.Request:
    parts = urlsplit(whole)
    user, _, host = parts.netloc.rpartition("@")
    path, query = (quote(os.fsencode(each), _LEGAL) for each in (parts.path, parts.query))
    url = parts._replace(netloc=host, path=path, query=query, fragment="").geturl()
    request = urllib.request.Request(url, headers={"User-Agent": "spillmr"})
    if wanted:
        request.add_header("Range", f"bytes={wanted.start}-{wanted.stop - 1}")
    if user:
        token = base64.b64encode(unquote_to_bytes(user if ":" in user else user + ":"))
        request.add_unredirected_header("Authorization", f"Basic {token.decode()}")
    return request


@retried
def _get(whole: str, wanted: range | None, take: Callable[[Any], T]) -> T:
    try:
        opener, request = _opener(whole.startswith("https")), _request_for(whole, wanted)
        with opener.open(request, timeout=_SECONDS_OF_SILENCE) as reply:
            return take(reply)
    except (OSError, ValueError, http.client.HTTPException) as error:
        failure = _retell(error, urls.shown(whole))
    raise failure


def _retell(error: Exception, url: str) -> OSError:
    if isinstance(error, urllib.error.HTTPError):
        error.close()
        numbers = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 416: errno.ERANGE}
        number = errno.ECONNRESET if error.code in _PASSING else numbers.get(error.code, errno.EIO)
        name = http.client.responses.get(error.code, "")
        return OSError(number, f"the server answered {error.code} {name}".rstrip(), url)
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return OSError(errno.EIO, f"its certificate is not trusted: {cause.verify_message}", url)
    if isinstance(cause, ValueError | http.client.InvalidURL | str):
        return OSError(errno.EINVAL, "it is not a valid URL", url)
    is_lasting = isinstance(cause, OSError) and not isinstance(
        cause, ConnectionError | TimeoutError | ssl.SSLEOFError
    )
    text = getattr(cause, "strerror", None) or "the reply kept breaking off"
    if isinstance(cause, OSError) and (is_lasting or isinstance(cause, ConnectionRefusedError)):
        return cause if cause.filename == url else OSError(errno.EIO, text, url)
    return ConnectionResetError(errno.ECONNRESET, text, url)


def _facts_in(reply: Any) -> Facts:
    validator = reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")
    if reply.status != 206:
        return Facts(reply.length, validator, False)
    found = _RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    return Facts(int(found[3]) if found else None, validator, bool(found and validator))


def facts_of(whole: str) -> Facts:
    """By a GET, since a signature is for one method."""
    try:
        return _get(whole, range(1), _facts_in)
    except OSError as error:
        if error.errno != errno.ERANGE:
            raise
        return Facts(None, "", False)  # It is empty.


def look_up(whole: str) -> Facts | OSError:
    try:
        return facts_of(whole)
    except OSError as error:
        return error


def read(whole: str, offset: int, size: int, known: Facts) -> bytes:
    """The range lies inside the file."""

    def take(reply: Any) -> bytes:
        if _facts_in(reply) != known:
            raise changed(urls.shown(whole))
        data: bytes = reply.read(size)
        start, last, _ = map(int, re.findall("[0-9]+", reply.headers["Content-Range"]))
        if start != offset or not data or len(data) != last + 1 - start:
            raise http.client.IncompleteRead(b"")
        return data

    data = _get(whole, range(offset, offset + size), take)
    if missing := size - len(data):  # A server may give less than it was asked for.
        data += read(whole, offset + len(data), missing, known)
    return data


class Address:
    """One version of a file. Pickled, it is only a name for the one that a process already has."""

    def __init__(self, url: str, tag: str, facts: Facts) -> None:
        self.url, self.tag, self.facts = url, tag, facts
        self.whole = url
        self._copy: IO[bytes] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.url, self.tag, self.facts)

    def read_copy(self, offset: int, size: int) -> bytes:
        """If the server has no ranges. Workers that are forked later share the one download."""
        with self._lock:
            if self._copy is None:
                copy, *versions = _download(self.whole)
                if self.facts not in versions:
                    copy.close()
                    raise changed(self.url)
                self._keep(copy)
        assert self._copy
        return os.pread(self._copy.fileno(), size, offset)

    def _keep(self, copy: IO[bytes]) -> None:
        self._copy = copy
        weakref.finalize(self, copy.close)


_addresses: weakref.WeakValueDictionary[tuple[str, str], Address] = weakref.WeakValueDictionary()


def _named(url: str, tag: str, facts: Facts) -> Address:
    return _addresses.setdefault((url, tag), Address(url, tag, facts))


def address_of(whole: str, facts: Facts) -> Address:
    copy = None
    if facts.size is None or not facts.validator:
        copy, _, facts = _download(whole)
    # Any other validator tells apart only the versions of one URL, whose query is part of it.
    query = "" if is_a_digest(facts.validator) else urlsplit(whole).query
    tag = xxh3_128_hexdigest(ascii((facts, query)).encode())
    address = _named(urls.shown(whole), tag, facts)
    address.whole = whole
    if copy:
        address._keep(copy)
    return address


def _download(whole: str) -> tuple[IO[bytes], Facts, Facts]:
    """A file with no name; and its version, as the server gives it and as its bytes do."""
    with contextlib.ExitStack() as stack:
        # /tmp may well be memory.
        folder = (
            None if "TMPDIR" in os.environ or not os.access("/var/tmp", os.W_OK) else "/var/tmp"
        )
        copy = stack.enter_context(tempfile.TemporaryFile(dir=folder))

        def take(reply: Any) -> tuple[Facts, Facts]:
            said, hasher = _facts_in(reply), xxh3_128()
            copy.seek(0)
            while data := reply.read(tuning.STREAM_STEP):
                hasher.update(data)
                copy.write(data)
            if reply.length:
                raise http.client.IncompleteRead(b"")
            copy.flush()
            return said, Facts(copy.truncate(), hasher.hexdigest(), False)

        versions = _get(whole, None, take)
        stack.pop_all()
    return copy, *versions
