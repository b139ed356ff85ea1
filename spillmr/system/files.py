"""The file system, as everything that lists or reads an input or a result sees it.

It can list a folder, read a range of a file, and give a file's *version*: a number that means
nothing by itself, and differs once the file does. Inodes, times and descriptors stay below it, so
that another store needs only these protocols. A failure is an `OSError` that has the path.
"""

import io
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Literal, Protocol, Self, TypeAlias

from spillmr.system.local_files import LocalFiles
from spillmr.system.objects import urls

Version: TypeAlias = int
"""Never 0. It is the same in every process, and from one run to the next."""
Kind: TypeAlias = Literal["file", "folder", "link", "other"]
Change: TypeAlias = Literal["replaced", "written", "relabelled"]
"""Another file has the name; its bytes may differ; or only such as its mode or owner does."""


class Status(Protocol):
    @property
    def kind(self) -> Kind: ...

    @property
    def size(self) -> int: ...

    @property
    def identity(self) -> Hashable:
        """Equal for all the paths that lead to one folder."""

    @property
    def version(self) -> Version:
        """Changes with every write, even one that puts the file's size and time back."""

    @property
    def content_version(self) -> Version:
        """Easier to fool, but it survives renaming the file or changing who may read it."""

    def change_since(self, version: Version) -> Change | None: ...


class OpenFile(Protocol):
    """It stays the file that was opened, whatever takes its name."""

    @property
    def local_path(self) -> str | None:
        """For a library that is faster when it reads a local file by itself."""

    def read_at(self, offset: int, size: int) -> bytes:
        """Fewer bytes only at the end. A pipe ignores the offset, and gives what it has."""

    def will_read(self, ranges: Sequence[tuple[int, int]], room: int) -> None:
        """These offsets and sizes come next, in order. `room` bytes may be fetched ahead."""

    def status(self) -> Status: ...

    def is_being_written(self, version: Version) -> bool:
        """Whether whoever wrote that version may be about to add to it."""

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *failure: object) -> None: ...


class Folder(Protocol):
    """Files, by their paths from one place."""

    def status(self, path: str) -> Status:
        """Of what the path leads to, through any link."""

    def entries(self, path: str) -> Iterator[tuple[str, Kind]]:
        """The names in a folder, in no order. Links are not followed."""

    def open(self, path: str) -> OpenFile: ...


class FileSystem(Folder, Protocol):
    def open_pipe(self, path: str) -> OpenFile:
        """What can be read only once, from its start. `-` is standard input."""

    def will_list(self, paths: Iterable[str], is_deep: bool) -> None:
        """These folders come next; if `is_deep`, so does all that lies below them."""

    def snapshot(self, path: str) -> Folder:
        """A folder as it is now, even if another is published in its place. It can be pickled."""

    def resolve(self, path: str) -> str:
        """The absolute path, with no link in it."""

    def link_target(self, path: str) -> str | None:
        """None unless the path is a link, which may be broken."""


LOCAL: FileSystem = LocalFiles()
MOUNTED: dict[str, FileSystem] = {}
"""Other file systems, by how their paths begin."""


def file_system_of(path: str) -> FileSystem:
    for prefix, system in MOUNTED.items():
        if path.startswith(prefix):
            return system
    if path.startswith(urls.STORES):
        from spillmr.system.objects.listing import ObjectFiles

        return ObjectFiles.in_use()
    return LOCAL


def kind_at(path: str) -> Kind | None:
    """What the path leads to. None if there is nothing, or it cannot be seen."""
    try:
        return file_system_of(path).status(path).kind
    except (OSError, ValueError):
        return None


class RangeFile(io.RawIOBase):
    """A function that reads ranges, dressed for a library that wants a file."""

    def __init__(self, read_at: Callable[[int, int], bytes], size: int) -> None:
        self._read_at, self._size, self._position = read_at, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        data = self._read_at(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data
