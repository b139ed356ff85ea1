"""Taking what a job yields: single pairs, or whole batches."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from spillmr.codec.columns import Values
from spillmr.codec.frozen import SMALL_IMMUTABLES, Pickled, dumps
from spillmr.codec.user_columns import adopt
from spillmr.engine.unrolled import Shape, Unrolled
from spillmr.errors import JobError, brief
from spillmr.results.writer import Pairs
from spillmr.units import clamp

_FIRST_QUOTA = 16
_SLOW_SECONDS = 0.1


class Collector:
    """Holds pairs as they were when yielded, in batches of about `limit` bytes.

    Values are measured as they come. Keys are not, to keep the loop short: the number of pairs in
    a batch starts small and follows the size of the keys seen so far.
    """

    def __init__(self, name: str, limit: int, most_pairs: int, key_columns: bool = False) -> None:
        """The keys of a batch are a list of the very objects, unless `key_columns` is allowed."""
        self._key_columns = key_columns
        self._name, self._limit, self._most_pairs = name, limit, most_pairs
        self._quota = _FIRST_QUOTA
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._unrolled: Unrolled | None = None
        """Holds the pairs in place of the lists, while they all have the last batch's shape."""
        self._size = 0
        self._started = time.monotonic()

    def __len__(self) -> int:
        return len(self._keys if self._unrolled is None else self._unrolled)

    def drain(self, pairs: Iterator[Any]) -> Iterator[tuple[Any, Values]]:
        """Yield each batch that fills up. What is left waits for more pairs, or for `rest`."""
        while True:
            wanted = islice(pairs, self._quota - len(self))
            if self._unrolled is None:
                self._fill(wanted)
            else:
                self._size, misfit = self._unrolled.fill(wanted, self._size, self._limit)
                if misfit:
                    (self._keys, self._values), self._unrolled = self._unrolled.objects(), None
                    self._fill(chain(misfit, wanted))
            if len(self) < self._quota and self._size <= self._limit:
                return
            yield self._take()

    def rest(self) -> Iterator[tuple[Any, Values]]:
        if len(self):
            yield self._take()

    def _take(self) -> tuple[Values, Values]:
        step, batch = len(self) // 8 + 1, self._unrolled
        lists = [self._keys, self._values] if batch is None else batch.key_lists + batch.value_lists
        samples = [each[::step] for each in lists]
        # Batches are sized by their Python objects, which later passes want to find in the cache.
        fitting = self._limit * len(samples[0]) // sum(map(_rough_size, chain(*samples)))
        now = time.monotonic()
        # A slow job keeps small batches, because progress is reported between them.
        growth = 4 if now - self._started < _SLOW_SECONDS else 1
        self._quota = clamp(min(self._quota * growth, fitting), 1, self._most_pairs)
        taken = (self._keys, self._values) if batch is None else batch.columns()
        self._unrolled = self._unrolled_like(*samples) if batch is None else batch.emptied()
        self._keys, self._values, self._size, self._started = [], [], 0, now
        return taken

    def _unrolled_like(self, keys: list[Any], values: list[Any]) -> Unrolled | None:
        key, value = Shape.of_all(keys), Shape.of_all(values)
        if value.kind is int and all(each is values[0] for each in values):
            value = Shape(int, constant=values[0])  # Counting yields only ones.
        key = key if key.kind is tuple and self._key_columns else Shape()
        return None if value.kind is object else Unrolled(key, value)

    def _fill(self, pairs: Iterator[Any]) -> None:
        keys, values, size, limit = self._keys, self._values, self._size, self._limit
        small, kind_of = SMALL_IMMUTABLES, type
        for pair in pairs:
            try:
                key, value = pair
            except (TypeError, ValueError):
                raise self._not_a_pair(pair) from None
            keys.append(key)
            kind = kind_of(value)
            if kind is str:
                if kind_of(pair) is not tuple and kind_of(pair) is not list:
                    raise self._not_a_pair(pair)  # Such as "ab", which unpacks.
                size += len(value)
            elif kind is tuple or kind is dict:
                for item in value if kind is tuple else value.values():
                    if kind_of(item) is str:
                        size += len(item)
                    elif kind_of(item) not in small:
                        value = Pickled(dumps(value))
                        size += len(value)
                        break
                else:
                    size += 8 * len(value)
                    if kind is dict:
                        value = value.copy()
            elif kind not in small:
                if kind is not bytes and kind is not Pickled:
                    value = Pickled(dumps(value))
                size += len(value)
            values.append(value)
            if size > limit:
                break
        self._size = size

    def _not_a_pair(self, found: Any) -> JobError:
        return JobError(f"the {self._name} must yield (key, value) pairs, not {brief(found)}")


def _rough_size(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value) + 64
    if isinstance(value, dict):
        return sum(map(_rough_size, value.values())) + 184
    return sum(map(_rough_size, value)) + 64 if isinstance(value, tuple) else 32


def adopt_pairs(yielded: Iterable[Any], name: str) -> Iterator[Pairs]:
    """What a batch method yields, checked and without empty batches."""
    for item in yielded:
        if not isinstance(item, tuple) or len(item) != 2:
            raise JobError(f"{name} must yield (keys, values), not {brief(item)}")
        keys = adopt(item[0])
        if len(keys):
            yield Pairs(keys, adopt(item[1], len(keys)))
        del item, keys
