"""Splits, and reading one as blocks of whole records.

A split of a plain file holds the records that *start* in its byte range, so neighbours agree on
their common edge without talking to each other.
"""

from collections.abc import Iterator
from itertools import pairwise

import msgspec

from spillmr.codec import buffers
from spillmr.errors import InputError, RecordTooLargeError
from spillmr.inputs.boundaries import CSV_RECORD_LIMIT, Csv, Lines, WholeFile
from spillmr.inputs.places import Place, Reject
from spillmr.inputs.prologue import (
    Prologue,
    grammar_of,
    peek_record,
    read_prologue,
    undecodable,
    wanted_positions,
)
from spillmr.inputs.reading import InputFile
from spillmr.inputs.streams import Stream
from spillmr.units import KIB, format_size


class Chunk(msgspec.Struct):
    """A piece of a stream, saved in scratch."""

    path: str
    before: int
    """The lines, or a source's pairs, that came before it."""
    prologue: Prologue | None = None


class Split(msgspec.Struct, gc=False):
    file: InputFile
    start: int
    end: int
    chunk: Chunk | None = None


class Limits(msgspec.Struct, frozen=True):
    block: int
    """Bytes to read at a time."""
    record: int


class Text(msgspec.Struct):
    """Whole records, as UTF-8 or raw bytes."""

    data: bytes
    first: Place
    grammar: WholeFile
    prologue: Prologue
    progress: float = 1.0
    """How much of the split has been read."""

    def place_of_byte(self, at: int) -> Place:
        return self.place_of_line(self.grammar.count_lines(self.data[:at]))

    def place_of_line(self, line: int) -> Place:
        return msgspec.structs.replace(self.first, number=self.first.number + line)

    def part(self, start: int, stop: int, first: Place) -> "Text":
        return Text(self.data[start:stop], first, self.grammar, self.prologue, self.progress)


def read_split(split: Split, limits: Limits) -> Iterator[Text]:
    file, chunk = split.file, split.chunk
    with Stream(file, chunk.path if chunk else None) as stream:
        prologue = chunk.prologue if chunk and chunk.prologue else read_prologue(stream, file)
        wanted_positions(file, prologue)  # Even with no rows: its "header" may be its only row.
        grammar = grammar_of(file, prologue)
        first = Place(file, 1 + (chunk.before if chunk else prologue.lines))
        stop = None
        if not chunk and file.can_be_cut:
            start = _first_record(stream, grammar, prologue.size, split)
            if start >= split.end:
                return
            stream.seek(start)
            first, stop = Place(file, 1, start), split.end - start
        for text in read_texts(stream, Text(b"", first, grammar, prologue), limits, stop):
            done = (stream.raw.position - split.start) / max(split.end - split.start, 1)
            text.progress = min(done, 1.0)
            yield text
            del text


def _first_record(stream: Stream, grammar: WholeFile, floor: int, split: Split) -> int:
    """Where the split's first record starts; at or after its end if it has none."""
    if split.start <= floor:
        return floor
    lines = Lines() if isinstance(grammar, Csv) else grammar
    position, window = split.start - 1, 4 * KIB
    while not (end := lines.first_end(stream.raw.read_at(position, window + 1), 1)):
        position += window
        window = min(window * 4, 1024 * KIB)
        if position >= split.end:
            return split.end
    position += end
    if isinstance(grammar, Csv) and grammar.is_inside(stream.raw.read_at, floor, position):
        opening = b'"x'  # Puts the grammar in the state that the file is in here.
        stream.seek(position)
        stream.unread(opening)
        position += len(peek_record(stream, grammar)) - len(opening)
    return position


def read_texts(stream: Stream, empty: Text, limits: Limits, stop: int | None) -> Iterator[Text]:
    """Cut a stream into blocks. With `stop`, end at the first record's end that far or further."""
    grammar, first, held = empty.grammar, empty.first, b""
    limit = min(limits.record, CSV_RECORD_LIMIT) if isinstance(grammar, Csv) else limits.record
    while stop is None or stop > 0:
        if len(held) > limit:
            raise _too_long(first, grammar, limit)
        size = limits.block if stop is None else min(limits.block, stop + 4 * KIB)
        size = max(size, min(len(held), limit + 1 - len(held)))
        if stop is not None and not held:
            # A block that ends with a line needs no copy to cut it.
            size += stream.raw.read_at(first.offset + size, 512).find(b"\n") + 1
        data = held + stream.read(size)
        at_the_end = len(data) < len(held) + size
        end = grammar.first_end(data, stop) if stop is not None and len(data) >= stop else 0
        end = end or (len(data) if at_the_end else grammar.last_end(data))
        if end > limit and not 0 < grammar.first_end(data, 1) <= limit:
            raise _too_long(first, grammar, limit)
        data, held = data[:end], data[end:]
        if not data:
            if at_the_end:
                return
            continue
        text = Text(data, first, grammar, empty.prologue)
        if stop is None:
            first = text.place_of_byte(end)
        else:
            first, stop = Place(first.file, 1, first.offset + end), stop - end
            stream.seek(first.offset)  # Reading the rest again is cheaper than joining it on.
            held = b""
        if at_the_end and stop is None:
            stop = 0  # A terminal would wait for a second end of input.
        del data
        yield text
        del text


def _too_long(place: Place, grammar: WholeFile, limit: int) -> Exception:
    message = f"{place}: a record is longer than {format_size(limit)}"
    if isinstance(grammar, Csv):
        if limit == CSV_RECORD_LIMIT:
            return InputError(f"{message}, the limit for CSV; is a quote never closed?")
        message += " (is a quote never closed?)"
    return RecordTooLargeError(f"{message}, the most that this --memory allows; raise it")


def valid_texts(text: Text, reject: Reject) -> Iterator[Text]:
    """The text as UTF-8: mended as `errors` says, or in pieces around its rejected records."""
    reading, data = text.first.file.reading, text.data
    trusted = reading.format == "bytes" or data.isascii() or reading.transcodes
    if trusted or buffers.is_utf8(buffers.one_value(data)):
        yield text
    elif reading.errors != "strict":
        mended = data.decode("utf-8", reading.errors).encode("utf-8", "surrogatepass")
        if mended:
            yield Text(mended, text.first, text.grammar, text.prologue, text.progress)
    else:
        yield from _around_bad_records(text, reject)


def _around_bad_records(text: Text, reject: Reject) -> Iterator[Text]:
    good_from, first, lines = 0, text.first, 0
    for start, stop in pairwise([0, *text.grammar.ends(text.data).tolist()]):
        record = text.data[start:stop]
        before, lines = lines, lines + text.grammar.count_lines(record)
        try:
            record.decode()
        except UnicodeDecodeError as error:
            if good_from < start:
                yield text.part(good_from, start, first)
            line = before + text.grammar.count_lines(record[: error.start])
            reject(text.place_of_line(line), undecodable(error))
            good_from, first = stop, text.place_of_line(lines)
    if good_from < len(text.data):
        yield text.part(good_from, len(text.data), first)
