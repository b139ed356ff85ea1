"""From sorted batches to result pairs, in whichever form the job reduces."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import is_, length_hint
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spillmr.aggregates import is_declared
from spillmr.codec.buffers import Column, Numbers, take
from spillmr.codec.columns import Values, concat, cut_by_size, to_column, to_lists, to_python
from spillmr.codec.key_columns import encode_keys
from spillmr.codec.user_columns import adopt, expose
from spillmr.engine.budget import Budget
from spillmr.engine.calls import Guarded, as_generator, running
from spillmr.engine.collect import Collector
from spillmr.engine.folds import fold_of
from spillmr.errors import JobError, MemoryLimitError, brief
from spillmr.job import Job
from spillmr.results.writer import Pairs
from spillmr.shuffle.rows import Groups, Rows, SortedRows

SLICE_ROWS = 4096


@dataclass
class GroupBatch:
    """Some keys in order, with their values. A large group goes on in the next batch."""

    keys: Column
    """One for each group."""
    values: Column
    """All the groups' values, end to end."""
    starts: Numbers
    """Where each group starts in `values`."""
    continues: bool
    """Whether the first group is the previous batch's last."""

    @property
    def sizes(self) -> Numbers:
        return np.diff(self.starts, append=len(self.values))

    def key_of_each_value(self) -> Column:
        return take(self.keys, np.repeat(np.arange(len(self.keys)), self.sizes))


class Slice(NamedTuple):
    """Part of a `GroupBatch` as Python objects."""

    first_group: int
    keys: list[Any]
    values: list[list[Any]]
    continues: bool
    key_column: Column
    size: int


def slices_of(batch: GroupBatch, size: int) -> Iterator[Slice]:
    for start, stop in cut_by_size(batch.values, size, SLICE_ROWS):
        first = int(batch.starts.searchsorted(start, "right")) - 1
        end = int(batch.starts.searchsorted(stop))
        edges = np.append(np.maximum(batch.starts[first:end], start), stop) - start
        continues = bool(batch.starts[first] < start) or (not start and batch.continues)
        keys, values = batch.keys[first:end], batch.values[start:stop]
        yield Slice(first, to_python(keys), to_lists(values, edges), continues, keys, stop - start)


def _group_batches(merged: Iterable[SortedRows]) -> Iterator[GroupBatch]:
    last = None
    for batch in merged:
        heads = batch.heads()
        continues, last = heads.keys[0].as_py() == last, heads.keys[-1].as_py()
        groups = GroupBatch(heads.decoded_keys(), batch.values(), batch.starts, continues)
        del batch, heads
        yield groups
        del groups


def reduce_pairs(
    job: Job,
    merged: Iterator[SortedRows],
    started: bool,
    budget: Budget,
    consumed: Callable[[float], None],
) -> Iterator[Pairs]:
    """`started` says that the values are already a declared reducer's partial states.

    A reducer method may be slow within one batch, so `consumed` is told how many values it had.
    """
    if is_declared(job.reducer):
        return _declared(job, merged, started)
    if job.reducer is not None:
        return _PythonReducer(job, _group_batches(merged), budget).pairs(consumed)
    if job.reduce_batch is not None:
        return _whole_groups(job, _group_batches(merged), budget)
    if job.reduce_stream is not None:
        return _streamed(job, Guarded(map(_exposed, _group_batches(merged))))
    return map(pairs_of, map(SortedRows.gathered, merged))


def pairs_of(rows: Rows, with_key_bytes: bool = True) -> Pairs:
    return Pairs(rows.decoded_keys(), rows.values, rows.keys if with_key_bytes else None)


def adopt_pairs(yielded: Iterable[Any], name: str) -> Iterator[Pairs]:
    """What a batch method yields, checked and without empty batches."""
    for item in yielded:
        if not isinstance(item, tuple) or len(item) != 2:
            raise JobError(f"{name} must yield (keys, values), not {brief(item)}")
        keys = adopt(item[0])
        if len(keys):
            yield Pairs(keys, adopt(item[1], len(keys)))
        del item, keys


def _declared(job: Job, merged: Iterator[SortedRows], started: bool) -> Iterator[Pairs]:
    fold = fold_of(job.reducer)

    def finished(rows: Rows) -> Iterator[Pairs]:
        keys, values = rows.decoded_keys(), fold.finish(rows.values)
        if job.finish_batch is None:
            yield Pairs(keys, values, rows.keys)
            return
        with running("finish_batch failed"):
            yielded = as_generator(job.finish_batch, "finish_batch")(
                expose(keys), expose(to_column(values))
            )
            for pairs in adopt_pairs(yielded, "finish_batch"):
                yield pairs._replace(key_bytes=rows.keys if _same(pairs.keys, keys) else None)

    # The last key may go on in the next batch, so its state is held back and merged with that.
    held: Rows | None = None
    for batch in merged:
        states = batch.values() if started else fold.start(batch.values())
        if len(batch.starts) < len(batch):
            states = fold.merge(states, batch.groups())
        rows = batch.heads(states)
        del batch, states
        if held is not None and held.keys[0] == rows.keys[0]:
            both = concat([held.values, rows.values[:1]], widen=True)
            held = held.take(np.zeros(1, int), fold.merge(both, Groups(np.zeros(2, int), 1)))
            rows = rows.slice(1, len(rows))
        if len(rows):
            complete = ([held] if held else []) + [rows.slice(0, len(rows) - 1)]
            held = rows.take(np.array([len(rows) - 1]))
            # Joining batches of different types would pickle them both.
            alike = complete[0].batch.schema.equals(rows.batch.schema)
            for each in filter(len, [Rows.concat(complete)] if alike else complete):
                yield from finished(each)
    if held is not None:
        yield from finished(held)


def _same(given: Values, keys: Column) -> bool:
    return not isinstance(given, list) and (given is keys or given.equals(keys))


class _ExpectedKeys:
    """Most reducers yield each key once, as it came. Their keys need not be made a column again."""

    def __init__(self) -> None:
        self._keys: list[Any] | None = []
        self._columns: list[Column] = []

    def add(self, keys: list[Any], column: Column) -> None:
        if self._keys is not None:
            self._keys += keys
            self._columns.append(column)
            if len(self._keys) > 8 * SLICE_ROWS:  # It drops keys, and yields too few to tell.
                self._keys, self._columns = None, []

    def pairs(self, keys: list[Any], values: Values) -> Pairs:
        count = len(keys)
        if self._keys is None or len(self._keys) < count or not all(map(is_, keys, self._keys)):
            self._keys, self._columns = None, []
            return Pairs(keys, values)
        column = concat(self._columns)
        self._keys, self._columns = self._keys[count:], [column[count:]]
        return Pairs(column[:count], values, encode_keys(column[:count])[0])


class _PythonReducer:
    """Calls `reducer` for each key. Between calls, only C iterators run."""

    def __init__(self, job: Job, batches: Iterator[GroupBatch], budget: Budget) -> None:
        self._reducer = as_generator(job.reducer, "reducer")
        self._limit = budget.python_batch
        self._slices = Guarded(self._counted_slices(batches))
        self._values_sliced = self._values_in_slice = 0
        self._slice: Slice | None = None
        self._next_group = 0
        self._expected = _ExpectedKeys()
        self._keys: list[Any] = []
        self._keys_left: Iterator[Any] = iter(())

    def pairs(self, consumed: Callable[[float], None]) -> Iterator[Pairs]:
        collector = Collector("reducer", self._limit, 4 * SLICE_ROWS)
        outputs = chain.from_iterable(chain.from_iterable(self._calls()))
        for batches in (collector.drain(outputs), collector.rest()):
            while True:
                with running(self._failure):
                    batch = next(batches, None)
                if batch is None:
                    break
                left = length_hint(self._keys_left) / max(len(self._keys), 1)
                consumed(self._values_sliced - left * self._values_in_slice)
                yield self._expected.pairs(*batch)

    def _counted_slices(self, batches: Iterator[GroupBatch]) -> Iterator[Slice]:
        for piece in chain.from_iterable(slices_of(batch, self._limit) for batch in batches):
            self._values_in_slice = piece.size
            self._values_sliced += piece.size
            yield piece
            del piece

    def _failure(self) -> str:
        at = len(self._keys) - length_hint(self._keys_left) - 1
        return (
            f"the reducer failed on key {brief(self._keys[at])}"
            if self._keys
            else "reducing failed"
        )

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
            del piece
            yield self._call([key], [chain.from_iterable(lists)])
            for _ in lists:  # The reducer need not have read them all.
                pass
            self._slices.check()

    def _lists_of_last_group(self, piece: Slice) -> Iterator[list[Any]]:
        yield piece.values[-1]
        del piece
        while True:
            self._slice = None
            self._slice = following = next(self._slices, None)
            self._next_group = int(following is not None and following.continues)
            if following is None or not following.continues:
                return
            yield following.values[0]
            if len(following.keys) > 1:
                return


def _whole_groups(job: Job, batches: Iterator[GroupBatch], budget: Budget) -> Iterator[Pairs]:
    reduce = as_generator(job.reduce_batch, "reduce_batch")

    def call(keys: Column, values: Column, starts: Numbers) -> Iterator[Pairs]:
        lists = pa.ListArray.from_arrays(np.append(starts, len(values)).astype(np.int32), values)
        with running(lambda: f"reduce_batch failed on keys from {brief(to_python(keys[:1])[0])}"):
            yield from adopt_pairs(reduce(expose(keys), expose(lists)), "reduce_batch")

    key, held = None, []  # The last group so far, which may go on.
    for batch in batches:
        first, last = int(batch.continues), len(batch.starts) - 1
        edges = np.append(batch.starts, len(batch.values))
        if batch.continues:
            held.append(batch.values[: edges[1]])
            if sum(piece.nbytes for piece in held) > budget.share // 4:
                raise MemoryLimitError(
                    f"key {brief(to_python(key)[0])} has more values than reduce_batch can be "
                    "given at once; raise --memory, or use reducer or reduce_stream"
                )
        if first <= last:
            if held:
                yield from call(key, concat(held), np.zeros(1))
            if first < last:
                values = batch.values[edges[first] : edges[last]]
                yield from call(batch.keys[first:last], values, edges[first:last] - edges[first])
            key, held = batch.keys[last:], [batch.values[edges[last] :]]
    if held:
        yield from call(key, concat(held), np.zeros(1))


def _exposed(batch: GroupBatch) -> GroupBatch:
    return GroupBatch(expose(batch.keys), expose(batch.values), batch.starts, batch.continues)


def _streamed(job: Job, batches: Guarded[GroupBatch]) -> Iterator[Pairs]:
    with running("reduce_stream failed"):
        yielded = as_generator(job.reduce_stream, "reduce_stream")(batches)
        yield from adopt_pairs(yielded, "reduce_stream")
    batches.check()
