"""Parquet records. A row group belongs to the split in which it starts."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from spillmr.errors import InputError
from spillmr.inputs.batch import Batch, Wanted, record_batch
from spillmr.inputs.places import counting_from
from spillmr.inputs.reading import InputFile
from spillmr.inputs.splits import Split
from spillmr.inputs.streams import Stream
from spillmr.names import match_column
from spillmr.units import KIB, clamp

_PROBED_ROWS = 16


@contextlib.contextmanager
def open_parquet(file: InputFile) -> Iterator[pq.ParquetFile]:
    try:
        # The stream checks that this is still the file that was listed. Without pre-buffering,
        # memory depends on a page's size and not on a row group's.
        with (
            Stream(file),
            pq.ParquetFile(
                file.location,
                buffer_size=256 * KIB,
                pre_buffer=False,
                page_checksum_verification=True,
            ) as parquet,
        ):
            for name, times in Counter(parquet.schema_arrow.names).items():
                if times > 1:
                    raise InputError(f"{file.path} repeats the column name {name!r}")
            yield parquet
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {file.path} as Parquet: {error}") from None


def parquet_batches(split: Split, wanted: Wanted) -> Iterator[Batch]:
    file = split.file
    with open_parquet(file) as parquet:
        names = stored = parquet.schema_arrow.names
        if file.reading.columns is not None:
            names = list(file.reading.columns)
            stored = [stored[match_column(name, stored, file.path)] for name in names]
        groups, row, total = _row_groups(parquet.metadata, split)
        read = partial(parquet.iter_batches, columns=list(dict.fromkeys(stored)), use_threads=False)
        first_row = row
        for group in groups:
            probe = next(read(_PROBED_ROWS, [group]))
            rows = wanted.limits.block * len(probe) // (probe.nbytes + 8 * len(probe))
            for batch in read(clamp(rows, 1, 1 << 16), [group]):
                columns = [batch.column(name) for name in stored]
                if wanted.columnar:
                    records = record_batch(columns, names, len(batch))
                else:
                    records = record_batch(list(map(_to_micros, columns)), names, len(batch))
                    records = records.to_pylist()
                place = counting_from(file, row, "row")
                row += len(batch)
                yield Batch(file.path, len(batch), records, place, None, (row - first_row) / total)


def _row_groups(metadata: pq.FileMetaData, split: Split) -> tuple[list[int], int, int]:
    """The split's row groups, the rows before them, and the rows in them."""
    groups, before, inside = [], 0, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if not group.num_rows:
            continue
        start = clamp(group.column(0).data_page_offset, 0, split.file.size - 1)
        if start < split.start:
            before += group.num_rows
        elif start < split.end:
            groups.append(number)
            inside += group.num_rows
    return groups, before, inside


def _to_micros(column: pa.Array) -> pa.Array:
    """A `datetime` has no nanoseconds."""
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
        return column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return column
