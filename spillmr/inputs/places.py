"""Where a record is. Lines before a split are counted only if some record must be reported."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

import msgspec

from spillmr.codec.delimited import count_byte
from spillmr.inputs.prologue import line_mark_of
from spillmr.inputs.reading import InputFile
from spillmr.inputs.streams import Stream
from spillmr.system.units import MIB


class Place(msgspec.Struct):
    """Record `number` (from 1), counting from byte `offset` of the file."""

    file: InputFile
    number: int
    offset: int = 0
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.file.name}, {self.unit} {numbers_in_file([self])[0]}"

    def roughly(self) -> str:
        """Without reading all that comes before it, as its line's number would need."""
        return f"{self.file.name}, from byte {self.offset}" if self.offset else str(self)


def stretch(first: Place, last: Place) -> str:
    """The records from one place to another, as a message names them."""
    if first.file.path != last.file.path:
        return f"{first} to {last}"
    start, stop = numbers_in_file([first, last])
    return str(first) if start == stop else f"{first.file.name}, {first.unit}s {start} to {stop}"


Reject: TypeAlias = Callable[[Place, str], None]
"""Told of a record that cannot be parsed. It raises, or the record is skipped."""


def counting_from(file: InputFile, before: int, unit: str) -> Callable[[int], Place]:
    """The places of a batch's records, when `before` records came before it."""
    return lambda record: Place(file, before + record + 1, unit=unit)


def numbers_in_file(places: Sequence[Place]) -> list[int]:
    """Each place's number from the start of its file, reading each file once."""
    offsets: dict[tuple[str, int], set[int]] = defaultdict(set)
    files = {_key(place): place.file for place in places}
    for place in places:
        if place.offset:
            offsets[_key(place)].add(place.offset)
    before = {key: _lines_before(files[key], sorted(wanted)) for key, wanted in offsets.items()}
    return [p.number + (before[_key(p)][p.offset] if p.offset else 0) for p in places]


def _key(place: Place) -> tuple[str, int]:
    """URLs that differ only in their queries have one path."""
    return place.file.path, place.file.version


def _lines_before(file: InputFile, offsets: list[int]) -> dict[int, int]:
    counts, lines, position = {}, 0, 0
    with Stream(file) as stream:
        mark = line_mark_of(stream, file)
        for offset in offsets:
            while position < offset:
                data = stream.raw.read_at(position, min(offset - position, MIB))
                lines += count_byte(data, mark)
                position += len(data)
            counts[offset] = lines
    return counts
