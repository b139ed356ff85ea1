"""What a column holds, at every depth, and the one Arrow type that loses none of it.

Contents add up in any order and any grouping, so the type does not depend on the tasks.
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column
from spillmr.codec.cell_columns import scalar_shape
from spillmr.codec.cell_columns.shapes import items_of
from spillmr.codec.cells import decode_keeping_digits, family_of, named_fields, plain_values
from spillmr.codec.columns import DECIMAL_DIGITS, text_column
from spillmr.codec.columns.layout import present
from spillmr.codec.columns.times import TICKS_IN_A_SECOND
from spillmr.codec.json_cells import BOOLEAN, JSON, NULL, NUMBER, STRING, json_kinds, json_text
from spillmr.codec.keys import EXACT_INTEGERS, nanoseconds_of
from spillmr.codec.long_list import LongList
from spillmr.system import tuning

_DEEPEST = 16
_MOST_FIELDS = 256, 64
"""Of a column's own struct, and of one inside it. Dicts with more names between them are a map."""
_FEW_FIELDS, _SPARSEST = 16, 8
"""So are those with more than a few, if the average dict has under one in so many of them."""
_DIGITS_IN_A_FLOAT = 15
_LONGEST_DURATION = timedelta(microseconds=(1 << 63) - 1)
_MOST_NANOSECONDS = timedelta(microseconds=(1 << 63) // 1000)
NUMBERS = {"int", "float", "decimal", "numeral"}
SEQUENCES = {"list", "set", "frozenset", "tuple"}
_ALONE = {"str": pa.string(), "bytes": pa.binary(), "bool": pa.bool_(), "date": pa.date32()}


class Contents(msgspec.Struct):
    families: set[str] = set()
    """By `family_of`, but "zoned" for aware datetimes, "map" for other keys than text."""
    irregular: bool = False
    """Whether there is a value that only text can hold."""
    digits: int = 0
    """The most digits before the point in an exact number."""
    scale: int = 0
    """The most digits after it."""
    beyond_int64: bool = False
    beyond_floats: bool = False
    not_finite: bool = False
    nanoseconds: bool = False
    beyond_nanoseconds: bool = False
    """Whether there is a time too far from 1970, or too long, for 64 bits of them."""

    items: "Contents | None" = None
    """Of sequences, and the values of maps."""
    keys: "Contents | None" = None
    fields: dict[str, "Contents"] = {}
    """By name, or a tuple's by position."""
    position: int = 0
    """The latest that this field had among its neighbours."""
    has_lost_fields: bool = False
    """There were too many, so they are among the `items`."""
    widths: set[int] = set()
    """Of tuples: one, or two that stand for several."""
    count: int = 0
    """Of dicts and records."""
    entries: int = 0
    """In all of those."""

    def add(self, other: "Contents", depth: int = 0) -> None:
        self.families |= other.families
        for name in ("digits", "scale", "position", *_FLAGS):
            setattr(self, name, max(getattr(self, name), getattr(other, name)))
        self.count, self.entries = self.count + other.count, self.entries + other.entries
        self.widths = set(sorted(self.widths | other.widths)[:2])
        if other.items:
            self._inner("items").add(other.items, depth + 1)
        if other.keys:
            self._inner("keys").add(other.keys, depth + 1)
        for name, field in other.fields.items():
            self.fields.setdefault(name, Contents()).add(field, depth + 1)
        self._bound_fields(depth)

    def _inner(self, name: str) -> "Contents":
        if getattr(self, name) is None:
            setattr(self, name, Contents())
        return getattr(self, name)

    def _bound_fields(self, depth: int, more: Sequence[str] = ()) -> None:
        self.has_lost_fields |= len(self.fields.keys() | more) > _MOST_FIELDS[depth > 0]
        if self.has_lost_fields and self.fields:
            self.items, self.fields = self._all_values(depth), {}

    def _all_values(self, depth: int) -> "Contents":
        merged = Contents()
        for each in filter(None, (self.items, *self.fields.values())):
            merged.add(each, depth + 1)
        return merged

    def observe(self, values: list[Any], depth: int = 0) -> None:
        values = plain_values(values)
        kinds: set[type] = set(map(type, values))
        for family in set(map(family_of, kinds)) - {"none"}:
            mine = {kind for kind in kinds if family_of(kind) == family}
            some = values if mine == kinds else [value for value in values if type(value) in mine]
            if family in SEQUENCES or family in ("dict", "record"):
                self._observe_containers(family, some, depth)
            else:
                self._observe_scalars(family, some, depth)

    def _observe_scalars(self, family: str, values: list[Any], depth: int) -> None:
        if family == "datetime":
            aware = [value for value in values if value.tzinfo and value.utcoffset() is not None]
            self.families |= {"zoned"} if aware else set()
            self.irregular |= any(value.year in (1, 9999) for value in aware)  # UTC may not be.
            far = (value for value in values if value.year <= 1677 or value.year >= 2262)
            self.beyond_nanoseconds |= any(abs(_since_1970(v)) > _MOST_NANOSECONDS for v in far)
            family = "datetime" if len(aware) < len(values) else "zoned"
        self.families.add(family)
        if family == "int":
            self._measure_extremes(min(values), max(values))
        elif family in ("decimal", "numeral"):
            self.observe_numerals(text_column(list(map(str, values))), family)
        elif family == "str" and depth:
            self.irregular |= not buffers.is_utf8(text_column(values))
        elif family == "time":
            self.irregular |= any(value.tzinfo is not None for value in values)
        elif family == "duration":
            longest = max(map(abs, values))
            self.irregular |= longest > _LONGEST_DURATION
            self.beyond_nanoseconds |= longest > _MOST_NANOSECONDS
        if family in ("datetime", "zoned", "time", "duration"):
            self.nanoseconds |= any(map(nanoseconds_of, values))

    def _observe_containers(self, family: str, values: list[Any], depth: int) -> None:
        if depth >= _DEEPEST:
            self.families.add("other")
        elif family == "dict":
            self._observe_dicts(values, depth)
        elif family == "record":
            self._observe_fields("record", list(map(fields_by_name, values)), depth)
        elif family == "tuple" and len(widths := set(map(len, values))) == 1:
            self.widths = set(sorted(self.widths | widths)[:2])
            self.families.add(family)
            self._observe_named(dict(enumerate(zip(*values, strict=True))), depth)
        else:
            self.families.add(family)
            self.widths |= {-2, -1} if family == "tuple" else set()
            long = [each for each in values if type(each) is LongList]
            short = chain.from_iterable(each for each in values if type(each) is not LongList)
            for items in chain([list(short)], *(each.pieces() for each in long)):
                self._inner("items").observe(items, depth + 1)

    def _observe_dicts(self, dicts: list[dict[Any, Any]], depth: int) -> None:
        keys, others = list(chain.from_iterable(dicts)), []
        if not _are_names(keys):
            others = [each for each in dicts if not _are_names(list(each))]
            dicts = [each for each in dicts if _are_names(list(each))]
            self.families.add("map")
            self._inner("keys").observe(keys, depth + 1)
            self._inner("keys").irregular |= any(key is None for key in keys)
            self._inner("items").observe([v for each in others for v in each.values()], depth + 1)
        if any(dicts) or not others:
            self._observe_fields("dict", dicts, depth)

    def _observe_fields(self, family: str, dicts: list[dict[str, Any]], depth: int) -> None:
        self.families.add(family)
        self.count, self.entries = self.count + len(dicts), self.entries + sum(map(len, dicts))
        orders: dict[tuple[str, ...], list[Any]] = defaultdict(list)
        for each in dicts:
            orders[tuple(each)].append(each.values())
        columns: dict[Any, list[Any]] = defaultdict(list)
        positions: dict[str, int] = defaultdict(int)
        for names, rows in orders.items():
            for at, (name, cells) in enumerate(zip(names, zip(*rows, strict=True), strict=True)):
                columns[name] += cells
                positions[name] = max(positions[name], at)
        self._observe_named(columns, depth, positions)

    def _observe_named(self, columns: dict[Any, Any], depth: int, positions: Any = None) -> None:
        self._bound_fields(depth, list(map(str, columns)))
        if self.has_lost_fields:
            self._inner("items").observe(list(chain.from_iterable(columns.values())), depth + 1)
            return
        for name, cells in columns.items():
            field = self.fields.setdefault(str(name), Contents())
            field.position = max(field.position, positions[name] if positions else name)
            field.observe(list(cells), depth + 1)

    def _measure_extremes(self, least: int | Decimal, most: int | Decimal) -> None:
        largest = Decimal(max(-int(least), int(most), 0))
        self.digits = max(self.digits, largest.adjusted() + 1 if largest else 0)
        self.beyond_int64 |= least < -(1 << 63) or most >= 1 << 63
        self.beyond_floats |= largest > EXACT_INTEGERS

    def observe_numerals(self, text: Column, family: str) -> None:
        """The text of Decimals, or of JSON's numbers, which are "numeral" unless they are ints."""
        self.families |= {family} if len(text := text.drop_null()) else set()
        if family == "decimal" and self._covers(text):
            return
        text = pc.ascii_ltrim(text, "-")
        is_odd = np.zeros(len(text), bool)
        if buffers.holds_any(text, b"eENI"):
            is_odd = pc.match_substring_regex(text, "[eENI]").to_numpy(zero_copy_only=False)
            for number in map(Decimal, text.filter(is_odd).unique().to_pylist()):
                if isinstance(exponent := number.as_tuple().exponent, str):
                    self.not_finite = True
                    continue
                self.digits = max(self.digits, number.adjusted() + 1 if number else 0)
                self.scale = max(self.scale, -exponent)
        if len(plain := pc.ascii_ltrim(text.filter(~is_odd) if is_odd.any() else text, "0")):
            lengths, points = buffers.lengths_of(plain), pc.find_substring(plain, ".").to_numpy()
            whole = np.where(points < 0, lengths, points)
            self.digits = max(self.digits, int(whole.max()))
            self.scale = max(self.scale, int((lengths - whole).max()) - 1)
        if family == "numeral" and not self.beyond_floats:
            doubtful = text.filter(is_odd | (buffers.lengths_of(text) > _DIGITS_IN_A_FLOAT))
            self.beyond_floats = not all(map(_survives_a_float, doubtful.to_pylist()))

    def _covers(self, text: Column) -> bool:
        """Whether each surely has a point, and no more digits on either side than are known."""
        data, offsets = buffers.bytes_of(text), buffers.offsets_of(text)
        if not len(data) or data.max() > ord("9"):
            return False
        if len(points := np.flatnonzero(data == ord(".")) + offsets[0]) != len(text):
            return False
        before = points - offsets[:-1]
        if data.min() == ord("-"):
            before -= data.take(offsets[:-1] - offsets[0]) == ord("-")
        return bool(before.max() <= self.digits and (offsets[1:] - points).max() <= self.scale + 1)

    def observe_json(self, column: Column) -> None:
        kinds = json_kinds(column)
        found = set(np.flatnonzero(np.bincount(kinds)).tolist()) - {NULL}
        if found <= {BOOLEAN} or found == {STRING}:
            self.families |= {"bool" if kind == BOOLEAN else "str" for kind in found}
        elif found == {NUMBER}:
            text = json_text(column).drop_null()
            with contextlib.suppress(pa.ArrowInvalid):
                return self.observe_column(text.cast(pa.int64()))
            whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
            self.observe(list(map(int, map(Decimal, text.filter(whole).to_pylist()))))
            self.observe_numerals(text.filter(pc.invert(whole)), "numeral")
        else:
            try:
                for start in range(0, len(column), tuning.SLICE_ROWS):
                    self.observe(json_values(column[start : start + tuning.SLICE_ROWS]))
            except (ValueError, RecursionError):
                self.families.add("other")
        return None

    def observe_column(self, column: Column, depth: int = 0) -> None:
        """What `observe` would find in its values, for when other rows have other types."""
        kind, family = column.type, scalar_shape(column.type)
        if column.null_count == len(column):
            return
        if family is not None:
            self.families.add("zoned" if getattr(kind, "tz", None) else family)
            self.nanoseconds |= getattr(kind, "unit", None) == "ns"
            if family in ("datetime", "duration") and kind.unit != "ns":
                ticks = max(map(abs, pc.min_max(column.view(pa.int64())).as_py().values()))
                self.beyond_nanoseconds |= ticks * 10**9 // TICKS_IN_A_SECOND[kind.unit] >= 1 << 63
            if family == "decimal":
                self.scale = max(self.scale, kind.scale)
                column = (
                    column if kind.byte_width >= 16 else column.cast(pa.decimal128(38, kind.scale))
                )
            if family in ("int", "decimal"):
                self._measure_extremes(*pc.min_max(column).as_py().values())
        elif isinstance(kind, pa.JsonType) or depth >= _DEEPEST:
            self.families.add("other")
        elif pa.types.is_struct(kind):
            inner = Contents({"dict"}, count=len(column), entries=len(column) * kind.num_fields)
            for at, (name, field) in enumerate(zip(kind.names, column.flatten(), strict=True)):
                inner.fields.setdefault(name, Contents(position=at)).observe_column(
                    field, depth + 1
                )
            self.add(inner, depth)
        else:
            items = items_of(present(column)[1])[1]
            self.families.add("list")
            if pa.types.is_map(kind):  # To Python, a list of pairs.
                pairs = Contents({"tuple"}, widths={2})
                for at, field in enumerate(items.flatten()):
                    pairs.fields[str(at)] = Contents(position=at)
                    pairs.fields[str(at)].observe_column(field, depth + 2)
                self._inner("items").add(pairs, depth + 1)
            else:
                self._inner("items").observe_column(items, depth + 1)

    def arrow_type(self, depth: int = 0) -> pa.DataType | None:
        """None if only text can hold it all."""
        families = self.families
        if self.irregular or (self.nanoseconds and self.beyond_nanoseconds):
            return None
        if not families:
            return pa.string()
        if families <= NUMBERS:
            return self._number_type()
        if families <= SEQUENCES | {"dict", "record", "map"}:
            return self._container_type(depth)
        unit = "ns" if self.nanoseconds else "us"
        others = {
            "datetime": pa.timestamp(unit),
            "zoned": pa.timestamp(unit, "UTC"),
            "time": pa.time64(unit),
            "duration": pa.duration(unit),
            "uuid": pa.uuid(),
        }
        return (_ALONE | others).get("+".join(families))

    def _number_type(self) -> pa.DataType | None:
        families = self.families
        if families == {"int"} and not self.beyond_int64:
            return pa.int64()
        if families != {"int"} and "decimal" not in families and not self.beyond_floats:
            return pa.float64()
        if "float" in families or self.not_finite or self.digits + self.scale > DECIMAL_DIGITS:
            return None
        return pa.decimal128(DECIMAL_DIGITS, self.scale)

    def _container_type(self, depth: int) -> pa.DataType | None:
        def inner(contents: Contents) -> pa.DataType:
            return JSON if (kind := contents.arrow_type(depth + 1)) is None else kind

        families, names = self.families, sorted(self.fields)
        is_dense = len(names) <= _FEW_FIELDS or self.entries * _SPARSEST >= self.count * len(names)
        are_rows = families == {"tuple"} and len(self.widths) == 1
        if names and (are_rows or (families <= {"dict", "record"} and is_dense)):
            names.sort(key=lambda name: self.fields[name].position)
            return pa.struct([(name, inner(self.fields[name])) for name in names])
        if families <= SEQUENCES:
            return pa.list_(inner(self._all_values(depth)))
        keys = Contents({"str"} if self.entries or not self.keys else set())
        keys.add(self.keys or Contents())
        key = keys.arrow_type(depth + 1)
        if not families <= {"dict", "map"} or key is None or key.num_fields:
            return None
        return pa.map_(key, inner(self._all_values(depth)))


_FLAGS = [f.name for f in msgspec.structs.fields(Contents) if f.type is bool]


def fields_by_name(value: Any) -> dict[str, Any]:
    """Of a named tuple or a dataclass."""
    return dict(zip(*named_fields(value) or (), strict=True))


def json_values(column: Column) -> list[Any]:
    """Numbers other than ints are their `Numeral` text."""
    texts = column.storage.view(pa.binary()).fill_null(b"null")
    joined = buffers.bytes_of(buffers.prepend(b",", texts))[1:].tobytes()
    if len(values := decode_keeping_digits(b"[%b]" % joined)) != len(column):
        raise ValueError("a value is not JSON")
    return values


def _are_names(keys: list[Any]) -> bool:
    return not keys or (set(map(type, keys)) == {str} and buffers.is_utf8(text_column(keys)))


def _since_1970(moment: datetime) -> timedelta:
    return moment - datetime(1970, 1, 1, tzinfo=None if moment.utcoffset() is None else UTC)


def _survives_a_float(numeral: str) -> bool:
    shortest = repr(float(numeral))
    return shortest in (numeral, "nan") or Decimal(shortest) == Decimal(numeral)
