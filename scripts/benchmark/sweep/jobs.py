"""Jobs that do little themselves, so that the engine's time shows."""

import time
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np
import pyarrow as pa

import spillmr

Pairs = Iterator[tuple[Any, Any]]

VALUES: dict[str, Callable[[int, int], Any]] = {
    "text": lambda n, size: f"{n:0{size}}",
    "tuple": lambda n, size: tuple(range(n, n + size)),
    "list": lambda n, size: list(range(n, n + size)),
    "texts": lambda n, size: [f"{n + at:010}" for at in range(size)],
    "row": lambda n, size: [str(n + at) if at % 2 else n + at for at in range(size)],
    "shapes": lambda n, size: tuple(range(n, n + 2 + n % size)),
    "dict": lambda n, size: {f"f{(n * 7 + at) % size}": n for at in range(7)},
    "record": lambda n, size: {f"f{at}": n + at for at in range(size)},
    "nested": lambda n, size: {"inner": {f"f{at}": n for at in range(size)}},
}


class Generating(spillmr.Job):
    """For each line, so many `pairs` with values of a `kind` and a `size`."""

    kind: str
    size: int
    pairs: int

    def mapper(self, path: str, line: str) -> Pairs:
        count = min(60, 8_000_000 // self.size)
        values = [VALUES[self.kind](n, self.size) for n in range(count)]
        yield from enumerate(islice(cycle(values), self.pairs))


class Values(Generating):
    def reducer(self, key: int, values: Iterator[Any]) -> Pairs:
        yield key, sum(map(len, values))


class MixedKeys(spillmr.Job):
    """Keys of four types, in batches of one `size`."""

    size: int
    reducer = spillmr.Count()

    def map_batch(self, path: str, batch: Any) -> Pairs:
        keys = [(n, str(n), n + 0.5, (n, "x"))[n % 4] for n in range(self.size)]
        for _ in range(60_000 // self.size):
            yield keys, 1


class Leaves(spillmr.Job):
    """Shuffles 24 MB of rows that have so many `fields`."""

    fields: int

    def map_batch(self, path: str, batch: Any) -> Pairs:
        rng, rows = np.random.default_rng(0), 100_000 // self.fields
        for _ in range(30):
            yield rng.integers(0, 10**4, rows), tuple(rng.integers(0, 10**9, (self.fields, rows)))

    def reduce_batch(self, keys: Any, values: Any) -> Pairs:
        yield keys, values.value_lengths()


class BulkyBatches(spillmr.Job):
    """Batches of 8 MB, in texts of one `size`."""

    size: int
    reducer = spillmr.Last()

    def map_batch(self, path: str, batch: Any) -> Pairs:
        rows = 8_000_000 // self.size
        for number in range(20):
            yield np.arange(rows) % 100, pa.repeat(f"{number:0{self.size}}", rows)


class Keyed(spillmr.Job):
    inputs = {"": spillmr.Input("csv", columns={"k": str, "v": int})}

    def map_batch(self, path: str, batch: Any) -> Pairs:
        yield batch["k"], batch["v"]


class Picking(Keyed):
    reducer = spillmr.Max(by=abs)


class Partitioning(Keyed):
    reducer = spillmr.Sum()

    def partitioner(self, key: str, reducers: int) -> int:
        return ord(key[-1]) % reducers


class Distinct(spillmr.Job):
    reducer = spillmr.CountDistinct()

    def mapper(self, path: str, line: str) -> Pairs:
        yield line[-1:], line


class Buffering(spillmr.Job):
    """Goes twice over 80 MB of one key's values."""

    def map_batch(self, path: str, batch: Any) -> Pairs:
        yield [0], 1

    def reduce_batch(self, keys: Any, values: Any) -> Pairs:
        with spillmr.SpillBuffer(self.context) as held:
            for number in range(100):
                held.add(pa.array(np.arange(100_000) * number))
            yield keys, [sum(int(some.to_numpy().sum()) for _ in range(2) for some in held)]


class Waiting(spillmr.Job):
    """Keeps its workers alive, with next to no data, for long enough to be weighed."""

    def mapper(self, path: str, line: str) -> Pairs:
        yield len(line), line

    def reduce_stream(self, batches: Any) -> Pairs:
        yield [0], [sum(len(batch.values) for batch in batches)]
        time.sleep(1)
