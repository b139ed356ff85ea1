"""Parquet's row groups. In a part each is a block, and all parts of a result have one schema."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from spillmr.codec.cell_columns import type_of
from spillmr.codec.columns import types_in
from spillmr.results.stored import store
from spillmr.results.survey import Columns
from spillmr.results.table import Table
from spillmr.results.write.parquet_file import MAGIC, Footer, ParquetFile, row_groups
from spillmr.results.write.piece import Piece
from spillmr.system import fs, tuning
from spillmr.system.units import KIB

_SIZES = {"data_page_size": 128 * KIB, "dictionary_pagesize_limit": 64 * KIB}
"""Arrow's buffers and hash tables are many times these, and it keeps them once they are freed."""
_SAMPLED_ROWS, _TABLES_FOR_A_SAMPLE = 4096, 8


class RowGroups:
    header = MAGIC

    def __init__(self, columns: Columns, compression: str | None = None) -> None:
        names, keys = columns.names, columns.key_width
        self.footer = Footer(pa.schema(zip(names, map(type_of, columns.tokens), strict=True)))
        self._columns, self._kinds = columns, columns.types()
        self._carried = pa.schema(zip(names, self._kinds, strict=True))
        nested = sum(1 for kind in self._kinds if kind.num_fields for _ in types_in(kind))
        self.most_rows = max(tuning.MOST_NESTED_CELLS // max(nested, 1), 1)
        self._options: dict[str, Any] = {"compression": compression or "snappy", **_SIZES}
        self._tables = 0
        if len(names) >= tuning.WIDE:  # A row group has too few rows to repay either.
            self._options |= {"use_dictionary": False, "write_statistics": names[:keys]}

    def open(self, file: fs.NewFile, scratch: str) -> ParquetFile:
        return ParquetFile(file, self.footer, scratch)

    def pieces(self, table: Table, edges: Sequence[int]) -> Iterator[Piece]:
        """One between each two edges. The table's fields get the shapes that restore them."""
        columns, arrays = self._columns, []
        for name, kind, field in zip(
            columns.names, self._kinds, columns.arrange(table), strict=True
        ):
            if field is None:
                arrays.append(pa.nulls(table.size, kind))
            else:
                array, field.shapes = store(field, kind, name)
                arrays.append(array)
        if len(arrays) < tuning.WIDE and self._tables % _TABLES_FOR_A_SAMPLE == 0:
            rows = min(table.size // (len(edges) - 1), _SAMPLED_ROWS)
            both = zip(columns.names, arrays, strict=True)
            self._options["use_dictionary"] = [name for name, each in both if _repeats(each[:rows])]
        self._tables += 1
        return row_groups(pa.Table.from_arrays(arrays, schema=self._carried), edges, self._options)


def _repeats(sample: pa.Array) -> bool:
    """Whether a dictionary pays. Leaving out the others wrote TPC-H in a third less time."""
    if isinstance(sample, pa.ExtensionArray):
        sample = sample.storage
    if sample.type.num_fields or pa.types.is_float16(sample.type):
        return False
    if pa.types.is_decimal(sample.type):
        sample = sample.view(pa.binary(sample.type.byte_width))
    is_light = sample.nbytes < tuning.LONG_PARQUET_CELL * 2  # Hashing copies each value.
    return is_light and 3 * len(sample.unique()) <= 2 * (len(sample) - sample.null_count)
