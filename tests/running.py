"""Running jobs in the test's own process, and making tables for them."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import spillmr


def run(job, *inputs, **options):
    return spillmr.run(job, *inputs, **{"scheduler": "sequential", "reducers": 2} | options)


def rows_of(job, *inputs, **options):
    """The result as flat tuples."""
    return [(*_fields(key), *_fields(value)) for key, value in run(job, *inputs, **options)]


def _fields(item):
    return item if isinstance(item, tuple) else (item,)


def bytes_of(job, *inputs, **options):
    """The result's parts, one after the other."""
    result = run(job, *inputs, **options)
    return b"".join(part.read_bytes() for part in result.parts)


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def write_table(path, names, rows):
    """Write the rows in the format that the path's extension names."""
    records = [dict(zip(names, row, strict=True)) for row in rows]
    if path.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=50)
    elif path.endswith(".jsonl"):
        write(path, "".join(json.dumps(record) + "\n" for record in records))
    else:
        with open(path, "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter="\t" if path.endswith(".tsv") else ",")
            writer.writerows([names, *rows])
    return path
