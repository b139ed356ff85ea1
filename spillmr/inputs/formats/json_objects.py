"""The object on each line of JSON Lines, decoded in bulk, with a cause for each line without."""

import contextlib
import json
import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypedDict

import msgspec
import numpy as np

from spillmr.codec import bitmaps, buffers
from spillmr.codec.buffers import Numbers
from spillmr.codec.delimited import NEWLINE
from spillmr.inputs.formats.json_depth import TOO_DEEP, any_too_deep, is_too_deep
from spillmr.job.lookups import Paths
from spillmr.system import tuning

Record: TypeAlias = dict[str, Any]
RawRecord: TypeAlias = dict[str, msgspec.Raw]

_REFUSALS = msgspec.DecodeError, UnicodeDecodeError, RecursionError
_BETWEEN_VALUES = re.compile(r"[\s:,]*")


class Decoding(NamedTuple):
    """Two ways to decode a line to the same thing."""

    strict: msgspec.json.Decoder[Any]
    lenient: Callable[[bytes], Any]
    """For what only Python's `json` accepts: NaN, Infinity and lone surrogates."""


class Lines(NamedTuple):
    data: bytes
    ends: Numbers
    """Where each line's newline is. The last line has one too."""

    @classmethod
    def of(cls, data: bytes) -> "Lines":
        raw = np.frombuffer(data, np.uint8)
        if len(raw) < tuning.JSON_WORTH_A_BITMAP:
            return cls(data, np.flatnonzero(raw == NEWLINE))
        return cls(data, bitmaps.after_each(bitmaps.where_equal(raw, b"\n")[0]) - 1)

    def part(self, start: int, stop: int) -> "Lines":
        first, ends = self.ends[start - 1] + 1 if start else 0, self.ends[start:stop]
        return Lines(self.data[first : ends[-1] + 1], ends - first)

    def take(self, numbers: Numbers) -> "Lines":
        taken = buffers.take(buffers.ending_at(self.data, self.ends + 1), numbers)
        return Lines(buffers.bytes_of(taken).tobytes(), buffers.lengths_of(taken).cumsum() - 1)


def objects_in(lines: Lines, decoding: Decoding) -> tuple[list[Any], dict[int, str]]:
    """The objects, and by its number why each other line has none: "" if it is blank."""
    data, ends = lines
    raw, may_be_deep = np.frombuffer(data, np.uint8), any_too_deep(data, ends)
    firsts = raw.take(np.append(0, ends[:-1] + 1))
    # `decode_lines` would let an object span lines, which it cannot between these braces.
    is_braced = ((raw.take(ends - 1) == ord("}")) & (firsts == ord("{"))).all()
    if is_braced and not may_be_deep:
        with contextlib.suppress(*_REFUSALS):
            if len(objects := decoding.strict.decode_lines(data)) == len(ends):
                return objects, {}
            del objects
    return _line_by_line(data.split(b"\n")[:-1], decoding)


def _line_by_line(lines: list[bytes], decoding: Decoding) -> tuple[list[Any], dict[int, str]]:
    objects: list[Any] = []
    causes: dict[int, str] = {}
    decoded = map(decoding.strict.decode, (b"" if is_too_deep(line) else line for line in lines))
    while True:
        try:
            objects.extend(decoded)  # It keeps what it got before a failure.
            return objects, causes
        except _REFUSALS:
            line = lines[number := len(objects) + len(causes)]
        try:
            objects.append(decoding.lenient(line))
        except ValueError as error:
            causes[number] = str(error) if line.strip() else ""


def _lenient_values(line: bytes) -> Record:
    if is_too_deep(line):
        raise ValueError(TOO_DEEP)
    try:
        record = json.loads(line.decode("utf-8", "surrogatepass"))
    except json.JSONDecodeError as error:
        cause = f"not valid JSON: {error.msg} at column {error.colno}"
        cause = "found an array" if line.lstrip().startswith(b"[") else cause
        raise ValueError(f"{cause}; JSON Lines has one whole object on each line") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(record, dict):
        found = "an array" if isinstance(record, list) else "a single value"
        raise ValueError(f"found {found}, but JSON Lines has one object on each line")
    return record


def _lenient_texts(line: bytes) -> RawRecord:
    _lenient_values(line)
    text, scan, fields = line.decode("utf-8", "surrogatepass"), json.JSONDecoder().raw_decode, {}

    def after(position: int) -> int:
        found = _BETWEEN_VALUES.match(text, position)
        assert found  # The line is a whole object.
        return found.end()

    at = after(text.index("{") + 1)
    while text[at] != "}":
        name, end = scan(text, at)
        _, end = scan(text, start := after(end))
        fields[name], at = msgspec.Raw(text[start:end].encode("utf-8", "surrogatepass")), after(end)
    return fields


AS_VALUES = Decoding(msgspec.json.Decoder(dict), _lenient_values)
AS_TEXTS = Decoding(msgspec.json.Decoder(RawRecord), _lenient_texts)


@lru_cache(16)
def values_of(paths: Paths | None) -> Decoding:
    """As `AS_VALUES`, but fields that are off these paths need only be checked, and not made."""
    if paths is None:
        return AS_VALUES
    return Decoding(msgspec.json.Decoder(_object_with(paths)), _lenient_values)


def _object_with(paths: Collection[tuple[str, ...]]) -> Any:
    """A record with something else in the place of an inner object is left to `lenient`."""
    fields: dict[str, Any] = {}
    for name in sorted({path[0] for path in paths}):
        inner = [path[1:] for path in paths if path[0] == name]
        fields[name] = _object_with(inner) | None if all(inner) else Any
    if not all(map(str.isascii, fields)):  # msgspec is only sure to match such names.
        return dict
    return TypedDict("fields", fields, total=False)  # type: ignore[operator]
