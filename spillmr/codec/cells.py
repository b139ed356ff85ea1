"""Result values as text, and the *shapes* that turn the text back into the same values.

A scalar's shape is its type's name. A container is written as JSON; its shape is "json" if JSON
alone restores it, else its kind and its items' shapes, such as `("tuple", "json", "date")`. When
all items share a shape it is given once. Nothing here unpickles or runs anything.
"""

import base64
import dataclasses
import json
import math
import mmap
import re
import sys
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from itertools import cycle, islice
from types import NoneType
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from spillmr.codec.keys import KeyTypeError, encode_key, nanoseconds_of, type_name
from spillmr.codec.long_list import LongList
from spillmr.codec.nanoseconds import with_nanoseconds
from spillmr.errors import JobError

Shape: TypeAlias = str | tuple[Any, ...]

TSV_ESCAPES = ((b"\\", b"\\\\"), (b"\t", b"\\t"), (b"\n", b"\\n"), (b"\r", b"\\r"))
TSV_NONE = b"\\N"
SCALAR_TYPES = (str, bytes, int, float, date, time, timedelta, Decimal, UUID, NoneType)
JSON_VALUE, JSON_STRING = "json-value", "json-string"
"""The shapes of a JSON column's cells: a value's own text, and a string's characters."""

_LONGEST_PRINTED_INTEGER = 2000  # In bits; Python may refuse to print 640 digits or more.
CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, dict)}
_SURROGATE_PAIR = "[\ud800-\udbff][\udc00-\udfff]"
_BETWEEN_MEMBERS = re.compile(r"[\s,:]*")
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Numeral(str):
    """A JSON number that is not an integer, as it was written."""

    __slots__ = ()


_KEEPING_DIGITS = msgspec.json.Decoder(float_hook=Numeral)
_LENIENT = json.JSONDecoder(parse_float=Numeral, parse_constant=Numeral)
_FAMILIES = {
    **{kind: kind.__name__.lower() for kind in (Numeral, bool, datetime, *SCALAR_TYPES)},
    **{kind: name for name, kind in CONTAINERS.items()},
    timedelta: "duration",
    NoneType: "none",
    LongList: "list",
}


@lru_cache(256)
def family_of(kind: type) -> str:
    """The shape's name for a class: "record" for named tuples and dataclasses, else "other"."""
    if dataclasses.is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return "record"
    return next((name for base, name in _FAMILIES.items() if issubclass(kind, base)), "other")


def stands_for_a_value(kind: type) -> bool:
    """An enum, or one of numpy's scalars, of which there are none unless it is loaded."""
    numpy = sys.modules.get("numpy")
    return issubclass(kind, (Enum, numpy.generic) if numpy else Enum)


def plain_value(value: Any) -> Any:
    """An enum's value, or the Python value of one of numpy's scalars."""
    if isinstance(value, Enum):
        return plain_value(value.value)
    if not stands_for_a_value(type(value)):
        return value
    if value.dtype.kind in "mM" and type(value.item()) is int:
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        return with_nanoseconds(coarse.item(), int((value - coarse).astype("m8[ns]").item()))
    return value.item()


def plain_values(values: list[Any]) -> list[Any]:
    if any(map(stands_for_a_value, set(map(type, values)))):
        return list(map(plain_value, values))
    return values


def spell_cell(value: Any, raw: bool) -> tuple[bytes | None, Shape]:
    """A value's text and shape. Unless `raw`, the text is valid UTF-8."""
    if isinstance(value, str | bytes):
        is_text = isinstance(value, str)
        data = value.encode("utf-8", "surrogatepass") if isinstance(value, str) else value
        if raw or is_utf8(data):
            return data, "str" if is_text else "bytes"
        if isinstance(value, str) and not re.search(_SURROGATE_PAIR, value):  # JSON would join it.
            return escape_json(value), "escaped"
        return base64.b64encode(data), "base64-str" if is_text else "base64"
    if value is None:
        return None, "none"
    if isinstance(value, bool):
        return b"true" if value else b"false", "bool"
    if isinstance(value, int):
        is_short = value.bit_length() < _LONGEST_PRINTED_INTEGER
        return b"%d" % value if is_short else str(Decimal(value)).encode(), "int"
    if isinstance(value, float):
        return float.__repr__(value).encode(), "float"
    if isinstance(value, datetime):
        if value != value:
            raise JobError(f"{value!r} does not fit a datetime; use None for NaT")
        return value.isoformat().encode(), "datetime"
    if isinstance(value, date):
        return value.isoformat().encode(), "date"
    if isinstance(value, Decimal):
        # Positional, as people write amounts, unless that would be absurdly long.
        positional = value.is_finite() and abs(value.adjusted()) < 100
        return format(value, "f" if positional else "").encode(), "decimal"
    if isinstance(value, time):
        return value.isoformat().encode(), "time"
    if isinstance(value, timedelta):
        return _spell_duration(value), "duration"
    if isinstance(value, UUID):
        return str(value).encode(), "uuid"
    if stands_for_a_value(type(value)) and type(plain := plain_value(value)) is not type(value):
        return spell_cell(plain, raw)
    return _spell_in_pieces(value) if type(value) is LongList else json_literal(value)


def _spell_duration(span: timedelta) -> bytes:
    """ISO 8601, in seconds. A minus in front would make it a formula to a spreadsheet."""
    microseconds = (span.days * 86_400 + span.seconds) * 10**6 + span.microseconds
    total = microseconds * 1000 + nanoseconds_of(span)
    seconds = (b"%d.%09d" % divmod(abs(total), 10**9)).rstrip(b"0").rstrip(b".")
    return b"PT%b%bS" % (b"-" * (total < 0), seconds)


def escape_json(text: str) -> bytes:
    """What goes between the quotes. A lone surrogate is an escape."""
    return json.dumps(text, ensure_ascii=False)[1:-1].encode(errors="backslashreplace")


def json_literal(value: Any) -> tuple[bytes, Shape]:
    """Any value as it is written inside a container."""
    try:
        plain, shape = _to_json(value)
    except RecursionError:
        raise JobError("a result contains itself, or is nested too deeply") from None
    return msgspec.json.encode(plain), shape


def _spell_in_pieces(items: LongList) -> tuple[bytes, Shape]:
    # Unlike a buffer that grows, this leaves no holes in the heap. Only pages written count.
    text, escaped = mmap.mmap(-1, items.room_for_text(False), mmap.MAP_PRIVATE), False
    of_pieces: list[tuple[Shape, int]] = []
    known: dict[Shape, Shape] = {}
    for piece in items.pieces():
        plain, shape = _to_json(piece)
        data = msgspec.json.encode(plain)
        escaped |= b"\\" in data
        items.check_fits(text.tell() + len(data), escaped)
        text.write((b"," if of_pieces else b"[") + data[1:-1])
        own = ["json"] if shape == "json" else [known.setdefault(each, each) for each in shape[1:]]
        of_pieces.append((tuple(own), len(piece)))
    text.write(b"]")
    shapes = of_pieces[0][0]
    if len({each for own, _ in of_pieces for each in own}) > 1:
        shapes = tuple(each for own, count in of_pieces for each in islice(cycle(own), count))
    return text[: text.tell()], "json" if shapes == ("json",) else ("list", *shapes)


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def named_fields(value: Any) -> tuple[list[str], tuple[Any, ...]] | None:
    """The names and values of a named tuple or a dataclass."""
    if isinstance(value, tuple):
        return (list(value._fields), tuple(value)) if hasattr(value, "_fields") else None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return names, tuple(getattr(value, name) for name in names)
    return None


def _to_json(value: Any) -> tuple[Any, Shape]:
    kind = type(value)
    if (
        (kind is str and value.isascii())
        or (kind is int and value.bit_length() < _LONGEST_PRINTED_INTEGER)
        or (kind is float and math.isfinite(value))
        or kind is bool
        or value is None
    ):
        return value, "json"
    if isinstance(value, list):
        if _is_plain_json(value):
            return value, "json"
        return _items_to_json("list", value)
    if isinstance(value, dict):
        if all(type(key) is str and _to_json(key)[1] == "json" for key in value):
            items, shape = _items_to_json("object", value.values())
            return dict(zip(value, items, strict=True)), shape
        return _items_to_json("dict", value.items())
    if isinstance(value, tuple):
        return _items_to_json("tuple", value)
    if kind is Numeral:
        return msgspec.Raw(value.encode()), "json"
    if stands_for_a_value(kind) and type(plain := plain_value(value)) is not kind:
        return _to_json(plain)
    if isinstance(value, SCALAR_TYPES):
        text, shape = spell_cell(value, raw=False)
        assert text is not None
        if shape == "str":
            return text.decode(), "json"
        if kind not in (int, float) and shape in ("int", "float"):  # Such as numpy.float64.
            return _to_json(parse_cell(text, shape))
        if shape == "escaped":
            return msgspec.Raw(b'"%b"' % text), shape
        is_a_number = isinstance(value, Decimal) and value.is_finite()
        return msgspec.Raw(text) if is_a_number else text.decode(), shape
    if kind is LongList:
        return _to_json(list(value))
    if isinstance(value, set | frozenset):
        name = "set" if isinstance(value, set) else "frozenset"
        return _items_to_json(name, sorted(value, key=set_order))
    if fields := named_fields(value):
        return _items_to_json("tuple", fields[1])
    raise JobError(
        f"a value of type {type_name(value)} cannot be a result; yield key types, or lists, "
        "tuples, sets and dicts of them"
    )


def _is_plain_json(items: list[Any]) -> bool:
    """A quick yes for the usual long lists, of only numbers or only names."""
    kinds = set(map(type, items))
    if kinds == {int}:
        return max(max(items), -min(items)).bit_length() < _LONGEST_PRINTED_INTEGER
    return kinds == {str} and "".join(items).isascii()


def set_order(item: Any) -> bytes:
    """An order that does not depend on PYTHONHASHSEED."""
    try:
        return encode_key(item)
    except KeyTypeError:
        return msgspec.json.encode(_to_json(item))


def _items_to_json(kind: str, items: Iterable[Any]) -> tuple[list[Any], Shape]:
    converted = list(map(_to_json, items))
    plain, shapes = [item for item, _ in converted], [shape for _, shape in converted]
    if len(set(shapes)) <= 1:
        shapes = shapes[:1] or ["json"]
    return plain, "json" if shapes == ["json"] and kind in ("list", "object") else (kind, *shapes)


def is_container(shape: Shape) -> bool:
    return not isinstance(shape, str) or shape == "json" or shape.startswith("nested:")


def _parse_int(text: bytes) -> int:
    """Python's `int` refuses very many digits."""
    if len(text) > 600 and text.removeprefix(b"-").isdigit():
        return int(Decimal(text.decode()))
    return int(text)


def _parse_base64(text: bytes) -> bytes:
    return base64.b64decode(text, validate=True)


def nanoseconds_in(text: bytes) -> int:
    """Of a duration, or of HH:MM:SS, either with any fraction."""
    whole, _, fraction = text.removeprefix(b"PT").removesuffix(b"S").partition(b".")
    seconds = sum(abs(int(part)) * 60**at for at, part in enumerate(whole.split(b":")[::-1]))
    total = seconds * 10**9 + int(fraction.ljust(9, b"0"))
    return -total if whole.startswith(b"-") else total


def _parse_clock(kind: Any, text: bytes) -> Any:
    value, fraction = kind.fromisoformat(text.decode()), text.partition(b".")[2][:9]
    return with_nanoseconds(value, int(fraction[6:] or 0) if fraction.isdigit() else 0)


def _parse_duration(text: bytes) -> timedelta:
    microseconds, rest = divmod(nanoseconds_in(text), 1000)
    return with_nanoseconds(timedelta(microseconds=microseconds), rest)


def _parse_json(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):  # NaN, or half of a surrogate pair.
        return json.loads(text.decode("utf-8", "surrogatepass"))


def decode_keeping_digits(text: bytes) -> Any:
    try:
        return _KEEPING_DIGITS.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _LENIENT.decode(text.decode("utf-8", "surrogatepass"))


def json_members(text: bytes) -> Any:
    """The JSON of each of an array's items, as a list, or of an object's values, as a dict."""
    is_object = text.startswith(b"{")
    try:
        if is_object:
            return {name: bytes(raw) for name, raw in _OBJECT.decode(text).items()}
        return list(map(bytes, _ARRAY.decode(text)))
    except (msgspec.DecodeError, UnicodeDecodeError):
        source, pieces, end = text.decode("utf-8", "surrogatepass"), [], 1
    while source[at := _BETWEEN_MEMBERS.match(source, end).end()] not in "]}":  # type: ignore[union-attr]
        end = _LENIENT.raw_decode(source, at)[1]
        pieces.append(source[at:end].encode("utf-8", "surrogatepass"))
    return (
        dict(zip(map(_parse_json, pieces[::2]), pieces[1::2], strict=True)) if is_object else pieces
    )


def unquoted(literal: bytes) -> bytes:
    """A JSON string's characters; any other JSON as it is."""
    if literal[:1] != b'"':
        return literal
    if b"\\" not in literal:
        return literal[1:-1]
    return _parse_json(literal).encode("utf-8", "surrogatepass")


def cell_of_literal(literal: bytes, shape: Shape) -> bytes | None:
    if literal == b"null":
        return None
    if shape in ("json", JSON_VALUE):
        return literal
    return literal[1:-1] if shape == "escaped" else unquoted(literal)


PARSERS: dict[Shape, Callable[[bytes], Any]] = {
    "str": lambda text: text.decode("utf-8", "surrogatepass"),
    "bytes": bytes,
    "base64": _parse_base64,
    "base64-str": lambda text: _parse_base64(text).decode("utf-8", "surrogatepass"),
    "int": _parse_int,
    "float": float,
    "bool": {b"true": True, b"false": False}.__getitem__,
    "date": lambda text: date.fromisoformat(text.decode()),
    "datetime": partial(_parse_clock, datetime),
    "time": partial(_parse_clock, time),
    "duration": _parse_duration,
    "uuid": lambda text: UUID(text.decode()),
    "escaped": lambda text: _parse_json(b'"%b"' % text),
    JSON_STRING: lambda text: text.decode("utf-8", "surrogatepass"),
    JSON_VALUE: _parse_json,
    "decimal": lambda text: Decimal(text.decode()),
    "json": msgspec.json.decode,
}


def parse_cell(text: bytes | None, shape: Shape) -> Any:
    if text is None:
        return None
    if isinstance(shape, str):
        return PARSERS[shape](text)
    members, kind, shapes = json_members(text), shape[0], cycle(shape[1:])
    if kind == "object":
        return dict(zip(members, map(parse_literal, members.values(), shapes), strict=True))
    return CONTAINERS[kind](map(parse_literal, members, shapes))


def parse_literal(literal: bytes, shape: Shape) -> Any:
    return parse_cell(cell_of_literal(literal, shape), shape)


def unescape_tsv(cell: bytes) -> bytes | None:
    if cell == TSV_NONE:
        return None
    pieces = cell.split(TSV_ESCAPES[0][1])
    for plain, escaped in TSV_ESCAPES[1:]:
        pieces = [piece.replace(escaped, plain) for piece in pieces]
    return b"\\".join(pieces)
