"""Jobs that make a memory limit hard to keep. Each one's values add up to a known number."""

import random
from collections.abc import Iterator

import spillmr


class Counting(spillmr.Job):
    """Counts values in Python, so that nothing is combined before the shuffle."""

    def reducer(self, key: object, values: Iterator[object]) -> Iterator[tuple[object, int]]:
        yield key, sum(1 for _ in values)


class LongKeys(Counting):
    """A distinct 1 KB key for each line."""

    def mapper(self, path: str, line: str) -> Iterator[tuple[str, int]]:
        yield random.Random(line).randbytes(500).hex(), 1


class LargeValues(Counting):
    """An incompressible 1 MB value for each line."""

    def mapper(self, path: str, line: str) -> Iterator[tuple[int, bytes]]:
        yield int(line) % 100, random.Random(line).randbytes(1_000_000)


class GrowingCombiner(spillmr.Job):
    """A combiner that keeps all it is given: 1 KB for each line, under 1,000 keys."""

    def mapper(self, path: str, line: str) -> Iterator[tuple[int, list[bytes]]]:
        yield int(line) % 1000, [random.Random(line).randbytes(1000)]

    def combiner(self, key: int, values: Iterator[list[bytes]]) -> Iterator[list[bytes]]:
        yield [item for items in values for item in items]

    def reducer(self, key: int, values: Iterator[list[bytes]]) -> Iterator[tuple[int, int]]:
        yield key, sum(map(len, values))


class MillionPairs(Counting):
    """A million pairs for each line."""

    def mapper(self, path: str, line: str) -> Iterator[tuple[int, str]]:
        for number in range(1_000_000):
            yield number, line


class HotKey(Counting):
    """Every line under one key."""

    def mapper(self, path: str, line: str) -> Iterator[tuple[str, str]]:
        yield "all", line


class DistinctKeys(Counting):
    """Every line a key."""

    def mapper(self, path: str, line: str) -> Iterator[tuple[str, int]]:
        yield line, 1
