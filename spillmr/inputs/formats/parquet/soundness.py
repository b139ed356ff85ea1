"""Checking what the footer says of a chunk before pyarrow is asked for it.

`RowGroupMetaData.column` and its properties abort the process if the entry is damaged or encrypted.
Starting to read the chunk runs the same code, and raises instead. So that is done first, on a file
that ends the attempt when its first byte is wanted.
"""

import contextlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from spillmr.system.files import RangeFile


class _ReachedThePagesError(Exception):
    pass


def _stop(offset: int, size: int) -> bytes:
    raise _ReachedThePagesError


class CheckedChunks:
    def __init__(self, metadata: pq.FileMetaData, file_size: int) -> None:
        self._metadata, self._reader = metadata, pq.ParquetReader()
        # With a buffer, no column is read until all are open.
        nothing = pa.PythonFile(RangeFile(_stop, file_size), "r")
        self._reader.open(nothing, metadata=metadata, buffer_size=1, pre_buffer=False)

    def of(self, group: int, leaves: Sequence[int]) -> list[pq.ColumnChunkMetaData]:
        """Raises what Arrow does, or `ValueError`. Once they have passed, anyone may ask."""
        with contextlib.suppress(_ReachedThePagesError):
            next(self._reader.iter_batches(1, [group], leaves, use_threads=False), None)
        stored, schema = self._metadata.row_group(group), self._metadata.schema
        chunks = list(map(stored.column, leaves))
        for chunk, leaf in zip(chunks, map(schema.column, leaves), strict=True):
            if chunk.physical_type != leaf.physical_type:
                raise ValueError(f"the footer gives column {leaf.path} two types")
            rows, values = stored.num_rows, chunk.num_values
            # Arrow would read as many rows as the group claims, and drop the rest.
            if values != rows and not (leaf.max_repetition_level and values > rows > 0):
                raise ValueError(f"a row group has {rows} rows, but {values} values of {leaf.path}")
        return chunks
