"""A frame's rows to a file, a piece at a time, in the plain layouts that the engine carries."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec.buffers import Column
from spillmr.codec.columns import types_in
from spillmr.codec.user_columns import shuffled_type
from spillmr.errors import BadCells, InputError, TimeLimitError
from spillmr.inputs.reading import Pieces, SavedFrame
from spillmr.job.options import Options
from spillmr.system import fs, tuning
from spillmr.system.units import KIB, clamp

_INTERVAL = np.dtype([("months", "<i4"), ("days", "<i4"), ("nanoseconds", "<i8")])
_DAY, _MOST_DAYS = 86_400 * 10**6, 100_000_000
"""In microseconds, which is what DuckDB's intervals hold."""


def save(frame: Any, label: str, folder: str, options: Options) -> SavedFrame:
    path, pieces = os.path.join(folder, fs.unique_name("_frame")), Pieces([0], [0], {})
    began, source = time.monotonic(), _Source(frame, label)
    with fs.NewFile(path) as file, pa.ipc.new_file(_ForArrow(file), source.schema) as writer:
        for piece in source.pieces():
            writer.write_batch(piece)
            if len(piece) == 1 and piece.nbytes > tuning.FRAME_PIECE_BYTES:
                pieces.large[len(pieces.rows) - 1] = [column.nbytes for column in piece.columns]
            pieces.offsets.append(file.size)
            pieces.rows.append(pieces.rows[-1] + len(piece))
            if options.sample and pieces.rows[-1] >= options.sample:
                break
            if options.timeout and time.monotonic() - began > options.timeout:
                raise TimeLimitError(f"--timeout passed at row {pieces.rows[-1]} of {label}")
    return SavedFrame(path, label, pieces)


class _ForArrow:
    closed = False

    def __init__(self, file: fs.NewFile) -> None:
        self.write = file.write


class _Source:
    def __init__(self, frame: Any, label: str) -> None:
        self._label, self._rows = label, 0
        try:
            self._reader = _reader_of(frame)
        except Exception as error:
            raise InputError(f"cannot read {label}: {error}") from error
        given = self._reader.schema
        index = (given.pandas_metadata or {}).get("index_columns", ())
        # Pandas adds a column for an index that has no name, and none for a range that has one.
        unnamed = {name for name in index if str(name).startswith("__index_level_")}
        self._kept = [at for at, name in enumerate(given.names) if name not in unnamed]
        ranges = (each for each in index if isinstance(each, dict) and each["name"] is not None)
        self._ranges = [each for each in ranges if str(each["name"]) not in given.names]
        fields = [(given[at].name, self._type_of(given[at])) for at in self._kept]
        self.schema = pa.schema(fields + [(str(each["name"]), pa.int64()) for each in self._ranges])
        for name, times in Counter(self.schema.names).items():
            if times > 1:
                raise InputError(f"{label} repeats the column name {name!r}")
        self._target = max(tuning.FRAME_PIECE_BYTES, len(self.schema) * KIB)

    def _type_of(self, field: pa.Field) -> pa.DataType:
        if pa.types.is_interval(field.type):
            return pa.duration("us")
        for kind in types_in(plain := shuffled_type(field.type)):
            # What a pandas period means is known only in a process that has imported pandas.
            if isinstance(kind, pa.ExtensionType | pa.UnionType) or pa.types.is_interval(kind):
                raise InputError(
                    f"{self._label}: column {field.name} is {field.type}, which cannot be read; "
                    "convert it, to text for example, or leave it out"
                )
        return plain

    def pieces(self) -> Iterator[pa.RecordBatch]:
        """Of about the target size, however the stream was cut."""
        held: list[pa.RecordBatch] = []
        size = 0
        for piece in self._slices():
            if held and size + piece.nbytes > self._target:
                yield held[0] if len(held) == 1 else pa.concat_batches(held)
                held, size = [], 0
            held.append(piece)
            size += piece.nbytes + KIB  # Each is an object too.
        if held:
            yield pa.concat_batches(held)

    def _slices(self) -> Iterator[pa.RecordBatch]:
        """What rows weigh shows only once they are plain, so each step follows from the last."""
        step = 16
        try:
            for given in self._reader:
                columns, start = [_with_plain_dictionary(given[at]) for at in self._kept], 0
                while count := min(step, len(given) - start):
                    piece = self._plain([column.slice(start, count) for column in columns], count)
                    step = clamp(
                        count * self._target // (piece.nbytes + 1), 1, tuning.FRAME_PIECE_ROWS
                    )
                    if count == 1 or piece.nbytes <= self._target * 5 // 4:
                        start, self._rows = start + count, self._rows + count
                        yield piece
        except BadCells as error:
            row = self._rows + error.rows[0] + 1
            raise InputError(f"{self._label}, row {row}: {error}") from None
        except Exception as error:
            raise InputError(f"cannot read {self._label} past row {self._rows}: {error}") from error

    def _plain(self, columns: list[Column], count: int) -> pa.RecordBatch:
        if not self.schema.names:
            return pa.record_batch([pa.nulls(count)], [""]).select([])
        for each in self._ranges:
            rows = np.arange(self._rows, self._rows + count)
            columns.append(pa.array(each["start"] + each["step"] * rows))
        return pa.record_batch(list(map(_in_type, columns, self.schema)), schema=self.schema)


def _reader_of(frame: Any) -> pa.RecordBatchReader:
    try:
        return pa.RecordBatchReader.from_stream(frame)
    except pa.ArrowInvalid as error:
        if "non-struct" not in str(error):
            raise
    name = getattr(frame, "name", None)  # It is one column, such as a Series.
    return pa.table(
        {"value" if name in (None, "") else str(name): pa.chunked_array(frame)}
    ).to_reader()


def _with_plain_dictionary(column: Column) -> Column:
    """Once for all its slices."""
    if not pa.types.is_dictionary(column.type):
        return column
    values = column.dictionary.cast(shuffled_type(column.type))
    return pa.DictionaryArray.from_arrays(column.indices, values)


def _in_type(column: Column, field: pa.Field) -> Column:
    if pa.types.is_interval(column.type):
        return _durations(column, field.name)
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if column.type.num_fields and any(map(pa.types.is_dictionary, types_in(column.type))):
        column = column.cast(_still_encoded(column.type))
    return column if column.type == field.type else column.cast(field.type)


def _still_encoded(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot decode a dictionary of views, as Polars has, so its values are cast first."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, shuffled_type(kind))
    inner = [(f := kind.field(n)).with_type(_still_encoded(f.type)) for n in range(kind.num_fields)]
    if pa.types.is_struct(kind):
        return pa.struct(inner)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(inner[0], kind.list_size)
    return pa.list_(inner[0]) if inner and not pa.types.is_map(kind) else kind


def _durations(column: Column, name: str) -> Column:
    stored = np.frombuffer(column.buffers()[1], _INTERVAL, len(column), column.offset * 16)
    nulls = column.is_null().to_numpy(zero_copy_only=False)
    days, (whole, rest) = stored["days"].astype(np.int64), np.divmod(stored["nanoseconds"], 1000)
    for unfit, what in (
        (stored["months"] != 0, "of months, which have no one length"),
        ((rest != 0) | (np.abs(days) > _MOST_DAYS), "that microseconds cannot hold"),
    ):
        if len(rows := np.flatnonzero(unfit & ~nulls)):
            raise BadCells(rows[:1], [f"column {name} holds an interval {what}"], len(column))
    return pa.array(days * _DAY + whole, pa.duration("us"), mask=nulls)
