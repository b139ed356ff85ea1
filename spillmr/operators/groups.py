"""Sorted rows as groups of values, in columns or as slices of Python objects."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from spillmr.codec.buffers import Column, Numbers, take
from spillmr.codec.columns import cut_by_size, to_lists, to_python
from spillmr.shuffle.rows import SortedRows
from spillmr.system import tuning


class GroupBatch:
    """Some keys in order, with their values. A large group goes on in the next batch."""

    values: Column
    """All the groups' values, end to end."""
    starts: Numbers
    """Where each group starts in `values`."""
    continues: bool
    """Whether the first group is the previous batch's last."""

    def __init__(
        self, keys: Column | Callable[[], Column], values: Column, starts: Numbers, continues: bool
    ) -> None:
        self._keys, self.values, self.starts, self.continues = keys, values, starts, continues

    @property
    def keys(self) -> Column:
        """One for each group. They are decoded when first asked for, as some jobs never do."""
        if callable(self._keys):
            self._keys = self._keys()
        return self._keys

    @property
    def sizes(self) -> Numbers:
        return np.diff(self.starts, append=len(self.values))

    def key_of_each_value(self) -> Column:
        return take(self.keys, np.repeat(np.arange(len(self.keys)), self.sizes))

    def split(self) -> "tuple[Column | None, GroupBatch | None, GroupBatch | None]":
        """This batch as `(continued, whole, last)`, each None if it has no such part.

        `continued` is more values of the group that an earlier batch gave as `last`. `whole` is
        the groups that start and end here. `last` is the one group that starts here and may go
        on: it is complete when another `last` comes, or the batches end. Nothing is copied.
        """
        first, last = int(self.continues), len(self.starts) - 1
        edges = np.append(self.starts, len(self.values))

        def between(start: int, stop: int) -> GroupBatch:
            values = self.values[edges[start] : edges[stop]]
            return GroupBatch(
                self.keys[start:stop], values, edges[start:stop] - edges[start], False
            )

        return (
            self.values[: edges[1]] if self.continues else None,
            between(first, last) if first < last else None,
            between(last, last + 1) if first <= last else None,
        )


class Slice(msgspec.Struct):
    """Part of a `GroupBatch` as Python objects."""

    first_group: int
    keys: list[Any]
    values: list[list[Any]]
    continues: bool
    key_column: Column
    size: int


def slices_of(batch: GroupBatch, size: int, rows: int = tuning.SLICE_ROWS) -> Iterator[Slice]:
    for start, stop in _cuts(batch, size, rows):
        first = int(batch.starts.searchsorted(start, "right")) - 1
        end = int(batch.starts.searchsorted(stop))
        edges = np.append(np.maximum(batch.starts[first:end], start), stop) - start
        continues = bool(batch.starts[first] < start) or (not start and batch.continues)
        keys, values = batch.keys[first:end], batch.values[start:stop]
        yield Slice(first, to_python(keys), to_lists(values, edges), continues, keys, stop - start)


def _cuts(batch: GroupBatch, size: int, rows: int) -> Iterator[tuple[int, int]]:
    """Stretches of the values, such that neither they nor their keys are much over `size`."""
    for start, stop in cut_by_size(batch.values, size, rows):
        first, end = batch.starts.searchsorted([start + 1, stop])
        later = cut_by_size(batch.keys[first:end], size, rows)[1:]
        yield from pairwise([start, *(int(batch.starts[first + at]) for at, _ in later), stop])


def group_batch(batch: SortedRows) -> GroupBatch:
    return GroupBatch(
        lambda: batch.heads().decoded_keys(), batch.values(), batch.starts, batch.continues
    )
