"""A map task's groups, folded as their pairs arrive.

Each key has a *slot*, and each aggregate an array with a state for every slot. The keys are taken
as the job yields them, even as views of the input, so only the distinct ones are ever copied,
encoded and sorted. A full table is emptied into the shuffle. If the keys turn out to repeat too
little for a table of this size, pairs go straight there for a while.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import Values, fields_of, is_tuples, to_column, tuple_column
from spillmr.codec.user_columns import from_job
from spillmr.operators.column_fold import ColumnFold
from spillmr.operators.folds.slots import (
    HashedSlots,
    RangeSlots,
    has_slots,
    has_spellings,
    integers_and_ranges,
    value_type,
)
from spillmr.operators.folds.states import grown, is_one_slot, states_for
from spillmr.system import tuning

_MOST_ROWS = 1 << 30
"""Well before a slot's count of rows could overflow."""


def keys_from_job(given: Any) -> Values:
    """As `from_job`, but text in a dictionary column stays there, for `FoldTable.add`."""
    fields = given if isinstance(given, tuple) else (given,)
    if not (sizes := [len(field) for field in fields if _is_encoded_text(field)]):
        return from_job(given)
    columns = [
        field
        if _is_encoded_text(field) and len(field) == sizes[0]
        else to_column(from_job(field, sizes[0], inside=True))
        for field in fields
    ]
    return tuple_column(columns, sizes[0]) if isinstance(given, tuple) else given


def _is_encoded_text(given: Any) -> bool:
    return isinstance(given, pa.DictionaryArray) and given.type.value_type == pa.string()


def _fields(keys: Column) -> list[Column]:
    return fields_of(keys) if is_tuples(keys) and not keys.null_count else [keys]


def _decoded(keys: Values) -> Values:
    if isinstance(keys, list) or not any(map(_is_encoded_text, fields := _fields(keys))):
        return keys
    fields = [f.dictionary_decode() if _is_encoded_text(f) else f for f in fields]
    return tuple_column(fields, len(keys)) if is_tuples(keys) else fields[0]


class FoldTable:
    """Gives `send_states` its keys and their states, and `send_pairs` what it cannot take.

    Whatever is sent of one key is sent in input order.
    """

    def __init__(
        self,
        fold: ColumnFold,
        widens: bool,
        limit: int,
        send_states: Callable[[Column, Column], None],
        send_pairs: Callable[[Values, Values], None],
    ) -> None:
        """`fold` has `simple_folds`. The table takes about `limit` bytes at most."""
        self._fold, self._folds = fold, fold.simple_folds() or []
        self._needs_order = any(not each.operation and each.needs_order for each in self._folds)
        self._widens, self._limit = widens, limit
        self._rows_at_once = min(tuning.FOLDED_AT_ONCE, limit // (192 + 64 * len(self._folds)) + 1)
        self._send_states, self._send_pairs = send_states, send_pairs
        self.merged = 0
        """How many fewer rows were sent than were added."""
        self._trial, self._rows_to_pass = tuning.FOLD_TABLE_TRIAL_ROWS, 0
        self._shape: tuple[list[pa.DataType], list[str] | None] = ([], None)
        """The types of the keys' fields, and their names if they are tuples."""
        self._slots: RangeSlots | HashedSlots = HashedSlots([], limit)
        self._clear()

    def _clear(self) -> None:
        self._states = [states_for(fold, self._widens) for fold in self._folds]
        self._rows, self._added = np.zeros(0, np.int32), 0  # More of them fit the cache.

    def add(self, keys: Values, values: Values) -> None:
        """`keys` are from `keys_from_job`."""
        values = to_column(values)
        if isinstance(keys, list) or self._rows_to_pass > 0 or not self._takes(keys, values):
            self.empty()
            self._rows_to_pass -= len(keys)
            self._send_pairs(_decoded(keys), values)
            return
        step = math.ceil(len(keys) / math.ceil(len(keys) / self._rows_at_once))
        for start in range(0, len(keys), step):
            self._add(keys.slice(start, step), values.slice(start, step))

    def _takes(self, keys: Column, values: Column) -> bool:
        """If so, the table is made ready for keys of this type."""
        most = max(self._limit // 8, tuning.BULKY_FOLDED_ROW * len(keys))
        if keys.get_total_buffer_size() + values.get_total_buffer_size() > most:
            return False
        kinds = list(map(value_type, _fields(keys)))
        # A key in two slots would have its values out of order, which only some folds allow.
        may_mislead = self._needs_order and any(map(has_spellings, kinds))
        if may_mislead or not kinds or not all(map(has_slots, kinds)):
            return False
        if (shape := (kinds, keys.type.names if is_tuples(keys) else None)) != self._shape:
            self.empty()
            self._shape, self._slots = shape, RangeSlots(kinds, [range(0)] * len(kinds))
        return True

    def _add(self, keys: Column, values: Column) -> None:
        before = self._slots.size
        slots = self._slots_of(_fields(keys))
        if self._slots.size > len(self._rows):
            spare = 0 if isinstance(self._slots, RangeSlots) else self._slots.size // 4
            self._rows = grown(self._rows, self._slots.size + spare)
        for states, own in zip(self._states, self._fold.simple_values(values), strict=True):
            states.add(slots, own, self._rows)
        if is_one_slot(slots):
            self._rows[slots[0]] += len(slots)
        else:
            np.add.at(self._rows, slots, np.int32(1))
        self._added += len(slots)
        self.merged += len(slots)
        if self._is_hopeless(self._slots.size - before, len(slots)):
            self.empty()
            # Keys may come round in a cycle that is longer than the trial.
            self._rows_to_pass, self._trial = tuning.FOLD_TABLE_REST * self._trial, 4 * self._trial
        elif self._nbytes() > self._limit or self._added > _MOST_ROWS:
            self.empty()

    def _slots_of(self, fields: list[Column]) -> Numbers:
        if isinstance(slots := self._slots, RangeSlots):
            found = integers_and_ranges(fields)
            if found and not slots.holds(found[1]):
                self.empty()
                self._slots = slots = slots.widened(found[1])
            if found and slots.size * 9 * (1 + len(self._folds)) <= self._limit:
                return slots.of(fields, found[0])
            self.empty()
            self._slots = slots = HashedSlots(self._shape[0], self._limit)
        return slots.of(fields)

    def _nbytes(self) -> int:
        return sum(each.nbytes for each in (self._slots, self._rows, *self._states))

    def _is_hopeless(self, new_keys: int, rows: int) -> bool:
        """Whether the table has cost more than it saved, or is bound to, by its latest rows."""
        if not isinstance(slots := self._slots, HashedSlots):
            return False
        if slots.odd_rows > tuning.MOST_ODD_ROWS * self._added:
            return True
        if slots.size <= tuning.FOLD_TABLE_PAYS_BELOW * self._added:
            return False
        # Keys drawn evenly repeat in proportion to how many of them are held.
        repeats, room = 1 - new_keys / rows, self._limit / self._nbytes()
        return room < 1 or (
            self._added >= self._trial and repeats * room < tuning.FOLD_TABLE_MUST_HOLD
        )

    def empty(self) -> None:
        if not self._added:
            return
        slots, (kinds, names) = self._slots, self._shape
        used = np.flatnonzero(self._rows)
        if isinstance(slots, HashedSlots):
            used, self._slots = slots.in_order(used), HashedSlots(kinds, self._limit)
        readers = [states.finish(self._rows) for states in self._states]
        self._clear()
        self.merged -= len(used)
        for start in range(0, len(used), self._rows_at_once):
            some = used[start : start + self._rows_at_once]
            fields = slots.keys(some)
            keys = fields[0] if names is None else tuple_column(fields, len(some), names)
            self._send_states(keys, self._fold.from_simple(read(some) for read in readers))
