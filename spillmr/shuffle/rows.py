"""The shuffle's unit of work: a batch of rows, and a view of it in key order."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import concat
from spillmr.codec.key_columns import decode_keys

BYTES_TO_SORT_A_ROW = 48
"""Temporary arrays that sorting needs for each row, beside the row itself."""


class Rows:
    """Key bytes and values, with each row's `order` among its key's and its key's `spelling`."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch = batch

    @classmethod
    def of(
        cls,
        keys: Column,
        values: Column,
        spelling: Column | None = None,
        order: Column | None = None,
    ) -> "Rows":
        columns = {"key": keys, "value": values, "spelling": spelling, "order": order}
        present = {name: column for name, column in columns.items() if column is not None}
        return cls(pa.RecordBatch.from_arrays(list(present.values()), list(present)))

    @classmethod
    def concat(cls, pieces: Sequence["Rows"]) -> "Rows":
        if len(pieces) == 1:
            return pieces[0]
        schema = pieces[0].batch.schema
        if all(piece.batch.schema.equals(schema) for piece in pieces):
            return cls(pa.concat_batches([piece.batch for piece in pieces]))
        spelt = any(piece.spelling is not None for piece in pieces)
        return cls.of(
            concat([piece.keys for piece in pieces]),
            concat([piece.values for piece in pieces]),
            concat([piece.decoded_keys() for piece in pieces]) if spelt else None,
            None if pieces[0].order is None else concat([piece.order for piece in pieces]),
        )

    def _optional(self, name: str) -> Column | None:
        position = self.batch.schema.get_field_index(name)
        return None if position < 0 else self.batch.column(position)

    @property
    def keys(self) -> Column:
        return self.batch.column(0)

    @property
    def values(self) -> Column:
        return self.batch.column(1)

    @property
    def spelling(self) -> Column | None:
        return self._optional("spelling")

    @property
    def order(self) -> Column | None:
        return self._optional("order")

    @property
    def weight(self) -> int:
        """Memory to reserve for holding and sorting these rows."""
        return self.batch.nbytes + BYTES_TO_SORT_A_ROW * len(self)

    def __len__(self) -> int:
        return self.batch.num_rows

    def decoded_keys(self) -> Column:
        return decode_keys(self.keys, self.spelling)

    def slice(self, start: int, stop: int) -> "Rows":
        return Rows(self.batch.slice(start, stop - start))

    def take(self, rows: Numbers, values: Column | None = None) -> "Rows":
        """These rows; with `values`, only their keys, paired with those."""
        spelling, order = self.spelling, self.order
        return Rows.of(
            buffers.take(self.keys, rows),
            buffers.take(self.values, rows) if values is None else values,
            None if spelling is None else buffers.take(spelling, rows),
            None if order is None or values is not None else buffers.take(order, rows),
        )


class Groups:
    """Which of `count` groups each row belongs to."""

    def __init__(self, ids: Numbers, count: int) -> None:
        self.ids = ids
        self.count = count

    def reduce(self, operation: np.ufunc, numbers: Numbers, start: float) -> Numbers:
        totals = np.full(self.count, start, numbers.dtype)
        operation.at(totals, self.ids, numbers)
        return totals

    @cached_property
    def firsts(self) -> Numbers:
        return self.reduce(np.minimum, np.arange(len(self.ids)), len(self.ids))


class SortedRows:
    """Rows in key order. Columns are gathered only when asked for, since that is the slow part.

    `positions[i]` is the row that comes i-th (None if they are in order already), and `fresh[i]`
    says whether its key differs from the one before.
    """

    def __init__(self, rows: Rows, positions: Numbers | None, fresh: Numbers) -> None:
        self.rows = rows
        self.positions = positions
        self.fresh = fresh

    def __len__(self) -> int:
        return len(self.fresh)

    @cached_property
    def starts(self) -> Numbers:
        return np.flatnonzero(self.fresh)

    def groups(self) -> Groups:
        return Groups(np.cumsum(self.fresh, dtype=np.intp) - 1, len(self.starts))

    def gathered(self) -> Rows:
        return self.rows if self.positions is None else self.rows.take(self.positions)

    def values(self) -> Column:
        values = self.rows.values
        return values if self.positions is None else buffers.take(values, self.positions)

    def heads(self, values: Column | None = None) -> Rows:
        """One row for each key, holding `values` or nothing."""
        firsts = self.starts if self.positions is None else self.positions[self.starts]
        return self.rows.take(firsts, pa.nulls(len(firsts)) if values is None else values)

    def key_of(self, group: int) -> Rows:
        """The first row of one group."""
        start = self.starts[group]
        row = start if self.positions is None else self.positions[start]
        return self.rows.slice(row, row + 1)

    def first(self, count: int) -> "SortedRows":
        if self.positions is None:
            return SortedRows(self.rows.slice(0, count), None, self.fresh[:count])
        return SortedRows(self.rows, self.positions[:count], self.fresh[:count])
