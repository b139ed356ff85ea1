"""Footers that tell Arrow how to read pages. Field numbers are those of parquet.thrift."""

from collections.abc import Container
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from spillmr.codec import thrift
from spillmr.codec.thrift import Long

MAGIC = b"PAR1"
AFTER_THE_FOOTER = 8
"""Its size, and the magic."""
ARROW_SCHEMA = b"ARROW:schema"
_TYPES = ("BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY")
_TYPE_NUMBERS = {name: number for number, name in enumerate((*_TYPES, "FIXED_LEN_BYTE_ARRAY"))}


class Extent(NamedTuple):
    """Where a chunk of uncompressed pages lies."""

    physical_type: str
    values: int = 0
    start: int = 0
    size: int = 0


def footer_size(source: pa.NativeFile) -> int:
    """0 if the file does not end as Parquet does, which is for Arrow to report."""
    ending = source.read_at(AFTER_THE_FOOTER, max(source.size() - AFTER_THE_FOOTER, 0))
    size = int.from_bytes(ending[:4], "little")
    return size if ending[4:] == MAGIC and size < source.size() - AFTER_THE_FOOTER else 0


def read_footer(source: pa.NativeFile) -> bytes:
    size = footer_size(source)
    return source.read_at(size, source.size() - AFTER_THE_FOOTER - size)


def schema_in(footer: bytes) -> thrift.Encoded:
    return thrift.Reader(footer).encoded_field(2)


def without_row_groups(source: pa.NativeFile) -> pq.FileMetaData:
    """Enough for the schema, at a small part of the memory that a long footer takes."""
    footer = read_footer(source)
    notes, key = {}, thrift.encode(ARROW_SCHEMA).data
    if (at := footer.rfind(key)) >= 0:  # The notes come last, and each is a struct.
        notes[ARROW_SCHEMA] = thrift.Reader(footer[at - 1 :]).struct()[2]
    return one_group(schema_in(footer), 0, [], notes)


def one_group(
    schema: Any, rows: int, extents: list[Extent], notes: dict[bytes, bytes] | None = None
) -> pq.FileMetaData:
    """The metadata of a file with one row group, which has an extent for each leaf."""
    chunks = [{2: Long(0), 3: _chunk_metadata(extent)} for extent in extents]
    group = {1: chunks, 2: Long(sum(extent.size for extent in extents)), 3: Long(rows)}
    footer = {1: 1, 2: schema, 3: Long(rows), 4: [group] if chunks else []}
    if notes:
        footer[5] = [{1: key, 2: value} for key, value in notes.items()]
    return parsed(thrift.encode(footer).data)


def _chunk_metadata(extent: Extent) -> thrift.Struct:
    """Arrow takes the encodings from the pages, and the path from the schema."""
    sizes = {5: Long(extent.values), 6: Long(extent.size), 7: Long(extent.size)}
    kind = _TYPE_NUMBERS[extent.physical_type]
    return {1: kind, 2: [0], 3: [b""], 4: 0, **sizes, 9: Long(extent.start)}


def parsed(footer: bytes) -> pq.FileMetaData:
    data = b"".join([MAGIC, footer, len(footer).to_bytes(4, "little"), MAGIC])
    return pq.read_metadata(pa.BufferReader(data))


def with_note_changed(footer: bytes, old: bytes, new: bytes) -> bytes:
    return footer.replace(thrift.encode(old).data, thrift.encode(new).data)


def with_bare_leaves(footer: bytes, numbers: Container[int]) -> bytes:
    """These leaves with no meaning given to their integers or bytes. INT96 is then 12 bytes."""
    reader = thrift.Reader(footer)
    reader.seek_field(2)
    pieces, copied, number = [], 0, 0
    for position in range(reader.list_size()):
        start, element = reader.at, reader.struct()
        if not position or element.get(5) or 1 not in element:  # A group.
            continue
        if number in numbers:
            bare = {field: element[field] for field in (1, 2, 3, 4) if field in element}
            if bare[1] == _TYPE_NUMBERS["INT96"]:
                bare |= {1: _TYPE_NUMBERS["FIXED_LEN_BYTE_ARRAY"], 2: 12}
            pieces += [footer[copied:start], thrift.encode(bare).data]
            copied = reader.at
        number += 1
    return b"".join([*pieces, footer[copied:]])
