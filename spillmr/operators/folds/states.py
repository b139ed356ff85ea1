"""One simple fold's state for each slot of a table."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import DECIMAL_DIGITS
from spillmr.codec.columns.layout import list_column
from spillmr.codec.concat import concat
from spillmr.codec.numerals import from_integers, magnitude, narrow_integers
from spillmr.operators.column_fold import ColumnFold
from spillmr.operators.folds.gathering import Gathering
from spillmr.operators.folds.packing import Packing, packed, with_packs
from spillmr.shuffle.rows import Groups
from spillmr.system import tuning

_INT64 = np.iinfo(np.int64)


def grown(numbers: Numbers, size: int, filler: float = 0) -> Numbers:
    if size <= len(numbers):
        return numbers
    larger = np.full(size, filler, numbers.dtype)
    larger[: len(numbers)] = numbers
    return larger


def is_one_slot(slots: Numbers) -> bool:
    return bool(slots[0] == slots[-1] and (slots == slots[0]).all())


class _Numbers:
    """States that are plain numbers of one type, into which numpy folds values where they lie.

    Much is known without a pass over the slots. While every row of the table has come here with a
    value, a slot has a state if it has rows. While that value is the same, so does the state
    follow from the number of rows: counts and the scales of decimals cost nothing.
    """

    def __init__(self, operation: np.ufunc, kind: pa.DataType, has_all_rows: bool) -> None:
        self._operation, self.kind = operation, kind
        self._is_float = pa.types.is_floating(kind)
        least, most = (-np.inf, np.inf) if self._is_float else (_INT64.min, _INT64.max)
        self._start = {"add": 0, "minimum": most, "maximum": least}[operation.__name__]
        self._states = np.empty(0, np.float64 if self._is_float else np.int64)
        self._filled = None if has_all_rows else np.empty(0, bool)
        self._is_uniform = has_all_rows and not self._is_float
        self._value: int | None = None
        self._bound = 0
        """No sum is further from zero."""

    @property
    def nbytes(self) -> int:
        return self._states.nbytes + (0 if self._filled is None else self._filled.nbytes)

    def add(self, slots: Numbers, values: Numbers, valid: Numbers | None, rows: Numbers) -> bool:
        """False, with nothing changed, if a sum might overflow. `rows` are each slot's so far."""
        if self.kind == pa.null():
            return True
        if valid is not None:
            slots, values = slots[valid], values[valid]
        is_sum = self._operation is np.add and not self._is_float
        if len(values) and (is_sum or self._is_uniform):
            least, most = int(values.min()), int(values.max())
            if is_sum and not self._has_room(max(most, -least) * len(values)):
                return False
            if self._is_uniform and valid is None and least == most and self._value in (None, most):
                self._value = most
                return True
        if self._is_uniform:
            self._states = np.where(rows > 0, self._implied(rows), self._start)
            self._is_uniform = False
        if valid is not None and self._filled is None:
            self._filled = rows > 0
        if self._filled is not None:
            self._filled = grown(self._filled, len(rows))
            self._filled[slots] = True
        self._states = grown(self._states, len(rows), self._start)
        with np.errstate(invalid="ignore", over="ignore"):
            self._operation.at(self._states, slots, values.astype(self._states.dtype, copy=False))
        return True

    def _has_room(self, more: int) -> bool:
        if self._bound + more > _INT64.max and not self._is_uniform:
            self._bound = magnitude(self._states)
        if fits := self._bound + more <= _INT64.max:
            self._bound += more
        return fits

    def _implied(self, rows: Numbers) -> Numbers:
        value = np.int64(self._value or 0)
        return rows * value if self._operation is np.add else np.full(len(rows), value)

    def column(self, slots: Numbers, rows: Numbers) -> Column:
        if self.kind == pa.null():
            return pa.nulls(len(slots))
        if self._is_uniform:
            return from_integers(self._implied(rows.take(slots)), self.kind, None)
        self._states = grown(self._states, len(rows), self._start)
        missing = None
        if self._filled is not None:
            self._filled = grown(self._filled, len(rows))
            missing = ~self._filled.take(slots)
        if self._is_float:
            return pa.array(self._states.take(slots), mask=missing).cast(self.kind)
        return from_integers(self._states.take(slots), self.kind, missing)


class States:
    """Numbers go into an array. Anything else waits in *pieces* for the fold's own `merge`.

    A piece is some slots and their states. When the values change type, or a sum nears the end of
    int64, the array becomes a piece too, so that the pieces are always in input order.
    """

    def __init__(self, fold: ColumnFold, widens: bool) -> None:
        self._fold, self._widens = fold, widens
        self._numbers: _Numbers | None = None
        self._pieces: list[tuple[Numbers, Column]] = []
        self._merged_bytes = self._new_bytes = 0
        self._is_new = True

    @property
    def nbytes(self) -> int:
        """With the copies that merging the pieces makes."""
        pieces = 4 * (self._merged_bytes + self._new_bytes)
        return pieces + (self._numbers.nbytes if self._numbers else 0)

    def add(self, slots: Numbers, values: Column, rows: Numbers) -> None:
        """`rows` counts each slot's rows before these."""
        if not self._add_numbers(slots, values, rows):
            self._end_numbers(rows)
            self._add_piece(slots, self._fold.start(values), len(rows))
        self._is_new = False

    def _add_numbers(self, slots: Numbers, values: Column, rows: Numbers) -> bool:
        if (operation := self._fold.operation) is None:
            return False
        if values.type == pa.null():
            self._numbers = self._numbers or _Numbers(operation, values.type, has_all_rows=False)
            return self._numbers.add(slots[:0], np.zeros(0, np.int64), np.zeros(0, bool), rows)
        kind, numbers = _as_numbers(values, operation)
        if numbers is None:
            return False
        if self._widens and self._numbers and self._numbers.kind != kind:
            kind, numbers = _rescaled(numbers, kind, self._numbers.kind)
        own, valid = self._numbers, buffers.valid_rows(values)
        if own and own.kind == kind and own.add(slots, numbers, valid, rows):
            return True
        fresh = _Numbers(operation, kind, self._is_new)
        if not fresh.add(slots, numbers, valid, rows):
            return False
        self._end_numbers(rows)
        self._numbers = fresh
        return True

    def _end_numbers(self, rows: Numbers) -> None:
        if self._numbers:
            slots = np.flatnonzero(rows)
            column, self._numbers = self._numbers.column(slots, rows), None
            self._add_piece(slots, column, len(rows))

    def _add_piece(self, slots: Numbers, states: Column, size: int) -> None:
        self._pieces.append((slots, states))
        self._new_bytes += slots.nbytes + states.nbytes
        if self._new_bytes > max(self._merged_bytes, tuning.STATES_MERGED_AT_ONCE):
            self._merge_pieces(size)

    def _merge_pieces(self, size: int) -> None:
        slots = np.concatenate([slots for slots, _ in self._pieces])
        states = concat([states for _, states in self._pieces], self._widens)
        self._pieces = []
        numbers = np.zeros(size, np.intp)
        numbers[slots] = 1
        used = np.flatnonzero(numbers)
        numbers[used] = np.arange(len(used))
        merged = self._fold.merge(states, Groups(numbers.take(slots), len(used)))
        self._pieces = [(used, merged)]
        self._merged_bytes, self._new_bytes = used.nbytes + merged.nbytes, 0

    def finish(self, rows: Numbers) -> Callable[[Numbers], Column]:
        """What gives the states of some slots that have rows."""
        if (numbers := self._numbers) and not self._pieces:
            return lambda slots: numbers.column(slots, rows)
        self._end_numbers(rows)
        self._merge_pieces(len(rows))
        return partial(_states_of, *self._pieces[0])


def _states_of(used: Numbers, states: Column, slots: Numbers) -> Column:
    return states if np.array_equal(slots, used) else buffers.take(states, used.searchsorted(slots))


class _Owned:
    """Values in the order that they came, each with its slot."""

    def __init__(self, widens: bool) -> None:
        self._widens = widens
        self._slots: list[Numbers] = [np.zeros(0, np.int32)]
        self._values: list[Column] = []
        self.nbytes = 0

    def add(self, slots: Numbers, values: Column) -> None:
        if len(values):
            self._slots.append(slots.astype(np.int32))
            self._values.append(values)
            self.nbytes += 4 * len(slots) + values.nbytes

    def taken(self) -> tuple[Column, Numbers]:
        values = concat(self._values, self._widens) if self._values else pa.nulls(0)
        self._values, self.nbytes = [], 0
        slots, self._slots = np.concatenate(self._slots, dtype=np.intp), self._slots[:1]
        return values, slots


class Gathered:
    """Like `States`, for a fold whose state is a list of values. Those are made only at the end."""

    def __init__(self, fold: Gathering, widens: bool) -> None:
        self._fold, self._widens = fold, widens
        self._values, self._packs = _Owned(widens), _Owned(widens)

    @property
    def nbytes(self) -> int:
        """With the copies that grouping makes.

        A table's packs become one row, and a reducer must hold a row of every run.
        """
        return 4 * self._values.nbytes + 16 * self._packs.nbytes

    def add(self, slots: Numbers, values: Column, rows: Numbers) -> None:
        fold, values = self._fold, self._fold.prepared(values)
        if values.null_count == len(values):
            return
        if (valid := buffers.valid_rows(values)) is not None:
            slots, values = slots[valid], buffers.take(values, np.flatnonzero(valid))
        may_pack = isinstance(fold, Packing) and is_one_slot(slots)
        if may_pack and (pack := packed(values, self._widens)) is not None:
            self._packs.add(slots[:1], pack)
            return
        self._values.add(slots, values)

    def finish(self, rows: Numbers) -> Callable[[Numbers], Column]:
        used = np.flatnonzero(rows)

        def lists_of(owned: _Owned) -> Column:
            values, sizes = self._fold.grouped(*owned.taken(), len(rows))
            return list_column(values, sizes.take(used))

        states = lists_of(self._values)
        if isinstance(self._fold, Packing):
            states = with_packs(states, lists_of(self._packs) if self._packs.nbytes else None)
        return partial(_states_of, used, states)


def states_for(fold: ColumnFold, widens: bool) -> States | Gathered:
    return Gathered(fold, widens) if isinstance(fold, Gathering) else States(fold, widens)


def _as_numbers(values: Column, operation: np.ufunc) -> tuple[pa.DataType, Numbers | None]:
    """The type of the states, and the values as integers or float64 if numpy may fold them."""
    kind, types, is_sum = values.type, pa.types, operation is np.add
    if types.is_floating(kind):
        floats = values.cast(pa.float64()).fill_null(0.0).to_numpy()
        if is_sum:
            return pa.float64(), floats
        # Numpy would not keep the earlier of two zeros, nor take NaN for the greatest.
        is_odd = np.isnan(floats.max()) or floats.view(np.int64).min() == _INT64.min
        return kind, None if is_odd else floats
    if not is_sum:
        return kind, narrow_integers(values, 0)
    if types.is_decimal(kind):
        return pa.decimal128(DECIMAL_DIGITS, kind.scale), narrow_integers(values, 0)
    if types.is_boolean(kind):
        return pa.int64(), narrow_integers(values.cast(pa.int8()), 0)
    return pa.int64(), narrow_integers(values, 0) if types.is_integer(kind) else None


def _rescaled(
    numbers: Numbers, kind: pa.DataType, target: pa.DataType
) -> tuple[pa.DataType, Numbers]:
    """As `target` if it is a decimal that holds them with more digits after the point."""
    if pa.types.is_decimal(target) and (pa.types.is_decimal(kind) or pa.types.is_integer(kind)):
        shift, digits = target.scale - getattr(kind, "scale", 0), min(target.precision, 18)
        if 0 <= shift <= digits and magnitude(numbers) * 10**shift < 10**digits:
            return target, np.multiply(numbers, 10**shift, dtype=np.int64)
    return kind, numbers
