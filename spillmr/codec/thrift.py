"""Thrift's compact protocol, in which Parquet writes its footer and its page headers.

A struct is a dict by field number. Reading past the end of the data raises `IndexError`.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

Struct: TypeAlias = dict[int, Any]
Paths: TypeAlias = dict[int, "Paths | None"]
"""Field numbers that lead through structs and lists of structs."""

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
LIST_FOLLOWS = bytes([1 << 4 | _LIST])
"""The head of a field that is a list and has the next number."""


class Long(int):
    """An integer to be written as an i64. A plain one is an i32."""


class Encoded(NamedTuple):
    """A value as it was written."""

    kind: int
    data: bytes


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.at = 0

    def varint(self) -> int:
        number = shift = 0
        while True:
            byte = self._data[self.at]
            self.at += 1
            number |= (byte & 127) << shift
            if byte < 128:
                return number
            shift += 7
            if shift > 63:
                raise ValueError("an integer is too long")

    def struct(self) -> Struct:
        fields, number = {}, 0
        while field := self._field(number):
            number, kind = field
            fields[number] = self._value(kind)
        return fields

    def list_size(self) -> int:
        return self._list_head()[0]

    def seek_field(self, wanted: int) -> int:
        """Go to a field's value in the struct that starts here. Gives its type."""
        number = 0
        while field := self._field(number):
            number, kind = field
            if number == wanted:
                return kind
            self._value(kind)
        raise KeyError(wanted)

    def encoded_field(self, wanted: int) -> Encoded:
        kind, start = self.seek_field(wanted), self.at
        self._value(kind)
        return Encoded(kind, self._data[start : self.at])

    def changed(self, paths: Paths, change: Callable[[int], int]) -> bytes:
        """The struct that starts here as it is written, but for the integers at `paths`."""
        data, copied = bytearray(), self.at
        for kind in self._along(paths):
            data += self._data[copied : self.at]
            data += encode(change(self._value(kind))).data
            copied = self.at
        return bytes(data + self._data[copied : self.at])

    def _along(self, paths: Paths) -> Iterator[int]:
        """Stop at each value that a path leads to, for the caller to read it."""
        number = 0
        while field := self._field(number):
            number, kind = field
            if number not in paths:
                self._value(kind)
            elif (deeper := paths[number]) is None:
                yield kind
            else:
                for _ in range(self.list_size() if kind == _LIST else 1):
                    yield from self._along(deeper)

    def _list_head(self) -> tuple[int, int]:
        head = self._bytes(1)[0]
        return self.varint() if head >> 4 == 15 else head >> 4, head & 15

    def _field(self, previous: int) -> tuple[int, int] | None:
        head = self._data[self.at]
        self.at += 1
        if not head:
            return None
        return previous + (head >> 4) if head >> 4 else self._value(_I16), head & 15

    def _value(self, kind: int) -> Any:
        if _I16 <= kind <= _I64:
            number = self.varint()
            return (number >> 1) ^ -(number & 1)
        if kind == _STRUCT:
            return self.struct()
        if kind in (_TRUE, _FALSE):
            return kind == _TRUE
        if kind in (_LIST, _SET):
            count, kind = self._list_head()
            return [self._value(max(kind, _BYTE)) for _ in range(count)]  # A boolean is a byte.
        if kind in (_BINARY, _BYTE, _DOUBLE):
            return self._bytes(self.varint() if kind == _BINARY else 1 if kind == _BYTE else 8)
        raise ValueError(f"a field has the unknown type {kind}")

    def _bytes(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self._data):
            raise IndexError("a header is cut short")
        return self._data[self.at - size : self.at]


def varint(number: int) -> bytes:
    data = bytearray()
    while number > 127:
        data.append(number & 127 | 128)
        number >>= 7
    return bytes([*data, number])


def list_head(count: int, kind: int = _STRUCT) -> bytes:
    return bytes([min(count, 15) << 4 | kind]) + (varint(count) if count >= 15 else b"")


def encode(value: Any) -> Encoded:
    """Integers, bytes, lists, and structs whose field numbers are at most 15 apart."""
    if isinstance(value, Encoded):
        return value
    if isinstance(value, int):
        return Encoded(_I64 if isinstance(value, Long) else _I32, varint(value << 1 ^ value >> 63))
    if isinstance(value, bytes):
        return Encoded(_BINARY, varint(len(value)) + value)
    if isinstance(value, list):
        items = list(map(encode, value))
        head = list_head(len(items), items[0].kind if items else _STRUCT)
        return Encoded(_LIST, head + b"".join(item.data for item in items))
    pieces, previous = [], 0
    for number in sorted(value):
        kind, data = encode(value[number])
        pieces += [bytes([number - previous << 4 | kind]), data]
        previous = number
    return Encoded(_STRUCT, b"".join([*pieces, b"\0"]))
