"""Taking what a job yields: single pairs, in the one loop that runs for each, or whole batches."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from spillmr.codec.columns import Values, constant_column, int_column
from spillmr.codec.frozen import SMALL_IMMUTABLES, Pickled, dumps
from spillmr.codec.user_columns import adopt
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

    def __init__(self, name: str, limit: int, most_pairs: int) -> None:
        self._name, self._limit, self._most_pairs = name, limit, most_pairs
        self._quota = _FIRST_QUOTA
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._size = 0
        self._only_ints = True
        self._constant: int | None = None
        """The value of every pair held, if they are not listed: counting yields only ones."""
        self._started = time.monotonic()

    def drain(self, pairs: Iterator[Any]) -> Iterator[tuple[list[Any], Values]]:
        """Yield each batch that fills up. What is left waits for more pairs, or for `rest`."""
        while True:
            wanted = islice(pairs, self._quota - len(self._keys))
            if self._constant is None:
                self._fill(wanted)
            else:
                self._fill_keys(wanted)
            if len(self._keys) < self._quota and self._size <= self._limit:
                return
            yield self._take()

    def rest(self) -> Iterator[tuple[list[Any], Values]]:
        if self._keys:
            yield self._take()

    def _take(self) -> tuple[list[Any], Values]:
        keys, values = self._keys, self._values
        # Batches are sized by their Python objects, which later passes want to find in the cache.
        step = len(keys) // 8 + 1
        sample = keys[::step]
        held = sum(map(_rough_size, sample)) + sum(map(_rough_size, values[::step]))
        fitting = self._limit * len(sample) // held
        if (
            self._only_ints
            and values
            and values[0] is values[-1]
            and values.count(values[0]) == len(values)
        ):
            self._constant = values[0]
        if self._constant is not None:
            values = constant_column(self._constant, len(keys))
        elif self._only_ints:
            values = int_column(values)
        now = time.monotonic()
        # A slow job keeps small batches, because progress is reported between them.
        growth = 4 if now - self._started < _SLOW_SECONDS else 1
        self._quota = clamp(min(self._quota * growth, fitting), 1, self._most_pairs)
        self._keys, self._values, self._size, self._only_ints, self._started = [], [], 0, True, now
        return keys, values

    def _fill_keys(self, pairs: Iterator[Any]) -> None:
        keys, constant = self._keys, self._constant
        for pair in pairs:
            try:
                key, value = pair
            except (TypeError, ValueError):
                raise self._not_a_pair(pair) from None
            if value is not constant:
                self._values, self._constant = [constant] * len(keys), None
                return self._fill(chain([pair], pairs))
            keys.append(key)
        return None

    def _fill(self, pairs: Iterator[Any]) -> None:
        keys, values, size, limit = self._keys, self._values, self._size, self._limit
        small, kind_of, integer = SMALL_IMMUTABLES, type, int
        only_ints = self._only_ints
        for pair in pairs:
            try:
                key, value = pair
            except (TypeError, ValueError):
                raise self._not_a_pair(pair) from None
            keys.append(key)
            if kind_of(value) is integer:
                values.append(value)
                continue
            only_ints = False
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
        self._size, self._only_ints = size, only_ints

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
