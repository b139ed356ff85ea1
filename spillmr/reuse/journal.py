"""The record of finished work, from which `--resume` and `--incremental` go on.

Only the main process writes it, and only after a task's files are complete, so appending an entry
is the task's commit. An entry cut short by a kill fails its checksum and is dropped. What a task
used is written before the task is, so no entry outlives the record of what it depends on.
"""

import os
import pickle
import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from xxhash import xxh3_64_intdigest

import spillmr
from spillmr.reuse.uses import Uses, digest, merged
from spillmr.system import fs
from spillmr.system.objects.urls import is_url
from spillmr.system.units import MIB

FILE_NAME = "journal"
_HEADER = struct.Struct("<QQ")  # An entry's size and checksum.
_USES, _FORGOTTEN = "uses", "forgotten"


@cache
def _release() -> bytes:
    """People install from any commit, so the version alone does not tell what wrote a journal."""
    sources = sorted(Path(spillmr.__file__).parent.rglob("*.py"), key=str)
    return digest(sys.version_info[:2], *(fs.checksum(str(path)) for path in sources)).encode()


class _Log(Protocol):
    """Where a journal's bytes are."""

    def files(self) -> Iterator[BinaryIO]: ...

    def append(self, data: bytes) -> None: ...

    def send_if_due(self) -> None: ...

    def flush(self) -> None: ...

    def replace(self, chunks: Iterable[bytes]) -> None: ...


class _File:
    def __init__(self, path: str) -> None:
        self._path = path

    def files(self) -> Iterator[BinaryIO]:
        yield from [fs.reader(self._path)] if os.path.exists(self._path) else ()

    def append(self, data: bytes) -> None:
        with fs.writing_in(os.path.dirname(self._path)), open(self._path, "ab") as file:
            file.write(data)

    def flush(self) -> None:
        """Nothing is held back."""

    send_if_due = flush

    def replace(self, chunks: Iterable[bytes]) -> None:
        fs.remove(fresh := self._path + ".new")
        fs.write_file(fresh, chunks)
        with fs.writing_in(os.path.dirname(self._path)):
            os.rename(fresh, self._path)


def _log_at(path: str) -> _Log:
    if not is_url(path):
        return _File(path)
    from spillmr.reuse.segments import Segments

    return Segments(path)


class Journal:
    """Entries by key. With no directory it keeps nothing, and so has nothing to reuse."""

    def __init__(self, directory: str | None) -> None:
        self._log = _log_at(os.path.join(directory, FILE_NAME)) if directory else None
        self.entries: dict[Any, Any] = {}
        self.uses: defaultdict[str, Uses] = defaultdict(dict)
        """Tables of what the entries depend on."""
        self.is_of_another_release = False
        if self._log:
            self._release = _release()
            self._load(_read_entries(self._log.files()))

    def _load(self, stored: Iterator[bytes]) -> None:
        self.is_of_another_release = next(stored, self._release) != self._release
        for key, value in () if self.is_of_another_release else map(pickle.loads, stored):
            if key[0] == _USES:
                self.uses[key[1]] |= value
            elif key[0] == _FORGOTTEN:
                self.forget(value.__contains__)
            else:
                self.entries[key] = value

    def get(self, key: Hashable) -> Any:
        return self.entries.get(key)

    def learn(self, table: str, uses: Uses) -> Uses:
        """Add to a table in memory only, and return what was news."""
        known = self.uses[table]
        versions = ((use, merged(use, known.get(use, seen), seen)) for use, seen in uses.items())
        news = {use: version for use, version in versions if known.get(use) != version}
        known |= news
        return news

    def note(self, table: str, uses: Uses) -> None:
        if news := self.learn(table, uses):
            self._append((_USES, table), news)

    def commit(self, key: Hashable, value: Any) -> None:
        if self._log:
            self._append(key, value)
            self.entries[key] = value

    def _append(self, key: Hashable, value: Any) -> None:
        if self._log:
            self._log.append(_framed(pickle.dumps((key, value))))

    def tick(self) -> None:
        """Called often. In an object store, entries wait a little and go together."""
        if self._log:
            self._log.send_if_due()

    def flush(self) -> None:
        """Return only once every entry would outlast a kill."""
        if self._log:
            self._log.flush()

    def forget_for_good(self, unwanted: Callable[[Any], bool]) -> None:
        """On the disk too, without writing all the rest again."""
        if keys := set(filter(unwanted, self.entries)):
            self._append((_FORGOTTEN,), keys)
            self.forget(keys.__contains__)

    def forget(self, unwanted: Callable[[Any], bool]) -> None:
        self.entries = {key: value for key, value in self.entries.items() if not unwanted(key)}

    def rewrite(self) -> None:
        """Write only what has not been forgotten, so that the journal stays bounded."""
        if not self._log:
            return
        tables = [((_USES, table), uses) for table, uses in self.uses.items()]
        entries = map(pickle.dumps, chain(tables, self.entries.items()))
        self._log.replace(map(_framed, chain([self._release], entries)))


def _framed(data: bytes) -> bytes:
    return _HEADER.pack(len(data), xxh3_64_intdigest(data)) + data


def _read_entries(files: Iterable[BinaryIO]) -> Iterator[bytes]:
    """Up to the first that is cut short or damaged."""
    for file in files:
        with file:
            while header := file.read(_HEADER.size):
                size, checksum = _HEADER.unpack(header.ljust(_HEADER.size))
                # In steps, since a damaged size must not be allocated.
                steps = (file.read(min(size - at, MIB)) for at in range(0, size, MIB))
                if xxh3_64_intdigest(data := b"".join(takewhile(bool, steps))) != checksum:
                    return
                yield data
