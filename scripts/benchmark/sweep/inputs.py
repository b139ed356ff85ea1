"""Seeded inputs: the benchmark's own, and those that lie on one side of some threshold."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmark.data import REVISION, Dataset, awkward
from benchmark.data.__main__ import content, write
from benchmark.data.columns import concatenated, padded, random_text


@dataclass(frozen=True)
class Input:
    name: str
    write: Callable[[Path], None]

    def under(self, folder: Path) -> Path:
        """Its path. It is made if need be."""
        path, draft = folder / self.name, folder / f"draft-{os.getpid()}-{self.name}"
        if not path.exists():
            self.write(draft)
            draft.rename(path)
        return path


def generated(kind: str, size: int, packing: str = "plain", files: int = 1) -> Input:
    dataset = Dataset(kind, size, packing, files)
    return Input(dataset.name, lambda path: write(dataset, path))


def awkward_one(name: str, rows: int) -> Input:
    return Input(f"{rows}-r{REVISION}-{name}", lambda path: awkward.WRITERS[name](path, rows))


def _input(suffix: str) -> Callable[[Callable[..., None]], Callable[..., Input]]:
    """Turns `write(path, rng, *shape)` into a function from the shape to an `Input`."""

    def decorate(writer: Callable[..., None]) -> Callable[..., Input]:
        @wraps(writer)
        def named(*shape: Any) -> Input:
            name = "-".join(map(str, [writer.__name__, *shape, f"r{REVISION}{suffix}"]))
            return Input(name, lambda path: writer(path, np.random.default_rng(0), *shape))

        return named

    return decorate


Rng = np.random.Generator


@_input(".csv")
def keyed(
    path: Path, rng: Rng, rows: int, distinct: int, width: int, odd: float = 0, odd_width: int = 0
) -> None:
    """`k,v`, with keys drawn evenly. The share `odd` of them are longer."""
    numbers = rng.integers(0, distinct, rows)
    keys = pc.if_else(numbers < odd * distinct, padded(numbers, odd_width), padded(numbers, width))
    path.write_bytes(b"k,v\n" + concatenated("k", keys, ",", rng.integers(0, 100, rows), "\n"))


@_input(".csv")
def wide(path: Path, rng: Rng, cells: int, columns: int) -> None:
    rows = rng.integers(0, 1000, (cells // columns, columns)).tolist()
    numbered = ([at, *row] for at, row in enumerate(rows))
    awkward.write_csv(path, ["k", *(f"c{n}" for n in range(columns))], numbered)


@_input(".csv")
def sales(path: Path, rng: Rng, rows: int, prices: int = 500) -> None:
    """Some of TPC-H's columns, with seven years of days, also as `05 Jan 1992`."""
    days = pa.array(rng.integers(8036, 8036 + 2526, rows, np.int32), pa.date32())
    header = b"l_suppkey,l_extendedprice,l_quantity,l_shipdate,spelt\n"
    cells = (
        *(rng.integers(0, 1000, rows), ",", rng.integers(0, prices, rows), ".99,"),
        *(rng.integers(0, 64, rows), ",", days, ",", pc.strftime(days, "%d %b %Y"), "\n"),
    )
    path.write_bytes(header + concatenated(*cells))


@_input(".parquet")
def remarks(path: Path, rng: Rng, rows: int, rows_for_a_comma: float) -> None:
    commas = pc.binary_repeat(",", rng.poisson(1 / rows_for_a_comma, rows))
    texts = pc.binary_join_element_wise(random_text(rng, rows, 20, "a", "z"), commas, "x", "")
    pq.write_table(pa.table({"k": np.arange(rows), "text": texts}), path)


@_input(".parquet")
def row_groups(path: Path, rng: Rng, groups: int) -> None:
    """Its footer takes about 5 KB for each."""
    columns = {f"c{n}": rng.integers(0, 7, 100 * groups) for n in range(50)}
    pq.write_table(pa.table(columns), path, row_group_size=100)


@_input(".jsonl")
def sparse(path: Path, rng: Rng, rows: int, fields: int, present: int) -> None:
    chosen = rng.integers(0, fields, (rows, present)).tolist()
    records = ({"k": at % 7} | {f"f{n}": n for n in names} for at, names in enumerate(chosen))
    awkward.write_lines(path, map(json.dumps, records))


@_input(".jsonl")
def escaped(path: Path, rng: Rng, rows: int, escapes: int, length: int = 64) -> None:
    """Lines of one length, each with so many escapes."""
    text = "\\n" * escapes + "x" * (length - 21 - 2 * escapes)
    path.write_bytes(concatenated('{"k": ', rng.integers(0, 9, rows), f', "text": "{text}"}}\n'))


@_input(".txt")
def long_lines(path: Path, rng: Rng, lines: int, length: int, prefix: int = 0) -> None:
    """All start with the same `prefix` bytes."""
    path.write_bytes(concatenated("p" * prefix, random_text(rng, lines, length, "a", "z"), "\n"))


@_input("")
def alike(path: Path, rng: Rng, files: int, size: int) -> None:
    """Files of prose whose first halves are the same."""
    lines = b"".join(content("english", (files + 1) * size // 2)).splitlines(keepends=True)
    path.mkdir()
    for number in range(files):
        own = lines[number + 1 :: files + 1]
        (path / f"{number:06}.txt").write_bytes(b"".join(lines[:: files + 1] + own))
