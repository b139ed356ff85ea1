"""Reading one version of an object in ranges, most of which are asked for before they are needed.

A read is answered by the first of these that has its bytes:

    the thread's `Source`     a task's plan for all its splits, or the main process's `glimpses`
    the reader's own plan     from `will_read`, or made once it is seen to read on and on
    a request of its own
"""

import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from xxhash import xxh3_128_intdigest

from spillmr.errors import InputError
from spillmr.system import tuning
from spillmr.system.objects import helper
from spillmr.system.objects.info import ObjectChangedError, changed, is_a_digest
from spillmr.system.units import KIB, clamp

if TYPE_CHECKING:
    from spillmr.system.files import Change, Kind
    from spillmr.system.objects.web import Address

_PEEK = KIB
"""A read of no more may be a look ahead, so it leaves behind nothing that comes before it."""
_LEAST_REQUEST = 64 * KIB
_MOST_BEHIND = 31
"""Requests that are planned at once for a reader that goes backwards."""


class Listed(NamedTuple):
    """One version of an object, which serves as its own status."""

    url: str
    size: int
    etag: str
    address: "Address | None" = None
    """If it is on the web."""

    @property
    def kind(self) -> "Kind":
        return "file"

    @property
    def identity(self) -> str:
        return self.url

    @property
    def version(self) -> int:
        return xxh3_128_intdigest(f"{self.size} {self.etag}".encode()) | 1

    @property
    def content_version(self) -> int:
        return self.version

    def change_since(self, version: int) -> "Change | None":
        return None if version == self.version else "replaced"

    @property
    def is_known_by_its_etag(self) -> bool:
        """Whatever its name, so that a copy is known too."""
        return self.address is None and is_a_digest(self.etag)

    @property
    def has_ranges(self) -> bool:
        return self.address is None or self.address.facts.has_ranges

    def start_read(self, offset: int, size: int) -> helper.Pending[bytes]:
        if self.address:
            from spillmr.system.objects import web

            return helper.start(web.read, self.address.whole, offset, size, self.address.facts)
        from spillmr.system.objects import store

        return store.start_read(self.url, offset, size, self.etag)

    def read(self, offset: int, size: int) -> bytes:
        if self.address and not self.has_ranges:
            return self.address.read_copy(offset, size)
        return self.start_read(offset, size).result()


class Source(Protocol):
    def read(self, listed: Listed, offset: int, size: int) -> bytes:
        """As many of those bytes, from the first on, as it has in one piece; perhaps none."""


_source: ContextVar[Source | None] = ContextVar("source", default=None)


@contextlib.contextmanager
def reading_from(source: Source) -> Iterator[None]:
    """For the objects that this thread opens meanwhile."""
    before = _source.set(source)
    try:
        yield
    finally:
        _source.reset(before)


class _Piece:
    __slots__ = ("data", "end", "listed", "pending", "start")

    def __init__(self, listed: Listed, start: int, end: int, data: bytes = b"") -> None:
        self.listed, self.start, self.end, self.data = listed, start, end, data
        self.pending: helper.Pending[bytes] | None = None

    def whole(self) -> bytes:
        if pending := self.pending:
            self.pending = None
            self.data = pending.result()
        return self.data

    def part(self, offset: int, size: int) -> bytes:
        return self.whole()[offset - self.start : offset - self.start + size]


Range = tuple[Listed, int, int]
"""With its start and its end."""


def request_size(room: int) -> int:
    return clamp(room // tuning.RANGES_IN_FLIGHT, *tuning.RANGE_BYTES)


def in_requests(listed: Listed, start: int, end: int, room: int) -> Iterator[Range]:
    step = request_size(room)
    return ((listed, at, min(at + step, end)) for at in range(start, end, step))


class Plan:
    """Ranges that will be read in this order. It has the first that fit in `room` on their way."""

    def __init__(self, ranges: Iterable[Range], room: int) -> None:
        cut = ((listed, max(start, 0), min(end, listed.size)) for listed, start, end in ranges)
        self._pieces = deque(
            _Piece(*each) for each in cut if each[1] < each[2] and each[0].has_ranges
        )
        self._left = Counter(piece.listed for piece in self._pieces)
        self._room, self._started = room, 0
        self._is_inside_a_read = False
        """Its pieces are kept if they fit, since the reader may go back to its start."""

    def has(self, listed: Listed) -> bool:
        return self._left[listed] > 0

    def read(self, listed: Listed, offset: int, size: int) -> bytes:
        if not self.has(listed):
            return b""
        while self._pieces[0].listed != listed:
            self._drop()
        place = self._place_of(listed, offset)
        if place and size > _PEEK and (place >= self._started or not self._is_inside_a_read):
            for _ in range(place):
                self._drop()
            place = 0
        self._top_up()
        if place is None or place >= self._started:
            return b""
        data = self._pieces[place].part(offset, size)
        self._is_inside_a_read = len(data) < size
        return data

    def run_without(self, mark: bytes, listed: Listed, offset: int, most: int) -> int:
        """How many bytes from `offset` on lack it, as far as those that are on their way show."""
        at = offset
        for piece in islice(self._pieces, self._started):
            if at - offset <= most and piece.listed == listed and piece.start <= at < piece.end:
                if (found := piece.whole().find(mark, at - piece.start)) >= 0:
                    return piece.start + found - offset
                at = max(at, piece.start + len(piece.data))
        return at - offset

    def _place_of(self, listed: Listed, offset: int) -> int | None:
        for place, piece in enumerate(self._pieces):
            if piece.listed != listed:
                break
            if piece.start <= offset < piece.end:
                return place
        return None

    def _top_up(self) -> None:
        held = 0
        for place, piece in enumerate(islice(self._pieces, tuning.REQUESTS_IN_FLIGHT)):
            held += piece.end - piece.start
            if place and held > self._room:
                return
            if place == self._started:
                piece.pending = piece.listed.start_read(piece.start, piece.end - piece.start)
                self._started += 1

    def _drop(self) -> None:
        piece = self._pieces.popleft()
        self._left[piece.listed] -= 1
        self._started = max(self._started - 1, 0)
        if piece.pending:
            piece.pending.cancel()

    def close(self) -> None:
        while self._pieces:
            self._drop()


@contextlib.contextmanager
def as_an_input(url: str) -> Iterator[None]:
    try:
        yield
    except ObjectChangedError:
        raise InputError(f"{url} was replaced while the job was running") from None
    except FileNotFoundError:
        raise InputError(f"{url} was removed while the job was running") from None
    except OSError as error:
        raise InputError(f"cannot read {url}: {error.strerror or error}") from None


def run_without(mark: bytes, listed: Listed, offset: int, most: int) -> int:
    """By the thread's plan, so that it costs no request."""
    if not isinstance(plan := _source.get(), Plan):
        return 0
    with as_an_input(listed.url):
        return min(plan.run_without(mark, listed, offset, most), most)


class Reader:
    """An open object. Opening it costs no request, and a read fails if it has changed."""

    local_path = None

    def __init__(self, listed: Listed) -> None:
        self._listed, self._source = listed, _source.get()
        self._plan, self._behind, self._is_told = Plan((), 0), Plan((), 0), False
        self._last = _Piece(listed, 0, 0)
        """What it last fetched for itself."""
        self._run = range(0)
        """What it has read in a row."""

    def will_read(self, ranges: Sequence[tuple[int, int]], room: int) -> None:
        cut = (
            each for at, size in ranges for each in in_requests(self._listed, at, at + size, room)
        )
        self._plan.close()
        self._plan, self._is_told = Plan(cut, room), True

    def read_at(self, offset: int, size: int) -> bytes:
        end, pieces = min(offset + size, self._listed.size), []
        with as_an_input(self._listed.url):
            while offset < end:
                pieces.append(piece := self._some(offset, end - offset))
                if not piece:
                    raise changed(self._listed.url)
                offset += len(piece)
        return b"".join(pieces)

    def _some(self, offset: int, size: int) -> bytes:
        listed, last = self._listed, self._last
        if data := self._source and self._source.read(listed, offset, size):
            self._behind.close()
            return data
        if not listed.has_ranges:
            return listed.read(offset, size)
        if last.start <= offset < last.end:
            return last.part(offset, size)
        if offset < last.start <= offset + size and not self._is_told:
            return self._backwards(offset, size)
        return self._plan.read(listed, offset, size) or self._unplanned(offset, size)

    def _unplanned(self, offset: int, size: int) -> bytes:
        """It fetches as much again as it has read in a row, so at most half is wasted."""
        listed, run, room = self._listed, self._run, tuning.UNPLANNED_READ_AHEAD
        end = min(offset + max(size, _LEAST_REQUEST), listed.size)
        if run and offset == run.stop and not self._is_told:
            self._run = range(run.start, min(end + len(run), listed.size))
            self._plan.close()
            self._plan = Plan(in_requests(listed, offset, self._run.stop, room), room)
            return self._plan.read(listed, offset, size)
        if size > _PEEK or not run:
            self._run = range(offset, end)
        self._last = _Piece(listed, offset, end, listed.read(offset, end - offset))
        return self._last.part(offset, size)

    def _backwards(self, offset: int, size: int) -> bytes:
        """As a split of CSV reads, in search of the last quote."""
        listed, room, start = self._listed, tuning.UNPLANNED_READ_AHEAD, self._last.start
        step, data = request_size(room), self._last.data[:size]
        while start > offset:
            ends, start = range(start, 0, -step), max(start - step, 0)
            if len(piece := self._behind.read(listed, start, ends[0] - start)) < ends[0] - start:
                self._behind.close()
                self._behind = Plan(((listed, at - step, at) for at in ends[:_MOST_BEHIND]), room)
                piece = self._behind.read(listed, start, ends[0] - start)
            if len(piece) < ends[0] - start:
                raise changed(listed.url)
            data = piece + data
        self._last = _Piece(listed, start, start + len(data), data)
        return self._last.part(offset, size)

    def status(self) -> Listed:
        return self._listed

    def is_being_written(self, version: int) -> bool:
        return False

    def close(self) -> None:
        self._plan.close()
        self._behind.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def replaced_among(named: list[Listed], in_folders: list[Listed]) -> Iterator[str]:
    """The URLs that now have another version. What is gone, or cannot be seen, is passed over."""
    named = [each for each in named if each.has_ranges]
    calls = ((each, each.address and each.address.whole) for each in named)
    yield from filter(None, helper.each(_if_replaced, calls))
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for each in in_folders:
        folders[each.url.rpartition("/")[0]][each.url] = each.etag
    for urls in helper.each(_replaced_in, folders.items()):
        yield from urls


def _if_replaced(listed: Listed, whole: str | None) -> str | None:
    with contextlib.suppress(OSError):
        if listed.address and whole:
            from spillmr.system.objects import web

            return listed.url if web.facts_of(whole) != listed.address.facts else None
        from spillmr.system.objects import buckets

        return listed.url if buckets.head(listed.url).etag != listed.etag else None
    return None


def _replaced_in(folder: str, etags: dict[str, str]) -> list[str]:
    from spillmr.system.objects import buckets

    try:
        objects = [each for each in buckets.contents(folder, False)[0] if each.url in etags]
    except OSError:
        return []
    # A folder's marker may have an object's name.
    same = {each.url for each in objects if each.etag == etags[each.url]}
    return [each.url for each in objects if each.url not in same]
