"""A file of which every read is a slow request. Its footer and its wanted chunks are fetched once.

Page headers are read one by one and then again by Arrow, so a row group's chunks are held while it
is read: in memory as far as they fit, and else in scratch.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import NamedTuple

from spillmr.inputs.formats.parquet.compression import Read, pieces_of, window
from spillmr.inputs.formats.parquet.unpacking import ScratchFile
from spillmr.system import tuning

Range = tuple[int, int]
"""An offset and a size."""
_start_of = attrgetter("start")


class _Held(NamedTuple):
    start: int
    stop: int
    read: Read
    """Its offsets count from `start`."""

    @classmethod
    def in_memory(cls, start: int, data: bytes) -> "_Held":
        return cls(start, start + len(data), lambda offset, size: data[offset : offset + size])


class Fetcher:
    def __init__(
        self, fetch: Read, will_read: Callable[[Sequence[Range], int], None], size: int
    ) -> None:
        self._fetch, self._will_read, self._size = fetch, will_read, size
        self._held: list[_Held] = []
        """In order, and apart."""
        self._end_held = size

    def read_at(self, offset: int, size: int) -> bytes:
        pieces, stop = [], min(offset + size, self._size)
        while offset < stop:
            after = bisect_right(self._held, offset, key=_start_of)
            if after and offset < (held := self._held[after - 1]).stop:
                end = min(stop, held.stop)
                pieces.append(held.read(offset - held.start, end - offset))
            else:
                end = min(stop, self._held[after].start) if after < len(self._held) else stop
                pieces.append(self._fetch(offset, end - offset))
            offset = end
        return b"".join(pieces)

    def hold_end(self, size: int) -> None:
        """The file's last bytes, from now on."""
        if (start := max(self._size - size, 0)) < self._end_held:
            self._held.insert(0, _Held.in_memory(start, self._fetch(start, self._end_held - start)))
            self._end_held = start

    def expect(self, groups: Iterable[list[Range]], room: int) -> None:
        """These will be given to `holding`, in turn."""
        self._will_read(_joined(each for chunks in groups for each in self._lacking(chunks)), room)

    @contextmanager
    def holding(self, chunks: list[Range], room: int, scratch: str) -> Iterator[None]:
        """Without `scratch`, what does not fit in `room` is fetched as it is read."""
        at_the_end, more, file = self._held, [], None
        with ExitStack() as stack:
            for start, size in self._lacking(chunks):
                if size <= room:
                    more.append(_Held.in_memory(start, self._fetch(start, size)))
                    room -= size
                elif scratch:
                    file = file or stack.enter_context(ScratchFile(scratch))
                    more.append(_Held(start, start + size, window(file.read, file.size, size)))
                    for piece in pieces_of(self._fetch, start, size):
                        file.write(piece)
            self._held = more + at_the_end
            del more  # So that they are freed below.
            try:
                yield
            finally:
                self._held = at_the_end

    def _lacking(self, chunks: list[Range]) -> list[Range]:
        """In order and apart, even if the footer is damaged."""
        found, reached = [], 0
        for start, size in sorted(chunks):
            start, stop = max(start, reached), min(start + size, self._end_held)
            if start < stop:
                found.append((start, stop - start))
                reached = stop
        return _joined(found)


def _joined(ranges: Iterable[Range]) -> list[Range]:
    """One request for those that closely follow each other."""
    found: list[Range] = []
    for start, size in ranges:
        if found and 0 <= start - sum(found[-1]) <= tuning.FETCHED_GAP:
            found[-1] = found[-1][0], start + size - found[-1][0]
        else:
            found.append((start, size))
    return found
