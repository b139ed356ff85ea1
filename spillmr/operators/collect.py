"""Taking what a job yields: single pairs, or whole batches."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from operator import add
from typing import Any

from spillmr.codec.columns import Values, to_python
from spillmr.codec.user_columns import from_job
from spillmr.errors import JobError, brief
from spillmr.operators.unrolled import HeldPairs, rough_size, snapshot
from spillmr.results.write.writer import Pairs
from spillmr.system import tuning
from spillmr.system.units import clamp


class Pace:
    """How many pairs to take before progress is reported: few at first, and more while quick."""

    def __init__(self) -> None:
        self.quota = tuning.FIRST_QUOTA
        self._started = time.monotonic()

    def finished(self, most: int) -> None:
        """Call after each lot."""
        began, self._started = self._started, time.monotonic()
        growth = 4 if self._started - began < tuning.SLOW_BATCH_SECONDS else 1
        self.quota = clamp(self.quota * growth, 1, most)


class Collector:
    """Holds pairs as they were when yielded, in batches of about `limit` bytes.

    Values are measured as they come. Measuring each key would slow the loop by a tenth, so the
    number of pairs in a batch starts small and follows the size of the keys seen so far. In case
    they grow, a few are measured after each *stride* of pairs, and whenever `pairs` runs out: so
    give `drain` only what came from a bounded amount of input.
    """

    def __init__(
        self, name: str, limit: int, most_pairs: int, key_columns: bool = False, seals: bool = False
    ) -> None:
        """The keys of a batch are a list of the very objects, unless `key_columns` is allowed.

        One that `seals` may join several such batches, but cannot `truncate`.
        """
        self._key_columns, self._seals = key_columns, seals
        self._name, self._limit, self._most_pairs = name, limit, most_pairs
        self._pace = Pace()
        self._stride = max(limit // tuning.LIMIT_PER_STRIDE, tuning.FIRST_QUOTA)
        self._held = HeldPairs()
        self.size = 0
        """Of the values."""
        self._key_size = self._turn = 0
        self._anchors: list[list[Any]] = []

    def __len__(self) -> int:
        return self._held.sealed.count + len(self._held)

    def drain(self, pairs: Iterator[Any], wary: bool = False) -> Iterator[tuple[Any, Values]]:
        """Yield each batch that fills up. What is left waits for more pairs, or for `rest`.

        Be `wary` if a key may be very long: then every one is measured.
        """
        limit = self._limit
        while True:
            start = len(self._held)
            stop = min(start + self._stride, self._pace.quota)
            self._fill(islice(pairs, stop - start))
            count = len(self._held)
            self._estimate_keys(start, count)
            if wary and count > start:
                self._key_size = 2 * limit + 1
            if self._is_full(count):
                yield from self.rest()
            elif count < stop:
                return

    def _is_full(self, count: int) -> bool:
        """Sealing the pairs that are held may make room."""
        if count < tuning.SEALED_AT_ONCE or not self._seal():
            is_heavy = self.size > self._limit or self._key_size > 2 * self._limit
            return is_heavy or count == self._pace.quota
        sealed = self._held.sealed
        return sealed.size > self._limit or sealed.count > tuning.SEALED_BATCHES * self._pace.quota

    def _seal(self) -> bool:
        is_light = self.size <= self._limit and self._key_size <= self._limit
        if not (self._seals and is_light and self._held.sealed.add(self._held.lists)):
            return False
        self.size = self._key_size = 0
        return True

    def _fill(self, pairs: Iterator[Any]) -> None:
        misfit = self._held.fill(pairs, self, self._limit)
        if misfit and self._held.is_unrolled:
            self._held = self._held.rolled_up()
            misfit = self._held.fill(chain(misfit, pairs), self, self._limit)
        if misfit:
            found = brief(misfit[0])
            raise JobError(f"the {self._name} must yield (key, value) pairs, not {found}")

    def _estimate_keys(self, start: int, stop: int) -> None:
        step = (stop - start) // tuning.KEYS_MEASURED + 1
        self._turn += 1  # So that no pattern in the keys can hide from the sample.
        for keys in self._held.key_lists:
            self._key_size += step * sum(map(rough_size, keys[start + self._turn % step :: step]))

    def rest(self) -> Iterator[tuple[Any, Values]]:
        if self._held.sealed.count:
            if len(self._held):
                self._seal()
            yield self._held.sealed.take()
        if not len(self):
            self.size = self._key_size = 0
        elif max(self.size, self._key_size) > 2 * self._limit:
            self._held = self._held.rolled_up()
            yield from _in_pieces(*self._take(), self._limit)
        else:
            yield self._take()

    def truncate(self, count: int) -> None:
        """Forget all but the first so many of the pairs that are held."""
        for each in self._held.lists:
            del each[count:]

    def _take(self) -> tuple[Any, Any]:
        held, step = self._held, len(self._held) // 8 + 1
        samples = [each[::step] for each in held.lists]
        # Batches are sized by their Python objects, which later passes want to find in the cache.
        fitting = 2 * self._limit * len(samples[0]) // sum(map(rough_size, chain(*samples)))
        self._pace.finished(clamp(fitting, 1, self._most_pairs))
        # Python gives back an arena once it is empty, and the next batch would fault it in again.
        self._anchors = samples if len(held) > tuning.FEW_VALUES else []
        keys, values, self._held = held.take(self._key_columns, self._limit)
        self.size = self._key_size = 0
        return keys, values


def _in_pieces(
    keys: list[Any], values: Values, limit: int
) -> Iterator[tuple[list[Any], list[Any]]]:
    """A batch that outgrew its limit, cut by each pair's size. A very large pair is alone."""
    # A pickle takes fewer copies than columns do, and holds a repeated item only once.
    objects = values if isinstance(values, list) else to_python(values)
    values = [snapshot(value)[0] for value in objects]
    cuts, total = [0], 0
    for at, size in enumerate(map(add, map(rough_size, keys), map(rough_size, values))):
        if total and total + size > limit:
            cuts.append(at)
            total = 0
        total += size
    for start, stop in pairwise([*cuts, len(keys)]):
        yield keys[start:stop], values[start:stop]


def pairs_from_job(
    yielded: Iterable[Any], name: str, keys_from: Callable[[Any], Any] = from_job
) -> Iterator[Pairs]:
    """What a batch method yields, checked and without empty batches."""
    yield from filter(None, map(partial(_checked, name, keys_from), yielded))


def _checked(name: str, keys_from: Callable[[Any], Any], item: Any) -> Pairs | None:
    if not isinstance(item, tuple) or len(item) != 2:
        raise JobError(f"{name} must yield (keys, values), not {brief(item)}")
    keys = keys_from(item[0])
    return Pairs(keys, from_job(item[1], len(keys))) if len(keys) else None
