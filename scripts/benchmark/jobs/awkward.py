"""Ordinary jobs, for the inputs of `benchmark.data.awkward`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import spillmr

Pairs = Iterator[tuple[Any, Any]]


class Summing(spillmr.Job):
    reducer = spillmr.Sum()


class TextLength(Summing):
    input_format = "parquet"

    def mapper(self, path: str, row: dict[str, Any]) -> Pairs:
        yield row["k"], len(row["text"])


class WholeParts(Summing):
    input_format = "parquet"

    def mapper(self, path: str, row: dict[str, Any]) -> Pairs:
        yield row.pop("k"), sum(map(int, row.values()))


class CountInBatches(Summing):
    input_format = "jsonl"

    def map_batch(self, path: str, batch: Any) -> Pairs:
        yield batch["k"], 1


class LastCell(Summing):
    input_format = "csv"

    def mapper(self, path: str, row: dict[str, str]) -> Pairs:
        yield int(row["k"]), int(row[next(reversed(row))])


class MillionGreatest(spillmr.Job):
    reducer = spillmr.Top(1_000_000, by=0)

    def mapper(self, path: str, line: str) -> Pairs:
        yield "top", (int(line), f"https://example.org/some/page/{line}")


class Explode(Summing):
    def mapper(self, path: str, line: str) -> Pairs:
        for number in range(2_000_000):
            yield number % 1000, 1


class ExplodeInBatches(Summing):
    def map_batch(self, path: str, batch: Any) -> Pairs:
        for _ in range(160 * len(batch)):
            yield np.arange(50_000) % 1000, np.ones(50_000, np.int64)


class LinesAsKeys(spillmr.Job):
    def mapper(self, path: str, line: str) -> Pairs:
        yield line, 1

    def reducer(self, line: str, ones: Iterator[int]) -> Pairs:
        yield int(line[:10]), len(line) * sum(ones)


class LinesAsValues(spillmr.Job):
    def mapper(self, path: str, line: str) -> Pairs:
        yield 0, line

    def reducer(self, key: int, lines: Iterator[str]) -> Pairs:
        yield key, sum(map(len, lines))
