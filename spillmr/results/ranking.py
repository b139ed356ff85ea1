"""The rows with the largest values, found while holding only that many."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.columns import Values, fields_of, is_tuples, to_column, to_python, tuple_column
from spillmr.codec.key_columns import encode_elements
from spillmr.codec.keys import KeyTypeError
from spillmr.codec.numerals import NUMERAL
from spillmr.errors import UsageError
from spillmr.results.writer import Pairs
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.sort import sort_rows


def top(batches: Iterable[Pairs], n: int, in_key: bool, position: int) -> list[tuple[Any, Any]]:
    """The `n` pairs with the largest cell at `position` of the value (or key); ties by key."""
    best: Rows | None = None
    threshold: Any = None
    for keys, values, _ in batches:
        keys, values = to_column(keys), to_column(values)
        ranks = _as_ranks(_cell(keys if in_key else values, position))
        chosen = _contenders(ranks, threshold)
        if not len(chosen):
            continue
        ranks = buffers.take(ranks, chosen)
        keys, values = buffers.take(keys, chosen), buffers.take(values, chosen)
        try:
            order = encode_elements(ranks, descending=True)
        except KeyTypeError as error:
            raise UsageError(f"cannot rank by this column: {error}") from None
        payload = tuple_column([keys, values, ranks], len(chosen))
        rows = Rows.of(buffers.join([order, _tie_breaker(keys)]), payload)
        if best is not None and len(best) == n:
            earlier = pc.less(rows.keys, best.keys[-1]).to_numpy(zero_copy_only=False)
            rows = rows.take(np.flatnonzero(earlier))
        if len(rows):
            ranked = sort_rows(Rows.concat([rows] if best is None else [best, rows]))
            best = ranked.first(min(n, len(ranked))).gathered()
            threshold = to_python(best.values.field(2)[-1:])[0] if len(best) == n else None
    return [] if best is None else [row[:2] for row in to_python(best.values)]


def _cell(side: Column, position: int) -> Values:
    if is_tuples(side) and not side.null_count:
        fields = fields_of(side)
        return fields[position] if position < len(fields) else pa.nulls(len(side))
    if side.type != pa.large_binary():
        return pa.nulls(len(side)) if position else side
    rows = [row if isinstance(row, tuple) else (row,) for row in to_python(side)]
    return [row[position] if position < len(row) else None for row in rows]


def _as_ranks(cells: Values) -> Column:
    """Text that spells a number ranks as that number: `join` and `streaming` yield only text."""
    column = to_column(cells)
    if column.type not in (pa.string(), pa.binary(), pa.large_binary()):
        return column
    if column.type != pa.large_binary():
        text = column.view(pa.string())
        if pc.all(pc.ascii_is_decimal(text)).as_py() and buffers.lengths_of(text).max() < 19:
            return text.cast(pa.int64())
    return to_column([_as_rank(cell) for cell in to_python(column)])


def _as_rank(cell: Any) -> Any:
    text = cell.decode("latin-1") if isinstance(cell, bytes) else cell
    if not isinstance(text, str):
        return cell
    return Decimal(text) if NUMERAL.fullmatch(text.strip()) else text if text.isascii() else cell


def _contenders(ranks: Column, threshold: Any) -> buffers.Numbers:
    """Rows that have a rank, less those that a quick comparison rules out."""
    if (ranks.type, type(threshold)) in ((pa.int64(), int), (pa.float64(), float)) and (
        abs(threshold) < 1 << 63
    ):
        keep = pc.invert(pc.less(ranks, threshold)).fill_null(False)
    elif ranks.type == pa.large_binary():
        keep = pa.array([rank is not None for rank in to_python(ranks)], pa.bool_())
    else:
        keep = ranks.is_valid()
    return np.flatnonzero(keep.to_numpy(zero_copy_only=False))


def _tie_breaker(keys: Column) -> Column:
    try:
        return encode_elements(keys)
    except KeyTypeError:
        return encode_elements(list(map(repr, to_python(keys))))
