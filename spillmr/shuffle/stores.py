"""The built-in places for spills. `spillmr.job.policies.Store` is what they have in common."""

import os
from collections.abc import Iterable

from spillmr.system import fs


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


class InMemory:
    """A spill is its own handle, so it travels with the tasks."""

    def put(self, chunks: Iterable[memoryview], scratch: str) -> bytes:
        return b"".join(chunks)

    def get(self, handle: bytes, offset: int, size: int) -> bytes:
        return handle[offset : offset + size]

    def delete(self, handle: bytes) -> None:
        pass
