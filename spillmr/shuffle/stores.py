"""The built-in places for spills. `spillmr.job.policies.Store` is what they have in common."""

import os
from collections.abc import Iterable
from contextlib import ExitStack

from spillmr.system import fs, tuning
from spillmr.system.objects.urls import is_url


class LocalDisk:
    """A spill is a file in scratch, and its handle is the path."""

    def put(self, chunks: Iterable[memoryview], scratch: str) -> str:
        path = os.path.join(scratch, fs.unique_name("spill"))
        fs.write_file(path, chunks)
        return path

    def get(self, handle: str, offset: int, size: int) -> bytes:
        return fs.read_range(handle, offset, size)

    def delete(self, handle: str) -> None:
        fs.remove(handle)


class InObjects(LocalDisk):
    """A spill is an object under a prefix, and its handle is the URL; or else `URL@OFFSET`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def put(self, chunks: Iterable[memoryview], scratch: str) -> str:
        return super().put(chunks, self.prefix)

    def get(self, handle: str, offset: int, size: int) -> bytes:
        url, start = place_of(handle)
        return super().get(url, start + offset, size)

    def delete(self, handle: str) -> None:
        super().delete(place_of(handle)[0])


class InOneObject(InObjects):
    """Spills end to end in one upload, which goes on while the next is made.

    They can be read only once `uploading` is closed, and are deleted together.
    """

    def __init__(self, prefix: str, uploading: ExitStack) -> None:
        super().__init__(prefix)
        self._uploading, self._url = uploading, ""
        self._file: fs.NewFile | None = None

    def put(self, chunks: Iterable[memoryview], scratch: str) -> str:
        if self._file is None or self._file.size > tuning.SPILLS_IN_ONE_OBJECT:
            self._uploading.close()
            self._url = os.path.join(self.prefix, fs.unique_name("spill"))
            self._file = self._uploading.enter_context(fs.NewFile(self._url))
        handle = f"{self._url}@{self._file.size}"
        for chunk in chunks:
            self._file.write(chunk)
        return handle


def place_of(handle: str) -> tuple[str, int]:
    """The file or object that holds a spill, and where it starts there."""
    url, _, start = handle.rpartition("@")
    return (url, int(start)) if start.isdecimal() else (handle, 0)


def store_at(scratch: str) -> LocalDisk:
    return InObjects(scratch) if is_url(scratch) else LocalDisk()


class InMemory:
    """A spill is its own handle, so it travels with the tasks."""

    def put(self, chunks: Iterable[memoryview], scratch: str) -> bytes:
        return b"".join(chunks)

    def get(self, handle: bytes, offset: int, size: int) -> bytes:
        return handle[offset : offset + size]

    def delete(self, handle: bytes) -> None:
        pass
