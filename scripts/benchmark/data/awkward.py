"""Inputs whose start says little about the rest: ``python -m benchmark.data.awkward PATH KIND N``.

Row ``i`` of each table has the key ``k = i % KEYS``, unless its writer says otherwise.
"""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

KEYS = 7
SMALL_ROWS = 100
"""How many rows come before the large ones."""
LONG_LINE_WORDS = 3_600_000
WIDE_CSV_COLUMNS = 5000


def write_lines(path: Path, lines: Iterable[object]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def write_parquet(path: Path, rows: int, columns: dict[str, Any], **settings: Any) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"k": [i % KEYS for i in range(rows)], **columns}), path, **settings)


def late_rows(path: Path, rows: int) -> None:
    texts = ["" if i < SMALL_ROWS else f"{i:010}" * 1000 for i in range(rows)]
    write_parquet(path, rows, {"text": texts}, write_batch_size=32, compression="zstd")


def late_dictionary(path: Path, rows: int) -> None:
    import pyarrow as pa

    codes = pa.array([int(i >= SMALL_ROWS) for i in range(rows)], pa.int32())
    texts = pa.DictionaryArray.from_arrays(codes, ["s", "x" * 20_000])
    write_parquet(path, rows, {"text": texts}, store_schema=False)


def floats(path: Path, rows: int) -> None:
    import numpy as np

    rng = np.random.default_rng(0)
    write_parquet(path, rows, {f"c{n}": n + rng.random(rows) / 2 for n in range(200)})


def texts(path: Path, rows: int) -> None:
    import duckdb

    columns = f"i % {KEYS} AS k, repeat(md5(i::VARCHAR), 64) AS text"
    duckdb.sql(f"SELECT {columns} FROM range({rows}) AS rows(i)").write_parquet(str(path))


def categorical(path: Path, rows: int) -> None:
    import pandas as pd

    labels = pd.Categorical([f"{i % 50_000:0100}" for i in range(rows)])
    pd.DataFrame({"k": [i % KEYS for i in range(rows)], "text": labels}).to_parquet(path)


def sparse_json(path: Path, rows: int) -> None:
    write_lines(path, (json.dumps({"k": i % KEYS, f"f{i % 5000}": 1}) for i in range(rows)))


def numbers(path: Path, rows: int) -> None:
    write_lines(path, range(rows))


def late_keys(path: Path, rows: int) -> None:
    """``rows`` long lines, after ten times as many short ones. All differ."""
    write_lines(path, (f"{i:010}" * (1 if i < 10 * rows else 2000) for i in range(11 * rows)))


def long_lines(path: Path, rows: int) -> None:
    """Half of them hold a character that makes Python store four bytes for each."""
    write_lines(path, ("word " * LONG_LINE_WORDS + "x\U0001f600"[i % 2] for i in range(rows)))


def mixed_lines(rows: int) -> Iterable[str]:
    """In order, with one of 4 MB in every two hundred."""
    return (f"{i:08}" + "x" * (10 if i % 200 else 4_000_000) for i in range(rows))


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    write_lines(path, (",".join(map(str, row)) for part in ([header], rows) for row in part))


def wide_csv(path: Path, rows: int) -> None:
    """Each row has its own key."""
    columns = range(WIDE_CSV_COLUMNS)
    header = ["k", *(f"c{n}" for n in columns)]
    write_csv(path, header, ([i, *(n % 97 for n in columns)] for i in range(rows)))


def distinct_csv(path: Path, rows: int) -> None:
    """Each row has its own key, and they are not in order."""
    keys = sorted(range(rows), key=lambda i: i * 7919 % rows)
    write_csv(path, ["k", "v", "name"], ([f"{i:030}", i, f"u{i}"] for i in keys))


def half_bad_csv(path: Path, rows: int) -> None:
    write_csv(path, ["k", "v"], ([i % KEYS, "n/a" if i % 2 else i] for i in range(rows)))


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "late-rows.parquet": late_rows,
    "late-dictionary.parquet": late_dictionary,
    "floats.parquet": floats,
    "texts.parquet": texts,
    "categorical.parquet": categorical,
    "sparse.jsonl": sparse_json,
    "numbers.txt": numbers,
    "late-keys.txt": late_keys,
    "long-lines.txt": long_lines,
    "mixed-lines.txt": lambda path, rows: write_lines(path, mixed_lines(rows)),
    "wide.csv": wide_csv,
    "distinct.csv": distinct_csv,
    "half-bad.csv": half_bad_csv,
}

if __name__ == "__main__":
    WRITERS[sys.argv[2]](Path(sys.argv[1]), int(sys.argv[3]))
