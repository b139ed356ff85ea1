"""Folders that are tables: `day=2026-03-01/` gives its files a column, and Delta's are refused."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from urllib.parse import unquote

from spillmr.errors import InputError
from spillmr.system.files import file_system_of, kind_at

Partition = tuple[tuple[str, str], ...]

_PARTITION = re.compile(r"([^.=][^=]*)=(.*)", re.DOTALL)
_HIVES_DEFAULT = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
_ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?\Z")


def is_partition(name: str) -> bool:
    return bool(_PARTITION.fullmatch(name))


def depth_of(path: str) -> int:
    return len(list(filter(None, path.split("/"))))


@lru_cache(64)
def partition_of(folder: str, ignored: int) -> Partition:
    """The names and values of a path's `name=value` folders, after the first `ignored`."""
    values: dict[str, str] = {}
    for found in filter(
        None, map(_PARTITION.fullmatch, [*filter(None, folder.split("/"))][ignored:])
    ):
        try:
            name, value = (unquote(part.encode(), errors="strict") for part in found.groups())
        except UnicodeError:
            raise InputError(f"{folder}: the partition {found[0]!r} is not UTF-8") from None
        value = "" if value == _HIVES_DEFAULT else value
        if values.setdefault(name, value) != value:
            raise InputError(f"{folder}: its folders give column {name} two values")
    return tuple(values.items())


class VersionedTables:
    """Refuses tables whose folders keep superseded files, which only their logs can tell apart."""

    def __init__(self) -> None:
        self._named: dict[str, str] = {}
        self._table_around = cache(self._find_table_around)
        self._kind_of = cache(_kind_of_table)

    def expect(self, paths: Iterable[str]) -> None:
        """Files in one file system, which will be checked."""
        folders = {above for each in set(map(os.path.dirname, paths)) for above in _outwards(each)}
        inner = [os.path.join(folder, name) for folder in folders for name in (*_LOGS, "metadata")]
        if inner:
            file_system_of(inner[0]).will_list(inner, is_deep=False)

    def check_folder(self, folder: str) -> None:
        if kind := _kind_of_table(folder):
            raise _refusal(folder, kind)

    def check_file(self, path: str, was_named: bool) -> None:
        """A Parquet file may be read by its name, but a second is a shell's glob."""
        table = self._table_around(os.path.dirname(path))
        if table and not (was_named and self._named.setdefault(table[0], path) == path):
            raise _refusal(*table)

    def _find_table_around(self, folder: str) -> tuple[str, str] | None:
        folder = file_system_of(folder).resolve(folder or os.curdir)
        return next(((at, kind) for at in _outwards(folder) if (kind := self._kind_of(at))), None)


def _outwards(folder: str) -> Iterator[str]:
    """It, and those above it that may be its table's."""
    yield folder
    above, name = os.path.split(folder)
    # Besides partitions, Iceberg has `data`, and Delta random prefixes of two characters.
    if "/" in above and (is_partition(name) or name == "data" or len(name) == 2):
        yield from _outwards(above)


def _kind_of_table(folder: str) -> str | None:
    for name, kind in _LOGS.items():
        if kind_at(os.path.join(folder, name, "")) == "folder":
            return kind
    if kind_at(metadata := os.path.join(folder, "metadata", "")) == "folder":
        names = (name for name, _ in file_system_of(metadata).entries(metadata))
        return "an Iceberg" if any(map(_ICEBERG_METADATA.search, names)) else None
    return None


def _refusal(folder: str, kind: str) -> InputError:
    return InputError(
        f"{folder} is {kind} table, whose folder also holds files that were replaced or deleted; "
        "export its current version as plain Parquet"
    )
