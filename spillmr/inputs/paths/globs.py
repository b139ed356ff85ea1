"""Expanding a glob. Unlike the standard library's, it fails where it cannot look."""

import glob
import os
import re
from collections.abc import Callable, Hashable, Iterator
from fnmatch import translate
from functools import cache
from itertools import takewhile

from spillmr.results.remote import OWN, lock_prefix, published_generation
from spillmr.system.files import FileSystem, file_system_of
from spillmr.system.objects.urls import is_url

SKIPPED_PREFIXES = (".", "_")
"""Such names, as in `.git` or `_temporary`, are not data unless they are asked for."""


def expand(pattern: str, is_own: Callable[[str], bool]) -> set[str]:
    """The paths that match, looking in no folder that `is_own`.

    Raises `OSError` for a folder that may hold a match and cannot be listed or searched, and for a
    broken link that may stand for such a folder.
    """
    start = fixed_prefix(pattern) if is_url(pattern) else "/" if pattern.startswith("/") else ""
    parts = re.split("/+", pattern[len(start) :].lstrip("/"))
    if parts[-1] == "**":
        parts.append("*")
    return set(_Walk(file_system_of(pattern), is_own).matches(start, parts, frozenset()))


def fixed_prefix(pattern: str) -> str:
    """The folders before the first that has a wildcard."""
    return "/".join(takewhile(lambda part: not glob.has_magic(part), pattern.split("/")))


class _Walk:
    def __init__(self, system: FileSystem, is_own: Callable[[str], bool]) -> None:
        self._system, self._is_own = system, is_own
        self._generation_of = cache(published_generation)  # Asked twice, it might give two.

    def matches(self, folder: str, parts: list[str], above: frozenset[Hashable]) -> Iterator[str]:
        """`above` has the folders that `**` is inside, so that it follows no link in a circle."""
        part, rest = parts[0], parts[1:]
        if part == "**":
            self._system.will_list([folder], is_deep=True)
            above |= {self._system.status(folder or os.curdir).identity}
            yield from self.matches(folder, rest, above)
        places = self._places_of(folder)
        for path in (p for each in places for p in self._candidates(each, part, len(rest))):
            if not rest:
                yield path
            elif (identity := self._folder_at(path)) is not None:
                if part != "**":
                    yield from self.matches(path, rest, above)
                elif identity not in above:
                    yield from self.matches(path, parts, above)

    def _places_of(self, folder: str) -> list[str]:
        """An output in a store stands for its published generation, as it does on a disk."""
        if is_url(folder) and not self._is_own(output := folder.rstrip("/")):
            may_be_one = self._is_there(f"{output}/{OWN}/") and self._is_there(
                f"{lock_prefix(output)}/"
            )
            if may_be_one and (generation := self._generation_of(output)):
                return [folder, generation]
        return [folder]

    def _folder_at(self, path: str) -> Hashable | None:
        try:
            status = self._system.status(path)
        except OSError:
            if self._is_own(path):  # A link to the output, which is not there yet.
                return None
            raise
        return status.identity if status.kind == "folder" and not self._is_own(path) else None

    def _candidates(self, folder: str, part: str, parts_left: int) -> list[str]:
        """The folder's entries that one part of a pattern matches."""
        if not glob.has_magic(part):
            # In a store, an object may have a folder's name.
            path = os.path.join(folder, part) + "/" * bool(parts_left and is_url(folder))
            return [path] if self._is_there(path) else []
        fits = re.compile(translate(part)).match
        kinds = {
            os.path.join(folder, name): kind
            for name, kind in self._system.entries(folder or os.curdir)
            if (not name.startswith(SKIPPED_PREFIXES) or name[0] == part[0])
            and fits(name.removesuffix("/"))
            and not (parts_left and kind == "file")
            and not (name == OWN and is_url(folder))
        }
        self._system.will_list((p for p in kinds if kinds[p] == "folder"), is_deep=parts_left > 1)
        return list(kinds)

    def _is_there(self, path: str) -> bool:
        """A link is, even a broken one."""
        try:
            return bool(self._system.link_target(path) or self._system.status(path))
        except FileNotFoundError:
            return False
