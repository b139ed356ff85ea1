"""The built-in places for spills. `spillmr.job.policies.Store` is what they have in common."""

import os
from collections.abc import Iterable

from spillmr.system import fs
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
    """A spill is an object under a prefix, and its handle is the URL."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def put(self, chunks: Iterable[memoryview], scratch: str) -> str:
        return super().put(chunks, self._prefix)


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
