"""`--sample`: a job tried on its first records, in one process."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from spillmr.codec.columns import to_column, to_python
from spillmr.inputs.batch import Batch


@dataclass
class Sampling:
    records_left: int | None
    show: Callable[[list[tuple[Any, Any]]], None]

    def limit(self, batch: Batch) -> None:
        """Shorten the batch to the records that are still wanted, and count them."""
        if self.records_left is not None:
            if batch.count > self.records_left:
                _keep_first(batch, self.records_left)
            self.records_left -= batch.count


def _keep_first(batch: Batch, count: int) -> None:
    if isinstance(batch.records, pa.RecordBatch):
        batch.records = _first_rows(batch.records, batch.count, count)
    else:
        batch.records = islice(batch.records, count)
        batch.keys = batch.keys and batch.keys[:count]
    batch.count = count


def _first_rows(records: pa.RecordBatch, lines: int, count: int) -> pa.RecordBatch:
    if len(records) == lines:
        return records.slice(0, count)
    text = "\n".join(to_python(records.column(0))[0].split("\n")[:count])  # The `text` format.
    return pa.RecordBatch.from_arrays([to_column([text])], records.schema.names)
