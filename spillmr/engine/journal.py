"""The record of finished work, from which `--resume` and `--incremental` go on.

Only the main process writes it, and only after a task's files are complete, so appending an entry
is the task's commit. An entry cut short by a kill fails its checksum and is dropped.
"""

import os
import pickle
import struct
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from xxhash import xxh3_64_intdigest

from spillmr import fs
from spillmr.engine.fingerprint import changed_since, code_version

FILE_NAME = "journal"
_HEADER = struct.Struct("<QQ")  # An entry's size and checksum.


class Journal:
    """Entries by key. With no directory it keeps nothing, and so has nothing to reuse."""

    def __init__(self, directory: str | None, fingerprint: str = "") -> None:
        self._path = directory and os.path.join(directory, FILE_NAME)
        self._fingerprint = fingerprint
        self.entries: dict[Any, Any] = {}
        self.code: dict[str, str] = {}
        self.outdated_by: str | None = None
        """What has changed, if work was kept that cannot be used."""
        self._opened = time.time_ns()
        if self._path:
            self._load(self._path)

    def _load(self, path: str) -> None:
        stored = _read_entries(path)
        # Nothing is unpickled past the fingerprint, which names this release, unless it matches.
        if next(stored, self._fingerprint.encode()) != self._fingerprint.encode():
            self.outdated_by = "the job, a file that it names or an option"
            return
        for key, value in map(pickle.loads, stored):
            if key == "code":
                self.code |= value
            else:
                self.entries[key] = value
        changed = (file for file, version in self.code.items() if code_version(file) != version)
        self.outdated_by = next(changed, None)
        if self.outdated_by:
            self.entries, self.code = {}, {}

    def get(self, key: Hashable) -> Any:
        return self.entries.get(key)

    def commit(self, key: Hashable, value: Any, code: dict[str, str] | None = None) -> None:
        """Record finished work, and before it any module that was first loaded to do it."""
        if not self._path:
            return
        self.entries[key] = value
        new_code = {
            # A module that was edited during this run may not be the text that ran.
            file: "unknown" if changed_since(file, self._opened) else version
            for file, version in (code or {}).items()
            if file not in self.code
        }
        self.code |= new_code
        entries = [("code", new_code), (key, value)] if new_code else [(key, value)]
        with fs.writing_in(os.path.dirname(self._path)), open(self._path, "ab") as file:
            file.writelines(_framed(pickle.dumps(entry)) for entry in entries)

    def rewrite(self, wanted: Callable[[Any], bool]) -> None:
        """Keep only the entries whose keys are wanted, so that the journal stays bounded."""
        if not self._path:
            return
        self.entries = {key: value for key, value in self.entries.items() if wanted(key)}
        entries = map(pickle.dumps, [("code", self.code), *self.entries.items()])
        fs.remove(fresh := self._path + ".new")
        fs.write_file(fresh, [b"".join(map(_framed, [self._fingerprint.encode(), *entries]))])
        with fs.writing_in(os.path.dirname(self._path)):
            os.rename(fresh, self._path)


def _framed(data: bytes) -> bytes:
    return _HEADER.pack(len(data), xxh3_64_intdigest(data)) + data


def _read_entries(path: str) -> Iterator[bytes]:
    if not os.path.exists(path):
        return
    with open(path, "rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            size, checksum = _HEADER.unpack(header)
            if (
                size > os.path.getsize(path)
                or xxh3_64_intdigest(data := file.read(size)) != checksum
            ):
                return
            yield data
