"""What the main process reads of objects before any task: signatures, headers and footers.

Whoever reads the ends of one input will read as much of the next, so those are asked for many at a
time. With `--incremental` they are kept for the next run, which then downloads none of them.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xxhash import xxh3_64_digest

from spillmr.system import tuning
from spillmr.system.objects import helper
from spillmr.system.objects.fetching import Listed, Plan, Range, as_an_input
from spillmr.system.units import KIB, MIB, clamp

_ROUNDING = 4 * KIB
_MOST = 5 * MIB
"""From each end. That holds the sample of JSON Lines; more is streamed, and not kept."""
_MOST_PLANNED = 1024


class Kept:
    """Bytes by a name, in a file that is only a cache. Those that a run did not use are dropped."""

    def __init__(self, path: str | None) -> None:
        self._path, self._run = path, int.from_bytes(os.urandom(7))
        self._database = sqlite3.connect(path) if path else None
        self._do("pragma auto_vacuum = full")
        self._do("create table if not exists used (name text primary key, run)")
        self._do("create table if not exists kept (name text primary key, checksum, data)")

    def _do(self, statement: str, *values: Any) -> Any:
        try:
            return self._database and self._database.execute(statement, values).fetchone()
        except sqlite3.Error:  # It is damaged, or the disk is full.
            assert self._database and self._path
            self._database.close()
            self._database = None
            with contextlib.suppress(OSError):
                os.unlink(self._path)
            return None

    def size_of(self, name: str) -> int:
        found = self._do("select length(data) from kept where name = ?", name)
        return found[0] if found and found[0] else 0

    def get(self, name: str) -> bytes | None:
        found = self._do("select checksum, data from kept where name = ?", name)
        if not (found and isinstance(found[1], bytes) and found[0] == _checksum(name, found[1])):
            return None
        self._do("replace into used values (?, ?)", name, self._run)
        return found[1]

    def put(self, name: str, data: bytes) -> None:
        if self._database:
            self._do("replace into kept values (?, ?, ?)", name, _checksum(name, data), data)
            self._do("replace into used values (?, ?)", name, self._run)

    def close(self, is_complete: bool) -> None:
        if is_complete:
            self._do("delete from used where run != ?", self._run)
            self._do("delete from kept where name not in (select name from used)")
        self._do("commit" if self._database and self._database.in_transaction else "")
        if self._database:
            self._database.close()


def _checksum(name: str, data: bytes) -> bytes:
    return xxh3_64_digest(data, int.from_bytes(xxh3_64_digest(name.encode())))


def _name_of(listed: Listed, what: str) -> str:
    """A copy of an object has its original's, where the ETag allows."""
    place = "" if listed.is_known_by_its_etag else listed.url
    return ascii((what, listed.size, listed.etag, place))


class Glimpses:
    def __init__(self, kept: Kept) -> None:
        self._kept = kept
        self._order: list[Listed] = []
        self._positions: dict[Listed, int] = {}
        self._at, self._front, self._back = -1, b"", b""
        """The object that is being read, and its ends."""
        self._reach = [0, 0]
        """How much has been read of the two ends, in this pass over the objects."""
        self._wants_more = self._was_kept = False
        """Whether this pass has needed more of an object than was kept of it."""
        self._plan, self._planned = Plan((), 0), range(0)
        self._wanted = 0, 0, False

    def beginnings(
        self, objects: Sequence[tuple[Listed, float]], size: int
    ) -> Iterator[tuple[bytes, str]]:
        """The first bytes and the note of each, which comes with its time of modification."""
        for listed, _ in objects:
            if self._positions.setdefault(listed, len(self._order)) == len(self._order):
                self._order.append(listed)
        started = (_Beginning(self._kept, listed, modified, size) for listed, modified in objects)
        return helper.in_turn(started, tuning.REQUESTS_IN_FLIGHT)

    def read(self, listed: Listed, offset: int, size: int) -> bytes:
        if (position := self._positions.get(listed)) is None:
            return b""
        if position != self._at:
            self._turn_to(position)
        end, behind = offset + size, listed.size - offset
        if end > len(self._front) and behind > len(self._back):
            if offset <= len(self._front) and end <= _MOST:
                self._extend_front(listed, end)
            elif end >= listed.size - len(self._back) and behind <= _MOST:
                self._extend_back(listed, behind)
        if behind <= len(self._back):
            return self._back[len(self._back) - behind :][:size]
        return self._front[offset:end]

    def _extend_front(self, listed: Listed, size: int) -> None:
        self._reach[0] = max(self._reach[0], _rounded(size))
        start = len(self._front)
        self._front += self._fetch(listed, start, min(self._reach[0], listed.size) - start)
        self._kept.put(_name_of(listed, "front"), self._front)

    def _extend_back(self, listed: Listed, size: int) -> None:
        self._reach[1] = max(self._reach[1], _rounded(size))
        start = max(listed.size - self._reach[1], 0)
        self._back = self._fetch(listed, start, listed.size - len(self._back) - start) + self._back
        self._kept.put(_name_of(listed, "back"), self._back)

    def _fetch(self, listed: Listed, offset: int, size: int) -> bytes:
        self._wants_more |= self._was_kept
        data = self._plan.read(listed, offset, size)
        return (
            data + listed.read(offset + len(data), size - len(data)) if len(data) < size else data
        )

    def _turn_to(self, position: int) -> None:
        listed, stride = self._order[position], position - self._at
        self._at = position
        self._front, self._back = (self._kept.get(_name_of(listed, end)) or b"" for end in _ENDS)
        self._was_kept = bool(self._front or self._back)
        if stride < 0:
            self._reach, self._wants_more = [0, 0], False
        wanted = self._reach[0], self._reach[1], self._wants_more
        if wanted == self._wanted and position in self._planned:
            return
        # The longer that the guess holds, the further it goes.
        depth = 8 if position < self._planned.stop else 8 * len(self._planned)
        step = max(stride, 1)
        self._planned = range(position, len(self._order), step)[: clamp(depth, 8, _MOST_PLANNED)]
        self._plan.close()
        coming = (self._order[each] for each in self._planned if any(self._reach))
        self._plan = Plan(self._ends_of(coming), tuning.UNPLANNED_READ_AHEAD)
        self._wanted = wanted

    def _ends_of(self, coming: Iterable[Listed]) -> Iterator[Range]:
        front, back = self._reach
        for listed in coming:
            has_front, has_back = (self._kept.size_of(_name_of(listed, end)) for end in _ENDS)
            if self._wants_more or not has_front:
                yield listed, has_front, front
            if self._wants_more or not has_back:
                yield listed, listed.size - back, listed.size - has_back

    def close(self) -> None:
        self._plan.close()


_ENDS = ("front", "back")


def _rounded(size: int) -> int:
    return -(-size // _ROUNDING) * _ROUNDING


class _Beginning:
    """One request, or none, for an object's first bytes and its note."""

    def __init__(self, kept: Kept, listed: Listed, modified: float, size: int) -> None:
        self._kept, self._listed, self._size = kept, listed, min(size, listed.size)
        # The same bytes may be written again with another note.
        self._names = _name_of(listed, "start"), ascii((listed.url, listed.etag, modified))
        self._start, self._note = (kept.get(name) if self._size else b"" for name in self._names)
        self._pending: helper.Pending[Any] | None = None
        if listed.address:
            self._note = b""
            if self._start is None and listed.has_ranges:
                self._pending = listed.start_read(0, self._size)
        elif self._start is None or self._note is None:
            from spillmr.system.objects.store import buckets

            wanted = self._size if self._start is None else 0
            self._pending = helper.start(buckets.beginning, listed.url, wanted, listed.etag)

    def result(self) -> tuple[bytes, str]:
        listed, start, note = self._listed, self._start, self._note
        if start is None or note is None:
            with as_an_input(listed.url):
                reply: Any = self._pending.result() if self._pending else listed.read(0, self._size)
            fetched, text = (reply, "") if listed.address else reply
            start, note = start or fetched, text.encode()
            self._kept.put(self._names[0], start)
            self._kept.put(self._names[1], note)
        return start, note.decode()

    def cancel(self) -> None:
        if self._pending:
            self._pending.cancel()
