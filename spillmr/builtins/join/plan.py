"""The columns of a `join`, and the step that sends both sides' rows through the shuffle.

The right side is read first, and values keep their input order, so a key's right rows reach the
reducer before its left rows: they are held, on disk if need be, while the left rows stream past.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spillmr import GroupBatch, Input, Job, Options, Schema
from spillmr.builtins.carrier import as_declared, as_key
from spillmr.builtins.join.conditions import Conditions
from spillmr.builtins.join.key_filter import (
    KeyFilter,
    WithoutPartnered,
    WithoutStrangers,
    are_missing,
    decoded,
    is_worth_filtering,
)
from spillmr.builtins.join.layouts import AsCells, AsText, Layout
from spillmr.builtins.join.rows import KEYLESS, Joiner
from spillmr.builtins.join.sides import LEFT, RIGHT, Side
from spillmr.columns import Key, distinct_names, key_types, tsv_in

_NAMES = {RIGHT: "right", LEFT: "left"}
_PARTS_OF_MEMORY, _USUAL_FOR_KEYS = 24, 16 << 20
"""For the keys that `anti` holds, with and without `--memory`. Growing takes as much again."""


class How(NamedTuple):
    keeps_alone: tuple[bool, bool]
    """By side, whether a row with no partner is in the result."""
    pairs_rows: bool = True
    """Otherwise the right side only chooses among the left rows."""


HOWS = {
    "inner": How((False, False)),
    "left": How((False, True)),
    "right": How((True, False)),
    "outer": How((True, True)),
    "semi": How((False, False), pairs_rows=False),
    "anti": How((False, True), pairs_rows=False),
}


class JoinStep(Job):
    partitioner = "range"

    def __init__(self, sides: list[Side], how: How, where: list[str], options: Options) -> None:
        (right, left), self._how = sides, how
        if not how.pairs_rows:
            right.others, right.may_have_more = {}, False
        keys = key_types((left.files, left.keys), (right.files, right.keys))
        kept = [n for n, key in enumerate(keys) if self._stays_as_stored(n, key, left, right)]
        types = [left.key_types[n] if n in kept else key.type for n, key in enumerate(keys)]
        types += [*left.others.values(), *right.others.values()]
        names = distinct_names([*left.keys, *left.others, *right.others], "_right")
        result = Schema(dict(zip(names, types, strict=True)), "the result of join")
        self.columns, self._key_width = as_declared(result), len(keys)
        self._where = Conditions(where, result, sides, how.keeps_alone, keys, kept, options)
        self._how = how._replace(keeps_alone=self._where.keeps_alone)
        of_keys = list(map(Side.read_for_keys, sides, (keys, keys), self._where.on_reading))
        self._layout, specs = self._arranged(sides, of_keys, keys, kept)
        self._filters = [self._filter(side, sides, of_keys, options) for side in _NAMES]
        self.inputs = {}
        for (side, name), spec, key_filter in zip(
            _NAMES.items(), specs, self._filters, strict=True
        ):
            if key_filter and sides[side].is_delimited:
                later = spec.tsv_of and key_filter.keeps_few(sides[side].files, of_keys[side])
                spec = replace(spec, compact=True, tsv_later=bool(later))
            self.inputs[name] = replace(spec, map_batch=f"map_{name}", share_batches=True)

    def _stays_as_stored(self, number: int, key: Key, left: Side, right: Side) -> bool:
        """Whether the result has the left side's own cells, and not the values that were matched.

        Text is read as the key's type, and right rows alone need one type for both sides' cells.
        """
        stored = left.key_types[number]
        if stored is None or left.is_delimited or stored == pa.string() != key.type:
            return False
        return not self._how.keeps_alone[RIGHT] or stored == right.key_types[number] != pa.null()

    def _arranged(
        self, sides: list[Side], of_keys: list[Input], keys: list[Key], kept: list[int]
    ) -> tuple[Layout, list[Input]]:
        """How rows are to travel, and for that how each side is read: its keys come first."""
        right, left = sides
        needs_only_text = not self._how.pairs_rows and all(key.type == pa.string() for key in keys)
        if left.is_delimited and (right.is_delimited or needs_only_text):
            halves = list(right.others), [*left.keys, *left.others]
            return AsText(len(keys), len(left.others), len(right.others)), [
                replace(spec, tsv_of=half) for spec, half in zip(of_keys, halves, strict=True)
            ]
        kept_by_side = [kept if self._how.keeps_alone[RIGHT] else [], kept]
        carried = list(map(Side.carried, sides, kept_by_side))
        return AsCells([[kind for _, kind in each] for each in carried], kept_by_side), [
            replace(spec, columns=[*(spec.columns or ()), *each], only=only)
            for spec, each, only in zip(of_keys, carried, (self._how.pairs_rows, True), strict=True)
        ]

    def _filter(
        self, side: int, sides: list[Side], of_keys: list[Input], options: Options
    ) -> KeyFilter | None:
        """For a large side, the keys of the small one, if they can rule out any of its rows."""
        is_alone_wanted, small = self._how.keeps_alone[side], sides[1 - side].files
        # Kept map output must not depend on the other side's files.
        if (is_alone_wanted and self._how.pairs_rows) or options.keeps_work or options.sample:
            return None
        assert options.workers  # It is settled before a job is bound.
        kind = WithoutPartnered if is_alone_wanted else WithoutStrangers
        if not is_worth_filtering(sides[side].files, small, options.workers, kind.most_shares):
            return None
        memory = options.memory // _PARTS_OF_MEMORY if options.memory else _USUAL_FOR_KEYS
        spec = replace(of_keys[1 - side], compact=sides[1 - side].is_delimited)
        return kind.of(small, spec, memory)

    def map_left(self, path: str, batch: pa.RecordBatch) -> Iterator[Any]:
        yield from self._pairs(LEFT, batch)

    def map_right(self, path: str, batch: pa.RecordBatch) -> Iterator[Any]:
        yield from self._pairs(RIGHT, batch)

    def _pairs(self, side: int, batch: pa.RecordBatch) -> Iterator[Any]:
        width, key_filter, columns = self._key_width, self._filters[side], batch.columns
        if key_filter:
            if (rows := key_filter.survivors(columns[:width])) is not None:
                batch = batch.take(rows)
            columns = [*map(decoded, batch.columns[:-1]), decoded(tsv_in(batch))]
        count = len(batch)
        for start in range(0, count, step := self._layout.rows_at_once):
            some = [column.slice(start, step) for column in columns] if count > step else columns
            marks = are_missing(keys := some[:width]).view(np.int8) * KEYLESS + side
            yield as_key(keys), (marks, *self._layout.pack(side, keys, some[width:]))

    def reduce_stream(self, batches: Iterator[GroupBatch]) -> Iterator[Any]:
        joiner = Joiner(self._layout, self._key_width, self._how.keeps_alone, self.context)
        rows = joiner.join(batches) if self._how.pairs_rows else joiner.choose(batches)
        return map(self._where.met, rows)
