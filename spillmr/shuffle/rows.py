"""The shuffle's unit of work: a batch of rows, and a view of it in key order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import groupby

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import cut_by_size, types_in
from spillmr.codec.concat import concat
from spillmr.codec.key_columns import decode_keys
from spillmr.shuffle.packing import Records, Texts, packed, repacked
from spillmr.system import tuning


@lru_cache(64)
def _arrays_in(kind: pa.DataType) -> int:
    return sum(1 for _ in types_in(kind))


class Rows:
    """Key bytes and values; maybe each row's `order` among its key's, and the keys' `originals`.

    The `batch` may be packed. Then a column is unpacked each time that it is asked for.
    """

    def __init__(self, batch: pa.RecordBatch, size: int | None = None) -> None:
        self.batch = batch
        self._size = size
        self._takers: dict[str, Callable[[Numbers], Column]] = {}
        self.is_packed: bool = batch.num_columns == 1

    @classmethod
    def of(
        cls,
        keys: Column,
        values: Column,
        originals: Column | None = None,
        order: Column | None = None,
    ) -> "Rows":
        columns = {"key": keys, "value": values, "originals": originals, "order": order}
        present = {name: column for name, column in columns.items() if column is not None}
        return cls(pa.RecordBatch.from_arrays(list(present.values()), list(present)))

    @classmethod
    def concat(cls, pieces: Sequence["Rows"], widen: bool = False) -> "Rows":
        if len(pieces) == 1:
            return pieces[0]
        schema = pieces[0].batch.schema
        if all(piece.batch.schema.equals(schema) for piece in pieces):
            return cls(pa.concat_batches([piece.batch for piece in pieces]))
        if any(piece.is_packed for piece in pieces):
            alike = groupby(pieces, lambda piece: piece.batch.schema)
            pieces = [cls.concat(list(some)) for _, some in alike]
            records = [piece._records for piece in pieces if piece.is_packed]
            if len(records) == len(pieces) and (batch := repacked(records)) is not None:
                return cls(batch)
            return cls.concat([piece.unpacked() for piece in pieces], widen)
        spelt = any(piece.originals is not None for piece in pieces)
        return cls.of(
            concat([piece.keys for piece in pieces]),
            concat([piece.values for piece in pieces], widen),
            concat([piece.decoded_keys() for piece in pieces]) if spelt else None,
            None if pieces[0].order is None else concat([piece.order for piece in pieces]),
        )

    @classmethod
    def packed(cls, pieces: Sequence["Rows"], widen: bool = False) -> "Rows":
        """`concat`, and packed if that pays. No piece is empty."""
        schema = pieces[0].batch.schema
        are_small = sum(map(len, pieces)) < tuning.ROWS_PACKED_APART * len(pieces)
        if are_small or not all(piece.batch.schema.equals(schema) for piece in pieces):
            pieces = [cls.concat(pieces, widen)]
        batch = None if pieces[0].is_packed else packed([piece.batch for piece in pieces])
        return cls.concat(pieces) if batch is None else cls(batch)

    def unpacked(self) -> "Rows":
        if not self.is_packed:
            return self
        schema = self._records.layout.schema
        return Rows(pa.RecordBatch.from_arrays(list(map(self.column, schema.names)), schema=schema))

    @cached_property
    def _records(self) -> Records:
        return Records(self.batch)

    def has(self, name: str) -> bool:
        if self.is_packed:
            return name in self._records.layout.first_leaves
        return bool(self.batch.schema.get_field_index(name) >= 0)

    def column(self, name: str, rows: Numbers | None = None) -> Column:
        """Only these rows, if any are given."""
        if self.is_packed:
            return self._records.column(name, rows)
        if rows is None or len(self) == len(rows) == 1:  # One row may be very large.
            return self.batch.column(name)
        if len(rows) < tuning.FEW_VALUES:
            return buffers.take(self.batch.column(name), rows)
        if name not in self._takers:
            self._takers[name] = buffers.taker(self.batch.column(name))
        return self._takers[name](rows)

    def texts(self, name: str) -> Texts:
        """Of "key" or "order", with nothing unpacked."""
        return self._records.texts(name) if self.is_packed else Texts.of(self.column(name))

    def reader(self, name: str = "key") -> Callable[[int], bytes]:
        """One row's "key" or "order", with nothing unpacked."""
        if self.is_packed:
            return self._records.reader(name)
        return buffers.value_reader(self.column(name))

    def first_key(self, size: int) -> bytes:
        """So much of it, as it may be too large to copy."""
        if self.is_packed:
            return self.reader()(0)[:size]
        return self.keys[0].as_buffer()[:size].to_pybytes()

    @property
    def keys(self) -> Column:
        return self.column("key")

    @property
    def values(self) -> Column:
        return self.column("value")

    @property
    def originals(self) -> Column | None:
        return self.column("originals") if self.has("originals") else None

    @property
    def order(self) -> Column | None:
        return self.column("order") if self.has("order") else None

    @property
    def size(self) -> int:
        """In bytes, once unpacked. Arrow is slow to tell, so it is asked once at most."""
        if self.is_packed:
            return len(self) * self._records.layout.row_bytes
        if self._size is None:
            self._size = self.batch.nbytes
        return self._size

    @property
    def weight(self) -> int:
        """Memory to reserve for holding and sorting these rows."""
        arrays = 1 if self.is_packed else _arrays_in(self.batch.schema.field("value").type)
        return (
            self.size
            + tuning.BYTES_TO_SORT_A_ROW * len(self)
            + tuning.BYTES_FOR_AN_ARRAY * (arrays - 1)
        )

    def blocks(self, size: int) -> Iterator["Rows"]:
        """Consecutive pieces that weigh no more than `size` bytes in rows of 32 do."""
        if not self.is_packed:
            return (self.slice(*each) for each in cut_by_size(self.batch, size, size // 32))
        pieces = -(-self.weight * 32 // (size * (32 + tuning.BYTES_TO_SORT_A_ROW)))
        if size <= tuning.SMALL_RUN_BLOCK_BYTES[1]:  # The runs may be too many for heavier ones.
            pieces = max(pieces, -(-self.size // size))
        step = -(-len(self) // pieces) if pieces else 1
        return (self.slice(at, min(at + step, len(self))) for at in range(0, len(self), step))

    def __len__(self) -> int:
        return self.batch.num_rows

    def decoded_keys(self) -> Column:
        return self.column("originals") if self.has("originals") else decode_keys(self.keys, None)

    def slice(self, start: int, stop: int) -> "Rows":
        if not start and stop == len(self):  # Its size may be known already.
            return self
        return Rows(self.batch.slice(start, stop - start))

    def take(self, rows: Numbers, values: Column | None = None) -> "Rows":
        """These rows; with `values`, only their keys, unpacked and paired with those."""
        if values is not None:
            originals = self.column("originals", rows) if self.has("originals") else None
            return Rows.of(self.column("key", rows), values, originals)
        if self.is_packed:
            return Rows(self._records.take(rows))
        columns = [self.column(name, rows) for name in self.batch.schema.names]
        return Rows(pa.RecordBatch.from_arrays(columns, schema=self.batch.schema))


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

    `positions[i]` is the row that comes i-th (None if they are in order already), and `is_first[i]`
    says whether its key differs from the one before.
    """

    continues = False
    """Whether the first key is the last of the batch before; see `with_continuations`."""

    def __init__(self, rows: Rows, positions: Numbers | None, is_first: Numbers) -> None:
        self.rows = rows
        self.positions = positions
        self.is_first = is_first

    def __len__(self) -> int:
        return len(self.is_first)

    @cached_property
    def starts(self) -> Numbers:
        return np.flatnonzero(self.is_first)

    def groups(self) -> Groups:
        ids = self.is_first.astype(np.intp)
        ids[:1] = 0
        return Groups(ids.cumsum(out=ids), len(self.starts))

    def to_spill(self) -> Rows:
        """`gathered`, but still packed if they are."""
        return self.rows if self.positions is None else self.rows.take(self.positions)

    def gathered(self) -> Rows:
        return self.to_spill().unpacked()

    def values(self) -> Column:
        return self.rows.column("value", self.positions)

    def heads(self, values: Column | None = None) -> Rows:
        """One row for each key, holding `values` or nothing."""
        firsts = self.starts if self.positions is None else self.positions.take(self.starts)
        return self.rows.take(firsts, pa.nulls(len(firsts)) if values is None else values)

    def key_of(self, group: int) -> Rows:
        """The first row of one group."""
        start = self.starts[group]
        row = start if self.positions is None else self.positions[start]
        return self.rows.slice(row, row + 1)

    def key_bytes(self, row: int) -> bytes:
        at = row % len(self) if self.positions is None else self.positions[row]
        return self.rows.reader()(int(at))

    def first(self, count: int) -> "SortedRows":
        """At most so many rows."""
        return self._slice(0, count)

    def _slice(self, start: int, stop: int) -> "SortedRows":
        is_first = self.is_first[start:stop]
        if not is_first[0]:
            is_first = np.append(True, is_first[1:])
        if self.positions is None:
            return SortedRows(self.rows.slice(start, start + len(is_first)), None, is_first)
        return SortedRows(self.rows, self.positions[start:stop], is_first)

    def slices(self, size: int = 0) -> Iterator["SortedRows"]:
        """Pieces that stay in the cache once gathered, yet are worth their fixed cost.

        Packed rows are quick to gather anyway, so theirs may have `size` bytes.
        """
        size = max(size * self.rows.is_packed, tuning.CACHE_BYTES)
        fitting = len(self.rows) * size // max(self.rows.size, 1)
        pieces = max(len(self) // max(fitting, min(tuning.LEAST_SLICE_ROWS, 2 * fitting), 1), 1)
        step = -(-len(self) // pieces)
        slices = (self._slice(start, start + step) for start in range(0, len(self), step))
        if not self.rows.is_packed:
            return slices
        return (SortedRows(each.to_spill(), None, each.is_first) for each in slices)

    def localised(self) -> "SortedRows":
        """The same rows, arranged so that gathering them rarely misses the cache.

        Gathering small values from all over a large table misses for each one. Here each
        cache-sized stretch of the table is sorted in itself, after which gathering only has to
        follow one sequence for each stretch.
        """
        rows, count = self.rows, len(self)
        if rows.is_packed:
            return self
        # Bare keys are gathered once. Other rows miss the cache for each of their columns.
        widest = 80 if rows.values.type == pa.struct([]) else 256
        if self.positions is None or not 4 * tuning.CACHE_BYTES <= rows.size <= widest * count:
            return self
        cached = tuning.CACHE_BYTES * count // rows.size
        shift = max(cached.bit_length() - 1, (count - 1).bit_length() - 8, 0)
        by_stretch = np.argsort((self.positions >> shift).astype(np.uint8), kind="stable")
        positions = np.empty(count, np.intp)
        positions[by_stretch] = np.arange(count)
        return SortedRows(rows.take(self.positions.take(by_stretch)), positions, self.is_first)


def with_continuations(batches: Iterable[SortedRows]) -> Iterator[SortedRows]:
    """Consecutive batches, each told whether it `continues` a group."""
    last = None

    def told(batch: SortedRows) -> SortedRows:
        nonlocal last
        batch.continues, last = batch.key_bytes(0) == last, batch.key_bytes(-1)
        return batch

    return map(told, batches)
