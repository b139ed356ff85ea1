"""Rows whose strings are not UTF-8. Arrow's reader passes on whatever bytes were stored."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.inputs.batch import record_batch
from spillmr.inputs.places import Place, Reject

Places = Callable[[int], Place]


def with_valid_text(
    batch: pa.RecordBatch, place: Places, reject: Reject
) -> tuple[pa.RecordBatch, Places]:
    """The other rows, and their places."""
    columns, names = batch.columns, batch.schema.names
    if all(map(_is_valid, columns)):
        return batch, place
    columns = list(map(buffers.decoded, columns))  # A bad entry must not stay in a dictionary.
    is_good = np.ones(len(batch), bool)
    for name, column in zip(names, columns, strict=True):
        for row in filter(is_good.__getitem__, _bad_rows(column, 0)):
            is_good[row] = False
            reject(place(row), f"column {name} holds text that is not valid UTF-8")
    kept = np.flatnonzero(is_good)
    return record_batch(columns, names, len(batch)).take(kept), lambda row: place(int(kept[row]))


def _bad_rows(column: Column, first: int) -> Iterator[int]:
    if _is_valid(column):
        return
    if half := len(column) // 2:
        yield from _bad_rows(column[:half], first)
        yield from _bad_rows(column[half:], first + half)
    else:
        yield first


def _is_valid(column: Column) -> bool:
    if isinstance(column, pa.StringArray):
        is_ascii = buffers.bytes_of(column).max(initial=0) < 0x80
        return is_ascii or buffers.is_utf8(column) or _has_only_lone_surrogates(column)
    if isinstance(column, pa.DictionaryArray):
        return _is_valid(column.dictionary)
    if isinstance(column, pa.ExtensionArray):
        return _is_valid(column.storage)
    if not column.type.num_fields or not len(column):
        return True
    if isinstance(column, pa.StructArray):
        return all(map(_is_valid, column.flatten()))
    if isinstance(column, pa.MapArray):  # It has no `flatten`.
        return _is_valid(column.values[column.offsets[0].as_py() : column.offsets[-1].as_py()])
    return _is_valid(column.flatten())


def _has_only_lone_surrogates(column: Column) -> bool:
    """Text may hold those everywhere else."""
    try:
        for cell in column.view(pa.binary()).drop_null().to_pylist():
            cell.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return False
    return True
