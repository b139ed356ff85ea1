"""The types that a file names, for a batch mapper, though columns are read as plain ones."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spillmr.inputs.formats.parquet.pages import Chunk, Leaf
from spillmr.inputs.formats.parquet.row_groups import open_with
from spillmr.inputs.formats.parquet.weights import dictionary_memory, resident


class StoredTypes:
    def __init__(self, source: pa.NativeFile, metadata: pq.FileMetaData, largest: int) -> None:
        self._source, self._metadata, self._largest = source, metadata, largest
        self._group = -1
        self._categories: dict[str, pa.Array | None] = {}

    def restore(
        self, columns: list[pa.Array], fields: list[pa.Field], group: int
    ) -> list[pa.Array]:
        if group != self._group:
            self._group, self._categories = group, {}
        return list(map(self._restored, columns, fields))

    def _restored(self, column: pa.Array, field: pa.Field) -> pa.Array:
        kind = field.type
        if column.type == kind:
            return column
        if pa.types.is_dictionary(kind):
            if field.name not in self._categories:
                self._categories[field.name] = self._few_categories(field.name)
            if (categories := self._categories[field.name]) is not None:
                codes = pc.index_in(column, categories.cast(column.type))
                if codes.null_count == column.null_count:
                    codes = codes.cast(kind.index_type)
                    return pa.DictionaryArray.from_arrays(codes, categories, ordered=kind.ordered)
        return column.cast(kind)

    def _few_categories(self, name: str) -> pa.Array | None:
        """The row group's dictionary, in its own order, if it is no larger than a batch."""
        parquet = open_with(self._source, self._metadata)
        leaf = parquet.reader.column_paths.index([name])
        chunk = Chunk.of(
            Leaf.of(leaf, parquet.schema.column(leaf)),
            self._metadata.row_group(self._group).column(leaf),
            self._source,
        )
        if dictionary_memory(chunk) > self._largest or resident(chunk, 0) > 8 * self._largest:
            return None
        first = next(parquet.reader.iter_batches(1, [self._group], [leaf], use_threads=False))
        return first.column(0).dictionary
