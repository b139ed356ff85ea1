"""A result directory as it was when a reader opened it, whatever is published there later."""

import contextlib
import os
from collections.abc import Iterator

import xxhash

from spillmr.errors import DamagedError
from spillmr.system.files import Version, file_system_of, kind_at


class Generation:
    """Its files are spillmr's own, so one that cannot be read is damage."""

    def __init__(self, directory: str) -> None:
        self.name = directory
        self.folder = file_system_of(directory).snapshot(directory)

    def path_of(self, name: str) -> str:
        """For messages."""
        return os.path.join(self.name, name)

    def size_of(self, name: str) -> int:
        try:
            return self.folder.status(name).size
        except OSError as error:
            raise self._unreadable(name, error) from None

    def read(self, name: str, offset: int, size: int) -> bytes:
        """Nothing stays open, so any number of parts can be merged."""
        try:
            with self.folder.open(name) as file:
                # A damaged index may ask for more bytes than there is memory.
                is_inside = offset + size <= file.status().size
                if is_inside and len(data := file.read_at(offset, size)) == size:
                    return data
        except OSError as error:
            raise self._unreadable(name, error) from None
        raise DamagedError(f"{self.path_of(name)} is truncated")

    def _unreadable(self, name: str, error: OSError) -> DamagedError:
        return DamagedError(f"cannot read {self.path_of(name)}: {error.strerror}")


def version_of_result(path: str) -> str | None:
    """Changes if anything in a result directory or file does, but not when it is published."""
    if kind_at(path) is None:
        return None
    return xxhash.xxh3_128_hexdigest(ascii(sorted(_versions(path, ""))).encode())


def _versions(path: str, name: str) -> Iterator[tuple[str, Version]]:
    system = file_system_of(path)
    with contextlib.suppress(OSError):  # What cannot be seen is missing, which is a change too.
        if (status := system.status(path)).kind != "folder":
            yield name, status.content_version
            return
        for entry, kind in system.entries(path):
            inner = os.path.join(path, entry), os.path.join(name, entry)
            yield from [(inner[1], 0)] if kind == "link" else _versions(*inner)
