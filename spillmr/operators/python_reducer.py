"""Calling a job's `reducer` method, key by key, on values that may span many batches."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import is_, length_hint
from typing import Any

from spillmr.codec.buffers import Column
from spillmr.codec.columns import Values
from spillmr.codec.concat import concat
from spillmr.codec.key_columns import encode_keys
from spillmr.errors import brief
from spillmr.job.calls import Guarded, as_generator, running
from spillmr.operators.collect import Collector
from spillmr.operators.groups import GroupBatch, Slice, slices_of
from spillmr.results.write.writer import Pairs
from spillmr.system import tuning
from spillmr.system.budget import Budget


class _ExpectedKeys:
    """Most reducers yield each key once, as it came. Their keys need not be made a column again."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size = limit, 0
        self._keys: list[Any] | None = []
        self._columns: list[Column] = []

    def add(self, keys: list[Any], column: Column) -> None:
        if self._keys is not None:
            self._keys += keys
            self._columns.append(column)
            self._size += column.nbytes
            # It drops keys, and yields too few to tell.
            if len(self._keys) > 8 * tuning.REDUCER_SLICE_ROWS or self._size > self._limit:
                self._keys, self._columns = None, []

    def pairs(self, keys: list[Any], values: Values) -> Pairs:
        count = len(keys)
        if self._keys is None or len(self._keys) < count or not all(map(is_, keys, self._keys)):
            self._keys, self._columns = None, []
            return Pairs(keys, values)
        column = concat(self._columns)
        self._keys, self._columns = self._keys[count:], [column[count:]]
        self._size = self._columns[0].nbytes
        return Pairs(column[:count], values, encode_keys(column[:count])[0])


class PythonReducer:
    """Calls `reducer` for each key. Between calls, only C iterators run."""

    def __init__(self, reducer: Any, batches: Iterator[GroupBatch], budget: Budget) -> None:
        self._reducer = as_generator(reducer, "reducer")
        self._limit = budget.python_batch
        self._slices = Guarded(self._counted_slices(batches))
        self._values_sliced = self._values_in_slice = 0
        self._slice: Slice | None = None
        self._next_group = 0
        self._expected = _ExpectedKeys(8 * self._limit)
        self._keys: list[Any] = []
        self._keys_left: Iterator[Any] = iter(())

    def pairs(self, consumed: Callable[[float], None]) -> Iterator[Pairs]:
        collector = Collector("reducer", self._limit, 4 * tuning.REDUCER_SLICE_ROWS)
        drained = chain.from_iterable(map(collector.drain, map(chain.from_iterable, self._calls())))
        batches = chain(drained, collector.rest())
        while True:
            with running(self._failure):
                batch = next(batches, None)
            if batch is None:
                return
            left = length_hint(self._keys_left) / max(len(self._keys), 1)
            consumed(self._values_sliced - left * self._values_in_slice)
            yield self._expected.pairs(*batch)
            del batch  # Not held while the next is made.

    def _counted_slices(self, batches: Iterator[GroupBatch]) -> Iterator[Slice]:
        slices = (slices_of(batch, self._limit, tuning.REDUCER_SLICE_ROWS) for batch in batches)
        return map(self._counted, chain.from_iterable(slices))

    def _counted(self, piece: Slice) -> Slice:
        self._values_in_slice = piece.size
        self._values_sliced += piece.size
        return piece

    def _failure(self) -> str:
        if not self._keys:
            return "reducing failed"
        current = self._keys[len(self._keys) - length_hint(self._keys_left) - 1]
        return f"the reducer failed on key {brief(current)}"

    def _call(self, keys: list[Any], values: Iterable[Iterator[Any]]) -> Iterator[Iterable[Any]]:
        self._keys, self._keys_left = keys, iter(keys)
        return map(self._reducer, self._keys_left, values)

    def _calls(self) -> Iterator[Iterator[Iterable[Any]]]:
        self._slice = next(self._slices, None)
        while (piece := self._slice) is not None:
            first, last = self._next_group, len(piece.keys) - 1
            self._expected.add(piece.keys[first:], piece.key_column[first:])
            yield self._call(piece.keys[first:last], map(iter, piece.values[first:last]))
            # The slice's last group may go on in later ones, so its values are streamed.
            lists = self._lists_of_last_group(piece)
            key = piece.keys[last]
            del piece  # So that a long group's objects are held one slice at a time.
            yield self._call([key], [chain.from_iterable(lists)])
            for _ in lists:  # The reducer need not have read them all.
                pass
            self._slices.check()

    def _lists_of_last_group(self, piece: Slice) -> Iterator[list[Any]]:
        yield piece.values[-1]
        del piece  # Not held while the next slice is made.
        while True:
            self._slice = following = None
            self._slice = following = next(self._slices, None)
            self._next_group = int(following is not None and following.continues)
            if following is None or not following.continues:
                return
            yield following.values[0]
            if len(following.keys) > 1:
                return
