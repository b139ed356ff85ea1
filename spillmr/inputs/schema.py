"""A table's columns, seen before any task runs."""

import contextlib

import pyarrow as pa

from spillmr.inputs.chunks import look_at_start
from spillmr.inputs.formats.json import fields_in, lenient_object
from spillmr.inputs.formats.result import manifest_of
from spillmr.inputs.reading import InputFile
from spillmr.system.units import MIB

JSON_SAMPLE_BYTES = 4 * MIB


def columns_of(file: InputFile) -> dict[str, pa.DataType]:
    """Column names and types; empty for an empty file. For JSON Lines, those near the start."""
    if file.kind == "part":
        return dict.fromkeys(manifest_of(file).columns, pa.string())
    if file.reading.format == "parquet":
        from spillmr.inputs.formats.parquet.records import parquet_schema

        return {field.name: field.type for field in parquet_schema(file)} if file.size else {}
    if file.reading.format != "jsonl":
        return dict.fromkeys(look_at_start(file, 0)[0].names, pa.string())
    names: dict[str, pa.DataType] = {}
    for line in look_at_start(file, JSON_SAMPLE_BYTES)[1].splitlines():
        with contextlib.suppress(ValueError):  # The task that reads this line reports it.
            names |= dict.fromkeys(fields_in([lenient_object(line)]), pa.string())
    return names
