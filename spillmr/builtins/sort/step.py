"""The step that `sort` runs: lines as pairs, and back."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from spillmr import First, GroupBatch, Job
from spillmr.builtins.cells import with_either_mark
from spillmr.builtins.sort.keys import fields_at, fields_by_tabs_or_blanks
from spillmr.builtins.sort.plan import SortPlan
from spillmr.columns import (
    Column,
    Numerals,
    bytes_of,
    holds_any,
    join_bytes,
    numbers_in,
    sortable,
    split_lines,
    take,
    to_list,
)


def step_for(plan: SortPlan, unique: bool) -> Job:
    if plan.keeps_pairs:
        return _SortPairs(plan, unique)
    if plan.is_own_key and not (unique or plan.header_line) and plan.spec.format == "bytes":
        return _SortKeys(plan)
    return _SortLines(plan, unique)


class _SortKeys(Job):
    """Enough by itself where the sorted keys are the result."""

    partitioner = "range"
    output_format = "text"
    columns = ("line",)

    def __init__(self, plan: SortPlan, unique: bool = False) -> None:
        self._plan, self._unique, self.inputs = plan, unique, {"": plan.spec}
        if unique:
            self.combiner = First()

    def map_batch(self, path: str, batch: pa.RecordBatch) -> Iterator[Any]:
        plan, lines = self._plan, batch.column(batch.num_columns - 1)
        if plan.is_own_key:
            yield lines, ()
        else:
            yield self._keys_of(batch, lines) if plan.keys else sortable(lines, True), lines

    def _keys_of(self, batch: pa.RecordBatch, lines: Column) -> Column:
        plan = self._plan
        if plan.reads_a_step and not plan.delimiter:  # Its first line was not there to be seen.
            cells = fields_by_tabs_or_blanks(lines, plan.positions)
        else:
            cells = batch.columns[:-1] or fields_at(lines, plan.positions, plan.delimiter)
        return join_bytes([self._key_bytes(batch, *each) for each in enumerate(cells)])

    def _key_bytes(self, batch: pa.RecordBatch, number: int, cells: Column) -> Column:
        plan, key = self._plan, self._plan.keys[number]
        if key.numeric and plan.spec.format != "bytes":
            return sortable(numbers_in(batch, number, plan.decimal_comma), key.descending)
        if key.numeric and plan.reads_a_step and plan.decimal_comma:
            return sortable(with_either_mark(cells, key.column), key.descending)
        if key.numeric:
            return sortable(Numerals(cells, key.column, plan.decimal_comma), key.descending)
        text = cells.view(pa.binary())
        text = text.fill_null(b"") if text.null_count else text
        is_last = number == len(plan.keys) - 1
        return text if is_last and not key.descending else sortable(text, key.descending)


class _SortPairs(_SortKeys):
    """Puts the pairs of the step before in the order of their lines, so they keep their types."""

    output_format = "tsv"

    def __init__(self, plan: SortPlan, unique: bool) -> None:
        super().__init__(plan, unique)
        self.columns = plan.columns or None  # type: ignore[assignment]

    def map_batch(self, path: str, batch: pa.RecordBatch) -> Iterator[Any]:
        for keys, _ in super().map_batch(path, batch.select(["line"])):
            yield keys, (batch["key"], batch["value"])

    def reduce_stream(self, batches: Iterator[GroupBatch]) -> Iterator[Any]:
        for batch in batches:
            pairs = batch.values
            if self._unique:
                pairs = take(pairs, batch.starts)[int(batch.continues) :]
            if pa.types.is_struct(pairs.type):
                yield tuple(pairs.flatten())
            elif len(pairs):  # Pairs of several types.
                yield tuple(map(list, zip(*to_list(pairs), strict=True)))


class _SortLines(_SortKeys):
    def reduce_stream(self, batches: Iterator[GroupBatch]) -> Iterator[Any]:
        if self._plan.header_line and self.context.number == 0:
            yield self._plan.header_line.split(b"\n"), ()
        for batch in batches:
            yield self._lines(batch), ()

    def _lines(self, batch: GroupBatch) -> Column:
        is_own_key = self._plan.is_own_key
        if self._unique:
            firsts = batch.keys if is_own_key else take(batch.values, batch.starts)
            lines = firsts[int(batch.continues) :]
        else:
            lines = batch.key_of_each_value() if is_own_key else batch.values
        if self._plan.spec.format == "csv" and holds_any(lines, b"\n"):
            # The text format holds lines, and a quoted cell may span several.
            lines = split_lines(bytes_of(join_bytes([lines, b"\n"])))
        return lines
