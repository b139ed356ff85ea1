"""A result's rows as Arrow record batches, in the types that a Parquet result would have."""

from collections.abc import Callable, Iterable, Iterator

import msgspec
import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.codec.cell_columns import token_of, type_of
from spillmr.codec.json_cells import JSON
from spillmr.results.manifest import Manifest
from spillmr.results.read.restoring import in_type
from spillmr.results.stored import store
from spillmr.results.survey import Columns, Survey
from spillmr.results.table import Table
from spillmr.results.write.writer import Pairs


def typed_columns(manifest: Manifest, read: Callable[[], Iterable[Pairs]]) -> Columns:
    """The rows are `read` if the manifest has no types, or has JSON whose values may share one."""
    columns, json = Columns.of(manifest), token_of(JSON)
    if columns.types() and (manifest.output_format == "parquet" or json not in columns.tokens):
        return columns
    survey = Survey()
    survey.key.widen(columns.key_width, None)
    for keys, values, _ in read():
        survey.observe(columns.table(keys, values, "parquet"), opens_json=True)
    found = survey.columns(columns.names).tokens
    noted = columns.tokens or found
    tokens = [new if old == json else old for old, new in zip(noted, found, strict=True)]
    return msgspec.structs.replace(columns, tokens=tokens)


def stream_of(columns: Columns, batches: Iterable[Pairs]) -> pa.RecordBatchReader:
    schema = pa.schema(zip(columns.names, map(type_of, columns.tokens), strict=True))
    kinds = columns.types()

    def arrays_of(table: Table) -> Iterator[Column]:
        for field, kind, column in zip(columns.arrange(table), kinds, schema, strict=True):
            stored = store(field, kind, column.name)[0] if field else pa.nulls(table.size, kind)
            yield in_type(stored, column.type)

    def batch_of(pairs: Pairs) -> pa.RecordBatch:
        table = columns.table(pairs.keys, pairs.values, "parquet")
        return pa.RecordBatch.from_arrays(list(arrays_of(table)), schema=schema)

    return pa.RecordBatchReader.from_batches(schema, map(batch_of, batches))
