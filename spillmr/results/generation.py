"""A result directory as it was when a reader opened it, whatever is published there later."""

import contextlib
import copy
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Self

import xxhash

from spillmr.errors import DamagedError, InputError, SpillmrError
from spillmr.results import remote
from spillmr.system.files import Version, file_system_of, kind_at
from spillmr.system.objects import urls

if TYPE_CHECKING:
    from spillmr.results.pages import Pages

Scan = dict[str, range]
OPENED_REMOTELY = "spillmr.open_result"


class Generation:
    """Its files are spillmr's own, so one that cannot be read is damage."""

    def __init__(self, directory: str) -> None:
        self.name = self.location = directory
        self.folder = file_system_of(directory).snapshot(directory)
        self.success = b""
        """The manifest's checksum, once that has been read."""

    def path_of(self, name: str) -> str:
        """For messages."""
        return os.path.join(self.location, name)

    def scanning(self, indexes: Scan, parts: Scan, together: int, room: int) -> Self:
        """The same, for one who will read these bytes. `Pages` has the arguments' meaning."""
        return self

    def size_of(self, name: str) -> int:
        try:
            return self.folder.status(name).size
        except OSError as error:
            raise self._unreadable(name, error) from None

    def read(self, name: str, offset: int, size: int) -> bytes:
        """Nothing stays open, so any number of parts can be merged."""
        try:
            data = self._read(name, offset, size)
        except OSError as error:
            raise self._unreadable(name, error) from None
        if len(data) != size:
            raise DamagedError(f"{self.path_of(name)} is truncated")
        return data

    def _read(self, name: str, offset: int, size: int) -> bytes:
        with self.folder.open(name) as file:
            # A damaged index may ask for more bytes than there is memory.
            return file.read_at(offset, size) if offset + size <= file.status().size else b""

    def read_whole(self, name: str) -> bytes:
        return self.read(name, 0, self.size_of(name))

    def find(self, name: str) -> bytes | None:
        """A whole file, if there is one of that name."""
        try:
            is_there = self.folder.status(name).kind == "file"
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None
        return self.read_whole(name) if is_there else None

    def _unreadable(self, name: str, error: OSError) -> SpillmrError:
        return DamagedError(f"cannot read {self.path_of(name)}: {error.strerror}")


class RemoteGeneration(Generation):
    """One that a run published in an object store, or a result directory that was copied there."""

    def __init__(self, url: str) -> None:
        if not url.startswith(urls.STORES):
            raise InputError(f"{urls.shown(url)} is on a web server, which cannot hold a result")
        urls.check(url)
        sys.audit(OPENED_REMOTELY, url.rstrip("/"))  # No hook sees a request, or what it was for.
        with _reading(url):
            super().__init__(remote.published_generation(url.rstrip("/")) or url.rstrip("/"))
        self.name = url
        self._pages: Pages | None = None
        self._lists_sizes = False

    def scanning(self, indexes: Scan, parts: Scan, together: int, room: int) -> Self:
        from spillmr.results.pages import Pages

        scanning = copy.copy(self)
        scanning._pages = Pages(self.location, [indexes, parts], together, room)
        scanning._lists_sizes = len(parts) > 1
        return scanning

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Of every object, by its name."""
        from spillmr.system.objects import store

        with _reading(self.name):
            found = store.listing(self.location)
            return {each.url[len(self.location) + 1 :]: each.size for each in found}

    def size_of(self, name: str) -> int:
        from spillmr.system.objects import store

        if self._lists_sizes and name in self.sizes:
            return self.sizes[name]
        try:
            return store.head(self.path_of(name)).size
        except OSError as error:
            raise self._unreadable(name, error) from None

    def _read(self, name: str, offset: int, size: int) -> bytes:
        from spillmr.system.objects import store

        if self._pages:
            return self._pages.read(name, offset, size)
        return store.read(self.path_of(name), offset, size)

    def read_whole(self, name: str) -> bytes:
        if (data := self.find(name)) is None:
            raise DamagedError(f"{self.path_of(name)} is missing")
        return data

    def find(self, name: str) -> bytes | None:
        from spillmr.system.objects import store

        with _reading(self.name), contextlib.suppress(FileNotFoundError):
            return store.read(self.path_of(name))
        self.check_is_kept()
        return None

    def _unreadable(self, name: str, error: OSError) -> SpillmrError:
        if not isinstance(error, FileNotFoundError):
            return InputError(f"cannot read {self.path_of(name)}: {error.strerror}")
        self.check_is_kept()
        return super()._unreadable(name, error)

    def check_is_kept(self) -> None:
        """When something is missing: that is no damage if the generation has been swept."""
        if place := remote.place_of(self.location):
            with _reading(self.name):
                now = remote.Published.at(place.output)
            if now.current and place.generation not in (now.current, now.previous):
                raise InputError(
                    f"{self.location} is gone: {place.output} keeps only its last two results, "
                    "and this is not one of them; open the output again for the newest"
                )


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None


def generation_at(directory: str) -> Generation:
    return (RemoteGeneration if urls.is_url(directory) else Generation)(directory)


def version_of_result(path: str) -> str | None:
    """Changes if anything in a result directory or file does, but not when it is published."""
    if urls.is_url(path):
        with _reading(path):
            return _version_of_objects(path)
    return None if kind_at(path) is None else _digest(_versions(path, ""))


def _digest(versions: Iterable[tuple[str, Version | str]]) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(sorted(versions)).encode())


def _version_of_objects(url: str) -> str | None:
    from spillmr.system.objects import store

    objects = store.listing(remote.published_generation(url) or url)
    if versions := [(each.url, each.etag) for each in objects]:
        return _digest(versions)
    return remote.Note.on(url).version or None


def _versions(path: str, name: str) -> Iterator[tuple[str, Version]]:
    system = file_system_of(path)
    with contextlib.suppress(OSError):  # What cannot be seen is missing, which is a change too.
        if (status := system.status(path)).kind != "folder":
            yield name, status.content_version
            return
        for entry, kind in system.entries(path):
            inner = os.path.join(path, entry), os.path.join(name, entry)
            yield from [(inner[1], 0)] if kind == "link" else _versions(*inner)
