"""Writing batches of result pairs: as indexed parts, or as one plain stream."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from operator import attrgetter
from typing import Any, Self

import msgspec

from spillmr.codec.buffers import Column
from spillmr.results import remote
from spillmr.results.manifest import INDEX, Index, Part, PartBlock, RowTypes, Span, indexed_key
from spillmr.results.survey import Columns
from spillmr.results.write.blocks import Block, Formatter
from spillmr.results.write.pairs import KeyOrder, Pairs
from spillmr.results.write.piece import Piece
from spillmr.system import fs

__all__ = ["KeyOrder", "Pairs", "PartWriter", "WrittenPart", "first_key", "render"]


class WrittenPart(msgspec.Struct):
    """What a task wrote, under a name of its own: a file, or a directory of folders."""

    path: str
    parts: list[Part] = []
    """Those in folders have their names within the directory. Another has none yet."""
    generation: str = ""
    """If it lies in one, and so has its names for good. That is then the directory of folders."""
    index_name: str = ""
    """Within that generation."""

    @property
    def index_path(self) -> str:
        return f"{self.generation}/{self.index_name}" if self.generation else self.path + ".idx"

    @property
    def bytes(self) -> int:
        return sum(part.bytes for part in self.parts)

    def path_of(self, part: Part) -> str:
        return f"{self.path}/{part.name}" if part.name else self.path

    def remove(self) -> None:
        if not self.generation:  # Which is rid of all that is not listed before it is published.
            fs.remove_tree(self.path)
            fs.remove(self.index_path)


class _LineFile:
    def __init__(self, file: fs.NewFile, formatter: Formatter, index: Index) -> None:
        self._file, self._formatter, self._index = file, formatter, index
        if header := formatter.header():
            index.header = self.add(Piece(header))

    def add(self, piece: Piece) -> Span:
        span = Span.of(piece.data, self._file.size)
        self._file.write(piece.data)
        return span

    def finish(self) -> Span | None:
        ending = b"" if self._file.size else self._formatter.empty_file()
        return self.add(Piece(ending)) if ending else None


class PartWriter:
    """Writes a task's parts, one at a time, and the index that they share."""

    def __init__(self, directory: str, durable: bool, task: int, scratch: str) -> None:
        """`scratch` is a directory on this process's own disk."""
        self._durable, self._task, self._scratch = durable, task, scratch
        if remote.is_generation(directory):
            index = remote.signed(directory, f"{INDEX}/part-{task:05d}.idx")
            self.written = WrittenPart(directory, [], directory, index)
        else:
            self.written = WrittenPart(os.path.join(directory, fs.unique_name("part")))
        self._index_file = fs.NewFile(self.written.index_path, durable)
        self._last_types: tuple[RowTypes, Span] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._index_file.__exit__(*failure)

    @contextmanager
    def part(
        self, formatter: Formatter, order: KeyOrder, folder: str = ""
    ) -> Iterator[Callable[[Block, str], None]]:
        """A function to call with each block and its first key."""
        index, part = Index([]), self._new_part(formatter, folder)
        note = formatter.note().encoded() if self.written.generation else ""
        with ExitStack() as stack:
            file = stack.enter_context(fs.NewFile(self.written.path_of(part), self._durable, note))
            contents: Any
            if formatter.row_groups:
                contents = stack.enter_context(formatter.row_groups.open(file, self._scratch))
            else:
                contents = _LineFile(file, formatter, index)

            def add(block: Block, key: str) -> None:
                span, types = contents.add(block.piece), self._types(block.types)
                records = block.stop - block.start
                index.blocks.append(PartBlock(span, records, key, types, block.unpacked))

            yield add
            index.footer = contents.finish()
        if order.sorted:
            index.last_key = indexed_key(order.last)
        else:
            for block in index.blocks:
                block.first_key = ""
        part.records = sum(block.records for block in index.blocks)
        part.unpacked = sum(block.unpacked for block in index.blocks)
        part.bytes, part.index = file.size, self._line(index)
        part.sorted, part.placed = order.sorted, order.placed
        if self.written.generation and not folder and order.sorted and index.blocks:
            part.bounds = index.blocks[0].first_key, index.last_key

    def _new_part(self, formatter: Formatter, folder: str) -> Part:
        written, name = self.written, f"{folder}/{formatter.part_name(0)}" if folder else ""
        if written.generation:
            name = os.path.join(folder, formatter.part_name(self._task))
            name = remote.signed(written.generation, name)
            if not folder:
                written.path, name = f"{written.generation}/{name}", ""
        written.parts.append(part := Part(name, 0, 0, False, False, Span(0, 0, "")))
        return part

    def _line(self, record: Any) -> Span:
        data = msgspec.json.encode(record) + b"\n"
        span = Span.of(data, self._index_file.size)
        self._index_file.write(data)
        return span

    def _types(self, types: RowTypes) -> Span:
        if self._last_types is None or self._last_types[0] != types:
            self._last_types = types, self._line(types)
        return self._last_types[1]


def first_key(key_bytes: Column | None, row: int) -> str:
    return "" if key_bytes is None else indexed_key(key_bytes[row].as_buffer())


def pieces_of(batches: Iterable[Pairs], formatter: Formatter) -> Iterator[Piece]:
    """The rows of one file, less its header and footer."""
    return map(formatter.piece, map(formatter.table, formatter.cut(batches)))


def line_file(pieces: Iterable[Piece], formatter: Formatter) -> Iterator[Any]:
    """The bytes of one whole file in a line format."""
    is_empty = True
    for data in filter(len, chain([formatter.header()], map(attrgetter("data"), pieces))):
        is_empty = False
        yield data
        del data  # It may be a very long line.
    if is_empty and (ending := formatter.empty_file()):
        yield ending


def render(batches: Iterable[Pairs], output_format: str, columns: Columns) -> Iterator[Any]:
    formatter = Formatter(output_format, None, columns)
    return line_file(pieces_of(batches, formatter), formatter)
