"""What a column's Arrow type says about its values.

    a scalar type         itself, of any width, unit or zone
    struct                tuples
    list                  lists
    list of one struct    dicts that have the same keys
    large_binary          anything else, pickled value by value
    a *tagged* column     what its `Tag` says

None is null in all of them. A tagged column is a struct of one field, its *payload*, whose name is
the tag. That field is declared not nullable, which no tuple's is, so no name in a user's data can
pass for a tag. Being a plain struct, it goes through Arrow's kernels and IPC in any process, with
no extension type to register and no call back into Python.
"""

import pickle
from collections.abc import Iterator, Sequence
from enum import StrEnum, auto
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers, as_numpy
from spillmr.codec.frozen import dumps
from spillmr.system import tuning

Values: TypeAlias = Column | list[Any]
"""A column, or Python values that have not been made one."""
Part: TypeAlias = tuple[Numbers, Column]
"""Some rows of a longer column, and their values."""

PICKLED = pa.large_binary()
TIMESTAMP = pa.timestamp("us")
MOST_MIXED_TYPES = 8
_BITS = pa.bool_(), pa.null()


class Tag(StrEnum):
    """What the payload is. Some tags have a *detail*: a class or a type, pickled in the name."""

    ARROW = auto()
    """A job's nested column, to which none of the conventions above apply."""
    EXTENSION = auto()
    """The storage of the detail, an extension type written in Python."""
    DECIMAL = auto()
    """The text of Decimals, each with its own exponent."""
    ZONED = auto()
    """Aware datetimes, as `times` takes them apart."""
    RECORD = auto()
    """The fields of the detail, a named tuple or a dataclass."""
    ROWS = auto()
    """Lists of one length whose items differ in type, as tuples."""
    ENUM = auto()
    """The names of the detail's members, or the values of its flags."""
    NUMPY = auto()
    """Numpy's scalars, of the dtype that is the detail."""
    NUMPY_TEXT = auto()
    """Numpy's strings, whose dtype differs with their length."""
    MIXED = auto()
    """A field for each of several types. A row is null in all but one."""


def tagged(tag: Tag, payload: Column, detail: Any = None) -> Column:
    name = tag if detail is None else f"{tag} {dumps(detail).hex()}"
    return _under_name(name, payload)


def with_payload(column: Column, payload: Column) -> Column:
    """Another column with the same tag and detail."""
    return _under_name(column.type.field(0).name, payload)


def _under_name(name: str, payload: Column) -> Column:
    field = pa.field(name, payload.type, nullable=False)
    return pa.StructArray.from_arrays([payload], fields=[field], mask=nulls_of(payload))


def nulls_of(column: Column) -> Column | None:
    return column.is_null() if column.null_count else None


def is_tag(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and kind.num_fields == 1 and not kind.field(0).nullable


def is_tagged(column: Column) -> bool:
    return is_tag(column.type)


def tag_of(column: Column) -> Tag | None:
    return Tag(column.type.field(0).name.partition(" ")[0]) if is_tagged(column) else None


def detail_of(column: Column) -> Any:
    return pickle.loads(bytes.fromhex(column.type.field(0).name.partition(" ")[2]))


def payload_of(column: Column) -> Column:
    return column.field(0)


def types_in(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The type itself and those nested in it, at any depth: one for each of a column's arrays."""
    yield kind
    for at in range(kind.num_fields):
        yield from types_in(kind.field(at).type)


def holds_pickles(kind: pa.DataType) -> bool:
    return PICKLED in types_in(kind)


def tuple_column(
    fields: Sequence[Column], size: int, names: Sequence[str] = (), nulls: Column | None = None
) -> Column:
    if not fields:
        empty = pa.Array.from_buffers(pa.struct([]), size, [None], children=[])
        return (
            empty if nulls is None else empty.take(pa.array(np.arange(size), mask=as_numpy(nulls)))
        )
    return pa.StructArray.from_arrays(fields, list(names or positions(len(fields))), mask=nulls)


def positions(width: int) -> list[str]:
    """The names of a tuple's fields, unless it is given any."""
    return list(map(str, range(width)))


def is_tuples(column: Column) -> bool:
    kind = column.type
    return pa.types.is_struct(kind) and not is_tag(kind)


def fields_of(column: Column) -> list[Column]:
    return [column.field(i) for i in range(column.type.num_fields)]


def field_names(column: Column) -> list[str] | None:
    """The names of a tuple column's fields, if it was given any."""
    names = column.type.names
    return names if names and names[0] != "0" else None


def record_fields(column: Values) -> tuple[list[str], list[Column]] | None:
    """The names and columns of the fields, if every value is one named tuple or dataclass."""
    if isinstance(column, list) or column.null_count or tag_of(column) is not Tag.RECORD:
        return None
    return payload_of(column).type.names, fields_of(payload_of(column))


def dict_column(fields: Sequence[Column], names: Sequence[str]) -> Column:
    return dicts_from(tuple_column(fields, len(fields[0]), names))


def dicts_from(rows: Column) -> Column:
    return pa.FixedSizeListArray.from_arrays(rows, 1, mask=nulls_of(rows))


def is_dicts(column: Column) -> bool:
    return pa.types.is_fixed_size_list(column.type)


def rows_of_dicts(column: Column) -> Column:
    """The dicts as tuples with names."""
    return column.values.slice(column.offset, len(column))


def list_column(items: Column, lengths: Any, nulls: Column | None = None) -> Column:
    if len(items) > buffers.LARGEST_OFFSET:
        raise buffers.batch_too_large()
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(offsets, items, mask=nulls)


def flattened(lists: Column) -> Column:
    """`lists.flatten()`, which fails if all are null and their items hold JSON or UUIDs."""
    return lists.values[:0] if lists.null_count == len(lists) else lists.flatten()


def with_items(lists: Column, items: Column) -> Column:
    """Lists of the same lengths, with `items` in place of `lists.flatten()`."""
    return list_column(items, lists.value_lengths().fill_null(0).to_numpy(), nulls_of(lists))


def present(column: Column) -> Part:
    """The rows that are not null."""
    if not column.null_count:
        return np.arange(len(column)), column
    rows = np.flatnonzero(as_numpy(column.is_valid()))
    return rows, pc.take(column, rows, boundscheck=False)


def alternatives(column: Column) -> list[Column]:
    """For each type that the values have, a column that is null where they have another."""
    fields = fields_of(payload_of(column)) if tag_of(column) is Tag.MIXED else [column]
    return [field for field in fields if field.null_count < len(field)]


def from_alternatives(fields: Sequence[Column], size: int) -> Column:
    if len(fields) < 2:
        return fields[0] if fields else pa.nulls(size)
    nulls = None
    if sum(size - field.null_count for field in fields) < size:
        nulls = reduce(pc.and_, (field.is_null() for field in fields))
    return tagged(Tag.MIXED, tuple_column(fields, size, nulls=nulls))


def wastes_room(groups: Sequence[Sequence[Column]], size: int) -> bool:
    """Whether pickles would be much smaller than an alternative for each group of columns.

    Each alternative takes a slot in every row, which is dear for one wide value among many others.
    """
    padding = sum(
        (size - sum(len(column) - column.null_count for column in group))
        * max(map(_slot_bytes, {column.type for column in group}))
        for group in groups
    )
    excess = padding - tuning.PADDING_FOR_A_ROW * size
    return len(groups) > MOST_MIXED_TYPES or (
        excess > 0 and excess > sum(column.nbytes for group in groups for column in group) // 2
    )


def parts_of(column: Column) -> list[Part]:
    """The rows that are not null, in one part for each type that they have."""
    return list(map(present, alternatives(column)))


def from_parts(parts: Sequence[Part], size: int) -> Column | None:
    """The reverse of `parts_of`, unless that `wastes_room`. Each part's rows ascend."""
    if wastes_room([[column] for _, column in parts], size):
        return None
    fill = spread if len(parts) == 1 else _spread_alternative
    return from_alternatives([fill(part, size) for part in parts], size)


def _spread_alternative(part: Part, size: int) -> Column:
    """`spread`, but a null tuple's fields may be 0 or empty. Arrow moves those twice as fast."""
    rows, column = part
    if not is_tuples(column):
        return spread(part, size)
    fields = []
    for field in fields_of(column):
        if field.null_count or field.type not in (pa.int64(), pa.float64(), pa.string()):
            fields.append(spread((rows, field), size))
        elif field.type == pa.string():
            ends = _scattered(buffers.lengths_of(field), rows, size).cumsum()
            fields.append(buffers.ending_at(buffers.bytes_of(field), ends).view(pa.string()))
        else:
            fields.append(pa.array(_scattered(field.to_numpy(), rows, size)))
    nulls = pa.array(~_scattered(np.ones(len(rows), bool), rows, size))
    return tuple_column(fields, size, column.type.names, nulls)


def _scattered(numbers: Numbers, rows: Numbers, size: int) -> Numbers:
    whole = np.zeros(size, numbers.dtype)
    whole[rows] = numbers
    return whole


def spread(part: Part, size: int) -> Column:
    """A column of `size` rows, which are null but for the part's."""
    rows, column = part
    if len(rows) == size and (rows[1:] > rows[:-1]).all():
        return column
    sources = np.full(size, -1, np.int32)
    sources[rows] = np.arange(len(rows), dtype=np.int32)
    return column.take(pa.array(sources, mask=sources < 0))


def _slot_bytes(kind: pa.DataType) -> int:
    """What a null takes."""
    if isinstance(kind, pa.BaseExtensionType):
        return _slot_bytes(kind.storage_type)
    if pa.types.is_struct(kind):
        return sum(_slot_bytes(field.type) for field in kind)
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * _slot_bytes(kind.value_type)
    try:
        return kind.bit_width // 8
    except ValueError:  # It has an offset.
        return 8 if kind == PICKLED else 4


def cut_by_size(batch: Column | pa.RecordBatch, size: int, rows: int) -> list[tuple[int, int]]:
    """Consecutive (start, stop) pieces of about `size` bytes and at most `rows` rows."""
    return _cut(batch, range(len(batch)), size, rows, slack=1) if len(batch) else []


def _bits_in(column: Column) -> int:
    """How many bools and nulls it holds. They count as a byte each, being objects later."""
    kind = column.type
    if kind in _BITS:
        return len(column)
    if pa.types.is_struct(kind):
        wanted = (at for at, each in enumerate(kind) if each.type.num_fields or each.type in _BITS)
        return sum(_bits_in(column.field(at)) for at in wanted)
    return _bits_in(flattened(column)) if pa.types.is_list(kind) or is_dicts(column) else 0


def _cut(batch: Any, span: range, size: int, rows: int, slack: int) -> list[tuple[int, int]]:
    piece = batch.slice(span.start, count := len(span))
    held = piece.nbytes + (_bits_in(piece) if isinstance(piece, pa.Array) else 0)
    if count == 1 or (held <= size * slack and count <= rows):
        return [(span.start, span.stop)]
    step = max(min(count * size // max(held, 1), rows, count - 1), 1)
    # Rows may differ in size, so each piece is measured again.
    spans = (span[at : at + step] for at in range(0, count, step))
    return [piece for each in spans for piece in _cut(batch, each, size, rows, slack=2)]
