"""Declared aggregates, computed on whole columns."""

import decimal
import numbers
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers, keys
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import Values, fields_of, to_column, to_python, tuple_column, widened
from spillmr.codec.columns.layout import list_column
from spillmr.codec.key_columns import encode_elements, first_bytes, invert, ordered_doubles
from spillmr.codec.numerals import EXACT, from_integers, magnitude, means, to_integers
from spillmr.errors import JobError, brief
from spillmr.job import aggregates
from spillmr.operators.column_fold import ColumnFold
from spillmr.operators.folds.distinct import Distinct
from spillmr.operators.folds.quantiles import Quantiles
from spillmr.operators.folds.wide_sums import wide_sums
from spillmr.operators.long_top import LongTop
from spillmr.operators.python_fold import PythonFold
from spillmr.operators.room import Room
from spillmr.operators.selecting import select
from spillmr.shuffle.rows import Groups, Rows
from spillmr.shuffle.sort import sort_bytes
from spillmr.system import tuning
from spillmr.system.budget import Budget

_INT64 = np.iinfo(np.int64)


def _empty_groups(states: Column, groups: Groups) -> Numbers | None:
    """Which groups have nothing but None; None if there is no None."""
    valid = buffers.valid_rows(states)
    return None if valid is None else np.bincount(groups.ids[valid], minlength=groups.count) == 0


class _Simple(ColumnFold):
    def simple_folds(self) -> list[ColumnFold]:
        return [type(self)(replace(self.declared, of=None))]


class _Sum(_Simple):
    operation = np.add

    def start(self, values: Column) -> Column:
        values = widened(self.picked(values))
        kind = values.type
        if kind == pa.bool_():
            return values.cast(pa.int64())
        if kind == pa.float64():
            return pc.add(values, 0.0)  # Like any sum, that of -0.0 alone is 0.0.
        if kind in (pa.int64(), pa.null()) or pa.types.is_decimal128(kind):
            return values
        return to_column([self._as_number(value) for value in to_python(values)])

    def _as_number(self, value: Any) -> Any:
        if isinstance(value, numbers.Integral):
            return int(value)  # Also numpy's integers, which would wrap around.
        if isinstance(value, float):
            return value + 0.0
        if value is None or isinstance(value, numbers.Number):
            return value
        raise JobError(
            f"{type(self.declared).__name__}() needs numbers, "
            f"not {keys.type_name(value)} such as {brief(value)}"
        )

    def merge(self, states: Column, groups: Groups) -> Column:
        if states.type == pa.null():
            return pa.nulls(groups.count)
        empty = _empty_groups(states, groups)
        if states.type == pa.float64():
            floats = (states.fill_null(0.0) if states.null_count else states).to_numpy()
            with np.errstate(invalid="ignore", over="ignore"):
                return pa.array(groups.reduce(np.add, floats, 0.0), mask=empty)
        integers = to_integers(states, 0)
        if integers is not None and _cannot_overflow(integers, groups):
            return from_integers(groups.reduce(np.add, integers, 0), states.type, empty)
        if (sums := wide_sums(states, groups, empty)) is not None:
            return sums
        return to_column(self._add_in_python(to_python(states), groups))

    def _add_in_python(self, values: list[Any], groups: Groups) -> list[Any]:
        totals: list[Any] = [None] * groups.count
        with decimal.localcontext(EXACT):
            for group, value in zip(groups.ids.tolist(), values, strict=True):
                if value is not None:
                    total = totals[group]
                    try:
                        totals[group] = value if total is None else total + value
                    except (TypeError, ArithmeticError):
                        raise JobError(f"cannot add {brief(total)} and {brief(value)}") from None
        return totals


def _cannot_overflow(integers: Numbers, groups: Groups) -> bool:
    largest = magnitude(integers)
    if largest * len(integers) <= _INT64.max:
        return True
    return largest * int(np.bincount(groups.ids).max()) <= _INT64.max


class _Count(_Sum):
    def picked(self, values: Column) -> Column:
        return pa.array(np.ones(len(values), np.int64))

    def simple_folds(self) -> list[ColumnFold]:
        return [_Sum(aggregates.Sum())]


class _Mean(_Sum):
    def start(self, values: Column) -> Column:
        totals = super().start(values)
        return tuple_column([totals, totals.is_valid().cast(pa.int64())], len(totals))

    def simple_folds(self) -> list[ColumnFold]:
        return [_Sum(replace(self.declared, of=None)), _Sum(aggregates.Sum())]

    def simple_values(self, values: Column) -> list[Column]:
        return [values := self.picked(values), values.is_valid()]

    def from_simple(self, states: Iterator[Column]) -> Column:
        return tuple_column([totals := next(states), next(states)], len(totals))

    def merge(self, states: Column, groups: Groups) -> Column:
        totals, counts = fields_of(states)
        merged = [super().merge(totals, groups), super().merge(counts, groups)]
        return tuple_column(merged, groups.count)

    def finish(self, states: Column) -> Values:
        totals, counts = fields_of(states)
        return means(totals, counts, keep_types=True)


class _First(_Simple):
    def merge(self, states: Column, groups: Groups) -> Column:
        return buffers.take(states, groups.firsts)


class _Last(_Simple):
    def merge(self, states: Column, groups: Groups) -> Column:
        return buffers.take(states, groups.reduce(np.maximum, np.arange(len(states)), 0))


def _best_first(ranks: Values, greatest: bool) -> tuple[Numbers, int]:
    """Rows from best to worst, earlier ones first on a tie; and how many, at the end, are None."""
    encoded = encode_elements(ranks)
    missing = first_bytes(encoded) == keys.NONE[0]
    positions, _ = sort_bytes(invert(encoded) if greatest else encoded)
    nones = int(missing.sum())
    return np.roll(positions, -nones) if greatest else positions, nones


class _Extreme(_Simple):
    def __init__(self, declared: aggregates.Min | aggregates.Max) -> None:
        super().__init__(declared)
        self._greatest = isinstance(declared, aggregates.Max)
        self._better = np.maximum if self._greatest else np.minimum
        self._worst = _INT64.min if self._greatest else _INT64.max
        self.operation = self._better if declared.by is None else None

    def merge(self, states: Column, groups: Groups) -> Column:
        if states.null_count == len(states):
            return buffers.take(states, np.zeros(groups.count, np.intp))
        ranks = to_column(select(states, self.declared.by))
        if ranks is states and (integers := to_integers(states, self._worst)) is not None:
            best = groups.reduce(self._better, integers, self._worst)
            return from_integers(best, states.type, _empty_groups(states, groups))
        rows, tie = self._contenders(widened(ranks), groups)
        if not tie:
            rows = rows.take(_best_first(buffers.take(ranks, rows), self._greatest)[0])
        places = Groups(groups.ids.take(rows), groups.count).firsts
        if len(unranked := np.flatnonzero(places == len(rows))):
            places[unranked] = len(rows) + unranked
            rows = np.append(rows, groups.firsts)
        return buffers.take(states, rows.take(places))

    def _contenders(self, ranks: Column, groups: Groups) -> tuple[Numbers, bool]:
        """The rows that may be their group's best, and whether those of each group are equal."""
        valid = buffers.valid_rows(ranks)
        rows = np.arange(len(ranks)) if valid is None else np.flatnonzero(valid)

        def best_of(rows: Numbers, integers: Numbers) -> Numbers:
            own = Groups(groups.ids.take(rows), groups.count)
            return rows[integers == own.reduce(self._better, integers, self._worst).take(own.ids)]

        if (integers := to_integers(ranks, 0)) is not None:
            return best_of(rows, integers.take(rows)), True
        if pa.types.is_decimal128(ranks.type):
            low, high = np.frombuffer(ranks.buffers()[1], "2i8", len(ranks), 16 * ranks.offset).T
            rows = best_of(rows, high[rows])
            return best_of(rows, low[rows] ^ _INT64.min), True
        if ranks.type == pa.float64():
            bits = ordered_doubles(ranks.to_numpy(zero_copy_only=False).take(rows))
            return best_of(rows, (bits ^ keys.SIGN_BIT).view(np.int64)), True
        if ranks.type not in (pa.string(), pa.binary()):
            return rows, False
        data, (starts, lengths) = buffers.bytes_of(ranks), buffers.starts_and_lengths(ranks)
        for depth in range(0, tuning.BYTES_COMPARED_IN_WORDS, 8):
            if (left := lengths.take(rows) - depth).max(initial=0) <= 0:
                return best_of(rows, left.astype(np.int64)), True
            words = buffers.load_words(data, starts.take(rows) + depth, left)
            rows = best_of(rows, (words ^ keys.SIGN_BIT).view(np.int64))
        return rows, False

    def finish(self, states: Column) -> Values:
        """A group in which every `by` was None has kept its first value, but has no answer."""
        ranks = None if self.declared.by is None else to_column(select(states, self.declared.by))
        if ranks is None or not ranks.null_count:
            return states
        pairs = zip(to_python(states), to_python(ranks), strict=True)
        return [None if rank is None else state for state, rank in pairs]


class _Top(ColumnFold):
    _long: LongTop | None = None

    def start(self, values: Column) -> Column:
        values = super().start(values)
        return pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32), values)

    def merge(self, states: Column, groups: Groups) -> Column:
        items = states.flatten()
        owners = np.repeat(groups.ids, states.value_lengths().to_numpy())
        positions, nones = _best_first(select(items, self.declared.by), greatest=True)
        positions = positions[: len(positions) - nones]
        positions = positions[np.argsort(owners[positions], kind="stable")]
        sizes = np.bincount(owners[positions], minlength=groups.count)
        places = np.arange(len(positions)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        kept = buffers.take(items, positions[places < self.declared.n])
        return list_column(kept, np.minimum(sizes, self.declared.n))

    def finish(self, states: Column) -> Values:
        # A value that was alone with its key has not been checked for None yet.
        states = self.merge(states, Groups(np.arange(len(states)), len(states)))
        if (long := self._long) is None:
            return states
        self._long = None
        long.add(self._ranked(states))
        return long.finish()

    def stays_within(self, states: Column, size: int) -> bool:
        items = states.flatten()
        return bool(self.declared.n * items.nbytes <= size * len(items))

    def set_aside(self, state: Column, room: Room) -> Column:
        if state.nbytes <= room.budget.long_list:
            return state
        self._long = self._long or LongTop(self.declared.n, room)
        self._long.add(self._ranked(state))
        return pa.array([[]], state.type)

    def has_set_aside(self) -> bool:
        return self._long is not None

    def _ranked(self, merged: Column) -> Rows:
        items = merged.flatten()
        return Rows.of(encode_elements(select(items, self.declared.by), descending=True), items)


class _Several(ColumnFold):
    def __init__(
        self, declared: tuple[aggregates.Fold, ...], budget: Budget, room: Room | None
    ) -> None:
        self._folds: list[ColumnFold] = []
        self._places: list[tuple[int, int]] = []
        """Of each result: its fold's number, and its own among that fold's."""
        self._names: list[str] = []
        for each in declared:
            self._places.append(self._placed(fold_of(each, budget, room)))
            name = _name_of(each) + (f"_{each.of}" if isinstance(each.of, str) else "")
            self._names.append(f"{name}_{len(self._names) + 1}" if name in self._names else name)
        growing = [fold for fold in self._folds if not isinstance(fold, _Simple)]
        for fold in growing:
            if isinstance(fold, Quantiles):
                fold.may_hold = len(growing) == 1

    def _placed(self, new: ColumnFold) -> tuple[int, int]:
        """Quantiles of the same values share one copy of them."""
        for number, fold in enumerate(self._folds if isinstance(new, Quantiles) else ()):
            if isinstance(fold, Quantiles) and fold.declared.of == new.declared.of:
                return number, fold.also(new.declared)
        self._folds.append(new)
        return len(self._folds) - 1, 0

    def _each(self, states: Column) -> Iterator[tuple[ColumnFold, Column]]:
        return zip(self._folds, fields_of(states), strict=True)

    def start(self, values: Column) -> Column:
        return tuple_column([fold.start(values) for fold in self._folds], len(values))

    def merge(self, states: Column, groups: Groups) -> Column:
        merged = [fold.merge(own, groups) for fold, own in self._each(states)]
        return tuple_column(merged, groups.count)

    def simple_folds(self) -> list[ColumnFold] | None:
        each = [fold.simple_folds() for fold in self._folds]
        return None if None in each else [fold for some in each for fold in some or ()]

    def simple_values(self, values: Column) -> list[Column]:
        return [column for fold in self._folds for column in fold.simple_values(values)]

    def from_simple(self, states: Iterator[Column]) -> Column:
        fields = [fold.from_simple(states) for fold in self._folds]
        return tuple_column(fields, len(fields[0]))

    def results(self, states: Column) -> Iterator[Values]:
        """A piece ends wherever one of the folds' pieces does."""
        sources = [map(to_column, fold.results(own)) for fold, own in self._each(states)]
        ready = [pa.nulls(0)] * len(sources)
        shared = {number for number, at in self._places if at}
        while True:
            both = zip(ready, sources, strict=True)
            ready = [piece if len(piece) else next(source, piece) for piece, source in both]
            if not (count := min(map(len, ready))):
                return
            fields = (ready[n].field(at) if n in shared else ready[n] for n, at in self._places)
            yield tuple_column([field[:count] for field in fields], count, self._names)
            ready = [piece[count:] for piece in ready]

    def stays_within(self, states: Column, size: int) -> bool:
        return all(fold.stays_within(own, size) for fold, own in self._each(states))

    def set_aside(self, state: Column, room: Room) -> Column:
        return tuple_column([fold.set_aside(own, room) for fold, own in self._each(state)], 1)

    def has_set_aside(self) -> bool:
        return any(fold.has_set_aside() for fold in self._folds)


def _name_of(declared: aggregates.Fold) -> str:
    if type(declared) is aggregates.Quantile:
        return declared.name
    is_distinct = type(declared) is aggregates.CountDistinct
    return "count_distinct" if is_distinct else type(declared).__name__.lower()


_FOLDS: dict[type, type[ColumnFold]] = {
    aggregates.Sum: _Sum,
    aggregates.Count: _Count,
    aggregates.Mean: _Mean,
    aggregates.First: _First,
    aggregates.Last: _Last,
    aggregates.Min: _Extreme,
    aggregates.Max: _Extreme,
    aggregates.Top: _Top,
}


def fold_of(declared: Any, budget: Budget, room: Room | None = None) -> ColumnFold:
    """What computes a fold or a tuple of them. It needs a reducer's `room` to give results."""
    if isinstance(declared, tuple):
        return _Several(declared, budget, room)
    if isinstance(declared, aggregates.Median | aggregates.Quantile):
        return Quantiles(declared, room)
    if isinstance(declared, aggregates.CountDistinct):
        return Distinct(declared, room)
    known = next((_FOLDS[kind] for kind in type(declared).__mro__ if kind in _FOLDS), None)
    return known(declared) if known else PythonFold(declared, budget)
