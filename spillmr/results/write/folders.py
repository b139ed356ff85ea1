"""The folders of a partitioned result, such as `day=2026-03-01/`, and which row goes in which."""

import errno
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.cells import is_container
from spillmr.codec.keys import encode_element
from spillmr.errors import InputError, JobError, OutputError, UsageError, brief
from spillmr.job.names import Names
from spillmr.results.manifest import Part, folders_above
from spillmr.results.survey import Columns
from spillmr.results.table import Table
from spillmr.results.write.writer import WrittenPart
from spillmr.system import fs
from spillmr.system.objects.urls import is_url

MOST_FOLDERS = 20_000
"""The main process holds about 1 KB for each, within the least `--memory`."""
_LONGEST_NAME = 255
_NULL = "__HIVE_DEFAULT_PARTITION__"
_UNSAFE_IN_A_VALUE = rf"(?a)[^\w.~-](?<=[\0-\x7f])|\A(?=(?i:null)\Z|{_NULL}\Z)."
"""DuckDB takes "null" for none. Other letters than ASCII's stay, as Spark would not join bytes."""
_UNSAFE_IN_A_NAME = r"(?a)[^\w .~-](?<=[\0-\x7f])|\A[._]"
"""Readers pass over what starts with a dot or an underscore."""


def folder_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """The positions of the columns that are partitioned by."""
    try:
        positions = list(map(Names(names, "the result").match, wanted))
    except InputError as error:
        raise UsageError(f"--partition-by: {error}") from None
    if len(set(positions)) < len(positions):
        raise UsageError("--partition-by names a column twice")
    if len(positions) == len(names):
        raise UsageError("--partition-by names every column, which leaves none for the files")
    return positions


def folder_cells(table: Table, columns: Columns, positions: Sequence[int]) -> list[Column]:
    """The text of these columns, which is the same in every format."""
    fields, cells = columns.arrange(table), []
    for at in positions:
        if (field := fields[at]) is None:
            cells.append(pa.nulls(table.size, pa.binary()))
            continue
        field.respell("tsv")
        if any(map(is_container, field.distinct_shapes())):
            raise _unfit(columns.names[at], "a list, dict or other container")
        if not buffers.is_utf8(field.text):
            raise _unfit(columns.names[at], "bytes or text that is not UTF-8")
        cells.append(field.text)
    return cells


def folder_name(names: Sequence[str], values: Sequence[str | None]) -> str:
    """Different values give different names, and none that leaves the result or is hidden."""
    levels = []
    for name, value in zip(names, values, strict=True):
        text = _NULL if value is None else re.sub(_UNSAFE_IN_A_VALUE, _escape, value)
        levels.append(f"{re.sub(_UNSAFE_IN_A_NAME, _escape, name)}={text}")
        if len(levels[-1].encode()) > _LONGEST_NAME:
            raise _unfit(name, f"{brief(value)}, with which it would pass {_LONGEST_NAME} bytes")
    return "/".join(levels)


def check_folder_count(count: int) -> None:
    if count > MOST_FOLDERS:
        raise JobError(
            f"--partition-by would make more than {MOST_FOLDERS:,} folders; "
            "choose columns with fewer values, such as the month and not the day"
        )


class Tree:
    """The folders that one task makes, in a directory of its own."""

    def __init__(self, path: str) -> None:
        self._path, self._made = path, set[str]()
        if not is_url(path):
            with fs.writing_in(os.path.dirname(path)):
                os.mkdir(path)

    def make_room_for(self, part: str) -> None:
        for folder in () if is_url(self._path) else folders_above(part):
            if folder not in self._made:
                self._made.add(folder)
                with fs.writing_in(self._path):
                    _refusing_alike(folder, os.mkdir, f"{self._path}/{folder}")


def join_trees(trees: list[WrittenPart], path: str, part_name: Callable[[int], str]) -> list[Part]:
    """Make one directory of the tasks' own, and list its parts in order.

    This is serial, so it moves all that it can at once: the first tree, and of each other any
    folder that is new. Only in a folder that tasks share is a file moved by itself.
    """
    owners: dict[str, int] = {}
    files: Counter[str] = Counter()
    os.rename(trees[0].path, path)
    for task, tree in enumerate(trees):
        for part in tree.parts:
            is_placed = task == 0
            for folder in folders_above(part.name):
                if not is_placed and folder not in owners:
                    _refusing_alike(folder, os.rename, f"{tree.path}/{folder}", f"{path}/{folder}")
                is_placed |= owners.setdefault(folder, task) == task
            if not is_placed:
                files[folder] += 1
                old, part.name = tree.path_of(part), f"{folder}/{part_name(files[folder])}"
                os.rename(old, f"{path}/{part.name}")
            part.index_file = task
    return in_order(trees)


def in_order(trees: list[WrittenPart]) -> list[Part]:
    return sorted((part for tree in trees for part in tree.parts), key=_place_of)


def _place_of(part: Part) -> bytes:
    """As the folders' cells were sorted: by their bytes, and None last."""
    return b"".join(encode_element(c if c is None else c.encode()) for c in part.partition)


def _refusing_alike(folder: str, make: Callable[..., None], *paths: str) -> None:
    try:
        make(*paths)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
        raise OutputError(
            f"the file system takes the folder {folder} for another value's, as it may if they "
            "differ only in case or accents; make those values alike, or write elsewhere"
        ) from None


def _escape(found: re.Match[str]) -> str:
    return f"%{ord(found[0]):02X}"


def _unfit(column: str, what: str) -> JobError:
    return JobError(f"--partition-by {column}: a folder's name cannot hold {what}")
