"""Fields of JSON Lines as columns of their own text, which is empty where a record lacks one.

No value is made a Python string or number. A `Struct` of `msgspec.Raw` fields takes the wanted
ones and skips the rest; dicts serve where the names are many, unknown or spelt in several ways.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.delimited import split_lines
from spillmr.inputs.formats.json_objects import AS_TEXTS, Decoding, Lines, RawRecord, objects_in
from spillmr.job.names import fold_name, match_column
from spillmr.system import tuning

_ABSENT, _NULL = msgspec.Raw(b""), msgspec.Raw(b"null")
_ENCODER = msgspec.json.Encoder()
_PLAIN_KINDS = rb'(".*)|(-?\d{1,15})|(-?\d+[.eE].*)|([tf].*)|(null)|([\[{].*)'
"""Values that match the same group are converted alike."""

Convert = Callable[[Column], Column]


class Fields(NamedTuple):
    columns: dict[str, Column]
    rows: int
    causes: dict[int, str]
    """Of the lines that gave no row; see `objects_in`."""
    found: list[str]
    """Names that some record has. Not all of them, unless a wanted one is lacking."""


def every_field(lines: Lines, most_cells: int, convert: Convert) -> Fields | None:
    """None if they are too many: a column has a cell even for a record that lacks the field."""
    records, causes = objects_in(lines, AS_TEXTS)
    names = fields_in(records)
    if len(records) > 1 and len(records) * len(names) > most_cells:
        return None
    return Fields(_columns_of_dicts(records, names, convert), len(records), causes, names)


def values_by_field(pieces: Iterable[Lines]) -> dict[str, Column]:
    """The values that each field has, whichever records they are in."""
    texts: dict[str, list[bytes]] = defaultdict(list)
    for lines in pieces:
        values = defaultdict(list)
        for name, text in chain.from_iterable(map(dict.items, objects_in(lines, AS_TEXTS)[0])):
            values[name].append(text)
        for name, some in values.items():
            texts[name].append(_ENCODER.encode_lines(some))
    return {name: buffers.drop_last_byte(split_lines(b"".join(t))) for name, t in texts.items()}


def named_fields(lines: Lines, names: Sequence[str], where: str, only: bool = False) -> Fields:
    """`a.b` is the field of that name, or else `b` in the object `a`.

    With `only`, a record that has a value in any other field gives no row.
    """
    keys, dotted = _keys_of(tuple(names))
    top = _exactly_spelt(lines, names, keys, only) or _however_spelt(lines, keys, where, only)
    columns, found = {name: top.columns[name] for name in names}, top.found
    for name in dotted:
        for outer in _ways_in(name)[1:]:
            if buffers.holds_any(top.columns[outer], b"{"):
                rest, column = name[len(outer) + 1 :], columns[name]
                inner = named_fields(_objects_among(top.columns[outer]), [rest], where)
                is_there = buffers.lengths_of(column) > 0
                columns[name] = pc.if_else(is_there, column, inner.columns[rest])
                found += [f"{outer}.{each}" for each in inner.found]
    return Fields(columns, top.rows, top.causes, found)


@lru_cache(8)
def _keys_of(names: tuple[str, ...]) -> tuple[tuple[str, ...], list[str]]:
    """The fields of a record in which the names may be found, and the names that have a dot."""
    keys = dict.fromkeys(key for name in names for key in _ways_in(name))
    return tuple(keys), [name for name in names if "." in name]


def _ways_in(name: str) -> list[str]:
    """`a.b.c`, `a.b` and `a`."""
    return [name.rsplit(".", dots)[0] for dots in range(name.count(".") + 1)]


def _objects_among(values: Column) -> Lines:
    objects = pc.if_else(pc.starts_with(values, "{"), values, b"{}")
    return Lines.of(buffers.bytes_of(buffers.append(objects, b"\n")).tobytes())


def _exactly_spelt(
    lines: Lines, names: Sequence[str], keys: tuple[str, ...], only: bool
) -> Fields | None:
    """None if a Struct cannot serve, as when a record has a name only in another spelling."""
    if not (decoding := _as_structs(keys, only)) or _spellings(_first_names(lines), keys):
        return None
    try:
        records, causes = objects_in(lines, decoding)
    except _OtherField:
        return None
    columns = {key: _column(map(attrgetter(f"f{at}"), records)) for at, key in enumerate(keys)}
    rows, has = len(records), {key: buffers.lengths_of(columns[key]) > 0 for key in keys}
    del records
    lacks = np.zeros(rows, bool)
    for name in names:
        lacks |= ~reduce(np.logical_or, map(has.__getitem__, _ways_in(name)))
    found = [key for key in keys if has[key].any()]
    if lacks.any() and not only:
        numbers = np.delete(np.arange(len(lines.ends)), list(causes))[lacks]
        others = fields_in(objects_in(lines.take(numbers), AS_TEXTS)[0])
        if _spellings(others, keys):
            return None
        found += others
    return Fields(columns, rows, causes, found)


def _first_names(lines: Lines) -> list[str]:
    return fields_in(objects_in(lines.part(0, 1), AS_TEXTS)[0])


class _OtherField(Exception):
    pass


@lru_cache(32)
def _as_structs(keys: tuple[str, ...], only: bool) -> Decoding | None:
    if len(keys) >= tuning.WIDE or not all(map(_may_name_a_struct_field, keys)):
        return None
    renamed = {f"f{at}": key for at, key in enumerate(keys)}
    fields = [(field, msgspec.Raw, _ABSENT) for field in renamed]
    struct = msgspec.defstruct(
        "Wanted", fields, rename=renamed, gc=False, forbid_unknown_fields=only
    )

    def lenient(line: bytes) -> Any:
        record = AS_TEXTS.lenient(line)
        if only and record.keys() - keys:
            raise _OtherField
        return struct(*map(record.get, keys, repeat(_ABSENT)))

    return Decoding(msgspec.json.Decoder(struct), lenient)


def _may_name_a_struct_field(name: str) -> bool:
    return name.isprintable() and '"' not in name and "\\" not in name


def _however_spelt(lines: Lines, keys: tuple[str, ...], where: str, only: bool) -> Fields:
    records, causes = objects_in(lines, AS_TEXTS)
    found = fields_in(records)
    spelt = _spellings(found, keys)
    if only and (others := set(found).difference(keys, *spelt.values())):
        records, causes = _without(others, records, causes)
    for key, spellings in spelt.items():
        for record in records:
            if key not in record and (own := [name for name in spellings if name in record]):
                at = match_column(key, own, where) if len(own) > 1 else 0
                record[key] = record[own[at]]
    return Fields(_columns_of_dicts(records, keys), len(records), causes, found)


def _without(
    others: set[str], records: list[RawRecord], causes: dict[int, str]
) -> tuple[list[RawRecord], dict[int, str]]:
    kept, numbers = [], [n for n in range(len(records) + len(causes)) if n not in causes]
    for number, record in zip(numbers, records, strict=True):
        if extra := [name for name in record if name in others and record[name] != _NULL]:
            causes[number] = (
                f"field {extra[0]!r} is not in the first 4 MiB of any file, where the columns are "
                "found; put a record that has it first"
            )
        else:
            kept.append(record)
    return kept, dict(sorted(causes.items()))


def _spellings(found: list[str], keys: Sequence[str]) -> dict[str, list[str]]:
    """Other ways in which records spell these names. One that is wanted itself is no stand-in."""
    by_folded, wanted = defaultdict(list), set(keys)
    for name in found:
        if name not in wanted:
            by_folded[fold_name(name)].append(name)
    if not by_folded:
        return {}
    return {key: by_folded[folded] for key in keys if (folded := fold_name(key)) in by_folded}


def fields_in(records: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(records)))


def _columns_of_dicts(
    records: list[RawRecord], names: Sequence[str], convert: Convert = lambda texts: texts
) -> dict[str, Column]:
    is_wide, cells = len(names) >= tuning.WIDE, len(records) * len(names)
    if is_wide and sum(map(len, records)) * tuning.SPARSE_JSON < cells:
        # The fields that no record has are all one array.
        columns = dict.fromkeys(names, convert(_column(repeat(_ABSENT, len(records)))))
        present = [name for name in fields_in(records) if name in columns]
        return columns | dict(_sparse_columns(records, present, convert))
    texts = (map(dict.get, records, repeat(name), repeat(_ABSENT)) for name in names)
    return dict(zip(names, map(convert, map(_column, texts)), strict=True))


def _sparse_columns(
    records: list[RawRecord], names: Sequence[str], convert: Convert
) -> Iterator[tuple[str, Column]]:
    """With no step in Python for a field that a record lacks, and one conversion for each kind."""
    cells: dict[str, dict[int, msgspec.Raw]] = defaultdict(dict)
    for row, record in enumerate(records):
        for name, text in record.items():
            cells[name][row] = text
    alike, kind_of = defaultdict(list), re.compile(_PLAIN_KINDS).fullmatch
    for name in names:
        kinds = {match and match.lastindex for match in map(kind_of, cells[name].values())}
        alike[name if len(kinds) > 1 or None in kinds else tuple(kinds)].append(name)
    for group in alike.values():
        values = convert(_column(chain([_ABSENT], *(cells[name].values() for name in group))))
        first = 1
        for name in group:
            order = np.zeros(len(records), np.int32)
            order[list(cells[name])] = range(first, first := first + len(cells[name]))
            yield name, values.take(order)


def _column(texts: Iterable[Any]) -> Column:
    return buffers.drop_last_byte(split_lines(_ENCODER.encode_lines(list(texts))))
