"""The `join` built-in.

The right side is read first, and values keep their input order, so a key's right rows reach the
reducer before its left rows: they are held, on disk if need be, while the left rows stream past.
A row is a flag for its side and *slots*, which the two sides share where their types agree.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa

from spillmr.builtins.cells import as_keys, as_text, distinct_names, key_names
from spillmr.builtins.join_rows import Joiner
from spillmr.codec.buffers import Column
from spillmr.codec.user_columns import engine_type
from spillmr.engine.options import Options
from spillmr.engine.reduce_forms import GroupBatch
from spillmr.errors import BadRecord, InputError, UsageError
from spillmr.inputs.csv_records import COLUMN_HINT
from spillmr.inputs.reading import InputFile
from spillmr.inputs.schema import JSON_SAMPLE_BYTES, columns_of
from spillmr.job import Input, Job
from spillmr.names import find_column, match_column
from spillmr.units import format_size


class _Side(NamedTuple):
    keys: list[str]
    """The key columns, as its files spell them."""
    others: dict[str, pa.DataType]


class Join(Job):
    """Join LEFT and RIGHT. A row is the key columns, the left columns and the right columns.

    Example: spillmr run join orders.csv users.csv --on user --how left -o joined/
    """

    on: Annotated[list[str], "The key columns, separated by commas."]
    how: Annotated[str, "inner, left or outer."] = "inner"

    inputs = {
        "left": Input("table", map_batch="_map_left", as_text=True),
        "right": Input("table", map_batch="_map_right", as_text=True),
    }

    def prepare(self, files: list[InputFile], options: Options) -> None:
        if self.how.lower() not in ("inner", "left", "outer"):
            raise UsageError(f"--how is inner, left or outer, not {self.how!r}")
        if options.input_format in ("lines", "files") or options.reducers == 0 or not files:
            raise UsageError("join reads two tables, and needs at least one reducer")
        files.sort(key=lambda file: file.reading.input_name == "left")
        on = key_names(self.on, "--on")
        self._sides = {
            name: _side_of([file for file in files if file.reading.input_name == name], on)
            for name in self.inputs
        }
        slots: dict[tuple[pa.DataType, int], int] = {}
        self._slots: dict[str, list[int]] = {}
        for name, side in self._sides.items():
            used: Counter[pa.DataType] = Counter()
            self._slots[name] = []
            for kind in side.others.values():
                used[kind] += 1
                self._slots[name].append(slots.setdefault((kind, used[kind]), len(slots)))
        self._slot_types = [kind for kind, _ in slots]
        left, right = self._sides["left"], self._sides["right"]
        self.columns = distinct_names([*left.keys, *left.others, *right.others], "_right")

    def _map_left(self, path: str, batch: pa.RecordBatch) -> Iterator[Any]:
        yield self._rows("left", path, batch)

    def _map_right(self, path: str, batch: pa.RecordBatch) -> Iterator[Any]:
        yield self._rows("right", path, batch)

    def _rows(self, name: str, path: str, batch: pa.RecordBatch) -> tuple[Any, tuple[Column, ...]]:
        side, found = self._sides[name], batch.schema.names
        positions = [find_column(wanted, found, path) for wanted in (*side.keys, *side.others)]
        for position, field in enumerate(found):
            if position not in positions and batch.column(position).null_count < len(batch):
                raise BadRecord(
                    f"field {field!r} is not in the first {format_size(JSON_SAMPLE_BYTES)} of any "
                    "file on its side, where join finds its columns; put a record that has it first"
                )
        columns = [
            pa.nulls(len(batch), pa.string()) if at is None else batch.column(at)
            for at in positions
        ]
        slots = [pa.nulls(len(batch), kind) for kind in self._slot_types]
        for slot, column in zip(self._slots[name], columns[len(side.keys) :], strict=True):
            kind = self._slot_types[slot]
            slots[slot] = (
                as_text(column)
                if kind == pa.string()
                else column.cast(kind, safe=not pa.types.is_timestamp(kind))
            )
        is_left = pa.array(np.full(len(batch), name == "left"))
        return as_keys(columns[: len(side.keys)]), (is_left, *slots)

    def reduce_stream(self, batches: Iterator[GroupBatch]) -> Iterator[Any]:
        joiner = Joiner(self.how.lower(), self._slots["left"], self._slots["right"], self.context)
        return joiner.join(batches)


def _side_of(files: list[InputFile], on: list[str]) -> _Side:
    """A side's columns. Each is text unless every file gives it the same type."""
    schemas = [(file, columns) for file in files if (columns := columns_of(file))]
    types: dict[str, pa.DataType] = {}
    for file, columns in schemas:
        known = list(types)
        for name, stored in columns.items():
            kind = None if stored in (pa.uint64(), pa.null()) else engine_type(stored)
            at = None if name in types or not known else find_column(name, known, file.path)
            name = name if at is None or known[at] in columns else known[at]
            types[name] = (
                kind if kind is not None and types.get(name, kind) == kind else pa.string()
            )
    if not schemas:
        return _Side(on, {})
    keys = [
        list(types)[match_column(name, list(types), schemas[0][0].path, COLUMN_HINT)] for name in on
    ]
    for file, columns in schemas:
        missing = [name for name in types if find_column(name, list(columns), file.path) is None]
        if missing and (file.reading.format != "jsonl" or file.kind == "part"):
            raise InputError(
                f"{file.path} has no column {missing[0]!r}, though other files on its side do"
            )
    return _Side(keys, {name: kind for name, kind in types.items() if name not in keys})
