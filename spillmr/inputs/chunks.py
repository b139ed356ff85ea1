"""Input that cannot be cut (a pipe, one large gzip file, `source()`), read once into chunks."""

import io
import os
import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

from spillmr.codec.frozen import dumps
from spillmr.errors import JobError, brief
from spillmr.inputs.batch import Batch, ReadRequest, pair_batch
from spillmr.inputs.places import Place, counting_from
from spillmr.inputs.prologue import Prologue, read_prologue
from spillmr.inputs.reading import InputFile, Reading
from spillmr.inputs.splits import Chunk, Limits, Split, Text, read_texts
from spillmr.inputs.streams import Stream
from spillmr.system import fs
from spillmr.system.units import MIB

SOURCE = InputFile("source()", Reading(format="source"), "pipe")

_opened_pipes: dict[int, tuple[Stream, Prologue]] = {}
"""Pipes that were opened to see their header, and cannot be opened again."""


Between: TypeAlias = tuple[int, int | None]
"""Offsets of two records in a stream's decoded bytes. 0 is the first record, and None the end."""


class StreamChunk(Chunk):
    offset: int = 0
    """In the stream's decoded bytes."""
    is_last: bool = False
    """Only if `with_last_marked` has seen it."""


def _open_from_start(file: InputFile) -> tuple[Stream, Prologue]:
    """The file's stream, past its prologue."""
    if id(file) in _opened_pipes:
        return _opened_pipes.pop(id(file))
    stream = Stream(file)
    return stream, read_prologue(stream, file)


def look_at_start(file: InputFile, size: int) -> tuple[Prologue, bytes]:
    """A file's prologue and the bytes after it, which are still there to be read."""
    stream, prologue = _open_from_start(file)
    if file.kind == "pipe":
        _opened_pipes[id(file)] = stream, prologue
        return prologue, stream.peek(size)
    with stream:
        return prologue, stream.read(size)


def cut_at(texts: Iterable[Text], edges: list[int], are_known: bool) -> Iterator[tuple[int, Text]]:
    """A file's texts from its start, each with its offset, cut at these sorted offsets too.

    Unless the edges `are_known` to lie between records, those that do not are passed over.
    """
    at = 0
    for text in texts:
        at = at or text.prologue.size
        for edge in edges[bisect_right(edges, at) : bisect_left(edges, at + len(text.data))]:
            if are_known or text.grammar.first_end(text.data, edge - at) == edge - at:
                yield at, text.with_data(text.data[: edge - at], text.first)
                text = text.with_data(text.data[edge - at :], text.place_of_byte(edge - at))
                at = edge
        at, handed = at + len(text.data), [(at, text)]
        del text  # A record may be large, so it is not held here while it is used.
        yield handed.pop()


def stream_chunks(
    file: InputFile,
    sizes: tuple[int, int],
    alike: int,
    record_limit: int,
    scratch: str,
    wanted: Sequence[Between],
) -> Iterator[tuple[Split, int] | None]:
    """The chunks of each wanted stretch and then None; each with the stored bytes that it took.

    They grow from the one size to the other, doubling after so many `alike`, so that every worker
    soon has one.
    """
    stream, prologue = _open_from_start(file)
    with stream:
        limits = Limits(min(sizes[1], MIB), record_limit)
        whole = read_texts(stream, Place(file, prologue.lines + 1), prologue, limits)
        texts = cut_at(whole, sorted(filter(None, chain(*wanted))), are_known=True)
        stored = 0
        for start, end in wanted:
            own = _between(texts, start, end)
            number = 0
            while first := next(own, None):
                target = min(sizes[1], sizes[0] << min(number // alike, 16))
                path = os.path.join(scratch, fs.unique_name("chunk"))
                chunk = StreamChunk(path, first[1].first.number - 1, prologue, first[0])
                with fs.NewFile(path) as out:
                    out.write(first[1].data)
                    del first  # As above, only one text is held at a time.
                    while out.size < target * 0.9 and (more := next(own, None)):
                        out.write(more[1].data)
                        del more
                yield Split(file, 0, out.size, chunk), stream.raw.position - stored
                number, stored = number + 1, stream.raw.position
            yield None


def _between(
    texts: Iterator[tuple[int, Text]], start: int, end: int | None
) -> Iterator[tuple[int, Text]]:
    """Of texts that are cut at both. None after `end` is taken."""
    reached = None
    while (end is None or reached != end) and (handed := [next(texts, None)])[0]:
        reached = handed[0][0] + len(handed[0][1].data)
        if reached > start:
            yield handed.pop()  # type: ignore[misc]


def with_last_marked(chunks: Iterator[tuple[Split, int]]) -> Iterator[tuple[Split, int]]:
    """Of those that reach a stream's end. Each is given only when the next has been written."""
    held = next(chunks, None)
    while held:
        following, chunk = next(chunks, None), held[0].chunk
        assert isinstance(chunk, StreamChunk)
        chunk.is_last = following is None
        yield held
        held = following


def source_chunks(source: Any, size: int, workers: int, scratch: str) -> Iterator[Split]:
    """Chunks of a source's pairs. They start at one pair and grow, as a pair may be much work."""
    pairs, before, number = iter(_pairs_of(source)), 0, 0
    while True:
        most = 1 << min(number // (2 * workers), 20)
        held = io.BytesIO()
        count = 0
        for pair in pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise JobError(f"source() must give (key, value) pairs, not {brief(pair)}")
            held.write(dumps(pair))
            count += 1
            if count >= most or held.tell() >= size:
                break
        if not count:
            return
        path = os.path.join(scratch, fs.unique_name("chunk"))
        fs.write_file(path, [held.getbuffer()])
        yield Split(SOURCE, 0, held.tell(), Chunk(path, before))
        before, number = before + count, number + 1


def _pairs_of(source: Any) -> Iterable[Any]:
    if hasattr(source, "shape") and hasattr(source, "columns"):  # It would pass for its columns.
        raise JobError(
            f"source() returned a {type(source).__name__}, but must give (key, value) pairs; "
            "for a pandas frame's rows, return enumerate(frame.to_dict('records'))"
        )
    if hasattr(source, "index") and hasattr(source, "items"):  # A Series may repeat a label.
        return source.items()
    if isinstance(source, Mapping) or (hasattr(source, "keys") and hasattr(source, "__getitem__")):
        return ((key, source[key]) for key in source.keys())  # noqa: SIM118 (it may be no dict)
    return source


def source_batches(split: Split, request: ReadRequest) -> Iterator[Batch]:
    assert split.chunk
    before = split.chunk.before
    with fs.reader(split.chunk.path) as file:
        while (start := file.tell()) < split.end:
            keys, values = [], []
            while file.tell() < min(start + request.limits.block, split.end):
                key, value = pickle.load(file)
                keys.append(key)
                values.append(value)
            place = counting_from(SOURCE, before, "pair")
            batch = pair_batch(SOURCE.path, keys, values, place, request.columnar)
            batch.progress = file.tell() / split.end
            yield batch
            before += len(keys)
