"""Expanding a glob. Unlike the standard library's, it fails where it cannot look."""

import glob
import os
import re
import stat
from collections.abc import Callable, Iterator
from fnmatch import translate

Identity = tuple[int, int]
SKIPPED_PREFIXES = (".", "_")
"""Such names, as in `.git` or `_temporary`, are not data unless they are asked for."""


def expand(pattern: str, is_own: Callable[[str], bool]) -> set[str]:
    """The paths that match, looking in no folder that `is_own`.

    Raises `OSError` for a folder that may hold a match and cannot be listed or searched, and for a
    broken link that may stand for such a folder.
    """
    parts = re.split("/+", pattern.lstrip("/"))
    if parts[-1] == "**":
        parts.append("*")
    start = "/" if pattern.startswith("/") else ""
    return set(_Walk(is_own).matches(start, parts, frozenset()))


class _Walk:
    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own

    def matches(self, folder: str, parts: list[str], above: frozenset[Identity]) -> Iterator[str]:
        """`above` has the folders that `**` is inside, so that it follows no link in a circle."""
        part, rest = parts[0], parts[1:]
        if part == "**":
            above |= {identity_of(os.stat(folder or os.curdir))}
            yield from self.matches(folder, rest, above)
        for path in _candidates(folder, part, only_folders=bool(rest)):
            if not rest:
                yield path
            elif identity := self._folder_at(path):
                if part != "**":
                    yield from self.matches(path, rest, above)
                elif identity not in above:
                    yield from self.matches(path, parts, above)

    def _folder_at(self, path: str) -> Identity | None:
        try:
            status = os.stat(path)
        except OSError:
            if self._is_own(path):  # A link to the output, which is not there yet.
                return None
            raise
        is_wanted = stat.S_ISDIR(status.st_mode) and not self._is_own(path)
        return identity_of(status) if is_wanted else None


def identity_of(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def _candidates(folder: str, part: str, only_folders: bool) -> list[str]:
    """The folder's entries that one part of a pattern matches."""
    if not glob.has_magic(part):
        try:
            os.lstat(path := os.path.join(folder, part))
        except FileNotFoundError:
            return []
        return [path]
    fits = re.compile(translate(part)).match
    with os.scandir(folder or os.curdir) as entries:
        return [
            os.path.join(folder, entry.name)
            for entry in entries
            if (not entry.name.startswith(SKIPPED_PREFIXES) or entry.name[0] == part[0])
            and fits(entry.name)
            and not (only_folders and entry.is_file(follow_symlinks=False))
        ]
