"""Splits, and reading one as blocks of whole records.

A split of a plain file holds the records that *start* in its byte range, so neighbours agree on
their common edge without talking to each other.
"""

import codecs
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise

import msgspec

from spillmr.codec import buffers
from spillmr.codec.delimited import count_byte
from spillmr.errors import InputError, RecordTooLargeError
from spillmr.inputs.boundaries import Lines, WholeFile, Words
from spillmr.inputs.delimited.quotes import CSV_RECORD_LIMIT, Csv
from spillmr.inputs.places import Place, Reject
from spillmr.inputs.prologue import (
    Prologue,
    grammar_of,
    peek_record,
    read_prologue,
    undecodable,
    wanted_positions,
)
from spillmr.inputs.reading import LINE_FORMATS, InputFile, ObjectFile, Reading
from spillmr.inputs.streams import Stream
from spillmr.system import tuning
from spillmr.system.units import KIB, clamp, format_size

_NO_PROLOGUE = Prologue()
_AS_STORED = Reading(format="bytes")
_RECORDS_IN_A_WINDOW = 4
"""A decompressor's window may take half of a share, as so many of the largest records would."""
_RECENT_ENDS: deque[tuple[object, int]] = deque(maxlen=16)
"""Where records of CSV objects were seen to end, so that a later split looks back no further."""


class Chunk(msgspec.Struct):
    """A piece of a stream, saved in scratch."""

    path: str
    before: int
    """The lines, or a source's pairs, that came before it."""
    prologue: Prologue = msgspec.field(default_factory=Prologue)


class Split(msgspec.Struct, gc=False):
    file: InputFile
    start: int
    end: int
    chunk: Chunk | None = None
    tap: Callable[[Iterable["Text"]], Iterable["Text"]] | None = None
    """Its texts pass through this as they are read, for kept work to hash them."""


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
    _counted: tuple[int, int] = (0, 0)
    """The byte last asked about and the lines before it, since the next is usually near."""
    _inner_ends: list[int] | None = None

    def place_of_byte(self, at: int) -> Place:
        known, lines = self._counted
        between = count_byte(self.data[min(at, known) : max(at, known)], self.grammar.line_mark)
        self._counted = at, lines + between if at > known else lines - between
        return self._after_lines(self._counted[1])

    def place_of_line(self, line: int) -> Place:
        """`line` counts the text's records from 0. Several may share one numbered line."""
        if line and self._inner_ends is None:
            self._inner_ends = self.grammar.inner_ends(self.data).tolist()
        return self._after_lines(line - bisect_left(self._inner_ends or (), line))

    def _after_lines(self, lines: int) -> Place:
        return msgspec.structs.replace(self.first, number=self.first.number + lines)

    def with_data(self, data: bytes, first: Place) -> "Text":
        return Text(data, first, self.grammar, self.prologue, self.progress)


def read_split(split: Split, limits: Limits) -> Iterator[Text]:
    chunk = split.chunk
    saved = chunk and InputFile(chunk.path, _AS_STORED, size=split.end)
    with Stream(saved or split.file) as stream:
        if chunk:
            stream.raw.will_read([(0, split.end)], tuning.UNPLANNED_READ_AHEAD)

        def with_progress(text: Text) -> Text:
            done = (stream.raw.position - split.start) / max(split.end - split.start, 1)
            text.progress = min(done, 1.0)
            return text

        texts = _texts_in(stream, split, limits)
        yield from map(with_progress, split.tap(texts) if split.tap else texts)


def _texts_in(stream: Stream, split: Split, limits: Limits) -> Iterable[Text]:
    file, chunk = split.file, split.chunk
    if not chunk and (data := _nothing_but_lines(stream, split, limits)):
        return [Text(data, Place(file, 1), grammar_of(file, _NO_PROLOGUE), _NO_PROLOGUE)]
    prologue = chunk.prologue if chunk else read_prologue(stream, file)
    wanted = wanted_positions(
        file, prologue
    )  # Even with no rows: its "header" may be its only one.
    if file.reading.compact and 0 < 2 * len(wanted) <= len(prologue.names):
        # Such a batch copies no cell, and long rows share its fixed cost among few: TPC-H took 7%
        # less with 8 MiB than with 4.
        wider = clamp(len(prologue.names) // 4, 2, 4) * limits.block
        limits = Limits(max(min(wider, limits.record // 4), limits.block), limits.record)
    if chunk or not file.can_be_cut:
        first = Place(file, 1 + (chunk.before if chunk else prologue.lines))
        return read_texts(stream, first, prologue, limits)
    start = _first_record(
        stream, grammar := grammar_of(file, prologue), prologue.size, split, limits
    )
    stream.seek(start)
    texts = read_texts(stream, Place(file, 1, start), prologue, limits, split.end - start)
    if isinstance(grammar, Csv) and isinstance(file, ObjectFile):
        return map(partial(_with_end_noted, (file.listed, grammar.dialect, prologue.size)), texts)
    return texts


def _with_end_noted(table: object, text: Text) -> Text:
    _RECENT_ENDS.append((table, text.first.offset + len(text.data)))
    return text


def _is_inside_quotes(
    stream: Stream, grammar: Csv, floor: int, position: int, split: Split
) -> bool:
    """To look back in an object is to download, so what this process has anyway comes first."""
    clear = 0
    if isinstance(file := split.file, ObjectFile) and grammar.dialect.quoting != "none":
        from spillmr.system.objects.fetching import run_without

        table = file.listed, grammar.dialect, floor
        ends = (end for its, end in _RECENT_ENDS.copy() if its == table and end <= position)
        floor = max(ends, default=floor)
        if floor < position < split.end:
            most = min(split.end - position, grammar.reach + 1)
            clear = run_without(b'"', file.listed, position, most)
    return grammar.with_all_read().is_inside(stream.raw.read_at, floor, position, clear)


def _nothing_but_lines(stream: Stream, split: Split, limits: Limits) -> bytes | None:
    """A small file's bytes if there is nothing to skip or cut, which is half of what it costs."""
    file, reading = split.file, split.file.reading
    is_small = (
        split.end - split.start == file.size <= min(tuning.SMALL_FILE, limits.block, limits.record)
    )
    if is_small and reading.format in LINE_FORMATS and file.can_be_cut and not reading.skip_lines:
        data = stream.peek(file.size)
        if data.endswith(b"\n") and not data.startswith((codecs.BOM_UTF8, b"\0")):
            return data
    return None


def _first_record(
    stream: Stream, grammar: WholeFile, floor: int, split: Split, limits: Limits
) -> int:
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
    if not isinstance(grammar, Csv):
        return position
    if _is_inside_quotes(stream, grammar, floor, position, split):
        opening = b'"x'  # Puts the grammar in the state that the file is in here.
        stream.seek(position)
        stream.unread(opening)
        limit = min(limits.record, CSV_RECORD_LIMIT)
        if (rest := peek_record(stream, grammar, limit + len(opening))) is None:
            if limit == CSV_RECORD_LIMIT:
                return split.end  # The split that has the record's start fails, and names it.
            raise _too_long(Place(split.file, 1, position), grammar, limit)
        position += len(rest) - len(opening)
    return position


def read_texts(
    stream: Stream, first: Place, prologue: Prologue, limits: Limits, stop: int | None = None
) -> Iterator[Text]:
    """Cut a stream into blocks. With `stop`, end at the first record's end that far or further."""
    grammar, held = grammar_of(first.file, prologue), b""
    limit = min(limits.record, CSV_RECORD_LIMIT) if isinstance(grammar, Csv) else limits.record
    stream.keep_within(_RECORDS_IN_A_WINDOW * limits.record)
    while stop is None or stop > 0:
        if len(held) > limit:
            raise _too_long(first, grammar, limit)
        size = limits.block if stop is None else min(limits.block, stop + 4 * KIB)
        size = max(size, min(len(held), limit + 1 - len(held)))
        if stop is not None and not held:
            # A block that ends with a line needs no copy to cut it.
            size += stream.raw.read_at(first.offset + size, 512).find(b"\n") + 1
        data = held + stream.read(size)
        if has_all := len(data) < len(held) + size:
            grammar = grammar.with_all_read()
        end = grammar.first_end(data, stop) if stop is not None and len(data) >= stop else 0
        if not end:
            end = (
                _start_of_open_line(data, first.file, grammar)
                if has_all
                else grammar.last_end(data)
            )
        if is_last := has_all and not end:
            end, stop = _end_of_input(stream, data, grammar), 0
        if end > limit and not 0 < grammar.first_end(data, 1) <= limit:
            raise _too_long(first, grammar, limit)
        data, held = data[:end], data[end:]
        if not data:
            continue
        text = Text(data, first, grammar.with_all_read(), prologue)
        if stop is None:
            first = text.place_of_byte(end)
        elif not is_last:
            first, stop = Place(first.file, 1, first.offset + end), stop - end
            stream.seek(first.offset)  # Reading the rest again is cheaper than joining it on.
            held = b""
        yield text
        del data, text  # So that two blocks, each perhaps one huge record, are never held.


def _start_of_open_line(data: bytes, file: InputFile, grammar: WholeFile) -> int:
    """Where a log's last line starts if it has no ending, or 0.

    It is left until the lines before it are mapped, which gives a writer time to show itself.
    """
    is_log = file.kind == "file" and file.reading.format in LINE_FORMATS
    return _whole_lines(grammar).last_end(data) if is_log and not data.endswith(b"\n") else 0


def _end_of_input(stream: Stream, data: bytes, grammar: WholeFile) -> int:
    """The end of the last bytes listed, less a record that its writer has since gone on with."""
    if not data or not (added := stream.raw.next_byte(not data.endswith((b"\n", b"\r")))):
        return len(data)
    # After a CR that was added, it does not matter whether an LF follows.
    ending = b"\n" if added in b"\r\n" else b" "
    return min(_whole_lines(grammar).last_end(data + ending), len(data))


def _whole_lines(grammar: WholeFile) -> WholeFile:
    return Lines() if type(grammar) in (Words, WholeFile) else grammar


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
    trusted = reading.format == "bytes" or buffers.is_ascii(data) or reading.transcodes
    if trusted or buffers.is_utf8(buffers.one_value(data)):
        yield text
    elif reading.errors != "strict":
        mended = data.decode("utf-8", reading.errors).encode("utf-8", "surrogatepass")
        if mended:
            yield text.with_data(mended, text.first)
    elif text.first.file.format == "parquet":
        raise InputError(f"{text.first.file.name} is Parquet, but this job reads lines")
    else:
        yield from _around_bad_records(text, reject)


def _around_bad_records(text: Text, reject: Reject) -> Iterator[Text]:
    good_from, first = 0, text.first
    for start, stop in pairwise([0, *text.grammar.ends(text.data).tolist()]):
        try:
            text.data[start:stop].decode()
        except UnicodeDecodeError as error:
            if good_from < start:
                yield text.with_data(text.data[good_from:start], first)
            reject(text.place_of_byte(start + error.start), undecodable(error))
            good_from, first = stop, text.place_of_byte(stop)
    if good_from < len(text.data):
        yield text.with_data(text.data[good_from:], first)
