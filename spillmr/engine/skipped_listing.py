"""The skipped records of a whole run, as the user is told of them: by file, then by line.

There may be more of them than fit in memory, so they are sorted as any other rows are.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from spillmr.errors import printable
from spillmr.inputs.places import numbers_in_file
from spillmr.results.manifest import SKIPPED, Span
from spillmr.shuffle.merge import Merger
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.spiller import Combining, Layout, Spiller, TableSizes
from spillmr.shuffle.stores import LocalDisk
from spillmr.system import fs, tuning
from spillmr.system.budget import Budget
from spillmr.tasks.skipped import Skipped, Stretch

_SHOWN = 20


class _Record(msgspec.Struct, gc=False, omit_defaults=True):
    file: str
    line: int
    cause: str
    unit: str = "line"
    """What `line` counts."""


class SkippedListing:
    def __init__(self, tasks: list[Skipped], storage: Storage, budget: Budget) -> None:
        """The inputs are read now, to count their lines, and not again."""
        self.count = sum(task.count for task in tasks)
        self._storage, self._budget = replace(storage, store=LocalDisk()), budget.among(1)
        room = tuning.SKIPPED_SORTED_IN_MEMORY
        spiller = Spiller(self._storage, Layout(), Combining(), TableSizes(room, room, room))
        records = _records(tasks)
        ranks: dict[str, int] = {}
        while some := list(islice(records, tuning.SKIPPED_LISTED_AT_ONCE)):
            order = [(ranks.setdefault(each.file, len(ranks)), each.line) for each in some]
            keys = pa.array(np.array(order, ">u8").view("V16").ravel().tolist(), pa.binary())
            spiller.add(Rows.of(keys, pa.array(map(msgspec.json.encode, some), pa.binary())))
        self._spills = spiller.close()

    def _lines(self) -> Iterator[list[bytes]]:
        runs = [self._storage.read(spill) for spill in self._spills]
        for batch in Merger.within(self._budget, self._storage, self._spills, 4).merge(runs):
            yield batch.values().to_pylist()

    def write(self, directory: str, durable: bool) -> Span | None:
        """Write the result's list, if there is anything to put in it."""
        if not self.count:
            return None
        hasher = xxhash.xxh3_64()
        with fs.NewFile(os.path.join(directory, SKIPPED), durable) as file:
            for lines in self._lines():
                hasher.update(data := b"\n".join([*lines, b""]))
                file.write(data)
        return Span(0, file.size, hasher.hexdigest())

    def message(self, result_directory: str | None) -> str:
        message = f"skipped {self.count:,} bad record{'s' * (self.count > 1)}"
        if result_directory:
            return f"{message}; see {os.path.join(result_directory, SKIPPED)}"
        first = islice(chain.from_iterable(self._lines()), _SHOWN)
        shown = (msgspec.json.decode(line, type=_Record) for line in first)
        lines = [f"{each.file}, {each.unit} {each.line}: {each.cause}" for each in shown]
        if self.count > _SHOWN:
            lines.append("... (a result directory lists them all)")
        return "\n  ".join([f"{message}:", *lines])


def _records(tasks: list[Skipped]) -> Iterator[_Record]:
    def stretches() -> Iterator[Stretch]:
        return chain.from_iterable(task.stretches() for task in tasks)

    origins = (stretch.origin for stretch in stretches())
    groups = iter(lambda: list(islice(origins, tuning.SKIPPED_ORIGINS_AT_ONCE)), [])
    starts = chain.from_iterable(map(numbers_in_file, groups))
    for (origin, numbers, causes), start in zip(stretches(), starts, strict=True):
        # msgspec leaves a default out only if it is the very same object.
        file, unit = printable(origin.file.path), sys.intern(origin.unit)
        for number, cause in zip(numbers, causes, strict=True):
            yield _Record(file, start + number, printable(cause), unit)
