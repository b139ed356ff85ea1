"""Inputs of one key a line. Each shape gives the cells of the lines numbered ``row``."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
import pyarrow as pa

from benchmark.data.columns import concatenated, padded, random_text

CHUNK = 20_000

Shape = Callable[[np.random.Generator, np.ndarray], tuple[str | np.ndarray | pa.Array, ...]]

SHAPES: dict[str, Shape] = {
    # As in the sort benchmark: 100 bytes, of which the first ten all but decide the order.
    "records": lambda rng, row: (
        random_text(rng, CHUNK, 10, "A", "z"),
        random_text(rng, CHUNK, 89, "a", "p"),
    ),
    # About 16 million possible keys, so that a large input has both repeats and new keys.
    "short": lambda rng, row: (random_text(rng, CHUNK, 12, "a", "d"),),
    "urls": lambda rng, row: (
        "https://shop.example.com/catalogue/departments/",
        rng.integers(0, 20, CHUNK),
        "/products/view?id=",
        rng.integers(0, 10**6, CHUNK),
    ),
    "timestamps": lambda rng, row: (
        pa.array(1_700_000_000_000_000 + rng.integers(0, 10**11, CHUNK), pa.timestamp("us")),
    ),
    "ints": lambda rng, row: (rng.integers(-(10**11), 10**11, CHUNK),),
    "floats": lambda rng, row: (rng.normal(0, 1000, CHUNK),),
    "pairs": lambda rng, row: (
        random_text(rng, CHUNK, 6, "a", "d"),
        " ",
        rng.integers(0, 10**5, CHUNK),
    ),
    "1kb": lambda rng, row: (random_text(rng, CHUNK, 1000, "a", "z"),),
    "equal": lambda rng, row: (pa.repeat("the-only-key", CHUNK),),
    # Multiplying by an odd number permutes the integers modulo a power of two.
    "distinct": lambda rng, row: (padded(row * 2_654_435_761 % 2**39, 12),),
    "sorted": lambda rng, row: (padded(row, 12),),
    "skewed": lambda rng, row: (padded(rng.zipf(1.5, CHUNK) % 10**12, 12),),
}


def keys(rng: np.random.Generator, shape: Shape) -> Iterator[bytes]:
    for start in count(0, CHUNK):
        yield concatenated(*shape(rng, np.arange(start, start + CHUNK)), "\n")
